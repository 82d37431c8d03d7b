"""Binds new values of `compile(parameters=...)` to a model without building it again."""

from collections.abc import Mapping
from copy import copy
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from pgmdsl.api.parameter_updates import rebuild_model
from pgmdsl.compiler.bounded_cache import BoundedCache
from pgmdsl.errors import ModelError, OptionError, format_list, suggest_name
from pgmdsl.frontend.lowering.energy_tracing import trace_energies
from pgmdsl.frontend.lowering.parameter_uses import find_dependent_constants
from pgmdsl.io.formats.data_loading import read_model_data
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formulas import Values
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import Expression, Name
from pgmdsl.model.model_definition import Model
from pgmdsl.model.parametric_energy import ParametricEnergy
from pgmdsl.model.rebound_model import Binding, bind_model

_MAX_TEMPLATES = 4


class ParameterBinder:
    """Binding applies if only energies, and constants that they read, depend on `names`."""

    def __init__(self, model: Model, names: tuple[str, ...]) -> None:
        data_names = list(model.source.data)
        for name in (x for x in names if x not in data_names):
            hint = suggest_name(name, data_names) or (
                f"its data are {format_list(data_names)}" if data_names else "it declares no data"
            )
            raise OptionError(f"parameters has {name}, which is not data of the model; {hint}")
        self.names, self._model, self._templates = names, model, BoundedCache(_MAX_TEMPLATES)

    @cached_property
    def _definitions(self) -> dict[str, Expression] | None:
        return find_dependent_constants(self._model.source.declarations, self.names)

    @cached_property
    def _energy(self) -> ParametricEnergy | None:
        model, definitions = self._model, self._definitions
        if definitions is None or not (
            all(_is_numeric_array(model.source.data[x]) for x in self.names)
            and all(_is_numeric_array(model.constants.get(x)) for x in definitions)
        ):
            return None
        return trace_energies(model, [*self.names, *definitions])

    def bind_data(self, model: Model, data: Any) -> Model | None:
        """Return `model` with `data`, or None if only a new build can give the model or its error.

        `model` may differ from the binder's model in its evidence and its parameters' values.
        """
        if not (isinstance(data, Mapping) and data.keys() <= set(self.names)):
            return None
        if (energy := self._energy) is None:
            return None
        coefficients = np.empty(energy.coefficient_count)
        arrays = energy.split_parameters(coefficients)
        for name in self.names:
            values = data.get(name, model.constants[name][0])
            if not _is_numeric_array(values):
                values = read_model_data(name, values)
            if not _copy_values(values, arrays[name]):
                return None
        constants = {**model.constants, **{name: x[None] for name, x in arrays.items()}}
        if not (self._update_constants(constants) and energy.complete_coefficients(coefficients)):
            return None
        build = partial(rebuild_model, self._model, {x: arrays[x] for x in self.names}, None)
        binding = Binding(energy, coefficients, cache(build), self._templates)
        # As for a new build, a distinct `variables` shows that earlier draws are of another model.
        variables = copy(model.variables)
        return bind_model(
            model, binding, constants=constants, variables=variables, overflowed_energy=None
        )

    def _update_constants(self, constants: dict[str, Values]) -> bool:
        """Overwrite the dependent constants; return whether all are valid and of the same shape."""
        definitions = self._definitions or {}
        inputs = {name: x for name, x in constants.items() if name not in definitions}
        evaluator = Evaluator(scope := Scope(self._model.variables, inputs), NO_LOOP)
        scope.sparse = self._model.source.scope.sparse
        scope.shapes = self._model.source.scope.shapes
        scope.pending = {
            name: partial(evaluator.evaluate_constant, x, name) for name, x in definitions.items()
        }
        try:
            return all(
                _copy_values(scope.resolve_constant(Name(name, x.span), NO_LOOP), constants[name])
                for name, x in definitions.items()
            )
        except ModelError:
            return False


def _is_numeric_array(values: object) -> bool:
    """Labelled, masked and sparse arrays have other types."""
    return type(values) is np.ndarray and values.dtype.kind in "biuf"


def _copy_values(values: Any, out: Values) -> bool:
    if is_compatible := _is_numeric_array(values) and values.shape == out.shape:
        out[...] = values
    return is_compatible
