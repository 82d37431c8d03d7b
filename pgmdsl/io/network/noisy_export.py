"""Noisy gates described by their causes, for formats that store them without full tables."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgmdsl.distributions.base.distribution_registry import require_distribution
from pgmdsl.distributions.base.noisy_gates import NoisyGate
from pgmdsl.errors import Span
from pgmdsl.io.network.cpd_extraction import list_declared_parents
from pgmdsl.model.declarations import DistributionCall
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.tabulation import MAX_UNGATED_ROWS, Tabulator
from pgmdsl.model.factors import Table
from pgmdsl.model.model_definition import Model
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.state_polarity import get_levels
from pgmdsl.model.variables import REAL_DOMAIN


class NoisyNode(NamedTuple):
    """A noisy-MAX node. Each parent and the leak draw a level, and the child takes the maximum.

    Level 0 is no effect. Every parent has a state that always draws 0.
    """

    child: int
    parents: tuple[int, ...]
    effects: list[Table]  # for each parent, [its state, level]
    leak: Table  # [level]
    is_ascending: bool  # whether the levels are the child's states in order, and not reversed

    @property
    def is_large(self) -> bool:
        return math.prod(map(len, self.effects)) > MAX_UNGATED_ROWS


def iter_noisy_nodes(model: Model) -> Iterator[NoisyNode]:
    """Yield the noisy nodes in which no cause is a condition on several variables."""
    for line in model.source.nodes:
        if not isinstance(definition := line.node.table, DistributionCall):
            continue
        if issubclass(distribution := require_distribution(definition.call), NoisyGate):
            try:
                yield from _describe_noisy_line(line, distribution, definition.call.span)
            except ExpressionError:
                continue


def _describe_noisy_line(line: NodeLine, gate: type[NoisyGate], span: Span) -> Iterator[NoisyNode]:
    variables, children = line.evaluator.scope.variables, line.ids.ravel().tolist()
    state_count = len(states := variables.get_states(children[0]))
    causes, view = gate.evaluate_causes(line)
    is_ascending = get_levels(states, view).step > 0
    no_effect = np.eye(1, state_count)
    # keyed by a cause's scope
    child_effects: list[dict[tuple[int, ...], Table]] = [{} for _ in children]
    for cause in causes:
        batches = (
            Tabulator(variables).tabulate_formula(cause.levels, span) if len(cause.children) else ()
        )
        for positions, group in batches:
            for i, (scope, levels) in zip(positions.tolist(), group, strict=True):
                effects = np.vstack([no_effect, cause.effects[i]])[levels.astype(np.int64)]
                by_scope = child_effects[cause.children[i]]
                by_scope[scope] = (
                    _compute_max_distribution(by_scope[scope], effects)
                    if scope in by_scope
                    else effects
                )
    read_ids = [{v for scope in by_scope for v in scope} for by_scope in child_effects]
    for child, by_scope, parents in zip(
        children, child_effects, list_declared_parents(line, read_ids), strict=True
    ):
        sizes = variables.cardinalities[list(parents)].tolist()
        per_parent = [
            by_scope.pop((v,), no_effect.repeat(k, 0)) for v, k in zip(parents, sizes, strict=True)
        ]
        leak = by_scope.pop((), no_effect[0])
        has_real = (variables.domain_ids[list(parents)] == REAL_DOMAIN).any()
        if (
            not by_scope
            and not has_real
            and not any(x[:, 1:].any(axis=1).all() for x in per_parent)
        ):
            yield NoisyNode(child, parents, per_parent, leak, is_ascending)


def _compute_max_distribution(a: Table, b: Table) -> Table:
    """Return the distribution of the maximum of independent draws from `a` and `b`."""
    below_a, below_b = (np.cumsum(x, axis=-1) - x for x in (a, b))
    return a * b + a * below_b + below_a * b
