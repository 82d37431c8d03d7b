"""Means that a rare, large outcome dominates, and mixtures with a rare mode."""

import math

import pytest
from helpers import assert_moments, compute_z_limit
from scipy import stats

import pgmdsl
from pgmdsl.errors import call_best_effort

COST = "node Cost : gamma(2, scale = 500)\n"
LOSS = COST + "node Loss | Fire, Cost = Cost + Fire * 1e9\n"
FIRE = LOSS + "node Fire : bernoulli(1e-6)\n"


def compute_loss_moments(p):
    return 1000 + p * 1e9, math.sqrt(5e5 + p * (1 - p) * 1e18)


@pytest.mark.parametrize(
    ("text", "p"),
    [
        ("node Fire : bernoulli(1e-6)", 1e-6),
        ("node Fire : bernoulli(1e-11)", 1e-11),
        ("node Fire : bernoulli(1e-30)", 1e-30),
        ("node K : table [0.5, 1e-7, 0, 0.4999999]\nnode Fire | K = K == 1", 1e-7),
        ("node F[0..2] : bernoulli(0.002)\nnode Fire | F = all(F)", 8e-9),
        ("node F[0..23] : bernoulli(0.5)\nnode Fire | F = all(F)", 2**-24),
        ("node X : normal(0, sd = 1)\nnode Fire | X = X > 5", stats.norm.sf(5)),
    ],
)
def test_rare_loss_moments(text, p):
    answer = pgmdsl.parse(LOSS + text).query("Loss", seed=1)
    assert_moments(answer, {"Loss": compute_loss_moments(p)})
    assert answer.log_z == 0


def test_rare_loss_that_is_otherwise_constant():
    model = pgmdsl.parse(COST + "node Fire : bernoulli(1e-9)\nnode Loss | Fire, Cost = Fire * Cost")
    assert_moments(model.query("Loss", seed=0), {"Loss": (1e-6, math.sqrt(1.5e-3))})


def test_gamma_whose_draws_nearly_all_underflow():
    answer = pgmdsl.parse("node X : gamma(1e-9, rate = 1)").query(seed=0)
    assert_moments(answer, {"X": (1e-9, 1e-9**0.5)})


def test_zero_probability_state_is_not_evaluated():
    model = pgmdsl.parse(
        COST
        + "node K : table [0, 0.999999, 0.000001]\n"
        + "node Loss | K, Cost : normal(Cost + (K == 2) * 1e9, sd = K * 1e-3)"
    )
    assert_moments(model.query("Loss", seed=0), {"Loss": compute_loss_moments(1e-6)})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", {"method": "ancestral"}),
        ("", {"method": "gibbs"}),
        ("node Quote | Cost : normal(Cost, sd = 5)\nevidence Quote = 900", {}),
        ("node Smoke | Fire : table [[0.9, 0.1], [0.5, 0.5]]\nevidence Smoke = 1", {}),
        (
            "node Smoke | Fire : table [[0.9, 0.1], [0.5, 0.5]]\nevidence Smoke = 1",
            {"chains": 1024},
        ),
    ],
)
def test_sampler_that_misses_a_rare_loss_does_not_converge(text, options):
    model = pgmdsl.parse(FIRE.replace("1e-6", "1e-11").replace("1e9", "1e14") + text)
    with pytest.raises(pgmdsl.NotConverged, match="too rare to be drawn") as error:
        model.query("Loss", seed=0, **options)
    assert error.value.result.stderr["Loss"].sd > 1e7


def test_mixture_with_a_rare_single_component_mode():
    model = pgmdsl.parse("""
        node mu[0..1] : normal(0, precision = 0.002)
        node t[0..1] : gamma(0.001, rate = 0.001)
        node w : beta(1, 1)
        node z[0..12] | w : bernoulli(w)
        node X[0..12] | z, mu, t : normal(mu[z], precision = t[z])
        evidence X = [2.4, -6.3, -7.4, -6.8, -7.9, -5.9, -7.1, 6.9, 8.2, 7.4, 6.1, 7.8, 8.9]
    """)
    answer = call_best_effort(model.query, "P(z[0] == z[1])", seed=1, time=600)
    ((p, error),) = answer.events.values()
    assert answer.converged
    assert abs(p - 0.0308) < compute_z_limit(1) * error < 0.005
