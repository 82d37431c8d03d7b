"""The comments of a `.pgm` file, each attached to a statement."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from pgmdsl.errors import Span
from pgmdsl.frontend.parsing.token_scanning import QUOTED
from pgmdsl.model.declarations import (
    Declaration,
    Energy,
    For,
    InvalidDeclaration,
    Node,
    QueryStatement,
    Var,
)
from pgmdsl.model.expressions.syntax_tree import get_base_name
from pgmdsl.model.model_annotations import Annotation

_NEXT_LINE = re.compile(r"(?:\s*+#.*+){0,100}\s*+.*")  # skips comment lines
_COMMENT = re.compile(rf'{QUOTED}|\\["\\]|#(.*)')


def locate_statement(line: Declaration) -> Span | None:
    """Return a span on the first line of the statement."""
    match line:
        case InvalidDeclaration():
            return None
        case For(ranges):
            return ranges.bindings[0][0].span
        case Energy(expression):
            return expression.span
        case QueryStatement(targets):
            return targets[0][0].span
    return line.name.span


def read_comments(text: str, declarations: Sequence[Declaration]) -> Iterator[Annotation]:
    """Attach a full-line comment to the next statement, and a trailing one to the previous."""
    located = [(span.start, line) for line in declarations if (span := locate_statement(line))]
    located.sort(key=lambda pair: pair[0])
    starts = [start for start, _ in located]
    for match in _COMMENT.finditer(text):
        if not (match[1] and match[1].strip()):
            continue
        is_full_line = not text[text.rfind("\n", 0, match.start()) + 1 : match.start()].strip()
        # An indented comment may be inside a table or a loop.
        previous = bisect_right(starts, match.start()) - 1
        if is_full_line and previous >= 0 and text[match.start() - 1] != "\n":
            next_line = _NEXT_LINE.match(text, match.end())
            is_full_line = previous + 1 < len(starts) and bool(
                next_line and starts[previous + 1] < next_line.end()
            )
        index = max(previous + is_full_line, 0)
        offset, line = located[index] if index < len(located) else (len(text), None)
        variable = get_base_name(line.name).text if isinstance(line, Node | Var) else None
        yield Annotation("comment", variable, match[1].removeprefix(" ").rstrip(), offset)
