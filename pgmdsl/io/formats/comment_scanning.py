import re
from collections.abc import Iterator

from pgmdsl.errors import Span
from pgmdsl.io.formats.name_aliases import parse_aliases

_MAX_INDENT = 200
_DELIMITERS = re.compile(r"\A(?://+|/\*+|%+|#+|c\b)|\*/\Z")


def blank_out_comments(file: Span, pattern: re.Pattern[str]) -> Span:
    """Replace the comments that `pattern` captures with spaces, preserving lines and columns."""

    def blank_out_match(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return "\n".join([" " * len(line) for line in match[0].split("\n")])

    return file._replace(text=pattern.sub(blank_out_match, file.text))


def iter_line_comments(file: Span, pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Yield the end offset and text of each comment that starts a line, except alias comments."""
    for match in pattern.finditer(file.text):
        prefix = file.text[max(0, match.start() - _MAX_INDENT) : match.start()]
        starts_line = not prefix.rpartition("\n")[2].strip()
        if match[1] and starts_line and not parse_aliases(match[1]):
            yield match.end(), _DELIMITERS.sub("", match[1]).strip()
