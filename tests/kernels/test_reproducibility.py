"""A seed gives one result at any thread count and vector width."""

import numpy as np
import pytest
from fingerprint import compute_fingerprint
from helpers import BOUNDS_CHECKED_GENERIC_CPU, FIVE, ROOT, run_python

import pgmdsl

FINGERPRINT = ROOT / "tests" / "fingerprint.py"


needs_avx512 = pytest.mark.skipif(
    not np._core._multiarray_umath.__cpu_features__.get("AVX512BW"),
    reason="without AVX-512, the reference run already uses AVX2 or narrower vectors",
)


@pytest.fixture(scope="module")
def reference_fingerprint():
    return run_python(FINGERPRINT, 1, "discrete", PYTHONHASHSEED="1").stdout


@pytest.mark.parametrize(
    "environment",
    [
        pytest.param(
            {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"},
            marks=needs_avx512,
            id="avx2",
        ),
        pytest.param(BOUNDS_CHECKED_GENERIC_CPU, id="generic, bounds checked"),
    ],
)
def test_seeded_result_is_independent_of_thread_count_and_vector_width(
    reference_fingerprint, environment
):
    result = run_python(FINGERPRINT, 3, "discrete", PYTHONHASHSEED="2", **environment)
    assert result.stdout == reference_fingerprint


@pytest.mark.parametrize("section", ["continuous", "repeated", "predict", "fit"])
def test_fingerprint_is_independent_of_the_thread_count(section):
    assert compute_fingerprint(section, 1) == compute_fingerprint(section, 3)


def test_seeds_differ_and_do_not_change_the_numpy_global_state():
    initial_state = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    model = pgmdsl.load(FIVE)
    runs = [model.sample(200, seed=s, method="gibbs")["A"].tobytes() for s in (0, 1, None, None)]
    assert len(set(runs)) == 4
    np.testing.assert_equal(np.random.get_state()[1:3], initial_state)  # noqa: NPY002
