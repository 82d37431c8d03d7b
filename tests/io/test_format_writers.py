"""Writers of other tools' formats: a saved model reloads unchanged, or the writer reports why
not.
"""

import warnings

import numpy as np
import pytest
from helpers import FIVE
from model_equality import assert_models_equal
from sample_files import GAUSSIAN_NET, PGM

import pgmdsl
from pgmdsl import ModelNote

LABELLED_FORMATS = ["bif", "xml", "net", "xdsl"]
SPECIAL_LABELS = r"""
node "wind speed" {"<5", "5-10", größer} : table [0.5, 0.3, 0.2]
node wind_speed {warm, cold, mild} | "wind speed" : table [.7 .2 .1  .1 .2 .7  0 1e-20 1]
node "table" {default, " a\"b\\", "--> & ]]>", "x\ny", "% // /*", -1, 1} : table 0 0 0 0 0 0 1
node "node" {"風", "雨", "pgmdsl alias warm cold"} | "table" : categorical(0.5, 0.25, 0.25)
"""
NOISY_OR = "node x[0..{last}] : bernoulli(0.1)\nnode Y | x : noisy_or(x = 0.5, leak = 0.01)\n"


def save_and_reload(model, path):
    """Return the reloaded model, and the warnings from saving it."""
    with warnings.catch_warnings(record=True, action="always") as notes:
        model.save(path)
    return pgmdsl.load(path), "\n".join(str(note.message) for note in notes)


@pytest.mark.parametrize("suffix", ["pgm", "bif.gz", *LABELLED_FORMATS])
def test_names_states_and_their_order_survive(tmp_path, suffix):
    simple_model, special_model = pgmdsl.parse(PGM), pgmdsl.parse(SPECIAL_LABELS)
    reloaded, notes = save_and_reload(simple_model, tmp_path / f"m.{suffix}")
    assert_models_equal(reloaded, simple_model)
    assert not notes
    reloaded, notes = save_and_reload(special_model, tmp_path / f"m.{suffix}")
    assert reloaded.variables == special_model.variables
    assert [reloaded.states(v) for v in reloaded.variables] == [
        special_model.states(v) for v in reloaded.variables
    ]
    assert reloaded.states("wind_speed") == ("warm", "cold", "mild")
    assert reloaded.query("wind_speed")["wind_speed"]["warm"] == pytest.approx(0.38)
    assert ("other tools will see" in notes) == (suffix != "pgm")


@pytest.mark.parametrize("suffix", [*LABELLED_FORMATS, "uai"])
def test_numbers_are_written_without_extra_digits(tmp_path, suffix):
    text = "node A {a, b, c} : table .7 .2 .1\nnode B {no, yes} : bernoulli(0.7)"
    save_and_reload(pgmdsl.parse(text), path := tmp_path / f"m.{suffix}")
    content = path.read_text().replace(",", "")
    assert "0.7 0.2 0.1" in content and "0.3 0.7" in content


def test_uai_stores_factors_energies_and_likelihoods(tmp_path):
    text = PGM + "var s {-1, 1}\nenergy s * (B == b1)\nfactor (C, A) : table 1 2 3 4\n"
    model = pgmdsl.parse(text + "likelihood B : [1, 2, 3]\nfactor () : table [5]")
    reloaded, notes = save_and_reload(model, tmp_path / "m.uai")
    expected, actual = model.query("B"), reloaded.query("1")
    assert list(actual["1"].values()) == pytest.approx(list(expected["B"].values()))
    assert actual.log_z == pytest.approx(expected.log_z) and "holds no names" in notes


def test_gaussian_nodes_round_trip(load, tmp_path):
    model = load("m.net", GAUSSIAN_NET)
    reloaded = save_and_reload(model, tmp_path / "saved.net")[0]
    assert reloaded.query("X", evidence={"Y": 2})["X"].mean == pytest.approx(
        model.query("X", evidence={"Y": 2})["X"].mean
    )
    model = pgmdsl.parse("node X : normal(1, sd = 2)\nnode Y | X : normal(-3 * X, precision = 4)")
    for suffix in ("json", "net"):
        y = save_and_reload(model, tmp_path / f"m.{suffix}")[0].query("Y")["Y"]
        assert (y.mean, y.sd**2) == pytest.approx((-3, 36.25))


@pytest.mark.parametrize(("suffix", "parent_count"), [("bif", 12), ("xdsl", 3), ("xdsl", 60)])
def test_gates_round_trip(tmp_path, suffix, parent_count):
    text = (
        NOISY_OR.format(last=parent_count - 1)
        + "node Z | Y : table .9 .1 .2 .8\nnode N | Y = not Y"
    )
    reloaded, notes = save_and_reload(pgmdsl.parse(text), tmp_path / f"m.{suffix}")
    answer, p = reloaded.query("Y", "Z", "N"), 1 - 0.99 * 0.95**parent_count
    actual = [answer[name][1] for name in "YZN"]
    np.testing.assert_allclose(actual, [p, 0.1 + 0.7 * p, 1 - p])
    assert (
        ("reverses those of Y" in notes)
        == (parent_count == 60)
        == (reloaded.states("Y") == ("1", "0"))
    )


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("bif", "var A {0, 1}", "A is a var"),
        ("net", PGM + "factor (A) : table 1 2", "has factors"),
        ("xml", PGM + "energy A == a0", "has energies"),
        ("xdsl", PGM + "likelihood A : [1, 2]", "has likelihoods"),
        ("bif", PGM + "do A = a1", "the intervention A=a1"),
        ("bif", "node X : normal(0, sd = 1)", "X is continuous"),
        ("uai", "var X : real\nenergy X^2", "X is continuous"),
        ("net", "node X : uniform(0, 1)", "X is a continuous node with the distribution uniform"),
        ("net", NOISY_OR.format(last=59), "Y is a node with too many parents"),
        ("uai", NOISY_OR.format(last=59) + "energy Y", "too many inputs"),
        ("uai", "var A {0, 1}\nenergy 1000 * A", "an energy of 1000"),
        ("xdsl", "node A : table [1]", "A has one state"),
        ("json", PGM, "A is discrete"),
        ("txt", PGM, "cannot tell the format"),
    ],
    ids=lambda value: value[-20:],
)
def test_lossy_conversion_is_rejected_and_preserves_the_existing_file(
    tmp_path, suffix, text, message
):
    (path := tmp_path / f"m.{suffix}").write_text("earlier")
    with pytest.raises(pgmdsl.ModelError, match=message):
        pgmdsl.parse(text).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_convert_command(pgm, tmp_path):
    status, out, err = pgm("convert", FIVE, tmp_path / "five.net")
    assert (status, out) == (0, "") and "no evidence, so this is left out: E=1" in err
    assert "0.470995" in pgm("query", tmp_path / "five.net", "A | E=1")[1]
    (tmp_path / "p.csv").write_text("0.25,0.75\n")
    (tmp_path / "m.pgm").write_text("data p\nnode A : table p\n")
    arguments = "convert", tmp_path / "m.pgm", tmp_path / "m.bif"
    assert pgm(*arguments, "--data", f"p={tmp_path / 'p.csv'}")[0] == 0
    assert "table 0.25, 0.75;" in (tmp_path / "m.bif").read_text()
    status, _, err = pgm("convert", FIVE, tmp_path / "absent" / "five.pgm")
    assert status == 2 and "cannot write" in err and "five.pgm" in err


GENIE = """<smile version="1.0" id="N"><nodes>
<cpt id="R"><state id="no"/><state id="yes"/><probabilities>0.8 0.2</probabilities></cpt>
</nodes><extensions><genie version="1.0" name="N">
<node id="R"><name>Rain today</name><comment>Gauge 7</comment></node>
</genie></extensions></smile>"""


@pytest.mark.parametrize("suffix", ["xdsl", "net", "bif", "xml", "pgm"])
def test_convert_keeps_annotations(load, tmp_path, suffix):
    load("in.xdsl", GENIE).save(first := tmp_path / f"out.{suffix}")
    pgmdsl.load(first).save(second := tmp_path / "again.xdsl")
    assert "Gauge 7" in second.read_text().partition('<node id="R">')[2]
    for text in (first.read_text(), second.read_text()):
        assert "Rain today" in text
        assert "Gauge 7" in text


def test_dropped_annotations_emit_a_warning(load, tmp_path):
    with pytest.warns(ModelNote) as notes:
        load("in.xdsl", GENIE).save(tmp_path / "out.uai")
    assert any("comments" in str(note.message) for note in notes)
