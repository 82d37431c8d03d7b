"""Computes a table of posteriors from a table of cases."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from pgmdsl.errors import OptionError, format_count, format_list
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.files import PathLike
from pgmdsl.inference.prediction.case_scorer import Scorer
from pgmdsl.io.cases.case_reader import CaseReader, emit_note
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.factors import make_mask, select_by_child
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids
from pgmdsl.results.arrow_writer import to_arrow_table
from pgmdsl.results.csv_writer import write_csv
from pgmdsl.results.prediction_scores import IMPOSSIBLE, NOT_CONVERGED, OutputColumns, Scores
from pgmdsl.results.result_export import save_batches


def remove_column_conditions(model: Model, columns: Ids) -> Model:
    """Remove the model file's evidence, likelihoods and interventions on `columns`."""
    has_column = make_mask(columns, len(model.variables))
    return replace(
        model,
        evidence={v: k for v, k in model.evidence.items() if not has_column[v]},
        interventions={v: k for v, k in model.interventions.items() if not has_column[v]},
        likelihoods=select_by_child(model.likelihoods, ~has_column),
    )


def require_lossless_rewrite(reader: CaseReader, keeps_all: bool) -> None:
    """Raise `OptionError` if overwriting the file of cases with the output would lose data."""
    title = reader.source.title
    if not keeps_all:
        hint = "write them to another file, or keep all the columns"
        raise OptionError(f"the scores would replace the cases in {title}; {hint}")
    if loss := reader.source.find_rewrite_loss():
        raise OptionError(f"rewriting {title} would lose {loss}; write the scores to another file")


class Prediction:
    def __init__(
        self,
        model: Model,
        reader: CaseReader,
        targets: Ids,
        best: bool,
        log_likelihood: bool,
    ) -> None:
        variables, columns = model.variables, reader.variable_ids
        has_column = make_mask(columns, len(variables))
        if conflicts := format_list(variables.names[v] for v in model.fixed if has_column[v]):
            raise OptionError(
                f"{conflicts} is given both by an option and by a column; to use the option in "
                "every "
                "row, leave the column out with the option hide"
            )
        self._model, self._reader = model, reader
        if not len(targets) and not log_likelihood:
            targets = self._model.free_ids[~has_column[self._model.free_ids]]
            if not len(targets):
                raise OptionError("every variable has a column, so name the ones to predict")
        retained_names = [reader.source.names[position] for position in reader.retained_columns]
        self._columns = OutputColumns(variables, targets, retained_names, best, log_likelihood)
        self._is_observed_target = np.zeros(len(variables), bool)  # targets that some row observes
        self._status_counts = np.zeros(IMPOSSIBLE + 1, np.int64)
        self._first_locations = dict[int, str]()
        self._missing_likelihood_count = 0

    def run_prediction(
        self,
        output: PathLike | BinaryIO | None,
        status: bool | None,
        options: Options,
        plans: PlanCache,
    ) -> tuple[Any, str | None]:
        """Return the result, and a message if any row did not converge."""
        with ExecutionContext(options) as context:
            scorer = Scorer(self._model, self._columns.targets, context, plans)
            result = self._write_result(scorer, output, status)
        self._emit_notes()
        if count := self._status_counts[NOT_CONVERGED]:
            detail = (
                f"at {self._first_locations[NOT_CONVERGED]}, "
                f"{scorer.problem or 'the prior query did not converge'}"
            )
            return result, f"{format_count(count, 'row')} did not converge; {detail}"
        return result, None

    def _write_result(
        self, scorer: Scorer, output: PathLike | BinaryIO | None, status: bool | None
    ) -> Any:
        source = self._reader.source
        if output is not None:
            batches = (
                self._columns.to_column_batch(*x, status is not False)
                for x in self._iter_scores(scorer, True)
            )
            if isinstance(output, str | os.PathLike):
                save_batches(batches, output)
            else:
                write_csv(batches, output)
            return None
        join_to_frame = getattr(source, "join_results", None)
        scored_batches = list(self._iter_scores(scorer, not join_to_frame))
        has_status = bool(self._status_counts[NOT_CONVERGED:].any()) if status is None else status
        batches = (self._columns.to_column_batch(*batch, has_status) for batch in scored_batches)
        if join_to_frame:
            batches = (
                s._replace(names=s.names[len(self._reader.retained_columns) :]) for s in batches
            )
        table = pa.concat_tables(map(to_arrow_table, batches))
        return join_to_frame(self._reader.retained_columns, table) if join_to_frame else table

    def _iter_scores(
        self, scorer: Scorer, copy_columns: bool
    ) -> Iterator[tuple[Scores, Sequence[Any]]]:
        columns = self._columns
        for cases, copied in self._reader.iter_batches(copy_columns, columns.offsets[-1]):
            scores = scorer.score_cases(cases)
            if columns.log_likelihood:
                prior = scorer.prior
                scores.log_z[scores.statuses != IMPOSSIBLE] -= prior.log_z
                np.maximum(scores.statuses, prior.statuses, out=scores.statuses)
                self._missing_likelihood_count += int(np.isnan(scores.log_z).sum())
            elif cases.size and (scores.statuses == IMPOSSIBLE).all():
                _ = scorer.prior  # raises if the model's own evidence is impossible
            self._count_statuses(cases, scores)
            yield scores, copied

    def _count_statuses(self, cases: CaseBatch, scores: Scores) -> None:
        counts = np.bincount(scores.statuses, minlength=len(self._status_counts))
        for status in (NOT_CONVERGED, IMPOSSIBLE):
            if counts[status] and not self._status_counts[status]:
                self._first_locations[status] = self._reader.format_location(
                    int((scores.statuses == status).argmax())
                )
        self._status_counts += counts
        is_target = make_mask(self._columns.targets, len(self._is_observed_target))[cases.variables]
        if is_target.any():
            self._is_observed_target[cases.variables[is_target]] |= ~cases.is_missing[
                is_target
            ].all(axis=1)

    def _emit_notes(self) -> None:
        if count := self._status_counts[IMPOSSIBLE]:
            location = (
                f"{'it' if count == 1 else 'the first'} is {self._first_locations[IMPOSSIBLE]}"
            )
            emit_note(
                f"{format_count(count, 'row')} cannot occur under the model, and so got no "
                f"answer; {location}"
            )
        names = format_list(
            self._model.variables.names.get_names(np.flatnonzero(self._is_observed_target))
        )
        if names:
            emit_note(
                f"the values of {names} were used as evidence; to predict it from the other "
                "cells, name it in the option hide"
            )
        if self._missing_likelihood_count:
            rows = format_count(self._missing_likelihood_count, "row")
            emit_note(f"the log-likelihood of {rows} is empty, since MCMC gives none")
