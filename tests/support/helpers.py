import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from enumerator import FALSE_ALARM_RATE
from reference_answers import CORPUS
from scipy.stats import kstest, norm

from pgmdsl.execution.progress import COMPILING_MESSAGE

ROOT = Path(__file__).parents[2]
FIVE = ROOT / "examples" / "five.pgm"
FIVE_PRIOR = FIVE.read_text().partition("evidence E=1")[0]
ASIA = CORPUS / "bif" / "asia.bif"

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"no corpus at {CORPUS}")

# Subprocess tests share this environment, so that its kernels are compiled only once.
BOUNDS_CHECKED_GENERIC_CPU = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1"}

SAMPLERS = ["rejection", "importance", "gibbs"]
EVIDENCE_METHODS = ["auto", "exact", *SAMPLERS]
every_sampler = pytest.mark.parametrize("method", SAMPLERS)
every_method = pytest.mark.parametrize("method", EVIDENCE_METHODS)


def read_architecture_examples():
    """Return the Python modules that the architecture page shows."""
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def compute_z_limit(comparison_count):
    return norm.isf(FALSE_ALARM_RATE / 2 / comparison_count)


def assert_marginals(answer, expected):
    """Assert that standard errors are small, and that `answer` matches `expected[name][state]`
    within them.
    """
    cells = [(name, state, p) for name in expected for state, p in expected[name].items()]
    assert answer.converged
    for name, state, p in cells:
        error = answer.stderr[name][state]
        assert error <= 0.005 / 1.96
        # The reference values have six decimals.
        assert abs(answer[name][state] - p) <= compute_z_limit(len(cells)) * error + 5e-7, (
            name,
            state,
        )


def assert_probabilities_of_one(answer, **expected):
    assert_marginals(answer, {name: {1: p} for name, p in expected.items()})


def assert_log_z(answer, expected):
    """Assert that log Z matches `expected`. The mean weight has relative variance 1/ESS - 1/draws;
    Gibbs gives no log Z.
    """
    if answer.method == "gibbs":
        assert answer.log_z is None
    else:
        assert abs(answer.log_z - expected) <= compute_z_limit(1) / answer.ess**0.5 + 1e-4


def assert_exact(answer, expected, log_z):
    assert (answer.method, answer.converged) == ("exact", True)
    assert answer.log_z == pytest.approx(log_z, abs=1e-8)
    for name, distribution in expected.items():
        actual = [answer[name][state] for state in distribution]
        assert actual == pytest.approx(list(distribution.values()), abs=1e-9), name
        assert not any(answer.stderr[name].values())


def run_python(*arguments, status=0, **environment):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(
        command, env=os.environ | environment, capture_output=True, timeout=300
    )
    assert process.returncode == status, (process.stdout[-5000:] + process.stderr).decode(
        errors="replace"
    )
    return process


def strip_compile_messages(messages):
    """Remove compilation notices, since test order determines which test first needs a kernel."""
    return messages.replace(f"{COMPILING_MESSAGE}\n", "")


def corrupt_text(text, rng):
    """Return `text` with one to three random ranges deleted, duplicated or overwritten."""
    for _ in range(rng.randint(1, 3)):
        offset, source_offset = (rng.randrange(len(text) + 1) for _ in range(2))
        replacement = rng.choice(
            ["", text[source_offset : source_offset + 8], *'[]{}()|,:;="*#-.0e/\n']
        )
        text = text[:offset] + replacement + text[offset + rng.randint(0, 8) :]
    return text


def assert_moments(answer, expected, extra_tolerance=0.0):
    """Assert that standard errors are small, and that `answer` matches the (mean, sd) pair
    `expected[name]` within them.
    """
    assert answer.converged
    limit = compute_z_limit(2 * len(expected))
    for name, (mean, sd) in expected.items():
        actual, errors = answer[name], answer.stderr[name]
        assert errors.mean <= 0.005 / 1.96 * actual.sd
        assert abs(actual.mean - mean) <= limit * errors.mean + (1e-9 + extra_tolerance) * sd, name
        assert abs(actual.sd - sd) <= limit * errors.sd + (1e-9 + extra_tolerance) * sd, name


def passes_ks_test(draws, distribution):
    """Return whether independent `draws` pass the Kolmogorov-Smirnov test against
    `distribution`.
    """
    return kstest(draws, distribution).pvalue > FALSE_ALARM_RATE


def add_missing_values(frame, missing_fraction, seed=0):
    """Return a copy of the pandas `frame` with about `missing_fraction` of its values missing."""
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < missing_fraction)


def make_rbm_data(visible_count, hidden_count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "W": rng.normal(0, 1, (visible_count, hidden_count)),
        "a": rng.normal(0, 1, visible_count),
    }


def matches_frequencies(actual, expected, draw_count):
    """Return whether `actual` matches `expected` as frequencies of `draw_count` independent
    draws.
    """
    return (
        np.abs(actual - np.asarray(expected)).max()
        < compute_z_limit(np.size(actual)) * 0.5 / draw_count**0.5
    )
