"""Decides whether Gibbs sampling of a pairwise MRF carries over to new parameter values."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmdsl.compiler.elimination.treewidth import is_large
from pgmdsl.compiler.factor_graph import FactorGraph, build_factor_graph
from pgmdsl.compiler.gibbs.pairwise_binding import plan_pairwise_binding
from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.mcmc.gibbs_mixing_rules import needs_table_moves
from pgmdsl.model.factors import Groups
from pgmdsl.model.model_definition import Model
from pgmdsl.model.rebound_model import Binding


class _ReboundGraph(FactorGraph):
    """A graph whose factors are built only if something reads them. Chains do not."""

    build_graph: Callable[[], FactorGraph]

    @cached_property
    def factors(self) -> Groups:
        return self.build_graph().factors

    @cached_property
    def log_constant(self) -> float:
        return self.build_graph().log_constant


def plan_mrf_rebinding(
    template: PairwiseMrf, model: Model, binding: Binding, context: ExecutionContext
) -> Callable[[Binding, ExecutionContext], PairwiseMrf | None] | None:
    """`template` is the MRF of `model`, and was selected for Gibbs sampling without a pilot run."""
    binder = plan_pairwise_binding(template, model, binding.energy, binding.coefficients)
    if binder is None:
        return None
    # Either of these shows that the structure alone selected the pairwise sampler.
    is_unconditional = needs_table_moves(template, context.options) or (
        context.options.block == 1 and is_large(template.graph)
    )

    def rebind_mrf(binding: Binding, context: ExecutionContext) -> PairwiseMrf | None:
        def build_graph() -> FactorGraph:
            log_factors = binding.get_built_model().log_factors
            return build_factor_graph(replace(model, log_factors=log_factors), template.sites)

        graph = object.__new__(_ReboundGraph)
        vars(graph).update(vars(template.graph), build_graph=build_graph)
        del vars(graph)["factors"], vars(graph)["log_constant"]
        mrf = binder.bind_coefficients(binding.coefficients, graph, context)
        if mrf is None or (not is_unconditional and needs_table_moves(mrf, context.options)):
            return None
        return mrf

    # Tracing omits the rewrites that keep an energy accurate, so compare it with the built model.
    mrf = rebind_mrf(binding, context)
    is_accurate = mrf and all(
        np.allclose(traced, built, rtol=1e-6, atol=1e-12)
        for traced, built in ((mrf.couplings, template.couplings), (mrf.biases, template.biases))
    )
    return rebind_mrf if is_accurate else None
