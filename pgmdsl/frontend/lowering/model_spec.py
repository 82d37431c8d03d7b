"""A picklable form of a model: its formulas contain functions, but its declarations do not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pgmdsl.errors import Report
from pgmdsl.frontend.lowering.model_building import build_model
from pgmdsl.model.declarations import Declaration
from pgmdsl.model.factors import Groups
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.model_definition import Assignment, Model
from pgmdsl.model.model_source import Data


class ModelSpec(NamedTuple):
    """Picklable model specification. A call can override `evidence`, `interventions` and
    `likelihoods`.
    """

    name: str
    declarations: Sequence[Declaration]
    data: Data
    annotations: Sequence[Annotation]
    evidence: Assignment
    interventions: Assignment
    likelihoods: Groups

    def build_base_model(self) -> Model:
        """Build the model with only the evidence in its declarations."""
        return build_model(self.declarations, self.data, Report(), self.name).replace_annotations(
            self.annotations
        )

    def build_model(self) -> Model:
        return replace(
            self.build_base_model(),
            evidence=self.evidence,
            interventions=self.interventions,
            likelihoods=self.likelihoods,
        )


def get_model_spec(model: Model) -> ModelSpec:
    name, declarations, data, *_, annotations = model.source
    return ModelSpec(
        name,
        declarations,
        data,
        annotations,
        model.evidence,
        model.interventions,
        model.likelihoods,
    )
