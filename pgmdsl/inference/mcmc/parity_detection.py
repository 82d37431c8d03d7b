"""Detection of parity checks, which can hide a mode even from chains that converge.

A parity check is uninformative about one or two of its variables until the rest are correct. So a
state that satisfies many checks can outweigh all others, with no gradient leading to it.
"""

from itertools import combinations

import numpy as np

from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.model.factors import (
    FactorGroup,
    make_mask,
    make_scope_mask,
    subtract_max,
    sum_log_weights,
)
from pgmdsl.model.index_arrays import Codes

# a table is a parity check if pairs explain less of its variance than this
_MAX_PAIRWISE_FRACTION = 0.25
_MIN_GAIN = 5.0
_MAX_LOG_RANGE = 50.0  # zeros are clipped to this far below a table's largest log weight


def may_hide_mode(plan: Plan, states: Codes) -> bool:
    """Return whether satisfying the parity checks could gain more log weight than the entropy lost.

    `states` is [variable, chain].
    """
    graph, is_in_chain = plan.graph, make_mask(plan.chain, plan.graph.size)
    high_order_groups = (
        group for group in graph.select_tables(plan.sampled) if len(group.shape) > 2
    )
    chain_groups = filter(
        len, (group[is_in_chain[group.scopes].sum(axis=1) > 0] for group in high_order_groups)
    )
    checks = list(map(_select_parity_checks, chain_groups))
    gain = -float(sum_log_weights(checks, states).mean())
    if gain <= _MIN_GAIN:
        return False
    check_states = states[make_scope_mask(checks, graph.size)]
    frequencies = np.concatenate(
        [(check_states == k).mean(axis=1) for k in np.unique(check_states)]
    )
    # Halved, since the marginals overstate the entropy of dependent variables.
    return gain > -float(frequencies @ np.log(frequencies + (frequencies == 0))) / 2


def _select_parity_checks(group: FactorGroup) -> FactorGroup:
    group = subtract_max(group).map_tables(lambda tables: np.maximum(tables, -_MAX_LOG_RANGE))
    tables = group.distinct.tables
    axes, rows = range(1, tables.ndim), np.arange(len(tables))
    variance_margins = _MAX_PAIRWISE_FRACTION * tables.var(axis=tuple(axes))
    for pair in combinations(axes, 2):
        other_axes = tuple(axis for axis in axes if axis not in pair)
        variance_margins[rows] -= tables[rows].mean(axis=other_axes).var(axis=(1, 2))
        rows = rows[variance_margins[rows] > 0]
    return group[np.broadcast_to(make_mask(rows, len(tables)), len(group))]
