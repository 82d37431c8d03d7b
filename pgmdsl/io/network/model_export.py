"""Exporting a model as a list of CPDs or of factors. Whatever is dropped is reported in a note."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from pgmdsl.distributions.tables.table_statements import build_table_statement
from pgmdsl.errors import ModelError, Report, format_list, make_model_error
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.frontend.lowering.model_building import build_model
from pgmdsl.io.network.cpd_extraction import extract_cpds
from pgmdsl.io.network.cpd_types import GaussianCpd, TabularCpd, UnsupportedCpd
from pgmdsl.model.declarations import DeterministicExpression, DistributionCall, Energy
from pgmdsl.model.factors import Factor, Table, iter_factors
from pgmdsl.model.model_annotations import Annotations
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN

PGM_HINT = "a .pgm file holds any model"
MAX_LOG_WEIGHT = 700  # its exponential fits in float64

_MAX_EXPANDED_ROWS = 2**17  # of the table that replaces a gate
_ROW_SUM_TOLERANCE = 1e-6  # a row whose sum is further from 1 is written normalised


def is_network(model: Model) -> bool:
    return bool(model.is_node.all()) and not _describe_weights(model)


def index_annotations(model: Model) -> Annotations:
    scalar_names = (name for name, ids in model.variables.ids_by_name.items() if not ids.ndim)
    return Annotations(model.source.annotations, scalar_names)


def note_annotations(model: Model, target: str, report: Report) -> None:
    if index_annotations(model).has_text:
        report.add_note(f"{target} holds no comments or display names, so they are left out")


def export_cpds(
    model: Model,
    target: str,
    report: Report,
    allow_gaussians: bool = False,
    excluded_ids: Collection[int] = (),
) -> list[TabularCpd | GaussianCpd]:
    """Return the CPD of every node except `excluded_ids`, which the caller writes itself."""
    if not model.is_node.all():
        name = model.variables.names[model.is_node.argmin()]
        raise make_model_error(
            f"{target} holds only nodes, and {name} is a var", hint=_get_factor_hint(model)
        )
    if weights := _describe_weights(model):
        message = f"{target} holds only nodes, and this model has {weights}"
        raise make_model_error(message, hint=_get_factor_hint(model))
    _require_no_intervention(model, target)
    nodes = [node for node in extract_cpds(model) if node.child not in excluded_ids]
    if model.gates.gates and any(isinstance(node, UnsupportedCpd) for node in nodes):
        nodes = [
            node for node in extract_cpds(_expand_gates(model)) if node.child not in excluded_ids
        ]
    cpds, source_tables = list[TabularCpd | GaussianCpd](), _collect_source_tables(model)
    for node in nodes:
        if isinstance(node, UnsupportedCpd) or (
            isinstance(node, GaussianCpd) and not allow_gaussians
        ):
            description = node.description if isinstance(node, UnsupportedCpd) else "continuous"
            message = (
                f"{model.variables.names[node.child]} is {description}, which cannot be saved as "
                f"{target}"
            )
            raise make_model_error(message, hint=PGM_HINT)
        if isinstance(node, TabularCpd):
            table = source_tables.get(node.child)
            node = node._replace(table=round_table(node.table) if table is None else table)
        cpds.append(node)
    _note_dropped_queries(model, target, report)
    return cpds


def export_tables(
    model: Model, target: str, report: Report, excluded_ids: Collection[int] = ()
) -> list[TabularCpd]:
    return [
        node
        for node in export_cpds(model, target, report, False, excluded_ids)
        if isinstance(node, TabularCpd)
    ]


def export_factors(model: Model, target: str, report: Report) -> list[Factor]:
    """Return factors whose product is the model's unnormalised weight."""
    variables = model.variables
    if (is_real := variables.domain_ids == REAL_DOMAIN).any():
        name = variables.names[is_real.argmax()]
        raise make_model_error(f"{name} is continuous, which {target} cannot hold", hint=PGM_HINT)
    _require_no_intervention(model, target)
    if model.gates.gates and (model := _expand_gates(model)).gates.gates:
        message = f"this has too many inputs for a table, and {target} holds only tables"
        raise make_model_error(message, model.gates.gates[0].span, PGM_HINT)
    originals = _collect_source_tables(model)
    factors = [
        Factor(scope, originals[scope[-1]] if scope[-1] in originals else round_table(table))
        for scope, table in sorted(iter_factors(model.gates.nodes), key=lambda node: node.scope[-1])
    ]
    factors += [
        *iter_factors(model.factors),
        *iter_factors(model.likelihoods),
        *_exponentiate_energies(model, target),
    ]
    _note_dropped_queries(model, target, report)
    return factors


def _exponentiate_energies(model: Model, target: str) -> Iterator[Factor]:
    for group in model.log_factors:
        logs = group.distinct.tables
        if (max_log := np.abs(logs[np.isfinite(logs)]).max(initial=0)) > MAX_LOG_WEIGHT:
            message = f"{target} holds weights, and an energy of {max_log:g} gives one out of range"
            raise make_model_error(message, hint=PGM_HINT)
        yield from group.map_tables(np.exp)


def _describe_weights(model: Model) -> str:
    """Name the kinds of statement, other than nodes, that affect the distribution."""
    has_energies = any(
        isinstance(line, Energy) for line in walk_declarations(model.source.declarations)
    )
    kinds = {"factors": model.factors, "energies": has_energies, "likelihoods": model.likelihoods}
    return " and ".join(kind for kind, is_present in kinds.items() if is_present)


def _get_factor_hint(model: Model) -> str:
    return PGM_HINT if model.density else f"{PGM_HINT}, and a .uai file any small tables"


def _require_no_intervention(model: Model, target: str) -> None:
    if model.interventions:
        assignments = format_list(
            model.variables.format_assignment(*pair) for pair in model.interventions.items()
        )
        hint = f"take out the do lines, and give them to each query; or {PGM_HINT}"
        raise make_model_error(f"{target} cannot hold the intervention {assignments}", hint=hint)


def _note_dropped_queries(model: Model, target: str, report: Report) -> None:
    if model.evidence:
        assignments = format_list(
            model.variables.format_assignment(*pair) for pair in model.evidence.items()
        )
        report.add_note(f"{target} holds no evidence, so this is left out: {assignments}")
    if model.queries:
        report.add_note(f"{target} holds no queries, so they are left out")


def _expand_gates(model: Model) -> Model:
    """Rebuild `model` with tables in place of all gates but the largest."""
    source = model.source
    with suppress(ModelError):  # the tables are too large in total
        return build_model(
            source.declarations, source.data, Report(), source.name, _MAX_EXPANDED_ROWS
        )
    return model


def _collect_source_tables(model: Model) -> dict[int, Table]:
    """Return scalar nodes' tables before normalisation, which would add digits to their numbers."""
    scopes = {factor.scope[-1]: factor.scope for factor in iter_factors(model.gates.nodes)}
    tables = {}
    for node, ids, evaluator in model.source.nodes:
        if ids.shape == (1,) and not isinstance(
            node.table, DistributionCall | DeterministicExpression
        ):
            table = build_table_statement(
                np.array([scopes[v := int(ids[0])]]), (), node.table, evaluator
            ).get_unnormalized_table()
            if np.abs(table.sum(axis=-1) - 1).max() <= _ROW_SUM_TOLERANCE:
                tables[v] = table
    return tables


def round_table(table: Table) -> Table:
    """Round to 15 significant digits, so that 1 - 0.7 is 0.3."""
    distinct, inverse = np.unique(table, return_inverse=True)
    return np.array([float(f"{x:.15g}") for x in distinct.tolist()])[inverse].reshape(table.shape)
