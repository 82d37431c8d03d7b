"""A method that is only registered becomes available to `method=`, `auto` and `explain`."""

import itertools
import math

import numpy as np
import pytest
from helpers import FIVE

import pgmdsl
from pgmdsl.inference import method_registry
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.method_registry import (
    Candidate,
    InferenceMethod,
    Unsupported,
    register_method,
)
from pgmdsl.inference.solver import Solver
from pgmdsl.model.factors import sum_log_weights
from pgmdsl.stats.probability_estimates import Estimate

pytestmark = pytest.mark.usefixtures("registry")

EVIDENCE = {"D": 0}


class EnumerationSolver(Solver):
    method = "enumeration"

    def __init__(self, graph, joints):
        self.graph, self.marginals = graph, joints.marginals

    def run_query(self, context):
        graph, sizes = self.graph, self.graph.cardinalities
        assignments = np.array(list(itertools.product(*map(range, sizes[graph.free])))).T
        states = graph.states[:, None].repeat(assignments.shape[1], axis=1)
        states[graph.free] = assignments
        weights = np.exp(sum_log_weights(graph.nodes + graph.factors, states))
        cells = [np.bincount(states[v], weights / weights.sum(), sizes[v]) for v in self.marginals]
        p, log_z = np.concatenate(cells), graph.log_constant + math.log(weights.sum())
        return InferenceResult(self.method, "", Estimate(p, 0 * p, 0, math.inf, log_z=log_z), None)

    def describe_plan(self, model, context):
        yield f"variables: {len(self.graph.free)}"

    def get_kernel_source(self):
        return ""


class EnumerationMethod(InferenceMethod):
    name, summary, cost = "enumeration", "sum over every joint state", 0

    def assess_tables(self, request):
        if request.is_drawing:
            return Unsupported("it makes no draws")
        solver = EnumerationSolver(request.graph, request.joints)
        return Candidate(lambda: solver, "the model is tiny", self.cost, "it would be slower")


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(method_registry, "_methods", method_registry.get_methods())
    register_method(EnumerationMethod)


def test_method_option_selects_a_registered_method():
    model = pgmdsl.load(FIVE)
    answer = model.query("A", "B", evidence=EVIDENCE, method="enumeration")
    expected = model.query("A", "B", evidence=EVIDENCE, method="exact")
    assert (answer.method, expected.method) == ("enumeration", "exact")
    assert answer["A"] == pytest.approx(expected["A"])
    assert answer.log_z == pytest.approx(expected.log_z)
    text = model.explain("A", evidence=EVIDENCE, method="enumeration")
    assert "method: enumeration: sum over every joint state\n" in text
    assert "\nvariables: " in text


def test_errors_list_the_method_and_its_objection():
    model = pgmdsl.load(FIVE)
    with pytest.raises(pgmdsl.OptionError, match="did you mean enumeration"):
        model.query(method="enumeratoin")
    with pytest.raises(pgmdsl.OptionError, match="cannot serve this model: it makes no draws"):
        model.sample(5, method="enumeration")
    with pytest.raises(pgmdsl.OptionError, match="the model has continuous variables"):
        pgmdsl.parse("node X : normal(0, sd = 1)").query(method="enumeration")
    with pytest.raises(pgmdsl.OptionError, match="no chains to start; use gibbs or mala"):
        model.query(method="enumeration", start={"A": 0})


@pytest.mark.parametrize(
    ("rank", "cost", "expected_method", "expected_text"),
    [
        (3.5, 0, "enumeration", "a number of draws was requested; the model is tiny"),
        (4.5, 1e-9, "enumeration", "which is too little; the model is tiny"),
        (3.5, 20, "importance", "it would be slower"),
        (4.5, 20, "importance", "not enumeration: it would be slower"),
        (math.inf, 0, "importance", "not ancestral: evidence or factors bear on"),
    ],
)
def test_auto_selects_by_rank_and_cost(monkeypatch, rank, cost, expected_method, expected_text):
    monkeypatch.setattr(EnumerationMethod, "rank", rank)
    monkeypatch.setattr(EnumerationMethod, "cost", cost)
    model, options = pgmdsl.load(FIVE), {"evidence": EVIDENCE, "samples": 10_000}
    assert model.query("A", seed=0, **options).method == expected_method
    assert expected_text in model.explain("A", **options)
