"""Resolving names in a call, such as `A`, `s`, `s[3,4]` and `s[0, :]`, and their assigned
states.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pgmdsl.errors import OptionError, Span, format_list, make_model_error, suggest_name
from pgmdsl.frontend.lowering import evidence_resolution
from pgmdsl.frontend.lowering.query_resolution import resolve_queries
from pgmdsl.frontend.parsing import parser
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formulas import Values
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import Name
from pgmdsl.model.index_arrays import deduplicate_ids
from pgmdsl.model.missing_values import fill_masked
from pgmdsl.model.model_definition import Query
from pgmdsl.model.variable_domains import evaluate_state_list
from pgmdsl.model.variables import (
    REAL_DOMAIN,
    UNDECLARED_ID,
    Ids,
    State,
    States,
    Variables,
    match_state,
    parse_numeric_label,
)


@dataclass(frozen=True, eq=False)
class Selector:
    """A variable's exact name needs no quotes; any other text is in the language's syntax."""

    variables: Variables
    constants: Mapping[str, Values]

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(Scope(self.variables, self.constants), NO_LOOP)

    def resolve_ids(self, name: object, span: Span | None = None) -> Ids:
        """Return ids in the shape of `name`, with `UNDECLARED_ID` for an undeclared element."""
        text, declared = str(name), self.variables.ids_by_name
        if (ids := self.variables.find_ids(text)) is not None:
            return ids
        if text.endswith("]") and len(references := parser.read_references(text)) == 1:
            return np.asarray(self._evaluator.resolve_ids(references[0])[0])
        hint = suggest_name(text, declared) or f"the variables are {format_list(declared)}"
        raise make_model_error(f"there is no variable {text}", span, hint)

    def resolve_declared_ids(self, name: object) -> Ids:
        """Return the ids of the declared elements of `name`, flattened."""
        all_ids = self.resolve_ids(name).ravel()
        ids: Ids = all_ids[all_ids != UNDECLARED_ID]
        if not len(ids):
            raise make_model_error(f"{name} is not declared")
        return ids

    def resolve_names(self, names: Iterable[object]) -> Ids:
        """Return the distinct ids of `names`. As in a query, one string may list several."""
        id_arrays = [np.zeros(0, np.int64)]
        for text in map(str, names):
            parts = [text]
            if text not in self.variables and "[" in text:
                spans = (reference.span for reference in parser.read_references(text))
                parts = [span.text[span.start : span.end] for span in spans]
            elif text not in self.variables:
                parts = [part.strip() for part in text.split(",")]
            id_arrays += map(self.resolve_declared_ids, parts)
        return deduplicate_ids(np.concatenate(id_arrays))

    def get_states(self, name: object) -> States:
        return self._evaluator.scope.collect_states(self.resolve_declared_ids(name))

    def parse_query(self, text: str) -> Query:
        if text in self.variables:
            ids = self.resolve_declared_ids(text)
            return Query(
                ids,
                {},
                {},
                is_marginal=self.resolve_ids(text).ndim > 0 or self.variables.are_real(ids),
            )
        return resolve_queries(parser.read_query(text), self._evaluator)[0]

    def assign_states(
        self, assignments: dict[int, State], name: object, value: object, span: Span | None = None
    ) -> None:
        """Add `name = value`. An array takes one state, or an array that may have missing
        values.
        """
        ids, variables = self.resolve_ids(name, span), self.variables
        if value is None and (ids.ndim or "None" not in self.get_states(name)):
            raise OptionError(f"{name} is None; leave out what is not known")
        if ids.ndim or int(ids) == UNDECLARED_ID or variables.domain_ids[ids] == REAL_DOMAIN:
            labels = self._parse_labels(ids, value) if ids.ndim else np.array([str(value)])
            pairs = evidence_resolution.resolve_observations(
                variables, str(name), ids[None], labels, span
            )
        else:
            pairs = [(int(ids), variables.find_state(int(ids), value, span))]
        evidence_resolution.merge_assignment(assignments, pairs, variables, span)

    def _parse_labels(self, ids: Ids, value: object) -> np.ndarray:
        states = self._evaluator.scope.collect_states(ids)
        if isinstance(value, str) and value not in states:
            if "[" in value or value in self.constants:
                return evidence_resolution.evaluate_labels(
                    parser.read_state(value), ids, self._evaluator
                )
            if states and match_state(states, value) is None:
                hint = "an array takes a state, a list such as [0, ?, 1], or the name of data"
                raise make_model_error(
                    f"there is no state {value} among {format_list(states)}", hint=hint
                )
        labels = np.asarray(
            fill_masked(value), object if isinstance(value, list | tuple) else None
        )[None]
        if labels.dtype.kind in "OU" and "?" not in states:
            labels = np.where(np.frompyfunc(str, 1, 1)(labels) == "?", np.array(None), labels)
        return labels


def read_constant(text: str) -> Values:
    """Parse a number, or a constant array such as `[[3/4, 1/4], [1/2, 1/2]]`."""
    if (value := parse_numeric_label(text.strip())) is not None:  # which would parse as a label
        return np.array(value)
    return np.asarray(
        _EMPTY_SELECTOR._evaluator.evaluate_constant(parser.read_state(text), "this")[0]
    )


def read_states(text: str) -> States:
    """Parse `-3..3` or `sun, rain`, with or without braces."""
    text = text.strip().removeprefix("{").removesuffix("}")
    items = parser.read_states(f"{{{text}}}")
    return evaluate_state_list(Name("the chain", items[0].span), items, _EMPTY_SELECTOR._evaluator)


_EMPTY_SELECTOR = Selector(Variables({}, [], np.zeros(0, np.int64)), {})
