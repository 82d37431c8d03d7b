"""The `Solver` for Gibbs sampling from the tables of a discrete model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.backends.backend import get_backend
from pgmdsl.backends.chain_state import ChainState
from pgmdsl.compiler.gibbs.gibbs_planning import LARGE_CHAIN_SIZE, plan_gibbs
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.initial_states import InitialStates, make_impossible_start_error
from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.chain_solver import (
    ChainSolver,
    choose_discrete_chain_count,
    resolve_chain_count,
)
from pgmdsl.inference.mcmc.count_monitor import CountMonitor
from pgmdsl.inference.mcmc.gibbs_explanation import describe_gibbs_plan
from pgmdsl.inference.mcmc.gibbs_initialisation import complete_states, draw_initial_states
from pgmdsl.inference.mcmc.gibbs_mixing_rules import list_table_rules
from pgmdsl.inference.mcmc.mcmc_driver import McmcDriver
from pgmdsl.inference.mcmc.parity_detection import may_hide_mode
from pgmdsl.inference.mcmc.transition_kernel import CLAMPED_SWEEPS
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.mcmc.transitions.joint_moves import JointMoves
from pgmdsl.inference.mcmc.transitions.table_gibbs import TableGibbs
from pgmdsl.inference.plan_text import (
    describe_sampling_plan,
    make_name_formatter,
)
from pgmdsl.model.factors import make_mask, sum_log_weights
from pgmdsl.model.index_arrays import concatenate_flat, deduplicate_ids
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import NO_JOINTS, Joints
from pgmdsl.model.variables import Ids
from pgmdsl.stats.probability_estimates import Estimate

# in a large model: variables times chains, and variables
_MONITOR_BUDGET, _MIN_MONITORED = 2**21, 512
_MIN_RUNNING_CHAINS = 64  # so that even one requested chain is checked against many


class TableChainSolver(ChainSolver):
    """The chains stop early if they are predicted to need over `time_budget` seconds."""

    def __init__(
        self, plan: Plan, joints: Joints, time_budget: float | None, context: ExecutionContext
    ) -> None:
        self.plan, self.joints, self.time_budget = plan, joints, time_budget
        self.program = get_backend(context.options).compile_table_chains(plan)
        self.bytes, self.table_graph = self.program.bytes, plan.graph

    def create_driver(self, n: int | None, context: ExecutionContext) -> McmcDriver:
        plan, options, joints = self.plan, context.options, NO_JOINTS if n else self.joints
        sizes = plan.graph.cardinalities
        count = choose_discrete_chain_count(plan.graph, joints, n, options)
        count = resolve_chain_count(count, n, options)
        monitored_ids = _select_monitored_ids(plan, count)
        extra = Joints(
            deduplicate_ids(np.append(joints.marginals, monitored_ids))[len(joints.marginals) :]
        )
        offsets, cell_offsets = joints.compute_offsets(sizes), np.zeros(len(sizes), np.int64)
        cell_offsets[joints.marginals] = offsets[: len(joints.marginals)]
        cell_offsets[extra.marginals] = offsets[-1] + extra.compute_offsets(sizes)[:-1]

        state = self.program.create_state(
            joints, extra.marginals, count, _MIN_RUNNING_CHAINS, context
        )
        kernel = GibbsComposition(TableGibbs(), *[JointMoves()] * plan.has_joint_moves)
        chains = ChainLoop(
            state,
            kernel,
            CountMonitor(self.joints.marginals, int(offsets[-1])),
            self.method,
            context,
        )
        state.set_values(plan.chain, draw_initial_states(plan, state.running_count, context))
        if len(plan.high_degree_ids) and not plan.has_joint_moves:
            # Random neighbours would pull a high-degree variable the same way in every chain and
            # hide a mode, so they first equilibrate to its initial state.
            _sweep_clamped(chains, plan.high_degree_ids)
        if options.start and len(plan.chain):
            self._apply_initial_states(chains, options.start)
        hint = "; blocks this small may not cross the zeros in the tables"
        return McmcDriver(
            chains,
            list_table_rules(plan, cell_offsets, monitored_ids, options),
            partial(_check_parity, plan, state),
            is_independent=not len(plan.chain),  # every variable is blocked or drawn forward
            time_budget=self.time_budget,
            hint=hint if options.block and len(plan.coupled_ids) else "",
        )

    def _apply_initial_states(self, chains: ChainLoop[ChainState], start: InitialStates) -> None:
        """Draw the variables that `start` omits conditional on those that it sets."""
        plan, graph, state, context = self.plan, self.plan.graph, chains.state, chains.context
        is_settable = make_mask(graph.free, graph.size)
        is_settable[graph.size - len(graph.pruned_ids) :] = False
        clamped_ids, values = start.select_states(
            is_settable, state.chain_count, state.running_count
        )
        is_in_chain = make_mask(plan.chain, graph.size)[clamped_ids]
        is_complete = np.isin(plan.chain, clamped_ids).all()
        if not (is_complete or is_in_chain.all()):
            # Block variables are summed out of the chain's tables, which cannot condition on them.
            single_site = plan_gibbs(graph, 1, 0, context, observations=plan.noisy_observations)
            helper = TableChainSolver(single_site, NO_JOINTS, None, context).create_driver(
                None, context
            )
            state.set_values(
                plan.chain, helper.chains.state.get_values(plan.chain)[:, : values.shape[1]]
            )
            return
        state.set_values(clamped_ids[is_in_chain], values[is_in_chain])
        if plan.has_zeros and (plan.noisy_observations or not is_complete):
            state.set_values(plan.chain, complete_states(plan, clamped_ids, values, context))
        elif plan.has_zeros:
            log_weights = sum_log_weights(plan.weights, state.get_values(np.arange(graph.size)))
            if (is_impossible := np.isinf(log_weights)).any():
                raise make_impossible_start_error(int(is_impossible.argmax()))
        if not is_complete:
            _sweep_clamped(chains, clamped_ids)

    def get_kernel_source(self) -> str:
        return self.program.get_source_text()

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        format_names = make_name_formatter(model, self.plan.graph)
        yield from describe_sampling_plan(self.plan, format_names)
        yield from describe_gibbs_plan(format_names, self.plan)
        if self.time_budget is not None:
            yield "if the chains do not mix: tempering"


def _select_monitored_ids(plan: Plan, chain_count: int) -> Ids:
    """A slowly mixing variable can bias a query that looks converged, so monitor the others too."""
    deterministic_ids = concatenate_flat(
        [g.scopes[:, -1] for g in plan.weights_and_rules[1]], np.int64
    )
    ids = plan.chain[~make_mask(deterministic_ids, plan.graph.size)[plan.chain]]
    if len(ids) <= LARGE_CHAIN_SIZE:
        return ids
    count = int(np.clip(_MONITOR_BUDGET // chain_count, _MIN_MONITORED, LARGE_CHAIN_SIZE))
    return np.sort(np.random.default_rng(0).choice(ids, count, False))


def _sweep_clamped(chains: ChainLoop[ChainState], clamped_ids: Ids) -> None:
    with chains.use_kernel(TableGibbs(clamped_ids)):
        chains.discard_sweeps(CLAMPED_SWEEPS, open_ended=False)


def _check_parity(plan: Plan, state: ChainState, estimate: Estimate) -> Estimate:
    if not may_hide_mode(
        plan, state.get_values(np.arange(plan.graph.size))[:, :_MIN_RUNNING_CHAINS]
    ):
        return estimate
    cause = "factors like parity checks give local moves no gradient toward a mode"
    return replace(estimate, inconclusive_reason=cause, stderr=np.full_like(estimate.stderr, 0.5))
