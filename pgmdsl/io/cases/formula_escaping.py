"""Escaping of text that a spreadsheet would otherwise run as a formula."""

import re

from pgmdsl.model.variables import parse_numeric_label

# leading apostrophes match too, so that escaping is reversible
FORMULA_PREFIX = re.compile(r"^[ ']*[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA_PREFIX.match(text) and parse_numeric_label(text) is None else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if escape_formula(cell[1:]) == cell else cell
