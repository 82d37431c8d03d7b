"""The REPL: as a script, and in a pseudo-terminal."""

import io
import os
import re
import shutil
import signal
import sys
import time

import numpy as np
import pytest
from helpers import ASIA, FIVE, FIVE_PRIOR, ROOT, needs_corpus
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import pgmdsl
from pgmdsl.cli.repl import model_draft
from pgmdsl.cli.repl.repl_session import Session
from pgmdsl.cli.repl.tab_completion import ReplCompleter
from pgmdsl.kernels import kernel_cache

SPRINKLER = ROOT / "examples" / "sprinkler.pgm"


@pytest.fixture
def run_script(pgm, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run_repl(text, *arguments):
        data = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return pgm("repl", *arguments)

    return run_repl


@pytest.fixture
def read_probabilities(run_script):
    """Run a script that must succeed, and return the probabilities that it prints."""

    def run_and_parse(text, *arguments):
        status, out, error = run_script(text, *arguments)
        assert (status, error) == (0, "")
        return pytest.approx([float(x) for x in re.findall(r"  ([01]\.\d+)", out)], abs=1e-6)

    return run_and_parse


def test_model_file_runs_as_a_script(run_script, pgm):
    for name in ("five", "sprinkler", "fever", "hmm", "mrf"):
        path = ROOT / "examples" / f"{name}.pgm"
        status, out, _ = run_script(path.read_text())
        bars = [re.findall(r"^  .*", text, re.M) for text in (out, pgm("query", path)[1])]
        assert (status, bars[0]) == (0, bars[1])


def test_script_with_bom_and_crlf(read_probabilities):
    text = "\ufeffnode B | A : table [[1, 0],\r\n\r\n [0, 1]]\r\nnode A : table .2 .8\r\nP(B=1)"
    assert read_probabilities(text) == [0.8]


def test_evidence_is_set_changed_and_retracted_without_building_or_compiling(
    read_probabilities, monkeypatch
):
    text = "P(A=1)\nevidence E=0\nP(A=1)\ndo E=1\nP(A=1)\nundo\nP(A=1)\nretract E\nP(A=1)\n"
    read_probabilities("P(A=1)", FIVE)
    kernel_count, builds, build_definition = (
        len(kernel_cache._kernels),
        [],
        model_draft._build_definition,
    )
    monkeypatch.setattr(
        model_draft, "_build_definition", lambda *x: builds.append(x) or build_definition(*x)
    )
    assert read_probabilities(text, FIVE) == [0.470995, 0.148515, 0.3, 0.148515, 0.3]
    # only the initial empty model is built
    assert (len(kernel_cache._kernels), len(builds)) == (kernel_count, 1)


def test_evidence_on_array_elements_is_retracted(read_probabilities):
    text = """
    for i in 0..2 {
      const p = 0.1 * (i + 1)
      node X[i] : bernoulli(p)
      evidence X[i] = 1
    }
    likelihood X[1] : [1, 4]
    evidence X[0] = 0
    retract X[2]
    query X
    retract X[1]
    P(X[1]=1)
    """
    assert read_probabilities(text) == [1, 0, 0, 1, 0.7, 0.3, 0.2]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("node Rain : table .5 .5\nP(Rain=yes)", 0.5),
        ("node Rain : bernoulli(0.7)\nP(Rain=yes)", 0.7),
        ("node Grass {a, b, c} : table .1 .2 .7\nP(Grass=c)", 0.7),
        ("node Grass : table { | a b\n | .4 .6 }\nP(Grass=b)", 0.6),
        ("node Grass : normal(0, sd = 1)\nP(Grass > 0)", 0.5),
        ("const p = .1\nnode C : bernoulli(p)\nlist p\nconst p = .3\nP(C=1)", 0.3),
        ("factor f(Rain) : table 1 9\ndrop f\nfactor f(Rain) : table 1 4\nP(Rain=yes)", 0.5),
        ("energy Rain == no\nlist\ndrop line 4\nP(Rain=yes)", 0.2),
        ("for i in 0..1 { node X[i] : table 1 0 }\nundo\nnode X : table 0 1\nP(X=1)", 1),
        (
            "for i in 0..1 { node X[i] : table 1 0 }\nset\n"
            "for i in 0..5 { node X[i] : table 0 1 }\nP(X[0]=1)",
            1,
        ),
        ("node Rain : table { | yes no\n | .2 .8 }\nP(Sprinkler=on)", 0.322),
        ("node A {x, y} : table 1 0\nnode A : table .2 .8\nP(A=y)", 0.8),
        ("node A[0] {x, y} : table 1 0\nset\nnode A[0] : table .2 .8\nP(A[0]=y)", 0.8),
        ("data w = [1, 4]  # a\nnode B | A = A\nnode A : table w / 5\nP(B=1)", 0.8),
        ("node A : table 1 0\nnode B : table 0 1\nevidence A=1\nundo\nP(B=1)", 1),
        ("data w = [1, 3]\nfactor (Rain) : table w\ndata w = [1, 4]\nP(Rain=yes)", 0.5),
    ],
)
def test_redefinition_replaces_the_declaration(run_script, lines, expected):
    status, out, error = run_script(f"retract\ndrop line 5\ndrop line 4\n{lines}", SPRINKLER)
    assert (status, error) == (0, "")
    assert float(re.findall(r"  ([01]\.\d{6})", out)[-1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("node A : table .2 .3 .5", "error: the table of C has"),
        ("node A | E : table 1 0 0 1", "cycle"),
        ("node F | G : table 1 0", "<input>:2:10: error: there is no variable G"),
        ("node F : table [1, 0", "<input>:2:16: error: this [ is never closed"),
        ("evidence E = 7", "<input>:2:14: error: E has no state 7"),
        ("node E {a, b} | C : table 1 0 0 1", "has no state 1"),
        ("query A | Z=1", "<input>:2:11: error: there is no variable Z"),
        ("qeury A", "did you mean query?"),
        ("A", "to ask about it: query A"),
        ("12 + 3", "expected a statement"),
        ("node A {1, 0} : table .3 .7", "takes the states of A in the order 0, 1"),
        ("load ~nobody-at-all/a.pgm", "cannot read"),
        ("drop C", "other lines depend on C"),
        ("retract A", "nothing to retract on A"),
        ("load nothing.pgm", "<input>:2: error: cannot read nothing.pgm"),
        ("set tol 3", "tol must be"),
        ("set metod gibbs", "did you mean method?"),
        ("sample 5 > a.txt", "must end in .csv"),
        ("save no/folder.pgm", "cannot write"),
        (f"save {FIVE}", "would lose its comments"),
        ("undo", "nothing to undo"),
    ],
)
def test_error_is_reported_and_preserves_the_model(run_script, line, message):
    status, out, error = run_script(f"\n{line}\nP(A=1)\n", FIVE)
    assert status == 2
    assert message in error
    assert "0.470995" in out


def test_loop_replaces_the_lines_that_define_its_elements(read_probabilities, run_script, tmp_path):
    format_loop = "for i in 0..1 {{\nconst j = i + {}\nfactor f(x[j]) : table {}\n}}\n".format
    text = (
        f"var x[4] {{0, 1}}\n{format_loop(0, '1 9')}{format_loop(2, '1 3')}energy log(2) * x[0]\n"
    )
    (path := tmp_path / "m.pgm").write_text(text)
    assert read_probabilities(f"{format_loop(0, '1 2')}P(x[0]=1)\nP(x[3]=1)", path) == [0.5, 0.75]
    assert "only part" in run_script("factor f(x[1]) : table 1 1", path)[2]
    conflict = "const k = 0\nevidence x[k] = 1, x[1] = 0\nlist\nconst k = 1"
    assert "already set" in run_script(text + conflict)[2]


def test_invalid_line_does_not_discard_adjacent_lines(run_script):
    status, out, error = run_script(
        "node A : table p\nnode B : table 1 1\nconst p = [.2, .8]\nP(A=1)"
    )
    assert (status, error.count("error:")) == (2, 1)
    assert "0.800000" in out
    assert run_script(b"node \x81\xff : table 1")[0] == 2


def test_set_and_unset_change_the_options_and_exit_status(run_script):
    status, out, error = run_script(
        "set method gibbs\nset samples=100\nquery A\nunset\nquery A", FIVE
    )
    assert (status, error[:13]) == (3, "not converged")
    assert re.search(r"± 0\.\d+.*NOT CONVERGED: gibbs.*0\.470995.*exact", out, re.DOTALL)
    assert "importance" in run_script("query A", FIVE, "--method", "importance", "-e", "E=0")[1]


@pytest.mark.parametrize("path", [SPRINKLER, pytest.param(ASIA, marks=needs_corpus)])
def test_saved_session_gives_the_same_answers(run_script, pgm, path, tmp_path):
    np.save(tmp_path / "w.npy", [0.5, 2, -1])
    first_name = pgmdsl.load(path).variables[0]
    text = f"""
    node {first_name} : table .4 .6
    data w = w.npy
    var "a b"[3] {{-1, 1}}
    node R : normal(0, sd = 1)
    energy w @ "a b" * ({first_name} == yes)
    evidence "a b" = [1, -1, 1], R = 0.25
    retract "a b"[1]
    do {first_name} = yes
    save saved.pgm
    query "a b"
    """
    status, out, error = run_script(text, path)
    assert (status, error) == (0, "")
    assert pgm("query", "saved.pgm", "a b")[1] == out


def test_reload_keeps_session_evidence_and_save_protects_comments(
    read_probabilities, run_script, tmp_path
):
    (tmp_path / "m.pgm").write_text(FIVE_PRIOR)
    text = "load m.pgm\nevidence E=1\nnode A : table 1 0\nP(A=1)\nreload\nP(A=1)\nundo\nP(A=1)"
    assert read_probabilities(text) == [0, 0.470995, 0]
    assert run_script("save", "m.pgm")[0] == 2
    assert (tmp_path / "m.pgm").read_text() == FIVE_PRIOR
    assert read_probabilities("evidence E=1\nsave!\nreset\nload m.pgm\nP(A=1)\nsave", "m.pgm") == [
        0.470995
    ]


def test_reset_drops_start_states_and_keeps_other_settings(run_script):
    text = "reset\nnode A : table .2 .8\nP(A=1)\nset"
    status, out, error = run_script(text, SPRINKLER, "--start", "Rain=yes", "--seed", 7)
    assert (status, error) == (0, "")
    assert "0.800000" in out
    assert re.search(r"seed +7", out)
    assert "start" not in out


def test_lossy_save_requires_force(tmp_path):
    model_path, other_path, session = (
        tmp_path / "own.pgm",
        tmp_path / "other.bif",
        Session(is_interactive=False),
    )
    other_path.write_text("another network")
    model_path.write_text("data p\nnode A : table p")
    session.load_model("", str(model_path), ["p=[0.2, 0.8]"])
    for path, loss in ((model_path, "data lines"), (other_path, "what it holds")):
        with pytest.raises(pgmdsl.OptionError, match=loss):
            session.save_model(str(path), force=False)
    session.save_model(str(model_path), force=True)
    session.load_model("", str(model_path), session.state.data_files)
    model_path.write_text(edited := model_path.read_text() + "node B : table 1")
    with pytest.raises(pgmdsl.OptionError, match="another program"):
        session.save_model(str(model_path), force=False)
    assert (model_path.read_text(), other_path.read_text()) == (edited, "another network")


def test_sample_map_explain_plot_and_help_commands(run_script, pgm, tmp_path):
    for input_text, arguments in (
        ("set seed 1\nsample 4 A C", "sample -n 4 --seed 1 A C"),
        ("map A, B", "map A B"),
        ("explain mrf A", "explain --show mrf A"),
    ):
        name, *options = arguments.split()
        assert run_script(input_text, FIVE)[1] == pgm(name, FIVE, *options)[1]
    status, out, _ = run_script("sample 1e3 > d.csv\nplot trace A\nhelp\nquit\nnonsense", FIVE)
    assert (status, {x.name for x in tmp_path.iterdir()}) == (0, {"d.csv", "five-trace.svg"})
    assert "retract [VAR ...]" in out


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ("re", ["reload", "reset", "retract"]),
        ("query r", ["Rain"]),
        ("P(Rain=", ["no", "yes"]),
        ('evidence Rain=no, "a', ['"a b"']),
        ('do "a b"[1] = ', ["-1", '"<5"']),
        ("node N : no", ["noisy_max", "noisy_min", "noisy_or", "normal"]),
        ("set method g", ["gibbs"]),
        ("plot fa", ["factors"]),
        (f"load {str(SPRINKLER)[:-5]}", ["r.pgm"]),
    ],
)
def test_tab_completion(input_text, expected):
    session = Session(is_interactive=False)
    model = pgmdsl.parse(SPRINKLER.read_text() + 'var "a b"[2] {-1, "<5"}')
    session.apply_change("", draft=model_draft.Draft.from_definition(model._definition))
    completions = ReplCompleter(session).get_completions(Document(input_text), CompleteEvent())
    assert [completion.text for completion in completions] == expected


class Terminal:
    def __init__(self, directory, *arguments, column_count=80, **environment):
        pexpect, pyte = pytest.importorskip("pexpect"), pytest.importorskip("pyte")
        self.screen, self.raw_output = pyte.Screen(column_count, 200), ""
        self._stream, self._read_errors = pyte.Stream(self.screen), (pexpect.TIMEOUT, pexpect.EOF)
        variables = {k: x for k, x in os.environ.items() if k not in ("NO_COLOR", "COLUMNS")}
        variables |= {"TERM": "xterm", "PGMDSL_HISTORY": str(directory / "history"), **environment}
        command = ["-m", "pgmdsl", "repl", *map(str, arguments)]
        self.child = pexpect.spawn(
            sys.executable,
            command,
            env=variables,
            dimensions=(200, column_count),
            encoding="utf-8",
            # A background job inherits an ignored SIGINT, and Python would then ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.send_keys("", "pgm>")

    def send_keys(self, keys, pattern):
        """Send `keys`, and wait until the screen ends with `pattern`."""
        self.child.send(keys)
        deadline = time.monotonic() + 120
        while not re.search(rf"(?s){pattern}\Z", self.text):
            assert time.monotonic() < deadline, self.text
            try:
                self.raw_output += (chunk := self.child.read_nonblocking(10**5, 0.05))
                self._stream.feed(chunk)
            except self._read_errors:
                assert self.child.isalive(), self.text

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def close_session(self):
        self.child.sendeof()
        self.child.read()
        self.child.close()
        return self.child.exitstatus


@pytest.mark.skipif(not shutil.which("stty"), reason="needs a POSIX terminal")
def test_interactive_terminal_session(tmp_path):
    import psutil

    terminal = Terminal(tmp_path, SPRINKLER)
    if sys.platform == "linux":
        maps = psutil.Process(terminal.child.pid).memory_maps()
        assert not [x.path for x in maps if "numba" in x.path or "llvmlite" in x.path]
    terminal.send_keys("que\t", "pgm> query")
    assert terminal.screen.buffer[2][5].fg != "default"
    terminal.send_keys(" R\t", "query Rain")
    terminal.send_keys("\r", r"yes  0\.397490  █+\nexact.*pgm>")
    terminal.send_keys("node N | Rain : table [[1, 0],\r", r"\n\.\.\.")
    terminal.send_keys("[0, 1]]\r", r"1\]\]\npgm>")
    terminal.send_keys("evidence N = 2\r", "has no state 2.*pgm>")
    terminal.send_keys("half a lin\x03", r"half a lin\npgm>")
    terminal.send_keys("set tol 1e-9\r", r"1e-9\npgm>")
    terminal.send_keys("set method importance\r", r"importance\npgm>")
    terminal.send_keys("query N\r", "draws, within.*")
    terminal.send_keys("\x03", r"interrupted[^\n]*\npgm>")
    terminal.send_keys("unset\r", r"unset\npgm>")
    terminal.send_keys("P(N=1)\r", r"1  0\.397490  █+\nexact[^\n]*\npgm>")
    assert terminal.close_session() == 0
    assert (tmp_path / "history").stat().st_mode & 0o077 == 0

    terminal = Terminal(tmp_path, column_count=28, NO_COLOR="1")
    terminal.send_keys("\x1b[A", r"pgm> P\(N=1\)")
    terminal.send_keys("\x03", r"\npgm>")
    terminal.send_keys(
        'node A {"a label that is long", "[red]\\u001b[31m"} : table .9 .1\r', r"1\npgm>"
    )
    terminal.send_keys(
        "query A\r", r"long\n +0\.900000  █+\n  \[red\]�\[31m\n +0\.100000  █+\nexact\npgm>"
    )
    terminal.send_keys("list\r", r"0\.1\]\npgm>")
    assert terminal.close_session() == 0
    assert not re.search(r"\x1b\[(\d+;)*([349]\d|10\d)(;\d+)*m", terminal.raw_output)


@pytest.mark.parametrize("line", ["likelihood A : [.2, .8]", "factor f(A) : table [.2, .8]"])
def test_repeated_factors_in_a_script_multiply_as_in_a_file(read_probabilities, run_script, line):
    assert read_probabilities(f"node A : table [.5, .5]\n{line}\n{line}\nquery A\n") == [
        1 / 17,
        16 / 17,
    ]
    status, _, error = run_script(f"node A : table [.5, .5]\n{line}\nquery A\n{line}\nquery A\n")
    assert (status, "could replace line 2" in error) == (2, True)
