"""Memory limits of the process, and parsing and formatting of byte sizes."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

from pgmdsl.errors import OptionError

MIN_AVAILABLE_BYTES = 2**25  # allocations up to this size skip the query of system memory
_UNITS = ["", "k", "m", "g", "t", "p"]
_SIZE_PATTERN = re.compile(
    r"\s*(\d+\.?\d*(?:e\d{1,2})?|\.\d+)\s*([kmgtp]?)(i?)b?\s*", re.I | re.ASCII
)
_PROCESS_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Keyed by the controllers field of /proc/self/cgroup (empty in cgroup v2): the limit file, the
# usage file, and the memory.stat key of the reclaimable page cache.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def parse_byte_size(value: Any) -> float:
    """Return a byte count from a number or from text such as 16MB or 2GiB."""
    size = math.nan
    if isinstance(value, str) and (match := _SIZE_PATTERN.fullmatch(value)):
        size = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS.index(match[2].lower())
    elif isinstance(value, Real):
        size = float(value)
    if not 1000 <= size < math.inf:
        raise OptionError(f"memory must be a size of at least 1kB, such as 16MB, not {value!r}")
    return size


def format_byte_size(size: float) -> str:
    if size >= 1e18:
        return "over 1,000 PB"
    exponent = max(0, min(int(math.log10(size * 1.001 + 1) // 3), len(_UNITS) - 1))
    return f"{size / 1000**exponent:.3g} {_UNITS[exponent].upper().replace('K', 'k')}B"


def _read_cgroups() -> Iterator[tuple[int, int]]:
    """Yield (limit, usage) in bytes for each control group that contains this process."""
    try:
        entries = [line.split(":", 2) for line in _PROCESS_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in (entry for entry in entries if entry[1] in _CGROUP_FILES):
        limit_name, usage_name, cache_key = _CGROUP_FILES[controllers]
        group = PurePosixPath(path.lstrip("/"))
        for directory in (_CGROUP_ROOT / controllers / x for x in (group, *group.parents)):
            limit, usage = None, 0
            # without a limit, the file is absent or contains "max"
            with suppress(OSError, ValueError):
                limit = int((directory / limit_name).read_text())
                usage = int((directory / usage_name).read_text())
                tokens = (directory / "memory.stat").read_text().split()
                usage -= int(tokens[tokens.index(cache_key) + 1])
            if limit is not None:
                yield limit, usage


def compute_default_memory_limit() -> float:
    """Return at most half of the free memory, as a power of two so that it seldom varies."""
    import psutil

    free_bytes = min(
        [psutil.virtual_memory().available, *(max(0, x - y) for x, y in _read_cgroups())]
    )
    if hasattr(psutil, "RLIMIT_AS"):  # set by `ulimit -v`
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free_bytes = min(free_bytes, max(0, limit - process.memory_info().vms))
    return float(max(MIN_AVAILABLE_BYTES, 1 << free_bytes.bit_length() >> 2))


def require_memory(size: int, description: str) -> None:
    if size > MIN_AVAILABLE_BYTES:
        import psutil

        if size > (limit := min([psutil.virtual_memory().total, *(x for x, _ in _read_cgroups())])):
            raise OptionError(
                f"{description} need {format_byte_size(size)}; this process may have "
                f"{format_byte_size(limit)}"
            )
