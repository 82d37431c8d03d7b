"""The LALR parser. It is slow to import and to build, so it is loaded on demand."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.lark import PostLex

from pgmdsl.errors import Span, make_model_error
from pgmdsl.frontend.parsing.syntax_errors import OPERATORS, ParseError
from pgmdsl.model.model_limits import MAX_NESTING

START_RULES = ["program", "query", "references", "expression", "states"]

_MAX_STACK_DEPTH = 40 * MAX_NESTING  # input that reaches this is far past MAX_NESTING


def parse_span(span: Span, rule: str) -> Tree[Token]:
    """Parse `span` as `rule`, or raise `ParseError`. Token positions are relative to
    `span.start`.
    """
    parser = _build_parser().parse_interactive(span.text[span.start : span.end], rule)
    state = parser.parser_state
    try:
        for token in parser.lexer_thread.lex(state):  # type: ignore[no-untyped-call]
            state.feed_token(token)
            if len(state.state_stack) > _MAX_STACK_DEPTH:
                start = span.start + (token.start_pos or 0)
                message = f"brackets, expressions and loops nest at most {MAX_NESTING} deep"
                raise make_model_error(message, span.with_range(start, start + 1))
        return parser.feed_eof()  # type: ignore[no-any-return, no-untyped-call]
    except UnexpectedInput as error:
        is_at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = None if is_at_end else span.start + (error.pos_in_stream or 0)
        raise ParseError(position, parser.accepts) from None


class _NewlineFilter(PostLex):
    """Keeps only the line breaks that end a statement or a row."""

    always_accept = ("_NL",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth, previous = 0, "_NL"
        for token in stream:
            kind = token.type
            if kind == "_NL" and (depth or previous in _CONTINUATION_TOKENS):
                continue
            depth += (kind in ("LPAR", "LSQB", "_PROBABILITY")) - (kind in ("RPAR", "RSQB"))
            previous = kind
            yield token


_CONTINUATION_TOKENS = frozenset(
    {"_NL", "COMMA", "COLON", "VBAR", "LBRACE", "_TABLE", "_THEN", "_OTHERWISE", *OPERATORS}
)


def read_grammar() -> str:
    # A wheel has the grammar inside the package; a checkout has it beside the package.
    package = Path(__file__).parents[2]
    directory = (
        package / "grammar" if (package / "grammar").is_dir() else package.parent / "grammar"
    )
    return (directory / "pgm.lark").read_text(encoding="utf-8")


@cache
def _build_parser() -> Lark:
    return Lark(read_grammar(), parser="lalr", start=START_RULES, postlex=_NewlineFilter())
