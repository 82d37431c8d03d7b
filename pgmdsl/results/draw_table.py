"""Draws stored as [variable, draw] arrays, and read by variable name."""

import math
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import ModelError, OptionError, format_list
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.model.factors import UNOBSERVED
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN, UNDECLARED_ID, Ids, States
from pgmdsl.results.column_batch import FIXED_ROW, ColumnBatch
from pgmdsl.results.label_arrays import decode_labels

_NOT_RECORDED = FIXED_ROW - 1  # sentinel row index


class DrawTable:
    """The storage of `Draws`, and its indexing by variable name."""

    def __init__(
        self,
        model: Model,
        recorded_ids: Ids,
        table: Codes,
        reals: NDArray[np.float64] | None,
        draw_count: int,
        method: str,
        ess: float,
        rhat: float | None,
        chains: int | None,
        problem: str | None,
    ) -> None:
        self._selector = Selector(model.variables, model.constants)
        self._recorded_ids = recorded_ids
        # `table` is [variable, draw]. It may have unused trailing draws, and omits fixed variables.
        self._table, self._draw_count, self._base_states = table, draw_count, model.fixed_states
        self._state_overrides: tuple[list[int], list[int]] = [], []
        # an undeclared id (-1) indexes the extra entry
        self._rows = np.full(len(model.variables) + 1, _NOT_RECORDED)
        is_free = model.fixed_states[recorded_ids] == UNOBSERVED
        is_real = model.variables.domain_ids[recorded_ids] == REAL_DOMAIN
        self._rows[recorded_ids] = FIXED_ROW
        for ids in (recorded_ids[is_free & is_real], recorded_ids[is_free & ~is_real]):
            self._rows[ids] = np.arange(len(ids))
        self._max_code = (
            math.inf if is_real.any() else model.variables.cardinalities[recorded_ids].max() - 1
        )
        self._reals, self._real_fixed_values = reals, None if reals is None else model.fixed_values
        self.method, self.ess, self.rhat, self.chains = method, ess, rhat, chains
        self.converged, self.problem = problem is None, problem
        self._continuation_count = 0  # consecutive calls that continued the chains through `start`

    def _copy_with_draws(
        self, tables: tuple[Codes, Any], draw_count: int, fixed_ids: list[int], states: list[int]
    ) -> Self:
        """Copy this object with new exact draws, for new states of `fixed_ids`."""
        draws = object.__new__(type(self))
        draws.__dict__ = self.__dict__.copy()
        draws._table, draws._reals = tables
        draws._draw_count = draw_count
        draws.ess = float(draw_count)
        draws._state_overrides = fixed_ids, states
        return draws

    @cached_property
    def _fixed_states(self) -> Ids:
        states = self._base_states.copy()
        states.put(*self._state_overrides)
        return states

    def __len__(self) -> int:
        return self._draw_count

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._selector.variables.names.get_names(self._recorded_ids))

    def __contains__(self, name: object) -> bool:
        try:
            self._resolve_ids(name)
        except KeyError:
            return False
        return True

    def __getitem__(self, name: object) -> NDArray[Any]:
        """Return the draws of the variable, array or slice `name`, with the draw axis first.

        A discrete variable gives its labels: numbers if every state is numeric, otherwise strings.
        A continuous variable gives its values. Raises `KeyError` if `name` was not recorded.
        """
        ids, variables = self._resolve_ids(name), self._selector.variables
        if variables.are_real(ids):
            assert self._reals is not None and self._real_fixed_values is not None
            return self._gather_values(ids, self._reals, self._real_fixed_values)
        return decode_labels(
            variables, ids, self._gather_values(ids, self._table, self._fixed_states)
        )

    def codes(self, name: object) -> Codes:
        """Return the draws of a discrete variable as state indices.

        Args:
            name: A recorded variable, array of variables or slice.

        Returns:
            Indices into `states(name)`, with the draw axis first. The result is a view, unless an
            array's elements are not consecutive in `names` or some are observed.

        Raises:
            OptionError: `name` is continuous.
        """
        if self._selector.variables.are_real(ids := self._resolve_ids(name)):
            raise OptionError(f"{name} is continuous, so it has values and no codes")
        return self._gather_values(ids, self._table, self._fixed_states)

    def _gather_values(
        self, ids: Ids, table: NDArray[Any], fixed_values: NDArray[Any]
    ) -> NDArray[Any]:
        rows, table, shape = self._rows[ids].ravel(), table[:, : self._draw_count], ids.shape
        if (is_fixed := rows == FIXED_ROW).all():
            return np.broadcast_to(
                fixed_values[ids].astype(table.dtype), (self._draw_count, *shape)
            )
        if not is_fixed.any() and (np.diff(rows) == 1).all():
            values = table[rows[0] : rows[-1] + 1]
        else:
            values = table[np.maximum(rows, 0)]
            values[is_fixed] = fixed_values[ids].ravel()[is_fixed, None]
        return np.moveaxis(values.reshape(*shape, self._draw_count), -1, 0)

    def states(self, name: object) -> States:
        """Return the state labels of a variable.

        Args:
            name: A recorded variable, array of variables or slice.

        Returns:
            The labels in declaration order; an empty tuple for a continuous variable.
        """
        self._resolve_ids(name)
        return self._selector.get_states(name)

    def _resolve_ids(self, name: object) -> Ids:
        try:
            ids = self._selector.resolve_ids(name)
        except ModelError:
            ids = np.zeros(0, np.int64)
        if (ids == UNDECLARED_ID).any():
            raise KeyError(
                f"{name} has elements that are not declared; ask for a range of the rest"
            )
        if not ids.size or (self._rows[ids] == _NOT_RECORDED).any():
            raise KeyError(f"{name!r} was not sampled; the draws have {self._format_names()}")
        return ids

    def _format_names(self) -> str:
        return format_list(map(self._selector.variables.names.__getitem__, self._recorded_ids))

    def _collapse_array_names(self) -> list[str]:
        """Return `names`, with each fully recorded array's name in place of its elements."""
        variables, recorded_ids, i = self._selector.variables, self._recorded_ids, 0
        is_recorded, names = cache(self.__contains__), dict[str, None]()
        while i < len(recorded_ids):
            name = variables.names.locate_element(recorded_ids[i])[0]
            names[name if is_recorded(name) else variables.names[recorded_ids[i]]] = None
            ids = variables.ids_by_name[name].ravel()
            is_whole = is_recorded(name) and np.array_equal(recorded_ids[i : i + len(ids)], ids)
            i += len(ids) if is_whole else 1
        return list(names)

    def _iter_preview_columns(self, row_count: int, column_count: int) -> Iterator[list[str]]:
        """Yield [name, first `row_count` draws...] for the first `column_count` variables."""
        for name in self._selector.variables.names.get_names(self._recorded_ids[:column_count]):
            states = self.states(name)
            cells = (self.codes(name) if states else self[name])[:row_count].tolist()
            yield [name, *(states[x] if states else f"{x:.6g}" for x in cells)]

    def _get_free_ids(self) -> Ids:
        return np.asarray(self._recorded_ids[self._rows[self._recorded_ids] != FIXED_ROW])

    def _get_fixed_values(self) -> NDArray[np.float64]:
        if self._real_fixed_values is not None:
            return self._real_fixed_values
        return np.where(self._fixed_states == UNOBSERVED, np.nan, self._fixed_states)

    def _is_fixed(self, name: object) -> bool:
        return bool((self._rows[self._resolve_ids(name)] == FIXED_ROW).all())

    def _to_column_batch(self) -> ColumnBatch:
        variables, recorded_ids = self._selector.variables, self._recorded_ids
        states = list(
            map(variables.domains.__getitem__, variables.domain_ids[recorded_ids].tolist())
        )
        reals = np.zeros((0, 0)) if self._reals is None else self._reals
        fixed = self._get_fixed_values()[recorded_ids]
        rows = self._rows[recorded_ids]
        return ColumnBatch(self.names, self._draw_count, states, rows, self._table, reals, fixed)
