"""Builds a model from Python values, without source text."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmdsl.api.model_loading import build_from_reader
from pgmdsl.api.public_model import Model
from pgmdsl.distributions.tables.label_alignment import arrange_table
from pgmdsl.errors import Report, Span, format_list, make_model_error, suggest_name
from pgmdsl.io.formats.data_loading import read_table
from pgmdsl.io.formats.network_assembler import require_distinct_parents
from pgmdsl.model.declarations import Declaration, InvalidDeclaration, Node, Potential, Var
from pgmdsl.model.expressions.expression_factory import (
    DiscreteParent,
    make_normal,
    make_uniform_table,
)
from pgmdsl.model.expressions.formula_arrays import describe_shape
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.expressions.syntax_tree import Label, Name, Numbers
from pgmdsl.model.factors import Table
from pgmdsl.model.model_limits import MAX_AXES, MAX_ENTRIES
from pgmdsl.model.tabular_data import TabularData
from pgmdsl.model.variable_domains import check_state_count
from pgmdsl.model.variables import States

Names = Iterable[object] | str | int  # an iterable of names, or a single name


class Builder:
    """Builds a `Model` from nodes, variables and factors, declared in any order.

    Each declaring method returns the builder, so calls can be chained. Names and state labels are
    converted to strings.
    """

    def __init__(self) -> None:
        self._states: dict[str, States] = {}  # empty for a continuous variable
        self._factories: list[tuple[str | None, Callable[[], Declaration]]] = []

    def node(
        self, name: object, states: Names, parents: Names = (), table: ArrayLike | None = None
    ) -> Self:
        """Declare a discrete node with its conditional probability table (CPT).

        Args:
            name: The node's name.
            states: A list of state labels, or a count for the labels 0, 1, ...
            parents: The parents' names, in the order of the CPT's axes.
            table: The CPT, with one axis per parent and the node's axis last; uniform by default.
                A Series, a data frame or a dictionary is aligned by its labels.

        Returns:
            This builder.
        """
        span = _make_span(f"node {name}")
        child = _parse_name(name, span)
        labels = _parse_state_labels(name, states, span)
        parent_names = _parse_names(parents, span)
        if table is None:
            uniform_table = make_uniform_table(parent_names, len(labels), span)
            return self._declare_variable(
                child, labels, lambda: Node(child, labels, parent_names, uniform_table)
            )
        values, scope = read_table(table, "table", span), [*parent_names, child]
        return self._declare_variable(
            child,
            labels,
            lambda: Node(child, labels, parent_names, self._bind_table(values, scope, span)),
        )

    def normal(
        self,
        name: object,
        parents: Names = (),
        *,
        intercept: ArrayLike = 0,
        slopes: Mapping[Any, ArrayLike] | None = None,
        sd: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        precision: ArrayLike | None = None,
    ) -> Self:
        """Declare a continuous node with a conditional linear Gaussian CPD.

        The mean is `intercept` plus the sum of each continuous parent times its slope. Each
        parameter is a number, or an array with one axis per discrete parent. Give at most one of
        `sd`, `variance` and `precision`; the default is `sd=1`.

        Args:
            name: The node's name.
            parents: The names of the discrete and continuous parents.
            intercept: The mean when all continuous parents are 0.
            slopes: The regression coefficients, keyed by continuous parent; 0 if omitted.
            sd: The conditional standard deviation.
            variance: The conditional variance.
            precision: The reciprocal of the conditional variance.

        Returns:
            This builder.
        """
        span = _make_span(f"node {name}")
        child, parent_names = _parse_name(name, span), _parse_names(parents, span)
        spreads = {"sd": sd, "variance": variance, "precision": precision}
        spread_items = [
            (key, read_table(x, key, span)) for key, x in spreads.items() if x is not None
        ]
        if spread_items[1:]:
            raise make_model_error("give only one of sd, variance and precision", span)
        convention, spread = spread_items[0] if spread_items else ("sd", TabularData(np.array(1.0)))
        if not is_text(spread.values) and (min_spread := spread.values.min()) <= 0:
            raise make_model_error(
                f"the {convention} must be positive, but is {min_spread:g}", span
            )
        if not isinstance(slopes, Mapping | None):
            raise make_model_error('slopes must map parents to numbers, as in {"X": 3}', span)
        offset = read_table(intercept, "intercept", span)
        weights = {str(key): read_table(x, "slope", span) for key, x in (slopes or {}).items()}
        return self._declare_variable(
            child,
            [],
            lambda: self._build_normal_node(
                child, parent_names, offset, weights, convention, spread
            ),
        )

    def var(self, name: object, states: Names) -> Self:
        """Declare a discrete variable without a CPD, as in a Markov random field.

        Args:
            name: The variable's name.
            states: A list of state labels, or a count for the labels 0, 1, ...

        Returns:
            This builder.
        """
        span = _make_span(f"var {name}")
        variable, labels = _parse_name(name, span), _parse_state_labels(name, states, span)
        return self._declare_variable(variable, labels, lambda: Var(variable, labels))

    def factor(self, variables: Names, table: ArrayLike) -> Self:
        """Add a factor (potential) over discrete variables.

        Args:
            variables: The names of the variables in the factor's scope.
            table: Non-negative weights, with one axis per variable in the same order.

        Returns:
            This builder.
        """
        scope = _parse_names(variables, _make_span("factor"))
        span = _make_span(title := f"factor ({format_list(name.text for name in scope)})")
        scope, values = [Label(x.text, span) for x in scope], read_table(table, "table", span)
        name = Label(title, span)
        self._factories.append(
            (None, lambda: Potential(name, scope, self._bind_table(values, scope, span)))
        )
        return self

    def build(self) -> Model:
        """Validate all declarations together, as `load` does, and build the model.

        Returns:
            The validated `Model`.

        Raises:
            ModelError: A declaration is invalid. Its `problems` lists every error.
        """
        return build_from_reader(self._build_declarations, "the builder", None)

    def _build_declarations(self, report: Report) -> list[Declaration]:
        declarations: list[Declaration] = []
        for name, factory in self._factories:
            declarations.append(InvalidDeclaration(name or ""))
            with report:
                declarations[-1] = factory()
        return declarations

    def _declare_variable(
        self, name: Name, labels: list[Name], factory: Callable[[], Declaration]
    ) -> Self:
        if name.text in self._states:
            raise make_model_error(f"{name.text} is already declared", name.span)
        self._states[name.text] = tuple(label.text for label in labels)
        self._factories.append((name.text, factory))
        return self

    def _bind_table(self, table: TabularData, scope: Sequence[Name], span: Span) -> Numbers:
        states = [self._states.get(name.text, ()) for name in scope]
        if not all(states):  # reported later as an error of the declaration
            return Numbers(np.ones(table.shape), span, is_computed=True)
        values = arrange_table(table, [name.text for name in scope], states, span)
        return Numbers(values, span, is_computed=True)

    def _build_normal_node(
        self,
        child: Name,
        parents: list[Name],
        intercept: TabularData,
        slopes: dict[str, TabularData],
        convention: str,
        spread: TabularData,
    ) -> Node:
        span, states_by_name = child.span, self._states
        require_distinct_parents(parents)
        for parent in parents:
            if parent.text not in states_by_name:
                hint = suggest_name(parent.text, states_by_name)
                raise make_model_error(f"there is no variable {parent.text}", span, hint)
        discrete_parents = [
            DiscreteParent(p, states_by_name[p.text]) for p in parents if states_by_name[p.text]
        ]
        continuous = [p for p in parents if not states_by_name[p.text]]
        if unknown_names := slopes.keys() - {p.text for p in continuous}:
            raise make_model_error(
                f"{min(unknown_names)} has a slope, but is no continuous parent", span
            )
        shape = tuple(len(states) for _, states in discrete_parents)
        if len(shape) >= MAX_AXES or math.prod(shape) * (1 + len(continuous)) > MAX_ENTRIES:
            raise make_model_error(f"{child.text} has too many parents", span)

        def broadcast_parameter(table: TabularData, parameter_name: str) -> Table:
            names = [p.text for p in parents if states_by_name[p.text]]
            states = [s for _, s in discrete_parents]
            values = arrange_table(table, names, states, span) if names else table.values
            if values.shape not in ((), shape):
                hint = "give one number, or an array with an axis for each discrete parent"
                message = (
                    f"the {parameter_name} is {describe_shape(values.shape)}, where "
                    f"{describe_shape(shape)} is needed"
                )
                raise make_model_error(message, span, hint)
            return np.broadcast_to(values, shape)

        weights = np.zeros((*shape, len(continuous)))
        for i, parent in enumerate(continuous):
            weights[..., i] = broadcast_parameter(
                slopes.get(parent.text, TabularData(np.zeros(()))), "slope"
            )
        tables = (
            broadcast_parameter(intercept, "intercept"),
            weights,
            broadcast_parameter(spread, convention),
        )
        return Node(
            child,
            None,
            parents,
            make_normal(discrete_parents, continuous, tables, span, convention),
        )


def _make_span(title: str) -> Span:
    return Span(title, "", 0, 0)


def _parse_name(value: object, span: Span) -> Name:
    if not (text := str(value)) or text != text.encode(errors="replace").decode():
        raise make_model_error("a name or a state must be text that is not empty", span)
    return Label(text, span)


def _parse_names(values: Names, span: Span) -> list[Name]:
    if isinstance(values, set | frozenset):
        raise make_model_error(
            "a set has no order, and a table's axes need one", span, "give a list"
        )
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [_parse_name(values, span)]
    return [_parse_name(value, span) for value in values]


def _parse_state_labels(name: object, states: Names, span: Span) -> list[Name]:
    if isinstance(states, int | np.integer):
        check_state_count(Label(str(name), span), int(states))
        states = range(states)
    elif isinstance(states, str) or not isinstance(states, Iterable):
        raise make_model_error('states are a list, as in ["no", "yes"], or a count', span)
    check_state_count(Label(str(name), span), len(labels := _parse_names(states, span)))
    return labels
