"""Resolves ambiguous data files from the model's declarations."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product

import numpy as np

from pgmdsl.errors import ModelError
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.model.declarations import Declaration, LabelledTable, Node, Var
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.expressions.syntax_tree import Call, Name
from pgmdsl.model.model_source import Data
from pgmdsl.model.tabular_data import Interpretations, TabularData
from pgmdsl.model.variables import parse_numeric_label

_MAX_COMBINATIONS = 32


def build_with_interpretation[Result](
    declarations: Sequence[Declaration], data: Data, build: Callable[[Data], Result]
) -> Result:
    """Build with the one interpretation of each file that the callback accepts; report an ambiguity
    if it accepts two.
    """
    options = {
        name: [
            _restore_states(option, declarations)
            for option in (value.options if isinstance(value, Interpretations) else [value])
        ]
        for name, value in data.items()
        if isinstance(value, Interpretations | TabularData)
    }
    combinations = (dict(zip(options, x, strict=True)) for x in product(*options.values()))
    default = next(combinations)
    if math.prod(map(len, options.values())) > _MAX_COMBINATIONS:
        if (error := _describe_ambiguity(chain(*options.values()))).problems:
            raise error
        combinations = (x for x in [{name: item[-1] for name, item in options.items()}])
    successes = []
    for combination in combinations:
        with suppress(ModelError):
            successes.append((combination, build({**data, **combination})))
    try:
        result = build({**data, **default})
    except ModelError:
        if not successes:
            raise
        (selected, result), *alternatives = successes
        if not alternatives and _fits_shapes(
            default, selected, lambda item: build({**data, **item})
        ):
            alternatives = [(default, result)]
    else:
        selected, alternatives = default, successes
    conflicts = (
        x
        for item, _ in alternatives
        for k in item
        if item[k] is not selected[k]
        for x in (item[k], selected[k])
    )
    if (error := _describe_ambiguity(conflicts)).problems:
        raise error
    return result


def _fits_shapes(
    default: Mapping[str, TabularData],
    selected: Mapping[str, TabularData],
    build: Callable[[Data], object],
) -> bool:
    """Return whether `default` fails only because of a value, which is no reason to prefer another
    interpretation.
    """
    try:
        build(
            {
                k: replace(x, values=np.resize(selected[k].values, x.shape))
                for k, x in default.items()
            }
        )
    except ModelError:
        return False
    return True


def _describe_ambiguity(interpretations: Iterable[TabularData]) -> ModelError:
    return ModelError(*dict.fromkeys(x.ambiguity for x in interpretations if x.ambiguity))


def _restore_states(data: TabularData, declarations: Sequence[Declaration]) -> TabularData:
    """Treat a cell such as NA as a state, not as a missing value, if the model declares that
    state.
    """
    if data.cell_texts is None:
        return data
    is_numeric = not is_text(data.values)
    states = [
        label
        for labels in _list_declared_states(declarations)
        if not is_numeric or any(parse_numeric_label(x) is not None for x in labels)
        for label in labels
    ]
    is_missing = np.isnan(data.values) if is_numeric else data.values == ""
    is_state = is_missing & np.isin(data.cell_texts, [x for x in states if x != "?"])
    if not is_state.any():
        return data
    return replace(data, values=np.where(is_missing & ~is_state, "", data.cell_texts))


def _list_declared_states(declarations: Sequence[Declaration]) -> Iterator[list[str]]:
    """Yield each declared list of states. A range is represented by one numeric label."""
    for line in walk_declarations(declarations):
        if isinstance(line, Node) and isinstance(line.table, LabelledTable):
            yield [name.text for name in line.table.columns or ()]
        if isinstance(line, Var | Node) and not isinstance(line.states, Call | None):
            yield [state.text if isinstance(state, Name) else "0" for state in line.states]
