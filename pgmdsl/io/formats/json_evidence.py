"""Evidence files in JSON: an object of names and states."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pgmdsl.errors import Span, convert_memory_error, make_model_error

# Matches a string in valid JSON, then its colon if it is a key, then the { of an object value.
JSON_STRING = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*")(\s*+:\s*+(\{)?)?')


def read_json(file: Span, hint: str, **parsers: Any) -> Any:
    """Parse `file`. Objects become tuples of pairs, so that duplicate keys can be detected."""
    try:
        with convert_memory_error(file.source):
            return json.loads(file.text, object_pairs_hook=tuple, **parsers)
    except json.JSONDecodeError as error:
        raise make_model_error(
            f"invalid JSON: {error.msg}", file.with_range(error.pos, error.pos), hint
        ) from None
    except RecursionError:
        raise make_model_error(
            f"the brackets in {file.source} nest too deeply", hint=hint
        ) from None


def read_observations(file: Span) -> Iterator[tuple[str, object, Span]]:
    """Yield (name, state, span). An array's state is nested lists, with None where missing."""
    hint = 'expected a JSON object such as {"xray": "yes"}, or a UAI file whose name ends in .evid'
    pairs = read_json(file, hint, parse_int=str, parse_float=str)
    if not isinstance(pairs, tuple):
        raise make_model_error(f"{file.source} holds no JSON object", hint=hint)
    keys = (key for key in JSON_STRING.finditer(file.text) if key[2])
    for (name, label), key in zip(pairs, keys, strict=False):
        span = file.with_range(*key.span(1))
        if not isinstance(label, str | bool | list):
            message = f"the state of {name} must be a string or a number, or for an array a list"
            raise make_model_error(message, span, "leave out a variable that was not observed")
        yield name, label, span
