"""The unconstrained coordinate of a bounded variable: a log for one bound, a logit for two."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgmdsl.model.continuous.density import ABOVE_ZERO, BELOW_ONE
from pgmdsl.model.continuous.formula_algebra import Value, apply_operation, wrap_constant
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.variables import Ids, Variables


def get_closed_bounds(variables: Variables, ids: Ids) -> Table:
    """Return [(low, high), variable], with 0 and 1 for the bounds that exclude them."""
    bounds = variables.bounds[:, ids]
    bounds[0, bounds[0] == ABOVE_ZERO], bounds[1, bounds[1] == BELOW_ONE] = 0, 1
    return bounds


class Bijection(NamedTuple):
    """A map between values x and coordinates u: x = origin + scale * f(u).

    f is the sigmoid if `is_interval`, and otherwise the exponential.
    """

    ids: Ids
    origin: Table
    scale: Table
    is_interval: bool

    def select_rows(self, rows: Mask) -> Bijection:
        return Bijection(self.ids[rows], self.origin[rows], self.scale[rows], self.is_interval)

    def compute_coordinate(self, x: Value) -> Value:
        if self.origin.any() or (self.scale != 1).any():
            x = (x - wrap_constant(self.origin)) / wrap_constant(self.scale)
            x = apply_operation(ops.MINIMUM, x, 1) if self.is_interval else x
        return apply_operation("logit" if self.is_interval else "log", x)

    def compute_value(self, u: Value) -> Value:
        """Return x, clamped strictly inside the bounds, at which the energy may be undefined."""
        if not (self.is_interval or self.origin.any() or (self.scale != 1).any()):
            return apply_operation("positive_exp", u)
        x = wrap_constant(self.origin) + wrap_constant(self.scale) * apply_operation(
            "sigmoid" if self.is_interval else "exp", u
        )
        end = self.origin + self.scale * (1 if self.is_interval else np.inf)
        low, high = np.minimum(self.origin, end), np.maximum(self.origin, end)
        tiny = np.finfo(np.float64).tiny
        low, high = (
            np.maximum(np.nextafter(low, high), low + tiny),
            np.minimum(np.nextafter(high, low), high - tiny),
        )
        return apply_operation(
            ops.MINIMUM, apply_operation(ops.MAXIMUM, x, wrap_constant(low)), wrap_constant(high)
        )

    def compute_jacobian_energy(self, u: Value) -> Value:
        """Return -log |dx/du|, up to a constant."""
        return 2 * apply_operation("softplus", u) - u if self.is_interval else -u


def group_bijections(variables: Variables, ids: Ids) -> Iterator[Bijection]:
    """Yield the bijections of the bounded variables in `ids`, grouped by formula."""
    low, high = get_closed_bounds(variables, ids)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    origin = np.where(has_low, low, high)
    with np.errstate(over="ignore"):
        scale = np.where(has_low, np.where(has_high, high - low, 1), -1.0)
    is_standard = (origin == 0) & (scale == 1)
    for is_interval, mask in ((False, has_low ^ has_high), (True, has_low & has_high)):
        for rows in (mask & is_standard, mask & ~is_standard):
            if rows.any():
                yield Bijection(ids, origin, scale, is_interval).select_rows(rows)
