"""Determines which state a statement treats as true or strongest, and reports ambiguous labels."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.syntax_tree import (
    Expression,
    Name,
    Numbers,
    get_source_text,
)
from pgmdsl.model.state_polarity import StateView, find_levels
from pgmdsl.model.variables import Ids, States, find_state

EFFECT, LEAK, PROBABILITY_KEYWORD = "effect", "leak", "p"

type Argument = tuple[Expression, Expression]

_BARE_LABEL = re.compile(r"(?!(?:if|not|p)\Z)[^\W\d]\w*")


class Ambiguity(NamedTuple):
    """An ambiguity about one variable, and a source edit that would resolve it."""

    message: str
    span: Span  # of the text to replace
    replacement: str


def is_keyword(key: Expression, keyword: str) -> bool:
    return isinstance(key, Name) and key.text == keyword and not key.is_quoted


def read_strongest_state(
    label: Expression, ids: Ids, state_count: int, evaluator: Evaluator
) -> StateView:
    """Return the level order of the nodes `ids`, whose true or strongest state is `label`."""
    if not isinstance(label, Name | Numbers):
        raise make_model_error(f"expected a state, not {get_source_text(label)}", label.span)
    name, views = evaluator.scope.variables.names[ids.flat[0]], set[StateView]()
    for states in evaluator.scope.get_domains(ids):
        states = states or tuple(map(str, range(state_count)))
        index = find_state(name, states, get_source_text(label), label.span)
        if 0 < index < len(states) - 1:
            message = f"the strongest state of {name} must be its first or its last"
            raise make_model_error(message, label.span, "list its states in order of strength")
        views.add(StateView.ASCENDING if index == len(states) - 1 else StateView.DESCENDING)
    if len(views) > 1:
        raise make_model_error(
            f"these nodes list {get_source_text(label)} at different ends", label.span
        )
    return views.pop()


def find_ambiguous_pair(ids: Ids, evaluator: Evaluator) -> States | None:
    """Return a two-state domain among `ids` whose labels do not identify the true state, if any."""
    domains = (states for states in evaluator.scope.get_domains(ids) if len(states) == 2)
    return next((x for x in domains if find_levels(x, StateView.LEVEL) is None), None)


def describe_ambiguous_pair(ids: Ids, states: States, evaluator: Evaluator) -> str:
    name = evaluator.scope.variables.names[ids.max()]
    return f"the labels of {name} do not say which is true: {' or '.join(states)}"


def list_condition_ambiguities(
    condition: Expression, ids: Ids, evaluator: Evaluator
) -> Iterator[Ambiguity]:
    if states := find_ambiguous_pair(ids, evaluator):
        true, false = (format_label(label, evaluator) for label in states)
        replacement = f"if {get_span_text(condition.span)} then {true} else {false}"
        yield Ambiguity(
            describe_ambiguous_pair(ids, states, evaluator), condition.span, replacement
        )


def reject_ambiguities(ambiguities: Iterable[Ambiguity], source: Span) -> None:
    """Raise an error if there are `ambiguities`. Its hint shows the line with each one resolved."""
    if not (items := list(ambiguities)):
        return
    start, fragments = source.text.rfind("\n", 0, source.start) + 1, []
    for _, span, replacement in items:
        fragments += [source.text[start : span.start], replacement]
        start = span.end
    line = " ".join("".join([*fragments, source.text[start : source.end]]).split())
    raise make_model_error(
        "; ".join(x.message for x in items), source, f"name the state that you mean, as in: {line}"
    )


def format_label(label: str, evaluator: Evaluator) -> str:
    is_bare = _BARE_LABEL.fullmatch(label) and not evaluator.scope.is_declared(
        label, evaluator.loop
    )
    return label if is_bare else json.dumps(label, ensure_ascii=False)


def get_enclosing_span(value: Expression) -> Span:
    """Extend the span of a list of numbers to include its outer brackets."""
    _, text, start, end = value.span
    for _ in range(value.values.ndim if isinstance(value, Numbers) else 0):
        if text[:start].rstrip().endswith("["):
            start, end = text.rindex("[", 0, start), text.index("]", end) + 1
    return value.span.with_range(start, end)


def get_span_text(span: Span) -> str:
    return span.text[span.start : span.end]
