"""Hugin's conditional Gaussian nodes: `normal ( 0.7 + 0.3 * C, VARIANCE )` for each
combination of the discrete parents' states.
"""

import math
import re
from collections.abc import Callable

import numpy as np

from pgmdsl.errors import Span, format_count, make_model_error
from pgmdsl.io.formats.network_assembler import (
    NetworkAssembler,
    get_declared_states,
    require_distinct_parents,
)
from pgmdsl.model.declarations import DeterministicExpression, Node
from pgmdsl.model.expressions.expression_factory import DiscreteParent, make_normal
from pgmdsl.model.expressions.syntax_tree import Name
from pgmdsl.model.model_limits import MAX_AXES, MAX_ENTRIES
from pgmdsl.model.weight_text import read_weights

NAME_PATTERN = r"[^\s(){}|;=\",%*]++"

_NUMBER = r"(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
_NORMAL = re.compile(rf"normal\s*+\(([^(),]*+),\s*+([-+]?{_NUMBER})\s*+\)|[^\s()]+")
_TERM = re.compile(
    rf"(?P<signs>[-+\s]*+)(?:(?P<number>{_NUMBER})(?:\s*+\*\s*+(?=[^\W\d])|(?!\w)))?"
    r"(?P<name>[^\W\d]\w*)?\s*+"
)
_SYNTAX_HINT = "expected: normal ( 0.7 + 0.3 * PARENT, VARIANCE )"

NameParser = Callable[[int, int], Name]  # takes start and end offsets in the file


def read_gaussian_node(
    child: Name,
    parents: list[Name],
    data: Span | None,
    assembler: NetworkAssembler,
    parse_name: NameParser,
) -> Node:
    if data is None:
        raise make_model_error(
            f"the potential of {child.text} has no data", child.span, _SYNTAX_HINT
        )
    require_distinct_parents(parents)
    discrete_parents = [
        DiscreteParent(p, states) for p in parents if (states := get_declared_states(p, assembler))
    ]
    continuous_parents = [p for p in parents if not get_declared_states(p, assembler)]
    matches = list(_NORMAL.finditer(data.text, data.start, data.end))
    for match in matches:
        if not match[2]:
            message = f"{child.text} is continuous, and this is no normal"
            raise make_model_error(message, data.with_range(*match.span()), _SYNTAX_HINT)
    shape = [len(states) for _, states in discrete_parents]
    if len(matches) != math.prod(shape):
        message = (
            f"{child.text} has {format_count(len(matches), 'normal')}; expected "
            f"{math.prod(shape):,}"
        )
        raise make_model_error(
            message, data, "it needs one for each combination of discrete parent states"
        )
    if len(shape) >= MAX_AXES or len(matches) * len(continuous_parents) > MAX_ENTRIES:
        raise make_model_error(f"{child.text} has too many parents", child.span)
    parent_indices = {parent.text: i for i, parent in enumerate(continuous_parents, 1)}
    means = np.array(
        [
            _parse_mean(
                data.with_range(*match.span(1)), parent_indices, len(continuous_parents), parse_name
            )
            for match in matches
        ]
    )
    variance_spans = [data.with_range(*match.span(2)) for match in matches]
    variances = np.array([read_weights(span, signed=True)[0] for span in variance_spans])
    if variances.any() and variances.min() <= 0:
        message = f"the variances of {child.text} must all be positive, or all 0"
        raise make_model_error(message, variance_spans[variances.argmin()])
    means = means.reshape(*shape, -1)
    tables = means[..., 0], means[..., 1:], variances.reshape(shape)
    distribution = make_normal(discrete_parents, continuous_parents, tables, data)
    return Node(
        child,
        None,
        parents,
        distribution
        if variances.any()
        else DeterministicExpression(distribution.call.keywords[0][1]),
    )


def _parse_mean(
    span: Span, parent_indices: dict[str, int], parent_count: int, parse_name: NameParser
) -> list[float]:
    """Return the intercept, then the slope of each continuous parent."""
    coefficients, position = [0.0] * (1 + parent_count), span.start
    while position < span.end or position == span.start:
        term = _TERM.match(span.text, position, span.end)
        assert term
        has_operator = position == span.start or term["signs"].strip()
        if not has_operator or not (term["number"] or term["name"]):
            raise make_model_error("this mean is not linear in the parents", span, _SYNTAX_HINT)
        index = 0
        if term["name"]:
            parent = parse_name(*term.span("name"))
            if not (index := parent_indices.get(parent.text, 0)):
                message = f"{parent.text} is no continuous parent of this node"
                raise make_model_error(message, parent.span)
        magnitude = read_weights(span.with_range(*term.span("number")))[0] if term["number"] else 1
        coefficients[index] += magnitude * (-1) ** term["signs"].count("-")
        position = term.end()
    return coefficients
