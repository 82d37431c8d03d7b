"""Every model saves as `.pgm` and loads back the same."""

import re
import warnings

import numpy as np
import pytest
from helpers import ROOT
from model_equality import assert_models_equal
from scipy import sparse

import pgmdsl

EVERY_STATEMENT = r"""
const k = 1
const "two words" = [[1/3, 2/3], [0.5, 0.5]]
node "wind speed" {"<5", "5-10", größer} : table [0.5, 0.3, 0.2]
node T {warm, cold, mild} | "wind speed" : table [.7 .2 .1  .1 .2 .7  0 0 1]
node 7 {"k", "else", "a\"b\\c\n", -1.50} : table [0.1, 0.2, 0.3, 0.4]
node table {1, 2} | 7 : bernoulli(if "7" == "k" then 2^-k else (-0.5)^2 - -0.25)
node warm | T = T == "warm" or not (T != cold)
var n[3] {0, 1}
node n[0] : table [0.5, 0.5]
for i in 1..2 if i > 0 { node n[i] | n[i-1] : table "two words" }
factor (n[0], warm) : table [1, 2, 3, 4]
factor z() : table [2]
energy (1 - (n[0] - n[1])) * sum([j * 2 for j in 0..2] * n) / (2 * 3)
likelihood T : [1, 2, 3]
evidence n = [?, k, ?], 7 = "k"
do "table" = 2
query T, 7 | warm = 1
query P(n[0] + n[2] > 0)
"""


def iter_model_texts():
    files = [*ROOT.glob("examples/*.pgm"), *ROOT.glob("tests/programs/good/*.pgm")]
    yield from (path.read_text("utf-8") for path in sorted(files))
    for page in sorted(ROOT.glob("docs/**/*.md")):
        yield from re.findall(r"^```pgm\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    yield EVERY_STATEMENT


def save_and_reload(model, path):
    model.save(path)
    return pgmdsl.load(path)


def test_every_model_in_the_repository_round_trips(tmp_path):
    for text in iter_model_texts():
        with warnings.catch_warnings(action="ignore", category=pgmdsl.ModelNote):
            model = pgmdsl.parse(text)
            assert_models_equal(model, save_and_reload(model, tmp_path / "saved.pgm"))


def test_saved_tables_are_labelled_and_keep_their_digits(tmp_path):
    text = "node R {no, yes} : table .7 .3\nnode G {a, bb, c} | R : table .7 .2 .1  .25 .75 0"
    pgmdsl.parse(text).save(tmp_path / "m.pgm")
    assert (tmp_path / "m.pgm").read_text() == (
        "node R {no, yes} : table [0.7, 0.3]\n\n"
        "node G {a, bb, c} | R : table {\n"
        "  R   | a    bb   c\n"
        "  no  | 0.7  0.2  0.1\n"
        "  yes | 0.25 0.75 0\n"
        "}\n"
    )


def test_saved_lattice_keeps_its_loop(tmp_path):
    pgmdsl.load(ROOT / "examples" / "ising.pgm").save(tmp_path / "m.pgm")
    assert len((tmp_path / "m.pgm").read_text().splitlines()) < 15


def test_data_of_every_type_is_embedded_in_the_file(tmp_path):
    text = """
    data W, y, seen, one, ends, Q
    var s[2, 2] {no, "not sure", W}
    var x[12000] : real(-5, inf)
    energy sum(W[0] * (s == no)) + x @ Q @ x
    for e in 0..len(ends)-1 { energy x[ends[e, 0]] }
    evidence x[0..2] = y, s[0] = seen, s[1, 1] = one
    """.replace(", W}", ', "W"}')
    data = {
        "W": np.random.default_rng(0).normal(size=(3, 2, 2)),
        "y": [1e-300, np.nan, -3],
        "seen": [None, "W"],
        "one": np.array("not sure"),
        "ends": np.zeros((0, 2)),
        "Q": sparse.coo_array(([2.0, 0.1, 3], ([0, 5, 11999], [0, 7, 3])), (12000, 12000)),
    }
    model = pgmdsl.parse(text, data)
    assert_models_equal(model, save_and_reload(model, tmp_path / "m.pgm.gz"))


def test_empty_data_keeps_its_shape(tmp_path):
    text = "data e, W\nvar C[2] {0, 1}\nenergy C[1] * len(W) + sum(C[e[:, 0]] * C[e[:, 1]])"
    model = pgmdsl.parse(text, {"e": np.zeros((0, 2)), "W": np.zeros((3, 0))})
    assert save_and_reload(model, tmp_path / "m.pgm").query()["C[1]"][1] == pytest.approx(
        1 / (1 + np.e**3)
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("empty([2, 2])", "with a 0 in it"),
        ("empty([0, -1])", "no array can have"),
        ("1\nnode B = table {\n | a b\n | .5 .5\n}", "only 0 and 1"),
        ("labels([a, 1])", "expected a label"),
        ("labels([[a], [b, c]])", "differ in length"),
        ("sparse([2, 2], [0], [0, 1], [1])", "invalid arguments to sparse"),
        ("sparse([2, 2], [0], [2], [1])", "outside 0..1"),
    ],
)
def test_invalid_data_literals_are_rejected(value, message):
    with pytest.raises(pgmdsl.ModelError, match=message):
        pgmdsl.parse(f"const c = {value}\nvar A {{0, 1}}")
