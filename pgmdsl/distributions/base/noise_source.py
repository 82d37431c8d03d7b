"""`Noise`: the random variates from which samplers are written as formulas."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.model.continuous.formula_algebra import Operand, Value, make_noise, wrap_constant
from pgmdsl.model.expressions.formula_arrays import Array
from pgmdsl.model.expressions.formulas import share_formula


class Noise(NamedTuple):
    """Each call draws one independent variate per child. A formula may use it several times."""

    children: ChildNodes

    def draw_uniform(self, width: Operand = 1) -> Value:
        """Draw from the open interval (0, `width`)."""
        return self._draw_scaled("uniform_noise", width)

    def draw_normal(self, sd: Operand = 1) -> Value:
        return self._draw_scaled("normal_noise", sd)

    def draw_log_gamma(self, shape: Operand) -> Value:
        """Draw the log of a gamma variate of rate 1."""
        return self._draw_variate("log_gamma_noise", shape)

    def draw_state(self, probabilities: Sequence[Value]) -> Value:
        """Draw an index into `probabilities` by inverse CDF."""
        u = self.draw_uniform()
        thresholds = accumulate(probabilities[:-1], lambda a, b: (a + b).to_shared())
        return reduce(add, (u > threshold for threshold in thresholds), wrap_constant(0))

    def add_normal(self, mean: Value, sd: Value) -> Value:
        """Return `mean + draw_normal(sd)` with no slot for the noise, which the row that sums the
        mean then draws. The result must be a complete sampler, not an operand.
        """
        if sd.constant_values is None:
            return mean + self.draw_normal(sd)
        return mean + self._draw_variate("normal_noise", sd, is_shared=False)

    def _draw_scaled(self, name: str, scale: Operand) -> Value:
        if isinstance(scale, Value) and scale.constant_values is None:
            return scale * self._draw_variate(name, 1)
        return self._draw_variate(name, scale)

    def _draw_variate(self, name: str, parameter: Operand, is_shared: bool = True) -> Value:
        parameter = parameter if isinstance(parameter, Value) else wrap_constant(parameter)
        draw = make_noise(name, self.children.broadcast_array(parameter.array))
        return Value(Array(share_formula(draw) if is_shared else draw, self.children.ids.shape))
