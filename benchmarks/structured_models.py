"""Lattices, spin glasses, RBMs and long chains, run through the public API and compared with
peers.
"""

import time
from functools import partial

import numpy as np
from markdown_report import print_header, print_row, print_verdict
from process_timing import measure_process
from reference_answers import CRITICAL_BETA, compute_onsager_correlation
from sampler_timing import measure_seconds

import pgmdsl

TORUS = """
var s[{rows}, {columns}] {{-1, 1}}
for i in 0..{rows}-1, j in 0..{columns}-1 {{
  energy -0.4 * s[i, j] * (s[(i+1) % {rows}, j] + s[i, (j+1) % {columns}])
}}
"""
OPEN_LATTICE = """
var s[{rows}, {columns}] {{0, 1}}
energy 0.6 * sum(s[1..{rows}-1, :] != s[0..{rows}-2, :]) - 0.1 * sum(s)
energy 0.6 * sum(abs(s[:, 1..{columns}-1] - s[:, 0..{columns}-2]))
"""
SPIN_GLASS = """
data ends, J
var s[max(ends) + 1] {-1, 1}
for e in 0..len(J)-1 { energy -J[e] * s[ends[e, 0]] * s[ends[e, 1]] }
"""
HMM = """
data seen
const T = len(seen)
node X[0] : table [0.5, 0.3, 0.2]
for t in 1..T-1 { node X[t] | X[t-1] : table [[.9, .1, 0], [.1, .8, .1], [0, .2, .8]] }
for t in 0..T-1 { node Y[t] | X[t] : table [[.8, .2], [.5, .5], [.1, .9]] }
evidence Y = seen
"""
_UPDATE_COUNT = 4e9  # site updates in one timed pgmdsl call
_PEER_UPDATE_COUNT = 1e8


def _make_torus(row_count, column_count):
    sites = np.arange(row_count * column_count).reshape(row_count, column_count)
    edges = np.vstack([np.c_[sites.ravel(), np.roll(sites, 1, axis).ravel()] for axis in (0, 1)])
    return (
        pgmdsl.parse(TORUS.format(rows=row_count, columns=column_count)),
        edges,
        np.full(len(edges), 0.4),
        0,
    )


def _make_open_lattice(row_count, column_count):
    sites = np.arange(row_count * column_count).reshape(row_count, column_count)
    pairs = (sites[1:], sites[:-1]), (sites[:, 1:], sites[:, :-1])
    edges = np.vstack([np.c_[a.ravel(), b.ravel()] for a, b in pairs])
    return (
        pgmdsl.parse(OPEN_LATTICE.format(rows=row_count, columns=column_count)),
        edges,
        np.full(len(edges), 0.3),
        0.05,
    )


def _make_spin_glass(spin_count, degree, signs_only=False):
    rng = np.random.default_rng(spin_count)
    edges = rng.integers(spin_count, size=(spin_count * degree // 2, 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    couplings = rng.normal(size=len(edges))
    couplings = 0.3 * (np.sign(couplings) if signs_only else couplings)
    return pgmdsl.parse(SPIN_GLASS, data={"ends": edges, "J": couplings}), edges, couplings, 0


# name -> (model factory, chain count, target speedup)
SPIN_MODELS = {
    "64 x 64 torus": (partial(_make_torus, 64, 64), 256, 60),
    "99 x 101 torus": (partial(_make_torus, 99, 101), 256, 60),
    "300 x 300 torus": (partial(_make_torus, 300, 300), 256, 60),
    "37 x 50, open, in a field, as 0 and 1": (partial(_make_open_lattice, 37, 50), 256, 60),
    "glass: 1,000 spins, degree 3": (partial(_make_spin_glass, 1000, 3), 256, 20),
    "glass: 5,000 spins, degree 6, ±J": (partial(_make_spin_glass, 5000, 6, True), 256, 20),
    "glass: 50,000 spins, degree 6": (partial(_make_spin_glass, 50_000, 6), 256, 20),
    "1000 x 1000 torus": (partial(_make_torus, 1000, 1000), 1, 20),
    "701 x 999, open, in a field": (partial(_make_open_lattice, 701, 999), 1, 20),
}


def _time_sweep(model, chain_count, sweep_count, **options):
    """Return seconds per sweep per chain, including the call's set-up and diagnostics."""
    options |= {"method": "gibbs", "chains": chain_count, "warmup": sweep_count - 1, "threads": 1}
    model.sample(chain_count, **options | {"warmup": 0})  # plans, and loads the kernels
    return (
        measure_seconds(lambda: model.sample(chain_count, **options), repeat_count=3)
        / chain_count
        / sweep_count
    )


def _time_dwave_sweep(edges, couplings, field, chain_count):
    """Return seconds per sweep per chain, excluding the call's set-up."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    spin_count = edges.max() + 1
    model = dimod.BQM.from_numpy_vectors(
        np.full(spin_count, -field), (*edges.T, -couplings), 0, "SPIN"
    )
    read_count = int(np.clip(_PEER_UPDATE_COUNT // (100 * spin_count), 1, chain_count))

    def time_sweeps(sweep_count):
        schedule = {"beta_schedule_type": "custom", "beta_schedule": np.ones(sweep_count)}
        sampler = partial(SimulatedAnnealingSampler().sample, proposal_acceptance_criteria="Gibbs")
        return measure_seconds(
            lambda: sampler(model, num_reads=read_count, **schedule), repeat_count=2
        )

    return (time_sweeps(101) - time_sweeps(1)) / 100 / read_count


def benchmark_spins():
    print_header(
        "Single-site Gibbs, ns per spin", "model", "chains", "pgmdsl", "dwave-samplers", "target"
    )
    min_target_ratio = np.inf
    for name, (make_model, chain_count, target) in SPIN_MODELS.items():
        model, edges, couplings, field = make_model()
        spin_count = edges.max() + 1
        sweep_count = max(200, int(_UPDATE_COUNT / spin_count / chain_count))
        pgmdsl_time = _time_sweep(model, chain_count, sweep_count, block=1) / spin_count * 1e9
        peer_time = _time_dwave_sweep(edges, couplings, field, chain_count) / spin_count * 1e9
        print_row(
            name,
            chain_count,
            f"{pgmdsl_time:.3f}",
            f"{peer_time:.1f} ({peer_time / pgmdsl_time:.0f}x)",
            f"{target}x",
        )
        min_target_ratio = min(min_target_ratio, peer_time / pgmdsl_time / target)
    print()
    print_verdict(
        "every target", f"{min_target_ratio:.1f} times it at worst", min_target_ratio >= 1
    )


def benchmark_rbms():
    from sklearn.neural_network import BernoulliRBM

    print_header(
        "RBM block Gibbs, 256 chains, µs per chain and step", "size", "pgmdsl", "scikit-learn"
    )
    rng, min_speedup = np.random.default_rng(0), np.inf
    for visible_count, hidden_count in ((300, 130), (511, 257), (784, 500)):
        rbm = BernoulliRBM(hidden_count, random_state=0)
        images = (rng.random((256, visible_count)) < 0.5).astype(np.float32)
        rbm.fit(images).components_ = rng.normal(0, 0.1, (hidden_count, visible_count)).astype(
            np.float32
        )
        assert rbm.intercept_hidden_.dtype == np.float32

        def run_peer_steps(rbm=rbm, images=images):
            for _ in range(100):
                images = rbm.gibbs(images).astype(np.float32)

        pgmdsl_time = _time_sweep(pgmdsl.from_sklearn(rbm), 256, 1000) * 1e6
        peer_time = measure_seconds(run_peer_steps, repeat_count=3) / 256 / 100 * 1e6
        print_row(
            f"{visible_count} x {hidden_count}",
            f"{pgmdsl_time:.2f}",
            f"{peer_time:.1f} ({peer_time / pgmdsl_time:.1f}x)",
        )
        min_speedup = min(min_speedup, peer_time / pgmdsl_time)
    print()
    print_verdict("2x", f"{min_speedup:.1f}x at worst", min_speedup >= 2)


def _measure_in_subprocess(code):
    return min(measure_process(f"import numpy, pgmdsl\n{code}") for _ in range(3))


def benchmark_scale():
    print_header("From text to result in a new process, kernels cached", "work", "seconds", "MB")
    text = TORUS.format(rows=1000, columns=1000)
    elapsed, peak = _measure_in_subprocess(f"pgmdsl.parse({text!r}).sample(1, chains=1, warmup=0)")
    print_row("1000 x 1000 torus, first sweep", f"{elapsed:.1f}", f"{peak:.0f}")
    costs = {}
    for step_count in (100, 100_000, 400_000):
        observations = f"numpy.random.default_rng(0).integers(2, size={step_count})"
        query = f"pgmdsl.parse({HMM!r}, data={{'seen': {observations}}}).query('X')"
        costs[step_count] = np.array(_measure_in_subprocess(f"assert {query}.method == 'exact'"))
        print_row(
            f"HMM of {step_count:,} steps, every marginal",
            f"{costs[step_count][0]:.1f}",
            f"{costs[step_count][1]:.0f}",
        )
    print()
    print_verdict(
        "3 s and 500 MB", f"{elapsed:.1f} s and {peak:.0f} MB", elapsed <= 3 and peak <= 500
    )
    growth = (costs[400_000] - costs[100]) / (costs[100_000] - costs[100])
    print_verdict(
        "linear",
        f"{growth[0]:.1f}x the time and {growth[1]:.1f}x the memory for 4x",
        growth.max() < 5,
    )


def benchmark_lattices():
    """Compare default settings on every core with Onsager's solution."""
    title = "`query` of every spin and of one pair of neighbours, on a torus"
    print_header(title, "side", "beta", "seconds", "error in P(agree)", "its standard error")
    for side, beta in ((64, 0.4), (64, CRITICAL_BETA), (64, 0.5), (256, CRITICAL_BETA), (256, 0.5)):
        model = pgmdsl.parse(TORUS.format(rows=side, columns=side).replace("0.4", str(beta)))
        model.compile()
        start_time = time.perf_counter()
        answer = model.query("s", "s[0,0], s[0,1]", seed=0)
        elapsed, pair = time.perf_counter() - start_time, ("s[0,0]", "s[0,1]")
        error = 2 * answer[pair][1, -1] - (1 - compute_onsager_correlation(beta, side)) / 2
        cells = f"{elapsed:.1f}", f"{abs(error):.4f}", f"{2 * answer.stderr[pair][1, -1]:.4f}"
        print_row(side, f"{beta:.4g}", *cells)
