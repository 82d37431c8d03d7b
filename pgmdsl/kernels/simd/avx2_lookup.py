"""AVX2 lookup in a table of up to 256 entries. AVX2's only fast permute moves bytes.

Each chunk of 16 entries is split into byte planes: their first bytes, their second bytes, and so
on. A shuffle then finds one byte of the result for 32 lanes. Every step stays within its half of a
register, so interleaving the planes undoes the order in which the indices were packed.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from pgmdsl.kernels.simd.simd_vectors import (
    call_llvm,
    emit_broadcast,
    emit_shuffle,
    hide_from_optimiser,
    join_vectors,
    split_vector,
)

_HALF_BYTES = 16  # bytes that one shuffle can index
_BYTES = ir.VectorType(ir.IntType(8), 2 * _HALF_BYTES)
_PACK_INSTRUCTIONS = {32: "packusdw", 16: "packuswb"}


def look_up_by_planes(builder: Any, table: Any, size: Any, index: Any) -> Any:
    width = index.type.element.width // 8
    packed_indices = _pack_indices(builder, index)

    def look_up_chunk(start: Any) -> list[Any]:
        """An index outside the chunk gets its top bit set, for which a shuffle gives 0."""
        chunk_base = emit_broadcast(builder, builder.trunc(start, _BYTES.element), _BYTES.count)
        offsets = (builder.sub(register, chunk_base) for register in packed_indices)
        chunk_indices = [
            call_llvm(builder, "llvm.uadd.sat.v32i8", _BYTES, x, _BYTES(0x70)) for x in offsets
        ]
        planes = _load_planes(builder, builder.gep(table, [start]), width)
        return [
            _shuffle_bytes(builder, plane, register)
            for register in chunk_indices
            for plane in planes
        ]

    step = size.type(_HALF_BYTES)
    slots = [cgutils.alloca_once_value(builder, x) for x in look_up_chunk(size.type(0))]
    with cgutils.for_range_slice(builder, step, size, step) as (start, _):
        for slot, part in zip(slots, look_up_chunk(start), strict=True):
            builder.store(builder.or_(builder.load(slot), part), slot)
    result_planes = list(map(builder.load, slots))
    parts = (
        _interleave_bytes(builder, result_planes[i : i + width], 1)
        for i in range(0, len(result_planes), width)
    )
    return builder.bitcast(join_vectors(builder, [x for part in parts for x in part]), index.type)


def _pack_indices(builder: Any, index: Any) -> list[Any]:
    registers = split_vector(builder, index, 256 // index.type.element.width)
    while (register_type := registers[0].type) != _BYTES:
        packed_type = ir.VectorType(
            ir.IntType(register_type.element.width // 2), 2 * register_type.count
        )
        name = f"llvm.x86.avx2.{_PACK_INSTRUCTIONS[register_type.element.width]}"
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [call_llvm(builder, name, packed_type, *pair) for pair in pairs]
    return registers


def _load_planes(builder: Any, chunk: Any, width: int) -> list[Any]:
    """Split `chunk` into `width` byte planes, each duplicated in both halves of its register."""
    halves = builder.bitcast(chunk, ir.VectorType(_BYTES.element, _HALF_BYTES).as_pointer())
    plane_order = [i for byte in range(width) for i in range(byte, _HALF_BYTES, width)] * 2
    loaded_halves = (
        builder.load(builder.gep(halves, [ir.IntType(32)(i)]), align=1) for i in range(width)
    )
    if width == 1:
        return [join_vectors(builder, [next(loaded_halves)] * 2)]
    duplicates = (
        hide_from_optimiser(builder, join_vectors(builder, [half, half])) for half in loaded_halves
    )
    return _interleave_bytes(
        builder,
        [_shuffle_bytes(builder, x, _BYTES(plane_order)) for x in duplicates],
        _HALF_BYTES // width,
    )


def _interleave_bytes(builder: Any, registers: list[Any], unit_bytes: int) -> list[Any]:
    """Interleave `registers`, taking `unit_bytes` from each in turn."""
    if len(registers) == 1:
        return registers
    pairs = list(zip(registers[::2], registers[1::2], strict=True))
    result = []
    for start in (0, _HALF_BYTES // 2):
        order = [
            source + half + offset + byte
            for half in (0, _HALF_BYTES)
            for offset in range(start, start + _HALF_BYTES // 2, unit_bytes)
            for source in (0, _BYTES.count)
            for byte in range(unit_bytes)
        ]
        result += _interleave_bytes(
            builder, [emit_shuffle(builder, *pair, order) for pair in pairs], 2 * unit_bytes
        )
    return result


def _shuffle_bytes(builder: Any, table: Any, index: Any) -> Any:
    return call_llvm(builder, "llvm.x86.avx2.pshuf.b", _BYTES, table, index)
