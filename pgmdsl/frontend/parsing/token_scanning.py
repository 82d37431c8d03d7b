"""Approximate tokenisation of text that may not parse."""

import re

QUOTED = r'"(?:[^"\\\n]|\\.)*"'
TOKEN = re.compile(rf'{QUOTED}|#.*|[\w.]+|\\["\\]|\S')


def strip_comments(text: str) -> str:
    return TOKEN.sub(lambda token: "" if token[0][0] == "#" else token[0], text)


def count_open_brackets(text: str) -> int:
    """Return the number of opening brackets minus the number of closing ones."""
    return sum((token in "([{") - (token in ")]}") for token in TOKEN.findall(text))
