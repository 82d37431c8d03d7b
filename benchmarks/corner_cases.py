"""Process-level benchmarks: start-up time, and models of unusual shapes at two sizes."""

import tempfile
from pathlib import Path

import numpy as np
from markdown_report import print_header, print_row, print_verdict
from networks import find_network_path
from process_timing import measure_process, time_process

import pgmdsl

PGM = ["-m", "pgmdsl"]
_BASELINE = (
    "import numba\n\n@numba.njit(cache=True)\ndef successor(x):\n    return x + 1\n\nsuccessor(1)\n"
)
_ROUND_COUNT = 9
_MAX_GROWTH = 15  # cost ratio for ten times the size, after subtracting a minimal model's cost


def _measure_pgm(*arguments, stdin_text=""):
    return measure_process("import pgmdsl.__main__", *arguments, stdin_text=stdin_text)


def benchmark_start_up():
    with tempfile.TemporaryDirectory() as directory:
        script, pgm_path = Path(directory) / "baseline.py", Path(directory) / "pathfinder.pgm"
        script.write_text(_BASELINE)
        pgmdsl.load(find_network_path("pathfinder")).save(pgm_path)
        commands = {"the script": ([script], 1), "--help": ([*PGM, "--help"], 1)}
        for path in (find_network_path("hepar2"), find_network_path("pathfinder"), pgm_path):
            for subcommand, target in (("check", 1), ("query", 2), ("sample", 2)):
                commands[f"{subcommand} {path.name}"] = [*PGM, subcommand, path], target
        rounds = [
            [time_process(*command)[0] for command, _ in commands.values()]
            for _ in range(_ROUND_COUNT)
        ]
    min_times = np.min(rounds, axis=0)
    print_header(
        "Start-up, beside a script that calls one cached function", "process", "seconds", "ratio"
    )
    for name, elapsed in zip(commands, min_times, strict=True):
        print_row(name, f"{elapsed:.2f}", f"{elapsed / min_times[0]:.2f}")
    print()
    max_ratio = (min_times / min_times[0] / [target for _, target in commands.values()])[1:].max()
    print_verdict(
        "1x for --help and check, 2x for the rest",
        f"{max_ratio:.0%} of it at worst",
        max_ratio <= 1,
    )


def _format_random_table(rng, row_count, state_count):
    return " ".join(f"{p:.6f}" for p in rng.dirichlet(np.full(state_count, 2), row_count).ravel())


def _generate_network(node_count, get_parents, state_range=(2, 2), evidence_interval=10):
    rng = np.random.default_rng(0)
    sizes = rng.integers(state_range[0], state_range[1] + 1, node_count)
    for v in range(node_count):
        parents = [p for p in get_parents(v) if p >= 0]
        condition = " | " * bool(parents) + ", ".join(f"X{p}" for p in parents)
        yield (
            f"node X{v}{condition} : table "
            f"{_format_random_table(rng, sizes[parents].prod(), sizes[v])}"
        )
        if v % evidence_interval == evidence_interval - 1:
            yield f"evidence X{v} = 0"


def _generate_large_cpt(row_count):
    parent_count = round(np.log2(row_count))
    return _generate_network(
        parent_count + 1,
        lambda v: range(v) if v == parent_count else (),
        evidence_interval=parent_count + 1,
    )


def _generate_gaussian_chain(node_count):
    yield "node X0 : normal(mean = 0, sd = 1)"
    for v in range(1, node_count):
        yield f"node X{v} | X{v - 1} : normal(mean = {0.5 + v % 7 / 20:g} * X{v - 1} + 1, sd = 1)"
        if v % 10 == 9:
            yield f"evidence X{v} = 3"


# name -> (generator of the model's lines, the larger size)
SHAPES = {
    "chain": (lambda n: _generate_network(n, lambda v: [v - 1]), 100_000),
    "pieces of four": (
        lambda n: _generate_network(n, lambda v: range(v - v % 4, v), evidence_interval=4),
        100_000,
    ),
    "star": (lambda n: _generate_network(n, lambda v: [0] * bool(v), evidence_interval=2), 100_000),
    "2 to 5 states": (
        lambda n: _generate_network(n, lambda v: [v - 4, v - 2, v - 1], (2, 5)),
        20_000,
    ),
    "250 to 300 states": (lambda n: _generate_network(n, lambda v: [v - 1], (250, 300), 2), 40),
    "rows of one table": (_generate_large_cpt, 2**20),
    "Gaussian chain": (_generate_gaussian_chain, 100_000),
}
_GIBBS_OPTIONS = ["--block", "1", "--warmup", "20", "--chains"]
_WORKLOADS = {
    "check": lambda path: _measure_pgm("check", path),
    "query": lambda path: _measure_pgm("query", path),
    "repl": lambda path: _measure_pgm(
        "repl", path, stdin_text="query X0\nevidence X0 = 1\nquery X2\n"
    ),
    "100 draws": lambda path: _measure_pgm("sample", path, "-n", "100"),
    "1 chain": lambda path: _measure_pgm("sample", path, "X0", *_GIBBS_OPTIONS, "1"),
    "2,048 chains": lambda path: _measure_pgm(
        "sample", path, "X0", "-n", "2048", *_GIBBS_OPTIONS, "2048"
    ),
}


def benchmark_corners():
    print_header("Seconds and megabytes of whole commands", "model", "size", *_WORKLOADS)
    growths = {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.pgm"
        for name, (generate_lines, size) in SHAPES.items():
            measurements = []
            for n in (4, 4, size // 10, size):  # the first run compiles
                path.write_text("\n".join(generate_lines(n)))
                measurements.append(np.array([workload(path) for workload in _WORKLOADS.values()]))
            _, baseline_costs, small_costs, large_costs = measurements
            for n, costs in ((size // 10, small_costs), (size, large_costs)):
                print_row(
                    name, f"{n:,}", *(f"{elapsed:.1f}, {peak:,.0f}" for elapsed, peak in costs)
                )
            # Differences below 0.5 s or 50 MB are measurement noise.
            growths[name] = (
                (large_costs - baseline_costs) / np.maximum(small_costs - baseline_costs, (0.5, 50))
            ).max()
    print()
    worst_shape = max(growths, key=growths.get)
    growth_text = f"{growths[worst_shape]:.1f}x at worst ({worst_shape})"
    print_verdict(
        f"{_MAX_GROWTH}x for 10x the size", growth_text, growths[worst_shape] <= _MAX_GROWTH
    )
