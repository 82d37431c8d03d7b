"""Writing a conditioned model as `.pgm` factors or nodes, and formatting names and queries."""

import json
import re
from collections.abc import Iterable, Iterator

import numpy as np

from pgmdsl.frontend.parsing.syntax_errors import KEYWORDS
from pgmdsl.io.network.model_export import MAX_LOG_WEIGHT
from pgmdsl.model.factors import (
    UNOBSERVED,
    Factor,
    Table,
    condition_group,
    group_factors,
    iter_factors,
)
from pgmdsl.model.model_definition import Model, Query
from pgmdsl.model.variables import (
    REAL_DOMAIN,
    UNDECLARED_ID,
    Ids,
    State,
    States,
    Variables,
    format_element_name,
    make_default_states,
)

_RESERVED_WORDS = {*KEYWORDS, "table", "else", "if", "not"}
_UNQUOTED_NAME = re.compile(r"[^\W\d]\w*|-?[0-9]+(\.[0-9]+)?")


def write_mrf(model: Model) -> str:
    """Write `model` as factors only, with its evidence applied. Answers and log Z are unchanged."""
    return "".join(f"{line}\n" for line in _format_mrf(_FlatNames(model), model))


def write_bn(model: Model, nodes: list[Factor]) -> str:
    """Write the posterior as nodes only. `nodes` has a CPT for each variable that can vary."""
    return "".join(f"{line}\n" for line in _format_bn(_FlatNames(model), model, nodes))


def list_all_names(variables: Variables, count: int) -> list[str]:
    """Return `count` variable names: the model's, then those of its gates' hidden variables."""
    names, prefix = list(variables.names), "hidden_"
    while count > len(names) and any(name.startswith(prefix) for name in variables.ids_by_name):
        prefix += "_"
    return names + [f"{prefix}{k}" for k in range(count - len(names))]


class _FlatNames:
    """A scalar name for every variable, since the elements of an array may differ in states."""

    def __init__(self, model: Model) -> None:
        self._variables, self._sizes = model.variables, model.circuit.cardinalities
        self.names, self.fixed = list_all_names(model.variables, len(self._sizes)), model.fixed

    def get_states(self, v: int) -> States:
        is_hidden = v >= len(self._variables)
        return make_default_states(self._sizes[v]) if is_hidden else self._variables.get_states(v)

    def format_declaration(self, v: int) -> str:
        """Format the name and states of `v`. An observed variable keeps only its observed state."""
        states = self.get_states(v)[self.fixed[v] :][:1] if v in self.fixed else self.get_states(v)
        return f"{quote_if_needed(self.names[v])} {{{', '.join(map(quote_if_needed, states))}}}"

    def format_names(self, ids: Iterable[int]) -> str:
        return ", ".join(quote_if_needed(self.names[v]) for v in ids)


def _format_bn(flat: _FlatNames, model: Model, nodes: list[Factor]) -> Iterator[str]:
    child_ids = {scope[-1] for scope, _ in nodes}
    yield "# A Bayesian network of the model's distribution given the evidence."
    for v in range(len(model.variables)):
        if v not in child_ids:
            yield f"node {flat.format_declaration(v)} : table [1]"
    for (*parents, v), table in nodes:
        parent_text = f" | {flat.format_names(parents)}" if parents else ""
        yield f"node {flat.format_declaration(v)}{parent_text} : table {_format_table(table)}"
    yield from _format_evidence_and_queries(model)


def _format_mrf(flat: _FlatNames, model: Model) -> Iterator[str]:
    names = flat.names
    yield "# A Markov random field: the model's tables, sliced at the evidence."
    for v in range(len(names)):
        yield f"var {flat.format_declaration(v)}"
    yield ""
    slices = np.full(len(names), UNOBSERVED)
    slices[: len(model.variables)] = model.fixed_states

    def slice_factor(factor: Factor) -> Factor:
        return next(iter_factors(condition_group(group_factors([factor])[0], slices)))

    nodes = sorted(iter_factors(model.circuit.nodes), key=lambda node: node.scope[-1])
    named_factors = [
        *((f"p_{names[f.scope[-1]]}", f) for f in nodes if f.scope[-1] not in model.interventions),
        *((f"phi_{i}", f) for i, f in enumerate(iter_factors(model.factors), 1)),
        *((f"l_{names[f.scope[0]]}", f) for f in iter_factors(model.likelihoods)),
    ]
    for name, factor in named_factors:
        scope, table = slice_factor(factor)
        yield (
            f"factor {quote_if_needed(name)}({flat.format_names(scope)}) : table "
            f"{_format_table(table)}"
        )
    for i, (scope, logs) in enumerate(map(slice_factor, iter_factors(model.log_factors)), 1):
        is_extreme = np.isfinite(logs) & (np.abs(logs) > MAX_LOG_WEIGHT)
        weights = np.exp(np.where(is_extreme, 0, logs))
        yield f"factor e_{i}({flat.format_names(scope)}) : table {_format_table(weights)}"
        for index in np.argwhere(np.atleast_1d(is_extreme)).tolist():
            pairs = zip(scope, index, strict=False)
            tests = (
                f"{quote_name(names[v])} == {quote_name(flat.get_states(v)[k])}" for v, k in pairs
            )
            energy = -float(np.atleast_1d(logs)[tuple(index)])
            yield f"energy if {' and '.join(tests) or 1} then {energy} else 0"
    if model.is_contradictory:
        yield "# The evidence contradicts an intervention, so no state is possible."
        yield "factor contradiction() : table [0]"
    yield from _format_evidence_and_queries(model)


def _format_evidence_and_queries(model: Model) -> Iterator[str]:
    variables, fixed = model.variables, model.fixed
    yield ""
    for v, state in fixed.items():
        yield f"evidence {_format_settings(variables, [(v, state)], flatten=True)}"
    for query in model.queries:
        assignments = [*query.event.items(), *query.evidence.items()]
        if query.condition:
            yield "# A query of a condition is left out: its names and constants may be gone."
        elif all(fixed.get(v, state) == state for v, state in assignments):
            yield from (f"query {text}" for text in write_queries(variables, query, flatten=True))
        else:
            yield "# A query is left out: it names a state that the evidence has sliced away."


def write_queries(variables: Variables, query: Query, flatten: bool = False) -> list[str]:
    """Format `query`. With `flatten`, each element of an array is a quoted name."""
    evidence_text = (
        f" | {_format_settings(variables, query.evidence.items(), flatten)}"
        if query.evidence
        else ""
    )
    if query.condition:
        return [query.condition.text + evidence_text]
    if (
        query.is_marginal
        and not flatten
        and (slice_text := _format_slice(variables, query.targets))
    ):
        return [slice_text + evidence_text]
    pairs = [(v, query.event.get(v)) for v in query.targets.tolist()]
    groups = [[pair] for pair in pairs] if query.is_marginal else [pairs]
    return [_format_settings(variables, group, flatten) + evidence_text for group in groups]


def _format_slice(variables: Variables, ids: Ids) -> str | None:
    (name, low), (last_name, high) = (variables.names.locate_element(v) for v in ids[[0, -1]])
    if name != last_name or not low:
        return None
    array_ids = variables.ids_by_name[name]
    if np.array_equal(array_ids[array_ids != UNDECLARED_ID], ids):
        return quote_if_needed(name)
    ranges = list(zip(low, high, strict=True))
    if np.array_equal(array_ids[tuple(slice(a, b + 1) for a, b in ranges)].ravel(), ids):
        return format_element_name(
            quote_if_needed(name), [a if a == b else f"{a}..{b}" for a, b in ranges]
        )
    return None


def quote_if_needed(name: str) -> str:
    is_bare = _UNQUOTED_NAME.fullmatch(name) and name not in _RESERVED_WORDS
    return name if is_bare else quote_name(name)


def quote_name(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def format_reference(variables: Variables, v: int) -> str:
    name, index = variables.names.locate_element(v)
    return format_element_name(quote_if_needed(name), index)


def _format_settings(
    variables: Variables, pairs: Iterable[tuple[int, State]], flatten: bool
) -> str:
    return ", ".join(
        (quote_if_needed(variables.names[v]) if flatten else format_reference(variables, v))
        + ("" if k is None else f"={_format_state(variables, v, k)}")
        for v, k in pairs
    )


def _format_state(variables: Variables, v: int, state: State) -> str:
    label = variables.format_state(v, state)
    return label if variables.domain_ids[v] == REAL_DOMAIN else quote_if_needed(label)


def _format_table(table: Table) -> str:
    """Format nested lists. Python prints the shortest digits that round-trip a float."""
    return str(np.atleast_1d(table).tolist())
