"""Formats an answer's numbers and captions for the terminal, notebooks and pictures."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any, Protocol

from pgmdsl.errors import format_list
from pgmdsl.model.model_definition import Model

_DISPLAYED_QUANTILES = ("0.025", "0.5", "0.975")


def format_condition(
    evidence: Mapping[str, str], interventions: Mapping[str, str], max_items: int = 4
) -> str:
    terms = (
        f"{prefix}{v}={k}"
        for prefix, assignment in (("", evidence), ("do ", interventions))
        for v, k in assignment.items()
    )
    return format_list(terms, max_items)


def format_model_condition(model: Model, max_items: int = 4) -> str:
    """Return "given ..." for the evidence and interventions, or "" if there are none."""
    truncated = (
        dict(islice(x.items(), max_items + 1)) for x in (model.evidence, model.interventions)
    )
    evidence, interventions = map(model.variables.format_states, truncated)
    return f"given {format_condition(evidence, interventions, max_items)}" if model.fixed else ""


def format_heading(
    target_states: Mapping[str, str | None], condition_text: str, is_discrete: bool
) -> str:
    targets = ", ".join(name if k is None else f"{name}={k}" for name, k in target_states.items())
    return f"{'P' if is_discrete else 'p'}({targets}{' | ' * bool(condition_text)}{condition_text})"


def format_exact_probability(p: float) -> str:
    """Use six decimals, or scientific notation where they would show a positive `p` as 0."""
    return f"{p:.2e}" if 0 < p < 1e-4 else f"{p:.6f}"


def format_probability(p: float, stderr: float, is_exact: bool) -> str:
    """Give an estimate four decimals, or more if `stderr` is too small for four."""
    if is_exact:
        return format_exact_probability(p)
    decimals = max(4, math.ceil(-math.log10(stderr))) if stderr else 4
    return f"{p:.{decimals}f} ± {stderr:.{decimals}f}"


def format_moments(record: dict[str, Any], is_exact: bool) -> list[list[tuple[str, str]]]:
    """Return two rows of (name, text) pairs, rounded relative to the standard deviation."""
    scale = record["sd"] or abs(record["mean"]) or 1
    last_digit = math.floor(math.log10(scale)) - (6 if is_exact else 3)
    last_digit = min(last_digit, math.floor(math.log10(record["stderr"] or scale)))

    def format_number(x: float) -> str:
        if -10 <= last_digit <= 6:
            return f"{round(x, -last_digit) + 0.0:.{max(0, -last_digit)}f}"
        return f"{x:.{min(16, max(0, math.floor(math.log10(abs(x))) - last_digit))}e}" if x else "0"

    def format_estimate(x: float, error: float) -> str:
        return format_number(x) if is_exact else f"{format_number(x)} ± {format_number(error)}"

    values, errors = record["quantiles"], record["quantile_stderr"]
    mean = format_estimate(record["mean"], record["stderr"])
    sd = format_estimate(record["sd"], record["sd_stderr"])
    return [
        [("mean", mean), ("sd", sd)],
        [
            (f"{float(q):.1%}".replace(".0", ""), format_estimate(values[q], errors[q]))
            for q in _DISPLAYED_QUANTILES
        ],
    ]


def format_diagnostics(ess: float, rhat: float | None) -> list[str]:
    return [f"ESS {ess:,.0f}", *([] if rhat is None or math.isnan(rhat) else [f"R-hat {rhat:.3f}"])]


class RunSummary(Protocol):
    """The attributes of an `Answer` that describe how it was computed."""

    method: str
    converged: bool
    problem: str | None
    samples: int
    ess: float
    rhat: float | None
    log_z: float | None


def format_summary(answer: RunSummary, error_caption: str = "± is one standard error") -> str:
    if answer.method == "exact":
        return f"exact, ln Z {answer.log_z:.6f}" if round(answer.log_z or 0, 6) else "exact"
    parts = [answer.method, f"{answer.samples:,} draws"]
    if answer.method not in ("ancestral", "rejection"):  # whose ESS is their draw count
        parts += format_diagnostics(answer.ess, answer.rhat)
    if answer.log_z:
        parts.append(f"ln Z {answer.log_z:.3f}")
    return (
        "NOT CONVERGED: " * (not answer.converged)
        + ", ".join(parts)
        + f"; {error_caption}" * bool(error_caption)
    )
