"""The base of the MCMC solvers, and the default number of chains."""

from abc import abstractmethod

from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.mcmc.mcmc_driver import McmcDriver
from pgmdsl.inference.solver import Solver
from pgmdsl.model.query_joints import Joints

# Independent of the core count, so that a seed gives the same result on any machine.
MIN_DEFAULT_CHAINS, MAX_DEFAULT_CHAINS = 64, 1024
_MAX_COUNTERS = 2**22  # cells times chains, for the default chain count
_MAX_THREADED_CELLS = 2**19


class ChainSolver(Solver):
    method = "gibbs"

    @abstractmethod
    def create_driver(self, n: int | None, context: ExecutionContext) -> McmcDriver:
        """Create and initialise chains that will record `n` draws, or with None answer a query."""

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        return self.create_driver(None, context).run_query()

    def draw_samples(self, n: int, context: ExecutionContext) -> InferenceResult:
        return self.create_driver(n, context).draw_samples(n, context)


def choose_chain_count(cell_count: int, is_counting: bool, draw_count: int | None) -> int:
    """Return the default chain count: a power of 2, smaller for a large model."""
    count = min(MAX_DEFAULT_CHAINS, _MAX_COUNTERS // (cell_count + 1))
    if is_counting and cell_count < _MAX_THREADED_CELLS:
        count = max(count, 2 * MIN_DEFAULT_CHAINS)  # so that two threads have work
    if draw_count is not None:
        count = min(count, draw_count // 1000)  # longer chains use a fixed sample budget better
    return max(MIN_DEFAULT_CHAINS, 1 << count.bit_length() >> 1)


def resolve_chain_count(default_count: int, n: int | None, options: Options) -> int:
    """Return the `chains` option, or else `default_count` limited to one chain per draw."""
    return options.chains or min(n or default_count, default_count)


def choose_discrete_chain_count(
    graph: FactorGraph, joints: Joints, n: int | None, options: Options
) -> int:
    sizes = graph.cardinalities
    cell_count = int(sizes[graph.free].sum() + joints.compute_offsets(sizes)[-1])
    draw_count = options.samples if n is None else None if options.warmup is None else n
    return choose_chain_count(cell_count, len(joints) > 0, draw_count)
