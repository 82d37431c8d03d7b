"""GeNIe's noisy-max nodes, read as gates rather than as full tables.

Each state of each parent, and the leak, has a column: a distribution over the child's states. The
child takes the strongest of those draws, and its *first* state is the strongest.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from pgmdsl.distributions.noisy_min import NoisyMin
from pgmdsl.distributions.noisy_or import NoisyOr
from pgmdsl.distributions.tables import table_checks
from pgmdsl.errors import Report, Span, make_model_error
from pgmdsl.io.formats.xml_tree import Element
from pgmdsl.model.declarations import DistributionCall
from pgmdsl.model.expressions.expression_factory import make_number, make_state_test
from pgmdsl.model.expressions.syntax_tree import Call, Expression, Label, Name
from pgmdsl.model.factors import Table
from pgmdsl.model.state_polarity import StateView, find_levels, find_true_state
from pgmdsl.model.variables import States, make_default_states


def read_noisy_max(
    child: Name, parents: list[Name], states: Mapping[str, States], node: Element, report: Report
) -> DistributionCall:
    child_states, span = states[child.text], node.span.with_range(node.span.start, node.span.start)
    orders = _parse_strengths(node, [(parent.text, states[parent.text]) for parent in parents])
    column_labels = [
        f"{p.text}:{states[p.text][k]}" for p, ks in zip(parents, orders, strict=True) for k in ks
    ]
    axes = table_checks.TableAxes(
        child.text, ["cause", child.text], [(*column_labels, "leak"), child_states]
    )
    parameters = node.require_child("parameters").parse_numbers()
    rescaled = table_checks.validate_probabilities(axes, parameters, report)
    columns = parameters.values.reshape(axes.shape)
    if np.abs(columns - rescaled).sum(axis=1).max() > table_checks.QUIET_ROW_TOLERANCE / 2:
        columns = rescaled

    causes: list[tuple[Expression, Table]] = []
    for parent, order in zip(parents, orders, strict=True):
        effects, columns = columns[np.argsort(order)], columns[len(order) :]
        causes += _iter_causes(parent, states[parent.text], effects, span)
    has_leak = any(parent.text == "leak" for parent in parents)
    causes.append((make_number(1, span) if has_leak else Name("leak", span), columns[0]))
    is_binary = (
        len(child_states) == 2
        and find_true_state(child_states) == 0
        and all(x.ndim == 1 for _, x in causes)
    )
    keyword_arguments = [
        (cause, make_number(x[0] / x.sum() if is_binary else x, span)) for cause, x in causes
    ]
    return DistributionCall(
        Call(Name(NoisyOr.name if is_binary else NoisyMin.name, span), (), keyword_arguments, span)
    )


def _parse_strengths(node: Element, parents: list[tuple[str, States]]) -> list[list[int]]:
    """Return, for each parent, the state index of each of its columns."""
    if not parents:
        return []
    element, orders = node.require_child("strengths"), []
    tokens = iter(element.text.split())
    for name, states in parents:
        order = [token for _, token in zip(states, tokens, strict=False)]
        if sorted(order) != sorted(make_default_states(len(states))):
            message = f"the strengths of {name} must be 0 to {len(states) - 1}, once each"
            raise make_model_error(message, element.span)
        orders.append(list(map(int, order)))
    if next(tokens, None):
        raise make_model_error(
            "there are more strengths than the parents have states", element.span
        )
    return orders


def _iter_causes(
    parent: Name, states: States, effects: Table, span: Span
) -> Iterator[tuple[Expression, Table]]:
    """Yield (cause, effect): `parent` itself if its labels identify an absent state that has no
    effect, otherwise an indicator for each state that has an effect.
    """
    has_effect = effects[:, :-1].sum(axis=1) > 0
    absent, *levels = find_levels(states, StateView.LEVEL) or [0]
    if levels and not has_effect[absent]:
        yield Label(parent.text, span), effects[levels] if levels[1:] else effects[levels[0]]
        return
    for k in np.flatnonzero(has_effect).tolist() or [0]:
        yield make_state_test(parent, states[k], span), effects[k]
