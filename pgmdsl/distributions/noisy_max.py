"""The noisy-MAX: the child takes the last of the states that its present causes draw."""

from pgmdsl.distributions.base.noisy_gates import NoisyGate
from pgmdsl.model.state_polarity import StateView, is_ascending
from pgmdsl.model.variables import States


class NoisyMax(NoisyGate):
    name = "noisy_max"
    default_view = StateView.ASCENDING

    @classmethod
    def is_effect_ambiguous(cls, states: States) -> bool:
        return len(states) > 1 and not is_ascending(states)
