"""Expressions with their names, indices and shapes resolved.

A formula represents `size` scalar expressions of one form. So a statement in a loop of a million
iterations is still a few objects, each of which holds an array.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.index_arrays import concatenate_ranges, to_offsets, to_segment_ids
from pgmdsl.model.state_polarity import StateView
from pgmdsl.model.variables import Ids

Values = NDArray[Any]  # float64, or text for states that are not numbers


class SparseMatrix(NamedTuple):
    """A CSR matrix of data that is too large to store densely. Only `@` can use it."""

    shape: tuple[int, int]
    row_offsets: Ids
    columns: Ids
    values: Values


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    function: Callable[..., Values]
    identity: float | None = None  # set if it is associative and variadic
    returns_row: bool = False  # a CPT row, on a last axis; so only at the root of a formula
    table: Values | None = None  # of a lookup


@dataclass(frozen=True, eq=False)
class Constant:
    values: Values

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def distinct(self) -> Values:
        """One value if all are the same, so that the tables made from it can be shared."""
        values = self.values
        return values[:1] if not values.strides[0] or (values == values[:1]).all() else values


@dataclass(frozen=True, eq=False)
class VariableReference:
    """The values of variables, or another `view` of the states of discrete ones."""

    ids: Ids
    view: StateView = StateView.VALUE
    is_real: bool = False  # whether they are continuous, or read as state indices

    @property
    def size(self) -> int:
        return len(self.ids)

    @cached_property
    def key(self) -> bytes:
        """A hash key that is equal for references to the same variables."""
        ids = np.ascontiguousarray(self.ids)
        return ids.tobytes() if len(ids) < 64 else hashlib.sha256(ids.data).digest()


@dataclass(frozen=True, eq=False)
class Application:
    operation: Operation
    operands: tuple[Formula, ...]
    size: int


@dataclass(frozen=True, eq=False)
class Reduction:
    """Position `p` reduces the segment `offsets[p]:offsets[p + 1]` of each (part, offsets) pair."""

    operation: Operation
    parts: tuple[tuple[Formula, Ids], ...]
    size: int


@dataclass(frozen=True, eq=False)
class Shared:
    """Selected positions of a continuous common subexpression, which is evaluated once."""

    source: Formula
    positions: Ids

    @property
    def size(self) -> int:
        return len(self.positions)


Formula = Constant | VariableReference | Application | Reduction | Shared


def make_constant(value: float, size: int) -> Constant:
    return Constant(np.broadcast_to(np.float64(value), size))


def make_application(operation: Operation, *operands: Formula) -> Application:
    first = operands[0]
    if operation.identity is not None and is_application(first, operation):
        operands = first.operands + operands[1:]
    return Application(operation, operands, first.size)


def is_application(formula: Formula, operation: Operation) -> TypeGuard[Application]:
    return isinstance(formula, Application) and formula.operation is operation


def is_real(formula: Formula) -> bool:
    """Whether it depends on a continuous variable, and so cannot be tabulated."""
    match formula:
        case Application(_, operands):
            return any(map(is_real, operands))
        case Reduction(_, parts):
            return any(is_real(part) for part, _ in parts)
    return isinstance(formula, Shared) or (
        isinstance(formula, VariableReference) and formula.is_real
    )


def share_formula(formula: Formula) -> Formula:
    return (
        Shared(formula, np.arange(formula.size))
        if isinstance(formula, Application | Reduction)
        else formula
    )


def take_positions(formula: Formula, positions: Ids) -> Formula:
    match formula:
        case Shared(source, source_positions):
            return Shared(source, source_positions[positions])
        case Constant(values):
            if values.strides[0] or not len(values):
                return Constant(values[positions])
            return Constant(np.broadcast_to(values[:1], len(positions)))
        case VariableReference(ids):
            return replace(formula, ids=ids[positions])
        case Application(operation, operands):
            return Application(
                operation, tuple(take_positions(f, positions) for f in operands), len(positions)
            )
        case Reduction(operation, parts):
            new_parts = []
            for part, offsets in parts:
                counts = offsets[positions + 1] - offsets[positions]
                new_parts.append(
                    (
                        take_positions(part, concatenate_ranges(offsets[positions], counts)),
                        to_offsets(counts),
                    )
                )
            return Reduction(operation, tuple(new_parts), len(positions))


def compute_expansion_ratio(formula: Formula) -> float:
    """Return the length of the longest array in `formula`, divided by `formula.size`."""
    match formula:
        case Application(_, operands):
            return max(map(compute_expansion_ratio, operands))
        case Reduction(_, parts, size):
            return max(
                [
                    1,
                    *(
                        compute_expansion_ratio(part) * part.size / max(size, 1)
                        for part, _ in parts
                    ),
                ]
            )
    return 1


def walk_formula(formula: Formula) -> Iterator[Formula]:
    """Yield `formula` and its operands in preorder, without entering reductions."""
    yield formula
    if isinstance(formula, Application):
        for operand in formula.operands:
            yield from walk_formula(operand)


def iter_read_variables(
    formula: Formula, cache: dict[Formula, tuple[Ids, Ids]] | None = None
) -> Iterator[tuple[Ids, Ids]]:
    """Yield (positions, ids): each position of `formula` reads the corresponding variable."""
    cache = {} if cache is None else cache
    for part in walk_formula(formula):
        if isinstance(part, VariableReference):
            yield np.arange(part.size), part.ids
        elif isinstance(part, Reduction):
            for inner, offsets in part.parts:
                segment_ids = to_segment_ids(offsets)
                yield from (
                    (segment_ids[rows], ids) for rows, ids in iter_read_variables(inner, cache)
                )
        elif isinstance(part, Shared):
            if part.source not in cache:
                pairs = (rows << 32 | ids for rows, ids in iter_read_variables(part.source, cache))
                codes = np.unique(np.concatenate([part.positions[:0], *pairs]))
                counts = np.bincount(codes >> 32, minlength=part.source.size)
                cache[part.source] = to_offsets(counts), codes & 0xFFFFFFFF
            offsets, ids = cache[part.source]
            counts = np.diff(offsets)[part.positions]
            yield (
                np.arange(part.size).repeat(counts),
                ids[concatenate_ranges(offsets[part.positions], counts)],
            )
