"""Method-independent validation of a continuous model and its evidence."""

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import (
    EnergyGraph,
    build_energy_graph,
    find_flat_variables,
    fold_constant_terms,
    fold_constants,
)
from pgmdsl.compiler.continuous.gaussian_elimination import build_discrete_model
from pgmdsl.compiler.continuous.sparse_gaussian import (
    CholeskyFactor,
    ImproperGaussianError,
    require_positive_definite,
)
from pgmdsl.compiler.continuous.update_planning import UpdatePlan
from pgmdsl.compiler.factor_graph import build_factor_graph as condition_tables
from pgmdsl.errors import ImpossibleEvidence, format_list, make_model_error
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.checks import numerical_errors
from pgmdsl.inference.checks.feasibility import report_conflicts, require_feasible
from pgmdsl.model.continuous.stages import Stages
from pgmdsl.model.model_definition import Condition, Model
from pgmdsl.model.variables import Ids

_MAX_CHECK_SECONDS = 2.0


def condition_and_validate(
    model: Model, targets: Ids, conditions: list[Condition], context: ExecutionContext
) -> EnergyGraph:
    """Apply the evidence. Raise if it is impossible or leaves a variable in no energy term."""
    if model.is_contradictory:
        raise ImpossibleEvidence("the evidence is impossible: it contradicts an intervention")
    graph = build_energy_graph(model, targets, conditions)
    graph.require_no_latent_integers(graph.is_constrained)
    retained_slots = np.concatenate(
        [targets, *(np.append(e.closed_form_slots, e.slot) for e in graph.events)]
    )
    with numerical_errors.translate_errors(
        graph := fold_constants(graph, retained_slots, context), context
    ):
        graph, impossible_terms = fold_constant_terms(graph)
        _require_possible_terms(graph, impossible_terms)
    if len(unread_ids := find_flat_variables(graph, context)):
        message = (
            "the energy cannot be normalised: no term of it reads "
            f"{numerical_errors.format_names(model, unread_ids)}"
        )
        raise make_model_error(message, hint="give it an energy such as x^2, or make it a node")
    return graph


def _require_possible_terms(graph: EnergyGraph, impossible_terms: Stages) -> None:
    model = graph.model
    for stage in impossible_terms:
        observations = {
            v: model.evidence[v]
            for v in np.append(stage.outputs[:1], stage.slots[0]).tolist()
            if v in model.evidence
        }
        first, *others = [
            model.variables.format_assignment(*pair) for pair in observations.items()
        ] or ["it"]
        message = (
            f"the evidence is impossible: {first} is outside the support of "
            f"{numerical_errors.format_location(graph, stage.annotation_ids[0])}"
        )
        raise ImpossibleEvidence(
            message + f", given {format_list(others)}" * bool(others),
            model.variables.format_states(observations),
        )


def require_possible_tables(graph: EnergyGraph, context: ExecutionContext) -> None:
    """Raise if the discrete tables alone make the evidence impossible."""
    if graph.has_tables:
        discrete_model = build_discrete_model(graph, graph.free[:0])
        with report_conflicts(discrete_model, context):
            require_feasible(condition_tables(discrete_model, graph.free[:0]), context)


def require_proper(updates: UpdatePlan, context: ExecutionContext) -> None:
    """Check that variables with only quadratic terms are Gaussian given the others."""
    if not (len(ids := updates.quadratic_ids) and updates.graph.has_energies):
        return
    indices = np.searchsorted(updates.variables, ids)
    precision = updates.quadratic.precision[indices][:, indices]
    try:
        factor = CholeskyFactor(precision, context)
        if factor.seconds > _MAX_CHECK_SECONDS or not context.fits_in_memory(factor.bytes):
            require_positive_definite(precision)
        else:
            factor.factorise(
                updates.quadratic.square_root if len(ids) == len(updates.variables) else None
            )
    except ImproperGaussianError as error:
        raise ImproperGaussianError(ids[error.variables]) from None
