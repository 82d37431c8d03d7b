"""Fitting, against counts, least squares and EM by enumeration."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from enumerator import make_random_model
from helpers import ASIA, FIVE_PRIOR, ROOT, add_missing_values, needs_corpus

import pgmdsl
from pgmdsl import ModelError, ModelNote, NotConverged, OptionError
from pgmdsl.io.network import extract_cpds

FIVE = pgmdsl.parse(FIVE_PRIOR)


def get_cpds(model):
    return {model.variables[node.child]: node for node in extract_cpds(model._definition)}


def compute_log_likelihood(model, frame):
    return model.predict(frame, log_likelihood=True)["log_likelihood"].sum()


@pytest.mark.parametrize(("prior", "confidence"), [(0, 0), (1, 0), (0.5, 10)])
@pytest.mark.parametrize("row_count", [7, 500])
def test_cpts_are_estimated_from_counts(row_count, prior, confidence):
    toy, rng = make_random_model(row_count, "prior", zero_fraction=0.3), np.random.default_rng(0)
    # some have probability 0 under the initial CPTs
    codes = rng.integers(toy.sizes, size=(row_count, 6))
    frame = pl.DataFrame(codes, toy.names)
    fitted = pgmdsl.parse(toy.to_pgm()).fit(frame, prior=prior, confidence=confidence)
    for scope, initial_table in toy.nodes:
        counts = prior + confidence * initial_table
        np.add.at(counts, tuple(codes[:, scope].T), 1)
        counts += counts.sum(axis=-1, keepdims=True) == 0  # unobserved parent configurations
        table = get_cpds(fitted)[f"X{scope[-1]}"].table
        assert table == pytest.approx(counts / counts.sum(axis=-1, keepdims=True), abs=1e-14)
    assert (fitted.report.rows, fitted.report.iterations, fitted.report.converged) == (
        row_count,
        0,
        True,
    )
    assert fitted.report.log_likelihood == pytest.approx(compute_log_likelihood(fitted, frame))


def run_em_step(toy, cells, prior):
    """Run one EM step. A row contributes to a node if it observes the node or a descendant."""
    joint, states = toy.compute_joint(), np.indices(toy.sizes)
    counts = [np.full(table.shape, float(prior)) for _, table in toy.nodes]
    for row in cells:
        relevant_ids = set(np.flatnonzero(~np.isnan(row)))
        weights = joint * np.all(
            [np.ones(toy.sizes), *(states[v] == row[v] for v in relevant_ids)], axis=0
        )
        for (scope, _), node_counts in reversed(list(zip(toy.nodes, counts, strict=True))):
            if scope[-1] in relevant_ids:
                node_counts += np.einsum(weights, range(6), scope) / weights.sum()
                relevant_ids |= set(scope)
    toy.nodes = [
        (s, c / c.sum(axis=-1, keepdims=True)) for (s, _), c in zip(toy.nodes, counts, strict=True)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("row_count", [25, 120])
def test_em_steps_match_enumeration(seed, row_count):
    toy = make_random_model(seed, "prior")
    model = pgmdsl.parse(toy.to_pgm())
    frame = add_missing_values(model.sample(row_count, seed=seed).to_pandas().astype(float), 0.3)
    hidden = [f"X{toy.nodes[0][0][-1]}"] * (seed % 2)
    fitted = model.fit(frame, iterations=3, prior=0.5, hide=hidden)
    frame[hidden] = np.nan
    for _ in range(3):
        run_em_step(toy, frame.to_numpy(), 0.5)
    for scope, table in toy.nodes:
        assert get_cpds(fitted)[f"X{scope[-1]}"].table == pytest.approx(table, abs=1e-12)
    assert fitted.report.iterations == 3
    assert fitted.report.log_likelihood == pytest.approx(compute_log_likelihood(fitted, frame))


def test_accelerated_em_reaches_the_same_optimum_in_fewer_iterations(monkeypatch):
    frame = add_missing_values(FIVE.sample(3000, seed=0).to_pandas(), 0.6)
    unaccelerated = FIVE.fit(frame, iterations=300)
    monkeypatch.setattr("pgmdsl.io.cases.case_source.BATCH_CELLS", 5000)
    monkeypatch.setattr("pgmdsl.learning.case_spool._MAX_MEMORY_BYTES", 100)
    fitted = FIVE.fit(frame, tol=1e-14)
    assert fitted.report.iterations < 100
    for name, node in get_cpds(unaccelerated).items():
        assert get_cpds(fitted)[name].table == pytest.approx(node.table, abs=1e-5)


def test_latent_class_is_recovered_from_uniform_cpts():
    true_model = pgmdsl.parse(
        "node H : bernoulli(0.3)\nnode X[0..4] | H : bernoulli(0.1 + 0.75 * H)"
    )
    uniform_model = pgmdsl.parse("node H : bernoulli(0.5)\nnode X[0..4] | H : bernoulli(0.5)")
    frame = true_model.sample(20_000, "X", seed=0).to_pandas()
    fitted = uniform_model.fit(frame, prior=0)
    assert fitted.report.log_likelihood > compute_log_likelihood(true_model, frame)
    assert sorted(get_cpds(fitted)["H"].table) == pytest.approx([0.3, 0.7], abs=0.02)
    assert sorted(get_cpds(fitted)["X[3]"].table[:, 1]) == pytest.approx([0.1, 0.85], abs=0.03)
    assert uniform_model.fit(frame, prior=0, threads=1).report == fitted.report


def test_tied_nodes_pool_their_counts(tmp_path):
    model = pgmdsl.parse("""
        node X[0] : table [0.5, 0.5]
        for t in 1..2 { node X[t] | X[t-1] : table [[0.5, 0.5], [0.5, 0.5]] }
    """)
    frame = pd.DataFrame([[0, 0, 1], [0, 1, 1]], columns=model.variables)
    assert get_cpds(model.fit(frame, prior=0))["X[2]"].table[:, 1].tolist() == [1, 1]
    model.fit(frame, prior=0, tie=True).save(tmp_path / "tied.pgm")
    for name in ("X[1]", "X[2]"):
        table = get_cpds(pgmdsl.load(tmp_path / "tied.pgm"))[name].table
        assert table[:, 1] == pytest.approx([2 / 3, 1])


def test_unfitted_nodes_are_preserved_and_reported():
    model = pgmdsl.load(ROOT / "examples" / "fever.pgm")
    frame = pd.DataFrame({"Flu": [1, 1, 0, 0], "Cold": 0, "Fever": 1, "Ill": [1, 1, 0, 1]})
    with pytest.warns(ModelNote) as notes:
        fitted = model.fit(frame, prior=0, fixed="Cold")
    text = " ".join(str(note.message) for note in notes)
    assert "neither tables nor linear Gaussians: Fever, Tired" in text
    assert "1 row cannot occur" in text
    assert (fitted.report.nodes, fitted.report.rows) == (("Flu",), 3)
    assert get_cpds(fitted)["Flu"].table == pytest.approx([1 / 3, 2 / 3])
    for name in ("Cold", "Fever", "Ill", "Tired"):
        assert (get_cpds(fitted)[name].table == get_cpds(model)[name].table).all()
    assert fitted.queries == model.queries
    with pytest.warns(ModelNote, match="no data on them: C, D, E"):
        partially_fitted = FIVE.fit(pd.DataFrame({"A": [1], "B": [0], "D": [None]}))
    assert (get_cpds(partially_fitted)["D"].table == get_cpds(FIVE)["D"].table).all()


@pytest.mark.parametrize("distribution", ["= A", ": noisy_or(A = 1, B = 0)"])
@pytest.mark.filterwarnings("ignore::pgmdsl.ModelNote")
def test_unused_parent_keeps_its_cpt(distribution):
    text = f"node B : bernoulli(.3)\nnode A : bernoulli(.5)\nnode C | A, B {distribution}\n"
    model, x = pgmdsl.parse(text + "node D | C : bernoulli(.5)"), [0] * 90 + [1] * 10
    cpds = get_cpds(model.fit(pd.DataFrame({"A": x, "C": x, "D": x})))
    assert cpds["B"].table == pytest.approx([0.7, 0.3])
    assert cpds["A"].table == pytest.approx([91 / 102, 11 / 102])
    assert cpds["D"].table[0] == pytest.approx([91 / 92, 1 / 92])


def test_unidentified_parameters_keep_their_values_by_default():
    model = pgmdsl.parse("""
        node Rare : bernoulli(0.01)
        node Sign | Rare : table [[0.9, 0.1], [0.2, 0.8]]
        node Copy | Sign : table [[1, 0], [0, 1]]
    """)
    signs = [1] * 107 + [0] * 893  # the frequency that the model predicts
    fitted = get_cpds(model.fit(pd.DataFrame({"Sign": signs, "Copy": signs})))
    for name, node in get_cpds(model).items():
        assert fitted[name].table == pytest.approx(node.table, abs=1e-4)


REGRESSION = """
node S {a, b, never} : categorical([0.5, 0.5, 0])
node X : normal(mean = 1, sd = 2)
node W | X : normal(mean = X, sd = 1)
node Y | S, X, W : normal(mean = if S == a then 3 * X - W else 5 + W, sd = 0.5)
"""


@pytest.mark.parametrize("offset", [0, 1e9])
def test_linear_gaussians_match_least_squares(offset):
    model = pgmdsl.parse(REGRESSION)
    frame = model.sample(400, seed=0).to_pandas()
    fitted = model.fit(frame.assign(Y=frame["Y"] + offset))
    y = get_cpds(fitted)["Y"]
    for k, subset in enumerate([frame[frame["S"] == "a"], frame[frame["S"] == "b"], frame]):
        design = np.column_stack([np.ones(len(subset)), subset["X"], subset["W"]])
        expected, residual_sums, *_ = np.linalg.lstsq(design, subset["Y"])
        actual = [y.intercepts[k] - offset, *y.slopes[k], y.variances[k]]
        assert actual == pytest.approx([*expected, residual_sums[0] / len(subset)], abs=1e-6)
    shifted = frame.assign(Y=frame["Y"] + offset)
    assert fitted.report.log_likelihood == pytest.approx(
        compute_log_likelihood(fitted, shifted), rel=1e-6
    )


def test_column_with_leading_missing_values_keeps_its_precision(monkeypatch):
    monkeypatch.setattr("pgmdsl.io.cases.case_source.BATCH_CELLS", 100)
    y = np.append(np.full(500, np.nan), np.random.default_rng(0).normal(1.7e9, 1, 500))
    fitted = pgmdsl.parse("node Y : normal(mean = 0, sd = 1)").fit(pd.DataFrame({"Y": y}), tol=0)
    assert get_cpds(fitted)["Y"].variances == pytest.approx(np.nanvar(y), rel=1e-4)


def test_gaussians_with_missing_values_reach_the_analytic_maximum():
    """X is always observed, so all rows determine X, and the complete rows determine Y."""
    model = pgmdsl.parse("node Y : normal(mean = 0, sd = 1)\nnode X | Y : normal(mean = 0, sd = 1)")
    rng = np.random.default_rng(0)
    x = rng.normal(50, 4, 300)
    y = 2 * x + rng.normal(0, 3, 300)
    is_observed = x < 53
    fitted = model.fit(pd.DataFrame({"X": x, "Y": np.where(is_observed, y, np.nan)}), tol=1e-14)
    (slope, intercept), residual_sums, *_ = np.polyfit(x[is_observed], y[is_observed], 1, full=True)
    variance = slope**2 * x.var() + residual_sums[0] / is_observed.sum()
    cpd = get_cpds(fitted)["Y"]
    expected = [intercept + slope * x.mean(), variance]
    assert [cpd.intercepts, cpd.variances] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mean", ["0", "Z"])
def test_gaussian_mixture_is_recovered(mean):
    model = pgmdsl.parse(f"node Z : bernoulli(0.5)\nnode X | Z : normal(mean = {mean}, sd = 1)")
    rng = np.random.default_rng(0)
    low, high = rng.normal(1000, 5, 300), rng.normal(1100, 10, 700)
    x = get_cpds(model.fit(pl.DataFrame({"X": np.append(low, high)})))["X"]
    assert sorted(x.intercepts) == pytest.approx([low.mean(), high.mean()])
    assert sorted(x.variances) == pytest.approx([low.var(), high.var()])


def test_constant_and_collinear_columns_give_no_nan():
    frame = pd.DataFrame({"S": "a", "X": [1.0, 2, 3, 4, 5], "Y": [2.0, 1, 4, 3, 7]})
    with pytest.warns(ModelNote, match="zero variance .*: W"):
        fitted = pgmdsl.parse(REGRESSION).fit(frame.assign(W=frame["X"]))
    assert get_cpds(fitted)["Y"].slopes[0] == pytest.approx([0.6, 0.6])


def test_non_gaussian_nodes_must_be_observed():
    model = pgmdsl.parse(
        "node R : gamma(shape = 2, rate = 1)\nnode X | R : normal(mean = R, sd = 1)"
    )
    frame = pd.DataFrame({"R": [1.0, 2, 3, 4], "X": [2.0, 5, 5, 8]})
    with pytest.warns(ModelNote, match="neither tables nor linear Gaussians: R"):
        fitted = model.fit(frame)
    assert get_cpds(fitted)["X"].slopes == pytest.approx([1.8])
    assert fitted.report.log_likelihood is None
    with pytest.raises(ModelError, match="fit needs R in every row, and the frame, row 1 lacks it"):
        model.fit(frame.assign(R=[1, None, 3, 4]))


@pytest.mark.parametrize(
    "options", [{"prior": -1}, {"prior": math.nan}, {"iterations": 0}, {"hide": "F"}, {"time": 0}]
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(OptionError):
        FIVE.fit(pd.DataFrame({"A": [1]}), **options)


def test_unsupported_model_empty_data_and_timeout_are_errors():
    with pytest.raises(OptionError, match="needs a Bayesian network"):
        pgmdsl.load(ROOT / "examples" / "mrf.pgm").fit(pd.DataFrame({"A": [1]}))
    with pytest.raises(ModelError, match="no filled cell"):
        FIVE.fit(pd.DataFrame({"A": []}))
    frame = add_missing_values(FIVE.sample(300, seed=0).to_pandas(), 0.6)
    with pytest.raises(NotConverged, match="had not converged") as error:
        FIVE.fit(frame, time=1e-6)
    assert not error.value.result.report.converged


def test_states_keep_their_order_through_sample_fit_save_and_load(pgm, tmp_path):
    model, cases, fitted = (tmp_path / name for name in ("m.pgm", "c.parquet", "f.pgm"))
    model.write_text("node T {warm, cold, mild} : table [0.7, 0.2, 0.1]\nquery T")
    assert pgm("sample", model, "-n", 100_000, "--seed", 0, "-o", cases)[0] == 0
    status, _, err = pgm("fit", model, cases, "-o", fitted)
    assert (status, err.partition(", log")[0]) == (0, "fitted 1 node to 100,000 rows")
    assert pgm("fit", model, cases)[1] == fitted.read_text()
    actual = pgmdsl.load(fitted).query()["T"]
    assert list(actual) == ["warm", "cold", "mild"]
    assert list(actual.values()) == pytest.approx([0.7, 0.2, 0.1], abs=0.008)


@needs_corpus
def test_published_network_is_recovered_from_incomplete_rows():
    model = pgmdsl.load(ASIA)
    frame = add_missing_values(model.sample(200_000, seed=0).to_pandas(), 0.2)
    fitted = model.fit(frame, prior=0)
    # Twice the log-likelihood gain is chi-squared with at most 18 degrees of freedom.
    assert 0 < fitted.report.log_likelihood - compute_log_likelihood(model, frame) < 31


@pytest.mark.parametrize("fixed", [(), "Y[0]", "Y[1]"])
def test_tied_gaussians_pool_the_rows_of_unfixed_nodes(fixed):
    model = pgmdsl.parse("""
        for t in 0..2 {
          node Z[t] : table [0.5, 0.5]
          node X[t] : normal(mean = 10 * t, sd = 1)
          node Y[t] | Z[t], X[t] : normal(mean = X[t] + 3 * Z[t], sd = 1)
        }
    """)
    frame = model.sample(200, seed=0).to_pandas()
    frame["Y[0]"] += 5
    steps = [t for t in range(3) if f"Y[{t}]" != fixed]
    z, x, y = (np.concatenate([frame[f"{name}[{t}]"] for t in steps]) for name in "ZXY")
    fitted = model.fit(frame, tie=True, fixed=fixed)
    node = get_cpds(fitted)["Y[2]"]
    for k in (0, 1):
        actual = node.slopes[k, 0], node.intercepts[k]
        assert actual == pytest.approx(np.polyfit(x[z == k], y[z == k], 1))
    assert fitted.report.log_likelihood == pytest.approx(compute_log_likelihood(fitted, frame))


def test_value_whose_square_overflows_is_reported():
    with pytest.raises(ModelError, match=r"row 1: X is -1e\+200, and fit takes at most"):
        pgmdsl.parse("node X : normal(0, sd = 1)").fit(pd.DataFrame({"X": [3, -1e200, 5]}))


def test_unobserved_tied_steps_get_the_shared_table():
    model = pgmdsl.parse("""
        node X[0] : table [.5, .5]
        for t in 1..2 { node X[t] | X[t-1] : table [.5, .5, .5, .5] }
    """)
    cases = pd.DataFrame([(0, 0), (1, 1)] * 99 + [(0, 1), (1, 0)], columns=["X[0]", "X[1]"])
    fitted = model.fit(cases, tie=True, prior=0)
    assert fitted.query("X[2]", evidence={"X[1]": 0})["X[2]"]["0"] == pytest.approx(0.99)


def test_unobserved_tied_steps_get_the_shared_regression():
    model = pgmdsl.parse("""
        node X[0] : normal(0, sd = 1)
        for t in 1..2 { node X[t] | X[t-1] : normal(X[t-1], sd = 1) }
    """)
    cases = pd.DataFrame({"X[0]": [0, 0, 1, 1], "X[1]": [-1, 1, 2, 4]})
    actual = model.fit(cases, tie=True).query("X[2]", evidence={"X[1]": 2})["X[2]"]
    assert (actual.mean, actual.sd) == pytest.approx((6, 1))
