"""Printing of model lines, draws and name-value pairs, fitted to the terminal."""

import sys
from collections.abc import Callable, Iterable
from itertools import accumulate

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from pgmdsl.cli.repl.model_draft import Draft
from pgmdsl.errors import sanitize_text
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.frontend.parsing.pygments_lexer import PgmLexer
from pgmdsl.io.pgm import statement_writer
from pgmdsl.io.pgm.factor_writer import quote_if_needed
from pgmdsl.model.declarations import Const, Declaration
from pgmdsl.model.expressions.formula_arrays import describe_shape
from pgmdsl.results.csv_writer import write_csv
from pgmdsl.results.posterior_draws import Draws

# `_MAX_ROWS` limits both the rows of one statement and the draws shown
_MAX_STATEMENTS, _MAX_ROWS, _MAX_ROW_LENGTH = 300, 40, 400


def print_lines(
    draft: Draft, should_show: Callable[[Declaration], bool], empty_message: str
) -> None:
    console, model = Console(soft_wrap=True), draft.definition
    writer = statement_writer.StatementWriter(model)
    syntax = Syntax("", PgmLexer(), theme="ansi_dark")
    numbered_lines = enumerate(statement_writer.merge_state_declarations(model), 1)
    selected_lines = [
        (i, line) for i, line in numbered_lines if any(map(should_show, walk_declarations([line])))
    ]
    if not selected_lines:
        print(sanitize_text(empty_message))
    for number, line in selected_lines[:_MAX_STATEMENTS]:
        if isinstance(line, Const) and line.value is None:
            text = (
                f"data {quote_if_needed(line.name.text)}  # "
                f"{describe_shape(draft.data[line.name.text].shape)}"
            )
        else:
            (text,) = writer.format_lines([line], is_top_level=True)
        rows = [
            sanitize_text(row[:_MAX_ROW_LENGTH]) + " ..." * (len(row) > _MAX_ROW_LENGTH)
            for row in text.split("\n")
        ]
        if len(rows) > _MAX_ROWS:
            rows[_MAX_ROWS - 2 : -1] = [f"  # {len(rows) - _MAX_ROWS + 1:,} more rows"]
        gutter = f"{number:>{len(str(selected_lines[-1][0]))}}  "
        highlighted_text = syntax.highlight(f"\n{' ' * len(gutter)}".join(rows))
        highlighted_text.rstrip()
        console.print(Text.assemble((gutter, "dim"), highlighted_text))
    if len(selected_lines) > _MAX_STATEMENTS:
        print(f"and {len(selected_lines) - _MAX_STATEMENTS:,} more lines; name the ones to list")


def print_draws(draws: Draws) -> None:
    """Print the draws that fit on a terminal, or all of them as CSV if output is redirected."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        write_csv([draws._to_column_batch()], sys.stdout.buffer)
        return
    terminal_width = Console().width
    columns = [
        list(map(sanitize_text, column))
        for column in draws._iter_preview_columns(_MAX_ROWS, terminal_width // 3)
    ]
    widths = [max(map(cell_len, column)) for column in columns]
    widths = widths[
        : max(1, sum(end <= terminal_width + 2 for end in accumulate(w + 2 for w in widths)))
    ]
    for row in zip(*columns, strict=True):
        print("  ".join(map(set_cell_size, row, widths)).rstrip())
    if len(draws) > _MAX_ROWS or len(widths) < len(draws._recorded_ids):
        draws_text = f"{min(len(draws), _MAX_ROWS)} of {len(draws):,} draws"
        print(
            f"{draws_text}, {len(widths)} of {len(draws._recorded_ids):,} variables; > FILE "
            "saves them all"
        )


def print_pairs(pairs: Iterable[tuple[str, object]]) -> None:
    console, table = Console(), Table.grid(padding=(0, 2), pad_edge=True)
    for name, value in pairs:
        cells = Text(name, "bold"), Text(sanitize_text(str(value)))
        if console.width < 60:
            console.print(cells[0], Padding(cells[1], (0, 0, 0, 2), expand=False))
        table.add_row(*cells)
    if console.width >= 60:
        console.print(table)
