"""Linear Gaussian nodes conditioned on each row's observed values.

Integrating out a row's missing continuous values leaves a factor over the nodes' discrete parents.
The beliefs over that factor then weight the Gaussian posterior of each parent configuration.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.compiler.graph_structure import label_connected_components
from pgmdsl.io.network import GaussianCpd
from pgmdsl.io.network.cpd_types import get_family
from pgmdsl.model.factors import Factor, FactorGroup, Mask, Table, broadcast_factor
from pgmdsl.model.index_arrays import group_equal_rows
from pgmdsl.model.variables import Ids

_MIN_SHARED_ROWS = 16  # this many rows with one missing pattern share a matrix inverse


class GaussianComponent(NamedTuple):
    """Gaussian nodes that are connected through missing values.

    A configuration is a joint state of `discrete_parents`. A loop creates many instances of one
    component, which are computed as additional rows of the first instance.
    """

    nodes: list[int]  # of the first instance
    discrete_parents: list[tuple[int, ...]]  # per instance
    shape: tuple[int, ...]
    variables: Ids  # [instance, variable]: continuous ids, ascending

    @property
    def size(self) -> int:
        """An upper bound on the matrix entries that one row needs for one instance."""
        return math.prod(self.shape) * int(self.variables.shape[1]) ** 2


def find_gaussian_components(
    nodes: Sequence[GaussianCpd], has_missing: Mask, cardinalities: Ids
) -> list[GaussianComponent]:
    instances_by_form = defaultdict(list)
    for node_indices in _group_connected_nodes(nodes, has_missing):
        members = [nodes[i] for i in node_indices]
        discrete_parents = tuple(
            dict.fromkeys(v for node in members for v in node.discrete_parents)
        )
        variables = sorted({v for node in members for v in (*node.parents, node.child)})
        index_of = {v: i for i, v in enumerate([*discrete_parents, *variables])}
        form = tuple((node.tie_id, *map(index_of.get, get_family(node))) for node in members)
        instances_by_form[form].append((node_indices, discrete_parents, variables))
    groups = (zip(*instances, strict=True) for instances in instances_by_form.values())
    return [
        GaussianComponent(
            node_indices[0],
            list(discrete_parents),
            tuple(cardinalities[list(discrete_parents[0])].tolist()),
            np.array(variables),
        )
        for node_indices, discrete_parents, variables in groups
    ]


def _group_connected_nodes(nodes: Sequence[GaussianCpd], has_missing: Mask) -> Iterator[list[int]]:
    edges = [(node.child, v) for node in nodes for v in node.parents if has_missing[v]]
    # A fully observed child connects its parents to each other, but not to its children.
    variable_count = len(has_missing)
    scopes = np.array([(c + variable_count * (not has_missing[c]), v) for c, v in edges], np.int64)
    component_ids = label_connected_components(
        (FactorGroup(scopes, np.zeros(0)),) * bool(edges), 2 * variable_count
    )
    children = np.array([node.child for node in nodes], np.int64)
    for selection in (
        group_equal_rows([component_ids[children + variable_count * ~has_missing[children]]])
        if nodes
        else ()
    ):
        yield list(range(len(nodes))) if selection is None else selection.tolist()


class GaussianSystem:
    """For each parent configuration, `matrix @ x - offsets` is standard normal per node."""

    def __init__(self, component: GaussianComponent, nodes: Sequence[GaussianCpd]) -> None:
        def broadcast_parameter(node: GaussianCpd, table: Table) -> Table:
            return broadcast_factor(
                Factor(node.discrete_parents, table), component.discrete_parents[0], component.shape
            ).ravel()

        self.component, configuration_count = component, math.prod(component.shape)
        self.matrix = np.zeros(
            (configuration_count, len(component.nodes), component.variables.shape[1])
        )
        self.offsets = np.empty((configuration_count, 1, len(component.nodes)))
        self.log_scale = np.zeros(configuration_count)
        for t, node in enumerate(nodes[i] for i in component.nodes):
            scale = broadcast_parameter(node, node.variances) ** -0.5
            *parents, child = np.searchsorted(component.variables[0], [*node.parents, node.child])
            self.matrix[:, t, child] = scale
            for j, parent in enumerate(parents):
                self.matrix[:, t, parent] = -scale * broadcast_parameter(node, node.slopes[..., j])
            self.offsets[:, 0, t] = scale * broadcast_parameter(node, node.intercepts)
            self.log_scale += np.log(scale) - math.log(2 * math.pi) / 2
        # Householder QR preserves the precision of small-norm rows only if large-norm rows come
        # first.
        order = np.argsort(-np.abs(self.matrix).max(axis=2))
        self.matrix = np.take_along_axis(self.matrix, order[:, :, None], 1)
        self.offsets = np.take_along_axis(self.offsets, order[:, None], 2)

    def _compute_residuals(self, x: Table) -> Table:
        return np.asarray(x @ self.matrix.mT - self.offsets)

    def compute_posterior(self, cells: Table) -> GaussianPosterior:
        """Condition on `cells[row, variable]`, in which NaN marks a missing value."""
        is_missing, configuration_count = np.isnan(cells), len(self.matrix)
        means = np.repeat(np.where(is_missing, 0, cells)[None], configuration_count, axis=0)
        log_weights, blocks = np.repeat(self.log_scale[:, None], len(cells), axis=1), []
        residuals = self._compute_residuals(means)
        for rows, missing_indices in _group_by_missing_pattern(is_missing):
            # Use QR: in the precision matrix, a high-variance node is lost to rounding next to a
            # low-variance one.
            q, r = np.linalg.qr(np.moveaxis(self.matrix[:, :, missing_indices], 1, 2))
            inverse_r, projections = np.linalg.inv(r), residuals[:, rows, None] @ q
            means[:, rows[:, None], missing_indices] = -(projections @ inverse_r.mT)[:, :, 0]
            pivots = np.abs(np.einsum("...ii->...i", r))
            log_weights[:, rows] += np.log(math.sqrt(2 * math.pi) / pivots).sum(axis=-1)
            blocks.append(CovarianceBlock(rows, missing_indices, inverse_r @ inverse_r.mT))
        if blocks:
            residuals = self._compute_residuals(means)
        log_weights -= np.einsum("srn,srn->sr", residuals, residuals) / 2
        return GaussianPosterior(log_weights.T, means, blocks)


class CovarianceBlock(NamedTuple):
    """Rows with the same number of missing values. If they share one missing pattern, the `row`
    axes have length 1.
    """

    rows: Ids
    missing_indices: Ids  # [row, missing]
    covariances: NDArray[Any]  # [configuration, row, missing, missing]


def _group_by_missing_pattern(is_missing: Mask) -> Iterator[tuple[Ids, Ids]]:
    if not is_missing.any():
        return
    packed = np.ascontiguousarray(np.packbits(is_missing, axis=1))
    keys = packed.view(f"V{packed.shape[1]}" if packed.shape[1] > 1 else np.uint8).ravel()
    _, pattern_ids, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_shared = counts[pattern_ids] >= _MIN_SHARED_ROWS
    for selection in group_equal_rows(
        [np.where(is_shared, is_missing.shape[1] + 1 + pattern_ids, is_missing.sum(axis=1))]
    ):
        rows = np.arange(len(is_missing)) if selection is None else selection
        patterns = is_missing[rows[:1] if is_shared[rows[0]] else rows]
        if patterns.any():
            yield rows, patterns.nonzero()[1].reshape(len(patterns), -1)


@dataclass(frozen=True, eq=False)
class GaussianPosterior:
    """The posterior per row and parent configuration. Methods take `beliefs[row,
    configuration]`.
    """

    log_weights: Table  # [row, configuration]
    means: Table  # [configuration, row, variable]
    blocks: list[CovarianceBlock]

    def compute_mean_and_sd(self, beliefs: Table) -> Table:
        """Return an array indexed [(mean, sd), row, variable]."""
        mean = np.einsum("rs,srv->rv", beliefs, self.means)
        variances = (self.means - mean) ** 2
        for rows, missing_indices, covariances in self.blocks:
            variances[:, rows[:, None], missing_indices] += np.einsum("...ii->...i", covariances)
        return np.stack([mean, np.einsum("rs,srv->rv", beliefs, variances) ** 0.5])

    def compute_moment_sums(self, beliefs: Table, centres: Table) -> Table:
        """Return the expected sum of z_i z_j as [configuration, i, j], for z = (1, x - centres)."""
        z = np.concatenate([np.ones((*self.means.shape[:2], 1)), self.means - centres], axis=2)
        sums: Table = (z * beliefs.T[..., None]).mT @ z
        for rows, missing_indices, covariances in self.blocks:
            weights = (
                beliefs[rows]
                if len(missing_indices) > 1
                else beliefs[rows].sum(axis=0, keepdims=True)
            )
            index: Any = (
                slice(None),
                1 + missing_indices[:, :, None],
                1 + missing_indices[:, None, :],
            )
            np.add.at(sums, index, covariances * weights.T[..., None, None])
        return sums
