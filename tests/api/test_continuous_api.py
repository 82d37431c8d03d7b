"""Continuous variables through the commands and the Python API."""

import csv
import io
import json
import random
import warnings

import numpy as np
import pytest
from helpers import ROOT, corrupt_text

import pgmdsl
from pgmdsl.kernels import kernel_cache

SENSOR, WELL, MIXTURE = (
    ROOT / "examples" / f"{name}.pgm" for name in ("sensor", "double_well", "mixture")
)


def test_query_prints_moments_quantiles_and_events(pgm):
    status, out, _ = pgm("query", SENSOR)
    assert status == 0
    assert out.splitlines()[:3] == [
        "p(X | Y=6)",
        "  mean 0.8108467   sd 0.7659595",
        "  2.5% 0.0369896   50% 0.4250318   97.5% 2.2183764",
    ]
    assert "P(X > 2 | Y=6)\n  0.138128" in out
    assert "mean 1.9931034 " in pgm("query", SENSOR, "X", "-e", "Z=low")[1]


def test_query_prints_moments_as_json(pgm, tmp_path):
    (evidence_file := tmp_path / "seen.json").write_text('{"Y": -1.5e0}')
    arguments = "X", "Z", "P(X > 2)", "--evidence-file", evidence_file, "--method", "mala", "--json"
    result = json.loads(pgm("query", SENSOR, *arguments)[1])
    assert (result["method"], result["converged"], result["evidence"]) == (
        "mala",
        True,
        {"Y": "-1.5"},
    )
    assert (list(result["marginals"]), list(result["moments"])) == (["Z"], ["X"])
    moments, exact = result["moments"]["X"], pgmdsl.load(SENSOR).query("X | Y = -1.5")["X"]
    assert 0 < moments["stderr"] < 0.003 * moments["sd"]
    assert moments["mean"] == pytest.approx(exact.mean, abs=6 * moments["stderr"])
    assert moments["quantiles"]["0.25"] == pytest.approx(
        exact.quantile(0.25), abs=6 * moments["quantile_stderr"]["0.25"]
    )
    assert [event["event"] for event in result["events"]] == ["X > 2"]


def test_saved_draws_read_back_equal(pgm, tmp_path):
    draws = pgmdsl.load(SENSOR).sample(1000, seed=3)
    header, *rows = csv.reader(io.StringIO(pgm("sample", SENSOR, "-n", 1000, "--seed", 3)[1]))
    z, x, y = zip(*rows, strict=True)
    assert (header, list(z), set(y)) == (["Z", "X", "Y"], draws["Z"].tolist(), {"6.0"})
    assert list(map(float, x)) == draws["X"].tolist()
    draws.save(tmp_path / "draws.npz")
    assert (np.load(tmp_path / "draws.npz")["X"] == draws["X"]).all()
    assert draws.to_pandas().dtypes.astype(str).tolist() == ["category", "float64", "float64"]
    with pytest.raises(pgmdsl.OptionError, match="continuous"):
        draws.codes("X")


def test_arrays_with_missing_values_and_undeclared_elements():
    model = pgmdsl.parse("node x[1..3] : normal([1, 2, 3], sd = 2)")
    answer = model.query("x", evidence={"x[1..3]": [None, -1, np.nan]})
    np.testing.assert_allclose(answer["x"].mean, [np.nan, 1, -1, 3])
    np.testing.assert_allclose(answer["x"].sd, [np.nan, 2, 0, 2])
    np.testing.assert_allclose(answer["x"].quantiles[0.5], answer["x"].mean)
    assert (answer["x[2]"].mean, answer.stderr["x[2]"].mean, model.states("x")) == (-1, 0, ())
    draws = model.sample(5, evidence={"x[2]": "-1"})["x[1..3]"]
    assert (draws.shape, set(draws[:, 1])) == ((5, 3), {-1})


@pytest.mark.parametrize(
    ("path", "options"),
    [
        (SENSOR, {}),
        (SENSOR, {"method": "importance"}),
        (WELL, {}),
        (MIXTURE, {}),
        (WELL, {"chains": 100, "warmup": 50, "samples": 9999, "thin": 3}),
    ],
)
def test_seeded_result_is_independent_of_the_thread_count(path, options):
    results = []
    for thread_count in (1, 3):
        model, call_options = pgmdsl.load(path), options | {"seed": 5, "threads": thread_count}
        draws = model.sample(40_001, **call_options)
        results.append(
            (
                [draws[name].tolist() for name in draws],
                model.query(tol=0.02, **call_options).to_dict(),
            )
        )
        assert len(draws) == 40_001
    assert results[0] == results[1]


def test_new_parameters_and_evidence_compile_nothing():
    text = (
        "data c\nnode p : beta(2, 2)\nnode A | p : bernoulli(p)\n"
        "node B | A : table [[0.9, 0.1], [0.2, 0.8]]\n"
    )
    text += (
        "node x | A : normal(c * A, sd = 1)\nnode y | x : gamma(2, rate = exp(x))\n"
        "node C | x = x > 0"
    )
    sampler = pgmdsl.parse(text, {"c": 2}).compile(tol=0.05)
    loaded_kernels = set(kernel_cache._kernels)
    for evidence in ({}, {"y": 1}, {"y": 500, "B": 1}, {"x": 3}, {"C": 0, "p": 0.5}):
        sampler.query(evidence=evidence)
        sampler.sample(100, evidence=evidence)
        pgmdsl.parse(text, {"c": -1.5}).query(evidence=evidence, tol=0.05, method="mala")
    assert set(kernel_cache._kernels) == loaded_kernels


def test_explain_lists_the_update_of_each_variable(pgm):
    plan = pgm("explain", MIXTURE, "mu", "tau")[1]
    for line in (
        "each state: Z[0], ",
        "normal full conditional: mu[0], mu[1]",
        "gamma full conditional: tau",
        "beta full conditional: share",
    ):
        assert line in plan
    assert "MALA, all together: x[0], x[1]" in pgm("explain", WELL)[1]
    assert "on a logit scale: share" in pgm("explain", MIXTURE, "--method", "mala")[1]
    assert "solved for each state of: Z" in pgm("explain", SENSOR)[1]


def test_generated_source_has_the_gradient_and_no_variable_names():
    source = pgmdsl.parse('var "__import__(x)" : real\nenergy cosh("__import__(x)")').explain(
        show="kernel"
    )
    compile(source, "kernel", "exec")
    assert "f.sinh(" in source
    assert "__import__" not in source


def test_conditions_on_discrete_variables_and_in_loops():
    text = (
        "node A : table [0.2, 0.3, 0.5]\nnode B : table [0.6, 0.4]\n"
        "for k in -1..0 { query P(A + B > 2 + k) }"
    )
    model = pgmdsl.parse(text)
    assert model.queries == ("A + B > 2 + (-1)", "A + B > 2 + 0")
    assert [model.query(query).probability for query in model.queries] == pytest.approx([0.62, 0.2])


def test_rounding_does_not_decide_a_condition_on_discrete_variables():
    text = (
        "node A : bernoulli(0.5)\nnode B : bernoulli(0.5)\n"
        "node x | A, B : normal(0.1 * A + 0.2 * B - 0.3 == 0, sd = 1)"
    )
    answer = pgmdsl.parse(text).query("x", "P(0.1 * A + 0.2 * B - 0.3 > 0)")
    assert (answer["x"].mean, *answer.events.values()) == (pytest.approx(0.25), (0, 0))


def test_keyword_names_in_queries_are_not_parsed_as_expressions():
    model = pgmdsl.parse(
        'node not {u, v} : table [0.2, 0.8]\nvar s[2, 2] {0, 1}\nquery P("not" = u)'
    )
    for query in (*model.queries, "P(not = u)"):
        assert model.query(query).probability == pytest.approx(0.2)
    for query in ("s[0][1]", "(s)[0]", "sum(s)[0]"):
        with pytest.raises(pgmdsl.ModelError, match="only a name can have subscripts"):
            model.query(query)


@pytest.mark.parametrize(
    ("path", "arguments", "message"),
    [
        (SENSOR, ["query", "--method", "rejection"], "a draw of Y never equals its observed value"),
        (SENSOR, ["sample", "--method", "ancestral"], "evidence or energies bear on Z, X"),
        (SENSOR, ["query", "-e", "Y=six"], "Y is continuous, and six is not a number"),
        (SENSOR, ["query", "-e", "Y=inf"], "inf is not a number"),
        (SENSOR, ["query", "P(X = 2)"], "it has no states to ask for"),
        (SENSOR, ["query", "P(0 < X < 1)"], "join two comparisons with and"),
        (SENSOR, ["map"], "not values of X"),
        (SENSOR, ["explain", "--show", "mrf"], "this model is continuous"),
        (MIXTURE, ["query", "-e", "tau=-1"], "tau=-1 is outside its support: it must be above 0"),
        (MIXTURE, ["query", "--method", "exact"], "tau is not Gaussian"),
        (WELL, ["query", "--method", "importance"], "x[0], x[1] has no distribution of its own"),
        (
            WELL,
            ["query", "-e", "x[1]=0", "--method", "gibbs"],
            "no normal, gamma or beta full conditional for x[0]",
        ),
        (
            ROOT / "examples" / "five.pgm",
            ["query", "--method", "mala"],
            "mala moves continuous variables",
        ),
    ],
)
def test_invalid_request_reports_its_cause(pgm, path, arguments, message):
    status, out, err = pgm(arguments[0], path, *arguments[1:])
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "node Y | X : normal(0, sd = X)",
            "2:29: error: the sd must be positive, but is -.*, where X=-",
        ),
        ("node Y | X : normal(0, sd = X)\nevidence X = -1", "2:29: .* but is -1, where X=-1\n"),
        ("node Y | X : normal(0, sd = X)\nevidence Y = 1", "2:29: error: the sd must be positive"),
        (
            "node Y | X = log(X)\nevidence X = -1",
            r"2:14: error: this has no value \(NaN\), where X=-1",
        ),
        ("node Y | X : bernoulli(X)", "2:14: error: a probability must lie between 0 and 1"),
        (
            "node Z : table 1/2 1/2\nnode Y | Z : normal(0, variance = 1 - 2 * Z)",
            "3:35: .* but is -1, where Z=1",
        ),
        (
            "node V[0..1] | X : mvnormal(0, covariance = [[1, X], [X, 1]])",
            r"covariance of V\[0\], V\[1\] must be",
        ),
    ],
)
def test_out_of_range_parameter_error_gives_its_line(text, message):
    model = pgmdsl.parse(f"node X : normal(0, sd = 1)\n{text}")
    with pytest.raises(pgmdsl.ModelError, match=message):
        model.query(seed=0)


def test_evidence_outside_a_support_set_by_other_evidence():
    model = pgmdsl.parse("node T : uniform(0, 5)\nnode U | T : uniform(0, T)")
    with pytest.raises(
        pgmdsl.ImpossibleEvidence, match="U=2 is outside the support of line 2, given T=1"
    ):
        model.query(evidence={"T": 1, "U": 2})
    with pytest.raises(pgmdsl.NotConverged, match="line 2 ruled out"):
        model.query(evidence={"U": 7})


@pytest.mark.parametrize("path", [SENSOR, WELL, MIXTURE], ids=lambda path: path.stem)
def test_corrupt_models_raise_only_model_errors(path):
    rng, text, rejected_count = random.Random(0), path.read_text(), 0
    for _ in range(300):
        try:
            with warnings.catch_warnings(action="ignore", category=pgmdsl.ModelNote):
                pgmdsl.parse(corrupt_text(text, rng))
        except pgmdsl.ModelError:
            rejected_count += 1
    assert 100 < rejected_count < 300
