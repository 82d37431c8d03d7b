"""The options of a call."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pgmdsl.errors import OptionError
from pgmdsl.execution.initial_states import InitialStates
from pgmdsl.execution.random_seeds import Seed

DEFAULT_TIME_LIMIT = 60.0


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    device: str = "cpu"  # the key of a back end
    tol: float = 0.005
    # seconds; None: DEFAULT_TIME_LIMIT, or no limit for a fixed sample budget
    time: float | None = None
    memory: float | None = None  # bytes for elimination tables; None: derived from free memory
    samples: int | None = None
    chains: int | None = None
    warmup: int | None = None
    thin: int | None = None
    block: int | None = None
    start: InitialStates | None = None
    seed: Seed = None
    threads: int | None = None
    progress: bool | None = None  # None: enabled if standard error is a terminal
    executor: Any = None  # a Dask client, a scheduler address, or a concurrent.futures executor

    def __getstate__(self) -> dict[str, Any]:
        """Drop `executor`, so that a worker does not submit tasks itself."""
        return vars(self) | {"executor": None}

    @property
    def mcmc_option_names(self) -> list[str]:
        """Names of the MCMC-only options that are set."""
        return [n for n in ("chains", "warmup", "thin", "block") if getattr(self, n) is not None]

    @property
    def has_fixed_budget(self) -> bool:
        """Whether `samples` or `warmup` is set. The result then reports non-convergence in
        `converged`, and `NotConverged` is not raised.
        """
        return self.samples is not None or self.warmup is not None

    @property
    def has_manual_initialisation(self) -> bool:
        """Whether the caller fixed how chains begin, which skips the search for high-probability
        initial states.
        """
        return (self.block is not None or self.start is not None) and self.warmup is not None


def validate_integer(name: str, value: Any, low: float, high: float) -> int:
    if isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
        value = value if isinstance(value, bool) else int(value)
    if type(value) is not int or value < low:
        raise OptionError(f"{name} must be an integer of at least {low}, not {value!r}")
    if value > high:
        raise OptionError(f"{name} must be at most {high:,}, not {value!r}")
    return value
