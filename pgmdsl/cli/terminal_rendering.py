"""Rendering of answers as terminal text."""

from collections.abc import Iterator
from functools import cache

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from pgmdsl.errors import sanitize_text
from pgmdsl.results import result_formatting
from pgmdsl.results.map_assignment import Mode
from pgmdsl.results.query_answer import Answer

_MAX_BAR_WIDTH = 24
_MAX_STYLED_DISTRIBUTIONS = 2000
_UNLIMITED_WIDTH = 10**6  # columns, if the output is not a terminal


def print_answer(answer: Answer) -> None:
    console = Console(soft_wrap=True)
    width = console.width if console.is_terminal else _UNLIMITED_WIDTH
    segments = _iter_styled_segments(answer, "#" if console.options.ascii_only else "█", width)
    # Styling thousands of lines takes longer than sampling them.
    if console.is_terminal and len(answer) <= _MAX_STYLED_DISTRIBUTIONS:
        console.print(Text.assemble(*segments))
    else:
        print("".join(text for text, _ in segments))


def _iter_styled_segments(answer: Answer, bar_char: str, width: int) -> Iterator[tuple[str, str]]:
    """Yield (text, style) pairs. Bars shrink to fit `width`; long labels get separate lines."""
    condition = result_formatting.format_condition(answer.evidence, answer.interventions)
    is_exact = answer.method == "exact"
    pad_labels = cache(_pad_labels)
    moments = answer.get_moments()
    for targets, rows in answer.iter_tables():
        yield (
            sanitize_text(result_formatting.format_heading(targets, condition, bool(rows))) + "\n",
            "bold",
        )
        if not rows:
            for pairs in result_formatting.format_moments(moments[next(iter(targets))], is_exact):
                cells = [" ".join(pair) for pair in pairs]
                separator = "   " if len("   ".join(cells)) + 2 <= width else "\n  "
                yield f"  {separator.join(cells)}\n", ""
            continue
        labels, indent = pad_labels(tuple(row[0] for row in rows))
        numbers = [result_formatting.format_probability(p, error, is_exact) for _, p, error in rows]
        free_width = width - max(map(len, numbers)) - 4
        if indent > free_width - 4:
            labels, indent = [f"{label.rstrip()}\n    " for label in labels], 2
        bar_width = min(_MAX_BAR_WIDTH, max(0, free_width - indent))
        for label, number, (_, p, _) in zip(labels, numbers, rows, strict=True):
            yield f"  {label}{number}", ""
            yield f"  {bar_char * length}\n" if (length := round(p * bar_width)) else "\n", "cyan"
    yield result_formatting.format_summary(answer), "dim" if answer.converged else "bold red"


def _pad_labels(outcomes: tuple[tuple[str, ...], ...]) -> tuple[list[str], int]:
    """Return the labels, padded to a common width that includes the separator, and that width."""
    labels = [sanitize_text(", ".join(states)) for states in outcomes]
    width = max(map(cell_len, labels))
    width += 2 * bool(width)
    return [set_cell_size(label, width) for label in labels], width


def print_mode(mode: Mode) -> None:
    condition = result_formatting.format_condition(mode.evidence, mode.interventions)
    print(sanitize_text("most probable state" + f" given {condition}" * bool(condition)))
    width = max(map(cell_len, map(sanitize_text, mode)), default=0)
    for name, label in mode.items():
        print(f"  {set_cell_size(sanitize_text(name), width)}  {sanitize_text(label)}")
    probability = f"{mode.probability:.6g}" if mode.probability > 1e-300 else "below 1e-300"
    print(f"probability {probability} (ln {mode.log_probability:.6g})")
