"""The two files under `example_kernel` add a transition kernel, with no other change."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from continuous_chains import (
    PAIR,
    advance_chains,
    assert_tempering_preserves_levels,
    sample_gaussian_pair,
)
from helpers import passes_ks_test, read_architecture_examples
from scipy import stats

import pgmdsl
from pgmdsl.inference import method_registry
from pgmdsl.inference.mcmc import transitions
from pgmdsl.kernels import kernel_cache
from pgmdsl.kernels.continuous import moves
from pgmdsl.kernels.continuous.continuous_entry_points import generate_move_source

DIRECTORY = Path(__file__).parent / "example_kernel"
METHOD = "joint-walk"
# Z is discrete, P has a beta full conditional, and S has no conjugate one.
HYBRID = """
node P : beta(2, 3)
node Z | P : bernoulli(P)
node S | Z : normal(Z, sd = 0.5)
node Y | S : normal(0, sd = exp(S))
evidence Y = 2
"""


@pytest.fixture(autouse=True, scope="module")
def install_example_kernel():
    """Make the two files part of the packages in which they would be placed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(method_registry, "_methods", method_registry.get_methods())
        patch.setattr(transitions, "__path__", [*transitions.__path__, f"{DIRECTORY}/transitions"])
        patch.setattr(moves, "__path__", [*moves.__path__, f"{DIRECTORY}/moves"])
        method_registry._import_method_modules.cache_clear()
        # The key of the disk cache covers only the package's own device code.
        key = (
            kernel_cache._hash_environment() + (DIRECTORY / "moves/joint_walk_move.py").read_bytes()
        )
        with pytest.MonkeyPatch.context() as cache_patch:
            cache_patch.setattr(kernel_cache, "_hash_environment", lambda: key)
            kernel_cache.load_kernel(generate_move_source("joint_walk"))
        yield
    sys.modules.pop(f"{transitions.__name__}.joint_random_walk", None)


@pytest.fixture
def without_conjugate_updates(monkeypatch):
    monkeypatch.setattr(method_registry.get_methods()[METHOD], "keeps_conjugate_updates", False)


@pytest.mark.parametrize(("variance", "is_exact"), [(2, True), (2.5, False)])
def test_sweeps_preserve_only_exact_draws(variance, is_exact, without_conjugate_updates):
    (x, y), _ = advance_chains(
        PAIR.format(variance), sample_gaussian_pair(), sweep_count=20, method=METHOD
    )
    assert passes_ks_test(y - 2 * x, "norm") == is_exact


def test_tempering_preserves_every_level_and_adapts_each(without_conjugate_updates):
    rates = assert_tempering_preserves_levels(METHOD).acceptance_rates["joint_walk"]
    assert rates == pytest.approx([0.3] * 3, abs=0.02)


def test_the_kernel_composes_with_conjugate_and_discrete_updates():
    model = pgmdsl.parse(HYBRID)
    explanation = model.explain(method=METHOD)
    assert f"method: {METHOD}: propose a normal step" in explanation
    for update in ("each state: Z", "beta full conditional: P", "random walk, all together: S"):
        assert update in explanation
    s = np.linspace(-5, 6, 2001)
    weights = stats.norm.pdf(s, [[0], [1]], 0.5) * stats.norm.pdf(2, 0, np.exp(s)) * [[0.6], [0.4]]
    draws = model.sample(200_000, method=METHOD, seed=0)
    assert (draws.method, draws.converged) == (METHOD, True)
    tolerance = 5 / draws.ess**0.5  # both standard deviations are below 1
    assert draws["Z"].mean() == pytest.approx(weights[1].sum() / weights.sum(), abs=tolerance)
    assert draws["S"].mean() == pytest.approx((weights @ s).sum() / weights.sum(), abs=tolerance)


def test_stuck_chains_are_tempered():
    model = pgmdsl.parse("var x : real\nenergy 40 * (x^2 - 1)^2 + x\nquery x > 0")
    answer = model.query(method=METHOD, tol=0.02, seed=0)
    assert answer.converged
    assert "levels tempered them" in answer.reason


def test_an_executor_gives_the_same_draws():
    model, options = pgmdsl.parse(HYBRID), {"method": METHOD, "chains": 130, "seed": 0}
    with ThreadPoolExecutor(2) as executor:
        draws = model.sample(5000, executor=executor, **options)
    assert np.array_equal(draws["S"], model.sample(5000, **options)["S"])


def test_architecture_page_shows_these_files():
    paths = sorted(DIRECTORY.glob("*/*.py"), reverse=True)
    assert [path.read_text("utf-8") for path in paths] == read_architecture_examples()[1:]
