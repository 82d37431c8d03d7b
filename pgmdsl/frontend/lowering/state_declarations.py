"""Assigns explicitly listed states to variables, and detects duplicate declarations."""

from collections.abc import Sequence

import numpy as np

from pgmdsl.errors import Report
from pgmdsl.frontend.lowering.constant_declarations import BoundStatement
from pgmdsl.frontend.lowering.variable_supports import assign_bounds
from pgmdsl.model.declarations import LabelledTable, Node, Var
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import check_size
from pgmdsl.model.expressions.syntax_tree import Call, Reference, get_base_name
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.variable_domains import DomainRegistry, evaluate_state_list
from pgmdsl.model.variables import UNDECLARED_ID, UNKNOWN_DOMAIN, Ids


def declare_states(
    lines: Sequence[BoundStatement], domains: DomainRegistry, report: Report
) -> list[NodeLine]:
    """Assign the listed states and return the node statements. A `var` may list those of a
    `node`.
    """
    nodes, registries = [], {kind: _DeclarationRegistry(lines) for kind in ("node", "states")}
    for line_index, (line, evaluator) in enumerate(lines):
        if not isinstance(line, Var | Node):
            continue
        name, invalid_names = get_base_name(line.name), evaluator.scope.invalid_names
        with report:
            ids = evaluator.resolve_ids(name if isinstance(line, Var) else line.name)
            if evaluator.loop.size > len(ids):
                ids = broadcast_to_loop(ids, line.name, evaluator)
            if not ids.size:
                continue
            if isinstance(line, Node):
                registries["node"].register_ids(ids, line_index, line, evaluator)
            if line.states is not None:
                registries["states"].register_ids(ids, line_index, line, evaluator)
            nodes += [NodeLine(line, ids, evaluator)] if isinstance(line, Node) else []
            if isinstance(line.states, Call):
                assign_bounds(ids, line.states, evaluator)
            elif line.states is not None:
                was_valid = name.text not in invalid_names
                invalid_names.add(name.text)  # until its states are validated
                domains.assign_states(ids, evaluate_state_list(line.name, line.states, evaluator))
                invalid_names -= {name.text} if was_valid else set()
    _share_states(nodes, domains)
    return nodes


def broadcast_to_loop(ids: Ids, reference: Reference, evaluator: Evaluator) -> Ids:
    with evaluator.locate_errors(reference.span):
        check_size(shape := (evaluator.loop.size, *ids.shape[1:]))
    return np.broadcast_to(ids, shape)


def _share_states(nodes: list[NodeLine], domains: DomainRegistry) -> None:
    """If all the elements of an array that list states list the same, assign them to the other
    elements.
    """
    domains_by_name: dict[str, list[int]] = {}
    for node, ids, evaluator in nodes:
        name, variables = get_base_name(node.name).text, evaluator.scope.variables
        if (
            node.states is None
            and variables.ids_by_name[name].ndim
            and not variables.are_real(ids)
            and not isinstance(node.table, LabelledTable)
        ):
            if name not in domains_by_name:
                elements = variables.ids_by_name[name]
                domains_by_name[name] = [
                    k
                    for k in variables.list_domain_ids(elements[elements != UNDECLARED_ID])
                    if k != UNKNOWN_DOMAIN
                ]
            if len(domains_by_name[name]) == 1:
                domains.assign_states(
                    domains.find_unassigned(ids), variables.domains[domains_by_name[name][0]]
                )


class _DeclarationRegistry:
    """The index of the statement that declared each variable."""

    def __init__(self, lines: Sequence[BoundStatement]) -> None:
        self._lines = lines
        self._line_indices = np.full(len(lines[0][1].scope.variables) if lines else 0, -1, np.int32)

    def register_ids(
        self, ids: Ids, line_index: int, line: Var | Node, evaluator: Evaluator
    ) -> None:
        if ids.size == 1 and self._line_indices[v := ids.item()] < 0:
            self._line_indices[v] = line_index
            return
        flat_ids = ids.ravel()
        previous_indices = self._line_indices[flat_ids]
        if isinstance(line, Node) and len(flat_ids) > 1:  # a loop may declare an element twice
            is_repeated = np.ones(len(flat_ids), bool)
            is_repeated[np.unique(flat_ids, return_index=True)[1]] = False
            previous_indices[is_repeated & (previous_indices < 0)] = line_index
        if previous_indices.max() >= 0:
            index = int((previous_indices >= 0).argmax())
            previous_line = self._lines[previous_indices[index]][0]
            assert isinstance(previous_line, Var | Node)
            name = evaluator.scope.variables.names[flat_ids[index]]
            message = f"{name} is already declared on line {previous_line.name.span.line}"
            raise evaluator.loop.make_error(message, line.name.span, index // ids[0].size)
        self._line_indices[flat_ids] = line_index
