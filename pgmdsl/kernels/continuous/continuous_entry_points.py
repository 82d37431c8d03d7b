"""Entry points of the kernels that all continuous models share."""

from functools import cache, partial
from pkgutil import iter_modules

from pgmdsl.kernels.continuous import moves
from pgmdsl.kernels.kernel_codegen import KernelSource, generate_wrapper_source

_LONGS, _FLOATS, _ROWS = "int64[::1]", "float64[::1]", "float64[:, ::1]"
_GENERATORS, _KEY, _STOP = "uint64[:, ::1]", "uint64[::1]", "uint8[::1]"


def _generate_wrapper(module: str, function: str, **arguments: str) -> KernelSource:
    return generate_wrapper_source(f"continuous.{module}", function, **arguments)


@cache
def generate_move_source(name: str) -> KernelSource:
    arguments = {
        "program": "PROGRAM",
        "sweep": "SWEEP",
        "chains": "CHAIN_STATE",
        "move": "MOVE_CALL",
    }
    return _generate_wrapper(f"moves.{name}_move", "run_move", **arguments)


def list_move_names() -> list[str]:
    return [module.name.removesuffix("_move") for module in iter_modules(moves.__path__)]


_generate_cholesky_wrapper = partial(_generate_wrapper, "sparse_cholesky", lower="TRIANGLE")

ROUTINE_SOURCE = _generate_wrapper(
    "routine_execution",
    "run_routine",
    program="PROGRAM",
    start="int64",
    end="int64",
    values=_ROWS,
    generators=_GENERATORS,
)
FORWARD_SOURCE = _generate_wrapper(
    "continuous_draws",
    "draw_forward",
    program="PROGRAM",
    values=_ROWS,
    generators=_GENERATORS,
    key=_KEY,
    first_draw="int64",
    draw_count="int64",
    input_rows=_LONGS,
    input_codes="uint16[:, ::1]",
    output="DRAW_BUFFER",
    column="int64",
    nan_snapshot=_FLOATS,
)
CHAIN_SOURCE = _generate_wrapper(
    "continuous_chain",
    "advance_chains",
    program="PROGRAM",
    sweep="SWEEP",
    chains="CHAIN_STATE",
    moves="MOVE_LIST",
    totals="TOTALS",
    key=_KEY,
    first_chain="int64",
    start="int64",
    stop="int64",
    thin="int64",
    check_nan="boolean",
    output="DRAW_BUFFER",
    stride="int64",
    total_chain_count="int64",
)
LEVELS_SOURCE = _generate_wrapper(
    "levels_and_colours",
    "find_levels",
    starts=_LONGS,
    targets=_LONGS,
    in_degrees=_LONGS,
    queue=_LONGS,
    levels=_LONGS,
)
COLOURS_SOURCE = _generate_wrapper(
    "levels_and_colours",
    "find_colours",
    starts=_LONGS,
    targets=_LONGS,
    colours=_LONGS,
    marks=_LONGS,
)
PATTERN_SOURCE = _generate_wrapper(
    "sparse_cholesky",
    "find_pattern",
    upper="TRIANGLE",
    parents=_LONGS,
    marks=_LONGS,
    ends=_LONGS,
    rows="uint32[::1]",
    entry_budget="int64",
)
FACTORISE_SOURCE = _generate_cholesky_wrapper(
    "factorise_precision", min_pivots=_FLOATS, scratch=_FLOATS, stop=_STOP
)
GIVENS_SOURCE = _generate_cholesky_wrapper(
    "factorise_by_givens", roots="TRIANGLE", scratch=_FLOATS, stop=_STOP
)
SOLVE_SOURCE = _generate_cholesky_wrapper("solve_system", x=_FLOATS)
INVERT_SOURCE = _generate_cholesky_wrapper(
    "compute_selected_inverse", inverse=_FLOATS, scratch=_FLOATS, sums=_FLOATS, stop=_STOP
)
VARIANCES_SOURCE = _generate_cholesky_wrapper(
    "find_variances", vectors="TRIANGLE", scratch=_FLOATS, out=_FLOATS, stop=_STOP
)

ANALYSIS_SOURCES = (
    LEVELS_SOURCE,
    PATTERN_SOURCE,
    FACTORISE_SOURCE,
    GIVENS_SOURCE,
    SOLVE_SOURCE,
    INVERT_SOURCE,
    VARIANCES_SOURCE,
)
