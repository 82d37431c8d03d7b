"""Conditional linear Gaussian models: one mixture component per state of the discrete inputs.

A subgraph is a set of slots that stays connected once its discrete inputs, its keys, are fixed. The
components of all subgraphs form one graph with no discrete variable, so one sparse factorisation
solves them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.slot_dependencies import build_sparse_matrix, collect_output_slots
from pgmdsl.model.continuous.stages import Stage, Stages, list_slot_edges
from pgmdsl.model.factors import FactorGroup, Table, make_mask
from pgmdsl.model.index_arrays import (
    concatenate_ranges,
    group_equal_rows,
    to_offsets,
    to_segment_ids,
)
from pgmdsl.model.model_limits import MAX_AXES, MAX_JOINT_CELLS
from pgmdsl.model.variables import Ids

_MAX_ROWS, _MAX_GROWTH = 2**21, 16  # over all components: either may be exceeded, but not both


class MixtureSizeError(Exception):
    """The subgraph with these `keys` has too many mixture components."""

    def __init__(self, keys: Ids) -> None:
        self.keys = keys


class MixtureExpansion:
    """Subgraph `p` has the components from `component_offsets[p]`, in its keys' table order."""

    def __init__(
        self,
        graph: EnergyGraph,
        sums: Stages,
        terms: Stages,
        reals: Ids,
        slot_groups: Sequence[Ids],
    ) -> None:
        """The slots of each of `slot_groups` go into one subgraph."""
        size, is_key = graph.size, make_mask(graph.discrete, graph.size)
        ends = size + to_offsets(np.array([len(stage) for stage in terms], np.int64))
        terms = tuple(
            stage.with_outputs(np.arange(*ends[k : k + 2])) for k, stage in enumerate(terms)
        )
        group_edges = [np.stack([slots, np.full(len(slots), slots[0])], 1) for slots in slot_groups]
        inputs, outputs = np.concatenate([list_slot_edges(sums + terms), *group_edges]).T
        is_internal = ~graph.is_fixed[inputs] & ~is_key[inputs]
        subgraphs = connected_components(
            build_sparse_matrix(inputs[is_internal], outputs[is_internal], (ends[-1],) * 2),
            directed=False,
        )[1]
        is_used = make_mask(
            np.concatenate(
                [reals, inputs[is_internal], outputs, *(s.outputs for s in sums + terms)]
            ),
            ends[-1],
        )
        self.subgraph_by_slot = np.full(ends[-1], -1)
        labels, self.subgraph_by_slot[is_used] = np.unique(subgraphs[is_used], return_inverse=True)

        self._pairs = np.unique(
            self.subgraph_by_slot[outputs[is_key[inputs]]] * size + inputs[is_key[inputs]]
        )
        key_subgraphs, self.keys = np.divmod(self._pairs, size)
        self.key_offsets = to_offsets(np.bincount(key_subgraphs, minlength=len(labels)))
        self._states, self._size = graph.state_counts[self.keys], size
        log_counts = np.bincount(key_subgraphs, np.log(self._states), len(labels))
        is_too_large = (log_counts > np.log(MAX_JOINT_CELLS + 0.5)) | (
            np.diff(self.key_offsets) >= MAX_AXES
        )
        self.component_counts = (
            np.exp(np.where(is_too_large, 0, log_counts)).round().astype(np.int64)
        )
        row_counts = self.component_counts[
            self.subgraph_by_slot[collect_output_slots(sums + terms)]
        ]
        if is_too_large.any() or row_counts.sum() > max(_MAX_ROWS, _MAX_GROWTH * len(row_counts)):
            raise MixtureSizeError(self.get_keys(int(log_counts.argmax())))
        log_products = np.log(self._states).cumsum()
        self.strides = (
            np.exp(log_products[self.key_offsets[key_subgraphs + 1] - 1] - log_products)
            .round()
            .astype(np.int64)
        )
        self.component_offsets = to_offsets(self.component_counts)

        # Slot layout: the original slots, for fixed values; one slot per state; then the
        # components.
        max_states = int(self._states.max(initial=0))
        slot_counts = np.where(
            is_used[:size], np.append(self.component_counts, 0)[self.subgraph_by_slot[:size]], 0
        )
        self._starts = size + max_states + to_offsets(slot_counts)
        self.values = np.concatenate(
            [graph.values, np.arange(max_states), np.full(slot_counts.sum(), np.nan)]
        )
        self.sums, self.terms = (tuple(map(self._expand_stage, stages)) for stages in (sums, terms))
        self.reals, self.original_ids = self.expand_slots(reals), reals.repeat(slot_counts[reals])
        # per element of `self.reals`
        self.component_ids = concatenate_ranges(
            self.component_offsets[self.subgraph_by_slot[reals]], slot_counts[reals]
        )

    def expand_slots(self, slots: Ids) -> Ids:
        """Return the copies of `slots` in every mixture component."""
        return concatenate_ranges(
            self._starts[slots], self.component_counts[self.subgraph_by_slot[slots]]
        )

    def get_keys(self, subgraph: int) -> Ids:
        return self.keys[self.key_offsets[subgraph] : self.key_offsets[subgraph + 1]]

    def _expand_stage(self, stage: Stage) -> Stage:
        """Repeat each row per component. A term's output becomes the index of its component."""
        counts = self.component_counts[self.subgraph_by_slot[stage.outputs]]
        stage = stage[to_segment_ids(to_offsets(counts))]
        component = concatenate_ranges(0 * counts, counts)
        subgraphs, slots = self.subgraph_by_slot[stage.outputs], stage.slots.copy()
        for column in slots.T:
            is_internal, pairs = self.subgraph_by_slot[column] >= 0, subgraphs * self._size + column
            is_key = ~is_internal & np.isnan(self.values[column])
            k = np.searchsorted(self._pairs, pairs[is_key])
            column[is_key] = self._size + component[is_key] // self.strides[k] % self._states[k]
            column[is_internal] = self._starts[column[is_internal]] + component[is_internal]
        is_term = stage.outputs[0] >= self._size
        return replace(
            stage,
            slots=slots,
            outputs=component
            + (self.component_offsets[subgraphs] if is_term else self._starts[stage.outputs]),
        )

    def iter_tables(self, log_weights: Table) -> Iterator[FactorGroup]:
        """Yield tables over each subgraph's keys, from one log weight per component."""
        lengths = np.diff(self.key_offsets)
        for length in np.unique(lengths).tolist():
            subgraphs = np.flatnonzero(lengths == length)
            key_indices = self.key_offsets[subgraphs, None] + np.arange(length)
            for rows in group_equal_rows(list(self._states[key_indices].T)):
                subgraph_ids, indices = (
                    (subgraphs, key_indices)
                    if rows is None
                    else (subgraphs[rows], key_indices[rows])
                )
                cells = log_weights[
                    concatenate_ranges(
                        self.component_offsets[subgraph_ids], self.component_counts[subgraph_ids]
                    )
                ]
                yield FactorGroup(
                    self.keys[indices], cells.reshape(len(subgraph_ids), *self._states[indices[0]])
                )

    def decode_component(self, component: int) -> tuple[Ids, Ids]:
        """Return the keys of `component`, and their states."""
        subgraph = int(np.searchsorted(self.component_offsets, component, side="right")) - 1
        key_range = slice(*self.key_offsets[subgraph : subgraph + 2])
        return self.keys[key_range], (component - self.component_offsets[subgraph]) // self.strides[
            key_range
        ] % self._states[key_range]
