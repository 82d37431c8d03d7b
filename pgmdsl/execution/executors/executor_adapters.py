"""Adapters that give Dask clients and `concurrent.futures` executors one interface."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, Protocol

from pgmdsl.errors import OptionError
from pgmdsl.execution.executors.executor_worker import evict_payloads, run_task

_REPLY_TIMEOUT_SECONDS = 5


class Task(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any: ...


class ExecutorAdapter(Protocol):
    def get_capacity(self) -> int | None:
        """Return the number of tasks that run concurrently, or None if it is unknown."""

    def submit_task(self, *arguments: Any) -> Task:
        """Submit a call of `run_task` with `arguments`."""

    def broadcast_payload(self, token: str, payload: bytes) -> None:
        """Send `payload` to every worker, if the executor supports that."""

    def release_task(self, task: Any) -> None:
        """Cancel `task`, or release its result."""

    def close(self, tokens: Iterable[str]) -> None: ...


def validate_executor(value: Any) -> Any:
    dask = sys.modules.get("distributed")  # a client can exist only if this is already imported
    if dask and isinstance(value, dask.Client):
        if value.asynchronous:
            raise OptionError("executor cannot be an asynchronous Dask client")
    elif not (isinstance(value, Executor) or (isinstance(value, str) and value.strip())):
        raise OptionError(
            "executor must be a Dask client, a concurrent.futures executor, or a Dask scheduler's "
            f"address such as tcp://host:8786, not {value!r}"
        )
    return value


def make_adapter(executor: Any) -> ExecutorAdapter:
    return PoolAdapter(executor) if isinstance(executor, Executor) else DaskAdapter(executor)


class PoolAdapter:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def get_capacity(self) -> int | None:
        return getattr(self._executor, "_max_workers", None)  # there is no public attribute

    def submit_task(self, *arguments: Any) -> Task:
        return self._executor.submit(run_task, *arguments)

    def broadcast_payload(self, token: str, payload: bytes) -> None:
        """Do nothing: pool workers are not addressable, so each requests the payload itself."""

    def release_task(self, task: Any) -> None:
        task.cancel()

    def close(self, tokens: Iterable[str]) -> None:
        evict_payloads(*tokens)  # the workers may be threads of this process


class DaskAdapter:
    """Tasks depend on no Dask-managed data, because Dask would schedule them all on the worker that
    holds it.
    """

    def __init__(self, client_or_address: Any) -> None:
        self._owns_client = isinstance(client_or_address, str)
        self._client = (
            _connect_client(client_or_address) if self._owns_client else client_or_address
        )
        self._entry_point = _make_worker_entry_point()
        if self._client.status == "closed":
            raise OptionError("the Dask client given as executor is closed")

    def get_capacity(self) -> int | None:
        return sum(self._client.nthreads().values())

    def submit_task(self, *arguments: Any) -> Task:
        import dask

        # Chain states are large by design, so Dask's large-graph warning does not apply.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            task: Task = self._client.submit(self._entry_point, "run_task", *arguments, pure=False)
        return task

    def broadcast_payload(self, token: str, payload: bytes) -> None:
        self._client.run(self._entry_point, "cache_payload", token, payload, on_error="ignore")

    def release_task(self, task: Any) -> None:
        task.release()  # the scheduler discards tasks that no client references

    def close(self, tokens: Iterable[str]) -> None:
        if (tokens := list(tokens)) and self._client.status == "running":
            with suppress(OSError):  # cached payloads expire anyway
                run_options = {"on_error": "ignore", "callback_timeout": _REPLY_TIMEOUT_SECONDS}
                self._client.run(self._entry_point, "evict_payloads", *tokens, **run_options)
        if self._owns_client:
            self._client.close()


def _connect_client(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise OptionError(
            "a scheduler's address needs Dask; install it with: pip install 'dask[distributed]'"
        ) from None
    client: Any = object.__new__(distributed.Client)  # allows closing a client whose __init__ fails
    connection: Future[Any] = Future()

    def open_connection() -> None:
        try:
            client.__init__(address, timeout=_REPLY_TIMEOUT_SECONDS, set_as_default=False)
            connection.set_result(client)
        except Exception as error:
            with suppress(Exception):
                client.close()
            connection.set_exception(error)

    # Dask would block indefinitely on an open port that never replies, such as its dashboard's.
    threading.Thread(target=open_connection, daemon=True).start()
    try:
        return connection.result(_REPLY_TIMEOUT_SECONDS + 2)
    except Exception as error:  # each Dask protocol raises different exception types
        connection.add_done_callback(lambda future: future.exception() or client.close())
        cause = "no scheduler replied" if isinstance(error, OSError) else error
        raise OptionError(f"cannot reach a Dask scheduler at {address}: {cause}") from None


def _make_worker_entry_point() -> Callable[..., Any]:
    """Return a nested function, which Dask pickles by value.

    The scheduler then needs no pgmdsl, and on a worker that lacks it only the task fails.
    """

    def call_pgmdsl_worker(name: str, *arguments: Any) -> Any:
        from pgmdsl.execution.executors import executor_worker

        return getattr(executor_worker, name)(*arguments)

    return call_pgmdsl_worker
