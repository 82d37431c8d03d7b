"""Writes a model to a file."""

import gzip
import os
import warnings
from collections.abc import Callable

from pgmdsl.api.format_lookup import get_format
from pgmdsl.errors import ModelNote, Report, make_model_error
from pgmdsl.files import MAX_TEXT_BYTES, PathLike, write_atomically
from pgmdsl.model.model_definition import Model


def get_writer(path: PathLike) -> Callable[[Model, Report], str]:
    return get_format(path).write_model


def serialise_model(model: Model, path: PathLike) -> bytes:
    """Return the file content for `model`, in the format that the suffix of `path` selects."""
    report, name = Report(), os.fspath(path)
    text = get_writer(path)(model, report).encode()
    if len(text) > MAX_TEXT_BYTES:
        limit = f"{MAX_TEXT_BYTES >> 20} MB"
        raise make_model_error(
            f"{name} would hold more than {limit} of text, and so could not be loaded"
        )
    for note in report.notes:  # before writing, because a warning filter may turn them into errors
        warnings.warn(str(note), ModelNote, stacklevel=4)
    return gzip.compress(text, 6, mtime=0) if name.lower().endswith(".gz") else text


def save_model(model: Model, path: PathLike) -> None:
    content = serialise_model(model, path)
    with write_atomically(path) as file:
        file.write(content)
