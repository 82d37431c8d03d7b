"""The programs in `tests/programs/` against their expected output, in several encodings and
line endings.
"""

import gzip
import logging
import math
import random
import warnings

import pytest
from enumerator import make_random_model
from helpers import ROOT, assert_log_z, assert_marginals, corrupt_text
from lark import Lark

import pgmdsl
from pgmdsl.frontend.parsing.lalr_parser import START_RULES, read_grammar

PROGRAMS = ROOT / "tests" / "programs"
TEXT_VARIANTS = {
    "canonical": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs, no final newline": lambda text: text.replace(" : ", "\t:\t").rstrip("\n"),
}


def parametrize_programs(directory):
    paths = sorted((PROGRAMS / directory).glob("*.pgm"))
    assert paths, f"no programs in {PROGRAMS / directory}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@pytest.fixture(params=TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)
def program_copy(request, path, tmp_path, monkeypatch):
    (tmp_path / path.name).write_bytes(request.param(path.read_text("utf-8")).encode())
    monkeypatch.chdir(tmp_path)
    return path.name


@parametrize_programs("good")
def test_valid_programs_print_the_expected_mrf(pgm, path, program_copy):
    status, out, err = pgm("explain", program_copy, "--show", "mrf")
    assert (status, err + out) == (0, path.with_suffix(".out").read_text("utf-8"))
    assert pgmdsl.parse(out).variables


@parametrize_programs("bad")
def test_invalid_programs_report_every_error(pgm, path, program_copy):
    assert pgm("check", program_copy) == (2, "", path.with_suffix(".out").read_text("utf-8"))


def test_grammar_has_no_conflicts(caplog):
    # Lark only logs a shift/reduce conflict, at a level that its logger discards by default.
    with caplog.at_level(logging.WARNING, logger="lark"):
        Lark(read_grammar(), parser="lalr", start=START_RULES, debug=True)
    assert "conflict" not in caplog.text.lower()


@pytest.mark.parametrize("seed", range(4))
def test_printed_mrf_has_the_same_marginals_and_log_z(seed):
    toy = make_random_model(seed, "mixed", zero_fraction=0.2)
    mrf = pgmdsl.parse(pgmdsl.parse(toy.to_pgm()).explain(show="mrf"))
    answer = mrf.query(method="importance", seed=0)
    exact = {
        name: p for name, p in toy.compute_marginals().items() if int(name[1:]) not in toy.evidence
    }
    assert list(answer) == list(exact)
    assert_marginals(answer, exact)
    assert_log_z(answer, math.log(toy.compute_weights().sum()))


def test_rescaled_row_emits_a_warning():
    with pytest.warns(pgmdsl.ModelNote, match="sums to 0.99"):
        assert len(pgmdsl.parse("node A : table .33 .33 .33").notes) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.pgm", b"P5\n2 2\n255\n\xff\x00\x80\x01", "not UTF-8 text: line 4"),
        ("m.pgm", "node A : table 1".encode("utf-16")[:-1], "not UTF-"),
        ("m.pgm", b"", "declares no variables"),
        ("m.pgm", b"node A : table " + b"[" * 5000 + b"1" + b"]" * 5000, "nest at most"),
        ("m.pgm", b"?\n" * 10 + b"node ?\n" * 500, "stopped after 100 errors"),
        ("m.pgm", b"var A {0}\nfactor (A) : table 1e999", "too large"),
        ("m.pgm", b"var A {0, 1}\nfactor (A) : table 1 1e-999", "underflows to zero"),
        ("m.pgm.gz", gzip.compress(b"node A : table 1")[:-9], "cannot read"),
        ("m.txt", b"node A : table 1", "cannot tell the format"),
    ],
    ids=range(9),
)
def test_invalid_model_file_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pgmdsl.ModelError, match=message):
        pgmdsl.load(tmp_path / name)


def test_oversized_labelled_table_is_rejected_before_allocation():
    names = [f"P{i}" for i in range(30)]
    table = f"{{\n{' '.join(names)} | 0 1\nelse | 1 0\n}}"
    with pytest.raises(pgmdsl.ModelError, match="too large"):
        pgmdsl.parse(
            f"var {', '.join(names)} {{0, 1}}\nnode Y | {', '.join(names)} : table {table}"
        )


def test_corrupt_programs_raise_only_model_errors():
    rng, rejected_count = random.Random(0), 0
    texts = [path.read_text("utf-8") for path in sorted(PROGRAMS.glob("*/*.pgm"))]
    for _ in range(1500):
        try:
            with warnings.catch_warnings(action="ignore"):
                pgmdsl.parse(corrupt_text(rng.choice(texts), rng))
        except pgmdsl.ModelError as error:
            rejected_count += "error: " in str(error)
    assert rejected_count > 1000
