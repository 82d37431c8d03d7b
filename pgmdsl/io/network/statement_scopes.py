"""The scope of each statement, with hidden variables and slots resolved to model variables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from pgmdsl.distributions.tables.table_statements import resolve_distinct_variables
from pgmdsl.frontend.lowering.constant_declarations import bind_model_statements
from pgmdsl.io.network.cpd_extraction import extract_line_cpds
from pgmdsl.io.network.cpd_types import UnsupportedCpd, get_family
from pgmdsl.model.continuous.density import NO_NODE
from pgmdsl.model.continuous.stages import list_slot_edges
from pgmdsl.model.declarations import Potential
from pgmdsl.model.factors import Mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.topological_sort import list_edges
from pgmdsl.model.variables import Ids

Scope = tuple[int, ...]


def iter_families(model: Model, mask: Mask) -> Iterator[Scope]:
    """Yield each node's family, child last, if it has a variable in `mask`."""
    tables, edges = model.gates.index_by_child(), [list_edges(model.circuit.nodes)]
    if model.density:
        edges.append(list_slot_edges(model.density.sums + model.density.terms))
    inputs = [_index_inputs(graph) for graph in edges]
    for line in model.source.nodes:
        for node in extract_line_cpds(line, tables):
            # it lists all the line's parents
            if isinstance(node, UnsupportedCpd) and line.ids[0].size > 1:
                read_ids = {
                    v
                    for graph in inputs
                    for v in _resolve_variables(graph[node.child], graph, len(mask))
                }
                node = node._replace(parents=tuple(v for v in node.parents if v in read_ids))
            if mask[list(family := get_family(node))].any():
                yield family


def iter_factor_scopes(model: Model, mask: Mask) -> Iterator[tuple[str, Scope]]:
    """Yield (name, scope) of each factor with a variable in `mask`. An unnamed one has ""."""
    for line, evaluator in bind_model_statements(model):
        if isinstance(line, Potential):
            name = line.name.text if line.is_named else ""
            scopes = resolve_distinct_variables(line.scope, evaluator)
            yield from ((name, tuple(s)) for s in scopes[mask[scopes].any(axis=1)].tolist())


def iter_energy_scopes(model: Model, mask: Mask) -> Iterator[Scope]:
    """Yield the scope of each energy term with a variable in `mask`, possibly with duplicates."""
    table_scopes = [group.scopes for group in model.log_factors]
    yield from _resolve_scopes(table_scopes, list_edges(model.circuit.nodes), mask)
    if model.density:
        term_scopes = [stage.slots[stage.outputs == NO_NODE] for stage in model.density.terms]
        yield from _resolve_scopes(term_scopes, list_slot_edges(model.density.sums), mask)


def _resolve_scopes(groups: list[Ids], edges: Ids, mask: Mask) -> Iterator[Scope]:
    variable_count, inputs = len(mask), _index_inputs(edges[edges[:, 1] >= len(mask)])
    for scopes in groups:
        is_candidate = np.append(mask, True)[np.minimum(scopes, variable_count)].any(axis=1)
        resolved = (
            _resolve_variables(scope.tolist(), inputs, variable_count)
            for scope in scopes[is_candidate]
        )
        yield from (tuple(ids) for ids in resolved if mask[ids].any())


def _index_inputs(edges: Ids) -> defaultdict[int, list[int]]:
    inputs = defaultdict(list)
    for source, output in edges.tolist():
        inputs[output].append(source)
    return inputs


def _resolve_variables(
    ids: list[int], inputs: Mapping[int, list[int]], variable_count: int
) -> list[int]:
    """Replace each id >= `variable_count` by the variables that it is computed from."""
    visited, stack = set(), ids.copy()
    while stack:
        if (v := stack.pop()) not in visited:
            visited.add(v)
            stack += inputs.get(v, ()) if v >= variable_count else ()
    return sorted(v for v in visited if v < variable_count)
