"""Dispatches one call's tasks to an executor and returns their results in order."""

import math
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from pgmdsl.errors import PgmError
from pgmdsl.execution.executors.executor_adapters import Task, make_adapter
from pgmdsl.execution.executors.executor_worker import Reply, compute_source_hash
from pgmdsl.execution.executors.task_serialisation import decode_message, encode_message
from pgmdsl.execution.progress import Progress
from pgmdsl.kernels.kernel_codegen import KernelSource

_MAX_INLINE_BYTES = 2**16  # a payload up to this size is sent with every task
_POLL_SECONDS = 0.002
_BUNDLE_SECONDS, _BUNDLE_BYTES = 0.3, 2**24  # a task's overhead is about 20 ms


class _SharedPayload(NamedTuple):
    shared: object
    token: str
    payload: bytes


@dataclass
class _PendingTask:
    request: bytes
    task: Task
    reply: bytes | None = None


class RemoteDispatcher:
    def __init__(self, executor: Any, thread_count: int) -> None:
        self._adapter, self._thread_count = make_adapter(executor), thread_count
        self._shared_payload: _SharedPayload | None = None
        self._tokens: list[str] = []
        self._queues: list[deque[_PendingTask]] = []
        self.is_connected = False
        self.loaded_sources: set[KernelSource] = set()  # the kernels that the workers have loaded

    def close(self) -> None:
        for pending in self._queues:  # a traceback may keep their generators alive
            self._cancel_tasks(pending)
        self._adapter.close(self._tokens)

    def wait_for_worker(self, timeout: float, progress: Progress) -> None:
        """Wait up to `timeout` seconds for a test task, which proves that a worker has the same
        pgmdsl version.
        """

        def should_abort(wait_seconds: float) -> bool:
            progress.update_status(f"waiting for a worker, {wait_seconds:.0f} s")
            return wait_seconds > timeout

        self.is_connected = bool(list(self.map_items(max, 0, [0], should_abort, max_pending=1)))
        if not self.is_connected:
            raise PgmError(
                f"no worker of the executor took a task in {timeout:g} s; "
                "start one, or allow more time"
            )

    @cached_property
    def capacity(self) -> int:
        """The number of concurrent tasks. It is read after a worker has replied, because a cluster
        may start empty.
        """
        with _translate_executor_errors():
            return self._adapter.get_capacity() or self._thread_count

    def map_items(
        self,
        function: Callable[[Any, Any], Any],
        shared: object,
        items: Iterable[Any],
        should_abort: Callable[[float], bool],
        bundled: bool = False,
        max_pending: int | None = None,
    ) -> Generator[Any]:
        """Yield the results in order, until `should_abort(seconds spent waiting for one)` is true.

        `shared` is sent once and must not change. With `bundled`, each task takes enough items to
        amortise its overhead.
        """
        shared_payload, items, bundle_size = self._encode_shared(shared), iter(items), 1
        pending, max_pending = deque[_PendingTask](), max_pending or 2 * self.capacity
        self._queues = [*filter(None, self._queues), pending]
        try:
            while True:
                while len(pending) < max_pending and (bundle := list(islice(items, bundle_size))):
                    request = encode_message((function, bundle))
                    task = self._submit_task(
                        shared_payload, request, len(shared_payload.payload) <= _MAX_INLINE_BYTES
                    )
                    pending.append(_PendingTask(request, task))
                if (
                    not pending
                    or (message := self._wait_for_reply(pending, shared_payload, should_abort))
                    is None
                ):
                    return
                entry = pending.popleft()
                reply: Reply = decode_message(message)
                yield from reply.results
                if reply.error:
                    raise reply.error
                if bundled:
                    byte_ratio = (len(entry.request) + len(message)) / _BUNDLE_BYTES
                    load_ratio = max(reply.seconds / _BUNDLE_SECONDS, byte_ratio, 1 / 4)
                    bundle_size = math.ceil(len(reply.results) / load_ratio)
        finally:
            self._cancel_tasks(pending)

    def _cancel_tasks(self, pending: deque[_PendingTask]) -> None:
        while pending:
            self._adapter.release_task(pending.pop().task)

    def _encode_shared(self, shared: object) -> _SharedPayload:
        if not self._shared_payload or self._shared_payload.shared is not shared:
            self._shared_payload = _SharedPayload(shared, uuid.uuid4().hex, encode_message(shared))
            self._tokens.append(self._shared_payload.token)
            if len(self._shared_payload.payload) > _MAX_INLINE_BYTES:
                with _translate_executor_errors():
                    self._adapter.broadcast_payload(
                        self._shared_payload.token, self._shared_payload.payload
                    )
        return self._shared_payload

    def _submit_task(
        self, shared_payload: _SharedPayload, request: bytes, include_payload: bool
    ) -> Task:
        payload = shared_payload.payload if include_payload else None
        with _translate_executor_errors():
            return self._adapter.submit_task(
                compute_source_hash(), shared_payload.token, payload, request
            )

    def _wait_for_reply(
        self,
        pending: deque[_PendingTask],
        shared_payload: _SharedPayload,
        should_abort: Callable[[float], bool],
    ) -> bytes | None:
        """Return the reply of `pending[0]`, or None on abort.

        While waiting, resubmit each task whose worker lacked `shared_payload`.
        """
        start_time = time.monotonic()
        while True:
            for entry in pending:
                if entry.reply is None and entry.task.done():
                    with _translate_executor_errors():
                        entry.reply = entry.task.result()
                    self._adapter.release_task(entry.task)
                    if entry.reply is None:
                        entry.task = self._submit_task(
                            shared_payload, entry.request, include_payload=True
                        )
            if pending[0].reply is not None or should_abort(time.monotonic() - start_time):
                return pending[0].reply
            time.sleep(_POLL_SECONDS)


@contextmanager
def _translate_executor_errors() -> Iterator[None]:
    """Convert exceptions to `PgmError`. Tasks return their errors, so any that is raised comes from
    the executor.
    """
    try:
        yield
    except PgmError as error:
        raise PgmError(str(error)) from None
    except ImportError as error:
        hint = "install the same version on each"
        raise PgmError(f"a worker cannot import pgmdsl ({error}); {hint}") from None
    except BrokenExecutor as error:
        raise PgmError(
            "the executor is broken, as when a process of a pool is killed or a script lacks "
            f'`if __name__ == "__main__":`; make a new one ({error})'
        ) from None
    except Exception as error:
        raise PgmError(f"the executor failed: {type(error).__name__}: {error}") from error
