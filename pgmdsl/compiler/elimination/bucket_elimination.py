"""Bucket elimination, and its mini-bucket relaxation."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.elimination.elimination_arrays import (
    BLOCK_ENTRIES,
    CLUSTER,
    COMPUTE_BELIEFS,
    DECODE,
    MAX_TABLE_ENTRIES,
    NONE,
    SEND_MESSAGES,
    TABLE,
    TABULATE,
    TIGHTEN_BOUND,
    VARIABLE,
    ClusterTree,
    EliminationBuffers,
)
from pgmdsl.kernels.kernel_codegen import MESSAGES_SOURCE, PARTITION_SOURCE
from pgmdsl.model.factors import Factor, FactorGroup, Groups, Table, iter_factors
from pgmdsl.model.variables import Ids

_NO_OUTPUT = np.zeros(0)
_RELATIVE_TASK_COST = {
    SEND_MESSAGES: 0.4,
    TIGHTEN_BOUND: 0.8,
    COMPUTE_BELIEFS: 0.6,
    TABULATE: 0.4,
    DECODE: 0,
}
_MIN_BOUND_DECREASE = 0.02  # the decrease in the log bound that justifies another round


def get_elimination_source() -> str:
    return MESSAGES_SOURCE.text


class Buckets:
    """The shapes of the tables made by eliminating `order`, which may omit variables.

    A bucket of more than `max_entries` entries is split into mini-buckets. Without that limit,
    `order` must keep its buckets within `MAX_TABLE_ENTRIES`.
    """

    entry_limit = MAX_TABLE_ENTRIES

    def __init__(
        self,
        factors: FlatFactors,
        order: Ids,
        launcher: KernelLauncher,
        max_entries: float = math.inf,
    ) -> None:
        self.factors, self.order = factors, order
        states, factor_count = factors.cardinalities, len(factors.tables)
        variables = np.zeros(len(states), VARIABLE)
        variables["states"], variables["first_value"] = states, states.cumsum() - states
        variables["tables"] = variables["marks"] = NONE
        variables["position"] = len(order) + np.arange(len(states))
        variables["position"][order] = np.arange(len(order))

        # Each mini-bucket has at least one distinct factor that contains its variable, and three
        # tables.
        max_clusters = len(order) + (len(factors.axes) if max_entries < math.inf else 0)
        tables = np.empty(factor_count + 3 * max_clusters, TABLE)
        max_arity = max(
            int(factors.arities.max(initial=1)), math.log2(min(max_entries, MAX_TABLE_ENTRIES)) + 1
        )
        axes = np.empty(len(factors.axes) + 2 * int(max_arity) * max_clusters, np.int64)
        tables[:factor_count], axes[: len(factors.axes)] = factors.tables, factors.axes
        tree = ClusterTree(variables, axes, tables, np.empty(max_clusters, CLUSTER))
        table_count, cluster_count = launcher.call_kernel(
            PARTITION_SOURCE, tree, factor_count, order, max_entries, seconds=1e-6 * max_clusters
        )
        axes = axes[: tables["end_axis"][:table_count].max(initial=0)]
        self.tree = ClusterTree(
            variables,
            axes.copy(),
            tables[:table_count].copy(),
            tree.clusters[:cluster_count].copy(),
        )

        clusters = self.tree.clusters
        sizes = tables["size"][clusters["message"]] * (1.0 * states[clusters["variable"]])
        self.entry_count = float(sizes.sum())
        mean_table_count = float(sizes @ clusters["count"]) / max(self.entry_count, 1)
        self.seconds = cost_model.estimate_marginals_seconds(
            self.entry_count + 100 * cluster_count, mean_table_count
        )
        self.message_entries = float(tables["size"][factor_count:table_count].sum(dtype=np.float64))

    @cached_property
    def split_ids(self) -> Ids:
        """The variables whose buckets are split."""
        clusters = self.tree.clusters
        return np.unique(clusters["variable"][clusters["shift"] != NONE])


class Elimination:
    """The messages of `buckets`. Variables are summed out, except that the last `maximised_count`
    of the order are maximised.
    """

    def __init__(
        self, buckets: Buckets, launcher: KernelLauncher, maximised_count: int = 0
    ) -> None:
        self.buckets, self._launcher, factors = buckets, launcher, buckets.factors
        self._tree = tree = buckets.tree._replace(
            variables=buckets.tree.variables.copy(), clusters=buckets.tree.clusters.copy()
        )
        self._first_maximised = len(tree.clusters) - maximised_count
        tree.clusters["power"][self._first_maximised :] = 0
        # A single allocation reaches the huge-page threshold sooner, and page faults are expensive.
        values, beliefs = np.empty((2, factors.entry_count + int(buckets.message_entries)))
        if len(tree.clusters) > len(buckets.order):
            values.fill(0)  # the shifts
        if factors.groups:
            tables = [group.tables.ravel() for group in factors.groups]
            np.concatenate(tables, out=values[: factors.entry_count])
        block_size = max(BLOCK_ENTRIES, int(factors.cardinalities.max(initial=0)))
        scratch = np.empty((2, block_size)), np.empty((8, block_size), np.uint32)
        self._numbers = EliminationBuffers(values, beliefs, *scratch)
        self._roots = tree.tables["start"][tree.tables["first_axis"] == tree.tables["end_axis"]]
        self.seconds = 0.0  # predicted for the work so far
        self._run_task(SEND_MESSAGES)

    def _run_task(self, task: int, first: int = 0, out: Table = _NO_OUTPUT) -> bool:
        seconds = self.buckets.seconds * _RELATIVE_TASK_COST[task]
        self.seconds += seconds
        arguments = self._tree, self._numbers, task, first, out, self._launcher.stop
        return bool(self._launcher.call_kernel(MESSAGES_SOURCE, *arguments, seconds=seconds))

    @property
    def log_z(self) -> float:
        """The log of the product of all scalar tables. With mini-buckets, an upper bound."""
        return float(self._numbers.values[self._roots].sum())

    def compute_marginals(self, joint_count: int = 0) -> tuple[Table, Table]:
        """Return the concatenated marginals of all variables, and of the last `joint_count`
        factors.
        """
        factors, factor_count = self.buckets.factors, len(self.buckets.factors.tables)
        self._numbers.beliefs[self._roots] = 1
        by_value = np.zeros(factors.cardinalities.sum())
        self._run_task(COMPUTE_BELIEFS, factor_count - joint_count, by_value)
        start = (
            factors.tables["start"][factor_count - joint_count]
            if joint_count
            else factors.entry_count
        )
        return by_value, self._numbers.beliefs[start : factors.entry_count].copy()

    def tighten_bound(self, max_rounds: int, target_log_z: float = math.inf) -> None:
        """Lower the mini-bucket bound by matching marginals.

        Stops early if the bound stalls, or decreases too slowly to reach `target_log_z`.
        """
        for _ in range(max_rounds if len(self.buckets.split_ids) else 0):
            previous_log_z = self.log_z
            self._run_task(TIGHTEN_BOUND, out=self.compute_marginals()[0])
            if not previous_log_z - self.log_z > max(
                _MIN_BOUND_DECREASE, (self.log_z - target_log_z) / 2
            ):
                return

    def decode_best_states(self, bonus: Table | None = None) -> Ids | None:
        """Decode the maximised variables, or all if `bonus` is added to each value's log weight.

        Returns a state for every model variable, or None if mini-buckets leave no consistent state.
        """
        first = self._first_maximised if bonus is None else 0
        bonus = np.zeros(self.buckets.factors.cardinalities.sum()) if bonus is None else bonus
        return (
            self._tree.variables["marks"].copy() if self._run_task(DECODE, first, bonus) else None
        )

    def _get_scope_and_shape(
        self, first_axis: int, end_axis: int
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        scope = self._tree.axes[first_axis:end_axis]
        return tuple(scope.tolist()), tuple(self.buckets.factors.cardinalities[scope].tolist())

    def compute_conditionals(self) -> Groups:
        """Return each cluster's product divided by its message, with its variable as last axis."""
        clusters, by_shape = self._tree.clusters, defaultdict(list)
        axis_ranges = self._tree.tables[["first_axis", "end_axis"]][clusters["message"]]
        for c, (first, end) in enumerate(axis_ranges.tolist()):
            scope, shape = self._get_scope_and_shape(first - 1, end)
            by_shape[shape].append((c, *scope[1:], scope[0]))
        out, start, groups = np.empty(int(self.buckets.entry_count)), 0, []
        for shape, members in by_shape.items():
            rows, size = np.array(members), math.prod(shape)
            clusters["start"][rows[:, 0]] = start + size * np.arange(len(rows))
            tables = out[start : (start := start + size * len(rows))].reshape(-1, *shape)
            groups.append(FactorGroup(rows[:, 1:], np.moveaxis(tables, 1, -1)))
        self._run_task(TABULATE, out=out)
        return tuple(groups)

    def collect_residual_factors(self) -> list[Factor]:
        """Return the factors and messages over variables that were not eliminated."""
        eliminated_ids = set(self.buckets.order.tolist())
        factor_count = len(self.buckets.factors.tables)
        residual = [
            f
            for f in iter_factors(self.buckets.factors.groups)
            if eliminated_ids.isdisjoint(f.scope)
        ]
        for first, end, start, size, _ in self._tree.tables[factor_count:].tolist():
            if first < end and self._tree.axes[first] not in eliminated_ids:
                scope, shape = self._get_scope_and_shape(first, end)
                residual.append(Factor(scope, self._numbers.values[start:][:size].reshape(shape)))
        return residual
