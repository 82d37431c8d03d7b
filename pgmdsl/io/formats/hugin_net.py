"""Hugin's NET language, as written by Hugin, SamIam, GeNIe, bnlearn and aGrUM."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pgmdsl.distributions.tables.table_checks import ROW_TOLERANCE
from pgmdsl.errors import Report, Span, format_count, make_model_error
from pgmdsl.io.formats.comment_scanning import blank_out_comments, iter_line_comments
from pgmdsl.io.formats.hugin_normals import NAME_PATTERN, read_gaussian_node
from pgmdsl.io.formats.name_aliases import parse_aliases
from pgmdsl.io.formats.network_assembler import (
    NetworkAssembler,
    get_declared_states,
    make_unsupported_node_error,
)
from pgmdsl.model.declarations import Declaration, Node
from pgmdsl.model.expressions.expression_factory import make_uniform_table
from pgmdsl.model.expressions.syntax_tree import Call, Label, Name, Numbers
from pgmdsl.model.factors import Table
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.weight_text import read_weights

# Hugin has no escapes, so a string may end in a backslash; other writers escape a quote.
_STRING = r'"(?:[^"\\]++|\\"(?!\)?;\s*+(?:\}|%|\w+\s*=))|\\)*+"'
_COMMENT = re.compile(rf"{_STRING}|(%[^\n]*)|\".*", re.DOTALL)  # last case: an unclosed quote
_BARE_LIST = r'\([^()"{}=]*+\)'  # aGrUM's lists may contain a semicolon: ([0;1[ [1;2])
_VALUE = rf'{_BARE_LIST}|(?:[^";{{}}=]++|{_STRING}|(?<=[=!<>])=|=(?==))*+'
_ATTRIBUTE = re.compile(rf"\s*+({NAME_PATTERN})\s*+=\s*+({_VALUE})\s*+;")
_HEADER = re.compile(
    r"\s*+(?:(?P<net>net)|potential\s*+\((?P<scope>[^(){};]*+)\)"
    r"|(?:(?P<prefix>discrete|continuous)\s++)?(?P<kind>node|decision|utility|function)"
    rf"\s++(?P<name>{NAME_PATTERN}))\s*+\{{"
)
_CLASS = re.compile(rf"\s*+class\s++{NAME_PATTERN}\s*+\{{")
_OBJECT = re.compile(rf"\s*+(instance|temporal)\s++(?:(?:\w+\s++)?node\s++)?({NAME_PATTERN})")
_TEXT_KEYS, _STATE_KEY_PREFIX = ("label", "HR_Desc"), "HR_State_"
_BLOCK_END, _TOKEN = re.compile(r"\s*+\}"), re.compile(r"\S+")
_LABEL = re.compile(rf'{_STRING}|[^\s(),"]+|".*', re.DOTALL)


def read_net(file: Span, report: Report) -> list[Declaration | Annotation]:
    reader = _NetReader(file, report)
    potentials, assembler = [], reader.assembler
    for _, comment in iter_line_comments(file, _COMMENT) if "%" in file.text else ():
        assembler.add_annotation("description", None, comment)
    for header, attributes in reader.iter_blocks():
        if header["net"]:
            reader.read_annotations(None, attributes)
        if header["scope"] is not None:
            potentials.append((header, attributes))
        if not header["name"]:
            continue
        with report:
            assembler.declare_variable(name := reader.parse_name(*header.span("name")))
            if header["kind"] != "node":
                raise make_unsupported_node_error(name, header["kind"])
            reader.read_annotations(name.text, attributes)
            real = Call(Name("real", name.span), (), (), name.span)
            is_continuous = header["prefix"] == "continuous"
            assembler.domains[name.text] = (
                real if is_continuous else reader.parse_states(name, attributes)
            )
    for header, attributes in potentials:
        with report:
            child, parents = reader.parse_scope(reader.file.with_range(*header.span("scope")))
            if assembler.register_table(child):
                assembler.nodes[child.text] = reader.build_node(child, parents, attributes)
    return assembler.build_declarations()


class _NetReader:
    def __init__(self, file: Span, report: Report) -> None:
        self.aliases, self.report = parse_aliases(file.text), report
        self.file = blank_out_comments(file, _COMMENT)
        self.text = self.file.text
        # A table's brackets only repeat its shape, and some writers omit them.
        self.unbracketed = self.file._replace(text=self.text.replace("(", " ").replace(")", " "))
        self.assembler = NetworkAssembler(
            report, "potential", "potential ( NAME | PARENTS ) { data = ...; }"
        )

    def iter_blocks(self) -> Iterator[tuple[re.Match[str], dict[str, Span]]]:
        """Yield each block's header and attributes. A class is read as the network inside it."""
        text, class_header = self.text, _CLASS.match(self.text)
        position = class_header.end() if class_header else 0
        while True:
            if class_header:
                attributes, position = self._parse_attributes(position)
                self.read_annotations(None, attributes)
            if not (header := _HEADER.match(text, position)):
                break
            attributes, position = self._parse_attributes(header.end())
            position = self._parse_block_end(position, header, "NAME = VALUE; or }")
            yield header, attributes
        if object_match := _OBJECT.match(text, position):
            kind = "instance" if object_match[1] == "instance" else "dynamic"
            raise make_unsupported_node_error(self.parse_name(*object_match.span(2)), kind)
        if class_header:
            position = self._parse_block_end(position, class_header, "node, potential or }")
        if token := _TOKEN.search(text, position):
            message = "expected a block: net {, node NAME { or potential ( NAMES ) {"
            message = "a file can hold only one class" if class_header else message
            raise make_model_error(message, self.file.with_range(*token.span()))

    def _parse_attributes(self, position: int) -> tuple[dict[str, Span], int]:
        attributes: dict[str, Span] = {}
        while attribute := _ATTRIBUTE.match(self.text, position):
            if attribute[1] in ("data", "states") and attribute[1] in attributes:
                message = f"this block already has its {attribute[1]}"
                raise make_model_error(message, self.file.with_range(*attribute.span(1)))
            attributes[attribute[1]] = self.file.with_range(*attribute.span(2))
            position = attribute.end()
        return attributes, position

    def _parse_block_end(self, position: int, header: re.Match[str], expected: str) -> int:
        if end := _BLOCK_END.match(self.text, position):
            return end.end()
        if (token := _TOKEN.search(self.text, position)) and self.text.find("}", position) >= 0:
            hint = "look for a missing semicolon or quote"
            raise make_model_error(
                f"expected {expected}", self.file.with_range(*token.span()), hint
            )
        start = header.end() - len(header[0].lstrip())
        raise make_model_error(
            "the file ends inside this block", self.file.with_range(start, header.end())
        )

    def parse_name(self, start: int, end: int) -> Name:
        token = self.text[start:end]
        token = token[1:-1].replace('\\"', '"') if token.startswith('"') else token
        return Label(self.aliases.get(token, token), self.file.with_range(start, end))

    def _parse_labels(self, span: Span | None) -> list[Name]:
        tokens = _LABEL.finditer(self.text, span.start, span.end) if span else ()
        return [self.parse_name(*token.span()) for token in tokens]

    def read_annotations(self, variable: str | None, attributes: dict[str, Span]) -> None:
        for key, span in attributes.items():
            text = (
                " ".join(label.text for label in self._parse_labels(span))
                if key in _TEXT_KEYS or key.startswith(_STATE_KEY_PREFIX)
                else ""
            )
            self.assembler.add_annotation(
                "label" if key == "label" else "description", variable, text.replace("\\n", "\n")
            )
            if key == "position" and variable is not None:
                self.assembler.annotate_position(variable, self.text[span.start : span.end])

    def parse_states(self, name: Name, attributes: dict[str, Span]) -> list[Name]:
        """Return the states. One with an empty label is named by its value, interval or index."""
        states, subtype, values = (
            self._parse_labels(attributes.get(key)) for key in ("states", "subtype", "state_values")
        )
        default_labels = [value.text for value in values]
        match subtype[0].text if subtype else None:
            case "boolean":
                default_labels = ["false", "true"]
            case "interval":
                default_labels = [f"{low} - {high}" for low, high in pairwise(default_labels)]
        if not (states := states or [Name("", name.span)] * len(default_labels)):
            raise make_model_error(
                f"{name.text} has no states", name.span, 'expected: states = ("no" "yes");'
            )
        return [
            state
            if state.text
            else Label(default_labels[k] if k < len(default_labels) else str(k), state.span)
            for k, state in enumerate(states)
        ]

    def parse_scope(self, span: Span) -> tuple[Name, list[Name]]:
        bar = self.text.find("|", span.start, span.end)
        children = self._parse_labels(span.with_range(span.start, span.end if bar < 0 else bar))
        if len(children) != 1:
            hint = "expected: potential ( CHILD | PARENTS )"
            raise make_model_error("a potential must be for exactly one node", span, hint)
        return children[0], self._parse_labels(
            None if bar < 0 else span.with_range(bar + 1, span.end)
        )

    def build_node(self, child: Name, parents: list[Name], attributes: dict[str, Span]) -> Node:
        expressions = attributes.get("model_data")
        if any(token.text for token in self._parse_labels(expressions)):
            raise make_unsupported_node_error(
                child._replace(span=expressions or child.span), "equation"
            )
        data, state_count = attributes.get("data"), len(get_declared_states(child, self.assembler))
        if not state_count:
            return read_gaussian_node(child, parents, data, self.assembler, self.parse_name)
        values = (
            read_weights(self.unbracketed.with_range(data.start, data.end)) if data else np.zeros(0)
        )
        entry_count = state_count * math.prod(
            len(get_declared_states(parent, self.assembler)) for parent in parents
        )
        # Hugin fills a new table with ones, and rescales it when it is used.
        rows = (
            values.reshape(-1, state_count)
            if state_count > 1 and len(values) == entry_count
            else np.zeros((1, 1))
        )
        if data and not (is_all_ones := (rows == 1).all(axis=1)).all():
            if is_all_ones.any():
                rows[is_all_ones] /= state_count
                row_count_text = format_count(int(is_all_ones.sum()), "row")
                self.report.add_note(
                    f"{row_count_text} of {child.text} had all ones, taken as uniform", data
                )
            _normalise_counts(rows)
            return Node(child, None, parents, Numbers(values, data))
        self.report.add_note(
            f"the table of {child.text} was never filled in, so it is uniform", child.span
        )
        return Node(child, None, parents, make_uniform_table(parents, state_count, child.span))


def _normalise_counts(rows: Table) -> None:
    """Normalise rows of counts in place, as Hugin does. Rows that could be probabilities are left
    for the usual validation.
    """
    largest = rows.max(axis=1)
    is_counts = (largest > 1 + ROW_TOLERANCE) | ((largest == 1) & (rows % 1 == 0).all(axis=1))
    with np.errstate(over="ignore"):
        rows[is_counts] /= rows[is_counts].sum(axis=1, keepdims=True)
