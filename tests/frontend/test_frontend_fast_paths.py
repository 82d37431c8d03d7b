"""The fast parser, chunked reading and loop rerolling give the same results as the general code
paths.
"""

import math
import random
import re
import warnings
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from helpers import ROOT, corrupt_text, run_python
from model_equality import assert_models_equal

import pgmdsl
from pgmdsl.errors import Report, Span
from pgmdsl.files import make_text_span
from pgmdsl.frontend.lowering import loop_rerolling
from pgmdsl.frontend.parsing import fast_parser, parser
from pgmdsl.io.formats import csv_grid
from pgmdsl.model import weight_text
from pgmdsl.model.lazy_rows import LazyRows

FAST_PATH_STATEMENTS = [
    'node "a b" {no, -1.5, "<5"} | s[3, 4], 7 : table [.1, 2e-1 0.7] # a comment',
    "node C | A, B : table [[[.1, .9], [.2, .8]],\n  [[.3, .7], [1, 0]]]",
    "node A : table 1/3, 2/3 ",
    'node C | A, B : table { # c\n A, B | x y\n\ta0, "b 0" | .1, .9 # c\n\n a1 2 | 1 0\n}',
    "node C | A = table {\n A | x y\n a | 0 1\n}",
    'node C | A, B : table {\n A B | x\n * "*" | 1\n}',
    "var A, s[2,3] {0, 1}",
    "factor f(A, B) : table [[1 2] [3 4]]",
    "factor (A) : table 1 2",
    "likelihood s[0] : [1, 2]",
    'evidence A = yes, s[1]=-1, 3 = "x y"',
    "const W = [[-1, 2e+1], [3, -4]]",
    "query P(A = 1, s[2] | C = yes, D=0)",
]


def to_comparable(x):
    if isinstance(x, Span):
        return x.start, x.end
    if isinstance(x, np.ndarray):
        return x.tolist()
    if is_dataclass(x) and not isinstance(x, LazyRows):
        return type(x), [to_comparable(getattr(x, field.name)) for field in fields(x)]
    return list(map(to_comparable, x)) if isinstance(x, list | tuple | LazyRows) else x


def test_fast_parser_matches_the_grammar(monkeypatch):
    rng, parsed = random.Random(0), {}
    for text in FAST_PATH_STATEMENTS + [corrupt_text(x, rng) for x in FAST_PATH_STATEMENTS * 1500]:
        result = fast_parser.parse_statement(make_text_span(text + "\n", "m"), 0)
        assert result or text not in FAST_PATH_STATEMENTS
        if result:
            parsed[text[: result[1]]] = to_comparable(result[0])
    monkeypatch.setattr(fast_parser, "parse_statement", lambda *_: None)
    monkeypatch.setattr(
        "pgmdsl.frontend.parsing.expression_lowering.parse_number_list", lambda *_: None
    )
    assert len(parsed) > 100
    for text, declarations in parsed.items():
        assert (
            to_comparable(parser.parse_file(make_text_span(text, "m"), Report())) == declarations
        ), text


def test_fast_path_model_and_query_do_not_import_lark():
    script = """import sys
from pgmdsl.frontend.parsing import parser
from pgmdsl.errors import Report
from pgmdsl.files import read_text
assert parser.parse_file(read_text(sys.argv[1]), Report()) and parser.read_query("Rain | Grass=wet")
assert "lark" not in sys.modules"""
    run_python("-c", script, ROOT / "examples" / "sprinkler.pgm")


def test_weights_are_read_in_chunks(monkeypatch):
    monkeypatch.setattr(weight_text, "_CHUNK_LENGTH", 3)
    text = "1, 2 / 4  1e-1 # 9 9\n 3 /4,5/ 2 6 7"
    assert weight_text.read_weights(make_text_span(text, "m")).tolist() == [
        1,
        0.5,
        0.1,
        0.75,
        2.5,
        6,
        7,
    ]


DISCRETE = """node A{i} {{a, b, c}} | A{h} : table {p} {q} 0  0 {p} {q}  {q} 0 {p}
node B{i} | B{h} : table [{p}, {q}, {q}, {p}]
node X[{i}] {{no, yes}} | A{i} : table {{\n A{i} | yes no\n c | {p} {q}\n a | 0 1\n b | 1 0\n}}
node C{i} | A{i}, B{h} : bernoulli(if A{i} == b then {p} else k * B{h})
node D{i} | B{i}, C{i} = B{i} and not C{i}
factor (X[{i}], A{h}) : table [[1, 2, {p}], [3, {q}, 4]]
energy {p} * B{i} * B{h} - (C{i} + {q})^2
evidence X[{i}] = yes
"""
HEADER = "const k = 0.5\nnode A0 {a, b, c} : table .2 .3 .5\nnode B0 : bernoulli(k)\n"
GAUSSIAN = "node Y{i} | Y{h} : normal({p} * Y{h} - 1, sd = {q})\nenergy {p} * (Y{i} - Y{h})^2\n"


def unroll_template(template):
    return "".join(template.format(i=i, h=i - 1, p=i / 8, q=1 - i / 8) for i in range(1, 8))


def parse_with_and_without_rerolling(text, monkeypatch):
    """Return the model or error message without and with rerolling, and the rerolled loop count."""
    results, calls, make_loop = [], [], loop_rerolling._make_loop
    monkeypatch.setattr(
        loop_rerolling,
        "_make_loop",
        lambda *arguments: calls.append(arguments) or make_loop(*arguments),
    )
    for min_lines in (loop_rerolling.MIN_REROLL_LINES, 6):
        monkeypatch.setattr(loop_rerolling, "MIN_REROLL_LINES", min_lines)
        try:
            with warnings.catch_warnings(action="ignore", category=pgmdsl.ModelNote):
                results.append(pgmdsl.parse(text))
        except pgmdsl.ModelError as error:
            results.append(str(error))
    return *results, len(calls)


def test_lines_of_one_form_are_rerolled(monkeypatch):
    total = "energy " + " - ".join(f"{i} * B{i} * B{i - 1}" for i in range(1, 8))
    unrolled, rerolled, loop_count = parse_with_and_without_rerolling(
        HEADER + unroll_template(DISCRETE) + total, monkeypatch
    )
    assert loop_count == 8
    assert_models_equal(rerolled, unrolled)


def test_rerolled_gaussians_keep_their_parameters_and_line_numbers(monkeypatch):
    text = "node Y0 : normal(0, sd = 1)\n" + unroll_template(GAUSSIAN)
    *models, loop_count = parse_with_and_without_rerolling(text, monkeypatch)

    def list_rows(density):
        return sorted(
            (output, slots, numbers, density.annotations[line].span.line)
            for stage in density.terms + density.draws
            for output, slots, numbers, line in zip(
                *(column.tolist() for column in stage._columns), strict=True
            )
        )

    unrolled, rerolled = (list_rows(model._definition.density) for model in models)
    assert loop_count == 2 and rerolled == unrolled


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("table 0.625 0.375", "table 0.625 0.5", "the row A4=a of A5 sums to 1.125"),
        ("table 0.625 0.375", "table 0.625 0.37", "sums to 0.995, and was rescaled"),
        ("then 0.625", "then 1.625", "a probability of C5 is 1.625"),
        ("k * B4", "k * B3", "B3 is used here, but is not a parent of C5"),
        ("B1 | B0", "B1 | B6", "cycle"),
        ("B5 | B4", "B5 | A4", "the table of B5 has 4 numbers"),
    ],
    ids=range(6),
)
def test_rerolled_line_keeps_its_error_message(monkeypatch, old, new, message):
    *results, loop_count = parse_with_and_without_rerolling(
        HEADER + unroll_template(DISCRETE).replace(old, new), monkeypatch
    )
    unrolled, rerolled = (
        x if isinstance(x, str) else str(list(map(str, x.notes))) for x in results
    )
    assert loop_count and rerolled == unrolled and re.search(message, rerolled)


@pytest.mark.parametrize("seed", range(6))
def test_rerolled_nodes_infer_states_per_table(monkeypatch, seed):
    rng, sizes, lines = random.Random(seed), [], []
    for v in range(150):
        parents = rng.sample(range(v), min(v, rng.randint(1, 2)))
        sizes.append(rng.choice([2, 2, 4]))
        row = "1" + " 0" * (sizes[v] - 1) + " "
        condition = " | " * bool(parents) + ", ".join(f"X{p}" for p in parents)
        lines.append(f"node X{v}{condition} : table {row * math.prod(sizes[p] for p in parents)}")
    if seed % 2:
        rng.shuffle(lines)
    unrolled, rerolled, loop_count = parse_with_and_without_rerolling("\n".join(lines), monkeypatch)
    assert loop_count or seed % 2
    assert_models_equal(rerolled, unrolled)


def format_lines(line, *values):
    return "".join(line.format(i=i, x=x) + "\n" for i, x in enumerate(values))


ROOTS = format_lines("node P{i} : table .5 .5", *range(12))
ROOT_NAMES = [f"P{i}" for i in range(12)]


@pytest.mark.parametrize(
    "text",
    [
        ROOTS + format_lines(f"energy {{x}} * ({' + '.join(ROOT_NAMES[:4])} - 1)^2", 1e7, 1, 1, 1),
        ROOTS + format_lines("node Z{i} | P0 : table 1 {x}", 1, 1, 1, 0.9995),
        ROOTS
        + "node Y : bernoulli(0.3)\nnode Z | Y3 = Y3 == 2\n"
        + format_lines("node Y{i} : bernoulli({x})", 0.1, 0.2, 0.3, 0.4),
        "node W {no, yes} : table .5 .5\n"
        + format_lines("node Y{i} : table {x}", *[".5 .5"] * 4)
        + format_lines("node Z{i} | W, Y{i} = W == Y{i}", *range(4)),
    ],
    ids=["large coefficient", "one state", "read before declared", "no shared state"],
)
def test_rerolling_preserves_per_line_decisions(monkeypatch, text):
    unrolled, rerolled, _ = parse_with_and_without_rerolling(text, monkeypatch)
    if isinstance(unrolled, str):
        assert rerolled == unrolled
    else:
        assert_models_equal(rerolled, unrolled)


def test_lines_that_may_need_gates_are_not_rerolled(monkeypatch):
    line = (
        f"node G{{i}} | {', '.join(ROOT_NAMES)} : bernoulli(sigmoid({{x}} * "
        f"({' + '.join(ROOT_NAMES)})))"
    )
    # the loop of the Bernoulli roots
    assert (
        parse_with_and_without_rerolling(ROOTS + format_lines(line, 1, 2, 3, 4), monkeypatch)[2]
        == 1
    )


def test_missing_values_at_a_chunk_boundary_are_preserved(monkeypatch):
    monkeypatch.setattr(csv_grid, "_CHUNK_LENGTH", 100)
    cells = ["" if 150 < i < 260 else str(i + 0.5) for i in range(400)]
    actual = csv_grid.read_grid(make_text_span("\n".join(cells), "y.csv"))[0].values.ravel()
    np.testing.assert_array_equal(actual, [float(cell or "nan") for cell in cells])
