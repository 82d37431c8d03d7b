"""Each Markov kernel starts from exact draws, and must move them and preserve their
distribution.
"""

from dataclasses import replace

import numpy as np
import pytest
from continuous_chains import (
    CHAIN_COUNT,
    PAIR,
    advance_chains,
    assert_tempering_preserves_levels,
    sample_gaussian_pair,
)
from helpers import BOUNDS_CHECKED_GENERIC_CPU, compute_z_limit, passes_ks_test, run_python
from scipy import stats

import pgmdsl
from pgmdsl.inference.mcmc.density_mixing_rules import compose_kernel
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.mcmc.transitions.hamiltonian_monte_carlo import HamiltonianMonteCarlo
from pgmdsl.inference.mcmc.transitions.mode_jumps import ModeJumps

make_rng = np.random.default_rng


def enable_leapfrog_steps(chains):
    chains.init_kernel(HamiltonianMonteCarlo(max_leapfrog_steps=5))


def enable_rotation(chains):
    rotation = np.array([[1, 0.5], [-0.3, 0.8]])
    chains.state.set_block(chains.state.updates, rotation, False, chains.context)


def move_all_with_mala(chains):
    updates = replace(chains.state.updates, block_ids=chains.state.updates.reals)
    chains.state.set_block(updates, None, False, chains.context)
    chains.init_kernel(compose_kernel(updates, HamiltonianMonteCarlo))


@pytest.mark.parametrize(
    ("options", "prepare"),
    [
        ({"method": "gibbs", "block": 1}, None),
        ({"method": "gibbs"}, None),
        ({"method": "gibbs"}, move_all_with_mala),
        ({"method": "mala"}, None),
        ({"method": "mala"}, enable_leapfrog_steps),
        ({"method": "mala"}, enable_rotation),
    ],
    ids=["single-site", "over-relaxed", "with mala", "mala", "hmc", "rotated"],
)
def test_transition_preserves_a_gaussian_pair(options, prepare):
    (x, y), _ = advance_chains(PAIR.format(2), sample_gaussian_pair(), prepare, **options)
    assert passes_ks_test(x - 1, "norm")
    assert passes_ks_test(y - 2 * x, "norm")


@pytest.mark.parametrize("method", ["gibbs", "mala"])
def test_perturbed_energy_fails_the_invariance_check(method):
    (x, y), _ = advance_chains(
        PAIR.format(2.5), sample_gaussian_pair(), sweep_count=20, method=method
    )
    assert not passes_ks_test(y - 2 * x, "norm")


BOUNDED = {
    "gamma(2.5, rate = 3)": stats.gamma(2.5, scale=1 / 3),
    "gamma(0.3, scale = 2)": stats.gamma(0.3, scale=2),
    "exponential(rate = 2)": stats.expon(scale=0.5),
    "beta(0.6, 3)": stats.beta(0.6, 3),
    "uniform(0, 1)": stats.uniform(),
}


@pytest.mark.parametrize("method", ["gibbs", "mala"])
@pytest.mark.parametrize("distribution_text", BOUNDED)
def test_transition_preserves_bounded_distributions(distribution_text, method):
    exact = BOUNDED[distribution_text].rvs((1, CHAIN_COUNT), random_state=make_rng(0))
    (x,), chains = advance_chains(f"node x : {distribution_text}", exact, method=method)
    assert len(chains.state.updates.block_ids) == (method == "mala")
    assert passes_ks_test(x, BOUNDED[distribution_text].cdf)


def test_mala_preserves_upper_and_interval_bounds():
    exact = 2 - make_rng(0).exponential(size=CHAIN_COUNT), make_rng(1).uniform(-3, 5, CHAIN_COUNT)
    (x, y), _ = advance_chains(
        "var x : real(high = 2)\nvar y : real(-3, 5)\nenergy -x",
        exact,
        enable_rotation,
        method="mala",
    )
    assert passes_ks_test(2 - x, "expon")
    assert passes_ks_test(y, stats.uniform(-3, 8).cdf)


@pytest.mark.parametrize(
    ("distribution_text", "distribution"),
    [("normal(0, sd = 1)", stats.norm()), ("gamma(2, rate = 1)", stats.gamma(2))],
)
def test_random_walk_preserves_truncated_distributions(distribution_text, distribution):
    text = f"node x[0..3] : {distribution_text}\nnode A[0..3] | x = x > 0.5\nevidence A = 1"
    x, chains = advance_chains(
        text,
        distribution.isf(make_rng(0).random((4, CHAIN_COUNT)) * distribution.sf(0.5)),
        method="gibbs",
    )
    assert not len(chains.state.updates.block_ids)
    assert passes_ks_test(distribution.sf(x.ravel()) / distribution.sf(0.5), "uniform")


MIXTURE = """
node mu[0..1] : normal([-1, 1], sd = 1)
node tau : gamma(3, rate = 2)
node w : beta(2, 3)
node Z[0..2] | w : bernoulli(w)
node x[0..2] | Z, mu, tau : normal(mu[Z], precision = tau)
"""


def enable_mode_jumps(chains):
    move_all_with_mala(chains)
    pairs = np.zeros((1, 3, 8))
    pairs[0, 1, :7], pairs[0, 2, :7], pairs[0, 2, 7] = 0.2, 1.1, 7 * np.log(1.1)
    chains.init_kernel(GibbsComposition(ModeJumps(pairs), chains.kernel))


@pytest.mark.parametrize(
    ("method", "prepare"),
    [("gibbs", None), ("gibbs", enable_mode_jumps), ("mala", None)],
    ids=["gibbs", "jumps", "mala"],
)
def test_transition_preserves_a_mixture_with_every_update_type(method, prepare):
    rng = make_rng(0)
    mu, tau, w = (
        rng.normal([[-1], [1]], 1, (2, CHAIN_COUNT)),
        rng.gamma(3, 1 / 2, CHAIN_COUNT),
        rng.beta(2, 3, CHAIN_COUNT),
    )
    z = (rng.random((3, CHAIN_COUNT)) < w).astype(int)
    x = rng.normal(np.take_along_axis(mu, z, 0), tau**-0.5)
    final_states, _ = advance_chains(
        MIXTURE, np.vstack([mu, tau, w, z, x]), prepare, method=method, block=1
    )
    mu, (tau, w), z, x = np.split(final_states, [2, 4, 7])
    assert passes_ks_test(mu[1] - 1, "norm")
    assert passes_ks_test(tau, stats.gamma(3, scale=1 / 2).cdf)
    assert passes_ks_test(w, stats.beta(2, 3).cdf)
    assert passes_ks_test(
        ((x - np.take_along_axis(mu, z.astype(int), 0)) * tau**0.5).ravel(), "norm"
    )
    assert abs(((z - w) * (1 + w)).mean()) < compute_z_limit(1) * 0.7 / (3 * CHAIN_COUNT) ** 0.5


def test_tempering_preserves_the_distribution_of_every_level():
    assert_tempering_preserves_levels("mala")


@pytest.mark.parametrize(
    ("distribution_text", "distribution"),
    [
        *BOUNDED.items(),
        ("normal(1, sd = 2)", stats.norm(1, 2)),
        ("normal(mean = 1, variance = 9)", stats.norm(1, 3)),
        ("normal(mean = 1, precision = 4)", stats.norm(1, 0.5)),
        ("exponential(scale = 3)", stats.expon(scale=3)),
        ("gamma(shape = 0.02, rate = 1)", stats.gamma(0.02)),
        ("gamma(1e9, scale = 1)", stats.gamma(1e9)),
        ("beta(alpha = 40, beta = 0.5)", stats.beta(40, 0.5)),
        ("uniform(low = -2, high = 5)", stats.uniform(-2, 7)),
    ],
)
def test_samples_and_log_density_match_scipy(distribution_text, distribution):
    model = pgmdsl.parse(f"node x : {distribution_text}")
    assert passes_ks_test(model.sample(200_000, seed=0)["x"], distribution.cdf)
    x = distribution.ppf(0.7)
    assert model.query("x", evidence={"x": x}).log_z == pytest.approx(
        distribution.logpdf(x), abs=1e-5
    )


def test_normal_variates_have_correct_tails_and_independent_lanes():
    x = pgmdsl.parse("node x[0..1] : normal(0, sd = 1)").sample(2**23, seed=0)["x"]
    for threshold in (3, 4, 4.75):
        expected = 2 * stats.norm.sf(threshold) * x.size
        assert abs((np.abs(x) > threshold).sum() - expected) < compute_z_limit(3) * expected**0.5
    for a, b in ((x[:, 0], x[:, 1]), (x[32:, 0], x[:-32, 0]), (x[1:, 0], x[:-1, 0])):
        for power in (1, 2):
            assert abs(np.corrcoef(a**power, b**power)[0, 1]) < compute_z_limit(6) / len(a) ** 0.5


def test_continuous_kernels_stay_in_bounds_and_agree_across_vector_widths():
    """Cover every update type, mode jumps and tempering, at sizes that are not multiples of the
    lane count.
    """
    script = f"""
import numpy as np, pgmdsl
data = {{"W": np.sin(np.arange(81.0)).reshape(9, 9) / 3}}
for text, options in (
    ({MIXTURE!r} + "evidence x = [1, 2, -1]", {{"method": "gibbs", "chains": 70}}),
    ("var x : real\\nenergy 40 * (x^2 - 1)^2 + x", {{"chains": 3}}),
    (("data W\\nvar v[9] : real\\nvar h[2] {{0..2}}\\n"
"energy sum((v - W @ v)^2) + sum(v^2) - v[0] * h[1]"), {{}}),
):
    model = pgmdsl.parse(text, data if "W" in text else None)
    draws = model.sample(1001, seed=0, **options)
    print([round(float(draws[name].mean()), 6) for name in draws])
"""
    checked_output = run_python("-c", script, **BOUNDS_CHECKED_GENERIC_CPU).stdout
    assert checked_output == run_python("-c", script).stdout
