"""Sampling jobs, which run identically on a local thread and on a remote worker."""

import threading
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Protocol, Self

from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.kernels import kernel_cache
from pgmdsl.kernels.kernel_codegen import KernelSource

_GRACE_SECONDS = 2.0  # extra wait for a task that is running when the time limit expires
_COMPILE_TIMEOUT_SECONDS = 120.0  # a worker that takes longer is assumed to be busy with other work


class PortableJob(Protocol):
    """Data that tasks share, and that pickles."""

    sources: tuple[KernelSource, ...]  # kernels that a worker loads before its first task


@dataclass(eq=False)
class Job:
    """Immutable data that tasks share.

    Only the fields are pickled. Cached values, such as machine code and its addresses, are rebuilt
    in each process.
    """

    sources: tuple[KernelSource, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def compile_kernels(self, context: ExecutionContext) -> Self:
        """Compile locally with the clock paused, so that workers on this disk reuse the cache."""
        for source in self.sources:
            context.load_kernel(source)
        return self

    @cached_property
    def kernels(self) -> list[kernel_cache.Kernel]:
        return [kernel_cache.load_kernel(source) for source in self.sources]

    @cached_property
    def scratch(self) -> threading.local:
        return threading.local()


def distribute_job[JobType: PortableJob, Item, Result](
    context: ExecutionContext,
    function: Callable[[JobType, Item], Result],
    job: JobType,
    items: Iterable[Item],
    open_ended: bool,
    inline_count: int = 0,
) -> Generator[Result]:
    """Map `function` over `items` like `ExecutionContext.distribute_tasks`, for short tasks.

    The results end early if the time limit expires while the executor is unresponsive. Without an
    executor, the first `inline_count` items run on the calling thread.
    """
    if not context.remote:
        return context.map_items(partial(function, job), items, inline_count)
    remote = context.connect_remote()
    if not remote.loaded_sources.issuperset(job.sources):
        with context.pause_clock():
            worker_indices = range(remote.capacity)
            list(
                remote.map_items(
                    _load_kernels,
                    job.sources,
                    worker_indices,
                    lambda wait_seconds: wait_seconds > _COMPILE_TIMEOUT_SECONDS,
                )
            )
        remote.loaded_sources.update(job.sources)

    def should_abort(wait_seconds: float) -> bool:
        if wait_seconds > _GRACE_SECONDS:
            context.progress.update_status(f"waiting for a task, {wait_seconds:.0f} s")
        return wait_seconds > _GRACE_SECONDS and context.is_timed_out(open_ended)

    return remote.map_items(function, job, items, should_abort, bundled=True)


def _load_kernels(sources: tuple[KernelSource, ...], _: int) -> None:
    for source in sources:
        kernel_cache.load_kernel(source)
