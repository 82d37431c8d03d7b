"""The posterior summary of a continuous variable."""

from functools import cached_property
from typing import Any

import numpy as np

from pgmdsl.errors import OptionError
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import Ids
from pgmdsl.stats.moment_estimates import Moments

QUANTILE_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


class Summary:
    """The posterior mean, standard deviation and quantiles of a continuous variable.

    `answer["X"]` is a `Summary`, and `answer.stderr["X"]` is another that holds the Monte Carlo
    standard error of each statistic. Each statistic is a float, or for an array of variables an
    array of the same shape.
    """

    def __init__(self, moments: Moments | None, rows: Ids, values: Table, is_stderr: bool) -> None:
        """Where `rows` is negative, the variable is fixed at `values` (NaN if undeclared)."""
        self._moments, self._is_free, self._rows = moments, rows >= 0, rows[rows >= 0]
        self._values, self._is_stderr = 0 * values if is_stderr else values, is_stderr

    @property
    def _zeros(self) -> Table:
        """0 for each declared variable, and NaN for the others."""
        return 0 * np.abs(self._values)

    def _merge_values(self, fixed_values: Table, estimates: Table) -> Any:
        values = np.array(fixed_values)
        values[self._is_free] = estimates
        return values if values.ndim else float(values)

    def _get_moment(self, name: str, fixed_values: Table, is_stderr: bool) -> Any:
        estimates = (
            getattr(self._moments, name + "_error" * is_stderr)[self._rows]
            if len(self._rows)
            else fixed_values.ravel()[:0]
        )
        return self._merge_values(fixed_values, estimates)

    @cached_property
    def mean(self) -> Any:
        """The posterior mean."""
        return self._get_moment("mean", self._values, self._is_stderr)

    @cached_property
    def sd(self) -> Any:
        """The posterior standard deviation."""
        return self._get_moment("sd", self._zeros, self._is_stderr)

    @cached_property
    def stderr(self) -> Any:
        """The Monte Carlo standard error of the posterior mean."""
        return self._get_moment("mean", self._zeros, True)

    def quantile(self, level: float) -> Any:
        """Compute a posterior quantile.

        Args:
            level: The cumulative probability, a float strictly between 0 and 1.

        Returns:
            The value x with P(X <= x) = `level`; an array for an array of variables.

        Raises:
            OptionError: `level` is not a float in that range.
        """
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise OptionError(f"a quantile's level must be a number between 0 and 1, not {level!r}")
        return self._compute_quantiles((float(level),))[self._is_stderr][0]

    @cached_property
    def quantiles(self) -> dict[float, Any]:
        """The posterior quantiles at 0.025, 0.25, 0.5, 0.75 and 0.975, keyed by level."""
        return dict(
            zip(
                QUANTILE_LEVELS,
                self._compute_quantiles(QUANTILE_LEVELS)[self._is_stderr],
                strict=True,
            )
        )

    def _compute_quantiles(self, levels: tuple[float, ...]) -> list[list[Any]]:
        """Return [quantiles, their standard errors], each with one entry per level."""
        estimates: Any = np.zeros((2, len(levels), 0))
        if self._moments and len(self._rows):
            estimates = self._moments.quantiles.compute_quantiles(np.array(levels), self._rows)
        pairs = zip((self._values, self._zeros), estimates, strict=True)
        return [
            [self._merge_values(fixed_values, row) for row in rows] for fixed_values, rows in pairs
        ]

    def to_records(self) -> list[dict[str, Any]]:
        """Return one JSON record of statistics per element of a one-dimensional variable array."""
        quantiles, errors = (
            np.transpose(rows).tolist() for rows in self._compute_quantiles(QUANTILE_LEVELS)
        )
        sd_errors = self._get_moment("sd", self._zeros, True)
        keys = list(map(str, QUANTILE_LEVELS))
        columns = (x.tolist() for x in (self.mean, self.sd, self.stderr, sd_errors))
        return [
            {
                "mean": mean,
                "sd": sd,
                "stderr": error,
                "sd_stderr": sd_error,
                "quantiles": dict(zip(keys, row_quantiles, strict=True)),
                "quantile_stderr": dict(zip(keys, row_errors, strict=True)),
            }
            for mean, sd, error, sd_error, row_quantiles, row_errors in zip(
                *columns, quantiles, errors, strict=True
            )
        ]

    def __repr__(self) -> str:
        fields = (x if np.ndim(x) else f"{x:.6g}" for x in (self.mean, self.sd))
        return "Summary(mean={}, sd={})".format(*fields)
