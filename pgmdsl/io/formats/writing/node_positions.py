"""Screen positions of nodes, without which an editor draws them all at one point."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pgmdsl.io.network.model_export import index_annotations
from pgmdsl.model.model_definition import Model
from pgmdsl.model.topological_sort import sort_topologically

_X_SPACING, _Y_SPACING, _MARGIN = 150, 100, 20


def order_nodes(parents: Sequence[Sequence[int]]) -> list[int]:
    edges = np.array([(p, v) for v, parent_ids in enumerate(parents) for p in parent_ids], np.int64)
    return list(sort_topologically(edges.reshape(-1, 2), len(parents)).tolist())


def compute_node_positions(parents: Sequence[Sequence[int]], model: Model) -> list[tuple[int, int]]:
    """Return the annotated positions if every node has one; otherwise one row per depth."""
    stored_positions = list(map(index_annotations(model).get_position, model.variables.names))
    if all(stored_positions):
        return list(filter(None, stored_positions))
    depths, row_widths, positions = [0] * len(parents), Counter[int](), []
    for v in order_nodes(parents):
        depths[v] = max((depths[p] + 1 for p in parents[v]), default=0)
    for depth in depths:
        positions.append((_MARGIN + _X_SPACING * row_widths[depth], _MARGIN + _Y_SPACING * depth))
        row_widths[depth] += 1
    return positions
