"""Cache of plans between calls."""

from collections.abc import Callable, Hashable

from pgmdsl.compiler.bounded_cache import BoundedCache
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.model.model_definition import Model


class PlanCache:
    """One model's most recent plans, so that a repeated call skips planning.

    `expects_repeats` means that calls will be repeated with new evidence values, which justifies a
    longer search for an elimination order. Each `make_plan` returns (plan, size in bytes).
    """

    def __init__(self, expects_repeats: bool = False) -> None:
        self.expects_repeats = expects_repeats
        self._plans, self._schedules = BoundedCache(4), BoundedCache(96)

    def get_schedule[Plan](
        self, model: Model, request: Hashable, make_plan: Callable[[], tuple[Plan, float]]
    ) -> Plan:
        """Get or build an elimination schedule, which is valid for any evidence values."""
        key = frozenset(model.evidence), frozenset(model.interventions), _get_likelihood_key(model)
        return self._schedules.get_or_build((key, request), make_plan)

    def has_new_values(self, model: Model, request: Hashable) -> bool:
        """Return whether `request` was first made with other values of the same fixed variables."""
        first_values = self.get_schedule(model, ("values", request), lambda: (model.fixed, 0))
        return first_values != model.fixed

    def get_plan[Plan](
        self,
        model: Model,
        request: Hashable,
        context: ExecutionContext,
        make_plan: Callable[[], tuple[Plan, float]],
    ) -> Plan:
        return self._plans.get_or_build(make_plan_key(model, request, context.options), make_plan)


def make_plan_key(model: Model, request: Hashable, options: Options) -> Hashable:
    """Return all that planning reads, apart from the model's variables and tables."""
    return (
        frozenset(model.evidence.items()),
        frozenset(model.interventions.items()),
        _get_likelihood_key(model),
        request,
        (options.method, options.block, options.memory, options.time, options.tol),
        (options.device, options.samples is None, *options.mcmc_option_names),
    )


def _get_likelihood_key(model: Model) -> Hashable:
    return tuple(group.scopes.tobytes() for group in model.likelihoods)
