"""The code that runs in an executor's workers.

A task refers to its shared payload by a token. A worker that lacks the payload returns None, and
the task is resubmitted with it. Payloads are therefore seldom sent, and any worker may exit or join
at any time.
"""

import hashlib
import threading
import time
import traceback
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import TTLCache

from pgmdsl.errors import PgmError
from pgmdsl.execution.executors.task_serialisation import decode_message, encode_message

_MAX_PAYLOADS = 256
_IDLE_TIMEOUT_SECONDS = 10.0  # a pool cannot notify each of its processes that a call has ended


class Reply(NamedTuple):
    results: list[Any]  # for the items before the first failure
    error: Exception | None
    seconds: float


class _CachedPayload:
    def __init__(self, payload: bytes) -> None:
        self.payload: bytes | None = payload
        self.value: Any = None
        self.is_evicted, self.decode_lock = False, threading.Lock()


_payload_cache: TTLCache[str, _CachedPayload] = TTLCache(_MAX_PAYLOADS, _IDLE_TIMEOUT_SECONDS)
_expiry_timer = threading.Timer(0, lambda: None)
_lock = threading.Lock()


@cache
def compute_source_hash() -> str:
    """Hash the package's source, because two checkouts may have the same version number."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"), key=lambda path: path.parts)
    return hashlib.sha256("".join(f.read_text("utf-8") for f in files).encode()).hexdigest()


def run_task(version: str, token: str, payload: bytes | None, request: bytes) -> bytes | None:
    """Return an encoded `Reply`, or None if the payload for `token` is not available."""
    if version != compute_source_hash():
        raise PgmError("a worker has another version of pgmdsl; install the same one on each")
    if not (entry := _renew_payload(token, None if payload is None else _CachedPayload(payload))):
        return None
    results, error, start_time = [], None, time.monotonic()
    try:
        with entry.decode_lock:
            if entry.payload is not None:
                entry.value, entry.payload = decode_message(entry.payload), None
        function, items = decode_message(request)
        for item in items:
            results.append(function(entry.value, item))
    except Exception as exception:  # returned, to distinguish it from an executor failure
        if not isinstance(error := exception, PgmError):
            exception.add_note(f"On a worker:\n{traceback.format_exc()}")
    _renew_payload(token, entry)  # a long task may have outlasted the timeout
    return encode_message(Reply(results, error, time.monotonic() - start_time))


def cache_payload(token: str, payload: bytes) -> None:
    _renew_payload(token, _CachedPayload(payload))


def evict_payloads(*tokens: str) -> None:
    with _lock:
        for token in tokens:
            if entry := _payload_cache.pop(token, None):
                entry.is_evicted = True
        if not _payload_cache:  # this also frees the expired entries
            _expiry_timer.cancel()


def _renew_payload(token: str, default: _CachedPayload | None) -> _CachedPayload | None:
    """Return the entry of `token`, or else `default`, and restart its idle timeout."""
    global _expiry_timer
    with _lock:
        if (entry := _payload_cache.get(token, default)) and not entry.is_evicted:
            _payload_cache[token] = entry
            _expiry_timer.cancel()  # the cache frees entries only when it is accessed
            _expiry_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS + 1, evict_payloads)
            _expiry_timer.daemon = True
            _expiry_timer.start()
        return entry
