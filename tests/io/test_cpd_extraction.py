"""Extracting and replacing a model's CPDs."""

import numpy as np
import pytest

import pgmdsl
from pgmdsl.io.network import GaussianCpd, TabularCpd, UnsupportedCpd, extract_cpds, replace_cpds

MIXED = """
node Z {low, mid, high} : table [0.2, 0.3, 0.5]
node A {no, yes} | Z : bernoulli(0.25)
node B | A, Z : bernoulli(if Z == high then 0.9 else 0.5)
node C | A, B = A == yes and B == 1
node X : normal(1, sd = 2)
node W : normal(0, precision = 4)
node Y | W, Z, X : normal((if Z == mid then 3 * X else 5) - W / 2 + 1, variance = 2 + (Z == low))
node S | X : normal(X^2, sd = 1)
node D | X : bernoulli(sigmoid(X))
"""
CHAIN = """
node X[0] {a, b} : table [0.5, 0.5]
for t in 1..3 {
  const p = t / 10
  node U[t] : bernoulli(p)
  node X[t] | X[t-1] : table [[0.9, 0.1], [0.2, 0.8]]
  node Y[t] | X[t] : normal(if X[t] == a then 0 else 1, sd = 1)
  node V[t] | U[t] : bernoulli(p + U[t] / 2)
}
node H[0..2] : bernoulli(0.5)
node G[0..2] | H : bernoulli(0.2 + H / 2)
evidence X[0] = b
"""


def get_cpds(model):
    return {model.variables.names[node.child]: node for node in extract_cpds(model)}


def test_cpds_have_their_declared_parents():
    nodes = get_cpds(pgmdsl.parse(MIXED)._definition)
    assert [nodes[v].kind for v in "ZABC"] == ["table", "table", "formula", "computed"]
    assert nodes["A"].table.tolist() == [[0.75, 0.25]] * 3
    assert nodes["B"].parents == (1, 0)
    assert nodes["B"].table[..., 1].tolist() == [[0.5, 0.5, 0.9]] * 2
    assert (nodes["X"].variances, nodes["W"].variances) == (4, 0.25)
    y = nodes["Y"]
    assert (y.discrete_parents, y.parents) == ((0,), (5, 4))
    assert y.intercepts.tolist() == [6, 1, 6]
    assert y.slopes.tolist() == [[-0.5, 0], [-0.5, 3], [-0.5, 0]]
    assert y.variances.tolist() == [3, 2, 2]
    assert isinstance(nodes["S"], UnsupportedCpd) and isinstance(nodes["D"], UnsupportedCpd)


def test_matrix_product_is_linear_and_large_gate_has_no_table():
    nodes = get_cpds(
        pgmdsl.parse("""
        node x[0..2] : normal(0, sd = 1)
        node y[0..1] | x : normal([[1, 2, 3], [4, 5, 6]] @ (x + 1), sd = 1)
        node c[0..39] : bernoulli(0.1)
        node e | c : noisy_or(c = 0.5)
        """)._definition
    )
    assert (nodes["y[1]"].intercepts, nodes["y[1]"].slopes.tolist()) == (15, [4, 5, 6])
    assert isinstance(nodes["e"], UnsupportedCpd) and len(nodes["e"].parents) == 40


@pytest.mark.parametrize("tied", [True, False])
def test_replacing_keeps_names_evidence_and_ties(tied):
    model = pgmdsl.parse(CHAIN)._definition
    original_cpds = get_cpds(model)
    assert len({original_cpds[f"U[{t}]"].tie_id for t in (1, 2, 3)}) == 3
    new_cpds = {}
    for name, node in original_cpds.items():
        shift = 0.1 if tied else node.child / 100
        if isinstance(node, TabularCpd) and name[0] in "XG" and node.parents:
            new_cpds[name] = node._replace(table=np.array([[shift, 1 - shift], [0.5, 0.5]]))
        elif isinstance(node, GaussianCpd):
            new_cpds[name] = node._replace(intercepts=np.array([shift, -7.0]))
    updated_model = replace_cpds(model, list(new_cpds.values()))
    assert list(updated_model.variables.names) == list(model.variables.names)
    assert updated_model.evidence == model.evidence and updated_model.variables.get_states(2) == (
        "a",
        "b",
    )
    updated_cpds = get_cpds(updated_model)
    for name, node in updated_cpds.items():
        for field in set(node._fields) - {"kind", "tie_id"}:
            expected = getattr(new_cpds.get(name, original_cpds[name]), field)
            np.testing.assert_array_equal(getattr(node, field), expected)
    for name in "XYG":
        assert (updated_cpds[f"{name}[1]"].tie_id == updated_cpds[f"{name}[2]"].tie_id) == tied
