"""Equality assertion for built models."""

import numpy as np

from pgmdsl.model.factors import iter_factors


def list_sorted_tables(groups):
    return sorted((scope, table.ravel().tolist()) for scope, table in iter_factors(groups))


def assert_models_equal(actual, expected):
    """Assert that the models have the same names and bitwise equal values."""
    assert (actual.variables, actual.arrays) == (expected.variables, expected.arrays)
    assert [actual.states(v) for v in actual.variables] == [
        expected.states(v) for v in actual.variables
    ]
    a, b = actual._definition, expected._definition
    assert (a.evidence, a.interventions) == (b.evidence, b.interventions)
    assert [(q.targets.tolist(), q.event, q.evidence, not q.condition) for q in a.queries] == [
        (q.targets.tolist(), q.event, q.evidence, not q.condition) for q in b.queries
    ]
    assert list_sorted_tables(a.circuit.nodes) == list_sorted_tables(b.circuit.nodes)
    for kind in ("factors", "log_factors", "likelihoods"):
        assert list_sorted_tables(getattr(a, kind)) == list_sorted_tables(getattr(b, kind))
    np.testing.assert_array_equal(a.variables.bounds, b.variables.bounds)
    for kind in ("sums", "terms", "draws") if a.density or b.density else ():
        for x, y in zip(getattr(a.density, kind), getattr(b.density, kind), strict=True):
            np.testing.assert_array_equal(x.slots, y.slots)
            np.testing.assert_array_equal(x.numbers, y.numbers)
    if a.density:
        np.testing.assert_array_equal(a.density.tables, b.density.tables)
