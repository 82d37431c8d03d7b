"""Converts draws to pandas, polars and xarray, and computes per-variable MCMC diagnostics."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import OptionError, import_optional
from pgmdsl.results.draw_table import DrawTable
from pgmdsl.results.label_arrays import remap_codes, to_label_array

_AXES = ("chain", "draw")
_CHUNK_CELLS = 2**21  # values per chunk when computing diagnostics


class Diagnostics(NamedTuple):
    """The MCMC diagnostics of a variable, as returned by `Draws.diagnostics`.

    Each is a float, or for an array of variables an array of the same shape.

    Attributes:
        rhat: The rank-normalised split R-hat; NaN for a single chain or a constant variable.
        ess: The bulk effective sample size.
        stderr: The Monte Carlo standard error of the mean.
    """

    rhat: Any
    ess: Any
    stderr: Any


def to_pandas(draws: DrawTable) -> Any:
    pd = import_optional("pandas", "to_pandas")
    get_dtype = cache(lambda states: pd.CategoricalDtype(to_label_array(states)))
    batch, columns = draws._to_column_batch(), {}
    for i, (name, states) in enumerate(zip(batch.names, batch.states, strict=True)):
        cells = batch.get_column(i)
        if states:
            cells = pd.Categorical.from_codes(cells, dtype=get_dtype(states), validate=False)
        columns[name] = cells
    return pd.DataFrame(columns, copy=True)


def to_polars(draws: DrawTable) -> Any:
    pl, batch, columns = import_optional("polars", "to_polars"), draws._to_column_batch(), {}
    for i, (name, states) in enumerate(zip(batch.names, batch.states, strict=True)):
        cells = batch.get_column(i)
        if states and to_label_array(states).dtype.kind == "U":
            columns[name] = pl.Series(states, dtype=pl.Enum(states)).gather(cells)
        else:
            columns[name] = pl.Series(to_label_array(states)[cells] if states else cells.copy())
    return pl.DataFrame(columns)


def get_string_states(draws: DrawTable, name: object) -> tuple[str, ...]:
    """Return the states of `name` if its labels are not all numbers; otherwise ()."""
    states = draws.states(name)
    return states if states and to_label_array(states).dtype.kind == "U" else ()


def get_state_indices(
    draws: DrawTable, name: object, rows: slice = slice(None)
) -> NDArray[np.int64]:
    """Return indices into `draws.states(name)`. An array's elements may order their states
    differently.
    """
    variables, ids = draws._selector.variables, draws._resolve_ids(name)
    return remap_codes(variables, ids, draws.codes(name)[rows], draws.states(name))


def split_chains(draws: DrawTable, values: NDArray[Any]) -> NDArray[Any]:
    """Reshape `values` to [chain, draw, ...], dropping an incomplete last sweep. Independent draws
    form one chain.
    """
    chain_count = min(draws.chains or 1, len(draws))
    complete_sweeps = values[: len(values) // chain_count * chain_count]
    return np.asarray(complete_sweeps.reshape(-1, chain_count, *values.shape[1:]).swapaxes(0, 1))


def to_chain_array(draws: DrawTable, name: object) -> NDArray[Any]:
    """Return numbers as [chain, draw, ...], with state indices for non-numeric labels."""
    return split_chains(
        draws, get_state_indices(draws, name) if get_string_states(draws, name) else draws[name]
    )


def to_xarray(draws: DrawTable) -> Any:
    xr, data_variables, fixed = import_optional("xarray", "to_xarray"), {}, {}
    for name in draws._collapse_array_names():
        if name in _AXES:
            raise OptionError(f"the variable {name} has the name of an axis; sample the others")
        values, states = to_chain_array(draws, name).copy(), get_string_states(draws, name)
        axes = [f"{name}_dim_{k}" for k in range(values.ndim - 2)]
        attributes = {"states": list(states)} if states else {}
        if draws._is_fixed(name):
            fixed[name] = (axes, values[0, 0], attributes)
        else:
            data_variables[name] = ([*_AXES, *axes], values, attributes)
    coordinates = {axis: np.arange(k) for axis, k in zip(_AXES, values.shape, strict=False)}
    return xr.Dataset(data_variables, coordinates | fixed)


def compute_diagnostics(draws: DrawTable, name: object) -> Diagnostics:
    from pgmdsl.stats import rank_diagnostics  # SciPy is slow to import

    values = to_chain_array(draws, name)
    if values.shape[1] < rank_diagnostics.MIN_CHAIN_DRAWS:
        raise OptionError(
            f"diagnostics need {rank_diagnostics.MIN_CHAIN_DRAWS} draws in each chain, and "
            "these have "
            f"{values.shape[1]}; ask for more draws or fewer chains"
        )
    rows = np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)
    chunks = np.array_split(rows, min(len(rows), 1 + rows.size // _CHUNK_CELLS))
    statistics = (
        np.concatenate([statistic(chunk.astype(np.float64)) for chunk in chunks]).reshape(
            values.shape[2:]
        )
        for statistic in (
            rank_diagnostics.compute_rhat,
            rank_diagnostics.compute_bulk_ess,
            rank_diagnostics.compute_mean_error,
        )
    )
    return Diagnostics(*(x if x.ndim else float(x) for x in statistics))
