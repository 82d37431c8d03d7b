"""Loads a model from a file or from text."""

import gc
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from pgmdsl.api.format_lookup import PGM_FORMAT, get_format
from pgmdsl.api.parameter_updates import read_data_arrays
from pgmdsl.api.public_model import Model
from pgmdsl.errors import MAX_PROBLEMS, ModelNote, Report, convert_memory_error, make_model_error
from pgmdsl.files import PathLike, get_format_suffix, make_text_span
from pgmdsl.frontend.lowering.model_building import build_model
from pgmdsl.io.pgm.version_migration import (
    is_converted_version_1,
    migrate_converted,
    migrate_version_1,
)
from pgmdsl.model.declarations import Const, Declaration, Node, Var
from pgmdsl.model.expressions.syntax_tree import Name
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.model_definition import Model as Definition

_TEXT_SOURCE_NAME = "<text>"

Data = Mapping[str, Any]
DeclarationReader = Callable[[Report], Iterable[Declaration | Annotation]]


def load(path: PathLike, data: Data | None = None) -> Model:
    """Load a model from a file.

    Args:
        path: A `.pgm`, `.bif`, XMLBIF, `.net`, `.xdsl`, `.uai` or Gaussian `.json` file,
            optionally gzipped. The suffix selects the format.
        data: For each `data` name in the model, an array or the path of a spreadsheet or NumPy
            file.

    Returns:
        The validated `Model`. Each of its `notes` is also issued as a `ModelNote` warning.

    Raises:
        ModelError: The file cannot be read, or the model is invalid.
    """
    file_format = get_format(path)
    return build_from_reader(
        lambda report: file_format.read_declarations(file_format.load_file(path), report),
        os.fspath(path),
        data,
    )


def load_version_1(path: PathLike, data: Data | None = None) -> Model:
    """Load a `.pgm` file, using format version 1's choice of true state where none is named."""

    def read_migrated(report: Report) -> list[Declaration | Annotation]:
        items = list(PGM_FORMAT.read_declarations(PGM_FORMAT.load_file(path), report))
        declarations = [item for item in items if not isinstance(item, Annotation)]
        return [*migrate_version_1(declarations), *items[len(declarations) :]]

    return build_from_reader(read_migrated, os.fspath(path), data)


def parse(text: str, data: Data | None = None) -> Model:
    """Parse a model from `.pgm` source text.

    Args:
        text: The source text.
        data: For each `data` name in the model, an array or the path of a spreadsheet or NumPy
            file.

    Returns:
        The validated `Model`. Each of its `notes` is also issued as a `ModelNote` warning.

    Raises:
        ModelError: The text has a syntax error, or the model is invalid.
    """
    if not isinstance(text, str):
        raise make_model_error(
            f"parse takes a str, not {type(text).__name__}", hint="load reads a file"
        )
    return build_from_reader(
        partial(PGM_FORMAT.read_declarations, make_text_span(text, _TEXT_SOURCE_NAME)),
        _TEXT_SOURCE_NAME,
        data,
    )


def build_from_reader(
    read_declarations: DeclarationReader, source: str, data: Data | None
) -> Model:
    definition = build_definition(read_declarations, source, read_data_arrays(data))
    for note in definition.notes:
        warnings.warn(str(note), ModelNote, stacklevel=3)
    return Model(definition)


def build_definition(read_declarations: DeclarationReader, source: str, arrays: Data) -> Definition:
    is_pgm = source == _TEXT_SOURCE_NAME or get_format_suffix(source) == ".pgm"
    report, items = Report(), None
    with _disable_garbage_collection(), convert_memory_error(source):
        with report:
            items = list(_limit_duplicates(read_declarations(report)))
        if items is None:
            report.raise_errors()
        declarations = [item for item in items or () if not isinstance(item, Annotation)]
        annotations = [item for item in items or () if isinstance(item, Annotation)]
        if is_pgm and not annotations and is_converted_version_1(declarations):
            declarations = migrate_converted(declarations, report)
        try:
            return build_model(declarations, arrays, report, source).replace_annotations(
                annotations
            )
        except RecursionError:
            message = (
                f"{source} has too long a chain of constants, or of operators such as / and or"
            )
            raise make_model_error(
                message, hint="a hundred are allowed; use an array and a sum"
            ) from None


def _limit_duplicates(
    declarations: Iterable[Declaration | Annotation],
) -> Iterator[Declaration | Annotation]:
    """Stop after more than `MAX_PROBLEMS` duplicate names.

    Each duplicate is an error, so a file of one repeated line need not be read to the end.
    """
    declared_keys, duplicate_count = set(), 0
    for declaration in declarations:
        yield declaration
        if isinstance(declaration, Var | Node | Const) and isinstance(declaration.name, Name):
            duplicate_count += (key := (type(declaration), declaration.name.text)) in declared_keys
            declared_keys.add(key)
            if duplicate_count > MAX_PROBLEMS:
                return


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Parsing allocates many objects and no cycles; collection would take half of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
