"""Selects a model file format by the suffix of a path."""

from collections.abc import Iterator

from pgmdsl.errors import Report, Span
from pgmdsl.files import PathLike, read_text, select_by_suffix
from pgmdsl.frontend.parsing import parser
from pgmdsl.frontend.parsing.pgm_comments import read_comments
from pgmdsl.io.formats import FORMATS, Format
from pgmdsl.io.pgm import statement_writer
from pgmdsl.model.declarations import Declaration
from pgmdsl.model.model_annotations import Annotation


def _read_pgm(file: Span, report: Report) -> Iterator[Declaration | Annotation]:
    declarations = []
    for declaration in parser.iter_declarations(file, report):
        declarations.append(declaration)
        yield declaration
    if "#" in file.text:
        yield from read_comments(file.text, declarations)


PGM_FORMAT = Format(read_text, _read_pgm, statement_writer.write_model)


def get_format(path: PathLike) -> Format:
    return select_by_suffix(path, {".pgm": PGM_FORMAT, **FORMATS})
