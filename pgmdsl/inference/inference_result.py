"""The result that an inference method returns to the driver."""

from collections.abc import Callable
from typing import NamedTuple

from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.model.index_arrays import Codes
from pgmdsl.stats.probability_estimates import Estimate, Floats

# makes n further draws in a later context
Continuation = Callable[[int, ExecutionContext], "InferenceResult"]


class InferenceResult(NamedTuple):
    """For a sampling call, `estimate` holds only the draw count and the diagnostics."""

    method: str
    reason: str  # a solver gives only what it adds to the reason for its selection
    estimate: Estimate
    problem: str | None
    table: Codes | None = None  # [variable, draw] for the discrete variables that are not fixed
    chains: int | None = None
    reals: Floats | None = None  # [variable, draw] for the continuous variables that are not fixed
    continuation: Continuation | None = None
