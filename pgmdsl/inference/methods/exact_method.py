"""`exact`: variable elimination, and conditioning of Gaussians."""

from typing import TYPE_CHECKING

from pgmdsl.backends.backend import KernelSet, get_backend
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.inference.checks.feasibility import require_low_treewidth, require_tables_fit
from pgmdsl.inference.exact.elimination_solver import EliminationSolver, format_exact_reason
from pgmdsl.inference.importance.table_forward_solver import TableForwardSolver
from pgmdsl.inference.method_registry import (
    Assessment,
    Candidate,
    InferenceMethod,
    Unsupported,
    register_method,
)
from pgmdsl.inference.solver import Solver
from pgmdsl.inference.table_request import (
    EXACT_PREFERENCE_FACTOR,
    ORDER_SEARCH_FACTOR,
    TableRequest,
)

if TYPE_CHECKING:
    from pgmdsl.inference.density_request import DensityRequest

_TOO_LARGE_HINT = "The method auto samples what is too large"
_SAMPLES_REQUESTED = Unsupported("a number of draws was requested", is_notable=True)
_FORWARD_SUFFICES = Unsupported("forward draws need no elimination")


@register_method
class ExactMethod(InferenceMethod):
    name, rank = "exact", 1
    summary = "sum out one variable at a time, and pass the results back"
    kernels, splits_components = KernelSet.ELIMINATION | KernelSet.FORWARD, True

    def check_graph(self, request: TableRequest) -> None:
        graph = request.graph
        if not request.is_drawing:
            require_low_treewidth(graph, request.context, _TOO_LARGE_HINT)
        elif graph.factors:
            constrained = graph.select_subgraph(graph.find_constrained())
            require_low_treewidth(constrained, request.context, _TOO_LARGE_HINT)

    def assess_tables(self, request: TableRequest) -> Assessment:
        context, seconds = request.context, request.seconds
        if request.is_high_treewidth:
            cause = "the graph is large, and its treewidth is far too high for elimination"
            return Unsupported(cause, is_notable=True)
        if request.needs_sampler:
            return _SAMPLES_REQUESTED
        if not request.initial_elimination:
            return _FORWARD_SUFFICES
        exact, joints = request.elimination, request.joints

        def build_solver() -> Solver:
            if not request.is_drawing:
                return EliminationSolver(exact)
            program = get_backend(context.options).compile_plan(exact.plan_draws(context))
            return TableForwardSolver(program, joints)

        if context.options.method == self.name:
            require_tables_fit(exact, context, _TOO_LARGE_HINT)
            return Candidate(build_solver)
        reason = format_exact_reason(exact.bytes, exact.seconds)
        if request.is_trivial or exact.seconds <= min(request.always_exact_seconds, seconds / 4):
            return Candidate(build_solver, reason)
        objection = f"elimination would take about {exact.seconds:.2g} s"
        if not exact.fits_in_memory:
            needed, available = map(format_byte_size, (exact.bytes, context.memory_limit))
            objection = f"elimination needs {needed}, and {available} is available"
        if request.graph.factors and exact.seconds <= seconds * 0.6:
            if exact.seconds <= ORDER_SEARCH_FACTOR * exact.order.seconds:
                return Candidate(build_solver, reason)  # planning a sampler would take as long
            if exact.seconds <= request.time_budget:
                cost = exact.seconds / EXACT_PREFERENCE_FACTOR
                return Candidate(build_solver, reason, cost, objection)
        return Unsupported(objection, is_notable=True)

    def assess_density(self, request: DensityRequest) -> Assessment:
        from pgmdsl.inference.exact.gaussian_planning import assess_closed_form
        from pgmdsl.inference.importance.density_forward_solver import assess_prior

        options = request.context.options
        is_requested = options.method == self.name
        if request.is_drawing and not request.is_constrained:
            return assess_prior(request, self.name) if is_requested else _FORWARD_SUFFICES
        if options.samples and not (is_requested or request.is_drawing or request.is_tabular):
            return _SAMPLES_REQUESTED
        return assess_closed_form(request)
