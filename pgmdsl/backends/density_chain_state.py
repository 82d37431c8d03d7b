"""The additions to `ChainState` for a model with continuous variables.

The block is the set of continuous variables that joint proposals move. A point has the block's
coordinates, which may be rotated, and then the values of the other variables.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from pgmdsl.backends.chain_state import ChainState, SweepSegment
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import Ids

if TYPE_CHECKING:  # it imports SciPy
    from pgmdsl.compiler.continuous.update_planning import UpdatePlan

SUMS_PER_REAL = 3  # counted: the deviation from the centre, its square, and its absolute value


class Evaluation(NamedTuple):
    energies: Table  # [point]
    values: Table  # [slot, point]
    gradients: Table  # [slot, point], of the energy


class DensityChainState(ChainState, Protocol):
    updates: UpdatePlan  # its `block_ids` are the block
    rotation: Table | None  # maps the block's coordinates to its variables
    batch_size: int  # chains that are evaluated together; it divides `running_count`

    def set_block(
        self,
        updates: UpdatePlan,
        rotation: Table | None,
        is_tempered: bool,
        context: ExecutionContext,
    ) -> None:
        """Continue untempered chains in new coordinates, with the initial scales."""

    def get_points(self) -> Table:
        """Return [coordinate, level, chain]."""

    def set_points(self, points: Table) -> None: ...

    def get_energies(self) -> Table:
        """Return the energies of level 0 after the last sweep, if it evaluated them."""

    def get_scales(self) -> Table:
        """Return [block coordinate + 1, level, chain]: proposal scales, and then the step size."""

    def set_scales(self, scales: Table) -> None:
        """`scales` is broadcast over the chains."""

    def copy_chains(self, sources: Ids) -> None:
        """Give each untempered chain k the point, energy and scales of chain `sources[k]`."""

    def evaluate_points(self, points: Table, slots: Ids | None = None) -> Evaluation:
        """Evaluate `points[coordinate, point]`. The default slots are the block's coordinates."""

    def draw_outputs(self, slots: Ids, first_chain: int = 0) -> Table:
        """Return `slots` for one batch of chains, drawing the variables that are not in chains."""

    def draw_from_prior(
        self, first_chain: int, rng: np.random.Generator, draw_reals: Callable[[], Table]
    ) -> Table:
        """Return [variable, chain] for one batch. `draw_reals` supplies those with no prior."""

    def sweep_batch(
        self, segment: SweepSegment, sweep_count: int, first_chain: int, context: ExecutionContext
    ) -> None: ...

    def get_slot_values(self, chain: int) -> Table:
        """Return the value of every slot in `chain`, for an error message."""

    def find_undefined_values(self) -> Table | None:
        """Return the value of every slot when a counted sweep first produced NaN, if one did."""

    def set_monitored_slots(self, slots: Ids, state_counts: Ids, centres: Table) -> None:
        """A discrete slot has a cell for each state. A continuous one, with a state count of 0, has
        three, for its deviation from its centre: signed, squared and absolute.
        """


class DensityChainProgram(Protocol):
    @property
    def bytes(self) -> float: ...

    @property
    def row_count(self) -> int:
        """The numbers in the working memory of one chain."""

    def get_source_text(self) -> str: ...

    def create_state(
        self, chain_count: int, cell_count: int, context: ExecutionContext
    ) -> DensityChainState: ...
