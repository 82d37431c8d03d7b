"""GeNIe's XDSL. Ids name the nodes and states; display names become annotations."""

import math
from collections.abc import Mapping

import numpy as np

from pgmdsl.errors import Report, format_count, make_model_error
from pgmdsl.io.formats.network_assembler import (
    NetworkAssembler,
    get_declared_states,
    make_unsupported_node_error,
    require_distinct_parents,
)
from pgmdsl.io.formats.pyagrum_order import is_reversed_xdsl
from pgmdsl.io.formats.xdsl_noisy_max import read_noisy_max
from pgmdsl.io.formats.xml_tree import Element
from pgmdsl.model.declarations import Declaration, DeterministicExpression, Node
from pgmdsl.model.expressions.syntax_tree import Name, Numbers
from pgmdsl.model.gate_circuits import to_one_hot
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.model_limits import MAX_ENTRIES
from pgmdsl.model.variables import States, find_state

_NODE_KINDS = ("cpt", "deterministic", "noisymax")
_MAIN_ELEMENTS = ("smile", "node", *_NODE_KINDS)
_TEXT_ELEMENTS = ("name", "comment", "caption", "property", "arccomment", "question", "fix", "link")


def read_xdsl(root: Element, report: Report) -> list[Declaration | Annotation]:
    if root.kind != "smile":
        raise make_model_error(f"an XDSL file starts with <smile>, not <{root.tag}>", root.span)
    assembler, valid_nodes = NetworkAssembler(report, "table", "<probabilities>"), []
    temporal_nodes = {
        _parse_id(node).text: node
        for slices in root.find_children("dynamic")
        for node in slices.children
    }
    for node in root.require_child("nodes").children:
        with report:
            assembler.declare_variable(name := _parse_id(node))
            assembler.register_table(name)
            if temporal_nodes.pop(name.text, None) or "dynamic" in node.attributes:
                raise make_unsupported_node_error(name, "dynamic")
            if node.kind not in _NODE_KINDS:
                raise make_unsupported_node_error(name, node.kind)
            assembler.domains[name.text] = [
                _parse_id(state) for state in node.find_children("state")
            ]
            valid_nodes.append((name, node))
    for node in temporal_nodes.values():
        raise make_unsupported_node_error(_parse_id(node), "dynamic")
    for name, node in valid_nodes:
        with report:
            assembler.nodes[name.text] = _build_node(name, node, root, assembler, report)
    _read_annotations(root, assembler)
    return assembler.build_declarations()


def _read_annotations(root: Element, assembler: NetworkAssembler) -> None:
    """Collect labels, positions and text. Text outside any node describes the network."""
    for comment in root.comments:
        assembler.add_annotation("description", None, comment)
    stack: list[tuple[Element, str | None]] = [(root, None)]
    while stack:
        element, variable = stack.pop()
        if element.kind in ("node", *_NODE_KINDS) and element.attributes.get("id"):
            variable = _parse_id(element).text
        element_id = "" if element.kind in _MAIN_ELEMENTS else element.attributes.get("id", "")
        if element.kind == "genie" and element.attributes.get("name") != "model":
            assembler.add_annotation("label", None, element.attributes.get("name", ""))
        for child in element.children:
            if child.kind == "name" and element.kind == "node":
                assembler.add_annotation("label", variable, child.text)
            elif child.kind == "position" and element.kind == "node" and variable is not None:
                assembler.annotate_position(variable, child.text)
            elif child.kind in _TEXT_ELEMENTS and (
                text := child.text.strip() or child.attributes.get("name", "")
            ):
                prefix = element_id or child.attributes.get("id") or child.attributes.get("parent")
                assembler.add_annotation(
                    "description", variable, f"{prefix}: {text}" if prefix else text
                )
            elif child.kind == "state" and (label := child.attributes.get("label")):
                assembler.add_annotation(
                    "description", variable, f"{child.attributes.get('id')}: {label}"
                )
        stack += ((child, variable) for child in reversed(element.children) if child.children)


def _parse_id(element: Element) -> Name:
    if "id" not in element.attributes:
        raise make_model_error(f"this <{element.tag}> has no id", element.span)
    return element.parse_name(element.attributes["id"])


def _build_node(
    name: Name, node: Element, root: Element, assembler: NetworkAssembler, report: Report
) -> Node:
    parents_element = node.find_child("parents")
    parents = (
        [parents_element.parse_name(token) for token in parents_element.text.split()]
        if parents_element
        else []
    )
    if node.kind == "cpt":
        table = node.require_child("probabilities").parse_numbers()
        is_reversed = len(parents) > 1 and is_reversed_xdsl(root.comments, table.span)
        return Node(name, None, parents[::-1] if is_reversed else parents, table)
    require_distinct_parents(parents)
    states = {
        variable.text: get_declared_states(variable, assembler) for variable in (*parents, name)
    }
    if node.kind == "noisymax":
        return Node(name, None, parents, read_noisy_max(name, parents, states, node, report))
    results = node.require_child("resultingstates")
    table = _build_deterministic_table(name, parents, states, results)
    if not parents:
        return Node(name, None, parents, DeterministicExpression(results.parse_name()))
    return Node(name, None, parents, table, deterministic=True)


def _build_deterministic_table(
    name: Name, parents: list[Name], states: Mapping[str, States], results: Element
) -> Numbers:
    child_states, labels = states[name.text], results.text.split()
    if len(labels) != (row_count := math.prod(len(states[parent.text]) for parent in parents)):
        message = (
            f"{name.text} has {format_count(len(labels), 'resulting state')}; expected "
            f"{row_count:,}"
        )
        raise make_model_error(
            message, results.span, "it needs one for each combination of parent states"
        )
    if row_count * len(child_states) > MAX_ENTRIES:
        message = f"the table of {name.text} is too large: the limit is {MAX_ENTRIES:,} entries"
        raise make_model_error(message, results.span)
    state_indices = {
        w: find_state(name.text, child_states, *results.parse_name(w))
        for w in dict.fromkeys(labels)
    }
    table = to_one_hot(np.array([state_indices[label] for label in labels]), len(child_states))
    return Numbers(table.ravel(), results.span, is_computed=True)
