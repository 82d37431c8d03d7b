"""The sheets of an Excel workbook as CSV text, so that one reader serves both formats."""

import csv
import io
import os
import re
import zipfile
import zlib
from typing import Any

from pgmdsl.errors import convert_memory_error, make_model_error
from pgmdsl.files import PathLike, read_bytes
from pgmdsl.model.model_limits import MAX_LINE_LENGTH, MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES
from pgmdsl.model.variables import format_shortest

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SHEET_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES)

_MULTI_LETTER_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d+"[^>/]*>')
_NUMBER_WITH_COMMA = re.compile(r"[^\w,]*[\d.\s]*,[\d,.eE+-]+\s*|\W*\d+(\.\d{3}){2,}\s*")
_ROW_NUMBER = re.compile(rb'row [^>]*?\br="(\d{1,9})"')
_UNCALCULATED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)

# global: there is no per-reader limit
csv.field_size_limit(max(MAX_LINE_LENGTH, csv.field_size_limit()))


def read_sheets(path: PathLike) -> dict[str, str]:
    """Return the CSV text of each visible, non-empty sheet, keyed by name."""
    import python_calamine as calamine

    name, file, sheets = os.fspath(path), io.BytesIO(read_bytes(path)), {}
    try:
        with convert_memory_error(name):
            _validate_workbook(file, name)
            file.seek(0)
            workbook = calamine.CalamineWorkbook.from_filelike(file)
            for metadata in workbook.sheets_metadata:
                is_visible = metadata.visible == calamine.SheetVisibleEnum.Visible
                if is_visible and metadata.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                    sheets[metadata.name] = _format_sheet(sheet)
    except (
        calamine.CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        EOFError,
    ) as error:
        hint = "save it from the spreadsheet program as .xlsx with no password, or as CSV"
        raise make_model_error(
            f"cannot read {name} as an Excel workbook: {error}", hint=hint
        ) from None
    if not (sheets := {title: text for title, text in sheets.items() if text}):
        raise make_model_error(f"{name} holds no values")
    return sheets


def _validate_workbook(file: io.BytesIO, name: str) -> None:
    """Reject what calamine mishandles: it aborts the process if a sheet's bounding box does not fit
    in memory, and reads a formula with no stored result as an empty cell.
    """
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            limit = f"{MAX_WORKBOOK_BYTES >> 20:,} MB"
            raise make_model_error(
                f"{name} unpacks to more than the limit of {limit}", hint="save it as CSV"
            )
        for xml in (archive.read(x) for x in archive.namelist() if "worksheets/" in x):
            width = max(map(_parse_column, set(_MULTI_LETTER_COLUMN.findall(xml))), default=1)
            last_row = _ROW_NUMBER.match(xml, max(0, xml.rfind(b"row ")))
            if last_row and width * int(last_row[1]) > MAX_SHEET_CELLS:
                message = (
                    f"a sheet of {name} spans more than the limit of {MAX_SHEET_CELLS:,} cells"
                )
                raise make_model_error(message, hint="delete any stray cell far from the table")
            if b"</f>" in xml and (cell := _UNCALCULATED_FORMULA.search(xml)):
                message = f"{name}: the formula in cell {cell[1].decode()} has no stored result"
                raise make_model_error(
                    message, hint="open the workbook in a spreadsheet program, and save it"
                )


def _parse_column(letters: bytes) -> int:
    return sum((letter - 64) * 26**exponent for exponent, letter in enumerate(reversed(letters)))


def _format_sheet(sheet: Any) -> str:
    """Convert `sheet` to CSV, with line numbers equal to row numbers.

    A vertically merged cell is repeated in each of its rows.
    """
    if sheet.start is None:
        return ""
    rows, (start_row, start_column) = sheet.to_python(preserve_errors=True), sheet.start
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
        if (
            start_row <= first_row < start_row + len(rows)
            and 0 <= column - start_column < sheet.width
        ):
            for row in rows[first_row - start_row + 1 : last_row - start_row + 1]:
                row[column - start_column] = rows[first_row - start_row][column - start_column]
    if any(
        isinstance(cell, str) and len(cell) < 40 and _NUMBER_WITH_COMMA.fullmatch(cell)
        for row in rows
        for cell in row
    ):
        rows = [list(map(_pad_decimals, row)) for row in rows]
    text = io.StringIO()
    text.write("\n" * start_row)
    csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def _pad_decimals(cell: Any) -> Any:
    """Append 0 to a float such as 1.234, so that its point is not read as a thousands separator
    when the sheet also has text such as 1,5.
    """
    return (
        f"{text}0"
        if isinstance(cell, float)
        and (text := format_shortest(cell))[-4:-3] == "."
        and "e" not in text
        else cell
    )


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return format_shortest(cell)
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(getattr(cell, "value", cell))  # an error such as #DIV/0! has a value
