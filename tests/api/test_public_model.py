import csv
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import (
    FIVE,
    FIVE_PRIOR,
    SAMPLERS,
    assert_probabilities_of_one,
    every_method,
    every_sampler,
)

import pgmdsl


@pytest.fixture
def five():
    return pgmdsl.load(FIVE)


def test_query_returns_marginals_joints_and_events(five):
    assert list(five.query()) == ["A", "B", "C", "D"]
    assert five.queries == ("A", "A, B | D=0")
    answer = five.query("A, B | D=0", seed=0)
    assert answer.evidence == {"E": "1", "D": "0"}
    assert answer["A", "B"]["1", "0"] == answer["A", "B"][1, 0] == pytest.approx(0.356, abs=0.005)
    assert sum(answer["A", "B"].values()) == pytest.approx(1)
    assert five.query("P(D=0 | E=1)", seed=0).probability == pytest.approx(0.358382, abs=0.005)
    with pytest.raises(KeyError, match="not queried"):
        answer["C"]
    with pytest.raises(KeyError, match="no state"):
        answer["A"][2]
    with pytest.raises(pgmdsl.OptionError, match="different evidence"):
        five.query("A", "B | D=0")


@every_sampler
def test_observed_variable_has_probability_one(five, method):
    answer = five.query("E", "E, A", method=method)
    assert (answer["E"], answer.stderr["E"]) == ({"0": 0, "1": 1}, {"0": 0, "1": 0})
    assert answer.stderr["E", "A"][0, 0] == 0 < answer.stderr["E", "A"][1, 0]


@every_method
def test_query_and_sample_with_all_variables_observed(five, method):
    evidence = dict.fromkeys("ABCDE", 1)
    answer = five.query(evidence=evidence, method=method)
    assert (len(answer), answer.converged) == (0, True)
    assert method == "gibbs" or answer.log_z == pytest.approx(np.log(0.3 * 0.6 * 0.95 * 0.8 * 0.85))
    assert five.sample(3, evidence=evidence, method=method).to_pandas().to_numpy().all()


def test_unsampled_state_has_a_nonzero_standard_error():
    answer = pgmdsl.parse("node A : table [1, 1e-12]").query(samples=1000)
    assert answer["A"][1] == 0
    assert 1.96 * answer.stderr["A"][1] == pytest.approx(3 / 1000)


def test_invalid_arguments_are_named_in_the_error(five):
    with pytest.raises(pgmdsl.OptionError, match="by keyword"):
        five.query("A", {"D": 0})
    with pytest.raises(pgmdsl.OptionError, match="D is None"):
        five.sample(1, evidence={"D": None})
    with pytest.raises(pgmdsl.ModelError, match="load reads a file"):
        pgmdsl.parse(FIVE)


def test_evidence_option_overrides_file_evidence(five):
    assert_probabilities_of_one(
        five.query("C", evidence={"E": "0"}, seed=0), C=0.493 * 0.15 / 0.53025
    )


@pytest.mark.parametrize("label", [1, "1", 1.0, np.int8(1), True])
def test_numeric_state_is_accepted_as_any_type(five, label):
    assert (five.sample(5, evidence={"A": label})["A"] == 1).all()


@pytest.mark.parametrize("method", ["auto", *SAMPLERS])
def test_fixed_sample_count_reports_nonconvergence_without_raising(five, method):
    answer = five.query("A", samples=640, method=method)
    assert not answer.converged
    assert "95% interval" in answer.problem
    assert answer.samples == 640
    assert five.query("A", samples=10**6, method=method).converged


@every_sampler
def test_timeout_raises_with_the_partial_estimate(five, method):
    with pytest.raises(pgmdsl.NotConverged) as error:
        five.query("A", tol=1e-7, time=0.5, method=method)
    assert error.value.result["A"][1] == pytest.approx(0.471, abs=0.05)
    assert not pickle.loads(pickle.dumps(error.value)).result.converged


@pytest.mark.parametrize("method", ["importance", "gibbs"])
def test_query_memory_is_independent_of_the_sample_count(five, method):
    five.query(samples=1000, method=method)
    tracemalloc.start()
    five.query(samples=10**8, method=method, threads=2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * 10**6


@every_method
@pytest.mark.parametrize("n", [1, 63, 65, 5000])
def test_sample_records_only_the_requested_variables(five, method, n):
    draws = five.sample(n, "D", "E", "A", method=method)
    assert (len(draws), draws.names, draws["A"].shape) == (n, ("D", "E", "A"), (n,))
    assert np.shares_memory(draws.codes("A"), draws.codes("A"))
    assert draws["E"].all()


def test_numeric_states_are_returned_as_numbers():
    text = 'var s {-1, 1}\nvar x {0.5, 2}\nvar zip {"01", "02"}\nvar w {None, 1}'
    draws = pgmdsl.parse(text).sample(100, seed=0)
    actual = [sorted(set(draws[name].tolist())) for name in draws]
    assert actual == [[-1, 1], [0.5, 2.0], ["01", "02"], ["1", "None"]]
    frame = draws.to_pandas()
    assert all(frame[name].tolist() == draws[name].tolist() for name in draws)


def test_thinning_keeps_every_nth_sweep_of_each_chain(five):
    options = {"block": 1, "chains": 7, "warmup": 10, "seed": 0}
    unthinned, thinned = five.sample(7 * 30, **options), five.sample(7 * 10, thin=3, **options)
    assert unthinned.chains == 7
    assert (unthinned["A"].reshape(30, 7)[2::3] == thinned["A"].reshape(10, 7)).all()


def test_too_short_chains_are_not_converged(five):
    assert "too short" in five.sample(64, block=1, chains=64, warmup=0).problem


def test_compiled_sampler_requires_its_observed_variables(five):
    sampler = pgmdsl.parse(FIVE_PRIOR).compile(method="gibbs", observed=["E"])
    draws = sampler.sample(10_000, evidence={"E": 0}, chains=64, warmup=500, seed=1)
    assert (len(draws), draws.method, draws.converged, draws["E"].any()) == (
        10_000,
        "gibbs",
        True,
        0,
    )
    assert_probabilities_of_one(sampler.query("A", evidence={"E": 1}, seed=0), A=0.470995)
    with pytest.raises(pgmdsl.OptionError, match="compiled to observe E"):
        sampler.query("A")


def test_threads_can_share_a_model(five):
    def draw_samples(seed):
        return five.sample(20_000, evidence={"D": seed % 2}, seed=seed)["A"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw_samples, range(8))) == list(map(draw_samples, range(8)))


def test_oversized_sample_is_rejected_before_sampling(five):
    with pytest.raises(pgmdsl.OptionError, match="GB"):
        five.sample(10**14)


SPECIAL_LABELS = r"""
    var fixed {a, b}
    var "=name" {"=1+1", "-1", "@x", "a,b", "say \"no\"", "two\nlines",
                 "größer, and rather long too"}
    var middle, file, last {a, b}
    evidence fixed = b, middle = a, last = b
"""


def test_csv_output_escapes_formulas(tmp_path):
    draws = pgmdsl.parse(SPECIAL_LABELS).sample(100_001, seed=0)
    draws.save(tmp_path / "d.csv")
    with (tmp_path / "d.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["fixed", "'=name", "middle", "file", "last"]
    escaped = {"=1+1": "'=1+1", "@x": "'@x"}
    columns = ([escaped.get(label, label) for label in draws[name].tolist()] for name in draws)
    assert rows == list(map(list, zip(*columns, strict=True)))


def test_npz_output_stores_labels(tmp_path):
    draws = pgmdsl.parse(SPECIAL_LABELS).sample(100, seed=0)
    draws.save(tmp_path / "d.npz")
    with np.load(tmp_path / "d.npz") as saved:
        assert tuple(saved) == draws.names
        assert all((saved[name] == draws[name]).all() for name in draws)


def test_failed_save_preserves_the_existing_file(five, tmp_path, monkeypatch):
    def raise_interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    (tmp_path / "d.npz").write_text("earlier")
    monkeypatch.setattr(np.lib.format, "write_array", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        five.sample(10).save(tmp_path / "d.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
