"""Writers for BIF, in bnlearn's dialect, and XMLBIF 0.3."""

import re
from itertools import product
from xml.sax.saxutils import escape

from pgmdsl.errors import Report
from pgmdsl.io.formats.name_aliases import Aliases, sanitize_annotation
from pgmdsl.io.network import model_export
from pgmdsl.model.model_annotations import Annotations
from pgmdsl.model.model_definition import Model
from pgmdsl.model.weight_text import format_number_rows

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'

_KEYWORD = r"(?!(?i:network|variable|probability|property|type|discrete|table|default)\Z)"
_BIF_NAME = re.compile(rf"{_KEYWORD}[A-Za-z_][A-Za-z0-9_.]*")
_BIF_STATE = re.compile(rf"{_KEYWORD}(?!.*//)[A-Za-z0-9_.<>=+/-]+")


def write_bif(model: Model, report: Report) -> str:
    nodes = model_export.export_tables(model, "BIF", report)
    aliases = Aliases(model.variables, "BIF", _BIF_NAME.fullmatch, _BIF_STATE.fullmatch, report)
    names, annotations = aliases.names, model_export.index_annotations(model)

    def list_comments(variable: str | None) -> list[str]:
        return [f"// {sanitize_annotation(line)}" for line in annotations.list_lines(variable)]

    lines = [*aliases.format_comments("// {}"), "network model {", *list_comments(None), "}"]
    for original_name, name, states in zip(
        model.variables.names, names, aliases.states, strict=True
    ):
        type_line = f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
        lines += [*list_comments(original_name), f"variable {name} {{", type_line, "}"]
    for child, parents, table, *_ in nodes:
        parent_list = f" | {', '.join(names[v] for v in parents)}" if parents else ""
        lines.append(f"probability ( {names[child]}{parent_list} ) {{")
        combinations = product(*(aliases.states[v] for v in parents))
        for labels, row in zip(combinations, format_number_rows(table, ", "), strict=True):
            lines.append(f"  ({', '.join(labels)}) {row};" if parents else f"  table {row};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def write_xmlbif(model: Model, report: Report) -> str:
    nodes = model_export.export_tables(model, "XMLBIF", report)
    aliases = Aliases(model.variables, "XMLBIF", _is_valid_xml_name, _is_valid_xml_name, report)
    names = list(map(escape, aliases.names))
    lines = [XML_DECLARATION, *aliases.format_comments("<!-- {} -->")]
    annotations = model_export.index_annotations(model)
    lines += ['<BIF VERSION="0.3">', "<NETWORK>", "<NAME>model</NAME>"]
    lines += _list_properties(annotations, None)
    for original_name, name, states in zip(
        model.variables.names, names, aliases.states, strict=True
    ):
        lines += ['<VARIABLE TYPE="nature">', f"  <NAME>{name}</NAME>"]
        lines += (f"  <OUTCOME>{escape(state)}</OUTCOME>" for state in states)
        lines += [*_list_properties(annotations, original_name), "</VARIABLE>"]
    for child, parents, table, *_ in nodes:
        lines += ["<DEFINITION>", f"  <FOR>{names[child]}</FOR>"]
        lines += (f"  <GIVEN>{names[v]}</GIVEN>" for v in parents)
        lines += ["  <TABLE>", *(f"    {row}" for row in format_number_rows(table))]
        lines += ["  </TABLE>", "</DEFINITION>"]
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])


def _list_properties(annotations: Annotations, variable: str | None) -> list[str]:
    texts = {
        "label": annotations.get_label(variable),
        "description": annotations.get_description(variable),
        "position": str((variable and annotations.get_position(variable)) or ""),
    }
    return [
        f"  <PROPERTY>{key} = {escape(sanitize_annotation(x))}</PROPERTY>"
        for key, x in texts.items()
        if x
    ]


def _is_valid_xml_name(text: str) -> bool:
    return text.isprintable() and text == text.strip()
