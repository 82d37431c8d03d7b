"""Assigning domains (lists of states) to variables."""

from collections.abc import Sequence

import numpy as np

from pgmdsl.errors import ModelError, Report, Span, make_model_error
from pgmdsl.model.declarations import StateList
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.operations import to_text
from pgmdsl.model.expressions.syntax_tree import Expression, Name, Range, Reference, get_source_text
from pgmdsl.model.model_limits import MAX_LABELS, MAX_STATES
from pgmdsl.model.variables import UNKNOWN_DOMAIN, Ids, States, Variables, make_default_states


class DomainRegistry:
    """Assigns the states of `variables`, storing each distinct domain once."""

    def __init__(self, variables: Variables) -> None:
        assert isinstance(variables.domains, list)
        self._domains, self._domain_ids = variables.domains, variables.domain_ids
        self._ids_by_states: dict[States, int] = {}
        self._variables, self._label_count = variables, 0

    def find_unassigned(self, ids: Ids) -> Ids:
        return np.asarray(ids[self._domain_ids[ids] == UNKNOWN_DOMAIN])

    def assign_states(self, ids: Ids, states: States) -> None:
        if states not in self._ids_by_states:
            if self._label_count > MAX_LABELS:
                raise ModelError  # the limit was already reported
            self._label_count += len(states)
            if self._label_count > MAX_LABELS:
                name = self._variables.names[ids.max()]
                raise make_model_error(
                    f"with {name}, the lists of states exceed the limit of {MAX_LABELS:,}"
                )
            self._ids_by_states[states] = len(self._domains)
            self._domains.append(states)
        self._domain_ids[ids] = self._ids_by_states[states]


def evaluate_state_list(variable: Reference, items: StateList, evaluator: Evaluator) -> States:
    texts = tuple([item.text for item in items if isinstance(item, Name)])
    is_valid = 0 < len(set(texts)) == len(items) <= MAX_STATES
    if is_valid and not any(evaluator.scope.is_constant(text, evaluator.loop) for text in texts):
        return texts
    labels: list[Name] = []
    for item in items:
        if isinstance(item, Name):
            if evaluator.scope.is_constant(item.text, evaluator.loop) and not item.is_quoted:
                hint = f'write "{item.text}" for the label, or ({item.text}) for the value'
                raise make_model_error(f"{item.text} is the name of a constant", item.span, hint)
            labels.append(item)
            continue
        if isinstance(item, Range):
            values = np.stack(np.broadcast_arrays(*evaluator.evaluate_range(item)), axis=1)
        elif (values := evaluator.evaluate_expression(item).values) is None:  # type: ignore[assignment]
            raise make_model_error("a state cannot depend on a variable", item.span)
        if (values != values[0]).any():
            raise make_model_error(
                "the states must be the same in every iteration of a loop", item.span
            )
        low, count = values[0] if isinstance(item, Range) else (0, values[0].size)
        check_state_count(variable, len(labels) + int(count), item.span)
        if isinstance(item, Range) and len(items) == 1 and count:
            return tuple(map(str, range(low, low + count))) if low else make_default_states(count)
        item_values = np.arange(low, low + count) * 1.0 if isinstance(item, Range) else values[0]
        labels += [Name(label, item.span) for label in to_text(item_values.reshape(-1)).tolist()]
    return validate_states(variable, labels)


def validate_states(variable: Reference, labels: Sequence[Name]) -> States:
    check_state_count(variable, len(labels))
    report, seen_labels = Report(), set()
    for label in labels:
        if label.text in seen_labels:
            report.add_error(f"{label.text} is listed twice", label.span)
        seen_labels.add(label.text)
    report.raise_errors()
    return tuple(label.text for label in labels)


def check_state_count(variable: Expression, count: int, span: Span | None = None) -> None:
    if not 1 <= count <= MAX_STATES:
        message = (
            f"{get_source_text(variable)} has {count:,} states; it may have 1 to {MAX_STATES:,}"
        )
        hint = None if count or not span else "quote a label that is not a plain word or number"
        raise make_model_error(message, span or variable.span, hint)
