"""BIF, UAI and evidence files. The parents' cardinalities differ, to expose swapped axes."""

import random
import warnings

import numpy as np
import pytest
from helpers import corrupt_text
from sample_files import (
    BIF,
    BIF_ROWS,
    CHILD_FASTEST_VALUES,
    DETERMINISTIC_XDSL,
    GAUSSIAN_NET,
    NET,
    NOISY_MAX_XDSL,
    TABLE,
    UAI,
    XMLBIF,
)

import pgmdsl
from pgmdsl.model.factors import iter_factors

# Without spaces in labels, the rows take the vectorised path.
SIMPLE_BIF = (BIF % BIF_ROWS).replace("very low", "low")
CHILD_SLOWEST_TABLE = "table .1 .2 .3 .4 .6 .7 .9 .8 .7 .6 .4 .3;"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.bif", BIF % BIF_ROWS),
        ("rows.BIF.gz", "\ufeff" + (BIF % BIF_ROWS).replace("\n", "\r\n")),
        ("plain.bif", SIMPLE_BIF),
        ("table.bif", BIF % CHILD_SLOWEST_TABLE),
        ("default.bif", BIF % BIF_ROWS.replace("(12+, None)", "default")),
        ("both.bif", BIF % (CHILD_SLOWEST_TABLE.replace(".1", ".5") + "(<5, very low) .1 .9;")),
        (
            "quoted.bif",
            (BIF % CHILD_SLOWEST_TABLE).replace("C | A, B", '"C" "A" "B"').replace("c0,", '"c0"'),
        ),
        ("bayes.uai", UAI),
        ("markov.uai.gz", "c a comment\n# another\n" + UAI.replace("BAYES", "MARKOV")),
    ],
    ids=lambda value: value[:12],
)
def test_table_axis_order(load, name, text):
    model = load(name, text)._definition
    (factor,) = (f for f in iter_factors(model.circuit.nodes + model.factors) if len(f.scope) == 3)
    assert factor.scope == (0, 1, 2)
    np.testing.assert_allclose(factor.table, TABLE)


def test_bif_labels_are_preserved(load):
    model = load("m.bif", BIF % BIF_ROWS)
    assert model.states("A") + model.states("B") == ("<5", "12+", "very low", "Asy/Patch", "None")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "m.bif",
            BIF % BIF_ROWS.partition("\n")[2],
            r"bif:7:14: error: C has no row for A=12\+, B=None",
        ),
        (
            "m.bif",
            BIF % (BIF_ROWS + "\n(<5, None) .5 .5;"),
            "bif:14:1: .* already given on line 11",
        ),
        ("m.bif", BIF % BIF_ROWS.replace("(<5, None", "(<5, none"), "bif:11:6: .*no state none"),
        ("m.bif", BIF % f"table {CHILD_FASTEST_VALUES};", "transposed table would be valid"),
        ("m.bif", SIMPLE_BIF.replace(".1, .9", ".1, .8"), "bif:9:1: .*A=<5, B=low of C sums"),
        ("m.bif", SIMPLE_BIF.replace(".1, .9", ".1, .9, 0").replace(".2, .8", "1"), "3 numbers"),
        ("m.bif", SIMPLE_BIF.replace(".1, .9", "-1, 2"), "bif:9:11: .*is negative"),
        ("m.bif", SIMPLE_BIF.replace("(<5, low", "(12+, low"), "bif:12:1: .*given on line 9"),
        ("m.bif", BIF % "table .5 .5;", "has 2 numbers; expected 12"),
        ("m.bif", (BIF % BIF_ROWS)[:-2], "ends inside this block"),
        ("m.bif", (BIF % BIF_ROWS).replace("[ 3 ]", "[ 4 ]"), "said to have 4 states but lists 3"),
        (
            "m.bif",
            (BIF % BIF_ROWS).replace("probability ( B", "probabilty ( B"),
            "B has no probability",
        ),
        ("m.bif", BIF % BIF_ROWS.replace(".7, .3;", ".7, nan;"), "nan is not a number"),
        ("m.bif", (BIF % BIF_ROWS) + "\n/* variable D { }", "comment is never closed"),
        ("m.bif", (BIF % BIF_ROWS) + "\nvariable D ", "bif:15:1: .*header cannot be read"),
        ("m.bif", (BIF % BIF_ROWS) + "\nVariable D { }", "lower case"),
        ("m.uai", UAI[:-8], "ends here; expected 12 numbers for table 2"),
        ("m.uai", UAI + "7", "unexpected text after the last table"),
        ("m.uai", UAI.replace("12 ", "11 "), "uai:10:1: .*length of table 2.*: 12"),
        ("m.uai", UAI.replace("3 0 1 2", "3 0 1 3"), "from 0 to 2"),
        ("m.uai", UAI.replace(".2 .3 .5", ".2 .3 .6"), "sums to 1.1"),
        ("m.uai", "MARKOV 9999999 2 2", "ends here"),
        ("m.uai", "MARKOV 999999999 2 2", "from 1 to 33,554,432"),
    ],
    ids=lambda value: value[:12],
)
def test_errors_give_the_location_and_cause(load, name, text, message):
    with pytest.raises(pgmdsl.ModelError, match=message):
        load(name, text)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("e.evid", "2 0 1 2 0", {"0": "1", "2": "0"}),
        ("e.evid", "1\n2 0 1 2 0\n", {"0": "1", "2": "0"}),
        ("e.evid", "2\n0 1\n2 0\n", {"0": "1", "2": "0"}),
        ("e.evid", "0", {}),
        ("e.evid", "1 0", {}),
        ("e.evid", "2\n0\n1 2 0", "holds 2 cases"),
        ("e.evid", "1 1 3", "a state of variable 1"),
        ("e.evid", "3 0 1", "ends here"),
        ("e.json", '\ufeff{"0": 1, "1": "2", "2": 0.0}', {"0": "1", "1": "2", "2": "0"}),
        ("e.json", '{"0": 1, "0": 0}', "already set to"),
        ("e.json", '{"0": 1,\n "9": 0}', "json:2:2: error: there is no variable 9"),
        ("e.json", '{"0": null}', "must be a string or a number"),
        ("e.json", "{0: 1}", "invalid JSON"),
        ("e.json", "[1]", "no JSON object"),
    ],
)
def test_evidence_files(load, tmp_path, name, text, expected):
    model, path = load("m.uai", UAI), tmp_path / name
    path.write_bytes(text.encode())
    if isinstance(expected, dict):
        assert model.query(evidence_file=path).evidence == expected
    else:
        with pytest.raises(pgmdsl.ModelError, match=expected):
            model.query(evidence_file=path)


@pytest.mark.parametrize(
    ("name", "text", "trial_count"),
    [
        ("m.bif", BIF % BIF_ROWS, 700),
        ("m.uai", UAI, 700),
        ("m.uai", UAI.replace("BAYES", "MARKOV"), 700),
        ("m.xml", XMLBIF, 280),
        ("m.net", NET, 280),
        ("m.net", GAUSSIAN_NET, 280),
        ("m.xdsl", NOISY_MAX_XDSL, 280),
        ("m.xdsl", DETERMINISTIC_XDSL, 280),
    ],
    ids=["bif", "bayes", "markov", "xmlbif", "net", "gaussian", "noisy", "deterministic"],
)
def test_corrupt_files_raise_only_model_errors(load, name, text, trial_count):
    rng, rejected_count = random.Random(0), 0
    for _ in range(trial_count):
        try:
            with warnings.catch_warnings(action="ignore"):
                load(name, corrupt_text(text, rng))
        except pgmdsl.ModelError as error:
            rejected_count += "error: " in str(error)
    assert rejected_count > trial_count * 5 / 7
