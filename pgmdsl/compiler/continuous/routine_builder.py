"""Scheduling rows into routines that evaluate slots, or an energy and its gradient.

The derivative with respect to slot `s` is the slot `s + size`.
"""

from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.continuous.slot_dependencies import (
    SumGraph,
    collect_input_slots,
    collect_output_slots,
)
from pgmdsl.model.continuous.stages import (
    BUILT_IN_FORMS,
    CONSTANT,
    LINEAR,
    Stage,
    Stages,
    filter_by_output,
    filter_rows,
    make_stage,
)
from pgmdsl.model.factors import Mask, make_mask
from pgmdsl.model.variables import Ids


class EvaluationMode(Enum):
    VALUE = 0
    GRADIENT = 1
    VALUE_AND_GRADIENT = 2
    SINGLE_ROW_GRADIENT = 3  # for a row that is the only one of its output


class TimedStage(NamedTuple):
    """At each time, the built-in rows first set their outputs; the others then add to theirs."""

    stage: Stage
    times: Ids
    mode: EvaluationMode = EvaluationMode.VALUE


Routine = list[TimedStage]


def build_assignment(slots: Ids, value: float, times: Ids | int) -> TimedStage:
    return TimedStage(make_stage(CONSTANT, slots, [], [value]), np.broadcast_to(times, len(slots)))


def build_definitions(sums: SumGraph, slots: Mask) -> Routine:
    """Evaluate the defined slots in the mask `slots`, each at its level."""
    ids = np.flatnonzero(slots & sums.is_defined)
    rows = (
        TimedStage(stage, sums.levels[stage.outputs])
        for stage in filter_by_output(sums.stages, slots)
    )
    return [build_assignment(ids, 0, sums.levels[ids]), *rows]


def build_evaluation(sums: SumGraph, slots: Ids) -> Routine:
    return build_definitions(sums, sums.find_ancestors(slots))


def build_summation(
    sums: SumGraph, terms: Stages, outputs: Ids, is_stale: Mask | None = None
) -> Routine:
    """Sum `terms` into `outputs`. If `is_stale` is given, recompute only the inputs in it."""
    final_time = int(sums.levels.max()) + 1
    is_needed = sums.find_ancestors(collect_input_slots(terms))
    rows = (TimedStage(stage, np.full(len(stage), final_time)) for stage in terms)
    return [
        *build_definitions(sums, is_needed if is_stale is None else is_needed & is_stale),
        build_assignment(outputs, 0, final_time),
        *rows,
    ]


def build_gradient(
    sums: SumGraph, terms: Stages, energy: int, variables: Ids, is_stale: Mask | None = None
) -> Routine:
    """Evaluate the sum of `terms`, and its derivative with respect to each of `variables`."""
    size = sums.size
    final_time = int(sums.levels.max()) + 1
    terms = tuple(part.with_outputs(energy) for part in terms)
    is_active = sums.find_descendants(variables) & sums.find_ancestors(
        np.append(collect_input_slots(terms), variables)
    )
    fused = filter_rows(
        terms, lambda part: part.find_rows_reading(is_active) & (part.form not in BUILT_IN_FORMS)
    )
    unfused = filter_rows(
        terms, lambda part: ~part.find_rows_reading(is_active) | (part.form in BUILT_IN_FORMS)
    )
    active_sums = filter_rows(
        filter_by_output(sums.stages, is_active), lambda part: part.find_rows_reading(is_active)
    )
    routine = build_summation(sums, unfused, np.array([energy]), is_stale)
    is_needed = sums.find_ancestors(collect_input_slots(fused)) & ~sums.find_ancestors(
        collect_input_slots(unfused)
    )
    routine += build_definitions(sums, is_needed if is_stale is None else is_needed & is_stale)

    # Nonlinear forms push their contributions into derivatives that start at 0. A slot then pulls
    # those of linear rows, just before the reverse pass of its own rows.
    def get_reverse_times(slots: Ids) -> Ids:
        return np.asarray(2 * final_time - sums.levels[slots])

    nonlinear = [part for part in active_sums if part.form != LINEAR]
    row_counts = np.bincount(collect_output_slots(sums.stages), minlength=size)
    pushed = np.flatnonzero(is_active & make_mask(collect_input_slots((*fused, *nonlinear)), size))
    linear = [
        part
        for part in filter_rows(unfused, lambda part: part.find_rows_reading(is_active))
        + active_sums
        if part.form == LINEAR
    ]
    is_pulled = make_mask(collect_input_slots(tuple(linear)), size)
    shared = pushed[is_pulled[pushed]]
    unused = np.flatnonzero(is_active & ~is_pulled & ~make_mask(pushed, size))
    return [
        *routine,
        build_assignment(np.append(pushed, unused) + size, 0, final_time),
        build_assignment(np.array([energy + size]), 1, final_time),
        *(
            TimedStage(part, np.full(len(part), final_time), EvaluationMode.VALUE_AND_GRADIENT)
            for part in fused
        ),
        *(
            TimedStage(part, get_reverse_times(part.outputs), EvaluationMode.GRADIENT)
            for part in filter_by_output(nonlinear, row_counts > 1)
        ),
        *(
            TimedStage(part, get_reverse_times(part.outputs), EvaluationMode.SINGLE_ROW_GRADIENT)
            for part in filter_by_output(nonlinear, row_counts == 1)
        ),
        *(
            TimedStage(
                replace(part, outputs=part.slots[:, 0] + size, slots=part.outputs[:, None] + size),
                get_reverse_times(part.slots[:, 0]),
            )
            for part in linear
        ),
        TimedStage(
            make_stage(LINEAR, shared + size, [shared + size], [1]), get_reverse_times(shared)
        ),
    ]
