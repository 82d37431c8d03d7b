"""The input of `build` from any front end: unvalidated names as written, with source spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pgmdsl.errors import Span
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Expression,
    Name,
    Numbers,
    Range,
    Ranges,
    Reference,
)
from pgmdsl.model.factors import Table

StateList = Sequence[Expression | Range]


class Row(NamedTuple):
    labels: Sequence[Name | None]  # None matches any state
    values: Table
    span: Span


class LabelledTable(NamedTuple):
    """A table whose rows are labelled with parent states."""

    parents: Sequence[Name]  # in the order of each row's labels
    columns: Sequence[Name] | None  # the child's states; None if in their declared order
    rows: Sequence[Row]
    default: Row | Numbers | None  # for the combinations that no row covers
    span: Span


class DistributionCall(NamedTuple):
    """A named distribution, such as `bernoulli(p)`."""

    call: Call


class DeterministicExpression(NamedTuple):
    """`= expression`"""

    expression: Expression


@dataclass(frozen=True)
class Var:
    name: Reference  # its subscripts are its shape
    states: StateList | Call  # `real`, with any bounds


@dataclass(frozen=True)
class Node:
    name: Reference
    states: StateList | None
    parents: Sequence[Reference]
    table: Expression | LabelledTable | DistributionCall | DeterministicExpression
    deterministic: bool = False  # whether the table encodes a function, which fitting preserves


@dataclass(frozen=True)
class Potential:
    """A `factor` line."""

    name: Name
    scope: Sequence[Reference]
    table: Expression | LabelledTable

    @property
    def is_named(self) -> bool:
        return self.name.span != self.table.span


@dataclass(frozen=True)
class Energy:
    expression: Expression


@dataclass(frozen=True)
class Likelihood:
    name: Reference
    table: Expression


@dataclass(frozen=True)
class EvidenceStatement:
    """An `evidence` or `do` line."""

    kind: Literal["evidence", "do"]
    name: Reference
    state: Expression


@dataclass(frozen=True)
class QueryStatement:
    """A `query` line."""

    targets: Sequence[tuple[Expression, Expression | None]]  # variables, or conditions
    evidence: Sequence[tuple[Reference, Expression]]


@dataclass(frozen=True)
class Const:
    name: Name
    value: Expression | None  # None for `data`


@dataclass(frozen=True)
class For:
    ranges: Ranges
    body: Sequence[Declaration]


@dataclass(frozen=True)
class InvalidDeclaration:
    """A name whose declaration had an error, so that its uses are not reported as more errors."""

    name: str


Declaration = (
    Var
    | Node
    | Potential
    | Energy
    | Likelihood
    | EvidenceStatement
    | QueryStatement
    | Const
    | For
    | InvalidDeclaration
)
