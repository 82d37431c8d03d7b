"""Intrinsics by which a form's kernel accesses rows and tables, and kernels call each other."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pgmdsl.kernels.continuous.continuous_arrays import FORM_LANES, SCRATCH_ROW
from pgmdsl.kernels.continuous.llvm_tracing import TracedVector, select_where
from pgmdsl.kernels.simd.simd_vectors import (
    I32,
    VectorType,
    define_intrinsic,
    emit_broadcast,
    get_element_pointer,
)

_FORM_VECTOR = VectorType(types.float64, FORM_LANES)
_I64 = ir.IntType(64)


def _load_element(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.load(get_element_pointer(context, builder, array_type, array, [index], _I64(1)))


def _get_row_pointer(
    context: Any, builder: Any, array_type: Any, values: Any, row: Any, lane: Any
) -> Any:
    pointer = get_element_pointer(
        context, builder, array_type, values, [row, lane], _I64(FORM_LANES)
    )
    return builder.bitcast(pointer, context.get_value_type(_FORM_VECTOR).as_pointer())


def _resolve_slot(builder: Any, slot: Any) -> tuple[Any, Any]:
    """Return whether `slot` is fixed, and its row."""
    slot = builder.sext(slot, _I64)
    is_fixed = builder.icmp_signed("<", slot, _I64(0))
    return is_fixed, builder.select(is_fixed, _I64(SCRATCH_ROW), slot)


@define_intrinsic
def load_constant(typing_context: Any, numbers: Any, index: Any) -> Any:
    """Return `numbers[index]` in every lane."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_broadcast(builder, _load_element(context, builder, numbers, *args), FORM_LANES)

    return _FORM_VECTOR(numbers, types.int64), emit_ir


@define_intrinsic
def read_slot(typing_context: Any, values: Any, tables: Any, slot: Any, lane: Any) -> Any:
    """Load a slot. Its sign says if it is observed, so that new evidence needs no new kernel."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_fixed, row = _resolve_slot(builder, args[2])
        table_index = builder.select(is_fixed, builder.neg(builder.sext(args[2], _I64)), _I64(0))
        fixed_value = emit_broadcast(
            builder, _load_element(context, builder, tables, args[1], table_index), FORM_LANES
        )
        row_value = builder.load(
            _get_row_pointer(context, builder, values, args[0], row, args[3]), align=8
        )
        return builder.select(is_fixed, fixed_value, row_value)

    return _FORM_VECTOR(values, tables, types.int32, types.int64), emit_ir


@define_intrinsic
def add_to_slot(
    typing_context: Any, values: Any, slot: Any, offset: Any, lane: Any, increment: Any
) -> Any:
    """Add `increment` to the row that is `offset` after the row of `slot`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = builder.add(_resolve_slot(builder, args[1])[1], args[2])
        pointer = _get_row_pointer(context, builder, values, args[0], row, args[3])
        builder.store(builder.fadd(builder.load(pointer, align=8), args[4]), pointer, align=8)

    return types.void(values, types.int32, types.int64, types.int64, increment), emit_ir


@define_intrinsic
def look_up_table(typing_context: Any, tables: Any, indices: Any) -> Any:
    """Return `tables[indices]`, or NaN where an index is out of range."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = context.make_array(tables)(context, builder, args[0]).nitems
        position = TracedVector(builder, args[1])
        end = position.wrap_value(
            emit_broadcast(builder, builder.sitofp(size, ir.DoubleType()), FORM_LANES)
        )
        is_in_range = (position >= 0) & (position < end)
        safe_indices = select_where(is_in_range, position, 0).cast("fptosi", I32).value
        entries = args[1]
        for lane in map(I32, range(FORM_LANES)):
            index = builder.zext(builder.extract_element(safe_indices, lane), _I64)
            entries = builder.insert_element(
                entries, _load_element(context, builder, tables, args[0], index), lane
            )
        return select_where(is_in_range, position.wrap_value(entries), math.nan).value

    return indices(tables, indices), emit_ir


@define_intrinsic
def call_kernel(typing_context: Any, entry: Any, arguments: Any) -> Any:
    """Call the kernel at address `entry`. `arguments` must match its signature's types exactly.

    So a new form is compiled alone, and the kernels that call forms are compiled only once.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention, argument_types = context.call_conv, list(arguments)
        kernel = builder.inttoptr(
            args[0], convention.get_function_type(types.none, argument_types).as_pointer()
        )
        argument_values = cgutils.unpack_tuple(builder, args[1])
        status, _ = convention.call_function(
            builder, kernel, types.none, argument_types, argument_values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, arguments), emit_ir
