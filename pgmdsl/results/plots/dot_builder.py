"""Generation of Graphviz DOT source. Users' names appear only in labels, and are escaped."""

import html

from pgmdsl.errors import OptionError
from pgmdsl.results.plots.picture import GREY, Graph, truncate_label

MAX_NODES, MAX_EDGES = 1500, 3000
_FAST_LAYOUT_THRESHOLD = 150  # nodes; larger graphs get a faster, coarser layout
_FONT = 'fontname="Helvetica,Arial,sans-serif"'


def escape_label(label: str, max_length: int = 40) -> str:
    """Truncate and escape `label` for an HTML-like label, where backslashes still escape."""
    return (
        html.escape(truncate_label(label, max_length)).replace("\\", "\\\\").replace("]", "&#93;")
        or " "
    )


def make_too_large_error(
    element_kind: str, hint: str = "name the variables to show"
) -> OptionError:
    return OptionError(
        f"a picture holds at most {MAX_NODES:,} nodes and {MAX_EDGES:,} edges, and this has "
        f"more {element_kind}; {hint}"
    )


class DotBuilder:
    def __init__(self) -> None:
        self._nodes: list[str] = []
        self._edges: dict[str, None] = {}

    def add_node(self, name: object, label: str, style: str = "") -> None:
        """Add a node. `label` is HTML-like markup, already escaped."""
        if len(self._nodes) == MAX_NODES:
            raise make_too_large_error("nodes")
        quoted = f"<{label}>" if label else '""'
        self._nodes.append(f"{name} [label={quoted} {style}]")

    def add_edge(self, tail: object, head: object, style: str = "") -> None:
        """Add an edge, unless an identical one exists."""
        self._edges[f"{tail} -> {head} [{style}]"] = None
        if len(self._edges) > MAX_EDGES:
            raise make_too_large_error("edges")

    def build_picture(self, caption: str, is_ranked: bool, style: str = "") -> Graph:
        """Lay out hierarchically if `is_ranked`, otherwise with a force-directed layout."""
        layout = "layout=dot ranksep=0.4"
        if not is_ranked:
            layout = 'layout=neato overlap=prism overlap_scaling=-1 sep="+14"'
        elif (
            len(self._nodes) > _FAST_LAYOUT_THRESHOLD
            or len(self._edges) > 2 * _FAST_LAYOUT_THRESHOLD
        ):
            layout += " nslimit=1 mclimit=0.2 splines=line"
        lines = [
            f'graph [{layout} pad=0.15 {_FONT} fontsize=10 fontcolor="{GREY}" {style}]',
            f"graph [label=<<br/>{escape_label(caption, 120)}>]" if caption else "",
            f'node [{_FONT} fontsize=11 color="{GREY}"]',
            f'edge [{_FONT} fontsize=10 color="{GREY}" arrowsize=0.7]',
            *self._nodes,
            *self._edges,
        ]
        return Graph("digraph {\n" + "".join(f"  {line}\n" for line in lines if line) + "}\n")
