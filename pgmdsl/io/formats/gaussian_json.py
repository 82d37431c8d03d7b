"""Linear Gaussian networks as pgmpy saves them: JSON with `nodes`, `arcs` and `cpds`."""

import json
import math
import re
from collections import defaultdict
from typing import Any

import numpy as np

from pgmdsl.distributions.normal import Normal
from pgmdsl.errors import Report, Span, make_model_error
from pgmdsl.io.formats.json_evidence import JSON_STRING, read_json
from pgmdsl.model.declarations import Declaration, DistributionCall, InvalidDeclaration, Node
from pgmdsl.model.expressions.syntax_tree import Call, Expression, Name, Numbers, OperatorChain

INTERCEPT = "(Intercept)"
_FORMAT_HINT = 'expected pgmpy\'s JSON for a Gaussian network, with "nodes", "arcs" and "cpds"'
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # valid as a JSON escape, but not in UTF-8


def read_gaussian_json(file: Span, report: Report) -> list[Declaration]:
    root = _parse_object(read_json(file, _FORMAT_HINT, parse_int=float), file.source, None)
    nodes, arcs = root.get("nodes"), root.get("arcs")
    if "cpds" not in root or not _is_name_list(nodes) or not isinstance(arcs, list):
        raise make_model_error(f"{file.source} is no Gaussian network", hint=_FORMAT_HINT)
    cpds = _parse_object(root["cpds"], "cpds", None)
    keys = (key for key in JSON_STRING.finditer(file.text) if key[3])
    key_spans = {json.loads(key[1]): file.with_range(*key.span(1)) for key in keys}
    parents = defaultdict(set)
    for arc in arcs:
        if not _is_name_list(arc) or len(arc) != 2 or arc[1] not in cpds:
            raise make_model_error(f"the arc {str(arc)[:80]} in {file.source} joins no two nodes")
        parents[arc[1]].add(arc[0])
    assert nodes is not None
    for name in cpds.keys() - set(nodes):
        report.add_error(f"{name} has a cpd, but is not among the nodes", key_spans.get(name))
    declarations: list[Declaration] = []
    for name in nodes:
        declarations.append(InvalidDeclaration(name))
        with report:
            if name not in cpds:
                raise make_model_error(f"the node {name} has no cpd in {file.source}")
            span = key_spans.get(name, file.with_range(0, 0))
            declarations[-1] = _build_node(
                Name(name, span), _parse_object(cpds[name], name, span), parents[name]
            )
    return declarations


def _build_node(name: Name, cpd: dict[str, Any], arc_parents: set[str]) -> Node:
    span, parents = name.span, cpd.get("parents", [])
    parents = [parents] if isinstance(parents, str) else parents
    slopes = _parse_object(cpd.get("coefficients"), f"the coefficients of {name.text}", span)
    if not _is_name_list(parents) or not {*parents, INTERCEPT} == slopes.keys() == {
        *arc_parents,
        INTERCEPT,
    }:
        hint = f'it needs a coefficient for each parent, and one for "{INTERCEPT}"'
        raise make_model_error(
            f"the parents, arcs and coefficients of {name.text} disagree", span, hint
        )

    def parse_number(description: str, json_value: Any) -> Expression:
        value = (
            json_value[0] if isinstance(json_value, list) and len(json_value) == 1 else json_value
        )
        if not isinstance(value, float) or not math.isfinite(value):
            raise make_model_error(f"the {description} of {name.text} must be one number", span)
        return Numbers(np.array(value), span, is_computed=True)

    names = [Name(parent, span) for parent in parents]
    terms = [
        OperatorChain(["*"], [parse_number("coefficient", slopes[p.text]), p], span) for p in names
    ]
    mean = OperatorChain(
        ["+"] * len(terms), [parse_number("intercept", slopes[INTERCEPT]), *terms], span
    )
    keyword_arguments = [(Name("variance", span), parse_number("variance", cpd.get("variance")))]
    return Node(
        name,
        None,
        names,
        DistributionCall(Call(Name(Normal.name, span), [mean], keyword_arguments, span)),
    )


def _is_name_list(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(name, str) and name and not _LONE_SURROGATE.search(name) for name in value
    )


def _parse_object(pairs: Any, description: str, span: Span | None) -> dict[str, Any]:
    if not isinstance(pairs, tuple):
        raise make_model_error(f"{description} must be a JSON object", span, _FORMAT_HINT)
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise make_model_error(f"{key} is given twice in {description}", span)
        members[key] = value
    return members
