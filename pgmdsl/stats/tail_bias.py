"""Error bounds for outcomes that are too rare to be drawn, but large enough to change a mean."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pgmdsl.stats.moment_estimates import Floats, Moments
from pgmdsl.stats.probability_estimates import Z_95, Estimate

_UNSEEN_DRAWS = 3  # an outcome of probability 3 / n is absent from n draws one time in twenty
_ROUNDING_TOLERANCE, _MAX_BIAS = 1e-14, 1e300
_OUTLIER_SDS, _OUTLIER_VARIANCE = 30, 0.1


@dataclass(frozen=True, eq=False)
class TailSample:
    """Weighted draws that reach much further into the tails than draws from the model do."""

    values: Floats  # [variable, draw]
    probabilities: Floats  # [draw]

    @property
    def is_outlier_dominated(self) -> bool:
        """Whether far outliers carry much of some variable's variance."""
        with np.errstate(all="ignore"):
            squares = (self.values - (self.values @ self.probabilities)[:, None]) ** 2
            variances = squares @ self.probabilities
            outliers = np.where(squares > _OUTLIER_SDS**2 * variances[:, None], squares, 0)
            return bool((outliers @ self.probabilities > _OUTLIER_VARIANCE * variances).any())

    def compute_biases(self, moments: Moments, draw_count: float) -> Floats:
        """Return [(mean, sd), variable] biases from outcomes that `draw_count` draws may miss."""
        distances = np.abs(self.values - moments.mean[:, None])
        order = np.argsort(-distances, axis=1)
        distances, weights = np.take_along_axis(distances, order, 1), self.probabilities[order]
        distances[weights.cumsum(axis=1) > _UNSEEN_DRAWS / draw_count] = 0
        distances[distances <= _ROUNDING_TOLERANCE * np.abs(moments.mean[:, None])] = 0
        with np.errstate(over="ignore"):
            variances = moments.sd**2 + (weights * distances * distances).sum(axis=1)
            biases = np.stack([(weights * distances).sum(axis=1), np.sqrt(variances) - moments.sd])
        return np.asarray(np.minimum(biases, _MAX_BIAS))


def widen_errors(estimate: Estimate, tails: Iterable[TailSample], draw_count: float) -> Estimate:
    """Widen each 95% interval to cover the bias that unseen outcomes would cause."""
    for tail in tails:
        moments = estimate.moments
        assert moments
        errors = np.hypot(
            [moments.mean_error, moments.sd_error], tail.compute_biases(moments, draw_count) / Z_95
        )
        estimate = replace(
            estimate, moments=replace(moments, mean_error=errors[0], sd_error=errors[1])
        )
    return estimate
