"""A request on a discrete model, with the analyses that several methods share."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from pgmdsl.compiler.elimination.state_pruning import prune_states
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.gibbs.pairwise_detection import detect_pairwise_mrf
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.checks.feasibility import require_feasible
from pgmdsl.inference.exact.elimination_plan import EliminationPlan
from pgmdsl.inference.importance import proposal_search
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints

ORDER_SEARCH_FACTOR = 6  # cost of an order search, as a multiple of finding one order
EXACT_PREFERENCE_FACTOR = 4  # elimination may take this many times a sampler's time
HUGE_VARIABLE_COUNT = 50_000

_CLUSTER_ALTERNATIVE_SECONDS = 4.0  # time budget of other methods where cluster moves apply
_TRIVIAL_SECONDS = 0.003  # pruning and a better order cannot shorten so brief an elimination


@dataclass(frozen=True, eq=False)
class TableRequest:
    """The `joints` of one or more connected components, to estimate or, if `is_drawing`, draw."""

    model: Model
    graph: FactorGraph
    joints: Joints
    is_drawing: bool
    context: ExecutionContext
    seconds: float  # this request's share of the time limit
    # of the whole model, if elimination is considered
    initial_elimination: EliminationPlan | None = None
    is_high_treewidth: bool = False  # whether the graph is known to be far beyond elimination
    costs: dict[str, float] = field(default_factory=dict, init=False)  # of the candidates so far

    @property
    def needs_sampler(self) -> bool:
        """Whether the options rule out an exact answer."""
        options = self.context.options
        if options.method == "auto":
            return options.samples is not None and not self.is_drawing
        return options.method != "exact"

    @property
    def is_trivial(self) -> bool:
        solver = self.initial_elimination
        return bool(solver and solver.seconds < _TRIVIAL_SECONDS and not self.needs_sampler)

    @property
    def always_exact_seconds(self) -> float:
        """Elimination this fast is always chosen."""
        return 5.0 if self.is_drawing else 1.0

    @cached_property
    def pruned_graph(self) -> FactorGraph:
        return prune_states(self.graph, self.context)

    @cached_property
    def elimination(self) -> EliminationPlan:
        """The best elimination order that is worth searching for."""
        initial, context = self.initial_elimination, self.context
        if initial and (
            self.is_trivial
            # At low treewidth, another order would cost more than it could save.
            or (
                self.pruned_graph is initial.graph
                and initial.fits_in_memory
                and initial.seconds < initial.order.seconds * ORDER_SEARCH_FACTOR
            )
        ):
            return initial
        if self.needs_sampler:
            return EliminationPlan(self.pruned_graph, None, context, 0)
        is_forward = not self.graph.factors and context.options.method == "auto"
        seconds = proposal_search.QUICK_SECONDS if is_forward else self.seconds / 20
        joints = None if self.is_drawing else self.joints
        return EliminationPlan(self.pruned_graph, joints, context, seconds)

    @property
    def elimination_seconds(self) -> float:
        return math.inf if self.needs_sampler else self.elimination.seconds

    @cached_property
    def feasible_graph(self) -> FactorGraph:
        """`graph`, once it is known to have a state of positive probability."""
        require_feasible(self.graph, self.context)
        return self.graph

    @cached_property
    def time_budget(self) -> float:
        """The seconds that a method may take before MCMC is preferred."""
        if self.context.options.method != "auto":
            return self.seconds
        mrf = detect_pairwise_mrf(self.pruned_graph, self.context)
        has_cluster_moves = mrf and not mrf.is_frustrated
        return (
            min(self.seconds, _CLUSTER_ALTERNATIVE_SECONDS) if has_cluster_moves else self.seconds
        )

    @cached_property
    def likelihood_weighting(self) -> proposal_search.Proposal | None:
        return proposal_search.try_likelihood_weighting(self.feasible_graph, self.context)
