"""Random models read back equal from every format that can hold them."""

import warnings

import numpy as np
import pytest

import pgmdsl
from pgmdsl.io.network.cpd_extraction import extract_cpds
from pgmdsl.model.factors import iter_factors

SEEDS = range(12)
LABELS = ["a", "B_2", "0", "-1", "2.5", "1e3", "<5", "a b", " a", 'q"', "\\", "é", "風", "x[0]"]
LABELS += ["else", "table", "if", "node", "*", "|", "#", "%", "//", "&", "{", ",", "a\tb", "inf"]


def sample_labels(rng, label_count):
    return rng.choice(LABELS, label_count, replace=False).tolist()


def sample_weights(rng, shape):
    """Sample weights with zeros and tiny entries, and at least one large entry per row."""
    values = rng.random(shape) * rng.choice([0, 1e-40, 1, 1], shape)
    values[..., rng.integers(shape[-1])] += 1
    return values


def sample_subset(rng, names):
    return rng.permutation(names)[: rng.integers(4)].tolist()


def save_and_reload(builder, path):
    model = builder.build()
    with warnings.catch_warnings(action="ignore", category=pgmdsl.ModelNote):
        model.save(path)
    return model, pgmdsl.load(path)


def index_tables(model):
    """Return each table, keyed by the names and states of its axes."""
    definition = model._definition
    names, states = definition.variables.names, definition.variables.get_states
    return {
        tuple((names[v], states(v)) for v in scope): table
        for scope, table in iter_factors(definition.circuit.nodes + definition.factors)
    }


def assert_equal_tables(expected, actual):
    """A row is rescaled on loading, which may move its last bit."""
    assert expected.keys() == actual.keys()
    for key, table in expected.items():
        np.testing.assert_allclose(actual[key], table, rtol=1e-14, atol=0, strict=True)


@pytest.mark.parametrize("suffix", ["pgm", "pgm.gz", "bif", "xml", "net", "xdsl"])
def test_bayesian_networks_round_trip(tmp_path, suffix):
    for rng in map(np.random.default_rng, SEEDS):
        names, builder, lines = sample_labels(rng, 5), pgmdsl.Builder(), []
        states = {name: sample_labels(rng, rng.integers(2, 5)) for name in names}
        for i, name in enumerate(names):
            parents = sample_subset(rng, names[:i])
            table = sample_weights(rng, [len(states[x]) for x in (*parents, name)])
            lines.append((name, states[name], parents, table / table.sum(-1, keepdims=True)))
        for i in rng.permutation(len(lines)):
            builder.node(*lines[i])
        model, reloaded = save_and_reload(builder, tmp_path / f"m.{suffix}")
        assert reloaded.variables == model.variables or suffix == "xdsl"  # which puts parents first
        assert_equal_tables(index_tables(model), index_tables(reloaded))


@pytest.mark.parametrize("suffix", ["pgm", "uai"])
@pytest.mark.parametrize("is_directed", [False, True])
def test_numbered_models_round_trip(tmp_path, suffix, is_directed):
    for rng in map(np.random.default_rng, SEEDS):
        cardinalities, builder = rng.integers(1, 5, 5), pgmdsl.Builder()
        cardinalities[0] = rng.choice([3, 120])
        for v, cardinality in enumerate(cardinalities.tolist()):
            scope = [*sample_subset(rng, range(v)), v]
            table, names = sample_weights(rng, cardinalities[scope]), list(map(str, scope))
            if is_directed:
                builder.node(str(v), cardinality, names[:-1], table / table.sum(-1, keepdims=True))
            else:
                builder.var(str(v), cardinality)
                builder.factor(names, table * 10.0 ** rng.integers(-200, 200))
        assert_equal_tables(*map(index_tables, save_and_reload(builder, tmp_path / f"m.{suffix}")))


@pytest.mark.parametrize("suffix", ["pgm", "net", "json"])
def test_gaussian_networks_round_trip(tmp_path, suffix):
    for rng in map(np.random.default_rng, SEEDS):
        (discrete_parent, *names), builder = sample_labels(rng, 5), pgmdsl.Builder()
        if suffix != "json":
            builder.node(discrete_parent, sample_labels(rng, 3), table=[0.2, 0.3, 0.5])
        for i, name in enumerate(names):
            parents, is_conditional = sample_subset(rng, names[:i]), suffix != "json" and i % 2
            intercept, sd, *slopes = rng.normal(size=(5, 3) if is_conditional else 5)
            builder.normal(
                name,
                parents + [discrete_parent] * is_conditional,
                intercept=intercept,
                slopes=dict(zip(parents, slopes, strict=False)),
                variance=sd**2,
            )
        model, reloaded = save_and_reload(builder, tmp_path / f"m.{suffix}")
        assert reloaded.variables == model.variables
        np.testing.assert_equal(*(extract_cpds(x._definition) for x in (model, reloaded)))
