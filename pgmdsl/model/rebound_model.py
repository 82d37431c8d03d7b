"""A model with new parameter values, whose tables are built only if something reads them."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any, NamedTuple

from pgmdsl.model.factors import Groups, Table
from pgmdsl.model.model_definition import Assignment, Model
from pgmdsl.model.model_source import ModelSource
from pgmdsl.model.parametric_energy import ParametricEnergy


class Binding(NamedTuple):
    energy: ParametricEnergy
    coefficients: Table
    get_built_model: Callable[[], Model]  # built from the declarations, on the first call
    # A `BoundedCache` of plans to rebind, which all bindings of `energy` share.
    templates: Any


class ReboundModel(Model):
    """`dataclasses.replace` reads every field, and gives a model with no `binding`."""

    binding: Binding | None = None

    @cached_property
    def log_factors(self) -> Groups:
        assert self.binding
        return self.binding.get_built_model().log_factors

    @cached_property
    def source(self) -> ModelSource:
        assert self.binding
        return self.binding.get_built_model().source

    def override_evidence(self, evidence: Assignment, interventions: Assignment) -> Model:
        if not (self.binding and (evidence or interventions)):
            return super().override_evidence(evidence, interventions)
        stub_fields: dict[str, Any] = _get_eager_fields(self) | dict.fromkeys(_DEFERRED_FIELDS)
        stub = Model(**stub_fields)
        return bind_model(stub.override_evidence(evidence, interventions), self.binding)


_DEFERRED_FIELDS = "log_factors", "source"


def _get_eager_fields(model: Model) -> dict[str, Any]:
    return {x.name: getattr(model, x.name) for x in fields(Model) if x.name not in _DEFERRED_FIELDS}


def bind_model(model: Model, binding: Binding, **changes: Any) -> ReboundModel:
    """Return `model` with the energies of `binding`, and with `changes` to its other fields."""
    rebound = object.__new__(ReboundModel)
    vars(rebound).update(_get_eager_fields(model), binding=binding, **changes)
    return rebound
