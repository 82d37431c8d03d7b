"""Renders results as HTML for notebooks. Every name passes through `escape_text`."""

import html
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from pgmdsl.errors import format_count, sanitize_text
from pgmdsl.results import result_formatting
from pgmdsl.results.draw_table import DrawTable
from pgmdsl.results.plots.picture import BLUE

MAX_LISTED_VARIABLES = 12
_MAX_TABLES, _MAX_OUTCOMES, _PREVIEW_DRAW_COUNT = 24, 32, 5
_BAR_TEMPLATE = f'<div style="width:{{:.1f}}px;height:0.8em;background:{BLUE}"></div>'


def escape_text(label: object) -> str:
    """Escape `label` for HTML. Each dollar sign gets its own element, so that MathJax ignores
    it.
    """
    return html.escape(sanitize_text(str(label))).replace("$", "<span>$</span>")


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]], column_span: int = 1) -> str:
    """Render a table whose cells are already HTML."""
    head = "".join(
        f'<th colspan="{column_span}" style="text-align:left">{cell}</th>' for cell in header
    )
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def render_panel(content: str, caption: str, warning: str | None = None) -> str:
    warning_html = (
        f'<p style="color:#d1495b"><b>not converged: {escape_text(warning)}</b></p>'
        if warning
        else ""
    )
    classes = "tex2jax_ignore mathjax_ignore"
    return (
        f'<div class="{classes}">{content}<p '
        f'style="opacity:0.7">{escape_text(caption)}</p>{warning_html}</div>'
    )


def render_answer(
    answer: result_formatting.RunSummary,
    condition_text: str,
    all_tables: Iterable[tuple[dict[str, str | None], Sequence[Any]]],
    table_count: int,
    get_moments: Callable[[str], dict[str, Any]],
) -> str:
    is_exact, cards = answer.method == "exact", []
    tables = list(islice(all_tables, _MAX_TABLES + 1))
    for targets, rows in tables[:_MAX_TABLES]:
        cells = [
            [
                escape_text(", ".join(states)),
                result_formatting.format_probability(p, error, is_exact),
                _BAR_TEMPLATE.format(100 * p),
            ]
            for states, p, error in rows[:_MAX_OUTCOMES]
        ]
        cells += [[f"{len(rows) - _MAX_OUTCOMES:,} more"]] * (len(rows) > _MAX_OUTCOMES)
        if not rows:
            record = get_moments(next(iter(targets)))
            cells = [
                [*pair]
                for line in result_formatting.format_moments(record, is_exact)
                for pair in line
            ]
        heading = result_formatting.format_heading(targets, condition_text, bool(rows))
        cards.append(render_table([escape_text(heading)], cells, column_span=3))
    style = "display:flex;flex-wrap:wrap;gap:0 2em;align-items:flex-start"
    content = f'<div style="{style}">{"".join(f"<div>{card}</div>" for card in cards)}</div>'
    truncation_note = f"the first {_MAX_TABLES} of {table_count:,}; " * (len(tables) > _MAX_TABLES)
    return render_panel(
        content, truncation_note + result_formatting.format_summary(answer), answer.problem
    )


def render_draws(draws: DrawTable) -> str:
    names, *cells = (
        [*map(escape_text, row)]
        for row in zip(
            *draws._iter_preview_columns(_PREVIEW_DRAW_COUNT, MAX_LISTED_VARIABLES), strict=True
        )
    )
    ellipsis = ["…"] * (len(draws._recorded_ids) > MAX_LISTED_VARIABLES)
    rows = ([str(i), *row, *ellipsis] for i, row in enumerate(cells))
    parts = [
        f"{format_count(len(draws), 'draw')} of "
        f"{format_count(len(draws._recorded_ids), 'variable')}",
        draws.method,
    ]
    if draws.chains:
        parts += [
            format_count(draws.chains, "chain"),
            *result_formatting.format_diagnostics(draws.ess, draws.rhat),
        ]
    return render_panel(
        render_table(["", *names, *ellipsis], rows), ", ".join(parts), draws.problem
    )
