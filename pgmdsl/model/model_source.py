"""The inputs of a model's build, retained so that it can be described, modified and saved."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pgmdsl.model.declarations import Declaration, Node
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formulas import SparseMatrix, Values
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.tabular_data import Interpretations, TabularData
from pgmdsl.model.variables import Ids

# a built model has no `Interpretations`
Data = Mapping[str, Values | SparseMatrix | TabularData | Interpretations]


class NodeLine(NamedTuple):
    node: Node
    ids: Ids  # [iteration, ...]
    evaluator: Evaluator


class ModelSource(NamedTuple):
    name: str
    declarations: Sequence[Declaration]
    data: Data
    nodes: Sequence[NodeLine]
    scope: Scope
    annotations: Sequence[Annotation] = ()
