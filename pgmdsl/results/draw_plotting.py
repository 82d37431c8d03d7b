"""Computes the chart data for draws."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import OptionError, format_list, suggest_name
from pgmdsl.model.variables import REAL_DOMAIN, UNDECLARED_ID, Ids, Variables
from pgmdsl.results.draw_conversions import get_state_indices, split_chains
from pgmdsl.results.draw_table import DrawTable
from pgmdsl.results.plots import charts
from pgmdsl.results.plots.picture import Picture
from pgmdsl.stats.probability_estimates import Floats

CHART_KINDS = ("histogram", "trace", "estimate", "path", "images")

_PATH_DRAWS = 60


class DensityOverlay(NamedTuple):
    """The parts of a path chart that come from the model and not from the draws."""

    log_density: Callable[[Floats, Floats], Floats] | None = None
    origin: Floats | None = None
    first_axis: int | None = None  # the axis updated first, if the two are updated alternately


def require_kind(kind: object, kinds: Sequence[str]) -> None:
    if kind not in kinds:
        hint = suggest_name(str(kind), kinds) or f"choose from {format_list(kinds)}"
        raise OptionError(f"cannot plot the kind {kind}; {hint}")


def select_chart_variables(
    kind: str, named_ids: Ids, candidate_ids: Ids, variables: Variables
) -> Ids:
    """Return `named_ids`, or else the first `candidate_ids` that suit `kind` (not "images")."""
    if kind == "path":
        ids = (
            named_ids
            if len(named_ids)
            else candidate_ids[variables.domain_ids[candidate_ids] == REAL_DOMAIN][:2]
        )
        if len(ids) != 2 or (variables.domain_ids[ids] != REAL_DOMAIN).any():
            raise OptionError("a path needs two continuous variables")
        return ids
    if len(named_ids) > charts.MAX_PANELS:
        raise OptionError(
            f"a chart holds at most {charts.MAX_PANELS} variables, not {len(named_ids):,}"
        )
    if not len(named_ids) and not len(candidate_ids):
        raise OptionError("every variable is observed, so there is nothing to plot")
    return named_ids if len(named_ids) else candidate_ids[: charts.MAX_PANELS // 2]


def select_image_array(names: Sequence[object], arrays: Iterable[str], variables: Variables) -> str:
    """Return the array in `names`, or else the largest of `arrays`."""
    sizes = {
        name: variables.ids_by_name[name].size for name in arrays if name in variables.ids_by_name
    }
    if names[1:] or not (names or max(sizes.values(), default=0) > 1):
        raise OptionError("images need one array of variables")
    return str(names[0]) if names else max(sizes, key=sizes.__getitem__)


def resolve_image_shape(name: str, ids: Ids, shape: Sequence[int] | None) -> tuple[int, ...]:
    size = ids.size
    if (ids == UNDECLARED_ID).any():
        raise OptionError(f"{name} has elements that are not declared; name a slice of the rest")
    if shape is not None:
        grid_shape = tuple(shape)
    elif ids.ndim == 2:
        grid_shape = ids.shape
    elif ids.ndim == 1 and math.isqrt(size) ** 2 == size:
        grid_shape = (math.isqrt(size),) * 2
    else:
        raise OptionError(f"{name} is no square or grid, so give the rows and columns as its shape")
    if len(grid_shape) != 2 or min(grid_shape) < 1 or math.prod(grid_shape) != size:
        raise OptionError(f"the shape must be rows and columns for the {size:,} elements of {name}")
    return grid_shape


def plot_draws(
    draws: DrawTable,
    names: Sequence[object],
    kind: str,
    shape: Sequence[int] | None,
    overlay: DensityOverlay = DensityOverlay(),  # noqa: B008
    condition_text: str = "",
) -> Picture:
    require_kind(kind, CHART_KINDS)
    selector, variables = draws._selector, draws._selector.variables
    title = (
        "NOT CONVERGED: " * (not draws.converged)
        + f"{draws.method}, {len(draws):,} draws {condition_text}".strip()
    )
    named_ids = selector.resolve_names(names)
    missing_names = format_list(
        x for x in variables.names.get_names(named_ids[:100]) if x not in draws
    )
    if missing_names:
        raise OptionError(f"{missing_names} was not sampled")
    if kind == "images":
        name = select_image_array(names, draws._collapse_array_names(), variables)
        grid = resolve_image_shape(name, selector.resolve_ids(name), shape)
        last_draws = slice(-charts.MAX_IMAGES, None)
        frames = (
            get_state_indices(draws, name, last_draws)
            if draws.states(name)
            else draws[name][last_draws]
        )
        return charts.plot_images(frames.reshape(-1, *grid), draws.states(name), f"{name}: {title}")
    ids = select_chart_variables(kind, named_ids, draws._get_free_ids(), variables)
    series = [_build_series(draws, name) for name in variables.names.get_names(ids)]
    if kind == "path":
        return charts.plot_path(
            series, _compute_path_points(series, overlay), overlay.log_density, title
        )
    if kind == "estimate":
        return charts.plot_estimates(
            series, lambda values: _compute_relative_ess(draws, values), title
        )
    return (
        charts.plot_traces(series, title)
        if kind == "trace"
        else charts.plot_histograms(series, title)
    )


def _build_series(draws: DrawTable, name: str) -> charts.Series:
    states = draws.states(name)
    return charts.Series(
        name, states, split_chains(draws, draws.codes(name) if states else draws[name])
    )


def _compute_relative_ess(draws: DrawTable, values: NDArray[Any]) -> float:
    from pgmdsl.stats import rank_diagnostics  # SciPy is slow to import

    if (
        draws.rhat is None
        or values.shape[1] < rank_diagnostics.MIN_CHAIN_DRAWS
        or not np.ptp(values * 1.0)
    ):
        return draws.ess / len(draws)
    return (
        float(rank_diagnostics.compute_mean_ess(values[None].astype(np.float64))[0]) / values.size
    )


def _compute_path_points(pair: Sequence[charts.Series], overlay: DensityOverlay) -> Floats:
    points = np.array([series.values[0, :_PATH_DRAWS] for series in pair])
    if overlay.origin is not None:
        points = np.column_stack([overlay.origin, points])
    if overlay.first_axis is None:
        return points
    corners, first_axis = points.repeat(2, axis=1), overlay.first_axis
    return np.array([row[1:] if k == first_axis else row[:-1] for k, row in enumerate(corners)])
