"""A regex fast path for statements that hold only names, labels and numbers.

Long files consist of these. This is several times faster than Lark, and needs no parser to be
built. Unusual or invalid syntax falls back to the grammar, so this module reports no errors.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from pgmdsl.errors import ModelError, Span
from pgmdsl.frontend.parsing.number_lists import parse_number_list
from pgmdsl.model.declarations import (
    Const,
    Declaration,
    EvidenceStatement,
    LabelledTable,
    Likelihood,
    Node,
    Potential,
    QueryStatement,
    Row,
    Var,
)
from pgmdsl.model.expressions.syntax_tree import Indexed, Name, Numbers, Reference
from pgmdsl.model.lazy_rows import LazyRows, make_lazy_rows
from pgmdsl.model.weight_text import read_weights

# The patterns repeat characters and not groups wherever a file may be long, since `re` keeps a
# record for each repeat of a group.
_WORD = r'[^\W\d]\w*+|"[^"\\\n|#\ud800-\udfff]++"'
_LABEL = rf"{_WORD}|-?[0-9]++(?:\.[0-9]++)?"
_REFERENCE = rf"(?:{_WORD})(?:\[[0-9]{{1,9}}(?:, *[0-9]{{1,9}}){{0,9}}\])?|[0-9]++"
_SETTING = rf"(?:{_REFERENCE}) *= *(?:{_LABEL})"


def _repeat_pattern(item: str) -> str:
    return rf"(?>(?:{item})(?:, *(?:{item})){{0,65535}})"


_STATES = rf"\{{ *(?P<states>{_repeat_pattern(_LABEL)}) *\}}"
_TABLE = r"(?P<table>\[[-+.0-9eE,\s\[\]]*\]|[.0-9][-+.0-9eE/, ]*+|\{[^{}]*+\})"
_END = r"[ \t]*+(?:#.*)?(?=\n|\Z)"
_TARGET = rf"(?:{_REFERENCE})(?: *= *(?:{_LABEL}))?"
_QUERY = (
    rf"(?P<P>P\()?(?P<targets>{_repeat_pattern(_TARGET)})"
    rf"(?: *\| *(?P<settings>{_repeat_pattern(_SETTING)}))?(?(P)\))"
)

_KEYWORD = re.compile(r"[a-z]+(?= )")
_CELL = re.compile(r'"[^"]*"|[^\s,{}]+')
_ASSIGNMENT = re.compile(r'("[^"]*"|\w+)(?:\[([^\]]*)\])?(?: *= *("[^"]*"|[^\s,]+))?')
_DIGITS = re.compile(r"[0-9]+")
_SEPARATOR = r"(?:,[ \t]*+(?![#\n])|[ \t]++|(?![^|#\n]))"
_CELLS = rf"(?:(?:{_LABEL}){_SEPARATOR})"
_BLANK = r"(?:[ \t]*+(?:#.*)?\n)"
_HEADER = re.compile(
    rf"\{{{_BLANK}{{0,99}}[ \t]*+(?P<parents>{_CELLS}{{0,32}})\| *+"
    rf"(?P<columns>{_CELLS}{{1,65535}})(?:#.*)?(?=\n)"
)
_ROW_LABELS = re.compile(rf"(?!else\b)(?:(?:{_LABEL}|\*){_SEPARATOR}){{0,32}}")
_ROW = re.compile(r"\n[ \t]*+([^|#\n]*+)\|([^#\n]*+)")
_UNSUPPORTED_LINE = re.compile(
    r"\n(?![ \t]*+(?:[^|#\n]*+\| *+[.0-9][-+.0-9eE, \t]*+)?(?:#|\n|\Z))"  # neither a row nor blank
)


class _UnsupportedSyntax(Exception):
    """The statement needs the full grammar."""


def parse_statement(file: Span, start: int) -> tuple[list[Declaration], int] | None:
    """Return the declarations of the statement at `start` and its end, or None to fall back."""
    keyword = _KEYWORD.match(file.text, start)
    if keyword and keyword[0] in _PATTERNS:
        match = _compile_pattern(keyword[0]).match(file.text, keyword.end())
        with suppress(_UnsupportedSyntax, ModelError):
            return (_PATTERNS[keyword[0]][1](match, file), match.end()) if match else None
    return None


def parse_query(file: Span) -> QueryStatement | None:
    match = re.fullmatch(_QUERY, file.text)
    return _build_query(match, file) if match else None


def parse_labels(span: Span) -> list[Name]:
    cells = _CELL.finditer(span.text, span.start, span.end)
    return [Name(cell[0].strip('"'), span.with_range(*cell.span())) for cell in cells]


def parse_rows(span: Span) -> Sequence[Row]:
    """Parse rows of the form `labels | numbers`. Each must start with its line break."""
    return _build_rows(_ROW.findall(span.text, span.start, span.end), span)


def _build_rows(row_texts: list[tuple[str, str]], span: Span) -> Sequence[Row]:
    cells, numbers = ([row[side] for row in row_texts] for side in (0, 1))
    if any("*" in row for row in cells):
        return _parse_located_rows(span)
    return make_lazy_rows(map(_split_labels, cells), numbers, partial(_parse_located_rows, span))


def _split_labels(cells: str) -> list[str]:
    if '"' in cells:
        return [word.strip('"') for word in _CELL.findall(cells)]
    return cells.replace(",", " ").split()


def _parse_located_rows(span: Span) -> list[Row]:
    return [
        Row(
            [
                x if x.text != "*" or x.is_quoted else None
                for x in parse_labels(span.with_range(*row.span(1)))
            ],
            read_weights(span.with_range(*row.span(2))),
            span.with_range(
                row.start(1) if row[1] else row.end() - len(row[2].lstrip()),
                row.start(2) + len(row[2].rstrip()),
            ),
        )
        for row in _ROW.finditer(span.text, span.start, span.end)
    ]


def _parse_node(match: re.Match[str], file: Span) -> list[Declaration]:
    (name,), table = _parse_references(match, "name", file), _parse_table(match, file)
    states = parse_labels(file.with_range(*match.span("states"))) if match["states"] else None
    if is_deterministic := match["sign"] == "=":
        rows = table.rows if isinstance(table, LabelledTable) else None
        if not isinstance(rows, LazyRows) or not set(rows.values.flat) <= {0, 1}:
            raise _UnsupportedSyntax
    return [Node(name, states, _parse_references(match, "parents", file), table, is_deterministic)]


def _parse_var(match: re.Match[str], file: Span) -> list[Declaration]:
    states = parse_labels(file.with_range(*match.span("states")))
    return [Var(name, states) for name in _parse_references(match, "names", file)]


def _parse_factor(match: re.Match[str], file: Span) -> list[Declaration]:
    table = _parse_table(match, file)
    (title,) = parse_labels(file.with_range(*match.span("name"))) or [
        Name("this factor", table.span)
    ]
    return [Potential(title, _parse_references(match, "scope", file), table)]


def _parse_likelihood(match: re.Match[str], file: Span) -> list[Declaration]:
    if not isinstance(table := _parse_table(match, file), Numbers):
        raise _UnsupportedSyntax
    return [Likelihood(_parse_references(match, "name", file)[0], table)]


def _parse_evidence(match: re.Match[str], file: Span) -> list[Declaration]:
    return [
        EvidenceStatement("evidence", name, state) for name, state in _parse_settings(match, file)
    ]


def _parse_const(match: re.Match[str], file: Span) -> list[Declaration]:
    if match["table"][0] != "[" or not (
        value := parse_number_list(file.with_range(*match.span("table")), True)
    ):
        raise _UnsupportedSyntax
    return [Const(parse_labels(file.with_range(*match.span("name")))[0], value)]


def _build_query(match: re.Match[str], file: Span) -> QueryStatement:
    return QueryStatement(
        list(_iter_assignments(match, "targets", file)), _parse_settings(match, file)
    )


def _parse_settings(match: re.Match[str], file: Span) -> list[tuple[Reference, Name]]:
    return [(name, state) for name, state in _iter_assignments(match, "settings", file) if state]


def _parse_references(match: re.Match[str], group: str, file: Span) -> list[Reference]:
    return [reference for reference, _ in _iter_assignments(match, group, file)]


def _iter_assignments(
    match: re.Match[str], group: str, file: Span
) -> Iterator[tuple[Reference, Name | None]]:
    """Yield each reference in `group`, with its assigned state or None."""
    for item in _ASSIGNMENT.finditer(file.text, *match.span(group)):
        reference: Reference = Name(item[1].strip('"'), file.with_range(*item.span(1)))
        if item[2]:
            indices = [
                Numbers(np.array(float(index[0])), file.with_range(*index.span()), is_computed=True)
                for index in _DIGITS.finditer(file.text, *item.span(2))
            ]
            reference = Indexed(reference, indices, file.with_range(item.start(), item.end(2) + 1))
        yield (
            reference,
            Name(item[3].strip('"'), file.with_range(*item.span(3))) if item[3] else None,
        )


def _parse_table(match: re.Match[str], file: Span) -> Numbers | LabelledTable:
    span = file.with_range(*match.span("table"))
    if (first_char := file.text[span.start]) == "{":
        return _parse_labelled(span)
    if first_char != "[":
        span = file.with_range(span.start, span.start + len(match["table"].rstrip()))
        return Numbers(read_weights(span), span)
    if not (numbers := parse_number_list(span, signed=False)):
        raise _UnsupportedSyntax
    return numbers


def _parse_labelled(span: Span) -> LabelledTable:
    text, end = span.text, span.end - 1
    header = _HEADER.match(text, span.start, end)
    if not header or _UNSUPPORTED_LINE.search(text, header.end(), end):
        raise _UnsupportedSyntax
    if "#" in text[text.rfind("\n", 0, end) : end]:  # the brace is in a comment
        raise _UnsupportedSyntax
    parents, columns = (
        parse_labels(span.with_range(*header.span(side))) for side in ("parents", "columns")
    )
    body = span.with_range(header.end(), end)
    row_texts = _ROW.findall(text, body.start, end)
    if not row_texts or not all(_ROW_LABELS.fullmatch(cells) for cells, _ in row_texts):
        raise _UnsupportedSyntax
    header_span = span.with_range((parents or columns)[0].span.start, columns[-1].span.end)
    return LabelledTable(parents, columns, _build_rows(row_texts, body), None, header_span)


_StatementParser = Callable[[re.Match[str], Span], list[Declaration]]
_PATTERNS: dict[str, tuple[str, _StatementParser]] = {
    "node": (
        rf"(?P<name>{_REFERENCE}) *(?:{_STATES} *)?(?:\| "
        rf"*(?P<parents>{_repeat_pattern(_REFERENCE)}) *)?"
        rf"(?P<sign>[:=]) *table +{_TABLE}",
        _parse_node,
    ),
    "var": (rf"(?P<names>{_repeat_pattern(_REFERENCE)}) *{_STATES}", _parse_var),
    "factor": (
        rf"(?P<name>{_WORD})? *\((?P<scope>{_repeat_pattern(_REFERENCE)})\) *: *table +{_TABLE}",
        _parse_factor,
    ),
    "likelihood": (rf"(?P<name>{_REFERENCE}) *: *{_TABLE}", _parse_likelihood),
    "evidence": (rf"(?P<settings>{_repeat_pattern(_SETTING)})", _parse_evidence),
    "const": (rf"(?P<name>{_WORD}) *= *{_TABLE}", _parse_const),
    "query": (_QUERY, lambda match, file: [_build_query(match, file)]),
}


@cache
def _compile_pattern(keyword: str) -> re.Pattern[str]:
    """Compile on demand, since compiling all patterns would slow every start-up."""
    return re.compile(rf" +{_PATTERNS[keyword][0]}{_END}")
