"""Arrays, loops and expressions, against plain Python over every joint state."""

import math
import random
from functools import partial
from itertools import product

import numpy as np
import pytest
from helpers import assert_exact, assert_marginals, every_method

import pgmdsl
from pgmdsl.api import model_loading

RNG = np.random.default_rng(0)
DATA = {
    "W": RNG.normal(size=(2, 3)),
    "J": RNG.normal(size=(3, 3)) * [[1, 0, 1], [1, 1, 0], [0, 0, 1]],
    "ends": np.array([[0, 1], [2, 1], [2, 2]]),
}
W, J, ENDS = DATA.values()
HEADER = "data W, J, ends\nvar s[2, 2] {-1, 1}\nvar x[3] {0..2}\nvar C {red, green}\n"
NAMES = ["s[0,0]", "s[0,1]", "s[1,0]", "s[1,1]", "x[0]", "x[1]", "x[2]", "C"]
STATES = [(-1, 1)] * 4 + [(0, 1, 2)] * 3 + [("red", "green")]


def enumerate_weights(energy):
    states = product(*STATES)
    energies = [energy(np.reshape(z[:4], (2, 2)), np.array(z[4:7]), z[7]) for z in states]
    return np.exp(-np.array(energies, float))


def assert_matches_energy(lines, energy):
    answer = pgmdsl.parse(HEADER + lines, DATA).query(", ".join(NAMES), method="exact")
    weights = enumerate_weights(energy)
    assert list(answer[tuple(NAMES)].values()) == pytest.approx(weights / weights.sum(), rel=1e-9)
    assert answer.log_z == pytest.approx(math.log(weights.sum()))


ENERGIES = {
    "energy -2^2 * s[0,0] + 7 % 4 * x[1] - 2^-1 * 3": lambda s, x, c: -4 * s[0, 0] + 3 * x[1] - 1.5,
    "energy s[0] @ W @ x + x @ J @ x / 3": lambda s, x, c: s[0] @ W @ x + x @ J @ x / 3,
    "energy sum(transpose(W) @ s @ W * J) / 9": lambda s, x, c: (W.T @ s @ W * J).sum() / 9,
    "energy (W @ x)[1] * (s @ s)[0, 1] / 5": lambda s, x, c: (W @ x)[1] * (s @ s)[0, 1] / 5,
    "energy 0.1 * (sum(x) - sum(s[:, 1]) - 2)^2": lambda s, x, c: (
        0.1 * (x.sum() - s[:, 1].sum() - 2) ** 2
    ),
    "energy prod(s) + mean(x) * max(x)": lambda s, x, c: s.prod() + x.mean() * x.max(),
    "energy sum(x[0..1] * x[1..2] * W[:, 2])": lambda s, x, c: (x[:2] * x[1:] * W[:, 2]).sum(),
    "energy sum(x[ends[:, 0]] * x[ends[:, 1]]) / 4": lambda s, x, c: (
        x[ENDS[:, 0]] @ x[ENDS[:, 1]] / 4
    ),
    "energy J[x[0], x[2]] + W[1, x[1]] + J[x[0]] @ x": lambda s, x, c: (
        J[x[0], x[2]] + W[1, x[1]] + J[x[0]] @ x
    ),
    "energy if C == red then sum(x * W[0]) else s[1,1]": lambda s, x, c: (
        x @ W[0] if c == "red" else s[1, 1]
    ),
    "energy (red != C) * x[0] + (x[0] >= x[1] and not x[2] == 1 or s[0,0] < 0)": lambda s, x, c: (
        (c != "red") * x[0] + ((x[0] >= x[1] and x[2] != 1) or s[0, 0] < 0)
    ),
    "energy floor(sum(x) / 3) + abs(sum(s)) / 2 + tanh(x[0]) - sqrt(x[1])": lambda s, x, c: (
        x.sum() // 3 + abs(s.sum()) / 2 + np.tanh(x[0]) - x[1] ** 0.5
    ),
    "energy if any(x == 2) and all(s[0] == 1) then inf else -log(1 + x[0])": lambda s, x, c: (
        math.inf if 2 in x and (s[0] == 1).all() else -math.log(1 + x[0])
    ),
    "energy (if x[0] == 1 then inf else 0) * (1 + x[1] + x[2])": lambda s, x, c: (
        math.inf if x[0] == 1 else 0
    ),
    "energy " + "(" * 12 + "sum(x) / 6" + ")^4" * 12: lambda s, x, c: x.sum() == 6,
    "energy s[1][0] * W[1][2]": lambda s, x, c: s[1, 0] * W[1, 2],
    "energy [1, x[0], x[1] * x[2]] @ [0.5, -0.25, 0.125]": lambda s, x, c: (
        0.5 - x[0] / 4 + x[1] * x[2] / 8
    ),
    "energy sum(J[i, j] * x[i] * x[j] for i in 0..2, j in i+1..2)": lambda s, x, c: (
        x @ np.triu(J, 1) @ x
    ),
    "for i in 0..2 { energy max(0, sum(x[j] for j in 0..i-1) - i) }": lambda s, x, c: sum(
        max(0, x[:i].sum() - i) for i in range(3)
    ),
    "for i in 0..2 { energy if i > 0 then x[i-1] * x[i] / 3 else x[2] }": lambda s, x, c: (
        x[:2] @ x[1:] / 3 + x[2]
    ),
    "for i in 0..2 { energy i < 2 and x[i] == x[i+1] }": lambda s, x, c: (x[:2] == x[1:]).sum(),
    "for i in 0..1 {\n const k = 1 - i\n"
    " for j in 0..2 if J[i, j] != 0 {\n energy W[k, j] * s[k, i] * x[j]\n }\n}": lambda s, x, c: (
        sum(W[1 - i, j] * s[1 - i, i] * x[j] for i in (0, 1) for j in range(3) if J[i, j])
    ),
    "for i in 0..4 { energy 0.1 * x[0] }\nfor i in 1..0 { energy x[9] }": lambda s, x, c: (
        0.5 * x[0]
    ),
    "energy b * x[0] +\n  a[1]\nconst b = len(a) / len(x)\n"
    "const a = [k^2 for k in 1..3]": lambda s, x, c: x[0] + 4,
    "for e in 0..1 { factor (x[ends[e, 0]], x[ends[e, 1]]) : table exp(e * J) }": lambda s, x, c: (
        -J[x[2], x[1]]
    ),
    "likelihood x : exp(J)\nlikelihood s[0] : [1, 1 + 1]": lambda s, x, c: (
        -J[range(3), x].sum() - math.log(2) * (s[0] == 1).sum()
    ),
}


@pytest.mark.parametrize("lines", ENERGIES, ids=range(len(ENERGIES)))
def test_energy_matches_python(lines):
    assert_matches_energy(lines, ENERGIES[lines])


def make_random_expression(rng, depth):
    """Return a random expression as .pgm text and as Python text."""
    if not depth:
        i, j, k = rng.randrange(2), rng.randrange(2), rng.randrange(3)
        text = rng.choice([f"s[{i}, {j}]", f"x[{k}]", f"W[{i}, {k}]", "2", f"sum(x * J[{k}])"])
        return text, text
    (a, x), (b, y), (c, z) = (make_random_expression(rng, rng.randrange(depth)) for _ in "abc")
    forms = ["({} + {} - {})", "({} * {})", "({} * {} * {})", "(-{} / 3)", "max({}, {})", "abs({})"]
    forms += [
        ("({})^2", "({})**2"),
        ("(if {} > 0.1 then {} else {})", "({1} if {0} > 0.1 else {2})"),
    ]
    pgm_text, python_text = form if isinstance(form := rng.choice(forms), tuple) else (form, form)
    return pgm_text.format(a, b, c), python_text.format(x, y, z)


def force_gates(monkeypatch):
    """Replace each table of more than four rows by gates, wherever they are smaller."""
    monkeypatch.setattr(
        model_loading, "build_model", partial(model_loading.build_model, max_table_rows=4)
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions(seed, monkeypatch):
    if seed % 2:
        force_gates(monkeypatch)
    pgm_text, python_text = make_random_expression(random.Random(seed), 4)
    function = eval(f"lambda s, x, c: {python_text}", {"W": W, "J": J})
    scale = 3 / (1 + np.abs(np.log(enumerate_weights(lambda *z: function(*z) * 1e-9))).max() * 1e9)
    assert_matches_energy(f"energy {scale} * {pgm_text}", lambda *z: scale * function(*z))


def test_random_expressions_use_gates_when_forced(monkeypatch):
    def count_gated_models():
        texts = (make_random_expression(random.Random(seed), 4)[0] for seed in range(1, 40, 2))
        models = (pgmdsl.parse(f"{HEADER}energy {text}", DATA) for text in texts)
        return sum(bool(model._definition.gates.gates) for model in models)

    default_count = count_gated_models()
    force_gates(monkeypatch)
    assert count_gated_models() >= default_count + 5


def test_energies_beyond_the_float_range():
    model = pgmdsl.parse("var a, b {0, 1}\nenergy 5000 * (a != b) - 9000 * a + 8999 * b - 2000")
    for variant in (model, pgmdsl.parse(model.explain(show="mrf"))):
        answer = variant.query("a")
        assert answer.log_z == pytest.approx(6000)
    answer = pgmdsl.parse("var a, b {0, 1}\nenergy 5e4 * (a != b) - 9000 * a + 8999 * b").query()
    assert answer["b"][1] == pytest.approx(1 / (1 + math.exp(-1)))


HMM = """
data seen
const p = 0.2
node X[0] {dry, wet} : table [0.6, 0.4]
for t in 1..3 { node X[t] {dry, wet} | X[t-1] : table [[1 - p, p], [0.3, 0.7]] }
for t in 0..3 { node Y[t] | X[t] : table [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]] }
"""


def compute_smoothing_marginals(observations):
    transition, emission = (
        np.array([[0.8, 0.2], [0.3, 0.7]]),
        np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
    )
    weights = np.einsum("a,ab,bc,cd->abcd", [0.6, 0.4], transition, transition, transition)
    for t, y in enumerate(observations):
        weights = weights * (1 if y is None else emission[:, y].reshape(2, *[1] * (3 - t)))
    marginals = [np.einsum(weights, range(4), [t]) / weights.sum() for t in range(4)]
    expected = {f"X[{t}]": {"dry": p[0], "wet": p[1]} for t, p in enumerate(marginals)}
    return expected, math.log(weights.sum())


@every_method
def test_hmm_smoothing(method):
    model = pgmdsl.parse(HMM + "evidence Y = seen", data={"seen": [2, np.nan, 0, 2]})
    assert_marginals(
        model.query("X", method=method, seed=0), compute_smoothing_marginals([2, None, 0, 2])[0]
    )


@pytest.mark.parametrize(
    ("lines", "evidence"),
    [
        ("evidence Y = [2, ?, 0, 0]", None),
        ("evidence Y[0] = 2, Y[2..3] = 0", None),
        ("for t in 0..3 { evidence Y[t] = seen[t] }", None),
        ("evidence Y[[0, 2, 3]] = [1 + 1, 0, 0]", None),
        ("evidence Y = [1, 1, ?, 0]", {"Y[0..2]": [2, None, "0"]}),
        ("", {"Y": ["2", "?", "0", "0"]}),
        ("", {"Y": np.array([[2], [np.nan], [0], [0]])}),
        ("", {"Y": np.array([2, np.nan, 0, 0])}),
        ("", {"Y": np.ma.masked_equal([2, 9, 0, 0], 9)}),
        ("", {"Y": "seen"}),
        ("", {"Y": "[2, ?, 0, 0]"}),
        ("", {"Y[ 0 ]": 2, "Y[2..3]": "0"}),
    ],
)
def test_every_syntax_for_array_evidence(lines, evidence):
    model = pgmdsl.parse(HMM + lines, data={"seen": [2, None, 0, 0]})
    answer = model.query(evidence=evidence)
    assert_exact(answer, *compute_smoothing_marginals([2, None, 0, 0]))
    assert answer.evidence == {"Y[0]": "2", "Y[2]": "0", "Y[3]": "0"}


def test_answers_draws_and_modes_of_arrays(tmp_path):
    model = pgmdsl.parse(
        "const N = 3\nvar s[2, N] {-1, 1}\nenergy -sum(s * [0.1, 0.5, -2])\nquery s[1, :]"
    )
    assert (model.arrays, model.variables[4], model.queries) == (
        {"s": (2, 3)},
        "s[1,1]",
        ("s[1,0..2]",),
    )
    evidence = {"s[0,0]": -1}
    expected = np.tile(1 / (1 + np.exp([-0.2, -1, 4])), (2, 1))
    expected[0, 0] = 0
    answer = model.query("s", evidence=evidence)
    assert answer["s"][1] == pytest.approx(expected)
    assert answer["s[1, 1..N-1]"]["1"] == pytest.approx(expected[1, 1:])
    assert answer["s[1, 2]"] == answer["s[1,2]"] == answer.to_dict()["marginals"]["s[1,2]"]
    assert answer.stderr["s"][1].shape == (2, 3)
    assert model.query("P(s[1] = [1, 1, -1])").probability == pytest.approx(
        np.prod(abs([0, 0, 1] - expected[1]))
    )
    with pytest.raises(KeyError, match="not queried"):
        model.query("s[0]")["s"]

    draws = model.sample(4000, evidence=evidence, seed=0)
    assert draws["s"].shape == (4000, 2, 3)
    assert (draws["s"] == 1).mean(axis=0) == pytest.approx(expected, abs=0.04)
    assert (draws["s[:, 2]"][:, 1] == draws["s[1,2]"]).all()
    assert np.shares_memory(draws.codes("s[1]"), draws.codes("s[1,0]"))
    assert list(draws.to_pandas()) == list(model.variables)
    draws.save(tmp_path / "all.npz")
    assert (np.load(tmp_path / "all.npz")["s"] == draws["s"]).all()
    model.sample(5, "s[1, 0..1], s[0,2]").save(tmp_path / "some.npz")
    assert list(np.load(tmp_path / "some.npz")) == ["s[1,0]", "s[1,1]", "s[0,2]"]
    assert model.map(evidence=evidence)["s"].tolist() == [[-1, 1, -1], [1, 1, -1]]


def test_node_array_may_have_undeclared_elements():
    model = pgmdsl.parse(
        "node A : table .5 .5\nfor t in 1..2 { node Y[t] | A : bernoulli(t / 4 + A / 4) }"
    )
    assert model.variables == ("A", "Y[1]", "Y[2]")
    assert model.query("Y")["Y"][1] == pytest.approx([np.nan, 0.375, 0.625], nan_ok=True)
    assert model.query("A", evidence={"Y": [None, 1, None]})["A"][1] == pytest.approx(2 / 3)
    assert model.sample(3)["Y[1..2]"].shape == (3, 2)
    with pytest.raises(pgmdsl.ModelError, match=r"Y\[0\] is not declared"):
        model.query(evidence={"Y": [1, 1, 1]})


def test_elements_without_states_inherit_those_of_the_array():
    text = "node X[0] {1, 0} : table [1, 0]\nfor t in 1..2 { node X[t] | X[t-1] : table 1 0 0 1 }"
    assert pgmdsl.parse(text).sample(1)["X"].tolist() == [[1, 1, 1]]


def test_event_ignores_missing_elements():
    assert pgmdsl.parse("node x[0..2] : bernoulli(0.3)").query(
        "x = [1, ?, 1]"
    ).probability == pytest.approx(0.09)


def test_expansion_avoids_catastrophic_cancellation():
    def compute_joint(low):
        model = pgmdsl.parse(f"var x[3] {{{low}..{low + 1}}}\nenergy (x[0] + x[1] - 2 * x[2])^4")
        return list(model.query("x[0], x[2]")["x[0]", "x[2]"].values())

    assert compute_joint(20_000) == pytest.approx(compute_joint(0))


def test_keywords_are_valid_names_and_states():
    model = pgmdsl.parse(
        "node data {if, not, in, for} : table .1 .2 .3 .4\n"
        "node energy {and, data} | data : table {\n data | and data\n in | 1 0\n else | .5 .5\n}\n"
        "node for | energy : table .5 .5 .1 .9\n"
        "evidence energy = data, data = not\nquery for | data = if"
    )
    assert model.query(model.queries[0])["for"][1] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("var s[1e5, 1e5] {0, 1}", "at most 33,554,432 variables"),
        ("var a {0..1e9}", "1 to 65,535"),
        ("node X[1e12] : table 1", "outside"),
        ("var a {0, 1}\nfor i in 0..1e12 { energy a }", "iterations; the limit"),
        ("var a {0, 1}\nfor i in 0..99999, j in 0..99999 { energy a }", "iterations; the limit"),
        ("var a {0, 1}\nenergy sum(a for i in 0..1e300)", "too large"),
        ("var s[1000, 1000] {0, 1}\nfor i in 0..999 { energy i * sum(s) }", "elements in all"),
        ("var s[1000, 1000] {0, 1}\nenergy abs(sum(s))", "combines 1,000,000 values"),
        ("var s[5000] {0, 1}\nenergy sum(s)^4", "at once"),
        (
            "const a = [[i for j in 0..0] for i in 0..1e5]\nconst b = a * transpose(a)",
            "elements in all",
        ),
        ("var a {0, 1}\nenergy " + "(" * 3000 + "a" + ")" * 3000, "nest at most 50"),
        ("var a {0, 1}\nenergy " + "-" * 3000 + "a", "nest at most 50"),
        ("var a {0, 1}\n" + "for i in 0..0 {" * 2000 + "}" * 2000, "nest at most 50"),
        ("var a {0, 1}\nenergy a" + " % 2" * 5000, "too long a chain"),
        ("var a {0, 1}\nenergy a * 9^9^9^9", "no value|is inf"),
        ("var a {0, 1}\nenergy __import__(a)", "no function __import__"),
        ("var x[50000] {0, 1}\nfor i in 0..49999 { evidence x = floor(i / 1e9) }", "in all"),
        ("var x[50000] {0, 1}\nfor i in 0..49999 { likelihood x : [1, 2] }", "in all"),
        ("for i in 0..49999 { node x[0..49999] : bernoulli(0.5) }", "in all"),
        ("var x[20] {0, 1}\nfor i in 0..99999 { node y[i] | x = sum(x) > i % 20 }", "inputs"),
        ("var x[5000] {0, 1}\nnode y[0..4999] | x : noisy_or(x = 0.1)", "causes in all"),
        ("var a, b {0..999}\nnode y | a, b = a * 1000 + b + 0.5", "1 to 65,535"),
    ],
    ids=range(22),
)
def test_model_over_a_limit_is_rejected_before_building(text, message):
    with pytest.raises(pgmdsl.ModelError, match=message):
        pgmdsl.parse(text)
