"""A model with one call's options and evidence applied, and its names resolved to ids."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmdsl.api.keyword_options import flatten_names
from pgmdsl.api.parameter_binding import ParameterBinder
from pgmdsl.api.parameter_updates import rebuild_model
from pgmdsl.api.state_arguments import parse_start
from pgmdsl.errors import OptionError
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.files import PathLike, get_format_suffix, read_text
from pgmdsl.frontend.lowering.model_spec import ModelSpec, get_model_spec
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.inference.option_validation import apply_options
from pgmdsl.io.formats import uai
from pgmdsl.io.formats.json_evidence import read_observations
from pgmdsl.model.model_definition import Assignment, Model, Query
from pgmdsl.model.variables import Ids, State


class Override(NamedTuple):
    evidence: Assignment
    interventions: Assignment
    # the string values of both, which may refer to `data` names
    string_values: tuple[dict[object, str], ...]


@dataclass(frozen=True, eq=False)
class ResolvedCall:
    """`overrides` are stored separately, so that they can be reapplied after new `data`."""

    model: Model
    plans: PlanCache
    options: Options = Options()  # noqa: RUF009
    overrides: tuple[Override, ...] = ()
    binder: ParameterBinder | None = None

    @cached_property
    def selector(self) -> Selector:
        return Selector(self.model.variables, self.model.constants)

    def apply_keywords(self, keywords: Mapping[str, Any]) -> ResolvedCall:
        if not keywords:
            return self
        options = dict(keywords)
        data, tables, start = (options.pop(name, None) for name in ("data", "tables", "start"))
        if data is not None or tables is not None:
            return self._replace_parameters(data, tables).apply_keywords(options | {"start": start})
        file, evidence, interventions = (
            options.pop(name, None) for name in ("evidence_file", "evidence", "do")
        )
        new_options = apply_options(self.options, options) if options else self.options
        if start is not None:
            new_options = replace(new_options, start=parse_start(start, self.selector))
        file_evidence = {} if file is None else self._read_evidence_file(file)
        states = (
            file_evidence | self._parse_assignment("evidence", evidence),
            self._parse_assignment("do", interventions),
        )
        item_lists = (
            () if entries is None else entries.items() for entries in (evidence, interventions)
        )
        string_values = tuple(
            {k: x for k, x in entries if isinstance(x, str)} for entries in item_lists
        )
        overrides = (
            (*self.overrides, Override(*states, string_values)) if any(states) else self.overrides
        )
        return ResolvedCall(
            self.model.override_evidence(*states), self.plans, new_options, overrides, self.binder
        )

    def _replace_parameters(self, data: Any, tables: Any) -> ResolvedCall:
        binder = self.binder
        model = binder.bind_data(self.model, data) if binder and tables is None else None
        if model is None:
            model = rebuild_model(self.model, data, tables)
            binder = binder and ParameterBinder(model, binder.names)
        if (self.overrides or self.options.start) and not model.variables.has_same_encoding(
            self.model.variables
        ):
            raise OptionError(
                "this data changes the variables, which the sampler's evidence or start refers "
                "to; compile the updated model"
            )
        parse_assignment = ResolvedCall(model, self.plans)._parse_assignment
        for evidence, interventions, string_values in self.overrides:
            model = model.override_evidence(
                {**evidence, **parse_assignment("evidence", string_values[0])},
                {**interventions, **parse_assignment("do", string_values[1])},
            )
        return ResolvedCall(
            model, PlanCache(self.plans.expects_repeats), self.options, self.overrides, binder
        )

    def _parse_assignment(
        self, option: str, states: Mapping[object, object] | None
    ) -> dict[int, State]:
        if states is None:
            return {}
        if not hasattr(states, "items"):
            raise OptionError(f'{option} must map names to states, as in {{"Rain": "yes"}}')
        assignment = dict[int, State]()
        for name, label in states.items():
            self.selector.assign_states(assignment, name, label)
        return assignment

    def _read_evidence_file(self, path: PathLike) -> dict[int, State]:
        file, evidence = read_text(path), dict[int, State]()
        if get_format_suffix(path) == ".evid":
            return uai.read_uai_evidence(file, self.model.variables)
        for name, label, span in read_observations(file):
            self.selector.assign_states(evidence, name, label, span)
        return evidence

    def parse_queries(self, queries: Iterable[object]) -> tuple[Model, list[Query]]:
        """Return the model conditioned on the queries' evidence, and the parsed queries."""
        model = self.model
        parsed_queries = [self.selector.parse_query(str(x)) for x in flatten_names(queries)]
        if not parsed_queries:
            return model, [Query(model.free_ids, {}, {}, is_marginal=True)]
        if any(query.evidence != parsed_queries[0].evidence for query in parsed_queries):
            raise OptionError("queries with different evidence after their | need a call each")
        return model.add_evidence(parsed_queries[0].evidence), parsed_queries

    def resolve_recorded_ids(self, variables: Iterable[object]) -> Ids:
        """Return the ids of `variables`, or of all variables if it is empty."""
        ids = self.selector.resolve_names(flatten_names(variables))
        return ids if len(ids) else np.arange(len(self.model.variables))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_call, (
            get_model_spec(self.model),
            self.options,
            self.overrides,
            self.plans.expects_repeats,
            self.binder.names if self.binder else (),
        )


def _unpickle_call(
    spec: ModelSpec,
    options: Options,
    overrides: tuple[Override, ...],
    expects_repeats: bool,
    parameters: tuple[str, ...],
) -> ResolvedCall:
    model = spec.build_model()
    binder = ParameterBinder(model, parameters) if parameters else None
    return ResolvedCall(model, PlanCache(expects_repeats), options, overrides, binder)
