"""Named distributions, deterministic nodes, and gates with hundreds of parents."""

import math
from itertools import product

import numpy as np
import pytest
from enumerator import count_joint_states, passes_binomial_test
from helpers import (
    assert_exact,
    assert_log_z,
    assert_marginals,
    assert_probabilities_of_one,
    every_method,
)
from scipy.special import expit, softmax
from scipy.stats import binom

import pgmdsl

FLU = """
node Flu : bernoulli(0.1)
node Cold : bernoulli(0.2)
node Fever | Flu, Cold : noisy_or(Flu = 0.8, Cold = 0.3, leak = 0.01)
node Ill | Flu, Cold = Flu == 1 or Cold == 1
node Tired | Flu, Fever : bernoulli(sigmoid(-2 + 1.5 * Flu + Fever))
"""


@every_method
def test_named_distributions_match_enumeration(method):
    weights = np.zeros((2, 2, 2))
    for flu, cold, fever in np.ndindex(2, 2, 2):
        no_fever_probability = 0.99 * 0.2**flu * 0.7**cold
        weights[flu, cold, fever] = (
            [0.9, 0.1][flu]
            * [0.8, 0.2][cold]
            * [no_fever_probability, 1 - no_fever_probability][fever]
        )
        weights[flu, cold, fever] *= expit(-2 + 1.5 * flu + fever)
    answer = pgmdsl.parse(FLU).query(evidence={"Tired": 1}, method=method, seed=0)
    joint = weights / weights.sum()
    assert_probabilities_of_one(
        answer, Flu=joint[1].sum(), Fever=joint[..., 1].sum(), Ill=1 - joint[0, 0].sum()
    )
    assert_log_z(answer, math.log(weights.sum()))


ROOTS = "node A : table .2 .3 .5\nnode R {yes, no} : bernoulli(0.3)\n"
ROOTS += "const T = [[1, 0], [.5, .5], [.1, .9]]\n"


@pytest.mark.parametrize(
    ("line", "expected_row"),
    [
        ("Y | A : categorical(T[A])", lambda a, r: {0: [1, 0.5, 0.1][a], 1: [0, 0.5, 0.9][a]}),
        ("Y {u, v} | A : categorical(A / 4, 1 - A / 4)", lambda a, r: {"u": a / 4}),
        (
            "Y | A, R : softmax([0, A, 900 * (R == no)])",
            lambda a, r: dict(enumerate(softmax([0, a, 900 * (not r)]))),
        ),
        ("Y | A : softmax(T[A] * 2)", lambda a, r: {1: expit([-2, 0, 1.6][a])}),
        ("Y {yes, no} | R : noisy_or(R = 0.6)", lambda a, r: {"yes": 0.6 * r}),
        (
            "Y | A, R : noisy_or(A == 2 = 0.5, R = 1e-20)",
            lambda a, r: {1: 0.5 if a == 2 else 1e-20 * r},
        ),
        ("Y | A : bernoulli(sigmoid(50 + A))", lambda a, r: {0: expit(-50 - a)}),
        (
            "Y | A, R = A / 10 + 0.2 * (R == yes)",
            lambda a, r: {k / 10: a + 2 * r == k for k in range(5)},
        ),
        ("Y {yes, no} | A = A > 1", lambda a, r: {"yes": a > 1}),
        (
            "Y {low, 7, high} | A = if A == 0 then low else if A == 1 then 7 else high",
            lambda a, r: {"low": a == 0, 7: a == 1},
        ),
        ("Y | R = R", lambda a, r: {"yes": r}),
        (
            "Y | A, R : noisy_max(A = [[.5, .5, 0], [.1, .2, .7]], "
            "R = [.6, .3, .1], leak = [.9, .1, 0])",
            lambda a, r: {0: [1, 0.5, 0.1][a] * 0.6**r * 0.9, 2: 1 - [1, 1, 0.3][a] * 0.9**r},
        ),
    ],
    ids=range(12),
)
def test_cpt_rows_of_each_distribution(line, expected_row):
    model = pgmdsl.parse(f"{ROOTS}node {line}")
    assert model.query("R")["R"]["yes"] == pytest.approx(0.3)
    for a, r in product(range(3), (True, False)):
        actual = model.query("Y", evidence={"A": a, "R": "yes" if r else "no"})["Y"]
        for state, p in expected_row(a, r).items():
            assert actual[state] == pytest.approx(float(p), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("states", "true_state"),
    [
        ("2, 0", 2),
        ("-1, -2", -1),
        ("Pos, Neg", "Pos"),
        ("infected, not_infected", "infected"),
    ],
)
def test_true_state_is_inferred_from_labels(states, true_state):
    text = f"node x[0..1] {{{states}}} : bernoulli(0.2)\nnode y | x : noisy_or(x[0] = 1, x[1] = 0)"
    answer = pgmdsl.parse(text).query()
    assert (answer["x[0]"][true_state], answer["y"][1]) == pytest.approx((0.2, 0.2))


def test_short_circuited_condition_is_still_boolean():
    text = "node x[0..1] : bernoulli(0.2)\n"
    text += "for i in 0..1 { node y[i] {no, yes} | x = i > 0 and x[i-1] == 1 }"
    assert pgmdsl.parse(text).query()["y"]["yes"] == pytest.approx([0, 0.2])


@pytest.mark.parametrize("options", [{}, {"block": 1}], ids=str)
@pytest.mark.parametrize("input_count", [6, 12])
def test_decimal_weights_meet_a_threshold_exactly(input_count, options):
    text = (
        f"const w = [(1 + i % 3) / 10 for i in 1..{input_count}]\nnode x[0..len(w)-1] : "
        "bernoulli(0.5)\n"
    )
    model = pgmdsl.parse(text + f"node y | x = w @ x - {input_count / 10} > 0")
    totals = np.array(list(np.ndindex(*[2] * input_count))) @ (1 + np.arange(input_count) % 3)
    assert_probabilities_of_one(
        model.query("y", seed=0, **options), y=(totals > input_count).mean()
    )


def test_false_noisy_or_children_leave_their_causes_independent():
    model = pgmdsl.parse(
        "node d[0..39] : bernoulli(0.2)\nnode e[0..39] : bernoulli(0.2)\nevidence y = 0\n"
        "for i in 0..39, j in 0..39 {\n"
        "  node y[i, j] | d, e : noisy_or(d[i] = 0.03, e[j] = i == 0, leak = 0.01)\n}"
    )
    odds = 0.25 * 0.97**40
    answer = model.query(method="exact")
    assert (answer["d[3]"][1], answer["e[3]"][1]) == pytest.approx((odds / (1 + odds), 0))
    assert not model.map()["d"].any()


def test_causes_with_many_states():
    text = "const effects = [[1 - k / 49, k / 49] for k in 1..49]\n"
    text += "node x[0..2] : table [1 / 50 for k in 0..49]\nnode y | x : noisy_max(x = effects)"
    assert_exact(pgmdsl.parse(text).query("y"), {"y": {0: 0.5**3}}, 0)


def test_cumulative_sum():
    text = "node x[0..5] : bernoulli(0.3)\nnode S[0] {0..6} | x[0] = x[0]\n"
    text += "for t in 1..5 { node S[t] {0..6} | S[t-1], x[t] = min(6, S[t-1] + x[t]) }"
    assert list(pgmdsl.parse(text).query()["S[5]"].values()) == pytest.approx(
        binom.pmf(range(7), 6, 0.3)
    )


METHOD_OPTIONS = [{"method": m} for m in ("auto", "exact", "importance", "gibbs")]
METHOD_OPTIONS += [{"block": 1}, {"method": "gibbs", "memory": "2kB"}]
with_and_without_blocks = pytest.mark.parametrize("options", METHOD_OPTIONS, ids=str)


@with_and_without_blocks
def test_noisy_or_with_sixty_parents(options):
    model = pgmdsl.parse(
        "node x[0..59] : bernoulli(0.1)\nnode Y | x : noisy_or(x = 0.5, leak = 0.01)"
    )
    assert_probabilities_of_one(model.query("Y", seed=0, **options), Y=0.954391)
    answer = model.query("x[0]", "x[59]", evidence={"Y": 1}, seed=0, **options)
    assert_probabilities_of_one(answer, **{"x[0]": 0.102264, "x[59]": 0.102264})


CAUSE_COUNT = 300
CAUSES = ", ".join(f"x{i}" for i in range(CAUSE_COUNT))
CAUSE_DECLARATIONS = "".join(f"node x{i} : bernoulli(0.995)\n" for i in range(CAUSE_COUNT))


@with_and_without_blocks
@pytest.mark.parametrize(
    "gate", [" and ".join, " * ".join, lambda xs: f"min({', '.join(xs)})"], ids=["and", "*", "min"]
)
def test_and_gate_with_hundreds_of_inputs(gate, options):
    model = pgmdsl.parse(f"{CAUSE_DECLARATIONS}node Y | {CAUSES} = {gate(CAUSES.split(', '))}")
    assert_probabilities_of_one(model.query("x7", evidence={"Y": 1}, seed=0, **options), x7=1)
    answer = model.query("x7", evidence={"Y": 0}, seed=0, **options)
    assert_probabilities_of_one(answer, x7=1 - 0.005 / (1 - 0.995**CAUSE_COUNT))
    assert_log_z(answer, math.log(1 - 0.995**CAUSE_COUNT))


@pytest.mark.parametrize(
    ("gate", "predicate"),
    [
        ("any(x == 1)", lambda k: k > 0),
        ("sum(x) >= 3", lambda k: k >= 3),
        ("sum(x) % 2", lambda k: k % 2),
        ("mean(x) > 0.0125 and not all(x[0..199])", lambda k: k > 2.5),
    ],
)
def test_gates_on_a_count(gate, predicate):
    model = pgmdsl.parse(f"node x[0..199] : bernoulli(0.01)\nnode Y | x = {gate}\nevidence Y = 1")
    counts = np.arange(201)
    weights = binom.pmf(counts, 200, 0.01) * predicate(counts)
    probability = weights @ counts / 200 / weights.sum()
    assert_exact(model.query(), {"x[5]": {1: probability}}, math.log(weights.sum()))
    assert_probabilities_of_one(
        model.query("x[5]", method="gibbs", seed=0), **{"x[5]": probability}
    )
    draws = model.sample(500, seed=0)
    assert predicate(draws["x"].sum(axis=1)).all()
    assert set(draws.names) == set(model.variables)


def compute_quickscore(prior, strengths, leak):
    """Return each cause's posterior, and log Z, when every child is true (the Quickscore
    algorithm).
    """
    total, present = 0, 0
    for absent in map(np.array, product((False, True), repeat=len(strengths))):
        inhibited = prior * (1 - strengths[absent]).prod(axis=0)
        weight = (leak - 1) ** absent.sum() * (1 - prior + inhibited).prod()
        total, present = total + weight, present + weight * inhibited / (1 - prior + inhibited)
    return present / total, math.log(total)


@with_and_without_blocks
def test_noisy_or_children_with_shared_causes(options):
    rng = np.random.default_rng(0)
    prior, strengths = (
        rng.uniform(0.01, 0.1, 80),
        rng.random((6, 80)) * (rng.random((6, 80)) < 0.5),
    )
    text = "data p, Q\nnode d[0..79] : bernoulli(p)\n"
    text += "for j in 0..5 { node f[j] | d : noisy_or(d = Q[j], leak = 0.02) }\nevidence f = 1"
    answer = pgmdsl.parse(text, data={"p": prior, "Q": strengths}).query(seed=0, **options)
    expected, log_z = compute_quickscore(prior, strengths, 0.02)
    assert_marginals(answer, {f"d[{i}]": {1: p} for i, p in enumerate(expected)})
    assert_log_z(answer, log_z)


def test_noisy_max_with_a_hundred_parents():
    text = "node x[0..99] : bernoulli(0.02)\nnode Y {none, mild, severe} | x : "
    model = pgmdsl.parse(text + "noisy_max(x = [0.2, 0.5, 0.3], leak = [0.9, 0.1, 0])")
    none, severe = 0.9 * (1 - 0.02 * 0.8) ** 100, 1 - (1 - 0.02 * 0.3) ** 100
    assert_exact(model.query("Y"), {"Y": {"none": none, "severe": severe}}, 0)
    cause = 0.02 * (1 - 0.7 * (1 - 0.02 * 0.3) ** 99) / severe
    assert_probabilities_of_one(
        model.query("x[3]", evidence={"Y": "severe"}, block=1, seed=0), **{"x[3]": cause}
    )


@pytest.mark.parametrize("tempered", [False, True])
def test_collapsed_noisy_gates_match_elimination(tempered, monkeypatch):
    if tempered:
        monkeypatch.setattr("pgmdsl.inference.mcmc.gibbs_mixing_rules._FROZEN_PROBABILITY", 0)
    model = pgmdsl.parse(
        "node d[0..19] {yes, no} : bernoulli(0.1)\nnode m[0..7] : table 0.8 0.1 0.1\n"
        "node Seen : bernoulli(0.5)\nnode Pair | d[0], m[0] = d[0] == yes or m[0] == 2\n"
        "node A {yes, no} | d, Seen : noisy_or(d = [k / 19 for k in 0..19], Seen = 0.05)\n"
        "node B | d : noisy_or(d[0..14] = 0.3)\nnode C | d : noisy_or(d[5..19] = 0.2, leak = 0.1)\n"
        "node L | m, d : noisy_max(m = [[.5, .4, .1], [0, .3, .7]], d[3] = [0, 0, 1])\n"
        "node Z | Pair : bernoulli(0.2 + Pair / 2)\n"
        "evidence A = yes, B = 1, C = 0, L = 1, Seen = 1, Z = 1"
    )
    answer = model.query(method="gibbs", seed=0)
    assert "noise is summed out" in model.explain(method="gibbs")
    assert ("tempering" in answer.reason) or not tempered
    assert_marginals(answer, model.query(method="exact"))
    draws = model.sample(256, block=1, chains=256, warmup=0, seed=0)
    assert (draws["d[0..14]"] == "yes").any(axis=1).all()
    assert (draws["d[3]"] == "no").all()


def test_multistate_inputs_of_deterministic_nodes_follow_the_joint():
    model = pgmdsl.parse(
        "node A : table .1 .2 .3 .4\nnode B : table .5 .3 .2\nnode C | A : bernoulli((1 + A) / 5)\n"
        "node S | A, B = A + B\nnode D | S, C = S > 2 or C\n"
        "node E | D, S : bernoulli(D / 2 + S / 12)\n"
        "evidence E = 1"
    )
    exact = np.reshape(list(model.query("A, B, C")["A", "B", "C"].values()), (4, 3, 2))
    draws = model.sample(2**15, block=1, chains=2**15, warmup=60, seed=0)
    assert (draws["S"] == draws["A"] + draws["B"]).all()
    assert passes_binomial_test(
        count_joint_states([draws.codes(name) for name in "ABC"], (4, 3, 2)), exact
    )


@pytest.mark.parametrize("show", ["mrf", "bn"])
def test_gate_model_can_be_printed_and_maximised(show):
    model = pgmdsl.parse(
        "for i in 0..29 { node x[i] : bernoulli(i / 100) }\n"
        "node Y | x = sum(x) == 2\nevidence Y = 1"
    )
    exact = model.query()
    reparsed_answer = pgmdsl.parse(model.explain(show=show)).query("x[9]")
    assert reparsed_answer["x[9]"][1] == pytest.approx(exact["x[9]"][1])
    assert model.map()["x"].tolist() == [0] * 28 + [1, 1]
    assert "hidden_" in model.explain(block=1)
    assert model.query("x[9]", do={"Y": 0})["x[9]"][1] == pytest.approx(0.09)
