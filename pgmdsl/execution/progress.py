"""A status line on standard error for long-running calls."""

import shutil
import sys
import time
from functools import cache

COMPILING_MESSAGE = "compiling kernels; later runs reuse them"


@cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Progress:
    """On a terminal one line is rewritten; elsewhere a line is added every few seconds."""

    def __init__(self, enabled: bool | None) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._enabled = self._is_terminal if enabled is None else enabled
        self._next_update_time = time.monotonic() + (0.5 if self._is_terminal else 2)
        self._width = 0

    def update_status(self, status: str) -> None:
        if self._enabled and time.monotonic() >= self._next_update_time:
            self._next_update_time = time.monotonic() + (0.1 if self._is_terminal else 5)
            self._print_status(status)

    def postpone_update(self, seconds: float) -> None:
        self._next_update_time += seconds

    def report_compilation(self, kernel_name: str) -> None:
        if self._enabled and self._is_terminal:
            self._print_status(f"compiling the {kernel_name} kernel; later runs reuse it")
        elif self._enabled:
            _print_once(COMPILING_MESSAGE)

    def clear_line(self) -> None:
        if self._width:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)
            self._width = 0

    def _print_status(self, status: str) -> None:
        if self._is_terminal:
            status = status[: shutil.get_terminal_size().columns - 1]
            print("\r" + status.ljust(self._width), end="", file=sys.stderr, flush=True)
            self._width = len(status)
        else:
            print(status, file=sys.stderr, flush=True)
