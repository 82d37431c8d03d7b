"""Tracing a model's energies with some `data` arrays as symbols.

The result is the exponential-family form: the log weight is a sum of terms, each a coefficient,
which is a function of the parameters alone, times a fixed table over variables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmdsl.errors import ModelError, Report
from pgmdsl.frontend.lowering.constant_declarations import bind_statements
from pgmdsl.model.declarations import Energy
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.energy_terms import Term, drop_zero_terms, split_terms
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import ExpressionError, broadcast_array
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Reduction,
    Shared,
    VariableReference,
    is_application,
    is_real,
    make_application,
    make_constant,
    take_positions,
)
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.tabulation import Tabulator
from pgmdsl.model.factors import make_factor_group, merge_groups
from pgmdsl.model.model_definition import Model
from pgmdsl.model.parametric_energy import ParametricEnergy
from pgmdsl.model.variables import REAL_DOMAIN

# These have a value or NaN for any operands. Conditions have further checks when they are constant.
_ARITHMETIC = {ops.ADD, ops.MULTIPLY, ops.DIVIDE, ops.POWER} | {
    ops.FUNCTIONS[name]
    for name in ("abs", "cos", "exp", "sigmoid", "sin", "softplus", "sqrt", "tanh")
}


def trace_energies(model: Model, names: Sequence[str]) -> ParametricEnergy | None:
    """Return None if the energies do not have that form in the numeric constants `names`."""
    variable_count, shapes = len(model.variables), {x: model.constants[x].shape[1:] for x in names}
    if model.density or len(model.gates.cardinalities) > variable_count:
        return None
    scope, report = _declare_symbols(model, names), Report()
    tabulator, formulas = Tabulator(model.variables), list[Formula]()
    groups, next_id = [], len(scope.variables)
    try:
        for line, evaluator in bind_statements(
            model.source.declarations, Evaluator(scope, NO_LOOP), report
        ):
            if not isinstance(line, Energy):
                continue
            energy = evaluator.evaluate_numeric(line.expression)
            formula = broadcast_array(energy, (evaluator.loop.size,)).formula
            for coefficient, basis in _iter_terms(formula):
                if isinstance(coefficient, VariableReference):
                    ids = coefficient.ids
                else:
                    formulas.append(coefficient)
                    ids = np.arange(next_id, next_id := next_id + coefficient.size)
                if basis is None:
                    continue
                for positions, group in tabulator.tabulate_formula(basis, line.expression.span):
                    scopes = np.column_stack([ids[positions], group.scopes])
                    groups.append(make_factor_group(scopes, -group.distinct.tables[:, None]))
    except ModelError, ExpressionError:
        return None
    if report.errors or tabulator.hidden_domains:
        return None
    return ParametricEnergy(variable_count, shapes, tuple(formulas), merge_groups(groups))


def _declare_symbols(model: Model, names: Sequence[str]) -> Scope:
    """Return a scope in which the elements of `names` are continuous variables."""
    ids_by_name, end = dict(model.variables.ids_by_name), len(model.variables)
    for name in names:
        values = model.constants[name]
        ids_by_name[name] = np.arange(end, end := end + values.size).reshape(values.shape[1:])
    domain_ids = np.full(end, REAL_DOMAIN)
    domain_ids[: len(model.variables)] = model.variables.domain_ids
    scope = Scope(
        replace(model.variables, ids_by_name=ids_by_name, domain_ids=domain_ids),
        {name: values for name, values in model.constants.items() if name not in names},
    )
    scope.shapes = {name: ids.shape for name, ids in ids_by_name.items()}
    scope.sparse = model.source.scope.sparse
    return scope


def _iter_terms(energy: Formula) -> Iterator[tuple[Formula, Formula | None]]:
    """Yield (coefficient, basis). Tabulation rejects a basis that still reads a parameter.

    A coefficient with no basis adds nothing to the energy, but must have a finite value.
    """
    for _, formula in split_terms(_rewrite_as_products(energy), expand_products=True):
        product = Application(ops.MULTIPLY, tuple(_iter_factors(formula)), formula.size)
        nonzero = drop_zero_terms(Term(None, product)).formula
        if nonzero.size < product.size:
            yield _split_product(product)[0], None
        if nonzero.size:
            assert isinstance(nonzero, Application)
            yield _split_product(nonzero)


def _split_product(product: Application) -> tuple[Formula, Formula]:
    """Return the product of the factors that read only parameters, and that of the others."""
    coefficients, others = list[Formula](), list[Formula]()
    for factor in product.operands:
        (coefficients if is_real(factor) and _is_arithmetic(factor) else others).append(factor)
    return _multiply_factors(coefficients, product.size), _multiply_factors(others, product.size)


def _iter_factors(formula: Formula) -> Iterator[Formula]:
    if is_application(formula, ops.MULTIPLY):
        for operand in formula.operands:
            yield from _iter_factors(operand)
    else:
        yield formula


def _multiply_factors(factors: list[Formula], size: int) -> Formula:
    if len(factors) > 1:
        return make_application(ops.MULTIPLY, *factors)
    return factors[0] if factors else make_constant(1, size)


def _is_arithmetic(formula: Formula) -> bool:
    """Whether `formula` is arithmetic on constants and parameters alone."""
    match formula:
        case Application(operation, (VariableReference(is_real=True),)) if operation.name == "log":
            return True  # lowering rewrites the logarithm of anything else
        case Application(operation, operands):
            return operation in _ARITHMETIC and all(map(_is_arithmetic, operands))
        case VariableReference():
            return formula.is_real
    return isinstance(formula, Constant)


def _rewrite_as_products(formula: Formula) -> Formula:
    """Turn each division, and each selection among parameters, into products."""
    match formula:
        case Shared(source, positions):
            return take_positions(_rewrite_as_products(source), positions)
        case Reduction(_, parts):
            return replace(formula, parts=tuple((_rewrite_as_products(f), x) for f, x in parts))
        case Application(operation, operands, size) if is_real(formula):
            first, *rest = map(_rewrite_as_products, operands)
            if operation is ops.DIVIDE:
                reciprocal = make_application(ops.DIVIDE, make_constant(1, size), *rest)
                return make_application(ops.MULTIPLY, first, reciprocal)
            if operation is ops.CHOOSE and not is_real(first):
                masks = (
                    make_application(ops.CHOOSE, first, *(make_constant(x, size) for x in row))
                    for row in np.eye(len(rest))
                )
                products = (
                    make_application(ops.MULTIPLY, *pair) for pair in zip(rest, masks, strict=True)
                )
                return make_application(ops.ADD, *products)
            return Application(operation, (first, *rest), size)
    return formula
