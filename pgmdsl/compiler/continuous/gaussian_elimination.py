"""Integrating out Gaussian variables, which leaves a purely discrete model."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph, UndefinedValueError, evaluate_slots
from pgmdsl.compiler.continuous.mixture_expansion import MixtureExpansion
from pgmdsl.compiler.continuous.quadratic_extraction import extract_quadratic
from pgmdsl.compiler.continuous.slot_dependencies import Matrix, SumGraph, collect_input_slots
from pgmdsl.compiler.continuous.sparse_gaussian import (
    CholeskyFactor,
    ImproperGaussianError,
    compute_mean,
)
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.errors import ImpossibleEvidence
from pgmdsl.model.continuous.stage_lowering import PICK
from pgmdsl.model.continuous.stages import (
    LINEAR,
    evaluate_steps,
    filter_by_output,
    make_stage,
    merge_stages,
)
from pgmdsl.model.expressions.formulas import (
    Constant,
    VariableReference,
    make_application,
    make_constant,
)
from pgmdsl.model.factors import FactorGroup, Mask, Table, make_mask, merge_groups
from pgmdsl.model.index_arrays import concatenate_ranges, to_segment_ids
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN, Ids


class NotGaussianError(Exception):
    """Raised for the term with source annotation `line`, or the bounds or formula of `slot`."""

    def __init__(self, line: int | None = None, slot: int | None = None) -> None:
        self.line, self.slot = line, slot


def build_discrete_model(
    graph: EnergyGraph, clamped_ids: Ids, extra_factors: tuple[FactorGroup, ...] = ()
) -> Model:
    """A node with a continuous parent has no table, so irrelevant ones must be in `clamped_ids`."""
    model, is_real = graph.model, graph.model.variables.domain_ids == REAL_DOMAIN
    evidence, interventions = (
        {v: k for v, k in x.items() if not is_real[v]}
        for x in (model.evidence, model.interventions)
    )
    interventions |= dict.fromkeys(clamped_ids.tolist(), 0)
    return replace(
        model,
        density=None,
        evidence=evidence,
        interventions=interventions,
        log_factors=model.log_factors + extra_factors,
    )


class GaussianElimination:
    """Integrates out the continuous variables in `scope`; `query_slots` remain queryable.

    `check_cost` raises if the Cholesky factor of the precision would be too expensive.
    """

    def __init__(
        self,
        graph: EnergyGraph,
        scope: Mask,
        query_slots: Ids,
        margins: list[Ids],
        launcher: KernelLauncher,
        check_cost: Callable[[CholeskyFactor], None],
    ) -> None:
        self.graph, variables, tables = graph, graph.model.variables, graph.density.tables
        self.reals = reals = graph.reals[scope[graph.reals]]
        if (is_bounded := np.isfinite(variables.bounds[:, reals]).any(axis=0)).any():
            raise NotGaussianError(slot=int(reals[is_bounded.argmax()]))
        terms, output_slots = graph.select_terms(scope), np.concatenate([query_slots, *margins])
        sums = filter_by_output(
            graph.density.sums,
            graph.build_sum_graph(launcher).find_ancestors(
                np.append(collect_input_slots(terms), output_slots)
            ),
        )
        self.mixture = mixture = MixtureExpansion(
            graph, sums, terms, reals, [m for m in margins if len(m)]
        )
        mixture_sums = SumGraph(mixture.sums, len(mixture.values), launcher)
        try:
            quadratic = self.quadratic = extract_quadratic(
                mixture_sums,
                mixture.terms,
                mixture.values,
                tables,
                mixture.reals,
                mixture.expand_slots(output_slots),
            )
        except UndefinedValueError:
            raise UndefinedValueError(self._find_invalid_values(mixture_sums)) from None
        if quadratic.other_terms:
            raise NotGaussianError(line=int(quadratic.other_terms[0].annotation_ids[0]))
        if (is_nonlinear := quadratic.degrees[mixture.expand_slots(output_slots)] > 1).any():
            raise NotGaussianError(
                slot=int(
                    output_slots.repeat(
                        mixture.component_counts[mixture.subgraph_by_slot[output_slots]]
                    )[is_nonlinear.argmax()]
                )
            )

        component_count = int(mixture.component_offsets[-1])
        self.mean = np.zeros(0)
        self.factor = None
        log_weights = -np.bincount(*quadratic.constants, component_count).astype(np.float64)
        if len(reals):
            try:
                # A mixture component of weight 0 need not be proper.
                is_inactive = log_weights[mixture.component_ids] == -math.inf
                check_cost(
                    factor := CholeskyFactor(
                        quadratic.precision + sparse.diags_array(is_inactive * 1.0), launcher
                    )
                )
                factor.factorise(
                    None if is_inactive.any() else quadratic.square_root, not graph.has_energies
                )
            except ImproperGaussianError as error:
                raise ImproperGaussianError(
                    np.unique(mixture.original_ids[error.variables])
                ) from None
            self.mean, self.factor = compute_mean(quadratic, factor), factor
            log_volumes = 0.5 * math.log(2 * math.pi) - np.log(factor.pivots)
            log_weights += np.bincount(
                mixture.component_ids[factor.order], log_volumes, component_count
            )
        log_weights -= np.bincount(
            quadratic.outputs, quadratic.compute_energies(self.mean), component_count
        )

        variable_count = len(variables)
        is_inactive = (
            graph.density.is_node
            & ~scope[:variable_count]
            & np.isnan(graph.model.fixed_values)
            & (variables.domain_ids != REAL_DOMAIN)
        )
        groups = [g for g in mixture.iter_tables(log_weights) if g.shape]
        self.log_constant = (
            float(
                log_weights[mixture.component_offsets[:-1][np.diff(mixture.key_offsets) == 0]].sum()
            )
            - graph.constant
        )
        if self.log_constant == -math.inf:
            raise ImpossibleEvidence("the evidence is impossible: it has density 0")
        self.discrete_model = build_discrete_model(
            graph, np.flatnonzero(is_inactive), merge_groups(groups)
        )

    def compute_moments(self, slots: Ids) -> tuple[Table, Table]:
        """Return the mean and variance of each of `slots` in each mixture component."""
        rows = self.quadratic.affine[self.mixture.expand_slots(slots)]
        return rows @ np.append(self.mean, 1), self.compute_variances(rows)

    def compute_variances(self, rows: Matrix) -> Table:
        vectors = rows[:, :-1]
        return self.factor.compute_variances(vectors) if self.factor else np.zeros(vectors.shape[0])

    def to_network(self) -> EnergyGraph:
        """Return the graph in which the Gaussian variables are drawn given the discrete ones.

        Every mixture component is drawn, and one is selected.
        """
        graph, mixture, reals = self.graph, self.mixture, self.reals
        if not self.factor:
            return graph
        lowering = graph.create_lowering()
        counts = mixture.component_counts[mixture.subgraph_by_slot[reals]]
        slots, is_mixed = mixture.original_ids.copy(), counts.repeat(counts) > 1
        slots[is_mixed] = lowering.allocate_slots(int(is_mixed.sum()))
        # each subgraph's mixture component
        index_slots = lowering.allocate_slots(len(mixture.component_counts))
        lowering.sums.append(
            make_stage(
                LINEAR,
                index_slots[to_segment_ids(mixture.key_offsets)],
                [mixture.keys],
                [mixture.strides],
            )
        )
        lowering.sums += self.factor.build_draw_stages(self.mean, slots)
        selector = VariableReference(
            index_slots[mixture.subgraph_by_slot[mixture.original_ids[is_mixed]]], is_real=True
        )
        component_indices = Constant(concatenate_ranges(0 * counts, counts)[is_mixed] * 1.0)
        selection = make_application(
            PICK,
            selector,
            component_indices,
            VariableReference(slots[is_mixed], is_real=True),
            make_constant(0, component_indices.size),
        )
        lowering.add_rows(lowering.sums, mixture.original_ids[is_mixed], selection)
        graph = graph.replace_density(lowering.build_density())
        return graph.replace_stages(
            draws=merge_stages(filter_by_output(graph.density.draws, ~make_mask(reals, graph.size)))
        )

    def _find_invalid_values(self, sums: SumGraph) -> Table:
        """Return the variables' values in a mixture component whose energy is undefined."""
        mixture = self.mixture
        values = np.nan_to_num(self.mixture.values)
        tables = self.graph.density.tables
        evaluate_slots(sums, values, tables, sums.is_defined)
        slot_values = self.graph.values.copy()
        slot_values[self.graph.free] = 0
        for term in mixture.terms:
            if (is_invalid := ~(evaluate_steps(term, values, tables)[-1] > -np.inf)).any():
                keys, states = mixture.decode_component(int(term.outputs[is_invalid.argmax()]))
                slot_values[keys] = states
                break
        return slot_values
