"""Error messages that locate and explain NaN, overflow and divergence."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph, UndefinedValueError, evaluate_slots
from pgmdsl.compiler.continuous.slot_dependencies import SumGraph
from pgmdsl.compiler.continuous.sparse_gaussian import ImproperGaussianError
from pgmdsl.errors import ImpossibleEvidence, NotConverged, PgmError, format_list, make_model_error
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.model.continuous.stages import LEAVES, NO_ANNOTATION, Stage, Stages, evaluate_steps
from pgmdsl.model.expressions.operations import NAN_HINT
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids

_MAX_EXPONENT, _MAX_FACTOR = 700.0, 1e100
DIVERGENCE_THRESHOLD = 1e60  # a chain beyond this magnitude has diverged


def format_names(model: Model, slots: Ids, max_count: int = 12) -> str:
    variable_ids = slots[slots < len(model.variables)]
    return format_list(map(model.variables.names.__getitem__, variable_ids.tolist()), max_count)


def format_location(graph: EnergyGraph, line: int) -> str:
    return (
        "a table" if line == NO_ANNOTATION else f"line {graph.density.annotations[line].span.line}"
    )


def make_improper_error(model: Model, variables: Ids) -> PgmError:
    message = (
        f"the energy cannot be normalised: it does not grow in every direction of "
        f"{format_names(model, variables)}, since its precision there is not positive definite"
    )
    return make_model_error(
        message, hint="add a term such as x^2 or a prior, or observe one of them"
    )


def make_divergence_error(graph: EnergyGraph, slots: Ids) -> NotConverged:
    variables = np.flatnonzero(
        np.isin(graph.value_slots, slots) | make_mask(slots, graph.size)[: len(graph.value_slots)]
    )
    subject = format_names(graph.model, variables) or "some variable"
    if not graph.has_energies:  # a Bayesian network can always be normalised
        return NotConverged(
            f"{subject} reached values so large that they overflow; use a less vague prior"
        )
    return NotConverged(
        f"the chains diverged: {subject} grew without bound, so the energy may not be normalisable"
    )


@contextmanager
def translate_errors(graph: EnergyGraph, context: ExecutionContext) -> Iterator[None]:
    """Convert the compiler passes' exceptions, which carry only ids, into errors with names."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except ImproperGaussianError as error:
        raise make_improper_error(graph.model, error.variables) from None
    except UndefinedValueError as error:
        _check_overflow(graph)
        raise make_undefined_error(graph, error.values, context, is_sampled=False) from None
    except ImpossibleEvidence:
        _check_overflow(graph)
        raise


def _check_overflow(graph: EnergyGraph) -> None:
    """Raise if an infinite energy is due to overflow. A term is a product of at most three large
    numbers, or contains an exponential.
    """
    magnitudes = np.nan_to_num(np.abs(graph.values), posinf=0)
    for stage in graph.density.terms + graph.density.sums:
        has_exponential = any(name in ("exp", "cosh", "sinh") for name, _ in stage.form)
        inputs = np.hstack(
            [magnitudes[stage.slots], np.nan_to_num(np.abs(stage.numbers), posinf=0)]
        )
        row_maxima = inputs.max(axis=1, initial=0)
        if (is_large := row_maxima > (_MAX_EXPONENT if has_exponential else _MAX_FACTOR)).any():
            row = int(is_large.argmax())
            span = (
                None
                if stage.annotation_ids[row] == NO_ANNOTATION
                else graph.density.annotations[stage.annotation_ids[row]].span
            )
            message = (
                f"the density overflows float64, since this reads the number {row_maxima[row]:g}"
            )
            raise make_model_error(message, span, "rescale the variable and its evidence") from None


def make_undefined_error(
    graph: EnergyGraph, values: Table, context: ExecutionContext, is_sampled: bool = True
) -> PgmError:
    """Build the error for a NaN, given the slots' `values`.

    A parameter out of range is a model error. So is any other NaN, unless `is_sampled`.
    """
    sums = graph.build_sum_graph(context)
    values = _complete_values(graph, values, context, is_sampled)
    density = graph.density
    if (
        is_sampled
        and (
            is_diverged := np.abs(values[graph.value_slots[graph.reals]]) > DIVERGENCE_THRESHOLD
        ).any()
    ):
        return make_divergence_error(graph, graph.reals[is_diverged])
    # A term that reads a failed draw is not the root cause.
    is_downstream = sums.find_descendants(graph.free[np.isnan(values[graph.free])])
    for stage in _drop_noise_stages(density.terms + density.draws + density.sums):
        is_undefined = ~(
            evaluate_steps(stage, values, density.tables)[-1] > -np.inf
        ) & ~stage.find_rows_reading(is_downstream)
        if is_undefined.any():
            return _make_located_error(
                graph,
                *_trace_nan(graph, stage[[int(is_undefined.argmax())]], values),
                values,
                sums,
                is_sampled,
            )
    return NotConverged(
        "a draw had no value: a full conditional cannot be normalised, or a number has overflowed"
    )


def make_no_start_error(
    graph: EnergyGraph, values: Table, context: ExecutionContext
) -> NotConverged:
    """Build the error from the `values` of one initial state of zero density."""
    values, tables = _complete_values(graph, values, context, True), graph.density.tables
    terms = graph.select_terms(graph.is_constrained)
    lines = (
        stage.annotation_ids[evaluate_steps(stage, values, tables)[-1] == np.inf] for stage in terms
    )
    cause = next(
        (
            f", as {format_location(graph, stage_lines[0])} ruled out the last"
            for stage_lines in lines
            if len(stage_lines)
        ),
        "",
    )
    return NotConverged(
        f"no state of positive density was found to start from{cause}; "
        "the evidence may be impossible, or a product may have underflowed"
    )


def _drop_noise_stages(stages: Stages) -> Stages:
    return tuple(stage for stage in stages if not stage.is_noise)


def _complete_values(
    graph: EnergyGraph, values: Table, context: ExecutionContext, is_sampled: bool
) -> Table:
    """Return `values` with every computed slot evaluated from the variables and the noise."""
    values = np.append(values, np.full(graph.size, np.nan))[: graph.size]
    if not is_sampled:
        values[graph.free] = np.nan_to_num(values[graph.free])
    noise_slots = [stage.outputs for stage in graph.density.sums if stage.is_noise]
    is_drawn = make_mask(np.concatenate([graph.free, *noise_slots]), graph.size)
    evaluate_slots(graph.build_sum_graph(context), values, graph.density.tables, ~is_drawn)
    return values


def _make_located_error(
    graph: EnergyGraph, row: Stage, step: int, values: Table, sums: SumGraph, is_sampled: bool
) -> PgmError:
    variables, annotations, input_steps = graph.model.variables, graph.density.annotations, {step}
    for k in range(step, -1, -1):
        input_steps |= set(
            row.form[k].operands if k in input_steps and row.form[k].name not in LEAVES else ()
        )
    input_slots = [
        row.slots[0, row.form[k].operands[0]] for k in input_steps if row.form[k].name == "slot"
    ]
    ids = np.flatnonzero(
        (sums.find_ancestors(np.array(input_slots, np.int64)) & np.isfinite(values))[
            : len(variables)
        ]
    )
    variable_values = values[graph.value_slots]
    assignments = (
        variables.format_assignment(v, float(f"{variable_values[v]:.4g}")) for v in ids.tolist()
    )
    inputs_text = f", where {format_list(assignments, 6)}" if len(ids) else ""
    steps, (name, operands) = _evaluate_steps(graph, row, values), row.form[step]
    if name == "check":
        span, subject, rule = annotations[int(steps[operands[2]])]
        value_text = f", but is {steps[operands[0]]:.4g}" * (not rule.endswith("definite"))
        return make_model_error(
            f"{subject} {rule}{value_text}{inputs_text}",
            span,
            "give its inputs bounds, or use exp( ) or sigmoid( )",
        )
    problem = "has no value (NaN)" if math.isnan(steps[step]) else "is minus infinity"
    if is_sampled or row.annotation_ids[0] == NO_ANNOTATION:
        hint = "look for an overflow, or a log or root of a negative number"
        if np.isin(ids, graph.undirected).any():
            hint += "; a var can have bounds, as in var x : real(0, inf)"
        return NotConverged(
            f"the expression on {format_location(graph, row.annotation_ids[0])} "
            f"{problem}{inputs_text}; {hint}"
        )
    return make_model_error(
        f"this {problem}{inputs_text}", annotations[row.annotation_ids[0]].span, NAN_HINT
    )


def _evaluate_steps(graph: EnergyGraph, row: Stage, values: Table) -> list[float]:
    return [float(x[0]) for x in evaluate_steps(row, values, graph.density.tables)]


def _trace_nan(graph: EnergyGraph, row: Stage, values: Table) -> tuple[Stage, int]:
    """Trace a NaN back to the row and step that produced it."""
    tables, k, steps = graph.density.tables, len(row.form) - 1, _evaluate_steps(graph, row, values)
    while math.isnan(steps[k]):
        name, operands = row.form[k]
        if name == "slot":
            slot = row.slots[0, operands[0]]
            producers = (
                stage[stage.outputs == slot] for stage in _drop_noise_stages(graph.density.sums)
            )
            rows = (
                stage[np.isnan(evaluate_steps(stage, values, tables)[-1])][:1]
                for stage in producers
            )
            if (source_row := next(filter(len, rows), None)) is None:
                break
            row = source_row
            k = len(source_row.form) - 1
            steps = _evaluate_steps(graph, source_row, values)
            continue
        if name == "pick":
            operands = (operands[0], operands[2 if steps[operands[0]] == steps[operands[1]] else 3])
        causes = [
            j
            for j in (() if name == "number" else operands)
            if math.isnan(steps[j]) and row.form[j].name != "number"
        ]
        if not causes:
            break
        k = causes[0]
    return row, k
