"""Factor groups concatenated into the flat arrays that the elimination kernels take."""

from copy import copy

import numpy as np

from pgmdsl.kernels.elimination.elimination_arrays import NONE, TABLE
from pgmdsl.model.factors import Groups, Mask
from pgmdsl.model.index_arrays import concatenate_flat, to_offsets
from pgmdsl.model.variables import Ids


class FlatFactors:
    def __init__(self, groups: Groups, cardinalities: Ids) -> None:
        self.groups, self.cardinalities = groups, cardinalities
        self.axes = concatenate_flat([group.scopes for group in groups], np.int64)
        counts = [len(group.scopes) for group in groups]
        arities = np.repeat(np.array([g.scopes.shape[1] for g in groups], np.int64), counts)
        sizes = np.repeat(np.array([g.tables.size // len(g) for g in groups], np.int64), counts)
        self.tables = tables = np.empty(len(sizes), TABLE)
        ends = arities.cumsum()
        tables["first_axis"], tables["end_axis"], tables["next"] = ends - arities, ends, NONE
        tables["start"], tables["size"] = sizes.cumsum() - sizes, sizes
        self.arities, self.entry_count = arities, int(sizes.sum())

    @property
    def structure(self) -> tuple[Ids, Ids, Ids]:
        """The arrays that determine every scope and shape."""
        return self.axes, self.arities, self.cardinalities

    @property
    def strides(self) -> Ids:
        """The stride of each axis within its table."""
        strides, sizes = np.ones(len(self.axes), np.int64), self.cardinalities[self.axes]
        for distance in range(1, self.arities.max(initial=0)):
            next_axes = self.tables["end_axis"][self.arities > distance] - distance
            strides[next_axes - 1] = strides[next_axes] * sizes[next_axes]
        return strides

    def compute_bucket_limits(self, min_entries: int) -> Ids:
        """Return each variable's bucket limit: `min_entries`, or its largest table if greater."""
        limits = np.maximum(self.cardinalities, min_entries)
        np.maximum.at(limits, self.axes, np.repeat(self.tables["size"], self.arities))
        return limits

    def restrict_scopes(self, variables: Mask) -> FlatFactors:
        """Return a copy whose scopes and sizes cover only `variables`. Its `groups` are stale."""
        restricted, is_retained = copy(self), variables[self.axes]
        ends = to_offsets(is_retained)[to_offsets(self.arities)]
        bits = to_offsets(np.log2(self.cardinalities[self.axes[is_retained]]))[ends]
        restricted.axes = self.axes[is_retained]
        restricted.arities = np.diff(ends)
        restricted.tables = self.tables.copy()
        restricted.tables["first_axis"], restricted.tables["end_axis"] = ends[:-1], ends[1:]
        restricted.tables["size"] = np.ceil(np.exp2(np.diff(bits)))
        restricted.entry_count = int(restricted.tables["size"].sum())
        return restricted
