"""The scores that `predict` computes for a batch of rows, and their output columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.variables import Ids, States, Variables
from pgmdsl.results.column_batch import ColumnBatch

STATUSES = ("exact", "sampled", "not converged", "impossible")
EXACT, SAMPLED, NOT_CONVERGED, IMPOSSIBLE = range(4)

MOMENT_NAMES = ("mean", "sd")


class Scores(NamedTuple):
    cells: Table  # [cell, row]: each target's probabilities, or its mean and sd
    log_z: Table  # NaN if the method gave none
    statuses: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class OutputColumns:
    """Column order: `retained_names`, each target's cells and optional best state, then the
    log-likelihood and status.
    """

    variables: Variables
    targets: Ids
    retained_names: Sequence[str]
    best: bool
    log_likelihood: bool

    @cached_property
    def offsets(self) -> list[int]:
        return list(compute_cell_offsets(self.variables, self.targets).tolist())

    def to_column_batch(
        self, scores: Scores, copied_columns: Sequence[Any], has_status: bool
    ) -> ColumnBatch:
        columns: list[tuple[str, States, int]] = []
        codes = [scores.statuses.astype(np.uint16)]
        is_unanswered = np.isnan(scores.cells[:1]).any(axis=0)
        for v, start, end in zip(
            self.targets.tolist(), self.offsets, self.offsets[1:], strict=False
        ):
            name, states = self.variables.names[v], self.variables.get_states(v)
            names = [f"{name}={s}" for s in states] or [
                f"{name}.{moment}" for moment in MOMENT_NAMES
            ]
            columns += [(cell, (), row) for row, cell in enumerate(names, start)]
            if self.best and states:
                columns.append((f"{name}.best", states, len(codes)))
                best_codes = scores.cells[start:end].argmax(axis=0)
                codes.append(np.where(is_unanswered, len(states), best_codes).astype(np.uint16))
        reals = scores.cells
        if self.log_likelihood:
            columns.append(("log_likelihood", (), len(reals)))
            reals = np.vstack([reals, scores.log_z])
        if has_status:
            columns.append(("status", STATUSES, 0))
        unique_names = dict[str, None]()
        for name in [*self.retained_names, *(column[0] for column in columns)]:
            while name in unique_names:  # the user's column keeps its name
                name += "_"
            unique_names[name] = None
        _, column_states, rows = zip(*columns, strict=True)
        fixed_values = np.zeros(len(columns))
        return ColumnBatch(
            list(unique_names),
            len(scores.log_z),
            column_states,
            np.array(rows),
            np.array(codes),
            reals,
            fixed_values,
            copied_columns,
        )


def compute_cell_offsets(variables: Variables, targets: Ids) -> Ids:
    counts = np.array([len(states or MOMENT_NAMES) for states in variables.domains], np.int64)
    return to_offsets(counts[variables.domain_ids[targets]])
