"""Convergence diagnostics computed from per-chain counts."""

import numpy as np
import pytest

from pgmdsl.stats.probability_estimates import estimate_from_chains


def test_split_rhat_from_counts_matches_the_definition():
    rng = np.random.default_rng(0)
    draws = rng.random((2, 8, 50)) < rng.uniform(0.2, 0.6, (2, 8, 1))
    halves = draws.reshape(16, 50)
    expected = np.sqrt(49 / 50 + halves.mean(1).var(ddof=1) / halves.var(1, ddof=1).mean())
    counts = draws.sum(axis=2)[:, None, :].astype(float)
    assert estimate_from_chains(counts, [50, 50], 8, 1).rhat == pytest.approx(expected)


@pytest.mark.parametrize("defect", ["none", "one chain is stuck", "all drift"])
def test_stuck_and_drifting_chains_are_detected_despite_low_rhat(defect):
    probabilities = np.full((2, 1, 1024), 0.5)
    probabilities[:, :, 0] = 1 if defect == "one chain is stuck" else 0.5
    probabilities[1] += 0.01 * (defect == "all drift")
    counts = np.random.default_rng(0).binomial(1000, probabilities).astype(float)
    estimate = estimate_from_chains(counts, [1000, 1000], 1024, 1)
    assert estimate.rhat < 1.01
    assert estimate.is_converged == (defect == "none")
