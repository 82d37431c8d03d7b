"""Tables of cases: scoring rows, fitting, and writing draws. Every library uses one thread."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import networks
import numpy as np
import pandas as pd
from markdown_report import print_header, print_row, print_verdict
from networks import copy_without_plans
from reference_answers import CORPUS
from sampler_timing import measure_seconds, to_pgmpy, to_pyagrum

import pgmdsl

warnings.simplefilter("ignore", pgmdsl.ModelNote)  # pathfinder has a state called NA

_PEER_SECONDS = 1.0  # time budget of pyAgrum's row loop; its total time is extrapolated
_EM_ROW_COUNTS = 200, 2000  # pyAgrum takes milliseconds per row


def _sample_codes(network, row_count, missing_fraction):
    """Return codes indexed [row, variable], with -1 for a missing value."""
    draws = network.model.sample(row_count, seed=0)
    codes = np.stack([draws.codes(name) for name in network.model.variables], axis=1, dtype="i1")
    codes[np.random.default_rng(0).random(codes.shape, np.float32) < missing_fraction] = -1
    return codes


def _make_frame(codes, names, states, dtype="category"):
    columns = map(pd.Categorical.from_codes, codes.T, map(list, states))
    return pd.DataFrame(dict(zip(names, columns, strict=True))).astype(dtype)


def _make_pgmdsl_frame(network, codes, dtype="category"):
    names = network.model.variables
    return _make_frame(codes, names, map(network.model.states, names), dtype)


def _make_peer_frame(network, codes):
    states = (map(str, range(table.shape[-1])) for table in network.tables)
    return _make_frame(codes, [f"X{v}" for v in range(len(network.tables))], states)


def _time_pyagrum_rows(network, codes, target):
    """Return seconds per row, and the posteriors computed within `_PEER_SECONDS`. Preparing the
    evidence is not timed.
    """
    pyagrum, net = to_pyagrum(network)
    engine = pyagrum.LazyPropagation(net)
    engine.setNumberOfThreads(1)
    engine.setTargets({target})
    rows = [
        {v: k for v, k in enumerate(row_codes) if k >= 0 and v != target}
        for row_codes in codes.tolist()
    ]
    posteriors, elapsed = [], 0

    def infer_posterior(evidence):
        engine.setEvidence(evidence)
        engine.makeInference()
        posteriors.append(engine.posterior(target).toarray())

    while elapsed < _PEER_SECONDS and len(posteriors) < len(rows):
        elapsed += measure_seconds(partial(infer_posterior, rows[len(posteriors)]), repeat_count=1)
    return elapsed / len(posteriors), np.array(posteriors)


def _predict_unplanned(network, frame, target_name):
    return copy_without_plans(network.model).predict(frame, target_name, threads=1)


def benchmark_predict(names):
    sizes = {"1,000 rows": 1000, "100,000 rows": 100_000}
    print_header("Scoring, microseconds a row; labels as strings", "network", "pyAgrum", *sizes)
    min_speedup = np.inf
    for name in names:
        network = networks.load_network(name)
        target = int(
            np.bincount([v for parent_ids in network.parents for v in parent_ids]).argmax()
        )
        target_name, codes = network.model.variables[target], _sample_codes(network, 100_000, 0.2)
        peer_time, expected = _time_pyagrum_rows(network, codes[:2000], target)
        cells = []
        for row_count in sizes.values():
            frame = _make_pgmdsl_frame(network, codes[:row_count], "str").drop(columns=target_name)
            row_time = (
                measure_seconds(partial(_predict_unplanned, network, frame, target_name))
                / row_count
            )
            cells.append(f"{row_time * 1e6:,.1f} ({peer_time / row_time:,.0f}x)")
            min_speedup = min(min_speedup, peer_time / row_time)
        actual = network.model.predict(frame[: len(expected)], target_name)
        np.testing.assert_allclose(actual, expected, atol=1e-9)
        print_row(name, f"{peer_time * 1e6:,.0f}", *cells)
    print()
    print_verdict("30x pyAgrum at worst", f"{min_speedup:,.0f}x", min_speedup >= 30)


def _make_pyagrum_learner(network, frame, directory):
    """Return a function that fits from a CSV file, whose writing is not timed. pyAgrum would itself
    convert `frame` to a file.
    """
    (pyagrum, net), path = to_pyagrum(network), str(Path(directory) / "cases.csv")
    frame.to_csv(path, index=False, na_rep="?")

    def learn_parameters(iterations=0):
        learner = pyagrum.BNLearner(path, net, ["?"])
        learner.setNumberOfThreads(1)
        learner.useSmoothingPrior(1)
        if iterations:
            learner.useEM(1e-300, 0)
            learner.EMsetMaxIter(iterations)
        learner.learnParameters(net, False)
        return learner.EMnbrIterations() if iterations else 0

    return learn_parameters


def benchmark_fit(names):
    title = "Fitting complete rows, seconds; a categorical frame, and for pyAgrum a CSV file"
    print_header(title, "network", "rows", "pgmdsl", "from the CSV file", "pgmpy", "pyAgrum")
    min_speedup = min_file_speedup = np.inf
    for name in names:
        network = networks.load_network(name)
        if len(network.tables) > 250:
            continue  # pyAgrum would need tens of gigabytes
        for row_count in (10_000, 10**6):
            codes = _sample_codes(network, row_count, 0)
            frame, peer_frame = _make_pgmdsl_frame(network, codes), _make_peer_frame(network, codes)
            frame_time = measure_seconds(partial(network.model.fit, frame, threads=1))
            with (
                tempfile.TemporaryDirectory() as directory,
                warnings.catch_warnings(action="ignore"),
            ):
                network.model.sample(row_count, seed=0).save(path := Path(directory) / "ours.csv")
                file_time = measure_seconds(
                    partial(network.model.fit, path, threads=1), repeat_count=2
                )
                peer_times = [
                    measure_seconds(partial(to_pgmpy(network).fit, peer_frame), repeat_count=2),
                    measure_seconds(
                        _make_pyagrum_learner(network, peer_frame, directory), repeat_count=1
                    ),
                ]
            ratios = peer_times[0] / frame_time, peer_times[1] / file_time
            cells = (
                f"{t:.2f} ({ratio:,.1f}x)" for t, ratio in zip(peer_times, ratios, strict=True)
            )
            print_row(name, f"{row_count:,}", f"{frame_time:.3f}", f"{file_time:.3f}", *cells)
        min_speedup = min(min_speedup, min(peer_times) / frame_time)
        min_file_speedup = min(min_file_speedup, ratios[1])
    print()
    print_verdict(
        "3x the faster peer on a frame of a million rows", f"{min_speedup:,.1f}x", min_speedup >= 3
    )
    print_verdict(
        "3x pyAgrum on a file of a million rows", f"{min_file_speedup:,.1f}x", min_file_speedup >= 3
    )


def _time_iteration(run_em, low_count, high_count):
    """Return seconds per iteration. `run_em` takes an iteration limit and returns the count that it
    ran.
    """
    iteration_counts = []
    times = [
        measure_seconds(lambda n=n: iteration_counts.append(run_em(n)), repeat_count=1)
        for n in (low_count, high_count)
    ]
    return (times[1] - times[0]) / (iteration_counts[1] - iteration_counts[0])


def _run_pgmpy_em(network, frame, latent_ids, iterations):
    from pgmpy.parameter_estimator import DiscreteEM

    net, sizes = to_pgmpy(network), {f"X{v}": network.tables[v].shape[-1] for v in latent_ids}
    net.latents = set(sizes)
    estimator = DiscreteEM(
        latent_card=sizes, max_iter=iterations, atol=0, seed=0, show_progress=False
    )
    net.fit(frame.drop(columns=list(sizes)), estimator)
    return iterations


def benchmark_em(names):
    columns = "network", "rows", "unknown", "pgmdsl", "pyAgrum", "pgmpy"
    print_header("EM, milliseconds an iteration; pgmpy takes no empty cells", *columns)
    min_speedup = np.inf
    for name in names:
        network = networks.load_network(name)
        if len(network.tables) > 100:
            continue  # the peers would take hours
        high_degree_ids = np.argsort(
            -np.bincount([v for parent_ids in network.parents for v in parent_ids])
        )[:2].tolist()
        for row_count, latent_ids in [
            *((row_count, []) for row_count in _EM_ROW_COUNTS),
            (_EM_ROW_COUNTS[0], high_degree_ids),
        ]:
            codes = _sample_codes(network, row_count, 0 if latent_ids else 0.2)
            codes[:, latent_ids] = -1
            frame, peer_frame = _make_pgmdsl_frame(network, codes), _make_peer_frame(network, codes)

            def run_pgmdsl_em(iterations, model=network.model, frame=frame):
                return model.fit(frame, iterations=iterations, threads=1).report.iterations

            with (
                tempfile.TemporaryDirectory() as directory,
                warnings.catch_warnings(action="ignore"),
            ):
                iteration_time = min(
                    _time_iteration(run_pgmdsl_em, run_pgmdsl_em(1), 201) for _ in range(2)
                )
                peer_times = [
                    _time_iteration(_make_pyagrum_learner(network, peer_frame, directory), 1, 3)
                ]
                if latent_ids:
                    peer_times.append(
                        _time_iteration(
                            partial(_run_pgmpy_em, network, peer_frame, latent_ids), 1, 3
                        )
                    )
            cells = [f"{t * 1e3:,.0f} ({t / iteration_time:,.0f}x)" for t in peer_times] + [""] * (
                2 - len(peer_times)
            )
            missing_label = "2 variables" if latent_ids else "a fifth of the cells"
            print_row(name, f"{row_count:,}", missing_label, f"{iteration_time * 1e3:.2f}", *cells)
            min_speedup = min(min_speedup, min(peer_times) / iteration_time)
    print()
    print_verdict("10x the faster peer at worst", f"{min_speedup:,.0f}x", min_speedup >= 10)


def benchmark_writing():
    import polars as pl

    print_header("Writing draws: our time over polars'", "model", "draws", "CSV", "Parquet")
    spins = "var s[16, 16] {-1, 1}\nenergy -0.1 * sum(s)"
    models = {name: pgmdsl.load(networks.find_network_path(name)) for name in ("alarm", "munin")}
    models |= {
        "256 spins": pgmdsl.parse(spins),
        "ecoli70": pgmdsl.load(CORPUS / "gaussian/ecoli70.json"),
    }
    max_ratio = 0
    for name, model in models.items():
        for cell_count in (10**6, 3 * 10**7):
            draws, ratios = model.sample(cell_count // len(model.variables), seed=0), []
            with tempfile.TemporaryDirectory() as directory:
                draws.save(Path(directory) / "draws.parquet")
                frame = pl.read_parquet(Path(directory) / "draws.parquet").rechunk()
                for suffix, peer_write in (
                    ("csv", frame.write_csv),
                    ("parquet", frame.write_parquet),
                ):
                    pgmdsl_time = measure_seconds(
                        partial(draws.save, Path(directory) / f"ours.{suffix}")
                    )
                    ratios.append(
                        pgmdsl_time
                        / measure_seconds(partial(peer_write, Path(directory) / f"theirs.{suffix}"))
                    )
            print_row(name, f"{len(draws):,}", *(f"{ratio:.2f}" for ratio in ratios))
            max_ratio = max(max_ratio, *ratios)
    print()
    print_verdict("within 1.5x of polars at worst", f"{max_ratio:.2f}x", max_ratio <= 1.5)
