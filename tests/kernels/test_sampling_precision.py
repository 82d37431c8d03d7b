"""Sampling kernels do not round small probabilities or extreme weights."""

import numpy as np
import pytest
from enumerator import ToyModel, count_joint_states, passes_binomial_test

import pgmdsl


def test_probabilities_below_the_sixteen_bit_step_are_not_rounded():
    p = np.array([0, 3e-7, 0.5, 1e-12, 0, 2e-6, 0.5 - 3.3e-6 - 1e-12, 1e-6, 0])
    model, n = pgmdsl.parse(f"node A : table {p.tolist()}"), 10**9
    answer = model.query(method="ancestral", samples=n, seed=0)
    assert passes_binomial_test(np.round(np.array(list(answer["A"].values())) * n), p)


@pytest.mark.parametrize(
    ("row_count", "state_count"), [(256, 2), (128, 4), (129, 3), (2, 256), (1, 257)]
)
def test_tables_at_the_uint8_index_limit(row_count, state_count):
    table, n = np.random.default_rng(0).dirichlet(np.ones(state_count), row_count), 10**6
    text = f"data T\nvar A {{0..{row_count - 1}}}\nnode B | A : table T"
    draws = pgmdsl.parse(text, {"T": table}).sample(n, method="ancestral", seed=0)
    assert passes_binomial_test(
        count_joint_states([draws.codes("A"), draws.codes("B")], table.shape), table / row_count
    )


def test_products_of_extreme_weights_are_not_rounded():
    # Twelve neighbours make X0's Markov blanket too large for a table. Each is almost surely 1, and
    # they weight X0 in opposite directions by e^300, which float32 cannot cancel.
    toy, n = ToyModel([3] + [2] * 12), 10**8
    for v in range(1, 13):
        weights = np.exp([0, 300.123, 0] if v % 2 else [300.123, 0, 300.123])
        toy.factors.append(([0, v], np.stack([np.full(3, 1e-200), weights], axis=1)))
    p = np.array([0.3, 0.7 - 1e-6, 1e-6])
    toy.factors.append(([0], p))
    codes = pgmdsl.parse(toy.to_pgm()).sample(n, "X0", block=1, warmup=10, seed=0).codes("X0")
    assert passes_binomial_test(np.array([np.count_nonzero(codes == k) for k in range(3)]), p)
