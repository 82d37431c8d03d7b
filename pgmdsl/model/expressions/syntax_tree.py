"""The abstract syntax tree of expressions, with source spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pgmdsl.errors import Span
from pgmdsl.model.factors import Table


class Name(NamedTuple):
    text: str
    span: Span

    @property
    def is_quoted(self) -> bool:
        return self.span.text.startswith('"', self.span.start)


class Label(Name):
    """A name that does not come from `.pgm` text, and is treated as quoted."""

    __slots__ = ()
    is_quoted = True


class Numbers(NamedTuple):
    """A numeric literal: a scalar, a list, or a positional table."""

    values: Table  # with the shape of its nested brackets; NaN is a missing value
    span: Span
    is_child_first: bool = False  # BIF's order
    is_computed: bool = False  # whether `span` holds an expression and not the numbers


@dataclass(frozen=True)
class Range:
    """`low..high`, inclusive, or `:` if both are None."""

    low: Expression | None
    high: Expression | None
    span: Span


@dataclass(frozen=True)
class Ranges:
    """`i in 0..9, j in 0..i if condition`"""

    bindings: Sequence[tuple[Name, Range]]
    condition: Expression | None


@dataclass(frozen=True)
class Indexed:
    base: Expression
    subscripts: Sequence[Expression | Range]
    span: Span


@dataclass(frozen=True)
class OperatorChain:
    """Left-associative binary operators between operands. A single operand is `(x)`."""

    operators: Sequence[str]
    operands: Sequence[Expression]
    span: Span


@dataclass(frozen=True)
class Call:
    """A function, a distribution, a prefix operator, or `if` with its three parts."""

    function: Name
    arguments: Sequence[Expression]
    keywords: Sequence[tuple[Expression, Expression]]
    span: Span


@dataclass(frozen=True)
class ListLiteral:
    items: Sequence[Expression]
    span: Span


@dataclass(frozen=True)
class Comprehension:
    """`body for i in 0..9`, in a list or in a sum."""

    body: Expression
    ranges: Ranges
    span: Span


Expression = Name | Numbers | Indexed | OperatorChain | Call | ListLiteral | Comprehension
Reference = Name | Indexed  # to a variable, an array, or part of one


def get_base_name(reference: Expression) -> Name:
    while isinstance(reference, Indexed):
        reference = reference.base
    assert isinstance(reference, Name)
    return reference


def get_literal_index(element: Indexed) -> tuple[int, ...]:
    """Return `(3, 4)` for `s[3, 4]`; empty unless all subscripts are non-negative integer
    literals.
    """
    index = []
    for subscript in element.subscripts:
        if not isinstance(subscript, Numbers) or subscript.values.ndim:
            return ()
        if not (value := float(subscript.values)).is_integer() or value < 0:
            return ()
        index.append(int(value))
    return tuple(index)


def is_condition(expression: Expression) -> bool:
    match expression:
        case OperatorChain([], [inner]):
            return is_condition(inner)
        case OperatorChain([operator, *_]):
            return operator not in ("+", "-", "*", "/", "%", "@", "^")
        case Call(Name("if"), [_, *branches]):
            return all(map(is_condition, branches))
        case Call(Name(function)):
            return function in ("not", "any", "all")
    return False


def get_source_text(expression: Expression | Range) -> str:
    """Return the source text, truncated for messages."""
    if isinstance(expression, Name):
        return expression.text
    span = expression.span
    text = " ".join(span.text[span.start : min(span.end, span.start + 200)].split())
    return text if len(text) <= 40 else f"{text[:37]}..."
