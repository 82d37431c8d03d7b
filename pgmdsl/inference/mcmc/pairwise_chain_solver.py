"""The `Solver` for Gibbs sampling of a pairwise MRF."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmdsl.backends.backend import get_backend
from pgmdsl.backends.chain_state import ChainProgram, ChainState
from pgmdsl.compiler.gibbs.pairwise_detection import LARGE_MRF_SITES, PairwiseMrf
from pgmdsl.errors import format_count, format_list
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.initial_states import InitialStates
from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.chain_solver import (
    ChainSolver,
    choose_discrete_chain_count,
    resolve_chain_count,
)
from pgmdsl.inference.mcmc.count_monitor import CountMonitor
from pgmdsl.inference.mcmc.gibbs_mixing_rules import list_pairwise_rules
from pgmdsl.inference.mcmc.mcmc_driver import McmcDriver
from pgmdsl.inference.mcmc.transition_kernel import CLAMPED_SWEEPS
from pgmdsl.inference.mcmc.transitions.chromatic_gibbs import ChromaticGibbs
from pgmdsl.inference.pairwise_rebinding import plan_mrf_rebinding
from pgmdsl.inference.solver import Rebinder
from pgmdsl.model.factors import make_mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import NO_JOINTS, Joints
from pgmdsl.model.rebound_model import Binding
from pgmdsl.stats.probability_estimates import Estimate

_MIN_STDERR_CHAINS, _MIN_RHAT_CHAINS = 16, 8  # where each further chain costs as much as the first
_SINGLE_CHAIN_SITES, _HUGE_SITE_COUNT = 2**16, 2**18


class PairwiseChainSolver(ChainSolver):
    """The chains stop early if they are predicted to need over `time_budget` seconds."""

    def __init__(
        self, mrf: PairwiseMrf, program: ChainProgram, joints: Joints, time_budget: float | None
    ) -> None:
        self.mrf, self.program, self.joints, self.time_budget = mrf, program, joints, time_budget
        self.bytes, self.table_graph = program.bytes, mrf.graph

    def _choose_chain_counts(
        self, joints: Joints, n: int | None, context: ExecutionContext
    ) -> tuple[int, int]:
        """Return the number of chains that yield draws, and the minimum that must run."""
        options, site_count = context.options, len(self.mrf.graph.free)
        count = choose_discrete_chain_count(self.mrf.graph, joints, n, options)
        if site_count >= LARGE_MRF_SITES and self.program.get_chain_multiple(count, context) == 1:
            count = _MIN_STDERR_CHAINS * (
                2 if len(joints) and site_count <= _HUGE_SITE_COUNT else 1
            )
        # For one requested chain on a large MRF, diagnostic chains would be most of the work.
        is_single = options.warmup is not None and site_count >= _SINGLE_CHAIN_SITES
        min_count = _MIN_STDERR_CHAINS if len(joints) else 1 if is_single else _MIN_RHAT_CHAINS
        return resolve_chain_count(count, n, options), min_count

    def create_driver(self, n: int | None, context: ExecutionContext) -> McmcDriver:
        mrf, options, joints = self.mrf, context.options, NO_JOINTS if n else self.joints
        chain_counts = self._choose_chain_counts(joints, n, context)
        state = self.program.create_state(joints, None, *chain_counts, context)
        cell_count = int(joints.compute_offsets(mrf.graph.cardinalities)[-1])
        monitor = CountMonitor(self.joints.marginals, cell_count)
        chains = ChainLoop(state, ChromaticGibbs(), monitor, self.method, context)
        if not options.has_manual_initialisation:
            _set_ordered_states(mrf, state)
        if options.start:
            _apply_initial_states(mrf, chains, options.start)
        rules = list_pairwise_rules(mrf, options)
        return McmcDriver(
            chains, rules, partial(_check_chain_count, state), False, self.time_budget
        )

    def plan_rebinding(
        self, model: Model, binding: Binding, context: ExecutionContext
    ) -> Rebinder | None:
        if self.time_budget is not None:
            return None
        if not (rebind_mrf := plan_mrf_rebinding(self.mrf, model, binding, context)):
            return None
        structure_cache: dict[Any, Any] = {}

        def rebind_solver(
            binding: Binding, context: ExecutionContext
        ) -> PairwiseChainSolver | None:
            if not (mrf := rebind_mrf(binding, context)):
                return None
            program = get_backend(context.options).compile_pairwise_chains(mrf, structure_cache)
            return PairwiseChainSolver(mrf, program, self.joints, None)

        return rebind_solver

    def get_kernel_source(self) -> str:
        return self.program.get_source_text()

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        mrf = self.mrf
        sites = format_count(len(mrf.sites), "variable")
        couplings = format_count(len(mrf.couplings), "coupling")
        yield f"structure: a pairwise MRF of {sites} with {mrf.state_count} states, and {couplings}"
        sizes = np.bincount(mrf.adjacency.colour).tolist()
        yield f"colours, updated in turn: {format_list(f'{size:,}' for size in sizes)} variables"
        strategies = ["cluster moves"] * (not mrf.is_frustrated)
        strategies += ["tempering"] * (len(mrf.sites) < LARGE_MRF_SITES)
        escalation = ", and then ".join(strategies) or "they only run longer"
        yield f"if the chains do not mix: {escalation}"


def _set_ordered_states(mrf: PairwiseMrf, state: ChainState) -> None:
    """Start the last few chains in ordered states, to find a phase that the others miss."""
    gauge = mrf.adjacency.gauge if mrf.state_count == 2 else np.zeros(len(mrf.sites), np.uint8)
    shifts = np.arange(min(state.running_count // 4, 2 * mrf.state_count), dtype=np.uint8)[::-1]
    values = (gauge[:, None] + shifts) % mrf.state_count
    state.set_values(mrf.sites, values, state.running_count - len(shifts))


def _apply_initial_states(
    mrf: PairwiseMrf, chains: ChainLoop[ChainState], start: InitialStates
) -> None:
    """Draw the sites that `start` omits conditional on those that it sets, a colour at a time."""
    state, is_site = chains.state, make_mask(mrf.sites, mrf.graph.size)
    clamped_ids, values = start.select_states(is_site, state.chain_count, state.running_count)
    state.set_values(clamped_ids, values)
    is_omitted = ~make_mask(clamped_ids, len(is_site))[mrf.sites]
    colours = np.unique(mrf.adjacency.colour[is_omitted]).tolist()
    for colour in colours * (CLAMPED_SWEEPS if colours[1:] else 1):
        with chains.use_kernel(ChromaticGibbs((colour,))):
            chains.discard_sweeps(1, open_ended=False)
        state.set_values(clamped_ids, values)


def _check_chain_count(state: ChainState, estimate: Estimate) -> Estimate:
    if state.running_count >= _MIN_RHAT_CHAINS:
        return estimate
    cause = f"fewer than {_MIN_RHAT_CHAINS} chains cannot show convergence"
    return replace(estimate, inconclusive_reason=cause)
