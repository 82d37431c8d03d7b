"""The couplings of a pairwise MRF as a sparse linear function of its coefficients."""

from typing import Any

import numpy as np
from numba import njit

from pgmdsl.kernels.simd.simd_vectors import JIT_OPTIONS, inline_always, uint64

# Reassociation lets LLVM vectorise a sum. Its rounding error is far below that of a float32 weight.
_reassociate = njit(no_cpython_wrapper=True, fastmath={"reassoc"}, **JIT_OPTIONS)


@_reassociate  # type: ignore[untyped-decorator]
def _add_terms(values: Any, scales: Any, strengths: Any, biases: Any, count: int) -> Any:
    """Return the bias of the lower site, and whether no value is 0."""
    total, is_nonzero, coupling_scale, bias_scale = 0.0, True, scales[0], scales[2]
    for i in range(uint64(count)):
        value = values[i]
        strengths[i] += value * coupling_scale
        biases[i] += value * bias_scale
        total += value
        is_nonzero &= value != 0
    return total * scales[1], is_nonzero


@_reassociate  # type: ignore[untyped-decorator]
def _round_couplings(strengths: Any, couplings: Any, sums: Any, count: int, limits: Any) -> Any:
    """Clear `strengths`. Return the couplings' sum, and whether all are within `limits`."""
    total, is_valid, low, high = 0.0, True, limits[0], limits[1]
    for i in range(uint64(count)):
        coupling: Any = np.float32(strengths[i])
        couplings[i], strengths[i] = coupling, 0.0
        sums[i] += coupling
        total += coupling
        is_valid &= (low <= abs(coupling)) & (abs(coupling) <= high)
    return total, is_valid


@inline_always
def bind_couplings(
    coefficients: Any,
    run_offsets: Any,
    runs: Any,
    scales: Any,
    limits: Any,
    couplings: Any,
    by_site: Any,
) -> bool:
    """Fill `couplings`; return False if a coefficient is 0 or a magnitude is outside `limits`.

    A run is a sequence of terms from one lower site to consecutive upper sites: (first upper site,
    first edge, first coefficient, its stride, count, row of `scales`, rank within its edge).
    `run_offsets` are their CSR offsets by lower site. A row of `scales` is (coupling, lower site's
    bias, upper site's bias). `by_site` is 0 on entry: biases, sums of couplings, two scratch rows.
    """
    biases, sums, strengths, buffer = by_site[0], by_site[1], by_site[2], by_site[3]
    is_valid = True
    for site in range(len(run_offsets) - 1):
        for r in range(run_offsets[site], run_offsets[site + 1]):
            upper, start, stride, count = runs[r, 0], runs[r, 2], runs[r, 3], runs[r, 4]
            values = coefficients[start:]
            if stride != 1:
                values = buffer
                for i in range(count):
                    buffer[i] = coefficients[uint64(start + i * stride)]
            bias, is_nonzero = _add_terms(
                values, scales[runs[r, 5]], strengths[upper:], biases[upper:], count
            )
            biases[site] += bias
            is_valid &= is_nonzero
        for r in range(run_offsets[site], run_offsets[site + 1]):
            if runs[r, 6] == 0:
                upper, edge = runs[r, 0], runs[r, 1]
                total, is_in_range = _round_couplings(
                    strengths[upper:], couplings[edge:], sums[upper:], runs[r, 4], limits
                )
                sums[site] += total
                is_valid &= is_in_range
    return is_valid


@inline_always
def compute_gauge(order: Any, parents: Any, is_opposite: Any, gauge: Any) -> None:
    """Propagate binary states down a spanning forest. A root is its own parent, with state 0."""
    for v in order:
        gauge[v] = gauge[parents[v]] ^ is_opposite[v]


@inline_always
def gather_weights(weights: Any, indices: Any, out: Any) -> None:
    """Do `out[:] = weights[indices]`. NumPy would first widen `indices` to 64 bits."""
    for i in range(len(indices)):
        out[i] = weights[indices[i]]
