"""Compiled samplers: reuse across threads and processes, new parameters, initial states and
batches.
"""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from enumerator import KINDS, count_joint_states, make_random_model, passes_binomial_test
from helpers import (
    FIVE_PRIOR,
    ROOT,
    make_rbm_data,
    matches_frequencies,
    run_python,
)
from scipy import stats

import pgmdsl
from pgmdsl.kernels import kernel_cache

SENSOR = (ROOT / "examples" / "sensor.pgm").read_text()
RBM = "data W, a\nvar v[len(a)], h[len(W[0])] {0, 1}\nenergy -(v @ W @ h + a @ v)"
DOUBLE_WELL = "var x : real\nenergy 3000 * (x^2 - 1)^2"


@pytest.fixture
def five():
    return pgmdsl.parse(FIVE_PRIOR)


def list_columns(draws):
    return np.array([draws[name] for name in draws]).tolist()


CALLS = [
    lambda s, k: list_columns(s.sample(50 + k, evidence={"E": k % 2}, seed=k)),
    lambda s, k: s.query("A, D", evidence={"E": k % 2}).to_dict(),
    lambda s, k: list_columns(s.sample(200, evidence={"E": k % 2}, block=1, warmup=5, seed=k)),
    lambda s, k: list_columns(s.sample(200, evidence={"E": k % 2}, method="rejection", seed=k)),
]


def test_threads_share_a_sampler(five):
    jobs = [(call, k) for k in range(60) for call in CALLS]
    serial_model, sampler = pgmdsl.parse(FIVE_PRIOR), five.compile(observed="E")
    with ThreadPoolExecutor(6) as pool:
        actual = list(pool.map(lambda job: job[0](sampler, job[1]), jobs))
    assert actual == [call(serial_model, k) for call, k in jobs]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_samples_while_a_kernel_is_loading():
    script = f"""
import numpy, os, signal, threading, time, pgmdsl
from pgmdsl.kernels import kernel_cache
model = pgmdsl.parse({FIVE_PRIOR!r})
expected = model.sample(10**6, seed=1, threads=2)["A"].sum()
feed, out = model.feed("A"), numpy.empty((64, 1))
feed.fill(out)
feed.fill(out[:1])
def hold():
    with kernel_cache._lock:
        time.sleep(0.3)
threading.Thread(target=hold).start()
time.sleep(0.1)
if not os.fork():
    signal.alarm(120)
    assert model.sample(10**6, seed=1, threads=2)["A"].sum() == expected
    feed.fill(out)
    p = round(model.query("A | E=1")["A"][1], 4)
    print(p, model.sample(64)["A"].tolist(), out.tolist(), sep=";", flush=True)
    os._exit(0)
assert os.wait()[1] == 0
feed.fill(out)
print(0.471, model.sample(64)["A"].tolist(), out.tolist(), sep=";")
"""
    child, parent = (x.split(b";") for x in run_python("-c", script).stdout.splitlines())
    assert child[0] == parent[0]
    assert child[1] != parent[1]
    assert child[2] != parent[2]


def test_samplers_models_and_results_pickle():
    model = pgmdsl.parse(SENSOR + "node N | Z : noisy_or(Z == high = 0.5)")
    sampler = model.compile(observed="N", evidence={"Y": 2}, seed=4)
    for original in (model, sampler):
        copy, options = pickle.loads(pickle.dumps(original)), {"evidence": {"N": 0}, "seed": 1}
        assert list_columns(copy.sample(9, **options)) == list_columns(
            original.sample(9, **options)
        )
    with pytest.raises(pgmdsl.OptionError, match="observe N"):
        copy.sample(1)
    draws = model.sample(9)
    assert list_columns(pickle.loads(pickle.dumps(draws))) == list_columns(draws)
    for answer in (model.query(), model.query("P(X > 1)"), pgmdsl.parse(FIVE_PRIOR).query()):
        assert pickle.loads(pickle.dumps(answer)).to_dict() == answer.to_dict()


def test_new_evidence_tables_and_data_compile_nothing(five):
    regression_text = (
        "data m, s\nnode X : normal(m, sd = s)\nnode Y | X : normal(tanh(X) * m, sd = s)"
    )
    samplers = [
        five.compile(observed="E"),
        pgmdsl.parse(RBM, make_rbm_data(50, 20)).compile(block=1, warmup=3),
        pgmdsl.parse(regression_text, {"m": 0.3, "s": 2}).compile(warmup=50),
    ]
    loaded_count, compiled_count = len(kernel_cache._kernels), len(kernel_cache.compilations)
    for k, tables in enumerate([{"A": [1, 0]}, {"B": [0.2, 0.8], "E": [[0.5, 0.5], [1e-200, 1]]}]):
        samplers[0].query(evidence={"E": k}, tables=tables)
        samplers[0].sample(10 ** (1 + 5 * k), evidence={"E": k}, tables=tables)
        samplers[1].sample(10, data=make_rbm_data(60 + k, 20, k), evidence={"v[0]": k})
        samplers[2].sample(10, data={"m": k, "s": 1 + k}, evidence={"Y": k})
    assert (len(kernel_cache._kernels), len(kernel_cache.compilations)) == (
        loaded_count,
        compiled_count,
    )


def test_replaced_tables_match_a_model_parsed_with_them():
    text = "node A {{no, yes}} : table {}\nnode B | A : table {}\nfactor f(A, B) : table {}"
    original = pgmdsl.parse(text.format(".5 .5", "1 0 0 1", "1 1 1 1"))
    tables = {"A": [0.2, 0.8], "B": [[0.3, 0.7], [0.6, 0.4]], "f": [[1, 2], [3, 4]]}
    expected = pgmdsl.parse(text.format(*tables.values())).query().to_dict()
    assert original.updated(tables=tables).query().to_dict() == expected
    assert original.query(tables=tables).to_dict() == expected
    assert original.query()["A"]["yes"] == 0.5
    for tables, message in [
        ({"A": [0.2, 0.7]}, "sums to 0.9"),
        ({"A": [-1, 2]}, "holds -1"),
        ({"B": [0.5, 0.5]}, "2 x 2, not a list of 2"),
        ({"f": [1, 2, 3]}, "3 numbers"),
        ({"g": [1]}, "no node or factor g"),
    ]:
        with pytest.raises(pgmdsl.ModelError, match=message):
            original.updated(tables=tables)


def test_evidence_tracks_its_data_unless_overridden():
    model = pgmdsl.parse("data y\nvar A[2] {0, 1}\nevidence A = y", {"y": [0, 0]})
    sampler = model.compile(evidence={"A[1]": 0}).with_options(data={"y": [1, 1]})
    assert sampler.sample(1)["A"].tolist() == [[1, 0]]
    data_sampler = model.compile(evidence={"A": "y"})
    assert data_sampler.sample(1, data={"y": [1, 0]})["A"].tolist() == [[1, 0]]
    with pytest.raises(pgmdsl.ModelError, match="shares its line"):
        pgmdsl.parse("node X[0..1] : bernoulli(.5)").updated(tables={"X[1]": [1, 0]})
    with pytest.raises(pgmdsl.OptionError, match="changes the variables"):
        pgmdsl.parse(RBM, make_rbm_data(3, 2)).compile(evidence={"h": 0}).query(
            data=make_rbm_data(4, 2)
        )


@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.MT19937])
def test_generator_seed_advances_between_calls(five, bit_generator):
    def sample_twice(n, **options):
        sampler = five.compile(seed=np.random.Generator(bit_generator(0)), **options)
        return [list_columns(sampler.sample(n)) for _ in range(2)]

    for n, options in ((100, {}), (100, {"block": 1, "warmup": 1}), (200_000, {})):
        first, second = sample_twice(n, **options)
        assert first != second
        assert sample_twice(n, **options) == [first, second]


@pytest.mark.parametrize(
    ("visible_count", "hidden_count"), [(5, 3), (50, 20)], ids=["tables", "pairwise"]
)
def test_start_precedes_the_first_draw_by_one_sweep(visible_count, hidden_count):
    """Omitted variables are drawn given the others, so this is a contrastive divergence step."""
    data, rng, n = make_rbm_data(visible_count, hidden_count), np.random.default_rng(1), 20_000
    v = rng.integers(0, 2, visible_count)
    draws = pgmdsl.parse(RBM, data).sample(n, "v", start={"v": v}, chains=n, block=1, seed=0)
    h = rng.random((n, hidden_count)) < stats.logistic.cdf(v @ data["W"])
    expected = stats.logistic.cdf(h @ data["W"].T + data["a"]).mean(axis=0)
    assert matches_frequencies(draws["v"].mean(axis=0), expected, n / 2)


@pytest.mark.parametrize("options", [{"block": 1}, {"memory": 1000}, {"block": 2}], ids=str)
@pytest.mark.parametrize("names", [(), ("X0", "X3")], ids=["complete", "partial"])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_chains_started_from_exact_draws_stay_exact(kind, names, options):
    toy = make_random_model(2, kind, zero_fraction=0.3 * (not names))
    model = pgmdsl.parse(toy.to_pgm())
    exact = model.sample(4000, *names, seed=0)
    draws = model.sample(4000, start={name: exact[name] for name in exact}, seed=1, **options)
    assert draws.chains == 4000
    assert passes_binomial_test(
        count_joint_states([draws.codes(name) for name in toy.names], toy.sizes),
        toy.compute_joint(),
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("var s[2] {-1, 1}\nenergy -30 * s[0] * s[1]", "s"),
        ("var s[70] {-1, 1}\nenergy -sum(s)^2 / 4", "s"),
        ("var s[2] {-1, 1}\nfactor (s[0], s[1]) : table 1 0 0 1", "s"),
        (DOUBLE_WELL, "x"),
    ],
    ids=["tables", "pairwise", "zeros", "mala"],
)
def test_each_chain_continues_in_its_initial_mode(text, name):
    model, signs = pgmdsl.parse(text), np.array([1, -1, -1, 1, -1])
    draws = {name: np.multiply.outer(signs, np.ones(model.arrays.get(name, ()), int))}
    for n in (23, 12, 10):
        draws = model.sample(n, start=draws, block=1, seed=n)
        assert (draws.chains, draws.converged) == (5, False)
        assert (np.sign(draws[name].T) == np.resize(signs, n)).all()


def test_chains_with_identical_starts_are_not_converged():
    model = pgmdsl.parse(DOUBLE_WELL)
    first = model.sample(64_000, start={"x": 1}, chains=64, seed=0)
    assert "the start option set" in first.problem
    assert "the start option set" in model.sample(64_000, start=first, seed=0).problem
    assert "disagree" in model.sample(1000, start={"x": 1}, seed=0).problem


def test_convergence_of_a_start_applies_only_to_the_same_evidence(five):
    options = {"evidence": {"E": 1}, "block": 1, "seed": 0}
    first = five.sample(64_000, chains=64, **options)
    assert five.sample(64_000, start=first, **options).converged
    assert not five.sample(64_000, start=first, **options | {"evidence": {"E": 0}}).converged


def test_continued_chains_with_a_fixed_seed_keep_mixing(five):
    sampler, draws, one_count = five.compile(block=1, seed=0), {"A": 0}, 0
    for _ in range(100):
        draws = sampler.sample(1, start=draws, thin=20)
        one_count += draws["A"][0]
    assert matches_frequencies(one_count / 100, 0.3, 100)


@pytest.mark.parametrize(
    ("text", "start", "message"),
    [
        ("var A, B {0, 1}\nfactor (A, B) : table 1 0 0 1", {"A": [0, 0], "B": [0, 1]}, "chain 1"),
        ("var A, B {0, 1}\nfactor (A, B) : table 1 1 0 0", {"A": [0, 1]}, "chain 1 cannot"),
        ("var x : real(low = 0)\nenergy x", {"x": [1, 2, -1]}, "chain 2 cannot"),
        ("var x, y : real\nenergy x^4 + y^4", {"x": 0}, "lacks y"),
        (FIVE_PRIOR, {"A": [0, None]}, "missing value in A"),
        (FIVE_PRIOR, {"A": [0, 1], "B": [0, 1, 1]}, "have 2 states, and others 3"),
        (FIVE_PRIOR, {"A": [0, 2]}, "no state 2"),
        (FIVE_PRIOR, {"A": [[0, 1]]}, "A is a single value"),
        (FIVE_PRIOR, [0, 1], "a dictionary"),
    ],
)
def test_invalid_start_is_rejected(text, start, message):
    with pytest.raises(pgmdsl.PgmError, match=message):
        pgmdsl.parse(text).sample(10, start=start, block=1)


def test_batches_of_exact_draws_concatenate_to_one_sample(five):
    options = {"evidence": {"E": 1}, "seed": 0}
    batches = list(five.batches(200_001, "A", "D", size=70_001, **options))
    assert list(map(len, batches)) == [70_001, 70_001, 59_999]
    unbatched = five.sample(200_001, "A", "D", **options)
    assert np.array_equal(np.concatenate([batch["D"] for batch in batches]), unbatched["D"])


@pytest.mark.parametrize("method", ["importance", "gibbs", "auto"])
def test_unbounded_batches_differ_and_follow_the_posterior(method):
    stream = pgmdsl.parse(SENSOR).batches(None, size=2048, method=method, tol=0.05, seed=0)
    batches = list(islice(stream, 5))
    assert len({batch["X"][0] for batch in batches}) == 5
    frequency = np.mean([batch["Z"] == "high" for batch in batches])
    assert matches_frequencies(frequency, 0.71428, sum(batch.ess for batch in batches))


@pytest.mark.parametrize("extra_text", ["", "node Y | s[0] : normal(s[0], sd = 3)\nevidence Y = 0"])
def test_chains_continue_across_batches(extra_text):
    model = pgmdsl.parse(f"var s[2] {{-1, 1}}\nenergy -30 * s[0] * s[1]\n{extra_text}")
    batches = [x["s"] for x in model.batches(300, size=100, chains=100, block=1, warmup=5, seed=0)]
    assert batches[0].std() > 0
    assert np.array_equal(batches[0], batches[2])


@pytest.mark.parametrize(("n", "dtype", "order"), [(9, "i8", "C"), (5_000_001, "u1", "F")])
def test_fill_writes_into_the_output_array(five, n, dtype, order):
    out, options = np.full((n, 4), 9, dtype, order), {"evidence": {"E": 1}, "seed": 0}
    assert five.fill(out, "D", "E", "A, B", **options)
    draws = five.sample(n, "D", "E", "A, B", **options)
    assert np.array_equal(out.T, [draws.codes(name) for name in "DEAB"])


def test_fill_rejects_an_unsuitable_array_without_modifying_it():
    model = pgmdsl.parse(SENSOR + "var K {1..300}")
    assert model.fill(out := np.zeros((5, 3)), "Z", "X", "Y", seed=0)
    assert out[:, 1].tolist() == model.sample(5, "Z", "X", "Y", seed=0)["X"].tolist()
    for names, message in (("X", "floats"), ("K", "cannot hold"), ("Z, K", "1 column")):
        with pytest.raises(pgmdsl.OptionError, match=message):
            model.fill(out := np.zeros((5, 1), np.uint8), names)
        assert not out.any()
