"""Syntax error messages and hints, in the terms of the language."""

import re
from collections.abc import Callable

from pgmdsl.errors import Problem, Span, suggest_name
from pgmdsl.frontend.parsing.token_scanning import QUOTED, TOKEN

STATEMENT_FORMS = {
    "node": "node C {no, yes} | A, B : table [...]",
    "var": "var A, B {0, 1}, or var x : real",
    "factor": "factor phi(A, B) : table [...]",
    "energy": "energy -0.5 * s[0] * s[1]",
    "likelihood": "likelihood A : [0.2, 0.8]",
    "evidence": "evidence A = yes",
    "do": "do A = yes",
    "query": "query A, B | C = yes",
    "const": "const N = 64",
    "data": "data W, b",
    "for": "for i in 0..N-1 { ... }",
}
KEYWORDS = tuple(STATEMENT_FORMS)
OPERATORS = (
    "PLUS",
    "MINUS",
    "STAR",
    "DIVIDE",
    "REMAINDER",
    "MATMUL",
    "POWER",
    "COMPARISON",
    "AND",
    "OR",
)
_TERMINALS = {
    "WORD": "a name",
    "LITERAL": "a name or a value",
    "NUMBERS": "numbers",
    "DIVIDE": "an operator",
    "_IN": "'in'",
    "_DOTS": "'..'",
    "_THEN": "'then'",
    "_OTHERWISE": "'else'",
    "_TABLE": "'table'",
    "EQUAL": "'='",
    "COLON": "':'",
    "VBAR": "'|'",
    "COMMA": "','",
    "LPAR": "'('",
    "RPAR": "')'",
    "LSQB": "'['",
    "RSQB": "']'",
    "LBRACE": "'{'",
    "RBRACE": "'}'",
    "_NL": "the end of the line",
    "$END": "nothing more",
}
STATEMENT = re.compile(rf"^[^\S\n]*({'|'.join(KEYWORDS)})\b", re.MULTILINE)
_EXPECTED_AFTER = {",": "a name", "|": "a name", ":": "a table", "table": "numbers"}
_EXPECTED_AFTER |= dict.fromkeys([*"+-*/%@^<>=", "and", "or", "then", "else"], "a value")
_HINTS = {
    "&": "write and",
    "|": "write or",
    "!": "write not, or != for is not",
    "if": "a conditional is: if c then a else b",
    "mod": "write a % b",
    "xor": "write a != b",
    "<": "join two comparisons with and",
    ".": "write transpose(W), and call functions as sum(x)",
    ";": "a statement ends with its line",
}
_AFTER_COLON = re.compile(r":\s*(?!table\b)(\w+)\s*$")
_UNEXPECTED_TOKEN = re.compile(rf"{QUOTED}|[\w.]{{1,40}}|[^\n]")


class ParseError(Exception):
    """The parser failed at `position`, which is None at the end of the text."""

    def __init__(self, position: int | None, get_accepted: Callable[[], set[str]]) -> None:
        self.position, self.get_accepted = position, get_accepted  # returns the expected terminals


def explain_error(failure: ParseError, file: Span, start: int) -> tuple[Problem, int]:
    """Return the problem, and the offset at which a parse from `start` failed."""
    text = file.text
    is_at_end, accepted = failure.position is None, failure.get_accepted()
    position = len(text.rstrip()) if failure.position is None else failure.position
    token = None if is_at_end else _UNEXPECTED_TOKEN.match(text, position)
    span = file.with_range(position, token.end() if token else position)

    if token and "_NODE" in accepted:
        hint = suggest_name(token[0], KEYWORDS) or f"one starts with {', '.join(KEYWORDS)}"
        if token[0] in "/%;":
            hint = "a comment starts with #"
        elif token[0] in "+-*":
            hint = "to go on over a line, end the one before with the operator"
        elif token[0][0] in "0123456789.":
            hint = "a table that runs over several lines needs [ ] around it"
        return Problem(
            f"expected a statement, found {_quote_token(token[0])}", span, hint
        ), position

    line_start = position - span.column + 1
    statements = list(STATEMENT.finditer(text, start, position))
    previous_starts = [
        statement.start() for statement in statements if statement.start() < line_start
    ]
    if is_at_end or (previous_starts and STATEMENT.match(text, line_start)):
        # The parser may have read on into this statement because the one before is unfinished.
        statement_start = (
            statements[-1].start() if is_at_end and statements else (previous_starts or [start])[-1]
        )
        if is_at_end and (loop := find_enclosing_loop(text, start, position)):
            statement_start = loop[0]
        problem = _diagnose_unfinished(file, statement_start, position if is_at_end else line_start)
        if problem:
            return problem, position

    if token and "LPAR" in accepted and (word := _AFTER_COLON.search(text, line_start, position)):
        hint = suggest_name(word[1], ["table"]) or "numbers follow the word table"
        message = f"expected 'table' or a distribution, found '{word[1]}'"
        return Problem(message, file.with_range(*word.span(1)), hint), position
    if token and "LITERAL" in accepted and token[0][0] in "0123456789.":
        return Problem(
            f"{token[0]} is not a number", span, "a product is written 2 * x; quote a label"
        ), position

    if "LITERAL" in accepted:
        accepted = (
            (accepted - {"WORD", "LPAR", "LSQB"}) if "NUMBERS" not in accepted else {"NUMBERS"}
        )
    expected = [words for name, words in _TERMINALS.items() if name in accepted]
    alternatives = " or ".join(filter(None, [", ".join(expected[:-1]), *expected[-1:]]))
    actual = f"found {_quote_token(token[0])}" if token else "but the line ends"
    form = STATEMENT_FORMS[statements[-1][1]] if statements else "A, B | C = yes"
    hint = (
        _choose_hint(token[0] if token else "", text[line_start:position], accepted)
        or f"the form is: {form}"
    )
    return Problem(f"expected {alternatives}, {actual}", span, hint), position


def _choose_hint(token: str, prefix: str, accepted: set[str]) -> str | None:
    """Return a hint for the unexpected `token`. `prefix` is the text before it on its line."""
    previous = ["", *TOKEN.findall(prefix)][-1]
    if token in ("<", ">") and "VBAR" in accepted and re.search(r"[<>]", prefix):
        return _HINTS["<"]
    if token == previous == "*":
        return "write a power as x^2"
    if (
        token in _HINTS
        and "LITERAL" not in accepted
        and accepted & {"DIVIDE", "_THEN"}
        and (token != "|" or previous == "|")
    ):
        return _HINTS[token]
    if ":" in (token, previous) and prefix.count("[") > prefix.count("]"):
        return "a slice is a..b, with both ends included, or : for a whole axis"
    if token == "=" and accepted & {"COMPARISON", "_THEN"}:
        return "compare with =="
    if token == "[" and previous == "]":
        return "an element has all its indices together, as in s[0, 1]"
    if token == previous == "/":
        return "write floor(a / b)"
    if (
        (token in ("(", "==") or (token in ("<", ">") and "VBAR" not in accepted))
        and "EQUAL" in accepted
        and ("$END" in accepted or re.match(r"\s*(query|P\s*\()", prefix))
    ):
        return "evidence is NAME = VALUE; for a condition, observe a node: node M | s = sum(s) > 0"
    if previous == "if":
        return "put a conditional in parentheses: 2 * (if a then b else c)"
    if "_DOTS" in accepted and "range" in prefix:
        return "a range is a..b, with both ends included"
    if token == '"':
        return "this quote is not closed on its line"
    if token and token in "'\u2018\u2019\u201c\u201d":
        return 'names are quoted with plain double quotes: "wind speed"'
    if token == "\u2212":
        return "write a minus sign as -"
    if ".." in token:
        return "a range is a..b, with two dots"
    if accepted - {"LSQB"} == {"EQUAL"}:
        if prefix.lstrip().startswith("const"):
            return None
        if token == "(":
            return "an intervention is a line of its own, do A = yes, or the option --do A=yes"
        if token in ("<", ">"):
            return "evidence is NAME = VALUE; for a condition, observe a node: node M | X = X > 0"
        return "evidence names a state, as in A = yes"
    needs_quotes = token[:1].isdigit() or (token and token in "<>+-/%.")
    if needs_quotes and not accepted & {"NUMBERS", "_TABLE"}:
        return 'quote a name or state that is not a plain word or number: "<5"'
    return None


def find_enclosing_loop(text: str, start: int, position: int) -> tuple[int, int] | None:
    """Return the start and end of the outermost `for` statement that contains `position`."""
    for statement in STATEMENT.finditer(text, start):
        if statement.start() > position:
            break
        if statement[1] == "for" and statement.start() >= start:
            depth, start = 0, len(text)
            for token in TOKEN.finditer(text, statement.end()):
                depth += (token[0] == "{") - (token[0] == "}")
                if token[0] == "}" and depth <= 0:
                    start = token.end()
                    break
            if position < start or start == len(text):
                return statement.start(), start
    return None


def _quote_token(token: str) -> str:
    if not token.isprintable():
        return f"the character U+{ord(token[0]):04X}"
    return f'"{token}"' if token == "'" else f"'{token}'"


def _diagnose_unfinished(file: Span, start: int, end: int) -> Problem | None:
    """Report an unclosed bracket, or a last token that needs a continuation."""
    stack, last_token = [], None
    for token in TOKEN.finditer(file.text, start, end):
        if token[0] in ("(", "[", "{"):
            stack.append(token)
        elif token[0] in (")", "]", "}") and stack:
            stack.pop()
        last_token = last_token if token[0].startswith("#") else token
    if stack:
        return Problem(f"this {stack[-1][0]} is never closed", file.with_range(*stack[-1].span()))
    if last_token and last_token[0] in _EXPECTED_AFTER:
        message = f"expected {_EXPECTED_AFTER[last_token[0]]} after this '{last_token[0]}'"
        return Problem(message, file.with_range(*last_token.span()))
    return None
