"""Random models, and their exact distributions by brute force. It shares no code with pgmdsl."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.stats import binom

# Maximum probability that a statistical check rejects a correct sampler.
FALSE_ALARM_RATE = 1e-6

KINDS = ["prior", "evidence", "mrf", "mixed"]
# Arguments of `make_random_model`: (seed, kind, zero_fraction).
MODEL_CASES = list(product(range(4), KINDS, (0, 0.35)))


@dataclass
class ToyModel:
    sizes: list
    nodes: list = field(default_factory=list)  # (scope with the child last, table)
    factors: list = field(default_factory=list)
    evidence: dict = field(default_factory=dict)

    @property
    def names(self):
        return [f"X{v}" for v in range(len(self.sizes))]

    def to_pgm(self):
        lines = [f"var X{v} {{{', '.join(map(str, range(k)))}}}" for v, k in enumerate(self.sizes)]
        for (*parents, child), table in self.nodes:
            condition = " | " + ", ".join(f"X{p}" for p in parents) if parents else ""
            lines.append(f"node X{child}{condition} : table {table.tolist()}")
        for scope, table in self.factors:
            lines.append(f"factor f({', '.join(f'X{v}' for v in scope)}) : table {table.tolist()}")
        lines += [f"evidence X{v} = {state}" for v, state in self.evidence.items()]
        return "\n".join(lines)

    def compute_weights(self):
        states, weights = np.indices(self.sizes), np.ones(self.sizes)
        for scope, table in self.nodes + self.factors:
            weights *= table[tuple(states[v] for v in scope)]
        for v, observed_state in self.evidence.items():
            weights *= states[v] == observed_state
        return weights

    def compute_joint(self):
        weights = self.compute_weights()
        return weights / weights.sum()

    def compute_marginals(self):
        joint, axes = self.compute_joint(), range(len(self.sizes))
        return {f"X{v}": dict(enumerate(np.einsum(joint, axes, [v]))) for v in axes}


def make_random_model(seed, kind, zero_fraction=0.0, variable_count=6):
    """Generate a model whose `kind` is prior, evidence, mrf or mixed. Cardinalities differ, to
    expose swapped axes.
    """
    rng = np.random.default_rng(seed)
    toy = ToyModel(
        rng.choice(
            [2, 2, 3, 4, 5, 1], variable_count, p=[0.2, 0.2, 0.25, 0.15, 0.15, 0.05]
        ).tolist()
    )
    feasible_state = [rng.integers(k) for k in toy.sizes]  # this state keeps a positive weight

    def make_table(scope):
        shape = [toy.sizes[v] for v in scope]
        values = rng.uniform(0.1, 1, shape) ** 2 * (rng.random(shape) >= zero_fraction)
        values[tuple(feasible_state[v] for v in scope)] = 0.5
        values[..., 0] += values.sum(axis=-1) == 0
        return values

    order = rng.permutation(variable_count).tolist()
    for i, child in enumerate(order):
        if kind != "mrf" and (kind != "mixed" or i > 1):
            scope = [*rng.permutation(order[:i])[: rng.integers(1, 4)].tolist(), child]
            values = make_table(scope)
            toy.nodes.append((scope, values / values.sum(axis=-1, keepdims=True)))
    for _ in range({"mrf": 6, "mixed": 2}.get(kind, 0)):
        scope = rng.permutation(variable_count)[: rng.integers(1, 4)].tolist()
        toy.factors.append((scope, make_table(scope) * rng.uniform(0.1, 50)))
    if kind != "prior":
        toy.evidence = {
            v: feasible_state[v] for v in (order[-1], order[rng.integers(variable_count)])
        }
    return toy


def make_spin_glass(seed, side, coupling, has_zeros=False):
    """Generate a torus. If `has_zeros`, about one edge in five has an impossible pair of states."""
    rng, toy = np.random.default_rng(seed), ToyModel([2] * side * side)
    site_ids = np.arange(side * side).reshape(side, side)
    for v in range(side * side):
        toy.factors.append(([v], np.exp(rng.uniform(-0.5, 0.5, 2))))
        for axis in (0, 1):
            table = np.exp(rng.uniform(-coupling, coupling) * np.array([[1, -1], [-1, 1]]))
            table[1, 1] *= not has_zeros or rng.random() > 0.2
            toy.factors.append(([v, int(np.roll(site_ids, 1, axis).flat[v])], table))
    return toy


def passes_binomial_test(counts, joint):
    """Return whether `counts` fit independent draws from `joint`, by an exact test of each cell."""
    n, p = counts.sum(), np.minimum(joint, 1)
    tails = np.minimum(binom.cdf(counts, n, p), binom.sf(counts - 1, n, p))
    return tails.min() > FALSE_ALARM_RATE / 2 / joint.size


def count_joint_states(codes, sizes):
    flat_indices = np.ravel_multi_index(tuple(codes), sizes)
    return np.bincount(flat_indices, minlength=np.prod(sizes)).reshape(sizes)
