"""Selection of the Gibbs implementation: pairwise MRF or tables."""

from pgmdsl.backends.backend import get_backend
from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.state_pruning import prune_states
from pgmdsl.compiler.elimination.treewidth import (
    find_high_treewidth,
    is_large,
    label_graph_components,
)
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.compiler.gibbs.collapsed_blocks import can_eliminate_all
from pgmdsl.compiler.gibbs.gibbs_planning import plan_gibbs
from pgmdsl.compiler.gibbs.noisy_collapsing import collapse_noisy_gates
from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf, detect_pairwise_mrf
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.mcmc.chain_solver import ChainSolver
from pgmdsl.inference.mcmc.gibbs_mixing_rules import needs_table_moves
from pgmdsl.inference.mcmc.pairwise_chain_solver import PairwiseChainSolver
from pgmdsl.inference.mcmc.table_chain_solver import TableChainSolver
from pgmdsl.inference.table_request import TableRequest
from pgmdsl.model.factors import make_mask


def create_gibbs_solver(request: TableRequest, time_budget: float | None) -> ChainSolver:
    """Plan the components of the request's graph that contain its targets."""
    model, graph, joints, context = request.model, request.graph, request.joints, request.context
    targets, seconds = joints.variables, request.seconds
    block_size = context.options.block
    if model.gates.gates:
        graph = build_factor_graph(model, targets, balanced=True)
    if not make_mask(targets, graph.size)[graph.free].all():
        component_ids = label_graph_components(graph, context)
        graph = graph.select_subgraph(make_mask(component_ids[targets], graph.size)[component_ids])
    graph, noisy_observations = collapse_noisy_gates(graph, model)
    graph = graph if block_size or noisy_observations else prune_states(graph, context)
    entries_in_time = (
        seconds
        / 4
        / (cost_model.estimate_marginals_seconds(1) + cost_model.estimate_packing_seconds(1))
    )
    max_entries = min(
        entries_in_time, context.memory_limit / cost_model.estimate_table_bytes(0.5, 1)
    )
    is_high_treewidth = request.is_high_treewidth or (
        block_size != 1 and bool(find_high_treewidth(graph, context).any())
    )
    if (
        not noisy_observations
        and (mrf := detect_pairwise_mrf(graph, context))
        and (is_high_treewidth or _should_use_pairwise(mrf, max_entries, context))
    ):
        program = get_backend(context.options).compile_pairwise_chains(mrf)
        return PairwiseChainSolver(mrf, program, joints, time_budget)
    plan = plan_gibbs(
        graph, block_size, max_entries, context, is_high_treewidth, noisy_observations
    )
    return TableChainSolver(plan, joints, time_budget, context)


def _should_use_pairwise(mrf: PairwiseMrf, max_entries: float, context: ExecutionContext) -> bool:
    """The table sampler is slower, but has blocks, tree blocks and more ways to find modes."""
    options, graph = context.options, mrf.graph
    if options.block == 1 and is_large(graph):
        return True
    if needs_table_moves(mrf, options):
        return False
    factors = FlatFactors(graph.nodes + graph.factors, graph.cardinalities)
    return bool(options.block) or not can_eliminate_all(
        factors, make_mask(graph.free, graph.size), max_entries, context
    )
