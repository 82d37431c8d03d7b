"""Parsing nested lists of numeric literals."""

import re

import numpy as np

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.expressions.syntax_tree import Numbers
from pgmdsl.model.model_limits import MAX_AXES
from pgmdsl.model.weight_text import parse_weight_rows, read_weights

_AMBIGUOUS_SIGN = re.compile(r"#.*|[0-9.][ \t]++([-+])")
_ROW = re.compile(r"#.*|\[((?>(?:[^\]#]++|#.*)*))\]")
_INNERMOST = re.compile(r"\[([^\[\]]*+)\]")
# As in the grammar: a sign starts a number, and a letter marks its exponent.
_INVALID_CHARACTER = re.compile(r"[-+](?![0-9.])|(?<![\s,eE\[])[-+]|(?<![0-9.])[eE]")


def parse_number_list(span: Span, signed: bool) -> Numbers | None:
    """Parse in bulk. Return None if the list is invalid, or has a comment or a fraction."""
    text = span.text[span.start : span.end]
    if ("-" in text or "+" in text) and (
        _INVALID_CHARACTER.search(text) or _AMBIGUOUS_SIGN.search(text)
    ):
        return None
    parts = _INNERMOST.split(text)
    rows, shape = parts[1::2], _infer_shape("".join("r".join(parts[::2]).split()))
    if shape is None or (values := parse_weight_rows(rows, signed)) is None:
        return None
    end = len(text) - len(parts[-1]) - 1 - (len(rows[-1]) - len(rows[-1].rstrip()))
    start = len(parts[0]) + 1 + len(rows[0]) - len(rows[0].lstrip())
    values_span = span.with_range(span.start + start, span.start + end)
    return Numbers(values.reshape(*shape, -1), values_span)


def _infer_shape(outline: str) -> list[int] | None:
    """Return the shape of an `outline` such as `[[r,r],[r,r]]`, or None if it is ragged."""
    shape, item, comma = list[int](), "r", "," * ("," in outline)
    for depth in range(min(outline.find("r"), MAX_AXES - 2), 0, -1):
        closing = outline.find("]" * (len(shape) + 1))
        shape.insert(0, outline.count(item, depth, closing + len(shape)))
        if len(item) * shape[0] > len(outline):
            return None
        item = f"[{comma.join([item] * shape[0])}]"
    return shape if item == outline and all(shape) else None


def parse_list_rows(span: Span, signed: bool) -> Numbers:
    """Parse a list or a matrix row by row. It may have comments, fractions or errors."""
    inner_span = span.with_range(span.start + 1, span.end - 1)
    matches = _ROW.finditer(span.text, inner_span.start, inner_span.end)
    rows = [
        _parse_row(span.with_range(*row.span(1)), signed) for row in matches if row[1] is not None
    ]
    return stack_rows(rows) if rows else _parse_row(inner_span, signed)


def _parse_row(span: Span, signed: bool) -> Numbers:
    text = span.text[span.start : span.end]
    for sign in _AMBIGUOUS_SIGN.finditer(text) if signed and "," in text else ():
        if sign[1]:
            sign_span = span.with_range(span.start + sign.start(1), span.start + sign.end())
            raise make_model_error(
                "this sign may start a number or join two", sign_span, "write a, -b or a - b"
            )
    if not len(values := read_weights(span, signed)):
        raise make_model_error("this list is empty", span)
    trimmed_span = span.with_range(span.end - len(text.lstrip()), span.start + len(text.rstrip()))
    return Numbers(values, trimmed_span)


def stack_rows(rows: list[Numbers]) -> Numbers:
    for row in rows:
        if row.values.shape != rows[0].values.shape:
            actual, expected = (" x ".join(map(str, r.values.shape)) for r in (row, rows[0]))
            message = (
                f"the size of these brackets is {actual}, but of the first pair it is {expected}"
            )
            raise make_model_error(message, row.span)
    span = rows[0].span.with_range(rows[0].span.start, rows[-1].span.end)
    return Numbers(np.array([row.values for row in rows]), span)
