"""The UAI competition format, `MARKOV` or `BAYES`, and its `.evid` files."""

import math
import re
from collections import deque
from itertools import islice

from pgmdsl.errors import Report, Span, format_count, make_model_error
from pgmdsl.io.formats.comment_scanning import blank_out_comments, iter_line_comments
from pgmdsl.io.formats.pyagrum_order import is_reversed_uai
from pgmdsl.model.declarations import Declaration, Node, Potential, StateList, Var
from pgmdsl.model.expressions.expression_factory import make_number
from pgmdsl.model.expressions.syntax_tree import Name, Numbers, Range, get_base_name
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.model_limits import MAX_AXES, MAX_ENTRIES, MAX_STATES, MAX_TERMS, MAX_VARIABLES
from pgmdsl.model.variables import Variables, make_default_states
from pgmdsl.model.weight_text import read_weights

_COMMENT = re.compile(r"(#.*|^c\b.*)", re.MULTILINE)
# characters beyond what one case needs; longer files are not checked for a case count
_MAX_EVIDENCE_EXCESS = 2**24
_MAX_LISTED_STATES = 100  # more states become a range, since a few bytes can declare any count


class _TokenStream:
    """The file's tokens in order. A count that the file declares never sizes an allocation."""

    def __init__(self, file: Span) -> None:
        self.file = blank_out_comments(file, _COMMENT)
        self.matches = re.finditer(r"\S+", self.file.text)
        self.last_span = self.file.with_range(0, 0)

    def read_span(self, count: int, expected: str) -> Span:
        """Consume `count` tokens, and return the span that covers them."""
        numbered_matches = enumerate(islice(self.matches, count), 1)
        endpoints = [*islice(numbered_matches, 1), *deque(numbered_matches, maxlen=1)]
        if endpoints:
            self.last_span = self.file.with_range(*endpoints[-1][1].span())
        if not endpoints or endpoints[-1][0] < count:
            raise make_model_error(f"the file ends here; expected {expected}", self.last_span)
        return self.file.with_range(endpoints[0][1].start(), self.last_span.end)

    def read_token(self, expected: str) -> str:
        if not (token := next(self.matches, None)):
            raise make_model_error(f"the file ends here; expected {expected}", self.last_span)
        self.last_span = self.file.with_range(*token.span())
        return token[0]

    def read_integer(self, expected: str, low: int = 0, high: int = 10**9) -> int:
        token = self.read_token(expected)
        if not (
            token.isascii() and token.isdigit() and len(token) <= 12 and low <= int(token) <= high
        ):
            allowed = low if low == high else f"a whole number from {low} to {high:,}"
            raise make_model_error(f"expected {expected}: {allowed}", self.last_span)
        return int(token)

    def require_end(self, last_item: str) -> None:
        if token := next(self.matches, None):
            raise make_model_error(
                f"unexpected text after {last_item}", self.file.with_range(*token.span())
            )


def read_uai(file: Span, report: Report) -> list[Declaration | Annotation]:
    tokens = _TokenStream(file)
    kind = tokens.read_token("MARKOV or BAYES").upper()
    if kind not in ("MARKOV", "BAYES"):
        raise make_model_error("a UAI model starts with MARKOV or BAYES", tokens.last_span)
    variables = []
    states_by_count: dict[int, StateList] = {}
    cardinalities = []
    for v in range(tokens.read_integer("the number of variables", 1, MAX_VARIABLES)):
        state_count = tokens.read_integer(f"the number of states of variable {v}", 1, MAX_STATES)
        if state_count not in states_by_count:
            states_by_count[state_count] = _make_numbered_states(state_count, tokens.last_span)
        cardinalities.append(state_count)
        variables.append(Var(Name(str(v), tokens.last_span), states_by_count[state_count]))
    scopes = [
        [
            Name(
                str(tokens.read_integer(f"a variable of table {f}", 0, len(variables) - 1)),
                tokens.last_span,
            )
            for _ in range(
                tokens.read_integer(f"the size of scope {f}", int(kind == "BAYES"), MAX_AXES)
            )
        ]
        for f in range(tokens.read_integer("the number of tables", 0, MAX_TERMS))
    ]
    declarations: list[Declaration | Annotation] = [*variables]
    declarations += (
        Annotation("description", None, x) for _, x in iter_line_comments(file, _COMMENT) if x
    )
    has_several_parents = kind == "BAYES" and any(len(scope) > 2 for scope in scopes)
    is_reversed = has_several_parents and is_reversed_uai(file.text, [x[-1].span for x in scopes])
    for f, scope in enumerate(scopes):
        entry_count = math.prod(cardinalities[int(name.text)] for name in scope)
        if entry_count > MAX_ENTRIES:
            raise make_model_error(
                f"table {f} is too large: the limit is {MAX_ENTRIES:,} entries", scope[0].span
            )
        tokens.read_integer(
            f"the length of table {f}, one entry per combination of states",
            entry_count,
            entry_count,
        )
        span = tokens.read_span(entry_count, f"{format_count(entry_count, 'number')} for table {f}")
        with report:
            table = Numbers(read_weights(span), span)
            if kind == "BAYES":
                declarations.append(
                    Node(scope[-1], None, scope[:-1][:: -1 if is_reversed else 1], table)
                )
            else:
                declarations.append(Potential(Name(f"table {f}", span), scope, table))
    tokens.require_end("the last table")
    if kind == "BAYES":
        children = {scope[-1].text for scope in scopes}
        for name in (n for v in variables if (n := get_base_name(v.name)).text not in children):
            hint = "in a BAYES file, each variable comes last in one scope"
            report.add_error(f"variable {name.text} has no table", name.span, hint)
    return declarations


def _make_numbered_states(state_count: int, span: Span) -> StateList:
    if state_count > _MAX_LISTED_STATES:
        return [Range(make_number(0, span), make_number(state_count - 1, span), span)]
    return [Name(label, span) for label in make_default_states(state_count)]


def read_uai_evidence(file: Span, variables: Variables) -> dict[int, int]:
    """Read a count, then that many pairs of variable index and state index."""
    tokens = _TokenStream(file)
    if len(file.text) < _MAX_EVIDENCE_EXCESS + 20 * len(variables) and _starts_with_case_count(
        tokens.file.text
    ):
        case_count = tokens.read_integer("the number of cases")
        if case_count != 1:
            message = f"this file holds {case_count} cases of evidence; a run takes one"
            raise make_model_error(message, tokens.last_span, "put each case in a file of its own")
    evidence: dict[int, int] = {}
    for _ in range(tokens.read_integer("the number of observed variables")):
        v = tokens.read_integer("a variable's number", 0, len(variables) - 1)
        state = tokens.read_integer(f"a state of variable {v}", 0, len(variables.get_states(v)) - 1)
        if evidence.setdefault(v, state) != state:
            raise make_model_error(
                f"variable {v} is already set to {evidence[v]}", tokens.last_span
            )
    tokens.require_end("the last observation")
    return evidence


def _starts_with_case_count(text: str) -> bool:
    """Return whether `text` has the 2010 layout, which starts with the number of cases."""
    if re.search(r"[^0-9\s]|[0-9]{10}", text) or not text.strip():
        return False
    numbers = list(map(int, text.split()))
    position = 1
    for _ in range(numbers[0]):
        if position >= len(numbers):
            return False
        position += 1 + 2 * numbers[position]
    if position != len(numbers) or position == 1:
        return False
    lines = [line.split() for line in text.splitlines() if line.strip()]
    is_ambiguous = len(numbers) == 1 + 2 * numbers[0]
    return not is_ambiguous or (len(lines) > 1 and len(lines[1]) % 2 == 1)
