"""Small calls that are repeated with new evidence values, against the enumerator."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from enumerator import KINDS, ToyModel, count_joint_states, make_random_model, passes_binomial_test
from helpers import FIVE, FIVE_PRIOR, assert_exact

import pgmdsl
from pgmdsl.compiler.elimination import schedule_planning
from pgmdsl.inference import inference_driver


@pytest.mark.parametrize(
    ("kind", "zero_fraction", "seed"), [*product(KINDS[1:], (0, 0.6), range(4))]
)
def test_every_evidence_value_matches_enumeration(kind, zero_fraction, seed):
    toy = make_random_model(seed, kind, zero_fraction)
    sampler = pgmdsl.parse(replace(toy, evidence={}).to_pgm()).compile()
    for states in product(*(range(toy.sizes[v]) for v in toy.evidence)):
        conditioned = replace(toy, evidence=dict(zip(toy.evidence, states, strict=True)))
        evidence = {f"X{v}": k for v, k in conditioned.evidence.items()}
        if not conditioned.compute_weights().any():
            with pytest.raises(pgmdsl.ImpossibleEvidence):
                sampler.query(toy.names, "X4, X1", evidence=evidence)
            with pytest.raises(pgmdsl.ImpossibleEvidence):
                sampler.sample(5000, evidence=evidence)
            continue
        pair = dict(np.ndenumerate(np.einsum(conditioned.compute_joint(), range(6), [4, 1])))
        answer = sampler.query(toy.names, "X4, X1", evidence=evidence)
        assert_exact(
            answer,
            conditioned.compute_marginals() | {("X4", "X1"): pair},
            np.log(conditioned.compute_weights().sum()),
        )
        assert answer.evidence == {name: str(k) for name, k in evidence.items()}
        draws = sampler.sample(5000, evidence=evidence, seed=seed)
        assert passes_binomial_test(
            count_joint_states([draws.codes(name) for name in toy.names], toy.sizes),
            conditioned.compute_joint(),
        )


def test_repeated_call_skips_planning_and_matches_the_first_call(monkeypatch):
    def run_calls(model, state):
        options = {"evidence": {"E": state, "D": 1}, "seed": 3}
        draws = model.sample(77, **options)
        return model.query("A", **options).to_dict(), [draws[name].tolist() for name in draws]

    expected = [run_calls(pgmdsl.parse(FIVE_PRIOR), state) for state in (0, 1)]
    model = pgmdsl.parse(FIVE_PRIOR)
    run_calls(model, 0)
    monkeypatch.delattr(inference_driver, "answer_queries")
    monkeypatch.delattr(inference_driver, "draw_samples")
    assert [run_calls(model, state) for state in (0, 1)] == expected


def test_repeated_call_validates_its_arguments():
    model = pgmdsl.parse(FIVE_PRIOR)
    first_answer = model.query("A", evidence={"E": 1})
    model.sample(5, evidence={"E": 1})
    assert model.query("A", evidence={"E": 0.0})["A"] != first_answer["A"]
    assert first_answer["A"][1] == pytest.approx(0.470995, abs=1e-6)
    with pytest.raises(pgmdsl.ModelError, match="no state 2"):
        model.query("A", evidence={"E": 2})
    for n, seed in ((0, 1), (2.5, 1), (5, -1), (5, "x")):
        with pytest.raises(pgmdsl.OptionError):
            model.sample(n, evidence={"E": 1}, seed=seed)
    assert len(model.sample(10**6, evidence={"E": 1})) == 10**6


def test_query_condition_overrides_repeated_keyword_evidence():
    model = pgmdsl.parse(FIVE_PRIOR)
    actual = [model.query("A | E=1", evidence={"E": k})["A"][1] for k in (0, 1, 0)]
    assert actual == pytest.approx([0.470995] * 3, abs=1e-6)


def test_underflowing_weights_use_the_general_code_path():
    text = "node A : table .5 .5\nfor i in 0..399 { node B[i] | A : table .999 .001 .001 .999 }"
    model, names = pgmdsl.parse(text), [f"B[{i}]" for i in range(400)]
    for one_count in (200, 201, 0):
        evidence = dict(zip(names, [1] * one_count + [0] * (400 - one_count), strict=True))
        log_weights = np.log([[0.999, 0.001], [0.001, 0.999]]) @ [
            400 - one_count,
            one_count,
        ] + np.log(0.5)
        answer = model.query("A", evidence=evidence)
        assert answer.log_z == pytest.approx(np.logaddexp(*log_weights))
        assert answer["A"][1] == pytest.approx(np.exp(log_weights[1] - answer.log_z))


@pytest.mark.usefixtures("without_schedules")
@pytest.mark.parametrize(
    "text",
    [
        FIVE_PRIOR,
        "node A : normal(0, sd = 1)\nnode E | A : normal(A, sd = 1)\nnode C | A = A > 0",
    ],
)
def test_unscheduled_exact_draws_are_reused_only_for_the_same_evidence(text):
    def run_calls(model, state, n):
        draws = model.sample(n, evidence={"E": state}, seed=np.random.default_rng(0))
        return [draws[name].tolist() for name in draws], draws.method, draws.ess

    model = pgmdsl.parse(text)
    for state, n in ((0, 5), (0, 300), (1, 300), (1, 7)):
        assert run_calls(model, state, n) == run_calls(pgmdsl.parse(text), state, n)


def test_draws_do_not_depend_on_earlier_calls():
    text = "var A, B {0, 1}\nnode C | A : table 1 1e-100 .5 .5\nnode D | A : table 1 1e-100 .5 .5"

    def draw_samples(model, n, state):
        seed, evidence = np.random.default_rng(0), {"C": state, "D": state}
        return model.sample(n, "B", evidence=evidence, seed=seed)["B"][:40].tolist()

    model = pgmdsl.parse(text)
    for call in ((40, 0), (400_000, 0), (40, 0), (40, 1)):
        assert draw_samples(model, *call) == draw_samples(pgmdsl.parse(text), *call)


def test_declared_observed_variables_allow_a_larger_schedule(monkeypatch):
    table = np.random.default_rng(0).dirichlet(np.ones(300), 300)
    text = "data T\nnode A : table T[0]\nnode B | A : table T"
    sampler = pgmdsl.parse(text, {"T": table}).compile(observed="B")
    monkeypatch.delattr(inference_driver.plan_execution, "run_query")
    for state in (0, 299):
        weights = table[0] * table[:, state]
        expected = {"A": dict(enumerate(weights / weights.sum()))}
        assert_exact(sampler.query("A", evidence={"B": state}), expected, np.log(weights.sum()))


def make_wide_network(seed, zero_fraction):
    """Return a network whose largest bucket is computed in blocks, and its joint distribution."""
    rng, toy = np.random.default_rng(seed), ToyModel([5, 4, 7, 3, 8, 6, 4, 3, 2, 2])
    for scope in [*([v] for v in range(7)), [0, 1, 2, 3, 4, 5, 6, 7], [7, 2, 8], [8, 5, 9]]:
        table = rng.random([toy.sizes[v] for v in scope])
        table[..., 1:] *= rng.random(table[..., 1:].shape) >= zero_fraction
        toy.nodes.append((scope, table / table.sum(axis=-1, keepdims=True)))
    operands = [x for scope, table in toy.nodes for x in (table, scope)]
    return pgmdsl.parse(toy.to_pgm()), np.einsum(*operands, range(10), optimize=True)


@pytest.mark.parametrize("zero_fraction", [0, 0.4])
@pytest.mark.parametrize("targets", [[2], [0, 3, 6, 7, 9]])
def test_large_schedule_matches_enumeration_in_any_call_order(zero_fraction, targets, monkeypatch):
    model, joint = make_wide_network(0, zero_fraction)
    names = [f"X{v}" for v in targets]
    sampler = model.compile(observed=["X8", "X9"], method="exact")
    for x8, x9 in [(0, 0), (0, 1), (1, 1), (0, 0), (1, 0), (1, 0), (0, 1)]:
        evidence, weights = {"X8": x8, "X9": x9}, np.zeros(joint.shape)
        weights[..., x8, x9] = joint[..., x8, x9]
        if not weights.any():
            with pytest.raises(pgmdsl.ImpossibleEvidence):
                sampler.query(names, evidence=evidence)
            continue
        with monkeypatch.context() as patch:
            patch.delattr(inference_driver.plan_execution, "run_query")
            answer = sampler.query(names, evidence=evidence)
        marginals = (np.einsum(weights, range(10), [v]) / weights.sum() for v in targets)
        expected = {name: dict(enumerate(p)) for name, p in zip(names, marginals, strict=True)}
        assert_exact(answer, expected, np.log(weights.sum()))
        new_sampler = pgmdsl.Model(model._definition).compile(observed=["X8", "X9"], method="exact")
        assert answer.to_dict() == new_sampler.query(names, evidence=evidence).to_dict()


def test_model_builds_a_large_schedule_once_evidence_values_change(monkeypatch):
    model, joint = make_wide_network(0, 0)
    general_calls, run_query = [], inference_driver.plan_execution.run_query
    monkeypatch.setattr(
        inference_driver.plan_execution,
        "run_query",
        lambda *arguments: general_calls.append(x8) or run_query(*arguments),
    )
    for x8 in (0, 0, 1, 0):
        weights = np.einsum(joint[..., x8, 0], range(8), [2])
        expected = {"X2": dict(enumerate(weights / weights.sum()))}
        assert_exact(
            model.query("X2", evidence={"X8": x8, "X9": 0}), expected, np.log(weights.sum())
        )
    assert general_calls == [0, 0]


def test_new_tables_reuse_the_schedule(monkeypatch):
    model = pgmdsl.parse("node A : table [0.5, 0.5]\nnode B | A : table [[0.9, 0.1], [0.2, 0.8]]")
    model.query("A", evidence={"B": 1})
    monkeypatch.delattr(schedule_planning, "build_bucket_tree")
    for table, weights in [([[0.5, 0.5], [0, 1]], [0.25, 0.5]), ([[1, 0], [0.4, 0.6]], [0, 0.3])]:
        answer = model.query("A", evidence={"B": 1}, tables={"B": table})
        expected = dict(enumerate(np.array(weights) / sum(weights)))
        assert_exact(answer, {"A": expected}, np.log(sum(weights)))
    with pytest.raises(pgmdsl.ModelError, match="sum"):
        model.query("A", evidence={"B": 1}, tables={"B": [[0.5, 0.2], [0, 1]]})


def test_cached_call_does_not_accept_true_for_one():
    model = pgmdsl.load(FIVE)
    model.query("B", threads=1)
    with pytest.raises(pgmdsl.OptionError, match="not True"):
        model.query("B", threads=True)
