"""Lowering the model's tables to terms and draws, for samplers that also move discrete
variables.
"""

import math
from dataclasses import replace

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.model.continuous.density import NO_NODE
from pgmdsl.model.continuous.formula_algebra import make_noise
from pgmdsl.model.continuous.stage_lowering import LOOKUP, Lowering
from pgmdsl.model.continuous.stages import (
    LINEAR,
    NO_ANNOTATION,
    filter_by_output,
    make_stage,
    merge_stages,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formulas import (
    Constant,
    Formula,
    VariableReference,
    make_application,
    make_constant,
)
from pgmdsl.model.factors import (
    FactorGroup,
    Table,
    make_factor_group,
    make_mask,
    select_by_child,
    to_log_weights,
)
from pgmdsl.model.variables import Ids


def lower_tables(graph: EnergyGraph, drawn_ids: Ids | None = None) -> EnergyGraph:
    """Add the tables to `graph` as terms and draws. No term of a factor is negative.

    An unobserved deterministic node becomes a sum, so that it follows its parents and cannot trap
    them. If the constrained variables are passed as `drawn_ids`, only the rest need tables.
    """
    model, slot_by_variable, lowering = graph.model, graph.slot_by_variable, graph.create_lowering()
    nodes = graph.is_needed[slot_by_variable] & ~make_mask(
        model.interventions, len(slot_by_variable)
    )
    is_deterministic = make_mask(slot_by_variable[model.circuit.is_deterministic], graph.size)
    is_deterministic[: len(model.variables)] |= graph.density.is_deterministic
    is_deterministic &= make_mask(graph.discrete, graph.size)
    factors = to_log_weights(model.factors + model.likelihoods) + model.log_factors
    if drawn_ids is not None:
        nodes[drawn_ids], is_deterministic[drawn_ids], factors = False, False, ()
    for group in select_by_child(model.circuit.nodes, nodes):
        rows = _TableRows(group, slot_by_variable, lowering)
        with np.errstate(divide="ignore"):
            lowering.add_rows(
                lowering.terms,
                rows.child_slots,
                rows.build_lookup(-np.log(rows.tables), rows.child_slots),
            )
        if (deterministic_rows := is_deterministic[rows.child_slots]).any():
            results = np.broadcast_to(rows.tables.argmax(axis=-1, keepdims=True), rows.tables.shape)
            lowering.add_rows(
                lowering.draws,
                rows.child_slots[deterministic_rows],
                rows.build_lookup(results.astype(np.float64), None, deterministic_rows),
            )
        rows.add_draws(~deterministic_rows)
    undirected_ids = graph.undirected[graph.state_counts[graph.undirected] > 0]
    for state_count in np.unique(graph.state_counts[undirected_ids]).tolist():
        uniform_group = make_factor_group(
            undirected_ids[graph.state_counts[undirected_ids] == state_count, None],
            np.full((1, state_count), 1 / state_count),
        )
        _TableRows(uniform_group, slot_by_variable, lowering).add_draws(
            np.ones(len(uniform_group), bool)
        )

    constant_energy = graph.constant
    for group in factors:
        maxima = np.nan_to_num(
            group.distinct.flat.max(axis=1), neginf=0 if group.shape else -math.inf
        )
        constant_energy -= float(np.broadcast_to(maxima, len(group)).sum())
        if group.shape:
            rows = _TableRows(group, slot_by_variable, lowering)
            energies = maxima.reshape(-1, *[1] * len(group.shape)) - rows.tables
            lowering.add_rows(
                lowering.terms,
                np.full(len(group), NO_NODE),
                rows.build_lookup(energies, rows.child_slots),
            )

    graph = replace(graph.replace_density(lowering.build_density()), constant=constant_energy)
    is_deterministic = make_mask(np.flatnonzero(is_deterministic), graph.size)
    density = graph.density
    return replace(graph, free=graph.free[~is_deterministic[graph.free]]).replace_stages(
        sums=merge_stages(density.sums + filter_by_output(density.draws, is_deterministic)),
        draws=filter_by_output(density.draws, ~is_deterministic & ~graph.is_fixed),
        terms=graph.select_terms(~is_deterministic),
    )


class _TableRows:
    """For each table of a group, a slot that holds the start of the row for its last variable."""

    def __init__(self, group: FactorGroup, slot_by_variable: Ids, lowering: Lowering) -> None:
        self.lowering = lowering
        self.tables = group.distinct.tables
        scopes = slot_by_variable[group.scopes]
        self.child_slots, self.starts = scopes[:, -1], lowering.allocate_slots(len(group))
        for axis in range(scopes.shape[1] - 1):
            stride = math.prod(group.shape[axis + 1 :])
            lowering.sums.append(
                make_stage(LINEAR, self.starts, [scopes[:, axis]], [stride], NO_ANNOTATION)
            )

    def build_lookup(
        self, tables: Table, column: Ids | None, rows: np.ndarray | slice = slice(None)
    ) -> Formula:
        """Look up the entry at the state in the slots `column`, or the row's first entry if
        None.
        """
        table_offsets = self.lowering.add_table(tables) + tables[0].size * np.arange(
            float(len(tables))
        )
        slots = (
            VariableReference(x[rows], is_real=True) for x in (self.starts, column) if x is not None
        )
        table_offsets = np.broadcast_to(table_offsets, len(self.starts))[rows]
        return make_application(LOOKUP, make_application(ops.ADD, Constant(table_offsets), *slots))

    def add_draws(self, rows: np.ndarray) -> None:
        """Draw by inverse CDF: count the cumulative probabilities that a uniform number exceeds."""
        lowering, row_count, state_count = self.lowering, int(rows.sum()), self.tables.shape[-1]
        u = lowering.lower_to_slots(make_noise("uniform_noise", make_constant(1, row_count)))
        # exactly 1 before a trailing 0
        cumulative = 1 - self.tables[..., ::-1].cumsum(axis=-1)[..., ::-1]
        table_offsets = lowering.add_table(cumulative) + cumulative[0].size * np.arange(
            len(cumulative)
        )
        indices = np.broadcast_to(table_offsets, len(rows))[rows, None] + np.arange(
            1.0, state_count
        )
        u, starts, child_slots = (
            x.repeat(state_count - 1) for x in (u, self.starts[rows], self.child_slots[rows])
        )
        entry = make_application(
            LOOKUP,
            make_application(
                ops.ADD, Constant(indices.ravel()), VariableReference(starts, is_real=True)
            ),
        )
        lowering.add_rows(
            lowering.draws,
            child_slots,
            make_application(ops.OPERATORS[">"], VariableReference(u, is_real=True), entry),
        )
        # it may have one state
        lowering.add_rows(lowering.draws, self.child_slots[rows], make_constant(0, row_count))
