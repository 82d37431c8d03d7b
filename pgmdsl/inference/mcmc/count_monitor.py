"""What the chain loop records, and how it turns counts of states into an estimate."""

from collections.abc import Sequence
from typing import Any

from pgmdsl.backends.chain_state import Recording
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.variables import Ids
from pgmdsl.stats.probability_estimates import Estimate, estimate_from_chains


class CountMonitor:
    """The first `reported_cell_count` cells are reported, or all of them if that is 0."""

    checks_every_draw = False  # whether `check_counts` must see even a single draw per chain

    def __init__(self, recorded_ids: Ids, reported_cell_count: int) -> None:
        self._recorded_ids, self._reported_cell_count = recorded_ids, reported_cell_count
        self.recording: Recording | None = None

    def start_measurement(
        self, chains: Chains[Any], draws_per_chain: int, recorded_count: int, is_new: bool
    ) -> None:
        """Allocate `recording`. A measurement that `is_new` does not extend the previous one."""
        ids = self._recorded_ids
        self.recording = (
            chains.state.allocate_recording(ids, ids[:0], recorded_count, 1)
            if recorded_count
            else None
        )

    def check_counts(self, chains: Chains[Any], counts: Table, draw_count: int) -> None:
        """Inspect half of a measurement, and raise if the model is at fault."""

    def compute_estimate(
        self, counts: Sequence[Table], lengths: Sequence[int], chain_count: int
    ) -> Estimate:
        return estimate_from_chains(
            counts, lengths, chain_count, self._reported_cell_count or len(counts[0])
        )

    def get_draws(self) -> tuple[Codes, Table | None]:
        """Return the recorded discrete codes and continuous values."""
        assert self.recording
        return self.recording.get_tables()[0], None
