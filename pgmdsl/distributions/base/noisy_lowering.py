"""Lowering a noisy gate: to a table if its causes are few, and otherwise to a circuit."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pgmdsl.distributions.base.noisy_causes import CauseGroup
from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.distributions.cpds.formula_cpds import Cpd, DeterministicCpd, StochasticCpd
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Operation,
    Reduction,
    VariableReference,
    make_application,
    make_constant,
    take_positions,
)
from pgmdsl.model.expressions.tabulation import Tabulator
from pgmdsl.model.factors import Table
from pgmdsl.model.gate_circuits import NO_CAUSE, NoisyLinks
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.state_polarity import StateView


def _from_log_cumulative(log_cdf: Table) -> Table:
    """Convert a log CDF to probabilities, without losing one as small as 1e-20 to cancellation."""
    previous = np.concatenate([np.full_like(log_cdf[..., :1], -np.inf), log_cdf[..., :-1]], axis=-1)
    return np.where(log_cdf == -np.inf, 0, np.exp(log_cdf) * np.abs(np.expm1(previous - log_cdf)))


_MAX_LEVEL_ROW = ops.make_row_operation(_from_log_cumulative)
_MIN_LEVEL_ROW = ops.make_row_operation(lambda logs: _from_log_cumulative(logs)[..., ::-1])


def build_gate_cpds(
    children: ChildNodes, causes: list[CauseGroup], view: StateView, is_binary: bool
) -> list[Cpd]:
    call, child_count, state_count = children.call, children.ids.size, causes[0].effects.shape[-1]
    reverse = not is_binary and view is StateView.DESCENDING
    log2_row_counts = sum(
        np.bincount(c.children, minlength=child_count) * math.log2(1 + c.effects.shape[1])
        for c in causes
    )
    children.tabulator.has_noisy = True
    needs_gate = np.asarray(log2_row_counts) > 1 + math.log2(children.tabulator.max_rows)
    cpds = list[Cpd]()
    for build_formula, cpd_class, mask in (
        (_build_table_formula, StochasticCpd, ~needs_gate),
        (_build_gate_formula, DeterministicCpd, needs_gate),
    ):
        if mask.any():
            formula = build_formula(
                [_select_children(c, mask) for c in causes],
                int(mask.sum()),
                reverse,
                children.tabulator,
            )
            cpds.append(
                children.make_cpd(
                    cpd_class,
                    formula,
                    call,
                    state_count,
                    view if is_binary else None,
                    rows=np.flatnonzero(mask),
                )
            )
    if (
        needs_gate.any()
        and not reverse
        and not any(isinstance(c.levels, Application | Reduction) for c in causes)
    ):
        for levels, rows, effects in (_select_children(c, needs_gate) for c in causes):
            ids, is_active = np.full(len(rows), NO_CAUSE), np.ones(len(rows), bool)
            cause_view = StateView.ASCENDING
            if isinstance(levels, VariableReference):
                ids, cause_view = levels.ids, levels.view
            elif isinstance(levels, Constant):
                is_active = levels.values == 1
            child_ids = children.ids.ravel()[needs_gate][rows]
            children.tabulator.noisy_gates.append(
                NoisyLinks(
                    child_ids[is_active], ids[is_active], effects[is_active], view, cause_view
                )
            )
    return cpds


def _select_children(causes: CauseGroup, child_mask: np.ndarray) -> CauseGroup:
    cause_indices = np.flatnonzero(child_mask[causes.children])
    child_indices = (child_mask.cumsum() - 1)[causes.children[cause_indices]]
    return CauseGroup(
        take_positions(causes.levels, cause_indices), child_indices, causes.effects[cause_indices]
    )


def _reduce_causes(
    operation: Operation,
    causes: list[CauseGroup],
    child_count: int,
    build_options: Callable[[CauseGroup], list[Formula]],
) -> Reduction:
    """Reduce each child's causes with `operation`. An absent cause gives 0, and any other the
    option for its level.
    """
    parts = []
    for group in causes:
        part = make_application(
            ops.CHOOSE, group.levels, make_constant(0, len(group.children)), *build_options(group)
        )
        parts.append((part, to_offsets(np.bincount(group.children, minlength=child_count))))
    return Reduction(operation, tuple(parts), child_count)


def _build_table_formula(
    causes: list[CauseGroup], child_count: int, reverse: bool, tabulator: Tabulator
) -> Formula:
    def build_log_cdf(k: int, group: CauseGroup) -> list[Formula]:
        with np.errstate(divide="ignore"):
            return list(
                map(Constant, np.log1p(-np.minimum(group.effects[..., k + 1 :].sum(axis=2), 1)).T)
            )

    levels = range(causes[0].effects.shape[-1])
    return make_application(
        _MIN_LEVEL_ROW if reverse else _MAX_LEVEL_ROW,
        *(_reduce_causes(ops.ADD, causes, child_count, partial(build_log_cdf, k)) for k in levels),
    )


def _build_gate_formula(
    causes: list[CauseGroup], child_count: int, reverse: bool, tabulator: Tabulator
) -> Formula:
    """Make each cause's draw a hidden variable. A binary cause has a draw even while it is absent,
    so that Gibbs sampling can change the cause alone.
    """
    tabulator.count_inputs(sum(len(group.children) for group in causes), commit=False)

    def build_draws(group: CauseGroup) -> list[Formula]:
        if (level_count := group.effects.shape[1]) == 1:
            return [tabulator.add_noise_nodes(group.effects[:, 0])]
        assert isinstance(group.levels, VariableReference)
        absent_row = np.broadcast_to(np.eye(1, group.effects.shape[2]), group.effects[:, :1].shape)
        return [
            tabulator.add_noise_nodes(np.hstack([absent_row, group.effects]), group.levels.ids)
        ] * level_count

    level = _reduce_causes(ops.MAXIMUM, causes, child_count, build_draws)
    max_level = make_constant(causes[0].effects.shape[-1] - 1, child_count)
    return (
        make_application(
            ops.ADD,
            max_level,
            make_application(ops.MULTIPLY, make_constant(-1, child_count), level),
        )
        if reverse
        else level
    )
