"""Splitting of typed or piped input into entries: one command or one statement each."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pgmdsl.errors import Span
from pgmdsl.frontend.parsing import parser
from pgmdsl.frontend.parsing.syntax_errors import KEYWORDS
from pgmdsl.frontend.parsing.token_scanning import QUOTED, count_open_brackets, strip_comments

SOURCE = "<input>"

_FIRST_WORD = re.compile(r"\s*(P(?=[ \t]*\()|[^\W\d]\w*!?|\?)")
_NAME = re.compile(rf"(?:{QUOTED}|[^\s,\[]+)(?:\[[^\]]*\])?")
_CONTINUATION_SUFFIXES = tuple("+-*/,")
_REDIRECT = re.compile(rf'((?:{QUOTED}|[^">]|(?<=\S)>)*)>(.*)')


def get_first_word(text: str) -> str:
    return match[1] if (match := _FIRST_WORD.match(text)) else ""


def is_unfinished(text: str) -> bool:
    word, code = get_first_word(text), extract_code(text)
    if word == "P":
        return parser.is_unfinished(f"query {text}")
    return word in KEYWORDS and code != word and parser.is_unfinished(text)


def split_entries(lines: Iterable[str]) -> Iterator[str]:
    """Yield each entry with its final newline. Blank lines and comments are entries too."""
    pending, depth = list[str](), 0
    for line in lines:
        pending.append(line.removesuffix("\n") + "\n")
        # Reparsing after each line that obviously continues would make a long statement slow.
        is_statement = get_first_word(pending[0]) in (*KEYWORDS, "P")
        depth += count_open_brackets(line) * is_statement
        if (
            is_statement
            and (depth > 0 or extract_code(line).endswith(_CONTINUATION_SUFFIXES))
            and not _is_new_statement(pending)
        ):
            continue
        if not is_unfinished(text := "".join(pending)):
            is_malformed = (
                len(pending) > 1 and _is_new_statement(pending) and not parser.is_valid(text)
            )
            if is_malformed:  # an unclosed bracket must not invalidate the next statement too
                yield "".join(pending[:-1])
                pending, depth = pending[-1:], count_open_brackets(line)
                if is_unfinished(text := pending[0]):
                    continue
            yield text
            pending, depth = [], 0
    if pending:
        yield "".join(pending)


def _is_new_statement(pending: list[str]) -> bool:
    return get_first_word(pending[-1]) in (*KEYWORDS, "P") and get_first_word(pending[0]) != "for"


def make_input_span(text: str, line_number: int) -> Span:
    """Return a span for `text`, padded so that it starts at `line_number`."""
    return Span(
        SOURCE, "\n" * (line_number - 1) + text, line_number - 1, line_number - 1 + len(text)
    )


def extract_code(text: str) -> str:
    return strip_comments(text).strip()


def parse_names(text: str) -> list[str]:
    """Parse names separated by commas or spaces."""
    return [_unquote_name(name) for name in _NAME.findall(text)]


def _unquote_name(name: str) -> str:
    with suppress(ValueError):
        return str(json.loads(name)) if name[0] == '"' else name
    return name


def split_redirect(text: str) -> tuple[str, str | None]:
    """Return the text before `> FILE`, and FILE or None."""
    match = _REDIRECT.fullmatch(text)
    return (match[1], match[2].strip()) if match else (text, None)
