"""Statement templates: a form with placeholders, and the numbers and variables that fill them."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pgmdsl.distributions.base.distribution_protocol import Finite
from pgmdsl.distributions.base.distribution_registry import DISTRIBUTIONS
from pgmdsl.distributions.tables import table_checks
from pgmdsl.errors import Report, Span
from pgmdsl.model.declarations import (
    DeterministicExpression,
    DistributionCall,
    Energy,
    LabelledTable,
    Node,
    Potential,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.expression_factory import make_number
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Expression,
    Label,
    ListLiteral,
    Name,
    Numbers,
    OperatorChain,
    get_base_name,
    get_source_text,
)
from pgmdsl.model.expressions.tabulation import MAX_UNGATED_ROWS
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import REAL_DOMAIN, UNKNOWN_DOMAIN

RerollableStatement = Node | Potential | Energy
TemplateForm = tuple[Any, ...]  # nested tuples, which are fast to build and to compare

_MAX_TABLE_ENTRIES = 1024  # a larger table gains nothing from rerolling
_FUNCTIONS = {*ops.FUNCTIONS, "+", "-", "not", "if"}


class NotRerollable(Exception):
    """The statement might have another meaning inside a loop."""


@dataclass
class TemplateContext:
    """Facts about the variables, updated as statements are read."""

    scope: Scope
    unresolved_ids: Collection[int] = ()  # nodes that may still get string states
    # nodes that a formula reads before their declaration
    forward_reference_ids: Collection[int] = ()

    @cached_property
    def domain_ids(self) -> list[int]:
        return list(self.scope.variables.domain_ids.tolist())

    @cached_property
    def state_counts(self) -> list[int]:
        """Each variable's state count, or 0 until a statement determines it."""
        variables = self.scope.variables
        return [
            len(variables.domains[domain_id]) if domain_id != UNKNOWN_DOMAIN else 0
            for domain_id in self.domain_ids
        ]

    @cached_property
    def states(self) -> set[str]:
        return set[str]().union(*self.scope.variables.domains)

    def count_rows(self, ids: Collection[int]) -> int:
        """Count the rows of a table over the discrete `ids`, assuming two states where unknown."""
        return math.prod(
            self.state_counts[v] or 2 for v in ids if self.domain_ids[v] != REAL_DOMAIN
        )


class Template:
    """Statements with equal `form` differ only in their `numbers` and `variables`."""

    def __init__(self, line: RerollableStatement, context: TemplateContext) -> None:
        self._context, self._reads_real = context, False
        self._read_ids = set[int]()  # variables that its expressions read
        self.numbers: list[Table] = []
        self.variables: dict[int, int] = {}  # variable id -> placeholder index
        if isinstance(line, Energy):
            self.form: Hashable = self._encode_expression(line.expression)
        elif isinstance(line, Potential):
            self.form = (
                "factor",
                len(line.scope),
                self._encode_table(line.table, self._bind_variables(line.scope)),
            )
        else:
            self.form = self._encode_node(line)
        # Gates are chosen once per loop, so one statement could prevent them for all the others.
        if self._read_ids and context.count_rows(self._read_ids) > MAX_UNGATED_ROWS:
            raise NotRerollable

    def _encode_node(self, node: Node) -> TemplateForm:
        definition, ids = node.table, self._bind_variables([*node.parents, node.name])
        domain_id = self._context.domain_ids[ids[-1]]
        if not isinstance(definition, DistributionCall | DeterministicExpression):
            state_count = (
                self._infer_state_count(definition, ids) if domain_id == UNKNOWN_DOMAIN else None
            )
            return "node", len(ids), self._encode_table(definition, ids), state_count
        if isinstance(definition, DeterministicExpression):
            form = self._encode_expression(definition.expression)
            is_rerollable = ids[-1] not in self._context.unresolved_ids
        else:
            call = definition.call
            named_forms = tuple(
                (get_source_text(key), self._encode_expression(x)) for key, x in call.keywords
            )
            form = (
                "call",
                call.function.text,
                tuple(map(self._encode_expression, call.arguments)),
                named_forms,
            )
            distribution = DISTRIBUTIONS.get(call.function.text)
            if distribution is None or not distribution.is_rerollable(call):
                raise NotRerollable
            is_rerollable, domain = True, distribution.domain
            if isinstance(domain, Finite) and domain.state_count and domain_id == UNKNOWN_DOMAIN:
                self._context.state_counts[ids[-1]] = domain.state_count
        is_forward_reference = (
            domain_id == UNKNOWN_DOMAIN and ids[-1] in self._context.forward_reference_ids
        )
        if (
            not is_rerollable
            or is_forward_reference
            or (self._reads_real and domain_id != REAL_DOMAIN)
        ):
            raise NotRerollable
        return "node", len(ids), form, domain_id

    def _infer_state_count(self, table: Expression | LabelledTable, ids: list[int]) -> int:
        """Return the state count that a node's table implies. All the nodes of a loop get the
        same.
        """
        if not isinstance(table, Numbers):
            raise NotRerollable
        state_counts, values = self._context.state_counts, table.values
        if not (row_count := math.prod(state_counts[v] for v in ids[:-1])) and values.ndim < 2:
            raise NotRerollable
        state_counts[ids[-1]] = values.shape[-1] if values.ndim > 1 else values.size // row_count
        if state_counts[ids[-1]] < 2:  # one number per row has a separate check
            raise NotRerollable
        return state_counts[ids[-1]]

    def _bind_variables(self, references: Sequence[Expression]) -> list[int]:
        """Resolve `references`, and bind them to the first placeholders."""
        ids = list(map(self._resolve_id, references))
        self.variables = {v: i for i, v in enumerate(ids)}
        if len(self.variables) < len(ids):
            raise NotRerollable
        return ids

    def _resolve_id(self, reference: Expression) -> int:
        if (v := self._context.scope.find_scalar_id(reference)) is None:
            raise NotRerollable
        return v

    def _encode_table(self, table: Expression | LabelledTable, ids: list[int]) -> TemplateForm:
        if not ids or not isinstance(table, Numbers | LabelledTable):
            raise NotRerollable
        domain_ids = [self._context.domain_ids[v] for v in ids]
        variables = self._context.scope.variables
        if REAL_DOMAIN in domain_ids:
            raise NotRerollable
        if isinstance(table, Numbers) and not table.is_child_first:
            return self._encode_number(table.values)
        if UNKNOWN_DOMAIN in domain_ids:
            raise NotRerollable
        names = [variables.names[v] for v in ids]
        states = [variables.domains[k] for k in domain_ids]
        return self._encode_number(
            table_checks.arrange_values(table_checks.TableAxes("", names, states), table, Report())[
                0
            ]
        )

    def _encode_number(self, values: Table) -> TemplateForm:
        if values.size > _MAX_TABLE_ENTRIES:
            raise NotRerollable
        self.numbers.append(values)
        return "number", len(self.numbers) - 1, values.shape

    def _encode_expression(self, expression: Expression) -> TemplateForm:
        match expression:
            case Numbers():
                return self._encode_number(expression.values)
            case OperatorChain(["==" | "!=" as symbol], [left, right]):
                return "chain", (symbol,), self._encode_comparison(left, right)
            # the exponent decides the expansion
            case OperatorChain(["^"], [base, Numbers() as power]):
                return "chain", ("^",), (self._encode_expression(base), self._encode_literal(power))
            case OperatorChain(operators, operands) if (
                "@" not in operators and "^" not in operators
            ):
                return "chain", tuple(operators), tuple(map(self._encode_expression, operands))
            case Call(function, arguments, named) if function.text in _FUNCTIONS and not named:
                return "call", function.text, tuple(map(self._encode_expression, arguments)), ()
            case ListLiteral(items):
                return "list", tuple(map(self._encode_expression, items))
            case Name(text) if text in self._context.scope.constants:
                if text in self._context.states:
                    raise NotRerollable
                return "constant", text
        return self._encode_variable(expression)

    def _encode_variable(self, reference: Expression) -> TemplateForm:
        context, v = self._context, self._resolve_id(reference)
        if v in context.unresolved_ids or get_base_name(reference).text in context.states:
            raise NotRerollable
        self._reads_real |= context.domain_ids[v] == REAL_DOMAIN
        self._read_ids.add(v)
        return "variable", self.variables.setdefault(v, len(self.variables)), context.domain_ids[v]

    def _encode_comparison(
        self, left: Expression, right: Expression
    ) -> tuple[TemplateForm, TemplateForm]:
        """Encode both operands. A state is part of the form, since it is checked against the
        variable's states.
        """
        left_form, scope = self._encode_variable(left), self._context.scope
        if left_form[-1] == UNKNOWN_DOMAIN:
            raise NotRerollable
        if isinstance(right, Numbers):
            return left_form, self._encode_literal(right)
        states = scope.variables.domains[left_form[-1]]
        if not isinstance(right, Name) or right.text not in states:
            if (right_form := self._encode_variable(right))[-1] == UNKNOWN_DOMAIN:
                raise NotRerollable
            return left_form, right_form
        if scope.is_declared(right.text, NO_LOOP):
            raise NotRerollable
        return left_form, ("label", right.text)

    @staticmethod
    def _encode_literal(number: Numbers) -> TemplateForm:
        if number.values.ndim:
            raise NotRerollable
        return "fixed", float(number.values)


def make_placeholder_name(kind: str, index: int) -> str:
    """Return a name that starts with a lone surrogate, which no source file can contain."""
    return f"\ud800{kind}{index}"


def instantiate_template(form: Any, line: RerollableStatement, span: Span) -> RerollableStatement:
    """Return `line` rebuilt from `form` with placeholder names, and one `span` throughout."""
    if isinstance(line, Energy):
        return Energy(_instantiate_expression(form, span))
    ids = [Name(make_placeholder_name("variable", i), span) for i in range(form[1])]
    expression = _instantiate_expression(form[2], span)
    if isinstance(line, Potential):
        return Potential(Name("", span), ids, expression)
    node = replace(line, name=ids[-1], parents=ids[:-1], table=expression)
    if isinstance(line.table, DistributionCall):
        assert isinstance(expression, Call)
        return replace(node, table=DistributionCall(expression))
    return (
        replace(node, table=DeterministicExpression(expression))
        if isinstance(line.table, DeterministicExpression)
        else node
    )


def _instantiate_expression(form: TemplateForm, span: Span) -> Expression:
    def instantiate_all(forms: TemplateForm) -> list[Expression]:
        return [_instantiate_expression(item, span) for item in forms]

    match form:
        case "chain", operators, operands:
            return OperatorChain(operators, instantiate_all(operands), span)
        case "call", function, arguments, named:
            pairs = [(Name(key, span), _instantiate_expression(x, span)) for key, x in named]
            return Call(Name(function, span), instantiate_all(arguments), pairs, span)
        case "list", items:
            return ListLiteral(instantiate_all(items), span)
        case "fixed", value:
            return make_number(value, span)
        case "label" | "constant", text:
            return Label(text, span)
    return Name(make_placeholder_name(*form[:2]), span)
