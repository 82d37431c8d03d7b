"""The public `Sampler` class, which has the inference methods."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from pgmdsl.api import model_plotting
from pgmdsl.api.call_cache import CallCache, normalise_names
from pgmdsl.api.keyword_options import Keywords, Names, document_keywords, flatten_names
from pgmdsl.api.resolved_call import ResolvedCall
from pgmdsl.api.state_arguments import parse_cases
from pgmdsl.errors import NotConverged, OptionError, format_list
from pgmdsl.execution.inference_options import validate_integer
from pgmdsl.inference import inference_driver
from pgmdsl.inference.exact import elimination_queries
from pgmdsl.inference.mcmc.chain_solver import MAX_DEFAULT_CHAINS
from pgmdsl.inference.option_validation import resolve_start
from pgmdsl.io.pgm.factor_writer import write_bn, write_mrf
from pgmdsl.model.factors import UNOBSERVED, Table
from pgmdsl.model.variables import Ids
from pgmdsl.results import draw_arrays
from pgmdsl.results.map_assignment import Mode
from pgmdsl.results.plots.picture import Picture
from pgmdsl.results.posterior_draws import Draws
from pgmdsl.results.query_answer import Answer

if TYPE_CHECKING:
    from pgmdsl.kernels.numba_feed import Feed

EXPLAIN_VIEWS = ("plan", "mrf", "bn", "kernel")

_BATCH_CELLS = 2**24


class Sampler:
    """A model with default options, returned by `Model.compile`. `Model` has the same methods.

    A sampler is immutable, thread-safe, usable after a fork, and picklable (without its executor).
    New evidence, tables or data never cause recompilation.
    """

    def __init__(self, call: ResolvedCall, observed: tuple[str, ...] = ()) -> None:
        self._defaults, self._observed = call, observed
        self._query_cache, self._sample_cache = CallCache(), CallCache()

    @document_keywords
    def query(self, *queries: Names, **options: Unpack[Keywords]) -> Answer:
        """Compute posterior marginals, joint distributions or event probabilities.

        Args:
            *queries: Marginals (`"A"`), joints (`"A, B | E=1"`) or events (`"P(X > 2 | E=1)"`),
                all with the same evidence after `|`. By default, the marginal of every unobserved
                variable.
            **options: The keywords listed below.

        Returns:
            An `Answer` with the probabilities, their standard errors and the diagnostics.

        Raises:
            ImpossibleEvidence: The evidence has probability 0.
            NotConverged: The estimate missed `tol` or the MCMC chains did not converge, and
                neither `samples` nor `warmup` is set.
        """
        queries = normalise_names(queries)
        signature, cached_call, labels, _ = self._query_cache.find_entry(queries, options)
        if cached_call and (answer := cached_call.compute_answer(labels)) is not None:
            return answer
        call = self._resolve_call(options)
        model, parsed_queries = call.parse_queries(queries)
        answer = inference_driver.answer_queries(model, parsed_queries, call.options, call.plans)
        if signature and not cached_call and (model is call.model or not options.get("evidence")):
            schedule = inference_driver.find_query_schedule(
                model, parsed_queries, call.options, call.plans
            )
            if schedule:
                self._query_cache.add_entry(signature, labels, model, schedule, answer, None)
        return answer

    @document_keywords
    def sample(self, n: int, *variables: Names, **options: Unpack[Keywords]) -> Draws:
        """Draw unweighted samples from the posterior distribution.

        Args:
            n: The number of draws, counted over all chains.
            *variables: Names of the variables or arrays to record. By default, all variables.
            **options: The keywords listed below.

        Returns:
            A `Draws` object with `n` draws.

        Raises:
            ImpossibleEvidence: The evidence has probability 0.
            NotConverged: The time limit expired before `n` draws, or the MCMC chains did not
                converge and the burn-in (`warmup`) is not set.
        """
        variables = normalise_names(variables)
        signature, cached_call, labels, seed = self._sample_cache.find_entry(variables, options)
        if cached_call and (draws := cached_call.draw_samples(labels, n, seed)) is not None:
            return draws
        call, n = self._resolve_call(options), _validate_draw_count(n)
        arguments = call.model, call.resolve_recorded_ids(variables), n, call.options
        draws = inference_driver.draw_samples(*arguments, call.plans)
        if signature and (
            sampler := inference_driver.find_small_batch_sampler(*arguments, call.plans)
        ):
            self._sample_cache.add_entry(
                signature, labels, call.model, sampler, draws, self._defaults.options.seed
            )
        return draws

    @document_keywords
    def batches(
        self, n: int | None, *variables: Names, size: int = 65_536, **options: Unpack[Keywords]
    ) -> Iterator[Draws]:
        """Draw posterior samples as a stream of batches.

        MCMC chains run their burn-in once and continue across batches. `time` limits each batch.

        Args:
            n: The total number of draws, or None for an infinite stream.
            *variables: Names of the variables or arrays to record. By default, all variables.
            size: The maximum number of draws per batch.
            **options: The keywords listed below.

        Returns:
            An iterator of `Draws`. The first batch raises as `sample` does; later batches report
            unconverged chains in `converged`.
        """
        call, size = self._resolve_call(options), validate_integer("size", size, 1, 10**15)
        full_batch_count, remainder = (
            (None, 0) if n is None else divmod(_validate_draw_count(n), size)
        )
        sizes = (
            repeat(size)
            if full_batch_count is None
            else chain(repeat(size, full_batch_count), [remainder] * bool(remainder))
        )
        return inference_driver.iter_batches(
            call.model, call.resolve_recorded_ids(variables), sizes, call.options, call.plans
        )

    @document_keywords
    def fill(self, out: NDArray[Any], *variables: Names, **options: Unpack[Keywords]) -> bool:
        """Write posterior samples into an existing array, one draw per row.

        A discrete variable is written as its state index, and a continuous one as its value. Memory
        use does not grow with `out`. Raises the same exceptions as batches().

        Args:
            out: A writable NumPy array with one column per recorded variable. `order="F"` is
                fastest.
            *variables: Names of the variables or arrays to record. By default, all variables.
            **options: The keywords listed below.

        Returns:
            Whether the draws converged.
        """
        names = normalise_names(variables)
        if not (isinstance(out, np.ndarray) and out.ndim in (1, 2) and out.flags.writeable):
            raise OptionError("out must be a writable NumPy array, with a row for each draw")
        out = out[:, None] if out.ndim == 1 else out
        if out.size <= _BATCH_CELLS:
            draws = self.sample(len(out), *names, **options)
            draw_arrays.write_draws(draws, out)
            return draws.converged
        call, offset, converged = self._resolve_call(options), 0, True
        # keeps row i in chain i % chain_count
        chain_count = call.options.chains or MAX_DEFAULT_CHAINS
        size = chain_count * max(1, _BATCH_CELLS // out.shape[1] // chain_count)
        for draws in Sampler(call).batches(len(out), *names, size=size):
            draw_arrays.write_draws(draws, out[offset : (offset := offset + len(draws))])
            converged &= draws.converged
        return converged

    @document_keywords
    def feed(self, *variables: Names, **options: Unpack[Keywords]) -> Feed:
        """Create a source of posterior samples for Numba `@njit` code.

        Args:
            *variables: Names of the variables or arrays to record. By default, all variables.
            **options: The keywords listed below.

        Returns:
            A `Feed`, whose `fill(out)` writes the next draws. Variables that were compiled as
            `observed` and that no keyword sets take their states from `fill(out, evidence)`.
        """
        from pgmdsl.inference.feed_batch_producer import FeedBatchProducer
        from pgmdsl.kernels.numba_feed import Feed  # imports Numba

        call = self._defaults.apply_keywords(options)
        overridden_ids = {
            v for override in call.overrides for v in (*override.evidence, *override.interventions)
        }
        unset_names = (
            x
            for x in self._observed
            if overridden_ids.isdisjoint(call.selector.resolve_declared_ids(x).tolist())
        )
        recorded_ids = call.resolve_recorded_ids(variables)
        observed = call.selector.resolve_names(unset_names)
        producer = FeedBatchProducer(
            call.model, recorded_ids, observed, resolve_start(call.options, call.model), call.plans
        )
        names, observed_names = (
            tuple(call.model.variables.names.get_names(ids)) for ids in (recorded_ids, observed)
        )
        return Feed(names, observed_names, producer)

    @document_keywords
    def map(self, *variables: Names, **options: Unpack[Keywords]) -> Mode:
        """Find the most probable explanation (MPE) or a marginal MAP assignment, by elimination.

        Args:
            *variables: Names of the variables to maximise over, with the others summed out
                (marginal MAP). By default, all unobserved variables (MPE).
            **options: The keywords listed below. `method` must be "auto" or "exact".

        Returns:
            A `Mode` with the assignment and its posterior probability.

        Raises:
            ImpossibleEvidence: The evidence has probability 0.
            OptionError: Elimination exceeds the memory limit.
        """
        call = self._resolve_call(options)
        targets: Ids = call.selector.resolve_names(flatten_names(variables))
        return inference_driver.find_mode(
            call.model, targets if len(targets) else call.model.free_ids, call.options
        )

    @document_keywords
    def log_prob(self, states: Any, **options: Unpack[Keywords]) -> Table:
        """Compute the exact log probability, or log density, of assignments given the evidence.

        Args:
            states: `Draws`, a data frame, a file of cases, or a dictionary of labels such as
                `{"A": [0, 1, 1]}`, in which an array of variables has one row per assignment.
                Omitted variables and missing values are marginalised out.
            **options: The keywords listed below.

        Returns:
            An array with one natural log per assignment; `-inf` for an impossible one.

        Raises:
            OptionError: The partition function Z or the marginalisation has no tractable exact
                computation.
        """
        from pgmdsl.inference.prediction.case_log_weights import (
            compute_log_partition,
            compute_log_weights,
        )

        call = self._resolve_call(options)
        log_z = compute_log_partition(call.model, call.options, call.plans)
        cases = parse_cases(states, call.selector)
        return compute_log_weights(call.model, cases, call.options, call.plans) - log_z

    @document_keywords
    def log_weight(self, states: Any, **options: Unpack[Keywords]) -> Table:
        """Compute the unnormalised log probability of assignments.

        This is `log_prob` without the division by the partition function Z: the log of the product
        of the CPDs and factors, minus the energies.

        Args:
            states: The assignments, as for `log_prob`.
            **options: The keywords listed below.

        Returns:
            An array with one natural log per assignment; `-inf` for an impossible one.

        Raises:
            OptionError: The omitted variables cannot be marginalised out exactly.
        """
        from pgmdsl.inference.prediction.case_log_weights import compute_log_weights

        call = self._resolve_call(options)
        return compute_log_weights(
            call.model, parse_cases(states, call.selector), call.options, call.plans
        )

    @document_keywords
    def explain(self, *queries: Names, show: str = "plan", **options: Unpack[Keywords]) -> str:
        """Describe how queries would be answered.

        Args:
            *queries: The queries, as for `query`.
            show: "plan" for the inference plan and its reasons; "kernel" for the generated kernel
                source; "mrf" for the Markov random field conditioned on the evidence; or "bn" for
                the posterior as a Bayesian network. The last two are `.pgm` text, and require a
                discrete model.
            **options: The keywords listed below.

        Returns:
            The text that `show` selects.
        """
        call, texts = self._resolve_call(options), flatten_names(queries)
        model, parsed_queries = call.parse_queries(texts)
        output_model = replace(model, queries=tuple(parsed_queries)) if texts else model
        if show in ("mrf", "bn") and model.density:
            raise OptionError(
                f"cannot show the {show}: it is made of tables, and this model is continuous"
            )
        if show == "mrf":
            return write_mrf(output_model)
        if show == "bn":
            return write_bn(
                output_model, elimination_queries.build_posterior_network(model, call.options)
            )
        if show not in EXPLAIN_VIEWS:
            raise OptionError(f"cannot show {show}; choose from {format_list(EXPLAIN_VIEWS)}")
        return inference_driver.explain_plan(
            model, parsed_queries, show == "kernel", call.options, call.plans
        )

    @document_keywords
    def plot(
        self,
        *variables: Names,
        kind: str = "network",
        shape: tuple[int, int] | None = None,
        **options: Unpack[Keywords],
    ) -> Picture:
        """Plot the model's graph or a chart of its posterior samples.

        Args:
            *variables: Names of the variables to plot. By default, all that suit `kind`.
            kind: With Graphviz: "network" (the graph with posterior marginals as bars),
                "structure" (the graph alone) or "factors" (the factor graph given the evidence).
                With Matplotlib: any kind that the plot() method of `Draws` accepts, with `samples`
                as the number of draws.
            shape: The (rows, columns) of each image, for `kind="images"`.
            **options: The keywords listed below.

        Returns:
            A `Picture`.

        Raises:
            NotConverged: As for `query`. Its `result` is the picture.
        """
        call = self._resolve_call(options)
        picture, problem = model_plotting.plot_model(call, flatten_names(variables), kind, shape)
        if problem and not call.options.has_fixed_budget:
            raise NotConverged(problem, picture)
        return picture

    @document_keywords
    def with_options(self, **options: Unpack[Keywords]) -> Sampler:
        """Return a copy of the sampler with additional default options.

        Args:
            **options: The keywords listed below. They override the current defaults.

        Returns:
            A new `Sampler` for the same model.
        """
        return Sampler(self._defaults.apply_keywords(options), self._observed)

    def _resolve_call(self, options: Mapping[str, Any]) -> ResolvedCall:
        call = self._defaults.apply_keywords(options)

        def is_unset(name: str) -> bool:
            return bool(
                (
                    call.model.fixed_states[call.selector.resolve_declared_ids(name)] == UNOBSERVED
                ).all()
            )

        if names := format_list(x for x in self._observed if is_unset(x)):
            raise OptionError(f"this sampler was compiled to observe {names}; give it as evidence")
        return (
            replace(call, options=resolve_start(call.options, call.model))
            if call.options.start
            else call
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self._defaults, self._observed)

    def __repr__(self) -> str:
        return f"Sampler(method={self._defaults.options.method!r}, observed={list(self._observed)})"


def _validate_draw_count(n: object) -> int:
    return validate_integer("the number of draws", n, 1, 10**15)
