"""Markov chains."""

import json

import numpy as np
import pandas as pd
import pytest
from enumerator import count_joint_states, passes_binomial_test
from helpers import ROOT
from scipy.sparse.csgraph import connected_components

import pgmdsl

WALK = ROOT / "examples" / "walk.pgm"
WEATHER = pd.DataFrame([[0.9, 0.1], [0.5, 0.5]], ["sun", "rain"], ["sun", "rain"])


def to_array(distribution):
    return np.array(list(distribution.values()))


def test_random_walk_example(pgm):
    walk = pgmdsl.chain(WALK)
    assert walk.distribution(2) == dict(
        zip(walk.states, np.array([0, 1, 4, 6, 4, 1, 0]) / 16, strict=True)
    )
    assert to_array(walk.stationary) == pytest.approx([1 / 7] * 7)
    assert to_array(walk.distribution(10**15)) == pytest.approx([1 / 7] * 7)
    assert walk.distributions(30)[30] == pytest.approx(to_array(walk.distribution(30)))
    paths = walk.paths(50_000, 2, seed=0)
    assert (paths[:, 0] == 0).all()
    assert passes_binomial_test(
        count_joint_states((paths[:, 1:] + 3).T, (7, 7)), walk.table[3, :, None] * walk.table
    )

    status, out, _ = pgm(
        "chain", WALK, "--start", -3, "--steps", 1, "--paths", 2, "--seed", 0, "--json"
    )
    result = json.loads(out)
    assert (status, result["distributions"][1]["-2"], np.shape(result["paths"])) == (
        0,
        0.25,
        (2, 2),
    )
    assert "the chain is irreducible and aperiodic" in pgm("chain", WALK)[1]


@pytest.mark.parametrize("seed", range(20))
def test_random_chains_match_matrix_powers(seed):
    rng = np.random.default_rng(seed)
    size = 150 if seed % 5 == 0 else 8
    table = np.eye(size)[rng.integers(size, size=size)]
    table += rng.random((size, size)) * (rng.random((size, size)) < (seed % 3) / size)
    table /= table.sum(axis=1, keepdims=True)
    chain = pgmdsl.chain(table, start := rng.dirichlet(np.ones(size)))
    _, component_ids = connected_components(table, connection="strong")
    closed = [
        np.flatnonzero(component_ids == p)
        for p in set(component_ids)
        if not table[component_ids == p][:, component_ids != p].any()
    ]
    assert sorted(chain.classes) == sorted(tuple(map(str, members)) for members in closed)
    for members, period in zip(chain.classes, chain.periods, strict=True):
        indices = list(map(int, members))
        assert (
            np.isclose(abs(np.linalg.eigvals(table[np.ix_(indices, indices)])), 1, 0, 1e-9).sum()
            == period
        )
    lazy_limit = np.linalg.matrix_power((table + np.eye(size)) / 2, 2**22)
    assert to_array(chain.stationary) == pytest.approx(start @ lazy_limit, abs=1e-8)


def test_rare_transitions_keep_their_precision():
    chain = pgmdsl.chain([[1, 1e-20, 0], [3e-20, 0.5, 0.5], [0, 0.5, 0.5]])
    assert to_array(chain.stationary) == pytest.approx([0.6, 0.2, 0.2])


def test_reducible_and_periodic_chains_are_reported(pgm):
    ruin = "[[1,0,0,0], [.5,0,.5,0], [0,.5,0,.5], [0,0,0,1]]"
    assert pgmdsl.chain(ruin, 1).stationary[3] == pytest.approx(1 / 3)
    with pytest.raises(pgmdsl.OptionError, match="needs a start"):
        _ = pgmdsl.chain(ruin).stationary
    assert "reducible and aperiodic; closed: {0}, {3}; transient: 1, 2" in pgm("chain", ruin)[1]
    assert "periodic, with period 2" in pgm("chain", "[[0,1],[1,0]]", "--states", "a,b")[1]


@pytest.mark.parametrize(
    "content",
    [WEATHER.to_csv(), WEATHER.to_csv(index=False), WEATHER[::-1].to_csv(index_label="from")],
    ids=range(3),
)
def test_labelled_transition_matrix(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    for table in (tmp_path / "t.csv", WEATHER[::-1]):
        assert pgmdsl.chain(table, {"rain": 1}).distribution(1) == {"sun": 0.5, "rain": 0.5}


def test_labels_bind_by_name():
    assert pgmdsl.chain(WEATHER, states=["rain", "sun"]).stationary["sun"] == pytest.approx(5 / 6)
    assert pgmdsl.chain(pd.DataFrame(WEATHER.values)[[1, 0]]).stationary[0] == pytest.approx(5 / 6)
    with pytest.raises(pgmdsl.ModelError, match="its own states"):
        pgmdsl.chain(WEATHER, states=["rain", "snow"])


def test_second_order_chain_is_rejected():
    text = "node X[0] : table .5 .5\nnode X[1] | X[0] : table .9 .1 .5 .5\n"
    text += "for t in 2..3 { node X[t] | X[t-1], X[t-2] = X[t-1] != X[t-2] }"
    with pytest.raises(pgmdsl.ModelError, match="have a different CPD"):
        pgmdsl.chain(pgmdsl.parse(text))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["[[.5, .2], [.5, .8]]"], "transposed table would be valid"),
        (["[[1.5, -.5], [0, 1]]"], "holds -0.5"),
        (["[[1, 0, 0], [0, 1, 0]]"], "square"),
        (["[[1]]", "--start", "x"], "no state x"),
        (["[[1, 0], [0, 1]]", "--start", "[.5, .2]"], "sums to 0.7"),
        (["[[1]]", "--states", "1..2"], "needs 1 different states"),
        (["[[1]]", "--paths", 2], "needs a start"),
        ([WALK, "--steps", -1], "steps must be"),
        ([ROOT / "examples" / "mrf.pgm"], "no node whose one parent"),
        (["missing.csv"], "cannot read"),
    ],
)
def test_invalid_chain_arguments_are_rejected(pgm, arguments, message):
    status, out, err = pgm("chain", *arguments)
    assert (status, out) == (2, "")
    assert message in err
