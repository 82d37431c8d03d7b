"""Name resolution for expressions."""

from collections.abc import Callable, Collection, Mapping
from itertools import chain

import numpy as np

from pgmdsl.errors import ModelError, format_list, make_model_error, suggest_name
from pgmdsl.model.expressions.formula_arrays import Array
from pgmdsl.model.expressions.formulas import SparseMatrix, Values, VariableReference
from pgmdsl.model.expressions.loop_iterations import Loop
from pgmdsl.model.expressions.operations import BUILT_IN_CONSTANTS
from pgmdsl.model.expressions.syntax_tree import Expression, Indexed, Name, get_literal_index
from pgmdsl.model.model_limits import MAX_CONSTANT_ELEMENTS
from pgmdsl.model.tabular_data import AxisLabels
from pgmdsl.model.variables import (
    UNDECLARED_ID,
    UNKNOWN_DOMAIN,
    Ids,
    States,
    Variables,
    parse_numeric_states,
)


class Scope:
    """The symbol table. While a model is being built, `variables` may lack later ids and states."""

    def __init__(self, variables: Variables, constants: Mapping[str, Values]) -> None:
        self.variables, self.constants = variables, dict(constants)
        self.pending: dict[str, Callable[[], Values]] = {}  # lazy, so declared in any order
        self.sparse: dict[str, SparseMatrix] = {}
        self.axis_labels: dict[str, AxisLabels] = {}  # of the constants that are labelled data
        self.bound_data: set[str] = set()  # the labelled constants whose labels a table reads
        self.definitions: dict[str, Expression] = {}  # of the other constants
        self.shapes: dict[str, tuple[int, ...] | None] = {}  # of variables that have no ids yet
        self.invalid_names: set[str] = set()  # their errors have been reported
        self._evaluation_stack: list[str] = []
        self._element_count = 0

    def is_constant(self, text: str, loop: Loop) -> bool:
        return (
            text in loop.values
            or text in self.constants
            or text in self.pending
            or text in self.sparse
        )

    def is_declared(self, text: str, loop: Loop) -> bool:
        is_variable = text in self.shapes or text in loop.variables or text in self.variables
        return is_variable or self.is_constant(text, loop) or text in self.invalid_names

    def require_unused(self, name: Name, loop: Loop) -> None:
        if self.is_declared(name.text, loop) and name.text not in self.invalid_names:
            raise make_model_error(
                f"the name {name.text} is already in use", name.span, "choose another"
            )

    def is_label(self, name: Name, labels: Collection[str], loop: Loop) -> bool:
        if name.text not in labels:
            return False
        if not name.is_quoted and self.is_declared(name.text, loop):
            hint = f'write "{name.text}" for the state, or ({name.text}) for the other'
            message = f"{name.text} is both a state and the name of a variable or constant"
            raise make_model_error(message, name.span, hint)
        return True

    def resolve_constant(self, name: Name, loop: Loop) -> Values | None:
        """Return the constant's values with a leading iteration axis, or None if `name` is not a
        constant.
        """
        text = name.text
        if text in loop.values:
            return loop.values[text]
        if text in self.sparse:
            raise make_model_error(
                f"{text} is a large sparse matrix, which can only multiply a list",
                name.span,
                f"write {text} @ x, or x @ {text}",
            )
        if text in self._evaluation_stack:
            path = " -> ".join(
                [*self._evaluation_stack[self._evaluation_stack.index(text) :], text]
            )
            raise make_model_error(f"the constants form a cycle: {path}", name.span)
        if text in self.pending:
            self._evaluation_stack.append(text)
            try:
                if self._element_count > MAX_CONSTANT_ELEMENTS:
                    raise ModelError  # the limit has already been reported
                values = self.pending[text]()
                self._element_count += values.size
                if self._element_count > MAX_CONSTANT_ELEMENTS:
                    message = (
                        f"with {text}, the constants pass the limit of {MAX_CONSTANT_ELEMENTS:,} "
                        "values"
                    )
                    raise make_model_error(message, name.span)
                self.constants[text] = values
            finally:
                self._evaluation_stack.pop()
                self.invalid_names |= {text} - self.constants.keys()
                del self.pending[text]
        if text in self.constants:
            return self.constants[text]
        is_builtin = text in BUILT_IN_CONSTANTS and not self.is_declared(text, loop)
        return np.array([BUILT_IN_CONSTANTS[text]]) if is_builtin else None

    def resolve_variable(self, name: Name, labels: Collection[str] = ()) -> Ids:
        text, variables = name.text, self.variables
        if (ids := variables.find_ids(text)) is not None:
            return ids
        if text in self.invalid_names:
            raise ModelError  # already reported at its declaration
        if text in self.shapes:
            raise make_model_error(f"{text} is a variable, where a constant is needed", name.span)
        if text in self.constants:
            raise make_model_error(f"{text} is a constant, where a variable is needed", name.span)
        candidates = chain(labels, self.constants, self.pending, variables.ids_by_name, self.shapes)
        hint = f"the states are {format_list(labels)}" if labels else "declare it with node or var"
        if not self.shapes and not labels:  # the model is finished
            hint = f"the variables are {format_list(variables.ids_by_name)}"
        raise make_model_error(
            f"there is no variable {text}", name.span, suggest_name(text, candidates) or hint
        )

    def find_scalar_id(self, reference: Expression) -> int | None:
        """Return the id of `A` or `s[3, 4]`. A fast path: None leaves errors to the general
        path.
        """
        if isinstance(reference, Name):
            ids = self.variables.ids_by_name.get(reference.text)
            return None if ids is None or ids.ndim else int(ids)
        if not isinstance(reference, Indexed) or not isinstance(reference.base, Name):
            return None
        ids = self.variables.ids_by_name.get(reference.base.text)
        index = get_literal_index(reference)
        if ids is None or len(index) != ids.ndim or not all(map(int.__lt__, index, ids.shape)):
            return None
        return None if not index or (v := ids.item(index)) == UNDECLARED_ID else int(v)

    def get_domains(self, ids: Ids) -> list[States]:
        domain_ids = self.variables.list_domain_ids(ids[ids >= 0])
        return [() if k == UNKNOWN_DOMAIN else self.variables.domains[k] for k in domain_ids]

    def has_labels(self, ids: Ids) -> bool:
        return any(parse_numeric_states(states) is None for states in self.get_domains(ids))

    def get_state_count_range(self, ids: Ids) -> tuple[int, int] | None:
        """Return the minimum and maximum state count, among the known domains."""
        counts = [len(states) for states in self.get_domains(ids) if states]
        return (min(counts), max(counts)) if counts else None

    def collect_states(self, ids: Ids) -> States:
        """Return the union of the states of `ids`; empty if some are not known yet."""
        domains = self.get_domains(ids)
        return tuple(dict.fromkeys(chain(*domains))) if all(domains) else ()

    def collect_array_labels(self, array: Array) -> States:
        if isinstance(array.formula, VariableReference):
            return self.collect_states(array.formula.ids)
        if array.has_labels and array.values is not None:
            return tuple(np.unique(array.values).tolist())
        return ()
