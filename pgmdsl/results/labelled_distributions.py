"""Probabilities or standard errors, keyed by variable and by state."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from pgmdsl.errors import ModelError, format_list
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import REAL_DOMAIN, UNDECLARED_ID, Ids, States, match_state
from pgmdsl.results.continuous_summary import Summary
from pgmdsl.stats.probability_estimates import Floats

DistributionKey = str | tuple[str, ...]


class Distribution(dict[Any, Any]):
    """Values keyed by state label, or by a tuple of labels for a joint distribution.

    The key `1` matches the label `"1"`. For an array of variables, each value is an array of the
    same shape.
    """

    def __init__(self, states: Sequence[States], values: Sequence[Any]) -> None:
        keys = states[0] if len(states) == 1 else product(*states)
        super().__init__(zip(keys, values, strict=True))
        self._states = states

    def __missing__(self, key: object) -> Any:
        labels = key if isinstance(key, tuple) else (key,)
        pairs = zip(self._states, labels, strict=False)
        matches = tuple(s[k] for s, label in pairs if (k := match_state(s, label)) is not None)
        if not len(matches) == len(labels) == len(self._states):
            raise KeyError(f"no state {key!r} among {format_list(self)}")
        return self[matches if len(matches) > 1 else matches[0]]


class Distributions(Mapping[DistributionKey, Any]):
    """Maps a variable name to its marginal, and a tuple of names to their joint distribution.

    The marginal of a continuous variable is a `Summary`.
    """

    def __init__(
        self, selector: Selector, joints: Joints, cells: Floats, summarise: Callable[[Ids], Summary]
    ) -> None:
        self._summarise = summarise
        self._selector, self._joints, self._cells = selector, joints, cells
        self._variables = variables = selector.variables
        self._offsets = joints.compute_offsets(variables.cardinalities)
        # an undeclared id (-1) indexes the extra entry
        self._marginal_indices, self._joint_indices = joints.build_index(len(variables) + 1)
        self._slice_cache: dict[str, tuple[slice, list[States]]] = {}

    def __getitem__(self, key: object) -> Any:
        if type(key) is str and (entry := self._slice_cache.get(key) or self._locate_marginal(key)):
            return Distribution(entry[1], self._cells[entry[0]].tolist())
        try:
            id_arrays = [
                self._selector.resolve_ids(name)
                for name in (key if isinstance(key, tuple) else [key])
            ]
        except ModelError:
            id_arrays = []
        if isinstance(key, tuple):
            joint = tuple(v for ids in id_arrays for v in ids.ravel().tolist())
            if joint in self._joint_indices:
                return self._get_distribution(self._joint_indices[joint], joint)
        elif (
            id_arrays
            and (declared_ids := id_arrays[0][id_arrays[0] != UNDECLARED_ID]).size
            and self._marginal_indices[declared_ids].min() >= 0
        ):
            scalar_arguments = self._marginal_indices[declared_ids[0]], declared_ids
            return (
                self._get_array_distribution(key, id_arrays[0])
                if id_arrays[0].ndim
                else self._get_distribution(*scalar_arguments)
            )
        raise KeyError(f"{key!r} was not queried; the answer has {format_list(self)}")

    def _locate_marginal(self, name: str) -> tuple[slice, list[States]] | None:
        """Return (cell slice, states) for a scalar discrete variable, or None. This is a fast
        path.
        """
        ids, variables = self._variables.ids_by_name.get(name), self._variables
        if (
            ids is None
            or ids.ndim
            or self._marginal_indices[ids] < 0
            or variables.domain_ids[ids] == REAL_DOMAIN
        ):
            return None
        start, end = self._offsets[self._marginal_indices[ids] :][:2].tolist()
        self._slice_cache[name] = slice(start, end), [variables.get_states(int(ids))]
        return self._slice_cache[name]

    def _get_distribution(self, index: Any, joint: Sequence[int] | Ids) -> Distribution | Summary:
        if self._variables.domain_ids[joint[0]] == REAL_DOMAIN:
            return self._summarise(np.asarray(joint[0]))
        cells = self._cells[self._offsets[index] : self._offsets[index + 1]]
        return Distribution([self._variables.get_states(v) for v in joint], cells.tolist())

    def _get_array_distribution(self, name: object, ids: Ids) -> Distribution | Summary:
        """Return the marginals of an array of variables, with NaN for undeclared elements."""
        if self._variables.are_real(ids):
            return self._summarise(ids)
        states, variables = self._selector.get_states(name), self._variables
        arrays = {label: np.where(ids == UNDECLARED_ID, np.nan, 0.0) for label in states}
        for domain_id in variables.list_domain_ids(ids[ids != UNDECLARED_ID]):
            in_domain = (variables.domain_ids[ids] == domain_id) & (ids != UNDECLARED_ID)
            starts = self._offsets[self._marginal_indices[ids[in_domain]]]
            for k, label in enumerate(variables.domains[domain_id]):
                arrays[label][in_domain] = self._cells[starts + k]
        return Distribution([states], list(arrays.values()))

    def _to_marginal_dict(self) -> dict[str, dict[str, float]]:
        variables, ids = self._variables, self._joints.marginals
        ids = ids[variables.domain_ids[ids] != REAL_DOMAIN]
        cells = iter(
            self._cells[
                self._joints.find_flat_indices(Joints(ids), variables.cardinalities)
            ].tolist()
        )
        states = map(variables.domains.__getitem__, variables.domain_ids[ids].tolist())
        tables = (dict(zip(labels, cells, strict=False)) for labels in states)
        return dict(zip(variables.names.get_names(ids), tables, strict=True))

    def __iter__(self) -> Iterator[DistributionKey]:
        names = self._variables.names
        yield from map(names.__getitem__, self._joints.marginals.tolist())
        yield from (tuple(names[v] for v in joint) for joint in self._joints.joint_scopes)

    def __len__(self) -> int:
        return len(self._joints)

    def __repr__(self) -> str:
        return repr(dict(self))
