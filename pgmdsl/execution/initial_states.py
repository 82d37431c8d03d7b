"""Initial chain states that the caller supplies with the `start` option."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import OptionError
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids, Variables

_MIN_TRUSTED_DRAWS = 32  # enough converged draws to cover every significant mode


@dataclass(frozen=True, eq=False)
class InitialStates:
    variables: Ids
    states: NDArray[Any]  # [variable, chain]: state indices, or values of continuous variables
    call_count: int = 0  # calls that have already advanced these chains
    # If the states are converged draws: their model's variables and fixed values.
    origin: tuple[Variables, Table] | None = None

    def validate_origin(self, model: Model) -> InitialStates:
        """Return self, with `origin` cleared unless the states represent `model`'s distribution."""
        is_valid = (
            self.origin is not None
            and self.states.shape[1] >= _MIN_TRUSTED_DRAWS
            and self.origin[0] is model.variables
            and np.array_equal(self.origin[1], model.fixed_values, equal_nan=True)
        )
        return self if is_valid else replace(self, origin=None)

    def derive_seed(self, seed: int) -> int:
        """Mix `seed` with the states, since chains resumed on the same stream would stop moving."""
        parts = f"{seed} {self.call_count}".encode(), self.states.tobytes()
        return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:16])

    def select_states(
        self, mask: Mask, chain_count: int, running_count: int
    ) -> tuple[Ids, NDArray[Any]]:
        """Return the ids in `mask` and their states for the first `chain_count` chains.

        Diagnostic chains keep their random initial states, unless `origin` is set.
        """
        is_selected = mask[self.variables]
        states, count = self.states[is_selected], running_count if self.origin else chain_count
        if count != states.shape[1]:
            states = states.take(np.arange(count), axis=1, mode="wrap")
        return self.variables[is_selected], states


def make_impossible_start_error(chain: int) -> OptionError:
    return OptionError(
        f"chain {chain} cannot start from its state in the start option, which has probability 0"
    )
