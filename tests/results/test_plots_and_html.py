"""Plots, and the HTML that notebooks display."""

import re
import shutil
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import FIVE, ROOT
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, String

import pgmdsl

EXAMPLES = ROOT / "examples"
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")

SPECIAL_NAMES = ['a"b', "<5", r"\N\G", "$x^2$", "<script>]]>&amp;", "_é"]
SPECIAL_LABEL_MODEL = (
    pgmdsl.Builder()
    .node(SPECIAL_NAMES[0], SPECIAL_NAMES, table=np.arange(1, 7) / 21)
    .node(SPECIAL_NAMES[4], ["$", "\x1b[31m"], SPECIAL_NAMES[0])
    .build()
)


def extract_svg_texts(picture, tmp_path):
    picture.save(tmp_path / "picture.svg")
    root = ElementTree.parse(tmp_path / "picture.svg").getroot()
    return ["".join(node.itertext()) for node in root.iterfind(".//{*}text")]


def extract_edges(picture):
    return set(re.findall(r"(\w+) -> (\w+)", picture.dot))


class ParsedHtml(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@needs_dot
def test_network_shows_posteriors_and_evidence(tmp_path):
    picture = pgmdsl.load(FIVE).plot(do={"D": 0})
    actual = extract_svg_texts(picture, tmp_path)
    assert actual[1:6] == ["A", "0", "52.9%", "1", "47.1%"]
    assert {"E = 1", "do D = 0", "exact, ln Z -0.755555"} <= set(actual)
    assert extract_edges(picture) == {("0", "2"), ("1", "2"), ("1", "3"), ("2", "4")}
    assert "mean 0.8108, sd 0.766" in extract_svg_texts(
        pgmdsl.load(EXAMPLES / "sensor.pgm").plot(), tmp_path
    )


@needs_dot
def test_factor_graph_is_that_of_the_conditioned_model(tmp_path):
    picture = pgmdsl.load(FIVE).plot(kind="factors", do={"B": 1})
    factors = {"P(A)", "P(C | A, B=1)", "P(D | B=1)", "P(E=1 | C)"}
    assert set(extract_svg_texts(picture, tmp_path)) == {*"ACD", *factors, "given E=1, do B=1"}
    assert len(extract_edges(picture)) == 5


def test_edges_connect_the_inputs_of_gates_and_sums():
    text = """
    var s[20] {0, 1}
    var x, y, z : real
    node A | s : noisy_or(s = 0.1)
    energy (sum(s[0..17]) > 3) + (x + 2 * y)^4 + z^2 + x^2
    """
    actual = {
        tuple(map(int, pair)) for pair in extract_edges(pgmdsl.parse(text).plot(kind="structure"))
    }
    gate = {(a, b) for b in range(18) for a in range(b)}
    assert actual == gate | {(20, 21)} | {(v, 23) for v in range(20)}


def test_array_nodes_have_only_the_parents_that_they_read():
    text = """
    node tau : gamma(shape = 2, rate = 1)
    node Z[0..1] : bernoulli(0.5)
    node X[0..1] | Z, tau : normal(mean = Z, precision = tau)
    """
    expected = {("0", "3"), ("0", "4"), ("1", "3"), ("2", "4")}
    assert extract_edges(pgmdsl.parse(text).plot(kind="structure")) == expected


def test_large_graph_is_rejected_but_a_subgraph_is_drawn():
    model = pgmdsl.load(EXAMPLES / "ising.pgm")
    for kind in ("network", "factors"):
        with pytest.raises(pgmdsl.OptionError, match="name the variables"):
            model.plot(kind=kind)
    assert len(extract_edges(model.plot("s[0..2, 0..2]", kind="structure"))) == 12


@pytest.mark.parametrize(
    "kind", [pytest.param("network", marks=needs_dot), "histogram", "trace", "estimate"]
)
def test_special_names_are_escaped_in_plots(kind, tmp_path):
    actual = "\n".join(
        extract_svg_texts(SPECIAL_LABEL_MODEL.plot(kind=kind, samples=500, seed=0), tmp_path)
    )
    assert all(name[:9] in actual for name in SPECIAL_NAMES)
    assert "\x1b" not in actual


@needs_dot
def test_markov_chain_plots(tmp_path):
    chain = pgmdsl.chain(
        [[0.9, 0.1, 0], [0, 0, 1], [1, 0, 0]], SPECIAL_NAMES[0], states=SPECIAL_NAMES[:3]
    )
    assert extract_edges(chain.plot()) == {("0", "0"), ("0", "1"), ("1", "2"), ("2", "0")}
    assert {*SPECIAL_NAMES[:3], "83.3%"} <= set(extract_svg_texts(chain.plot(), tmp_path))
    assert set(SPECIAL_NAMES[:3]) <= set(extract_svg_texts(chain.plot("steps", 5), tmp_path))
    heatmap = pgmdsl.chain(np.roll(np.eye(30), 1, axis=1), 0).plot("steps", 4)
    assert heatmap.figure.axes[0].images[0].get_array().argmax(axis=0).tolist() == [0, 1, 2, 3, 4]


def test_charts_show_the_draws():
    draws = pgmdsl.load(EXAMPLES / "sensor.pgm").sample(1200, chains=3, warmup=50, seed=0)
    bars = draws.plot("Z").figure.axes[0].patches
    assert bars[1].get_height() == np.mean(draws["Z"] == "high")
    lines = draws.plot("X", kind="trace").figure.axes[0].lines
    assert [line.get_ydata().tolist() for line in lines] == draws["X"].reshape(-1, 3).T.tolist()
    counts, means = draws.plot("X", kind="estimate").figure.axes[0].lines[0].get_data()
    assert means == pytest.approx([draws["X"][: int(n)].mean() for n in counts])


def test_confidence_band_widens_with_autocorrelation():
    model = pgmdsl.load(EXAMPLES / "ridge.pgm")
    for options, tau in (({}, 1), ({"method": "gibbs", "block": 1, "chains": 4}, 1.81 / 0.19)):
        axes = model.sample(100_000, seed=0, **options).plot("X", kind="estimate").figure.axes[0]
        x, y = axes.collections[0].get_paths()[0].vertices.T
        assert np.ptp(y[x == x.max()]) == pytest.approx(2 * 1.96 * (tau / 1e5) ** 0.5, rel=0.15)


@pytest.mark.parametrize("names", ["XY", "YX"])
def test_gibbs_path_follows_the_update_order(names):
    options = {"method": "gibbs", "block": 1, "start": {"X": -50, "Y": 50}, "samples": 100}
    picture = pgmdsl.load(EXAMPLES / "ridge.pgm").plot(*names, kind="path", seed=0, **options)
    points = dict(zip(names, picture.figure.axes[0].lines[0].get_data(), strict=True))
    assert points["X"][:3] == pytest.approx([-50, 45, 45], abs=2.5)
    assert points["Y"][:3] == pytest.approx([50, 50, 40.5], abs=2.5)


def test_image_plot_shows_array_draws():
    draws = pgmdsl.parse("var v[12], h[9] {a, b}\nenergy v[0] == h[0]").sample(5, seed=0)
    panels = draws.plot(kind="images", shape=(3, 4)).figure.axes[:5]
    assert np.array_equal([x.images[0].get_array().ravel() for x in panels], draws["v"] == "b")
    assert draws.plot("h", kind="images").figure.axes[0].images[0].get_array().shape == (3, 3)
    with pytest.raises(pgmdsl.OptionError, match="no square"):
        draws.plot("v", kind="images")


@needs_dot
@pytest.mark.parametrize(
    "arguments",
    [
        "five.pgm -e D=0",
        "five.pgm --kind estimate A --samples 1000",
        "double_well.pgm -k path --warmup 100 --samples 400",
        "walk.pgm -k steps",
    ],
)
def test_plot_command_writes_a_png(pgm, arguments, tmp_path):
    path, *options = arguments.split()
    status, _, _ = pgm("plot", EXAMPLES / path, *options, "--seed", 0, "-o", tmp_path / "a.png")
    assert status == 3 * ("path" in options)  # the run is too short to mix between the wells
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-k tracer", "did you mean trace?"),
        ("-o a.gif", "must end in .svg, .png or .pdf"),
        ("-k path", "two continuous variables"),
        ("-k images", "one array"),
        ("-k trace", "pip install matplotlib"),
        ("", "apt install graphviz"),
    ],
)
def test_invalid_options_and_missing_dependencies_are_reported(
    pgm, arguments, message, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    if "pip" in message:
        monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, error = pgm("plot", FIVE, *arguments.split())
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in error


@pytest.mark.parametrize("has_graphviz", [pytest.param(True, marks=needs_dot), False])
def test_special_names_are_escaped_in_html(has_graphviz, monkeypatch):
    if not has_graphviz:
        monkeypatch.setenv("PATH", "")
    for displayed in (
        SPECIAL_LABEL_MODEL,
        SPECIAL_LABEL_MODEL.query(),
        SPECIAL_LABEL_MODEL.sample(3),
    ):
        page = ParsedHtml(displayed._repr_html_())
        assert "script" not in page.tags
        assert SPECIAL_NAMES[0] in page.text
        assert SPECIAL_NAMES[4] in page.text
        assert ("svg" in page.tags) == (has_graphviz and displayed is SPECIAL_LABEL_MODEL)


def test_large_objects_display_a_summary():
    model = pgmdsl.parse("node X[0..99999] : bernoulli(0.25)")
    objects = model, model.query("X[0..999]"), model.sample(2)
    for displayed, expected in zip(
        objects, ("100,000 variables", "of 1,000", "of 100,000"), strict=True
    ):
        assert expected in ParsedHtml(markup := displayed._repr_html_()).text
        assert len(markup) < 20_000


@needs_dot
def test_example_notebook_runs(tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", 4)
    nbclient.execute(notebook, cwd=EXAMPLES, timeout=300)
    outputs = [out for cell in notebook.cells if cell.cell_type == "code" for out in cell.outputs]
    kinds = {kind for out in outputs for kind in out.get("data", ())}
    assert {"text/html", "image/svg+xml", "image/png"} <= kinds
    assert not [out for out in outputs if out.get("name") == "stderr" and "Warning" in out.text]


def test_pygments_lexer_tokenises_the_examples():
    lexer = get_lexer_for_filename("model.pgm")
    tokens = set(lexer.get_tokens('node data {do, "a#b"} : table [1, 0]  # node'))
    expected = {(Keyword, "node"), (Name, "data"), (Name, "do"), (String, '"a#b"')}
    assert expected | {(Comment.Single, "# node")} <= tokens
    for path in EXAMPLES.glob("*.pgm"):
        kinds, parts = zip(*lexer.get_tokens(text := path.read_text()), strict=True)
        assert Error not in kinds
        assert "".join(parts) == text
