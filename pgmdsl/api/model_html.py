"""Notebook rendering of a model. It runs no inference, so it compiles no kernel."""

from contextlib import suppress
from itertools import islice

import numpy as np

from pgmdsl.errors import PgmError, format_count, format_list
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN, UNDECLARED_ID
from pgmdsl.results import result_html
from pgmdsl.results.plots.model_graphs import NetworkPlot

_MAX_GRAPH_VARIABLES, _MAX_GRAPH_FACTORS = 60, 200


def summarise_model(model: Model) -> str:
    variables = model.variables
    factor_count = sum(map(len, model.factors + model.log_factors))
    counts = {
        "continuous": np.count_nonzero(variables.domain_ids == REAL_DOMAIN),
        "observed": len(model.evidence),
        "set by do": len(model.interventions),
    }
    kinds = format_list(f"{count:,} {kind}" for kind, count in counts.items() if count)
    parts = [format_count(len(variables), "variable") + f" ({kinds})" * bool(kinds)]
    parts += [format_count(int(model.is_node.sum()), "node")] * bool(model.is_node.any())
    return ", ".join(parts + [format_count(factor_count, "factor")] * bool(factor_count))


def render_model(model: Model) -> str:
    """Render the graph as HTML; or a summary table, if it is large or Graphviz is missing."""
    variables, factor_groups = model.variables, model.factors + model.log_factors
    if (
        len(variables) <= _MAX_GRAPH_VARIABLES
        and sum(map(len, factor_groups)) <= _MAX_GRAPH_FACTORS
    ):
        with suppress(PgmError):
            graph = NetworkPlot(model, np.arange(len(variables))).build_picture(None)
            return result_html.render_panel(
                f'<div style="overflow:auto">{graph._repr_svg_()}</div>', summarise_model(model)
            )
    rows = []
    for name, ids in islice(variables.ids_by_name.items(), result_html.MAX_LISTED_VARIABLES):
        states = variables.get_states(int(ids[ids != UNDECLARED_ID].flat[0])) if ids.size else ()
        shape = str(list(ids.shape)) if ids.ndim else ""
        rows.append(
            [
                result_html.escape_text(name + shape),
                result_html.escape_text(format_list(states, 6) or "real"),
            ]
        )
    if (omitted_count := len(variables.ids_by_name) - len(rows)) > 0:
        rows.append([f"{omitted_count:,} more", ""])
    return result_html.render_panel(
        result_html.render_table(["variable", "states"], rows), summarise_model(model)
    )
