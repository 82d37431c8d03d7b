"""The execution context of one call: its threads or executor, clock and random generator.

Kernels release the GIL and run in short chunks, so plain threads use every core and Ctrl-C is
handled between chunks.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import NotConverged
from pgmdsl.execution.executors.remote_dispatcher import RemoteDispatcher
from pgmdsl.execution.inference_options import DEFAULT_TIME_LIMIT, Options
from pgmdsl.execution.memory_limits import MIN_AVAILABLE_BYTES, compute_default_memory_limit
from pgmdsl.execution.progress import Progress
from pgmdsl.execution.random_seeds import Key, make_generator
from pgmdsl.kernels import kernel_cache
from pgmdsl.kernels.kernel_codegen import KernelSource

_PREFAULT_CHUNK_SIZE = 2**24
# a shorter kernel always completes, so that there is some estimate
_MIN_INTERRUPTIBLE_SECONDS = 0.2
# seconds to wait for an executor's first worker, even if `time` is shorter
_MIN_STARTUP_TIMEOUT = 10.0


class ExecutionContext:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.thread_count = options.threads or os.process_cpu_count() or 1
        self.time_limit = options.time or DEFAULT_TIME_LIMIT
        self._deadline = self.time_limit
        self.progress = Progress(options.progress)
        self.stop = np.zeros(1, dtype=np.uint8)  # polled by kernels that cannot run in short chunks
        self.remote = (
            None
            if options.executor is None
            else RemoteDispatcher(options.executor, self.thread_count)
        )
        self._start_time = time.monotonic()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = self.stop[0] = True
        if "_thread_pool" in vars(self):
            self._thread_pool.shutdown(cancel_futures=True)
        self.progress.clear_line()
        if self.remote:
            self.remote.close()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - self.elapsed

    @property
    def capacity(self) -> int:
        """The number of tasks that run concurrently."""
        return self.connect_remote().capacity if self.remote else self.thread_count

    @cached_property
    def _thread_pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.thread_count, "pgmdsl")  # starts threads on demand

    @cached_property
    def rng(self) -> np.random.Generator:
        return make_generator(self.options.seed)

    @cached_property
    def memory_limit(self) -> float:
        """The maximum size of the elimination tables, in bytes."""
        return self.options.memory or compute_default_memory_limit()

    def fits_in_memory(self, size: float) -> bool:
        return (
            size <= MIN_AVAILABLE_BYTES and not self.options.memory
        ) or size <= self.memory_limit

    @contextmanager
    def split_time_budget(self, share_count: int, is_fixed_budget: bool) -> Iterator[None]:
        """Limit the block to 1 / `share_count` of the remaining time.

        With a fixed sample budget and no `time` option, the full default limit is divided instead.
        """
        deadline = self._deadline
        budget = (
            self.remaining_seconds if self.options.time or not is_fixed_budget else self.time_limit
        )
        self._deadline = self.elapsed + budget / share_count
        try:
            yield
        finally:
            self._deadline = deadline

    @contextmanager
    def pause_clock(self) -> Iterator[None]:
        """Exclude start-up work from the clock, so that first and later calls give one answer."""
        pause_time = time.monotonic()
        yield
        self._start_time += time.monotonic() - pause_time
        self.progress.postpone_update(time.monotonic() - pause_time)

    @contextmanager
    def disable_remote(self) -> Iterator[None]:
        """Run the block without the executor, for work too small or fragmented to send."""
        remote, self.remote = self.remote, None
        try:
            yield
        finally:
            self.remote = remote

    def is_timed_out(self, open_ended: bool = True) -> bool:
        """Test the deadline. Work that is not `open_ended` obeys only an explicit `time`."""
        return (open_ended or self.options.time is not None) and self.remaining_seconds < 0

    def make_key(self) -> Key:
        """Return the key of a new random stream."""
        return self.rng.bit_generator.random_raw(2)

    def load_kernel(self, source: KernelSource) -> kernel_cache.Kernel:
        with self.pause_clock():
            return kernel_cache.load_kernel(
                source, partial(self.progress.report_compilation, source.name)
            )

    def call_kernel(self, source: KernelSource, *arguments: Any, seconds: float) -> Any:
        """Call a kernel that is predicted to take `seconds` and that may poll the stop flag."""
        kernel, self.stop[0] = self.load_kernel(source), False
        if seconds < _MIN_INTERRUPTIBLE_SECONDS:
            return kernel(*arguments)
        (result,) = self.map_in_background(lambda _: kernel(*arguments), [0], "eliminating")
        if self.stop[0]:
            raise NotConverged(
                f"variable elimination reached the time limit (time={self.time_limit:g} s)"
            )
        return result

    def prefault_pages(self, array: NDArray[Any]) -> None:
        """Fault in the pages of a new, contiguous `array`, with a separate range per thread.

        Threads that reach a new page simultaneously would each wait for it to be zeroed.
        """
        flat = array.ravel(order="K")

        def touch_pages(start: int) -> None:
            if not self.is_timed_out(open_ended=False):
                flat[start : start + _PREFAULT_CHUNK_SIZE : 2048] = 0

        if self.thread_count > 1 and flat.size > _PREFAULT_CHUNK_SIZE:
            self.process_items(touch_pages, range(0, flat.size, _PREFAULT_CHUNK_SIZE))

    def process_items[Item](self, function: Callable[[Item], None], items: Sequence[Item]) -> None:
        """Call `function` on every item, in any order.

        The calling thread also takes items, which saves one thread wake-up.
        """
        pending = iter(items)

        def consume_items() -> None:
            while not self._closed and (item := next(pending, None)) is not None:
                function(item)

        futures = [
            self._thread_pool.submit(consume_items)
            for _ in range(min(self.thread_count, len(items)) - 1)
        ]
        consume_items()
        for future in futures:
            future.result()

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], inline_count: int = 0
    ) -> Generator[Result]:
        """Yield the results in order.

        The first `inline_count` items, which are too small for the pool, run on the calling thread.
        """
        items = iter(items)
        yield from map(function, islice(items, inline_count if self.thread_count > 1 else None))
        yield from self.map_in_background(function, items)

    def distribute_tasks[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Generator[Result]:
        """Yield `function(shared, item)` for each item in order, from the executor or threads.

        All three must be picklable. A worker keeps one copy of `shared` for all its tasks and
        threads.
        """
        if not self.remote:
            return self.map_items(partial(function, shared), items)
        return self.connect_remote().map_items(function, shared, items, lambda _: False)

    def connect_remote(self) -> RemoteDispatcher:
        """Return the remote dispatcher, after waiting for the first worker to reply."""
        assert self.remote
        if not self.remote.is_connected:
            with self.pause_clock():
                self.remote.wait_for_worker(
                    max(self.time_limit, _MIN_STARTUP_TIMEOUT), self.progress
                )
        return self.remote

    def map_in_background[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], status: str = ""
    ) -> Generator[Result]:
        """Yield the results in order, while the calling thread polls the deadline and Ctrl-C."""
        items = iter(items)
        pending: deque[Future[Result]] = deque()
        self.stop[0] = False
        try:
            while True:
                for item in islice(items, 2 * self.thread_count - len(pending)):
                    pending.append(self._thread_pool.submit(function, item))
                if not pending:
                    return
                while not wait([pending[0]], timeout=0.05).done:
                    self.stop[0] = self.is_timed_out()
                    if status:
                        self.progress.update_status(f"{status}, {self.elapsed:.0f} s")
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
