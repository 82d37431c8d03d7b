"""Choosing each variable's update: a draw from its full conditional if that is known, or MALA."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgmdsl.compiler.continuous import conjugacy
from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.quadratic_extraction import QuadraticEnergy, extract_quadratic
from pgmdsl.compiler.continuous.slot_dependencies import (
    MAX_MATRIX_ENTRIES,
    Matrix,
    SumGraph,
    build_sparse_matrix,
    collect_input_slots,
    estimate_product_size,
)
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.distributions.beta import Beta
from pgmdsl.distributions.gamma import Gamma
from pgmdsl.distributions.normal import Normal
from pgmdsl.errors import OptionError
from pgmdsl.kernels.continuous.continuous_arrays import BY_BETA as BY_BETA
from pgmdsl.kernels.continuous.continuous_arrays import BY_GAMMA as BY_GAMMA
from pgmdsl.kernels.continuous.continuous_arrays import BY_NORMAL as BY_NORMAL
from pgmdsl.kernels.continuous.continuous_arrays import BY_STATES as BY_STATES
from pgmdsl.kernels.continuous.continuous_arrays import BY_WALK as BY_WALK
from pgmdsl.kernels.continuous.continuous_entry_points import COLOURS_SOURCE
from pgmdsl.model.continuous.bijections import get_closed_bounds
from pgmdsl.model.continuous.stages import Stages, count_operations, filter_by_output
from pgmdsl.model.factors import Mask, make_mask
from pgmdsl.model.index_arrays import concatenate_flat, group_equal_rows, to_offsets
from pgmdsl.model.variables import Ids

# with a possibly infinite term; MALA can rarely move this many jointly
_MIN_CONSTRAINED_VARIABLES = 4
# The families that the sweep kernel can draw from, in the order in which they are tried.
_CONJUGATE_FAMILIES: dict[int, type[ScalarDistribution]] = {
    BY_NORMAL: Normal,
    BY_GAMMA: Gamma,
    BY_BETA: Beta,
}
_MAX_PROBE_STEPS = 2**29  # arithmetic operations in one sweep's probes


class ColourClass(NamedTuple):
    """Variables with one kind of conditional, of which no two share a term."""

    conditional: int
    variables: Ids
    terms: Stages  # the non-quadratic ones; each row's output is its variable


@dataclass(frozen=True, eq=False)
class UpdatePlan:
    graph: EnergyGraph
    variables: Ids  # in the chains; the other free ones are drawn forward
    terms: Stages
    quadratic: QuadraticEnergy  # over `variables`
    quadratic_ids: Ids  # continuous, with no other terms
    direct_ids: Ids  # `quadratic_ids`, if Gibbs draws them
    colours: list[ColourClass]
    block_ids: Ids  # moved jointly, by MALA or another block kernel
    is_separable: bool  # whether there are discrete variables, all independent given the rest
    # random-walk updates for some of `block_ids`, in case MALA later moves the rest too
    walk_colours: list[ColourClass]
    relaxation: float = 1.0  # over-relaxation factor of the direct draws

    @property
    def reals(self) -> Ids:
        return np.asarray(self.variables[self.graph.state_counts[self.variables] == 0])

    @property
    def site_ids(self) -> Ids:
        """The variables of `colours`, in order."""
        return concatenate_flat([colour.variables for colour in self.colours], np.int64)

    @property
    def is_gaussian(self) -> bool:
        return len(self.direct_ids) == len(self.variables)


def plan_updates(
    graph: EnergyGraph, scope: Mask, max_arity: int, launcher: KernelLauncher
) -> UpdatePlan:
    """Use Gibbs for a continuous variable only if each of its non-quadratic terms has at most
    `max_arity` such variables, since each variable needs a separate pass over those terms.
    """
    variables = graph.free[scope[graph.free]]
    terms = graph.select_terms(scope)
    sums = graph.build_sum_graph(launcher)
    graph.require_no_latent_integers(scope)
    quadratic = extract_quadratic(
        sums, terms, graph.values, graph.density.tables, variables, variables[:0]
    )
    blankets = _MarkovBlankets(sums, quadratic, variables, launcher)
    discrete = variables[graph.state_counts[variables] > 0]
    reals = variables[graph.state_counts[variables] == 0]
    colours, discrete_classes = [], list(blankets.iter_colours(discrete, len(discrete)))
    for ids, colour_terms in discrete_classes:
        for rows in group_equal_rows([graph.state_counts[ids]]):
            colours.append(
                _make_colour_class(
                    BY_STATES, ids if rows is None else ids[rows], colour_terms, graph.size
                )
            )
    if sum(len(colour.variables) for colour in colours) < len(discrete):
        raise OptionError(
            "too many discrete variables share terms with continuous ones for Gibbs sampling"
        )

    quadratic_ids = reals[~blankets.in_other_terms[reals]]
    direct_ids = quadratic_ids if max_arity else reals[:0]
    other_ids, walk_colours = np.setdiff1d(reals, direct_ids), list[ColourClass]()
    for ids, colour_terms in blankets.iter_colours(other_ids, max_arity) if max_arity else ():
        is_affected = sums.find_descendants(ids) & sums.find_ancestors(
            collect_input_slots(colour_terms)
        )
        slot_flags = conjugacy.classify_slots(sums, ids, is_affected)
        flags = np.zeros(graph.size, np.int64)
        for stage in colour_terms:
            np.bitwise_or.at(flags, stage.outputs, conjugacy.classify_rows(stage, slot_flags))
        flags[ids[blankets.has_curvature[ids]]] |= conjugacy.SQUARE
        for conditional, family in _CONJUGATE_FAMILIES.items():
            bounds = get_closed_bounds(graph.model.variables, ids)
            if len(conjugate_ids := ids[conjugacy.match_family(family, flags[ids], bounds)]):
                colours.append(
                    _make_colour_class(conditional, conjugate_ids, colour_terms, graph.size)
                )
                ids = np.setdiff1d(ids, conjugate_ids)
        constraint_outputs = [
            stage.outputs[np.isinf(stage.numbers).any(axis=1)] for stage in colour_terms
        ]
        constrained_ids = np.intersect1d(ids, concatenate_flat(constraint_outputs, np.int64))
        if len(constrained_ids) >= _MIN_CONSTRAINED_VARIABLES:
            colours.append(_make_colour_class(BY_WALK, constrained_ids, colour_terms, graph.size))
            ids = np.setdiff1d(ids, constrained_ids)
        walk_colours += [_make_colour_class(BY_WALK, ids, colour_terms, graph.size)] * bool(
            len(ids)
        )
    block_ids = np.setdiff1d(
        other_ids, np.concatenate([direct_ids, *(colour.variables for colour in colours)])
    )
    return UpdatePlan(
        graph,
        variables,
        terms,
        quadratic,
        quadratic_ids,
        direct_ids,
        colours,
        block_ids,
        len(discrete_classes) == 1,
        walk_colours,
    )


def _make_colour_class(conditional: int, variables: Ids, terms: Stages, size: int) -> ColourClass:
    return ColourClass(conditional, variables, filter_by_output(terms, make_mask(variables, size)))


class _MarkovBlankets:
    def __init__(
        self, sums: SumGraph, quadratic: QuadraticEnergy, variables: Ids, launcher: KernelLauncher
    ) -> None:
        self.sums = sums
        self.other_terms = quadratic.other_terms
        self.launcher = launcher
        self.variables = variables
        self.in_other_terms = sums.find_ancestors(collect_input_slots(self.other_terms))
        self.precision = quadratic.precision
        self.has_curvature = make_mask(variables[self.precision.diagonal() != 0], sums.size)
        self.term_offsets = to_offsets(
            np.array([len(stage) for stage in self.other_terms], np.int64)
        )
        rows = [
            np.arange(*self.term_offsets[k : k + 2]).repeat(stage.slots.shape[1])
            for k, stage in enumerate(self.other_terms)
        ]
        self.term_inputs = build_sparse_matrix(
            concatenate_flat(rows, np.int64),
            collect_input_slots(self.other_terms),
            (self.term_offsets[-1], sums.size),
        )

    def iter_colours(self, ids: Ids, max_arity: int) -> Iterator[tuple[Ids, Stages]]:
        """Yield the colour classes of the `ids` whose terms are within `max_arity`, with their
        terms.

        Stops when the cost exceeds `_MAX_PROBE_STEPS`.
        """
        dependence = self.sums.compute_dependence(ids, self.in_other_terms) if len(ids) else None
        if (
            dependence is None
            or estimate_product_size(self.term_inputs, dependence, len(ids)) > MAX_MATRIX_ENTRIES
        ):
            return
        terms = self.term_inputs @ dependence  # [term, variable]
        is_eligible = ~make_mask(terms[np.diff(terms.indptr) > max_arity].indices, len(ids))
        ids, terms, step_count = ids[is_eligible], terms[:, is_eligible].tocsc(), 0
        colours = self._assign_colours(ids, terms)
        for members in group_equal_rows([colours]) if len(ids) else ():
            members = np.arange(len(ids)) if members is None else members
            incidence = terms[:, members].tocsr().tocoo()
            offsets = np.searchsorted(incidence.row, self.term_offsets)
            colour_terms = tuple(
                stage[incidence.row[a:b] - start].with_outputs(ids[members][incidence.col[a:b]])
                for stage, start, a, b in zip(
                    self.other_terms, self.term_offsets, offsets, offsets[1:], strict=False
                )
                if a < b
            )
            input_sums = filter_by_output(
                self.sums.stages, self.sums.find_ancestors(collect_input_slots(colour_terms))
            )
            step_count = step_count + count_operations(colour_terms + input_sums)
            if step_count > _MAX_PROBE_STEPS:
                return
            yield ids[members], colour_terms

    def _assign_colours(self, ids: Ids, terms: Matrix) -> Ids:
        indices = np.searchsorted(self.variables, ids)
        pairs = sparse.triu(self.precision[indices][:, indices], 1, format="coo")
        ends = np.stack([pairs.row, pairs.col], 1).ravel()
        terms = sparse.vstack(
            [
                terms,
                build_sparse_matrix(np.arange(pairs.nnz).repeat(2), ends, (pairs.nnz, len(ids))),
            ],
            format="csr",
        )
        by_variable, colours = terms.tocsc(), np.full(len(ids), -1)
        starts = np.append(by_variable.indptr[:-1], terms.indptr + terms.nnz).astype(np.int64)
        ends = np.append(by_variable.indices + len(ids), terms.indices).astype(np.int64)
        self.launcher.call_kernel(
            COLOURS_SOURCE, starts, ends, colours, np.full(len(ids) + 1, -1), seconds=0
        )
        return colours
