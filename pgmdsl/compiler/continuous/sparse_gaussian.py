"""A Gaussian given by its sparse precision: whether it is proper, its moments, and its draws."""

import math
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal
from scipy.sparse import linalg
from scipy.sparse.csgraph import connected_components

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.continuous.quadratic_extraction import QuadraticEnergy
from pgmdsl.compiler.continuous.slot_dependencies import Matrix
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.structure_cache import get_by_structure
from pgmdsl.kernels.continuous import continuous_entry_points
from pgmdsl.kernels.continuous.continuous_arrays import SparseTriangle
from pgmdsl.model.continuous.stages import CONSTANT, LINEAR, NORMAL, Stages, make_stage
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import to_offsets, to_segment_ids
from pgmdsl.model.variables import Ids

_EPSILON = float(np.finfo(float).eps)
# a squared pivot below this fraction of its diagonal entry has lost too many digits
_MIN_PIVOT_RATIO = 1e-6
_MAX_FACTOR_ENTRIES = 2**30
# range of predicted times in which a more expensive ordering is worth trying
_REORDER_SECONDS = (0.05, 200.0)
_MAX_ROTATION_STEPS = 4e9
_LANCZOS_STEPS = 100
_MAX_SEPARATE_VARIANCES = 8  # up to this many, separate solves are faster than selected inversion


class ImproperGaussianError(Exception):
    """The precision of these variables is not positive definite."""

    def __init__(self, variables: Ids) -> None:
        self.variables = variables


def _to_triangle(vectors: Matrix) -> SparseTriangle:
    return SparseTriangle(
        vectors.indptr.astype(np.int64), vectors.indices.astype(np.uint32), vectors.data
    )


def get_cholesky_source() -> str:
    return continuous_entry_points.FACTORISE_SOURCE.text


class CholeskyFactor:
    """Q = L L' with the variables in `order`. Its cost is known before `factorise` is called."""

    def __init__(self, precision: Matrix, launcher: KernelLauncher) -> None:
        self.precision, self.launcher, self.size = precision, launcher, precision.shape[0]
        if (is_nonpositive := ~(precision.diagonal() > 0)).any():
            raise ImproperGaussianError(np.flatnonzero(is_nonpositive))
        self.seconds, self.bytes, self.order = math.inf, math.inf, np.arange(self.size)
        self._try_ordering("COLAMD")
        if _REORDER_SECONDS[0] < self.seconds < _REORDER_SECONDS[1]:
            self._try_ordering("MMD_AT_PLUS_A")

    def _try_ordering(self, ordering: str) -> None:
        pattern = ((self.precision != 0) + self.size * sparse.eye_array(self.size)).tocsc()

        def find_order() -> tuple[Ids, float]:
            # SciPy exposes SuperLU's orderings only through a factorisation, so run one that drops
            # all entries.
            options = {"drop_tol": 1e30, "fill_factor": 1, "diag_pivot_thresh": 0}
            factor = linalg.spilu(
                pattern, permc_spec=ordering, options={"SymmetricMode": True}, **options
            )
            return np.argsort(factor.perm_c), 8 * self.size

        order = get_by_structure((ordering, pattern.indptr, pattern.indices), find_order)
        counts = np.zeros(self.size, np.int64)
        if self._find_pattern(order, counts, np.zeros(0, np.uint32)):
            seconds = cost_model.estimate_cholesky_seconds(
                float(np.square(counts, dtype=np.float64).sum())
            )
            if seconds < self.seconds:
                self.seconds, self.order, self._starts = seconds, order, to_offsets(counts)
                self.bytes = cost_model.CHOLESKY_BYTES * float(counts.sum())

    def _extract_lower_triangle(self, order: Ids) -> Matrix:
        return sparse.tril(self.precision[order][:, order], format="csr")

    def _find_pattern(self, order: Ids, ends: Ids, rows: np.ndarray) -> bool:
        parents, marks = np.full((2, self.size), -1)
        upper = _to_triangle(self._extract_lower_triangle(order))
        return bool(
            self.launcher.call_kernel(
                continuous_entry_points.PATTERN_SOURCE,
                upper,
                parents,
                marks,
                ends,
                rows,
                _MAX_FACTOR_ENTRIES,
                seconds=0,
            )
        )

    def factorise(self, square_root: Matrix | None = None, assume_proper: bool = False) -> None:
        """`square_root` is A, if Q is A' A. Raises `ImproperGaussianError`."""
        starts, launcher, work = self._starts, self.launcher, np.zeros(self.size)
        self.lower = lower = SparseTriangle(
            starts, np.empty(starts[-1], np.uint32), np.zeros(starts[-1])
        )
        self._find_pattern(self.order, starts[:-1].copy(), lower.rows)
        triangle = self._extract_lower_triangle(self.order).tocoo()
        diagonal = self.precision.diagonal()[self.order]
        keys = to_segment_ids(starts) * self.size + lower.rows
        lower.entries[
            np.searchsorted(keys, triangle.col.astype(np.int64) * self.size + triangle.row)
        ] = triangle.data
        del keys
        tolerances = 8 * _EPSILON * (self.size + 8) * diagonal  # the rounding error of a zero pivot
        failed_pivot = launcher.call_kernel(
            continuous_entry_points.FACTORISE_SOURCE,
            lower,
            tolerances,
            work,
            launcher.stop,
            seconds=self.seconds / 3,
        )
        is_precise = failed_pivot < 0 and (self.pivots**2 > _MIN_PIVOT_RATIO * diagonal).all()
        if (
            not is_precise
            and square_root is not None
            and (assume_proper or self.size * starts[-1] < _MAX_ROTATION_STEPS)
        ):
            square_root = square_root[:, self.order].sorted_indices()
            square_root = square_root[
                np.argsort(square_root.indices[square_root.indptr[:-1]], kind="stable")
            ]
            lower.entries.fill(0)
            launcher.call_kernel(
                continuous_entry_points.GIVENS_SOURCE,
                lower,
                _to_triangle(square_root),
                work,
                launcher.stop,
                seconds=math.inf,
            )
            is_singular = self.pivots**2 <= (0 if assume_proper else tolerances**2 / diagonal)
            failed_pivot = int(is_singular.argmax()) if is_singular.any() else -1
        if failed_pivot >= 0:
            leading = self.order[: failed_pivot + 1]
            components = connected_components(self.precision[leading][:, leading], directed=False)[
                1
            ]
            raise ImproperGaussianError(np.sort(leading[components == components[-1]]))

    @property
    def pivots(self) -> Table:
        return np.asarray(self.lower.entries[self.lower.starts[:-1]])

    def solve(self, rhs: Table) -> Table:
        x, solution = rhs[self.order], np.empty(self.size)
        self.launcher.call_kernel(continuous_entry_points.SOLVE_SOURCE, self.lower, x, seconds=0)
        solution[self.order] = x
        return solution

    def compute_variances(self, vectors: Matrix) -> Table:
        """Return the variance of each row of `vectors`, a linear combination of the variables."""
        vectors, launcher, variances = (
            vectors[:, self.order].tocsr(),
            self.launcher,
            np.zeros(vectors.shape[0]),
        )
        (work, sums), is_pending = np.zeros((2, self.size)), np.ones(len(variances), bool)
        if (is_single := np.diff(vectors.indptr) == 1).sum() > _MAX_SEPARATE_VARIANCES:
            inverse = np.empty_like(self.lower.entries)
            launcher.call_kernel(
                continuous_entry_points.INVERT_SOURCE,
                self.lower,
                inverse,
                work,
                sums,
                launcher.stop,
                seconds=self.seconds,
            )
            single_rows = vectors[is_single]
            variances[is_single] = (
                single_rows.data**2 * inverse[self.lower.starts[single_rows.indices]]
            )
            is_pending = ~is_single
        out = np.zeros(is_pending.sum())
        seconds = cost_model.estimate_cholesky_seconds(float(len(out)) * len(self.lower.rows))
        launcher.call_kernel(
            continuous_entry_points.VARIANCES_SOURCE,
            self.lower,
            _to_triangle(vectors[is_pending]),
            work,
            out,
            launcher.stop,
            seconds=seconds,
        )
        variances[is_pending] = out
        return variances

    def build_draw_stages(self, mean: Table, slots: Ids) -> Stages:
        """Draw each variable given the later ones: a Bayesian network with exact forward draws."""
        (starts, rows, entries), slots, mean = self.lower, slots[self.order], mean[self.order]
        columns = to_segment_ids(starts)
        is_off_diagonal = rows != columns
        columns, rows, slopes = (
            columns[is_off_diagonal],
            rows[is_off_diagonal],
            -entries[is_off_diagonal] / self.pivots[columns[is_off_diagonal]],
        )
        intercepts = mean - np.bincount(columns, slopes * mean[rows], self.size)
        return (
            make_stage(CONSTANT, slots, [], [intercepts]),
            make_stage(LINEAR, slots[columns], [slots[rows]], [slopes]),
            make_stage(NORMAL, slots, [], [1 / self.pivots]),
        )


def compute_mean(quadratic: QuadraticEnergy, factor: CholeskyFactor) -> Table:
    """Use Newton's method. One step would suffice without rounding error."""
    mean, decrement = np.zeros(factor.size), math.inf
    for _ in range(10):
        gradient = quadratic.compute_gradient(mean)
        step = factor.solve(gradient)
        mean, previous, decrement = mean - step, decrement, abs(float(step @ gradient))
        if not 1e-28 < decrement < previous / 4:
            break
    return mean


def estimate_relaxation_factor(precision: Matrix) -> float:
    """Estimate the optimal over-relaxation factor by Young's formula. Any in (0, 2) is valid.

    The minimum eigenvalue of the scaled precision comes from a few Lanczos steps, which errs toward
    plain Gibbs.
    """
    scales = sparse.diags_array(precision.diagonal() ** -0.5)
    scaled, diagonal, off_diagonal = scales @ precision @ scales, [], [0.0]
    vector, previous = np.random.default_rng(0).standard_normal(scaled.shape[0]), 0.0
    vector /= np.linalg.norm(vector)
    for _ in range(min(_LANCZOS_STEPS, len(vector))):
        image = scaled @ vector - off_diagonal[-1] * previous
        diagonal.append(float(image @ vector))
        off_diagonal.append(float(np.linalg.norm(image := image - diagonal[-1] * vector)))
        if off_diagonal[-1] < 1e-10:
            break
        previous, vector = vector, image / off_diagonal[-1]
    min_eigenvalue = np.clip(
        eigvalsh_tridiagonal(np.array(diagonal), np.array(off_diagonal[1:-1]))[0], 1e-6, 1
    )
    return float(2 / (1 + math.sqrt(min_eigenvalue * (2 - min_eigenvalue))))


def require_positive_definite(precision: Matrix) -> None:
    """Check the minimum eigenvalue of a `precision` that is too expensive to factorise."""
    diagonal = precision.diagonal()
    if (2 * diagonal > (1 + 1e-9) * abs(precision).sum(axis=1)).all():
        return
    scales = sparse.diags_array(diagonal**-0.5)
    shifted = scales @ precision @ scales + sparse.eye_array(len(diagonal))
    start = np.sqrt(diagonal) * np.random.default_rng(0).uniform(0.9, 1.1, len(diagonal))
    with suppress(linalg.ArpackNoConvergence):
        eigenvalues, vector = linalg.eigsh(shifted, k=1, which="SA", v0=start, tol=1e-7, maxiter=40)
        if eigenvalues[0] < 1 + 1e-10:
            magnitudes = np.abs(vector[:, 0])
            raise ImproperGaussianError(np.flatnonzero(magnitudes > magnitudes.max() / 100))
