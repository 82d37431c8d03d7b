"""Plots of a model, with the inference that each requires."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmdsl.api.resolved_call import ResolvedCall
from pgmdsl.errors import call_best_effort, import_optional
from pgmdsl.inference import inference_driver
from pgmdsl.inference.method_registry import list_eligible_methods
from pgmdsl.model.case_batch import make_empty_batch
from pgmdsl.model.model_definition import Query
from pgmdsl.model.variables import Ids
from pgmdsl.results import draw_plotting, result_formatting
from pgmdsl.results.continuous_summary import Summary
from pgmdsl.results.plots import model_graphs
from pgmdsl.results.plots.picture import Picture
from pgmdsl.results.posterior_draws import Draws
from pgmdsl.stats.probability_estimates import Z_95, Floats

MODEL_PLOT_KINDS = ("network", "structure", "factors", *draw_plotting.CHART_KINDS)

_DEFAULT_DRAW_COUNTS = {
    "histogram": 100_000,
    "trace": 2000,
    "estimate": 100_000,
    "path": 40_000,
    "images": 8,
}
_DEFAULT_CHAIN_COUNTS = {"trace": 4, "path": 4}


def plot_model(
    call: ResolvedCall, names: Sequence[object], kind: str, shape: Sequence[int] | None
) -> tuple[Picture, str | None]:
    """Return the picture, and the reason if inference did not converge."""
    draw_plotting.require_kind(kind, MODEL_PLOT_KINDS)
    if kind in draw_plotting.CHART_KINDS:
        return _plot_chart(call, names, kind, shape)
    model, plotted_ids = call.model, call.resolve_recorded_ids(names)
    if kind == "factors":
        return model_graphs.plot_factor_graph(
            model, plotted_ids, result_formatting.format_model_condition(model)
        ), None
    network = model_graphs.NetworkPlot(model, plotted_ids)
    if kind == "structure":
        return network.build_picture(None), None
    queries = [Query(plotted_ids, {}, {}, is_marginal=True)]
    answer = call_best_effort(
        inference_driver.answer_queries, model, queries, call.options, call.plans
    )
    marginals = zip(
        plotted_ids.tolist(),
        map(answer.__getitem__, model.variables.names.get_names(plotted_ids)),
        strict=True,
    )
    beliefs = {
        v: f"mean {x.mean:.4g}, sd {x.sd:.3g}" if isinstance(x, Summary) else x
        for v, x in marginals
    }
    max_half_width = Z_95 * float(answer.stderr._cells.max()) * answer.converged
    caption = result_formatting.format_summary(
        answer, f"95% intervals within ±{max_half_width:.1%}" * bool(max_half_width)
    )
    return network.build_picture(beliefs, caption), answer.problem


def _plot_chart(
    call: ResolvedCall, names: Sequence[object], kind: str, shape: Sequence[int] | None
) -> tuple[Picture, str | None]:
    import_optional("matplotlib", "drawing a chart")  # fail before sampling
    model, options, variables = call.model, call.options, call.model.variables
    if kind == "images":
        names = [draw_plotting.select_image_array(names, variables.ids_by_name, variables)]
        draw_plotting.resolve_image_shape(str(names[0]), call.selector.resolve_ids(names[0]), shape)
        recorded_ids = call.resolve_recorded_ids(names)
    else:
        recorded_ids = draw_plotting.select_chart_variables(
            kind, call.selector.resolve_names(names), model.free_ids, variables
        )
        names = variables.names.get_names(recorded_ids)
    if kind in _DEFAULT_CHAIN_COUNTS and any(m.uses_chains for m in list_eligible_methods(options)):
        # These kinds show chains, so use MCMC even where forward sampling would be exact.
        method = "mala" if options.method == "auto" and kind == "path" else options.method
        options = replace(
            options, method=method, chains=options.chains or _DEFAULT_CHAIN_COUNTS[kind]
        )
    n = options.samples or _DEFAULT_DRAW_COUNTS[kind]
    draws = call_best_effort(
        inference_driver.draw_samples, model, recorded_ids, n, options, call.plans
    )
    overlay = (
        _build_density_overlay(call, recorded_ids, draws)
        if kind == "path"
        else draw_plotting.DensityOverlay()
    )
    return draw_plotting.plot_draws(
        draws, names, kind, shape, overlay, result_formatting.format_model_condition(model)
    ), draws.problem


def _build_density_overlay(
    call: ResolvedCall, pair: Ids, draws: Draws
) -> draw_plotting.DensityOverlay:
    from pgmdsl.inference.prediction.case_log_weights import compute_log_weights

    def compute_log_density(x: Floats, y: Floats) -> Floats:
        cases = make_empty_batch(len(x))._replace(continuous_ids=pair, reals=np.array([x, y]))
        return compute_log_weights(call.model, cases, call.options, call.plans)

    start, origin = call.options.start, None
    if start and not call.options.warmup and np.isin(pair, start.variables).all():
        origin = start.states[[start.variables.tolist().index(v) for v in pair], 0]
    if not np.array_equal(np.sort(pair), call.model.free_ids):
        return draw_plotting.DensityOverlay(origin=origin)
    alternates_axes = draws.method == "gibbs" and (call.options.thin or 1) == 1
    return draw_plotting.DensityOverlay(
        compute_log_density, origin, int(pair.argmin()) if alternates_axes else None
    )
