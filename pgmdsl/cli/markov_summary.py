"""The output of `pgm chain`."""

from collections.abc import Iterator
from typing import Any

from rich.cells import cell_len

from pgmdsl.api.markov_chain import MarkovChain
from pgmdsl.errors import sanitize_text
from pgmdsl.results.result_formatting import format_exact_probability

DEFAULT_STEPS = 10


def summarise_chain(
    chain: MarkovChain, step_count: int | None, path_count: int, **options: Any
) -> dict[str, Any]:
    """Collect the chain's properties. If `chain.start` is None, omit those that depend on it,
    unless `step_count` or `path_count` is given.
    """
    has_steps = chain.start is not None or step_count is not None or path_count
    step_count = DEFAULT_STEPS if step_count is None else step_count
    rows = chain.distributions(step_count).tolist() if has_steps else []
    has_unique_limit = chain.start is not None or len(chain.classes) == 1
    return {
        "states": chain.states,
        "distributions": [dict(zip(chain.states, row, strict=True)) for row in rows],
        "stationary": chain.stationary if has_unique_limit else None,
        "stationaries": chain.stationaries,
        "irreducible": chain.irreducible,
        "periodic": chain.periodic,
        "classes": chain.classes,
        "periods": chain.periods,
        "transient": chain.transient,
        "description": chain.description,
        "paths": chain.paths(path_count, step_count, **options).tolist() if path_count else [],
    }


def format_summary(summary: dict[str, Any]) -> Iterator[str]:
    labelled_rows = [(str(step), row) for step, row in enumerate(summary["distributions"])]
    if summary["stationary"]:
        labelled_rows.append(("stationary", summary["stationary"]))
    else:
        labelled_rows += [
            (f"stationary {i}", row) for i, row in enumerate(summary["stationaries"], 1)
        ]
    table = [["step", *map(sanitize_text, summary["states"])]]
    table += [[name, *map(format_exact_probability, row.values())] for name, row in labelled_rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(
            " " * (w - cell_len(cell)) + cell for cell, w in zip(row, widths, strict=True)
        )
    yield sanitize_text(f"the chain is {summary['description']}")
    if len(summary["classes"]) > 1:
        yield "each closed class has a stationary distribution, and --start sets their mixture"
    if summary["periodic"]:
        yield "the steps need not converge; stationary is the fraction of time in each state"
    for i, path in enumerate(summary["paths"], 1):
        yield sanitize_text(f"path {i}: {' '.join(map(str, path))}")
