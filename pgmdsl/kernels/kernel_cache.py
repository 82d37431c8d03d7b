"""Compilation of generated source, with an on-disk cache of the machine code.

Numba's cache stores the code, but it does not detect a changed helper, a corrupt file or another
user's files, and it executes whatever it finds. So an entry is named by a hash of all its inputs,
is stored in a private directory, and is used only while its files match their checksum.
"""

import hashlib
import operator
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from pgmdsl.errors import OptionError, PgmError
from pgmdsl.files import write_atomically
from pgmdsl.kernels.kernel_codegen import KernelSource

Kernel = Callable[..., Any]

_DEFAULT_MEGABYTES = 500

_kernels: dict[KernelSource, Kernel] = {}
_lock = threading.Lock()

compilations: list[str] = []  # names of the kernels compiled in this process
loader: Callable[[Callable[[], Kernel]], Kernel] = operator.call  # the REPL loads on a thread


if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that no thread will release
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def load_kernel(source: KernelSource, on_compile: Callable[[], None] = lambda: None) -> Kernel:
    if source in _kernels:
        return _kernels[source]

    def load_under_lock() -> Kernel:
        with _lock:
            if source not in _kernels:
                _kernels[source] = _compile_cached(source, on_compile)
            return _kernels[source]

    return loader(load_under_lock)


def get_unchecked_entry_point(kernel: Any) -> Kernel:
    """Return an entry point that skips argument type checks, which take microseconds."""
    (overload,) = kernel.overloads.values()
    return overload.entry_point  # type: ignore[no-any-return]


def get_kernel_address(kernel: Any) -> int:
    """Return the address of `kernel`'s machine code, for another kernel to call."""
    (overload,) = kernel.overloads.values()
    return int(overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name))


def _compile_cached(source: KernelSource, on_compile: Callable[[], None]) -> Kernel:
    import numba

    if numba.config.DISABLE_JIT:
        raise PgmError("pgmdsl's kernels cannot run uncompiled; unset NUMBA_DISABLE_JIT")
    from pgmdsl.kernels.simd.simd_vectors import JIT_OPTIONS

    name = f"pgmdsl_{source.name}_{_hash_parts(source.text.encode(), _hash_environment())[:24]}"
    path = _get_cache_root() / name / f"{name}.py"
    # Execute `source.text`, never the file. Numba needs the module under a stable name.
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source.text, str(path), "exec"), module.__dict__)

    def compile_kernel(kernel: Any) -> Kernel:
        try:
            kernel.compile(module.SIGNATURE)
        except OSError:
            if not kernel.overloads:  # otherwise only saving it failed, as on a full disk
                raise
        kernel.disable_compile()
        if not kernel.stats.cache_hits:
            compilations.append(source.name)
        return kernel  # type: ignore[no-any-return]

    # Numba raises RuntimeError when it has no writable cache directory.
    with suppress(OSError, RuntimeError):
        _write_source(path, source.text)
        kernel = numba.njit(cache=True, **JIT_OPTIONS)(module.kernel)
        directory, checksum_path = Path(kernel.stats.cache_path), path.with_name("checksum")
        if not checksum_path.is_file() or checksum_path.read_bytes() != _compute_checksum(
            directory
        ):
            # includes a killed process's temporary files
            for stale_file in directory.glob("*.nb[ic]*"):
                stale_file.unlink(missing_ok=True)
            on_compile()
        compile_kernel(kernel)
        with suppress(OSError):
            os.utime(path.parent)  # the last-use time, for eviction
            if not kernel.stats.cache_hits:
                with write_atomically(checksum_path) as file:
                    file.write(_compute_checksum(directory))
                _evict_entries(path.parent)
        return kernel  # type: ignore[no-any-return]
    on_compile()
    return compile_kernel(numba.njit(**JIT_OPTIONS)(module.kernel))


def _evict_entries(newest_entry: Path) -> None:
    """Delete the least recently used entries, except `newest_entry`, to fit the size limit."""
    limit_text = os.environ.get("PGMDSL_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not (limit_text.isascii() and limit_text.isdigit()):
        raise OptionError(f"PGMDSL_CACHE_MB must be a whole number of megabytes, not {limit_text}")
    entries = []
    for entry in newest_entry.parent.glob("pgmdsl_*"):
        with suppress(OSError):  # another process may be deleting it
            size = sum(
                (root / name).stat().st_size for root, _, names in entry.walk() for name in names
            )
            entries.append((entry.stat().st_mtime, size, entry))
    excess_bytes = sum(size for _, size, _ in entries) - int(limit_text) * 10**6
    for _, size, entry in sorted(entries):
        if excess_bytes > 0 and entry != newest_entry:
            shutil.rmtree(entry, ignore_errors=True)
            excess_bytes -= size


def _get_cache_root() -> Path:
    base = os.environ.get("PGMDSL_CACHE_DIR") or platformdirs.user_cache_dir("pgmdsl", False)
    return Path(base).absolute() / f"kernels-{_get_user_id()}"


def _get_user_id() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


def _write_source(path: Path, text: str) -> None:
    root = path.parents[1]
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = root.lstat()
    if os.name == "posix" and (status.st_uid != _get_user_id() or status.st_mode & 0o022):
        raise PermissionError(f"other users can write to {root}")
    path.parent.mkdir(exist_ok=True)
    if not path.is_file() or path.read_bytes() != text.encode():
        with write_atomically(path) as file:
            file.write(text.encode())


def _compute_checksum(directory: Path) -> bytes:
    files = sorted(directory.glob("*.nb[ic]"))
    return _hash_parts(
        *(part for f in files for part in (f.name.encode(), f.read_bytes()))
    ).encode()


@cache
def _hash_environment() -> bytes:
    """Hash every input to the machine code except the generated source."""
    import numba
    from numba.core.registry import cpu_target

    cpu_description = cpu_target.target_context.codegen().magic_tuple()
    settings = (sys.version, numba.__version__, cpu_description, numba.config.BOUNDSCHECK)
    helper_sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return _hash_parts(repr(settings).encode(), *helper_sources).encode()


def _hash_parts(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
