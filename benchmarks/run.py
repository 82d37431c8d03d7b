"""Time pgmdsl and its peers, and check the ratios against their targets.

python benchmarks/run.py [SECTION ...] [--networks NAME ...]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import geometric_mean

for variable in (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "POLARS_MAX_THREADS",
):
    os.environ[variable] = "1"  # before NumPy loads, here and in the peers

import call_latency  # noqa: E402
import case_tables  # noqa: E402
import corner_cases  # noqa: E402
import gaussian_models  # noqa: E402
import mala_throughput  # noqa: E402
import networks  # noqa: E402
import rebinding  # noqa: E402
import sampler_timing  # noqa: E402
import structured_models  # noqa: E402
from file_loading import benchmark_loading  # noqa: E402
from hard_models import benchmark_hard_models  # noqa: E402
from markdown_report import print_header, print_row, print_verdict  # noqa: E402


def compare_with_peers(title, names, pgmdsl_timer, peers, mean_target, worst_target=None):
    """Print timings. `mean_target` and `worst_target` are speedups over the first of `peers`."""
    print_header(f"{title}, ns per variable drawn", "network", "pgmdsl", *peers)
    ratios = {peer: [] for peer in peers}
    for name in names:
        network = networks.load_network(name)
        pgmdsl_time, cells = pgmdsl_timer(network), []
        for peer, timer in peers.items():
            if (peer_time := timer(network)) is None:
                cells.append("missing")
            else:
                ratios[peer].append(peer_time / pgmdsl_time)
                cells.append(f"{peer_time:,.1f} ({peer_time / pgmdsl_time:,.0f}x)")
        print_row(name, f"{pgmdsl_time:.2f}", *cells)
    means = (f"{geometric_mean(r):,.0f}x" if r else "missing" for r in ratios.values())
    print_row("geometric mean", "", *means)
    print()
    peer, speedups = next(iter(ratios.items()))
    if not speedups:
        print(f"{peer} is missing, so its target was not checked")
        return
    mean = geometric_mean(speedups)
    print_verdict(f"{mean_target}x {peer}", f"{mean:,.0f}x", mean >= mean_target)
    if worst_target:
        print_verdict(
            f"{worst_target}x at worst", f"{min(speedups):,.0f}x", min(speedups) >= worst_target
        )


def benchmark_ancestral(names):
    peers = {
        "bnlearn": sampler_timing.time_bnlearn_ancestral,
        "pyAgrum": sampler_timing.time_pyagrum_ancestral,
        "pgmpy": sampler_timing.time_pgmpy_ancestral,
    }
    compare_with_peers(
        "Ancestral draws into memory", names, sampler_timing.time_pgmdsl_ancestral, peers, 50, 12
    )


def benchmark_gibbs(names):
    peers = {"JAGS": sampler_timing.time_jags_gibbs}
    compare_with_peers(
        "Single-site Gibbs, all leaves observed",
        names,
        sampler_timing.time_pgmdsl_gibbs,
        peers,
        1000,
    )


_THREAD_JOBS = {"ancestral": None, "Gibbs": 1024, "Gibbs, 256 chains": 256}  # chain counts


def _make_job(name, workload):
    network = networks.load_network(name)
    if (chain_count := _THREAD_JOBS[workload]) is None:
        return partial(network.model.sample, 2 * 10**9 // len(network.tables))
    options = {"evidence": network.evidence, "block": 1, "chains": chain_count, "warmup": 0}
    return partial(
        network.model.sample, 10**9 // network.unobserved_count, method="gibbs", **options
    )


_ROUND_COUNT = 7


def _run_worker(name, workload, barrier):
    job = partial(_make_job(name, workload), threads=1)
    for _ in range(_ROUND_COUNT):
        barrier.wait()
        job()
        barrier.wait()


def _measure_thread_efficiency(name, workload):
    """Return the throughput of one job on two threads over that of two one-thread processes. The
    two are timed in alternation.
    """
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(3, timeout=120)
    for _ in range(2):
        context.Process(target=_run_worker, args=(name, workload, barrier), daemon=True).start()
    job, process_times, thread_times = partial(_make_job(name, workload), threads=2), [], []
    for _ in range(_ROUND_COUNT):
        barrier.wait()
        process_times.append(sampler_timing.measure_seconds(barrier.wait, repeat_count=1))
        thread_times.append(sampler_timing.measure_seconds(job, repeat_count=1))
    return min(process_times) / 2 / min(thread_times)


def benchmark_threads(names):
    print_header("Two threads' rate over two processes' rate", "network", *_THREAD_JOBS)
    efficiencies = {workload: [] for workload in _THREAD_JOBS}
    for name in names:
        for workload, values in efficiencies.items():
            values.append(_measure_thread_efficiency(name, workload))
        print_row(name, *(f"{values[-1]:.0%}" for values in efficiencies.values()))
    print()
    for workload, values in efficiencies.items():
        print_verdict(
            f"90% for {workload}", f"{geometric_mean(values):.1%}", geometric_mean(values) >= 0.9
        )


def benchmark_first_run(_):
    title = "Seconds for `pgm query` with an empty cache, and with a full one"
    print_header(title, "method and evidence", "asia", "munin")
    max_cold_time = 0
    for method in ("auto", "ancestral", "importance", "gibbs"):
        cells = []
        for name in ("asia", "munin"):
            command = [sys.executable, "-m", "pgmdsl", "query", networks.find_network_path(name)]
            command += ["--method", method] + ["--samples", "100000"] * (method != "auto")
            if method != "ancestral":
                evidence = networks.load_network(name).evidence.items()
                command += [f"--evidence={variable}={state}" for variable, state in evidence]
            cold_time, warm_time = map(
                min, zip(*(_time_cold_and_warm(command) for _ in range(3)), strict=True)
            )
            max_cold_time = max(max_cold_time, cold_time)
            cells.append(f"{cold_time:.1f}, {warm_time:.1f}")
        print_row(f"{method}, {'none' if method == 'ancestral' else 'all leaves'}", *cells)
    print()
    print_verdict("10 s", f"{max_cold_time:.1f} s", max_cold_time <= 10)


def _time_cold_and_warm(command):
    with tempfile.TemporaryDirectory() as cache_directory:

        def run_command():
            environment = os.environ | {"PGMDSL_CACHE_DIR": cache_directory}
            process = subprocess.run(command, env=environment, capture_output=True, check=False)
            # status 3: 100,000 draws may not reach the tolerance
            if process.returncode not in (0, 3):
                raise RuntimeError(process.stderr.decode())

        return sampler_timing.measure_seconds(
            run_command, repeat_count=1
        ), sampler_timing.measure_seconds(run_command, repeat_count=1)


SECTIONS = {
    "hard": benchmark_hard_models,
    "ancestral": benchmark_ancestral,
    "gibbs": benchmark_gibbs,
    "threads": benchmark_threads,
    "first-run": benchmark_first_run,
    "start-up": lambda _: corner_cases.benchmark_start_up(),
    "corners": lambda _: corner_cases.benchmark_corners(),
    "spins": lambda _: structured_models.benchmark_spins(),
    "rbms": lambda _: structured_models.benchmark_rbms(),
    "scale": lambda _: structured_models.benchmark_scale(),
    "lattices": lambda _: structured_models.benchmark_lattices(),
    "gaussian-field": lambda _: gaussian_models.benchmark_gaussian_mrf(),
    "gaussian-draws": lambda _: gaussian_models.benchmark_forward_draws(),
    "gaussian-gibbs": lambda _: gaussian_models.benchmark_gibbs(),
    "loading": lambda _: benchmark_loading(),
    "predict": case_tables.benchmark_predict,
    "fit": case_tables.benchmark_fit,
    "em": case_tables.benchmark_em,
    "writing": lambda _: case_tables.benchmark_writing(),
    "mala": lambda _: mala_throughput.benchmark_mala(),
    "few-draws": lambda names: call_latency.benchmark_few_draws(
        call_latency.select_networks(names)
    ),
    "queries": rebinding.benchmark_queries,
    "repl": lambda names: call_latency.benchmark_repl(call_latency.select_networks(names)),
    "training": lambda _: rebinding.benchmark_rbm_training(),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--networks", nargs="+", default=networks.HEADLINE)
    parser.add_argument("--held-out", action="store_true", help="use networks not used for tuning")
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {unknown_sections.pop()}")
    corpus_free_sections = {
        "spins",
        "rbms",
        "scale",
        "lattices",
        "gaussian-field",
        "mala",
        "training",
        "corners",
    }
    if set(arguments.sections or SECTIONS) - corpus_free_sections and not networks.CORPUS.is_dir():
        parser.error(f"no corpus at {networks.CORPUS}; set PGMDSL_CORPUS")
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](networks.HELD_OUT if arguments.held_out else arguments.networks)
