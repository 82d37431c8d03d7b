"""Accuracy and error calibration on hard models, and the speed of elimination."""

import json
import time
from collections import Counter
from dataclasses import dataclass
from statistics import geometric_mean

import generated_models
import networks
import numpy as np
import sampler_timing
from markdown_report import print_header, print_row
from networks import copy_without_plans
from process_timing import measure_process
from reference_answers import CORPUS, read_reference_cases, read_uai_case

import pgmdsl

SEEDS = range(3)
LARGEST_NETWORKS = ["hailfinder", "hepar2", "pathfinder", "andes", "pigs", "munin"]
_REFERENCE_TOLERANCE = 1e-6


@dataclass
class QueryMeasurement:
    name: str
    method: str
    converged: bool
    seconds: float
    errors: np.ndarray  # absolute error for every state of every variable
    stderr: np.ndarray

    @property
    def max_error(self):
        return self.errors.max(initial=0)


def _measure_query(name, model, marginals, **options):
    start_time = time.perf_counter()
    try:
        answer = copy_without_plans(model).query(**options)
    except pgmdsl.NotConverged as error:
        answer = error.result
    seconds = time.perf_counter() - start_time
    cells = [(v, state, p) for v in marginals for state, p in marginals[v].items()]
    if answer is None:
        return QueryMeasurement(
            name, "none", False, seconds, np.ones(len(cells)), np.zeros(len(cells))
        )
    errors = np.array([abs(answer[v][state] - p) for v, state, p in cells])
    stderr = np.array([answer.stderr[v][state] for v, state, _ in cells])
    return QueryMeasurement(name, answer.method, answer.converged, seconds, errors, stderr)


def _measure_bif_networks():
    results = []
    for path in sorted(CORPUS.glob("bif/*.bif*")):
        model = pgmdsl.load(path)
        for case in read_reference_cases(path).values():
            for seed in SEEDS:
                options = {"evidence": case["evidence"], "seed": seed}
                results.append(_measure_query(path.name, model, case["marginals"], **options))
    return results


def _iter_uai_problems():
    for path in sorted([*CORPUS.glob("uai/*.uai"), *CORPUS.glob("uai/*.uai.gz")]):
        model, case = pgmdsl.load(path), read_uai_case(path)
        yield path.name.split(".")[0], [(model, case["marginals"], case["evidence"])] * len(SEEDS)


def _iter_generated_problems():
    for family in generated_models.FAMILIES:
        models = [generated_models.generate_model(family, seed) for seed in SEEDS]
        yield family, [(model, model.query(method="exact", time=600), {}) for model in models]


def _measure_memory_limits(title, problems, limits):
    """Print a table, and return the measurements for each memory limit in `limits`."""
    columns = (f"memory {limit or 'by default'}" for limit in limits)
    print_header(
        f"{title}: method, and the worst error and seconds of {len(SEEDS)} runs", "model", *columns
    )
    results = {limit: [] for limit in limits}
    for name, instances in problems:
        cells = []
        for limit in limits:
            runs = [
                _measure_query(
                    name, model, marginals, evidence=evidence, memory=limit, time=20, seed=seed
                )
                for seed, (model, marginals, evidence) in enumerate(instances)
            ]
            results[limit] += runs
            methods = "/".join(dict.fromkeys(run.method for run in runs))
            error, seconds = max(run.max_error for run in runs), max(run.seconds for run in runs)
            warning = "" if all(run.converged for run in runs) else ", not converged"
            cells.append(f"{methods} {error:.4f}, {seconds:.1f} s{warning}")
        print_row(name, *cells)
    return results


def _count_accurate_models(results):
    """Return the number of models with error at most 0.01 in every run, and a description."""
    names = {result.name for result in results}
    accurate_count = len(names - {result.name for result in results if result.max_error > 0.01})
    exact_count = len(names - {result.name for result in results if result.method != "exact"})
    return accurate_count, f"{accurate_count} of {len(names)} ({exact_count} exact)"


def _measure_exact_speed():
    """Return speedups over pyAgrum, and the maximum ratio of posterior to prior sampling time."""
    title = "All exact marginals, and exact posterior draws per variable drawn"
    print_header(
        title, "network", "evidence", "pgmdsl, ms", "pyAgrum, ms", "draws, times the prior's"
    )
    ratios, max_slowdown = [], 0
    for name in [*LARGEST_NETWORKS, "link"]:
        network = networks.load_network(name)
        prior_time = sampler_timing.time_pgmdsl_ancestral(network)
        for case in ("typical", "rare"):
            evidence = read_reference_cases(networks.find_network_path(name))[case]["evidence"]
            pgmdsl_time = sampler_timing.time_pgmdsl_marginals(network, evidence)
            peer_time = (
                None if name == "link" else sampler_timing.time_pyagrum_marginals(network, evidence)
            )
            ratios += [peer_time / pgmdsl_time] if peer_time else []
            slowdown = (
                sampler_timing.time_pgmdsl_ancestral(network, evidence=evidence, method="exact")
                / prior_time
            )
            max_slowdown = max(max_slowdown, slowdown)
            peer_cell = (
                f"{1e3 * peer_time:,.1f} ({peer_time / pgmdsl_time:.1f}x)"
                if peer_time
                else "not run"
            )
            print_row(name, case, f"{1e3 * pgmdsl_time:,.1f}", peer_cell, f"{slowdown:.1f}")
    return ratios, max_slowdown


def _measure_link_memory():
    """Return the process's peak memory in bytes for `link`, with every leaf observed."""
    script = """
import json, sys, pgmdsl
pgmdsl.load(sys.argv[1]).query(evidence=json.loads(sys.argv[2]), method="exact", threads=1)
"""
    path = networks.find_network_path("link")
    return (
        1e6
        * measure_process(script, path, json.dumps(read_reference_cases(path)["rare"]["evidence"]))[
            1
        ]
    )


def benchmark_hard_models(_):
    pgmdsl.parse("var A {0, 1}").compile()  # excludes compilation from the timings
    bif_results = _measure_bif_networks()
    uai_results = _measure_memory_limits("UAI 2014", _iter_uai_problems(), [None, "16MB", "1MB"])
    generated_results = _measure_memory_limits(
        "Generated", _iter_generated_problems(), ["16MB", "1MB"]
    )
    ratios, max_slowdown = _measure_exact_speed()
    peak = _measure_link_memory()

    print_header("Accuracy and speed targets", "work", "target", "result", "")
    passes = [
        o.max_error <= (1e-6 if o.method == "exact" else 0.005) and o.converged for o in bif_results
    ]
    methods = ", ".join(f"{n} {m}" for m, n in Counter(o.method for o in bif_results).items())
    result = (
        f"{sum(passes)} of {len(bif_results)} runs ({methods}), worst "
        f"{max(o.max_error for o in bif_results):.0e}"
    )
    _print_summary_row("bif, every case", "all right", result, all(passes))
    for label, results, target in [
        ("uai, `--time 20`", uai_results[None], 16),
        ("uai, `--memory 16MB`", uai_results["16MB"], 14),
        ("uai, `--memory 1MB`", uai_results["1MB"], None),
        ("generated, `--memory 16MB`", generated_results["16MB"], 14),
        ("generated, `--memory 1MB`", generated_results["1MB"], None),
    ]:
        accurate_count, description = _count_accurate_models(results)
        _print_summary_row(
            label,
            target and f"{target} within 0.01",
            description,
            target and accurate_count >= target,
        )

    all_results = [
        o
        for group in (bif_results, *uai_results.values(), *generated_results.values())
        for o in group
    ]
    max_error = max(o.max_error for o in all_results if o.converged)
    _print_summary_row(
        "worst error called converged", "at most 0.02", f"{max_error:.4f}", max_error <= 0.02
    )
    for subset_name, subset in [
        ("sampled", [o for o in all_results if o.method != "exact"]),
        ("sampled and converged", [o for o in all_results if o.method != "exact" and o.converged]),
    ]:
        is_covered = np.concatenate(
            [o.errors <= 1.96 * o.stderr + _REFERENCE_TOLERANCE for o in subset]
        )
        result = f"{is_covered.mean():.1%} in {len(subset)} runs"
        _print_summary_row(
            f"95% intervals that cover, {subset_name}", "93%", result, is_covered.mean() >= 0.93
        )
    if ratios:
        result = f"{geometric_mean(ratios):.1f}x, at worst {min(ratios):.1f}x"
        _print_summary_row("exact marginals, over pyAgrum", "3x", result, min(ratios) >= 3)
    else:
        _print_summary_row("exact marginals, over pyAgrum", "3x", "pyAgrum is missing", None)
    _print_summary_row(
        "link, exact, whole process", "under 2 GB", f"{peak / 1e9:.2f} GB", peak < 2e9
    )
    _print_summary_row(
        "exact posterior draws",
        "within 5x of the prior",
        f"at worst {max_slowdown:.1f}x",
        max_slowdown <= 5,
    )


def _print_summary_row(label, target, result, is_met):
    print_row(
        label, target or "none", result, "" if is_met is None else "met" if is_met else "MISSED"
    )
