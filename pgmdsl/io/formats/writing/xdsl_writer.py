"""Writer for GeNIe's XDSL."""

import re
from collections.abc import Collection
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from pgmdsl.errors import Report, format_list, make_model_error, sanitize_text
from pgmdsl.io.formats.name_aliases import Aliases, sanitize_annotation
from pgmdsl.io.formats.writing.bif_writer import XML_DECLARATION
from pgmdsl.io.formats.writing.node_positions import compute_node_positions, order_nodes
from pgmdsl.io.network import TabularCpd, model_export
from pgmdsl.io.network.noisy_export import NoisyNode, iter_noisy_nodes
from pgmdsl.model.factors import Table
from pgmdsl.model.model_definition import Model
from pgmdsl.model.weight_text import format_numbers

_ID = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_NODE_WIDTH, _NODE_HEIGHT = 110, 50

NodeContent = tuple[str, dict[str, str]]  # a node's tag, and its child elements' texts by tag


def write_xdsl(model: Model, report: Report) -> str:
    names = list(model.variables.names)
    # XDSL's noisy-max has the strongest state first. Prefer a full table to reordering states.
    gates = {n.child: n for n in iter_noisy_nodes(model) if n.is_large or not n.is_ascending}
    nodes: dict[int, TabularCpd | NoisyNode] = dict(gates)
    nodes |= {node.child: node for node in model_export.export_tables(model, "XDSL", report, gates)}
    if (has_one_state := model.variables.cardinalities < 2).any():
        message = f"{names[has_one_state.argmax()]} has one state, and XDSL needs two or more"
        raise make_model_error(message, hint=model_export.PGM_HINT)
    if reversed_ids := {v for v, gate in gates.items() if gate.is_ascending}:
        reversed_names = format_list(names[v] for v in sorted(reversed_ids))
        report.add_note(
            "XDSL lists a noisy node's strongest state first, so it reverses those of "
            f"{reversed_names}"
        )
    aliases = Aliases(model.variables, "XDSL", _ID.fullmatch, _ID.fullmatch, report)
    parents = [nodes[v].parents for v in range(len(names))]
    if (order := order_nodes(parents)) != sorted(order):
        report.add_note("XDSL lists parents before children, so the variables are in another order")

    lines = [XML_DECLARATION, *aliases.format_comments("<!-- {} -->")]
    lines += [
        '<smile version="1.0" id="model" numsamples="10000" discsamples="10000">',
        "  <nodes>",
    ]
    for v in order:
        node, states = nodes[v], aliases.states[v][:: -1 if v in reversed_ids else 1]
        tag, content = (
            _format_tabular_node(node, states, reversed_ids)
            if isinstance(node, TabularCpd)
            else _format_noisy_node(node, reversed_ids)
        )
        content = {"parents": " ".join(aliases.names[p] for p in node.parents)} | content
        lines.append(f'    <{tag} id="{aliases.names[v]}">')
        lines += (f'      <state id="{state}" />' for state in states)
        lines += (f"      <{key}>{text}</{key}>" for key, text in content.items() if text)
        lines.append(f"    </{tag}>")
    annotations = model_export.index_annotations(model)

    def list_comment(variable: str | None, indent: str) -> list[str]:
        text = escape(sanitize_annotation(annotations.get_description(variable)))
        return [f"{indent}<comment>{text}</comment>"] if text else []

    title = quoteattr(sanitize_text(annotations.get_label(None)) or "model")
    lines += [
        "  </nodes>",
        "  <extensions>",
        f'    <genie version="1.0" app="pgmdsl" name={title}>',
    ]
    lines += list_comment(None, "      ")
    for name, alias, (x, y) in zip(
        names, aliases.names, compute_node_positions(parents, model), strict=True
    ):
        lines += [
            f'      <node id="{alias}">',
            f"        <name>{escape(sanitize_text(annotations.get_label(name) or name))}</name>",
            '        <interior color="e5f6f7" />',
            '        <outline color="000080" />',
            '        <font color="000000" name="Arial" size="8" />',
            f"        <position>{x} {y} {x + _NODE_WIDTH} {y + _NODE_HEIGHT}</position>",
            *list_comment(name, "        "),
            "      </node>",
        ]
    return "\n".join([*lines, "    </genie>", "  </extensions>", "</smile>", ""])


def _format_tabular_node(
    node: TabularCpd, states: list[str], reversed_ids: Collection[int]
) -> NodeContent:
    table = np.flip(node.table, tuple(i for i, v in enumerate(node.parents) if v in reversed_ids))
    if node.kind == "computed" and (table.max(axis=-1) == 1).all():
        results = " ".join(states[k] for k in np.ravel(table.argmax(axis=-1)).tolist())
        return "deterministic", {"resultingstates": results}
    return "cpt", {"probabilities": " ".join(format_numbers(table))}


def _format_noisy_node(node: NoisyNode, reversed_ids: Collection[int]) -> NodeContent:
    """Format a noisy-max node. Each parent's last column must be a state with no effect."""
    strengths: list[int] = []
    columns: list[Table] = []
    for v, effects in zip(node.parents, node.effects, strict=True):
        effects = effects[::-1] if v in reversed_ids else effects
        order = np.argsort(~effects[:, 1:].any(axis=1), kind="stable")
        strengths += order.tolist()
        columns.append(effects[order])
    parameters = model_export.round_table(np.vstack([*columns, node.leak])[:, ::-1])
    return "noisymax", {
        "strengths": " ".join(map(str, strengths)),
        "parameters": " ".join(format_numbers(parameters)),
    }
