"""Gaussian networks compared with bnlearn and JAGS, and a large sparse Gaussian MRF."""

import json
import resource
import shutil
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
from markdown_report import print_header, print_row, print_verdict
from reference_answers import CORPUS
from sampler_timing import estimate_ess, measure_seconds, run_program

import pgmdsl

NETWORKS = ("ecoli70", "arth150")


def _read_nodes(name):
    """Return each node's parent indices, its intercept and slopes, and its variance."""
    file = json.loads((CORPUS / "gaussian" / f"{name}.json").read_text())
    cpds = (file["cpds"][node] for node in file["nodes"])
    return [
        (
            [file["nodes"].index(parent) for parent in cpd["parents"]],
            [cpd["coefficients"][key][0] for key in ("(Intercept)", *cpd["parents"])],
            cpd["variance"][0],
        )
        for cpd in cpds
    ]


def _time_bnlearn(nodes, n):
    """Return bnlearn's seconds for `n` draws, or None if it is not installed."""
    if not shutil.which("Rscript"):
        return None
    graph, fits = "", []
    for v, (parents, coefficients, variance) in enumerate(nodes):
        names = [f"X{p}" for p in parents]
        graph += f"[X{v}{'|' * bool(names)}{':'.join(names)}]"
        slopes = (
            f'"{key}" = {x}' for key, x in zip(["(Intercept)", *names], coefficients, strict=True)
        )
        fits.append(f"X{v} = list(coef = c({', '.join(slopes)}), sd = {variance**0.5})")
    script = f"""
        if (!require(bnlearn, quietly = TRUE)) quit(status = 9)
        net <- custom.fit(model2network("{graph}"), list({", ".join(fits)}))
        cat(min(replicate(3, system.time(rbn(net, {n}))[["elapsed"]])))
    """
    process, _ = run_program(["Rscript", "time.R"], {"time.R": script})
    if process.returncode == 9:
        return None
    process.check_returncode()
    return float(process.stdout)


def benchmark_forward_draws():
    print_header(
        "Forward draws from Gaussian networks, ns per value",
        "network",
        "draws",
        "pgmdsl",
        "bnlearn",
    )
    ratios = []
    for name in NETWORKS:
        model, nodes = pgmdsl.load(CORPUS / "gaussian" / f"{name}.json"), _read_nodes(name)
        for n in (10_000, 1_000_000):
            scale = 1e9 / n / len(nodes)
            pgmdsl_time = measure_seconds(partial(model.sample, n, seed=0, threads=1), 7)
            peer_time = _time_bnlearn(nodes, n)
            ratios += [peer_time / pgmdsl_time] if peer_time else []
            print_row(
                name,
                f"{n:,}",
                f"{pgmdsl_time * scale:.2f}",
                f"{peer_time * scale:.1f} ({ratios[-1]:.0f}x)" if peer_time else "missing",
            )
    print()
    if ratios:
        print_verdict("10x bnlearn, at worst", f"{min(ratios):.1f}x", min(ratios) >= 10)


def _measure_jags_ess_rate(nodes, evidence, module, sweep_count):
    """Return effective draws per second. Subtracting a one-sweep run excludes compilation."""
    if not shutil.which("jags"):
        return None
    lines = []
    for v, (parents, (intercept, *slopes), variance) in enumerate(nodes):
        mean = "".join(
            f" + ({slope}) * x[{p + 1}]" for p, slope in zip(parents, slopes, strict=True)
        )
        lines.append(f"x[{v + 1}] ~ dnorm({intercept}{mean}, {1 / variance})")
    values = ", ".join(str(evidence.get(v, "NA")) for v in range(len(nodes)))
    files = {"model": "\n".join(["model {", *lines, "}"]), "data": f"x <- c({values})\n"}

    def run_jags(sweep_count, final_commands=""):
        script = f'{module}model in "model"\ndata in "data"\ncompile\ninitialize\n'
        script += f"update 1000\nmonitor x\nupdate {sweep_count}\n{final_commands}exit\n"
        process, elapsed = run_program(
            ["jags", "run"], files | {"run": script}, "CODAchain1.txt" if final_commands else None
        )
        if process.returncode or process.stderr:
            raise RuntimeError(f"JAGS failed: {process.stderr}")
        return process, elapsed

    elapsed = min(run_jags(sweep_count + 1)[1] for _ in range(2)) - min(
        run_jags(1)[1] for _ in range(2)
    )
    draws = np.array(run_jags(sweep_count, "coda *\n")[0].stdout.split()[1::2], float).reshape(
        len(nodes), sweep_count, 1
    )
    return min(estimate_ess(draws[v]) for v in range(len(nodes)) if v not in evidence) / elapsed


def _measure_pgmdsl_ess_rate(model, evidence, n, **options):
    """Return effective draws per second, including warm-up, recording and diagnostics."""
    sample = partial(model.sample, n, evidence=evidence, seed=0, threads=1, **options)
    draws, chain_count = sample(), options.get("chains", 1)
    free_names = (name for name in model.variables if name not in evidence)
    return min(
        estimate_ess(draws[name].reshape(-1, chain_count)) for name in free_names
    ) / measure_seconds(sample)


def benchmark_gibbs():
    title = "Effective draws a second of the slowest variable"
    print_header(
        title,
        "network",
        "evidence",
        "JAGS",
        "with its glm module",
        "pgmdsl Gibbs",
        "`--block 1`",
        "exact draws",
    )
    ratios = []
    for name in NETWORKS:
        model, nodes = pgmdsl.load(CORPUS / "gaussian" / f"{name}.json"), _read_nodes(name)
        cases = json.loads((CORPUS / "gaussian" / f"{name}.answers.json").read_text())["cases"]
        for case in cases[1:]:
            evidence = case["evidence"]
            evidence_by_id = {model.variables.index(v): x for v, x in evidence.items()}
            options = {"method": "gibbs", "chains": 64, "warmup": 1000}
            pgmdsl_rates = [
                _measure_pgmdsl_ess_rate(model, evidence, 64 * 20_000, block=block, **options)
                for block in (None, 1)
            ]
            pgmdsl_rates.append(_measure_pgmdsl_ess_rate(model, evidence, 500_000, method="exact"))
            peer_rates = (
                _measure_jags_ess_rate(nodes, evidence_by_id, "", 100_000),
                _measure_jags_ess_rate(nodes, evidence_by_id, "load glm\n", 20_000),
            )
            if None in peer_rates:
                print_row(
                    name,
                    case["name"],
                    "missing",
                    "missing",
                    *(f"{rate:,.0f}" for rate in pgmdsl_rates),
                )
                continue
            ratios.append(pgmdsl_rates[0] / max(peer_rates))
            cells = (f"{rate:,.0f} ({rate / max(peer_rates):,.0f}x)" for rate in pgmdsl_rates)
            print_row(name, case["name"], *(f"{rate:,.0f}" for rate in peer_rates), *cells)
    print()
    if ratios:
        print_verdict(
            "100x JAGS, at worst",
            f"{min(ratios):,.0f}x; mean {geometric_mean(ratios):,.0f}x",
            min(ratios) >= 100,
        )


GAUSSIAN_MRF = """
const N = 317
var x[N, N] : real
for i in 0..N-1, j in 0..N-1 {
  energy (x[i, j] - x[(i+1) % N, j])^2 + (x[i, j] - x[i, (j+1) % N])^2 + 0.1 * (x[i, j] - i / N)^2
}
"""


def benchmark_gaussian_mrf():
    print_header("A Gaussian field on a 317 x 317 torus, from its text", "work", "seconds")
    pgmdsl.parse(GAUSSIAN_MRF.replace("317", "9")).query(threads=1)
    jobs = {
        "every mean and sd, exactly": lambda model: model.query(threads=1),
        "100 exact draws": lambda model: model.sample(100, threads=1),
        "100 Gibbs sweeps of 64 chains": lambda model: model.sample(
            64, method="gibbs", warmup=100, threads=1
        ),
    }
    for label, job in jobs.items():
        job(pgmdsl.parse(GAUSSIAN_MRF.replace("317", "9")))
        start_time = time.perf_counter()
        job(pgmdsl.parse(GAUSSIAN_MRF))
        print_row(label, f"{time.perf_counter() - start_time:.1f}")
    print(f"\npeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
