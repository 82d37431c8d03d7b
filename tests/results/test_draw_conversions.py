"""Conversion of draws to pandas, Polars and xarray, and their diagnostics."""

import numpy as np
import pytest

import pgmdsl

MIXED = """
var s[2, 2] {-1, 1}
node C {red, green, blue} : table [0.2, 0.3, 0.5]
var x[2] : real
node Y | C : table [0.9, 0.1, 0.5, 0.5, 0.2, 0.8]
energy -s[0, 0] * s[0, 1] - s[0, 1] * x[0] + (x[0] - x[1])^2 * 3 + x[1]^2
evidence Y = 1
"""


def test_pandas_and_polars_frames_match_the_draws():
    draws = pgmdsl.parse(MIXED).sample(100, seed=0)
    pandas, polars = draws.to_pandas(), draws.to_polars()
    assert polars["C"].dtype.categories.to_list() == list(pandas["C"].cat.categories)
    for name in draws:
        assert polars[name].to_list() == pandas[name].tolist() == draws[name].tolist()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:::arviz")
@pytest.mark.parametrize(("chain_count", "draw_count"), [(4, 5000), (3, 7), (64, 301)])
def test_diagnostics_match_arviz(chain_count, draw_count):
    arviz = pytest.importorskip("arviz")
    options = {"method": "gibbs", "block": 1, "chains": chain_count, "warmup": 200, "seed": 0}
    draws = pgmdsl.parse(MIXED).sample(chain_count * draw_count + 1, **options)
    data = draws.to_xarray()
    assert data["s"].shape == (chain_count, draw_count, 2, 2)
    assert data["x"][1, 2, 0] == draws["x[0]"][2 * chain_count + 1]
    assert np.array(data["C"].attrs["states"])[data["C"][0, 1]] == draws["C"][chain_count]
    assert (list(data), data["Y"]) == (["s", "C", "x"], 1)
    assert len(arviz.summary(data)) == 7
    arviz_diagnostics = arviz.rhat(data), arviz.ess(data), arviz.mcse(data)
    for name in data:
        for actual, expected in zip(draws.diagnostics(name), arviz_diagnostics, strict=True):
            assert actual == pytest.approx(expected[name].values, rel=1e-9)
    # the run's diagnostics are the worst over variables, computed without storing draws
    if draw_count > 100:
        assert draws.rhat == pytest.approx(float(arviz_diagnostics[0].to_array().max()), abs=0.01)
        assert 0.5 < draws.ess / float(arviz_diagnostics[1].to_array().min()) < 2


GAUSSIAN_PAIR = "node X : normal(0, sd = 1)\nnode Y | X : normal(X, sd = 1)\n"


def test_data_frame_is_a_copy_of_the_draws():
    draws = pgmdsl.parse(GAUSSIAN_PAIR).sample(5, seed=0)
    expected = draws["X"].tolist()
    frame = draws.to_pandas()
    frame.loc[:, "X"] = 99.0
    draws.to_xarray()["X"].values[:] = 99.0
    assert draws["X"].tolist() == expected
