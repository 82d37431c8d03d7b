"""Gibbs sweeps over tables move the chains and preserve the joint distribution."""

import numpy as np
import pytest
from enumerator import (
    MODEL_CASES,
    ToyModel,
    count_joint_states,
    make_random_model,
    make_spin_glass,
    passes_binomial_test,
)
from helpers import compute_z_limit

import pgmdsl
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.compiler.gibbs.gibbs_planning import plan_gibbs
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.mcmc.gibbs_mixing_rules import temper_tables
from pgmdsl.inference.mcmc.table_chain_solver import TableChainSolver
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.mcmc.transitions.parallel_tempering import ParallelTempering
from pgmdsl.inference.mcmc.transitions.tree_blocks import TreeBlocks
from pgmdsl.model.query_joints import NO_JOINTS

pytestmark = pytest.mark.usefixtures("without_schedules")


def compute_min_move_probability(joint):
    """Return a lower bound on the probability that a Gibbs sweep changes an exact draw x.

    Each block must redraw its current state for x to remain, and the block of variable v does so
    with probability at most p(x_v | the other variables).
    """
    conditionals = [
        joint / np.maximum(joint.sum(axis=v, keepdims=True), 1e-300) for v in range(joint.ndim)
    ]
    return 1 - (joint * np.min(conditionals, axis=0)).sum()


def create_chains(plan, context):
    return TableChainSolver(plan, NO_JOINTS, None, context).create_driver(None, context).chains


def assert_sweep_preserves_joint(
    toy, block, min_moved_fraction, max_entries=1e6, extra_kernel=None
):
    """Assert that one sweep from exact draws moves the chains and preserves their distribution."""
    joint, n = toy.compute_joint(), 2**17
    flat_states = np.random.default_rng(0).choice(joint.size, n, p=joint.ravel())
    initial_states = np.array(np.unravel_index(flat_states, toy.sizes))
    graph = build_factor_graph(pgmdsl.parse(toy.to_pgm())._definition, np.arange(len(toy.sizes)))
    with ExecutionContext(Options(seed=0, chains=n)) as context:
        chains = create_chains(plan_gibbs(graph, block, max_entries, context), context)
        if extra_kernel:
            chains.set_kernel(GibbsComposition(chains.kernel, extra_kernel), n)
            assert chains.state.is_supported(chains.kernel.step(chains), context)
        chains.state.set_values(np.arange(len(toy.sizes)), initial_states)
        chains.measure_draws(1, open_ended=False)
    final_states = chains.state.get_values(np.arange(len(toy.sizes)))
    assert passes_binomial_test(count_joint_states(final_states, toy.sizes), joint)
    moved_fraction = (final_states != initial_states).any(axis=0).mean()
    assert moved_fraction > min_moved_fraction
    assert moved_fraction > compute_min_move_probability(joint) - compute_z_limit(1) * 0.5 / n**0.5


@pytest.mark.parametrize("zero_fraction", [0, 0.3])
@pytest.mark.parametrize("seed", range(6))
def test_tree_block_sweep_preserves_the_distribution(seed, zero_fraction):
    rng = np.random.default_rng(seed)
    toy = ToyModel(rng.choice([2, 2, 3], 8).tolist())
    for scope in [*([v, (v + 1) % 8] for v in range(8)), [0, 4], [6, 2], [5, 1, 3]]:
        shape = [toy.sizes[v] for v in scope]
        table = rng.lognormal(0, 1.5, shape) * (rng.random(shape) >= zero_fraction)
        table.flat[0] = 1
        toy.factors.append((scope, table))
    assert_sweep_preserves_joint(
        toy,
        None,
        0 if zero_fraction else 0.2,
        max_entries=0,
        extra_kernel=TreeBlocks(),
    )


def test_resizing_the_ensemble_preserves_block_states():
    # A timeout can occur before the next sweep, and the current state is then read unchanged.
    graph = build_factor_graph(
        pgmdsl.parse(make_spin_glass(0, 6, 1).to_pgm())._definition, np.arange(36)
    )
    with ExecutionContext(Options(seed=0, chains=64)) as context:
        plan = plan_gibbs(graph, None, 500, context)
        chains = create_chains(plan, context)
        chains.measure_draws(2, open_ended=False)
        initial_states = chains.state.get_values(plan.order)
        chains.set_kernel(ParallelTempering(chains.kernel, np.array([1, 0.5])), 64)
    assert len(plan.blocked) > 0 < len(plan.chain)
    assert (chains.state.get_values(plan.order) == initial_states).all()


@pytest.mark.parametrize(
    ("seed", "kind", "zero_fraction"), [t for t in MODEL_CASES[:16] if t[1] == "mrf"]
)
def test_tempered_chains_follow_the_joint(seed, kind, zero_fraction):
    toy, n = make_random_model(seed, kind, zero_fraction), 2**14
    graph = build_factor_graph(pgmdsl.parse(toy.to_pgm())._definition, np.arange(len(toy.sizes)))
    with ExecutionContext(Options(seed=0, chains=n)) as context:
        chains = create_chains(plan := plan_gibbs(graph, None, 0, context), context)
        chains.set_kernel(temper_tables(plan, chains).kernel, n)
        assert chains.measure_draws(200, open_ended=False).round_trips > 2
    final_states = chains.state.get_values(np.arange(len(toy.sizes)))
    assert passes_binomial_test(count_joint_states(final_states, toy.sizes), toy.compute_joint())


@pytest.mark.parametrize("block", [None, 1, 2, 3])
@pytest.mark.parametrize(("seed", "kind", "zero_fraction"), MODEL_CASES[:16])
def test_gibbs_sweep_preserves_the_distribution(seed, kind, zero_fraction, block):
    toy = make_random_model(seed, kind, zero_fraction)
    assert_sweep_preserves_joint(toy, block, 0 if zero_fraction else 0.2)


@pytest.mark.parametrize("sizes", [(7, 9, 3, 5, 4), (2,) * 13, (40, 37, 3)])
@pytest.mark.parametrize("zero_fraction", [0, 0.3])
def test_sweep_with_untabulated_markov_blankets_preserves_the_distribution(sizes, zero_fraction):
    rng, toy = np.random.default_rng(1), ToyModel(list(sizes))
    for a in range(len(sizes)):
        for b in range(a):
            table = rng.uniform(0.5, 1.5, (sizes[a], sizes[b]))
            table[1:, 1:] *= rng.random((sizes[a] - 1, sizes[b] - 1)) >= zero_fraction
            toy.factors.append(([a, b], table))
    assert_sweep_preserves_joint(toy, block=1, min_moved_fraction=0.5)
