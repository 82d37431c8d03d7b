"""Nodes that are continuous, or that have a continuous parent."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.errors import Report, make_model_error
from pgmdsl.model.continuous.density import Definition
from pgmdsl.model.continuous.formula_algebra import (
    Operand,
    Value,
)
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.syntax_tree import Expression
from pgmdsl.model.factors import FactorGroup
from pgmdsl.model.model_limits import MAX_CHOICES
from pgmdsl.model.variables import (
    Ids,
    States,
    make_default_states,
)


class DensityFormulas(NamedTuple):
    energy: Value  # minus the log density
    # None without a sampler. It is the log or logit if `lower_bound` is `ABOVE_ZERO`, since the
    # value may underflow.
    draw: Value | None
    lower_bound: Operand = -math.inf  # bounds are set only if they are constant
    upper_bound: Operand = math.inf
    is_integer: bool = False  # whether a variable that is stored as a float takes only integers


@dataclass(frozen=True)
class DensityCpd:
    """A CPD without tables. Once all states are known, its distribution is added to the model's
    density.
    """

    nodes: ChildNodes
    source: Expression
    inputs: Sequence[Value]  # every value that it reads from its parents
    # a `Value` for a deterministic continuous node
    build_formulas: Callable[[], DensityFormulas | Value]
    state_count: int = 0  # the default, if the node lists no states
    is_deterministic: bool = False
    sibling_edges: Ids | None = None  # [edge, (parent, child)] within a multivariate normal

    @property
    def children(self) -> Ids:
        return self.nodes.ids.ravel()

    def list_edges(self) -> Ids:
        return self.nodes.list_edges(self.inputs)

    def infer_states(self, first_index: int) -> States:
        return make_default_states(self.state_count)

    @cached_property
    def _formulas(self) -> DensityFormulas | Value:
        with self.nodes.evaluator.locate_errors(self.source.span):
            return self.build_formulas()

    @cached_property
    def _annotation_ids(self) -> Ids:
        return self.nodes.lowering.annotate_spans(
            self.nodes.evaluator.loop.spans or [self.source.span]
        )

    def declare_values(self) -> Definition | None:
        """Set the bounds of continuous children; if they are deterministic, return their
        definition.
        """
        nodes, ids = self.nodes, self.children
        if not nodes.lowering.variables.are_real(ids):
            return None
        if isinstance(formulas := self._formulas, Value):
            with nodes.evaluator.locate_errors(self.source.span):
                return Definition(ids, nodes.broadcast_array(formulas.array), self._annotation_ids)
        bounds = nodes.lowering.variables.bounds
        if np.isfinite(bounds[:, ids]).any():
            hint = "its distribution gives its bounds; to truncate it, observe a node such as X > 0"
            raise make_model_error("a var line gives this node bounds", self.source.span, hint)
        for side, bound in zip(bounds, (formulas.lower_bound, formulas.upper_bound), strict=True):
            side[ids] = (
                nodes.broadcast_array(bound.array).values if isinstance(bound, Value) else bound  # type: ignore[union-attr]
            )
        return None

    def build_groups(self, report: Report) -> Iterator[FactorGroup]:
        nodes = self.nodes
        lowering = self.nodes.lowering
        ids = self.children
        formulas = self._formulas
        lowering.is_node[ids], lowering.is_deterministic[ids] = True, self.is_deterministic
        with (
            nodes.evaluator.locate_errors(self.source.span),
            lowering.locate_rows(self._annotation_ids),
        ):
            if isinstance(formulas, Value):
                value = lowering.preserve_sign(nodes.broadcast_array(formulas.array))
                lowering.define_slots(ids, lowering.rewrite_formula(value))
            else:
                lowering.is_integer[ids] = formulas.is_integer
                lowering.lacks_sampler[ids] = formulas.draw is None
                for stages, part in (
                    (lowering.terms, formulas.energy),
                    (lowering.draws, formulas.draw),
                ):
                    if part is not None:
                        formula = lowering.rewrite_formula(nodes.broadcast_array(part.array))
                        lowering.add_rows(stages, ids, formula)
        return iter(())


def require_few_states(children: ChildNodes, state_count: int | None) -> States:
    """Return the states of `children`, whose formulas have a branch for each."""
    if len(states := children.require_states(state_count)) > MAX_CHOICES:
        raise ExpressionError(f"a node with a continuous parent has at most {MAX_CHOICES} states")
    return states
