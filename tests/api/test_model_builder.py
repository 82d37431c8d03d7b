"""Models from Python values."""

import numpy as np
import pytest
from model_equality import assert_models_equal
from sample_files import PGM, TABLE

import pgmdsl
from pgmdsl import Builder


def test_builder_matches_the_parsed_model(tmp_path):
    builder = Builder().node("A", ["a0", "a1"]).node("B", ("b0", "b1", "b2"), table=[0.2, 0.3, 0.5])
    table = TABLE.round(1)
    builder.node("C", ["c0", "c1"], ["A", "B"], table).var(7, 2).factor([7, "A"], [[1, 2], [3, 4]])
    table[...] = 0  # the builder has its own copy
    expected = pgmdsl.parse(PGM + "var 7 {0, 1}\nfactor (7, A) : table 1 2 3 4")
    assert_models_equal(builder.build(), expected)
    builder.build().save(tmp_path / "m.pgm")
    assert_models_equal(pgmdsl.load(tmp_path / "m.pgm"), expected)


@pytest.mark.parametrize("states", [["X", "pi"], list(range(20)), [f"s {k}" for k in range(20)]])
def test_normal_nodes_can_be_declared_in_any_order(tmp_path, states):
    slopes = np.arange(len(states)) + 2.0
    builder = Builder().normal("Y", ["X", "Z"], intercept=-slopes, slopes={"X": slopes}, sd=0.5)
    builder.normal("X", intercept=2, variance=4).node("Z", states).build().save(tmp_path / "m.pgm")
    y = pgmdsl.load(tmp_path / "m.pgm").query("Y", evidence={"Z": states[1]})["Y"]
    assert (y.mean, y.sd**2) == pytest.approx((3, 36.25))


@pytest.mark.parametrize(
    ("add_node", "message"),
    [
        (lambda b: b.node("B", 2, "A", [[0.5, 0.9], [1, 0]]), "the row A=no of B sums to 1.4"),
        (lambda b: b.node("B", 3, "A", np.ones((3, 2)) / 3), r"3 x 2; expected 2 \(A\) x 3"),
        (lambda b: b.node("B", 2, table=[-1, 2]), "holds -1"),
        (lambda b: b.node("B", 2, table=[None, 1]), "no missing values"),
        (lambda b: b.node("B", 2, table=[[1], [0, 1]]), "rows of equal length"),
        (lambda b: b.node("B", 2, "a"), "no variable a\n  hint: did you mean A"),
        (lambda b: b.node("B", 2, "B"), "listed twice|cycle"),
        (lambda b: b.node("B", ["x", "x"]), "x is listed twice"),
        (lambda b: b.node("B", "xy"), "states are a list"),
        (lambda b: b.node("B", {"x", "y"}), "a set has no order"),
        (lambda b: b.node("B", 10**12), "it may have 1 to 65,535"),
        (lambda b: b.var("B", 2).node("B", 2), "already declared"),
        (lambda b: b.normal("B", sd=0), "must be positive"),
        (lambda b: b.normal("B", sd=1, variance=1), "only one of"),
        (lambda b: b.normal("B", "A", slopes={"A": 1}), "no continuous parent"),
        (lambda b: b.normal("B", "A", intercept=[1, 2, 3]), "the intercept is a list of 3"),
    ],
)
def test_errors_name_the_node(add_node, message):
    with pytest.raises(pgmdsl.ModelError, match=f"^node B: error: .*({message})"):
        add_node(Builder().node("A", ["no", "yes"])).build()
