"""The sparse Cholesky factor of a precision matrix, Q = L L', with solves and variances.

`scratch` has one entry per variable, and is zero on entry and on exit.
"""

import math

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import Floats, Longs, SparseTriangle
from pgmdsl.kernels.simd.simd_vectors import inline_always, int64, is_flag_set


@inline_always
def find_pattern(
    upper: SparseTriangle,
    parents: Longs,
    marks: Longs,
    ends: Longs,
    rows: np.ndarray,
    entry_budget: int,
) -> bool:
    """Advance `ends[j]` past each entry of column j of L, and fill `rows` unless it is empty.

    `upper` has the columns of Q's upper triangle. Return False if L exceeds `entry_budget` entries.
    """
    for k in range(len(ends)):
        parents[k] = -1
        for p in range(upper.starts[k] - 1, upper.starts[k + 1]):
            j = k if p < upper.starts[k] else int64(upper.rows[p])
            while j >= 0 and marks[j] != k:  # up the elimination tree
                if len(rows):
                    rows[ends[j]] = k
                if parents[j] < 0 and j != k:
                    parents[j] = k
                marks[j], ends[j], j, entry_budget = k, ends[j] + 1, parents[j], entry_budget - 1
        if entry_budget < 0:
            return False
    return True


@inline_always
def factorise_precision(
    lower: SparseTriangle, min_pivots: Floats, scratch: Floats, stop: np.ndarray
) -> int:
    """Overwrite Q with L. Return the first column j with a pivot <= `min_pivots[j]`, or -1."""
    starts, rows, entries = lower
    for j in range(len(scratch)):
        start, end = starts[j], starts[j + 1]
        if not entries[start] > min_pivots[j] or is_flag_set(stop):
            return j
        diagonal = entries[start] = math.sqrt(entries[start])
        for p in range(start + 1, end):
            scratch[rows[p]] = entries[p] = entries[p] / diagonal
        for p in range(start + 1, end):
            scale, k = entries[p], rows[p]
            column = entries[starts[k] : starts[k + 1]]
            column_rows = rows[starts[k] : starts[k + 1]]
            if len(column) == end - p:  # the same rows, so the loop is vectorised
                source = entries[p:end]
                for q in range(len(column)):
                    column[q] -= scale * source[q]
            else:
                for q in range(len(column)):
                    column[q] -= scale * scratch[column_rows[q]]
        for p in range(start + 1, end):
            scratch[rows[p]] = 0
    return -1


@inline_always
def factorise_by_givens(
    lower: SparseTriangle, roots: SparseTriangle, scratch: Floats, stop: np.ndarray
) -> None:
    """Compute L, initially zero, by Givens rotations of the `roots` a, where Q = sum of a a'.

    Q is never formed, so a strong coupling does not round away a weak one.
    """
    starts, rows, entries = lower
    for r in range(len(roots.starts) - 1):
        j = len(scratch)
        for p in range(roots.starts[r], roots.starts[r + 1]):
            scratch[roots.rows[p]], j = roots.entries[p], min(j, int64(roots.rows[p]))
        while j < len(scratch) and not is_flag_set(stop):
            start, end = starts[j], starts[j + 1]
            if scratch[j] != 0:
                length = math.hypot(entries[start], scratch[j])
                c, s = entries[start] / length, scratch[j] / length
                for p in range(start, end):
                    a, b = entries[p], scratch[rows[p]]
                    entries[p], scratch[rows[p]] = c * a + s * b, c * b - s * a
                scratch[j] = 0
            j = len(scratch)
            for p in range(end - 1, start, -1):  # find the vector's next nonzero entry
                j = int64(rows[p]) if scratch[rows[p]] != 0 else j


@inline_always
def solve_system(lower: SparseTriangle, x: Floats) -> None:
    """Overwrite `x` with Q^-1 x."""
    starts, rows, entries = lower
    for j in range(len(x)):
        x[j] /= entries[starts[j]]
        for p in range(starts[j] + 1, starts[j + 1]):
            x[rows[p]] -= entries[p] * x[j]
    for j in range(len(x) - 1, -1, -1):
        for p in range(starts[j] + 1, starts[j + 1]):
            x[j] -= entries[p] * x[rows[p]]
        x[j] /= entries[starts[j]]


@inline_always
def compute_selected_inverse(
    lower: SparseTriangle, inverse: Floats, scratch: Floats, sums: Floats, stop: np.ndarray
) -> None:
    """Compute the entries of Q^-1 in the sparsity pattern of L, by Takahashi's recurrence."""
    starts, rows, entries = lower
    for j in range(len(scratch) - 1, -1, -1):
        start, end = starts[j], starts[j + 1]
        if is_flag_set(stop):
            return
        for p in range(start + 1, end):
            scratch[rows[p]], sums[rows[p]] = entries[p] / entries[start], 0
        for p in range(start + 1, end):
            k = rows[p]
            column = inverse[starts[k] + 1 : starts[k + 1]]
            column_rows = rows[starts[k] + 1 : starts[k + 1]]
            slope, total = scratch[k], inverse[starts[k]] * scratch[k]
            for q in range(len(column)):
                sums[column_rows[q]] += column[q] * slope
                total += column[q] * scratch[column_rows[q]]
            sums[k] += total
        inverse[start] = 1 / entries[start] ** 2
        for p in range(start + 1, end):
            inverse[p] = -sums[rows[p]]
            inverse[start] += scratch[rows[p]] * sums[rows[p]]
            scratch[rows[p]] = 0


@inline_always
def find_variances(
    lower: SparseTriangle, vectors: SparseTriangle, scratch: Floats, out: Floats, stop: np.ndarray
) -> None:
    """Compute a' Q^-1 a for each sparse vector a in `vectors`."""
    starts, rows, entries = lower
    for r in range(len(out)):
        j, last_row = len(scratch), -1
        for p in range(vectors.starts[r], vectors.starts[r + 1]):
            k = int64(vectors.rows[p])
            scratch[k], j, last_row = vectors.entries[p], min(j, k), max(last_row, k)
        while j <= last_row and not is_flag_set(stop):
            if scratch[j] != 0:
                y, scratch[j] = scratch[j] / entries[starts[j]], 0
                for p in range(starts[j] + 1, starts[j + 1]):
                    scratch[rows[p]] -= entries[p] * y
                out[r], last_row = out[r] + y * y, max(last_row, int64(rows[starts[j + 1] - 1]))
            j += 1
