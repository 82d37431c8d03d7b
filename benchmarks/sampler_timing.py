"""Single-thread timers, in nanoseconds per variable drawn. They return None if the peer is not
installed.
"""

import importlib.util
import logging
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from networks import copy_without_plans, to_bif

CHAIN_COUNT = 256


def measure_seconds(call, repeat_count=3):
    """Return the minimum time over `repeat_count` runs, since noise only adds time."""
    times = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_time)
    return min(times)


def estimate_ess(draws):
    """Estimate the effective sample size of `draws[step, chain]`.

    Autocorrelations are summed up to the first pair with a negative sum. Both libraries in a
    comparison use this estimator instead of their built-in diagnostics.
    """
    step_count = len(draws)
    spectra = np.abs(np.fft.rfft(draws - draws.mean(), 2 * step_count, axis=0)) ** 2
    covariances = np.fft.irfft(spectra.mean(axis=1))[: step_count - step_count % 2]
    pair_sums = np.append(covariances.reshape(-1, 2).sum(axis=1) / covariances[0], -1)
    return draws.size / max(2 * pair_sums[: (pair_sums < 0).argmax()].sum() - 1, 1)


def _choose_draw_count(network, cell_count):
    n = max(1, cell_count // len(network.tables))
    return n, 1e9 / (n * len(network.tables))


def time_pgmdsl_ancestral(network, **options):
    """Time sampling. The minimum excludes planning, which only the first run does."""
    n, scale = _choose_draw_count(network, 10**8)
    scale /= 1 - len(options.get("evidence", ())) / len(network.tables)
    return (
        measure_seconds(
            lambda: network.model.sample(n, seed=0, threads=1, **options), repeat_count=7
        )
        * scale
    )


def time_pgmdsl_marginals(network, evidence):
    """Return seconds for all exact marginals. Each run copies the model, so planning is
    included.
    """
    options = {"evidence": evidence, "method": "exact", "threads": 1}
    return measure_seconds(
        lambda: dict(copy_without_plans(network.model).query(**options)), repeat_count=7
    )


def time_pgmdsl_gibbs(network):
    """Time single-site Gibbs with every sweep recorded, including initialisation and
    diagnostics.
    """
    sweep_count = 5 * 10**8 // (CHAIN_COUNT * len(network.tables))
    options = {"evidence": network.evidence, "chains": CHAIN_COUNT, "warmup": 0, "threads": 1}
    sampler = network.model.compile(method="gibbs", block=1, **options)
    elapsed = measure_seconds(lambda: sampler.sample(sweep_count * CHAIN_COUNT, seed=0))
    return elapsed * 1e9 / (sweep_count * CHAIN_COUNT * network.unobserved_count)


def run_program(command, files, output_name=None):
    """Return the completed process and its elapsed seconds. If `output_name` is given, that file's
    content replaces `stdout`.
    """
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            (Path(directory) / name).write_text(text)
        start_time = time.perf_counter()
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, check=False
        )
        elapsed = time.perf_counter() - start_time
        if output_name:
            process.stdout = (Path(directory) / output_name).read_text()
        return process, elapsed


def time_bnlearn_ancestral(network):
    if not shutil.which("Rscript"):
        return None
    n, scale = _choose_draw_count(network, 2 * 10**7)
    script = f"""
        if (!require(bnlearn, quietly = TRUE)) quit(status = 9)
        net <- read.bif("net.bif")
        cat(min(replicate(3, system.time(rbn(net, {n}))[["elapsed"]])))
    """
    files = {"net.bif": to_bif(network.parents, network.tables), "time.R": script}
    process, _ = run_program(["Rscript", "time.R"], files)
    if process.returncode == 9:
        return None
    process.check_returncode()
    return float(process.stdout) * scale


def time_jags_gibbs(network):
    """Time JAGS. Subtracting a one-sweep run excludes its compilation."""
    if not shutil.which("jags"):
        return None
    model, data, initial_values = [], [], []
    for v, (parents, table) in enumerate(zip(network.parents, network.tables, strict=True)):
        row = "".join(f"X{p}, " for p in parents)
        model.append(f"X{v} ~ dcat(p{v}[{row}1:{table.shape[-1]}])")
        values = ", ".join(map(repr, table.ravel(order="F").tolist()))
        shape = ", ".join(f"{k}L" for k in table.shape)
        data.append(f"p{v} <- structure(c({values}), .Dim = c({shape}))")
        (data if v in network.leaves else initial_values).append(
            f"X{v} <- {network.joint_state[v] + 1}"
        )
    files = {"model": "\n".join(["model {", *model, "}"]), "data": "\n".join([*data, ""])}
    files["starts"] = "\n".join([*initial_values, ""])

    def time_sweeps(sweep_count):
        script = 'model in "model"\ndata in "data"\ncompile\nparameters in "starts"\ninitialize\n'
        process, elapsed = run_program(
            ["jags", "run"], files | {"run": f"{script}update {sweep_count}\nexit\n"}
        )
        if process.returncode or process.stderr:
            raise RuntimeError(f"JAGS failed: {process.stderr}")
        return elapsed

    sweep_count = 3 * 10**6 // network.unobserved_count
    elapsed = min(time_sweeps(sweep_count + 1) for _ in range(2)) - min(
        time_sweeps(1) for _ in range(2)
    )
    return elapsed * 1e9 / (sweep_count * network.unobserved_count)


def to_pyagrum(network):
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    net = pyagrum.BayesNet()
    for v, table in enumerate(network.tables):
        net.add(pyagrum.LabelizedVariable(f"X{v}", "", table.shape[-1]))
    for v, (parents, table) in enumerate(zip(network.parents, network.tables, strict=True)):
        for parent in reversed(parents):  # its first parent varies fastest
            net.addArc(f"X{parent}", f"X{v}")
        net.cpt(f"X{v}").fillWith(table.ravel().tolist())
    return pyagrum, net


def time_pyagrum_marginals(network, evidence):
    """Return seconds for all exact marginals."""
    if not importlib.util.find_spec("pyagrum"):
        return None
    (pyagrum, net), model = to_pyagrum(network), network.model
    evidence_by_id = {
        model.variables.index(v): model.states(v).index(k) for v, k in evidence.items()
    }

    def infer_marginals():
        engine = pyagrum.LazyPropagation(net)
        engine.setNumberOfThreads(1)
        engine.setEvidence(evidence_by_id)
        engine.makeInference()
        return [engine.posterior(v) for v in range(len(network.tables)) if v not in evidence_by_id]

    return measure_seconds(infer_marginals, repeat_count=7)


def time_pyagrum_ancestral(network):
    if not importlib.util.find_spec("pyagrum"):
        return None
    pyagrum, net = to_pyagrum(network)
    n, scale = _choose_draw_count(network, 2 * 10**6)
    return (
        measure_seconds(lambda: pyagrum.BNDatabaseGenerator(net).drawSamples(n), repeat_count=2)
        * scale
    )


def to_pgmpy(network):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    net = DiscreteBayesianNetwork()
    net.add_nodes_from(f"X{v}" for v in range(len(network.tables)))
    for v, (parents, table) in enumerate(zip(network.parents, network.tables, strict=True)):
        names, state_count = [f"X{p}" for p in parents], table.shape[-1]
        net.add_edges_from((name, f"X{v}") for name in names)
        columns = np.reshape(table, (-1, state_count)).T
        net.add_cpds(TabularCPD(f"X{v}", state_count, columns, names, list(table.shape[:-1])))
    return net


def time_pgmpy_ancestral(network):
    if not importlib.util.find_spec("pgmpy"):
        return None
    with warnings.catch_warnings(action="ignore"):
        from pgmpy.sampling import BayesianModelSampling

        sampler = BayesianModelSampling(to_pgmpy(network))
        n, scale = _choose_draw_count(network, 5 * 10**6)
        return (
            measure_seconds(lambda: sampler.forward_sample(n, show_progress=False), repeat_count=1)
            * scale
        )
