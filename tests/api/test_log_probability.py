"""`log_prob` and `log_weight`, against enumeration and closed forms."""

import numpy as np
import pytest
from enumerator import KINDS, make_random_model
from helpers import ROOT, make_rbm_data
from scipy import stats

import pgmdsl

SENSOR = (ROOT / "examples" / "sensor.pgm").read_text()


DOUBLE_WELL = "var x : real\nenergy 3000 * (x^2 - 1)^2"


@pytest.mark.parametrize("kind", KINDS)
def test_log_prob_of_every_state(kind):
    toy = make_random_model(1, kind, zero_fraction=0.3)
    model, states = pgmdsl.parse(toy.to_pgm()), np.indices(toy.sizes).reshape(6, -1)
    assignments = dict(zip(toy.names, states, strict=True))
    assert np.exp(model.log_prob(assignments)) == pytest.approx(
        toy.compute_joint().ravel(), rel=1e-9
    )
    assert np.exp(model.log_weight(assignments)) == pytest.approx(
        toy.compute_weights().ravel(), rel=1e-9
    )
    marginal = toy.compute_marginals()["X2"]
    assert np.exp(model.log_prob({"X2": list(marginal)})) == pytest.approx(list(marginal.values()))


def test_log_prob_takes_draws_frames_and_labels():
    model = pgmdsl.load(ROOT / "examples" / "sprinkler.pgm")
    draws = model.sample(50, seed=0)
    expected = model.log_prob(draws)
    for source in (draws.to_pandas(), draws.to_polars(), {x: draws[x].tolist() for x in draws}):
        assert model.log_prob(source) == pytest.approx(expected)
    actual = model.log_prob({"Rain": ["yes", None], "Grass": "wet"})
    assert np.exp(actual) == pytest.approx([0.397490, 1], abs=1e-6)


def test_log_prob_through_gates_and_interventions():
    text = "node x[0..29] : bernoulli(0.1)\nnode A | x : noisy_or(x = 0.3, leak = 0.2)"
    x = np.random.default_rng(0).integers(0, 2, (40, 30))
    prior, absent = stats.bernoulli.logpmf(x, 0.1), 0.8 * 0.7 ** x.sum(axis=1)
    model = pgmdsl.parse(text)
    assert model.log_prob({"x": x, "A": 1}) == pytest.approx(prior.sum(axis=1) + np.log1p(-absent))
    expected = np.where(x[:, 0], prior[:, 1:].sum(axis=1), -np.inf)
    assert model.log_prob({"x": x}, do={"x[0]": 1}) == pytest.approx(expected)


def test_log_weight_of_a_dense_rbm():
    data, rng = make_rbm_data(70, 30), np.random.default_rng(0)
    v, h = rng.integers(0, 2, (9, 70)), rng.choice([-1, 1], (9, 30))
    model = pgmdsl.parse(
        "data W, a\nvar v[70] {0, 1}\nvar h[30] {-1, 1}\nenergy -(v @ W @ h + a @ v)", data
    )
    expected = np.einsum("ni,ij,nj->n", v, data["W"], h) + v @ data["a"]
    assert model.log_weight({"h": h, "v": v}) == pytest.approx(expected)
    marginalised = np.log(2 * np.cosh(v @ data["W"])).sum(axis=1) + v @ data["a"]
    assert model.log_weight({"v": v}) == pytest.approx(marginalised)


def test_log_prob_of_densities():
    text = """
    node Z : table [0.3, 0.7]
    node S : gamma(shape = 2, rate = 3)
    node M | S, Z = 2 * S + Z
    node X | M, S : normal(M, sd = S)
    node B | X : bernoulli(sigmoid(X))
    """
    z, s, x = np.array([0, 1, 1]), np.array([0.5, 2, -1]), np.array([0.1, -3, 0])
    expected = np.log([0.3, 0.7]) + stats.gamma.logpdf(s[:2], 2, scale=1 / 3)
    expected += stats.norm.logpdf(x, 2 * s + z, abs(s))[:2] + stats.logistic.logcdf(x[:2])
    model = pgmdsl.parse(text)
    assert model.log_prob({"Z": z, "S": s, "X": x, "B": 1}) == pytest.approx([*expected, -np.inf])
    with pytest.raises(pgmdsl.OptionError, match="leave out S"):
        model.log_prob({"Z": z, "X": x, "B": 1})

    sensor, grid = pgmdsl.parse(SENSOR), np.linspace(-2, 4, 601)
    assert np.exp(sensor.log_prob({"X": grid})).sum() / 100 == pytest.approx(1)
    assert np.exp(sensor.log_prob({"X": grid, "Z": "high"})).sum() / 100 == pytest.approx(0.71428)
    double_well = pgmdsl.parse(DOUBLE_WELL)
    assert double_well.log_weight({"x": grid}) == pytest.approx(-3000 * (grid**2 - 1) ** 2)
    with pytest.raises(pgmdsl.OptionError, match="log_weight does not need it"):
        double_well.log_prob({"x": grid})
