"""Writer for Hugin's NET language."""

import re
from itertools import batched

from pgmdsl.errors import Report
from pgmdsl.io.formats.name_aliases import Aliases, sanitize_annotation
from pgmdsl.io.formats.writing.node_positions import compute_node_positions
from pgmdsl.io.network import GaussianCpd, model_export
from pgmdsl.io.network.cpd_types import get_family
from pgmdsl.model.model_annotations import Annotations
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import format_shortest
from pgmdsl.model.weight_text import format_number_rows

_KEYWORDS = (
    "net|class|node|discrete|continuous|decision|utility|function|instance|temporal|"
    "potential|data|normal|states|label|position"
)
_STRING_SUBSTITUTES = str.maketrans({'"': "'", "\\": "/", "\n": "\\n"})
_NAME = re.compile(rf"(?!(?:{_KEYWORDS})\Z)[A-Za-z_][A-Za-z0-9_]*")


def write_net(model: Model, report: Report, is_class: bool = False) -> str:
    nodes = model_export.export_cpds(model, "Hugin NET", report, allow_gaussians=True)
    aliases = Aliases(model.variables, "Hugin NET", _NAME.fullmatch, _is_valid_string, report)
    names, annotations = aliases.names, model_export.index_annotations(model)
    lines = [*aliases.format_comments("% {}"), "class model" if is_class else "net", "{"]
    lines += [*_list_attributes(annotations, None), *([] if is_class else ["}"])]
    scopes = [get_family(node)[:-1] for node in nodes]
    for original_name, name, states, (x, y) in zip(
        model.variables.names,
        names,
        aliases.states,
        compute_node_positions(scopes, model),
        strict=True,
    ):
        lines += ["", f"node {name}" if states else f"continuous node {name}", "{"]
        lines += ["  states = ({});".format(" ".join(f'"{s}"' for s in states))] if states else []
        lines += [*_list_attributes(annotations, original_name), f"  position = ({x} {y});", "}"]
    for node, scope in zip(nodes, scopes, strict=True):
        if isinstance(node, GaussianCpd):
            data = _nest_rows(_format_normals(node, names), node.intercepts.shape)
        else:
            data = _nest_rows(
                [f"({row})" for row in format_number_rows(node.table)], node.table.shape[:-1]
            )
        parent_list = f" | {' '.join(names[v] for v in scope)}" if scope else ""
        lines += [
            "",
            f"potential ({names[node.child]}{parent_list})",
            "{",
            f"  data = {data};",
            "}",
        ]
    return "\n".join(lines + ["}"] * is_class) + "\n"


def _list_attributes(annotations: Annotations, variable: str | None) -> list[str]:
    """Format the label and description. NET strings cannot contain quotes or backslashes."""
    texts = {
        "label": annotations.get_label(variable),
        "HR_Desc": annotations.get_description(variable),
    }
    return [
        f'  {key} = "{sanitize_annotation(text).translate(_STRING_SUBSTITUTES)}";'
        for key, text in texts.items()
        if text
    ]


def _is_valid_string(text: str) -> bool:
    return text.isprintable() and '"' not in text and "\\" not in text


def _format_normals(node: GaussianCpd, names: list[str]) -> list[str]:
    slopes, normals = node.slopes.reshape(node.intercepts.size, len(node.parents)), []
    for intercept, row_slopes, variance in zip(
        node.intercepts.flat, slopes, node.variances.flat, strict=True
    ):
        terms = "".join(
            f" {'-' if slope < 0 else '+'} {format_shortest(abs(slope))} * {names[v]}"
            for v, slope in zip(node.parents, row_slopes, strict=True)
        )
        normals.append(f"normal ({format_shortest(intercept)}{terms}, {format_shortest(variance)})")
    return normals


def _nest_rows(rows: list[str], shape: tuple[int, ...]) -> str:
    """Wrap `rows` in one level of brackets per axis of `shape`."""
    for depth, length in reversed(list(enumerate(shape))):
        separator = "\n" + " " * (len("  data = (") + depth)
        rows = [f"({separator.join(group)})" for group in batched(rows, length)]  # noqa: B911
    return rows[0]
