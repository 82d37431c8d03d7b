"""Arithmetic on slots. A slot holds one number: a variable, or a result that others use.

A `Stage` is many rows of one `Form`, and each row adds its value to a slot. So a model of any size
is a few arrays, and a kernel is compiled for each form and not for each model.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.variables import Ids


class Step(NamedTuple):
    name: str  # an operation; or "slot" or "number", which reads a column of the row
    operands: tuple[int, ...]  # indices of earlier steps; for a leaf, the column index


Form = tuple[Step, ...]  # the last step gives its value

LEAVES = ("slot", "number")
NOISES = ("normal_noise", "uniform_noise", "log_gamma_noise")


def make_form(name: str, *leaves: str) -> Form:
    """Return the form that applies the operation `name` to `leaves`."""
    steps = (Step(leaf, (leaves[:i].count(leaf),)) for i, leaf in enumerate(leaves))
    return (*steps, Step(name, tuple(range(len(leaves)))))


CONSTANT: Form = (Step("number", (0,)),)
LINEAR = make_form("multiply", "number", "slot")
# The noise of these two is scaled by the row's number.
NORMAL, UNIFORM = make_form("normal_noise", "number"), make_form("uniform_noise", "number")
LOG_GAMMA = make_form("log_gamma_noise", "slot")  # the slot holds the shape parameter
BUILT_IN_FORMS = (CONSTANT, LINEAR, NORMAL, UNIFORM, LOG_GAMMA)  # no generated kernel

NO_ANNOTATION = -1


@dataclass(frozen=True, eq=False)
class Stage:
    form: Form
    outputs: Ids
    slots: Ids  # [row, column]
    numbers: Table  # [row, column]
    annotation_ids: Ids  # per row: the index of its source location in `Density.annotations`

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, rows: Any) -> Stage:
        return Stage(self.form, *(column[rows] for column in self._columns))

    @property
    def _columns(self) -> tuple[Ids, Ids, Table, Ids]:
        return self.outputs, self.slots, self.numbers, self.annotation_ids

    @property
    def is_noise(self) -> bool:
        return self.form[-1].name in NOISES

    def find_rows_reading(self, slots: Mask) -> Mask:
        """Return a mask of the rows that read a slot in the mask `slots`."""
        return np.asarray(slots[self.slots].any(axis=1))

    def with_outputs(self, outputs: Ids | int) -> Stage:
        return replace(self, outputs=np.broadcast_to(outputs, len(self)))


Stages = tuple[Stage, ...]


def make_stage(
    form: Form,
    outputs: Ids,
    slots: Sequence[Any] = (),
    numbers: Sequence[Any] = (),
    annotation_ids: int | Ids = NO_ANNOTATION,
) -> Stage:
    """Build a stage from columns. A scalar column is broadcast to all rows."""

    def stack_columns(columns: Sequence[Any], dtype: type) -> Any:
        matrix: Any = np.empty((len(outputs), len(columns)), dtype)
        for k, column in enumerate(columns):
            matrix[:, k] = column
        return matrix

    row_annotation_ids = np.full(len(outputs), annotation_ids)
    return Stage(
        form,
        outputs,
        stack_columns(slots, np.int64),
        stack_columns(numbers, np.float64),
        row_annotation_ids,
    )


def merge_stages(stages: Iterable[Stage]) -> Stages:
    """Concatenate `stages` into one stage per form."""
    by_form: dict[Form, list[Stage]] = defaultdict(list)
    for stage in filter(len, stages):
        by_form[stage.form].append(stage)
    return tuple(
        Stage(form, *map(np.concatenate, zip(*(stage._columns for stage in group), strict=True)))
        if group[1:]
        else group[0]
        for form, group in by_form.items()
    )


def filter_rows(stages: Iterable[Stage], predicate: Callable[[Stage], Mask]) -> Stages:
    masked_stages = ((stage, predicate(stage)) for stage in stages)
    return tuple(
        stage if mask.all() else stage[mask] for stage, mask in masked_stages if mask.any()
    )


def filter_by_output(stages: Iterable[Stage], slots: Mask) -> Stages:
    """Select the rows whose output is in the mask `slots`."""
    return filter_rows(stages, lambda stage: slots[stage.outputs])


def list_slot_edges(stages: Iterable[Stage]) -> Ids:
    """Return the data-flow edges, as [edge, (input slot, output slot)]."""
    pairs = (
        np.stack([stage.slots.ravel(), stage.outputs.repeat(stage.slots.shape[1])], 1)
        for stage in stages
    )
    return np.concatenate([np.zeros((0, 2), np.int64), *pairs])


def count_operations(stages: Iterable[Stage]) -> int:
    return sum(len(stage) * (1 if stage.form == LINEAR else len(stage.form)) for stage in stages)


def _compute_log_normal_cdf(x: Table) -> Table:
    from scipy.special import log_ndtr

    return np.asarray(log_ndtr(x))


_LANGUAGE_OPERATIONS = (
    *ops.OPERATORS.values(),
    *ops.FUNCTIONS.values(),
    ops.MINIMUM,
    ops.MAXIMUM,
    ops.LOG_SUM,
)
FUNCTIONS: dict[str, Callable[..., Any]] = {op.name: op.function for op in _LANGUAGE_OPERATIONS} | {
    "add": np.add,
    "divide": np.divide,
    "square": np.square,
    "log1m": lambda p: np.log1p(-p),
    "log1m_exp": lambda x: np.where(x < -0.5, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "log_normal_cdf": _compute_log_normal_cdf,
    "positive_exp": lambda x: np.maximum(np.exp(x), sys.float_info.min),
    "sign_of_exp": lambda x: np.where(np.isnan(x), np.nan, x > -np.inf),
    "finite": lambda x: np.where(np.isfinite(x), x, 0),
    "guard": lambda checked, value: np.where(np.isnan(checked), np.nan, value),
    "pick": lambda level, k, yes, no: np.where(
        np.isnan(level), level, np.where(level == k, yes, no)
    ),
    "check": lambda value, holds, remark: np.where(holds == 1, value, np.nan),
}


def evaluate_operation(name: str, operands: Sequence[Table], tables: Table) -> Table:
    """Evaluate the operation `name` in NumPy, as a kernel would."""
    if name == "lookup":
        (index,) = operands
        is_in_range = (index >= 0) & (index < len(tables))
        return np.where(
            is_in_range, tables[np.where(is_in_range, index, 0).astype(np.int64)], np.nan
        )
    with np.errstate(all="ignore"):
        return np.asarray(FUNCTIONS[name](*operands))


def evaluate_steps(stage: Stage, values: Table, tables: Table) -> list[Table]:
    """Return each step's value in each row. The last axis of `values` is the slot."""
    results: list[Table] = []
    for name, operands in stage.form:
        if name in LEAVES:
            column = operands[0]
            is_slot = name == "slot"
            results.append(
                values[..., stage.slots[:, column]] if is_slot else stage.numbers[:, column]
            )
        else:
            results.append(evaluate_operation(name, [results[i] for i in operands], tables))
    return results
