"""EM accelerated by the squared extrapolation of Varadhan and Roland (SQUAREM)."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from pgmdsl.model.factors import Table

_STEP_GROWTH, _MAX_STEP_LENGTH = 4.0, 4.0**6  # growth factor and cap of the step length limit


class EmStep(NamedTuple):
    """The result of one EM pass over the rows."""

    parameters: Table
    log_likelihood: float
    objective: float  # log-likelihood plus log prior
    next_parameters: Table  # the result of the M-step


class EmProblem(Protocol):
    def run_step(self, parameters: Table) -> EmStep: ...

    def clip_parameters(self, parameters: Table, reference: Table) -> Table:
        """Make extrapolated `parameters` valid, given nearby valid ones, `reference`."""


def run_squarem(
    problem: EmProblem, start: Table, min_gain: float, should_continue: Callable[[], bool]
) -> tuple[EmStep, bool]:
    """Iterate until a plain EM step gains at most `min_gain`, or `should_continue()` is false.

    Return the last step and whether it converged.
    """
    current, max_length = problem.run_step(start), _STEP_GROWTH
    while True:
        next_step = problem.run_step(current.next_parameters)
        converged = next_step.objective - current.objective <= min_gain
        if converged or not should_continue():
            return next_step, converged
        difference = next_step.parameters - current.parameters
        second_difference = next_step.next_parameters - next_step.parameters - difference
        ratio = difference @ difference / (second_difference @ second_difference + 1e-300)
        step_length = float(np.clip(np.sqrt(ratio), 1, max_length))
        extrapolated = (
            current.parameters + 2 * step_length * difference + step_length**2 * second_difference
        )
        # Follow with a plain step, so that the next gain is a valid convergence test.
        current = problem.run_step(
            problem.run_step(
                problem.clip_parameters(extrapolated, next_step.next_parameters)
            ).next_parameters
        )
        if not current.objective >= next_step.objective:
            current, max_length = next_step, max(1.0, step_length / _STEP_GROWTH)
        elif step_length == max_length:
            max_length = min(max_length * _STEP_GROWTH, _MAX_STEP_LENGTH)
