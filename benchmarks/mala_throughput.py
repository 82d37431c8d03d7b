"""MALA compared with BlackJAX's, in effective draws per second on one core."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from markdown_report import print_header, print_row, print_verdict
from sampler_timing import estimate_ess, measure_seconds

import pgmdsl

_RECORDED_COUNT = 8  # coordinates that both libraries record


def _make_problems():
    """Return, by name: the energy's text, its data, its JAX version, the dimension, and the steps
    per chain.
    """
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10))
    y = (rng.random(200) < 1 / (1 + np.exp(-X @ rng.normal(size=10)))) * 1.0
    U, V = rng.normal(size=(64, 16)) / 4, rng.normal(size=(64, 64)) / 8
    target = np.tanh(V @ np.tanh(U @ rng.normal(size=16)))

    def make_anharmonic_chain(d, step_count):
        text = f"sum(x^4 / 4 + x^2 / 2) + sum((x[1..{d - 1}] - x[0..{d - 2}])^2) / 2"
        return (
            text,
            {},
            lambda J, x: (x**4 / 4 + x**2 / 2).sum() + (J.diff(x) ** 2).sum() / 2,
            d,
            step_count,
        )

    return {
        "double well, 2": (
            "(x[0]^2 - 1)^2 + 0.5 * (x[1] - x[0])^2",
            {},
            lambda J, x: (x[0] ** 2 - 1) ** 2 + 0.5 * (x[1] - x[0]) ** 2,
            2,
            40_000,
        ),
        "logistic regression on 200 rows, 10": (
            "sum(softplus(X @ x)) - (y @ X) @ x + sum(x^2) / 50",
            {"X": X, "y": y},
            lambda J, x: J.logaddexp(0, X @ x).sum() - (y @ X) @ x + (x**2).sum() / 50,
            10,
            5000,
        ),
        "latent code of a 16-64-64 network, 16": (
            "sum(x^2) / 2 + sum((tanh(V @ tanh(U @ x)) - t)^2) * 2",
            {"U": U, "V": V, "t": target},
            lambda J, x: (x**2).sum() / 2 + ((J.tanh(V @ J.tanh(U @ x)) - target) ** 2).sum() * 2,
            16,
            8000,
        ),
        "anharmonic chain, 100": make_anharmonic_chain(100, 10_000),
        "standard normal, 1,000": ("sum(x^2) / 2", {}, lambda J, x: (x**2).sum() / 2, 1000, 5000),
        "anharmonic chain, 1,000": make_anharmonic_chain(1000, 5000),
    }


def _compute_min_ess(draws):
    """Return the minimum ESS over the coordinates of `draws[step, chain, coordinate]`."""
    return min(estimate_ess(draws[..., k]) for k in range(draws.shape[-1]))


def _measure_pgmdsl(name):
    """Return effective draws per second, and initial states for 1,024 chains. The time includes
    planning, warm-up, adaptation and diagnostics.
    """
    text, data, _, d, step_count = _make_problems()[name]
    data_line = f"data {', '.join(data)}\n" if data else ""
    model = pgmdsl.parse(f"{data_line}var x[{d}] : real\nenergy {text}", data)
    recorded_slice = f"x[0..{min(d, _RECORDED_COUNT) - 1}]"
    options = {"method": "mala", "chains": 64, "warmup": 600, "seed": 0, "threads": 1}
    sample = partial(model.sample, 64 * step_count, recorded_slice, **options)
    draws = sample()[recorded_slice].reshape(step_count, 64, -1)
    return _compute_min_ess(draws) / measure_seconds(sample), model.sample(
        1024, thin=50, **options
    )["x"]


def _measure_blackjax(name, initial_states):
    """Return effective draws per second in float32, at the best step size and chain count.
    `initial_states` are pgmdsl's draws, so no warm-up is needed.
    """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import blackjax
    import jax
    import jax.numpy as jnp

    _, _, energy, _, step_count = _make_problems()[name]

    def compute_log_density(x):
        return -energy(jnp, x)

    mala_kernel = blackjax.mala.build_kernel()

    @partial(jax.jit, static_argnums=2)
    def run_chains(step_size, positions, step_count):
        def advance_chains(states, key):
            keys = jax.random.split(key, len(positions))
            states, _ = jax.vmap(
                lambda k, state: mala_kernel(k, state, compute_log_density, step_size)
            )(keys, states)
            return states, states.position[:, :_RECORDED_COUNT]

        states = jax.vmap(lambda x: blackjax.mala.init(x, compute_log_density))(positions)
        return jax.lax.scan(
            advance_chains, states, jax.random.split(jax.random.key(0), step_count)
        )[1]

    initial_states = jnp.asarray(initial_states, jnp.float32)

    def measure_ess_per_draw(step_size, chain_length):
        return (
            _compute_min_ess(
                np.asarray(run_chains(step_size, initial_states[:64], chain_length), float)
            )
            / 64
            / chain_length
        )

    step_size = max(
        2.0 ** np.arange(-9, 2), key=partial(measure_ess_per_draw, chain_length=step_count // 5)
    )
    step_size = max(
        step_size * 2.0 ** np.linspace(-0.75, 0.75, 7),
        key=partial(measure_ess_per_draw, chain_length=step_count // 2),
    )
    rates = []
    for chain_count in (16, 64, 256, 1024):
        chain_length = max(100, step_count * 16 // chain_count)
        elapsed = measure_seconds(
            lambda c=chain_count, n=chain_length: run_chains(
                step_size, initial_states[:c], n
            ).block_until_ready(),
            4,
        )
        rates.append(chain_count * chain_length / elapsed)
    return measure_ess_per_draw(step_size, step_count) * max(rates)


def benchmark_mala():
    print_header("MALA, effective draws a second", "energy and dimension", "pgmdsl", "BlackJAX")
    ratios, context = [], multiprocessing.get_context("spawn")
    for name in _make_problems():
        (pgmdsl_rate, initial_states), cell = _measure_pgmdsl(name), "missing"
        if importlib.util.find_spec("blackjax"):
            with ProcessPoolExecutor(1, context) as pool:  # XLA counts its cores when it loads
                peer_rate = pool.submit(_measure_blackjax, name, initial_states).result()
            ratios.append(pgmdsl_rate / peer_rate)
            cell = f"{peer_rate:,.0f} ({ratios[-1]:.1f}x)"
        print_row(name, f"{pgmdsl_rate:,.0f}", cell)
    print()
    if ratios:
        print_verdict("2x BlackJAX, at worst", f"{min(ratios):.1f}x", min(ratios) >= 2)
