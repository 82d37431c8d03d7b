"""The immutable model definition, independent of the source format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmdsl.errors import Problem, Span, make_model_error
from pgmdsl.model.continuous.density import Density
from pgmdsl.model.expressions.formulas import Formula, Values
from pgmdsl.model.factors import UNOBSERVED, Groups, Mask, Table, make_mask, select_by_child
from pgmdsl.model.gate_circuits import Circuit, Gates
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.model_source import ModelSource
from pgmdsl.model.variables import REAL_DOMAIN, Ids, State, Variables

Assignment = Mapping[int, State]


@dataclass(frozen=True, eq=False)
class Condition:
    """An event such as `X > 2`.

    For closed forms, `margin_formula` is an equivalent formula that only compares each of `margins`
    with 0; it reads margin k as variable k.
    """

    text: str
    formula: Formula
    margins: tuple[tuple[Formula, ...], ...]  # each as a tuple of summands
    margin_formula: Formula
    span: Span


@dataclass(frozen=True, eq=False)
class Query:
    """The joint distribution of `targets`, restricted to the states in `event`; or their marginals,
    if `is_marginal`.
    """

    targets: Ids
    event: Assignment
    evidence: Assignment
    is_marginal: bool = False
    condition: Condition | None = None  # replaces `targets`


@dataclass(frozen=True, eq=False)
class Model:
    """A distribution proportional to the product of `nodes`, `factors`, `likelihoods` and the
    exponentials of `log_factors`. Ids past those of `variables` belong to the `gates`."""

    variables: Variables
    constants: Mapping[str, Values]  # available to queries
    gates: Gates  # includes the nodes' tables
    has_noisy: bool  # whether any node is a noisy gate, as a table or as a circuit
    factors: Groups
    log_factors: Groups  # the energies, negated
    likelihoods: Groups
    evidence: Assignment
    interventions: Assignment
    queries: tuple[Query, ...]
    notes: tuple[Problem, ...]
    source: ModelSource
    density: Density | None = None  # every statement that involves a continuous variable
    overflowed_energy: Span | None = None  # if set, a weight of 0 may be a tiny positive one

    @property
    def circuit(self) -> Circuit:
        """Every node as a table, in the form that suits elimination."""
        return self.gates.get_circuit(balanced=False)

    @property
    def is_node(self) -> Mask:
        tabular = self.circuit.is_node[: len(self.variables)]
        return tabular if self.density is None else tabular | self.density.is_node

    @cached_property
    def fixed(self) -> dict[int, State]:
        return {**self.interventions, **self.evidence}

    @cached_property
    def fixed_states(self) -> Ids:
        """Each variable's fixed state index, or UNOBSERVED. A fixed continuous variable has 0."""
        states, ids = np.full(len(self.variables), UNOBSERVED), list(self.fixed)
        values: Any = list(self.fixed.values())
        states[ids] = np.where(self.variables.domain_ids[ids] == REAL_DOMAIN, 0, values)
        return states

    @cached_property
    def fixed_values(self) -> Table:
        """Each variable's fixed value or state index, or NaN."""
        return to_value_array(self.fixed, len(self.variables))

    @property
    def free_ids(self) -> Ids:
        return np.flatnonzero(self.fixed_states == UNOBSERVED)

    @property
    def is_contradictory(self) -> bool:
        """Whether a variable's observed state differs from its intervention."""
        return any(self.interventions.get(v, k) != k for v, k in self.evidence.items())

    def override_evidence(self, evidence: Assignment, interventions: Assignment) -> Model:
        """Return a model in which `evidence` and `interventions` replace its statements about the
        same variables.

        A value of None only removes a statement of the same kind.
        """
        if not evidence and not interventions:
            return self
        new_evidence, new_interventions = (
            {v: k for v, k in x.items() if k is not None} for x in (evidence, interventions)
        )
        require_nodes(self.variables, self.is_node, new_interventions)
        if self.density:
            self.density.require_settable(self.variables, new_evidence, new_interventions)
        likelihoods = select_by_child(
            self.likelihoods, ~make_mask([*new_evidence, *new_interventions], len(self.variables))
        )
        return replace(
            self,
            likelihoods=likelihoods,
            evidence={
                v: k
                for v, k in self.evidence.items()
                if v not in evidence and v not in new_interventions
            }
            | new_evidence,
            interventions={
                v: k
                for v, k in self.interventions.items()
                if v not in interventions and v not in new_evidence
            }
            | new_interventions,
        )

    def replace_annotations(self, annotations: Sequence[Annotation]) -> Model:
        return replace(self, source=self.source._replace(annotations=annotations))

    def add_evidence(self, evidence: Assignment) -> Model:
        """Return a model with a query's `evidence` added."""
        if self.density:
            self.density.require_settable(self.variables, evidence, {})
        return replace(self, evidence={**self.evidence, **evidence}) if evidence else self


def to_value_array(assignment: Assignment, variable_count: int) -> Table:
    values = np.full(variable_count, np.nan)
    values[list(assignment)] = list(assignment.values())
    return values


def require_nodes(
    variables: Variables, is_node: Mask, ids: Iterable[int], span: Span | None = None
) -> None:
    if non_nodes := [v for v in ids if not is_node[v]]:
        name = variables.names[non_nodes[0]]
        message = f"cannot intervene on {name}: it is not a node, so it has no parents to cut"
        raise make_model_error(message, span, f"to hold {name} at a state, give it as evidence")
