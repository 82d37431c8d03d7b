"""A request on a model with continuous variables, or a query of a condition."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph, fold_constant_terms, fold_constants
from pgmdsl.compiler.continuous.form_splitting import split_excess_forms
from pgmdsl.compiler.continuous.monitored_slots import MonitoredSlots, add_monitored_slots
from pgmdsl.compiler.continuous.table_lowering import lower_tables
from pgmdsl.compiler.continuous.update_planning import plan_updates
from pgmdsl.compiler.continuous.variable_transforms import unconstrain_variables
from pgmdsl.errors import ImpossibleEvidence
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.checks import density_checks, numerical_errors
from pgmdsl.model.factors import Mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import NO_JOINTS, Joints
from pgmdsl.model.variables import Ids


@dataclass(frozen=True, eq=False)
class DensityRequest:
    """`joints` contains no fixed variable. If `is_drawing`, its marginals are recorded."""

    graph: EnergyGraph
    joints: Joints
    is_drawing: bool
    context: ExecutionContext
    costs: dict[str, float] = field(default_factory=dict, init=False)  # of the candidates so far

    @property
    def is_tabular(self) -> bool:
        """Whether no continuous variable is free."""
        return not len(self.graph.reals)

    @property
    def is_constrained(self) -> bool:
        """Whether evidence, a factor or an energy involves a free variable."""
        return bool(self.graph.is_constrained[self.graph.free].any())

    @cached_property
    def feasible_graph(self) -> EnergyGraph:
        """`graph`, once its discrete tables are known to allow the evidence."""
        density_checks.require_possible_tables(self.graph, self.context)
        return self.graph

    def prepare_sampling(
        self, graph: EnergyGraph, presampled_ids: Ids | None = None, in_chains: Mask | None = None
    ) -> tuple[EnergyGraph, MonitoredSlots]:
        """Lower `graph` for a sampler, and add the slots that the sampler reports."""
        graph = unconstrain_variables(graph, in_chains)
        graph, counters = add_monitored_slots(lower_tables(graph, presampled_ids), self.joints)
        graph, impossible_terms = fold_constant_terms(
            fold_constants(graph, counters.slots, self.context)
        )
        if impossible_terms or graph.constant == math.inf:
            density_checks.require_possible_tables(self.graph, self.context)
            raise ImpossibleEvidence("the evidence is impossible: it has probability 0")
        return split_excess_forms(graph), counters


def validate_density(model: Model, context: ExecutionContext) -> None:
    """Raise the errors that appear only when `model` is combined with its evidence."""
    graph = density_checks.condition_and_validate(model, np.zeros(0, np.int64), [], context)
    if graph.has_energies:
        with numerical_errors.translate_errors(graph, context):
            request = DensityRequest(graph, NO_JOINTS, False, context)
            graph, _ = request.prepare_sampling(graph, in_chains=graph.is_constrained)
            updates = plan_updates(graph, graph.is_constrained, 0, context)
            density_checks.require_proper(updates, context)
