"""`ParametricDistribution`: the base of distributions that declare `Parameter` attributes."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from pgmdsl.distributions.base.distribution_parameters import Constraint, Parameter, bind_arguments
from pgmdsl.distributions.base.distribution_protocol import Distribution
from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.errors import Span
from pgmdsl.model.continuous.density import SourceAnnotation
from pgmdsl.model.continuous.formula_algebra import CHECK, Value, apply_operation
from pgmdsl.model.expressions.syntax_tree import Call, Expression
from pgmdsl.model.index_arrays import find_first_true


class ParametricDistribution(Distribution):
    """Positional arguments follow the order in which the parameters are declared."""

    example: ClassVar[str]  # valid arguments, for the hint of an error

    def __init__(self, children: ChildNodes) -> None:
        super().__init__(children)
        self.expressions = self.bind_call(children.call)

    @classmethod
    @cache
    def get_parameters(cls) -> dict[str, Parameter]:
        """Return the parameters by keyword, alternatives included."""
        attributes = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).items()}
        parameters = (x for x in attributes.values() if isinstance(x, Parameter))
        return {keyword: parameter for parameter in parameters for keyword in parameter.keywords}

    @classmethod
    def bind_call(cls, call: Call) -> dict[str, Expression]:
        return bind_arguments(call, list(dict.fromkeys(cls.get_parameters().values())), cls.example)

    @cached_property
    def inputs(self) -> dict[str, Value]:
        """The unchecked arguments, by the keyword used. Each has a value per child, or one."""
        return {k: self.children.evaluate_argument(x) for k, x in self.expressions.items()}

    @cached_property
    def arguments(self) -> dict[str, Value]:
        """The checked arguments, by the keyword used."""
        return {keyword: self.check_argument(keyword, x) for keyword, x in self.inputs.items()}

    def check_argument(self, keyword: str, value: Value) -> Value:
        constraints = self.get_parameters()[keyword].constraints
        span = self.expressions[keyword].span
        return check_value(value, constraints, f"the {keyword}", self.children, span)


def check_value(
    value: Value,
    constraints: Sequence[Constraint],
    subject: str,
    children: ChildNodes,
    span: Span | None = None,
) -> Value:
    """Check `constraints` now if `value` is constant, and otherwise at each evaluation."""
    span, constants = span or children.call.span, value.constant_values
    for predicate, requirement, is_constant_only in constraints:
        if constants is not None:
            if (is_invalid := np.asarray(predicate(value).constant_values != 1)).any():
                index = find_first_true(is_invalid)
                message = f"{subject} {requirement}, but is {constants[index]:g}"
                raise children.evaluator.loop.make_error(message, span, index[0])
        elif not is_constant_only:
            annotation = SourceAnnotation(span, subject, requirement)
            annotation_id = children.lowering.add_annotation(annotation)
            value = apply_operation(CHECK, value, predicate(value), float(annotation_id))
    return value
