"""Each file dialect gives the canonical file's result, or an error that names the cause."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pgmdsl
from pgmdsl import ModelError, ModelNote
from pgmdsl.io.formats.data_loading import read_data

NORMAL = pgmdsl.parse("node X : normal(0, sd = 1)")
MEAN = "data y\nnode M : normal(mean(y), sd = 1)"
THIRDS = pgmdsl.parse("node A {a, b, c} : table [1/3, 1/3, 1/3]")
CAFE = 'node "Café" {"frío", "más"} : table [0.25, 0.75]\nnode B | "Café" : table .9 .1 .2 .8\n'


@pytest.fixture
def write_file(tmp_path):
    """Write text with ` / ` for each line break, or a workbook from the rows of each sheet."""

    def write_content(content, name="c.csv", encoding="utf-8"):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_bytes((content.replace(" / ", "\n") + "\n").encode(encoding))
            return path
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in content.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(path := path.with_suffix(".xlsx"))
        return path

    return write_content


def read_x_column(path):
    with pytest.warns(ModelNote):
        return NORMAL.predict(path, "X")["X.mean"].to_pylist()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("suffix", ["pgm", "bif", "net", "xdsl", "xml"])
@pytest.mark.filterwarnings("ignore:.*names are invalid in")
def test_model_is_read_in_each_encoding(tmp_path, load, suffix, encoding):
    pgmdsl.parse(CAFE).save(path := tmp_path / f"clean.{suffix}")
    answer = load(f"m.{suffix}", path.read_text("utf-8"), encoding).query()
    assert answer["Café"]["más"] == pytest.approx(0.75)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_cases_data_and_evidence_are_read_in_each_encoding(write_file, encoding):
    model = pgmdsl.parse(CAFE)
    cases = write_file("Café / frío / más", encoding=encoding)
    assert model.predict(cases, "B")["B=1"].to_pylist() == pytest.approx([0.1, 0.8])
    assert read_data("y", write_file("frío,más", encoding=encoding)).tolist() == ["frío", "más"]
    evidence = write_file('{"Café": "más"}', "e.json", encoding)
    assert model.query("B", evidence_file=evidence)["B"]["1"] == pytest.approx(0.8)


@pytest.mark.parametrize("row", ["30 70", "3 7", "0.3 0.7"])
@pytest.mark.filterwarnings("ignore::pgmdsl.ModelNote")
def test_hugin_counts_and_percentages_are_normalised(load, row):
    text = f'net {{}}\nnode A {{ states = ("a" "b"); }}\npotential (A) {{ data = ({row}); }}'
    assert load("m.net", text).query()["A"]["a"] == pytest.approx(0.3)


def test_oobn_and_xml03_suffixes_are_recognised(tmp_path, load):
    body = 'node A { states = ("a" "b"); }\npotential (A) { data = (0.3 0.7); }'
    assert load("m.oobn", f"class M {{\n{body}\n}}").query()["A"]["a"] == pytest.approx(0.3)
    THIRDS.save(path := tmp_path / "m.xml")
    assert load("m.xml03", path.read_text()).query()["A"]["a"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("table", ["[-1e-17, 1]", "[1 - 0.9 - 0.1, 1]"])
def test_rounding_residue_is_treated_as_zero(table):
    assert pgmdsl.parse(f"node A : table {table}").query()["A"]["0"] == 0
    assert pgmdsl.Builder().node("A", 2, table=[-1e-17, 1]).build().query()["A"]["0"] == 0
    with pytest.raises(ModelError, match="negative"):
        pgmdsl.parse("node A : table [-1e-3, 1]")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('X,id / "1,234.5",a / "2,000",b / 7,c', [1234.5, 2000, 7]),
        ('X,rate / "1,234",0.5', [1234]),
        ("X;id / 1.234,5;a / 52.000;b", [1234.5, 52000]),
        ("X;id / 1\u00a0234,5;a / 1'000;b", [1234.5, 1000]),
        ("X;id / 1,234;a", [1.234]),
        ("X;day / 1,234;12.03", [1.234]),
        ('X,codes / 52.125,"a,b"', [52.125]),
        ("X / 1,5 / 2", [1.5, 2]),
        ("id,X,rating / 1,10,good / 2,20,average / 3,35,poor", [10, 20, 35]),
        ("name,X / Ann,1 / Max,7", [1, 7]),
        ("rating,X / average,1 / good,5 / average,2", [1, 5, 2]),
        (f'X,note / 1,short / 2,"{"x" * 3_000_000}" / 4,short', [1, 2, 4]),
    ],
    ids=range(12),
)
def test_number_notations_in_case_files(write_file, content, expected):
    assert read_x_column(write_file(content)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,X / a,1 / b,2 / c,3 / Total,6", "line 5 .* Total seems to hold a summary"),
        ("id,X / a,1 / b,2 / c,3 / Mean:,2 / , / ,", "line 5 .* holds? a summary"),
        ("id,X / a,1 / b,2 / c,3 / Total,", "line 5 .* a summary"),
        ("id,X / a,1 / Subtotal,1" + " / b,2" * 20, "line 3 .* a summary"),
        ("id,X / a,1 / b,2 / c,4 / Yhteensä,7", "line 5 .* sum of the rows above"),
        ("id,X / units,1000 / a,1 / b,2 / c,3", "line 2 .* units"),
        ("X,mass / ,kg / 1,70 / 2,80", "line 2 .* kg in a column of numbers"),
        ("id,X / ,- / a,1", "line 2 .* dashes could be units"),
        ("id,X / a,1 / b,2 / Total,3 / c,6 / d,1 / Total,7", "line 4 .* a summary"),
        ("id,X / a,1 / b,2 / Total sales,3", "line 4 .* a summary"),
        ("X;month / 52.000;1.2", "point in 52.000 could mark"),
        ("X\tid / 5.600\ta / 200\tb", "point in 5.600 could mark"),
        ("id,X / ,cm / a,1", "line 2 .* cm is not a finite number"),
        ("X;price / 52.000;1,5", "point in 52.000 could mark"),
        ('X,id / "1,234",a', "comma in 1,234 could mark"),
    ],
)
def test_summary_rows_and_ambiguous_numbers_are_rejected(write_file, content, message):
    for call in (NORMAL.fit, lambda path: NORMAL.predict(path, "X")):
        with pytest.raises(ModelError, match=message):
            call(write_file(content))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,5;2,5 / 3,5;4,5", [[1.5, 2.5], [3.5, 4.5]]),
        ("Survey /  / a,b / 1,2 / 3,4", [[1, 2], [3, 4]]),
        ("Survey,, / Year,2026, / ,, / a,b,c / 1,2,3 / 4,5,9", [[1, 2, 3], [4, 5, 9]]),
        ("A survey of 2026 / 1,2,3 / 4,5,9", [[1, 2, 3], [4, 5, 9]]),
        ("Survey /  / y / 1.5 / 2", [1.5, 2]),
        ('a,b / "1,234.5",2 / "3,000",4', [[1234.5, 2], [3000, 4]]),
        ("1,5 / 2 / 3,25", [1.5, 2, 3.25]),
        ("id,y / a,1 / b,2", [1, 2]),
        ("sep=, / y / 1 / 2", [1, 2]),
        ("y / inf / 1 / 2 / 3", [np.inf, 1, 2, 3]),
        (" ".join(["12.345"] * 30), [12.345] * 30),
        ("5 / 1.5 / 7.5", [5, 1.5, 7.5]),
        ('"10_20" / "30_40"', ["10_20", "30_40"]),
    ],
)
def test_data_file_dialects(write_file, content, expected):
    assert read_data("y", write_file(content)).tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2024 / 1.5 / 2.5 / 3.5", "header of numbers"),
        ("0 / 1 / 2 / 3", "header of numbers"),
        ("0,1,2 / 4,5,6 / 7,8,9", "header of numbers"),
        ("1,5 / 2,5 / 3,5", "one number with a comma"),
        ("1,234 / 2,345", "one number with a comma"),
        ("id,y / a,1 / b,2 / Total,3", "Total seems to hold a summary"),
        ("y / 1 / 2 / 4 / 7", "sum of the rows above"),
        ("y / about 5 / 1 / 2", "about 5 is not a number"),
        (",2,3 / 5,7,9 / 8,1,6", "is missing"),
        ("12 kg / 20 / 30", "12 kg is not a number"),
        ("a,b / missing,missing / 1,2 / 3,4", "missing is not a number"),
        ("x;y / 1;2 /  / Source: survey", "this row has 1 value"),
        ("1.234,5 / 2.500,1", "one number with a comma"),
        ("sex,age / f,30 / m,40 / f,50", "f is not a number"),
    ],
)
def test_ambiguous_data_is_an_error(write_file, content, message):
    with pytest.raises(ModelError, match=message):
        pgmdsl.parse(MEAN, {"y": write_file(content)})


@pytest.mark.parametrize(
    ("content", "shape", "expected"),
    [
        ("0 / 1 / 2 / 3", "3", [1, 2, 3]),
        ("0 / 1 / 2 / 3", "4", [0, 1, 2, 3]),
        ("1,5 / 2,5 / 3,5", "3", [1.5, 2.5, 3.5]),
        ("1,5 / 2,5 / 3,5", "3, 2", [1, 5, 2, 5, 3, 5]),
    ],
)
def test_declared_shape_selects_the_interpretation(write_file, content, shape, expected):
    text = f"data y\nvar X[{shape}] : real\nenergy sum(X^2)\nevidence X = y"
    model = pgmdsl.parse(text, {"y": write_file(content)})
    assert list(model._definition.evidence.values()) == expected


@pytest.mark.parametrize(
    ("states", "content", "expected"),
    [
        ("EU, NA", "NA / EU / NA", 0.8),
        ("1, NA", "NA / 1 / NA", 0.8),
        ("EU, US", "NA / EU / NA", 0.2),
        ('"10_20", "30_40"', '"30_40" / "10_20" / "30_40"', 0.8),
    ],
)
def test_state_labels_take_precedence_over_missing_value_markers(
    write_file, tmp_path, states, content, expected
):
    text = f"""
        data y
        node H : table [.5, .5]
        for i in 0..2 {{ node R[i] {{{states}}} | H : table [[.8, .2], [.2, .8]] }}
        evidence R = y
    """
    (model := pgmdsl.parse(text, {"y": write_file(content)})).save(path := tmp_path / "m.pgm")
    for variant in (model, pgmdsl.load(path)):
        assert variant.query("H")["H"]["1"] == pytest.approx(expected)


def test_invalid_value_does_not_select_an_interpretation(write_file):
    with pytest.raises(ModelError, match="header of numbers"):
        pgmdsl.parse("data y\nnode M : normal(0, sd = min(y))", {"y": write_file("0 / 1 / 2")})


@pytest.mark.parametrize("content", ["1.5,2, / 3,4,", "a,b / 1.5,2 / 3,4 / , / ,"])
def test_empty_margins_of_data_are_ignored(write_file, content):
    assert pgmdsl.parse(MEAN, {"y": write_file(content)}).query()["M"].mean == pytest.approx(2.625)


def test_scalar_data_on_the_command_line(pgm, write_file):
    model = write_file("data T / node A : bernoulli(T / 1000)".replace(" / 1", "/1"), "m.pgm")
    assert "1  0.300000" in pgm("query", model, "--data", "T=300")[1]


def test_workbooks_are_read_as_cases_data_and_chains(write_file):
    cases = [["Survey"], [], ["id", "X"], ["a", 52.125], ["b", "1,5"], ["c", 7]]
    assert read_x_column(write_file({"Notes": [["By post"]], "Cases": cases})) == [52.125, 1.5, 7]
    texts = {"Data": [["y"], ["1.234,5"], ["5.200"]], "Notes": [["Exported on 1 May"]]}
    assert read_data("y", write_file(texts)).tolist() == [1234.5, 5200]
    data = write_file({"x": [[1]], "y": [["Survey"], [], ["a", "b"], [1, 2.5], [3, 4]]})
    assert read_data("y", data).tolist() == [[1, 2.5], [3, 4]]
    chain = pgmdsl.chain(write_file({"Sheet": [[None, "b", "a"], ["a", 0.2, 0.8], ["b", 1, 0]]}))
    assert (chain.states, chain.table.tolist()) == (("b", "a"), [[1, 0], [0.2, 0.8]])


def test_merged_cell_applies_to_each_of_its_rows(write_file):
    path = write_file({"Sheet": [["A", "count"], ["a", 1], [None, 2], ["b", 1]]})
    workbook = openpyxl.load_workbook(path)
    workbook.active.merge_cells("A2:A3")
    workbook.save(path)
    assert THIRDS.fit(path, weight="count", prior=0).query()["A"]["a"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [["X"], [1]], "b": [["X"], [2]]}, "several sheets .*: a, b"),
        ({"a": [["X"], [1], ["=A2*2"]]}, "cell A3 has no stored result"),
        ({"a": [["X"], ["#DIV/0!"]]}, "line 2 .* #DIV/0! is not a finite number"),
        ({"a": []}, "holds no values"),
    ],
)
def test_invalid_workbooks_are_rejected(write_file, sheets, message):
    with pytest.raises(ModelError, match=message):
        NORMAL.fit(write_file(sheets))


def test_corrupt_or_oversized_workbook_is_rejected(write_file):
    workbook = openpyxl.load_workbook(path := write_file({"a": [["X"], [1]]}))
    workbook.active["XFD1048576"] = 1
    workbook.save(path)
    with pytest.raises(ModelError, match="spans more than the limit"):
        NORMAL.fit(path)
    zipfile.ZipFile(archive := io.BytesIO(), "w").close()
    for content in (path.read_bytes()[:900], archive.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ModelError, match="as an Excel workbook"):
            NORMAL.fit(path)


@pytest.mark.parametrize("name", ["count", "Patients"])
def test_count_column_must_be_hidden_or_used_as_weight(pgm, write_file, name):
    cases = write_file(f"A,{name} / a,20 / b,10 / c,70")
    with pytest.raises(ModelError, match=f"{name} may hold a count(.|\n)*weight: {name}"):
        THIRDS.fit(cases)
    assert THIRDS.fit(cases, hide=name, prior=0).query()["A"]["a"] == pytest.approx(1 / 3)
    model = write_file("node A {a, b, c} : categorical([1, 1, 1]/3)", "m.pgm")
    status, out, _ = pgm("fit", model, cases, "--prior", 0, "--weight", name)
    assert (status, "[0.2, 0.1, 0.7]" in out) == (0, True)


@pytest.mark.parametrize("content", ['A,count / a,"1,200" / a,70', "A,people / a,20 / c,70"])
def test_count_columns_are_detected_in_other_notations(write_file, content):
    with pytest.raises(ModelError, match="may hold a count"):
        THIRDS.fit(write_file(content))


def test_data_frame_with_a_total_row_is_rejected():
    frame = pd.DataFrame({"id": ["a", "b", "c", "Total"], "X": [1, 2, 3, 6]})
    for cases in (frame, frame.set_index("id"), frame.set_index("id").rename_axis(None)):
        with pytest.raises(ModelError, match="Total seems to hold a summary"):
            NORMAL.fit(cases)
