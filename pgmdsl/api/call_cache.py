"""Cache for calls that are repeated with only new evidence values or a new seed. A hit skips the
parsing of names and options.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.random import Generator

from pgmdsl.api.keyword_options import flatten_names
from pgmdsl.backends.backend import ObservedStates, ScheduledQuery, SmallBatchSampler
from pgmdsl.compiler.bounded_cache import BoundedCache
from pgmdsl.execution.random_seeds import Seed, derive_first_key
from pgmdsl.model.model_definition import Model
from pgmdsl.results.posterior_draws import Draws
from pgmdsl.results.query_answer import Answer

CallSignature = tuple[Any, ...]  # (queried names, evidence names, other options...)

_MAX_ENTRIES = 32
# their contents can change while the object stays the same
_UNCACHEABLE_OPTIONS = frozenset({"evidence_file", "start", "data", "tables"})
_SCALAR_TYPES = (str, int, float)
_NO_EVIDENCE: dict[str, object] = {}


def normalise_names(names: tuple[Any, ...]) -> tuple[str, ...]:
    for name in names:
        if type(name) is not str:
            return tuple(map(str, flatten_names(names)))
    return names


@dataclass(frozen=True, slots=True)
class CachedCall:
    """Its methods return None for input that needs the general path, such as an unknown state."""

    solver: Any  # a `ScheduledQuery` or a `SmallBatchSampler`
    template: Any  # a private `Answer` or `Draws` that results are copied from
    states: ObservedStates
    # per evidence name: (index in `states`, codes by label)
    encoders: list[tuple[int | None, dict[str, int]]]
    seed: Seed

    def _encode_labels(self, labels: Iterable[object]) -> ObservedStates | None:
        states = self.states.copy()
        for (index, codes), label in zip(self.encoders, labels, strict=False):
            if (code := codes.get(str(label))) is None:
                return None
            if index is not None:
                states[index] = code
        return states

    def compute_answer(self, labels: Iterable[object]) -> Answer | None:
        schedule: ScheduledQuery = self.solver
        if (states := self._encode_labels(labels)) is None or (
            solution := schedule(states)
        ) is None:
            return None
        return self.template._copy_with_solution(*solution, schedule.observed, states)  # type: ignore[no-any-return]

    def draw_samples(self, labels: Iterable[object], n: object, seed: Seed) -> Draws | None:
        sampler: SmallBatchSampler = self.solver
        if (
            type(n) is not int
            or not 0 < n <= sampler.max_draws
            or (states := self._encode_labels(labels)) is None
        ):
            return None
        key = partial(derive_first_key, self.seed if seed is None else seed)
        if (tables := sampler(states, n, key)) is None:
            return None
        return self.template._copy_with_draws(tables, n, sampler.observed, states)  # type: ignore[no-any-return]


class CallCache:
    def __init__(self) -> None:
        self._entries = BoundedCache(_MAX_ENTRIES)

    def find_entry(
        self, names: tuple[Any, ...], options: Any
    ) -> tuple[CallSignature | None, CachedCall | None, Iterable[object], Seed]:
        """Return (signature or None if uncacheable, entry or None, evidence labels, seed)."""
        other_options = options.copy()
        evidence = other_options.pop("evidence", _NO_EVIDENCE)
        seed = other_options.pop("seed", None)
        if type(evidence) is not dict or not _UNCACHEABLE_OPTIONS.isdisjoint(other_options):
            return None, None, (), None
        if not (seed is None or (type(seed) is int and seed >= 0) or type(seed) is Generator):
            return None, None, (), None
        if type(interventions := other_options.get("do")) is dict and all(
            type(x) in _SCALAR_TYPES for x in interventions.values()
        ):
            other_options["do"] = repr(interventions)
        signature: CallSignature = names, tuple(evidence)
        if other_options:  # the types are needed because True equals 1, but is not a valid count
            signature += (*other_options.items(), *map(type, other_options.values()))
        try:
            return signature, self._entries.get_value(signature), evidence.values(), seed
        except TypeError:  # an option value is unhashable
            return None, None, (), None

    def add_entry(
        self,
        signature: CallSignature,
        labels: Iterable[object],
        model: Model,
        solver: ScheduledQuery | SmallBatchSampler,
        template: Answer | Draws,
        seed: Seed,
    ) -> None:
        """Cache the call if its evidence names distinct scalar variables.

        If `solver` takes no observed states, the entry matches only the same `labels`.
        """
        ids = [
            model.variables.find_ids(name) if type(name) is str else None for name in signature[1]
        ]
        scalar_ids = [
            int(v) for v in ids if v is not None and not v.ndim and int(v) in model.evidence
        ]
        if len(set(scalar_ids)) < len(ids):
            return
        index_of = {v: index for index, v in enumerate(solver.observed)}
        encoders = [
            (
                index_of.get(v),
                {
                    x: k
                    for k, x in enumerate(
                        model.variables.get_states(v) if index_of else [str(label)]
                    )
                },
            )
            for v, label in zip(scalar_ids, labels, strict=True)
        ]
        states = [model.fixed[v] for v in solver.observed]
        entry = CachedCall(solver, copy(template), states, encoders, seed)
        byte_count = getattr(solver, "bytes", 0)  # only a query's schedule can be large
        self._entries.set_value(signature, entry, byte_count)
