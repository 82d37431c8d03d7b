"""Restricted Boltzmann machines from scikit-learn."""

from typing import Any

import numpy as np

from pgmdsl.api.model_loading import parse
from pgmdsl.api.public_model import Model
from pgmdsl.errors import make_model_error

_RBM_SOURCE = """
data W, a, b
var v[len(a)], h[len(b)] {0, 1}
energy -(v @ W @ h + a @ v + b @ h)
"""


def from_sklearn(rbm: Any) -> Model:
    """Convert a scikit-learn restricted Boltzmann machine (RBM).

    Args:
        rbm: A fitted `sklearn.neural_network.BernoulliRBM`.

    Returns:
        A `Model` with the binary arrays `v` (visible units) and `h` (hidden units).

    Raises:
        ModelError: `rbm` is not a fitted `BernoulliRBM`.
    """
    try:
        weights, a, b = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    except AttributeError:
        message = (
            f"from_sklearn takes a fitted BernoulliRBM, and this {type(rbm).__name__} is not one"
        )
        raise make_model_error(
            message, hint="call its fit first; from a Pipeline, take the one step"
        ) from None
    return parse(_RBM_SOURCE, data={"W": np.transpose(weights), "a": a, "b": b})
