"""Exact answers, the most probable state and the chain rule, against the enumerator."""

import tracemalloc

import numpy as np
import psutil
import pytest
from enumerator import (
    KINDS,
    ToyModel,
    count_joint_states,
    make_random_model,
    make_spin_glass,
    passes_binomial_test,
)
from helpers import assert_exact

import pgmdsl
from pgmdsl.execution.memory_limits import compute_default_memory_limit
from pgmdsl.inference import table_request

every_toy = pytest.mark.parametrize(
    "toy",
    [
        make_random_model(seed, kind, zero_fraction)
        for seed in range(5)
        for kind in KINDS
        for zero_fraction in (0, 0.6)
    ],
    ids=lambda _: "",
)


@pytest.fixture(params=["scheduled", "unpruned", "pruned"])
def elimination_path(request, monkeypatch):
    """Select the code path: by default, small models use a schedule and skip pruning."""
    if request.param != "scheduled":
        request.getfixturevalue("without_schedules")
    if request.param == "pruned":
        monkeypatch.setattr(table_request, "_TRIVIAL_SECONDS", 0)


@pytest.mark.usefixtures("elimination_path")
@every_toy
def test_marginals_joints_log_z_and_draws(toy):
    model, joint = pgmdsl.parse(toy.to_pgm()), toy.compute_joint()
    expected = toy.compute_marginals()
    for axes in ([4, 1], [0, 5, 2]):
        names = tuple(f"X{v}" for v in axes)
        expected[names] = dict(np.ndenumerate(np.einsum(joint, range(6), axes)))
    answer = model.query(toy.names, "X4, X1", "X0, X5, X2")
    assert_exact(answer, expected, np.log(toy.compute_weights().sum()))
    draws = model.sample(20_000, method="exact", seed=0)
    assert passes_binomial_test(
        count_joint_states([draws.codes(name) for name in toy.names], toy.sizes), joint
    )


@every_toy
@pytest.mark.parametrize("axes", [range(6), [3, 0], [5]], ids=str)
def test_map_matches_enumeration(toy, axes):
    marginal = np.einsum(toy.compute_joint(), range(6), axes)
    mode = pgmdsl.parse(toy.to_pgm()).map([f"X{v}" for v in axes])
    assert mode.probability == pytest.approx(marginal.max(), rel=1e-9)
    assert marginal[tuple(map(int, mode.values()))] == pytest.approx(marginal.max(), rel=1e-9)
    assert mode.log_z == pytest.approx(np.log(toy.compute_weights().sum()))


@every_toy
def test_printed_bayesian_network_equals_the_posterior(toy):
    text = pgmdsl.parse(toy.to_pgm()).explain(show="bn")
    assert "factor" not in text
    answer = pgmdsl.parse(text).query(", ".join(toy.names))
    expected = toy.compute_joint()[tuple(toy.evidence.get(v, slice(None)) for v in range(6))]
    assert list(answer[tuple(toy.names)].values()) == pytest.approx(expected.ravel(), abs=1e-12)
    assert answer.log_z == pytest.approx(0, abs=1e-12)


@pytest.mark.usefixtures("elimination_path")
@pytest.mark.parametrize("sizes", [(3000, 3), (70, 63, 5), (2,) * 14])
def test_large_buckets_match_enumeration(sizes):
    rng, toy = np.random.default_rng(0), ToyModel(list(sizes))
    for a in range(len(sizes)):
        for b in range(a):
            toy.factors.append(([b, a], rng.lognormal(0, 1, (sizes[b], sizes[a]))))
    assert_exact(
        pgmdsl.parse(toy.to_pgm()).query(),
        toy.compute_marginals(),
        np.log(toy.compute_weights().sum()),
    )


def test_map_log_probability_survives_underflow():
    mode = pgmdsl.parse("".join(f"node X{i} : table .4 .6\n" for i in range(2000))).map()
    assert (set(mode.values()), mode.probability) == ({"1"}, 0)
    assert mode.log_probability == pytest.approx(2000 * np.log(0.6))


def test_state_pruning_meets_the_memory_limit():
    # Each of 12 variables with ten states is restricted to two of them.
    names, rng = [f"X{i}" for i in range(12)], np.random.default_rng(0)
    small, large = ToyModel([2] * 12), ToyModel([10] * 12)
    for a in range(12):
        large.factors.append(([a], np.isin(np.arange(10), [3, 8]) * 1.0))
        for b in range(a):
            large.factors.append(([a, b], rng.lognormal(0, 1, (10, 10))))
            small.factors.append(([a, b], large.factors[-1][1][np.ix_([3, 8], [3, 8])]))
    expected = {
        n: {3: p[0], 8: p[1], 0: 0}
        for n, p in zip(names, small.compute_marginals().values(), strict=True)
    }
    answer = pgmdsl.parse(large.to_pgm()).query(method="exact", memory="1MB")
    assert_exact(answer, expected, np.log(small.compute_weights().sum()))


@pytest.mark.parametrize("method_name", ["query", "sample", "map", "explain"])
def test_memory_limit_error_gives_the_required_size(method_name):
    model = pgmdsl.parse(make_spin_glass(0, 10, 1).to_pgm())
    extra_options = {"sample": {"n": 1}, "explain": {"show": "bn"}}.get(method_name, {})
    with pytest.raises(pgmdsl.OptionError, match=r"needs [\d.]+ [MG]B .* allows 16 MB"):
        getattr(model, method_name)(method="exact", memory="16MB", **extra_options)


@pytest.mark.parametrize("method", ["exact", "importance"])
def test_tables_stay_within_the_memory_limit(method):
    model = pgmdsl.parse(make_spin_glass(0, 8 if method == "exact" else 20, 1).to_pgm())
    model.compile(method=method)
    tracemalloc.start()
    model.query(method=method, memory="16MB", tol=1e-3, time=10, samples=1000, seed=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2e6 < peak_bytes < 20e6


def test_elimination_stops_at_the_time_limit():
    with pytest.raises(pgmdsl.NotConverged, match="elimination reached the time limit"):
        pgmdsl.parse(make_spin_glass(0, 12, 1).to_pgm()).query(
            method="exact", memory="8GB", time=0.05
        )


def test_oversized_bayesian_network_text_is_rejected():
    with pytest.raises(pgmdsl.OptionError, match="of text"):
        pgmdsl.parse(make_spin_glass(0, 10, 1).to_pgm()).explain(show="bn", memory="8GB")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs Linux's limits")
def test_default_memory_limit_respects_the_address_space_limit(monkeypatch):
    limit = psutil.Process().memory_info().vms + 3 * 2**27
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    assert compute_default_memory_limit() == 2**27
