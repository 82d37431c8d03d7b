"""`table[start + index]` in every lane: the only operation written per instruction set.

A register permute looks up a short table far faster than a gather does. A longer table takes one
permute per chunk, up to the size at which a gather is faster. `avx2_lookup.py` has the AVX2 method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pgmdsl.kernels.kernel_arrays import LANES
from pgmdsl.kernels.simd.avx2_lookup import look_up_by_planes
from pgmdsl.kernels.simd.simd_vectors import (
    I32,
    VectorType,
    call_llvm,
    define_intrinsic,
    emit_broadcast,
    emit_index_check,
    get_element_pointer,
    hide_from_optimiser,
    join_vectors,
    split_vector,
)

LookupMethod = Callable[[Any, Any, Any, Any], Any]  # (builder, first entry, size, index) -> entries


@dataclass(frozen=True)
class _Permute:
    """Lookup by AVX-512 register permutes."""

    chunk_size: int  # table entries that one instruction can index
    max_size: int  # table entries beyond which a gather is faster
    # (builder, chunk, a register of indices) -> entries
    emit_permute: Callable[[Any, Any, Any], Any]

    def __call__(self, builder: Any, table_start: Any, size: Any, index: Any) -> Any:
        return _look_up_by_permute(builder, self, table_start, size, index)


def _make_permute_emitter(suffix: str) -> Callable[[Any, Any, Any], Any]:
    def emit_ir(builder: Any, chunk: Any, index: Any) -> Any:
        low, high = split_vector(builder, chunk, index.type.count)
        name = f"llvm.x86.avx512.vpermi2var.{suffix}.512"
        return call_llvm(builder, name, index.type, low, index, high)

    return emit_ir


def _make_planes_method(max_size: int) -> LookupMethod:
    def emit_ir(builder: Any, table_start: Any, size: Any, index: Any) -> Any:
        slot = cgutils.alloca_once(builder, index.type)
        with builder.if_else(builder.icmp_signed(">", size, size.type(max_size))) as (
            if_large,
            if_small,
        ):
            with if_large:
                builder.store(_look_up_by_scalar_loads(builder, table_start, index), slot)
            with if_small:
                builder.store(look_up_by_planes(builder, table_start, size, index), slot)
        return builder.load(slot)

    return emit_ir


# Keyed by CPU feature and bits per entry, best first. Other machines use scalar loads.
_LOOKUP_METHODS: dict[tuple[str, int], LookupMethod] = {
    ("+avx512bw", 16): _Permute(64, 2048, _make_permute_emitter("hi")),
    ("+avx512bw", 32): _Permute(32, 512, _make_permute_emitter("d")),
    ("+avx2", 8): look_up_by_planes,
    ("+avx2", 16): _make_planes_method(256),
    ("+avx2", 32): _make_planes_method(96),
}


def _get_cpu_features(context: Any) -> list[str]:
    return str(context.codegen().magic_tuple()[2]).split(",")


@define_intrinsic
def prefers_byte_lookup(typing_context: Any) -> Any:
    """Return whether two byte lookups are faster than one 16-bit lookup: a per-CPU constant."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        features = _get_cpu_features(context)
        return ir.IntType(1)("+avx2" in features and "+avx512bw" not in features)

    return types.boolean(), emit_ir


@define_intrinsic
def look_up_lanes(typing_context: Any, table: Any, start: Any, size: Any, index: Any) -> Any:
    """Return `table[start + index]`. `table` needs LANES entries of padding.

    Each index is below `size`, and has the bit width of an entry.
    """
    width, result = table.dtype.bitwidth, VectorType(table.dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset, length = (
            context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)
        )
        padded_length = builder.add(length, length.type(LANES))
        table_start = get_element_pointer(context, builder, table, args[0], [offset], padded_length)
        if context.enable_boundscheck:
            _emit_bounds_check(context, builder, args[3], length)
        table_start = builder.bitcast(table_start, ir.IntType(width).as_pointer())
        features = _get_cpu_features(context)
        methods = [
            m for (flag, bits), m in _LOOKUP_METHODS.items() if flag in features and bits == width
        ]
        if methods:
            entries = methods[0](builder, table_start, length, args[3])
        else:
            entries = _look_up_by_scalar_loads(builder, table_start, args[3])
        return builder.bitcast(entries, context.get_value_type(result))

    return (result(table, start, size, index), emit_ir) if index.dtype.bitwidth == width else None


def _emit_bounds_check(context: Any, builder: Any, index: Any, size: Any) -> None:
    """Check `index < size`: otherwise a permute is wrong, and a gather reads out of bounds."""
    type_suffix = f"v{index.type.count}i{index.type.element.width}"
    max_index = call_llvm(
        builder, f"llvm.vector.reduce.umax.{type_suffix}", index.type.element, index
    )
    is_out_of_range = builder.icmp_signed(">=", builder.zext(max_index, size.type), size)
    emit_index_check(
        context, builder, is_out_of_range, "a lane's index is past the end of its table"
    )


def _look_up_by_permute(
    builder: Any, permute: _Permute, table_start: Any, size: Any, index: Any
) -> Any:
    registers = split_vector(builder, index, 512 // index.type.element.width)

    def look_up_chunk(start: Any) -> list[Any]:
        chunk_type = ir.VectorType(index.type.element, permute.chunk_size)
        pointer = builder.bitcast(builder.gep(table_start, [start]), chunk_type.as_pointer())
        chunk = builder.load(pointer, align=1)
        return [permute.emit_permute(builder, chunk, register) for register in registers]

    step = size.type(permute.chunk_size)
    slots = [cgutils.alloca_once_value(builder, part) for part in look_up_chunk(size.type(0))]
    with builder.if_then(builder.icmp_signed(">", size, step)):
        needs_gather = builder.icmp_signed(">", size, size.type(permute.max_size))
        with builder.if_else(needs_gather) as (gather, loop):
            with gather:
                for slot, register in zip(slots, registers, strict=True):
                    builder.store(_look_up_by_gather(builder, table_start, register), slot)
            with loop, cgutils.for_range_slice(builder, step, size, step) as (start, _):
                chunk_base = builder.trunc(start, index.type.element)
                chunk_base = emit_broadcast(builder, chunk_base, registers[0].type.count)
                for slot, register, part in zip(
                    slots, registers, look_up_chunk(start), strict=True
                ):
                    is_before_chunk = builder.icmp_unsigned("<", register, chunk_base)
                    builder.store(builder.select(is_before_chunk, builder.load(slot), part), slot)
    return join_vectors(builder, [builder.load(slot) for slot in slots])


def _look_up_by_gather(builder: Any, table_start: Any, index: Any) -> Any:
    """Gather 32-bit words, the narrowest that CPUs support, and truncate them to entries."""
    count, entry_bytes = index.type.count, index.type.element.width // 8
    address_type, word_type = ir.VectorType(ir.IntType(64), count), ir.VectorType(I32, count)
    base = emit_broadcast(builder, builder.ptrtoint(table_start, ir.IntType(64)), count)
    addresses = builder.add(
        base, builder.mul(builder.zext(index, address_type), address_type(entry_bytes))
    )
    pointers = builder.inttoptr(addresses, ir.VectorType(I32.as_pointer(), count))
    full_mask = ir.VectorType(ir.IntType(1), count)(1)
    name = f"llvm.masked.gather.v{count}i32.v{count}p0"
    entries = call_llvm(
        builder, name, word_type, pointers, I32(1), full_mask, word_type(ir.Undefined)
    )
    return builder.trunc(entries, index.type)


def _look_up_by_scalar_loads(builder: Any, table_start: Any, index: Any) -> Any:
    """Load each lane through memory, which is faster than extracting and inserting lanes."""
    slot = cgutils.alloca_once_value(builder, index)
    lanes = hide_from_optimiser(builder, builder.bitcast(slot, index.type.element.as_pointer()))
    with cgutils.for_range(builder, I32(LANES)) as loop:
        lane = builder.gep(lanes, [loop.index])
        entry = builder.gep(table_start, [builder.zext(builder.load(lane), ir.IntType(64))])
        builder.store(builder.load(entry), lane)
    return builder.load(slot)
