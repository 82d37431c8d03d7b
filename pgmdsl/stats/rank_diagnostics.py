"""Diagnostics of stored draws: rank-normalised split R-hat and effective sample size.

They follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as ArviZ and Stan do. Each
function takes `[variable, chain, draw]`.
"""

import math

import numpy as np
from scipy import fft, special, stats

from pgmdsl.stats.moment_estimates import Floats

MIN_CHAIN_DRAWS = 4


def compute_rhat(draws: Floats) -> Floats:
    """Return the larger of the bulk and tail R-hat; NaN for one chain or constant draws."""
    if draws.shape[1] < 2:
        return np.full(len(draws), math.nan)
    halves = _split_chains(draws)
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    return np.asarray(
        np.fmax(*(_compute_basic_rhat(_compute_normal_scores(x)) for x in (halves, folded)))
    )


def compute_bulk_ess(draws: Floats) -> Floats:
    return _compute_ess(_compute_normal_scores(_split_chains(draws)))


def compute_mean_ess(draws: Floats) -> Floats:
    return _compute_ess(_split_chains(draws))


def compute_mean_error(draws: Floats) -> Floats:
    return np.asarray(draws.std(axis=(1, 2), ddof=1) / np.sqrt(compute_mean_ess(draws)))


def _split_chains(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    return np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)


def _compute_normal_scores(draws: Floats) -> Floats:
    ranks = stats.rankdata(draws.reshape(len(draws), -1), axis=1)
    return np.asarray(
        special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(draws.shape)
    )


def _compute_variances(draws: Floats) -> tuple[Floats, Floats]:
    """Return the within-chain and pooled variances."""
    n, within = draws.shape[2], draws.var(axis=2, ddof=1).mean(axis=1)
    within[(draws == draws[:, :, :1]).all(axis=(1, 2))] = 0  # discard rounding error
    return within, within * (n - 1) / n + draws.mean(axis=2).var(axis=1, ddof=1)


def _compute_basic_rhat(draws: Floats) -> Floats:
    within, pooled = _compute_variances(draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.ptp(draws, axis=(1, 2)) > 0, np.sqrt(pooled / within), math.nan)


def _compute_ess(draws: Floats) -> Floats:
    """Use Geyer's initial monotone sequence."""
    (variable_count, chain_count, n), (within, pooled) = draws.shape, _compute_variances(draws)
    length = fft.next_fast_len(2 * n)
    spectra = np.abs(fft.rfft(draws - draws.mean(axis=2, keepdims=True), length)) ** 2
    covariances = fft.irfft(spectra.mean(axis=1), length)[:, :n] / n
    is_varying = np.ptp(draws, axis=(1, 2)) > 0
    rho = 1 - (within[:, None] - covariances) / np.where(is_varying, pooled, 1)[:, None]
    rho[:, 0] = 1
    pairs = rho[:, : 2 * max(1, (n - 1) // 2)].reshape(variable_count, -1, 2).sum(axis=2)
    is_positive = pairs > 0
    is_positive[:, -1] = False
    pair_counts, rows = is_positive.argmin(axis=1), np.arange(variable_count)
    monotone_pairs = np.minimum.accumulate(pairs, axis=1) * (
        np.arange(pairs.shape[1]) < pair_counts[:, None]
    )
    last_rho = rho[rows, 2 * pair_counts]
    tau = (
        2 * monotone_pairs.sum(axis=1)
        - 1
        + last_rho * ((last_rho > 0) | (pairs[rows, pair_counts] >= 0))
    )
    draw_count = chain_count * n
    return np.asarray(
        np.where(is_varying, draw_count / np.maximum(tau, 1 / math.log10(draw_count)), draw_count)
    )
