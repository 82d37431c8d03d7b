"""The energy graph of a model: its density with evidence applied and barren nodes removed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.continuous.slot_dependencies import (
    SumGraph,
    build_sparse_matrix,
    collect_input_slots,
    find_reachable,
)
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.errors import make_model_error
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.continuous.density import NO_NODE, NO_SLOT, Density
from pgmdsl.model.continuous.log_slots import ExpressionLowering
from pgmdsl.model.continuous.stage_lowering import Lowering
from pgmdsl.model.continuous.stages import (
    CONSTANT,
    Stages,
    evaluate_steps,
    filter_by_output,
    filter_rows,
    list_slot_edges,
    make_stage,
    merge_stages,
)
from pgmdsl.model.expressions.formulas import VariableReference
from pgmdsl.model.factors import Mask, Table, make_mask, make_scope_mask
from pgmdsl.model.index_arrays import concatenate_flat, to_offsets, to_segment_ids
from pgmdsl.model.model_definition import Assignment, Condition, Model
from pgmdsl.model.topological_sort import list_edges
from pgmdsl.model.variables import REAL_DOMAIN, Ids

_BATCH_VALUES = 2**20  # values evaluated per batch


class UndefinedValueError(Exception):
    """An expression is undefined at the slot `values`, in which NaN means unknown."""

    def __init__(self, values: Table) -> None:
        self.values = values


class LoweredEvent(NamedTuple):
    condition: Condition
    margins: Ids
    terms: Ids  # that add up to the margins
    term_margins: Ids  # the index in `margins` of each term
    slot: int  # 1 where it holds

    @property
    def closed_form_slots(self) -> Ids:
        return np.append(self.margins, self.terms)


@dataclass(frozen=True, eq=False)
class EnergyGraph:
    """The energy of the `free` variables is `constant` plus the density's terms, and the model's
    tables once `lower_tables` has added them.
    """

    model: Model
    density: Density
    slot_by_variable: Ids  # the model's variables, then the gates' hidden variables
    value_slots: Ids  # per variable; a different slot if its own holds its coordinate
    values: Table  # per slot that is fixed, or constant or unused after `fold_constants`; else NaN
    state_counts: Ids  # per slot; 0 unless it is a discrete variable
    free: Ids  # excludes deterministic continuous nodes
    is_needed: Mask
    # ancestors of the evidence, factors and energies; the rest can be drawn forward
    is_constrained: Mask
    events: tuple[LoweredEvent, ...]
    constant: float = 0.0

    @property
    def size(self) -> int:
        return self.density.slot_count

    @property
    def is_fixed(self) -> Mask:
        return ~np.isnan(self.values)

    @property
    def reals(self) -> Ids:
        return np.asarray(self.free[self.state_counts[self.free] == 0])

    @property
    def discrete(self) -> Ids:
        return np.asarray(self.free[self.state_counts[self.free] > 0])

    @property
    def undirected(self) -> Ids:
        """The free variables that cannot be drawn forward: no node, or one without a sampler."""
        model_ids = self.free[self.free < len(self.model.variables)]
        return np.asarray(model_ids[(~self.model.is_node | self.density.lacks_sampler)[model_ids]])

    @property
    def has_energies(self) -> bool:
        """Whether the density may be unnormalised, which that of a Bayesian network never is."""
        return bool(len(self.undirected)) or any(
            (s.outputs == NO_NODE).any() for s in self.density.terms
        )

    @property
    def has_tables(self) -> bool:
        """Whether tables contribute to the partition function."""
        has_constrained_discrete = (self.is_constrained & (self.state_counts > 0)).any()
        return bool(has_constrained_discrete or self.model.factors or self.model.log_factors)

    def describe_missing_sampler(self) -> str | None:
        """Name a free node that no forward method can draw, if there is one."""
        if (v := self._find_free_node(self.density.lacks_sampler)) is None:
            return None
        name, line = self.model.variables.names[v], self.density.get_node_span(v).line
        return f"the distribution of {name} on line {line} has no sampler"

    def require_no_latent_integers(self, latent_slots: Mask) -> None:
        """Raise if an unbounded integer is free and in `latent_slots`: no kernel can update it."""
        is_integer = self.density.is_integer
        if (v := self._find_free_node(is_integer & latent_slots[: len(is_integer)])) is not None:
            name, span = self.model.variables.names[v], self.density.get_node_span(v)
            message = f"{name} is an unbounded integer, which cannot be a latent variable"
            raise make_model_error(message, span, "observe it, or use a bounded distribution")

    def _find_free_node(self, nodes: Mask) -> int | None:
        ids = self.free[self.free < len(nodes)]
        return int(ids[nodes[ids].argmax()]) if nodes[ids].any() else None

    def create_lowering(self) -> Lowering:
        return Lowering(self.model.variables, self.density)

    def replace_density(self, density: Density) -> EnergyGraph:
        """`density` may have more slots than the current one."""

        def pad_array(array: np.ndarray, fill_value: float) -> np.ndarray:
            return np.append(
                array, np.full(density.slot_count - self.size, fill_value, array.dtype)
            )

        return replace(
            self,
            density=density,
            values=pad_array(self.values, np.nan),
            state_counts=pad_array(self.state_counts, 0),
            is_needed=pad_array(self.is_needed, True),
            is_constrained=pad_array(self.is_constrained, False),
        )

    def replace_stages(self, **stages: Stages) -> EnergyGraph:
        return replace(self, density=replace(self.density, **stages))  # type: ignore[arg-type]

    def select_terms(self, nodes: Mask) -> Stages:
        """Return the terms of `nodes`, and those that belong to no node."""
        return filter_by_output(self.density.terms, np.append(nodes, True))

    def build_sum_graph(self, launcher: KernelLauncher, *extra_stages: Stages) -> SumGraph:
        return SumGraph(sum(extra_stages, self.density.sums), self.size, launcher)


def build_energy_graph(model: Model, targets: Ids, conditions: Sequence[Condition]) -> EnergyGraph:
    """Keep the ancestors of targets, evidence and energies. Any other node integrates to 1."""
    variables, circuit, variable_count = model.variables, model.circuit, len(model.variables)
    lowering = ExpressionLowering(variables, model.density)
    slot_by_variable = np.append(
        np.arange(variable_count), lowering.allocate_slots(len(circuit.order) - variable_count)
    )
    events = tuple(_lower_event(condition, lowering) for condition in conditions)
    density = _redefine_logs(lowering.build_density(), model.interventions)
    size = lowering.slot_count
    keeps_parents = ~make_mask(model.interventions, size)
    sums = filter_by_output(density.sums, keeps_parents)
    draws = filter_by_output(density.draws, keeps_parents)
    terms = filter_by_output(density.terms, np.append(keeps_parents, True))

    edges = np.concatenate(
        [list_slot_edges(sums + draws + terms), slot_by_variable[list_edges(circuit.nodes)]]
    )
    energy_inputs, edges = edges[edges[:, 1] == NO_NODE, 0], edges[edges[:, 1] != NO_NODE]
    inputs, outputs = edges[keeps_parents[edges[:, 1]]].T
    parents = build_sparse_matrix(outputs, inputs, (size, size))
    is_weighted = make_scope_mask(
        model.factors + model.log_factors + model.likelihoods, len(slot_by_variable)
    )
    is_weighted[:variable_count] |= make_mask(model.evidence, variable_count) | ~model.is_node
    is_constrained = find_reachable(
        parents, np.append(energy_inputs, slot_by_variable[is_weighted])
    )
    is_needed = is_constrained | find_reachable(
        parents, np.concatenate([targets, *(np.append(e.margins, e.slot) for e in events)])
    )

    # Only chains can sample a node that has no sampler, and its ancestors with it.
    lacks_sampler = density.lacks_sampler & (is_needed & keeps_parents)[:variable_count]
    if lacks_sampler.any():
        is_constrained |= find_reachable(parents, np.flatnonzero(lacks_sampler))

    values, state_counts = np.full(size, np.nan), np.zeros(size, np.int64)
    values[:variable_count] = model.fixed_values
    state_counts[slot_by_variable] = circuit.cardinalities
    state_counts[:variable_count][is_real := variables.domain_ids == REAL_DOMAIN] = 0
    is_free = is_needed & np.isnan(values)
    is_free[:variable_count] &= ~(is_real & density.is_deterministic)
    density = replace(
        density,
        sums=filter_by_output(sums, is_needed),
        draws=filter_by_output(draws, is_free),
        terms=filter_by_output(terms, np.append(is_needed, True)),
    )
    free = slot_by_variable[is_free[slot_by_variable]]
    return EnergyGraph(
        model,
        density,
        slot_by_variable,
        np.arange(variable_count),
        values,
        state_counts,
        free,
        is_needed,
        is_constrained,
        events,
    )


def _lower_event(condition: Condition, lowering: ExpressionLowering) -> LoweredEvent:
    with lowering.locate_rows(lowering.annotate_spans([condition.span])):
        terms = concatenate_flat(
            [lowering.lower_expression(t) for m in condition.margins for t in m], np.int64
        )
        term_margins = to_segment_ids(
            to_offsets(np.array(list(map(len, condition.margins)), np.int64))
        )
        margins = lowering.allocate_slots(len(condition.margins))
        lowering.add_rows(
            lowering.sums, margins[term_margins], VariableReference(terms, is_real=True)
        )
        return LoweredEvent(
            condition,
            margins,
            terms,
            term_margins,
            int(lowering.lower_expression(condition.formula)[0]),
        )


def _redefine_logs(density: Density, interventions: Assignment) -> Density:
    """Make the log slots of intervened variables constants, independent of parents and bounds."""
    if not (interventions and density.log_slots):
        return density
    ids, values = np.array(list(interventions)), np.array(list(interventions.values()), np.float64)
    slots = density.log_slots.slots[:, ids]
    with np.errstate(all="ignore"):
        logs = np.stack([np.log(values), np.log1p(-values)])[slots != NO_SLOT]
    slots = slots[slots != NO_SLOT]
    other_sums = filter_by_output(density.sums, ~make_mask(slots, density.slot_count))
    return replace(
        density, sums=merge_stages((*other_sums, make_stage(CONSTANT, slots, [], [logs])))
    )


def evaluate_slots(sums: SumGraph, values: Table, tables: Table, slot_mask: Mask) -> None:
    """Fill in `values` for the slots in `slot_mask`. Slots are on the last axis."""
    for slots, stages in sums.iter_levels(slot_mask):
        values[..., slots] = 0
        for stage in stages:
            with np.errstate(invalid="ignore"):
                row_values = np.broadcast_to(
                    evaluate_steps(stage, values, tables)[-1], (*values.shape[:-1], len(stage))
                )
                np.add.at(values.T, stage.outputs, row_values.T)


def compute_case_energies(model: Model, cases: CaseBatch, launcher: KernelLauncher) -> Table:
    """Sum the density's terms for each case. `cases` must give every variable that they read."""
    graph = build_energy_graph(model, np.arange(len(model.variables)), [])
    sums, density, total = graph.build_sum_graph(launcher), graph.density, np.zeros(cases.size)
    slot_mask = sums.find_ancestors(collect_input_slots(density.terms))
    batch_size = 1 + _BATCH_VALUES // (graph.size + sum(map(len, density.sums + density.terms)))
    for start in range(0, cases.size, batch_size):
        batch = cases.select_rows(slice(start, start + batch_size))
        values = np.zeros((graph.size, batch.size)).T
        values[:, batch.discrete_ids] = batch.codes.T
        values[:, batch.continuous_ids] = batch.reals.T
        evaluate_slots(sums, values, density.tables, slot_mask)
        terms = [
            np.atleast_2d(evaluate_steps(stage, values, density.tables)[-1])
            for stage in density.terms
        ]
        # A parent outside its support may leave its child's term undefined.
        is_impossible = reduce(np.logical_or, ((x == np.inf).any(axis=1) for x in terms), np.False_)
        with np.errstate(invalid="ignore"):
            batch_energies = sum((x.sum(axis=1) for x in terms), np.zeros(batch.size))
        total[start : start + batch_size] = np.where(is_impossible, np.inf, batch_energies)
    return total


def fold_constants(
    graph: EnergyGraph, variable_slots: Ids, launcher: KernelLauncher
) -> EnergyGraph:
    """Evaluate the slots that depend on no free variable and on no unknown `variable_slots`.

    Constant terms stay, since each is an observation that may be impossible.
    """
    sums, values, density = graph.build_sum_graph(launcher), graph.values.copy(), graph.density
    noise = [stage.outputs for stage in density.sums if stage.is_noise]
    is_constant = ~sums.find_descendants(
        np.concatenate([graph.free, variable_slots[np.isnan(values[variable_slots])], *noise])
    )
    values[is_constant & ~sums.is_defined & np.isnan(values)] = 0  # an empty sum
    evaluate_slots(sums, values, density.tables, is_constant)
    return replace(graph, values=values).replace_stages(
        sums=filter_by_output(density.sums, np.isnan(values))
    )


def fold_constant_terms(graph: EnergyGraph) -> tuple[EnergyGraph, Stages]:
    """Return the graph with its constant terms evaluated, and those that are infinite.

    The constant terms of a free node stay separate, since they are selected with its other terms.
    """
    is_varying, terms = ~graph.is_fixed, graph.density.terms
    total = graph.constant
    infinite = []
    retained = [*filter_rows(terms, lambda term: term.find_rows_reading(is_varying))]
    for term in filter_rows(terms, lambda term: ~term.find_rows_reading(is_varying)):
        energies = evaluate_steps(term, graph.values, graph.density.tables)[-1]
        if not (energies > -np.inf).all():
            raise UndefinedValueError(graph.values)
        is_free_node = np.append(is_varying, False)[term.outputs]
        retained.append(
            make_stage(CONSTANT, term.outputs[is_free_node], [], [energies[is_free_node]])
        )
        total += float(energies[~is_free_node].sum())
        infinite += [term[energies == np.inf]] * bool((energies == np.inf).any())
    return replace(graph, constant=total).replace_stages(terms=merge_stages(retained)), tuple(
        infinite
    )


def find_flat_variables(graph: EnergyGraph, launcher: KernelLauncher) -> Ids:
    """Return the continuous variables that lack a bound and that no term depends on."""
    terms, reals = graph.select_terms(graph.is_constrained), graph.reals
    is_read = graph.build_sum_graph(launcher).find_ancestors(collect_input_slots(terms))
    is_unbounded = np.isinf(graph.model.variables.bounds[:, reals]).any(axis=0)
    return np.asarray(reals[is_unbounded & graph.is_constrained[reals] & ~is_read[reals]])
