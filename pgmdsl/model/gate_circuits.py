"""Gates: a sum, AND, OR or maximum of too many inputs for one table.

A gate becomes a circuit of hidden variables, each a function of two others, so every method sees
only small tables. A chain keeps the treewidth low where gates share inputs. A balanced tree suits
Gibbs sampling, since changing one input then changes few hidden variables.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.factors import (
    Factor,
    FactorGroup,
    Groups,
    Mask,
    Table,
    iter_factors,
    make_child_mask,
    make_factor_group,
    make_mask,
    merge_groups,
)
from pgmdsl.model.index_arrays import classify_rows
from pgmdsl.model.model_limits import MAX_GATE_ENTRIES
from pgmdsl.model.state_polarity import StateView
from pgmdsl.model.topological_sort import list_edges, sort_topologically
from pgmdsl.model.variables import Ids

Combine = Callable[[Table, Table], Table]
ValueSet = tuple[float, ...]  # possible values, ascending
ValueClasses = tuple[int, ...]  # a state per value; values that no consumer distinguishes share one

NO_CAUSE = -1

_MAX_FUSED_ENTRIES = 16  # an input with a larger table gets its own hidden variable


class Gate(NamedTuple):
    output: int
    values: ValueSet  # one for each state of the output
    combine: Combine  # associative and commutative
    inputs: Sequence[Factor]  # tables of values
    span: Span


class NoisyLinks(NamedTuple):
    """Cause-to-child links of noisy gates whose causes are all variables. The circuit encodes them
    too.
    """

    children: Ids
    causes: Ids  # NO_CAUSE for a leak
    effects: Table  # [link, level - 1, the child's level]
    child_view: StateView  # the order of the levels among the states
    cause_view: StateView


class Circuit(NamedTuple):
    """The model's variables and the hidden ones, with a table for each node."""

    cardinalities: Ids
    nodes: Groups  # conditional probabilities; the child is last in each scope
    order: Ids  # parents before children
    is_node: Mask
    is_deterministic: Mask  # whether each variable is a function of its parents


@dataclass(frozen=True, eq=False)
class Gates:
    cardinalities: Ids  # of the model's variables, then of gate outputs and noise variables
    nodes: Groups
    deterministic_ids: Ids  # the nodes that are functions of their parents
    gates: Sequence[Gate]
    noisy_links: Sequence[NoisyLinks]
    other_consumers: Groups  # tables besides `nodes` whose scopes may contain a gate output
    _circuits: dict[bool, Circuit] = field(default_factory=dict)

    def get_circuit(self, balanced: bool) -> Circuit:
        if (balanced := balanced and bool(self.gates)) not in self._circuits:
            builder = _CircuitBuilder(self.cardinalities.tolist() if self.gates else [])
            for gate, classes in zip(self.gates, self._compute_output_classes(), strict=True):
                builder.add_gate(gate, classes, balanced)
            sizes = np.array(builder.sizes, np.int64) if self.gates else self.cardinalities
            gate_nodes, variable_count = builder.build_nodes(), len(sizes)
            nodes = self.nodes + gate_nodes
            is_deterministic = make_mask(self.deterministic_ids, variable_count)
            order = sort_topologically(list_edges(nodes), variable_count)
            circuit = Circuit(
                sizes,
                nodes,
                order,
                make_child_mask(nodes, variable_count),
                is_deterministic | make_child_mask(gate_nodes, variable_count),
            )
            self._circuits[balanced] = circuit
        return self._circuits[balanced]

    def index_by_child(self) -> dict[int, Factor]:
        """Return the CPT of each of `nodes`, by child id."""
        return {factor.scope[-1]: factor for factor in iter_factors(self.nodes)}

    def _compute_output_classes(self) -> list[ValueClasses]:
        """Map each state of each gate output to the first state that no table distinguishes from
        it.
        """
        if not self.gates:
            return []
        slices = {gate.output: [np.zeros((len(gate.values), 1))] for gate in self.gates}
        outputs = make_mask(slices, len(self.cardinalities))
        consumers = [
            f for g in self.nodes + self.other_consumers for f in g[outputs[g.scopes].sum(1) > 0]
        ]
        for scope, table in [*consumers, *(f for gate in self.gates for f in gate.inputs)]:
            for axis, v in enumerate(scope):
                if v in slices:
                    slices[v].append(np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1))
        partitions = (classify_rows(np.hstack(slices[gate.output])) for gate in self.gates)
        return [tuple(first_rows[list(classes)].tolist()) for classes, first_rows in partitions]


def _combine_pairs(combine: Combine, left: ValueSet, right: ValueSet) -> Table:
    with np.errstate(all="ignore"):
        return combine(np.array(left)[:, None], np.array(right))


def list_distinct_values(table: Table) -> ValueSet:
    return tuple(sorted(set(table.ravel().tolist())))


@lru_cache(1024)
def list_combined_values(combine: Combine, left: ValueSet, right: ValueSet) -> ValueSet:
    """Return the distinct values of `combine` over all pairs, ascending, with any NaN last."""
    return tuple(np.unique(_combine_pairs(combine, left, right)).tolist())


@dataclass(eq=False)
class _Wire:
    values: ValueSet
    source: Factor | tuple[_Wire, _Wire]
    classes: ValueClasses = ()
    class_table: tuple[tuple[int, ...], Ids] | None = None  # (scope, the wire's class per entry)


class _CircuitBuilder:
    """Builds the gates' circuits. The same few steps recur thousands of times, so they are
    cached.
    """

    def __init__(self, sizes: list[int]) -> None:
        self.sizes, self._entry_count = sizes, 0
        self._scopes: dict[tuple[bytes, tuple[int, ...]], list[tuple[int, ...]]] = defaultdict(list)
        self._get_step = cache(self._minimize_step)

    def add_gate(self, gate: Gate, classes: ValueClasses, balanced: bool) -> None:
        # Gates that share inputs should combine them in the same order.
        inputs = sorted(gate.inputs, key=lambda factor: min(factor.scope, default=-1))
        wires = [_Wire(list_distinct_values(f.table), f) for f in inputs]
        queue = deque(wires)
        while len(queue) > 1:
            left, right = queue.popleft(), queue.popleft()
            wires.append(
                _Wire(list_combined_values(gate.combine, left.values, right.values), (left, right))
            )
            (queue.append if balanced else queue.appendleft)(wires[-1])
        # Match the nearest value: another summation order may round differently.
        with np.errstate(invalid="ignore"):
            distances = np.nan_to_num(np.abs(np.subtract.outer(wires[-1].values, gate.values)))
        wires[-1].classes = tuple(classes[k] for k in distances.argmin(axis=1).tolist())

        tables = {}
        for wire in reversed(wires[len(inputs) :]):
            assert not isinstance(wire.source, Factor)
            left, right = wire.source
            step = self._get_step(
                gate.combine, left.values, right.values, wire.values, wire.classes
            )
            left.classes, right.classes, tables[wire] = step
        for wire in wires:
            if isinstance(wire.source, Factor):
                scope, values = wire.source
                table = np.array(wire.classes)[np.searchsorted(wire.values, values)]
            else:
                scope, table = self._join_wires(tables[wire], *wire.source, gate.span)
            wire.class_table = scope, table
            if wire is wires[-1]:
                self._define_node(gate.output, scope, table, gate.span)
            elif not isinstance(wire.source, Factor) or table.size > _MAX_FUSED_ENTRIES:
                self._allocate_variable(wire, gate.span)

    @staticmethod
    def _minimize_step(
        combine: Combine,
        left: ValueSet,
        right: ValueSet,
        result_values: ValueSet,
        classes: ValueClasses,
    ) -> tuple[ValueClasses, ValueClasses, Ids]:
        """Return the classes of both operands, and the result's class for each pair of them."""
        table = np.array(classes)[
            np.searchsorted(result_values, _combine_pairs(combine, left, right))
        ]
        left_classes, rows = classify_rows(table)
        right_classes, columns = classify_rows(table.T)
        return left_classes, right_classes, table[np.ix_(rows, columns)]

    def _join_wires(
        self, step: Ids, left: _Wire, right: _Wire, span: Span
    ) -> tuple[tuple[int, ...], Ids]:
        assert left.class_table and right.class_table
        if not set(left.class_table[0]).isdisjoint(right.class_table[0]):
            self._allocate_variable(right, span)
        (left_scope, left_table), (right_scope, right_table) = left.class_table, right.class_table
        return left_scope + right_scope, step[left_table][..., right_table]

    def _allocate_variable(self, wire: _Wire, span: Span) -> None:
        assert wire.class_table
        self.sizes.append(max(wire.classes) + 1)
        self._define_node(v := len(self.sizes) - 1, *wire.class_table, span)
        wire.class_table = (v,), np.arange(self.sizes[v])

    def _define_node(self, v: int, scope: tuple[int, ...], states: Ids, span: Span) -> None:
        self._entry_count += states.size * self.sizes[v]
        if self._entry_count > MAX_GATE_ENTRIES:
            message = (
                f"with this, the gates need over the limit of {MAX_GATE_ENTRIES:,} table entries"
            )
            raise make_model_error(
                message, span, "a comparison such as sum(x) >= 3 needs far fewer than a count"
            )
        self._scopes[states.tobytes(), (*states.shape, self.sizes[v])].append((*scope, v))

    def build_nodes(self) -> Groups:
        def iter_groups() -> Iterable[FactorGroup]:
            for (states, shape), scopes in self._scopes.items():
                table = to_one_hot(
                    np.frombuffer(states, np.int64).reshape(1, *shape[:-1]), shape[-1]
                )
                yield make_factor_group(np.array(scopes, np.int64), table)

        return merge_groups(iter_groups())


def to_one_hot(states: Ids, state_count: int) -> Table:
    return np.asarray(states[..., None] == np.arange(state_count), np.float64)
