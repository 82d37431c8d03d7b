"""The slots that a sampler must monitor to answer a query."""

from dataclasses import dataclass

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.model.continuous.stages import CONSTANT, LINEAR, make_stage
from pgmdsl.model.index_arrays import get_code_dtype
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids


@dataclass(frozen=True, eq=False)
class MonitoredSlots:
    """`discrete` holds the discrete marginals, then the joints, then the events."""

    reals: Ids
    discrete: Ids
    state_counts: Ids  # per slot of `discrete`

    @property
    def slots(self) -> Ids:
        return np.append(self.reals, self.discrete)

    @property
    def code_type(self) -> type[np.uint8] | type[np.uint16]:
        return get_code_dtype(int(self.state_counts.max(initial=0)))


def add_monitored_slots(graph: EnergyGraph, joints: Joints) -> tuple[EnergyGraph, MonitoredSlots]:
    """Each joint gets a slot for its flat table index."""
    lowering, sizes, marginals = graph.create_lowering(), [], joints.marginals
    cells = lowering.allocate_slots(len(joints.joint_scopes))
    lowering.sums.append(make_stage(CONSTANT, cells, [], [0]))
    for cell, joint in zip(cells, joints.joint_scopes, strict=True):
        products = np.append(graph.state_counts[list(joint)], 1)[::-1].cumprod()[::-1]
        lowering.sums.append(make_stage(LINEAR, np.full(len(joint), cell), [joint], [products[1:]]))
        sizes.append(products[0])
    is_real, events = graph.state_counts[marginals] == 0, [event.slot for event in graph.events]
    discrete = np.concatenate([marginals[~is_real], cells, events]).astype(np.int64)
    state_counts = np.concatenate(
        [graph.state_counts[marginals[~is_real]], sizes, [2] * len(events)]
    ).astype(np.int64)
    return graph.replace_density(lowering.build_density()), MonitoredSlots(
        graph.value_slots[marginals[is_real]], discrete, state_counts
    )
