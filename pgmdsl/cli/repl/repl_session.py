"""The REPL's session state, its undo stack, and the operations that change them."""

import re
import sys
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from pgmdsl.api.model_loading import load
from pgmdsl.api.parameter_updates import read_data_arrays
from pgmdsl.cli import cli_options as opt
from pgmdsl.cli.command_support import NOT_CONVERGED, print_message
from pgmdsl.cli.repl import evidence_statements
from pgmdsl.cli.repl.entry_splitting import extract_code, make_input_span
from pgmdsl.cli.repl.model_draft import Draft
from pgmdsl.cli.repl.overwrite_guard import OverwriteGuard
from pgmdsl.errors import (
    ModelError,
    ModelNote,
    OptionError,
    Problem,
    Report,
    Span,
    format_count,
    format_list,
    sanitize_text,
)
from pgmdsl.files import is_same_file
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.frontend.parsing import parser
from pgmdsl.model.declarations import Declaration, Energy
from pgmdsl.results import result_formatting

_MAX_UNDO_DEPTH = 200
_DATA_FILE = re.compile(r"data\s+([^=\n,]+?)\s*=\s*(.+)")


class EntryBlock(NamedTuple):
    """Consecutive entries, starting at `first_line` of the input."""

    entries: Sequence[str]
    first_line: int

    @property
    def _start_lines(self) -> list[int]:
        return list(accumulate((x.count("\n") for x in self.entries), initial=self.first_line))

    def blank_entries(self, line_numbers: Iterable[int]) -> EntryBlock:
        """Return a copy with blank lines replacing the entries that contain `line_numbers`."""
        starts = self._start_lines
        indices = {bisect_right(starts, line_number) - 1 for line_number in line_numbers}
        entries = ["\n" * x.count("\n") if i in indices else x for i, x in enumerate(self.entries)]
        return self._replace(entries=entries)

    @property
    def line_numbers(self) -> list[int]:
        """The first line number of each entry that contains code."""
        return list(compress(self._start_lines, map(extract_code, self.entries)))


@dataclass(frozen=True)
class SessionState:
    draft: Draft
    options: Mapping[str, Any] = field(default_factory=dict)
    path: str | None = None  # the loaded file; `parse_data_arguments` has its `--data` arguments
    data_files: Sequence[str] = ()
    saved: str | None = None  # path of the last save
    unsaved: bool = False  # whether declarations changed since the last save

    @property
    def model_independent_options(self) -> dict[str, Any]:
        """The options without `start`, which names the current model's variables."""
        return {name: value for name, value in self.options.items() if name != "start"}


class Session:
    def __init__(self, is_interactive: bool) -> None:
        self.is_interactive = is_interactive
        self.exit_status = 0
        self.overwrite_guard = OverwriteGuard()
        self.state = SessionState(Draft.make_empty({}))
        self.input_paths: list[object] = []  # every data file read so far
        # each earlier state, with the entry or block that replaced it
        self.undo_stack: list[tuple[SessionState, str | EntryBlock]] = []

    @property
    def draft(self) -> Draft:
        return self.state.draft

    @property
    def options(self) -> Any:
        return {**self.state.options, "progress": True}

    def apply_change(self, cause: str | EntryBlock, **changes: Any) -> None:
        old_state, new_state = self.state, replace(self.state, **changes)
        if new_state.draft.base is not old_state.draft.base:
            new_state = replace(new_state, unsaved=changes.get("unsaved", True))
            for note in new_state.draft.base.notes:
                if note not in old_state.draft.base.notes:
                    print(note, file=sys.stderr)
        self.undo_stack = [*self.undo_stack[1 - _MAX_UNDO_DEPTH :], (old_state, cause)]
        self.state = new_state

    def undo_entry(self) -> str:
        """Undo the last entry, even if it was declared as part of a block, and return its text."""
        if not self.undo_stack:
            raise OptionError("there is nothing to undo")
        snapshot = self.undo_stack, self.state
        *self.undo_stack, (self.state, cause) = self.undo_stack
        if isinstance(cause, str):
            return cause
        try:
            self.add_declarations(cause.blank_entries(cause.line_numbers[-1:]), quiet=True)
        except BaseException:
            self.undo_stack, self.state = snapshot
            raise
        return next(filter(extract_code, reversed(cause.entries)))

    def print_info(self, message: str) -> None:
        """Print `message` in an interactive session; a script prints only results."""
        if self.is_interactive:
            Console().print(Text(sanitize_text(message), "dim"))

    def print_evidence(self) -> None:
        self.print_info(describe_evidence(self.draft))

    def report_nonconvergence(self, problem: str | None) -> None:
        if problem:
            print_message(f"not converged: {problem}")
            self.exit_status = self.exit_status or NOT_CONVERGED

    def add_declarations(self, block: EntryBlock, quiet: bool = False) -> None:
        data_matches = [_DATA_FILE.fullmatch(extract_code(text)) for text in block.entries]
        files = {opt.strip_quotes(x[1]): opt.parse_path(x[2]) for x in data_matches if x}
        texts = (
            f"data {x[1]}\n" if x else text
            for x, text in zip(data_matches, block.entries, strict=True)
        )
        lines = parser.parse_file(
            make_input_span("".join(texts), block.first_line), report := Report()
        )
        report.raise_errors()
        if not lines:
            return
        old_draft = self.draft
        data = read_data_arrays(opt.parse_data_arguments([f"{k}={x}" for k, x in files.items()]))
        draft, replaced_names = old_draft.add_lines(lines, data, is_script=not self.is_interactive)
        self.input_paths += files.values()
        data_pairs = (x.split("=", 1) for x in self.state.data_files)
        self.apply_change(
            block, draft=draft, data_files=[f"{k}={files.get(k, x)}" for k, x in data_pairs]
        )
        if not quiet:
            self._print_changes(old_draft, lines, replaced_names)

    def _print_changes(
        self, old_draft: Draft, lines: Sequence[Declaration], replaced_names: list[str]
    ) -> None:
        if replaced_names:
            self.print_info(f"redefined {format_list(dict.fromkeys(replaced_names))}")
        if all(
            any(isinstance(x, Energy) for x in walk_declarations(group))
            for group in (old_draft.lines, lines)
        ):
            self.print_info(
                "added to the earlier energies; list shows them, and drop line N removes one"
            )
        if self.draft.base is old_draft.base:
            self.print_evidence()

    def load_model(
        self, cause: str, path: str, data_files: Sequence[str], is_reload: bool = False
    ) -> None:
        """Replace the model with the one at `path`. If `is_reload`, retain the typed evidence that
        is still valid.
        """
        data = opt.parse_data_arguments(data_files)
        # `apply_change` prints the notes
        with warnings.catch_warnings(action="ignore", category=ModelNote):
            draft = Draft.from_definition(load(path, data)._definition)
        self.overwrite_guard.record_load(path, draft.base)
        self.input_paths += data.values()
        for statement in (x for x in self.draft.statements if x.is_typed and is_reload):
            try:
                draft = draft.add_statements(
                    [evidence_statements.evaluate_statement(statement.line, draft.base, True)]
                )
            except ModelError as error:
                print_message(f"note: some evidence was dropped, since {error.problems[0].message}")
        if self.state.unsaved:
            self.print_info("the typed declarations were discarded; undo restores them")
        options = self.state.options if is_reload else self.state.model_independent_options
        self.apply_change(
            cause,
            draft=draft,
            options=options,
            path=path,
            data_files=data_files,
            saved=None,
            unsaved=False,
        )
        evidence_text = f"; {describe_evidence(draft)}" if draft.statements else ""
        self.print_info(f"{path}: {format_count(len(draft.variables), 'variable')}{evidence_text}")

    def save_model(self, path: str, force: bool) -> None:
        self.overwrite_guard.save_model(self.draft.model._definition, path, force)
        # Saving over the loaded file embeds its data as constants.
        data_files = () if is_same_file(path, self.state.path) else self.state.data_files
        self.state = replace(self.state, saved=path, unsaved=False, data_files=data_files)
        self.print_info(f"wrote {path}")


def describe_evidence(draft: Draft) -> str:
    return result_formatting.format_model_condition(draft.definition, 12) or "no evidence"


@contextmanager
def relocate_errors(entry: Span, text: str) -> Iterator[None]:
    """Map the spans of errors in `text`, which was parsed separately, to its offset in `entry`."""
    try:
        yield
    except ModelError as error:
        start = entry.text.find(text, entry.start)

        def relocate_problem(problem: Problem) -> Problem:
            span = problem.span
            if span is None or span.text != text or start < 0:
                return problem
            return replace(problem, span=entry.with_range(start + span.start, start + span.end))

        raise ModelError(*map(relocate_problem, error.problems)) from None
