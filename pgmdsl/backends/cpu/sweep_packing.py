"""Packing the chosen updates into the routines of one sweep."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgmdsl.backends.cpu.routine_packing import PackedRoutines, pack_routines
from pgmdsl.compiler.continuous import routine_builder
from pgmdsl.compiler.continuous.routine_builder import Routine, TimedStage
from pgmdsl.compiler.continuous.slot_dependencies import SumGraph, collect_input_slots
from pgmdsl.compiler.continuous.update_planning import ColourClass, UpdatePlan
from pgmdsl.compiler.continuous.variable_transforms import rotate_variables
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.continuous import continuous_arrays
from pgmdsl.kernels.continuous.continuous_arrays import (
    BY_STATES,
    BY_WALK,
    COLOUR,
    MONITORED_ROW,
    SITE,
    WALK_PROPOSAL_COUNT,
    Sweep,
)
from pgmdsl.model.continuous.stages import CONSTANT, LINEAR, NORMAL, filter_by_output, make_stage
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.variables import Ids

START_ROUTINE = continuous_arrays.FINISH + 1  # draws the chains' nodes from their priors
_MOVE_COST, _DRAW_COST = 4, 6


@dataclass(frozen=True, eq=False)
class SweepProgram:
    packed: PackedRoutines
    sweep: Sweep  # with no monitored slots
    scratch_rows: int
    cost: int


def pack_sweep(
    updates: UpdatePlan,
    rotation: Table | None,
    tempered: bool,
    output_slots: Ids,
    launcher: KernelLauncher,
) -> SweepProgram:
    """Some variables of the block may also have Gibbs updates."""
    block_ids = updates.block_ids
    graph, coordinates, to_variables, to_coordinates = rotate_variables(
        updates.graph, block_ids, rotation
    )
    lowering, colour_ids = graph.create_lowering(), [colour.variables for colour in updates.colours]
    sites = updates.site_ids
    (energy,), gradients, scores = (lowering.allocate_slots(n) for n in (1, len(sites), len(sites)))
    graph = graph.replace_density(lowering.build_density())
    size = graph.size
    draws = graph.density.draws
    in_chain = make_mask(updates.variables, graph.size)
    base_sums = graph.build_sum_graph(launcher)
    needs_energy = len(block_ids) or tempered or updates.quadratic.other_terms
    sweep_routines: list[Routine] = [[]] * (START_ROUTINE + 1)
    sweep_routines[continuous_arrays.DIRECT] = _build_direct_draws(updates)
    sweep_routines[continuous_arrays.ENTER] = routine_builder.build_evaluation(
        SumGraph(to_coordinates, size, launcher), coordinates
    )
    sweep_routines[continuous_arrays.LEAVE] = routine_builder.build_evaluation(
        SumGraph(to_variables, size, launcher), block_ids
    )
    if needs_energy:
        rotated_sums = graph.build_sum_graph(launcher, to_variables)
        sweep_routines[continuous_arrays.GRADIENT] = routine_builder.build_gradient(
            rotated_sums, updates.terms, energy, coordinates
        )
    sweep_routines[continuous_arrays.FINISH] = routine_builder.build_evaluation(
        graph.build_sum_graph(launcher, to_variables, filter_by_output(draws, ~in_chain)),
        output_slots,
    )
    sweep_routines[START_ROUTINE] = routine_builder.build_evaluation(
        graph.build_sum_graph(launcher, filter_by_output(draws, in_chain)), updates.variables
    )

    offsets = to_offsets(np.array(list(map(len, colour_ids)), np.int64))
    for k, colour in enumerate(updates.colours):
        part = slice(*offsets[k : k + 2])
        sweep_routines += _build_probe_routines(
            updates, colour, base_sums, gradients[part], scores[part], energy
        )
    state_slots = np.append(coordinates, np.setdiff1d(updates.variables, block_ids))
    packed = pack_routines(
        graph,
        sweep_routines,
        np.concatenate([state_slots, updates.variables, output_slots, [energy]]),
    )
    row_by_slot, runs = packed.row_by_slot, packed.routines

    colours, site_records = np.zeros(len(colour_ids), COLOUR), np.zeros(len(sites), SITE)
    colours["conditional"] = [colour.conditional for colour in updates.colours]
    colours["states"] = graph.state_counts[sites[offsets[:-1]]]
    colours["first_site"], colours["end_site"] = offsets[:-1], offsets[1:]
    colours["first_run"], colours["first_probe"] = runs[START_ROUTINE + 1 :: 2].T
    colours["end"] = runs[START_ROUTINE + 2 :: 2, 1]
    site_records["row"] = row_by_slot[sites]
    site_records["field"] = row_by_slot[gradients]
    site_records["score"] = row_by_slot[scores]
    site_records["curvature"] = _get_curvatures(updates, sites)
    site_records["value"] = row_by_slot[
        graph.value_slots[np.where(graph.state_counts[sites], 0, sites)]
    ]
    sweep_runs = runs[:START_ROUTINE].copy()
    if not np.isin(block_ids, np.append(sites, updates.direct_ids)).any():
        sweep_runs[continuous_arrays.ENTER] = 0  # the coordinates are still those of the variables
    sweep = Sweep(
        sweep_runs,
        colours,
        site_records,
        row_by_slot[state_slots],
        len(block_ids),
        int(row_by_slot[energy]),
        updates.is_separable,
        np.zeros(0, MONITORED_ROW),
    )

    probe_counts = np.where(
        colours["conditional"] == BY_WALK, WALK_PROPOSAL_COUNT + 1, np.maximum(colours["states"], 2)
    )
    uses_gibbs = bool(len(sites) + len(updates.direct_ids))
    cost = packed.costs[:START_ROUTINE] @ [1, uses_gibbs, uses_gibbs, 1 + uses_gibbs, 1]
    cost += packed.costs[START_ROUTINE + 1 :: 2].sum() + probe_counts @ (
        packed.costs[START_ROUTINE + 2 :: 2] + _DRAW_COST * np.diff(offsets)
    )
    scratch_rows = max([len(block_ids), *(np.diff(offsets) * (probe_counts + 1)).tolist()])
    return SweepProgram(
        packed, sweep, scratch_rows + 1, int(cost) + _MOVE_COST * len(block_ids) + 4
    )


def _get_curvatures(updates: UpdatePlan, ids: Ids) -> Table:
    indices = np.searchsorted(updates.variables, ids)
    return np.asarray(updates.quadratic.precision.diagonal()[indices])


def _build_quadratic_gradients(
    updates: UpdatePlan, ids: Ids, outputs: Ids, scales: Table, times: Ids
) -> Routine:
    """Write `scales` times the quadratic terms' derivative in each of `ids`, with that one at 0."""
    indices, quadratic = np.searchsorted(updates.variables, ids), updates.quadratic
    rows = sparse.coo_array(quadratic.precision[indices].sorted_indices())
    is_off_diagonal = rows.col != indices[rows.row]
    row_ids, inputs = rows.row[is_off_diagonal], updates.variables[rows.col[is_off_diagonal]]
    return [
        TimedStage(make_stage(CONSTANT, outputs, [], [scales * quadratic.slopes[indices]]), times),
        TimedStage(
            make_stage(
                LINEAR, outputs[row_ids], [inputs], [scales[row_ids] * rows.data[is_off_diagonal]]
            ),
            times[row_ids],
        ),
    ]


def _build_direct_draws(updates: UpdatePlan) -> Routine:
    """Draw each variable in turn from its normal conditional, with Adler's over-relaxation."""
    ids, times = updates.direct_ids, np.arange(len(updates.direct_ids))
    precisions = _get_curvatures(updates, ids)
    factor = updates.relaxation
    noise = TimedStage(
        make_stage(NORMAL, ids, [], [np.sqrt(factor * (2 - factor) / precisions)]), times
    )
    self_terms = [TimedStage(make_stage(LINEAR, ids, [ids], [1 - factor]), times)] * (factor != 1)
    return [
        *_build_quadratic_gradients(updates, ids, ids, -factor / precisions, times),
        *self_terms,
        noise,
    ]


def _build_probe_routines(
    updates: UpdatePlan,
    colour: ColourClass,
    sums: SumGraph,
    gradients: Ids,
    scores: Ids,
    energy: int,
) -> list[Routine]:
    """Return a setup routine that runs once, and one that runs for each probed value."""
    conditional, ids, terms = colour
    is_affected = sums.find_descendants(ids)
    setup = routine_builder.build_definitions(
        sums, sums.find_ancestors(collect_input_slots(terms)) & ~is_affected
    )
    setup += _build_quadratic_gradients(
        updates, ids, gradients, np.ones(len(ids)), np.zeros(len(ids), np.int64)
    )
    if conditional not in (BY_STATES, BY_WALK):
        return [setup, routine_builder.build_gradient(sums, terms, energy, ids, is_affected)]
    terms = tuple(term.with_outputs(scores[np.searchsorted(ids, term.outputs)]) for term in terms)
    return [setup, routine_builder.build_summation(sums, terms, scores, is_affected)]
