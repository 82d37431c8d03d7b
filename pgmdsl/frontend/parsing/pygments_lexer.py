"""A Pygments lexer for `.pgm`. It only colours; the grammar decides what is valid."""

from typing import ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from pgmdsl.frontend.parsing.syntax_errors import KEYWORDS
from pgmdsl.frontend.parsing.token_scanning import QUOTED


class PgmLexer(RegexLexer):
    name = "pgmdsl"
    aliases = ["pgm", "pgmdsl"]  # noqa: RUF012
    filenames = ["*.pgm"]  # noqa: RUF012

    tokens: ClassVar = {
        "root": [
            (r"#.*", Comment.Single),
            (f"{QUOTED}?", String),
            # A keyword is one only where a statement starts; elsewhere it may be a name.
            (
                rf"(^|\{{(?=.*\S))([^\S\n]*)({'|'.join(KEYWORDS)})\b(?![^\S\n]*[,|}}])",
                bygroups(Punctuation, Text, Keyword),  # type: ignore[no-untyped-call]
            ),
            (words(("table", "real"), suffix=r"\b"), Keyword.Type),
            (
                words(("for", "in", "if", "then", "else", "and", "or", "not"), suffix=r"\b"),
                Operator.Word,
            ),
            (r"[^\W\d]\w*(?=\()", Name.Function),
            (r"[^\W\d]\w*", Name),
            (r"(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:[eE][-+]?\d+)?", Number),
            (r"\.\.|[-+*/%@^<>=!|?]", Operator),
            (r"[][(){},:]", Punctuation),
            (r"\n|[^\S\n]+|.", Text),
        ]
    }
