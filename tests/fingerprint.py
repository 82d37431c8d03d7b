"""Print the seeded results of every inference method, for comparison between runs or revisions.

Usage: fingerprint.py THREAD_COUNT [SECTION ...]

A refactoring must leave the output unchanged. The `discrete` section is also identical on every
machine; the others depend on rounding in linear algebra.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
from support.enumerator import ToyModel, make_spin_glass

import pgmdsl

EXAMPLES = Path(__file__).parents[1] / "examples"
EVIDENCE = {"X6": 1, "X7": 0}
LATTICE = """
var s[33, 34] {{0..{top}}}
for i in 0..32, j in 0..33 {{
  energy -{J} * ((s[i, j] == s[i, (j+1) % 34]) + (s[i, j] == s[(i+1) % 33, j]))
}}
"""
RBM = "data W\nvar v[70], h[21] {0, 1}\nenergy v @ W @ h"
GATES = "node x[0..29] : bernoulli(0.1)\nnode A | x : noisy_or(x = 0.3)\nnode B | x = sum(x) < 4\n"
HYBRID = """
node Z : bernoulli(0.3)
node X | Z : normal(2 * Z, sd = 1)
node Y | X : normal(0.5 * X + 1, sd = 0.7)
"""
CONJUGATE = """
node P : beta(2, 3)
node T : gamma(2, rate = 1)
node M : normal(0, sd = 3)
node C[0..4] | P : bernoulli(P)
node Y[0..2] | M, T : normal(M, precision = T)
evidence C = [1, 0, 1, 1, 0], Y = [0.3, 1.9, 1.1]
"""
PRIORS = """
node U : uniform(-1, 2)
node E : exponential(rate = 2)
node G | E : gamma(0.5, scale = 1 + E)
node B : beta(0.5, 2)
node K | B : categorical([B, 1 - B])
node V[0..1] | U : mvnormal([U, 0], covariance = [[1, 0.5], [0.5, 2]])
"""
LOGISTIC = HYBRID + "node S | X : bernoulli(sigmoid(X))\n"


def hash_draws(draws):
    digest = hashlib.sha256()
    for name in draws:
        digest.update(np.ascontiguousarray(draws[name]).tobytes())
    return f"{draws.method} {digest.hexdigest()}"


def build_network():
    """Return a Bayesian network with a CPT of every length that has its own lookup routine."""
    rng = np.random.default_rng(0)
    toy = ToyModel([2, 3, 5, 7, 11, 13, 2, 3])
    for scope in ([0], [0, 1], [1, 2], [1, 2, 3], [2, 3, 4], [1, 2, 3, 4, 5], [4, 5, 6], [3, 5, 7]):
        shape = [toy.sizes[v] for v in scope]
        toy.nodes.append((scope, rng.dirichlet(np.ones(shape[-1]), shape[:-1])))
    return pgmdsl.parse(toy.to_pgm())


def iter_discrete_results(options):
    model, observed = build_network(), {"evidence": EVIDENCE}
    for draw_count, keywords in [
        (3_000_001, {}),
        (100_001, observed),
        (1001, observed),
        (100_001, {"method": "rejection", **observed}),
        (10_001, {"method": "importance", **observed}),
        (500_001, {"method": "gibbs", "block": 1, "chains": 333, **observed}),
    ]:
        yield hash_draws(model.sample(draw_count, **options, **keywords))
    for method in ("exact", "importance", "gibbs"):
        yield model.query("X0", "X4, X5", method=method, **options, **observed).to_dict()

    glass = pgmdsl.parse(make_spin_glass(0, side=5, coupling=3, has_zeros=True).to_pgm())
    for method in ("importance", "gibbs"):
        yield glass.query(method=method, memory=1000, tol=0.02, time=1000, **options).to_dict()

    weights = np.random.default_rng(1).normal(size=(70, 21))
    for text, chains in [
        (LATTICE.format(top=1, J=0.5), 9),
        (LATTICE.format(top=1, J=0.5), 130),
        (LATTICE.format(top=1, J="sin(i * j)"), 9),
        (LATTICE.format(top=2, J=0.5), 9),
        (RBM, 130),
        (GATES + "evidence A = 1, B = 1", 130),
    ]:
        model = pgmdsl.parse(text, {"W": weights} if text == RBM else {})
        yield hash_draws(model.sample(300, block=1, chains=chains, warmup=200, **options))


def iter_continuous_results(options):
    options |= {"time": 1000}
    for text, methods in [
        (PRIORS, ["auto"]),
        (HYBRID + "evidence Y = 2", ["auto", "importance", "gibbs", "mala"]),
        (LOGISTIC + "evidence S = 1", ["auto", "rejection"]),
        (CONJUGATE, ["auto", "gibbs", "mala"]),
        ((EXAMPLES / "double_well.pgm").read_text(), ["auto"]),
    ]:
        model = pgmdsl.parse(text)
        for method in methods:
            yield model.query(method=method, tol=0.02, **options).to_dict()
            yield hash_draws(model.sample(5000, method=method, **options))
            yield model.explain(method=method, time=1000)


def iter_repeated_results(options):
    """Yield the results of calls that reuse a plan, continue chains or replace numbers."""
    sampler = build_network().compile(observed=["X7"], **options)
    for state in (0, 1, 2, 1):
        yield sampler.query("X0", evidence={"X7": state}).to_dict()
        yield hash_draws(sampler.sample(10, evidence={"X7": state}))
    yield sampler.map("X0", "X1", evidence={"X7": 0}).to_dict()
    yield [hash_draws(draws) for draws in sampler.batches(3000, size=1000, evidence={"X7": 0})]
    weights = np.random.default_rng(1).normal(size=(70, 21))
    sampler = pgmdsl.parse(RBM, {"W": weights}).compile(block=1, **options)
    draws = sampler.sample(100, chains=100, warmup=5)
    for scale in (1.1, 0.5):
        draws = sampler.sample(100, start=draws, data={"W": scale * weights})
        yield hash_draws(draws)


def sample_cases(model, missing_fraction):
    frame = model.sample(300, seed=1).to_pandas()
    return frame.mask(np.random.default_rng(2).random(frame.shape) < missing_fraction)


def iter_predict_results(options):
    for model, target, row_count in [
        (build_network(), "X2", 300),
        (pgmdsl.parse(HYBRID), "Z", 300),
        (pgmdsl.parse(LOGISTIC), "Z", 5),
    ]:
        cases = sample_cases(model, 0.2).drop(columns=target).head(row_count)
        yield model.predict(cases, target, **options).to_csv()


def iter_fit_results(options):
    for model in (pgmdsl.load(EXAMPLES / "five.pgm"), pgmdsl.parse(HYBRID)):
        for missing_fraction in (0, 0.2):
            fitted = model.fit(sample_cases(model, missing_fraction), **options)
            yield fitted.report
            yield fitted.log_prob(model.sample(5, seed=0)).tolist()


SECTIONS = {
    "discrete": iter_discrete_results,
    "continuous": iter_continuous_results,
    "repeated": iter_repeated_results,
    "predict": iter_predict_results,
    "fit": iter_fit_results,
}


def compute_fingerprint(section, thread_count):
    return [str(result) for result in SECTIONS[section]({"seed": 5, "threads": thread_count})]


if __name__ == "__main__":
    for section in sys.argv[2:] or SECTIONS:
        print(*compute_fingerprint(section, int(sys.argv[1])), sep="\n")
