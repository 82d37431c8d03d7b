"""Slots that hold log(x) and log(1 - x) of variables, beside the slot of x.

For a computed node they follow from its expression, so the node is as precise as that expression
inline. For a bounded variable they follow from its coordinate, which samplers hold in place of x.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmdsl.model.continuous.bijections import get_closed_bounds, group_bijections
from pgmdsl.model.continuous.density import NO_SLOT, Definition, Density, LogSlots
from pgmdsl.model.continuous.formula_algebra import (
    Value,
    apply_operation,
    read_slots,
    wrap_constant,
)
from pgmdsl.model.continuous.interval_analysis import (
    UNBOUNDED,
    Interval,
    enclose_intervals,
    enclose_values,
)
from pgmdsl.model.continuous.log_rewriting import LogRewriter
from pgmdsl.model.continuous.stage_lowering import Lowering
from pgmdsl.model.expressions.formulas import Formula, VariableReference
from pgmdsl.model.state_polarity import StateView, find_complements
from pgmdsl.model.variables import REAL_DOMAIN, UNKNOWN_DOMAIN, Ids, Variables, parse_numeric_states

_NO_DEFINITION = -1


class _VariableProperties:
    """A `VariableLogs` for analysis only: a continuous variable is a placeholder for its log."""

    def __init__(self, variables: Variables, log_slots: LogSlots | None) -> None:
        self.variables, self.log_slots = variables, log_slots

    def enclose_reference(self, reference: VariableReference) -> Interval:
        variables, ids = self.variables, reference.ids
        if not len(ids) or ids.max() >= len(variables) or reference.view is not StateView.VALUE:
            return UNBOUNDED
        domains = variables.list_domain_ids(ids)
        if domains == [REAL_DOMAIN] and self.log_slots:
            return enclose_values(self.log_slots.intervals[:, ids])
        if reference.is_real or UNKNOWN_DOMAIN in domains:
            return UNBOUNDED
        values = (parse_numeric_states(variables.domains[domain]) for domain in domains)
        return enclose_intervals(Interval(min(x), max(x)) if x else UNBOUNDED for x in values)

    def read_log(self, reference: VariableReference, complement: bool) -> Formula | None:
        if not reference.is_real:
            return self._read_discrete_complement(reference) if complement else None
        if not self.log_slots:
            return None
        return reference if self.log_slots.has_log[int(complement), reference.ids].any() else None

    def _read_discrete_complement(self, reference: VariableReference) -> Formula | None:
        if not self.enclose_reference(reference).high <= 1:
            return None
        domains = (self.variables.domains[k] for k in self.variables.list_domain_ids(reference.ids))
        return (
            replace(reference, view=StateView.LOG1M)
            if any(map(find_complements, domains))
            else None
        )


def analyse_variables(variables: Variables, definitions: Sequence[Definition]) -> LogSlots:
    """Find the interval of each variable, and which of its logs are more precise than its value.

    The bounds of `variables` must be final. It is fastest with `definitions` in topological order.
    """
    variable_count = len(variables)
    intervals = get_closed_bounds(variables, np.arange(variable_count))
    starts_at_zero = intervals[0] == 0
    has_log = np.stack([starts_at_zero, starts_at_zero & (intervals[1] == 1)])
    indices = np.full(variable_count, _NO_DEFINITION)
    for index, definition in enumerate(definitions):
        indices[definition.ids], intervals[:, definition.ids] = index, [[0], [1]]
    log_slots = LogSlots(
        tuple(definitions),
        indices,
        intervals,
        has_log,
        np.full((2, variable_count), NO_SLOT),
        np.full(variable_count, NO_SLOT),
    )
    properties = _VariableProperties(variables, log_slots)

    # A statement in a loop may read its own nodes, so both analyses run to a fixed point. Every
    # value is assumed to lie in [0, 1] until that is disproved, which is induction along the graph.
    is_changed = bool(definitions)
    while is_changed:
        is_changed, rewriter = False, LogRewriter(properties)
        for ids, formula, _ in definitions:
            low, high = rewriter.enclose_formula(formula)
            for side, is_outside, bound in ((0, low < 0, -math.inf), (1, high > 1, math.inf)):
                if is_outside and intervals[side, ids[0]] != bound:
                    intervals[side, ids], is_changed = bound, True
    is_changed = bool(definitions)
    while is_changed:
        is_changed, rewriter = False, LogRewriter(properties)
        for ids, formula, _ in definitions:
            for side in range(2):
                if not has_log[side, ids[0]] and rewriter.find_log(formula, bool(side)):
                    has_log[side, ids] = is_changed = True
    return log_slots


class ExpressionLowering(Lowering):
    """Lowers users' expressions, in log space where that is more precise."""

    def __init__(self, variables: Variables, base: Density | None = None) -> None:
        super().__init__(variables, base)
        self._rewriter = LogRewriter(self)
        self._pending: deque[tuple[Definition, bool]] = deque()
        self._is_borrowed = base is not None  # `log_slots` is then copied before its first change

    def declare_definitions(self, definitions: Sequence[Definition]) -> None:
        """Register all continuous deterministic nodes. Call it before lowering any expression."""
        self.log_slots = analyse_variables(self.variables, definitions)

    def rewrite_formula(self, formula: Formula) -> Formula:
        """Rewrite `formula` in log space, and define every slot that the result reads."""
        rewritten = self._rewriter.rewrite_formula(formula)
        # A queue, since a chain of computed nodes may be longer than the recursion limit.
        while self._pending:
            (ids, definition, annotation_ids), complement = self._pending.popleft()
            log = self._rewriter.take_log(definition, complement)
            with self.locate_rows(annotation_ids):
                assert self.log_slots
                self.define_slots(self.log_slots.slots[int(complement), ids], log)
        return rewritten

    def preserve_sign(self, formula: Formula) -> Formula:
        """Guard the sign of a deterministic node, since comparisons read its stored value."""
        return self._rewriter.preserve_sign(formula)

    def enclose_formula(self, formula: Formula) -> Interval:
        """Return an interval that contains every value of `formula`."""
        return self._rewriter.enclose_formula(formula)

    def find_log1m(self, formula: Formula) -> Formula | None:
        """Return log(1 - x) of a discrete probability x, or None if 1 - x loses no digits."""
        is_probability = self.enclose_formula(formula).is_probability
        return self._rewriter.find_log(formula, complement=True) if is_probability else None

    def lower_expression(self, formula: Formula) -> Ids:
        """Return new slots that hold the values of `formula`."""
        self.define_slots(slots := self.allocate_slots(formula.size), self.rewrite_formula(formula))
        return slots

    def enclose_reference(self, reference: VariableReference) -> Interval:
        return _VariableProperties(self.variables, self.log_slots).enclose_reference(reference)

    def read_log(self, reference: VariableReference, complement: bool) -> Formula | None:
        log = _VariableProperties(self.variables, self.log_slots).read_log(reference, complement)
        if not (log and reference.is_real):
            return log
        assert self.log_slots
        if (is_missing := self.log_slots.slots[int(complement), reference.ids] == NO_SLOT).any():
            if self._is_borrowed:
                slots, coordinates = self.log_slots.slots.copy(), self.log_slots.coordinates.copy()
                self.log_slots = replace(self.log_slots, slots=slots, coordinates=coordinates)
                self._is_borrowed = False
            self._allocate_logs(self.log_slots, np.unique(reference.ids[is_missing]), complement)
        return VariableReference(self.log_slots.slots[int(complement), reference.ids], is_real=True)

    def _allocate_logs(self, log_slots: LogSlots, ids: Ids, complement: bool) -> None:
        slots, indices = log_slots.slots[int(complement)], log_slots.definition_indices[ids]
        for index in np.unique(indices[indices != _NO_DEFINITION]).tolist():
            definition = log_slots.definitions[index]
            slots[definition.ids] = self.allocate_slots(len(definition.ids))
            self._pending.append((definition, complement))
        ids = ids[indices == _NO_DEFINITION]
        has_log = log_slots.has_log[int(complement), ids]
        slots[ids[~has_log]] = self._lower_value(
            apply_operation("log1m" if complement else "log", read_slots(ids[~has_log]))
        )
        for bijection in group_bijections(self.variables, ids[has_log]):
            coordinates = log_slots.coordinates[bijection.ids]
            if (is_new := coordinates == NO_SLOT).any():
                new_bijection = bijection.select_rows(is_new)
                coordinates[is_new] = self._lower_value(
                    new_bijection.compute_coordinate(read_slots(new_bijection.ids))
                )
                log_slots.coordinates[bijection.ids] = coordinates
            u = read_slots(coordinates)
            if complement:
                slots[bijection.ids] = self._lower_value(-apply_operation("softplus", u))
            elif bijection.is_interval:
                log = apply_operation("log_sigmoid", u)
                is_scaled = (bijection.scale != 1).any()
                slots[bijection.ids] = self._lower_value(
                    log + wrap_constant(np.log(bijection.scale)) if is_scaled else log
                )
            else:
                slots[bijection.ids] = coordinates

    def _lower_value(self, value: Value) -> Ids:
        self.add_rows(self.sums, slots := self.allocate_slots(value.formula.size), value.formula)
        return slots
