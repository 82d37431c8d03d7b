"""Lowering formulas to stages."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from pgmdsl.errors import Span
from pgmdsl.model.continuous.density import NO_NODE, Density, SourceAnnotation
from pgmdsl.model.continuous.formula_splitting import (
    MAX_INLINE_SUMMANDS,
    split_factors,
    split_summands,
)
from pgmdsl.model.continuous.stages import (
    FUNCTIONS,
    NO_ANNOTATION,
    NOISES,
    Stage,
    Step,
    make_stage,
    merge_stages,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Operation,
    Reduction,
    Shared,
    Values,
    VariableReference,
    is_real,
    iter_read_variables,
    make_application,
    make_constant,
    take_positions,
)
from pgmdsl.model.expressions.tabulation import Tabulator
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import concatenate_ranges, to_offsets, to_segment_ids
from pgmdsl.model.state_polarity import StateView, compute_state_values
from pgmdsl.model.variables import Ids, Variables, parse_numeric_label

_MAX_UNROLLED_EXPONENT = 16  # an integer power up to this becomes a product
_MAX_TABULATED_REFERENCES = 10
_DISCONTINUOUS_OPERATIONS = {"ceil", "floor", "round", "remainder", "equal", "not_equal"}
_DISCONTINUOUS_OPERATIONS |= {"less", "less_equal", "greater", "greater_equal"}
# Labels are encoded as integers from here, which no numeric state is likely to equal.
_FIRST_LABEL_CODE = 2.0**48


class Lowering:
    """Builds a `Density`, or extends `base`."""

    def __init__(self, variables: Variables, base: Density | None = None) -> None:
        self.variables, variable_count = variables, len(variables)
        self.slot_count = base.slot_count if base else variable_count
        self.sums, self.terms, self.draws = (
            list(stages) for stages in ((base.sums, base.terms, base.draws) if base else [()] * 3)
        )
        self.annotations = list(base.annotations if base else ())
        self.vectors = list(base.vectors if base else ())
        self.is_node = base.is_node if base else np.zeros(variable_count, bool)
        self.is_deterministic = base.is_deterministic if base else np.zeros(variable_count, bool)
        self.is_integer = base.is_integer if base else np.zeros(variable_count, bool)
        self.lacks_sampler = base.lacks_sampler if base else np.zeros(variable_count, bool)
        self.log_slots = base.log_slots if base else None
        self._tables = [base.tables if base else np.ones(1)]
        self._entry_count = len(self._tables[0])
        self._slot_cache: dict[Formula, Ids] = {}
        self._label_codes: dict[str, float] = {}
        self._annotation_ids = np.array([NO_ANNOTATION])

    def build_density(self) -> Density:
        sums, terms, draws = map(merge_stages, (self.sums, self.terms, self.draws))
        tables, annotations = np.concatenate(self._tables), tuple(self.annotations)
        return Density(
            self.slot_count,
            sums,
            terms,
            draws,
            tables,
            annotations,
            self.is_node,
            self.is_deterministic,
            self.is_integer,
            self.lacks_sampler,
            tuple(self.vectors),
            self.log_slots,
        )

    def add_annotation(self, annotation: SourceAnnotation) -> int:
        self.annotations.append(annotation)
        return len(self.annotations) - 1

    def annotate_spans(self, spans: Iterable[Span]) -> Ids:
        return np.array([self.add_annotation(SourceAnnotation(span)) for span in spans])

    @contextmanager
    def locate_rows(self, annotation_ids: Ids) -> Iterator[None]:
        """Rows added in this context get one source location, or one for each position."""
        outer_ids, self._annotation_ids = self._annotation_ids, annotation_ids
        try:
            yield
        finally:
            self._annotation_ids = outer_ids

    def allocate_slots(self, count: int) -> Ids:
        self.slot_count += count
        return np.arange(self.slot_count - count, self.slot_count)

    def add_table(self, values: Values) -> int:
        """Append `values` to the lookup tables, and return their offset."""
        self._tables.append(self.encode_labels(values).ravel())
        self._entry_count += values.size
        return self._entry_count - values.size

    def add_rows(self, stages: list[Stage], outputs: Ids | None, formula: Formula) -> None:
        """Append rows to `stages` that add each position of `formula` to its output."""
        outputs = np.full(formula.size, NO_NODE) if outputs is None else outputs
        outer_ids = self._annotation_ids
        ids = outer_ids if len(outer_ids) == formula.size else outer_ids[:1]
        for rows, term in split_summands(formula):
            self._annotation_ids = ids if rows is None or len(ids) == 1 else ids[rows]
            builder = _FormBuilder(self)
            builder.emit_term(term)
            term_outputs = outputs if rows is None else outputs[rows]
            stages.append(
                make_stage(
                    tuple(builder.steps),
                    term_outputs,
                    builder.slots,
                    builder.numbers,
                    self._annotation_ids,
                )
            )
        self._annotation_ids = outer_ids

    def define_slots(self, slots: Ids, formula: Formula) -> None:
        """Add rows to `sums` that define `slots`, with a row of 0 for each empty sum."""
        start = len(self.sums)
        self.add_rows(self.sums, slots, formula)
        defined_slots = np.concatenate([slots[:0], *(stage.outputs for stage in self.sums[start:])])
        empty_slots = np.setdiff1d(slots, defined_slots)
        self.add_rows(self.sums, empty_slots, make_constant(0, len(empty_slots)))

    def lower_to_slots(self, formula: Formula) -> Ids:
        """Return slots that hold the values of `formula`."""
        if isinstance(formula, Shared):
            return self.lower_to_slots(formula.source)[formula.positions]
        if isinstance(formula, VariableReference) and formula.is_real:
            return formula.ids
        if formula not in self._slot_cache:
            slots = self._slot_cache[formula] = self.allocate_slots(formula.size)
            self.add_rows(self.sums, slots, formula)
        return self._slot_cache[formula]

    def encode_labels(self, values: Values) -> Table:
        """Convert `values` to numbers, with a code for each non-numeric label."""
        if not ops.is_text(values):
            return values
        labels, inverse = np.unique(values, return_inverse=True)
        return np.array(list(map(self._encode_label, labels.tolist())))[inverse].reshape(
            values.shape
        )

    def _encode_label(self, label: str) -> float:
        if (value := parse_numeric_label(label)) is not None or not label:
            return math.nan if value is None else value
        return self._label_codes.setdefault(label, _FIRST_LABEL_CODE + len(self._label_codes))

    def lower_state_values(self, reference: VariableReference) -> Formula:
        """Return a formula that maps the state indices of discrete variables to their values."""
        variables, state_index = self.variables, VariableReference(reference.ids, is_real=True)
        domain_ids, inverse = np.unique(
            variables.require_domain_ids(reference.ids), return_inverse=True
        )
        domains = (variables.domains[k] for k in domain_ids.tolist())
        values = [
            self.encode_labels(np.asarray(compute_state_values(x, reference.view))) for x in domains
        ]
        origin, step = np.array([(v[0], v[:2][-1] - v[0]) for v in map(np.nan_to_num, values)]).T
        progressions = zip(values, origin, step, strict=True)
        is_value = reference.view is StateView.VALUE
        if not (
            is_value and all((v == a + d * np.arange(len(v))).all() for v, a, d in progressions)
        ):
            starts = Constant(np.array(list(map(self.add_table, values)), np.float64)[inverse])
            return make_application(LOOKUP, make_application(ops.ADD, starts, state_index))
        if not origin.any() and (step == 1).all():
            return state_index
        scaled_index = make_application(ops.MULTIPLY, Constant(step[inverse]), state_index)
        return make_application(ops.ADD, Constant(origin[inverse]), scaled_index)

    def lower_by_table(self, formula: Application) -> Ids | None:
        """Lower a discontinuous function of a few discrete variables to a table lookup.

        An example is a comparison of a sum. The result must match the discrete tables, in which
        rounding does not decide it. Return the slots, or None if this does not apply.
        """
        if formula.operation.name not in _DISCONTINUOUS_OPERATIONS or is_real(formula):
            return None
        if not any(isinstance(x, Application | Reduction) for x in formula.operands):
            return None
        if (
            sum(len(ids) for _, ids in iter_read_variables(formula))
            > _MAX_TABULATED_REFERENCES * formula.size
        ):
            return None
        tabulator, slots = Tabulator(self.variables), self.allocate_slots(formula.size)
        try:
            parts = list(
                tabulator.tabulate_formula(formula, self.annotations[self._annotation_ids[0]].span)
            )
        except ExpressionError:
            return None
        for positions, group in () if tabulator.hidden_domains else parts:
            tables = group.distinct.tables
            states = (VariableReference(ids, is_real=True) for ids in group.scopes.T)
            table_index = Constant(np.arange(len(group)) % len(tables) * 1.0)
            self.add_rows(
                self.sums,
                slots[positions],
                make_application(ops.make_lookup(tables), table_index, *states),
            )
        return None if tabulator.hidden_domains else slots

    def lower_reduction(self, reduction: Reduction) -> Ids:
        """Lower a reduction other than a sum as a pairwise tree, and return its slots."""
        is_empty = np.diff(np.sum([offsets for _, offsets in reduction.parts], axis=0)) == 0
        identity = make_constant(reduction.operation.identity or 0, int(is_empty.sum()))
        parts = [*reduction.parts, (identity, to_offsets(is_empty.astype(np.int64)))]
        segment_ids = np.concatenate([to_segment_ids(offsets) for _, offsets in parts])
        slots = np.concatenate([self.lower_to_slots(part) for part, _ in parts])
        slots, counts = slots[np.argsort(segment_ids, kind="stable")], np.bincount(segment_ids)
        while len(slots) > reduction.size:
            ranks = concatenate_ranges(np.zeros_like(counts), counts)
            odd_indices, values = np.flatnonzero(ranks % 2), VariableReference(slots, is_real=True)
            pairs = make_application(
                reduction.operation,
                take_positions(values, odd_indices - 1),
                take_positions(values, odd_indices),
            )
            slots[odd_indices - 1] = self.lower_to_slots(pairs)
            slots, counts = slots[ranks % 2 == 0], (counts + 1) // 2
        return slots[to_offsets(counts)[:-1]]


LOOKUP = Operation("lookup", np.positive)  # by flat index into `Density.tables`
PICK = Operation("pick", FUNCTIONS["pick"])


class _FormBuilder:
    """Builds one `Form`. Each `_emit_*` method returns the index of the step that has the value."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.steps: dict[Step, int] = {}
        self.slots: list[Ids] = []
        self.numbers: list[Any] = []
        self._columns: dict[bytes, int] = {}

    def emit_term(self, formula: Formula) -> None:
        """Emit a complete term. Any multiple of one slot is normalised to LINEAR."""
        scale, others = split_factors(formula)
        if isinstance(formula, Application) and formula.operation.name in NOISES:
            (parameter,) = formula.operands
            if formula.operation.name == "log_gamma_noise":
                parameter = VariableReference(self.lowering.lower_to_slots(parameter), is_real=True)
            self._emit_step(formula.operation.name, self._emit_value(parameter))
        elif len(others) == 1 and isinstance(others[0], VariableReference | Shared | Reduction):
            factor = 1.0 if scale is None else self.lowering.encode_labels(scale.values)
            self._emit_step("multiply", self._emit_number(factor), self._emit_value(others[0]))
        else:
            self._emit_value(formula)

    def _emit_step(self, name: str, *operands: int) -> int:
        return self.steps.setdefault(Step(name, operands), len(self.steps))

    def _emit_number(self, values: Any) -> int:
        self.numbers.append(values)
        return self._emit_step("number", len(self.numbers) - 1)

    def _emit_slot(self, ids: Ids) -> int:
        column = self._columns.setdefault(VariableReference(ids).key, len(self.slots))
        self.slots += [ids] * (column == len(self.slots))
        return self._emit_step("slot", column)

    def _emit_value(self, formula: Formula) -> int:
        lowering = self.lowering
        match formula:
            case Constant(values):
                return self._emit_number(lowering.encode_labels(values))
            case VariableReference(is_real=False):
                return self._emit_value(lowering.lower_state_values(formula))
            case Reduction(operation) if operation is not ops.ADD:
                return self._emit_slot(lowering.lower_reduction(formula))
            case Application() if (slots := lowering.lower_by_table(formula)) is not None:
                return self._emit_slot(slots)
            case Application(operation, operands):
                if operation is not ops.ADD or len(operands) <= MAX_INLINE_SUMMANDS:
                    return self._emit_application(formula)
        return self._emit_slot(lowering.lower_to_slots(formula))

    def _emit_application(self, formula: Application) -> int:
        operation, operands = formula.operation, formula.operands
        match operation.name, operands:
            case "multiply", _:
                scale, others = split_factors(formula)
                return self._emit_chain("multiply", [f for f in (scale, *others) if f is not None])
            case "divide", (_, Constant()):
                return self._emit_application(make_application(ops.MULTIPLY, formula))
            case "power", (base, Constant() as power) if len(power.distinct) == 1:
                if (exponent := float(power.distinct[0])) == 0.5:
                    return self._emit_step("sqrt", self._emit_value(base))
                if 1 <= abs(exponent) <= _MAX_UNROLLED_EXPONENT and exponent.is_integer():
                    return self._emit_power(self._emit_value(base), int(exponent))
            case "choose", (selector, *options):
                selector_step, result = self._emit_value(selector), self._emit_number(math.nan)
                for k, option in enumerate(options):
                    value = self._emit_value(option)
                    result = self._emit_step(
                        "pick", selector_step, self._emit_number(k), value, result
                    )
                return result
            case "lookup", _ if operation.table is not None:
                return self._emit_lookup(operation.table, operands)
        if operation.identity is not None:
            return self._emit_chain(operation.name, operands)
        return self._emit_step(operation.name, *map(self._emit_value, operands))

    def _emit_chain(self, name: str, operands: Sequence[Formula]) -> int:
        return reduce(lambda a, b: self._emit_step(name, a, b), map(self._emit_value, operands))

    def _emit_power(self, base: int, exponent: int) -> int:
        if exponent < 0:
            return self._emit_step(
                "divide", self._emit_number(1.0), self._emit_power(base, -exponent)
            )
        if exponent == 1:
            return base
        square = self._emit_step("square", self._emit_power(base, exponent // 2))
        return self._emit_step("multiply", square, base) if exponent % 2 else square

    def _emit_lookup(self, table: Values, indices: Sequence[Formula]) -> int:
        """Emit a table lookup. An index that is out of range or not an integer gives NaN."""
        start: Any = self.lowering.add_table(table)
        offsets = []
        for axis, index in enumerate(indices):
            stride, max_index = math.prod(table.shape[axis + 1 :]), table.shape[axis] - 1
            if isinstance(index, Constant):
                start = start + stride * index.values
                continue
            index_step = self._emit_value(index)
            clamped = self._emit_step(
                "maximum", self._emit_step("floor", index_step), self._emit_number(0.0)
            )
            clamped = self._emit_step("minimum", clamped, self._emit_number(max_index))
            is_valid = self._emit_step("equal", clamped, index_step)
            index_step = self._emit_step(
                "pick", is_valid, self._emit_number(1.0), index_step, self._emit_number(math.nan)
            )
            offsets.append(self._emit_step("multiply", self._emit_number(stride), index_step))
        flat_index = reduce(
            lambda a, b: self._emit_step("add", a, b), offsets, self._emit_number(start)
        )
        return self._emit_step("lookup", flat_index)
