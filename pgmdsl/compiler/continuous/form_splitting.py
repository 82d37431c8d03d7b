"""Splitting excess forms into single operations, which bounds compile time."""

from dataclasses import replace

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.model.continuous.density import Density
from pgmdsl.model.continuous.stage_lowering import Lowering
from pgmdsl.model.continuous.stages import (
    BUILT_IN_FORMS,
    LEAVES,
    Form,
    Stage,
    make_form,
    make_stage,
)

_MAX_FORMS, _MAX_TOTAL_STEPS, _MAX_FORM_STEPS = 16, 320, 96


def _find_excess_forms(density: Density) -> set[Form]:
    """Return the forms outside the compile budget, which goes to those with the most rows."""
    row_counts: dict[Form, int] = {}
    for stage in density.terms + density.sums + density.draws:
        row_counts[stage.form] = row_counts.get(stage.form, 0) + len(stage)
    forms = sorted(
        (f for f in row_counts if f not in BUILT_IN_FORMS and len(f) <= _MAX_FORM_STEPS),
        key=lambda f: -row_counts[f],
    )
    form_count = int(
        np.searchsorted(np.cumsum([len(form) for form in forms]), _MAX_TOTAL_STEPS, side="right")
    )
    return row_counts.keys() - {*BUILT_IN_FORMS, *forms[: min(form_count, _MAX_FORMS)]}


def split_excess_forms(graph: EnergyGraph) -> EnergyGraph:
    """Split the excess forms into single operations, of which there is a fixed set.

    Which forms are split depends only on the model, not on the evidence.
    """
    if graph.model.density is None or not (excess_forms := _find_excess_forms(graph.model.density)):
        return graph
    lowering = graph.create_lowering()
    for stages in (lowering.sums, lowering.terms, lowering.draws):
        for k in range(len(stages)):
            if stages[k].form in excess_forms and stages[k].form[-1].name not in LEAVES:
                stages[k] = _split_stage(stages[k], lowering)
    return graph.replace_density(lowering.build_density())


def _split_stage(original: Stage, lowering: Lowering) -> Stage:
    """Return the stage for the last operation; append the earlier ones to `lowering.sums`."""
    columns: list[tuple[str, np.ndarray]] = []
    for k, (name, operands) in enumerate(original.form):
        if name in LEAVES:
            columns.append(
                (name, (original.slots if name == "slot" else original.numbers)[:, operands[0]])
            )
            continue
        inputs, is_last = [columns[j] for j in operands], k == len(original.form) - 1
        slots, numbers = ([column for kind, column in inputs if kind == leaf] for leaf in LEAVES)
        outputs = original.outputs if is_last else lowering.allocate_slots(len(original))
        step = replace(
            make_stage(make_form(name, *(kind for kind, _ in inputs)), outputs, slots, numbers),
            annotation_ids=original.annotation_ids,
        )
        lowering.sums += [] if is_last else [step]
        columns.append(("slot", outputs))
    return step
