import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import typer
from helpers import ASIA, CORPUS, FIVE, ROOT, needs_corpus, run_python, strip_compile_messages

from pgmdsl.cli.main import app


def test_query_runs_the_queries_of_the_file(pgm):
    status, out, err = pgm("query", FIVE, "--seed", 0, "--tol", 0.001)
    assert (status, err) == (0, "")
    assert "P(A | E=1)\n  0  0.529" in out
    assert "P(A, B | E=1, D=0)\n  0, 0  0.23" in out


def test_query_prints_json(pgm):
    status, out, _ = pgm("query", FIVE, "A", "P(D=0 | B=1)", "--json", "--samples", 1e6)
    result = json.loads(out)
    assert (status, result["converged"], result["moments"]) == (0, True, {})
    assert result["marginals"]["A"] == pytest.approx({"0": 0.529, "1": 0.471}, abs=0.005)
    assert 0 < result["stderr"]["A"]["1"] < 0.003
    assert result["log_z"] == pytest.approx(-0.7556, abs=0.01)
    (event,) = result["others"][0]["joints"][0]["outcomes"]
    assert (event["states"], event["probability"]) == (["0"], pytest.approx(0.2, abs=0.005))


def test_exact_query_and_map_output(pgm):
    assert "  1  0.470995  " in pgm("query", FIVE, "A")[1]
    result = json.loads(pgm("query", FIVE, "A", "--json")[1], parse_constant=pytest.fail)
    assert (result["method"], result["stderr"]["A"]["1"], result["ess"]) == ("exact", 0, None)
    status, out, _ = pgm("map", FIVE)
    assert (status, out.splitlines()[1:5]) == (0, ["  A  0", "  B  1", "  C  1", "  D  1"])
    result = json.loads(pgm("map", FIVE, "B, A", "-e", "D=0", "--json")[1])
    assert list(result["state"].items()) == [("B", "0"), ("A", "1")]
    assert result["probability"] == pytest.approx(0.3564, abs=1e-4)


def test_evidence_options_override_the_file(pgm, tmp_path):
    (tmp_path / "e.json").write_text('{"E": 0, "D": 0}')
    options = ["--evidence-file", tmp_path / "e.json", "-e", "D = 1", "--do", "B=0", "--json"]
    result = json.loads(pgm("query", FIVE, "A", *options)[1])
    assert (result["evidence"], result["do"]) == ({"E": "0", "D": "1"}, {"B": "0"})


@needs_corpus
def test_states_need_no_quotes_in_options(pgm):
    options = ["-e", "CO2Report=>=7.5", "-e", 'LowerBodyO2="<5"', "--json"]
    result = json.loads(pgm("query", CORPUS / "bif" / "child.bif", "Disease", *options)[1])
    assert result["evidence"] == {"CO2Report": ">=7.5", "LowerBodyO2": "<5"}


@needs_corpus
@pytest.mark.parametrize("command", [["query", "--json"], ["query"], ["sample", "-n", 5]])
def test_nonconvergence_exits_with_status_3_and_prints_estimates(pgm, command):
    status, out, err = pgm(*command, ASIA, "--block", 1, "--time", 2)
    assert status == 3
    assert "chains disagree" in err
    assert "either" in out
    assert command[0] == "sample" or "NOT CONVERGED" in out or not json.loads(out)["converged"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["query", "missing.pgm"], "cannot read missing.pgm"),
        (["query", FIVE, "a"], "did you mean A?"),
        (["query", FIVE, "A |"], "expected a name"),
        (["query", FIVE, "P(A"], "never closed"),
        (["query", FIVE, ""], "expected a name"),
        (["query", FIVE, "-e", "E"], "expected NAME=STATE"),
        (["query", FIVE, "A | B"], "evidence names a state"),
        (["query", FIVE, "A | do(B=1)"], "--do"),
        (["query", FIVE, "-e", "E=1,D=0"], "repeat the option"),
        (["query", FIVE, "-e", "E=2"], "its states are 0, 1"),
        (["query", FIVE, "-e", "E=0", "-e", "E=1"], "both 0 and 1"),
        (["query", FIVE, "-e", "C=0", "--do", "C=1"], "impossible"),
        (["query", FIVE, "--method", "ancestral"], "cannot serve"),
        (["query", FIVE, "--warmup", -5], "warmup must be"),
        (["sample", FIVE, "-n", 0], "number of draws must be"),
        (["sample", FIVE, "Z"], "no variable Z"),
        (["sample", FIVE, "-o", "d.xlsx"], "must end in .csv, .parquet or .npz"),
        (["sample", FIVE, "-o", "nowhere/d.csv"], "no such directory: nowhere"),
        (["query", FIVE, "--memory", "16 bananas"], "memory must be"),
        (["map", FIVE, "--method", "gibbs"], "elimination alone"),
        (["map", FIVE, "-e", "C=0", "--do", "C=1"], "impossible"),
        (["explain", FIVE, "--show", "all"], "choose from plan"),
    ],
)
def test_invalid_input_exits_with_status_2(pgm, arguments, message):
    status, out, err = pgm(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_sample_writes_identical_draws_in_each_format(pgm, tmp_path):
    command = ["sample", FIVE, "C", "A", "-n", "1e3", "--seed", 3]
    status, out, _ = pgm(*command)
    assert status == pgm(*command, "-o", tmp_path / "d.csv")[0] == 0
    assert pgm(*command, "-o", tmp_path / "d.npz")[0] == 0
    assert (tmp_path / "d.csv").read_text() == out
    with np.load(tmp_path / "d.npz") as saved:
        assert out.split() == ["C,A", *map("{},{}".format, saved["C"], saved["A"])]


@needs_corpus
def test_explain_lists_blocks_markov_blankets_and_pruned_nodes(pgm):
    command = ["explain", ASIA, "lung", "-e", "xray=yes", "--method", "gibbs"]
    _, out, _ = pgm(*command)
    assert "pruned: bronc, dysp" in out
    assert "{asia, tub, smoke, lung, either} given nothing" in out
    _, out, _ = pgm(*command, "--block", 3)
    assert "{tub, lung, either} given asia, smoke" in out
    assert "\n  smoke: lung, bronc\n" in out


def test_generated_kernel_source_contains_no_user_text(pgm, tmp_path):
    (tmp_path / "m.pgm").write_text('node "secret\\"); boom(" : table .5 .5')
    for method in ("ancestral", "importance", "gibbs"):
        _, out, _ = pgm("explain", tmp_path / "m.pgm", "--show", "kernel", "--method", method)
        module = {}
        exec(out, module)
        assert callable(module["kernel"])
        assert "secret" not in out


def test_escape_sequences_in_names_are_not_printed(pgm, tmp_path):
    (tmp_path / "m.pgm").write_text('node "\\u001b[2J[red]" {"\\u001b[1m", b} : table .5 .5')
    for command in ("query", "explain"):
        status, out, _ = pgm(command, tmp_path / "m.pgm")
        assert (status, "\x1b" in out, "[red]" in out) == (0, False, True)


def test_check_does_not_load_numba():
    process = run_python("-X", "importtime", "-m", "pgmdsl", "check", FIVE)
    assert b"no errors, 5 variables" in process.stdout
    assert b"numba" not in process.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("method", ["importance", "gibbs"])
def test_long_run_shows_progress_and_stops_on_ctrl_c(method):
    command = [sys.executable, "-m", "pgmdsl", "query", FIVE, "--method", method]
    with subprocess.Popen(
        [*command, "--samples", str(10**13)],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            lines = (strip_compile_messages(line.decode()) for line in process.stderr)
            assert next(filter(None, lines)).startswith(method)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
            assert b"Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_first_run_reports_compilation_and_compiles_only_required_kernels(tmp_path):
    (tmp_path / "coin.pgm").write_text("node A : table .3 .7")
    command, cache = ("-m", "pgmdsl", "sample", tmp_path / "coin.pgm"), tmp_path / "cache"
    first, second = (run_python(*command, PGMDSL_CACHE_DIR=str(cache)).stderr for _ in range(2))
    assert (first, second) == (b"compiling kernels; later runs reuse them\n", b"")
    assert sorted(path.name.split("_")[1] for path in cache.glob("*/*")) == ["ancestral", "row"]


def test_markov_blankets_are_those_of_the_unpruned_model(pgm, tmp_path):
    (path := tmp_path / "m.pgm").write_text(
        "node A : table .5 .5\nnode B | A : table .9 .1 .2 .8\nnode C | B : table .9 .1 .2 .8"
    )
    assert "  B: A, C\n" in pgm("explain", path, "B")[1]


@pytest.mark.parametrize("command", ["", *typer.main.get_command(app).commands])
def test_each_help_has_an_example_that_runs(pgm, command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"query Rain\n")))
    (example,) = re.findall(r"Example: pgm (.*)", pgm(*command.split(), "--help")[1])
    assert example.startswith(command)
    status, _, errors = pgm(*example.split())
    assert status == 0, errors
