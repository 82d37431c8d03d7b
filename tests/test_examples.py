"""The examples, and the code in the README and the docs."""

import doctest
import io
import json
import os
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, run_python

import pgmdsl

EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# The probabilities that each example states or prints, in order.
EXPECTED = {
    "five.pgm": [("A", "1", 0.470995), ("A", "1", 0.530146)],
    "sprinkler.pgm": [("Rain", "yes", 0.397490), ("Rain", "yes", 0.006554)],
    "mrf.pgm": [("A", "1", 0.780488)],
    "fever.pgm": [("Ill", "1", 0.501475)],
    "hmm.pgm": [("Weather[2]", "rain", 0.224204)],
    "ising.pgm": [("s[0,0]", "1", 0.5)],
    "walk.pgm": [("X[2]", "0", 3 / 8), ("X[2]", "1", 4 / 9)],
    "sensor.pgm": [("Z", "high", 0.714280)],
    "mixture.pgm": [("Z[14]", "1", 0.631)],
    "double_well.pgm": [("x[0] < 0", None, 0.729)],
    "bivariate_gibbs.py": [0.9, 0.81, 0.9, 0.74],
    "latent_ebm.py": [0.053, 0.951],
    "denoise.py": [0.151, 0.03],
    "ridge.pgm": [("X > 0 and Y > 0", None, 0.428)],
    "inside_njit.py": [0.5869, 0.5808],
    "rbm_pcd.py": [0.674, 0.73],
    "rbm_digits.py": [0.85],
    "five_samplers.py": [0.3, 0.470995, 0.470995, 0.470995, 0.470995],
    "chain_gibbs.py": [0.088 / 0.472, 0.312 / 0.528],
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.pgm")), ids=lambda path: path.name)
def test_example_models(pgm, path):
    status, out, _ = pgm("query", path, "--json", "--seed", 0)
    first = json.loads(out)
    assert status == 0
    for result, (name, state, p) in zip(
        [first, *first["others"]], EXPECTED[path.name], strict=True
    ):
        events = {event["event"]: {None: event["probability"]} for event in result["events"]}
        assert (result["marginals"] | events)[name][state] == pytest.approx(p, abs=0.005)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_scripts(path):
    printed = re.findall(r"\) += (0\.\d+)", run_python(path).stdout.decode())
    # The tolerance, plus rounding to two decimals.
    assert list(map(float, printed)) == pytest.approx(EXPECTED[path.name], abs=0.01)


def assert_shown(shown, found):
    """`...` in the docs stands for any text."""
    assert doctest.OutputChecker().check_output(shown, found, doctest.ELLIPSIS), found


class Reader:
    """Follows a page. It has a method for each language of block."""

    def __init__(self, command, monkeypatch):
        self.command, self.monkeypatch, self.names = command, monkeypatch, {"__name__": "__main__"}

    def pgm(self, code):
        assert pgmdsl.parse(code).query().converged
        if named := re.match(r"# (\w+\.pgm)\n", code):
            Path(named[1]).write_text(code, "utf-8")

    def python(self, code):
        exec(code, self.names)

    def pycon(self, code):
        test = doctest.DocTestParser().get_doctest(code, self.names, "block", None, 0)
        assert test.examples
        assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
        self.names = test.globs

    def sh(self, code):
        for line in code.splitlines():
            assert self._run(line)[0] == 0, line

    def console(self, code):
        before, *parts = re.split(r"^\$ (.*)\n", code, flags=re.MULTILINE)
        assert not before
        for line, shown in zip(parts[::2], parts[1::2], strict=True):
            if line == "./run test":  # which is what is running
                assert f"\n{line}\n" in (ROOT / ".ci" / "run").read_text()
            elif line.startswith("cat "):
                assert Path(line[4:]).read_text("utf-8") == shown
            elif line == "pgm repl":
                self._converse(shown)
            else:
                status, out, err = self._run(line)
                assert status == (2 if shown.startswith("error") else 0), err
                # Progress comes and goes with the clock, so only messages that are shown count.
                assert_shown(shown, out + "".join(x for x in err.splitlines(True) if x in shown))

    def _converse(self, shown):
        """A script gets the answers, but not the remarks that a terminal gets."""
        typed = "".join(re.findall(r"^(?:pgm>|\.\.\. ) (.*\n)", shown, re.MULTILINE))
        self.monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        answers = re.findall(r"^(?:P\(|  |exact).*\n", shown, re.MULTILINE)
        assert self.command("repl") == (0, "".join(answers), "")

    def _run(self, line):
        program, *arguments = shlex.split(os.path.expandvars(line), comments=True)
        assert program in ("pgm", "./run"), line
        return self.command(*arguments)


@pytest.fixture
def small_cluster(monkeypatch):
    """Workers in this process, which has the kernels already."""
    import distributed

    small = partial(
        distributed.LocalCluster,
        processes=False,
        protocol="tcp",
        n_workers=1,
        memory_limit=0,
        scheduler_kwargs={"dashboard": False},
    )
    monkeypatch.setattr(distributed, "LocalCluster", small)
    with small(host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        monkeypatch.setenv("SCHEDULER", cluster.scheduler_address)
        yield


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_every_block_of_the_docs_runs(pgm, page, tmp_path, monkeypatch, request):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    if page.name == "plots.md" and not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    if page.name == "cluster.md":
        request.getfixturevalue("small_cluster")
    text, reader = page.read_text("utf-8"), Reader(pgm, monkeypatch)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert 2 * len(blocks) == text.count("```")
    for language, code in blocks:
        if page.name != "architecture.md":  # its modules are tested beside their protocols
            getattr(reader, language)(code)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)', text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles], path


def test_the_index_links_to_every_page():
    index = ROOT / "docs" / "README.md"
    paths = re.findall(r"\]\(([^)#]+)", index.read_text("utf-8"))
    assert {index.parent / path for path in paths} == set(PAGES) - {ROOT / "README.md", index}


def test_the_readme_shows_the_model_that_it_queries():
    shown = re.search(r"```pgm\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)[1]
    assert shown.replace("}\nevidence", "}\n\nevidence") in (EXAMPLES / "sprinkler.pgm").read_text()
