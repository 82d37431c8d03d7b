"""Every sampler against the enumerator."""

import numpy as np
import pytest
from enumerator import (
    KINDS,
    MODEL_CASES,
    ToyModel,
    count_joint_states,
    make_random_model,
    passes_binomial_test,
)
from helpers import assert_log_z, assert_marginals, compute_z_limit, every_method

import pgmdsl

pytestmark = pytest.mark.usefixtures("without_schedules")


def sample_joint_counts(toy, n=400_000, **options):
    draws = pgmdsl.parse(toy.to_pgm()).sample(n, seed=0, **options)
    assert len(draws) == n
    return count_joint_states([draws.codes(name) for name in toy.names], toy.sizes)


@every_method
@pytest.mark.parametrize(("seed", "kind", "zero_fraction"), MODEL_CASES)
def test_marginals_joint_and_log_z_match_enumeration(seed, kind, zero_fraction, method):
    toy = make_random_model(seed, kind, zero_fraction)
    joint, axes = toy.compute_joint(), range(len(toy.sizes))
    answer = pgmdsl.parse(toy.to_pgm()).query(toy.names, "X4, X1", method=method, seed=seed)
    expected = toy.compute_marginals()
    expected["X4", "X1"] = dict(np.ndenumerate(np.einsum(joint, axes, [4, 1])))
    assert_marginals(answer, expected)
    assert_log_z(answer, np.log(toy.compute_weights().sum()))


@pytest.mark.parametrize(
    ("seed", "kind", "zero_fraction"), [t for t in MODEL_CASES if t[1] == "prior"]
)
def test_ancestral_marginals(seed, kind, zero_fraction):
    toy = make_random_model(seed, kind, zero_fraction)
    assert_marginals(
        pgmdsl.parse(toy.to_pgm()).query(method="ancestral", seed=seed), toy.compute_marginals()
    )


@pytest.mark.parametrize("block", [1, 2])
@pytest.mark.parametrize(("seed", "kind", "zero_fraction"), MODEL_CASES[::2])
def test_chains_of_small_blocks_converge_to_the_marginals(seed, kind, zero_fraction, block):
    toy = make_random_model(seed, kind, zero_fraction)
    answer = pgmdsl.parse(toy.to_pgm()).query(toy.names, block=block, seed=seed)
    assert_marginals(answer, toy.compute_marginals())


@every_method
@pytest.mark.parametrize("seed", range(6))
def test_pruning_preserves_the_queried_marginal(seed, method):
    toy = make_random_model(seed, KINDS[seed % 4], 0.2, variable_count=7)
    answer = pgmdsl.parse(toy.to_pgm()).query("X0", method=method, seed=0)
    assert_marginals(answer, {"X0": toy.compute_marginals()["X0"]})
    assert_log_z(answer, np.log(toy.compute_weights().sum()))


@pytest.mark.parametrize(("seed", "kind", "zero_fraction"), MODEL_CASES)
def test_independent_draws_follow_the_joint(seed, kind, zero_fraction):
    toy = make_random_model(seed, kind, zero_fraction)
    for method in ("exact", "ancestral" if kind == "prior" else "rejection"):
        assert passes_binomial_test(
            sample_joint_counts(toy, 100_000, method=method), toy.compute_joint()
        )


@pytest.mark.parametrize(("seed", "kind", "zero_fraction"), MODEL_CASES[::3])
def test_final_draws_of_many_chains_follow_the_joint(seed, kind, zero_fraction):
    toy = make_random_model(seed, kind, zero_fraction)
    assert passes_binomial_test(
        sample_joint_counts(toy, 50_000, method="gibbs", chains=50_000), toy.compute_joint()
    )


@pytest.mark.parametrize(("seed", "kind", "zero_fraction"), MODEL_CASES[2:16:3])
def test_importance_draws_are_unweighted(seed, kind, zero_fraction):
    toy, n = make_random_model(seed, kind, zero_fraction), 50_000
    joint, counts = toy.compute_joint(), sample_joint_counts(toy, n, method="importance")
    assert not counts[joint == 0].any()
    for v, size in enumerate(toy.sizes):
        p, frequencies = (np.einsum(table, range(6), [v]) for table in (joint, counts / n))
        # Weighting adds at most a quarter to the variance of resampling.
        assert np.abs(frequencies - p).max() <= compute_z_limit(6 * size) * np.sqrt(1.25 * 0.25 / n)


def test_perturbed_cpt_fails_the_binomial_test():
    toy = make_random_model(0, "prior")
    counts = sample_joint_counts(toy, 100_000)
    scope, table = toy.nodes[0]
    toy.nodes[0] = (scope, 0.98 * table + 0.02 * table[::-1])
    assert not passes_binomial_test(counts, toy.compute_joint())


@pytest.mark.parametrize("sizes", [(3, 300), (70, 63), (300, 300), (33, 17, 9)])
def test_large_tables_and_cardinalities(sizes):
    rng, toy = np.random.default_rng(2), ToyModel(list(sizes))
    for child, size in enumerate(sizes):
        table = rng.dirichlet(np.full(size, 0.1), sizes[:child])
        toy.nodes.append((list(range(child + 1)), table))
    assert passes_binomial_test(sample_joint_counts(toy, 2_000_003), toy.compute_joint())
    marginal = dict(enumerate(toy.compute_joint().reshape(sizes[0], sizes[1], -1).sum(axis=(0, 2))))
    for method in ("ancestral", "importance", "gibbs"):
        answer = pgmdsl.parse(toy.to_pgm()).query("X1", method=method, seed=0)
        assert_marginals(answer, {"X1": marginal})


@pytest.mark.parametrize("method", ["rejection", "importance", "gibbs"])
def test_standard_errors_match_the_sd_over_seeds(method):
    toy, run_count = make_random_model(2, "mrf"), 200
    model = pgmdsl.parse(toy.to_pgm())
    errors = model.query(toy.names, block=1, seed=0).stderr
    v = max(range(6), key=lambda v: errors[f"X{v}"][0])  # one that depends on others
    expected = np.einsum(toy.compute_joint(), range(6), [v])[0]
    options = {"method": method, "block": 1, "samples": 20_000}
    answers = [model.query(f"X{v}", seed=s, **options) for s in range(run_count)]
    z = np.array([(a[f"X{v}"][0] - expected) / a.stderr[f"X{v}"][0] for a in answers])
    assert abs(z.mean()) <= compute_z_limit(2) / run_count**0.5
    assert abs(z.std() - 1) <= compute_z_limit(2) / (2 * run_count) ** 0.5


@pytest.mark.parametrize("seed", range(40))
def test_impossible_evidence_is_detected_with_a_minimal_conflict(seed):
    toy = make_random_model(seed, KINDS[1 + seed % 3], zero_fraction=0.6)
    rng = np.random.default_rng(seed)
    toy.evidence = {int(v): rng.integers(toy.sizes[v]) for v in rng.permutation(6)[:3]}
    model = pgmdsl.parse(toy.to_pgm())
    if toy.compute_weights().any():
        assert not sample_joint_counts(toy, 500, method="gibbs", block=1, warmup=0)[
            toy.compute_joint() == 0
        ].any()
        return
    with pytest.raises(pgmdsl.ImpossibleEvidence) as error:
        model.query()
    conflict = {int(name[1:]): int(state) for name, state in error.value.conflict.items()}
    toy.evidence = conflict
    assert not toy.compute_weights().any()
    for removed_id in conflict:
        toy.evidence = {v: state for v, state in conflict.items() if v != removed_id}
        assert toy.compute_weights().any()
