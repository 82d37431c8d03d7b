"""A model's network and factor graph, and a Markov chain's transitions."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import combinations

import numpy as np

from pgmdsl.errors import format_list
from pgmdsl.io.network.statement_scopes import (
    Scope,
    iter_energy_scopes,
    iter_factor_scopes,
    iter_families,
)
from pgmdsl.model.factors import Mask, Table, make_mask, make_scope_mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN, Ids, States
from pgmdsl.results.plots.dot_builder import (
    MAX_NODES,
    DotBuilder,
    escape_label,
    make_too_large_error,
)
from pgmdsl.results.plots.picture import BLUE, GREEN, GREY, ORANGE, PURPLE, Graph, truncate_label

Marginal = Mapping[str, float] | str  # probabilities by state, or a continuous variable's summary

_BAR_WIDTH, _MAX_BARS = 60, 8  # the width is in points
_FILL_COLOURS = {BLUE: "#e3eef8", ORANGE: "#fbe6c5", PURPLE: "#efe0f4", GREEN: "#dcf1e9"}
_TABLE_TEMPLATE = '<table border="0" cellborder="0" cellspacing="0" cellpadding="{}">{}</table>'


class NetworkPlot:
    """A model's graph: arrows from parents, and lines between the variables of a factor or energy.

    It is built before inference, so that a graph over the size limits fails early.
    """

    def __init__(self, model: Model, variable_ids: Ids) -> None:
        if len(variable_ids) > MAX_NODES:
            raise make_too_large_error("nodes")
        self._model, self._variable_ids, self._builder = model, variable_ids, DotBuilder()
        mask, self._is_ranked = make_mask(variable_ids, len(model.variables)), False
        for *parents, child in iter_families(model, mask):
            for parent in (p for p in parents if mask[p] and mask[child]):
                style = f'style=dotted color="{PURPLE}"' * (child in model.interventions)
                self._builder.add_edge(parent, child, style)
                self._is_ranked = True
        for _, scope in _iter_undirected_scopes(model, mask):
            for pair in combinations(sorted(v for v in scope if mask[v]), 2):
                self._builder.add_edge(*pair, "dir=none")

    def build_picture(self, marginals: Mapping[int, Marginal] | None, caption: str = "") -> Graph:
        model, variables = self._model, self._model.variables
        has_likelihood = make_scope_mask(model.likelihoods, len(variables))
        for v, name in zip(
            self._variable_ids.tolist(), variables.names.get_names(self._variable_ids), strict=True
        ):
            colour, title = GREEN if has_likelihood[v] else BLUE, name
            if v in model.fixed:
                colour, prefix = (ORANGE, "") if v in model.evidence else (PURPLE, "do ")
                title = (
                    f"{prefix}{truncate_label(name, 30)} = "
                    f"{variables.format_state(v, model.fixed[v])}"
                )
            style = f'color="{colour}" fillcolor="{_FILL_COLOURS[colour]}"'
            if marginals is None or v in model.fixed:
                label = (
                    f"<b>{escape_label(title, 60)}</b>" if marginals else escape_label(title, 60)
                )
                style += ' shape=box style="rounded,filled" height=0.3 width=0.4'
            else:
                label = _format_marginal(
                    title + " (likelihood)" * bool(has_likelihood[v]), marginals[v], colour
                )
                style = "shape=plain"
            self._builder.add_node(v, label, style)
        return self._builder.build_picture(caption, self._is_ranked)


def _iter_undirected_scopes(model: Model, mask: Mask) -> Iterator[tuple[str | None, Scope]]:
    """Yield (name, scope) for each factor, then (None, scope) for each energy term."""
    yield from iter_factor_scopes(model, mask)
    yield from ((None, scope) for scope in iter_energy_scopes(model, mask))


def _format_marginal(title: str, marginal: Marginal, colour: str) -> str:
    rows = [
        f'<td colspan="3" bgcolor="{_FILL_COLOURS[colour]}" '
        f'cellpadding="4"><b>{escape_label(title)}</b></td>'
    ]
    if isinstance(marginal, str):
        rows.append(f'<td colspan="3" cellpadding="4">{escape_label(marginal)}</td>')
    else:
        rows += (
            f'<td align="right">{escape_label(state, 24)}</td><td>{_format_bar(p, colour)}</td>'
            f'<td align="right"><font color="{GREY}">{_format_percent(p)}</font></td>'
            for state, p in _select_top_states(marginal)
        )
    table = _TABLE_TEMPLATE.format(2, "".join(f"<tr>{row}</tr>" for row in rows))
    return table.replace('border="0"', f'border="1" color="{colour}" bgcolor="white"', 1)


def _select_top_states(marginal: Mapping[str, float]) -> list[tuple[str, float]]:
    if len(marginal) <= _MAX_BARS:
        return list(marginal.items())
    top_states = set(nlargest(_MAX_BARS - 1, marginal, key=marginal.__getitem__))
    remainder = (
        f"({len(marginal) - len(top_states)} others)",
        sum(p for k, p in marginal.items() if k not in top_states),
    )
    return [*((state, p) for state, p in marginal.items() if state in top_states), remainder]


def _format_bar(p: float, colour: str) -> str:
    segments = (round(p * _BAR_WIDTH), colour), (_BAR_WIDTH - round(p * _BAR_WIDTH), "#eceff2")
    cells = (
        f'<td fixedsize="true" width="{width}" height="9" bgcolor="{fill}"></td>'
        for width, fill in segments
        if width
    )
    return _TABLE_TEMPLATE.format(0, f"<tr>{''.join(cells)}</tr>")


def _format_percent(p: float) -> str:
    """Format `p` so that only exactly 0 or 1 is shown as 0.0% or 100.0%."""
    if 0 < p < 0.0005 or 0.9995 < p < 1:
        return "&lt;0.1%" if p < 0.5 else "&gt;99.9%"
    return f"{p:.1%}"


def plot_factor_graph(model: Model, variable_ids: Ids, caption: str) -> Graph:
    """Draw the factor graph with the evidence applied: observed variables get no node."""
    variables, builder = model.variables, DotBuilder()
    mask = make_mask(variable_ids, len(variables)) & ~make_mask(model.fixed, len(variables))
    if np.count_nonzero(mask) > MAX_NODES:
        raise make_too_large_error("nodes")

    def format_scope(scope: Sequence[int]) -> str:
        fixed = model.fixed
        return format_list(
            (
                variables.format_assignment(v, fixed[v]) if v in fixed else variables.names[v]
                for v in scope
            ),
            4,
        )

    def iter_factors() -> Iterator[tuple[str, Scope]]:
        for *parents, child in iter_families(model, mask):
            if child not in model.interventions:
                letter = "p" if variables.domain_ids[child] == REAL_DOMAIN else "P"
                condition = f" | {format_scope(parents)}" if parents else ""
                yield f"{letter}({format_scope([child])}{condition})", (*parents, child)
        has_likelihood = make_scope_mask(model.likelihoods, len(variables)) & mask
        yield from (
            (f"L({format_scope([v])})", (v,)) for v in np.flatnonzero(has_likelihood).tolist()
        )
        term_scopes = set()
        for name, scope in _iter_undirected_scopes(model, mask):
            if name is not None:
                yield f"{name}({format_scope(scope)})" if name else "", scope
            elif (free_scope := tuple(v for v in scope if mask[v])) not in term_scopes:
                term_scopes.add(free_scope)
                yield "", scope

    for v in np.flatnonzero(mask).tolist():
        style = (
            f'style=filled color="{BLUE}" fillcolor="{_FILL_COLOURS[BLUE]}" height=0.4 width=0.4'
        )
        builder.add_node(v, escape_label(variables.names[v]), style)
    for i, (title, scope) in enumerate(iter_factors()):
        colour = ORANGE if any(v in model.evidence for v in scope) else GREY
        style = f'height=0.12 width=0.12 fillcolor="{colour}"'
        if title:
            style = (
                f'height=0.25 margin="0.06,0.03" fillcolor="{_FILL_COLOURS.get(colour, "#f1f2f4")}"'
            )
        label = escape_label(title, 60) if title else ""
        builder.add_node(
            f"f{i}", label, f'shape=box style=filled color="{colour}" fontsize=10 {style}'
        )
        for v in (v for v in scope if mask[v]):
            builder.add_edge(f"f{i}", v, "dir=none")
    return builder.build_picture(caption, is_ranked=False)


def _format_probability(p: float) -> str:
    """Format `p` with enough digits to distinguish it from 1."""
    return next(x for k in range(3, 18) if (x := f"{p:.{k}g}") != "1" or p == 1)


def plot_transitions(table: Table, states: States, stationary: Table | None, caption: str) -> Graph:
    """Draw a transition graph. `stationary` is the stationary distribution, if it is unique."""
    builder = DotBuilder()
    for k, state in enumerate(states):
        label = f"<b>{escape_label(state)}</b>"
        if stationary is not None:
            label += (
                f'<br/><font color="{GREY}" point-size="9">{_format_percent(stationary[k])}</font>'
            )
        builder.add_node(
            k, label, f'style=filled color="{BLUE}" fillcolor="{_FILL_COLOURS[BLUE]}" width=0.6'
        )
    for i, row in enumerate(table):
        for j in np.flatnonzero(row).tolist():
            builder.add_edge(
                i, j, f'label=" {_format_probability(row[j])} " penwidth={0.6 + 1.8 * row[j]:.2f}'
            )
    return builder.build_picture(caption, is_ranked=len(states) <= 20, style="rankdir=LR")
