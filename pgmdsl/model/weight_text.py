"""Parsing and formatting the weights of a table, for every front end."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from pgmdsl.errors import ModelError, Span, make_model_error
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import DECIMAL, format_shortest

# Spaces around a fraction's bar are matched once, or a long run of them would take quadratic time.
_FRACTION_BAR = r"(?<!\s)\s*+/\s*+|/\s*+"
_TOKEN = re.compile(rf"(?:[^\s,/]++|{_FRACTION_BAR}){{1,9}}")
_TABLE_TOKEN = re.compile(rf"#.*|((?:[^\s,/\[\]()#]++|{_FRACTION_BAR}){{1,9}})")
_DECIMAL_BYTES = b"0123456789., \t\n"
_SHORT_EXPONENT = re.compile(r"[eE][-+]?[0-9]{1,2}(?![0-9])")
_COMMENT = re.compile(r"#.*")
_SEPARATOR = re.compile(r"(?<=[0-9.])[\s,]++(?!/)")
_RESIDUE_TOLERANCE = 1e-12
_DEDUPLICATION_THRESHOLD = 32  # up to this many numbers, finding repeats costs more than it saves
_CHUNK_LENGTH = 2**18  # characters; each number takes 100 bytes until it is stored in an array


def read_weights(span: Span, signed: bool = False) -> Table:
    """Parse decimals or fractions separated by spaces or commas. Reject negative ones unless
    `signed`.
    """
    if span.end - span.start <= _CHUNK_LENGTH and span.text.find("#", span.start, span.end) < 0:
        return np.array(_parse_chunk(span, signed))
    values = array("d")
    for chunk in _iter_chunks(span):
        values.extend(_parse_chunk(chunk, signed))
    return np.frombuffer(values)


def _iter_chunks(span: Span) -> Iterator[Span]:
    """Split `span` into short chunks at number boundaries, skipping comments."""
    text, start = span.text, span.start
    comments = (comment.span() for comment in _COMMENT.finditer(text, start, span.end))
    for end, comment_end in chain(comments, [(span.end, span.end)]):
        while separator := _SEPARATOR.search(text, start + _CHUNK_LENGTH, end):
            yield span.with_range(start, start := separator.end())
        yield span.with_range(start, end)
        start = comment_end


def _parse_chunk(span: Span, signed: bool) -> list[float]:
    if (decimals := _parse_decimals(span.text[span.start : span.end], signed)) is not None:
        return decimals
    tokens = list(_TOKEN.finditer(span.text, span.start, span.end))
    values = [_parse_weight(span, token) for token in tokens]
    if signed or min(values, default=0) >= 0:
        return values
    values = list(map(float, clear_residues(np.array(values))))
    for token in (token for token, value in zip(tokens, values, strict=True) if value < 0):
        message = f"{token[0][:40]} is negative, and no probability or weight can be"
        raise make_model_error(message, span.with_range(*token.span()))
    return values


def clear_residues(weights: Table) -> Table:
    """Zero each negative weight that is a rounding error relative to the maximum on the last
    axis.
    """
    if not (weights < 0).any():
        return weights
    row_max = np.atleast_1d(weights).max(axis=-1, keepdims=True)
    return np.where(
        (weights < 0) & (-weights < _RESIDUE_TOLERANCE * row_max) & (row_max < np.inf), 0.0, weights
    )


def _parse_decimals(text: str, signed: bool) -> list[float] | None:
    """Parse plain decimals, or return None. This fast path serves nearly every table, and needs no
    validation beyond `float`.
    """
    digits = _SHORT_EXPONENT.sub("", text) if "e" in text or "E" in text else text
    if digits.encode(errors="replace").translate(None, _DECIMAL_BYTES + b"-" * signed):
        return None
    try:
        values = list(map(float, text.replace(",", " ").split()))
    except ValueError:
        return None
    return values if math.isfinite(sum(values)) else None


def parse_weight_rows(rows: Sequence[str], signed: bool = False) -> Table | None:
    """Return a [row, column] array, or None unless all rows are valid decimals of equal count."""
    text = " ".join(rows)
    if "/" in text or "#" in text:
        return None
    lengths = {len(row.replace(",", " ").split()) for row in rows} if rows[1:] else {0}
    try:
        values = read_weights(Span("", text, 0, len(text)), signed)
    except ModelError:
        return None
    return values.reshape(len(rows), -1) if len(lengths) == 1 and len(values) else None


def format_numbers(values: Table) -> list[str]:
    """Format each entry with `format_shortest`. Tables repeat their numbers, so each is formatted
    once.
    """
    if values.size <= _DEDUPLICATION_THRESHOLD:
        return list(map(format_shortest, values.ravel().tolist()))
    distinct, inverse = np.unique(values.ravel(), return_inverse=True)
    return list(map(list(map(format_shortest, distinct.tolist())).__getitem__, inverse.tolist()))


def format_number_rows(table: Table, separator: str = " ") -> list[str]:
    cells, column_count = format_numbers(table), table.shape[-1] if table.ndim else 1
    return [separator.join(cells[i : i + column_count]) for i in range(0, len(cells), column_count)]


def locate_numbers(table: Span, start: int, count: int) -> Span:
    """Return the span of `count` numbers from index `start` in `table`, which may contain brackets
    and comments.
    """
    tokens = (w for w in _TABLE_TOKEN.finditer(table.text, table.start, table.end) if w[1])
    matches = list(islice(tokens, start, start + count))
    return table.with_range(matches[0].start(), matches[-1].end())


def _parse_weight(span: Span, token: re.Match[str]) -> float:
    parts = [part.strip() for part in token[0].split("/")]
    if len(parts) > 2 or not all(map(DECIMAL.fullmatch, parts)):
        problem = "is not a number"
    elif len(parts) == 2 and float(parts[1]) == 0:
        problem = "divides by zero"
    else:
        value = float(parts[0]) / float(parts[1]) if len(parts) == 2 else float(parts[0])
        if not math.isfinite(value):
            problem = "is too large; the limit is about 1e308"
        elif value == 0 and re.match(r"[^eE]*[1-9]", parts[0]):
            problem = "underflows to zero; the limit is about 1e-323"
        else:
            return value + 0.0  # -0.0 becomes 0.0
    raise make_model_error(f"{token[0][:40]} {problem}", span.with_range(*token.span()))
