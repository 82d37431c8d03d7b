"""Charts of draws, and of a Markov chain's steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.variables import States
from pgmdsl.results.plots.picture import BLUE, GREEN, GREY, ORANGE, PURPLE, Chart, truncate_label
from pgmdsl.stats.probability_estimates import Z_95, Floats

MAX_PANELS, MAX_IMAGES = 12, 64

_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, "#d1495b", "#4cb5cf", "#8a6d3b", GREY)
_MAX_TRACE_CHAINS, _MAX_TRACE_POINTS = 4, 2000  # the points are per chain
_MAX_TICKS = 16
_CONTOUR_MASSES = (0.999, 0.99, 0.95, 0.8, 0.5, 0.2)  # probability mass inside each contour
_GRID_SIZE = 160


class Series(NamedTuple):
    """One variable's draws."""

    name: str
    states: States  # empty if continuous
    values: NDArray[Any]  # [chain, draw]: state indices or real values


def _escape_label(label: str, max_length: int = 40) -> str:
    """Truncate `label`, and escape dollar signs, which would start Matplotlib's mathtext."""
    return truncate_label(label, max_length).replace("$", r"\$")


def _create_panels(
    panel_count: int, column_count: int, panel_size: tuple[float, float], title: str
) -> tuple[Chart, Any]:
    column_count = min(column_count, panel_count)
    row_count = -(-panel_count // column_count)
    chart = Chart(max(5.5, panel_size[0] * column_count), panel_size[1] * row_count + 0.7)
    panels = [chart.figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    chart.figure.suptitle(_escape_label(title, 100), fontsize=10, color=GREY)
    return chart, panels


def _label_states(axis: Any, states: States, max_ticks: int = _MAX_TICKS) -> None:
    ticks = range(0, len(states), -(-len(states) // max_ticks))
    axis.set_ticks(ticks, [_escape_label(states[k], 20) for k in ticks])


def _add_legend(axes: Any, lines: Sequence[Any], labels: Sequence[str]) -> None:
    placement = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    axes.legend(lines, [_escape_label(label, 20) for label in labels], frameon=False, **placement)


def _draw_image(
    axes: Any, cells: NDArray[Any], states: States, limits: tuple[float, float], **options: Any
) -> Any:
    """Draw `cells`: state indices or, if `states` is empty, real values within `limits`."""
    from matplotlib.colors import ListedColormap

    palette: Any = "viridis"
    if 0 < len(states) <= len(_COLOURS):
        palette = ListedColormap(_COLOURS[: len(states)] if states[2:] else ["#e8ebef", "#1f2d3d"])
    low, high = (-0.5, len(states) - 0.5) if states else limits
    return axes.imshow(cells, palette, vmin=low, vmax=high, **options)


def _add_colour_bar(chart: Chart, image: Any, panels: Any, states: States, shrink: float) -> None:
    bar = chart.figure.colorbar(image, ax=panels, shrink=shrink, aspect=8, pad=0.02)
    if states:
        _label_states(bar.ax.yaxis, states, len(_COLOURS))


def plot_traces(series: Sequence[Series], title: str) -> Chart:
    """Plot a line per chain, or a colour strip for discrete states, whose lines would overlap."""
    chart, panels = _create_panels(len(series), 1, (8, 1.7), title)
    for axes, (name, states, values) in zip(panels, series, strict=True):
        draw_count = values.shape[1]
        steps = np.arange(0, draw_count, -(-draw_count // _MAX_TRACE_POINTS))
        thinned = values[:_MAX_TRACE_CHAINS, steps]
        if states:
            extent = (0.5, draw_count + 0.5, len(thinned) - 0.5, -0.5)
            style = {"aspect": "auto", "interpolation": "nearest", "extent": extent}
            _add_colour_bar(
                chart, _draw_image(axes, thinned, states, (0, 1), **style), axes, states, 0.8
            )
            axes.hlines(np.arange(len(thinned) + 1) - 0.5, *extent[:2], color="white", lw=4)
            axes.set_yticks([])
        else:
            axes.set_prop_cycle(color=_COLOURS)
            axes.plot(steps + 1, thinned.T, lw=0.7, alpha=0.8)
        axes.set(ylabel=_escape_label(name), xlim=(0.5, draw_count + 0.5))
    chain_count = len(series[0].values)
    chain_text = (
        f"{_MAX_TRACE_CHAINS} of {chain_count:,}"
        if chain_count > _MAX_TRACE_CHAINS
        else chain_count
    )
    panels[-1].set_xlabel("draw" + f" of {chain_text} chains" * (chain_count > 1))
    return chart


def plot_estimates(
    series: Sequence[Series], get_efficiency: Callable[[NDArray[Any]], float], title: str
) -> Chart:
    """Plot running means. `get_efficiency` maps `[chain, draw]` values to the effective sample size
    per draw.
    """
    chart, panels = _create_panels(len(series), 1, (7, 2.2 if series[1:] else 3.2), title)
    for axes, variable in zip(panels, series, strict=True):
        draw_counts = np.unique(
            np.geomspace(min(10, variable.values.size), variable.values.size, 300).round()
        )
        lines, labels = [], []
        for colour, (label, values) in zip(_COLOURS, _iter_estimands(variable), strict=False):
            means = values.T.cumsum(dtype=np.float64)[draw_counts.astype(int) - 1] / draw_counts
            effective_counts = np.maximum(
                draw_counts * get_efficiency(values), np.minimum(draw_counts, len(values))
            )
            low, high = _compute_interval(
                means, effective_counts, None if variable.states else float(values.std())
            )
            axes.fill_between(draw_counts, low, high, color=colour, alpha=0.2, lw=0)
            lines += axes.plot(draw_counts, means, color=colour, lw=1.3)
            labels.append(f"{truncate_label(label, 10)}  {means[-1]:.4g}")
        _add_legend(axes, lines, labels)
        axes.set(
            xscale="log",
            ylabel=_escape_label(f"P({variable.name})" if variable.states else variable.name),
        )
        axes.margins(x=0)
    panels[-1].set_xlabel("draws; the band is a 95% interval")
    return chart


def _iter_estimands(variable: Series) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield (label, values) to average: the real values, or indicators of the most frequent states.
    A binary variable needs only one indicator.
    """
    if not variable.states:
        yield "mean", variable.values
        return
    counts = np.bincount(variable.values.ravel(), minlength=len(variable.states))
    commonest = sorted(np.argsort(-counts, kind="stable")[: len(_COLOURS)].tolist())
    yield from ((variable.states[k], variable.values == k) for k in commonest[len(counts) == 2 :])


def _compute_interval(
    means: Floats, effective_counts: Floats, sd: float | None
) -> tuple[Floats, Floats]:
    """Return 95% bounds. If `sd` is None, use Wilson's interval for a probability, which has
    positive width even at 0.
    """
    if sd is not None:
        centres, half_width = means, Z_95 * sd / np.sqrt(effective_counts)
    else:
        correction = Z_95**2 / effective_counts
        centres = (means + correction / 2) / (1 + correction)
        half_width = np.sqrt(correction * (means * (1 - means) + correction / 4)) / (1 + correction)
    return centres - half_width, centres + half_width


def plot_histograms(series: Sequence[Series], title: str) -> Chart:
    chart, panels = _create_panels(len(series), 3, (3.2, 2.4 if series[1:] else 3.2), title)
    for axes, (name, states, values) in zip(panels, series, strict=True):
        if states:
            frequencies = np.bincount(values.ravel(), minlength=len(states)) / values.size
            axes.bar(range(len(states)), frequencies, color=BLUE)
            _label_states(axes.xaxis, states)
            if sum(min(len(state), 20) + 1 for state in states[:_MAX_TICKS]) > 30:
                axes.tick_params("x", labelrotation=90)
        else:
            bin_count = int(np.clip(2 * values.size ** (1 / 3), 10, 100))
            counts, edges = np.histogram(values, bin_count, _compute_limits(values, 0))
            axes.stairs(counts / values.size / np.diff(edges), edges, fill=True, color=BLUE)
        axes.set(xlabel=_escape_label(name), ylabel="share" if states else "density")
    return chart


def _compute_limits(values: NDArray[Any], margin: float) -> tuple[float, float]:
    """Return axis limits without the extreme quantiles, which dominate under a heavy tail."""
    low, high = np.quantile(values, [0.001, 0.999]).tolist()
    padding = margin * (high - low) if high > low else max(0.5, abs(low) * 1e-6)
    return low - padding, high + padding


def plot_path(
    pair: Sequence[Series],
    points: Floats,
    log_density: Callable[[Floats, Floats], Floats] | None,
    title: str,
) -> Chart:
    """Plot `points`, shaped `[(x, y), point]`, over the contours of `log_density`, or of the draws
    if that is None.
    """
    chart, (axes,) = _create_panels(1, 1, (5.5, 4.6), title)
    limits = [
        (*_compute_limits(variable.values, 0.15), *coordinates)
        for variable, coordinates in zip(pair, points, strict=True)
    ]
    xs, ys = (min(x) + np.ptp(x) * np.linspace(-0.04, 1.04, _GRID_SIZE + 1) for x in limits)
    x, y = np.meshgrid((xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2, indexing="ij")
    if log_density:
        log_values = np.nan_to_num(log_density(x.ravel(), y.ravel()), nan=-math.inf, neginf=-1e300)
        density = np.exp(log_values - log_values.max()).reshape(x.shape)
    else:
        from scipy.ndimage import gaussian_filter

        counts = np.histogram2d(pair[0].values.ravel(), pair[1].values.ravel(), (xs, ys))[0]
        density = gaussian_filter(counts, _GRID_SIZE / 10 * counts.sum() ** (-1 / 6))
    descending = np.sort(density.ravel())[::-1]
    indices = np.searchsorted(descending.cumsum(), np.multiply(_CONTOUR_MASSES, descending.sum()))
    levels = np.unique([*descending[indices], 1.001 * descending[0]])
    shades = [(BLUE, 0.08 + 0.11 * k) for k in range(len(levels) - 1)]
    axes.contourf(x, y, density, levels, colors=shades)
    axes.plot(*points, color="#7a3e00", lw=0.8, alpha=0.8)
    axes.plot(*points[:, 1:], "o", color=ORANGE, ms=2.5)
    axes.plot(*points[:, :1], "o", color="white", mec="#7a3e00", mew=1.5, ms=7)
    axes.set(xlabel=_escape_label(pair[0].name), ylabel=_escape_label(pair[1].name))
    return chart


def plot_images(frames: NDArray[Any], states: States, title: str) -> Chart:
    """Plot `frames`, shaped `[image, row, column]`: state indices or real values."""
    column_count = len(frames) if len(frames) <= 4 else math.ceil(math.sqrt(2 * len(frames)))
    column_count = next(k for k in range(column_count, 0, -1) if -len(frames) % k <= k // 4)
    width = min(4, 8 / column_count)
    aspect_ratio = float(np.clip(frames.shape[1] / frames.shape[2], 0.2, 2))
    chart, panels = _create_panels(
        len(frames), column_count, (width, 0.92 * width * aspect_ratio), title
    )
    limits = _compute_limits(frames, 0)
    for axes, frame in zip(panels, frames, strict=True):
        image = _draw_image(axes, frame, states, limits)
        axes.set_axis_off()
    _add_colour_bar(chart, image, panels, states, 0.4)
    return chart


def plot_steps(distributions: Floats, states: States, title: str) -> Chart:
    """Plot a Markov chain's `distributions`, shaped `[step, state]`."""
    chart, (axes,) = _create_panels(1, 1, (7, 3.2), title)
    if len(states) <= len(_COLOURS):
        edges = np.arange(len(distributions) + 1) - 0.5
        heights = [*distributions, distributions[-1]]
        bands = axes.stackplot(edges, np.transpose(heights), colors=_COLOURS, step="post", lw=0)
        _add_legend(axes, bands[::-1], states[::-1])
        axes.set(ylabel="probability", xlim=edges[[0, -1]], ylim=(0, 1))
    else:
        from matplotlib.colors import PowerNorm

        image = axes.imshow(distributions.T, "Blues", PowerNorm(0.5), aspect="auto", origin="lower")
        chart.figure.colorbar(image, label="probability")
        _label_states(axes.yaxis, states)
    axes.set_xlabel("step")
    axes.locator_params("x", integer=True)
    return chart
