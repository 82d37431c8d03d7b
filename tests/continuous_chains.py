"""Running continuous chains from exact draws, whose distribution a valid kernel must preserve."""

import numpy as np
from helpers import passes_ks_test

import pgmdsl
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.checks.density_checks import condition_and_validate
from pgmdsl.inference.density_request import DensityRequest
from pgmdsl.inference.mcmc.density_initialisation import set_natural_values
from pgmdsl.inference.mcmc.transitions.parallel_tempering import ParallelTempering
from pgmdsl.inference.method_registry import select_method
from pgmdsl.model.query_joints import Joints

CHAIN_COUNT = 2**15
PAIR = "var x, y : real\nenergy (x - 1)^2 / 2 + (y - 2 * x)^2 / {}"


def sample_gaussian_pair():
    x = np.random.default_rng(0).normal(1, 1, CHAIN_COUNT)
    return np.array([x, np.random.default_rng(1).normal(2 * x, 1)])


def create_chains(model, context):
    graph = condition_and_validate(model, model.free_ids, [], context)
    solver = select_method(DensityRequest(graph, Joints(model.free_ids), True, context)).solver
    return solver.create_driver(CHAIN_COUNT, context).chains


def advance_chains(text, exact, prepare=None, sweep_count=6, **options):
    """Run `sweep_count` sweeps from `exact[variable, chain]`, the unobserved variables' values."""
    model = pgmdsl.parse(text)._definition
    with ExecutionContext(Options(seed=0, chains=CHAIN_COUNT, **options)) as context:
        chains = create_chains(model, context)
        set_natural_values(state := chains.state, model.free_ids, np.asarray(exact))
        if prepare:
            prepare(chains)
        chains.discard_sweeps(sweep_count, open_ended=False)
    slots = state.updates.graph.value_slots[model.free_ids]
    final_states = np.hstack(
        [state.draw_outputs(slots, k) for k in range(0, CHAIN_COUNT, state.batch_size)]
    )
    assert (~np.isclose(final_states, exact, rtol=1e-9, atol=0)).mean(axis=1).min() > 0.1
    return final_states, chains


def assert_tempering_preserves_levels(method):
    """Between the target N(3, 1) and the reference N(0, 4), each level is also normal."""
    betas = np.array([1, 0.4, 0.05])
    precisions = (betas + (1 - betas) / 4)[:, None]
    means, noise = (
        3 * betas[:, None] / precisions,
        np.random.default_rng(0).normal(size=(3, CHAIN_COUNT)),
    )
    model = pgmdsl.parse("var x : real\nenergy (x - 3)^2 / 2")._definition
    with ExecutionContext(Options(seed=0, chains=CHAIN_COUNT, method=method)) as context:
        chains = create_chains(model, context)
        chains.set_kernel(
            ParallelTempering(chains.kernel, betas, np.array([[0], [1 / 4]])), CHAIN_COUNT
        )
        chains.state.set_points((means + noise / precisions**0.5)[None])
        info = chains.discard_sweeps(6, open_ended=False)
    for x in (chains.state.get_points()[0] - means) * precisions**0.5:
        assert passes_ks_test(x, "norm")
    assert info.round_trips > 0.1
    return info
