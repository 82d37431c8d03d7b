"""Gibbs sampling of pairwise MRFs, against enumeration, Onsager's solution and the table
sampler.
"""

import math

import numpy as np
import pytest
from enumerator import ToyModel, count_joint_states, make_spin_glass, passes_binomial_test
from helpers import assert_marginals, compute_z_limit
from reference_answers import CRITICAL_BETA, compute_onsager_correlation
from scipy.special import expit

import pgmdsl
from pgmdsl.backends.cpu.pairwise_chains import PairwiseChainProgram
from pgmdsl.backends.cpu.pairwise_packing import pack_pairwise_mrf
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.compiler.gibbs.pairwise_detection import detect_pairwise_mrf
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.mcmc.gibbs_mixing_rules import temper_mrf
from pgmdsl.inference.mcmc.gibbs_selection import create_gibbs_solver
from pgmdsl.inference.mcmc.pairwise_chain_solver import PairwiseChainSolver
from pgmdsl.inference.mcmc.transitions.cluster_moves import SwendsenWang
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.table_request import TableRequest
from pgmdsl.model.query_joints import NO_JOINTS, Joints

TORUS = """
data N, beta
var s[N, N] {-1, 1}
for i in 0..N-1, j in 0..N-1 {
  energy -beta * s[i, j] * (s[(i+1) % N, j] + s[i, (j+1) % N])
}
"""
RBM = "data W, a, b\nvar v[len(a)], h[len(b)] {0, 1}\nenergy -(v @ W @ h + a @ v + b @ h)"


def make_torus(side, beta, extra_text=""):
    return pgmdsl.parse(TORUS + extra_text, data={"N": side, "beta": beta})


def detect_mrf(model, context):
    definition = model._definition
    return detect_pairwise_mrf(
        build_factor_graph(definition, np.arange(len(definition.variables))), context
    )


def make_small_mrf(kind):
    rng, state_count = np.random.default_rng(1), 3 if "potts" in kind else 2
    toy = ToyModel([state_count] * (5 if state_count > 2 else 8))
    variable_count = len(toy.sizes)
    pairs = [*((v, (v + 1) % variable_count) for v in range(variable_count)), (0, 2), (4, 1)]
    if kind == "dense":
        pairs = [(a, b) for a in range(4) for b in range(4, 8)]
    for pair in pairs:
        coupling = rng.choice([-0.9, 0.9, 0.4]) if kind == "levels" else rng.normal(0.5, 0.8)
        toy.factors.append(
            (pair, np.exp(np.eye(state_count) * (abs(coupling) if "ferro" in kind else coupling)))
        )
    for v in range(0 if "symmetric" in kind else variable_count):
        toy.factors.append(
            ([v], np.exp([0, v % 2 * 0.7] if kind == "levels" else rng.normal(size=state_count)))
        )
    return toy


KINDS = [
    "levels",
    "odds",
    "dense",
    "potts",
    "ferro potts",
    "symmetric ferro",
    "symmetric ferro potts",
]


@pytest.fixture
def without_size_thresholds(monkeypatch):
    monkeypatch.setattr("pgmdsl.compiler.gibbs.pairwise_detection.MIN_SITES", 1)
    monkeypatch.setattr("pgmdsl.backends.cpu.pairwise_runs._MIN_DENSE_DEGREE", 4)
    monkeypatch.setattr("pgmdsl.backends.cpu.pairwise_runs._MIN_ACTIVE_LANES", 1)


def start_from_exact_draws(toy, across_sites, context, copy_count=1):
    """Start chains from exact draws on `copy_count` disjoint copies of `toy`. Return them, and a
    function that reads their states.
    """
    variable_count, joint = len(toy.sizes), toy.compute_joint()
    factors = [
        ([v + c * variable_count for v in scope], table)
        for c in range(copy_count)
        for scope, table in toy.factors
    ]
    packed = PairwiseChainProgram(
        detect_mrf(pgmdsl.parse(ToyModel(toy.sizes * copy_count, [], factors).to_pgm()), context)
    )
    layout = pack_pairwise_mrf(packed.mrf, across_sites, context)
    packed.get_layout = lambda *_: layout
    solver = PairwiseChainSolver(packed.mrf, packed, NO_JOINTS, None)
    chains = solver.create_driver(None, context).chains
    ids = np.arange(copy_count * variable_count).reshape(copy_count, -1).T.ravel()
    shape = copy_count, context.options.chains
    flat_states = np.random.default_rng(0).choice(joint.size, shape, p=joint.ravel())
    chains.state.set_values(
        ids, np.reshape(np.unravel_index(flat_states, toy.sizes), (len(ids), -1))
    )
    return chains, lambda: chains.state.get_values(ids).reshape(variable_count, -1)


@pytest.mark.parametrize("across_sites", [False, True])
@pytest.mark.parametrize(  # with three states, clusters need couplings of one sign
    ("kind", "use_clusters"),
    [(kind, c) for kind in KINDS for c in (0, 1) if (kind, c) != ("potts", 1)],
)
def test_pairwise_sweep_preserves_the_distribution(
    kind, across_sites, use_clusters, without_size_thresholds
):
    toy = make_small_mrf(kind)
    with ExecutionContext(Options(seed=0, chains=2**10 if across_sites else 2**17)) as context:
        chains, get_states = start_from_exact_draws(
            toy, across_sites, context, copy_count=100 if across_sites else 1
        )
        program, initial_states = chains.state.layout.program, get_states()
        assert bool(program.odds_count) == (kind == "levels")
        assert bool(len(program.members)) == (kind == "dense" and not across_sites)
        if use_clusters:
            chains.init_kernel(GibbsComposition(chains.kernel, SwendsenWang(period=1)))
        chains.discard_sweeps(2, open_ended=False)
    assert passes_binomial_test(count_joint_states(get_states(), toy.sizes), toy.compute_joint())
    assert (get_states() != initial_states).any(axis=0).mean() > 0.3


@pytest.mark.parametrize("kind", KINDS[:4])
def test_tempered_pairwise_chains_follow_the_joint(kind, without_size_thresholds):
    toy = make_small_mrf(kind)
    with ExecutionContext(Options(seed=0, chains=2**15)) as context:
        chains, get_states = start_from_exact_draws(toy, False, context)
        chains.set_kernel(temper_mrf(chains.state.mrf, chains).kernel, 2**15)
        assert chains.measure_draws(200, open_ended=False).round_trips > 2
    assert passes_binomial_test(count_joint_states(get_states(), toy.sizes), toy.compute_joint())


EQUIVALENT_ENERGIES = [
    "energy -s[(i+1) % N, j] * beta * s[i, j]\nenergy -(s[i, (j+1) % N] * s[i, j]) * beta",
    "energy beta * ((s[i, j] - s[(i-1) % N, j])^2 / 2 + abs(s[i, j] - s[i, (j-1) % N]))",
    "energy 2 * beta * sum(s[i, j] != s[(i + d) % N, (j + 1 - d) % N] for d in 0..1)",
    "for d in 0..1, half in 0..1 {\n factor (s[i, j], s[(i + d) % N, (j + 1 - d) % N]) : "
    "table exp([[1, 0], [0, 1]] * beta)\n}",
]


@pytest.mark.parametrize("body", EQUIVALENT_ENERGIES)
def test_equivalent_energies_give_identical_draws(body):
    text = TORUS.partition("  energy")[0] + body + "\n}"
    models = make_torus(35, 0.3), pgmdsl.parse(text, data={"N": 35, "beta": 0.3})
    assert "pairwise MRF of 1,225 variables with 2 states, and 2,450 couplings" in models[
        1
    ].explain(block=1)
    for chains in (1, 64):
        first, second = (m.sample(64, chains=chains, warmup=5, seed=0)["s"] for m in models)
        assert (first == second).all()


def assert_mean(draw_values, draws, expected):
    chain_means = draw_values.reshape(-1, draws.chains).mean(axis=0)
    error = chain_means.std(ddof=1) / len(chain_means) ** 0.5
    assert draws.converged
    assert (
        abs(chain_means.mean() - expected) < 1.5 * compute_z_limit(1) * error < 0.02
    )  # Student's t, of 16 chains


@pytest.mark.parametrize(
    ("side", "beta"), [(64, 0.3), (67, 0.4), (64, 0.5), (150, 0.35), (131, 0.6)]
)
def test_default_settings_match_onsager_solution(side, beta):
    draws = make_torus(side, beta).sample(1024, seed=0)
    spins = draws["s"]
    assert_mean(
        (spins * np.roll(spins, 1, axis=1)).mean(axis=(1, 2)),
        draws,
        compute_onsager_correlation(beta, side),
    )
    if beta > CRITICAL_BETA:
        magnetisation = spins.mean(axis=(1, 2))
        assert_mean(abs(magnetisation), draws, (1 - math.sinh(2 * beta) ** -4) ** 0.125)
        assert 0.4 < (magnetisation > 0).mean() < 0.6


def test_default_settings_converge_at_the_critical_point():
    answer = make_torus(64, CRITICAL_BETA).query("s", "s[5,5], s[5,6]", seed=0)
    assert "clusters" in answer.reason
    assert (abs(answer["s"][1] - 0.5) < compute_z_limit(4096) * answer.stderr["s"][1]).all()
    assert_marginals(
        answer,
        {("s[5,5]", "s[5,6]"): {(1, 1): (1 + compute_onsager_correlation(CRITICAL_BETA, 64)) / 4}},
    )


def test_weak_external_field_weights_the_two_phases():
    answer = make_torus(64, 0.6, "energy -1e-4 * sum(s)").query("s[0,0]", tol=0.02, seed=0)
    magnetisation = (1 - math.sinh(1.2) ** -4) ** 0.125
    expected = (1 + magnetisation * math.tanh(1e-4 * 4096 * magnetisation)) / 2
    assert abs(answer["s[0,0]"][1] - expected) < compute_z_limit(1) * answer.stderr["s[0,0]"][1]


def test_short_run_in_the_ordered_phase_is_not_converged():
    assert not make_torus(64, 0.6).query("s[0,0]", warmup=300, samples=10_000, seed=0).converged
    assert "too few" in make_torus(256, 0.6).sample(10, chains=1, warmup=30, seed=0).problem


STRIP = """
var s[5, 300] {{{states}}}
energy -{beta} * (sum(s[0..3] == s[1..4]) + sum(s[:, 0..298] == s[:, 1..299]))
for i in 0..4, j in 0..299 {{ energy sin(i + j * j) * (s[i, j] == 1) * 0.3 }}
evidence s[2, 100..110] = 1
"""


@pytest.mark.parametrize("chains", [16, 128])
@pytest.mark.parametrize(("states", "beta"), [("0, 1", 0.6), ("0..2", 0.7), ("0..2", -0.7)])
def test_narrow_lattice_matches_elimination(states, beta, chains):
    model = pgmdsl.parse(STRIP.format(states=states, beta=beta))
    targets = "s[1..2, 90..120]", "s[0,0], s[2,100], s[0,1]"
    exact, options = model.query(*targets), {"block": 1, "chains": chains, "warmup": 100, "seed": 0}
    assert "pairwise MRF" in model.explain(**options)
    answer = model.query(*targets, samples=400_000, **options)
    for key, table in exact.items():
        assert list(answer[key].values()) == pytest.approx(list(table.values()), abs=0.01)
    first, second = (
        model.sample(3000, "s[1..2, 90..120]", threads=t, thin=5, **options) for t in (1, 3)
    )
    assert (first["s[1..2, 90..120]"] == second["s[1..2, 90..120]"]).all()
    assert (first["s[1..2, 90..120]"] == 1).mean(axis=0) == pytest.approx(
        exact["s[1..2, 90..120]"][1], abs=0.06
    )


def test_large_spin_glass_matches_the_table_sampler(monkeypatch):
    rng = np.random.default_rng(0)
    data = {
        "ends": rng.integers(3000, size=(9000, 2)),
        "J": rng.normal(0, 0.2, 9000),
        "h": rng.normal(size=3000),
    }
    text = "data ends, J, h\nvar s[3000] {-1, 1}\n"
    text += "energy -sum(J * s[ends[:, 0]] * s[ends[:, 1]]) - h @ s"
    pairwise_answer = pgmdsl.parse(text, data).query(seed=0)
    monkeypatch.setattr("pgmdsl.compiler.gibbs.pairwise_detection.MIN_SITES", 10**9)
    table_answer = pgmdsl.parse(text, data).query(seed=0)
    errors = np.hypot(pairwise_answer.stderr["s"][1], table_answer.stderr["s"][1])
    assert (
        abs(pairwise_answer["s"][1] - table_answer["s"][1]) <= compute_z_limit(3000) * errors
    ).all()


def test_higher_order_terms_on_a_large_lattice():
    # With open boundaries, the plaquette products are independent.
    text = "var s[120, 120] {-1, 1}\nconst a = [i for i in 0..118]\n"
    text += "energy -0.4 * sum(s[a, 0..118] * s[a + 1, 0..118] * s[a, 1..119] * s[a + 1, 1..119])"
    draws = pgmdsl.parse(text).sample(64, seed=0)
    s = draws["s"]
    plaquettes = s[:, 1:, 1:] * s[:, :-1, 1:] * s[:, 1:, :-1] * s[:, :-1, :-1]
    assert abs(plaquettes.mean() - math.tanh(0.4)) < compute_z_limit(1) / plaquettes.size**0.5


def compute_rbm_marginals(weights, a, b, observations):
    """Compute the marginals by enumerating the hidden layer."""
    hidden = np.array(list(np.ndindex(*[2] * len(b))))
    fields, is_free = hidden @ weights.T + a, np.isnan(observations)
    log_weights = (
        hidden @ b
        + np.logaddexp(0, fields[:, is_free]).sum(axis=1)
        + fields[:, ~is_free] @ observations[~is_free]
    )
    probabilities = np.exp(log_weights - log_weights.max())
    probabilities /= probabilities.sum()
    visible = {f"v[{i}]": {1: p} for i, p in enumerate(probabilities @ expit(fields)) if is_free[i]}
    return visible | {f"h[{j}]": {1: p} for j, p in enumerate(probabilities @ hidden)}


@pytest.mark.parametrize("options", [{}, {"block": 1, "warmup": 100}], ids=str)
@pytest.mark.parametrize("observed_fraction", [0, 0.3])
def test_small_rbm_matches_enumeration(observed_fraction, options, monkeypatch):
    monkeypatch.setattr("pgmdsl.backends.cpu.pairwise_runs._MIN_DENSE_DEGREE", 8)
    rng = np.random.default_rng(0)
    data = {
        "W": rng.normal(0, 0.3, (101, 11)),
        "a": rng.normal(size=101),
        "b": rng.normal(size=11),
    }
    observations = np.where(rng.random(101) < observed_fraction, rng.integers(2, size=101), np.nan)
    answer = pgmdsl.parse(RBM, data).query(evidence={"v": observations}, seed=0, **options)
    assert_marginals(answer, compute_rbm_marginals(*data.values(), observations))


def test_large_bimodal_rbm_is_tempered():
    rng = np.random.default_rng(0)
    weights = 0.06 + rng.normal(0, 0.06, (130, 70))
    data = {"W": weights, "a": -weights.sum(axis=1) / 2, "b": -weights.sum(axis=0) / 2}
    answer = pgmdsl.parse(RBM, {k: 2.5 * x for k, x in data.items()}).query(
        "v[0]", tol=0.02, seed=0
    )
    assert "tempered" in answer.reason
    # by symmetry
    assert abs(answer["v[0]"][1] - 0.5) < compute_z_limit(1) * answer.stderr["v[0]"][1]


def test_scikit_learn_rbm_is_imported():
    rbm = pytest.importorskip("sklearn.neural_network").BernoulliRBM(5, random_state=0)
    with pytest.raises(pgmdsl.ModelError, match="fitted"):
        pgmdsl.from_sklearn(rbm)
    images = (np.random.default_rng(0).random((50, 9)) < 0.3).astype(float)
    model = pgmdsl.from_sklearn(rbm.fit(images))
    assert model.query("h", evidence={"v": images[0]})["h"][1] == pytest.approx(
        rbm.transform(images[:1])[0]
    )


@pytest.mark.parametrize(
    "call", [lambda m: m.query(method="exact"), lambda m: m.map(), lambda m: m.explain(show="bn")]
)
def test_elimination_rejects_a_large_lattice(call):
    with pytest.raises(pgmdsl.OptionError, match="far more memory"):
        call(make_torus(200, 0.2))


def test_small_component_beside_a_lattice_is_exact():
    answer = make_torus(70, 0.2, "node A : table .3 .7").query("s[1,1]", "A", seed=0)
    assert (answer["A"][1], answer.stderr["A"][1]) == (pytest.approx(0.7), 0)
    assert_marginals(answer, {"s[1,1]": {1: 0.5}})
    assert make_torus(70, 0.2, "node A : table .3 .7").sample(100, seed=0)["s"].shape == (
        100,
        70,
        70,
    )


def test_onsager_reference_matches_elimination_on_a_critical_torus():
    pair = make_torus(8, CRITICAL_BETA).query("s[0,0], s[0,1]", method="exact")["s[0,0]", "s[0,1]"]
    assert 4 * pair[1, 1] - 1 == pytest.approx(
        compute_onsager_correlation(CRITICAL_BETA, 8), abs=3e-4
    )


@pytest.mark.parametrize("side", [33, 4], ids=["pairwise", "tables"])
def test_a_single_draw_per_chain_leaves_no_counts_for_the_next_measurement(side):
    model = pgmdsl.parse(make_spin_glass(0, side, 0.3).to_pgm())._definition
    with ExecutionContext(Options(seed=0, chains=64, warmup=0, block=1)) as context:
        graph = build_factor_graph(model, model.free_ids)
        request = TableRequest(model, graph, Joints(model.free_ids), True, context, 60)
        chains = create_gibbs_solver(request, None).create_driver(64, context).chains
        estimate = chains.measure_draws(1, open_ended=False, recorded_count=64)
        assert (estimate.samples, estimate.ess, estimate.is_converged) == (64, 64, False)
        draws = chains.monitor.get_draws()[0][:, :64]
        assert np.array_equal(draws, chains.state.get_values(model.free_ids))
        probabilities = chains.measure_draws(4, open_ended=False).probabilities
    assert probabilities.mean() == pytest.approx(0.5)
    assert probabilities[1::2].mean() == pytest.approx(0.5, abs=0.05)
