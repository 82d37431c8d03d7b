"""Case files: CSV dialects, Parquet, and the output of `predict` and `sample`."""

import csv
import gzip
import io
import json
import math
import random
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import corrupt_text

import pgmdsl
from pgmdsl import ModelError, ModelNote
from pgmdsl.inference.prediction.case_scorer import Scorer

TEXT = """
node Risk {low, high} : table [0.7, 0.3]
node "Chest pain" {None, NA, Severe} | Risk : table [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]
node Smoker {TRUE, FALSE} | Risk : table [[0.2, 0.8], [0.6, 0.4]]
node Falls {-1, 0, 1} | Risk : table [[0.5, 0.5, 0], [0.2, 0.3, 0.5]]
node Pulse | Risk : normal(mean = if Risk == high then 90 else 70, sd = 10)
"""
MODEL = pgmdsl.parse(TEXT)
ROWS = [
    ["id", "Chest pain", "Smoker", "Falls", "Pulse"],
    ["a", "None", "TRUE", "-1", "72.5"],
    ["b", "NA", "", "0", "88"],
    ["c", "", "FALSE", "1", ""],
    ["d", "", "", "", ""],
]


def compute_posterior(*likelihood_ratios):
    odds = 0.3 / 0.7 * math.prod(likelihood_ratios)
    return odds / (1 + odds)


def compute_pulse_likelihood_ratio(x):
    return math.exp(((x - 70) ** 2 - (x - 90) ** 2) / 200)


EXPECTED_POSTERIORS = [
    compute_posterior(1 / 7, 3, 0.4, compute_pulse_likelihood_ratio(72.5)),
    compute_posterior(1.5, 0.6, compute_pulse_likelihood_ratio(88)),
    1,
    0.3,
]


def format_csv(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def map_cells(function, rows=ROWS):
    return [list(map(function, row)) for row in rows]


CANONICAL_CSV = format_csv()
CSV_DIALECTS = {
    "canonical": CANONICAL_CSV,
    "semicolons and decimal commas": format_csv(separator=";").replace(".", ","),
    "points and decimal commas": format_csv(separator=";").replace("88", "88,0"),
    "windows-1252": CANONICAL_CSV.replace("\nb", "\né").encode("cp1252"),
    "utf-16": CANONICAL_CSV.encode("utf-16"),
    "tabs": format_csv(separator="\t"),
    "bom and crlf": "\ufeff" + format_csv(end="\r\n"),
    "bom before a quote": "\ufeff" + format_csv(map_cells('"{}"'.format)),
    "old mac": format_csv(end="\r"),
    "no last newline": CANONICAL_CSV.rstrip("\n"),
    "blank lines": "\n" + format_csv(end="\n\n") + "  \n",
    "empty rows": format_csv([*ROWS[:2], [""] * 5, *ROWS[2:], [""] * 5, [""] * 2]),
    "title": 'Smoker study; "final", 2026\n\n' + CANONICAL_CSV,
    "padded title that is a name": "Smoker;;;;\n;;;;\n" + format_csv(separator=";"),
    "a line break in a cell": CANONICAL_CSV.replace("\na,", '\n"a,\nb",'),
    "separator line": "sep=;\n" + format_csv(separator=";"),
    "spaces": format_csv(map_cells(" {}\u00a0".format)),
    "spaces before quotes": format_csv(map_cells('"{}"'.format), ", "),
    "upper case": CANONICAL_CSV.upper(),
    "lower case": CANONICAL_CSV.lower(),
    "floats": CANONICAL_CSV.replace(",-1,", ",-1.0,")
    .replace(",1,", ",1.00,")
    .replace(",0,", ",0e0,"),
    "R column names": CANONICAL_CSV.replace("Chest pain", "Chest.pain"),
    "missing value markers": CANONICAL_CSV.replace("d,,,,", "d,?,N/A,NaN,NA"),
    "a separator ends each line": format_csv(end=",\n"),
    "reversed columns": format_csv([row[::-1] for row in ROWS]),
}


@pytest.fixture
def score_file(tmp_path):
    def score_content(content, name="cases.csv", model=MODEL, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return model.predict(path, model.variables[0], **options).to_pydict()

    return score_content


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_give_the_same_result(score_file, dialect):
    assert score_file(CSV_DIALECTS[dialect], hide="id")["Risk=high"] == pytest.approx(
        EXPECTED_POSTERIORS
    )


def test_gzip_and_parquet(score_file, tmp_path):
    assert score_file(gzip.compress(CANONICAL_CSV.encode()), "c.CSV.gz", hide="id")[
        "Risk=high"
    ] == pytest.approx(EXPECTED_POSTERIORS)
    pl.read_csv(io.StringIO(CANONICAL_CSV)).write_parquet(buffer := io.BytesIO())
    actual = score_file(buffer.getvalue(), "c.parquet", keep=["id", "Falls"])
    assert actual["Risk=high"] == pytest.approx(EXPECTED_POSTERIORS)
    assert (actual["id"], actual["Falls"]) == (list("abcd"), [-1, 0, 1, None])
    assert score_file(format_csv(ROWS[:1]), hide="id") == {"Risk=low": [], "Risk=high": []}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "Title\n\n" + CANONICAL_CSV.replace("\nc,,FALSE", "\n\nc,,FALS"),
            r"line 7 \(row 3.*Smoker.*no state FALS",
        ),
        (
            CANONICAL_CSV.replace("c,,FALSE,1", "c,,FALSE,2"),
            "column Falls: there is no state 2; .* -1, 0, 1",
        ),
        (
            CANONICAL_CSV.replace("88", "fast"),
            "line 3 .* column Pulse: fast is not a finite number",
        ),
        (CANONICAL_CSV.replace("88", "inf"), "inf is not a finite number"),
        (format_csv(separator="\t").replace("72.5", "1,234"), "either decimals or thousands"),
        (
            CANONICAL_CSV.replace("72.5", "72,5"),
            "line 2: this row has 6 cells, and the header has 5",
        ),
        (CANONICAL_CSV.replace("b,NA,,0,88", "b,NA"), "line 3: this row has 2 cells"),
        ('Smoker,note\nTRUE,"open\nFALSE,x\n', "line 2: a quote here is unclosed"),
        ('Smoker,note\nTRUE,"open\nFALSE,x', "line 2: a quote here is unclosed"),
        ('note,Smoker\n"big,TRUE\nx,TRUE\n"small,TRUE\n', "line 2: a quote here is unclosed"),
        ('Smoker,note\nTRUE,"\nFALSE,"\nTRUE,x\n', "line 2: .* lines that look like rows"),
        ("Pulse;Falls\n1.234;0\n950;1\n", "line 2 .* the point in 1.234 could mark"),
        ("Pulse\tFalls\n2,5\t0\n1.234\t1\n", "line 3 .* the point in 1.234 could mark"),
        (CANONICAL_CSV.replace("id", "smoker"), "more than one column for Smoker"),
        (CANONICAL_CSV.replace("Smoker", "Smokr"), "Smokr is no variable, but looks like Smoker"),
        (format_csv(ROWS[1:]), "no header that names a variable"),
        ("", "the file is empty"),
    ],
)
def test_errors_give_the_location_and_cause(score_file, content, message):
    with pytest.raises(ModelError, match=message):
        score_file(content)


def test_ambiguous_cell_is_rejected(score_file):
    model = pgmdsl.parse(
        "node A : table [.5, .5]\nnode B {Na, x, X} | A : categorical([.2, .3, .5])"
    )
    assert len(score_file("B\nx\nX\nna\n", model=model)["A=0"]) == 3
    with pytest.raises(ModelError, match="NA could be Na or an empty cell"):
        score_file("B\nNA\n", model=model)


def test_title_that_names_a_variable_is_not_the_header(score_file):
    assert score_file("Risk\nid,Smoker\n1,TRUE\n", hide="id")["Risk=high"] == pytest.approx(
        [compute_posterior(3)]
    )


def test_hiding_a_variable_drops_no_row(score_file):
    with pytest.warns(ModelNote, match="1 row with every cell empty"):
        assert len(score_file("Risk,Smoker\nlow,TRUE\n,\n", hide="Risk")["Risk=low"]) == 2


def test_weka_intervals_need_no_quotes(score_file):
    model = pgmdsl.parse(r"""node A {"'\\'(-inf-5]\\''", "'\\'(5-inf)\\''"} : table 0.5 0.5""")
    with pytest.warns(ModelNote, match="used as evidence"):
        assert list(score_file("A\n(5-inf)\n", model=model).values()) == [[0], [1]]


def test_input_files_are_not_overwritten(pgm, tmp_path):
    (model := tmp_path / "m.pgm").write_text(TEXT)
    (cases := tmp_path / "c.csv").write_text("Falls,,\n1,,\n")
    assert "would replace the cases" in pgm("predict", model, cases, "-o", cases)[2]
    assert "would lose its own text" in pgm("fit", model, cases, "-o", model)[2]
    assert "would lose its own text" in pgm("convert", model, model)[2]
    assert (model.read_text(), cases.read_text()) == (TEXT, "Falls,,\n1,,\n")
    assert pgm("predict", model, cases, "Risk", "--keep-all", "-o", cases)[0] == 0
    assert cases.read_text().startswith("Falls,,_,Risk=low,")


def test_unused_columns_and_empty_rows_emit_warnings(score_file):
    with pytest.warns(ModelNote, match="were not used: id"):
        score_file(CANONICAL_CSV)
    with pytest.warns(ModelNote, match="1 row with every cell empty"):
        assert score_file(format_csv(row[1:] for row in ROWS))["Risk=high"] == pytest.approx(
            EXPECTED_POSTERIORS
        )


@pytest.mark.filterwarnings("ignore::pgmdsl.ModelNote")
def test_corrupt_files_raise_only_model_errors(score_file):
    rng, outcomes = random.Random(0), set()
    for _ in range(150):
        try:
            outcomes.add(len(score_file(corrupt_text(CANONICAL_CSV, rng))["Risk=low"]) > 0)
        except ModelError:
            outcomes.add("error")
    assert {True, "error"} <= outcomes
    with pytest.raises(ModelError, match=r"cannot read .* as Parquet"):
        score_file(b"PAR1", "c.parquet")


SPECIAL_LABELS = [
    "=1+1",
    "'=1+1",
    "@x",
    "-1",
    "+a",
    " -",
    "a,b",
    'say "x"',
    "None",
    "?",
    "two\nlines",
    "größer",
]


def test_csv_output_escapes_formulas_and_round_trips(tmp_path):
    states = ", ".join(map(json.dumps, SPECIAL_LABELS))
    model = pgmdsl.parse(f'node "=A" {{{states}}} : categorical([1/12 for i in 0..11])')
    draws = model.sample(300, seed=0)
    draws.save(first := tmp_path / "draws.csv")
    with pytest.warns(ModelNote, match="used as evidence"):
        model.predict(first, "=A", best=True, keep=True, output=(second := tmp_path / "scores.csv"))
    with pytest.warns(ModelNote):
        reloaded = model.predict(second, "=A", best=True, keep="=A").to_pydict()
    assert reloaded["=A"] == reloaded["=A.best"] == draws["=A"].tolist()
    for path in (first, second):
        cells = {cell for row in csv.reader(io.StringIO(path.read_text("utf-8"))) for cell in row}
        assert {cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))} == {"-1"}


def test_floats_are_written_as_their_repr(tmp_path):
    draws = pgmdsl.parse("node X : normal(mean = 0, sd = 1)").sample(60_000, seed=0)
    rng, x = np.random.default_rng(0), draws._reals[0]
    x[:20_000] = rng.integers(0, 0x7FF << 52, 20_000).view(float)
    x[20_000:40_000] = x[20_000:40_000].round(3) * 10.0 ** rng.integers(-8, 20, 20_000)
    edge_values = [
        2.0 ** np.arange(-1074, 1024),
        np.arange(2000) * 5e-324,
        [-0.0, math.inf, 1e23],
    ]
    x[40_000:][: sum(map(len, edge_values))] = np.concatenate(edge_values)
    draws.save(tmp_path / "x.csv")
    assert (tmp_path / "x.csv").read_text().split() == ["X", *map(repr, draws["X"].tolist())]


def test_draws_are_saved_as_parquet(pgm, tmp_path):
    (path := tmp_path / "m.pgm").write_text(TEXT)
    options = "-n", 500, "--seed", 1, "-e", "Smoker=FALSE"
    assert pgm("sample", path, *options, "-o", tmp_path / "d.parquet")[0] == 0
    draws, frame = (
        MODEL.sample(500, seed=1, evidence={"Smoker": "FALSE"}),
        pd.read_parquet(tmp_path / "d.parquet"),
    )
    assert frame.to_dict("list") == {name: draws[name].tolist() for name in MODEL.variables}
    assert tuple(frame["Chest pain"].cat.categories) == MODEL.states("Chest pain")


def test_predict_command(pgm, tmp_path):
    (model := tmp_path / "m.pgm").write_text(TEXT)
    (cases := tmp_path / "c.csv").write_text("id,Risk,Falls\n=1,low,1\n007,,1\n")
    status, out, err = pgm(
        "predict", model, cases, "Smoker", "--keep", "id", "--best", "--log-likelihood"
    )
    header, impossible, possible = csv.reader(io.StringIO(out))
    assert header == [
        "id",
        "Smoker=TRUE",
        "Smoker=FALSE",
        "Smoker.best",
        "log_likelihood",
        "status",
    ]
    assert (status, impossible) == (0, ["'=1", "", "", "", "", "impossible"])
    assert (possible[0], possible[3], possible[5]) == ("007", "TRUE", "exact")
    assert [float(possible[i]) for i in (1, 4)] == pytest.approx([0.6, math.log(0.15)])
    assert "1 row cannot occur" in err
    assert "line 2" in err
    assert (
        pgm("predict", model, cases, "Smoker", "--keep-all", "-o", tmp_path / "s.parquet")[0] == 0
    )
    assert pq.read_table(tmp_path / "s.parquet")["Smoker=TRUE"].to_pylist() == [
        None,
        pytest.approx(0.6),
    ]
    assert (
        pgm("predict", model, cases, "Smoker", "--method", "importance", "--samples", 100)[0] == 3
    )
    for invalid_arguments in (["-o", tmp_path / "s.npz"], ["--keep", "age"], ["Nobody"]):
        assert pgm("predict", model, cases, *invalid_arguments)[0] == 2


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("failure", [ModelError, KeyboardInterrupt])
def test_failure_preserves_the_existing_output(tmp_path, monkeypatch, suffix, failure):
    monkeypatch.setattr("pgmdsl.io.cases.case_source.BATCH_CELLS", 100)
    (cases := tmp_path / "c.csv").write_text("Smoker\n" + "TRUE\n" * 200 + "maybe\n")
    (output := tmp_path / f"out{suffix}").write_text("earlier")
    score_cases = Scorer.score_cases

    def score_or_interrupt(scorer, rows):
        if scorer.scored_count > 100:
            raise KeyboardInterrupt
        return score_cases(scorer, rows)

    monkeypatch.setattr(
        Scorer, "score_cases", score_or_interrupt if failure is KeyboardInterrupt else score_cases
    )
    with pytest.raises(failure):
        MODEL.predict(cases, "Risk", output=output)
    assert output.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [cases, output]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_memory_is_independent_of_the_file_size(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("pgmdsl.io.cases.case_source.BATCH_CELLS", 2**16)
    monkeypatch.setattr("pgmdsl.io.cases.spreadsheet_source._BLOCK_BYTES", (2**14, 2**14))
    score_cases, memory_samples = Scorer.score_cases, []

    def record_memory(scorer, rows):
        memory_samples.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
        return score_cases(scorer, rows)

    monkeypatch.setattr(Scorer, "score_cases", record_memory)
    peaks = []
    for rows in (10, 100_000, 500_000):
        MODEL.sample(rows, "Smoker", "Falls", "Chest pain", seed=0).save(
            cases := tmp_path / f"c{suffix}"
        )
        tracemalloc.start()
        MODEL.predict(cases, "Risk", output=tmp_path / f"out{suffix}")
        tracemalloc.stop()
        peaks.append(max(memory_samples))
        memory_samples.clear()
    assert peaks[2] < 1.5 * peaks[1]
