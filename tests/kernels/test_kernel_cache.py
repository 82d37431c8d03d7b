"""The kernel cache, across processes."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import run_python

# The cache treats every kernel alike, and this one is quick to compile.
SQUARE_SCRIPT = """
from pgmdsl.kernels import kernel_cache, kernel_codegen
text = "SIGNATURE = 'int64(int64)'\\ndef kernel(x): return x * x"
square = kernel_cache.load_kernel(kernel_codegen.KernelSource("square", text))
print(len(kernel_cache.compilations), square(7))
"""


def run_with_cache(cache_directory, script=SQUARE_SCRIPT):
    """Run `script`, and return its compilation count and its result."""
    process = run_python("-c", script, PGMDSL_CACHE_DIR=str(cache_directory))
    assert process.stderr == b""
    return tuple(map(int, process.stdout.split()))


def test_concurrent_first_runs_agree_and_populate_the_cache(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert {result for _, result in pool.map(run_with_cache, [tmp_path] * 3)} == {49}
    # The concurrent processes may have left a stale checksum, which the next run replaces.
    assert run_with_cache(tmp_path) == (0, 49) or run_with_cache(tmp_path) == (0, 49)


@pytest.fixture(scope="module")
def populated_cache(tmp_path_factory):
    cache_directory = tmp_path_factory.mktemp("cache")
    assert run_with_cache(cache_directory) == (1, 49)
    return cache_directory


@pytest.fixture
def cache_directory(populated_cache, tmp_path):
    return shutil.copytree(populated_cache, tmp_path / "cache")


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("*.nbc", lambda data: data[:2000] + bytes(200) + data[2200:]),
        ("*.nbi", lambda data: b""),
        ("*.py", lambda data: b"raise SystemExit(9)"),
    ],
    ids=["code", "index", "source"],
)
def test_corrupt_cache_entry_is_rebuilt(cache_directory, pattern, corrupt):
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert run_with_cache(cache_directory)[1] == 49
    assert run_with_cache(cache_directory) == (0, 49)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits")
def test_full_disk_costs_one_compilation_and_leaves_no_temporary_file(cache_directory):
    (path,) = cache_directory.rglob("*.nbc")
    path.rename(f"{path}.tmp.0")  # the state after a kill during a write
    limit_script = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
"""
    assert run_with_cache(cache_directory, limit_script + SQUARE_SCRIPT) == (1, 49)
    assert [file.suffix for file in path.parent.iterdir()] == [".nbi"]


def test_unwritable_cache_falls_back_to_compilation(tmp_path):
    (tmp_path / "file").touch()
    assert run_with_cache(tmp_path / "file" / "cache") == (1, 49)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_world_writable_cache_is_not_loaded(cache_directory):
    next(cache_directory.iterdir()).chmod(0o777)
    assert run_with_cache(cache_directory) == (1, 49)


def test_new_parameters_evidence_seeds_and_models_compile_nothing():
    script = """
import pgmdsl
from pgmdsl.kernels import kernel_cache
text = "node A : table {}\\nnode B | A : table {}\\nnode C | B : table .9 .1 .2 .8"
pgmdsl.parse(text.format(".5 .5", ".6 .4 .3 .7")).compile(observed=["C"])
loaded = len(kernels := kernel_cache._kernels)
for seed, tables in enumerate([(".1 .9", "1 0 0 1"), (".2 .3 .5", "1 0 .5 .5 1e-9 1")]):
    for method in ("auto", "exact", "rejection", "importance", "gibbs"):
        sampler = pgmdsl.parse(text.format(*tables)).compile(method=method, observed=["C"])
        sampler.query(evidence={"C": seed}, seed=seed)
        sampler.sample(100, evidence={"C": 1 - seed}, seed=seed)
print(loaded, len(kernels), [len(kernel.signatures) for kernel in kernels.values()])
"""
    assert run_python("-c", script).stdout.decode().strip() == f"12 12 {[1] * 12}"
