"""Rebuilds a model with new data or new tables."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmdsl.distributions.tables.label_alignment import arrange_table
from pgmdsl.distributions.tables.table_statements import resolve_distinct_variables
from pgmdsl.errors import ModelNote, OptionError, Span, make_model_error, suggest_name
from pgmdsl.frontend.lowering.constant_declarations import bind_model_statements, walk_declarations
from pgmdsl.frontend.lowering.model_spec import get_model_spec
from pgmdsl.io.formats.data_loading import read_model_data, read_table
from pgmdsl.io.network.cpd_extraction import extract_line_cpds
from pgmdsl.io.network.cpd_replacement import rewrite_declarations
from pgmdsl.io.network.cpd_types import TabularCpd
from pgmdsl.model.declarations import Declaration, For, Potential
from pgmdsl.model.expressions.formula_arrays import describe_shape
from pgmdsl.model.expressions.syntax_tree import Numbers
from pgmdsl.model.factors import Table
from pgmdsl.model.model_definition import Model
from pgmdsl.model.model_source import Data
from pgmdsl.model.tabular_data import TabularData


def read_data_arrays(data: Mapping[str, Any] | None) -> Data:
    if data is not None and not hasattr(data, "items"):
        raise OptionError('data must map names to arrays, as in {"W": weights}')
    return {
        str(name): read_model_data(name, x) for name, x in ({} if data is None else data).items()
    }


def rebuild_model(
    model: Model, data: Mapping[str, Any] | None, tables: Mapping[str, Any] | None
) -> Model:
    """Rebuild `model` from its declarations with `data` and `tables`, repeating all validation."""
    if tables is not None and not hasattr(tables, "items"):
        raise OptionError('tables must map nodes or factors to arrays, as in {"A": [0.2, 0.8]}')
    spec = get_model_spec(model)
    if tables:
        spec = spec._replace(declarations=_replace_tables(model, tables))
    new_model = spec._replace(data={**spec.data, **read_data_arrays(data)}).build_base_model()
    for note in new_model.notes:
        if note not in model.notes:
            warnings.warn(str(note), ModelNote, stacklevel=3)
    return new_model


def _replace_tables(model: Model, tables: Mapping[str, Any]) -> list[Declaration]:
    factor_names = [
        x.name.text
        for x in walk_declarations(model.source.declarations)
        if isinstance(x, Potential)
    ]
    nodes, factors = dict[int, TabularData](), dict[str, Numbers]()
    for name, values in ((str(name), values) for name, values in tables.items()):
        span, ids = Span(f"the table of {name}", "", 0, 0), model.variables.find_ids(name)
        table = read_table(values, "table", span)
        if ids is not None and not ids.ndim and model.is_node[ids]:
            nodes[int(ids)] = table
        elif factor_names.count(name) == 1:
            factors[name] = Numbers(_bind_factor(model, name, table, span), span, is_computed=True)
        elif name in factor_names or ids is not None:
            hint = "give a table that many share as data"
            raise make_model_error(f"{name} is not a single node or factor line", hint=hint)
        else:
            valid_names = [*model.variables.ids_by_name, *factor_names]
            raise make_model_error(
                f"there is no node or factor {name}", hint=suggest_name(name, valid_names)
            )
    return _replace_factor_tables(
        rewrite_declarations(model, _build_tabular_cpds(model, nodes)), factors
    )


def _bind_table(model: Model, scope: Sequence[int], table: TabularData, span: Span) -> Table:
    names = [model.variables.names[v] for v in scope]
    return arrange_table(table, names, [model.variables.get_states(v) for v in scope], span)


def _bind_factor(model: Model, name: str, table: TabularData, span: Span) -> Table:
    for declaration, environment in bind_model_statements(model) if table.labels else ():
        if isinstance(declaration, Potential) and declaration.name.text == name:
            scopes = resolve_distinct_variables(declaration.scope, environment)
            if np.ptp(model.variables.domain_ids[scopes], axis=0).any():
                hint = "give a labelled table as data"
                raise make_model_error(f"the factors {name} differ in their states", hint=hint)
            return _bind_table(model, scopes[0].tolist(), table, span)
    return table.values


def _build_tabular_cpds(model: Model, new_tables: dict[int, TabularData]) -> list[TabularCpd]:
    tables, cpds = model.gates.index_by_child(), []
    lines = (
        x for x in model.source.nodes if not new_tables.keys().isdisjoint(x.ids.ravel().tolist())
    )
    for line in lines:
        names, (cpd, *other_cpds) = model.variables.names, extract_line_cpds(line, tables)
        if other_cpds:
            name = names[
                next(node.child for node in (cpd, *other_cpds) if node.child in new_tables)
            ]
            raise make_model_error(
                f"{name} shares its line with other nodes", hint="give their tables as data"
            )
        if not isinstance(cpd, TabularCpd):
            raise make_model_error(
                f"{names[cpd.child]} has no table", hint="give its parameters as data"
            )
        span = Span(f"the table of {names[cpd.child]}", "", 0, 0)
        table = _bind_table(model, [*cpd.parents, cpd.child], new_tables[cpd.child], span)
        if table.shape not in (cpd.table.shape, (cpd.table.size,)):
            axes = ", ".join(names[v] for v in (*cpd.parents, cpd.child))
            shapes = f"{describe_shape(cpd.table.shape)}, not {describe_shape(table.shape)}"
            raise make_model_error(
                f"the table of {names[cpd.child]} is {shapes}", hint=f"its axes are {axes}"
            )
        cpds.append(
            cpd._replace(table=table.reshape(cpd.table.shape), kind="table", tie_id=cpd.child)
        )
    return cpds


def _replace_factor_tables(declarations: Any, new_tables: dict[str, Numbers]) -> list[Declaration]:
    def replace_table(declaration: Declaration) -> Declaration:
        if isinstance(declaration, For):
            return replace(declaration, body=_replace_factor_tables(declaration.body, new_tables))
        if isinstance(declaration, Potential) and declaration.name.text in new_tables:
            return replace(declaration, table=new_tables[declaration.name.text])
        return declaration

    return list(map(replace_table, declarations))
