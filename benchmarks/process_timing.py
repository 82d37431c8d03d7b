"""The time and memory of a new Python process."""

import subprocess
import sys
import time

# The child reads its peak memory itself: the value reported to a parent can be the parent's peak.
_PEAK_MEMORY_PRELUDE = """
import atexit, sys

@atexit.register
def _print_peak_memory():
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr)
"""


def time_process(*arguments, stdin_text=""):
    """Return Python's elapsed seconds and standard error. Exit status 3 (not converged) is
    accepted.
    """
    command, start_time = [sys.executable, *map(str, arguments)], time.perf_counter()
    process = subprocess.run(
        command, input=stdin_text, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    if process.returncode not in (0, 3):
        raise RuntimeError(process.stderr)
    return time.perf_counter() - start_time, process.stderr


def measure_process(code, *arguments, stdin_text=""):
    """Return elapsed seconds and peak megabytes for `code`, including interpreter start-up."""
    elapsed, stderr = time_process(
        "-c", _PEAK_MEMORY_PRELUDE + code, *arguments, stdin_text=stdin_text
    )
    return elapsed, int(stderr.split()[-1]) * 1024 / 1e6
