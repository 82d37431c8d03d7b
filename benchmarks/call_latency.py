"""Latency of small repeated calls, and of the REPL."""

import os
import sys
import tempfile
import time
import warnings
from functools import partial
from statistics import median

import networks
import numpy as np
from markdown_report import print_header, print_row, print_verdict
from sampler_timing import measure_seconds, to_pgmpy


def select_networks(names):
    """Return the two networks that have latency targets, unless `names` overrides the default."""
    return ["alarm", "hepar2"] if names is networks.HEADLINE else names


def _measure_microseconds(call, arguments, repeat_count=5):
    call(arguments[0])
    return (
        measure_seconds(lambda: [call(x) for x in arguments], repeat_count) / len(arguments) * 1e6
    )


def sample_evidence(network, observed_ids, case_count):
    """Return evidence on `observed_ids` from forward draws: keyed by id, and keyed by name."""
    model, draws = network.model, network.model.sample(case_count, seed=0)
    codes = [
        {v: int(draws.codes(model.variables[v])[i]) for v in observed_ids}
        for i in range(case_count)
    ]
    names = model.variables
    return codes, [{names[v]: model.states(names[v])[k] for v, k in x.items()} for x in codes]


def benchmark_few_draws(names):
    with warnings.catch_warnings(action="ignore"):
        from pgmpy.factors.discrete import State
        from pgmpy.sampling import BayesianModelSampling

    title = "Microseconds for ten draws of every variable, with a new seed and new evidence values"
    print_header(title, "network", "observed leaves", "pgmdsl", "with no seed", "pgmpy")
    times, ratios = [], []
    for name, leaf_count in ((name, leaf_count) for name in names for leaf_count in (0, 5)):
        network = networks.load_network(name)
        codes, labels = sample_evidence(network, network.leaves[:leaf_count], 1000)
        sampler = network.model.compile(threads=1)
        peer_sampler = BayesianModelSampling(to_pgmpy(network))

        def sample_pgmpy(i, peer_sampler=peer_sampler, codes=codes):
            evidence = [State(f"X{v}", k) for v, k in codes[i].items()]
            draw = (
                partial(peer_sampler.likelihood_weighted_sample, evidence)
                if evidence
                else peer_sampler.forward_sample
            )
            return draw(size=10, seed=i, show_progress=False, n_jobs=1)

        def sample_pgmdsl(i, use_seed=True, sampler=sampler, labels=labels):
            return sampler.sample(10, evidence=labels[i], seed=i if use_seed else None)

        times.append(_measure_microseconds(sample_pgmdsl, range(1000)))
        unseeded_time = _measure_microseconds(partial(sample_pgmdsl, use_seed=False), range(1000))
        ratios.append((peer_time := _measure_microseconds(sample_pgmpy, range(3), 3)) / times[-1])
        print_row(
            name,
            leaf_count,
            f"{times[-1]:.0f}",
            f"{unseeded_time:.0f}",
            f"{peer_time:,.0f} ({ratios[-1]:,.0f}x)",
        )
    print()
    print_verdict("50 microseconds", f"{max(times):.0f} at worst", max(times) <= 50)
    print_verdict("100x pgmpy", f"{min(ratios):,.0f}x at worst", min(ratios) >= 100)


def _time_repl_session(name):
    import pexpect

    network, latencies = networks.load_network(name), []
    command = ["-m", "pgmdsl", "repl", str(networks.find_network_path(name))]
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"PGMDSL_HISTORY": f"{directory}/history"}
        start_time = time.monotonic()
        child = pexpect.spawn(sys.executable, command, env=environment, encoding="utf-8")
        child.delaybeforesend = None
        child.expect("pgm>")
        prompt_latency = time.monotonic() - start_time
        for leaf, state in list(network.evidence.items())[:10]:
            start_time = time.monotonic()
            child.send(f'evidence "{leaf}" = "{state}"\rquery\r')
            child.expect("exact")
            child.expect("pgm>")
            latencies.append(time.monotonic() - start_time)
        child.close()
    return prompt_latency, latencies[0], median(latencies[1:])


def benchmark_repl(names):
    title = "Milliseconds in a pseudo-terminal; an answer observes one more leaf, and prints all"
    print_header(title, "network", "first prompt", "first answer", "later answers")
    max_latency = 0
    for name in names:
        latencies = np.min([_time_repl_session(name) for _ in range(3)], axis=0) * 1000
        print_row(name, *(f"{x:.0f}" for x in latencies))
        max_latency = max(max_latency, latencies[-1])
    print()
    print_verdict("100 ms", f"{max_latency:.0f} ms at worst", max_latency <= 100)
