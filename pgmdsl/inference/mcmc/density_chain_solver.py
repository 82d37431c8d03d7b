"""The `Solver` for MCMC on a model with continuous variables, and its planning."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.backends.backend import get_backend
from pgmdsl.compiler.continuous import update_planning
from pgmdsl.compiler.continuous.defensive_mixture import may_have_outliers
from pgmdsl.compiler.continuous.monitored_slots import MonitoredSlots
from pgmdsl.compiler.continuous.sparse_gaussian import estimate_relaxation_factor
from pgmdsl.compiler.continuous.update_planning import BY_WALK, UpdatePlan, plan_updates
from pgmdsl.errors import OptionError
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.checks import density_checks, numerical_errors
from pgmdsl.inference.density_request import DensityRequest
from pgmdsl.inference.importance.tail_probe import RARE_OUTCOME_WARNING, ClampedStates, probe_tails
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.chain_solver import (
    ChainSolver,
    choose_chain_count,
    resolve_chain_count,
)
from pgmdsl.inference.mcmc.density_diagnostics import check_density_estimate
from pgmdsl.inference.mcmc.density_initialisation import apply_initial_states, initialise_chains
from pgmdsl.inference.mcmc.density_mixing_rules import compose_kernel, list_density_rules
from pgmdsl.inference.mcmc.mcmc_driver import McmcDriver
from pgmdsl.inference.mcmc.moment_monitor import MomentMonitor
from pgmdsl.inference.mcmc.transitions.block_kernel import BlockKernel
from pgmdsl.inference.mcmc.transitions.hamiltonian_monte_carlo import HamiltonianMonteCarlo
from pgmdsl.inference.plan_text import list_slots
from pgmdsl.model.model_definition import Model
from pgmdsl.stats.tail_bias import widen_errors

# continuous variables per term, for Gibbs updates
_MAX_TERM_ARITY, _MAX_REQUESTED_TERM_ARITY = 8, 64
_CELLS_PER_ROW = 16  # per row of working memory, to limit a large model's chain count

_UPDATE_TITLES = {
    update_planning.BY_STATES: "Gibbs, from the weight of each state",
    update_planning.BY_NORMAL: "Gibbs, from a normal full conditional",
    update_planning.BY_GAMMA: "Gibbs, from a gamma full conditional",
    update_planning.BY_BETA: "Gibbs, from a beta full conditional",
    update_planning.BY_WALK: (
        "random-walk Metropolis, each on its own, since they have hard constraints"
    ),
}


class DensityChainSolver(ChainSolver):
    """`block_class` moves the continuous variables that have no conjugate full conditional, or all
    of them unless `keeps_conjugate_updates`.
    """

    def __init__(
        self,
        request: DensityRequest,
        block_class: type[BlockKernel] = HamiltonianMonteCarlo,
        keeps_conjugate_updates: bool = True,
    ) -> None:
        context, self.block_class = request.context, block_class
        self.method, self.updates, self.outputs = _plan_chains(request, keeps_conjugate_updates)
        self.program = get_backend(context.options).compile_density_chains(
            self.updates, self.outputs.slots, context
        )
        self.bytes = self.program.bytes

    def create_driver(self, n: int | None, context: ExecutionContext) -> McmcDriver:
        updates, options = self.updates, context.options
        cell_count = _CELLS_PER_ROW * self.program.row_count + int(self.outputs.state_counts.sum())
        count = choose_chain_count(cell_count, n is None, n or options.samples)
        monitor = MomentMonitor(updates, self.outputs, is_counting=n is None)
        state = self.program.create_state(
            resolve_chain_count(count, n, options), monitor.cell_count, context
        )
        monitor.set_centres(state, np.zeros(len(monitor.real_slots)))
        chains = ChainLoop(
            state, compose_kernel(updates, self.block_class), monitor, self.method, context
        )
        initialise_chains(chains)
        if options.start and len(updates.variables):
            apply_initial_states(chains, options.start)
        return McmcDriver(
            chains,
            list_density_rules(updates, self.block_class, options),
            partial(check_density_estimate, chains, monitor.extremes),
            is_independent=not len(updates.variables),
        )

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        """Widen the standard errors if rare outcomes of forward draws may have been missed."""
        driver, updates = self.create_driver(None, context), self.updates
        result, variable_ids = driver.run_query(), updates.variables
        if not may_have_outliers(updates.graph, self.outputs, variable_ids, context):
            return result
        clamped = ClampedStates(
            variable_ids, driver.chains.state.get_values(variable_ids), updates.terms
        )
        _, *tails = probe_tails(updates.graph, self.outputs, (), clamped, context)
        estimate = widen_errors(result.estimate, tails, result.estimate.samples)
        warning = RARE_OUTCOME_WARNING if estimate.half_width > context.options.tol else None
        return result._replace(estimate=estimate, problem=result.problem or warning)

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        return _describe_updates(self.updates, self.block_class)

    def get_kernel_source(self) -> str:
        return self.program.get_source_text()


def _plan_chains(
    request: DensityRequest, keeps_conjugate_updates: bool
) -> tuple[str, UpdatePlan, MonitoredSlots]:
    """Return the name of the method that results report, the updates, and the output slots."""
    method, base_graph = request.context.options.method, request.feasible_graph
    # An explicit MCMC method on a prior runs chains, although forward draws would be exact.
    is_requested = method != "auto" and not (method == "gibbs" and len(base_graph.discrete))
    updates_all = (
        is_requested or request.context.options.block == 1
    ) and not base_graph.is_constrained[base_graph.reals].any()
    graph, counters = request.prepare_sampling(
        base_graph, in_chains=base_graph.is_needed if updates_all else base_graph.is_constrained
    )
    max_arity = _MAX_REQUESTED_TERM_ARITY if method == "gibbs" else _MAX_TERM_ARITY
    max_arity *= keeps_conjugate_updates
    updates = plan_updates(
        graph, graph.is_needed if updates_all else graph.is_constrained, max_arity, request.context
    )
    density_checks.require_proper(updates, request.context)
    if (
        method == "auto"
        and len(updates.block_ids)
        and all(colour.conditional != BY_WALK for colour in updates.colours)
        and np.array_equal(updates.variables, np.intersect1d(graph.undirected, graph.reals))
    ):
        updates = replace(
            updates,
            direct_ids=updates.direct_ids[:0],
            colours=[],
            walk_colours=[],
            block_ids=updates.variables,
        )
    if updates.is_gaussian and len(updates.direct_ids) and request.context.options.block is None:
        updates = replace(
            updates, relaxation=estimate_relaxation_factor(updates.quadratic.precision)
        )
    uses_gibbs = len(updates.block_ids) < len(updates.variables) or not len(updates.block_ids)
    if method == "gibbs" and not uses_gibbs:
        raise OptionError(
            "Gibbs sampling cannot serve this model: it finds no normal, gamma or beta full "
            "conditional for "
            f"{numerical_errors.format_names(graph.model, updates.block_ids, 6)}; use auto, "
            "or mala"
        )
    if method == "auto":
        method = "gibbs" if uses_gibbs else "mala"
    return method, updates, counters


def _describe_updates(updates: UpdatePlan, block_class: type[BlockKernel]) -> Iterator[str]:
    graph, no_ids, label = updates.graph, updates.block_ids[:0], block_class.label
    yield "updates:"
    for conditional, title in _UPDATE_TITLES.items():
        colour_ids = [
            colour.variables for colour in updates.colours if colour.conditional == conditional
        ]
        direct_ids = updates.direct_ids if conditional == update_planning.BY_NORMAL else no_ids
        yield from list_slots(f"  {title}", graph.model, np.concatenate([direct_ids, *colour_ids]))
    if updates.relaxation != 1:
        yield f"    over-relaxed by a factor of {updates.relaxation:.3g}"
    yield from list_slots(f"  {label}, all together", graph.model, updates.block_ids)
    bound_counts = np.isfinite(graph.model.variables.bounds[:, updates.block_ids]).sum(axis=0)
    yield from list_slots("    on a log scale", graph.model, updates.block_ids[bound_counts == 1])
    yield from list_slots("    on a logit scale", graph.model, updates.block_ids[bound_counts == 2])
    model = graph.model
    deterministic_ids = np.setdiff1d(model.free_ids[graph.is_needed[model.free_ids]], graph.free)
    yield from list_slots("  computed from their parents", graph.model, deterministic_ids)
    yield from list_slots(
        "  drawn forward",
        graph.model,
        np.setdiff1d(graph.free, updates.variables),
        " (no evidence lies below them)",
    )
    if len(updates.block_ids):
        yield f"warm-up: {block_class.adaptation_summary}"
    if not updates.is_gaussian:
        can_widen = len(updates.block_ids) < len(updates.reals)
        steps = f"{label} on all the continuous variables, then " * can_widen
        steps += "jumps between modes or longer moves, and " * issubclass(
            block_class, HamiltonianMonteCarlo
        )
        yield f"if the chains do not mix: {steps}tempering"
