"""The marginal and joint distributions that inference must compute."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from pgmdsl.model.factors import Mask
from pgmdsl.model.index_arrays import concatenate_ranges, to_offsets
from pgmdsl.model.variables import Ids


@dataclass(frozen=True, eq=False)
class Joints:
    """Their tables are concatenated in one flat array: `marginals` first, then `joint_scopes`."""

    marginals: Ids
    joint_scopes: Sequence[tuple[int, ...]] = ()

    def __len__(self) -> int:
        return len(self.marginals) + len(self.joint_scopes)

    @property
    def key(self) -> Hashable:
        return self.marginals.tobytes(), tuple(self.joint_scopes)

    @property
    def variables(self) -> Ids:
        joint_ids = np.array([v for joint in self.joint_scopes for v in joint], np.int64)
        return np.concatenate([self.marginals, joint_ids])

    def compute_offsets(self, cardinalities: Ids) -> Ids:
        """Return each table's start in the flat array, followed by the total size."""
        sizes = [math.prod(cardinalities[list(joint)].tolist()) for joint in self.joint_scopes]
        return to_offsets(
            np.concatenate([cardinalities[self.marginals], np.array(sizes, np.int64)])
        )

    def build_index(self, variable_count: int) -> tuple[Ids, dict[tuple[int, ...], int]]:
        """Return the table index of each variable's marginal (-1 if none), and of each joint
        scope.
        """
        marginal_indices = np.full(variable_count, -1)
        marginal_indices[self.marginals] = np.arange(len(self.marginals))
        return marginal_indices, {
            joint: i for i, joint in enumerate(self.joint_scopes, len(self.marginals))
        }

    def find_flat_indices(self, subset: Joints, cardinalities: Ids) -> Ids:
        """Return the flat indices of the tables of `subset`, in the order of `subset`."""
        marginal_indices, joint_indices = self.build_index(len(cardinalities))
        indices = np.append(
            marginal_indices[subset.marginals],
            np.array([joint_indices[j] for j in subset.joint_scopes], np.int64),
        )
        offsets = self.compute_offsets(cardinalities)
        return concatenate_ranges(offsets[indices], np.diff(offsets)[indices])

    def partition_by_mask(self, mask: Mask) -> tuple[Joints, Joints]:
        """Return the distributions that have a variable in `mask`, and the others."""
        marginal_mask = mask[self.marginals]
        joint_mask = [mask[list(j)].any() for j in self.joint_scopes]
        return (
            Joints(
                self.marginals[marginal_mask],
                [j for j, t in zip(self.joint_scopes, joint_mask, strict=True) if t],
            ),
            Joints(
                self.marginals[~marginal_mask],
                [j for j, t in zip(self.joint_scopes, joint_mask, strict=True) if not t],
            ),
        )


NO_JOINTS = Joints(np.zeros(0, np.int64))
