"""Detection of missing values in arrays from Python."""

from typing import Any

import numpy as np


def is_missing_value(cell: Any) -> bool:
    """Return whether `cell` is None, NaN, an empty string or pandas' NA."""
    if isinstance(cell, float | np.floating):
        return bool(np.isnan(cell))
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, str) and not cell)


def fill_masked(values: Any) -> Any:
    """Replace each masked entry with None."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    return values
