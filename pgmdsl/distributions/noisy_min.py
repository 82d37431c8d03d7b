"""The noisy-MIN: the child takes the first of the states that its present causes draw."""

from pgmdsl.distributions.base.noisy_gates import NoisyGate
from pgmdsl.model.state_polarity import StateView


class NoisyMin(NoisyGate):
    name = "noisy_min"
    default_view = StateView.DESCENDING
