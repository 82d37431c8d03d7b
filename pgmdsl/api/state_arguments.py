"""Converts the `states` argument of `log_prob` and the `start` option to state arrays."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import OptionError, make_model_error
from pgmdsl.execution.initial_states import InitialStates
from pgmdsl.frontend.lowering.evidence_resolution import parse_real_values
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.inference.mcmc.chain_solver import MAX_DEFAULT_CHAINS
from pgmdsl.model.case_batch import MISSING_CODE, CaseBatch
from pgmdsl.model.expressions.formula_arrays import describe_shape
from pgmdsl.model.missing_values import fill_masked, is_missing_value
from pgmdsl.model.variables import UNDECLARED_ID, Ids, Variables
from pgmdsl.results.draw_arrays import to_cases
from pgmdsl.results.label_arrays import to_label_array
from pgmdsl.results.posterior_draws import Draws

ColumnGroup = tuple[Ids, NDArray[Any]]  # (variable ids, cells as [variable, row])

# above this, a lookup per cell is faster than a comparison pass per state
_MAX_COMPARED_STATES = 16


def parse_cases(source: Any, selector: Selector) -> CaseBatch:
    """Convert `Draws`, a dictionary, a data frame or a file of cases to `CaseBatch`."""
    if isinstance(source, Draws):
        return _convert_draws(source, selector, slice(len(source)))
    if hasattr(source, "columns") or isinstance(source, str | os.PathLike):
        from pgmdsl.io.cases.case_reader import CaseReader  # Arrow is slow to import

        batches = [
            batch
            for batch, _ in CaseReader(source, selector.variables, [], False).iter_batches(False, 0)
        ]
        codes, reals = np.hstack([x.codes for x in batches]), np.hstack([x.reals for x in batches])
        return batches[0]._replace(codes=codes, reals=reals)
    if not hasattr(source, "items"):
        raise OptionError('states are Draws, a data frame, or a dictionary as in {"A": [0, 1]}')
    return _join_columns(
        [_parse_columns(name, x, selector) for name, x in source.items()], selector.variables
    )


def parse_start(source: Any, selector: Selector) -> InitialStates:
    """Convert `source` to initial states. `Draws` give each chain's final state, or the last draws
    if they are independent.
    """
    if isinstance(source, Draws):
        chain_count = min(len(source), source.chains or MAX_DEFAULT_CHAINS)
        last_rows = np.arange(len(source) - chain_count, len(source))
        rows: slice | Ids = slice(len(source) - chain_count, len(source))  # needs no gather
        if len(source) % chain_count:
            rows = last_rows[np.argsort(last_rows % chain_count)]
        cases = _convert_draws(source, selector, rows)
    else:
        cases = parse_cases(source, selector)
    if not cases.size or not len(cases.variables):
        raise OptionError("start has no states")
    if (has_missing := cases.is_missing.any(axis=1)).any():
        name = selector.variables.names[cases.variables[has_missing.argmax()]]
        raise OptionError(
            f"start has a missing value in {name}; give it for every chain, or leave it out"
        )
    cells = np.vstack([cases.codes, cases.reals]) if len(cases.reals) else cases.codes
    if not isinstance(source, Draws):
        return InitialStates(cases.variables, cells)
    origin = source._selector.variables, source._get_fixed_values()
    return InitialStates(
        cases.variables, cells, source._continuation_count, origin if source.converged else None
    )


def _convert_draws(draws: Draws, selector: Selector, rows: slice | Ids) -> CaseBatch:
    draw_variables, model_variables = draws._selector.variables, selector.variables
    if draw_variables.has_same_encoding(model_variables):
        return to_cases(draws, rows)
    return parse_cases({name: draws[name][rows] for name in draws}, selector)


def _parse_columns(name: object, values: object, selector: Selector) -> ColumnGroup:
    """Parse the `values` of `name`. A single state is broadcast over rows and array elements."""
    ids, variables = selector.resolve_ids(name), selector.variables
    elements = isinstance(values, list | tuple) and np.asarray(values, object).ravel()
    has_objects = elements is not False and any(not isinstance(x, int | float) for x in elements)
    labels = np.asarray(fill_masked(values), object if has_objects else None)
    if labels.ndim == 0 or labels.shape == ids.shape:
        labels = np.broadcast_to(labels, (1, *ids.shape))
    elif labels.shape[1:] == (ids.size,) and ids.ndim:
        labels = labels.reshape(-1, *ids.shape)
    if labels.shape[1:] != ids.shape:
        raise make_model_error(
            f"{name} is {describe_shape(ids.shape)}, but is given {describe_shape(labels.shape)}",
            hint="give one state of it, or many along a first axis",
        )
    is_declared = ids.ravel() != UNDECLARED_ID
    ids, labels = ids.ravel()[is_declared], labels.reshape(len(labels), ids.size).T[is_declared]
    if variables.are_real(ids):
        return ids, parse_real_values(str(name), labels, None).reshape(labels.shape)
    codes = np.empty(labels.shape, np.uint16)
    for domain_id in variables.list_domain_ids(ids):
        in_domain = variables.domain_ids[ids] == domain_id
        codes[in_domain] = _encode_labels(labels[in_domain], int(ids[in_domain][0]), variables)
    return ids, codes


def _encode_labels(labels: NDArray[Any], v: int, variables: Variables) -> NDArray[np.uint16]:
    codes = np.full(labels.shape, MISSING_CODE, np.uint16)
    state_labels = to_label_array(variables.get_states(v))
    if len(state_labels) <= _MAX_COMPARED_STATES and labels.dtype.kind in (
        "UO" if state_labels.dtype.kind == "U" else "biuf"
    ):
        for k, label in enumerate(state_labels.tolist()):
            np.putmask(codes, labels == label, k)
    is_unmatched, code_cache = codes == MISSING_CODE, dict[tuple[type, Any], int]()

    def iter_codes() -> Iterator[int]:
        for label in labels[is_unmatched].tolist():
            is_missing = is_missing_value(label) or (
                label == "?" and "?" not in variables.get_states(v)
            )
            if (key := (type(label), None if is_missing else label)) not in code_cache:
                code_cache[key] = MISSING_CODE if is_missing else variables.find_state(v, label)
            yield code_cache[key]

    codes[is_unmatched] = list(iter_codes())
    return codes


def _join_columns(columns: list[ColumnGroup], variables: Variables) -> CaseBatch:
    lengths = sorted({cells.shape[1] for _, cells in columns} - {1})
    if lengths[1:]:
        raise OptionError(f"some variables have {lengths[0]:,} states, and others {lengths[1]:,}")
    row_count, no_ids = lengths[0] if lengths else 1, np.zeros(0, np.int64)
    case_fields: list[Any] = []
    for dtype in (np.uint16, np.float64):
        groups = [(ids, cells) for ids, cells in columns if cells.dtype == dtype]
        case_fields.append(np.concatenate([no_ids, *(ids for ids, _ in groups)]))
        blocks = (np.broadcast_to(cells, (len(cells), row_count)) for _, cells in groups)
        case_fields.append(np.vstack([np.zeros((0, row_count), dtype), *blocks]))
    cases = CaseBatch(*case_fields)
    if (counts := np.bincount(cases.variables)).max(initial=0) > 1:
        raise OptionError(f"{variables.names[counts.argmax()]} is given twice")
    return cases
