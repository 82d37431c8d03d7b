"""The `Solver` protocol: a planned method, which answers one request any number of times."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from pgmdsl.backends.backend import SmallBatchSampler
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.model.model_definition import Model
from pgmdsl.model.rebound_model import Binding

# Returns the solver that planning would give for other parameter values, or None if it cannot.
type Rebinder = Callable[[Binding, ExecutionContext], Solver | None]


class Solver(ABC):
    """Solvers are cached and shared between threads, so a call must not modify one."""

    method: str  # the name that results report
    bytes: float = 0  # of the arrays that stay allocated between calls
    summary: str | None = None  # replaces the method's summary in `explain`; "" omits the line
    table_graph: FactorGraph | None = None  # for a discrete model, after any pruning of states

    @abstractmethod
    def run_query(self, context: ExecutionContext) -> InferenceResult:
        """Estimate the cells of the request's discrete joints, then two cells for each event, and
        the moments of its continuous marginals.
        """

    def draw_samples(self, n: int, context: ExecutionContext) -> InferenceResult:
        """Make `n` draws of the marginals of a request that `is_drawing`."""
        raise NotImplementedError

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterable[str]:
        """Return the lines of `explain` that follow the method and the reason."""
        return ()

    @abstractmethod
    def get_kernel_source(self) -> str: ...

    def create_small_batch_sampler(self, context: ExecutionContext) -> SmallBatchSampler | None:
        """Return a sampler for repeated small calls, if the draws are exact and unweighted."""
        return None

    def plan_rebinding(
        self, model: Model, binding: Binding, context: ExecutionContext
    ) -> Rebinder | None:
        """This solver was planned for all of `model`, whose parameter values are `binding`."""
        return None
