"""Under NUMBA_BOUNDSCHECK=1 the vector operations check their own range. See `./run bounds`."""

import numba
import numpy as np
import pytest
from enumerator import make_random_model
from helpers import BOUNDS_CHECKED_GENERIC_CPU, run_python

import pgmdsl
from pgmdsl.kernels.continuous import form_intrinsics
from pgmdsl.kernels.continuous.continuous_arrays import FORM_LANES
from pgmdsl.kernels.kernel_arrays import LANES, allocate_aligned
from pgmdsl.kernels.simd.simd_vectors import (
    JIT_OPTIONS,
    gather_lanes,
    load_lanes,
    store_lanes,
    stream_lanes,
)
from pgmdsl.kernels.simd.table_lookup import look_up_lanes

jit_with_bounds_checks = numba.njit(boundscheck=True, **JIT_OPTIONS)
pytestmark = pytest.mark.skipif(numba.config.BOUNDSCHECK == 0, reason="NUMBA_BOUNDSCHECK is 0")


def test_loads_and_stores_check_their_last_lane():
    @jit_with_bounds_checks
    def copy_lanes(x, row, source, target):
        store_lanes(x, 0, target, load_lanes(x, row, source))

    x = np.arange(2 * (LANES + 3.0)).reshape(2, -1)
    copy_lanes(x, 1, 3, 3)
    assert (x[0, 3:] == x[1, 3:]).all()
    for arguments in [(0, 4, 0), (0, 0, 4), (0, -1, 0), (2, 0, 0)]:
        with pytest.raises(IndexError):
            copy_lanes(x, *arguments)


def test_streaming_store_checks_its_alignment():
    @jit_with_bounds_checks
    def copy_lanes(x, column):
        stream_lanes(x, 0, column, load_lanes(x, 0, 0))

    copy_lanes(x := allocate_aligned(1, 2 * LANES, np.uint8), LANES)
    with pytest.raises(IndexError, match="not aligned"):
        copy_lanes(x, 32)


def test_lookups_and_gathers_check_every_lane():
    @jit_with_bounds_checks
    def look_up_and_gather(table, size, index, out):
        store_lanes(out, 0, 0, look_up_lanes(table, 1, size, load_lanes(index, 0, 0)))
        store_lanes(out, 1, 0, gather_lanes(table, load_lanes(index, 1, 0)))

    # sizes just past each permute instruction's chunk size and range
    for size in (1, 7, 33, 65, 513, 2049):
        table, out = np.arange(1 + size + LANES, dtype=np.float32), np.zeros((2, LANES), "f")
        index = np.linspace([0, 0], [size - 1, size + LANES], LANES).T.astype(np.uint32, "C")
        look_up_and_gather(table, size, index, out)
        assert (out == index + np.array([[1], [0]])).all()
        last_lane_masks = (
            np.arange(2 * LANES).reshape(2, -1) == np.array([LANES, 2 * LANES])[:, None, None] - 1
        )
        for arguments in [
            (size + 1, index),
            (size, index + last_lane_masks[0]),
            (size, index + last_lane_masks[1]),
        ]:
            with pytest.raises(IndexError):
                look_up_and_gather(table, *arguments, out)


def test_form_slot_accesses_are_checked():
    @jit_with_bounds_checks
    def add_slot(values, tables, source, target, lane):
        increment = form_intrinsics.read_slot(values, tables, np.int32(source), lane)
        form_intrinsics.add_to_slot(values, np.int32(target), 0, lane, increment)

    values, tables = np.zeros((2, FORM_LANES + 3)), np.array([0, 5.0])
    add_slot(values, tables, -1, 1, 3)
    assert values[1].tolist() == [0] * 3 + [5] * FORM_LANES
    for arguments in [(1, 1, 4), (2, 1, 0), (1, 2, 0), (-2, 1, 0)]:
        with pytest.raises(IndexError):
            add_slot(values, tables, *arguments)


LATTICE = """
var s[{0}, {1}] {{0..{2}}}
for i in 0..{0}-1, j in 0..{1}-1 {{
  energy -{3} * ((s[i, j] == s[i, (j+1) % {1}]) + (s[i, j] == s[(i+1) % {0}, j]))
}}
"""
RBM = "var v[{0}], h[{1}] {{0, 1}}\nenergy v @ [[sin(i * j) for j in 1..{1}] for i in 1..{0}] @ h"
MIXED = "node Z : bernoulli(0.3)\nnode X[0..2] | Z : gamma(2 + Z, rate = 1)\nnode Y | X : {}\n"
MCMC_OPTIONS = [{"block": 1, "warmup": 20, "chains": count} for count in (1, 63, 65, 129)]
INDEPENDENT_OPTIONS = [
    {"method": method, "tol": 0.1} for method in ("exact", "rejection", "importance")
]
MODELS = {
    "prior": (make_random_model(0, "prior").to_pgm(), [{"method": "ancestral"}, *MCMC_OPTIONS]),
    "factors": (make_random_model(0, "mrf", 0.3).to_pgm(), INDEPENDENT_OPTIONS + MCMC_OPTIONS),
    "many states": ("var A, B {0..256}\nenergy sin(A * B)", INDEPENDENT_OPTIONS + MCMC_OPTIONS),
    "gate": (
        "node x[0..66] : bernoulli(0.1)\nnode A | x = sum(x) > 6\nevidence A = 1",
        MCMC_OPTIONS,
    ),
    "ising": (LATTICE.format(33, 35, 1, 0.3), MCMC_OPTIONS),
    "glass": (LATTICE.format(31, 37, 1, "sin(i * j)"), MCMC_OPTIONS),
    "potts": (LATTICE.format(33, 35, 2, 0.3), MCMC_OPTIONS),
    "rbm": (RBM.format(67, 19), MCMC_OPTIONS),
    "continuous prior": (MIXED.format("normal(sum(X), sd = 1)"), [{}]),
    "mixed": (
        MIXED.format("normal(sum(X), sd = 3)") + "evidence Y = 7",
        INDEPENDENT_OPTIONS[2:] + MCMC_OPTIONS,
    ),
}


@pytest.mark.usefixtures("without_schedules")
@pytest.mark.parametrize("kind", MODELS)
def test_draw_counts_that_are_not_multiples_of_the_lane_count(kind, tmp_path):
    text, option_sets = MODELS[kind]
    model = pgmdsl.parse(text)
    for options in option_sets:
        for n in (1, 63, 65, 127, 1025):
            draws = model.sample(n, seed=0, **options)
            draws.save(tmp_path / "draws.csv")
            assert (tmp_path / "draws.csv").read_text().count("\n") == n + 1
            answer = model.query(samples=n, seed=0, **options)
            assert answer.samples >= n or answer.method == "exact"


@pytest.mark.skipif(bool(numba.config.BOUNDSCHECK), reason="this process already checks bounds")
@pytest.mark.parametrize(
    "kinds", [list(MODELS)[:-2], list(MODELS)[-2:]], ids=["discrete", "continuous"]
)
def test_partial_vectors_stay_in_bounds(kinds):
    """Rerun the test above in a process with bounds checks, which Numba enables only at import."""
    name = test_draw_counts_that_are_not_multiples_of_the_lane_count.__name__
    test_ids = (f"{__file__}::{name}[{kind}]" for kind in kinds)
    output = run_python("-m", "pytest", *test_ids, **BOUNDS_CHECKED_GENERIC_CPU).stdout
    assert f"{len(kinds)} passed".encode() in output
