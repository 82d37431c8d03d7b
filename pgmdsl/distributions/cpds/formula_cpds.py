"""The conditional probability distributions (CPDs) that a `node` statement can define."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from typing import Protocol

import numpy as np

from pgmdsl.distributions.tables import table_checks
from pgmdsl.errors import ModelError, Report, format_count, format_list
from pgmdsl.model.continuous.log_slots import ExpressionLowering
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formulas import (
    Application,
    Formula,
    is_application,
    iter_read_variables,
    make_application,
    make_constant,
    take_positions,
)
from pgmdsl.model.expressions.syntax_tree import Expression
from pgmdsl.model.expressions.tabulation import TableBatch, Tabulator
from pgmdsl.model.factors import FactorGroup, Table, make_factor_group
from pgmdsl.model.gate_circuits import to_one_hot
from pgmdsl.model.index_arrays import find_first_true, group_equal_rows
from pgmdsl.model.model_limits import MAX_ELEMENTS, MAX_ENTRIES
from pgmdsl.model.state_polarity import NEAR_ONE_TOLERANCE, StateView, find_complements, get_levels
from pgmdsl.model.variable_domains import check_state_count
from pgmdsl.model.variables import (
    UNKNOWN_DOMAIN,
    Ids,
    States,
    canonicalize_labels,
    make_default_states,
    parse_numeric_states,
)
from pgmdsl.model.weight_text import clear_residues

BERNOULLI = ops.make_row_operation(lambda p: np.concatenate([1 - p, p], axis=-1))
_BERNOULLI_WITH_LOG1M = ops.make_row_operation(
    lambda x: np.concatenate([np.exp(x[..., :1]), x[..., 1:]], -1)
)


class Cpd(Protocol):
    """The conditional distributions of `children`."""

    @property
    def children(self) -> Ids: ...

    def list_edges(self) -> Ids:
        """Return an array of shape [edge, (parent, child)]."""

    def infer_states(self, first_index: int) -> States | None:
        """Return the states of children that list none, or None while the parents' states are
        unknown. The child at `first_index` has no other child among its ancestors.
        """

    def build_groups(self, report: Report) -> Iterator[FactorGroup]: ...


def list_formula_edges(formula: Formula, children: Ids) -> Ids:
    pairs = (
        np.stack([ids, children[positions]], 1) for positions, ids in iter_read_variables(formula)
    )
    return np.concatenate([np.zeros((0, 2), np.int64), *pairs])


@dataclass(frozen=True)
class _FormulaCpd:
    """The formula has a position for each child."""

    children: Ids
    iterations: Ids  # of each child
    formula: Formula
    source: Expression
    evaluator: Evaluator
    tabulator: Tabulator
    lowering: ExpressionLowering

    def list_edges(self) -> Ids:
        edges = list_formula_edges(self.formula, self.children)
        return edges[edges[:, 0] < len(self.tabulator.variables)]

    def _tabulate_formula(self, full_formula: Formula) -> Iterator[TableBatch]:
        """Tabulate `full_formula` in groups whose children have the same states."""
        domain_ids = self.tabulator.variables.domain_ids[self.children]
        for rows in group_equal_rows([domain_ids]):
            formula = full_formula if rows is None else take_positions(full_formula, rows)
            with self.evaluator.locate_errors(self.source.span):
                for positions, group in self.tabulator.tabulate_formula(formula, self.source.span):
                    yield TableBatch(positions if rows is None else rows[positions], group)

    def _require_states(self, part: TableBatch, state_count: int | None) -> States:
        variables = self.tabulator.variables
        states = variables.domains[
            int(variables.require_domain_ids(self.children[part.positions[:1]])[0])
        ]
        if state_count and len(states) != state_count:
            problem = (
                f"{{}} has {format_count(len(states), 'state')}, and this is for {state_count}"
            )
            raise self._make_error(part, (0,), problem, None)
        return states

    def _make_error(
        self, part: TableBatch, index: tuple[int, ...], problem: str, hint: str | None
    ) -> ModelError:
        position = part.positions[index[0]]
        context = self.tabulator.describe_entry(part.group, index)
        name = self.tabulator.variables.names[self.children[position]]
        message = problem.replace("{}", name, 1) + context
        return self.evaluator.loop.make_error(
            message, self.source.span, self.iterations[position], hint
        )

    def _make_group(self, part: TableBatch, probabilities: Table) -> FactorGroup:
        return make_factor_group(
            np.column_stack([part.group.scopes, self.children[part.positions]]), probabilities
        )


@dataclass(frozen=True)
class StochasticCpd(_FormulaCpd):
    """The formula gives rows of probabilities. If `binary_view` is set, it identifies the true
    state, and each row is (false, true).
    """

    state_count: int
    binary_view: StateView | None

    def infer_states(self, first_index: int) -> States:
        return make_default_states(self.state_count)

    def build_groups(self, report: Report) -> Iterator[FactorGroup]:
        formula = self.lowering.rewrite_formula(self.formula)
        if is_application(self.formula, BERNOULLI) and (
            log1m := self.lowering.find_log1m(self.formula.operands[0])
        ):
            assert isinstance(formula, Application)
            formula = make_application(_BERNOULLI_WITH_LOG1M, log1m, *formula.operands)
        for part in self._tabulate_formula(formula):
            states = self._require_states(part, self.state_count)
            rows = clear_residues(part.group.distinct.tables)
            if (is_invalid := ~((rows >= 0) & (rows <= 1 + table_checks.ROW_TOLERANCE))).any():
                index = find_first_true(is_invalid)
                value = rows[index[:-1]][1] if self.binary_view else rows[index]
                if math.isnan(value):
                    raise self._make_error(
                        part, index, "a probability of {} has no value", ops.NAN_HINT
                    )
                hint = "a probability lies between 0 and 1; sigmoid( ) and softmax( ) take scores"
                raise self._make_error(part, index, f"a probability of {{}} is {value:.6g}", hint)
            sums = rows.sum(axis=-1, keepdims=True)
            deviations = np.abs(sums - 1) - table_checks.ROUNDING_TOLERANCE
            if deviations.max() > table_checks.QUIET_ROW_TOLERANCE:
                index = find_first_true(deviations == deviations.max())
                problem = f"the probabilities of {{}} sum to {sums[index]:.6g}"
                (sum_problem,) = self._make_error(part, index, problem, None).problems
                if deviations.max() > table_checks.ROW_TOLERANCE:
                    raise ModelError(sum_problem)
                report.add_note(f"{sum_problem.message}, and were rescaled to 1", self.source.span)
            step = get_levels(states, self.binary_view).step if self.binary_view else 1
            yield self._make_group(part, (rows / sums)[..., ::step])


@dataclass(frozen=True)
class DeterministicCpd(_FormulaCpd):
    """The formula gives each child's value, or its state index if `state_count` is set. If
    `binary_view` is set, it identifies the true state, and the formula gives false or true.
    """

    state_count: int | None = None
    binary_view: StateView | None = None

    @cached_property
    def _parts(self) -> list[TableBatch]:
        formula = self.lowering.rewrite_formula(self.formula)
        if self._log1m:
            is_near_one = make_application(
                ops.OPERATORS["<"],
                self._log1m,
                make_constant(math.log(NEAR_ONE_TOLERANCE), formula.size),
            )
            formula = make_application(ops.CHOOSE, is_near_one, formula, self._log1m)
        return list(self._tabulate_formula(formula))

    @cached_property
    def _log1m(self) -> Formula | None:
        """log(1 - p), if the formula is a probability p. Where p is near 1, the tables store this
        negative value instead.
        """
        return (
            None if self.state_count or self.binary_view else self.lowering.find_log1m(self.formula)
        )

    def infer_states(self, first_index: int) -> States | None:
        if self.state_count or self.binary_view:
            return make_default_states(self.state_count or 2)
        if (self.tabulator.variables.domain_ids[self.list_edges()[:, 0]] == UNKNOWN_DOMAIN).any():
            return None
        part_values = ops.unify_dtypes(
            *(np.unique(part.group.distinct.tables) for part in self._parts)
        )
        values = np.unique(np.concatenate(part_values))
        check_state_count(self.source, max(1, len(values)))
        near_one_labels = []
        if self._log1m:
            near_one_labels = list(map(_format_near_one, values[values < 0][::-1]))
            values = values[values >= 0]
        if not ops.is_text(values):  # 0.1 + 0.2 and 0.3 are one state
            values = np.unique([float(f"{x:.12g}") for x in values[np.isfinite(values)].tolist()])
        labels = dict.fromkeys([*ops.to_text(values).tolist(), *near_one_labels])
        return tuple(filter(None, labels)) or ("0",)

    def build_groups(self, report: Report) -> Iterator[FactorGroup]:
        for part in self._parts:
            states = self._require_states(part, self.state_count)
            values = part.group.distinct.tables
            if (
                values[0].size * len(states) > MAX_ENTRIES
                or values.size * len(states) > MAX_ELEMENTS
            ):
                problem = f"the table of {{}} is too large: the limit is {MAX_ENTRIES:,} entries"
                raise self._make_error(part, (0,), problem, None)
            if self._log1m:
                complements = np.exp(values)
                values = np.where(values < 0, -np.expm1(values), values)
            codes = self._make_state_finder(states)(values)
            if self._log1m and (exact_complements := find_complements(states)):
                nearest_codes = np.abs(complements[..., None] - exact_complements).argmin(axis=-1)
                codes = np.where(
                    (codes >= 0) & (complements < NEAR_ONE_TOLERANCE), nearest_codes, codes
                )
            if (codes < 0).any():
                value = ops.to_text(values[(index := find_first_true(codes < 0))].reshape(1))[0]
                if not value:
                    raise self._make_error(part, index, "{} has no value", ops.NAN_HINT)
                hint = f"its states are {format_list(states)}; even an impossible row needs one"
                raise self._make_error(
                    part, index, f"{{}} has no state {value}, which this gives", hint
                )
            yield self._make_group(part, to_one_hot(codes, len(states)))

    def _make_state_finder(self, states: States) -> Callable[[np.ndarray], Ids]:
        """Return a function that maps values to state indices, with -1 where no state matches."""
        numbers = parse_numeric_states(states)
        if self.binary_view and len(states) == 2 and (self.state_count or not numbers):
            numbers = tuple(map(float, get_levels(states, self.binary_view)))
        elif self.state_count:
            numbers = tuple(map(float, range(self.state_count)))

        def find_codes(values: np.ndarray) -> Ids:
            if numbers and not ops.is_text(values):
                is_match = np.isclose(
                    values[..., None],
                    numbers,
                    rtol=1e-11,
                    atol=1e-11 * min(1, max(map(abs, numbers))),
                )
            else:
                is_match = ops.to_text(values)[..., None] == canonicalize_labels(states)
            return np.where(is_match.any(axis=-1), is_match.argmax(axis=-1), -1)

        return find_codes


def _format_near_one(log1m: float) -> str:
    """Format 1 - exp(`log1m`), with 12 significant digits of its distance from 1."""
    value = Context(prec=400).subtract(1, Decimal(f"{math.exp(log1m):.12g}"))
    return f"{value:f}"
