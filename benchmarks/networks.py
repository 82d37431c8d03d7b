"""Benchmark networks: published ones, and random ones that were not used for tuning."""

import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from reference_answers import CORPUS

import pgmdsl
from pgmdsl.compiler.structure_cache import STRUCTURE_CACHE
from pgmdsl.model.factors import iter_factors

HEADLINE = ["alarm", "hailfinder", "hepar2", "pathfinder", "andes", "pigs", "munin"]
HELD_OUT = ["child", "insurance", "link", "random-300-2", "random-500-5", "random-100-12"]


@dataclass
class Network:
    """A model, with its CPTs as arrays for the peers, which use the names X0, X1, ... and s0, s1,
    ...
    """

    model: pgmdsl.Model
    parents: list[tuple[int, ...]]
    tables: list[np.ndarray]  # [*parents, child]
    # one forward draw: evidence for the leaves, and a valid initial state for other nodes
    joint_state: list[int]
    leaves: list[int]

    @property
    def evidence(self):
        names = self.model.variables
        return {names[v]: self.model.states(names[v])[self.joint_state[v]] for v in self.leaves}

    @property
    def unobserved_count(self):
        return len(self.tables) - len(self.leaves)


def copy_without_plans(model):
    """Return a copy whose first call includes all planning."""
    STRUCTURE_CACHE.clear()
    return pgmdsl.Model(model._definition)


def find_network_path(name):
    return next(CORPUS.glob(f"bif/{name}.bif*"))


def load_network(name):
    """Load a corpus network, or generate `random-VARIABLE_COUNT-MAX_STATE_COUNT`."""
    if name.startswith("random-"):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "random.bif"
            path.write_text(to_bif(*_generate_network(*map(int, name.split("-")[1:]))))
            model = pgmdsl.load(path)
    else:
        model = pgmdsl.load(find_network_path(name))
    nodes = sorted(iter_factors(model._definition.circuit.nodes), key=lambda node: node.scope[-1])
    parents = [node.scope[:-1] for node in nodes]
    draw = model.sample(1, seed=2)
    state = [int(draw.codes(variable)[0]) for variable in model.variables]
    leaves = sorted(set(range(len(nodes))).difference(*parents))
    return Network(model, parents, [node.table for node in nodes], state, leaves)


def _generate_network(variable_count, max_state_count):
    rng = np.random.default_rng(variable_count)
    sizes = rng.integers(2, max_state_count + 1, variable_count)
    parents = [
        tuple(rng.choice(v, min(v, rng.integers(0, 4)), replace=False))
        for v in range(variable_count)
    ]
    shapes = [sizes[list(scope)] for scope in parents]
    return parents, [rng.dirichlet(np.ones(k), s) for k, s in zip(sizes, shapes, strict=True)]


def to_bif(parents, tables):
    lines = ["network benchmark {", "}"]
    for v, table in enumerate(tables):
        states = ", ".join(f"s{k}" for k in range(table.shape[-1]))
        lines += [
            f"variable X{v} {{",
            f"  type discrete [ {table.shape[-1]} ] {{ {states} }};",
            "}",
        ]
    for v, (scope, table) in enumerate(zip(parents, tables, strict=True)):
        condition = " | " + ", ".join(f"X{p}" for p in scope) if scope else ""
        lines.append(f"probability ( X{v}{condition} ) {{")
        for reversed_index in product(*map(range, table.shape[-2::-1])):
            index = reversed_index[::-1]
            label = f"({', '.join(f's{k}' for k in index)})" if scope else "table"
            lines.append(f"  {label} {', '.join(map(repr, table[index].tolist()))};")
        lines.append("}")
    return "\n".join(lines) + "\n"
