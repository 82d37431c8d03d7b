"""Factors: single tables over variables, and stacked groups of tables of one shape."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.variables import Ids

Table = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MAX_MERGE_ENTRIES = 1024


class Factor(NamedTuple):
    """Axis `i` of `table` runs over the states of the variable `scope[i]`."""

    scope: tuple[int, ...]
    table: Table


@dataclass(frozen=True, eq=False)
class FactorGroup:
    """Factors of one shape as two arrays, so that a million of them are not a million objects."""

    scopes: Ids  # [factor, axis]
    tables: Table  # [factor, *shape]; a broadcast view where the factors share one table

    def __len__(self) -> int:
        return len(self.scopes)

    def __iter__(self) -> Iterator[Factor]:
        return map(Factor, map(tuple, self.scopes.tolist()), self.tables)

    def __getitem__(self, mask: Mask) -> FactorGroup:
        if np.count_nonzero(mask) == len(mask):
            return self
        return make_factor_group(
            self.scopes[mask], self.tables[:1] if self.is_shared else self.tables[mask]
        )

    @property
    def is_shared(self) -> bool:
        return not self.tables.strides[0] and len(self.scopes) > 1

    @property
    def distinct(self) -> FactorGroup:
        """The first factor alone if the table is shared; otherwise the whole group."""
        return FactorGroup(self.scopes[:1], self.tables[:1]) if self.is_shared else self

    def map_tables(self, transform: Callable[[Table], Table]) -> FactorGroup:
        """Apply `transform` to the tables; a shared table is transformed once."""
        return make_factor_group(self.scopes, transform(self.distinct.tables))

    def test_tables(self, predicate: Callable[[Table], Mask]) -> Mask:
        """Evaluate `predicate` on each factor's flattened table."""
        return (
            np.broadcast_to(predicate(self.distinct.flat), len(self))
            if self.is_shared
            else predicate(self.flat)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tables.shape[1:]

    @property
    def flat(self) -> Table:
        """The tables as [factor, entry]."""
        return self.tables.reshape(len(self), math.prod(self.shape))


Groups = tuple[FactorGroup, ...]


def make_factor_group(scopes: Ids, tables: Table) -> FactorGroup:
    """Make a group from one table per scope, or from one table shared by all scopes."""
    if len(tables) != len(scopes):
        tables = np.broadcast_to(tables, (len(scopes), *tables.shape[1:]))
    return FactorGroup(scopes, tables)


def merge_groups(groups: Iterable[FactorGroup]) -> Groups:
    """Concatenate the small groups by shape, so that many statements cost no more than one loop."""
    by_shape: dict[tuple[int, ...], list[FactorGroup]] = defaultdict(list)
    large_groups: list[FactorGroup] = []
    for group in groups:
        is_small = len(group) == 1 or 0 < group.tables.size <= _MAX_MERGE_ENTRIES
        (by_shape[group.shape] if is_small else large_groups).append(group)
    merged = (
        FactorGroup(*map(np.concatenate, zip(*((g.scopes, g.tables) for g in batch), strict=True)))
        for batch in by_shape.values()
    )
    return (*merged, *filter(len, large_groups))


def group_factors(factors: Iterable[Factor]) -> Groups:
    by_shape: dict[tuple[int, ...], list[Factor]] = defaultdict(list)
    for factor in factors:
        by_shape[factor.table.shape].append(factor)
    return tuple(
        FactorGroup(
            np.array([f.scope for f in batch], dtype=np.int64), np.array([f.table for f in batch])
        )
        for batch in by_shape.values()
    )


def broadcast_factor(factor: Factor, scope: Sequence[int], shape: Sequence[int]) -> Table:
    """Broadcast the table of `factor` to `scope`, a superset of its own scope."""
    transposed = np.transpose(factor.table, np.argsort([scope.index(v) for v in factor.scope]))
    new_axes = [axis for axis, v in enumerate(scope) if v not in factor.scope]
    return np.broadcast_to(np.expand_dims(transposed, tuple(new_axes)), shape)


def iter_factors(groups: Iterable[FactorGroup]) -> Iterator[Factor]:
    for group in groups:
        yield from group


def select_by_child(groups: Iterable[FactorGroup], child_mask: Mask) -> Groups:
    """Select the factors whose last variable (a node's child) is in `child_mask`."""
    if not child_mask.any():
        return ()
    selections = ((group, child_mask[group.scopes[:, -1]]) for group in groups)
    return tuple(group[rows] for group, rows in selections if np.count_nonzero(rows))


def make_scope_mask(groups: Iterable[FactorGroup], variable_count: int) -> Mask:
    """Return a mask of the variables that are in some factor's scope."""
    mask = np.zeros(variable_count, dtype=bool)
    for group in groups:
        mask[group.scopes] = True
    return mask


def subtract_max(group: FactorGroup) -> FactorGroup:
    """Subtract from each table of log weights its largest entry."""
    axes = tuple(range(1, group.tables.ndim))
    return group.map_tables(lambda tables: tables - tables.max(axis=axes, keepdims=True))


def to_log_weights(groups: Groups) -> Groups:
    with np.errstate(divide="ignore"):
        return tuple(group.map_tables(np.log) for group in groups)


def has_zeros(groups: Iterable[FactorGroup]) -> bool:
    """Return whether any table of log weights contains -inf."""
    return any(group.distinct.tables.min(initial=0) == -np.inf for group in groups)


def make_child_mask(nodes: Iterable[FactorGroup], variable_count: int) -> Mask:
    return make_scope_mask((FactorGroup(g.scopes[:, -1], g.tables) for g in nodes), variable_count)


def sum_log_weights(groups: Iterable[FactorGroup], states: NDArray[Any]) -> Table:
    """Sum the tables of log weights at each column of `states[variable, draw]`."""
    total = np.zeros(states.shape[1])
    for group in groups:
        for rows in np.array_split(np.arange(len(group)), 1 + len(group) // 2**14):
            total += group.tables[(rows[:, None], *states[group.scopes[rows].T])].sum(axis=0)
    return total


def make_mask(ids: Iterable[int] | Ids, variable_count: int) -> Mask:
    mask = np.zeros(variable_count, dtype=bool)
    mask[ids if isinstance(ids, np.ndarray) else list(ids)] = True
    return mask


UNOBSERVED = -1


def condition_group(group: FactorGroup, states: Ids) -> Iterator[FactorGroup]:
    """Slice the axes of observed variables out of `group`, which may split it."""
    is_observed = states[group.scopes] != UNOBSERVED
    if not np.count_nonzero(is_observed):
        yield group
        return
    patterns = is_observed @ (1 << np.arange(is_observed.shape[1]))
    for pattern in sorted(set(patterns.tolist())):
        if not pattern and group.is_shared:
            yield group[patterns == 0]
            continue
        (rows,) = (patterns == pattern).nonzero()
        scopes, observed_axes = group.scopes[rows], is_observed[rows[0]]
        index = [
            states[scopes[:, i]] if s else slice(None) for i, s in enumerate(observed_axes.tolist())
        ]
        yield FactorGroup(scopes[:, ~observed_axes], group.tables[(rows, *index)])
