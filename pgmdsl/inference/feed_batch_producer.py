"""Produces the batches of a `Feed`, whose evidence may change between any two draws."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.backends.backend import ScheduledSampler
from pgmdsl.errors import OptionError
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.execution.random_seeds import Key, make_generator
from pgmdsl.inference import inference_driver
from pgmdsl.inference.exact import scheduled_inference
from pgmdsl.model.factors import UNOBSERVED
from pgmdsl.model.index_arrays import get_code_dtype
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN, Ids, State
from pgmdsl.results.draw_arrays import write_draws
from pgmdsl.results.posterior_draws import Draws

_MIN_ROWS, _MAX_ROWS, _BATCH_CELLS = 16, 2**16, 2**21


class FeedBatchProducer:
    def __init__(
        self, model: Model, recorded_ids: Ids, observed: Ids, options: Options, plans: PlanCache
    ) -> None:
        self._model = model
        self._recorded_ids = recorded_ids
        self._observed = observed.tolist()
        self._plans = plans
        self._rng, self._is_seeded = make_generator(options.seed), options.seed is not None
        self._options = options = replace(options, seed=self._rng)
        self._cardinalities = [len(model.variables.get_states(v)) for v in self._observed]
        template = (
            model
            if model.density
            else model.override_evidence(dict.fromkeys(self._observed, 0), {})
        )
        self._schedule = scheduled_inference.get_scheduled_sampler(
            template, recorded_ids, 1, options, plans
        )
        self._fixed = template.fixed
        self._is_free = template.fixed_states[recorded_ids] == UNOBSERVED
        self._fixed_ids = recorded_ids[~self._is_free].tolist()
        self._batches: Iterator[Draws] | None = None
        self._evidence: dict[int, State] = {}
        self._batch_size = 0
        self.max_code = int(model.variables.cardinalities[recorded_ids].max()) - 1
        self._has_continuous = bool((model.variables.domain_ids[recorded_ids] == REAL_DOMAIN).any())

    def allocate_buffer(self) -> NDArray[Any]:
        """Allocate the [draw, variable] buffer for one batch."""
        chain_count, width = self._options.chains or 1, len(self._recorded_ids)
        row_count = max(_MIN_ROWS, min(_MAX_ROWS, _BATCH_CELLS // width))
        dtype = np.float64 if self._has_continuous else get_code_dtype(self.max_code + 1)
        return np.empty((row_count // chain_count * chain_count or row_count, width), dtype)

    def reseed_after_fork(self) -> bool:
        if not self._is_seeded:
            self._rng.bit_generator.state, self._batches = np.random.PCG64().state, None
        return not self._is_seeded

    def __call__(
        self, rows: NDArray[Any], requested_count: int, evidence: NDArray[np.float64] | None
    ) -> int:
        if evidence is not None:
            self._evidence = self._validate_evidence(evidence.tolist())
            self._batches = None
            self._batch_size = 0
        if self._schedule and (
            draw_count := self._fill_small_batch(self._schedule, rows, requested_count)
        ):
            return draw_count
        batches, self._batches = self._batches, None  # an exception exhausts a generator
        if batches is None:
            model, sizes = self._model.override_evidence(self._evidence, {}), repeat(len(rows))
            batches = inference_driver.iter_batches(
                model, self._recorded_ids, sizes, self._options, self._plans
            )
        write_draws(next(batches), rows)
        self._batches = batches
        return len(rows)

    def _fill_small_batch(
        self,
        schedule: ScheduledSampler,
        rows: NDArray[Any],
        requested_count: int,
    ) -> int:
        """Write a batch into `rows` and return its size, or 0 if the general path is needed.

        The size doubles while the evidence is unchanged, so that few draws are discarded.
        """
        self._batch_size = size = min(
            max(requested_count, 2 * self._batch_size), schedule.max_draws, len(rows)
        )
        fixed = self._fixed | self._evidence
        tables = schedule([fixed[v] for v in schedule.observed], size, self._make_key)
        if tables is None:
            return 0
        table = tables[0]
        if self._fixed_ids:
            rows[:size, self._is_free] = table.T
            rows[:size, ~self._is_free] = [fixed[v] for v in self._fixed_ids]
        else:
            rows[:size] = table.T
        return size

    def _make_key(self) -> Key:
        return self._rng.bit_generator.random_raw(2)

    def _validate_evidence(self, evidence: list[float]) -> dict[int, State]:
        for v, x, size in zip(self._observed, evidence, self._cardinalities, strict=True):
            if not (x.is_integer() and 0 <= x < size if size else np.isfinite(x)):
                expected = f"a state index, from 0 to {size - 1}" if size else "a finite number"
                name = self._model.variables.names[v]
                raise OptionError(f"the evidence for {name} must be {expected}, not {x:g}")
        values = (
            int(x) if size else x for x, size in zip(evidence, self._cardinalities, strict=True)
        )
        return dict(zip(self._observed, values, strict=True))
