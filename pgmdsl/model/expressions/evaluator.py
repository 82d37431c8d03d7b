"""Evaluating an expression to an array of formulas, with constant folding."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from pgmdsl.errors import ModelError, Span, make_model_error, suggest_name
from pgmdsl.model.expressions import array_indexing, formula_arrays
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.array_indexing import Subscript
from pgmdsl.model.expressions.formula_arrays import (
    Array,
    ExpressionError,
    apply_elementwise,
    broadcast_array,
    describe_shape,
    make_constant_array,
)
from pgmdsl.model.expressions.formulas import SparseMatrix, Values, VariableReference, is_real
from pgmdsl.model.expressions.loop_iterations import Loop
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Comprehension,
    Expression,
    Indexed,
    ListLiteral,
    Name,
    Numbers,
    OperatorChain,
    Range,
    Ranges,
    get_base_name,
    get_source_text,
)
from pgmdsl.model.index_arrays import concatenate_ranges, find_first_true
from pgmdsl.model.model_limits import MAX_ITERATIONS, MAX_STATES
from pgmdsl.model.tabular_data import require_positional_labels
from pgmdsl.model.variables import (
    UNDECLARED_ID,
    Ids,
    canonicalize_labels,
    find_state,
    format_element_name,
    format_shortest,
)

Labels = Collection[str]  # the states that an unquoted name may refer to

_MINUS_ONE = make_constant_array(np.full(1, -1.0))
_FUNCTION_HINTS = {
    "ln": "write log",
    "log1p": "write log(1 + x)",
    "erf": "write 2 * normal_cdf(x * sqrt(2)) - 1",
    "relu": "write max(x, 0)",
    "dot": "write a @ b",
    "xor": "write a != b",
    "mod": "write a % b",
}
_NO_AXIS_HINT = "it has no axis; for each row, write [sum(s[i]) for i in 0..len(s)-1]"
_FUNCTION_NAMES = sorted([*ops.FUNCTIONS, *ops.REDUCTIONS, "len", "transpose"])


class Evaluator:
    def __init__(self, scope: Scope, loop: Loop) -> None:
        self.scope, self.loop = scope, loop

    @contextmanager
    def locate_errors(self, span: Span) -> Iterator[None]:
        try:
            yield
        except ExpressionError as error:
            raise self.loop.make_error(str(error), span) from None

    def evaluate_expression(
        self, expression: Expression, labels: Labels = (), allow_missing: bool = False
    ) -> Array:
        """Evaluate `expression`. A NaN or an empty label in data is an error unless
        `allow_missing`.
        """
        with self.locate_errors(expression.span):
            match expression:
                case Numbers(values):
                    result = make_constant_array(values[None])
                case Name():
                    result = self._evaluate_name(expression, labels)
                case Indexed():
                    result = self._evaluate_indexed(expression)
                case ListLiteral(items):
                    return formula_arrays.stack_arrays(
                        [self.evaluate_expression(item, labels, allow_missing) for item in items]
                    )
                case Comprehension():
                    return self._evaluate_comprehension(expression, labels, allow_missing)
                case Call(Name("if"), [_, _, _]):
                    return self._evaluate_conditional(expression, labels, allow_missing)
                case Call():
                    return self._require_defined(self._evaluate_call(expression), expression)
                case OperatorChain():
                    return self._require_defined(self._evaluate_chain(expression), expression)
        self._check_complete(result, expression, allow_missing)
        return result

    def evaluate_numeric(self, expression: Expression) -> Array:
        result = self.evaluate_expression(expression)
        if result.has_labels:
            text = get_source_text(expression)
            hint = (
                f"compare it with a state, as in ({text} == yes); only numbered states are indices"
            )
            raise make_model_error(
                f"{text} is a label, where a number is needed", expression.span, hint
            )
        return result

    def evaluate_constant(
        self, expression: Expression, subject: str, scalar: bool = False
    ) -> Values:
        """Evaluate numbers that must not depend on a variable. `subject` names them in errors."""
        result = self.evaluate_numeric(expression)
        if result.values is None:
            raise make_model_error(f"{subject} cannot depend on a variable", expression.span)
        if scalar and result.shape[1:]:
            message = f"{subject} must be a single number, not {describe_shape(result.shape[1:])}"
            raise self.loop.make_error(message, expression.span)
        return result.values

    def resolve_ids(self, reference: Expression) -> Ids:
        """Return ids as `[iteration, ...]`, with `UNDECLARED_ID` for an undeclared element."""
        if isinstance(reference, Name):
            return self._resolve_name(reference, ())
        if (v := self.scope.find_scalar_id(reference)) is not None:
            return np.array([v])
        assert isinstance(reference, Indexed)
        ids = self._resolve_name(name := get_base_name(reference), ())
        with self.locate_errors(reference.span):
            subscripts = self.evaluate_subscripts(reference, ids.shape[1:])
            return ids.take(
                array_indexing.compute_flat_indices(name.text, ids.shape, subscripts, self.loop)
            )

    def _resolve_name(self, name: Name, labels: Labels) -> Ids:
        rerolled_ids = self.loop.variables.get(name.text)
        return (
            self.scope.resolve_variable(name, labels)[None]
            if rerolled_ids is None
            else rerolled_ids
        )

    def resolve_declared_ids(self, reference: Expression) -> Ids:
        ids = self.resolve_ids(reference)
        if ids.ndim > 1 or ids.min(initial=0) == UNDECLARED_ID:
            self._check_complete(Array(VariableReference(ids.reshape(-1)), ids.shape), reference)
        return ids

    def evaluate_subscripts(self, indexed: Indexed, shape: Sequence[int]) -> list[Subscript]:
        subscripts = []
        for axis, subscript in enumerate(indexed.subscripts):
            if not isinstance(subscript, Range):
                subscripts.append(
                    Subscript(self.evaluate_numeric(subscript), False, subscript.span)
                )
            elif subscript.low is None:
                subscripts.append(
                    array_indexing.make_full_slice(
                        math.prod(shape[axis : axis + 1]), subscript.span
                    )
                )
            else:
                low, counts = self.evaluate_range(subscript)
                length = self._require_equal_lengths(counts, subscript.span)
                formula_arrays.check_size((len(low), length))
                indices = make_constant_array(low[:, None] + np.arange(float(length)))
                subscripts.append(Subscript(indices, True, subscript.span))
        return array_indexing.pad_subscripts(
            get_source_text(indexed.base), tuple(shape), subscripts, indexed.span
        )

    def evaluate_range(self, bounds: Range) -> tuple[Ids, Ids]:
        """Return the start and the length of the range, per iteration."""
        assert bounds.low and bounds.high
        low, high = (
            array_indexing.to_integers(
                self.evaluate_constant(e, "a range", True), "bound", e.span, self.loop
            )
            for e in (bounds.low, bounds.high)
        )
        return low, np.maximum(high - low + 1, 0)

    def enter_loop(self, ranges: Ranges) -> tuple[Evaluator, Ids]:
        """Return the evaluator of an inner loop, and its iteration count per outer iteration."""
        inner, segment_ids = self, np.arange(self.loop.size)
        for name, bounds in ranges.bindings:
            self.scope.require_unused(name, inner.loop)
            if inner.loop.size:
                low, counts = (
                    np.broadcast_to(x, inner.loop.size) for x in inner.evaluate_range(bounds)
                )
                if (total := counts.sum(dtype=np.float64)) > MAX_ITERATIONS:
                    message = f"this makes {total:,.0f} iterations; the limit is {MAX_ITERATIONS:,}"
                    raise make_model_error(message, bounds.span)
                outer = np.repeat(np.arange(inner.loop.size), counts)
                loop = inner.loop[outer].bind_name(
                    name.text, concatenate_ranges(low, counts) * 1.0, True
                )
                inner, segment_ids = Evaluator(self.scope, loop), segment_ids[outer]
        if ranges.condition and inner.loop.size:
            condition = inner.evaluate_constant(
                ranges.condition, "the condition of a loop", scalar=True
            )
            iterations = np.flatnonzero(inner._to_mask(condition, ranges.condition))
            inner, segment_ids = inner.select_iterations(iterations), segment_ids[iterations]
        return inner, np.bincount(segment_ids, minlength=self.loop.size)

    def select_iterations(self, iterations: Ids) -> Evaluator:
        return Evaluator(self.scope, self.loop[iterations])

    def _require_equal_lengths(self, counts: Ids, span: Span) -> int:
        if (counts != counts[0]).any():
            iteration = int((counts != counts[0]).argmax())
            message = (
                f"the length of this changes in the loop, from {counts[0]} to {counts[iteration]}"
            )
            raise self.loop.make_error(
                message, span, iteration, "sum(x[k] for k in 0..i) may vary in length"
            )
        return int(counts[0])

    def _to_mask(self, values: Values, condition: Expression) -> np.ndarray:
        if (is_invalid := (values != 0) & (values != 1)).any():
            iteration, text = int(is_invalid.argmax()), get_source_text(condition)
            message = f"a condition is 0 or 1, but {text} is {format_shortest(values[iteration])}"
            raise self.loop.make_error(
                message, condition.span, iteration, f"compare it, as in {text} != 0"
            )
        return np.broadcast_to(values == 1, self.loop.size)

    def _evaluate_name(self, name: Name, labels: Labels) -> Array:
        if self.scope.is_label(name, labels, self.loop):
            return make_constant_array(np.array(canonicalize_labels([name.text])))
        if (values := self.scope.resolve_constant(name, self.loop)) is not None:
            return make_constant_array(values)
        return self._read_variables(self._resolve_name(name, labels))

    def _read_variables(self, ids: Ids) -> Array:
        reference = VariableReference(ids.reshape(-1), is_real=self.scope.variables.are_real(ids))
        return Array(reference, ids.shape, self.scope.has_labels(ids))

    def _evaluate_indexed(self, indexed: Indexed) -> Array:
        if (v := self.scope.find_scalar_id(indexed)) is not None:
            return self._read_variables(np.array([v]))
        base, name = indexed.base, get_source_text(indexed.base)
        array = (
            self._evaluate_name(base, ())
            if isinstance(base, Name)
            else self.evaluate_expression(base)
        )
        subscripts = self.evaluate_subscripts(indexed, array.shape[1:])
        if array.values is not None and any(s.indices.values is None for s in subscripts):
            for levels, subscript in zip(
                self.scope.axis_labels.get(name, ()), subscripts, strict=False
            ):
                if subscript.indices.values is None:
                    require_positional_labels(levels, subscript.span)
            if array.formula.size <= 2**20:  # a larger one is checked where its NaN is used
                self._check_complete(array, base)
            return array_indexing.look_up_constant(name, array.values, subscripts, self.loop)
        if is_real(array.formula) and any(s.indices.values is None for s in subscripts):
            self._check_complete(array, base)
            return array_indexing.select_elements(name, array, subscripts, self.loop)
        result = formula_arrays.gather_elements(
            array, array_indexing.compute_flat_indices(name, array.shape, subscripts, self.loop)
        )
        if array.has_labels and isinstance(result.formula, VariableReference):
            return result._replace(has_labels=self.scope.has_labels(result.formula.ids))
        return result

    def _check_complete(
        self, array: Array, source: Expression, allow_missing: bool = False
    ) -> None:
        """Reject a missing value in data, or an undeclared element."""
        if isinstance(array.formula, VariableReference):
            is_missing = array.formula.ids == UNDECLARED_ID
        elif array.values is not None and not allow_missing:
            is_missing = array.values == "" if array.has_labels else np.isnan(array.values)
        else:
            return
        if not is_missing.any():
            return
        iteration, *index = find_first_true(is_missing.reshape(array.shape))
        text = format_element_name(get_source_text(source), index)
        if isinstance(array.formula, VariableReference):
            if get_base_name(source).text in self.scope.invalid_names:
                raise ModelError  # already reported at its declaration
            hint = "node X[9] declares one element, and node X[0..9] declares ten"
            raise self.loop.make_error(f"{text} is not declared", source.span, iteration, hint)
        message = f"{text} is missing (NaN or empty)" if text != "?" else "this value is missing"
        raise self.loop.make_error(
            message, source.span, iteration, "only evidence may have missing values"
        )

    def _require_defined(self, array: Array, source: Expression) -> Array:
        if array.values is not None and not array.has_labels and np.isnan(array.values).any():
            iteration = find_first_true(np.isnan(array.values))[0]
            message = f"{get_source_text(source)} has no value"
            raise self.loop.make_error(message, source.span, iteration, ops.NAN_HINT)
        return array

    def _evaluate_comprehension(
        self, comprehension: Comprehension, labels: Labels, allow_missing: bool
    ) -> Array:
        inner, counts = self.enter_loop(comprehension.ranges)
        length = self._require_equal_lengths(counts, comprehension.span)
        if not length:
            return make_constant_array(np.zeros((1, 0)))
        items = inner.evaluate_expression(comprehension.body, labels, allow_missing)
        items = broadcast_array(items, (inner.loop.size, *items.shape[1:]))
        return items._replace(shape=(self.loop.size, length, *items.shape[1:]))

    def _evaluate_conditional(self, call: Call, labels: Labels, allow_missing: bool) -> Array:
        condition, if_true, if_false = call.arguments
        test = self.evaluate_numeric(condition)
        if test.values is None or test.shape[1:]:
            options = [
                self.evaluate_expression(branch, labels, allow_missing)
                for branch in (if_false, if_true)
            ]
            result = apply_elementwise(
                ops.CHOOSE, test, *options, has_labels=any(x.has_labels for x in options)
            )
            return result if allow_missing else self._require_defined(result, call)
        # Each branch sees only its own iterations, so its indices may be out of range in others.
        mask = self._to_mask(test.values, condition)
        if mask.all() or not mask.any():
            return self.evaluate_expression(if_true if mask[0] else if_false, labels, allow_missing)
        rows = np.flatnonzero(mask), np.flatnonzero(~mask)
        parts = [
            self.select_iterations(r).evaluate_expression(e, labels, allow_missing)
            for r, e in zip(rows, (if_true, if_false), strict=True)
        ]
        item_shape = formula_arrays.broadcast_shapes(*((1, *part.shape[1:]) for part in parts))[1:]
        formula_arrays.check_size(shape := (self.loop.size, *item_shape))
        indices = formula_arrays.make_index_array(shape)
        pairs = zip(parts, rows, strict=True)
        scattered = [
            (broadcast_array(part, (len(r), *item_shape)), indices[r].ravel()) for part, r in pairs
        ]
        return formula_arrays.scatter_parts(scattered, shape)

    def _evaluate_chain(self, chain: OperatorChain) -> Array:
        operators, operands = chain.operators, chain.operands
        if not operators:
            return self.evaluate_expression(operands[0])
        if operators[0] in ("==", "!="):
            return apply_elementwise(
                ops.OPERATORS[operators[0]], *self._evaluate_comparands(*operands)
            )
        if operators[0] == "@" and (matrix := self._find_sparse_matrix(operands[0])):
            total = formula_arrays.multiply_sparse(
                matrix, self.evaluate_numeric(operands[1]), on_left=True
            )
            operators, operands = operators[1:], operands[1:]
        else:
            total = self.evaluate_numeric(operands[0])
        if chain.operators[0] in ("and", "or") and total.values is not None and not total.shape[1:]:
            return self._evaluate_conditional(_desugar_short_circuit(chain), (), False)
        for symbol, operand in zip(operators, operands[1:], strict=True):
            if symbol == "@" and (matrix := self._find_sparse_matrix(operand)):
                total = formula_arrays.multiply_sparse(matrix, total, on_left=False)
                continue
            other = self.evaluate_numeric(operand)
            if symbol == "@":
                total = formula_arrays.multiply_matrices(total, other)
            elif symbol == "-":
                total = apply_elementwise(
                    ops.ADD, total, apply_elementwise(ops.MULTIPLY, _MINUS_ONE, other)
                )
            else:
                total = apply_elementwise(ops.OPERATORS[symbol], total, other)
        return total

    def _find_sparse_matrix(self, operand: Expression) -> SparseMatrix | None:
        return self.scope.sparse.get(operand.text) if isinstance(operand, Name) else None

    def _evaluate_comparands(self, left: Expression, right: Expression) -> tuple[Array, Array]:
        """Evaluate both sides of `==` or `!=`. Reject a label that is not a state of the
        variable.
        """
        is_declared = isinstance(left, Name) and self.scope.is_declared(left.text, self.loop)
        if not is_declared and not isinstance(left, Indexed) and isinstance(right, Name | Indexed):
            left, right = right, left
        if isinstance(left, Name) and not self.scope.is_declared(left.text, self.loop):
            left, right = right, left
        left_array = self.evaluate_expression(left)
        states = self.scope.collect_array_labels(left_array)
        is_bare_label = isinstance(right, Name) and not self.scope.is_declared(
            right.text, self.loop
        )
        if is_bare_label and left_array.has_labels and states:
            find_state(get_source_text(left), states, get_source_text(right), right.span)
        right_array = self.evaluate_expression(
            right, states or [get_source_text(right)] * (is_bare_label and left_array.has_labels)
        )
        if not (states and isinstance(left_array.formula, VariableReference)):
            return left_array, right_array
        valid_labels = set(canonicalize_labels(states))
        right_labels = self.scope.collect_array_labels(right_array)
        if right_array.values is not None:
            right_labels = tuple(ops.to_text(np.unique(right_array.values)[:MAX_STATES]).tolist())
        unknown_labels = [
            label for label in right_labels if canonicalize_labels([label])[0] not in valid_labels
        ]
        if unknown_labels and (
            len(unknown_labels) == len(right_labels)
            or (left_array.has_labels and right_array.values is not None)
        ):
            find_state(get_source_text(left), states, unknown_labels[0], right.span)
        return left_array, right_array

    def _evaluate_call(self, call: Call) -> Array:
        name, arguments = call.function.text, call.arguments
        if name in ("+", "-"):
            result = self.evaluate_numeric(arguments[0])
            return apply_elementwise(ops.MULTIPLY, _MINUS_ONE, result) if name == "-" else result
        if name in ("and", "or"):  # from `_desugar_short_circuit`
            return apply_elementwise(ops.OPERATORS[name], *map(self.evaluate_numeric, arguments))
        if name not in _FUNCTION_NAMES:
            hint = (
                _FUNCTION_HINTS.get(name)
                or suggest_name(name, _FUNCTION_NAMES)
                or f"the functions are {', '.join(_FUNCTION_NAMES)}"
            )
            raise make_model_error(f"there is no function {name}", call.function.span, hint)
        is_variadic = name in ("min", "max")
        if call.keywords or not arguments or (len(arguments) > 1 and not is_variadic):
            raise make_model_error(
                f"{name} takes {'values' if is_variadic else 'one value'}, unnamed",
                call.span,
                _NO_AXIS_HINT if name in ops.REDUCTIONS else None,
            )
        if len(arguments) > 1:
            return apply_elementwise(
                ops.REDUCTIONS[name][0], *map(self.evaluate_numeric, arguments)
            )
        if name in ops.FUNCTIONS:
            return apply_elementwise(ops.FUNCTIONS[name], self.evaluate_numeric(arguments[0]))
        if name in ops.REDUCTIONS:
            return self._evaluate_reduction(name, arguments[0])
        if name == "len":
            return make_constant_array(np.array([float(self._evaluate_length(arguments[0]))]))
        result = self.evaluate_expression(arguments[0])
        order = (0, *range(len(result.shape) - 1, 0, -1))
        return formula_arrays.gather_elements(
            result, formula_arrays.make_index_array(result.shape).transpose(order)
        )

    def _evaluate_length(self, argument: Expression) -> int:
        shape = self.scope.shapes.get(argument.text) if isinstance(argument, Name) else None
        shape = (
            self.evaluate_expression(argument, allow_missing=True).shape[1:]
            if shape is None
            else shape
        )
        if not shape:
            raise ExpressionError(
                f"{get_source_text(argument)} is a single value, and has no length"
            )
        return shape[0]

    def _evaluate_reduction(self, name: str, argument: Expression) -> Array:
        if isinstance(argument, Comprehension):
            inner, counts = self.enter_loop(argument.ranges)
            terms = (
                inner.evaluate_numeric(argument.body)
                if inner.loop.size
                else make_constant_array(np.zeros(0))
            )
            if terms.shape[1:]:
                message = (
                    f"{name} with for takes single values, not {describe_shape(terms.shape[1:])}"
                )
                raise make_model_error(
                    message, argument.body.span, f"put another {name}( ) around it"
                )
            terms = broadcast_array(terms, (inner.loop.size,))
        else:
            terms = self.evaluate_numeric(argument)
            counts = np.ones(terms.shape[0], np.int64)
        return formula_arrays.reduce_segments(
            name, terms.formula, counts * math.prod(terms.shape[1:])
        )


def _desugar_short_circuit(chain: OperatorChain) -> Call:
    """Rewrite `a and b` as `if a then (b and 1) else 0`, so that `i > 0 and x[i-1]` is valid."""
    (symbol, *_), (first, *rest), span = chain.operators, chain.operands, chain.span
    absorbing, identity = (Numbers(np.array(float((symbol == "or") == x)), span) for x in (1, 0))
    tail: Expression = OperatorChain(chain.operators[1:], rest, span)
    if len(rest) == 1:
        tail = Call(Name(symbol, span), [tail, identity], (), span)
    branches = (absorbing, tail) if symbol == "or" else (tail, absorbing)
    return Call(Name("if", span), [first, *branches], (), span)
