"""Hard models generated from a seed, small enough to solve exactly with enough memory."""

import tempfile
from itertools import combinations, product
from pathlib import Path

import numpy as np

import pgmdsl

_SPINS = np.array([-1.0, 1.0])


def iter_lattice_edges(*sides, wrap=False):
    site_ids = np.arange(np.prod(sides)).reshape(sides)
    for axis in range(len(sides)):
        axis_ids = np.moveaxis(site_ids, axis, 0)
        end = None if wrap else -1
        yield from zip(axis_ids[:end].flat, np.roll(axis_ids, -1, 0)[:end].flat, strict=True)


def make_ising_factors(rng, edges, max_coupling, max_field, frustrated=True):
    """Draw couplings and external fields uniformly, up to `max_coupling` and `max_field`."""
    edges = list(edges)
    variable_count, min_coupling = np.max(edges) + 1, -max_coupling if frustrated else 0
    factors = [
        ((v,), np.exp(_SPINS * rng.uniform(-max_field, max_field))) for v in range(variable_count)
    ]
    spin_products = np.outer(_SPINS, _SPINS)
    return factors + [
        (edge, np.exp(spin_products * rng.uniform(min_coupling, max_coupling))) for edge in edges
    ]


def make_potts_factors(rng, side, state_count, coupling):
    unary_factors = [
        ((v,), np.exp(rng.uniform(-0.3, 0.3, state_count))) for v in range(side * side)
    ]
    return unary_factors + [
        (edge, np.exp(coupling * np.eye(state_count))) for edge in iter_lattice_edges(side, side)
    ]


def sample_edges(rng, variable_count, edge_count):
    pairs = list(combinations(range(variable_count), 2))
    return [pairs[i] for i in rng.choice(len(pairs), edge_count, replace=False)]


def make_noisy_or_factors(rng, disease_count, finding_count):
    """Model rare diseases, with noisy-OR findings that are all observed present."""
    factors = [((v,), np.array([1, 10 ** rng.uniform(-3, -1)])) for v in range(disease_count)]
    for _ in range(finding_count):
        absent_probability = np.array(0.999)
        for strength in rng.uniform(0.2, 0.99, 5):
            absent_probability = np.multiply.outer(absent_probability, [1, 1 - strength])
        factors.append((rng.choice(disease_count, 5, replace=False), 1 - absent_probability))
    return factors


def make_colouring_factors(rng, variable_count, edge_count):
    unary_factors = [((v,), np.exp(rng.normal(0, 1, 3))) for v in range(variable_count)]
    return unary_factors + [
        (edge, 1 - np.eye(3)) for edge in sample_edges(rng, variable_count, edge_count)
    ]


def make_parity_factors(rng, variable_count, check_count):
    """Model parity checks whose violation has weight 1e-6."""
    parity = np.where(np.indices((2,) * 4).sum(axis=0) % 2, 1e-6, 1)
    unary_factors = [((v,), np.exp(_SPINS * rng.normal(0.6, 0.8))) for v in range(variable_count)]
    return unary_factors + [
        (rng.choice(variable_count, 4, replace=False), parity) for _ in range(check_count)
    ]


FAMILIES = {
    "glass 20x20, to 2": lambda r: make_ising_factors(r, iter_lattice_edges(20, 20), 2, 1),
    "glass 20x20, to 5": lambda r: make_ising_factors(r, iter_lattice_edges(20, 20), 5, 1),
    "glass 20x20, to 10": lambda r: make_ising_factors(r, iter_lattice_edges(20, 20), 10, 1),
    "glass 20x20, to 15": lambda r: make_ising_factors(r, iter_lattice_edges(20, 20), 15, 1),
    "glass 20x20, weak fields": lambda r: make_ising_factors(r, iter_lattice_edges(20, 20), 5, 0.1),
    "glass torus 10x10": lambda r: make_ising_factors(
        r, iter_lattice_edges(10, 10, wrap=True), 10, 1
    ),
    "glass 5x5x5": lambda r: make_ising_factors(r, iter_lattice_edges(5, 5, 5), 3, 0.5),
    "glass, sparse": lambda r: make_ising_factors(r, sample_edges(r, 110, 240), 5, 0.5),
    "glass, complete": lambda r: make_ising_factors(r, combinations(range(24), 2), 2, 0.5),
    "RBM 21x21": lambda r: make_ising_factors(r, product(range(21), range(21, 42)), 3, 0.5),
    "ferromagnet 20x20": lambda r: make_ising_factors(
        r, iter_lattice_edges(20, 20), 3, 0.05, frustrated=False
    ),
    "Potts 8x8": lambda r: make_potts_factors(r, 8, 6, 1.6),
    "noisy-OR findings": lambda r: make_noisy_or_factors(r, 60, 34),
    "3-colouring": lambda r: make_colouring_factors(r, 80, 150),
    "parity code": lambda r: make_parity_factors(r, 80, 50),
}


def generate_model(family, seed):
    return build_model(FAMILIES[family](np.random.default_rng([seed, *family.encode()])))


def build_model(factors):
    sizes = {v: k for scope, table in factors for v, k in zip(scope, table.shape, strict=True)}
    lines = [["MARKOV"], [len(sizes)], [sizes[v] for v in sorted(sizes)], [len(factors)]]
    lines += [[len(scope), *scope] for scope, _ in factors]
    lines += [[table.size, *table.ravel().tolist()] for _, table in factors]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "generated.uai"
        path.write_text("\n".join(" ".join(map(str, line)) for line in lines))
        return pgmdsl.load(path)
