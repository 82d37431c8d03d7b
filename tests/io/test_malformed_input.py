"""Malformed input gives a short `ModelError` in bounded time, and never a traceback."""

import io
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sample_files import PGM, XMLBIF

import pgmdsl
from pgmdsl.api.transition_matrix import find_transitions
from pgmdsl.errors import Report
from pgmdsl.files import make_text_span
from pgmdsl.io.cases.case_reader import CaseReader
from pgmdsl.io.formats import csv_grid
from pgmdsl.io.formats.data_loading import read_data

LONG_INPUT_LENGTH = 200_000  # a quadratic algorithm would take minutes at this length


def capture_error_message(call, *arguments):
    with pytest.raises(pgmdsl.ModelError) as error:
        call(*arguments)
    assert max(map(len, str(error.value).splitlines())) < 1000
    return str(error.value)


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("pgm", "var A {0}\nquery " + "a" * LONG_INPUT_LENGTH, "there is no variable aaa"),
        ("pgm", "energy " + "(" * LONG_INPUT_LENGTH, "nest at most 50 deep"),
        ("pgm", "energy " + "-" * LONG_INPUT_LENGTH, "nest at most 50 deep"),
        ("pgm", "node A : table [1, " + "[" * LONG_INPUT_LENGTH + "1]", "nest at most 50 deep"),
        ("pgm", "var A {0, 1}\n" * LONG_INPUT_LENGTH, "already declared"),
        ("pgm", "node A : table 1" + " " * LONG_INPUT_LENGTH + "x", "x is not a number"),
        ("pgm", "node A : table " + "1" * LONG_INPUT_LENGTH + "x", "is not a number"),
        ("pgm", "\n" * LONG_INPUT_LENGTH + "energy\n" + "#\n" * LONG_INPUT_LENGTH, "expected"),
        ("pgm", 'for i in 0..1 { "' + '\\"' * LONG_INPUT_LENGTH, "expected"),
        ("pgm", "node A : table [[1 for i in 1..0] for j in 0..1]", "has no numbers"),
        ("pgm", "for i in 0..1 { node X[i] : table [i, 0] }", "sums to 0, not 1, where i = 0"),
        ("bif", '"' + '\\"' * LONG_INPUT_LENGTH + "\n//", "declares no variables"),
        ("bif", "variable\n" * LONG_INPUT_LENGTH, "stopped after 100 errors"),
        ("bif", " variable" * LONG_INPUT_LENGTH, "declares no variables"),
        ("net", "potential (A | " + '\\"' * LONG_INPUT_LENGTH + ") {}", "there is no variable A"),
        ("xml", "<a>" * LONG_INPUT_LENGTH, "nest at most 1,000 deep"),
        ("uai", "MARKOV 1 9 1 99999 " + "0 " * 99999, "from 0 to 32"),
        ("uai", "MARKOV 2 9000 9000 1 2 0 1", "table 0 is too large"),
        ("json", "[" * LONG_INPUT_LENGTH, "nest too deeply"),
        ("json", '{"nodes": ["\\ud800"], "arcs": [], "cpds": {}}', "no Gaussian network"),
        (
            "json",
            '{"nodes": [], "arcs": [], "cpds": {}, "x": "%s"}' % ('\\"' * LONG_INPUT_LENGTH),
            "no variables",
        ),
    ],
    ids=range(21),
)
def test_malformed_model_file_reports_its_cause(load, suffix, text, cause):
    assert cause in capture_error_message(load, f"m.{suffix}", text)


def test_cumulative_limit_is_reported_once(load, monkeypatch):
    monkeypatch.setattr("pgmdsl.model.variable_domains.MAX_LABELS", 1000)
    monkeypatch.setattr("pgmdsl.model.expressions.name_scope.MAX_CONSTANT_ELEMENTS", 3)
    assert (
        capture_error_message(load, "m.uai", "MARKOV 4 400 401 402 403 0").count("limit of 1,000")
        == 1
    )
    text = "var A {0}\n" + "".join(f"const c{i} = [1, 2]\n" for i in range(4))
    assert capture_error_message(load, "m.pgm", text).count("the limit of 3 values") == 1


def test_memory_error_names_the_file(load, monkeypatch):
    monkeypatch.setattr("pgmdsl.api.model_loading.build_model", lambda *_: bytearray(2**62))
    assert "m.pgm is too large for the memory" in capture_error_message(load, "m.pgm", PGM)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_xml_error_location_counts_characters(load, encoding, newline):
    text = XMLBIF.replace("UTF-8", encoding.removesuffix("-sig")).replace("example", "風é")
    text = text.replace("<FOR>B", "<FOR>Z").replace("\n", newline)
    assert "m.xml:10:13: error: there is no variable Z" in capture_error_message(
        load, "m.xml", text, encoding
    )


def make_npy_bytes(descr, content=b""):
    header = str({"descr": descr, "fortran_order": False, "shape": (1,)}).encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + content


@pytest.mark.parametrize(
    "content",
    [
        make_npy_bytes(",f8"),
        make_npy_bytes("<U1", b"\xff" * 4),
        b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    ],
    ids=["type", "text", "header"],
)
def test_corrupt_npy_file_is_rejected(tmp_path, content):
    (path := tmp_path / "w.npy").write_bytes(content)
    assert "cannot read" in capture_error_message(read_data, "W", path)


def test_chunked_csv_reading_matches_unchunked(monkeypatch):
    lines = ["a,b", *(f"{i},0.5" for i in range(400))]
    lines[300:303] = "1/4,NA", "", "true, 2"
    file = make_text_span("\n".join(lines), "w.csv")
    (expected,) = csv_grid.read_grid(file)
    monkeypatch.setattr(csv_grid, "_CHUNK_LENGTH", 50)
    (chunked,) = csv_grid._GridReader(file, ",")._read_in_chunks()
    np.testing.assert_equal((chunked.values, chunked.labels), (expected.values, expected.labels))
    for last_line, cause in [("1,x", "x is not a number"), ("1,2,3", "this row has 3 values")]:
        invalid_file = make_text_span(f"{file.text}\n{last_line}", "w.csv")
        assert f"w.csv:402:1: error: {cause}" in capture_error_message(
            csv_grid.read_grid, invalid_file
        )


def make_parquet_bytes(column, old=b"", new=b""):
    """Return a Parquet file's bytes, with `old` replaced by `new` of the same length."""
    file = io.BytesIO()
    pq.write_table(pa.table({"A": column, "other": column}), file, compression="none")
    return file.getvalue().replace(old, new)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["a0"], b"other", b"oth\xc2r"), "as Parquet"),
        ((["a0"], b"a0", b"a\xff"), "as Parquet"),
        ((["a0"] * 1000, b"\x16\xd0\x0f\x19\x1c", b"\x16\xd0\x1f\x19\x1c"), "claims 2,024 rows"),
        ((pa.array([2**62], pa.timestamp("ms")),), "cannot be read"),
    ],
    ids=["name", "cell", "rows", "date"],
)
def test_corrupt_parquet_file_is_rejected(tmp_path, arguments, cause):
    (path := tmp_path / "cases.parquet").write_bytes(make_parquet_bytes(*arguments))
    variables = pgmdsl.parse(PGM)._definition.variables
    assert cause in capture_error_message(
        lambda: list(CaseReader(path, variables, [], True).iter_batches())
    )


def test_case_file_column_count_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr("pgmdsl.io.cases.spreadsheet_source.MAX_COLUMNS", 100)
    (path := tmp_path / "cases.csv").write_text("A" + "," * 100)
    variables = pgmdsl.parse(PGM)._definition.variables
    assert "line 1: this line is too long" in capture_error_message(
        CaseReader, path, variables, [], True
    )


def test_transition_matrix_ignores_empty_margins(tmp_path):
    (path := tmp_path / "t.csv").write_text(",sun,rain,\nsun,1,0,\nrain,.5,.5,\n,,,\n,,,\n")
    actual = find_transitions(path, None, None, Report())
    assert (actual.states, actual.table.tolist()) == (("sun", "rain"), [[1, 0], [0.5, 0.5]])


@pytest.mark.parametrize("text", ["0\n1.5\n2.5\n", "0,1\n0.5,0.25\n"])
def test_ambiguous_numeric_header_is_an_error(text, tmp_path):
    (path := tmp_path / "x.csv").write_text(text)
    assert "could be a row of values" in capture_error_message(read_data, "x", path)
    path.write_text(f"0.{text}")
    assert len(read_data("x", path)) == text.count("\n")


def test_square_transition_matrix_keeps_its_first_row(tmp_path):
    (tmp_path / "x.csv").write_text("0,1\n0.5,0.5\n")
    assert pgmdsl.chain(tmp_path / "x.csv").table.tolist() == [[0, 1], [0.5, 0.5]]


def test_constant_matrix_product_size_is_limited(monkeypatch):
    monkeypatch.setattr("pgmdsl.model.expressions.formula_arrays.MAX_MULTIPLICATIONS", 7)
    text = "const A = [[1, 2], [3, 4]]\nvar x {0, 1}\nenergy x * sum(A @ A)"
    assert "takes 8 multiplications" in capture_error_message(pgmdsl.parse, text)


def test_ignored_evidence_is_reported(load, pgm):
    text = "node X[0] : table 1 0\nfor t in 1..2 { node X[t] | X[t-1] : table .5 .5 .5 .5 }\n"
    with pytest.warns(pgmdsl.ModelNote, match=r"evidence on X\[2\] is not applied"):
        pgmdsl.chain(pgmdsl.parse(f"{text}evidence X[2] = 1"))
    text = "variable A { type discrete [ 2 ] { a, b }; property observed b; }\n"
    with pytest.warns(pgmdsl.ModelNote, match="observation of A is not applied"):
        load("a.bif", f"{text}probability ( A ) {{ table .5, .5; }}")
    status, _, messages = pgm("plot", "[[1]]", "--kind", "steps", "-e", "X=1")
    assert (status, "takes no evidence" in messages) == (2, True)
