"""Assignment of tables to buckets, and splitting of oversized buckets into mini-buckets.

Only scopes are read, so the size of every table is known before any is allocated.
"""

from typing import Any

from pgmdsl.kernels.elimination.elimination_arrays import NONE, ClusterTree
from pgmdsl.kernels.simd.simd_vectors import inline_always, int64, no_force_inline
from pgmdsl.model.variables import Ids


@no_force_inline
def _add_to_bucket(tree: ClusterTree, t: int) -> None:
    """Add table `t` to the bucket of its first variable in the elimination order."""
    table, variables = tree.tables[t], tree.variables
    if table.first_axis < table.end_axis:
        first_variable = tree.axes[table.first_axis]
        for a in range(table.first_axis, table.end_axis):
            if variables[tree.axes[a]].position < variables[first_variable].position:
                first_variable = tree.axes[a]
        table.next, variables[first_variable].tables = variables[first_variable].tables, t


@no_force_inline
def _initialise_table(
    tree: ClusterTree, t: int, first_axis: int, end_axis: int, next_table: int
) -> None:
    table = tree.tables[t]
    table.first_axis, table.end_axis, table.next = first_axis, end_axis, next_table
    table.start = tree.tables[t - 1].start + tree.tables[t - 1].size if t else 0
    table.size = 1
    for a in range(first_axis, end_axis):
        table.size *= tree.variables[tree.axes[a]].states


@no_force_inline
def _fill_cluster(tree: ClusterTree, c: int, first_axis: int, max_entries: float) -> int:
    """Move tables from the bucket into cluster `c`; write its axes and return their end.

    The largest table is first, then the most overlapping while the product fits in `max_entries`.
    """
    variables, tables, axes, cluster = tree.variables, tree.tables, tree.axes, tree.clusters[c]
    variable = variables[cluster.variable]
    axes[first_axis], variable.marks, end, size = (
        cluster.variable,
        c,
        first_axis + 1,
        float(variable.states),
    )
    while True:
        best_table, best_score, t = int64(NONE), 0.0, variable.tables
        variable.tables = NONE
        while t != NONE:
            table, growth, next_table = tables[t], 1.0, tables[t].next
            for a in range(table.first_axis, table.end_axis):
                if variables[axes[a]].marks != c:
                    growth *= variables[axes[a]].states
            if growth == 1:
                table.next, cluster.tables = cluster.tables, t
                cluster.count += 1
            else:
                table.next, variable.tables = variable.tables, t
                score = table.size / growth * (1 + growth * 1e-9)
                if score > best_score and (size * growth <= max_entries or size == variable.states):
                    best_table, best_score = t, score
            t = next_table
        if best_table == NONE:
            return end
        for a in range(tables[best_table].first_axis, tables[best_table].end_axis):
            v = axes[a]
            if variables[v].marks != c:
                variables[v].marks, index = c, end
                size *= variables[v].states
                # Axes in elimination order give adjacent clusters the same access pattern.
                while variables[axes[index - 1]].position > variables[v].position:
                    axes[index] = axes[index - 1]
                    index -= 1
                axes[index] = v
                end += 1


@inline_always
def partition_buckets(tree: ClusterTree, factor_count: int, order: Ids, max_entries: float) -> Any:
    """Build the clusters from the first `factor_count` tables; return table and cluster counts."""
    tables, clusters, axes = tree.tables, tree.clusters, tree.axes
    for t in range(factor_count):
        _add_to_bucket(tree, t)
    t = factor_count
    c = int64(0)
    axis_count = tables[factor_count - 1].end_axis if factor_count else int64(0)
    for v in order:
        bucket_start = c
        while c == bucket_start or tree.variables[v].tables != NONE:
            cluster, first_cluster = clusters[c], clusters[bucket_start]
            cluster.variable = v
            cluster.tables = NONE
            cluster.count = 0
            cluster.message = t
            cluster.shift = NONE
            end = _fill_cluster(tree, c, axis_count, max_entries)
            _initialise_table(tree, t, axis_count + 1, end, int64(NONE))
            _add_to_bucket(tree, t)
            t, axis_count = t + 1, end
            if c > bucket_start:
                for a in range(
                    tables[first_cluster.message].first_axis - 1,
                    tables[first_cluster.message].end_axis,
                ):
                    if tree.variables[axes[a]].marks == c:
                        axes[end] = axes[a]
                        end += 1
                _initialise_table(tree, t, axis_count, end, cluster.tables)
                _initialise_table(tree, t + 1, axis_count, end, first_cluster.tables)
                cluster.shift, cluster.tables, first_cluster.tables = t, t, t + 1
                t, axis_count = t + 2, end
            c += 1
        for i in range(bucket_start, c):
            clusters[i].power = 1 / (c - bucket_start)
    return t, c
