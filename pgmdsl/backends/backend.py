"""The `Backend` protocol: all that the inference layer knows of a device.

A back end packs a device-independent plan into a program, and makes jobs that launch the program's
kernels. Jobs pickle, so the same job runs on a thread or on an executor's worker.
"""

from collections.abc import Callable, Sequence
from enum import Flag, auto
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from pgmdsl.backends.chain_state import ChainProgram
from pgmdsl.backends.density_chain_state import DensityChainProgram
from pgmdsl.compiler.elimination.schedule_planning import SchedulePlan
from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.random_seeds import Key
from pgmdsl.execution.sampling_jobs import PortableJob
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

if TYPE_CHECKING:  # these import SciPy
    from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
    from pgmdsl.compiler.continuous.routine_builder import Routine
    from pgmdsl.compiler.continuous.update_planning import UpdatePlan

# The class for each value of the `device` option, which is imported on first use.
BACKENDS = {"cpu": "pgmdsl.backends.cpu.cpu_backend:CpuBackend"}

MAX_SMALL_BATCH_CELLS = 2**19  # variables x draws
MAX_SMALL_PLAN_BYTES = 2**22  # plans below this size are retained for repeated calls

DrawRange = tuple[int, int]  # index of the first draw, and draw count
DrawTask = tuple[int, int, Codes]  # the same, and the states of the presampled variables
DrawArrays = tuple[Codes, Table | None]  # [variable, draw]: discrete codes, continuous values
KeyFactory = Callable[[], Key]  # called only if draws are made, because it may advance a generator
ObservedStates = list[int]  # one state index per observed variable


class KernelSet(Flag):
    """The families of kernels that `Backend.preload_kernels` loads."""

    ELIMINATION = auto()
    FORWARD = auto()
    WEIGHTED = auto()
    TABLE_CHAINS = auto()
    DENSITY_CHAINS = auto()
    CHAINS = TABLE_CHAINS | DENSITY_CHAINS


class SmallBatchSampler(Protocol):
    """Makes small batches of exact draws on the calling thread, with no `ExecutionContext`."""

    observed: list[int]  # ids of the variables whose states may change between calls
    max_draws: int

    def __call__(self, states: ObservedStates, n: int, key: KeyFactory) -> DrawArrays | None:
        """Return `n` draws, or None if the general path must produce the draws or the error."""


class ScheduleRunner(Protocol):
    """Runs a precompiled elimination for any observed states. A call returns None if they are
    impossible or numerically extreme; the general path then gives the result or the error.
    """

    observed: list[int]
    bytes: int

    def get_observed_states(self, model: Model) -> ObservedStates: ...

    def supports_evidence(self, model: Model) -> bool: ...


class ScheduledQuery(ScheduleRunner, Protocol):
    reason: str

    def __call__(self, states: ObservedStates) -> tuple[Table, float] | None:
        """Return the joints' probabilities and log Z."""


class ScheduledSampler(ScheduleRunner, SmallBatchSampler, Protocol):
    method: str


class CountingJob(PortableJob, Protocol):
    def count_draws(self, batch: DrawRange) -> tuple[Table, float]:
        """Return the sums of the weights and of their squares in each cell, and their log scale.

        Cell 0 counts every draw, and the cells of the joints follow it.
        """


class RecordingJob(PortableJob, Protocol):
    def allocate_draws(self, draw_count: int) -> Codes: ...

    def record_draws(
        self, batch: DrawRange, out: Codes, column: int, log2_weights: Table | None = None
    ) -> None:
        """Write `batch` to `out` from `column` on. A weighted plan also needs `log2_weights`."""


class ForwardProgram(Protocol):
    """A `Plan` packed for independent draws. A key and a draw's index determine that draw."""

    plan: Plan
    batch_multiple: int  # a batch must start at a multiple of this many draws

    @property
    def bytes(self) -> float: ...

    @property
    def sweep_cost(self) -> int:
        """Approximate table lookups per draw. It sizes work without reading a clock."""

    def get_source_text(self) -> str: ...

    def create_counting_job(
        self, joints: Joints, key: Key, context: ExecutionContext
    ) -> CountingJob: ...

    def create_recording_job(
        self, recorded_ids: Ids, key: Key, context: ExecutionContext
    ) -> RecordingJob: ...

    def create_small_batch_sampler(
        self, recorded_ids: Ids, context: ExecutionContext
    ) -> SmallBatchSampler: ...


class UndefinedDraw(Exception):
    """A draw was NaN. The argument is for `RoutineProgram.read_slot_values`."""


class DrawSlots(NamedTuple):
    presampled: Ids  # inputs: discrete variables whose states each task supplies
    reals: Ids
    discrete: Ids


class DrawOutput(Protocol):
    """[slot, draw] arrays for the real and the discrete slots. They may have extra columns."""

    @property
    def reals(self) -> Table: ...

    @property
    def codes(self) -> Codes: ...


class RoutineDrawJob[Output: DrawOutput](PortableJob, Protocol):
    def allocate_draws(self, draw_count: int) -> Output: ...

    def record_draws(self, task: DrawTask, out: Output, column: int) -> None:
        """Write the draws of `task` from `column` on. Raises `UndefinedDraw`."""


class RoutineEvaluator(Protocol):
    """Runs routines on a batch of `width` independent assignments of the slots."""

    width: int

    def get_values(self, slots: Ids | int) -> Table: ...

    def set_values(self, slots: Ids, values: Table) -> None: ...

    def run_routine(self, index: int) -> None: ...


class RoutineProgram(Protocol):
    """Routines of a continuous model, packed. Draws come from the first routine."""

    @property
    def bytes(self) -> float: ...

    @property
    def costs(self) -> Ids:
        """Per routine, in table lookups."""

    def get_source_text(self) -> str: ...

    def read_slot_values(self, rows: Table, graph: EnergyGraph) -> Table: ...

    def create_draw_job(
        self, slots: DrawSlots, key: Key, context: ExecutionContext
    ) -> RoutineDrawJob[Any]: ...

    def create_evaluator(
        self, rng: np.random.Generator, context: ExecutionContext
    ) -> RoutineEvaluator: ...

    def create_small_batch_sampler(
        self, slots: DrawSlots, code_dtype: type, context: ExecutionContext
    ) -> SmallBatchSampler: ...


class Backend(Protocol):
    def compile_plan(self, plan: Plan) -> ForwardProgram: ...

    def compile_routines(
        self, graph: EnergyGraph, routines: Sequence[Routine], output_slots: Ids
    ) -> RoutineProgram: ...

    def create_scheduled_query(
        self, plan: SchedulePlan, reason: str, context: ExecutionContext
    ) -> ScheduledQuery: ...

    def create_scheduled_sampler(
        self, plan: SchedulePlan, recorded_ids: Ids, context: ExecutionContext
    ) -> ScheduledSampler: ...
    def compile_table_chains(self, plan: Plan) -> ChainProgram: ...

    def compile_pairwise_chains(
        self, mrf: PairwiseMrf, structure_cache: dict[Any, Any] | None = None
    ) -> ChainProgram:
        """MRFs that differ only in their weights may share a `structure_cache`, initially empty."""

    def compile_density_chains(
        self, updates: UpdatePlan, output_slots: Ids, context: ExecutionContext
    ) -> DensityChainProgram: ...

    def preload_kernels(self, model: Model, kernels: KernelSet, context: ExecutionContext) -> None:
        """Load those of `kernels` that `model` may need, under any evidence."""


def get_backend(options: Options) -> Backend:
    return _create_backend(BACKENDS[options.device])


@cache
def _create_backend(class_path: str) -> Backend:
    backend: Backend = resolve_name(class_path)()
    return backend
