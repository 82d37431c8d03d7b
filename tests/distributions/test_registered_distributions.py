"""Every registered distribution against SciPy. A new distribution needs an entry in `CASES`."""

import numpy as np
import pytest
from helpers import FALSE_ALARM_RATE, passes_ks_test, read_architecture_examples, run_python
from scipy import special, stats

import pgmdsl
from pgmdsl.distributions.base.distribution_registry import DISTRIBUTIONS

DRAW_COUNT = 20_000
MEAN, COVARIANCE = [1, -2], [[2, 0.6], [0.6, 0.5]]


def make_finite(probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


def make_extremum(function, *effects):
    """Return the distribution of `function` of independent draws from two `effects`."""
    levels = function.outer(*[np.arange(len(effects[0]))] * 2)
    return make_finite(np.bincount(levels.ravel(), np.outer(*effects).ravel()))


EFFECTS = [0.2, 0.5, 0.3], [0.7, 0.2, 0.1]
CAUSES = f"(true = {EFFECTS[0]}, leak = {EFFECTS[1]})"

# For each name, the text that follows it, with the equivalent SciPy distribution.
CASES = {
    "bernoulli": {
        "(0.3)": stats.bernoulli(0.3),
        "(p = sigmoid(2))": stats.bernoulli(special.expit(2)),
    },
    "beta": {"(2, 5)": stats.beta(2, 5), "(beta = 0.7, alpha = 3)": stats.beta(3, 0.7)},
    "categorical": {"(0.2, 0.5, 0.3)": make_finite([0.2, 0.5, 0.3])},
    "exponential": {"(rate = 2)": stats.expon(scale=0.5), "(scale = 2)": stats.expon(scale=2)},
    "gamma": {
        "(3, rate = 2)": stats.gamma(3, scale=0.5),
        "(shape = 0.5, scale = 2)": stats.gamma(0.5, scale=2),
    },
    "mvnormal": {
        f"({MEAN}, covariance = {COVARIANCE})": stats.multivariate_normal(MEAN, COVARIANCE),
        f"({MEAN}, precision = {COVARIANCE})": stats.multivariate_normal(
            MEAN, np.linalg.inv(COVARIANCE)
        ),
    },
    "noisy_max": {CAUSES: make_extremum(np.maximum, *EFFECTS)},
    "noisy_min": {CAUSES: make_extremum(np.minimum, *EFFECTS)},
    "noisy_or": {"(true = 0.8, leak = 0.1)": stats.bernoulli(1 - 0.2 * 0.9)},
    "normal": {
        "(1, sd = 2)": stats.norm(1, 2),
        "(1, variance = 4)": stats.norm(1, 2),
        "(mean = 1, precision = 4)": stats.norm(1, 0.5),
    },
    "softmax": {"([0, 1, -1])": make_finite(special.softmax([0, 1, -1]))},
    "table": {" [0.2, 0.5, 0.3]": make_finite([0.2, 0.5, 0.3])},
    "uniform": {"(-1, 3)": stats.uniform(-1, 4)},
}


@pytest.mark.parametrize("name", sorted({*DISTRIBUTIONS, *CASES}))
def test_distribution_matches_scipy(name):
    assert CASES.get(name), f"add a case for {name} to CASES"
    for arguments, reference in CASES[name].items():
        if hasattr(reference, "cov"):
            assert_vector_matches(f"node X[0..1] : {name}{arguments}", reference)
            continue
        model = pgmdsl.parse(f"node X : {name}{arguments}")
        if DISTRIBUTIONS[name].has_states():
            assert_states_match(model, reference)
        else:
            assert_density_matches(model, reference)


def assert_states_match(model, reference):
    low, high = reference.support()
    values = np.arange(low, high + 1)
    assert list(map(int, model.states("X"))) == values.tolist()
    assert model.log_prob({"X": values}) == pytest.approx(reference.logpmf(values))
    counts = np.bincount(
        np.asarray(model.sample(DRAW_COUNT, seed=0)["X"], int) - low, minlength=len(values)
    )
    assert stats.chisquare(counts, DRAW_COUNT * reference.pmf(values)).pvalue > FALSE_ALARM_RATE


def assert_density_matches(model, reference):
    is_integer = hasattr(reference, "logpmf")
    log_density = reference.logpmf if is_integer else reference.logpdf
    inside = reference.ppf([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6])
    outside = [x for x in np.add(reference.support(), [-1, 1]) if np.isfinite(x)]
    values = np.array([*inside, *outside])
    assert model.log_prob({"X": values}) == pytest.approx(log_density(values))
    for value in outside:
        with pytest.raises(pgmdsl.ModelError, match="outside its support"):
            model.query("X", evidence={"X": value})
    if model._definition.density.lacks_sampler.any():
        return
    draws = model.sample(DRAW_COUNT, seed=0)["X"]
    if is_integer:  # the randomised probability integral transform is uniform
        jitter = np.random.default_rng(0).random(DRAW_COUNT) * reference.pmf(draws)
        assert passes_ks_test(reference.cdf(draws) - jitter, stats.uniform.cdf)
    else:
        assert passes_ks_test(draws, reference.cdf)


def assert_vector_matches(text, reference):
    model, values = pgmdsl.parse(text), reference.rvs(5, random_state=0)
    assert model.log_prob({"X": values}) == pytest.approx(reference.logpdf(values))
    draws = model.sample(DRAW_COUNT, seed=0)["X"]
    for direction in np.array([[1, 0], [0, 1], [1, -1]]):
        sd = np.sqrt(direction @ reference.cov @ direction)
        assert passes_ks_test(draws @ direction, stats.norm(direction @ reference.mean, sd).cdf)


def test_unknown_name_lists_every_distribution():
    with pytest.raises(pgmdsl.ModelError, match=f"choose from {', '.join(sorted(CASES))}"):
        pgmdsl.parse("node X : qqq(1)")


def test_new_module_is_discovered_and_imported_on_first_use(tmp_path):
    (tmp_path / "laplace.py").write_text(read_architecture_examples()[0])
    script = (
        "import sys, pgmdsl.distributions\n"
        "pgmdsl.distributions.__path__.append(sys.argv[1])\n"
        "pgmdsl.parse('node X : bernoulli(0.5)')\n"
        "assert 'pgmdsl.distributions.laplace' not in sys.modules\n"
        "print(pgmdsl.parse('node X : laplace(1, scale = 2)').log_prob({'X': [1.5]})[0])"
    )
    output = run_python("-c", script, tmp_path).stdout
    assert float(output) == pytest.approx(stats.laplace(1, 2).logpdf(1.5))
