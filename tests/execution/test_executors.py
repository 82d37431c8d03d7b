"""Sampling on a real Dask cluster and on pools. A seed must give the same result as a local run."""

import importlib
import json
import logging
import multiprocessing
import operator
import os
import pickle
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from enumerator import make_spin_glass
from helpers import FIVE, FIVE_PRIOR, ROOT, add_missing_values

import pgmdsl
from pgmdsl.execution import sampling_jobs
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.executors import (
    executor_adapters,
    executor_worker,
    remote_dispatcher,
    task_serialisation,
)
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.mcmc import chain_loop


def read_example(name):
    return (ROOT / "examples" / f"{name}.pgm").read_text()


def format_torus(side, beta):
    text = read_example("ising").replace("N = 64", f"N = {side}")
    return text.replace("beta = 0.4", f"beta = {beta}")


PAIR = "node X : normal(mean = 1, sd = 2)\nnode Y | X : normal(mean = X, sd = 1)\n"
OBSERVED_PAIR = PAIR + "evidence Y = 2"
GIBBS = {"method": "gibbs"}
FIXED_CHAINS = {"chains": 150, "warmup": 30, "thin": 3}

# (model text, options, expected substring of the query's `reason`)
CASES = {
    "ancestral": (FIVE_PRIOR, {"method": "ancestral"}, ""),
    "rejection": (read_example("five"), {"method": "rejection"}, ""),
    "importance": (
        make_spin_glass(1, 5, 1).to_pgm(),
        {"method": "importance", "memory": "5kB"},
        "",
    ),
    "gibbs": (read_example("five"), GIBBS | FIXED_CHAINS | {"block": 1}, ""),
    "deterministic": (
        read_example("fever") + "evidence Ill = 1",
        GIBBS | FIXED_CHAINS | {"block": 1},
        "",
    ),
    "tempered": (
        make_spin_glass(1, 5, 8).to_pgm(),
        GIBBS | {"memory": "1kB", "chains": 70},
        "tempered",
    ),
    "pairwise": (format_torus(8, 0.3), GIBBS | FIXED_CHAINS, ""),
    "across sites": (format_torus(32, 0.3), GIBBS | FIXED_CHAINS | {"chains": 3}, ""),
    "clusters": (format_torus(16, 0.7), GIBBS | {"chains": 70}, "clusters"),
    "continuous ancestral": (PAIR, {"method": "ancestral"}, ""),
    "gaussian": (read_example("sensor"), {"method": "exact"}, ""),
    "continuous importance": (OBSERVED_PAIR, {"method": "importance"}, ""),
    "continuous rejection": (
        PAIR + "node B | Y : bernoulli(sigmoid(Y))\nevidence B = 1",
        {"method": "rejection"},
        "",
    ),
    "conjugate": (read_example("mixture"), GIBBS | FIXED_CHAINS, ""),
    "mala": (OBSERVED_PAIR, FIXED_CHAINS | {"method": "mala", "warmup": 100}, ""),
    "jumps": (read_example("double_well"), {"chains": 70}, "tempered"),
}


def snapshot_draws(draws):
    return [
        draws.method,
        draws.ess,
        draws.rhat,
        draws.problem,
        *(draws[v].tobytes() for v in draws),
    ]


def snapshot_sample(model, n, **options):
    return snapshot_draws(model.sample(n, seed=1, **options))


def snapshot_query(model, samples, **options):
    return json.dumps(model.query(samples=samples, seed=1, **options).to_dict())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    logging_options = {"silence_logs": logging.CRITICAL, "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=0, **loopback, **logging_options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def submitted_jobs(monkeypatch):
    """Record the job of each sampling task that is submitted."""
    jobs, submit = [], remote_dispatcher.RemoteDispatcher._submit_task

    def record_job(self, payload_handle, *arguments, **keywords):
        if isinstance(payload_handle.shared, sampling_jobs.Job):
            jobs.append(payload_handle.shared)
        return submit(self, payload_handle, *arguments, **keywords)

    monkeypatch.setattr(remote_dispatcher.RemoteDispatcher, "_submit_task", record_job)
    return jobs


def assert_cluster_idle(client):
    wait_until(lambda: not client.cluster.scheduler.tasks)
    assert client.submit(abs, -1).result() == 1


def test_every_listener_is_on_loopback(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    addresses = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert len(addresses) >= 5  # the scheduler, and each worker and its nanny
    assert {address.ip for address in addresses} == {"127.0.0.1"}


@pytest.mark.parametrize("case", CASES)
def test_each_method_gives_the_local_result(client, submitted_jobs, case):
    text, options, reason = CASES[case]
    model, n = pgmdsl.parse(text), 3001 if "chains" in options else 40_001
    assert snapshot_sample(model, n, executor=client, **options) == snapshot_sample(
        model, n, **options
    )
    assert submitted_jobs
    submitted_jobs.clear()
    answer = snapshot_query(model, 10 * n, executor=client, **options)
    assert answer == snapshot_query(model, 10 * n, **options)
    assert reason in json.loads(answer)["reason"]
    assert bool(submitted_jobs) == (options.get("method") != "exact")


@pytest.mark.parametrize(
    ("text", "row_count", "options"),
    [
        (FIVE_PRIOR, 50_000, {}),
        (PAIR, 50_000, {}),
        (FIVE_PRIOR, 6, {"method": "importance", "samples": 1000}),
        (PAIR, 6, {"method": "importance", "samples": 1000}),
    ],
    ids=["tables", "gaussians", "sampled tables", "sampled gaussians"],
)
def test_predict_gives_the_local_result(client, monkeypatch, text, row_count, options):
    model, submit, tasks = pgmdsl.parse(text), executor_adapters.DaskAdapter.submit_task, []
    target, *observed_names = model.variables
    cases = add_missing_values(model.sample(row_count, *observed_names, seed=0).to_pandas(), 0.2)
    monkeypatch.setattr(
        executor_adapters.DaskAdapter,
        "submit_task",
        lambda *arguments: tasks.append(1) or submit(*arguments),
    )
    options = options | {"seed": 1, "log_likelihood": True}
    actual = model.predict(cases, target, executor=client, **options)
    assert len(tasks) > 1
    assert actual.equals(model.predict(cases, target, **options))


@pytest.mark.parametrize("case", ["gibbs", "pairwise", "across sites", "conjugate", "mala"])
def test_chain_results_are_independent_of_the_chunk_length(monkeypatch, submitted_jobs, case):
    text, options, _ = CASES[case]
    model, n = pgmdsl.parse(text), 20 * options["chains"] + 2
    # so that some draws are not stored
    monkeypatch.setattr("pgmdsl.inference.mcmc.moment_monitor.MAX_QUANTILE_DRAWS", 500)
    expected = snapshot_sample(model, n, **options), snapshot_query(model, n, **options)
    lengths = count()
    monkeypatch.setattr(chain_loop, "get_max_remote_sweeps", lambda *_: 1 + next(lengths) % 7)
    monkeypatch.setattr(chain_loop, "_MIN_REMOTE_LOOKUPS", 0)
    with ThreadPoolExecutor(2) as pool:
        options = options | {"executor": pool}
        assert (
            snapshot_sample(model, n, **options),
            snapshot_query(model, n, **options),
        ) == expected
    assert len(submitted_jobs) > 30
    assert not executor_worker._payload_cache


def test_large_program_is_sent_once_per_worker_and_released(client, monkeypatch):
    model, sizes, submit = (
        pgmdsl.parse(make_spin_glass(0, 6, 1).to_pgm()),
        [],
        executor_adapters.DaskAdapter.submit_task,
    )

    def record_size(self, version, token, payload, request):
        sizes.append(len(payload or b"") + len(request))
        return submit(self, version, token, payload, request)

    def get_cached_tokens():
        from pgmdsl.execution.executors import executor_worker

        return set(executor_worker._payload_cache)

    initial_tokens = set().union(*client.run(get_cached_tokens).values())
    monkeypatch.setattr(executor_adapters.DaskAdapter, "submit_task", record_size)
    actual = snapshot_sample(model, 200_000, method="exact", executor=client)
    assert actual == snapshot_sample(model, 200_000, method="exact")
    assert len(sizes) > 5
    assert max(sizes) < 10_000
    assert set().union(*client.run(get_cached_tokens).values()) <= initial_tokens
    assert_cluster_idle(client)


def test_process_pool_gives_the_local_result_and_reports_breakage(monkeypatch, submitted_jobs):
    # so that the worker must request the program
    monkeypatch.setattr(remote_dispatcher, "_MAX_INLINE_BYTES", 0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for text, options, _ in (CASES["rejection"], CASES["mala"]):
            model = pgmdsl.parse(text)
            assert snapshot_sample(model, 5000, executor=pool, **options) == snapshot_sample(
                model, 5000, **options
            )
        assert len(set(submitted_jobs)) == 2
        assert pool.submit(os._exit, 1).exception()
        with pytest.raises(pgmdsl.PgmError, match="the executor is broken"):
            model.sample(10, executor=pool)


@pytest.mark.parametrize("flag", ["--executor", "--scheduler"])
def test_commands_accept_a_scheduler_address(client, pgm, submitted_jobs, flag):
    command = ["sample", FIVE, "-n", 1000, "--seed", 1]
    if flag == "--scheduler":
        command = ["query", FIVE, "--method", "gibbs", "--seed", 1]
    clients = set(client.cluster.scheduler.clients)
    assert pgm(*command, flag, client.scheduler.address)[:2] == (0, pgm(*command)[1])
    assert submitted_jobs
    wait_until(lambda: set(client.cluster.scheduler.clients) <= clients)


@pytest.mark.parametrize("scheme", ["tcp", "post"])
def test_unreachable_scheduler_is_reported(pgm, monkeypatch, scheme):
    monkeypatch.setattr(executor_adapters, "_REPLY_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{reserved.getsockname()[1]}"
        status, out, err = pgm("query", FIVE, "--executor", address)
        assert (status, out) == (2, "")
        assert err.startswith(f"error: cannot reach a Dask scheduler at {address}")
        monkeypatch.setitem(sys.modules, "distributed", None)
        status, _, err = pgm("query", FIVE, "--executor", address)
    assert status == 2
    assert "pip install" in err


@pytest.mark.parametrize("value", [4, "", True, ThreadPoolExecutor])
def test_non_executor_is_rejected(value):
    with pytest.raises(pgmdsl.OptionError, match="executor must be a Dask client"):
        pgmdsl.load(FIVE).query(executor=value)


def test_closed_executor_is_rejected(client):
    with Client(client.scheduler.address, set_as_default=False) as closed_client:
        pass
    with pytest.raises(pgmdsl.PgmError, match="client given as executor is closed"):
        pgmdsl.load(FIVE).sample(10, executor=closed_client)
    with ThreadPoolExecutor(1) as pool:
        pass
    with pytest.raises(pgmdsl.PgmError, match="after shutdown"):
        pgmdsl.load(FIVE).sample(10, executor=pool)


def test_workers_require_the_same_pgmdsl_version(client, monkeypatch):
    def hide_module(old, new):
        sys.modules[new], sys.modules[old] = importlib.import_module(old), None

    def restore_module(old, new):
        sys.modules[old] = sys.modules.pop(new)

    client.run(hide_module, "pgmdsl.execution.executors", "hidden")
    try:
        with pytest.raises(pgmdsl.PgmError, match="a worker cannot import pgmdsl"):
            pgmdsl.load(FIVE).sample(10, executor=client)
    finally:
        client.run(restore_module, "pgmdsl.execution.executors", "hidden")
    monkeypatch.setattr(remote_dispatcher, "compute_source_hash", lambda: "another")
    with pytest.raises(pgmdsl.PgmError, match="another version of pgmdsl"):
        pgmdsl.load(FIVE).sample(10, executor=client)


def test_remote_error_matches_the_local_error():
    model = pgmdsl.parse("node X : normal(mean = 0, sd = 1)\nnode Y | X = log(X)")
    with pytest.raises(pgmdsl.PgmError) as local_error:
        model.sample(100, seed=0)
    with ThreadPoolExecutor(1) as pool, pytest.raises(type(local_error.value)) as remote_error:
        model.sample(100, seed=0, executor=pool)
    assert str(remote_error.value) == str(local_error.value)


class StallingExecutor(ThreadPoolExecutor):
    """An executor whose only thread blocks after `task_limit` tasks."""

    def __init__(self, task_limit):
        super().__init__(1)
        self.task_limit, self.futures, self.released = task_limit, [], threading.Event()

    def submit(self, *arguments):
        if len(self.futures) == self.task_limit:
            super().submit(self.released.wait)
        self.futures.append(super().submit(*arguments))
        return self.futures[-1]

    def shutdown(self, **options):
        self.released.set()
        super().shutdown(**options)


@pytest.mark.parametrize(
    "case",
    ["ancestral", "rejection", "gibbs", "continuous ancestral", "continuous importance", "mala"],
)
def test_time_limit_holds_when_the_executor_stalls(monkeypatch, case):
    monkeypatch.setattr(sampling_jobs, "_GRACE_SECONDS", 0.2)
    text, options, _ = CASES[case]
    with StallingExecutor(4) as pool:
        answer = pgmdsl.parse(text).query(samples=10**12, time=0.3, executor=pool, **options)
        assert answer.problem.startswith("time ran out")
        assert answer.samples > 0
        assert {future.cancelled() for future in pool.futures[4:]} == {True}


def test_executor_without_a_free_worker_times_out(monkeypatch):
    monkeypatch.setattr("pgmdsl.execution.execution_context._MIN_STARTUP_TIMEOUT", 0.1)
    with (
        StallingExecutor(0) as pool,
        pytest.raises(pgmdsl.PgmError, match="no worker of the executor"),
    ):
        pgmdsl.load(FIVE).sample(10, time=0.1, executor=pool)


def test_ctrl_c_leaves_no_task_on_the_cluster(client, monkeypatch):
    def raise_interrupt(_, status):
        if "draws" in status:
            raise KeyboardInterrupt

    monkeypatch.setattr("pgmdsl.execution.progress.Progress.update_status", raise_interrupt)
    with pytest.raises(KeyboardInterrupt) as error:  # retain the traceback, as a notebook does
        pgmdsl.load(FIVE).query(method="rejection", samples=10**12, executor=client)
    assert_cluster_idle(client)
    assert error.tb


def test_items_are_consumed_lazily_and_errors_are_raised_in_order(client):
    consumed = []
    items = (consumed.append(i) or i for i in count(-20))
    with ExecutionContext(Options(executor=client)) as context:
        results = context.distribute_tasks(operator.floordiv, 840, items)
        assert [next(results) for _ in range(20)] == [840 // i for i in range(-20, 0)]
        assert len(consumed) <= 20 + 2 * context.capacity
        with pytest.raises(ZeroDivisionError):
            next(results)
        with pytest.raises(pgmdsl.ModelError) as error:
            list(context.distribute_tasks(operator.call, pgmdsl.parse, ["node A : table 0.5 0.9"]))
        assert error.value.problems[0].span.line == 1
        assert pickle.loads(pickle.dumps(context.options)).executor is None


def test_deserialised_arrays_are_aligned_and_writable():
    arrays = [np.arange(size + 1, dtype=np.uint8)[1:] for size in range(1, 200, 7)]
    for array, copy in zip(
        arrays,
        task_serialisation.decode_message(task_serialisation.encode_message(arrays)),
        strict=True,
    ):
        assert (copy.ctypes.data % 64, copy.flags.writeable) == (0, True)
        assert np.array_equal(array, copy)


# Last, since a new worker must load its kernels again.
@pytest.mark.parametrize("case", ["ancestral", "gibbs"])
def test_killed_worker_does_not_change_the_result(client, monkeypatch, submitted_jobs, case):
    text, options, _ = CASES[case]
    model, n = pgmdsl.parse(text), 40_000 if case == "gibbs" else 4_000_000
    # the program is sent once, so it is lost with the worker
    monkeypatch.setattr(remote_dispatcher, "_MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(chain_loop, "_MAX_REMOTE_DRAW_BYTES", 30_000)
    client.wait_for_workers(2, timeout=60)
    address, pid = min(client.run(os.getpid).items())
    worker_process, state, lost_tasks = (
        psutil.Process(pid),
        client.cluster.scheduler.workers[address],
        [],
    )

    def kill_worker():
        time.sleep(0.5)  # wait until its finished tasks have been reported
        try:
            wait_until(lambda: state.processing or state.has_what)
            lost_tasks.extend([*state.processing, *state.has_what])
        finally:
            worker_process.kill()

    kill_thread, submit = (
        threading.Thread(target=kill_worker),
        executor_adapters.DaskAdapter.submit_task,
    )

    def suspend_and_submit(self, *arguments):
        if len(submitted_jobs) == 5:
            worker_process.suspend()  # so that it cannot finish its tasks
            kill_thread.start()
        return submit(self, *arguments)

    monkeypatch.setattr(executor_adapters.DaskAdapter, "submit_task", suspend_and_submit)
    actual = snapshot_sample(model, n, executor=client, **options)
    kill_thread.join()
    assert lost_tasks
    assert address not in client.nthreads()
    assert actual == snapshot_sample(model, n, **options)
    assert_cluster_idle(client)
