"""A labelled table is aligned by its labels, wherever a table is accepted."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import pgmdsl
from pgmdsl import Builder, ModelError

RAIN = "node Rain {no, yes} : table [0.5, 0.5]\n"
GRASS = "data T\n" + RAIN + "node Grass {dry, wet} | Rain : table {}"
FRAME = pd.DataFrame({"wet": [0.9, 0.3], "dry": [0.1, 0.7]}, index=["yes", "no"])
NAMED = FRAME.rename_axis(index="Rain", columns="Grass")
CASES = pd.DataFrame(
    [("yes", "wet")] * 9 + [("yes", "dry")] + [("no", "wet")] * 3 + [("no", "dry")] * 7,
    columns=["Rain", "Grass"],
)
FORMS = {
    "frame": FRAME,
    "transposed": FRAME.T,
    "named and transposed": NAMED.T,
    "mixed case": FRAME.rename(index=str.upper, columns=str.title),
    "crosstab": pd.crosstab(CASES["Rain"], CASES["Grass"], normalize="index"),
    "series": NAMED.stack(),
    "swapped levels": NAMED.stack().swaplevel(),
    "long": NAMED.stack().rename("p").reset_index(),
    "text column": NAMED.reset_index(),
    "polars": pl.from_pandas(NAMED.reset_index()),
    "xarray": xr.DataArray(NAMED.T),
    "nested dictionaries": FRAME.to_dict("index"),
    "dictionary of columns": NAMED.reset_index().to_dict("list"),
    "dictionary of rows": {"yes": [0.1, 0.9], "no": [0.7, 0.3]},
    "tuple keys": NAMED.stack().to_dict(),
    "list of series": [FRAME.loc["no"], FRAME.loc["yes"][::-1]],
    "column labels only": FRAME[::-1].reset_index(drop=True),
    "row labels only": pd.DataFrame(FRAME[["dry", "wet"]].to_numpy(), FRAME.index),
    "no labels": pd.DataFrame([[0.7, 0.3], [0.1, 0.9]]),
}


def parse_grass(table, expression="T"):
    return pgmdsl.parse(GRASS.replace("{}", expression), {"T": table})


def assert_grass_cpt(model):
    actual = [model.query("Grass", evidence={"Rain": x})["Grass"]["wet"] for x in ("no", "yes")]
    assert actual == pytest.approx([0.3, 0.9])


@pytest.mark.parametrize("form", FORMS)
def test_each_table_type_is_aligned_at_each_interface(form, tmp_path):
    table, uniform_text = FORMS[form], RAIN + "node Grass {dry, wet} | Rain : table .5 .5 .5 .5"
    model = parse_grass(table)
    model.save(path := tmp_path / "m.pgm")
    for variant in (model, pgmdsl.load(path), pickle.loads(pickle.dumps(model))):
        assert_grass_cpt(variant)
    assert_grass_cpt(pgmdsl.parse(uniform_text).updated(tables={"Grass": table}))
    builder = Builder().node("Grass", ["dry", "wet"], "Rain", table).node("Rain", ["no", "yes"])
    assert_grass_cpt(builder.build())
    builder = Builder().var("Rain", ["no", "yes"]).var("Grass", ["dry", "wet"])
    assert_grass_cpt(builder.factor(["Rain", "Grass"], table).build())
    factor = "var Rain {no, yes}\nvar Grass {dry, wet}\nfactor f(Rain, Grass) : table 1 1 1 1"
    assert_grass_cpt(pgmdsl.parse(factor).updated(tables={"f": table}))


@pytest.mark.parametrize(
    "content",
    [
        ",wet,dry\nyes,.9,.1\nno,.3,.7\n",
        "Rain,wet,dry\nyes,.9,.1\nno,.3,.7\n",
        "Grass given rain\n\nRain;wet;dry\nyes;0,9;0,1\nno;0,3;0,7\n;;\n",
        "wet,dry\nyes,.9,.1\nno,.3,.7\n",
        "wet,dry,\n.3,.7\n.9,.1\n",
        ",Rain,wet,dry\n0,yes,.9,.1\n1,no,.3,.7\n",
        "wet,dry\n.3,.7\n.9,.1\n",
        "yes,.1,.9\nno,.7,.3\n",
        "Grass,Rain,p\nwet,yes,.9\nwet,no,.3\ndry,yes,.1\ndry,no,.7\n",
        '"","V1","V2"\n"1",.7,.3\n"2",.1,.9\n',
    ],
)
def test_labelled_csv_file_is_aligned(pgm, tmp_path, content):
    (path := tmp_path / "t.csv").write_text(content)
    assert_grass_cpt(parse_grass(path))
    builder = Builder().node("Rain", ["no", "yes"])
    assert_grass_cpt(builder.node("Grass", ["dry", "wet"], "Rain", path).build())
    (model := tmp_path / "m.pgm").write_text(GRASS.replace("{}", "T"))
    assert (
        "wet  0.900000" in pgm("query", model, "Grass", "-e", "Rain=yes", "--data", f"T={path}")[1]
    )


@pytest.mark.parametrize(
    ("table", "expression"),
    [
        (FRAME * 100, "T / 100"),
        (np.log(FRAME), "exp(T)"),
        (FRAME.T, "transpose(T)"),
        (FRAME, "T[:, :]"),
        (FRAME.mul([2, 5], axis=0), "[T[i] / sum(T[i]) for i in 0..1]"),
        (FRAME * 10, "U\nconst U = T / 10"),
    ],
)
def test_labels_pass_through_expressions(table, expression, tmp_path):
    (model := parse_grass(table, expression)).save(path := tmp_path / "m.pgm")
    assert_grass_cpt(model)
    assert_grass_cpt(pgmdsl.load(path))


@pytest.mark.parametrize(
    "line",
    [
        "node R {no, yes} : table p",
        "node R {no, yes} : categorical(p)",
        "node R {no, yes} : softmax(log(p))",
        "node R {no, yes} : table [.5, .5]\nlikelihood R : p",
        "node C : bernoulli(1)\nnode R {no, yes} | C : noisy_max(C = p)",
    ],
)
def test_series_is_aligned_as_one_row(line):
    model = pgmdsl.parse(f"data p\n{line}", {"p": pd.Series({"yes": 0.2, "no": 0.8})})
    assert model.query("R")["R"]["yes"] == pytest.approx(0.2)


@pytest.mark.parametrize("table", [pd.Series({"yes": 0.2, "no": 0.8}), {"yes": 0.2, "no": 0.8}])
def test_series_is_aligned_in_the_builder(table):
    assert Builder().node("R", ["no", "yes"], table=table).build().query()["R"]["yes"] == 0.2


@pytest.mark.parametrize(
    "lines",
    [
        "node G[0..1] {dry, wet} : table T",
        "for i in 0..1 { node G[i] {dry, wet} : table T[i] }",
        "for i in 0..1 {\nconst row = T[i]\nnode G[i] {dry, wet} : categorical(row)\n}",
    ],
)
def test_each_node_of_an_array_takes_one_row(lines):
    answer = pgmdsl.parse(f"data T\n{lines}", {"T": FRAME}).query()
    assert [answer[f"G[{i}]"]["wet"] for i in range(2)] == pytest.approx([0.9, 0.3])


def test_two_parents_with_the_same_states():
    index = pd.MultiIndex.from_product([["yes", "no"]] * 2, names=["B", "A"])
    table = pd.DataFrame({"yes": [0.9, 0.6, 0.3, 0.1], "no": [0.1, 0.4, 0.7, 0.9]}, index)
    builder = Builder().node("A", ["no", "yes"]).node("B", ["no", "yes"])
    model = builder.node("C", ["no", "yes"], ["A", "B"], table).build()
    assert model.query("C", evidence={"A": "no", "B": "yes"})["C"]["yes"] == pytest.approx(0.6)


def test_misnamed_index_levels_are_not_aligned_by_position():
    index = pd.MultiIndex.from_product([["no", "yes"]] * 2, names=["is_b", "is_a"])
    builder = Builder().node("A", ["no", "yes"]).node("B", ["no", "yes"])
    builder.node("C", 2, ["A", "B"], pd.DataFrame([[0.5, 0.5]] * 4, index))
    with pytest.raises(ModelError, match="could be for more than one"):
        builder.build()


def test_crosstab_file_with_boolean_labels(tmp_path):
    (path := tmp_path / "t.csv").write_text("A,False,True\nFalse,0.7,0.3\nTrue,0.1,0.9\n")
    text = "data T\nnode A {true, false} : table 1 0\nnode B {true, false} | A : table T"
    assert pgmdsl.parse(text, {"T": path}).query()["B"]["true"] == pytest.approx(0.9)


def test_labelled_data_with_a_missing_value_is_saved(tmp_path):
    frame = pd.DataFrame({"yes": [0.9, None], "no": [0.1, 0.8]})
    pgmdsl.parse("data p\nnode A {no, yes} : table p[0]", {"p": frame}).save(tmp_path / "m.pgm")
    assert pgmdsl.load(tmp_path / "m.pgm").query()["A"]["yes"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("node z : bernoulli(1)\nnode X | z : normal(m[z], sd = 1)", "index is a position"),
        ("node A : table m @ P", "labels differ in order"),
    ],
)
def test_arithmetic_does_not_pair_labels_by_position(line, message):
    data = {"m": pd.Series({1: 1.0, 0: 0.0}), "P": pd.DataFrame([[0.1, 0.9], [0.5, 0.5]])}
    with pytest.raises(ModelError, match=message):
        pgmdsl.parse(f"data m, P\n{line}", data)


def test_numbered_states_in_a_crosstab_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("A,0,1\n0,0.7,0.3\n1,0.1,0.9\n")
    model = pgmdsl.parse("data T\nnode A {1, 0} : table 1 0\nnode B | A : table T", {"T": path})
    assert model.query()["B"]["1"] == pytest.approx(0.9)


def test_normal_parameters_are_aligned_by_label():
    builder = Builder().node("Rain", ["no", "yes"], table=[0, 1])
    builder.normal("X", "Rain", intercept=pd.Series({"yes": 5, "no": 1}), sd={"yes": 2, "no": 1})
    actual = builder.build().query("X")["X"]
    assert (actual.mean, actual.sd) == pytest.approx((5, 2))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.rename(columns={"wet": "damp"}), 'label "damp", but the states of Grass'),
        (FRAME[:1], "expected|no entry for Rain=no"),
        (FRAME.rename(index={"no": "yes"}), "no entry for Rain=no"),
        (pd.crosstab(CASES["Rain"], CASES["Grass"], margins=True), 'label "All"'),
    ],
)
def test_mismatched_labels_are_rejected(table, message):
    with pytest.raises(ModelError, match=message):
        parse_grass(table)


def test_labels_that_could_be_indices_or_states_are_rejected():
    with pytest.raises(ModelError, match="could be positions, or states of A"):
        Builder().node("A", [1, 0], table=pd.Series([0.2, 0.8])).build()
    text = "data T\nnode Z : bernoulli(1)\nnode G {dry, wet} | Z : categorical(T[Z])"
    with pytest.raises(ModelError, match="index is a position"):
        pgmdsl.parse(text, {"T": FRAME.set_axis([1, 0])})
