"""Names and source spans, from the tokens of a parse tree."""

import json
from typing import Any

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.expressions.syntax_tree import Name

ParseNode = (
    Any  # a token, or a lark.Tree whose children are trees, tokens or None as its rule dictates
)


def read_name(token: ParseNode, file: Span) -> Name:
    span = get_token_span(token, file)
    if token.type != "QUOTED":
        return Name(str(token), span)
    try:
        text = json.loads(token, strict=False)
        text.encode()  # rejects a lone surrogate
    except ValueError:
        raise make_model_error(
            "this name has an unknown escape", span, r"write a backslash as \\"
        ) from None
    if not text:
        raise make_model_error("a name cannot be empty", span)
    return Name(text, span)


def get_token_span(token: ParseNode, file: Span) -> Span:
    """Return the span of `token`. `file` must start where the parsed text does."""
    start = file.start + token.start_pos
    return file.with_range(start, start + len(token.rstrip()))


def get_tree_span(tree: ParseNode, file: Span) -> Span:
    """Return the span from the first token of `tree` to its last."""
    ends = []
    for side in (0, -1):
        node = tree
        while not isinstance(node, str):
            children = [
                child for child in node.children if child and getattr(child, "children", True)
            ]
            node = children[side]
        ends.append(get_token_span(node, file))
    return file.with_range(ends[0].start, ends[1].end)
