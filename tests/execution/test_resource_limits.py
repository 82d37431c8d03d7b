"""Limits on threads, memory and the kernel cache."""

import os

import pytest
from helpers import FIVE, ROOT, run_python

from pgmdsl import OptionError, load
from pgmdsl.execution import memory_limits
from pgmdsl.kernels import kernel_cache


def test_default_thread_count_is_the_process_cpu_count():
    script = (
        "from pgmdsl.execution import execution_context as c, inference_options as o;"
        "print(c.ExecutionContext(o.Options(seed=0)).thread_count)"
    )
    for cpu_count in ("1", "3"):
        assert (
            run_python("-c", script, PYTHON_CPU_COUNT=cpu_count).stdout.decode().strip()
            == cpu_count
        )


def test_disabling_the_jit_is_an_error_that_names_the_variable():
    model = ROOT / "examples" / "sprinkler.pgm"
    process = run_python(
        "-m", "pgmdsl", "sample", model, "-n", "100000", status=2, NUMBA_DISABLE_JIT="1"
    )
    assert b"NUMBA_DISABLE_JIT" in process.stderr


@pytest.mark.parametrize("controller", ["", "memory"])
def test_memory_limits_respect_an_enclosing_cgroup(tmp_path, monkeypatch, controller):
    limit_name, usage_name, cache_key = memory_limits._CGROUP_FILES[controller]
    (group := tmp_path / controller / "jobs").mkdir(parents=True)
    (group / limit_name).write_text(str(2**29))
    (group / usage_name).write_text(str(2**29 - 2**20))
    (group / "memory.stat").write_text(f"anon 1\n{cache_key} {2**28}\n")
    (tmp_path / "own").write_text(f"0:{controller}:/jobs/one\n")
    monkeypatch.setattr(memory_limits, "_PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory_limits, "_CGROUP_ROOT", tmp_path)
    assert memory_limits.compute_default_memory_limit() == 2**27
    with pytest.raises(OptionError, match="may have 537 MB"):
        memory_limits.require_memory(2**30, "the draws")


def test_cache_evicts_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PGMDSL_CACHE_MB", "2")
    for name, last_use in {"pgmdsl_a": 3, "pgmdsl_b": 2, "pgmdsl_new": 1, "other": 0}.items():
        (entry := tmp_path / name).mkdir()
        (entry / "kernel.nbc").write_bytes(bytes(900_000))
        os.utime(entry, (last_use, last_use))
    kernel_cache._evict_entries(tmp_path / "pgmdsl_new")
    assert {path.name for path in tmp_path.iterdir()} == {"pgmdsl_a", "pgmdsl_new", "other"}


def test_too_many_draws_are_refused_before_burn_in():
    with pytest.raises(OptionError, match="1,000,000,000,000,000 draws need"):
        load(FIVE).sample(10**15, method="gibbs", block=1, warmup=10**9)
