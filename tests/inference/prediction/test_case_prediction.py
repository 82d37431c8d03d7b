"""Scoring tables of cases, against the enumerator, dense algebra and single queries."""

import json
import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from enumerator import KINDS, make_random_model, make_spin_glass
from helpers import FIVE_PRIOR, ROOT, add_missing_values, compute_z_limit, needs_corpus
from reference_answers import CORPUS
from scipy.stats import multivariate_normal

import pgmdsl
from pgmdsl import ModelError, ModelNote, NotConverged, OptionError
from pgmdsl.compiler import cost_model
from pgmdsl.io.cases.case_reader import CaseReader
from pgmdsl.kernels import kernel_cache

SPRINKLER = ROOT / "examples" / "sprinkler.pgm"
FIVE = pgmdsl.parse(FIVE_PRIOR)
INCOMPLETE_CASES = pd.DataFrame({"D": [0, 1, None, None], "E": [1, 1, 1, None]}, index=list("wxyz"))
EXPECTED = [0.530146, 0.437956, 0.470995, 0.3]

ignore_notes = pytest.mark.filterwarnings("ignore::pgmdsl.ModelNote")


@pytest.fixture(params=["scalar", "vector"])
def row_layout(request, monkeypatch):
    """Force the plan to process rows one at a time, or in SIMD lanes."""
    monkeypatch.setattr(cost_model, "estimate_scalar_row_seconds", lambda *_: 1e-6)
    monkeypatch.setattr(
        cost_model,
        "estimate_vector_row_seconds",
        lambda *_: 1e-7 if request.param == "vector" else 1,
    )


@pytest.mark.parametrize("method", ["auto", "exact", "rejection", "importance", "gibbs"])
def test_rows_with_missing_values(method):
    actual = FIVE.predict(INCOMPLETE_CASES, "A", method=method, seed=0)
    assert list(actual.columns) == ["A=0", "A=1"]
    assert list(actual.index) == list("wxyz")
    error = 5e-7 if method in ("auto", "exact") else compute_z_limit(4) * 0.005 / 1.96
    assert actual["A=1"].tolist() == pytest.approx(EXPECTED, abs=error)


@ignore_notes
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_random_models_match_enumeration(kind, seed, row_layout):
    toy, rng = (
        make_random_model(seed, kind, zero_fraction=0.2 * (seed % 2)),
        np.random.default_rng(seed),
    )
    columns = rng.permutation(6)[: 3 + seed % 4].tolist()
    cells = {v: rng.integers(toy.sizes[v], size=70).astype(float) for v in columns}
    for v in columns[1:]:
        cells[v][rng.random(70) < 0.4] = np.nan
    frame = pd.DataFrame({f"X{v}": cells[v] for v in columns})
    model = pgmdsl.parse(toy.to_pgm())
    actual = model.predict(frame, toy.names, log_likelihood=True, best=True, status=True)

    toy = replace(toy, evidence={v: k for v, k in toy.evidence.items() if v not in columns})
    joint, states = toy.compute_joint(), np.indices(toy.sizes)
    for row, scored in actual.iterrows():
        match_masks = [states[v] == cells[v][row] for v in columns if not np.isnan(cells[v][row])]
        weights = joint * np.all(match_masks, axis=0)
        if not weights.any():
            assert (scored["status"], scored["log_likelihood"]) == ("impossible", -math.inf)
            assert scored.drop(["status", "log_likelihood"]).isna().all()
            continue
        assert scored["status"] == "exact"
        assert scored["log_likelihood"] == pytest.approx(math.log(weights.sum()), abs=1e-11)
        for v, size in enumerate(toy.sizes):
            p = np.einsum(weights, range(6), [v]) / weights.sum()
            assert [scored[f"X{v}={k}"] for k in range(size)] == pytest.approx(p, abs=1e-12)
            assert p[int(scored[f"X{v}.best"])] == pytest.approx(p.max())


def test_long_products_do_not_underflow(row_layout):
    model = pgmdsl.parse("""
        node R : bernoulli(0.5)
        node up[0..1499] | R : bernoulli(0.01 + 0.01 * R)
        node down[0..1499] | R : bernoulli(0.02 - 0.01 * R)
    """)
    names = model.variables[1:]
    actual = model.predict(pl.DataFrame(np.ones((32, 3000), int), names), "R", log_likelihood=True)
    assert actual.row(31) == pytest.approx((0.5, 0.5, 1500 * math.log(0.01 * 0.02)))


@ignore_notes
def test_gate_too_large_for_a_table():
    model = pgmdsl.parse("""
        node cause[0..59] : bernoulli(0.1)
        node Y | cause : noisy_or(cause = 0.5, leak = 0.01)
    """)
    actual = model.predict(pd.DataFrame({"Y": [1, None]}), "cause[7]", "Y")
    assert actual["cause[7]=1"].tolist() == pytest.approx([0.102264, 0.1], abs=1e-6)
    assert actual["Y=1"].tolist() == pytest.approx([1, 0.954391], abs=1e-6)


@needs_corpus
@pytest.mark.parametrize("name", ["alarm.bif", "hailfinder.bif", "pigs.bif.gz", "munin.bif.gz"])
@ignore_notes
def test_published_networks_agree_with_single_queries(name):
    model = pgmdsl.load(CORPUS / "bif" / name)
    target = model.variables[3]
    frame = add_missing_values(model.sample(300, seed=0).to_pandas().drop(columns=target), 0.2)
    actual = model.predict(frame, target, log_likelihood=True)
    for row in (0, 150, 299):
        answer = model.query(target, evidence=frame.iloc[row].dropna().to_dict(), method="exact")
        expected = [*answer[target].values(), answer.log_z]
        assert actual.iloc[row].tolist() == pytest.approx(expected, abs=1e-9)


def test_result_has_the_data_frame_type_of_the_input():
    cells = {"id": ["a", "b"], "D": [0, None], "E": [1, 1]}
    for frame in (pd.DataFrame(cells), pl.DataFrame(cells), pa.table(cells)):
        actual = FIVE.predict(frame, "A", keep="id", best=True)
        assert type(actual) is type(frame)
        assert np.asarray(actual["id"]).tolist() == ["a", "b"]
        assert np.asarray(actual["A.best"]).tolist() == [1, 0]
        assert np.asarray(actual["A=1"]) == pytest.approx([0.530146, 0.470995], abs=1e-6)
        assert FIVE.predict(frame[:0], "A", keep=True).shape == (0, 5)


def test_index_and_input_columns_are_preserved():
    index = pd.MultiIndex.from_tuples([("b", 1), ("a", 2), ("a", 2), ("c", 0)], names=["x", "y"])
    frame = INCOMPLETE_CASES.assign(when=pd.Timestamp("2020-01-01"), status=[4, 3, 2, 1]).set_axis(
        index
    )
    original = frame.copy()
    actual = FIVE.predict(frame, "A", keep=True, status=True)
    pd.testing.assert_frame_equal(actual[frame.columns], original)
    pd.testing.assert_frame_equal(frame, original)
    assert actual["status_"].tolist() == ["exact"] * 4
    assert actual["A=1"].tolist() == pytest.approx(EXPECTED, abs=1e-6)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([0, 1, None], dtype="Int8"),
        pd.Series([0.0, 1.0, np.nan], dtype="float32"),
        pd.Series([False, True, None], dtype="boolean"),
        pd.Series([0, "1", pd.NA], dtype=object),
        pd.Series(["0", " 1.0", ""]),
        pd.Series(pd.Categorical(["0", "1", None], categories=["unused", "1", "0"])),
        pl.Series([0.0, 1.0, math.nan]),
        pl.Series(["0", "1", None], dtype=pl.Categorical),
        pl.Series(["0", "1", None], dtype=pl.Enum(["1", "0"])),
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_column_dtype(column):
    library = pd if isinstance(column, pd.Series) else pl
    actual = FIVE.predict(library.DataFrame({"D": column, "E": [1, 1, 1]}), "A")
    assert list(actual["A=1"]) == pytest.approx(EXPECTED[:3], abs=1e-6)


def test_unknown_state_error_gives_the_row_and_column():
    with pytest.raises(
        pgmdsl.ModelError, match=r"row 1 \(index x\), column D: there is no state 2"
    ):
        FIVE.predict(INCOMPLETE_CASES.assign(D=[0, 2, 1, 1]), "A")


def test_named_index_is_read_and_saved(tmp_path):
    model = pgmdsl.parse("node A : bernoulli(0.5)\nnode B | A = A\nnode C : bernoulli(0.5)")
    frame = pd.DataFrame({"id": [7, 8], "B": [1, 0], "C": 0}).set_index(["id", "B"])
    actual = model.predict(frame, "A", keep=True)
    assert (list(actual), actual["A=1"].tolist()) == (["C", "A=0", "A=1"], [1, 0])
    assert actual.index.equals(frame.index)
    model.predict(frame, "A", output=tmp_path / "s.csv")
    assert pd.read_csv(tmp_path / "s.csv")["id"].tolist() == [7, 8]


@pytest.mark.parametrize("sd", [1e4, 1e9])
def test_extreme_sd_ratio_keeps_its_precision(sd):
    model = pgmdsl.parse(f"""
        node W : normal(mean = 0, sd = 1)
        node X | W : normal(mean = 5 + W, sd = {sd})
        node Y | X : normal(mean = X, sd = {1 / sd})
    """)
    actual = model.predict(pd.DataFrame({"W": [0.0, 2]}), "Y", log_likelihood=True)
    assert actual["Y.mean"].tolist() == pytest.approx([5, 7])
    assert actual["Y.sd"].tolist() == pytest.approx([sd] * 2)
    assert actual["log_likelihood"].tolist() == pytest.approx([-0.9189385, -2.9189385])


def test_error_in_one_row_gives_its_values():
    model = pgmdsl.parse("node S : normal(0, sd = 1)\nnode X | S : exponential(rate = abs(S))")
    with pytest.raises(pgmdsl.ModelError, match="in the row that has S=0"):
        model.predict(pd.DataFrame({"S": [0.0]}), "X")


def test_impossible_row_does_not_affect_other_rows():
    model = pgmdsl.load(SPRINKLER)
    frame = pl.DataFrame({"Rain": ["no", "no"], "Sprinkler": ["off", None], "Grass": ["wet"] * 2})
    with pytest.warns(ModelNote, match="1 row cannot occur .* row 0"):
        actual = model.predict(frame, log_likelihood=True)
    assert actual["status"].to_list() == ["impossible", "exact"]
    assert actual["log_likelihood"].to_list() == pytest.approx(
        [-math.inf, math.log(0.8 * 0.4 * 0.9)]
    )


def test_impossible_model_evidence_is_an_error():
    model = pgmdsl.parse(SPRINKLER.read_text() + "\nnode Other : bernoulli(0.5)")
    with pytest.raises(pgmdsl.ImpossibleEvidence, match="Grass=wet"):
        model.predict(
            pd.DataFrame({"Other": [0]}), "Rain", evidence={"Rain": "no", "Sprinkler": "off"}
        )


def test_options_apply_to_every_row_and_columns_override_the_file():
    five = pgmdsl.load(ROOT / "examples" / "five.pgm")  # which observes E=1
    assert five.predict(INCOMPLETE_CASES, "A")["A=1"].tolist() == pytest.approx(EXPECTED, abs=1e-6)
    actual = five.predict(INCOMPLETE_CASES, "A", hide="E")
    assert actual["A=1"].tolist() == pytest.approx([0.3] * 4)
    intervened = FIVE.predict(INCOMPLETE_CASES, "A", "E", hide="E", do={"C": 1})
    assert intervened[["A=1", "E=1"]].to_numpy() == pytest.approx(np.tile([0.3, 0.85], (4, 1)))
    with pytest.raises(OptionError, match="E is given both by an option and by a column"):
        FIVE.predict(INCOMPLETE_CASES, "A", evidence={"E": 0})


def test_target_with_an_input_column_emits_a_warning():
    with pytest.warns(ModelNote, match="the values of D were used as evidence"):
        actual = FIVE.predict(INCOMPLETE_CASES, "D")
    assert actual["D=1"].tolist() == pytest.approx([0, 1, 0.641618, 0.56], abs=1e-6)
    assert list(FIVE.predict(INCOMPLETE_CASES))[::2] == ["A=0", "B=0", "C=0"]


def test_rows_that_do_not_fit_in_memory_are_sampled():
    model = pgmdsl.parse(make_spin_glass(0, 5, 0.3).to_pgm())
    frame = pd.DataFrame(np.ones((3, 24)), columns=model.variables[1:])
    frame.iloc[1:, 1:] = np.nan
    exact = model.predict(frame, "X0")
    actual = model.predict(frame, "X0", memory="4kB", status=True, seed=0)
    assert actual["status"].tolist() == ["exact", "sampled", "sampled"]
    assert actual["X0=1"].tolist() == pytest.approx(
        exact["X0=1"].tolist(), abs=compute_z_limit(2) * 0.005 / 1.96
    )
    reversed_result = model.predict(frame[::-1], "X0", memory="4kB", seed=0, threads=1)
    assert reversed_result["X0=1"].tolist() == actual["X0=1"].tolist()[::-1]
    with pytest.raises(OptionError, match="elimination needs"):
        model.predict(frame, "X0", memory="4kB", method="exact")


def test_unconverged_rows_are_marked():
    with pytest.raises(NotConverged, match="4 rows did not converge") as error:
        FIVE.predict(INCOMPLETE_CASES, "A", method="importance", tol=1e-7, time=0.02)
    assert error.value.result["status"].tolist() == ["not converged"] * 4


def test_result_is_independent_of_threads_and_batches(monkeypatch):
    frame = add_missing_values(FIVE.sample(3000, "B", "D", "E", seed=0).to_pandas(), 0.3)
    expected = FIVE.predict(frame, "A", threads=1)
    kernel_count = len(kernel_cache._kernels)
    monkeypatch.setattr("pgmdsl.inference.prediction.case_solver._MAX_TASK_ENTRIES", 500)
    pd.testing.assert_frame_equal(FIVE.predict(frame, "A", threads=2), expected, check_exact=True)
    monkeypatch.setattr("pgmdsl.io.cases.case_source.BATCH_CELLS", 3000)
    pd.testing.assert_frame_equal(FIVE.predict(frame, "A"), expected, rtol=1e-14)
    assert len(kernel_cache._kernels) == kernel_count


CONDITIONAL = """
node S {a, b} : table [0.3, 0.7]
node T {0, 1, 2} | S : table [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]
node X | S : normal(mean = if S == b then 2 else -1, sd = 1.5)
node Y | X, T : normal(mean = T * X + 1, sd = 0.5 + T)
node Z | X, Y : normal(mean = X - 0.5 * Y, variance = 2)
"""


def iter_mixture_components():
    """Yield each configuration of S and T, its probability, and the mean and covariance of X, Y and
    Z.
    """
    probabilities = np.array([[0.3], [0.7]]) * [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]
    for s, t in product(range(2), range(3)):
        inverse = np.linalg.inv(np.eye(3) - [[0, 0, 0], [t, 0, 0], [1, -0.5, 0]])
        noise = np.diag([1.5**2, (0.5 + t) ** 2, 2])
        yield s, t, probabilities[s, t], inverse @ [3 * s - 1, 1, 0], inverse @ noise @ inverse.T


@ignore_notes
# with few rows, no two share a missingness pattern
@pytest.mark.parametrize("row_count", [12, 150])
def test_conditional_gaussians(row_count):
    model = pgmdsl.parse(CONDITIONAL)
    frame = add_missing_values(model.sample(row_count, "T", "X", "Y", "Z", seed=1).to_pandas(), 0.4)
    actual = model.predict(frame, "S", "Y", log_likelihood=True)
    for row in range(row_count):
        cells, parts = frame[["X", "Y", "Z"]].to_numpy()[row], []
        is_observed = ~np.isnan(cells)
        for s, t, probability, mean, covariance in iter_mixture_components():
            if pd.isna(frame["T"][row]) or frame["T"][row] == t:
                observed_covariance = covariance[np.ix_(is_observed, is_observed)]
                density = (
                    multivariate_normal.pdf(
                        cells[is_observed], mean[is_observed], observed_covariance
                    )
                    if is_observed.any()
                    else 1
                )
                gain = np.linalg.solve(observed_covariance, covariance[is_observed, 1])
                y = mean[1] + gain @ (cells - mean)[is_observed]
                parts.append(
                    (
                        probability * density,
                        s,
                        y,
                        covariance[1, 1] - gain @ covariance[is_observed, 1],
                    )
                )
        weights, s, y, variances = np.array(parts).T
        p = weights / weights.sum()
        sd = 0 if is_observed[1] else (p @ (variances + (y - p @ y) ** 2)) ** 0.5
        expected = [1 - p @ s, p @ s, p @ y, sd, math.log(weights.sum())]
        assert actual.iloc[row].tolist() == pytest.approx(expected, abs=1e-9)
    assert list(actual) == ["S=a", "S=b", "Y.mean", "Y.sd", "log_likelihood"]


def test_evidence_and_interventions_on_continuous_variables():
    model = pgmdsl.parse(CONDITIONAL)
    actual = model.predict(pd.DataFrame({"T": [2]}), "Z", "Y", do={"Y": 4}, evidence={"X": 1})
    assert actual.iloc[0].tolist() == pytest.approx([-1, 2**0.5, 4, 0])


def test_non_gaussian_densities_are_sampled():
    model = pgmdsl.parse("node p : beta(2, 3)\nnode coin[0..1] | p : bernoulli(p)")
    frame = pd.DataFrame({"coin[0]": [1, 0], "coin[1]": [1, None]})
    actual = model.predict(frame, "p", seed=0, status=True)
    assert actual["status"].tolist() == ["sampled"] * 2
    assert actual["p.mean"].tolist() == pytest.approx(
        [4 / 7, 2 / 6], abs=compute_z_limit(2) * 0.005 / 1.96 * 0.2
    )
    with pytest.warns(ModelNote, match="cannot occur"):
        out_of_support = model.predict(pd.DataFrame({"p": [1.5]}), "coin[0]")
    assert out_of_support["status"].tolist() == ["impossible"]


@pytest.mark.parametrize("length", [1, 7, 8, 15, 23, 24, 60])
@pytest.mark.parametrize("state_count", [3, 120, 300])
def test_labels_that_differ_only_in_their_suffix_are_distinguished(length, state_count):
    states = [
        "é" * (length // 2) + "x" * (length % 2 + k // 60) + chr(0x3F + k % 60)
        for k in range(state_count)
    ]
    model = pgmdsl.parse(f"var A {{{', '.join(map(json.dumps, states))}}}")
    cells = np.random.default_rng(0).choice(np.array([*states, None]), 9000)
    for column in (pa.array(cells, pa.string()), pa.array(cells, pa.large_string())):
        ((cases, _),) = CaseReader(
            pa.table({"A": column[11:]}), model._definition.variables, (), False
        ).iter_batches()
        assert [states[k] if k < state_count else None for k in cases.codes[0]] == cells[
            11:
        ].tolist()


def test_gaussian_posteriors_are_computed_per_loop_iteration():
    model = pgmdsl.parse("""
        node Z[0] : table [0.3, 0.7]
        for t in 1..3 { node Z[t] | Z[t-1] : table [[0.9, 0.1], [0.2, 0.8]] }
        for t in 0..3 {
          node X[t] | Z[t] : normal(mean = 2 * Z[t], sd = 1)
          node Y[t] | X[t] : normal(mean = 3 * X[t], sd = 2)
        }
    """)
    frame = add_missing_values(model.sample(6, "Y", seed=0).to_pandas(), 0.2)
    actual = model.predict(frame, "X", "Z[3]")
    for row, cells in frame.iterrows():
        answer = model.query("X", "Z[3]", evidence=cells.dropna().to_dict())
        expected = [x for t in range(4) for x in (answer[f"X[{t}]"].mean, answer[f"X[{t}]"].sd)]
        assert list(actual.loc[row])[-10:] == pytest.approx([*expected, *answer["Z[3]"].values()])


def test_hidden_column_overrides_file_evidence():
    cases = pd.DataFrame({"Sprinkler": ["off"], "Grass": ["dry"]})
    actual = pgmdsl.load(SPRINKLER).predict(cases, "Rain", hide="Grass")
    assert actual["Rain=yes"][0] == pytest.approx(0.29204, abs=1e-5)


def test_state_that_pandas_reads_as_missing_is_reported():
    model = pgmdsl.parse("node Pain {None, Mild} : table .8 .2\nnode B | Pain : table 1 0 0 1")
    cases = pd.DataFrame({"Pain": ["Mild", None]})
    with pytest.raises(ModelError, match="is never None"):
        model.predict(cases, "B")
    typed = cases.astype(pd.CategoricalDtype(["None", "Mild"]))
    assert model.predict(typed, "B")["B=1"].tolist() == pytest.approx([1, 0.2])
