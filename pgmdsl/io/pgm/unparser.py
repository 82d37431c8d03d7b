"""Unparsing expressions to `.pgm` text that parses to the same tree."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import batched

import numpy as np

from pgmdsl.io.pgm.factor_writer import quote_if_needed, quote_name
from pgmdsl.model.expressions.formulas import SparseMatrix, Values
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Comprehension,
    Expression,
    Indexed,
    ListLiteral,
    Name,
    Numbers,
    OperatorChain,
    Range,
    Ranges,
    Reference,
)
from pgmdsl.model.tabular_data import AxisLabels
from pgmdsl.model.variables import DECIMAL
from pgmdsl.model.weight_text import format_numbers

# Operator precedence, as in the grammar.
_IF, OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
_PRECEDENCE = {"or": OR, "and": _AND, "+": _SUM, "-": _SUM, "^": _POWER}
_PRECEDENCE |= dict.fromkeys("*/%@", _PRODUCT)


@dataclass(frozen=True)
class Unparser:
    constants: Collection[str]  # words that mean something else without quotes
    ambiguous_names: Collection[str]  # `constants`, and variables that are also states

    def format_label(self, node: Expression | Range, min_precedence: int = _IF) -> str:
        """Format `node` for a context in which an unquoted number is a name or a state."""
        if isinstance(node, Range):
            return self._format_range(node)
        if not isinstance(node, Name):
            return self.format_expression(node, min_precedence)
        if node.text in self.constants:
            return quote_name(node.text) if node.is_quoted else node.text
        return quote_if_needed(node.text)

    def format_reference(self, node: Reference) -> str:
        if isinstance(node, Name):
            return quote_if_needed(node.text)
        assert isinstance(node.base, Name)
        return quote_if_needed(node.base.text) + self._format_subscripts(node)

    def format_references(self, nodes: Iterable[Reference]) -> str:
        return ", ".join(map(self.format_reference, nodes))

    def format_ranges(self, node: Ranges) -> str:
        bindings = ", ".join(
            f"{name.text} in {self._format_range(bounds)}" for name, bounds in node.bindings
        )
        return bindings + (
            f" if {self.format_expression(node.condition, OR)}" if node.condition else ""
        )

    def format_expression(self, node: Expression, min_precedence: int = _IF) -> str:
        """Format `node`, in parentheses if its precedence is below `min_precedence`."""
        text, precedence = self._format_bare(node)
        return text if precedence >= min_precedence else f"({text})"

    def _format_bare(self, node: Expression) -> tuple[str, int]:
        match node:
            case Name(text):
                needs_quotes = DECIMAL.fullmatch(text) or (
                    node.is_quoted and text in self.ambiguous_names
                )
                return quote_name(text) if needs_quotes else self.format_label(node), _ATOM
            case Numbers(values):
                text = format_array(values)
                return text, _SIGN if text[0] in "-[" else _ATOM  # a list takes no subscripts
            case Indexed(base):
                return self.format_expression(base, _ATOM) + self._format_subscripts(node), _ATOM
            case ListLiteral(items):
                return f"[{', '.join(map(self.format_expression, items))}]", _SIGN
            case Comprehension():
                return f"[{self._format_comprehension(node)}]", _SIGN
            case OperatorChain():
                return self._format_chain(node)
        return self._format_call(node)

    def _format_chain(self, node: OperatorChain) -> tuple[str, int]:
        first, *others = node.operands
        if not node.operators:
            return f"({self.format_expression(first)})", _ATOM
        precedence = _PRECEDENCE.get(node.operators[0], _COMPARISON)
        if precedence == _POWER:
            return (
                f"{self.format_expression(first, _ATOM)}^"
                f"{self.format_expression(others[0], _SIGN)}",
                precedence,
            )
        pairs = zip(node.operators, others, strict=True)
        rest = "".join(
            f" {symbol} {self.format_expression(x, precedence + 1)}" for symbol, x in pairs
        )
        return self.format_expression(first, precedence + 1) + rest, precedence

    def _format_call(self, node: Call) -> tuple[str, int]:
        match node.function.text, node.arguments:
            case "if", [condition, if_true, if_false]:
                head = (
                    f"if {self.format_expression(condition, OR)} then "
                    f"{self.format_expression(if_true, OR)}"
                )
                return f"{head} else {self.format_expression(if_false)}", _IF
            case "not", [operand]:
                return f"not {self.format_expression(operand, _NOT)}", _NOT
            case ("+" | "-") as sign, [operand]:
                return sign + self.format_expression(operand, _SIGN), _SIGN
            case name, [Comprehension() as comprehension] if not node.keywords:
                return f"{name}({self._format_comprehension(comprehension)})", _ATOM
        keywords = (
            f"{self.format_expression(k, OR)} = {self.format_expression(x)}"
            for k, x in node.keywords
        )
        arguments = ", ".join([*map(self.format_expression, node.arguments), *keywords])
        return f"{node.function.text}({arguments})", _ATOM

    def _format_comprehension(self, node: Comprehension) -> str:
        return f"{self.format_expression(node.body)} for {self.format_ranges(node.ranges)}"

    def _format_subscripts(self, node: Indexed) -> str:
        texts = (
            self._format_range(s) if isinstance(s, Range) else self.format_expression(s)
            for s in node.subscripts
        )
        return f"[{', '.join(texts)}]"

    def _format_range(self, node: Range) -> str:
        if node.low is None or node.high is None:
            return ":"
        return (
            f"{self.format_expression(node.low, _SUM)}..{self.format_expression(node.high, _SUM)}"
        )


def format_data(data: Values | SparseMatrix) -> str:
    """Format `data` as the value of a `const`."""
    if isinstance(data, SparseMatrix):
        rows = np.repeat(np.arange(data.shape[0]), np.diff(data.row_offsets))
        parts = (np.asarray(x, np.float64) for x in (data.shape, rows, data.columns, data.values))
        return "sparse(\n  {}\n)".format(",\n  ".join(map(format_array, parts)))
    if not data.size:
        return f"empty({list(data.shape)})"
    return f"labels({format_array(data)})" if is_text(data) else format_array(data)


def add_labels(array: str, labels: AxisLabels) -> str:
    """Wrap the text `array` in `labelled(...)`, for data that a table reads by its labels."""
    axes = (
        f"axis({axis}, {f'{quote_name(name)}, ' if name else ''}{format_array(np.array(values))})"
        for axis, levels in enumerate(labels)
        for name, values in levels
    )
    return "labelled(\n  {}\n)".format(",\n  ".join([array, *axes]))


def format_array(values: Values) -> str:
    """Format nested lists, with a line for each row if they are long."""
    if not values.size:
        return "[0 for _none in 1..0]"
    if is_text(values):
        cells = [quote_name(label) if label else "?" for label in values.ravel().tolist()]
    else:
        cells = ["?" if x == "nan" else x for x in format_numbers(values)]
    is_short = sum(map(len, cells)) + 2 * len(cells) < 60
    for depth, length in reversed(list(enumerate(values.shape))):
        separator = ", " if is_short or depth == values.ndim - 1 else ",\n" + " " * (depth + 2)
        cells = [f"[{separator.join(group)}]" for group in batched(cells, length)]  # noqa: B911
    return cells[0]
