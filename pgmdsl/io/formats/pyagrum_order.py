"""Detection of pyAgrum's XDSL and UAI files, in whose tables the first parent varies fastest.

Both formats specify that the last parent does. Checked with pyAgrum 1.13, 1.17, 2.2 and 3.3.
"""

import re
from collections.abc import Iterable, Sequence

from pgmdsl.errors import Span, make_model_error

_LAST_CHECKED_VERSION = (3, 3)
_SIGNATURE = re.compile(r"created by pyAgrum (\d{1,9})\.(\d{1,9})")
_PYAGRUM_SCOPE_COMMENT = re.compile(r"   # \S")
_ANY_SCOPE_COMMENT = re.compile(r"[ \t]*#[ \t]*\S+[ \t]*$", re.MULTILINE)
_HINT = "save the network from pyAgrum as .bifxml"


def is_reversed_xdsl(comments: Iterable[str], table: Span) -> bool:
    """Detect pyAgrum from the file's XML `comments`. `table` must have several parents."""
    signature = next(filter(None, map(_SIGNATURE.search, comments)), None)
    if signature and (int(signature[1]), int(signature[2])) > _LAST_CHECKED_VERSION:
        message = (
            f"the order of parents in this table is not known for the file's writer, {signature[0]}"
        )
        raise make_model_error(message, table, _HINT)
    return signature is not None


def is_reversed_uai(text: str, scope_ends: Sequence[Span]) -> bool:
    """Detect pyAgrum, which ends each scope line with a name in a comment.

    `text` must be a BAYES file in which some table has several parents.
    """
    if all(_PYAGRUM_SCOPE_COMMENT.match(text, span.end) for span in scope_ends):
        return True
    if all(_ANY_SCOPE_COMMENT.match(text, span.end) for span in scope_ends):
        message = (
            "each scope ends in a name, as in pyAgrum's files, whose tables have another order"
        )
        hint = f"{_HINT}; or if the last variable of a scope varies fastest, delete these comments"
        raise make_model_error(message, scope_ends[0], hint)
    return False
