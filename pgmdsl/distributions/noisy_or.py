"""The noisy-OR: each present cause independently makes the child true."""

from pgmdsl.distributions.base.distribution_protocol import Finite
from pgmdsl.distributions.base.noisy_gates import NoisyGate
from pgmdsl.model.state_polarity import StateView, find_levels
from pgmdsl.model.variables import States


class NoisyOr(NoisyGate):
    name = "noisy_or"
    example = "0.8, leak = 0.01"
    domain = Finite(2)
    default_view = StateView.LEVEL

    @classmethod
    def is_effect_ambiguous(cls, states: States) -> bool:
        return len(states) == 2 and find_levels(states, StateView.LEVEL) is None
