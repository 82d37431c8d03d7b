"""Search for an importance sampling proposal, with a budget proportional to the time it saves.

Likelihood weighting comes first, then mini-buckets of increasing size. The elimination order
matters more than the size, so each size tries several orders and retains the lowest bound.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from pgmdsl.backends.backend import ForwardProgram, get_backend
from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.bucket_elimination import Elimination
from pgmdsl.compiler.elimination.chain_rule_planning import (
    build_mini_buckets,
    plan_chain_rule,
    select_elimination_factors,
)
from pgmdsl.compiler.elimination.order_search import (
    EliminationOrder,
    assign_stages,
    find_greedy_order,
    iter_heuristics,
)
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.forward_planning import plan_weighting
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.inference.importance.discrete_forward_sampler import ForwardSampler
from pgmdsl.model.query_joints import NO_JOINTS
from pgmdsl.stats.probability_estimates import estimate_required_draws

QUICK_SECONDS = 0.1

_PILOT_LOOKUPS, _PILOT_DRAW_RANGE = 2**28, (2**10, 2**14)
_PILOT_KEY = np.array([1, 2], dtype=np.uint64)  # fixed, so that every seed gets the same method
_MAX_UNIFORM_STATES = 2**16
_INITIAL_BYTES, _INITIAL_BYTES_PER_VARIABLE, _GROWTH_FACTOR = 2**18, 2**12, 8
_ORDER_COUNT, _RETAINED_ORDER_COUNT = 8, 3
_SUFFICIENT_GAP = 3.0  # stop comparing orders once the bound is this close to log Z
# A search continues while the gap is closable, or decays quickly from a moderate initial value.
_CLOSABLE_GAP, _MAX_INITIAL_GAP, _GAP_DECAY = 12.0, 100.0, 0.7


@dataclass(frozen=True)
class Proposal:
    program: ForwardProgram
    log_weight_gap: float  # ln of the largest possible weight over the mean weight
    seconds: float  # predicted, to reach the tolerance
    name: str

    def __str__(self) -> str:
        fraction = (
            f"{math.exp(-self.log_weight_gap):.2g}" if self.log_weight_gap < 200 else "almost none"
        )
        return (
            f"in a pilot run, draws from {self.name} had on average {fraction} of the largest "
            "weight"
        )


def try_likelihood_weighting(graph: FactorGraph, context: ExecutionContext) -> Proposal | None:
    """Return None if many variables would have to be drawn uniformly."""
    if np.log(graph.cardinalities[graph.find_undirected()]).sum() > math.log(_MAX_UNIFORM_STATES):
        return None
    return _evaluate_proposal(plan_weighting(graph, context), "the model's own tables", context)


def search_proposal(
    graph: FactorGraph,
    order: EliminationOrder | None,
    context: ExecutionContext,
    seconds: float,
    baseline_seconds: float,
    is_exhaustive: bool,
) -> Proposal:
    """Search for up to `seconds`, or less if an existing proposal needs only `baseline_seconds`.

    Unless `is_exhaustive`, stop when the gap is unlikely to close.
    """
    search, max_gap = _ProposalSearch(graph, order, context), _MAX_INITIAL_GAP
    while True:
        search.compare_orders(min(seconds / 2, max(3 * QUICK_SECONDS, 6 * search.spent_seconds)))
        gap = search.best.log_weight_gap
        spent_seconds = search.spent_seconds
        sampling_seconds = min(search.best.seconds, baseline_seconds)
        if sampling_seconds < max(QUICK_SECONDS, 4 * spent_seconds) or not len(
            search.best.program.plan.split_ids
        ):
            return search.best
        has_grown = search.expand_search(seconds - spent_seconds)
        # The gap is infinite (unknown) if every draw had zero weight.
        if (
            spent_seconds > seconds / 2
            or search.is_overdue
            or not (is_exhaustive or gap < max_gap or (has_grown and gap == math.inf))
        ):
            return search.best
        max_gap = max(_CLOSABLE_GAP, min(max_gap, _GAP_DECAY * gap))


class _ProposalSearch:
    def __init__(
        self, graph: FactorGraph, initial_order: EliminationOrder | None, context: ExecutionContext
    ) -> None:
        self._graph, self._context, self.spent_seconds = graph, context, 0.0
        self._best: Proposal | None = None
        self._reserved_seconds = context.remaining_seconds / 2
        self._factors, variables = select_elimination_factors(graph)
        self._stages, self._heuristics = assign_stages(variables), iter_heuristics()
        self._retained_orders = [initial_order] if initial_order else []
        self._new_order_count = _ORDER_COUNT
        self._max_bytes = min(
            max(_INITIAL_BYTES, _INITIAL_BYTES_PER_VARIABLE * float(variables.sum())),
            context.memory_limit,
        )
        self._min_bound, self._best_bound, self._seconds_per_order = math.inf, math.inf, 0.0

    @property
    def best(self) -> Proposal:
        assert self._best
        return self._best

    @property
    def is_overdue(self) -> bool:
        """Whether the search has run into the time reserved for the sampler."""
        return self._context.remaining_seconds < self._reserved_seconds

    def _iter_new_orders(self) -> Iterable[EliminationOrder]:
        for heuristic in islice(self._heuristics, self._new_order_count):
            order = find_greedy_order(self._factors, self._stages, self._context, heuristic)
            self.spent_seconds += order.seconds
            yield order

    def _build_relaxation(
        self, order: EliminationOrder, round_count: int, target_bound: float = math.inf
    ) -> Elimination:
        relaxation = Elimination(
            build_mini_buckets(self._factors, order, self._max_bytes, self._context), self._context
        )
        relaxation.tighten_bound(round_count, target_bound)
        self.spent_seconds += relaxation.seconds + cost_model.estimate_partition_seconds(
            len(self._factors.axes)
        )
        return relaxation

    def compare_orders(self, seconds: float) -> None:
        """Compare orders for about `seconds`. Rebuild the best, so only one is in memory at a
        time.
        """
        bounds, deadline = [], self.spent_seconds + seconds
        sufficient_bound = (
            self._best_bound - self._best.log_weight_gap + _SUFFICIENT_GAP
            if self._best
            else -math.inf
        )
        for order in chain(self._retained_orders, self._iter_new_orders()):
            relaxation = self._build_relaxation(order, 4, target_bound=self._min_bound)
            bounds.append((relaxation.log_z, order))
            self._min_bound = min(self._min_bound, relaxation.log_z)
            is_exact = not len(relaxation.buckets.split_ids)
            del relaxation
            if (
                is_exact
                or self._min_bound < sufficient_bound
                or self.spent_seconds > deadline
                or self.is_overdue
            ):
                break
        if self.is_overdue and self._best:
            return
        bounds.sort(key=lambda pair: pair[0])
        self._retained_orders = [order for _, order in bounds[:_RETAINED_ORDER_COUNT]]
        relaxation = self._build_relaxation(self._retained_orders[0], 20)
        if relaxation.log_z >= self._best_bound:
            return
        self._best = None  # release its memory
        plan = plan_chain_rule("importance", self._graph, relaxation)
        self._best_bound = relaxation.log_z
        packing_seconds = cost_model.estimate_packing_seconds(relaxation.buckets.entry_count)
        self._seconds_per_order = relaxation.seconds + packing_seconds
        del relaxation
        self._best = _evaluate_proposal(
            plan, f"mini-buckets of up to {format_byte_size(self._max_bytes)}", self._context
        )
        program = self.best.program
        self.spent_seconds += packing_seconds + cost_model.estimate_sampling_seconds(
            _count_pilot_draws(program) * program.sweep_cost
        )

    def expand_search(self, seconds: float) -> bool:
        """Use larger tables if memory and `seconds` allow (return True), or else more orders."""
        affordable_bytes = (
            self._max_bytes * seconds / (2 * _RETAINED_ORDER_COUNT * self._seconds_per_order)
        )
        new_bytes = min(
            self._max_bytes * _GROWTH_FACTOR, self._context.memory_limit, affordable_bytes
        )
        if has_grown := new_bytes > 1.5 * self._max_bytes:
            self._max_bytes = new_bytes
            self._new_order_count = _ORDER_COUNT if new_bytes == self._context.memory_limit else 2
        else:
            self._retained_orders = self._retained_orders[:1]
            self._new_order_count = 2 * max(self._new_order_count, _ORDER_COUNT)
        return has_grown


def _count_pilot_draws(program: ForwardProgram) -> int:
    return int(np.clip(_PILOT_LOOKUPS // program.sweep_cost, *_PILOT_DRAW_RANGE))


def _evaluate_proposal(plan: Plan, name: str, context: ExecutionContext) -> Proposal:
    program = get_backend(context.options).compile_plan(plan)
    with context.disable_remote():
        estimates = ForwardSampler(program, context, _PILOT_KEY).iter_estimates(
            NO_JOINTS, _count_pilot_draws(program)
        )
        *_, (pilot_count, estimate) = estimates
    if estimate is None or estimate.log_z is None:
        return Proposal(program, math.inf, math.inf, name)
    log_weight_gap = max(0.0, plan.log_bound - estimate.log_z)
    required_draws = estimate_required_draws(
        context.options.tol, estimate.ess / pilot_count, log_weight_gap
    )
    return Proposal(
        program,
        log_weight_gap,
        cost_model.estimate_sampling_seconds(required_draws * program.sweep_cost),
        name,
    )
