"""The search for an elimination order, and the costs that it reports."""

import numpy as np
import pytest
from enumerator import (
    make_random_model,
    make_spin_glass,
)

import pgmdsl
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import (
    assign_stages,
    find_best_order,
    find_greedy_order,
    iter_heuristics,
)
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.model.factors import iter_factors


def test_order_search_halves_the_cost_of_min_fill_on_a_lattice():
    graph = build_factor_graph(
        pgmdsl.parse(make_spin_glass(0, 12, 1).to_pgm())._definition, np.arange(144)
    )
    factors, stages = (
        FlatFactors(graph.factors, graph.cardinalities),
        assign_stages(np.ones(144, bool)),
    )
    with ExecutionContext(Options()) as context:
        assert (
            find_best_order(factors, stages, context, 1e9, 1).total_entries
            < find_greedy_order(factors, stages, context).total_entries / 2
        )


@pytest.mark.parametrize("seed", range(3))
def test_order_reports_the_size_of_each_bucket(seed):
    toy = make_random_model(seed, "prior", variable_count=40)
    graph = build_factor_graph(pgmdsl.parse(toy.to_pgm())._definition, np.arange(40))
    factors = FlatFactors(graph.nodes, graph.cardinalities)
    for heuristic, _ in zip(iter_heuristics(), range(10), strict=False):
        with ExecutionContext(Options()) as context:
            order = find_greedy_order(
                factors, assign_stages(graph.cardinalities > 1), context, heuristic
            )
        scopes = [set(scope) for scope, _ in iter_factors(graph.nodes)]
        assert sorted(order.variables) == sorted(graph.free)
        for v, entry_count in zip(order.variables, order.entries, strict=True):
            bucket = set().union(*(scope for scope in scopes if v in scope))
            scopes = [scope for scope in scopes if v not in scope] + [bucket - {v}]
            assert entry_count == np.prod([toy.sizes[u] for u in bucket])
