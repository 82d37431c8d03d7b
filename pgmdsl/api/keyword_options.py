"""The keyword options of every inference method, for type checkers and for `help`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from pgmdsl.errors import OptionError
from pgmdsl.execution.random_seeds import Seed
from pgmdsl.files import PathLike
from pgmdsl.inference.method_registry import get_method_names

Names = str | int | Iterable[str | int]

KEYWORDS_HELP = f"""\
Keyword Args:
    evidence, do: Observations and interventions, as states by name. An array takes one
        state or an array of states. They override the model file's statements.
    evidence_file: A JSON object of names and states, or a UAI `.evid` file.
    data, tables: New data arrays and CPTs, as for `Model.updated`.
    method: One of {", ".join(f'"{name}"' for name in get_method_names())}.
    tol: Sample until every 95% interval is within this of its estimate (0.005); for a
        mean, within this many standard deviations.
    time: The time limit in seconds (60; by default none for a fixed sample budget).
    memory: The limit on elimination tables, in bytes or as "16MB" (at most half of free RAM).
    samples, chains, warmup, thin: The sample budget. `warmup` is the burn-in sweeps per chain.
    block: The maximum number of variables in a Gibbs block; 1 gives single-site Gibbs.
    start: Earlier `Draws`, whose chains continue; or initial states by name, one or a row per
        chain. The defaults are then one chain per initial state and no burn-in.
    seed: An integer or a NumPy `Generator`. The result does not depend on the thread count.
    threads: The number of threads. By default, one per core.
    progress: Whether long runs report to standard error. By default, if it is a terminal.
    executor: A Dask client, its scheduler's address, or a `concurrent.futures` executor to
        sample on, in place of threads.
"""


class Keywords(TypedDict, total=False):
    evidence: Mapping[Any, Any] | None
    do: Mapping[Any, Any] | None
    evidence_file: PathLike | None
    data: Mapping[str, Any] | None
    tables: Mapping[str, Any] | None
    method: str | None
    tol: float | None
    time: float | None
    memory: float | str | None
    samples: int | None
    chains: int | None
    warmup: int | None
    thin: int | None
    block: int | None
    start: Any
    seed: Seed
    threads: int | None
    progress: bool | None
    executor: Any


def document_keywords[Method: Callable[..., Any]](method: Method) -> Method:
    """Append the description of the keyword options to the docstring of `method`."""
    method.__doc__ = f"{(method.__doc__ or '').rstrip()}\n\n{KEYWORDS_HELP}"
    return method


def flatten_names(names: Iterable[object]) -> list[object]:
    """Flatten arguments that are each a name or an iterable of names."""
    names = list(names)
    if any(isinstance(name, Mapping) for name in names):
        raise OptionError('give observations by keyword, as in evidence={"Rain": "yes"}')
    nested = (n if isinstance(n, Iterable) and not isinstance(n, str) else [n] for n in names)
    return [name for group in nested for name in group]
