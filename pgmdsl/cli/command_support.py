"""Helpers that commands share: model loading, and messages on standard error."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgmdsl.api import model_saving
from pgmdsl.api.model_loading import load
from pgmdsl.api.public_model import Model, group_by_evidence
from pgmdsl.cli import cli_options as opt
from pgmdsl.errors import ModelError, ModelNote, NotConverged, OptionError, PgmError, sanitize_text
from pgmdsl.files import is_same_file, require_not_input
from pgmdsl.frontend.parsing.variable_selector import read_constant
from pgmdsl.results.posterior_draws import Draws

PIPE_CLOSED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3
EXPECTED_ERRORS = (PgmError, OSError, MemoryError)


def report_error(error: Exception) -> int:
    """Print `error`, one of `EXPECTED_ERRORS`, and return its exit status."""
    match error:
        case NotConverged():
            print_message(f"not converged: {error}")
        case ModelError():
            print(error, file=sys.stderr)
        case BrokenPipeError():  # the reader closed the pipe, as under `| head`
            return PIPE_CLOSED
        case OSError():
            print_message(f"error: cannot write {error.filename or 'the output'}: {error.strerror}")
        case MemoryError():
            print_message("error: out of memory; ask for fewer draws, variables or chains")
        case _:
            print_message(f"error: {error}")
    return NOT_CONVERGED if isinstance(error, NotConverged) else BAD_INPUT


def warn_if_low_ess(draws: Draws) -> None:
    if draws.converged and draws.ess < len(draws) / 2:
        print_message(
            f"note: these {draws.method} draws have an effective sample size of {draws.ess:,.0f}"
        )


@contextmanager
def print_model_notes() -> Iterator[None]:
    """Collect the `ModelNote` warnings of the block, then print each distinct one."""
    with warnings.catch_warnings(record=True, action="always", category=ModelNote) as notes:
        yield
    for message in dict.fromkeys(str(note.message) for note in notes):
        print(message, file=sys.stderr)


def load_model(path: str, data: list[str] | None) -> Model:
    with print_model_notes():
        return load(path, opt.parse_data_arguments(data))


def list_inputs(path: str, options: Mapping[str, Any]) -> list[object]:
    """List the files that a command reads for its model and its evidence."""
    return [path, options.get("evidence_file"), *opt.parse_data_arguments(options["data"]).values()]


def require_model_output(path: str, output: str, data: list[str] | None) -> None:
    """Raise, before any computation, if `output` has an unknown suffix or is an input file."""
    model_saving.get_writer(output)
    if is_same_file(path, output):
        raise OptionError(f"saving over {path} would lose its own text; choose another name")
    require_not_input(output, opt.parse_data_arguments(data).values())


def prepare_request(path: str, options: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
    """Load the model, and convert the command's `options` to keyword arguments for it."""
    model = load_model(path, options.pop("data"))
    evidence_path = Path(path.removesuffix(".gz") + ".evid")
    if not (options["evidence"] or options["evidence_file"]) and evidence_path.is_file():
        print_message(f"note: {evidence_path} is applied only if given to --evidence-file")
    assignments = {name: opt.parse_assignments(model, options[name]) for name in ("evidence", "do")}
    return model, options | assignments | {
        "start": parse_start_states(model, options),
        "progress": True,
    }


def group_queries(model: Model, queries: list[str] | None) -> list[list[str]]:
    """Group `queries`, or else the model's, by evidence. An empty group means every marginal."""
    return group_by_evidence(model, queries or model.queries) or [[]]


def parse_start_states(model: Model, options: dict[str, Any]) -> dict[str, Any] | None:
    states = opt.parse_assignments(model, options["start"])
    return {name: read_constant(x) if x[:1] == "[" else x for name, x in states.items()} or None


def print_message(message: str) -> None:
    print(sanitize_text(message), file=sys.stderr)
