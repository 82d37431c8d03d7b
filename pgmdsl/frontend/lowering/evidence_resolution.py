"""Resolves evidence and interventions, on one variable or on an array with missing values."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pgmdsl.errors import Report, Span, make_model_error
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import check_size, describe_shape
from pgmdsl.model.expressions.loop_iterations import NO_LOOP, Loop
from pgmdsl.model.expressions.operations import BUILT_IN_CONSTANTS, to_text
from pgmdsl.model.expressions.syntax_tree import Expression, Name, Reference, get_source_text
from pgmdsl.model.index_arrays import group_equal_rows
from pgmdsl.model.missing_values import is_missing_value
from pgmdsl.model.variables import (
    UNDECLARED_ID,
    UNKNOWN_DOMAIN,
    Ids,
    State,
    Variables,
    canonicalize_labels,
    format_element_name,
    parse_numeric_label,
)


def resolve_observations(
    variables: Variables,
    name: str,
    ids: Ids,
    labels: np.ndarray,
    span: Span | None,
    loop: Loop = NO_LOOP,
) -> list[tuple[int, State]]:
    """Return (variable id, state) pairs, with None for a missing value.

    The first axis of `ids` and `labels` is the loop iteration. A single label is broadcast to the
    array.
    """
    expected_shape, actual_shape = ids.shape[1:], labels.shape[1:]
    if actual_shape and [k for k in actual_shape if k != 1] != [
        k for k in expected_shape if k != 1
    ]:
        raise loop.make_error(
            f"{name} is {describe_shape(expected_shape)}, but is given "
            f"{describe_shape(actual_shape)}",
            span,
        )
    labels = labels.reshape(
        len(labels), *(expected_shape if actual_shape else [1] * len(expected_shape))
    )
    is_continuous = variables.are_real(ids)
    distinct_labels, codes = (
        ([], parse_real_values(name, labels, span))
        if is_continuous
        else _encode_labels(labels.ravel())
    )
    ids, codes = np.broadcast_arrays(ids, codes.reshape(labels.shape))
    flat_ids, codes = ids.ravel(), codes.ravel()
    is_present = ~(
        np.isnan(codes)
        if is_continuous
        else np.array(list(map(is_missing_value, distinct_labels)), bool)[codes]
    )
    if (actual_shape or not expected_shape) and (
        is_undeclared := is_present & (flat_ids == UNDECLARED_ID)
    ).any():
        iteration, *index = np.unravel_index(is_undeclared.argmax(), ids.shape)
        raise loop.make_error(
            f"{format_element_name(name, index)} is not declared", span, int(iteration)
        )
    indices = np.flatnonzero(is_present & (flat_ids != UNDECLARED_ID))
    states = np.full(len(flat_ids), None)
    if is_continuous:
        states[indices], indices = codes[indices], indices[:0]
    domain_ids = variables.require_domain_ids(flat_ids[indices])
    for rows in group_equal_rows([domain_ids, codes[indices]]) if len(indices) else ():
        group, report = indices if rows is None else indices[rows], Report()
        v, label = flat_ids[group[0]], distinct_labels[codes[group[0]]]
        is_boolean = sorted(state.lower() for state in variables.get_states(v)) == ["false", "true"]
        # data stores booleans as floats
        if is_boolean and labels.dtype == np.float64 and label in ("0", "1"):
            label = label == "1"
        with report, loop.attribute_errors(report, group[0] // ids[0].size):
            states[group] = variables.find_state(v, label, span)
        report.raise_errors()
    return list(
        zip(
            flat_ids[flat_ids != UNDECLARED_ID].tolist(),
            states[flat_ids != UNDECLARED_ID].tolist(),
            strict=True,
        )
    )


def parse_real_values(name: str, labels: np.ndarray, span: Span | None) -> np.ndarray:
    """Convert `labels` to float64, with NaN for a missing value."""
    if labels.dtype.kind not in "biuf":
        cells = labels.ravel().tolist()
        values = [
            math.nan if is_missing_value(cell) else parse_numeric_label(str(cell).strip())
            for cell in cells
        ]
        if None in values:
            raise make_model_error(
                f"{name} is continuous, and {cells[values.index(None)]} is not a number", span
            )
        labels = np.array(values)
    if np.isinf(labels).any():
        raise make_model_error(f"{name} cannot be infinite", span)
    return labels.astype(np.float64)


def _encode_labels(labels: np.ndarray) -> tuple[list[Any], Ids]:
    if labels.dtype != object:
        values, codes = np.unique(labels, return_inverse=True)
        return list(to_text(values) if values.dtype == np.float64 else values), codes
    codes_by_repr: dict[str, int] = {}
    codes = np.array(
        [codes_by_repr.setdefault(repr(label), len(codes_by_repr)) for label in labels], np.int64
    )
    return list(labels[np.unique(codes, return_index=True)[1]]), codes


def resolve_assignment(
    reference: Reference, state: Expression, evaluator: Evaluator
) -> list[tuple[int, State]]:
    """Resolve `reference = state` to (variable id, state) pairs, omitting missing values."""
    scope = evaluator.scope
    if (v := scope.find_scalar_id(reference)) is not None and isinstance(state, Name):  # fast path
        states = (
            () if scope.variables.domain_ids[v] == UNKNOWN_DOMAIN else scope.variables.get_states(v)
        )
        if state.text in states and not scope.is_constant(state.text, evaluator.loop):
            return [(v, states.index(state.text))]
    ids = evaluator.resolve_ids(reference)
    labels = evaluate_labels(state, ids, evaluator)
    with evaluator.locate_errors(reference.span):
        check_size((max(len(ids), len(labels)), *ids.shape[1:]))
    pairs = resolve_observations(
        evaluator.scope.variables,
        get_source_text(reference),
        ids,
        labels,
        state.span,
        evaluator.loop,
    )
    return [(v, k) for v, k in pairs if k is not None]


def evaluate_labels(state: Expression, ids: Ids, evaluator: Evaluator) -> np.ndarray:
    if isinstance(state, Name) and (
        state.is_quoted or not evaluator.scope.is_constant(state.text, evaluator.loop)
    ):
        is_built_in = state.text in BUILT_IN_CONSTANTS and evaluator.scope.variables.are_real(ids)
        return np.array([BUILT_IN_CONSTANTS[state.text] if is_built_in else state.text])
    for states in evaluator.scope.get_domains(ids):
        if len(set(canonicalize_labels(states))) < len(states):
            message = "two of the states are the same number, so no value can choose between them"
            raise make_model_error(message, state.span, "name each element's state on its own")
    labels = evaluator.evaluate_expression(
        state, evaluator.scope.collect_states(ids), allow_missing=True
    ).values
    if labels is None:
        raise make_model_error("a state cannot depend on a variable", state.span)
    return labels


def merge_assignment(
    assignment: dict[int, State],
    pairs: Iterable[tuple[int, State]],
    variables: Variables,
    span: Span | None,
) -> None:
    """Add `pairs` to `assignment`. A state replaces a missing value, but not another state."""
    for v, state in pairs:
        if (previous_state := assignment.setdefault(v, state)) is None:
            assignment[v] = state
        elif state not in (previous_state, None):
            raise make_model_error(
                f"{variables.names[v]} is already set to "
                f"{variables.format_state(v, previous_state)}",
                span,
            )
