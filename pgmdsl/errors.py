"""Exception classes, source spans, and the formatting of diagnostics."""

import difflib
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

MAX_PROBLEMS = 100
_MAX_MESSAGE_LENGTH = 900
_EXCERPT_RADIUS = 60  # characters shown on each side of the caret


class Span(NamedTuple):
    """The characters `text[start:end]` of the file named `source`.

    For input from Python, `text` is empty and `source` describes the input.
    """

    source: str
    text: str
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.text.rfind("\n", 0, self.start)

    def with_range(self, start: int, end: int) -> Span:
        """Return another span of the same file."""
        return Span(self.source, self.text, start, end)

    def __repr__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}" if self.text else self.source


@dataclass(frozen=True)
class Problem:
    """One error or note: its message, its source span, and a hint for fixing it."""

    message: str
    span: Span | None = None
    hint: str | None = None
    severity: str = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", truncate_text(self.message))
        object.__setattr__(self, "hint", self.hint and truncate_text(self.hint))

    def __str__(self) -> str:
        location = f"{self.span!r}: " if self.span else ""
        lines = [sanitize_text(f"{location}{self.severity}: {self.message}")]
        if self.span and self.span.text:
            lines += _format_excerpt(self.span)
        if self.hint:
            lines.append(sanitize_text(f"  hint: {self.hint}"))
        return "\n".join(lines)


def _format_excerpt(span: Span) -> list[str]:
    from rich.cells import cell_len

    prefix = span.text[max(0, span.start - _EXCERPT_RADIUS - 1) : span.start].rpartition("\n")[2]
    suffix = span.text[span.start : span.start + _EXCERPT_RADIUS + 1].partition("\n")[0]
    if len(prefix) > _EXCERPT_RADIUS:
        prefix = "..." + prefix[-_EXCERPT_RADIUS:]
    if len(suffix) > _EXCERPT_RADIUS:
        suffix = suffix[:_EXCERPT_RADIUS] + "..."
    prefix, suffix = sanitize_text(prefix), sanitize_text(suffix)
    caret = " " * cell_len(prefix) + "^" * max(1, cell_len(suffix[: span.end - span.start]))
    line_number = str(span.line)
    return [f"  {line_number} | {prefix}{suffix}".rstrip(), f"  {' ' * len(line_number)} | {caret}"]


def truncate_text(text: str, max_length: int = _MAX_MESSAGE_LENGTH) -> str:
    """Elide the middle of `text` if it exceeds `max_length`: a quoted name or cell may be as long
    as its file.
    """
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 3]} ... {text[-max_length // 3 :]}"


def sanitize_text(text: str) -> str:
    """Replace the control characters that a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def format_list(items: Iterable[object], max_items: int = 12) -> str:
    texts = [truncate_text(str(item), 200) for item in islice(items, max_items + 1)]
    return ", ".join([*texts[:max_items], "..."] if len(texts) > max_items else texts)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest_name(word: str, candidates: Iterable[str]) -> str | None:
    by_casefold = {name.casefold(): name for name in islice(candidates, 5000) if len(name) < 200}
    matches = difflib.get_close_matches(word[:100].casefold(), by_casefold, n=1)
    return f"did you mean {by_casefold[matches[0]]}?" if matches else None


class PgmError(Exception):
    """The base class of pgmdsl's exceptions.

    It is raised directly when no subclass applies, as when an optional package is not installed or
    an executor fails.
    """


class ModelError(PgmError):
    """A file cannot be read, or a model, query or evidence is invalid.

    One exception reports up to 100 errors, in source order. `str(error)` formats each with its
    location, a source excerpt and a hint, where it has them.

    Attributes:
        problems: The errors. Each has a `message`, a source `span` or None, and a `hint` or None.
    """

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems: Sequence[Problem] = problems

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.problems))


class OptionError(PgmError, ValueError):
    """An option is unknown or out of range, or the requested method does not support the model.

    For example, `method="exact"` raises it if elimination needs too much memory. It is also a
    `ValueError`.
    """


class ImpossibleEvidence(PgmError):
    """The evidence has probability zero, so the posterior is undefined.

    Attributes:
        conflict: Observations that cannot all be true, by variable name. It may be empty.
    """

    def __init__(self, message: str, conflict: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.conflict = conflict or {}


class NoPossibleState(Exception):
    """Raised by passes that have no variable names. Callers convert it to `ImpossibleEvidence`."""


class NotConverged(PgmError):
    """The tolerance was not reached, MCMC chains did not converge, or EM was still improving.

    A call that fixes `samples` or `warmup` instead returns a result whose `converged` may be false,
    unless it made no valid draw, or `sample` reached the time limit before making `n` draws.

    Attributes:
        result: The call's best result so far, such as an `Answer` or `Draws`; None if there is
            none.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def call_best_effort[Result](
    call: Callable[..., Result], *arguments: object, **options: Any
) -> Result:
    """Return the result of `call`, even if it did not converge."""
    try:
        return call(*arguments, **options)
    except NotConverged as error:
        if error.result is None:
            raise
        return error.result  # type: ignore[no-any-return]


class ModelNote(UserWarning):
    """A warning about input that was accepted but may be a mistake, such as a rescaled table row.

    It is issued through the `warnings` module, and can be filtered by this category. A model's own
    notes are also in `model.notes`.
    """


def make_model_error(message: str, span: Span | None = None, hint: str | None = None) -> ModelError:
    return ModelError(Problem(message, span, hint))


@contextmanager
def convert_memory_error(source: str) -> Iterator[None]:
    """Convert MemoryError to `ModelError`: a file within every limit may still exhaust memory."""
    try:
        yield
    except MemoryError as error:
        error.__traceback__ = None  # its frames reference the large allocations
        raise make_model_error(f"{source} is too large for the memory available") from None


@contextmanager
def convert_read_errors(source: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert OSError and `error_types` to a `ModelError` that names `source`."""
    error_types = (OSError, *error_types)
    try:
        yield
    except error_types as error:
        cause = getattr(error, "strerror", None) or error
        raise make_model_error(f"cannot read {source}: {cause}") from None


def import_optional(module: str, purpose: str) -> Any:
    """Import an optional dependency, or raise `PgmError` with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise PgmError(f"{purpose} needs {package}: pip install {package}") from None


class Report:
    """Collects problems, so that one run reports them all.

    A `ModelError` raised inside `with report:` is recorded, and execution continues after the
    block.
    """

    def __init__(self) -> None:
        self.errors: list[Problem] = []
        self.notes: list[Problem] = []

    def copy(self) -> Report:
        report = Report()
        report.errors, report.notes = self.errors.copy(), self.notes.copy()
        return report

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, ModelError) or len(self.errors) >= MAX_PROBLEMS:
            return False
        for problem in error.problems:
            self.add_error(problem.message, problem.span, problem.hint)
        return True

    def add_error(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        self.errors.append(Problem(message, span, hint))
        if len(self.errors) >= MAX_PROBLEMS:
            self.raise_errors(Problem(f"stopped after {MAX_PROBLEMS} errors", severity="note"))

    def add_note(self, message: str, span: Span | None = None) -> None:
        if len(self.notes) < MAX_PROBLEMS:
            self.notes.append(Problem(message, span, severity="note"))

    def raise_errors(self, *extra_problems: Problem) -> None:
        """Raise the errors recorded so far, if any, in source order."""
        if self.errors:
            sorted_errors = sorted(self.errors, key=lambda p: p.span.start if p.span else 0)
            raise ModelError(*sorted_errors, *extra_problems) from None
