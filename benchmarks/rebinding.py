"""Calls that reuse a plan for new values: exact queries with new evidence, and RBM training."""

import math
import time
from statistics import median

import networks
import numpy as np
from call_latency import sample_evidence
from markdown_report import print_header, print_row, print_verdict
from sampler_timing import to_pyagrum

import pgmdsl

RBM = "data W, a, b\nvar v[len(a)], h[len(b)] {0, 1}\nenergy -(v @ W @ h + a @ v + b @ h)"
RBM_SHAPES = [(784, 500), (64, 100), (300, 1000), (1500, 200)]
CHAIN_COUNT, LEARNING_RATE = 100, 0.1

_MAX_CASES, _MIN_CASES, _PEER_SECONDS = 200, 3, 0.3
_MAX_PEER_ENTRIES = 2**28  # in pyAgrum's junction tree; a larger one needs many gigabytes


def _time_calls(call, cases, max_seconds=math.inf):
    """Return the mean seconds and the number of timed calls. The first case is the warm-up."""
    call(cases[0])
    start_time = time.perf_counter()
    for count, case in enumerate(cases[1:], 1):
        call(case)
        if count >= _MIN_CASES and time.perf_counter() - start_time > max_seconds:
            break
    return (time.perf_counter() - start_time) / count, count


def _time_repeated_query(network, pyagrum, net, observed_ids, targets):
    """Return the seconds per query of a compiled sampler, the model, and pyAgrum (or None).

    All get the same sequence of evidence, and read one probability per target.
    """
    model, (codes, labels) = network.model, sample_evidence(network, observed_ids, _MAX_CASES)
    names = [model.variables[v] for v in targets]
    first_states = [(name, model.states(name)[0]) for name in names]
    engine = pyagrum.LazyPropagation(net)
    engine.setNumberOfThreads(1)
    engine.setTargets(set(targets))
    engine.setEvidence(codes[0])

    def query_pyagrum(evidence):
        engine.updateEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(v)[0] for v in targets]

    tree, peer_seconds, count = engine.junctionTree(), None, _MIN_CASES
    sizes = [table.shape[-1] for table in network.tables]
    if sum(math.prod(sizes[v] for v in tree.clique(c)) for c in tree.nodes()) <= _MAX_PEER_ENTRIES:
        peer_seconds, count = _time_calls(query_pyagrum, codes, _PEER_SECONDS)
    seconds = []
    for sampler in (model.compile(observed=list(labels[0])), model):

        def query_pgmdsl(evidence, sampler=sampler):
            answer = sampler.query(*names, evidence=evidence)
            return [answer[name][state] for name, state in first_states]

        # Both sides plan during warm-up. A model does so once it has seen two evidence values.
        query_pgmdsl(next((evidence for evidence in labels if evidence != labels[0]), labels[0]))
        seconds.append(_time_calls(query_pgmdsl, labels[: count + 1])[0])
        if peer_seconds:
            expected = [engine.posterior(v)[0] for v in targets]
            np.testing.assert_allclose(query_pgmdsl(labels[count]), expected, atol=1e-6)
    return *seconds, peer_seconds


def _iter_query_shapes(network):
    """Yield (observed leaves, targets): one root above the evidence, or every other variable."""
    for count in sorted({min(k, len(network.leaves)) for k in (2, 5, len(network.leaves))}):
        observed_ids = network.leaves[:count]
        free_ids = [v for v in range(len(network.tables)) if v not in observed_ids]
        ancestors = set(observed_ids)
        while parents := {p for v in ancestors for p in network.parents[v]} - ancestors:
            ancestors |= parents
        root = min(free_ids, key=lambda v: (v not in ancestors, len(network.parents[v])))
        yield from ((observed_ids, [root]), (observed_ids, free_ids))


def benchmark_queries(names):
    if names is networks.HEADLINE:
        names = sorted(path.name.split(".")[0] for path in networks.CORPUS.glob("bif/*.bif*"))
    title = "Microseconds for an exact query with new evidence values"
    columns = "pyAgrum", "compile(observed=)", "model.query"
    print_header(title, "network", "observed leaves", "targets", *columns)
    ratios = []
    for name in names:
        network = networks.load_network(name)
        peer = to_pyagrum(network)
        for observed_ids, targets in _iter_query_shapes(network):
            *seconds, peer_seconds = _time_repeated_query(network, *peer, observed_ids, targets)
            cells = ["too large", *(f"{x * 1e6:,.0f}" for x in seconds)]
            if peer_seconds:
                ratios += [peer_seconds / x for x in seconds]
                cells = [f"{peer_seconds * 1e6:,.0f}"]
                cells += [f"{x * 1e6:,.0f} ({peer_seconds / x:.1f}x)" for x in seconds]
            print_row(name, len(observed_ids), len(targets), *cells)
    print()
    print_verdict("5x pyAgrum", f"{min(ratios):.1f}x at worst", min(ratios) >= 5)


def _make_training_step(images, hidden_count, uses_means):
    """Return a function that does one step of persistent contrastive divergence (PCD).

    The negative phase uses the hidden units' conditional means, as scikit-learn does, or the
    chains' hidden states.
    """
    from scipy.special import expit

    weights = np.random.default_rng(0).normal(0, 0.01, (images.shape[1], hidden_count))
    data = {"W": weights, "a": np.zeros(images.shape[1]), "b": np.zeros(hidden_count)}
    sampler = pgmdsl.parse(RBM, data).compile(block=1, parameters=list(data), threads=1)
    draws, rates = {"v": images}, np.repeat([1, -1], CHAIN_COUNT) * LEARNING_RATE / CHAIN_COUNT

    def run_step():
        nonlocal draws
        draws = sampler.sample(CHAIN_COUNT, start=draws, data=data)
        visible = np.vstack([images, draws.codes("v")])
        hidden = expit((visible if uses_means else images) @ data["W"] + data["b"])
        hidden = (hidden if uses_means else np.vstack([hidden, draws.codes("h")])) * rates[:, None]
        data["W"] += visible.T @ hidden
        data["a"] += rates @ visible
        data["b"] += hidden.sum(axis=0)

    return run_step


def benchmark_rbm_training():
    from sklearn.neural_network import BernoulliRBM

    title = f"Milliseconds for a whole PCD step with {CHAIN_COUNT} chains, in float64 (median)"
    print_header(title, "RBM", "scikit-learn", "pgmdsl, hidden means", "pgmdsl, hidden states")
    ratios = []
    for visible_count, hidden_count in RBM_SHAPES:
        images = np.random.default_rng(0).integers(0, 2, (CHAIN_COUNT, visible_count)) * 1.0
        peer = BernoulliRBM(hidden_count, batch_size=CHAIN_COUNT, learning_rate=LEARNING_RATE)
        steps = [
            lambda peer=peer, images=images: peer.partial_fit(images),
            *(_make_training_step(images, hidden_count, x) for x in (True, False)),
        ]
        # Interleaved, so that a change in the machine's load affects all three.
        rounds = [[_time_calls(lambda _, f=f: f(), range(4))[0] for f in steps] for _ in range(7)]
        peer_seconds, *seconds = map(median, zip(*rounds, strict=True))
        ratios.append(peer_seconds / seconds[0])
        cells = (f"{x * 1000:.1f} ({peer_seconds / x:.2f}x)" for x in seconds)
        print_row(f"{visible_count} x {hidden_count}", f"{peer_seconds * 1000:.1f}", *cells)
    print()
    print_verdict("1x scikit-learn on 784 x 500", f"{ratios[0]:.2f}x", ratios[0] >= 1)
