"""Gaussian and conditional linear Gaussian models, against dense algebra."""

import json
from itertools import product

import numpy as np
import pytest
from helpers import (
    CORPUS,
    ROOT,
    assert_marginals,
    assert_moments,
    compute_z_limit,
    needs_corpus,
    passes_ks_test,
)
from reference_answers import read_reference_cases
from scipy import sparse, stats

import pgmdsl

SENSOR = ROOT / "examples" / "sensor.pgm"


def load_corpus_case(name, case):
    path = CORPUS / "gaussian" / f"{name}.json"
    return pgmdsl.load(path), read_reference_cases(path)[case]


@needs_corpus
@pytest.mark.parametrize("case", ["none", "typical", "rare"])
@pytest.mark.parametrize("name", ["ecoli70", "arth150"])
def test_corpus_networks_match_the_reference(name, case):
    model, case = load_corpus_case(name, case)
    exact = model.query(evidence=case["evidence"])
    assert (exact.method, set(exact)) == ("exact", set(case["moments"]))
    assert exact.log_z == pytest.approx(case["log_evidence"], abs=1e-9)
    expected = {v: (reference["mean"], reference["sd"]) for v, reference in case["moments"].items()}
    for v, moments in expected.items():
        assert (exact[v].mean, exact[v].sd) == pytest.approx(moments, abs=1e-9)
    assert_moments(model.query(evidence=case["evidence"], method="gibbs", seed=0), expected)


@pytest.mark.parametrize("method", ["auto", "exact", "importance", "gibbs", "mala"])
def test_sd_is_a_standard_deviation(method):
    model = pgmdsl.parse("node X : normal(mean = 1, sd = 2)\nnode Y | X : normal(3 * X, sd = 0.5)")
    assert_moments(model.query("Y", method=method, seed=0), {"Y": (3, 36.25**0.5)})
    assert_moments(
        model.query("X | Y = 6", method=method, seed=0), {"X": (1.993103, 0.027586**0.5)}, 1e-5
    )


def make_random_network(seed, node_count=6):
    """Generate linear Gaussian nodes whose intercepts, slopes and sds depend on two discrete
    nodes.
    """
    rng = np.random.default_rng(seed)
    lines = ["node A : table [0.2, 0.5, 0.3]", "node B | A : table [0.1, 0.9, 0.6, 0.4, 0.5, 0.5]"]
    weights = np.array([0.2, 0.5, 0.3])[:, None] * [[0.1, 0.9], [0.6, 0.4], [0.5, 0.5]]
    intercepts, sds = np.zeros((2, 3, 2, node_count))
    slopes, data = np.zeros((3, 2, node_count, node_count)), {}
    for v in range(node_count):
        parents = np.flatnonzero(rng.random(v) < 0.5)
        key, shape = [("", (1, 1)), ("A", (3, 1)), ("B", (1, 2)), ("A, B", (3, 2))][rng.integers(4)]
        numbers = rng.normal(size=(*shape, 2 + len(parents)))
        numbers[..., 1] = 0.5 + np.abs(numbers[..., 1])
        intercepts[..., v], sds[..., v], slopes[:, :, v, parents] = (
            numbers[..., 0],
            numbers[..., 1],
            numbers[..., 2:] / 2,
        )
        data[f"t{v}"] = numbers.reshape(*(k for k in shape if k > 1), -1)
        references = [f"t{v}[{key}{', ' * bool(key)}{k}]" for k in range(numbers.shape[-1])]
        mean = " + ".join(
            [
                references[0],
                *(f"{c} * X{p} / 2" for c, p in zip(references[2:], parents, strict=True)),
            ]
        )
        parent_list = ", ".join([key] * bool(key) + [f"X{p}" for p in parents])
        lines += [
            f"data t{v}",
            f"node X{v} {'| ' * bool(parent_list)}{parent_list} : normal({mean}, sd = "
            f"{references[1]})",
        ]
    propagation = np.linalg.inv(np.eye(node_count) - slopes)
    means, roots = (
        np.einsum("abij,abj->abi", propagation, intercepts),
        propagation * sds[..., None, :],
    )
    return pgmdsl.parse("\n".join(lines), data), weights, means, roots @ roots.mT


def condition_mixture(weights, means, covariances, observed_ids, values):
    weights, means, covariances = weights.copy(), means.copy(), covariances.copy()
    for configuration in product(*map(range, weights.shape)):
        mean, covariance = means[configuration], covariances[configuration]
        observed_covariance = covariance[np.ix_(observed_ids, observed_ids)]
        weights[configuration] *= stats.multivariate_normal(
            mean[observed_ids], observed_covariance
        ).pdf(values)
        gain = covariance[:, observed_ids] @ np.linalg.inv(observed_covariance)
        means[configuration], covariances[configuration] = (
            mean + gain @ (values - mean[observed_ids]),
            covariance - gain @ covariance[observed_ids],
        )
    return weights, means, covariances


@pytest.mark.parametrize("method", ["exact", "importance", "gibbs", "mala"])
@pytest.mark.parametrize("seed", range(4))
def test_random_conditional_linear_gaussians(seed, method):
    model, *prior = make_random_network(seed)
    weights, means, covariances = condition_mixture(*prior, [2, 5], np.array([0.5, -1]))
    total, free_ids = weights.sum(), [0, 1, 3, 4]
    weights, variances = weights / total, np.einsum("abii->abi", covariances)
    mean = np.einsum("ab,abi->i", weights, means)
    sd = np.einsum("ab,abi->i", weights, variances + (means - mean) ** 2) ** 0.5
    targets = [
        "A",
        "B, A",
        *(f"X{v}" for v in free_ids),
        "P(X0 > X3 + 0.2)",
        "P(X1 > 0 and X1 < 1, B = 1)",
    ]
    answer = model.query(targets, evidence={"X2": 0.5, "X5": -1}, method=method, seed=seed)
    assert_moments(answer, {f"X{v}": (mean[v], sd[v]) for v in free_ids})
    joint = {(b, a): weights[a, b] for a, b in np.ndindex(3, 2)}
    assert_marginals(answer, {"A": dict(enumerate(weights.sum(axis=1))), ("B", "A"): joint})

    difference_sds = np.sqrt(variances[..., 0] + variances[..., 3] - 2 * covariances[..., 0, 3])
    x1_marginals = stats.norm(means[..., 1], variances[..., 1] ** 0.5)
    event_probabilities = (
        stats.norm.sf(0.2, means[..., 0] - means[..., 3], difference_sds),
        (x1_marginals.cdf(1) - x1_marginals.cdf(0)) * [0, 1],
    )
    for (p, error), probability in zip(answer.events.values(), event_probabilities, strict=True):
        assert abs(p - (weights * probability).sum()) <= compute_z_limit(2) * error + 1e-12
    for level, x in answer["X1"].quantiles.items():
        limit = compute_z_limit(5) * answer.stderr["X1"].quantile(level) + 1e-9
        assert (
            (weights * x1_marginals.cdf(x - limit)).sum()
            < level
            < (weights * x1_marginals.cdf(x + limit)).sum()
        )
    if answer.log_z is not None:
        assert abs(answer.log_z - np.log(total)) < compute_z_limit(1) / answer.ess**0.5 + 1e-9


@pytest.mark.parametrize("method", ["exact", "importance"])
@pytest.mark.parametrize("seed", range(3))
def test_draws_follow_the_joint_posterior(seed, method):
    model, *prior = make_random_network(seed)
    weights, means, covariances = condition_mixture(*prior, [4], np.array([0.5]))
    draws = model.sample(50_000, evidence={"X4": 0.5}, method=method, seed=seed)
    direction = np.random.default_rng(seed).normal(size=6)
    component_means, sds = means @ direction, (covariances @ direction @ direction) ** 0.5
    configuration, sums = (
        (draws["A"], draws["B"]),
        sum(c * draws[f"X{v}"] for v, c in enumerate(direction)),
    )
    assert passes_ks_test((sums - component_means[configuration]) / sds[configuration], "norm")
    p = weights[1].sum() / weights.sum()
    assert (
        abs((draws["A"] == 1).mean() - p) < compute_z_limit(1) * (p * (1 - p) / len(draws)) ** 0.5
    )


S = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])
EQUIVALENT_GAUSSIANS = {
    "covariance": "node x[0..2] : mvnormal(mean = m, covariance = S)",
    "precision": "node x[0..2] : mvnormal(mean = m, precision = Q)",
    "varying covariance": (
        "node K : table [0, 1]\nnode x[0..2] | K : mvnormal(m, covariance = (2 - K) * S)"
    ),
    "varying precision": (
        "node K : table [0, 1]\nnode x[0..2] | K : mvnormal(m, precision = (2 - K) * Q)"
    ),
    "product": "var x[3] : real\nenergy (x - m) @ Q @ (x - m) / 2",
    "expanded": "var x[3] : real\nenergy 0.5 * x @ Q @ x - (Q @ m) @ x",
    "loop": (
        "var x[3] : real\n"
        "for i in 0..2, j in 0..2 { energy Q[i, j] / 2 * (x[i] - m[i]) * (x[j] - m[j]) }"
    ),
    "observed scale": "var x[3], t : real\nenergy t * ((x - m) @ Q @ (x - m)) / 8\nevidence t = 4",
}


@pytest.mark.parametrize("text", EQUIVALENT_GAUSSIANS.values(), ids=EQUIVALENT_GAUSSIANS)
def test_equivalent_definitions_give_the_same_gaussian(text):
    m = np.array([1, -2, 3])
    model = pgmdsl.parse(f"data m, S, Q\n{text}", {"m": m, "S": S, "Q": np.linalg.inv(S)})
    _, means, covariances = condition_mixture(np.ones(1), m[None] * 1.0, S[None], [1], np.zeros(1))
    answer = model.query("x", evidence={"x": [None, 0, None]})
    assert answer.method == "exact"
    assert answer["x"].mean == pytest.approx(means[0], abs=1e-12)
    assert answer["x"].sd ** 2 == pytest.approx(covariances[0].diagonal(), abs=1e-12)
    draws = model.sample(100_000, "x", seed=0)["x"]
    whitened = np.linalg.solve(np.linalg.cholesky(S), (draws - m).T)
    assert np.cov(whitened) == pytest.approx(
        np.eye(3), abs=compute_z_limit(6) * (2 / len(draws)) ** 0.5
    )


def test_each_mvnormal_in_a_loop_has_a_separate_covariance():
    text = (
        "data S\nfor k in 0..1 { node x[k, 0..2] : mvnormal(mean = k, covariance = S * (1 + k)) }"
    )
    draws = pgmdsl.parse(text, {"S": S}).sample(200_000, seed=0)["x"]
    for k in range(2):
        assert np.cov(draws[:, k].T) == pytest.approx(S * (1 + k), abs=0.07)
        assert draws[:, k].mean() == pytest.approx(k, abs=0.02)


@pytest.mark.parametrize("small_sd", [1e-3, 1e-6, 1e-9])
def test_small_conditional_sd_keeps_the_precision_of_a_vague_prior(small_sd):
    text = (
        f"node A : normal(7, sd = 1000)\nnode B | A : normal(A, sd = {small_sd})\n"
        "node C | B : normal(B, sd = 1000)"
    )
    answer = pgmdsl.parse(text).query("A | C = 507")
    assert (answer["A"].mean, answer["A"].sd) == pytest.approx((257, 1000 / 2**0.5), rel=1e-9)


def test_deterministic_node_may_be_an_empty_sum():
    text = (
        "const M = [[0, 0], [1, 2], [0, 0]]\nnode X[0..1] : normal(5, sd = 1)\n"
        "node Y[0..2] | X = M @ X"
    )
    for method in ("exact", "ancestral"):
        answer = pgmdsl.parse(text).query("Y", method=method, seed=0)
        assert_moments(answer, {"Y[0]": (0, 0), "Y[1]": (15, 5**0.5), "Y[2]": (0, 0)})


@pytest.mark.parametrize("options", [{}, {"samples": 1000}, {"method": "importance"}])
@pytest.mark.parametrize(
    ("extra_text", "log_z_offset"),
    [
        ("node B[0..9] | X : bernoulli(sigmoid(X))\nnode C | B[0] : table [0.5, 0.5, 0.1, 0.9]", 0),
        ("node G | X : gamma(2, rate = exp(X))", 0),
        ("energy 3", -3),
        ("factor f() : table [0.5]", np.log(0.5)),
        ("var K {0..2}", np.log(3)),
    ],
)
def test_log_z_includes_constants_and_excludes_barren_nodes(extra_text, log_z_offset, options):
    text = (
        f"node X : normal(0, sd = 1)\nnode Y | X : normal(X, sd = 1)\nevidence Y = 1\n{extra_text}"
    )
    answer = pgmdsl.parse(text).query("X", seed=0, **options)
    if answer.log_z is not None or "samples" not in options:
        error = compute_z_limit(1) / answer.ess**0.5 * ("method" in options) + 1e-12
        assert answer.log_z == pytest.approx(
            stats.norm.logpdf(1, 0, 2**0.5) + log_z_offset, abs=error
        )


def test_impossible_state_may_have_an_improper_density():
    text = "var z {0, 1}\nvar x : real\nenergy if z == 0 then inf else x^2 / 2"
    answer = pgmdsl.parse(text).query("x", "z", "P(x < inf)")
    assert (answer["x"].sd, answer["z"][1], answer.events["x < inf"][0]) == pytest.approx((1, 1, 1))
    with pytest.raises(pgmdsl.ImpossibleEvidence):
        pgmdsl.parse("var x : real\nenergy x^2\nenergy inf").query()


def test_tail_probability_keeps_its_precision():
    model = pgmdsl.parse("node X : normal(0, sd = 1)")
    assert model.query("P(X > 20)").probability == pytest.approx(
        stats.norm.sf(20), rel=1e-10, abs=0
    )
    assert model.query("P(X < -3 or not X < 3)").probability == pytest.approx(2 * stats.norm.sf(3))


def test_intervention_differs_from_observation():
    model = pgmdsl.load(SENSOR)
    answer = model.query("X", "Y", do={"Y": 6})
    assert (answer["X"].mean, answer["X"].sd, answer["Y"].mean, answer["Y"].sd) == pytest.approx(
        (1, 2, 6, 0)
    )
    assert model.query("Z", do={"X": 2})["Z"]["low"] == pytest.approx(1)


def test_observed_gaussian_leaves_reduce_to_a_discrete_model():
    text = """
    const mean = [0, 2]
    node S[0] : table [0.5, 0.5]
    for t in 1..2 { node S[t] | S[t-1] : table [[0.9, 0.1], [0.2, 0.8]] }
    node Y[0..2] | S : normal(mean[S], sd = 1)
    evidence Y = [0.1, 2.5, 1.9]
    """
    transition, likelihoods = (
        np.array([[0.9, 0.1], [0.2, 0.8]]),
        stats.norm([0, 2]).pdf([[0.1], [2.5], [1.9]]),
    )
    joint = np.einsum(
        "a,ab,b,bc,c->abc",
        likelihoods[0] / 2,
        transition,
        likelihoods[1],
        transition,
        likelihoods[2],
    )
    model = pgmdsl.parse(text)
    for method in ("exact", "importance", "gibbs"):
        expected = {"S[0]": {1: joint[1].sum() / joint.sum()}}
        assert_marginals(model.query(method=method, seed=0), expected)
    mode = model.map()
    assert tuple(mode["S"]) == np.unravel_index(joint.argmax(), joint.shape)
    assert (mode.probability, mode.log_z) == pytest.approx(
        (joint.max() / joint.sum(), np.log(joint.sum()))
    )


def test_gaussian_bernoulli_rbm():
    W = np.random.default_rng(0).normal(size=(12, 9)) / 4
    text = (
        "data W\nvar v[12] : real\nvar h[9] {0, 1}\nenergy sum(v^2) / 2 - v @ W @ h + 0.4 * sum(h)"
    )
    h = np.array(list(product((0, 1), repeat=9)))
    weights = np.exp(((h @ W.T) ** 2).sum(axis=1) / 2 - 0.4 * h.sum(axis=1))
    weights, component_means = weights / weights.sum(), h @ W[0]
    moments = (
        weights @ component_means,
        (1 + weights @ (component_means - weights @ component_means) ** 2) ** 0.5,
    )
    for method in ("exact", "gibbs"):
        answer = pgmdsl.parse(text, {"W": W}).query(method=method, seed=0)
        assert_moments(answer, {"v[0]": moments})
        assert_marginals(answer, {"h[3]": {1: weights @ h[:, 3]}})


def test_large_gaussian_mrf_is_solved_sparsely():
    """On a ring every variance is the mean of the reciprocal eigenvalues."""
    n = 100_000
    ring = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    precision = 2.1 * sparse.eye_array(n) - ring - ring.T
    sd = np.mean(1 / (2.1 - 2 * np.cos(2 * np.pi * np.arange(n) / n))) ** 0.5
    loop = f"for i in 0..{n - 1} {{ energy ((x[i] - x[(i+1) % {n}])^2 + 0.1 * x[i]^2) / 2 - x[i] }}"
    for text, data in ((loop, None), ("data Q\nenergy x @ Q @ x / 2 - sum(x)", {"Q": precision})):
        answer = pgmdsl.parse(f"var x[{n}] : real\n{text}", data).query(
            memory="50MB", method="exact"
        )
        assert np.abs(answer["x"].mean - 10).max() < 1e-9
        assert np.abs(answer["x"].sd - sd).max() < 1e-9


def test_gaussian_mrf_over_the_memory_limit_is_sampled():
    text = (
        "var x[6, 6] : real\n"
        "for i in 0..5, j in 0..5 { energy (x[i, j] - x[(i+1) % 6, j])^2 + (x[i, j] - x[i, (j+1) "
        "% 6])^2 + (x[i, j] - i)^2 / 9 }"
    )
    model = pgmdsl.parse(text)
    exact, sampled = model.query(), model.query(memory="1kB", seed=0)
    assert sampled.method == "gibbs"
    assert_moments(sampled, {name: (moments.mean, moments.sd) for name, moments in exact.items()})
    with pytest.raises(pgmdsl.OptionError, match="factorising the Gaussian needs"):
        model.query(memory="1kB", method="exact")


@pytest.mark.parametrize(
    "options", [{}, {"method": "gibbs"}, {"method": "mala"}, {"memory": "1kB"}]
)
@pytest.mark.parametrize(
    ("energy", "names"),
    [
        ("x^2 + y^2 + 3 * x * y + sum(z^2)", "x, y,"),
        ("(x - y)^2 + sum(z^2)", "x, y,"),
        ("x^2 - y^2 + sum(z^2)", "of y,"),
        ("x^2 + y + sum(z^2)", "of y,"),
        ("x^2 + y^2 + sum((z[1..39] - z[0..38])^2)", r"of z\[0\], z\[1\]"),
    ],
)
def test_improper_energy_error_names_its_variables(energy, names, options):
    model = pgmdsl.parse(f"var x, y, z[40] : real\nenergy {energy}")
    with pytest.raises(pgmdsl.ModelError, match=f"cannot be normalised.*{names}"):
        model.query(**options)
    with pytest.raises(pgmdsl.ModelError, match="cannot be normalised"):
        model.check()


def test_evidence_makes_an_intrinsic_mrf_proper():
    model = pgmdsl.parse("var x[5] : real\nenergy sum((x[1..4] - x[0..3])^2) / 2")
    assert model.query("x[4] | x[0] = 1")["x[4]"].sd == pytest.approx(2)


NETWORK = {
    "nodes": ["2", "wind speed"],
    "arcs": [["wind speed", "2"]],
    "cpds": {
        "2": {
            "coefficients": {"(Intercept)": [1], "wind speed": [-2.0]},
            "variance": [9],
            "parents": ["wind speed"],
        },
        "wind speed": {"coefficients": {"(Intercept)": [0.5]}, "variance": [4.0], "parents": []},
    },
}


def test_pgmpy_json_is_loaded(tmp_path):
    (path := tmp_path / "net.json").write_text("\ufeff" + json.dumps(NETWORK, indent=1), "utf-8")
    answer = pgmdsl.load(path).query()
    assert list(answer) == ["2", "wind speed"]
    assert (answer["2"].mean, answer["2"].sd) == pytest.approx((0, 5))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[9]", "[-9]", r"net.json:1:\d+: error: the variance must be positive"),
        ("[9]", "[9, 1]", "the variance of 2 must be one number"),
        ("[-2.0]", "[NaN]", "the coefficient of 2 must be one number"),
        ('[["wind speed", "2"]]', "[]", "the parents, arcs and coefficients of 2 disagree"),
        ('"wind speed"], "arcs"', '"wind speed", "x"], "arcs"', "the node x has no cpd"),
        ('"cpds"', '"tables"', "is no Gaussian network"),
        ('"variance": [9]', '"variance": [9], "variance": [1]', "variance is given twice"),
        ("}}}", "}}", "invalid JSON"),
    ],
)
def test_invalid_gaussian_json_is_rejected(tmp_path, old, new, message):
    text = json.dumps(NETWORK).replace("[]}}}", "[] }}}")
    assert old in text
    (path := tmp_path / "net.json").write_text(text.replace(old, new))
    with pytest.raises(pgmdsl.ModelError, match=message):
        pgmdsl.load(path)
