"""Rules for which earlier lines a new declaration replaces."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from pgmdsl.cli.repl.declaration_editing import NamedDeclaration, select_used_data, transform_lines
from pgmdsl.cli.repl.entry_splitting import SOURCE
from pgmdsl.distributions.tables.table_statements import resolve_distinct_variables
from pgmdsl.errors import Report, format_list, make_model_error
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.frontend.lowering.model_building import declare_scope
from pgmdsl.frontend.lowering.variable_supports import declares_continuous
from pgmdsl.io.pgm.factor_writer import quote_if_needed
from pgmdsl.io.pgm.unparser import Unparser
from pgmdsl.model.declarations import (
    Const,
    Declaration,
    DeterministicExpression,
    DistributionCall,
    LabelledTable,
    Likelihood,
    Node,
    Potential,
    StateList,
    Var,
)
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.syntax_tree import Call, Indexed, Label, Name, Numbers, get_base_name
from pgmdsl.model.model_source import Data
from pgmdsl.model.variables import States, Variables


def apply_redefinitions(
    old_lines: Sequence[Declaration], new_lines: Sequence[Declaration], data: Data, is_script: bool
) -> tuple[list[Declaration], list[str]]:
    """Return the merged lines, and the names that `new_lines` redefined."""
    # Replace by name first, since those lines determine the elements that the others cover.
    lines, names = _replace_by_name(old_lines, new_lines)
    lines, array_names = _replace_by_elements(
        lines, set(map(id, walk_declarations(old_lines))), data, is_script
    )
    return lines, names + array_names


def _replace_by_elements(
    lines: list[Declaration], old_ids: set[int], data: Data, is_script: bool
) -> tuple[list[Declaration], list[str]]:
    """Let each line whose `id()` is not in `old_ids` replace every earlier line that it covers.

    New likelihoods and factors multiply each other, as in a file.
    """
    ids_by_name, names = defaultdict(list), list[str]()
    for line in walk_declarations(lines):
        if isinstance(line, NamedDeclaration) and _has_elements(line):
            ids_by_name[type(line), get_base_name(line.name).text].append(id(line))
    conflicting_ids = {
        i for ids in ids_by_name.values() if ids[1:] and ids[-1] not in old_ids for i in ids
    }
    if not conflicting_ids:
        return lines, names
    scoped_lines = declare_scope(lines, select_used_data(lines, data), report := Report())[1]
    report.raise_errors()
    edits: dict[int, Declaration | None] = {}
    lines_by_key: dict[Hashable, list[tuple[NamedDeclaration, set[Hashable]]]] = defaultdict(list)
    for line, evaluator in (x for x in scoped_lines if id(x[0]) in conflicting_ids):
        assert isinstance(line, NamedDeclaration)
        keys, is_new = _collect_element_keys(line, evaluator), id(line) not in old_ids
        for earlier_line, earlier_keys in {
            id(x[0]): x for key in keys for x in lines_by_key[key] * is_new
        }.values():
            if not isinstance(line, Node) and id(earlier_line) not in old_ids:
                continue
            if not isinstance(line, Node) and is_script and earlier_line.name.span.source == SOURCE:
                message = (
                    f"this could replace line {earlier_line.name.span.line}, or multiply it as in "
                    "a file"
                )
                hint = "to replace, retract or drop it first; to multiply, put no command between"
                raise make_model_error(message, line.name.span, hint)
            if not earlier_keys <= keys:
                hint = "declare all that it does; or find it with list, and drop that line"
                raise make_model_error(
                    "this repeats only part of an earlier line", line.name.span, hint
                )
            if isinstance(line, Node):
                edits[id(line)] = _inherit_states(
                    line, _get_declared_states(edits.get(id(earlier_line), earlier_line))
                )
            edits[id(earlier_line)] = None
            names.append(get_base_name(line.name).text)
        for key in keys:
            lines_by_key[key] = [*lines_by_key[key] * (not is_new), (line, keys)]
    return list(transform_lines(lines, lambda line: edits.get(id(line), line))), names


def _replace_by_name(
    old_lines: Sequence[Declaration], new_lines: Sequence[Declaration]
) -> tuple[list[Declaration], list[str]]:
    """Replace lines of the same kind and name. A new line takes the position of the old one."""

    def get_key(line: Declaration, index: int) -> object:
        if isinstance(line, Var | Const) or (isinstance(line, Node) and not _has_elements(line)):
            return type(line), get_base_name(line.name).text
        return index

    lines, names = {get_key(line, i): line for i, line in enumerate(old_lines)}, []
    for i, line in enumerate(new_lines, len(old_lines)):
        if (key := get_key(line, i)) in lines:
            assert isinstance(line, NamedDeclaration)
            names.append(name := get_base_name(line.name).text)
            if isinstance(line, Node):
                states = _get_declared_states(lines.get((Var, name))) or _get_declared_states(
                    lines[key]
                )
                line = _inherit_states(line, states)
                if (var_line := lines.get((Var, name))) and _is_superseded(var_line, line):
                    del lines[Var, name]
        lines[key] = line
    return list(lines.values()), names


def _is_superseded(var_line: Declaration, node: Node) -> bool:
    """Return whether the redeclared `node` makes `var_line` obsolete."""
    assert isinstance(var_line, Var)
    if isinstance(var_line.name, Indexed):
        return False
    return bool(_get_declared_states(node)) or declares_continuous(node) != isinstance(
        var_line.states, Call
    )


def _has_elements(line: Declaration) -> bool:
    if isinstance(line, Potential):
        return line.is_named
    return isinstance(line, Likelihood) or (
        isinstance(line, Node) and isinstance(line.name, Indexed)
    )


def _collect_element_keys(line: NamedDeclaration, evaluator: Evaluator) -> set[Hashable]:
    if isinstance(line, Potential):
        return {
            (line.name.text, *sorted(scope))
            for scope in resolve_distinct_variables(line.scope, evaluator).tolist()
        }
    return {(type(line), v) for v in evaluator.resolve_declared_ids(line.name).ravel().tolist()}


def require_same_state_order(
    lines: Sequence[Declaration], old_variables: Variables, new_variables: Variables
) -> None:
    """Raise if a state's index changed, which would silently alter a positional table in
    `lines`.
    """
    for line in walk_declarations(lines):
        if isinstance(line, Node | Potential | Likelihood) and not isinstance(
            line.table, LabelledTable | DistributionCall | DeterministicExpression
        ):
            references = (
                line.parents if isinstance(line, Node) else getattr(line, "scope", [line.name])
            )
            for name in (get_base_name(reference) for reference in references):
                old_states, new_states = (
                    _get_state_labels(name.text, variables)
                    for variables in (old_variables, new_variables)
                )
                if any(
                    x != y and x in new_states for x, y in zip(old_states, new_states, strict=False)
                ):
                    message = (
                        f"this table takes the states of {name.text} in the order "
                        f"{format_list(old_states)}"
                    )
                    raise make_model_error(
                        message, name.span, "keep that order, or declare this line again too"
                    )


def _get_state_labels(name: str, variables: Variables) -> States:
    ids = variables.ids_by_name.get(name)
    return () if ids is None or not ids.size else variables.get_states(int(ids.max()))


def _get_declared_states(line: Declaration | None) -> StateList | None:
    if isinstance(line, Node) and not line.states and isinstance(line.table, LabelledTable):
        return [Label(*column) for column in line.table.columns or ()] or None
    return (
        line.states if isinstance(line, Var | Node) and not isinstance(line.states, Call) else None
    )


def _inherit_states(node: Node, old_states: StateList | None) -> Node:
    """Give `node` the `old_states` in their order, which other tables rely on, unless it names
    different states.
    """
    if node.states or not old_states or declares_continuous(node):
        return node
    header = {
        quote_if_needed(x.text) for x in _get_declared_states(node) or () if isinstance(x, Name)
    }
    labels = {Unparser((), ()).format_label(x) for x in old_states}
    # ranges are compared when the model is built
    has_ranges = not all(isinstance(x, Name | Numbers) for x in old_states)
    return (
        replace(node, states=old_states) if not header or header == labels or has_ranges else node
    )
