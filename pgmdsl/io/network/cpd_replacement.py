"""Replacing the CPDs of nodes, by rewriting their statements and rebuilding the model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgmdsl.errors import Span, make_model_error
from pgmdsl.frontend.lowering.model_spec import get_model_spec
from pgmdsl.io.network.cpd_extraction import extract_line_cpds
from pgmdsl.io.network.cpd_types import (
    GaussianCpd,
    TabularCpd,
    UnsupportedCpd,
    get_family,
    make_parameter_key,
)
from pgmdsl.model.declarations import Const, Declaration, For, Node, Var
from pgmdsl.model.expressions.expression_factory import (
    DiscreteParent,
    join_operands,
    make_normal,
    make_number,
)
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.syntax_tree import (
    Expression,
    Indexed,
    Label,
    Name,
    Numbers,
    Range,
    Ranges,
    Reference,
    get_base_name,
)
from pgmdsl.model.model_definition import Model
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.variables import Variables

# Keyed by `id(line)`: its replacement, or declarations to hoist out of its loops.
Changes = Mapping[int, Node | list[Declaration]]


def replace_cpds(model: Model, cpds: Sequence[TabularCpd | GaussianCpd]) -> Model:
    """Return `model` with `cpds` replaced. Only `.pgm` comments are dropped: they may cite old
    values.
    """
    annotations = [
        annotation for annotation in model.source.annotations if annotation.kind != "comment"
    ]
    spec = get_model_spec(model)._replace(
        declarations=rewrite_declarations(model, cpds), annotations=annotations
    )
    return spec.build_model()


def rewrite_declarations(
    model: Model, cpds: Sequence[TabularCpd | GaussianCpd]
) -> list[Declaration]:
    source, cpd_by_child = model.source, {node.child: node for node in cpds}
    changed_names = {model.variables.names.locate_element(v)[0] for v in cpd_by_child}
    var_names = {get_base_name(d.name).text for d in source.declarations if isinstance(d, Var)}
    tables = model.gates.index_by_child()
    changes: dict[int, Node | list[Declaration]] = {}
    for line in source.nodes:
        node, children = line.node, line.ids.ravel().tolist()
        if (name := get_base_name(node.name)).text not in changed_names:
            continue
        # Its states may have come from its old table, or from another element of its array.
        if name.text not in var_names and (states := model.variables.get_states(children[0])):
            node = replace(node, states=[Label(state, name.span) for state in states])
        changes[id(line.node)] = node
        if not cpd_by_child.keys().isdisjoint(children):
            old_cpds = extract_line_cpds(line, tables) if len(children) > 1 else []
            nodes = [cpd_by_child.get(c.child, c) for c in old_cpds] or [cpd_by_child[children[0]]]
            new_cpds = [_require_supported(c, model.variables) for c in nodes]
            changes[id(line.node)] = _replace_table(
                node, line, old_cpds, new_cpds
            ) or _make_declarations(node, line, new_cpds)
    return [line for line, _ in _apply_changes(source.declarations, changes)]


def _require_supported(
    node: TabularCpd | GaussianCpd | UnsupportedCpd, variables: Variables
) -> TabularCpd | GaussianCpd:
    if isinstance(node, UnsupportedCpd):
        name = variables.names[node.child]
        raise make_model_error(
            f"{name} is {node.description}, so the nodes on its line cannot change without it"
        )
    return node


def _replace_table(
    node: Node,
    line: NodeLine,
    old_cpds: Sequence[TabularCpd | GaussianCpd | UnsupportedCpd],
    new_cpds: Sequence[TabularCpd | GaussianCpd],
) -> Node | None:
    """Return `node` with a new table, or None if one table cannot express `new_cpds`."""
    cpd = new_cpds[0]
    if (
        not old_cpds
        or not isinstance(cpd, TabularCpd)
        or len({(c.tie_id, make_parameter_key(c)) for c in new_cpds}) > 1
    ):
        return None
    parent_count = sum(line.evaluator.resolve_ids(parent)[0].size for parent in node.parents)
    if parent_count != len(cpd.parents) or [c.parents for c in old_cpds] != [
        c.parents for c in new_cpds
    ]:
        return None
    table = Numbers(np.array(cpd.table), node.name.span, is_computed=True)
    return replace(node, table=table, deterministic=cpd.kind == "computed")


def _make_declarations(
    node: Node, line: NodeLine, cpds: Sequence[TabularCpd | GaussianCpd]
) -> list[Declaration]:
    """Return a declaration for each node, or a loop for nodes with tied parameters."""
    scope, span = line.evaluator.scope, node.name.span
    variables, counter = scope.variables, "i"
    while scope.is_declared(counter, NO_LOOP):
        counter += "_"
    groups: dict[object, list[tuple[TabularCpd | GaussianCpd, tuple[int, ...]]]] = defaultdict(list)
    for cpd in cpds:
        ids = get_family(cpd)
        form = [(variables.names.locate_element(v)[0], variables.get_states(v)) for v in ids]
        groups[cpd.tie_id, make_parameter_key(cpd), *form].append((cpd, ids))
    lines: list[Declaration] = []
    for group in groups.values():
        template, columns = group[0][0], list(zip(*(ids for _, ids in group), strict=True))
        *parents, name = (_make_reference(ids, Name(counter, span), variables) for ids in columns)
        new_node = replace(node, name=name, parents=parents)
        if isinstance(template, TabularCpd):
            table = Numbers(np.array(template.table), span, is_computed=True)
            new_node = replace(new_node, table=table, deterministic=template.kind == "computed")
        else:
            discrete_parents = list(
                map(DiscreteParent, parents, map(variables.get_states, template.discrete_parents))
            )
            tables = template.intercepts, template.slopes, template.variances
            new_node = replace(
                new_node,
                table=make_normal(discrete_parents, parents[len(discrete_parents) :], tables, span),
            )
        counter_range = Range(make_number(0, span), make_number(len(group) - 1, span), span)
        loop = For(Ranges([(Name(counter, span), counter_range)], None), [new_node])
        lines.append(loop if group[1:] else new_node)
    return lines


def _make_reference(ids: Sequence[int], counter: Name, variables: Variables) -> Reference:
    """Return a reference to `ids[counter]`. All `ids` must belong to one array."""
    names, indices = zip(*map(variables.names.locate_element, ids), strict=True)
    name, span = Name(names[0], counter.span), counter.span
    subscripts = [_make_subscript(column, counter, span) for column in np.array(indices).T]
    return Indexed(name, subscripts, span) if subscripts else name


def _make_subscript(values: np.ndarray, counter: Name, span: Span) -> Expression:
    steps = np.diff(values)
    if not steps.any():
        return make_number(values[0], span)
    if (steps == 1).all():
        return (
            join_operands("+", [counter, make_number(values[0], span)], span)
            if values[0]
            else counter
        )
    return Indexed(make_number(values, span), [counter], span)


def _apply_changes(
    declarations: Sequence[Declaration], changes: Changes
) -> Iterator[tuple[Declaration, bool]]:
    """Yield each declaration, and whether it is hoisted out of all loops.

    A loop is split around hoisted declarations, since their order gives the order of the variables.
    """
    for line in declarations:
        if isinstance(line, For):
            body: list[Declaration] = []
            for inner, is_hoisted in _apply_changes(line.body, changes):
                if is_hoisted:
                    yield from _emit_loop(line, body)
                    yield inner, True
                    body = [item for item in body if isinstance(item, Const)]
                else:
                    body.append(inner)
            yield from _emit_loop(line, body)
        elif isinstance(change := changes.get(id(line), line), list):
            yield from ((hoisted, True) for hoisted in change)
        else:
            yield change, False


def _emit_loop(line: For, body: list[Declaration]) -> Iterator[tuple[Declaration, bool]]:
    if not all(isinstance(inner, Const) for inner in body):
        yield For(line.ranges, body), False
