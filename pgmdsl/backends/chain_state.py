"""The protocols through which MCMC uses a device: chain states, and the moves that advance them.

Arrays are plain NumPy arrays whose last axes are [level, chain]. Level 0 is the target,
and the others are its tempered replicas. How a device lays them out is its own concern.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.random_seeds import Key
from pgmdsl.model.factors import Table
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

NEVER_COUNTED = 2**62  # a value of `thin` at which no sweep is counted


class Move(NamedTuple):
    """One update in a sweep. `name` selects the device code, which interprets `parameters`."""

    name: str
    parameters: NDArray[Any] = np.zeros(0, np.int64)
    # Positive for a joint proposal on the continuous block. These follow all the other moves.
    gradient_count: int = 0


class Transition(NamedTuple):
    """One sweep: `moves` at each inverse temperature in `betas`, then swaps between the levels."""

    moves: tuple[Move, ...]
    betas: Table = np.ones(1)
    # [(centre, precision), coordinate]: the distribution of the continuous block at beta = 0
    reference: Table | None = None


class StepInfo(NamedTuple):
    """Statistics of consecutive sweeps."""

    acceptance_rates: dict[str, Table]  # [level], by the name of each joint proposal
    log2_weight_sums: Table  # [level, chain], under tempering
    round_trips: float  # from the hottest level to the coldest, per chain


class Recording(Protocol):
    """Storage for draws. One sweep's draws are adjacent columns, in chain order."""

    @property
    def draw_count(self) -> int: ...

    @property
    def stride(self) -> int:
        """One in every `stride` counted sweeps is recorded."""

    def get_tables(self) -> list[NDArray[Any]]:
        """Return the discrete codes, and any continuous values, as [variable, draw or more]."""

    def allocate_like(self, draw_count: int) -> Recording: ...


@dataclass(frozen=True)
class SweepSegment:
    """Consecutive sweeps on one stream of random numbers. Every `thin`-th is counted."""

    transition: Transition
    key: Key
    thin: int = NEVER_COUNTED
    recording: Recording | None = None
    log_weight_interval: int = 1  # in counted sweeps, if log weights are monitored


class ChainState(Protocol):
    """An ensemble of chains. The draws do not depend on how a segment is divided into calls."""

    chain_count: int  # the chains that yield draws
    running_count: int  # at least `chain_count`; the others feed only the diagnostics

    def resize_ensemble(self, chain_count: int, betas: Table, source_levels: Ids) -> None:
        """Keep the last `chain_count` chains. Level k starts from the old `source_levels[k]`."""

    def get_values(self, variable_ids: Ids) -> NDArray[Any]:
        """Return level 0 as [variable, chain]. A bounded real is in its unconstrained scale."""

    def set_values(self, variable_ids: Ids, values: NDArray[Any], first_chain: int = 0) -> None:
        """Set `values[variable, chain]` in untempered chains, from `first_chain` on."""

    def is_supported(self, transition: Transition, context: ExecutionContext) -> bool: ...

    def estimate_cost(self, transition: Transition, context: ExecutionContext) -> int:
        """Return the table lookups in one sweep of one chain, over all levels."""

    def allocate_recording(
        self, discrete_ids: Ids, real_ids: Ids, draw_count: int, stride: int
    ) -> Recording: ...

    def run_sweeps(
        self, segment: SweepSegment, sweeps: range, context: ExecutionContext, use_threads: bool
    ) -> None: ...

    def run_sweeps_remotely(
        self, segment: SweepSegment, sweeps: range, context: ExecutionContext, open_ended: bool
    ) -> float | None:
        """Run `sweeps` on the executor, and return the longest task's duration in seconds.

        On timeout, return None and change nothing. The first sweep of a segment that records must
        be run locally.
        """

    def collect_counts(self, draw_count: int) -> tuple[Table, Table | None]:
        """Return and reset the [cell, chain] sums of the last `draw_count` counted sweeps, and the
        [power - 1, chain] sums of their log weights, if those are monitored.
        """

    def collect_step_info(self, transition: Transition, sweep_count: int) -> StepInfo:
        """Return and reset the statistics of the last `sweep_count` sweeps."""


class ChainProgram(Protocol):
    """A discrete model, packed for chains."""

    @property
    def bytes(self) -> float: ...

    def get_source_text(self) -> str: ...

    def get_chain_multiple(self, chain_count: int, context: ExecutionContext) -> int:
        """Return how many chains cost as much as one, in an ensemble of about `chain_count`."""

    def create_state(
        self,
        joints: Joints,
        monitored_ids: Ids | None,
        chain_count: int,
        min_running_count: int,
        context: ExecutionContext,
    ) -> ChainState:
        """The cells are those of `joints`, then the marginals of `monitored_ids`.

        With None, the device monitors a sample of the variables that is cheap for it to count.
        """
