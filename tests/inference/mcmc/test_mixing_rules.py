"""Samplers under a memory limit that rules out elimination, against elimination without the
limit.
"""

import numpy as np
import pytest
from enumerator import ToyModel, make_spin_glass
from helpers import assert_log_z, assert_marginals, compute_z_limit

import pgmdsl
from pgmdsl.inference.mcmc.mixing_escalation import Escalation

SPIN_PRODUCT = np.array([[1.0, -1.0], [-1.0, 1.0]])


def make_lattice(row_count, column_count, horizontal_table, vertical_table, fields):
    toy = ToyModel([2] * row_count * column_count)
    for v in range(row_count * column_count):
        toy.factors.append(([v], np.exp([-fields[v], fields[v]])))
        if (v + 1) % column_count:
            toy.factors.append(([v, v + 1], horizontal_table))
        if v >= column_count:
            toy.factors.append(([v - column_count, v], vertical_table))
    return toy


@pytest.mark.parametrize("method", ["auto", "importance", "gibbs"])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("coupling", [1, 8])
def test_spin_glass_marginals(coupling, has_zeros, method):
    model = pgmdsl.parse(make_spin_glass(1, 7, coupling, has_zeros).to_pgm())
    exact = model.query("X0, X24", model.variables)
    answer = model.query("X0, X24", model.variables, method=method, memory="100kB", seed=0)
    assert answer.method != "exact"
    assert_marginals(answer, exact)
    assert_log_z(answer, exact.log_z)


@pytest.mark.parametrize("method", ["importance", "gibbs"])
def test_draws_from_a_spin_glass(method):
    model, n = pgmdsl.parse(make_spin_glass(1, 7, 4, has_zeros=True).to_pgm()), 50_000
    exact, draws = model.query(), model.sample(n, method=method, memory="100kB", seed=0)
    errors = [draws[name].mean() - exact[name][1] for name in draws]
    assert np.abs(errors).max() <= compute_z_limit(49) * np.sqrt(0.25 / draws.ess)
    assert draws.ess > n / 50
    for scope, table in make_spin_glass(1, 7, 4, has_zeros=True).factors:
        assert table[tuple(draws.codes(f"X{v}") for v in scope)].all()


@pytest.mark.parametrize("mismatch_weight", [0, 1e-9, 1e-4])
def test_strongly_coupled_rows_are_sampled_as_tree_blocks(mismatch_weight):
    fields = np.random.default_rng(0).normal(0, 0.1, 14 * 40)
    toy = make_lattice(14, 40, np.eye(2) + mismatch_weight, np.exp(0.01 * SPIN_PRODUCT), fields)
    model = pgmdsl.parse(toy.to_pgm())
    answer = model.query(method="gibbs", memory="300kB", seed=0)
    assert_marginals(answer, model.query(method="exact"))
    assert "tree blocks" in answer.reason
    assert "temper" not in answer.reason


def test_dense_model_is_tempered():
    rng, toy = np.random.default_rng(0), ToyModel([2] * 32)
    for a, b in np.ndindex(16, 16):
        toy.factors.append(([a, 16 + b], np.exp(rng.uniform(-3, 3) * SPIN_PRODUCT)))
    toy.factors += [([v], rng.lognormal(0, 0.2, 2)) for v in range(32)]
    model = pgmdsl.parse(toy.to_pgm())
    answer = model.query(memory="10kB", seed=0)
    assert_marginals(answer, model.query())
    assert answer.method == "gibbs"
    assert "tempered" in answer.reason
    assert "method: gibbs" in model.explain(memory="10kB")


def make_two_phase_model():
    """Build a bimodal lattice: random initial states reach the up phase, and one extra variable
    favours the down phase.
    """
    column_count = 60
    fields = np.full(14 * column_count, 0.25)
    toy = make_lattice(
        14, column_count, np.exp(1.2 * SPIN_PRODUCT), np.exp(1.2 * SPIN_PRODUCT), fields
    )
    toy.sizes.append(2)
    toy.factors += [([v, len(fields)], np.array([[1, 1], [1, 0.3]])) for v in range(len(fields))]
    switch_marginal = pgmdsl.parse(toy.to_pgm()).query(f"X{len(fields)}", method="exact")
    (odds,) = (p[0] / p[1] for p in switch_marginal.values())
    toy.factors.append(([len(fields)], np.array([1, odds])))
    return pgmdsl.parse(toy.to_pgm())


@pytest.mark.parametrize("safeguard", ["high degree", "mini-bucket starts", "mode search"])
def test_each_safeguard_detects_chains_stuck_in_one_mode(safeguard, monkeypatch):
    for name, target, disabled_value in [
        (
            "high degree",
            "compiler.gibbs.gibbs_planning._find_high_degree",
            lambda chain, *_: chain[:0],
        ),
        ("mini-bucket starts", "inference.mcmc.gibbs_initialisation._MINI_BUCKET_STARTS", 0),
        ("mode search", "inference.mcmc.gibbs_mixing_rules._FROZEN_PROBABILITY", 2),
        ("ordered starts", "compiler.gibbs.pairwise_detection.MIN_SITES", np.inf),
    ]:
        if name != safeguard:
            monkeypatch.setattr(f"pgmdsl.{target}", disabled_value)
    monkeypatch.setattr("pgmdsl.inference.mcmc.gibbs_mixing_rules.SLOW_SWEEPS", np.inf)
    with pytest.raises(pgmdsl.NotConverged, match="chains disagree"):
        make_two_phase_model().query(method="gibbs", memory="100kB", time=10, seed=0)


def test_ordered_initial_states_detect_a_second_phase_and_cluster_moves_reach_it():
    model, options = make_two_phase_model(), {"method": "gibbs", "memory": "100kB", "seed": 0}
    assert "disagree" in model.query(warmup=100, samples=50_000, **options).problem
    assert_marginals(model.query("X840", **options), {"X840": {1: 0.5}})


def test_method_is_selected_per_component():
    glass, extended_glass = make_spin_glass(0, 7, 1), make_spin_glass(0, 7, 1)
    extended_glass.sizes.append(3)
    extended_glass.factors.append(([49], np.array([0.2, 0.3, 0.5])))
    model, targets = make_two_component_model(glass, extended_glass), ["X60", "X98", "X3, X4", "X1"]
    exact, answer = model.query(targets), model.query(targets, memory="200kB", seed=0)
    assert list(answer) == list(exact)
    assert_marginals(answer, exact)
    assert answer.stderr["X98"][0] == 0 < answer.stderr["X60"][0]
    assert answer.log_z == pytest.approx(exact.log_z, abs=2 * compute_z_limit(1) / answer.ess**0.5)
    assert model.explain(targets, memory="200kB").count("method: importance") == 2

    isolated_answer = model.query("X98", memory="200kB")
    assert (isolated_answer.method, isolated_answer.log_z) == ("exact", None)
    draws = model.sample(20_000, "X60", "X98", "X1", memory="200kB", seed=0)
    for name in draws:
        assert (
            abs((draws[name] == 1).mean() - exact[name][1])
            < compute_z_limit(3) * 0.5 / draws.ess**0.5
        )


def test_importance_sampling_is_the_fallback_for_stuck_chains(monkeypatch):
    monkeypatch.setattr("pgmdsl.inference.mcmc.mcmc_driver.escalate_kernel", lambda *_: False)
    monkeypatch.setattr("pgmdsl.inference.importance.proposal_search._MAX_INITIAL_GAP", 0)
    monkeypatch.setattr(
        "pgmdsl.inference.importance.proposal_search._INITIAL_BYTES_PER_VARIABLE", 0
    )
    monkeypatch.setattr("pgmdsl.inference.importance.proposal_search._INITIAL_BYTES", 2**14)
    model = pgmdsl.parse(make_spin_glass(3, 10, 10).to_pgm())
    answer = model.query(memory="50MB", time=20, seed=0)
    assert "; Gibbs sampling was tried, but the chains disagree" in answer.reason
    assert_marginals(answer, model.query(method="exact"))


@pytest.mark.parametrize("method", ["auto", "importance", "gibbs"])
def test_intractable_query_raises_with_large_standard_errors(method):
    model = pgmdsl.parse(make_spin_glass(0, 30, 10).to_pgm())
    with pytest.raises(pgmdsl.NotConverged) as error:
        model.query(method=method, memory="100kB", time=0.5, seed=0)
    assert max(error.value.result.stderr[name][1] for name in model.variables) > 0.1


def test_rao_blackwellisation_estimates_an_unsampled_state():
    model = pgmdsl.parse("var A, B {0, 1}\nfactor (A, B) : table 1 1e-9 3 3e-9")
    answer = model.query("B", block=1, seed=0)
    assert answer["B"][1] == pytest.approx(1e-9, rel=1e-4)
    assert answer.stderr["B"][1] > 0


def test_rao_blackwellisation_handles_pruned_states():
    model = pgmdsl.parse("var A {0, 1}\nvar B {0, 1, 2}\nfactor (A, B) : table 1 0 1e-9 3 0 3e-9")
    answer = model.query("B", method="gibbs", seed=0)
    assert (answer["B"][1], answer["B"][2]) == (0, pytest.approx(1e-9, rel=1e-4))


def make_planted_parity_model(check_count, odds, bit_count=100):
    """Build soft parity checks of five bits each, which the all-zero codeword satisfies."""
    rng, is_even = np.random.default_rng(0), np.indices((2,) * 5).sum(axis=0) % 2 == 0
    scopes = (rng.permutation(bit_count)[:5].tolist() for _ in range(check_count))
    return pgmdsl.parse(
        ToyModel([2] * bit_count, [], [(s, np.where(is_even, odds, 1)) for s in scopes]).to_pgm()
    )


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_parity_checks_with_an_isolated_mode_are_not_converged(method):
    # The planted codeword has weight e^184 and all others e^167 in total, but the chains converge
    # without visiting it.
    with pytest.raises(pgmdsl.NotConverged, match="parity checks"):
        make_planted_parity_model(700, 1.3).query("X0", method=method, memory="1MB", time=4, seed=0)
    assert (
        make_planted_parity_model(700, 1.02)
        .query("X0", method=method, memory="1MB", seed=0)
        .converged
    )


def make_narrow_mode_model():
    """Forty variables that prefer state 1, unless nearly all are 0."""
    variable_count, field_strength = 40, 8.0
    pair_table = np.ones((6, 6))
    pair_table[0, 0] = np.exp(
        (2 * np.log(4 + np.exp(field_strength)) + 0.08) / (variable_count - 1)
    )
    toy = ToyModel(
        [6] * variable_count,
        [],
        [([v], np.exp([0, field_strength, 0, 0, 0, 0])) for v in range(variable_count)],
    )
    toy.factors += [([a, b], pair_table) for a in range(variable_count) for b in range(a)]
    return pgmdsl.parse(toy.to_pgm())


def test_single_site_gibbs_is_initialised_in_a_narrow_mode():
    with pytest.raises(pgmdsl.NotConverged, match="disagree"):
        make_narrow_mode_model().query("X0", block=1, time=5, seed=0)


def test_mode_search_timeout_is_not_converged(monkeypatch):
    def expire_deadline(plan, chains):
        chains.context._deadline = 0
        return Escalation(chains.kernel, "")

    monkeypatch.setattr("pgmdsl.inference.mcmc.gibbs_initialisation._MINI_BUCKET_STARTS", 0)
    monkeypatch.setattr(
        "pgmdsl.inference.mcmc.gibbs_mixing_rules.temper_tables",
        expire_deadline,
    )
    with pytest.raises(pgmdsl.NotConverged, match="time ran out during the search"):
        make_narrow_mode_model().query("X0", method="gibbs", memory="20kB", seed=0)


def make_two_component_model(first, second):
    offset = len(first.sizes)
    shifted_factors = [([v + offset for v in scope], table) for scope, table in second.factors]
    return pgmdsl.parse(
        ToyModel(first.sizes + second.sizes, [], first.factors + shifted_factors).to_pgm()
    )


def test_sampled_component_leaves_memory_for_an_exact_component():
    model = make_two_component_model(make_spin_glass(0, 30, 10), make_spin_glass(0, 6, 1))
    first, _, second = model.explain(memory="1MB", time=1).partition("component 2")
    assert "method: exact" in first
    assert "method: gibbs" in second


def test_cached_plan_gives_the_same_seeded_answer():
    model = make_two_component_model(make_spin_glass(0, 12, 1), make_spin_glass(1, 12, 1))
    first, second = (model.query(memory="10kB", seed=0, tol=0.05) for _ in range(2))
    assert first.method == "gibbs"
    assert first.to_dict() == second.to_dict()
