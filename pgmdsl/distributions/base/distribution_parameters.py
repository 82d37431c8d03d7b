"""Declaring the parameters of a distribution, and binding a call's arguments to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from pgmdsl.errors import make_model_error, suggest_name
from pgmdsl.model.continuous.formula_algebra import Value, apply_operation
from pgmdsl.model.expressions.syntax_tree import Call, Expression, get_source_text
from pgmdsl.model.model_limits import MAX_SCALE, MIN_SCALE


class Constraint(NamedTuple):
    predicate: Callable[[Value], Value]
    requirement: str  # completes "the rate ..."
    is_constant_only: bool = False  # if set, a value that depends on a parent is not checked


FINITE = (Constraint(lambda x: abs(x) < math.inf, "must be finite", is_constant_only=True),)
POSITIVE = (
    Constraint(lambda x: x > 0, "must be positive"),
    Constraint(
        lambda x: (x >= MIN_SCALE) & (x <= MAX_SCALE),
        f"must be between {MIN_SCALE:g} and {MAX_SCALE:g}",
        is_constant_only=True,
    ),
)
PROBABILITY = (Constraint(lambda x: (x >= 0) & (x <= 1), "must lie between 0 and 1"),)
COUNT = (
    *FINITE,
    Constraint(
        lambda x: (x >= 0) & (x <= apply_operation("floor", x)), "must be a non-negative integer"
    ),
)


@dataclass(eq=False)
class Parameter:
    """A descriptor whose attribute name is the parameter's keyword. On an instance it is a `Value`:
    the checked argument, converted from whichever spelling the call used.
    """

    constraints: Sequence[Constraint] = ()  # on the argument as written
    _: KW_ONLY
    # Other keywords, each with the function that converts its argument to this parameter.
    alternatives: Mapping[str, Callable[[Value], Value]] = field(default_factory=dict)
    is_keyword_only: bool = False  # for a parameter on which conventions differ, as rate or scale

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.keywords = name, [name, *self.alternatives]

    def __get__(self, instance: Any, owner: type) -> Value:
        arguments: Mapping[str, Value] = instance.arguments
        keyword = next(keyword for keyword in self.keywords if keyword in arguments)
        value = arguments[keyword]
        return value if keyword == self.name else self.alternatives[keyword](value)


def bind_arguments(
    call: Call, parameters: Sequence[Parameter], example: str
) -> dict[str, Expression]:
    """Return the argument of each of `parameters` in source order, keyed by the keyword used."""
    name, choices = call.function.text, [parameter.keywords for parameter in parameters]
    usage = f"write {name}({example})"
    if len(call.arguments) > len(parameters):
        raise make_model_error(
            f"{name} has too many arguments; it takes {len(parameters)}", call.span, usage
        )
    expressions = {}
    for parameter, argument in zip(parameters, call.arguments, strict=False):
        if parameter.is_keyword_only:
            message = f"name this argument: {' or '.join(parameter.keywords)}"
            raise make_model_error(message, argument.span, f"conventions differ; {usage}")
        expressions[parameter.name] = argument
    synonyms = {keyword: keywords for keywords in choices for keyword in keywords}
    for key, argument in call.keywords:
        if (keyword := get_source_text(key)) not in synonyms:
            hint = suggest_name(keyword, synonyms) or f"its parameters are {', '.join(synonyms)}"
            raise make_model_error(f"{name} has no parameter {keyword}", key.span, hint)
        if duplicates := expressions.keys() & synonyms[keyword]:
            raise make_model_error(f"{name} has its {duplicates.pop()} already", key.span)
        expressions[keyword] = argument
    for keywords in choices:
        if not expressions.keys() & keywords:
            raise make_model_error(f"{name} needs its {' or '.join(keywords)}", call.span, usage)
    return expressions
