"""The result of an MPE or marginal MAP query."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pgmdsl.errors import ModelError, format_list
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.model.factors import UNOBSERVED
from pgmdsl.model.model_definition import Assignment, Model
from pgmdsl.results.label_arrays import decode_labels


class Mode(Mapping[str, Any]):
    """The MPE or marginal MAP assignment that `Sampler.map` returns, as a read-only mapping.

    `mode["A"]` is the state label of A. For an array of variables, `mode["s"]` is an array of
    labels with the shape of one draw.

    Attributes:
        probability: The posterior probability of the assignment, given the evidence.
        log_probability: Its natural log, which does not underflow.
        log_z: The log partition function with the evidence applied.
        evidence: The observed values, keyed by variable name.
        interventions: The values set by `do`, keyed by variable name.
    """

    def __init__(self, model: Model, states: Assignment, log_weight: float, log_z: float) -> None:
        variables = model.variables
        self._labels = variables.format_states(states)
        self._selector = Selector(variables, model.constants)
        # an undeclared id (-1) indexes the extra entry
        self._states = np.append(model.fixed_states, UNOBSERVED)
        self._states[list(states)] = list(states.values())
        self.log_probability, self.log_z = min(0.0, log_weight - log_z), log_z
        self.probability = math.exp(self.log_probability)
        self.evidence = variables.format_states(model.evidence)
        self.interventions = variables.format_states(model.interventions)

    def __getitem__(self, name: object) -> Any:
        if str(name) in self._labels:
            return self._labels[str(name)]
        with suppress(ModelError):
            ids, variables = self._selector.resolve_ids(name), self._selector.variables
            if ids.ndim and ids.size and (self._states[ids] != UNOBSERVED).all():
                return decode_labels(variables, ids, self._states[ids])
            if not ids.ndim and ids >= 0 and variables.names[int(ids)] in self._labels:
                return self._labels[variables.names[int(ids)]]
        raise KeyError(f"{name!r} was not maximised; the mode has {format_list(self)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def to_dict(self) -> dict[str, Any]:
        """Convert the assignment to JSON-serialisable values.

        Returns:
            The dictionary that `pgm map --json` prints, with the assignment under "state".
        """
        return {
            "method": "exact",
            "converged": True,
            "state": dict(self),
            "probability": self.probability,
            "log_probability": self.log_probability,
            "log_z": self.log_z,
            "evidence": self.evidence,
            "do": self.interventions,
        }

    def __repr__(self) -> str:
        states = format_list(f"{name!r}: {label!r}" for name, label in self.items())
        return f"Mode({{{states}}}, probability={self.probability:.4g})"
