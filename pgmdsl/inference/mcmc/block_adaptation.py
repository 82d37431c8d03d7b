"""Warm-up steps that block kernels share: resetting outlier chains, and choosing coordinates."""

import math

import numpy as np

from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.model.factors import Mask, Table

_MAX_ROTATED_DIMENSION = 1024
# relative to a sweep; above this, leapfrog steps are the better strategy
_MAX_ROTATION_COST_FACTOR = 6
_HESSIAN_PROBES = 4  # per column, in each of two estimates


def pool_scales(state: DensityChainState, rows: slice = slice(None)) -> None:
    """Replace `rows` of the scales with their medians over the chains of each level."""
    scales = state.get_scales()
    scales[rows] = np.median(scales[rows], axis=2, keepdims=True)
    state.set_scales(scales)


def reset_diverged_chains(chains: Chains[DensityChainState]) -> None:
    """Raise if an untempered chain has grown without bound, unless it is only an outlier."""
    # Every command imports the transition kernels, and this imports SciPy.
    from pgmdsl.inference.checks.numerical_errors import DIVERGENCE_THRESHOLD, make_divergence_error

    state, block_ids = chains.state, chains.state.updates.block_ids
    is_diverged = np.abs(state.get_points()[: len(block_ids)]) > DIVERGENCE_THRESHOLD
    if is_diverged.shape[1] == 1 and is_diverged.any():
        # A steep gradient can send a chain this far, but then its energy is high.
        is_diverged &= ~reset_outlier_chains(chains, np.asarray(is_diverged.any(axis=(0, 1))))
        if is_diverged.any():
            ids = block_ids[is_diverged.any(axis=(1, 2)) | (state.rotation is not None)]
            raise make_divergence_error(state.updates.graph, ids)


def reset_outlier_chains(chains: Chains[DensityChainState], mask: Mask | bool = True) -> Mask:
    """Overwrite each chain in `mask` whose energy is too high for its volume with a valid chain."""
    state, scales = chains.state, chains.state.get_scales()[:-1, 0]
    variable_count, real_count = len(state.updates.variables), len(state.updates.reals)
    # The scales approximate a chain's volume; that of variables without a scale is unknown.
    energies = state.get_energies() - np.log(scales).sum(axis=0)
    margin = (
        40
        + 3 * len(scales)
        + 8 * (real_count - len(scales))
        + min(variable_count, 16 * math.sqrt(variable_count))
    )
    is_outlier = ~(energies < np.nanmin(energies) + margin)
    sources = np.arange(len(is_outlier))
    valid_chains = np.flatnonzero(~is_outlier)
    is_outlier = is_outlier & mask
    if not (is_outlier.any() and len(valid_chains)):
        return np.zeros(len(is_outlier), bool)
    sources[is_outlier] = chains.context.rng.choice(valid_chains, is_outlier.sum())
    state.copy_chains(sources)
    return np.asarray(is_outlier)


def try_rotation(chains: Chains[DensityChainState]) -> bool:
    """Rotate to the Hessian's eigenvectors if the gain exceeds the cost of two matrix products."""
    state, dimension = chains.state, len(chains.state.updates.block_ids)
    cost_factor = 1 + (state.rotation is None) * dimension**2 / 8 / chains.sweep_cost
    if not 2 <= dimension <= _MAX_ROTATED_DIMENSION or cost_factor > _MAX_ROTATION_COST_FACTOR:
        return False
    scales = state.get_scales()[:-1, 0, 0]
    hessian = _estimate_hessian(chains, scales, 0)
    check_hessian = _estimate_hessian(chains, scales, 1)
    if not np.abs(hessian - np.diag(hessian.diagonal())).any():
        return False
    curvatures, directions = np.linalg.eigh(hessian)
    # The second estimate prevents sampling noise from making a direction look flat.
    curvatures = np.maximum(
        np.abs(curvatures), np.abs(np.einsum("ij,ij->j", directions, check_hessian @ directions))
    )
    curvatures = np.maximum(curvatures, 1e-12 * curvatures.max())
    gain = np.mean(curvatures**3) ** (1 / 3) / curvatures.min()
    if not gain > 1.5 * cost_factor:
        return False
    rotation = scales[:, None] * directions / np.sqrt(curvatures)
    rotation = rotation if state.rotation is None else state.rotation @ rotation
    state.set_block(state.updates, rotation, False, chains.context)
    chains.init_kernel(chains.kernel)
    return True


def _estimate_hessian(
    chains: Chains[DensityChainState], scales: Table, estimate_index: int
) -> Table:
    """Estimate the Hessian in units of `scales` by finite differences, one coordinate per chain.

    The median over chains is used, since a few chains may be where the curvature is extreme.
    """
    state, dimension, width = chains.state, len(scales), chains.state.batch_size
    column_samples: list[list[Table]] = [[] for _ in range(dimension)]
    batch_count, all_points = max(2, -(-_HESSIAN_PROBES * dimension // width)), state.get_points()
    for batch in range(estimate_index * batch_count, (estimate_index + 1) * batch_count):
        points = all_points[:, 0, batch * width % state.running_count :][:, :width].copy()
        columns = (np.arange(width) + batch * (width + 1)) % dimension
        gradients = state.evaluate_points(points).gradients
        perturbations = chains.context.rng.choice([-0.5, 0.5], width)
        points[columns, np.arange(width)] += perturbations * scales[columns]
        with np.errstate(all="ignore"):
            changes = (
                (state.evaluate_points(points).gradients - gradients)
                * scales[:, None]
                / perturbations
            )
        for k in np.flatnonzero(np.isfinite(changes).all(axis=0)):
            column_samples[columns[k]].append(changes[:, k])
    hessian = np.array(
        [
            np.median(samples, axis=0) if samples else np.zeros(dimension)
            for samples in column_samples
        ]
    )
    return np.asarray((hessian + hessian.T) / 2)
