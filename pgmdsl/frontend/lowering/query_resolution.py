"""Resolves the names in a query to variable ids and states."""

import math
from collections.abc import Sequence

import numpy as np

from pgmdsl.distributions.tables.table_statements import resolve_distinct_variables
from pgmdsl.errors import make_model_error
from pgmdsl.frontend.lowering.evidence_resolution import merge_assignment, resolve_assignment
from pgmdsl.frontend.lowering.query_conditions import build_condition
from pgmdsl.model.declarations import QueryStatement
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.syntax_tree import (
    Expression,
    Indexed,
    Name,
    Reference,
    get_source_text,
)
from pgmdsl.model.index_arrays import deduplicate_ids
from pgmdsl.model.model_definition import Query
from pgmdsl.model.model_limits import MAX_JOINT_CELLS, MAX_QUERIES
from pgmdsl.model.variables import UNDECLARED_ID, Ids, State

Pairs = Sequence[tuple[Reference, Expression | None]]


def resolve_queries(statement: QueryStatement, evaluator: Evaluator) -> list[Query]:
    """Return one query per loop iteration."""
    if evaluator.loop.size > MAX_QUERIES:
        message = f"this loop asks {evaluator.loop.size:,} queries; the limit is {MAX_QUERIES:,}"
        raise make_model_error(
            message, statement.targets[0][0].span, "query a whole array for its marginals"
        )
    return [
        _resolve_query(statement, evaluator.select_iterations(np.array([i])))
        for i in range(evaluator.loop.size)
    ]


def _resolve_query(statement: QueryStatement, evaluator: Evaluator) -> Query:
    evidence = _resolve_pairs(statement.evidence, evaluator)
    references = [(r, state) for r, state in statement.targets if isinstance(r, Name | Indexed)]
    real_references = [
        (r, k)
        for r, k in references
        if evaluator.scope.variables.are_real(evaluator.resolve_ids(r))
    ]
    if len(references) < len(statement.targets) or any(
        state is not None for _, state in real_references
    ):
        return Query(
            np.zeros(0, np.int64),
            {},
            evidence,
            condition=build_condition(statement.targets, evaluator),
        )
    (first_reference, state), *rest = references
    event = _resolve_pairs(references, evaluator)
    if real_references and event:
        message = (
            f"{get_source_text(real_references[0][0])} is continuous, so it cannot be part of this "
            "event"
        )
        raise make_model_error(
            message, real_references[0][0].span, "give it a condition, or put the rest after a |"
        )
    # Continuous variables have no joint table.
    is_marginal = bool(real_references) or (
        not rest and state is None and evaluator.resolve_ids(first_reference).ndim > 1
    )
    if is_marginal:
        ids = np.concatenate([evaluator.resolve_ids(r).ravel() for r, _ in references])
        targets = deduplicate_ids(ids[ids != UNDECLARED_ID])
    else:
        targets = _select_joint_targets(
            references,
            resolve_distinct_variables([r for r, _ in references], evaluator)[0],
            event,
            evaluator,
        )
    if not len(targets):
        raise evaluator.loop.make_error(
            f"this asks about no element of {get_source_text(first_reference)}",
            first_reference.span,
        )
    return Query(targets, event, evidence, is_marginal)


def _resolve_pairs(pairs: Pairs, evaluator: Evaluator) -> dict[int, State]:
    assignment: dict[int, State] = {}
    for reference, state in pairs:
        if state is not None:
            merge_assignment(
                assignment,
                resolve_assignment(reference, state, evaluator),
                evaluator.scope.variables,
                state.span,
            )
    return assignment


def _select_joint_targets(
    pairs: Pairs, targets: Ids, event: dict[int, State], evaluator: Evaluator
) -> Ids:
    """Drop the targets whose state in `event` is missing, and check the size of the joint table."""
    for reference, state in pairs:
        if state is not None:
            targets = targets[
                ~np.isin(targets, np.setdiff1d(evaluator.resolve_ids(reference), list(event)))
            ]
    variables = evaluator.scope.variables
    entry_count = math.prod(
        len(variables.domains[domain_id]) for domain_id in variables.require_domain_ids(targets)
    )
    if entry_count > MAX_JOINT_CELLS:
        message = f"this joint has {entry_count:,} combinations; the limit is {MAX_JOINT_CELLS:,}"
        raise make_model_error(message, pairs[0][0].span, "ask for the variables one at a time")
    return targets
