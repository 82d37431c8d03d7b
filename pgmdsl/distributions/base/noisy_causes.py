"""Evaluating the arguments of a noisy gate: each cause, with its effect on the child."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgmdsl.distributions.cpds.state_ambiguities import (
    EFFECT,
    LEAK,
    Ambiguity,
    Argument,
    describe_ambiguous_pair,
    find_ambiguous_pair,
    format_label,
    get_enclosing_span,
    get_span_text,
    is_keyword,
)
from pgmdsl.distributions.tables import table_checks
from pgmdsl.distributions.tables.label_alignment import find_state_order
from pgmdsl.errors import format_list, make_model_error
from pgmdsl.model.expressions import formula_arrays
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import ExpressionError, describe_shape
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    VariableReference,
    is_real,
    take_positions,
)
from pgmdsl.model.expressions.syntax_tree import Call, Expression, Indexed, Name, get_source_text
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import find_first_true
from pgmdsl.model.model_limits import MAX_CAUSES
from pgmdsl.model.state_polarity import StateView, is_absent, is_ascending
from pgmdsl.model.variables import Ids, canonicalize_labels


class CauseGroup(NamedTuple):
    """One argument of a noisy gate."""

    levels: Formula  # by cause; 0 is absent
    children: Ids  # the index of each cause's child, ascending
    effects: Table  # [cause, level - 1, the child's level], if only that cause is present


def split_effect(call: Call, evaluator: Evaluator) -> tuple[Sequence[Argument], Expression | None]:
    """Return the causes of a noisy gate, and the state that `effect =` names. A variable named
    `effect` is a cause, unless its argument is a label.
    """

    def is_option(key: Expression, value: Expression) -> bool:
        if not is_keyword(key, EFFECT):
            return False
        is_label = isinstance(value, Name) and (
            value.is_quoted or not evaluator.scope.is_declared(value.text, evaluator.loop)
        )
        return is_label or not evaluator.scope.is_declared(EFFECT, evaluator.loop)

    options = [argument for argument in call.keywords if is_option(*argument)]
    if options[1:]:
        raise make_model_error(f"{EFFECT} is listed twice", options[1][0].span)
    causes = [argument for argument in call.keywords if not is_option(*argument)]
    return causes, options[0][1] if options else None


def _read_as_levels(cause: Formula, evaluator: Evaluator) -> Formula:
    """Rewrite `X == state`, for a binary X, as X with that state as level 1, which Gibbs sampling
    can sum over.
    """
    match cause:
        case VariableReference(ids):
            return VariableReference(ids, StateView.LEVEL)
        case Application(operation, (VariableReference(ids), Constant() as label)) if (
            operation.name == "equal"
        ):
            states, *other_domains = evaluator.scope.get_domains(ids)
            labels = ops.to_text(label.distinct)
            if (
                len(states) == 2
                and not other_domains
                and len(labels) == 1
                and len(set(canonicalize_labels(states))) == 2
            ):
                is_last = canonicalize_labels(states)[1] == labels[0]
                return VariableReference(
                    ids, StateView.ASCENDING if is_last else StateView.DESCENDING
                )
    return cause


def evaluate_cause(
    cause: Expression,
    effect: Expression,
    is_binary: bool,
    reverse: bool,
    nodes: Ids,
    evaluator: Evaluator,
    parents: Sequence[str],
) -> CauseGroup:
    child_count, is_leak = nodes.size, is_keyword(cause, LEAK)
    if is_leak and "leak" in parents:
        hint = 'write "leak" for the parent; to give a leak too, rename the parent'
        raise make_model_error("leak is also the name of a parent", cause.span, hint)
    cause_value = (
        formula_arrays.make_constant_array(np.ones(1))
        if is_leak
        else evaluator.evaluate_expression(cause)
    )
    effects = evaluator.evaluate_constant(effect, "an effect")
    level_count = 2
    cause_ndim = len(cause_value.shape) - 1
    if not is_binary and effects.ndim > 1:
        effects = effects[..., find_state_order(effect, effects.shape[-1], nodes, evaluator)]
    if is_real(cause_value.formula):
        hint = "make a node of it, as in node Hot | T = T > 38"
        raise make_model_error("a cause cannot depend on a continuous variable", cause.span, hint)
    cause_value = cause_value._replace(formula=_read_as_levels(cause_value.formula, evaluator))
    if isinstance(cause_value.formula, VariableReference):
        ids = cause_value.formula.ids
        listed_count = (
            effects.shape[-2] + 1 if not is_binary and effects.ndim == cause_ndim + 3 else 2
        )
        min_states, max_states = evaluator.scope.get_state_count_range(ids) or (
            listed_count,
            listed_count,
        )
        if min_states != max_states or max_states < 2:
            raise make_model_error(
                "a cause needs two states or more, as many in each element", cause.span
            )
        level_count = max_states
    elif cause_value.has_labels:
        raise make_model_error(
            f"{get_source_text(cause)} is a label, where a cause is needed", cause.span
        )
    if is_binary and level_count > 2:
        hint = (
            f"name the state that acts, as in {get_source_text(cause)} == STATE = 0.8, or use "
            "noisy_max"
        )
        raise make_model_error(
            f"{get_source_text(cause)} has {level_count} states, and a cause has two",
            cause.span,
            hint,
        )
    if is_binary:
        effects = np.stack([1 - effects, effects], axis=-1)
    if level_count > 2 and effects.shape[1:][-2:-1] != (level_count - 1,):
        message = (
            f"{get_source_text(cause)} needs {level_count - 1} lists: one for each state after its "
            "first"
        )
        raise make_model_error(message, effect.span)
    effects = effects[..., None, :] if level_count == 2 else effects
    if effects.ndim < 3 or effects.shape[1:-2] not in ((), cause_value.shape[1:]):
        expected = "a probability" if is_binary else "a list of probabilities"
        alternative = (
            f", or one for each element of {describe_shape(cause_value.shape[1:])}"
            * bool(cause_ndim)
        )
        raise evaluator.loop.make_error(
            f"the effect of {get_source_text(cause)} must be {expected}{alternative}", effect.span
        )
    sums = effects.sum(axis=-1, keepdims=True)
    is_invalid = ~(effects >= 0) | (np.abs(sums - 1) > table_checks.QUIET_ROW_TOLERANCE)
    if is_invalid.any():
        problem = "lie between 0 and 1" if is_binary else "be probabilities that sum to 1"
        raise evaluator.loop.make_error(
            f"the effect of {get_source_text(cause)} must {problem}",
            effect.span,
            find_first_true(is_invalid)[0],
        )
    effects = (effects / sums)[..., :: -1 if reverse else 1]
    effects = effects.reshape(len(effects), 1, -1, *effects.shape[-2:])

    shape = (
        evaluator.loop.size,
        child_count // evaluator.loop.size,
        math.prod(cause_value.shape[1:]),
    )
    formula_arrays.check_size(shape)
    indices = np.broadcast_to(
        formula_arrays.make_index_array((cause_value.shape[0], 1, shape[2])), shape
    )
    # a strength of 0 is no edge
    is_active = np.broadcast_to(effects[..., 1:].any(axis=(-1, -2)), shape)
    if (cause_count := np.count_nonzero(is_active)) > MAX_CAUSES:
        raise ExpressionError(
            f"these gates have {cause_count:,} causes in all; the limit is {MAX_CAUSES:,}"
        )
    effects = np.broadcast_to(effects, (*shape, *effects.shape[-2:]))[is_active]
    return CauseGroup(
        take_positions(cause_value.formula, indices[is_active]),
        np.flatnonzero(is_active) // max(shape[2], 1),
        effects,
    )


def list_cause_ambiguities(
    cause: Expression, strengths: Expression, is_binary: bool, evaluator: Evaluator
) -> Iterator[Ambiguity]:
    base = cause.base if isinstance(cause, Indexed) else cause
    if is_keyword(cause, LEAK) or not (
        isinstance(base, Name) and base.text in evaluator.scope.variables
    ):
        return
    ids, text = evaluator.resolve_ids(cause), get_span_text(cause.span)
    if states := find_ambiguous_pair(ids, evaluator):
        replacement = f"{text} == {format_label(states[0], evaluator)}"
        yield Ambiguity(describe_ambiguous_pair(ids, states, evaluator), cause.span, replacement)
    domains = (x for x in evaluator.scope.get_domains(ids) if len(x) > 2 and not is_ascending(x))
    if not is_binary and (states := next(domains, None)):
        message = (
            f"the labels of {text} do not say that its first state has no effect: "
            f"{format_list(states)}"
        )
        strengths_text = f"({get_span_text(span := get_enclosing_span(strengths))})"
        active_states = states[:-1] if is_absent(states[-1]) else states[1:]
        arguments = (
            f"{text} == {format_label(x, evaluator)} = {strengths_text}[{k}]"
            for k, x in enumerate(active_states)
        )
        yield Ambiguity(
            message, cause.span.with_range(cause.span.start, span.end), ", ".join(arguments)
        )
