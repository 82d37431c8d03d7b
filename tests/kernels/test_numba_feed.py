"""Feeds: drawing samples from inside Numba functions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import FIVE_PRIOR, matches_frequencies
from numba import njit, prange

import pgmdsl

A_GIVEN_E0 = 0.3 * 0.2625 / (0.7 * 0.645 + 0.3 * 0.2625)


@pytest.fixture
def five():
    return pgmdsl.parse(FIVE_PRIOR)


@njit(nogil=True)
def fill_from_feed(feed, n, column_count, evidence):
    out = np.empty((n, column_count))
    for i in range(n // 2):
        feed.fill(out[i], evidence[i % len(evidence)])
    feed.fill(out[n // 2 :], evidence[0])
    return out


@pytest.mark.parametrize(
    "options", [{}, {"method": "rejection"}, {"block": 1, "thin": 20}], ids=str
)
def test_feed_supports_every_method(five, options):
    feed = five.compile(observed="E", seed=0, **options).feed("A", "E")
    for state, p in ((1, 0.470995), (0, A_GIVEN_E0)):
        out = fill_from_feed(feed, 100_000, 2, np.array([[state]]))
        assert (out[:, 1] == state).all()
        assert matches_frequencies(out[:, 0].mean(), p, len(out) / 2)


def test_feed_accepts_new_evidence_at_each_draw(five):
    out = fill_from_feed(
        five.compile(observed="E", seed=0).feed("A", "E"), 16_000, 2, np.array([[0], [1]])
    )
    assert matches_frequencies(
        out[:8000].reshape(-1, 2, 2).mean(axis=0), [[A_GIVEN_E0, 0], [0.470995, 1]], 4000
    )
    regression = pgmdsl.parse("node X : normal(0, sd = 1)\nnode Y | X : normal(X, sd = 0.01)")
    feed, out = regression.compile(observed="Y", evidence={}).feed("X"), np.empty(1)
    for y in (0.5, -2):
        feed.fill(out, [y])
        assert out[0] == pytest.approx(y, abs=0.1)


def test_feed_shared_by_threads_yields_each_draw_once():
    model = pgmdsl.parse("node X : normal(0, sd = 1)")
    feed = model.feed(seed=0)

    @njit(nogil=True)
    def fill_rows(out):
        for i in prange(len(out)):
            feed.fill(out[i])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fill_rows, out := np.zeros((3, 100_000, 1))))
    model.feed(seed=0).fill(serial_draws := np.zeros((300_000, 1)))
    assert np.array_equal(np.sort(out.ravel()), np.sort(serial_draws.ravel()))


def test_feed_remains_usable_after_an_error():
    model = pgmdsl.parse("node A : table .5 .5\nnode B | A : table 1 0 0  0 1 0")
    feed = model.compile(observed="B").feed()
    for column_count, evidence, error in (
        (3, [1], ValueError),
        (2, [1, 1], ValueError),
        (2, [3], pgmdsl.OptionError),
        (2, [2], pgmdsl.ImpossibleEvidence),
        (2, [2], pgmdsl.ImpossibleEvidence),
    ):
        with pytest.raises(error):
            fill_from_feed(feed, 2, column_count, np.array([evidence]))
    assert fill_from_feed(feed, 2, 2, np.array([[1]])).tolist() == [[1, 1]] * 2
