"""A vector type for Numba: 64 lanes, each one draw or one chain.

LLVM splits a vector into whatever registers the machine has, so one source serves AVX-512, AVX2
and Arm. Arithmetic wraps and never widens; a scalar operand takes the vector's type.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pgmdsl.kernels.kernel_arrays import LANES

Vector = Any  # a value of VectorType, in annotations

I32 = ir.IntType(32)

# Numba recompiles a helper for each argument type, and types a literal such as 0 by its value.
int64: Any = np.int64
uint64: Any = np.uint64  # an unsigned index needs no negative-index check

# Kernels allocate nothing, so they need no reference counts; and only kernels call helpers.
JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def force_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that LLVM always inlines, so that vectors stay in registers."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **JIT_OPTIONS)(function))


def inline_always[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a single-caller helper as part of its caller, by inlining Numba's IR.

    Numba otherwise optimises a helper and its callees again at every level above it.
    """
    return cast(Function, njit(inline="always", **JIT_OPTIONS)(function))


def no_force_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that may remain a separate function, even if its caller is inlined."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=False, **JIT_OPTIONS)(function))


def define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define an LLVM intrinsic. `definition` maps argument types to (signature, emitter)."""
    return cast(Callable[..., Any], intrinsic(definition))


@define_intrinsic
def is_flag_set(typing_context: Any, flag: Any) -> Any:
    """Load `flag[0]` atomically on every call, since another thread sets it."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(flag)(context, builder, args[0]).data
        return builder.load_atomic(data, "monotonic", 1)

    return flag.dtype(flag), emit_ir


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype} x {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def emit_shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def split_vector(builder: Any, vector: Any, count: int) -> list[Any]:
    starts = range(0, vector.type.count, count)
    return [emit_shuffle(builder, vector, vector, range(start, start + count)) for start in starts]


def join_vectors(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        all_lanes = range(2 * parts[0].type.count)
        parts = [
            emit_shuffle(builder, a, b, all_lanes)
            for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def emit_broadcast(builder: Any, scalar: Any, count: int) -> Any:
    one_lane = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, one_lane, one_lane, [0] * count)


def hide_from_optimiser(builder: Any, value: Any) -> Any:
    """Return `value` through empty inline assembly, so that LLVM cannot optimise across it."""
    constraint = "x" if isinstance(value.type, ir.VectorType) else "r"
    return builder.asm(
        ir.FunctionType(value.type, [value.type]), "", f"={constraint},0", [value], False
    )


def call_llvm(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def to_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: VectorType) -> Any:
    if isinstance(value_type, VectorType):
        return value
    return emit_broadcast(
        builder, context.cast(builder, value, value_type, vector.dtype), vector.count
    )


def emit_index_check(context: Any, builder: Any, is_invalid: Any, message: str) -> None:
    with cgutils.if_unlikely(builder, is_invalid):
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def get_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: list[Any], count: Any
) -> Any:
    """Return a pointer to `array[index]`. NUMBA_BOUNDSCHECK=1 checks `count` elements."""
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last_index = builder.add(index[-1], builder.sub(count, count.type(1)))
        for position in (index, [*index[:-1], last_index]):
            cgutils.get_item_pointer(context, builder, array_type, view, position, boundscheck=True)
    return cgutils.get_item_pointer(context, builder, array_type, view, index)


def _get_vector_pointer(
    context: Any, builder: Any, signature: Any, args: Any, vector: VectorType
) -> Any:
    argument_types = signature.args
    index = [context.cast(builder, args[i], argument_types[i], types.intp) for i in (1, 2)]
    count = context.get_constant(types.intp, vector.count)
    pointer = get_element_pointer(context, builder, argument_types[0], args[0], index, count)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _emit_load(vector: VectorType, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_get_vector_pointer(context, builder, signature, args, vector), align=1)


def make_loader(count: int) -> Callable[..., Any]:
    @define_intrinsic
    def load_vector(typing_context: Any, array: Any, row: Any, column: Any) -> Any:
        """Load `array[row, column : column + count]`."""
        vector = VectorType(array.dtype, count)
        return vector(array, row, column), partial(_emit_load, vector)

    return load_vector


load_lanes = make_loader(LANES)


@define_intrinsic
def load_n_lanes(typing_context: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """Load `count` lanes, where `count` is a literal in the kernel's source."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = VectorType(array.dtype, count.literal_value)
    return vector(array, row, column, count), partial(_emit_load, vector)


@define_intrinsic
def gather_lanes(typing_context: Any, array: Any, indices: Any) -> Any:
    """Load `array[indices]`. Scalar loads are no slower than a 64-bit gather instruction."""
    vector = VectorType(array.dtype, indices.count)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, i64 = context.get_value_type(vector)(ir.Undefined), ir.IntType(64)
        for lane in map(I32, range(vector.count)):
            index = builder.zext(builder.extract_element(args[1], lane), i64)
            entry = builder.load(
                get_element_pointer(context, builder, array, args[0], [index], i64(1))
            )
            result = builder.insert_element(result, entry, lane)
        return result

    return vector(array, indices), emit_ir


def _make_storer(bypass_cache: bool) -> Callable[..., Any]:
    @define_intrinsic
    def store_vector(typing_context: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
            pointer = _get_vector_pointer(context, builder, signature, args, value)
            if bypass_cache and context.enable_boundscheck:
                offset = builder.trunc(builder.ptrtoint(pointer, I32), ir.IntType(6))
                is_misaligned = builder.icmp_unsigned("!=", offset, offset.type(0))
                emit_index_check(context, builder, is_misaligned, "a streamed store is not aligned")
            instruction = builder.store(args[3], pointer, align=64 if bypass_cache else 1)
            if bypass_cache:
                instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

        return (
            (types.void(array, row, column, value), emit_ir) if value.dtype == array.dtype else None
        )

    return store_vector


store_lanes = _make_storer(bypass_cache=False)
# needs 64-byte alignment, and a final `fence_stores`
stream_lanes = _make_storer(bypass_cache=True)


@define_intrinsic
def prefetch_lanes(typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch `array[row, column]` into the CPU cache."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, args, VectorType(array.dtype))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, row, column), emit_ir


@define_intrinsic
def fence_stores(typing_context: Any) -> Any:
    """Make streamed stores visible to other threads."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit_ir


@define_intrinsic
def fill_lanes(typing_context: Any, value: Any, dtype: Any) -> Any:
    """Return a vector with `value` in every lane."""
    vector = VectorType(dtype.dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return to_vector(context, builder, args[0], signature.args[0], vector)

    return vector(value, dtype), emit_ir


@define_intrinsic
def cast_lanes(typing_context: Any, value: Any, dtype: Any) -> Any:
    """Convert each lane to `dtype`. Integers and masks are treated as unsigned."""
    source, result = value.dtype, VectorType(dtype.dtype, value.count)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_widening = source == types.boolean or result.dtype.bitwidth > source.bitwidth
        if isinstance(source, types.Float):
            emit_cast = builder.fpext if is_widening else builder.fptrunc
        elif isinstance(result.dtype, types.Float):
            emit_cast = builder.uitofp
        else:
            emit_cast = builder.zext if is_widening else builder.trunc
        return emit_cast(args[0], context.get_value_type(result))

    return result(value, dtype), emit_ir


@define_intrinsic
def bitcast_lanes(typing_context: Any, value: Any, dtype: Any) -> Any:
    """Reinterpret the bits of `value` as lanes of `dtype`."""
    result = VectorType(dtype.dtype, value.count * value.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value, dtype), emit_ir


@define_intrinsic
def select_lanes(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    vector = if_true if isinstance(if_true, VectorType) else if_false

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (to_vector(context, builder, args[i], signature.args[i], vector) for i in (1, 2))
        return builder.select(args[0], a, b)

    return vector(mask, if_true, if_false), emit_ir


@define_intrinsic
def pack_mask(typing_context: Any, mask: Any) -> Any:
    """Return `mask` as an integer, with lane 0 in the lowest bit."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.uint64(mask), emit_ir


@define_intrinsic
def count_set_bits(typing_context: Any, word: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(word), emit_ir


@define_intrinsic
def extend_mask(typing_context: Any, mask: Any, dtype: Any) -> Any:
    """Return -1 where `mask` is set, else 0. Subtracting it saves an instruction over adding 1."""
    result = VectorType(dtype.dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sext(args[0], context.get_value_type(result))

    return result(mask, dtype), emit_ir


def _make_reducer(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @define_intrinsic
    def reduce_lanes(typing_context: Any, value: Any) -> Any:
        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            # A fixed pairwise order gives the same rounding on every machine.
            reduced = args[0]
            while (half := reduced.type.count // 2) > 0:
                low = emit_shuffle(builder, reduced, reduced, range(half))
                reduced = combine(
                    builder, low, emit_shuffle(builder, reduced, reduced, range(half, 2 * half))
                )
            return builder.extract_element(reduced, I32(0))

        return value.dtype(value), emit_ir

    return reduce_lanes


def _emit_float_max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


reduce_sum = _make_reducer(ir.IRBuilder.fadd)
reduce_max = _make_reducer(_emit_float_max)


def _define_operator(
    function: Any, integer_op: Any, float_op: Any, returns_mask: bool = False
) -> None:
    @type_callable(function)  # type: ignore[untyped-decorator]
    def make_typer(typing_context: Any) -> Any:
        def infer_type(a: Any, b: Any) -> Any:
            if isinstance(a, VectorType) and (b == a or isinstance(b, types.Number)):
                return VectorType(types.boolean, a.count) if returns_mask else a
            return None

        return infer_type

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, operand_type = signature.args
        operation = float_op if isinstance(vector.dtype, types.Float) else integer_op
        return operation(
            builder, args[0], to_vector(context, builder, args[1], operand_type, vector)
        )

    lower_builtin(function, VectorType, VectorType)(emit_ir)
    lower_builtin(function, VectorType, types.Number)(emit_ir)


def _make_comparison(symbol: str) -> tuple[Any, Any, bool]:
    return (
        lambda builder, a, b: builder.icmp_unsigned(symbol, a, b),
        lambda builder, a, b: builder.fcmp_ordered(symbol, a, b),
        True,
    )


def select_max(a: Vector, b: Vector) -> Vector:
    """Return the larger float in each lane, or `b` where `a` is NaN."""
    raise TypeError("only kernels can call this")


_define_operator(select_max, None, _emit_float_max)
_define_operator(operator.add, ir.IRBuilder.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, None, ir.IRBuilder.fdiv)
_define_operator(operator.and_, ir.IRBuilder.and_, None)
_define_operator(operator.or_, ir.IRBuilder.or_, None)
_define_operator(operator.xor, ir.IRBuilder.xor, None)
_define_operator(operator.lshift, ir.IRBuilder.shl, None)
_define_operator(operator.rshift, ir.IRBuilder.lshr, None)
_define_operator(operator.eq, *_make_comparison("=="))
_define_operator(operator.lt, *_make_comparison("<"))
_define_operator(operator.gt, *_make_comparison(">"))
