"""Tracing of vector functions written in Python, to emit them as LLVM IR.

Numba sees each as one intrinsic, so a form that calls `exp` compiles as fast as one that adds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

from llvmlite import ir

from pgmdsl.kernels.simd.simd_vectors import VectorType, call_llvm, define_intrinsic, to_vector


def _make_binary_operator(
    float_op: str, integer_op: str = "", is_reflected: bool = False
) -> Callable[..., TracedVector]:
    def apply_operator(self: TracedVector, other: Any) -> TracedVector:
        operands = (self.value, self.coerce_operand(other).value)[:: -1 if is_reflected else 1]
        return self.wrap_value(
            getattr(self.builder, float_op if self.is_float else integer_op)(*operands)
        )

    return apply_operator


def _make_comparison(symbol: str) -> Callable[..., TracedVector]:
    return lambda self, other: self.wrap_value(
        self.builder.fcmp_ordered(symbol, self.value, self.coerce_operand(other).value)
    )


@dataclass(frozen=True, eq=False)
class TracedVector:
    """An LLVM vector of floats, integers or booleans, in the function being emitted."""

    builder: Any
    value: Any

    __add__ = __radd__ = _make_binary_operator("fadd", "add")
    __mul__ = __rmul__ = _make_binary_operator("fmul", "mul")
    __sub__ = _make_binary_operator("fsub", "sub")
    __rsub__ = _make_binary_operator("fsub", "sub", is_reflected=True)
    __truediv__ = _make_binary_operator("fdiv")
    __rtruediv__ = _make_binary_operator("fdiv", is_reflected=True)
    __and__ = _make_binary_operator("", "and_")
    __or__ = _make_binary_operator("", "or_")
    __xor__ = _make_binary_operator("", "xor")
    __lshift__, __rshift__ = _make_binary_operator("", "shl"), _make_binary_operator("", "lshr")
    __lt__, __le__, __gt__, __ge__, equals = map(_make_comparison, ("<", "<=", ">", ">=", "=="))

    def __neg__(self) -> TracedVector:
        return self.wrap_value(self.builder.fneg(self.value))

    @property
    def is_float(self) -> bool:
        return not isinstance(self.value.type.element, ir.IntType)

    @property
    def width(self) -> int:
        """The width of a lane, in bits."""
        element = self.value.type.element
        return int(getattr(element, "width", 64 if element == ir.DoubleType() else 32))

    def wrap_value(self, value: Any) -> TracedVector:
        return TracedVector(self.builder, value)

    def coerce_operand(self, other: Any) -> TracedVector:
        """Broadcast a Python number to this vector's type; return a traced vector unchanged."""
        vector_type = self.value.type
        return (
            other
            if isinstance(other, TracedVector)
            else self.wrap_value(vector_type([vector_type.element(other)] * vector_type.count))
        )

    def cast(self, instruction: str, element: Any, count: int = 0) -> TracedVector:
        vector_type = ir.VectorType(element, count or self.value.type.count)
        return self.wrap_value(getattr(self.builder, instruction)(self.value, vector_type))

    @property
    def bits(self) -> TracedVector:
        return self.cast("bitcast", ir.IntType(self.width))

    @property
    def from_bits(self) -> TracedVector:
        return self.cast("bitcast", ir.DoubleType() if self.width == 64 else ir.FloatType())

    def call_intrinsic(self, name: str, *arguments: Any) -> TracedVector:
        vector_type = self.value.type
        operands = (self.coerce_operand(x).value for x in (self, *arguments))
        return self.wrap_value(
            call_llvm(
                self.builder,
                f"llvm.{name}.v{vector_type.count}f{self.width}",
                vector_type,
                *operands,
            )
        )


def select_where(
    condition: TracedVector, if_true: TracedVector | float, if_false: TracedVector | float
) -> TracedVector:
    prototype = next((x for x in (if_true, if_false) if isinstance(x, TracedVector)), None)
    prototype = prototype or condition.cast("uitofp", ir.DoubleType())
    return condition.wrap_value(
        condition.builder.select(
            condition.value,
            prototype.coerce_operand(if_true).value,
            prototype.coerce_operand(if_false).value,
        )
    )


def fma(a: TracedVector, b: TracedVector | float, c: TracedVector | float) -> TracedVector:
    """Return a * b + c, always fused, so that all machines round identically."""
    return a.call_intrinsic("fma", b, c)


def evaluate_polynomial(x: TracedVector, coefficients: Sequence[float]) -> TracedVector:
    """Evaluate by Horner's rule, with `coefficients` from the highest power down."""
    total = x.coerce_operand(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def to_intrinsic(
    function: Callable[..., TracedVector], result_type: Any = None
) -> Callable[..., Any]:
    """Wrap `function` as an intrinsic that kernels can call.

    The first vector argument sets the type of the others, and by default of the result.
    """

    def resolve_types(*argument_types: Any) -> Any:
        vector = next(
            argument_type
            for argument_type in argument_types
            if isinstance(argument_type, VectorType)
        )

        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (
                to_vector(context, builder, *pair, vector)
                for pair in zip(args, argument_types, strict=True)
            )
            return function(*(TracedVector(builder, value) for value in operands)).value

        return (VectorType(result_type, vector.count) if result_type else vector)(
            *argument_types
        ), emit_ir

    # Numba reads the number of arguments from the definition.
    definitions: list[Callable[..., Any]] = [
        lambda typing, a: resolve_types(a),
        lambda typing, a, b: resolve_types(a, b),
        lambda typing, a, b, c: resolve_types(a, b, c),
        lambda typing, a, b, c, d: resolve_types(a, b, c, d),
    ]
    return define_intrinsic(definitions[len(signature(function).parameters) - 1])
