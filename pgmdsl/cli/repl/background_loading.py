"""Kernel loading on background threads.

Numba then starts while the user types the first entry. Ctrl-C interrupts only the wait, so it
cannot leave Numba partly imported.
"""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache

from pgmdsl.kernels import kernel_cache as kernels
from pgmdsl.kernels.kernel_codegen import (
    ORDERING_SOURCE,
    PARTITION_SOURCE,
    RUN_SCHEDULE_SOURCE,
    SCHEDULE_OFFSETS_SOURCE,
)

_threads: list[threading.Thread] = []


class _NotCachedError(Exception):
    """Aborts a preload: compiling would delay keystrokes, and the kernel may never be used."""


def _start_thread(target: Callable[[], None]) -> None:
    _threads.append(threading.Thread(target=target, daemon=True))
    _threads[-1].start()


def load_in_thread(load: Callable[[], kernels.Kernel]) -> kernels.Kernel:
    if threading.current_thread() is not threading.main_thread():
        return load()
    future: Future[kernels.Kernel] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(load())
        except BaseException as error:
            future.set_exception(error)

    _start_thread(resolve_future)
    return future.result()


@cache
def preload_kernels() -> None:
    def raise_not_cached() -> None:
        raise _NotCachedError

    def load_cached_kernels() -> None:
        with suppress(_NotCachedError):
            for source in (
                ORDERING_SOURCE,
                PARTITION_SOURCE,
                SCHEDULE_OFFSETS_SOURCE,
                RUN_SCHEDULE_SOURCE,
            ):
                kernels.load_kernel(source, raise_not_cached)

    _start_thread(load_cached_kernels)


def exit_if_loading() -> None:
    """Exit at once if a thread is alive, since normal shutdown could unload LLVM during a
    compilation.
    """
    if any(thread.is_alive() for thread in _threads):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
