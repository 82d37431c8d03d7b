"""The answer to a query."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from pgmdsl.errors import format_list
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import deduplicate_ids
from pgmdsl.model.model_definition import Condition, Model, Query, to_value_array
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import REAL_DOMAIN, Ids
from pgmdsl.results import result_html
from pgmdsl.results.continuous_summary import Summary
from pgmdsl.results.labelled_distributions import Distribution, Distributions
from pgmdsl.results.result_formatting import format_condition
from pgmdsl.stats.moment_estimates import Moments
from pgmdsl.stats.probability_estimates import Estimate

OutcomeRow = tuple[tuple[str, ...], float, float]


def collect_joints(queries: Sequence[Query]) -> Joints:
    """Return the scopes to estimate: each query's joint, and the marginal of each target."""
    marginals = deduplicate_ids(np.concatenate([query.targets for query in queries]))
    joint_scopes = (
        tuple(q.targets.tolist()) for q in queries if not q.is_marginal and len(q.targets) > 1
    )
    return Joints(marginals, list(dict.fromkeys(joint_scopes)))


def collect_conditions(queries: Sequence[Query]) -> list[Condition]:
    return [query.condition for query in queries if query.condition]


class _SummaryFactory:
    """Builds the `Summary` of continuous variables from their moments or their fixed values."""

    def __init__(self, model: Model, joints: Joints, moments: Moments | None) -> None:
        self._variables, self._fixed = model.variables, model.fixed
        self._marginals, self._moments = joints.marginals, moments

    @cached_property
    def _values(self) -> Table:
        # an undeclared id (-1) indexes the extra entry
        return to_value_array(self._fixed, len(self._variables) + 1)

    @cached_property
    def _rows(self) -> Ids:
        real_ids = self._marginals[self._variables.domain_ids[self._marginals] == REAL_DOMAIN]
        return Joints(real_ids[np.isnan(self._values[real_ids])]).build_index(len(self._values))[0]

    def __call__(self, is_stderr: bool, ids: Ids) -> Summary:
        rows, values = np.asarray(self._rows[ids]), np.asarray(self._values[ids])
        return Summary(self._moments, rows, values, is_stderr)


class Answer(Distributions):
    """The posterior distributions that `Sampler.query` returns, as a read-only mapping.

    `answer["A"]["yes"]` is a marginal probability, and `answer["A", "B"]["yes", "no"]` a joint
    probability. For an array of variables, `answer["s"][1]` has the array's shape. For a continuous
    variable, `answer["X"]` is a `Summary` with `mean`, `sd` and `quantile(0.9)`.

    Attributes:
        stderr: The Monte Carlo standard errors, under the same keys.
        method: The inference method that was used.
        reason: Why that method was selected.
        converged: Whether the estimate met `tol` and any MCMC chains converged.
        problem: Why `converged` is false; otherwise None.
        log_z: The log partition function with the evidence applied, which for a Bayesian
            network is ln P(evidence). None for MCMC.
        samples: The number of draws in the estimate; 0 for exact inference.
        ess: The effective sample size; infinite for exact inference.
        rhat: The maximum split R-hat over all states; None if the draws are independent.
        events: (probability, standard error) of each condition such as `X > 2`, keyed by its
            text.
        evidence: The observed values, keyed by variable name.
        interventions: The values set by `do`, keyed by variable name.
    """

    def __init__(
        self,
        model: Model,
        queries: Sequence[Query],
        joints: Joints,
        estimate: Estimate,
        method: str,
        reason: str,
        problem: str | None,
    ) -> None:
        self._summary_factory = _SummaryFactory(model, joints, estimate.moments)
        # The last cells are a (false, true) pair for each condition.
        conditions = collect_conditions(queries)
        end = len(estimate.probabilities) - 2 * len(conditions)
        event_estimates = zip(
            estimate.probabilities[end + 1 :: 2].tolist(),
            estimate.stderr[end + 1 :: 2].tolist(),
            strict=True,
        )
        self.events = dict(zip((x.text for x in conditions), event_estimates, strict=True))
        super().__init__(
            Selector(model.variables, model.constants),
            joints,
            estimate.probabilities[:end],
            partial(self._summary_factory, False),
        )
        # A condition's formulas are not picklable, so only its text is stored.
        self._queries = [query.condition.text if query.condition else query for query in queries]
        self._stderr_cells = estimate.stderr[:end]
        self._assignments, self._fixed = (model.evidence, model.interventions), model.fixed
        self.method, self.reason = method, reason
        self.converged, self.problem = problem is None, problem
        self.log_z, self.rhat = estimate.log_z, estimate.rhat
        self.samples, self.ess = estimate.samples, float(estimate.ess)

    def _copy_with_solution(
        self, cells: Table, log_z: float, fixed_ids: list[int], states: list[int]
    ) -> Answer:
        """Copy this exact answer with new `cells` and `log_z`, for new states of `fixed_ids`."""
        answer = object.__new__(Answer)
        answer.__dict__ = self.__dict__.copy()
        answer.events = {}
        answer._cells, answer.log_z, answer._fixed = cells, log_z, dict(zip(fixed_ids, states))  # noqa: B905
        return answer

    @cached_property
    def evidence(self) -> dict[str, str]:
        return self._variables.format_states({v: self._fixed[v] for v in self._assignments[0]})

    @cached_property
    def interventions(self) -> dict[str, str]:
        return self._variables.format_states(self._assignments[1])

    @cached_property
    def stderr(self) -> Distributions:
        """The Monte Carlo standard errors under the same keys; 0 where the evidence determines the
        value.
        """
        sizes, fixed = self._variables.cardinalities, self._fixed
        errors, marginals = np.zeros(len(self._stderr_cells)), self._joints.marginals
        is_free = (~make_mask(fixed, len(sizes)) & (sizes > 1))[marginals].repeat(sizes[marginals])
        errors[: len(is_free)] = self._stderr_cells[: len(is_free)] * is_free
        for joint, i in self._joint_indices.items():
            cells = slice(self._offsets[i], self._offsets[i + 1])
            joint_errors, raw_errors = (
                x[cells].reshape(sizes[list(joint)]) for x in (errors, self._stderr_cells)
            )
            free_index = tuple(fixed.get(v, slice(None)) for v in joint)
            if joint_errors[free_index].size > 1:
                joint_errors[free_index] = raw_errors[free_index]
        return Distributions(
            self._selector, self._joints, errors, partial(self._summary_factory, True)
        )

    def iter_tables(
        self, include_elements: bool = True
    ) -> Iterator[tuple[dict[str, str | None], list[OutcomeRow]]]:
        """Iterate over the results as one table per query.

        Args:
            include_elements: Whether to yield a table for each element of a queried array;
                otherwise arrays are skipped.

        Yields:
            (targets, rows). `targets` maps each variable to its queried state or None, and each
            row is (state labels, probability, standard error). A continuous variable has no rows.
            A condition is a target with one row and no state.
        """
        variables, errors = self._variables, self.stderr._cells
        for query in (
            q for q in self._queries if include_elements or isinstance(q, str) or not q.is_marginal
        ):
            if isinstance(query, str):
                yield {query: None}, [((), *self.events[query])]
                continue
            names = variables.names.get_names(query.targets)
            if not query.is_marginal:
                targets = {**dict.fromkeys(names), **variables.format_states(query.event)}
                yield targets, self._select_outcomes(targets)
                continue
            cells = self._joints.find_flat_indices(Joints(query.targets), variables.cardinalities)
            estimates = zip(self._cells[cells].tolist(), errors[cells].tolist(), strict=True)
            for name, domain_id in zip(
                names, variables.domain_ids[query.targets].tolist(), strict=True
            ):
                outcomes = zip(variables.domains[domain_id], estimates, strict=False)
                if domain_id == REAL_DOMAIN:
                    next(estimates)
                yield {name: None}, [((label,), *pair) for label, pair in outcomes]

    def _select_outcomes(self, targets: dict[str, str | None]) -> list[OutcomeRow]:
        """Return (labels, probability, standard error) for each outcome that matches `targets`."""
        key = tuple(targets) if len(targets) > 1 else next(iter(targets))
        outcomes = zip(self[key].items(), self.stderr[key].values(), strict=True)
        rows = [(k if len(targets) > 1 else (k,), p, error) for (k, p), error in outcomes]
        required_states = [
            (i, state) for i, state in enumerate(targets.values()) if state is not None
        ]
        return [row for row in rows if all(row[0][i] == state for i, state in required_states)]

    @property
    def probability(self) -> float:
        """The probability of the queried event, such as `P(D=0 | E=1)`.

        Raises `AttributeError` unless the query was a single event.
        """
        query, *others = self._queries
        if others or (isinstance(query, Query) and len(query.event) != len(query.targets)):
            raise AttributeError('only a query of one event, such as "D=0", has a probability')
        return next(self.iter_tables())[1][0][1]

    def get_moments(self) -> dict[str, dict[str, Any]]:
        """Return the mean, sd, quantiles and their standard errors, by continuous variable."""
        ids = self._joints.marginals[
            self._variables.domain_ids[self._joints.marginals] == REAL_DOMAIN
        ]
        records = self._summarise(ids).to_records() if len(ids) else []
        return dict(zip(self._variables.names.get_names(ids), records, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """Convert the answer to JSON-serialisable values.

        Returns:
            The dictionary that `pgm query --json` prints: marginals, joints, events, moments,
            standard errors, evidence and diagnostics.
        """
        joints = [
            t for t in self.iter_tables(include_elements=False) if list(t[0].values()) != [None]
        ]
        rhat = None if self.rhat is None or math.isnan(self.rhat) else self.rhat
        return {
            "method": self.method,
            "converged": self.converged,
            "log_z": self.log_z,
            "marginals": self._to_marginal_dict(),
            "stderr": self.stderr._to_marginal_dict(),
            "moments": self.get_moments(),
            "events": [
                {"event": text, "probability": p, "stderr": error}
                for text, (p, error) in self.events.items()
            ],
            "joints": [
                {
                    "variables": list(targets),
                    "outcomes": [
                        {"states": list(labels), "probability": p, "stderr": error}
                        for labels, p, error in rows
                    ],
                }
                for targets, rows in joints
            ],
            "evidence": self.evidence,
            "do": self.interventions,
            "samples": self.samples,
            "ess": None if math.isinf(self.ess) else self.ess,
            "rhat": rhat and min(rhat, sys.float_info.max),  # JSON has no infinity
            "reason": self.reason,
            "problem": self.problem,
        }

    def _repr_html_(self) -> str:
        def get_moments(name: str) -> dict[str, Any]:
            return self._summarise(self._selector.resolve_declared_ids(name)).to_records()[0]

        condition = format_condition(self.evidence, self.interventions)
        return result_html.render_answer(
            self, condition, self.iter_tables(), len(self), get_moments
        )

    def __repr__(self) -> str:
        entries: Iterator[str] = (
            f"{key!r}: {{{format_list(f'{label!r}: {p:.4f}' for label, p in table.items())}}}"
            if isinstance(table, Distribution)
            else f"{key!r}: {table!r}"
            for key, table in self.items()
        )
        entries = chain((f"{text!r}: {p:.4g}" for text, (p, _) in self.events.items()), entries)
        return (
            f"Answer({{{format_list(entries)}}}, method={self.method!r}, "
            f"converged={self.converged})"
        )
