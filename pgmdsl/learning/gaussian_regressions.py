"""Least-squares estimation of linear Gaussian nodes, per configuration of the discrete parents.

A node's statistics are `[configuration, i, j]`: the sums of z_i z_j for z = (1, parents, child),
with each variable centred. Uncentred, a large mean would cancel a small variance.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pgmdsl.inference.prediction.case_gaussians import GaussianComponent
from pgmdsl.io.network import GaussianCpd
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.index_arrays import to_offsets

_MIN_WEIGHT = 1e-9  # in rows; a smaller weight counts as zero
MIN_RELATIVE_VARIANCE = 1e-14  # of the marginal variance; less is rounding error

NodeMoments = dict[int, Table]  # by node index; copies of a component add to the first copy's


class GaussianEstimator:
    """Estimates the nodes marked by `is_free`. Nodes with the same `tie_id` form a tied group.

    The parameter vector concatenates a `[configuration, (intercept, slopes, variance)]` array per
    group.
    """

    def __init__(self, nodes: Sequence[GaussianCpd], is_free: Mask, centres: Table) -> None:
        self._nodes, self._tied_groups = nodes, defaultdict[int, list[int]](list)
        for i, node in enumerate(nodes):
            if is_free[node.child]:
                self._tied_groups[node.tie_id].append(i)
        self.centres = centres
        self.row_weight = 1.0  # the weight that counts as one row, if weights are fractions
        tables = [_pack_parameters(nodes[group[0]]) for group in self._tied_groups.values()]
        self._shapes = [table.shape for table in tables]
        self._offsets = to_offsets(np.array([table.size for table in tables], np.int64))
        self._initial_parameters = np.concatenate(
            [np.zeros(0), *(table.ravel() for table in tables)]
        )
        self.is_variance = np.zeros(len(self._initial_parameters), bool)
        for _, group in self._iter_groups(self.is_variance):
            group[:, -1] = True
        self.floored_ids: dict[int, None] = {}  # nodes whose latest variance was clipped

    def _iter_groups(self, parameters: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
        tables = map(np.reshape, np.split(parameters, self._offsets[1:-1]), self._shapes)
        return zip(self._tied_groups.values(), tables, strict=True)

    def _get_centres(self, i: int) -> Table:
        return self.centres[[*self._nodes[i].parents, self._nodes[i].child]]

    def add_moments(
        self, statistics: NodeMoments, component: GaussianComponent, moments: Table
    ) -> None:
        """Add each node's part of `moments`, the joint sums over all variables of `component`."""
        for i in component.nodes:
            node = self._nodes[i]
            z = np.append(
                0, 1 + np.searchsorted(component.variables[0], [*node.parents, node.child])
            )
            sums = moments[:, z[:, None], z].reshape(*component.shape, -1)
            sums = np.moveaxis(
                sums,
                list(map(component.discrete_parents[0].index, node.discrete_parents)),
                range(len(node.discrete_parents)),
            )
            sums = sums.reshape(node.variances.size, -1, len(z), len(z)).sum(axis=1)
            statistics[i] = statistics.get(i, 0) + sums

    def _pool_moments(self, statistics: NodeMoments, node_indices: list[int]) -> Table:
        """Sum the statistics of tied nodes, shifted to the centres of the first."""
        first_node = self._nodes[node_indices[0]]
        total = np.zeros((first_node.variances.size, *[len(first_node.parents) + 2] * 2))
        for i in filter(statistics.__contains__, node_indices):
            shift = np.eye(total.shape[1])
            shift[1:, 0] = self._get_centres(i) - self._get_centres(node_indices[0])
            total = total + shift @ statistics[i] @ shift.T
        return total

    def estimate_parameters(self, statistics: NodeMoments) -> Table:
        """Run the M-step. A configuration with too few rows to estimate a variance takes the slopes
        and variance of all rows.
        """
        parameters, self.floored_ids = self._initial_parameters.copy(), {}
        for node_indices, group_parameters in self._iter_groups(parameters):
            sums = self._pool_moments(statistics, node_indices) / self.row_weight
            centres = self._get_centres(node_indices[0])
            total, min_weight = sums.sum(axis=0), group_parameters.shape[1] - _MIN_WEIGHT
            if total[0, 0] < _MIN_WEIGHT:
                continue
            if total[0, 0] >= min_weight:
                group_parameters[:, 1:] = _solve_least_squares(total[None])
            has_enough_rows = sums[:, 0, 0] >= min_weight
            group_parameters[has_enough_rows, 1:] = _solve_least_squares(sums[has_enough_rows])
            sums = np.where(sums[:, :1, :1] > _MIN_WEIGHT, sums, total)
            means = sums[:, 0, 1:] / sums[:, 0, :1] + centres
            group_parameters[:, 0] = means[:, -1] - (group_parameters[:, 1:-1] * means[:, :-1]).sum(
                axis=1
            )
            min_variance = MIN_RELATIVE_VARIANCE * (
                total[-1, -1] / total[0, 0] or centres[-1] ** 2 or 1
            )
            if (group_parameters[:, -1] < min_variance).any():
                self.floored_ids[self._nodes[node_indices[0]].child] = None
            group_parameters[:, -1] = np.maximum(group_parameters[:, -1], min_variance)
        return parameters

    def initialise_parameters(
        self, is_random: Mask, is_hidden: Mask, scales: Table, random: np.random.Generator
    ) -> Table:
        """Return the model's parameters, with random data-scaled ones for nodes in `is_random`."""
        parameters = self._initial_parameters.copy()
        for node_indices, group_parameters in self._iter_groups(parameters):
            if is_random[(node := self._nodes[node_indices[0]]).child]:
                sd, noise = scales[node.child], random.normal(size=group_parameters.shape)
                group_parameters[:, 1:-1] = sd * noise[:, 1:-1] * is_hidden[list(node.parents)]
                group_parameters[:, 0] = self.centres[node.child] + sd * noise[:, 0]
                group_parameters[:, -1] = sd**2
        return parameters

    def unpack_nodes(self, parameters: Table) -> list[GaussianCpd]:
        """Return every node, with `parameters` applied to the free ones."""
        nodes = list(self._nodes)
        for node_indices, group_parameters in self._iter_groups(parameters):
            for i in node_indices:
                table = group_parameters.reshape(*nodes[i].variances.shape, -1)
                nodes[i] = nodes[i]._replace(
                    intercepts=table[..., 0], slopes=table[..., 1:-1], variances=table[..., -1]
                )
        return nodes

    def compute_log_likelihood(
        self, statistics: NodeMoments, nodes: Sequence[GaussianCpd]
    ) -> float:
        total = 0.0
        for i, sums in statistics.items():
            parameters = _pack_parameters(nodes[i])
            weights, variances = -parameters, parameters[:, -1]
            weights[:, -1] = 1  # coefficients of z in the residual
            weights[:, 0] += weights[:, 1:] @ self._get_centres(i)
            squares = np.einsum("si,sij,sj->s", weights, sums, weights)
            total -= (
                squares / variances + sums[:, 0, 0] * np.log(2 * math.pi * variances)
            ).sum() / 2
        return total


def _pack_parameters(node: GaussianCpd) -> Table:
    parts = node.intercepts[..., None], node.slopes, node.variances[..., None]
    return np.concatenate(parts, axis=-1).reshape(node.variances.size, -1)


def _solve_least_squares(sums: Table) -> Table:
    """Return `[configuration, (slopes, variance)]`. Collinear parents share their slope."""
    second_moments, means = sums[:, 1:, 1:] / sums[:, :1, :1], sums[:, 1:, :1] / sums[:, :1, :1]
    covariance = second_moments - means * means.mT
    variances, squares = (
        np.einsum("sii->si", x)[:, :-1, None] for x in (covariance, second_moments)
    )
    has_variance = variances > MIN_RELATIVE_VARIANCE * squares
    scales = has_variance / np.sqrt(np.where(has_variance, variances, 1))
    inverse = np.linalg.pinv(covariance[:, :-1, :-1] * scales * scales.mT, 1e-12, hermitian=True)
    slopes = (scales * (inverse @ (scales * covariance[:, :-1, -1:])))[..., 0]
    residual_variance = covariance[:, -1, -1] - (slopes * covariance[:, :-1, -1]).sum(axis=1)
    return np.column_stack([slopes, residual_variance])
