"""Packing a plan into the arrays of `kernels.layout`, a whole group of factors at a time."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.kernels.kernel_arrays import (
    BYTE_TABLE_SIZE,
    LANES,
    LINK,
    STEP,
    TERM,
    THRESHOLD_SCALE,
    Counters,
    Program,
    Records,
)
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import concatenate_flat, concatenate_ranges, to_offsets
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids


def pack_plan(plan: Plan) -> Program:
    step_by_variable = np.zeros(plan.order.max(initial=0) + 1, dtype=np.int64)
    step_by_variable[plan.order] = np.arange(len(plan.order))
    term_steps = [step_by_variable[group.scopes[:, -1]] for group in plan.conditionals]
    term_counts = np.bincount(concatenate_flat(term_steps, np.int64), minlength=len(plan.order))

    steps = np.zeros(len(plan.order), STEP)
    steps["variable"] = plan.order
    steps["end_term"] = np.cumsum(term_counts)
    steps["first_term"] = steps["end_term"] - term_counts
    steps["adds_weight"] = make_mask(plan.split_ids, len(step_by_variable))[plan.order]
    terms = _TermPacker(
        sum(group.distinct.tables.size for group in plan.conditionals + plan.weights)
    )
    for group in plan.weights:  # first, so that their offsets do not depend on the conditionals
        terms.add_terms(group.scopes, group.shape, group.distinct.flat)
    trees, tree_start = [], 0
    for group, step_ids in zip(plan.conditionals, term_steps, strict=True):
        state_count = group.shape[-1]
        by_state = group.distinct.tables.reshape(len(group.distinct), -1, state_count).transpose(
            0, 2, 1
        )
        log_weights = terms.add_terms(group.scopes[:, :-1], group.shape[:-1], by_state)
        # A row maximum of 0 minimises rounding. Rows that contribute to the weight keep their
        # scale.
        row_maxima = log_weights.max(axis=1, keepdims=True)
        row_maxima[
            (row_maxima == -np.inf)
            | (steps["adds_weight"][step_ids[: len(log_weights)], None, None] > 0)
        ] = 0
        log_weights -= row_maxima
        steps["states"][step_ids] = state_count
        level_count, has_one_term = (state_count - 1).bit_length(), term_counts[step_ids] == 1
        # its indices fit 16 bits
        if has_one_term.any() and log_weights.shape[2] << level_count <= THRESHOLD_SCALE:
            words = _build_threshold_trees(
                log_weights if group.is_shared else log_weights[has_one_term], level_count
            )
            is_short = (
                log_weights.shape[2] << level_count <= 2 * BYTE_TABLE_SIZE
                and state_count <= BYTE_TABLE_SIZE
            )
            trees.append(_append_byte_planes(words) if is_short else words)
            steps["levels"][step_ids[has_one_term]] = level_count
            steps["is_byte_indexed"][step_ids[has_one_term]] = is_short
            steps["tree"][step_ids[has_one_term]] = tree_start + trees[-1].shape[1] * np.arange(
                len(trees[-1])
            )
            tree_start += trees[-1].size
    term_steps = [np.full(len(group), len(steps)) for group in plan.weights] + term_steps

    thresholds = concatenate_flat([*trees, np.zeros(LANES, np.uint16)], np.uint16)
    return Program(
        steps=steps,
        terms=concatenate_flat(terms.terms, TERM)[
            np.argsort(concatenate_flat(term_steps, np.int64), kind="stable")
        ],
        links=concatenate_flat(terms.links, LINK),
        tables_f64=terms.entries,
        tables_f32=terms.entries.astype(np.float32),
        thresholds=thresholds,
        threshold_bytes=thresholds.view(np.uint8),
        first_weight_term=int(term_counts.sum()),
    )


def pack_counters(
    joints: Joints, plan: Plan, averaged: bool = False, first_cell: int = 0
) -> Counters:
    """If `averaged`, marginals of drawn variables are Rao-Blackwellised instead of counted."""
    graph, sizes, marginals = plan.graph, plan.graph.cardinalities, joints.marginals
    offsets = first_cell + joints.compute_offsets(sizes)
    step_by_variable = np.full(max(graph.size, int(plan.order.max(initial=0)) + 1), -1)
    step_by_variable[plan.order] = np.arange(len(plan.order))
    is_averaged = (step_by_variable[marginals] >= 0) & averaged
    if plan.noisy_observations:  # the tables are only part of a cause's full conditional
        is_averaged &= ~np.isin(marginals, plan.noisy_observations.causes)

    # A pruned variable's proxy has the conditional probabilities of its live states.
    proxy_ids = np.arange(graph.size)
    proxy_ids[graph.pruned_ids] = np.arange(graph.size - len(graph.pruned_ids), graph.size)
    drawn_ids, starts = proxy_ids[marginals[is_averaged]], offsets[: len(marginals)][is_averaged]
    cells = concatenate_ranges(starts, sizes[drawn_ids])
    cell_offsets = to_offsets(sizes[drawn_ids])[:-1]
    for i in np.flatnonzero(drawn_ids != marginals[is_averaged]).tolist():
        live_states = graph.live_states[drawn_ids[i] - graph.size]
        cells[cell_offsets[i] :][: len(live_states)] = starts[i] + live_states

    is_counted = np.append(~is_averaged, np.ones(len(joints.joint_scopes), bool))
    terms, links = build_counter_terms(Joints(marginals[~is_averaged], joints.joint_scopes), sizes)
    terms["start"] = offsets[:-1][is_counted]
    return Counters(
        terms, links, np.stack([step_by_variable[drawn_ids], cell_offsets], axis=1), cells
    )


def build_counter_terms(joints: Joints, sizes: Ids) -> tuple[Records, Records]:
    """Return one term per joint, with a row per cell, and the terms' links."""
    strides = [
        s for joint in joints.joint_scopes for s in compute_strides(sizes[list(joint)].tolist())
    ]
    links = np.empty(len(joints.marginals) + len(strides), LINK)
    links["variable"], links["stride"] = joints.variables, [1] * len(joints.marginals) + strides
    arities = np.array([1] * len(joints.marginals) + list(map(len, joints.joint_scopes)), np.int64)
    terms = np.empty(len(joints), TERM)
    ends = arities.cumsum()
    offsets = joints.compute_offsets(sizes)
    terms["first_link"], terms["end_link"] = ends - arities, ends
    terms["rows"], terms["start"] = np.diff(offsets), offsets[:-1]
    return terms, links


class _TermPacker:
    def __init__(self, entry_count: int) -> None:
        self.terms: list[Records] = []
        self.links: list[Records] = []
        self.entries = np.zeros(entry_count + LANES)
        self.link_count = self.entry_count = 0

    def add_terms(self, scopes: Ids, shape: Sequence[int], tables: Table) -> Table:
        """Store `tables` (one, if shared) in `entries` as log2 weights, and return that view."""
        term_count, arity = scopes.shape
        links = np.empty(scopes.shape, LINK)
        links["variable"], links["stride"] = scopes, compute_strides(shape)
        terms = np.empty(term_count, TERM)
        terms["first_link"] = self.link_count + arity * np.arange(term_count)
        terms["end_link"] = terms["first_link"] + arity
        terms["rows"] = math.prod(shape)
        terms["start"] = self.entry_count + tables[0].size * np.arange(len(tables))
        self.terms.append(terms)
        self.links.append(links)
        destination = self.entries[self.entry_count :][: tables.size].reshape(tables.shape)
        self.link_count += links.size
        self.entry_count += tables.size
        return np.divide(tables, math.log(2), out=destination)


def compute_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _build_threshold_trees(log_weights: Table, level_count: int) -> NDArray[np.uint16]:
    """Lay out each row's cumulative probabilities for a binary search.

    `log_weights` is [table, state, row]. Level j holds 2^j thresholds per row, in row-major order.
    """
    table_count, state_count, row_count = log_weights.shape
    cumulative = np.cumsum(np.exp2(log_weights), axis=1)
    cumulative *= THRESHOLD_SCALE / np.maximum(cumulative[:, -1:], 1)  # a row of zeros stays zero
    padded = np.full(
        (table_count, 1 << level_count, row_count), THRESHOLD_SCALE - 1, dtype=np.uint16
    )
    padded[:, : state_count - 1] = np.minimum(cumulative[:, :-1], THRESHOLD_SCALE - 1)
    spans = [1 << (level_count - level) for level in range(level_count)]
    by_level = [padded[:, span // 2 - 1 :: span].transpose(0, 2, 1) for span in spans]
    return np.concatenate([level.reshape(table_count, -1) for level in by_level], axis=1)


def _append_byte_planes(trees: NDArray[np.uint16]) -> NDArray[np.uint16]:
    planes = np.concatenate([trees >> 8, trees], axis=1).astype(np.uint8, order="C")
    return np.concatenate([trees, planes.view(np.uint16)], axis=1)
