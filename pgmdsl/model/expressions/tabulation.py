"""Tabulating formulas over the variables that they read. Gates replace tables that are too
large.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmdsl.errors import Span, format_list
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Reduction,
    Values,
    VariableReference,
    is_real,
    make_constant,
    take_positions,
    walk_formula,
)
from pgmdsl.model.factors import Factor, FactorGroup, Table, make_factor_group
from pgmdsl.model.gate_circuits import (
    Combine,
    Gate,
    NoisyLinks,
    list_combined_values,
    list_distinct_values,
)
from pgmdsl.model.index_arrays import group_equal_rows
from pgmdsl.model.model_limits import (
    MAX_AXES,
    MAX_ELEMENTS,
    MAX_ENTRIES,
    MAX_GATE_INPUTS,
    MAX_GATE_VALUES,
    MAX_TOTAL_GATE_INPUTS,
)
from pgmdsl.model.state_polarity import StateView, compute_state_values
from pgmdsl.model.variables import Ids, Variables

MAX_UNGATED_ROWS = 2**10  # a larger table is replaced by gates where possible


class TableBatch(NamedTuple):
    positions: Ids
    group: FactorGroup  # of values, which may be text


class _GateError(Exception):
    """The inputs have too many combined values, or one that is undefined."""


class Tabulator:
    """Tabulates formulas, and owns the hidden variables that it adds after the model's."""

    def __init__(self, variables: Variables, max_rows: float = MAX_UNGATED_ROWS) -> None:
        self.variables, self.max_rows = variables, max_rows
        self.hidden_domains: list[tuple[float, ...]] = []  # the value of each state
        self.gates: dict[object, Gate] = {}
        self._input_count, self.has_noisy = 0, False
        self.noise_groups: list[FactorGroup] = []
        self.noisy_gates: list[NoisyLinks] = []
        self.overflow_count = 0
        self.overflowed_energy: Span | None = None  # an energy that is infinite because of overflow

    def _count_overflow(self, *_: object) -> None:
        self.overflow_count += 1

    def add_noise_nodes(self, distributions: Table, *parents: Ids) -> VariableReference:
        """Add a hidden node per table in `distributions`. Its value is its state index."""
        ids = len(self.variables) + len(self.hidden_domains) + np.arange(len(distributions))
        self.hidden_domains += [tuple(map(float, range(distributions.shape[-1])))] * len(ids)
        self.noise_groups.append(FactorGroup(np.column_stack([*parents, ids]), distributions))
        return VariableReference(ids)

    def count_inputs(self, input_count: int, commit: bool = True) -> None:
        """Check the limit on gate inputs, each of which costs a Python step. `commit` counts
        them.
        """
        if self._input_count + input_count > MAX_TOTAL_GATE_INPUTS:
            raise ExpressionError(
                f"with this, the gates have over {MAX_TOTAL_GATE_INPUTS:,} inputs, their limit"
            )
        self._input_count += input_count * commit

    def describe_entry(self, group: FactorGroup, index: tuple[int, ...]) -> str:
        """Return a message suffix that names the assignment at `index` in the tables of `group`."""
        pairs = zip(group.scopes[index[0]].tolist(), index[1:], strict=False)
        assignments = [
            self.variables.format_assignment(v, k) for v, k in pairs if v < len(self.variables)
        ]
        return f" at {format_list(assignments)}" if assignments else ""

    def tabulate_formula(self, formula: Formula, span: Span) -> Iterator[TableBatch]:
        if is_real(formula):
            raise ExpressionError("this cannot depend on a continuous variable")
        for positions, tree in unroll_reductions(formula, np.arange(formula.size)):
            for rows, group in self._tabulate_groups(self._reduce_width(tree, span)):
                yield TableBatch(positions if rows is None else positions[rows], group)

    def _get_domain_ids(self, ids: Ids) -> Ids:
        """Return ids that are equal for variables with the same state values."""
        if ids[0] < len(self.variables):
            return self.variables.require_domain_ids(ids)
        first_index: dict[object, int] = {}
        hidden_indices = (ids - len(self.variables)).tolist()
        return np.array([first_index.setdefault(self.hidden_domains[h], h) for h in hidden_indices])

    def _get_state_values(self, v: int, view: StateView = StateView.VALUE) -> Values:
        if v >= len(self.variables):
            return np.array(self.hidden_domains[v - len(self.variables)])
        if (values := compute_state_values(states := self.variables.get_states(v), view)) is None:
            name = self.variables.names[v]
            raise ExpressionError(
                f"name the state of {name} that acts, as in {name} == {states[0]} = ..."
            )
        return values

    def _count_max_rows(self, tree: Formula) -> float:
        """Return an upper bound on the row count of the table of `tree`."""
        sizes = []
        for ids in _collect_references(tree).values():
            domain_ids = self._get_domain_ids(ids)
            representatives = (
                ids[:1]
                if domain_ids.min() == domain_ids.max()
                else ids[np.unique(domain_ids, True)[1]]
            )
            sizes.append(max(len(self._get_state_values(v)) for v in representatives.tolist()))
        return math.prod(sizes) if len(sizes) < MAX_AXES else math.inf

    def _reduce_width(self, tree: Formula, span: Span) -> Formula:
        if not isinstance(tree, Application) or len(_collect_references(tree)) < 3:
            return tree
        if (row_count := self._count_max_rows(tree)) <= self.max_rows:
            return tree
        hidden_count = len(self.hidden_domains)
        try:
            gated_tree = self._insert_gates(tree, span)
            if self._count_max_rows(gated_tree) < row_count:
                return gated_tree
        except _GateError:
            pass
        while len(self.hidden_domains) > hidden_count:  # roll back the gates that did not help
            self.hidden_domains.pop()
            self.gates.popitem()
        return tree

    def _insert_gates(self, tree: Application, span: Span) -> Formula:
        operands = [self._reduce_width(operand, span) for operand in tree.operands]
        gated_tree = replace(tree, operands=tuple(operands))
        if self._count_max_rows(gated_tree) <= self.max_rows:
            return gated_tree
        if tree.operation.identity is not None:
            return self._make_gates(gated_tree, span)
        for i, operand in enumerate(operands):
            if len(_collect_references(operand)) > 1:
                operands[i] = self._make_gates(Application(ops.ADD, (operand,), tree.size), span)
        return replace(tree, operands=tuple(operands))

    def _make_gates(self, tree: Application, span: Span) -> VariableReference:
        """Make one gate per position, with the operands of `tree` as its inputs."""
        self.count_inputs(tree.size * len(tree.operands))
        inputs: list[list[Factor]] = [[] for _ in range(tree.size)]
        for operand in tree.operands:
            for rows, group in self._tabulate_groups(
                Application(tree.operation, (operand,), tree.size)
            ):
                if ops.is_text(group.tables) or np.isnan(group.distinct.tables).any():
                    raise _GateError
                for row, factor in zip(
                    range(tree.size) if rows is None else rows, group, strict=True
                ):
                    inputs[row].append(factor)
        return VariableReference(
            np.array(
                [self._intern_gate(tree.operation.function, factors, span) for factors in inputs]
            )
        )

    def _intern_gate(self, combine: Combine, inputs: list[Factor], span: Span) -> int:
        """Return the gate's output id. Equal expressions share one gate."""
        key = combine, *((scope, table.tobytes()) for scope, table in inputs)
        if key not in self.gates:
            values: tuple[float, ...] = ()
            for input_values in (list_distinct_values(table) for _, table in inputs):
                if len(input_values) > MAX_GATE_VALUES:
                    raise _GateError
                values = (
                    list_combined_values(combine, values, input_values) if values else input_values
                )
                if len(values) > MAX_GATE_VALUES or any(map(math.isnan, values[-1:])):
                    raise _GateError
            self.gates[key] = Gate(
                len(self.variables) + len(self.hidden_domains), values, combine, inputs, span
            )
            self.hidden_domains.append(values)
        return self.gates[key].output

    def _tabulate_groups(self, tree: Formula) -> Iterator[tuple[Ids | None, FactorGroup]]:
        """Tabulate in groups of rows with equal domains and the same pattern of repeated
        variables.
        """
        references = _collect_references(tree)
        if len(references) >= MAX_AXES:
            raise _make_width_error(len(references))
        ids = (
            np.stack(list(references.values()), 1)
            if references
            else np.zeros((tree.size, 0), np.int64)
        )
        columns, keys = list(references.values()), []
        for j, column in enumerate(columns if tree.size > 1 else ()):
            keys += [
                self._get_domain_ids(column),
                *(column == previous for previous in columns[:j]),
            ]
        for rows in group_equal_rows(keys):
            part = tree if rows is None else take_positions(tree, rows)
            yield rows, self._tabulate_group(part, ids if rows is None else ids[rows])

    def _tabulate_group(self, tree: Formula, ids: Ids) -> FactorGroup:
        """`ids` has a column for each variable reference in `tree`."""
        first_row = ids[0].tolist()
        scope = list(dict.fromkeys(first_row))
        for v in scope:
            self._get_domain_ids(np.array([v]))
        shape = [len(self._get_state_values(v)) for v in scope]
        is_shared = all(len(f.distinct) == 1 for f in walk_formula(tree) if isinstance(f, Constant))
        entry_count = math.prod(shape)
        if isinstance(tree, Application) and tree.operation.returns_row:
            entry_count *= len(tree.operands)
        if entry_count > MAX_ENTRIES:
            raise _make_width_error(len(scope))
        if (total := entry_count * (1 if is_shared else tree.size)) > MAX_ELEMENTS:
            raise ExpressionError(
                f"the tables of this have {total:,} entries; the limit is {MAX_ELEMENTS:,}"
            )

        def evaluate_formula(formula: Formula) -> Values:
            axes = [1] * (1 + len(scope))
            if isinstance(formula, Application):
                return formula.operation.function(*map(evaluate_formula, formula.operands))
            if isinstance(formula, Constant):
                return formula.distinct.reshape(-1, *axes[1:])
            assert isinstance(formula, VariableReference)
            axes[1 + scope.index(v := int(formula.ids[0]))] = -1
            return self._get_state_values(v, formula.view).reshape(axes)

        with np.errstate(all="ignore", over="call", call=self._count_overflow):
            tables = evaluate_formula(tree)
        if len(scope) < len(first_row):
            ids = ids[:, [first_row.index(v) for v in scope]]
        return make_factor_group(ids, tables)


def _make_width_error(variable_count: int) -> ExpressionError:
    return ExpressionError(
        f"this depends on {variable_count:,} variables at once, and a table has at most "
        f"{MAX_ENTRIES:,} "
        f"entries. More are allowed in and, or, min, max, and sums with up to {MAX_GATE_VALUES:,} "
        "different totals; 1 - prod(1 - w * x) is noisy_or(x = w)"
    )


def _collect_references(tree: Formula) -> dict[bytes, Ids]:
    return {f.key: f.ids for f in walk_formula(tree) if isinstance(f, VariableReference)}


def unroll_reductions(formula: Formula, positions: Ids) -> Iterator[tuple[Ids, Formula]]:
    """Group `positions` by the lengths of their reductions, and yield each group unrolled."""
    reductions = [f for f in walk_formula(formula) if isinstance(f, Reduction)]
    if not reductions:
        yield positions, formula
        return
    for rows in group_equal_rows(
        [np.diff(offsets) for reduction in reductions for _, offsets in reduction.parts]
    ):
        part = formula if rows is None else take_positions(formula, rows)
        yield from unroll_reductions(
            _expand_reductions(part), positions if rows is None else positions[rows]
        )


def _expand_reductions(formula: Formula) -> Formula:
    if isinstance(formula, Application):
        return replace(formula, operands=tuple(map(_expand_reductions, formula.operands)))
    if not isinstance(formula, Reduction):
        return formula
    if (count := sum(int(offsets[1]) for _, offsets in formula.parts)) > MAX_GATE_INPUTS:
        raise ExpressionError(
            f"this combines {count:,} values at once; the limit is {MAX_GATE_INPUTS:,}"
        )
    operands = [
        take_positions(f, offsets[:-1] + k)
        for f, offsets in formula.parts
        for k in range(offsets[1])
    ]
    assert formula.operation.identity is not None
    if not operands:
        return make_constant(formula.operation.identity, formula.size)
    return Application(formula.operation, tuple(operands), formula.size)
