"""A pilot run that searches for rare, large values of the variables whose moments are requested."""

from typing import NamedTuple

import numpy as np

from pgmdsl.backends.backend import get_backend
from pgmdsl.compiler.continuous import routine_builder
from pgmdsl.compiler.continuous.defensive_mixture import DefensiveGraph, add_defensive_mixture
from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.monitored_slots import MonitoredSlots
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference import plan_execution
from pgmdsl.inference.importance.continuous_forward import ForwardPlan
from pgmdsl.model.continuous.formula_algebra import read_slots, wrap_constant
from pgmdsl.model.continuous.stage_lowering import LOOKUP
from pgmdsl.model.continuous.stages import Stage, Stages, filter_by_output
from pgmdsl.model.expressions.formulas import make_application
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids
from pgmdsl.stats.tail_bias import TailSample

RARE_OUTCOME_WARNING = "an outcome that is too rare to be drawn would change the mean or the sd"

_MAX_DRAWS, _MAX_COST, _MAX_VALUES = 2**14, 2**28, 2**21
_CLAMPED_DRAWS = 1024
_STEP_SDS = 3.0
_DRAW_ROUTINE, _ENERGY_ROUTINE = range(2)


class ClampedStates(NamedTuple):
    """Draws of the variables that another sampler generates."""

    variables: Ids
    states: Table  # [variable, draw]
    terms: Stages  # of their energy


class TailProbe(NamedTuple):
    proposal: DefensiveGraph
    forward: TailSample  # of the forward-sampled variables, which `proposal` covers
    clamped: TailSample  # of the clamped variables, which `proposal` does not cover


def clamp_presampled_variables(
    plan: ForwardPlan, context: ExecutionContext
) -> tuple[EnergyGraph, ClampedStates]:
    """Clamp the discrete variables that `plan` draws first. Their marginals approximate their
    energy.
    """
    if not len(presampled_ids := plan.presampled_ids):
        return plan.graph, ClampedStates(presampled_ids, np.zeros((0, 1)), ())
    assert plan.discrete_model
    with ExecutionContext(
        Options(seed=0, threads=1, time=context.options.time, memory=context.options.memory)
    ) as pilot:
        draws = plan_execution.draw_samples(
            plan.discrete_model, presampled_ids, _CLAMPED_DRAWS, pilot, PlanCache()
        ).table
        marginals = plan_execution.run_query(
            plan.discrete_model, Joints(presampled_ids), pilot, PlanCache()
        ).estimate
    assert draws is not None
    lowering, terms = plan.graph.create_lowering(), list[Stage]()
    with np.errstate(divide="ignore"):
        table_offset = lowering.add_table(
            -np.log(np.maximum(marginals.probabilities, marginals.stderr))
        )
    offsets = wrap_constant(table_offset + to_offsets(plan.graph.state_counts[presampled_ids])[:-1])
    lowering.add_rows(
        terms,
        presampled_ids,
        make_application(LOOKUP, (offsets + read_slots(presampled_ids)).formula),
    )
    clamped = ClampedStates(
        presampled_ids, draws[:, :_CLAMPED_DRAWS].astype(np.float64), tuple(terms)
    )
    return plan.graph.replace_density(lowering.build_density()), clamped


def probe_tails(
    graph: EnergyGraph,
    counters: MonitoredSlots,
    weights: Stages,
    clamped: ClampedStates,
    context: ExecutionContext,
) -> TailProbe:
    """Sample the tails of the targets, with a fixed seed.

    A clamped variable takes a symmetric random step. The Metropolis acceptance probability then
    measures the probability flux into the new state, which is a lower bound on its probability.
    """
    proposal = add_defensive_mixture(graph, counters, weights, clamped.variables, context)
    lowering = proposal.graph.create_lowering()
    weight, energy = lowering.allocate_slots(2)
    graph = proposal.graph.replace_density(lowering.build_density())
    targets = proposal.monitored.reals
    draws = filter_by_output(graph.density.draws, ~make_mask(clamped.variables, graph.size))
    sums = graph.build_sum_graph(
        context, draws, tuple(stage.with_outputs(weight) for stage in proposal.weights)
    )
    outputs = np.append(targets, weight)
    probe_routines = [
        routine_builder.build_evaluation(sums, outputs),
        routine_builder.build_summation(
            graph.build_sum_graph(context),
            tuple(stage.with_outputs(energy) for stage in clamped.terms),
            np.array([energy]),
        ),
    ]
    program = get_backend(context.options).compile_routines(
        graph, probe_routines, np.concatenate([outputs, [energy], clamped.variables])
    )
    random = np.random.default_rng(0)
    evaluator = program.create_evaluator(random, context)

    def evaluate_slots(routine: int, slots: Ids | int) -> Table:
        evaluator.run_routine(routine)
        return evaluator.get_values(slots)

    movable_indices = np.flatnonzero(sums.find_ancestors(targets)[clamped.variables])
    state_counts = graph.state_counts[clamped.variables]
    steps = _STEP_SDS * clamped.states.std(axis=1)
    draw_count = min(
        _MAX_DRAWS, _MAX_COST // (1 + int(program.costs.sum())), _MAX_VALUES // len(targets)
    )
    forward_batches, perturbed_batches = list[Table](), [np.zeros((len(outputs), 0))]
    width, columns = evaluator.width, np.arange(evaluator.width)
    for start in range(0, max(draw_count, width), width):
        states = clamped.states[:, (start + columns) % clamped.states.shape[1]]
        evaluator.set_values(clamped.variables, states)
        forward_batches.append(evaluate_slots(_DRAW_ROUTINE, outputs))
        if not len(movable_indices):
            continue
        initial_energy = evaluate_slots(_ENERGY_ROUTINE, energy)
        indices = random.choice(movable_indices, width)
        counts = state_counts[indices]
        proposed = states[indices, columns] + steps[indices] * random.standard_normal(width)
        states[indices, columns] = np.where(
            counts, random.integers(np.maximum(counts, 1)), proposed
        )
        evaluator.set_values(clamped.variables, states)
        with np.errstate(invalid="ignore"):
            energy_increase = np.maximum(
                evaluate_slots(_ENERGY_ROUTINE, energy) - initial_energy, 0
            )
            batch = evaluate_slots(_DRAW_ROUTINE, outputs)
            is_typical = batch[-1] <= 0  # avoids counting the forward outliers twice
            batch[-1] += energy_increase - np.log(len(movable_indices) * np.maximum(counts, 2))
        perturbed_batches.append(batch[:, is_typical])
    forward_draws, perturbed_draws = (
        _drop_undefined(np.hstack(batches)) for batches in (forward_batches, perturbed_batches)
    )
    min_energy = forward_draws[-1].min(initial=np.inf)
    total_weight = np.exp(min_energy - forward_draws[-1]).sum()
    samples = (
        TailSample(x[:-1], np.exp(min_energy - x[-1]) / total_weight)
        for x in (forward_draws, perturbed_draws)
    )
    return TailProbe(proposal, *samples)


def _drop_undefined(draws: Table) -> Table:
    """Drop draws with NaN or an underflowing weight. The last row is the negative log weight."""
    is_defined = ~np.isnan(draws).any(axis=0)
    return np.asarray(
        draws[:, is_defined & (draws[-1] < draws[-1].min(where=is_defined, initial=np.inf) + 600)]
    )
