"""Parsing, with recovery at the next statement so that one run finds every syntax error."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from pgmdsl.errors import MAX_PROBLEMS, ModelError, Report, Span
from pgmdsl.frontend.parsing import fast_parser, statement_lowering
from pgmdsl.frontend.parsing.expression_lowering import ExpressionLowerer
from pgmdsl.frontend.parsing.syntax_errors import (
    STATEMENT,
    ParseError,
    explain_error,
    find_enclosing_loop,
)
from pgmdsl.frontend.parsing.tokens import ParseNode
from pgmdsl.model.declarations import Declaration, InvalidDeclaration, QueryStatement, StateList
from pgmdsl.model.expressions.syntax_tree import Expression, Reference

_IGNORED = re.compile(r"(?:\s++|#.*){1,9999}")
_STATEMENT_HEAD = re.compile(r"^(?:[^\S\n]*+for\b[^{\n]*+\{){0,99}([^{|:=#\n]++)", re.MULTILINE)
_NAME = re.compile(r'"((?:[^"\\\n]|\\.)*)"?|\[[^\]]*|([^\s,"\[\]]+)')
_NON_DECLARING_KEYWORDS = ("query", "evidence", "do", "factor", "energy")
_CHUNK_SIZE = 2**14  # characters parsed at once
_MAX_SKIPPED_NAMES = 1000 * MAX_PROBLEMS  # that one invalid range of text may have declared


def parse_file(file: Span, report: Report) -> list[Declaration]:
    return list(iter_declarations(file, report))


def iter_declarations(file: Span, report: Report) -> Iterator[Declaration]:
    """Parse in chunks, so that no tree of the whole file is held in memory."""
    file = file._replace(text=file.text + "\n")
    text, start = file.text, file.start
    while start < len(text):
        if ignored := _IGNORED.match(text, start):
            start = ignored.end()
            continue
        declarations, start = fast_parser.parse_statement(file, start) or _parse_chunk(
            file, start, report
        )
        yield from declarations


def _parse_chunk(file: Span, start: int, report: Report) -> tuple[list[Declaration], int]:
    """Parse one or more statements with Lark. Also return the offset of the next one."""
    text = file.text
    start = max(file.start, text.rfind("\n", 0, start) + 1)
    for end in (_guess_chunk_end(file, start), len(text)):
        try:
            tree = _parse_with_lark(span := file.with_range(start, end), "program")
        except ParseError as failure:
            if failure.position is not None or end == len(text):
                return _recover_from_error(failure, file, start, report)
        else:
            break
    return statement_lowering.lower_program(tree, span, report), end


def _guess_chunk_end(file: Span, start: int) -> int:
    """Return the offset of a keyword outside braces. A brace in a comment only costs time."""
    text, depth, scanned_end = file.text, 0, start
    for match in STATEMENT.finditer(text, start + 1):
        end = match.start()
        depth = depth + text.count("{", scanned_end, end) - text.count("}", scanned_end, end)
        scanned_end = end
        if depth <= 0 and (
            end > start + _CHUNK_SIZE or fast_parser.parse_statement(file, match.start(1))
        ):
            return end
    return len(text)


def _recover_from_error(
    failure: ParseError, file: Span, start: int, report: Report
) -> tuple[list[Declaration], int]:
    text = file.text
    problem, position = explain_error(failure, file, start)
    report.add_error(problem.message, problem.span, problem.hint)
    # A loop's body depends on its header, so the entire loop is skipped.
    loop = find_enclosing_loop(text, start, position)
    valid_prefix, error_start = _parse_valid_prefix(
        file, start, loop[0] if loop else position, report
    )
    skip_end = loop[1] if loop else text.rfind("\n", 0, position)
    match = STATEMENT.search(text, max(error_start + 1, skip_end))
    if match and not text[error_start : match.start()].strip():
        match = STATEMENT.search(text, match.end())
    resume = match.start() if match else len(text)
    return [
        *islice(_guess_declared_names(text, error_start, resume), _MAX_SKIPPED_NAMES),
        *valid_prefix,
    ], resume


def _parse_valid_prefix(
    file: Span, start: int, position: int, report: Report
) -> tuple[list[Declaration], int]:
    """Return the statements that parse before `position`, and the offset of the invalid one."""
    line_start = max(start, file.text.rfind("\n", 0, position) + 1)
    keyword_offsets = [match.start() for match in STATEMENT.finditer(file.text, start, line_start)]
    for end in (line_start, *reversed(keyword_offsets[-3:])):
        with suppress(ParseError):
            span = file.with_range(start, end)
            return statement_lowering.lower_program(
                _parse_with_lark(span, "program"), span, report
            ), end
    return [], start


def _guess_declared_names(text: str, start: int, end: int) -> Iterator[InvalidDeclaration]:
    """Yield every name that `text[start:end]` may have been meant to declare."""
    for head in islice(_STATEMENT_HEAD.finditer(text, start, end), _MAX_SKIPPED_NAMES):
        if "".join(head[1].split(maxsplit=1)[:1]) not in _NON_DECLARING_KEYWORDS:
            names = _NAME.finditer(text, *head.span(1))
            yield from (InvalidDeclaration(name[1] or name[2] or "") for name in names)


def is_unfinished(text: str) -> bool:
    """Whether `text` is a valid prefix whose last statement needs more lines."""
    error = _find_first_error(text)
    return isinstance(error, ParseError) and error.position is None


def is_valid(text: str) -> bool:
    return _find_first_error(text) is None


def _find_first_error(text: str) -> Exception | None:
    try:
        _parse_with_lark(Span("", text + "\n", 0, len(text) + 1), "program")
    except (ParseError, ModelError) as error:
        return error
    return None


def read_query(text: str) -> QueryStatement:
    """Parse a command-line query: `A, B | E=1` or `P(D=0 | E=1)`."""
    return fast_parser.parse_query(_make_query_span(text)) or statement_lowering.lower_query(
        *_parse_fragment(text, "query")
    )


def read_references(text: str) -> list[Reference]:
    """Parse references such as `s[0, :], A`."""
    tree, file = _parse_fragment(text, "references")
    return [ExpressionLowerer(file).lower_reference(reference) for reference in tree.children]


def read_state(text: str) -> Expression:
    """Parse a state or an array of states, such as `[0, ?, 1]`."""
    tree, file = _parse_fragment(text, "expression")
    return ExpressionLowerer(file).lower_label(tree)


def read_states(text: str) -> StateList:
    """Parse a state list such as `{-1..1}`."""
    tree, file = _parse_fragment(text, "states")
    return statement_lowering.lower_states(tree, ExpressionLowerer(file))


def _make_query_span(text: str) -> Span:
    return Span("<query>", text := text.strip(), 0, len(text))


def _parse_fragment(text: str, rule: str) -> tuple[ParseNode, Span]:
    try:
        return _parse_with_lark(file := _make_query_span(text), rule), file
    except ParseError as failure:
        raise ModelError(explain_error(failure, file, 0)[0]) from None


def _parse_with_lark(span: Span, rule: str) -> ParseNode:
    from pgmdsl.frontend.parsing import lalr_parser

    return lalr_parser.parse_span(span, rule)
