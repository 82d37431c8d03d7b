"""The public `Model` class."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, BinaryIO, Unpack

import numpy as np

from pgmdsl.api import model_html, model_saving, pgmpy_export
from pgmdsl.api.keyword_options import Keywords, Names, document_keywords, flatten_names
from pgmdsl.api.parameter_binding import ParameterBinder
from pgmdsl.api.parameter_updates import rebuild_model
from pgmdsl.api.public_sampler import Sampler
from pgmdsl.api.resolved_call import ResolvedCall
from pgmdsl.errors import NotConverged, Problem, format_count, format_list
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.execution.random_seeds import Seed
from pgmdsl.files import PathLike, is_same_file
from pgmdsl.frontend.lowering.model_spec import ModelSpec, get_model_spec
from pgmdsl.inference import inference_driver
from pgmdsl.inference.inference_driver import load_kernels
from pgmdsl.inference.option_validation import apply_options, resolve_start
from pgmdsl.io.pgm.factor_writer import write_queries
from pgmdsl.learning.fit_settings import FitSettings
from pgmdsl.model.model_definition import Model as Definition
from pgmdsl.model.variables import States
from pgmdsl.results.fit_report import Fit


class Model(Sampler):
    """An immutable probabilistic graphical model, returned by `load`, `parse` or `Builder.build`.

    A model is a `Sampler` with no default options, and has all its inference methods. It is
    thread-safe and picklable.

    Attributes:
        report: The `Fit` report if this model was returned by fit(); otherwise None.
    """

    def __init__(
        self, definition: Definition, report: Fit | None = None, plans: PlanCache | None = None
    ) -> None:
        super().__init__(ResolvedCall(definition, plans or PlanCache()))
        self._definition, self._selector, self.report = definition, self._defaults.selector, report

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The variable names in declaration order. Array elements have names such as `s[0,1]`."""
        return tuple(self._definition.variables.names)

    @property
    def arrays(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of variables, keyed by the array's name."""
        declared = self._definition.variables.ids_by_name
        return {name: ids.shape for name, ids in declared.items() if ids.ndim}

    def __contains__(self, name: object) -> bool:
        """Return whether `name` is the name of a variable or of an array of variables."""
        return str(name) in self._definition.variables

    def states(self, name: str | int) -> States:
        """Return the state labels of a variable.

        Args:
            name: The name of a variable or of an array of variables.

        Returns:
            The labels in declaration order; an empty tuple for a continuous variable.
        """
        return self._selector.get_states(name)

    @property
    def queries(self) -> tuple[str, ...]:
        """The model file's `query` statements, as strings that `query` accepts."""
        variables, queries = self._definition.variables, self._definition.queries
        return tuple(text for query in queries for text in write_queries(variables, query))

    @property
    def notes(self) -> tuple[Problem, ...]:
        """Warnings about input that was accepted but may be a mistake, such as a rescaled CPT
        row.
        """
        return self._definition.notes

    def check(self) -> None:
        """Validate the continuous part of the model, given the model file's evidence.

        Loading has already validated everything else.

        Raises:
            PgmError: The density is invalid, such as a quadratic energy that cannot be normalised.
        """
        inference_driver.check_density(self._definition)

    @document_keywords
    def compile(
        self, *, observed: Names = (), parameters: Names = (), **options: Unpack[Keywords]
    ) -> Sampler:
        """Load the kernels that the options may require, and return a sampler for repeated calls.

        Args:
            observed: Names of the variables or arrays for which every call must give evidence.
            parameters: Names of the `data` arrays to which calls will give new values. A call
                binds those values to the existing plan if it can, and otherwise plans again.
            **options: The keywords listed below. They become the defaults of the sampler's calls.

        Returns:
            A `Sampler` for this model.

        Raises:
            OptionError: A name in `parameters` is not a `data` name of the model.
        """
        call, names = self._defaults.apply_keywords(options), tuple(_to_name_list(observed))
        for name in names:
            call.selector.resolve_declared_ids(name)  # to refuse an unknown one now
        if parameter_names := tuple(dict.fromkeys(_to_name_list(parameters))):
            call = replace(call, binder=ParameterBinder(call.model, parameter_names))
        load_kernels(call.model, resolve_start(call.options, call.model))
        return Sampler(
            replace(call, plans=PlanCache(expects_repeats=True)) if names else call, names
        )

    def updated(
        self, *, data: Mapping[str, Any] | None = None, tables: Mapping[str, Any] | None = None
    ) -> Model:
        """Return a copy of the model with new parameters, validated as a model file would be.

        No kernel is recompiled.

        Args:
            data: New arrays, keyed by `data` name. The other `data` names keep their values.
            tables: New CPTs keyed by node name, with the parents' axes first and the node's axis
                last; or new tables keyed by factor name.

        Returns:
            The new `Model`.

        Raises:
            ModelError: A name is unknown, or an array or table is invalid.
        """
        return Model(rebuild_model(self._definition, data, tables))

    @document_keywords
    def predict(
        self,
        cases: Any,
        *targets: Names,
        keep: Names | bool = False,
        hide: Names = (),
        best: bool = False,
        log_likelihood: bool = False,
        status: bool | None = None,
        output: PathLike | None = None,
        **options: Unpack[Keywords],
    ) -> Any:
        """Compute the targets' posterior marginals given the observed cells of each row.

        Args:
            cases: A pandas, polars or Arrow data frame, or the path of a spreadsheet or Parquet
                file.
            *targets: Names of the variables to predict. By default, every variable that has no
                column.
            keep: Columns to copy to the result; True for all.
            hide: Columns not to use as evidence, such as a target's column.
            best: Add each discrete target's most probable state, in a column such as `lung.best`.
            log_likelihood: Add a column with ln P(the row's observed cells).
            status: Add a column with "exact", "sampled", "not converged" or "impossible". By
                default, every output file has it, and a frame has it if a row has one of the last
                two values.
            output: A `.csv` or `.parquet` path to stream the result into.
            **options: The keywords listed below.

        Returns:
            One row per case, with columns such as `lung=yes`, or `X.mean` and `X.sd` for a
            continuous target. A data frame gives a frame of the same type and index, and a path
            gives an Arrow table. None if `output` is given.

        Raises:
            NotConverged: A row did not converge, and neither `samples` nor `warmup` is set.
        """
        result, problem, resolved_options = self._predict_cases(
            cases, targets, keep, hide, best, log_likelihood, status, output, options
        )
        if problem and not resolved_options.has_fixed_budget:
            raise NotConverged(problem, result)
        return result

    def _predict_cases(
        self,
        cases: Any,
        targets: Iterable[Names],
        keep: Names | bool,
        hide: Names,
        best: bool,
        log_likelihood: bool,
        status: bool | None,
        output: PathLike | BinaryIO | None,
        options: Mapping[str, Any],
    ) -> tuple[Any, str | None, Options]:
        # Arrow is slow to import.
        from pgmdsl.api.case_prediction import (
            Prediction,
            remove_column_conditions,
            require_lossless_rewrite,
        )
        from pgmdsl.io.cases.case_reader import CaseReader

        options = dict(options)
        parameter_overrides = {name: options.pop(name, None) for name in ("data", "tables")}
        base_call = self._defaults.apply_keywords(parameter_overrides)
        target_ids = base_call.selector.resolve_names(flatten_names(targets))
        retained_columns = keep if isinstance(keep, bool) else _to_name_list(keep)
        reader = CaseReader(cases, base_call.model.variables, _to_name_list(hide), retained_columns)
        if is_same_file(cases, output):
            require_lossless_rewrite(reader, keep is True)
        columns = np.append(reader.variable_ids, reader.hidden_ids)
        call = ResolvedCall(
            remove_column_conditions(base_call.model, columns), base_call.plans
        ).apply_keywords(options)
        prediction = Prediction(call.model, reader, target_ids, best, log_likelihood)
        call_options = resolve_start(call.options, call.model)
        return *prediction.run_prediction(output, status, call_options, call.plans), call_options

    def fit(
        self,
        cases: Any,
        *,
        prior: float | None = None,
        confidence: float | None = None,
        fixed: Names = (),
        hide: Names = (),
        weight: str | None = None,
        tie: bool = False,
        iterations: int | None = None,
        restarts: int = FitSettings.restarts,
        tol: float = FitSettings.tol,
        time: float | None = None,
        memory: float | str | None = None,
        seed: Seed = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Model:
        """Estimate the CPTs and linear Gaussian CPDs of a Bayesian network from a table of cases.

        Missing values and latent variables (those without a column) are handled by expectation
        maximisation (EM), starting from this model's parameters.

        Args:
            cases: A data frame, or the path of a spreadsheet or Parquet file.
            prior: The Dirichlet pseudocount added to every count; 0 gives maximum likelihood.
            confidence: The equivalent sample size of each row of this model's CPTs. If neither
                this nor `prior` is given, it is the node's number of states.
            fixed: Nodes whose parameters are not fitted.
            hide: Columns to ignore.
            weight: The column of case weights, as in a frequency table.
            tie: Whether nodes that one statement gives the same CPD keep sharing parameters.
            iterations: Run exactly this many unaccelerated EM iterations.
            restarts: The number of random restarts, used if this model does not distinguish the
                states of a latent variable.
            tol: Stop when an iteration increases the log-likelihood per row by less than this.
            time: The time limit in seconds. By default there is none.
            memory: The limit on elimination tables, in bytes or as text such as "16MB".
            seed: An integer or a NumPy `Generator` for the restarts; 0 by default.
            threads: The number of threads. By default, one per core.
            progress: Whether to report progress on standard error. By default, if it is a
                terminal.

        Returns:
            A new `Model` with the fitted parameters, whose `report` is a `Fit`.

        Raises:
            NotConverged: EM reached `time` or its iteration limit, and `iterations` is not set.
                Its `result` is the best model so far.
        """
        from pgmdsl.learning.model_fitting import fit_model  # Arrow is slow to import

        settings = FitSettings(prior, confidence, bool(tie), iterations, restarts, tol, weight)
        option_values = {"time": time, "memory": memory, "seed": seed, "threads": threads}
        options = apply_options(Options(seed=0), option_values | {"progress": progress})
        fixed_ids = self._selector.resolve_names(flatten_names([fixed]))
        definition, report = fit_model(
            self._definition, cases, _to_name_list(hide), fixed_ids, settings, options
        )
        if not report.converged and iterations is None:
            message = f"EM had not converged after {format_count(report.iterations, 'iteration')}"
            raise NotConverged(message, Model(definition, report))
        return Model(definition, report)

    def save(self, path: PathLike) -> None:
        """Write the model to a file.

        Information that the format cannot represent is dropped with a `ModelNote` warning, provided
        that the distribution is unchanged.

        Args:
            path: The output path. Its suffix selects the format: `.pgm`, `.bif`, `.xml`, `.net`,
                `.xdsl`, `.uai` or `.json`. A further `.gz` compresses the file.

        Raises:
            ModelError: The format cannot represent the model's distribution.
        """
        model_saving.save_model(self._definition, path)

    def to_pgmpy(self) -> Any:
        """Convert the model to pgmpy.

        Returns:
            A `DiscreteBayesianNetwork`, `LinearGaussianBayesianNetwork` or
            `DiscreteMarkovNetwork`.

        Raises:
            PgmError: pgmpy is not installed, or cannot represent the model.
        """
        return pgmpy_export.convert_model(self._definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_model, (get_model_spec(self._definition), self.report)

    def _repr_html_(self) -> str:
        return model_html.render_model(self._definition)

    def __repr__(self) -> str:
        return f"Model({format_list(self._definition.variables.ids_by_name)})"


def _unpickle_model(spec: ModelSpec, report: Fit | None) -> Model:
    return Model(spec.build_model(), report)


def _to_name_list(names: Names) -> list[str]:
    return list(map(str, flatten_names([names])))


def group_by_evidence(model: Model, queries: Iterable[str]) -> list[list[str]]:
    """Group `queries` by their evidence, so that one call can answer each group."""
    groups = defaultdict(list)
    for query in queries:
        groups[frozenset(model._selector.parse_query(query).evidence.items())].append(query)
    return list(groups.values())
