"""The package's in-memory cache: bounded in entries and in bytes, and safe for threads and fork."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import FIFOCache

_write_lock = threading.Lock()

if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that no thread will release
    os.register_at_fork(
        before=_write_lock.acquire,
        after_in_parent=_write_lock.release,
        after_in_child=_write_lock.release,
    )


class BoundedCache:
    """Eviction is first in, first out, so a lookup modifies nothing and needs no lock.

    An entry larger than `max_bytes` is retained, as the only entry.
    """

    def __init__(self, max_entries: int, max_bytes: int = 2**29) -> None:
        self._entries: FIFOCache[Hashable, tuple[Any, float]] = FIFOCache(
            max_bytes, lambda entry: int(min(max(entry[1], max_bytes // max_entries), max_bytes))
        )

    def get_value(self, key: Hashable) -> Any:
        """Return None if `key` is absent."""
        try:
            return self._entries[key][0]
        except KeyError:
            return None

    def set_value(self, key: Hashable, value: object, byte_count: float = 0) -> None:
        with _write_lock:
            self._entries[key] = value, byte_count

    def get_or_build[Value](self, key: Hashable, build: Callable[[], tuple[Value, float]]) -> Value:
        """`build` returns (value, size in bytes). Threads that miss together each call it."""
        try:
            return self._entries[key][0]  # type: ignore[no-any-return]
        except KeyError:
            pass
        with _write_lock:  # free a large entry before its successor is allocated
            if self._entries.currsize >= self._entries.maxsize:
                self._entries.popitem()
        value, byte_count = build()
        self.set_value(key, value, byte_count)
        return value

    def clear(self) -> None:
        with _write_lock:
            self._entries.clear()
