"""Kernel source generation.

A kernel depends on the sampler, the sink and the integer type of a state, never on the model.
Compile time therefore does not grow with the model, and no user text enters the source.
"""

import re
from dataclasses import dataclass
from functools import cache
from textwrap import indent
from typing import Literal

Sink = Literal["record", "count"]

UNWEIGHTED_METHODS = ("ancestral", "exact")


@dataclass(frozen=True)
class KernelSource:
    """A module that defines a function `kernel` and its one `SIGNATURE`."""

    name: str
    text: str


@cache
def generate_sampler_source(method: str, code_type: str, sink: Sink) -> KernelSource:
    """Generate a sampler kernel. `code_type` is the dtype name of a state index.

    The method "mixing" is Gibbs with tree blocks, deterministic moves and tempering.
    """
    if method in ("gibbs", "mixing"):
        return _generate_gibbs_source(code_type, has_mixing_moves=method == "mixing")
    return _generate_forward_source(code_type, sink, is_weighted=method not in UNWEIGHTED_METHODS)


def _generate_forward_source(code_type: str, sink: Sink, is_weighted: bool) -> KernelSource:
    arguments = {
        "program": "PROGRAM",
        "lanes": f"get_lanes_type({code_type})",
        "key": "uint64[::1]",
        "first_draw": "int64",
        "draw_count": "int64",
    }
    imports = {"tables.table_sweep": ["run_sweep"], "simd.simd_random": ["seed_generators"]}
    tile_lines = [
        "seed_generators(lanes.generators, key, first_draw + start, lane_count)",
        "run_sweep(program, zero, len(program.steps), lanes, zero, lane_count)",
    ]
    prologue, epilogue = [], []
    if is_weighted:
        imports["tables.log_weights"] = ["reset_weights", "add_log_weights"]
        tile_lines = [
            "reset_weights(lanes, lane_count)",
            *tile_lines,
            "add_log_weights(program, lanes, zero, lane_count)",
        ]
    if sink == "record":
        arguments |= {
            "recorded_ids": "int64[::1]",
            "out": f"{code_type}[:, ::1]",
            "column": "int64",
        }
        imports |= {"tables.draw_sinks": ["record_states"], "simd.simd_vectors": ["fence_stores"]}
        tile_lines += ["record_states(lanes.state, recorded_ids, lane_count, out, column + start)"]
        epilogue += ["fence_stores()"]
        if is_weighted:
            arguments["log_weights"] = "float64[::1]"
            tile_lines += [
                "for lane in range(lane_count):",
                "    log_weights[start + lane] = lanes.log_weights[0, lane]",
            ]
    else:
        arguments |= {"counters": "COUNTERS", "sums": "float64[:, ::1]"}
        if is_weighted:
            imports["tables.draw_sinks"] = ["count_weighted_draws"]
            prologue += ["scale = -float('inf')"]
            tile_lines += ["scale = count_weighted_draws(counters, lanes, lane_count, sums, scale)"]
            epilogue += ["return scale"]
        else:
            imports["tables.draw_sinks"] = ["count_draws"]
            tile_lines += ["count_draws(counters, lanes, lane_count, sums)"]
    body = [
        '"""Make `draw_count` independent draws, numbered from `first_draw`, one tile at a '
        'time."""',
        "width, zero = lanes.state.shape[1], int64(0)",
        *prologue,
        "for start in range(0, draw_count, width):",
        "    lane_count = width if start + width < draw_count else draw_count - start",
        *(f"    {line}" for line in tile_lines),
        *epilogue,
    ]
    return _generate_module(
        f"{'weighted' if is_weighted else 'ancestral'}_{sink}", imports, arguments, body
    )


def _generate_gibbs_source(code_type: str, has_mixing_moves: bool) -> KernelSource:
    arguments = {
        "program": "PROGRAM",
        "chain_step_count": "int64",
        "lanes": f"get_lanes_type({code_type})",
        "key": "uint64[::1]",
        "first_chain": "int64",
        "chain_count": "int64",
        "start": "int64",
        "stop": "int64",
        "thin": "int64",
        "counters": "COUNTERS",
        "totals": "TOTALS",
        "recorded_ids": "int64[::1]",
        "out": f"{code_type}[:, ::1]",
        "total_chain_count": "int64",
        "draw_count": "int64",
    }
    imports = {
        "tables.table_sweep": ["run_sweep"],
        "simd.simd_random": ["seed_generators"],
        "tables.draw_sinks": [
            "add_conditionals",
            "count_chain_states",
            "flush_counts",
            "record_states",
        ],
        "simd.simd_vectors": ["fence_stores"],
    }
    sweep_lines = ["run_sweep(program, zero, chain_step_count, lanes, zero, cold_width)"]
    if has_mixing_moves:
        arguments |= {
            "hot_program": "PROGRAM",
            "blocks": "TREE_BLOCKS",
            "moves": "DETERMINISTIC_MOVES",
            "scratch": "float32[:, ::1]",
            "sums": "float64[:, ::1]",
        }
        imports |= {
            "tables.replica_exchange": ["exchange_replicas"],
            "tables.joint_move_sweep": ["run_joint_moves"],
            "tables.tree_block_sweep": ["draw_tree_blocks"],
        }
        sweep_lines += [
            "draw_tree_blocks(program, blocks, lanes, scratch, zero, cold_width)",
            "run_joint_moves(program, moves, lanes, scratch, sums, zero, cold_width)",
            "if width > cold_width:  # the other lanes are replicas at higher temperatures",
            "    run_sweep(hot_program, zero, chain_step_count, lanes, cold_width, width)",
            "    draw_tree_blocks(hot_program, blocks, lanes, scratch, cold_width, width)",
            "    run_joint_moves(hot_program, moves, lanes, scratch, sums, cold_width, width)",
            "    exchange_replicas(program, hot_program, chain_step_count, lanes, totals, t % 2)",
        ]
    body = [
        '"""Run sweeps `start` to `stop` of a segment, counting and recording every `thin`-th.',
        "",
        "The first `chain_step_count` steps update the chain; the others are drawn given its "
        "state.",
        '"""',
        "width, cold_width, zero = lanes.state.shape[1], totals.counts.shape[1], int64(0)",
        "if start == 0:",
        "    seed_generators(lanes.generators, key, first_chain * (width // cold_width), width)",
        "unflushed_count = 0",
        "for t in range(start, stop):",
        *(f"    {line}" for line in sweep_lines),
        "    if (t + 1) % thin == 0:",
        "        run_sweep(program, chain_step_count, len(program.steps), lanes, zero, cold_width)",
        "        add_conditionals(program, counters, lanes, cold_width, totals.counts)",
        "        count_chain_states(counters, lanes, cold_width, totals.byte_counts)",
        "        unflushed_count += 1",
        "        column = t // thin * total_chain_count + first_chain",
        "        if column < draw_count:",
        "            count = chain_count if column + chain_count < draw_count else draw_count "
        "- column",
        "            record_states(lanes.state, recorded_ids, count, out, column)",
        "    if unflushed_count == 255 or (unflushed_count and t + 1 == stop):",
        "        flush_counts(totals.byte_counts, totals.counts)",
        "        unflushed_count = 0",
        "fence_stores()",
    ]
    return _generate_module("mixing" if has_mixing_moves else "gibbs", imports, arguments, body)


def generate_wrapper_source(module: str, function: str, **arguments: str) -> KernelSource:
    """Generate a kernel that calls `function`. `arguments` maps parameters to Numba types."""
    body = [f"return {function}({', '.join(arguments)})"]
    return _generate_module(module.rpartition(".")[2], {module: [function]}, arguments, body)


def generate_csv_source(code_type: str) -> KernelSource:
    return generate_wrapper_source(
        "text.row_formatting",
        "join_rows",
        codes=f"{code_type}[:, ::1]",
        start="int64",
        stop="int64",
        first_label="int64[::1]",
        label_starts="int64[::1]",
        labels="uint8[:, ::1]",
        out="uint8[:, ::1]",
    )


@cache
def generate_rows_source(width: int) -> KernelSource:
    """Generate the batched elimination kernel, for tiles of `width` rows."""
    arguments = {
        "program": "ROW_PROGRAM",
        "tile": "TILE",
        "codes": "uint16[:, ::1]",
        **dict.fromkeys(["values", "weights", "beliefs"], "float64[::1]"),
        "log_z": "float64[:, ::1]",
        "first_row": "int64",
        "budget": "int64",
    }
    body = [f"return eliminate_rows({', '.join(arguments)}, {width})"]
    return _generate_module(
        "rows", {"elimination.batch_elimination": ["eliminate_rows"]}, arguments, body
    )


def _generate_module(
    name: str, imports: dict[str, list[str]], arguments: dict[str, str], body: list[str]
) -> KernelSource:
    type_names = {type_text.partition("(")[0].partition("[")[0] for type_text in arguments.values()}
    identifiers = set(re.findall(r"\w+", " ".join(arguments.values())))
    scalar_types = sorted(
        identifier
        for identifier in identifiers
        if re.fullmatch(r"(u?int|float)\d+|boolean", identifier)
    )
    is_continuous = next(iter(imports)).startswith("continuous.")
    signatures = "continuous.continuous_signatures" if is_continuous else "discrete_signatures"
    imports = imports | {signatures: sorted(type_names - {*scalar_types})}
    lines = [
        "# Generated by pgmdsl. The model's structure and parameters are passed as arguments.",
        *([f"from numba import {', '.join(scalar_types)}"] if scalar_types else []),
        "",
        *(
            f"from pgmdsl.kernels.{module} import {', '.join(names)}"
            for module, names in sorted(imports.items())
            if names
        ),
        "",
        "SIGNATURE = (",
        *(f"    {type_text},  # {argument}" for argument, type_text in arguments.items()),
        ")",
        "",
        "",
        f"def kernel({', '.join(arguments)}):",
        indent("\n".join(body), "    "),
    ]
    return KernelSource(name, "\n".join(lines) + "\n")


SEARCH_SOURCE = generate_wrapper_source(
    "elimination.constraint_search",
    "solve_constraints",
    problem="CONSTRAINTS",
    search="SEARCH",
    key="uint64",
    max_failures="int64",
    solutions="int64[:, ::1]",
    stop="uint8[::1]",
)
ORDERING_SOURCE = generate_wrapper_source(
    "elimination.min_fill_ordering",
    "find_order",
    graph="GRAPH",
    tables="TABLES",
    axes="int64[::1]",
    first_vertex="int64",
    max_greedy_bits="float64",
    fill_weighting="float64",
    entry_budget="float64",
    work_budget="int64",
    order="int64[::1]",
)
PARTITION_SOURCE = generate_wrapper_source(
    "elimination.bucket_partition",
    "partition_buckets",
    tree="TREE",
    factor_count="int64",
    order="int64[::1]",
    max_entries="float64",
)
MESSAGES_SOURCE = generate_wrapper_source(
    "elimination.message_passing",
    "run_pass",
    tree="TREE",
    buffers="ELIMINATION_BUFFERS",
    task="int64",
    first_index="int64",
    out="float64[::1]",
    stop="uint8[::1]",
)
SCHEDULE_OFFSETS_SOURCE = generate_wrapper_source(
    "elimination.schedule_execution", "compute_operand_offsets", tree="TREE", schedule="SCHEDULE"
)
RUN_SCHEDULE_SOURCE = generate_wrapper_source(
    "elimination.schedule_execution",
    "run_schedule",
    schedule="SCHEDULE",
    workspace="SCHEDULE_WORKSPACE",
)
FLOAT_FORMAT_SOURCE = generate_wrapper_source(
    "text.float_formatting",
    "format_floats",
    floats="int64[::1]",
    terminator="int64",
    out="uint8[::1]",
    offset="int64",
    ends="int64[::1]",
)
DICTIONARY_ENCODE_SOURCE = generate_wrapper_source(
    "text.string_encoding",
    "encode_strings",
    starts="int64[::1]",
    data="uint8[::1]",
    slots="uint64[:, ::1]",
    first_rows="int64[::1]",
    codes="uint8[::1]",
)
ADJACENCY_SOURCE = generate_wrapper_source(
    "pairwise.graph_traversal", "traverse_graph", graph="ADJACENCY", marks="int32[::1]"
)
RUNS_SOURCE = generate_wrapper_source(
    "pairwise.neighbour_runs",
    "find_runs",
    graph="ADJACENCY",
    sites="int32[:, ::1]",
    slots="int32[::1]",
    bias_count="int64",
    blocks="BLOCKS",
    sources="int32[::1]",
    run_ids="int32[::1]",
)
PAIRWISE_SOURCE = generate_wrapper_source(
    "pairwise.pairwise_chain",
    "advance_chains",
    program="PAIRWISE_PROGRAM",
    chains="PAIRWISE_STATE",
    key="uint64[::1]",
    first_chain="int64",
    start="int64",
    stop="int64",
    thin="int64",
    weight_interval="int64",
    should_shift="int64",
    counters="PAIRWISE_COUNTERS",
    totals="TOTALS",
    recorded_ids="int64[::1]",
    out="uint8[:, ::1]",
    total_chain_count="int64",
    draw_count="int64",
)
CLUSTERS_SOURCE = generate_wrapper_source(
    "pairwise.swendsen_wang",
    "move_clusters",
    bonds="BONDS",
    forest="FOREST",
    state="uint8[::1]",
    chain_count="int64",
    key="uint64[::1]",
    first_stream="int64",
)
