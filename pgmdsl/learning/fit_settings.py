"""The options of a fit, checked before any work starts."""

import math
from dataclasses import dataclass
from numbers import Real

from pgmdsl.errors import OptionError
from pgmdsl.execution.inference_options import validate_integer

MAX_ITERATIONS = 10_000


@dataclass(frozen=True)
class FitSettings:
    prior: float | None = None
    confidence: float | None = None
    tie: bool = False
    iterations: int | None = None
    restarts: int = 8
    tol: float = 1e-9
    weight: str | None = None  # the name of the weight column

    def __post_init__(self) -> None:
        for name in ("prior", "confidence", "tol"):
            value = getattr(self, name)
            if value is None and name != "tol":
                continue
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise OptionError(f"{name} must be a number that is not negative, not {value!r}")
        if self.weight is not None:
            object.__setattr__(self, "weight", str(self.weight))
        for name in ("iterations", "restarts"):
            if name == "restarts" or self.iterations is not None:
                object.__setattr__(
                    self, name, validate_integer(name, getattr(self, name), 1, 10**9)
                )
