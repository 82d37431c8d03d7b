"""The report of a parameter fit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fit:
    """The result of parameter estimation, stored as `report` on the model that `Model.fit` returns.

    Attributes:
        rows: The number of cases used; with `weight`, their total weight.
        iterations: The number of EM iterations; 0 if there was nothing to infer.
        log_likelihood: The log-likelihood of those cases under the fitted model. None if it
            depends on a continuous node that is not linear Gaussian.
        converged: Whether EM converged.
        nodes: The names of the nodes whose CPDs were fitted.
    """

    rows: int
    iterations: int
    log_likelihood: float | None
    converged: bool
    nodes: tuple[str, ...]
