"""Variables and their states. Past the front ends, a variable is only an integer id."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from itertools import compress, product
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import ModelError, Span, format_list, make_model_error, suggest_name

Ids = NDArray[np.int64]
States = tuple[str, ...]

UNDECLARED_ID = -1  # in an array of nodes: an element that no statement declares
UNKNOWN_DOMAIN = -1  # only while a model is being built
REAL_DOMAIN = 0  # the domain of a continuous variable, which has no states

State = Any  # a state index, or a continuous variable's value

DECIMAL = re.compile(r"[-+]?(\d+(?:\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_ELEMENT = re.compile(r"(.+)\[( *[0-9]{1,9} *(?:, *[0-9]{1,9} *)*)\]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Variables:
    """Variable `v` is named `names[v]`, and its state `k` is labelled `get_states(v)[k]`."""

    ids_by_name: Mapping[str, Ids]  # an id, or an array of ids; ascending throughout
    domains: Sequence[States]
    domain_ids: Ids

    def __len__(self) -> int:
        return len(self.domain_ids)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find_ids(name) is not None

    @cached_property
    def names(self) -> Names:
        return Names(self.ids_by_name)

    def get_states(self, v: int) -> States:
        return self.domains[int(self.domain_ids[v])]

    @cached_property
    def cardinalities(self) -> Ids:
        """The state counts; 1 for a continuous variable, so that the passes over tables ignore
        it.
        """
        return np.array([len(states) or 1 for states in self.domains], np.int64)[self.domain_ids]

    @cached_property
    def bounds(self) -> NDArray[np.float64]:
        """[(lower, upper), variable]: the support of each continuous variable."""
        return np.array([[-math.inf], [math.inf]]).repeat(len(self), axis=1)

    def has_same_encoding(self, other: Variables) -> bool:
        """Return whether variable ids and state indices mean the same in `other`."""
        return self is other or (
            self.domains == other.domains
            and np.array_equal(self.domain_ids, other.domain_ids)
            and list(self.ids_by_name) == list(other.ids_by_name)
            and all(map(np.array_equal, self.ids_by_name.values(), other.ids_by_name.values()))
        )

    def are_real(self, ids: Ids) -> bool:
        """Test the elements of one array, which are all continuous or all discrete."""
        return bool(ids.size and self.domain_ids[ids.max()] == REAL_DOMAIN)

    def format_state(self, v: int, state: State) -> str:
        return (
            format_shortest(state)
            if self.domain_ids[v] == REAL_DOMAIN
            else self.get_states(v)[int(state)]
        )

    def list_domain_ids(self, ids: Ids) -> list[int]:
        """Return the distinct domain ids of the variables `ids`."""
        domain_ids = self.domain_ids[ids]
        is_uniform = domain_ids.size < 2 or domain_ids.min() == domain_ids.max()
        return (domain_ids.ravel()[:1] if is_uniform else np.unique(domain_ids)).tolist()  # type: ignore[no-any-return]

    def require_domain_ids(self, ids: Ids) -> Ids:
        """Return each variable's domain id. An unknown domain was already reported at its
        declaration, so it raises an empty `ModelError`.
        """
        domain_ids = self.domain_ids[ids]
        if np.count_nonzero(domain_ids == UNKNOWN_DOMAIN):
            raise ModelError
        return domain_ids

    def find_ids(self, name: str) -> Ids | None:
        """Return the id of a variable or of an element such as `s[3,4]`, or the ids of an array."""
        if name in self.ids_by_name:
            return self.ids_by_name[name]
        if (element := _ELEMENT.fullmatch(name)) and element[1] in self.ids_by_name:
            ids, index = self.ids_by_name[element[1]], tuple(map(int, element[2].split(",")))
            if len(index) == ids.ndim and all(map(int.__lt__, index, ids.shape)):
                return None if ids[index] == UNDECLARED_ID else np.asarray(ids[index])
        return None

    def find_state(self, v: int, label: object, span: Span | None = None) -> int:
        return find_state(self.names[v], self.get_states(v), label, span)

    def format_states(self, states: Mapping[int, State]) -> dict[str, str]:
        names = self.names.get_names(np.array(list(states), np.int64))
        return {
            name: self.format_state(v, k)
            for name, (v, k) in zip(names, states.items(), strict=True)
        }

    def format_assignment(self, v: int, state: State) -> str:
        return f"{self.names[v]}={self.format_state(v, state)}"


class Names:
    """Variable names, generated on demand because an array may have a million elements."""

    def __init__(self, ids_by_name: Mapping[str, Ids]) -> None:
        self._items = list(ids_by_name.items())
        self._ends = [int(ids.max() if ids.ndim else ids) + 1 for ids in ids_by_name.values()]
        self._flat_indices: dict[str, Ids] = {}

    def locate_element(self, v: int) -> tuple[str, tuple[int, ...]]:
        """Return the declared name of `v`, and its index if it is an array element."""
        i = bisect_right(self._ends, v)
        name, ids = self._items[i]
        if not ids.ndim:
            return name, ()
        if name not in self._flat_indices:
            self._flat_indices[name] = np.flatnonzero(ids != UNDECLARED_ID)
        flat_index = self._flat_indices[name][v - self._ends[i]]
        return name, tuple(map(int, np.unravel_index(flat_index, ids.shape)))

    def __getitem__(self, v: SupportsIndex) -> str:
        if len(self._items) == self._ends[-1] and not self._items[v][1].ndim:
            return self._items[v][0]
        return format_element_name(*self.locate_element(int(v)))

    def __iter__(self) -> Iterator[str]:
        for name, ids in self._items:
            if not ids.ndim:
                yield name
                continue
            indices = product(*(map(str, range(length)) for length in ids.shape))
            yield from (
                f"{name}[{','.join(i)}]" for i in compress(indices, (ids != UNDECLARED_ID).flat)
            )

    def get_names(self, ids: Ids) -> list[str]:
        if len(ids) < 100 or 10 * len(ids) < self._ends[-1]:
            return [self[v] for v in ids.tolist()]
        return list(map(list(self).__getitem__, ids.tolist()))


def format_element_name(name: str, index: Sequence[object]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


def find_state(name: str, states: States, label: object, span: Span | None = None) -> int:
    position = match_state(states, label)
    if position is None:
        message = f"{name} has no state {label}; its states are {format_list(states)}"
        raise make_model_error(message, span, suggest_name(str(label), states))
    return position


def match_state(states: States, label: object) -> int | None:
    """Return the index of the state `label`, or else of the only state with an equal value."""
    if str(label) in states:
        return states.index(str(label))
    is_boolean = isinstance(label, bool | np.bool_)
    number = str(int(bool(label))) if is_boolean else str(label)
    matches = [
        k
        for k, state in enumerate(states)
        if (is_boolean and state.lower() == str(label).lower()) or _is_same_number(state, number)
    ]
    return matches[0] if len(matches) == 1 else None


def _is_same_number(a: str, b: str) -> bool:
    # Floats rule out most pairs; decimals distinguish long numeric identifiers.
    value = parse_numeric_label(a)
    return (
        value is not None
        and value == parse_numeric_label(b)
        and (not value or Decimal(a) == Decimal(b))
    )


def parse_numeric_label(label: str) -> float | None:
    return float(label) if DECIMAL.fullmatch(label) and math.isfinite(float(label)) else None


@lru_cache(256)
def parse_numeric_states(states: States) -> tuple[float, ...] | None:
    """Return the states' values, or None unless every state is a number."""
    values = [value for label in states if (value := parse_numeric_label(label)) is not None]
    return tuple(values) if len(values) == len(states) else None


def format_shortest(number: float) -> str:
    """Return the shortest text that round-trips to `number`."""
    return repr(float(number) + 0.0).removesuffix(".0")


def canonicalize_labels(labels: Iterable[str]) -> list[str]:
    """Rewrite each numeric label in its shortest form."""
    return [
        label if (x := parse_numeric_label(label)) is None else format_shortest(x)
        for label in labels
    ]


def make_default_states(count: int) -> States:
    """Return the labels 0 to `count - 1`. Tuples of different lengths share their strings."""
    return (
        _make_numerals(int(count).bit_length())[:count]
        if count < 2**16
        else tuple(map(str, range(count)))
    )


@cache
def _make_numerals(bits: int) -> States:
    return tuple(map(str, range(2**bits)))
