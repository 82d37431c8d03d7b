"""Fitting to rows with a weight column."""

import numpy as np
import pandas as pd
import pytest

import pgmdsl
from pgmdsl import ModelError, OptionError

NORMAL = pgmdsl.parse("node X : normal(0, sd = 1)")


THIRDS = pgmdsl.parse("node A {a, b, c} : table [1/3, 1/3, 1/3]")


def test_weight_scale_does_not_change_a_regression():
    frame = pd.DataFrame({"X": [1, 2, 4, 5], "n": 0.25})
    actual = NORMAL.fit(frame, weight="n").query()["X"]
    assert (actual.mean, actual.sd) == pytest.approx((3, 2.5**0.5))


def test_weights_count_as_repeated_rows():
    model = pgmdsl.parse("""
        node A : table .4 .6
        node B | A : table .7 .3 .2 .8
        node X | A : normal(A, sd = 1)
    """)
    rng = np.random.default_rng(0)
    frame = model.sample(60, seed=0).to_pandas().astype(float)
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    counts = rng.integers(0, 4, len(frame))
    for columns in (["A", "B", "X"], ["A", "B"]):
        rows, fixed = frame[columns], "X" if len(columns) == 2 else ()
        weighted = model.fit(rows.assign(n=counts), weight="n", fixed=fixed).report
        repeated = model.fit(rows.loc[rows.index.repeat(counts)], fixed=fixed).report
        assert weighted.rows == repeated.rows
        assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=1e-6)


@pytest.mark.parametrize(("cell", "message"), [(-1, "weight is -1"), (None, "weight is empty")])
def test_invalid_weights_are_rejected(cell, message):
    frame = pd.DataFrame({"A": ["a", "b"], "n": [1, cell]})
    with pytest.raises(ModelError, match=f"row 1, column n: the {message}"):
        THIRDS.fit(frame, weight="n")
    with pytest.raises(OptionError, match="no variable"):
        THIRDS.fit(frame, weight="A")
