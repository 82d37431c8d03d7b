"""A defensive mixture proposal, which oversamples rare outcomes and reweights them.

Each draw picks a component: the model itself; the model with about one discrete node uniform or one
noise widened; or every discrete node uniform, in its first state, or in its last.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.monitored_slots import MonitoredSlots
from pgmdsl.compiler.continuous.slot_dependencies import collect_output_slots
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.model.continuous.formula_algebra import (
    SQUARE,
    Value,
    apply_operation,
    read_slots,
    wrap_constant,
)
from pgmdsl.model.continuous.stage_lowering import Lowering
from pgmdsl.model.continuous.stages import (
    CONSTANT,
    LINEAR,
    NORMAL,
    UNIFORM,
    Stage,
    Stages,
    filter_by_output,
    filter_rows,
    make_stage,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.factors import Mask, Table, make_mask
from pgmdsl.model.variables import Ids

_COMPONENT_WEIGHTS = (0.4, 0.3, 0.2, 0.05, 0.05)  # so no weight exceeds 2.5
_SPARSE_COMPONENT = 1  # index in _COMPONENT_WEIGHTS
_NOISE_SCALE = 3.0


class DefensiveGraph(NamedTuple):
    graph: EnergyGraph
    monitored: MonitoredSlots
    weights: Stages  # terms of minus the log weight


def may_have_outliers(
    graph: EnergyGraph, counters: MonitoredSlots, clamped_ids: Ids, launcher: KernelLauncher
) -> bool:
    """Return False if the targets are only clamped variables or linear functions of normal
    noise.
    """
    targets = np.setdiff1d(
        counters.reals, graph.value_slots[clamped_ids[graph.state_counts[clamped_ids] == 0]]
    )
    sums = graph.build_sum_graph(
        launcher, filter_by_output(graph.density.draws, ~make_mask(clamped_ids, graph.size))
    )
    ancestors = sums.find_ancestors(targets)
    return bool(graph.state_counts[ancestors].any()) or any(
        stage.form not in (CONSTANT, LINEAR, NORMAL)
        for stage in filter_by_output(sums.stages, ancestors)
    )


def add_defensive_mixture(
    graph: EnergyGraph,
    monitored: MonitoredSlots,
    weights: Stages,
    clamped_ids: Ids,
    launcher: KernelLauncher,
) -> DefensiveGraph:
    """Apply the mixture to the ancestors of `monitored.reals`. `clamped_ids` are not drawn."""
    is_clamped = make_mask(clamped_ids, graph.size)
    density, draws = graph.density, filter_by_output(graph.density.draws, ~is_clamped)
    is_relevant = (
        graph.build_sum_graph(launcher, draws).find_ancestors(monitored.reals) & ~is_clamped
    )
    has_terms = make_mask(collect_output_slots(density.terms), graph.size + 1)
    nodes = graph.discrete[is_relevant[graph.discrete] & has_terms[graph.discrete]]
    is_node = make_mask(nodes, graph.size)

    def is_widened(source_stage: Stage) -> Mask:
        return np.asarray(is_relevant[source_stage.outputs] & source_stage.is_noise)

    noises = filter_rows(density.sums + draws, is_widened)
    lowering = graph.create_lowering()
    lowering.sums = list(filter_rows(density.sums, lambda source_stage: ~is_widened(source_stage)))
    lowering.draws = list(
        filter_rows(
            filter_by_output(density.draws, ~is_node),
            lambda source_stage: ~is_widened(source_stage),
        )
    )
    builder = _MixtureBuilder(lowering, 1 / (1 + len(nodes) + sum(map(len, noises))))
    for source_stage in noises:
        outputs, scales = builder.widen_noise(source_stage)
        is_draw = make_mask(graph.free, graph.size)[source_stage.outputs]
        for stages, rows in ((lowering.draws, is_draw), (lowering.sums, ~is_draw)):
            stages.append(
                make_stage(LINEAR, source_stage.outputs[rows], [outputs[rows]], [scales[rows]])
            )
    is_impossible = builder.flatten_nodes(
        nodes,
        graph.state_counts[nodes],
        filter_by_output(draws, is_node),
        filter_by_output(density.terms, np.append(is_node, False)),
    )

    # Descendants of a node in a state of probability 0 may be undefined.
    def mask_slots(slots: Ids, replacement: float) -> Ids:
        level = read_slots(np.broadcast_to(is_impossible, len(slots)))
        return builder.define_slots(
            apply_operation(ops.CHOOSE, level, read_slots(slots), replacement)
        )

    energy = builder.define_slots(builder.compute_energy())
    lowering.sums += (source_stage.with_outputs(energy[0]) for source_stage in weights)
    energy = mask_slots(energy, math.inf)
    monitored = replace(
        monitored, reals=mask_slots(monitored.reals, 0), discrete=mask_slots(monitored.discrete, 0)
    )
    return DefensiveGraph(
        graph.replace_density(lowering.build_density()),
        monitored,
        (make_stage(LINEAR, energy, [energy], [1]),),
    )


class _MixtureBuilder:
    def __init__(self, lowering: Lowering, rate: float) -> None:
        """In the sparse component, each node and each noise is replaced with probability `rate`."""
        self.lowering, self.rate = lowering, min(rate, 0.5)
        thresholds = wrap_constant(np.cumsum(_COMPONENT_WEIGHTS)[:-1])
        u = read_slots(np.broadcast_to(self._draw_uniform(1), len(_COMPONENT_WEIGHTS) - 1))
        self.component = self._define_sum(apply_operation(">", u, thresholds))
        # The log of each component's density over the model's, plus the log of its weight.
        self.log_ratios = lowering.allocate_slots(len(_COMPONENT_WEIGHTS))
        lowering.define_slots(self.log_ratios, wrap_constant(np.log(_COMPONENT_WEIGHTS)).formula)

    def define_slots(self, value: Value) -> Ids:
        self.lowering.define_slots(
            slots := self.lowering.allocate_slots(value.formula.size), value.formula
        )
        return slots

    def compute_energy(self) -> Value:
        return apply_operation(
            ops.LOG_SUM, *(read_slots(slot) for slot in self.log_ratios[:, None])
        )

    def widen_noise(self, noise: Stage) -> tuple[Ids, Table]:
        """Return slots and scales whose products replace the values of the rows of `noise`."""
        row_count, raw_slots = len(noise), self.lowering.allocate_slots(len(noise))
        scales = noise.numbers[:, 0] if noise.numbers.size else np.ones(row_count)
        self.lowering.sums.append(
            replace(noise, outputs=raw_slots, numbers=np.ones_like(noise.numbers))
        )
        y, shift, scale = read_slots(raw_slots), wrap_constant(0), wrap_constant(_NOISE_SCALE)
        if noise.form == UNIFORM:
            y = apply_operation("logit", y)
        elif noise.form != NORMAL:
            # The log of a gamma is near log(shape). If shape is small, it spreads down to
            # -1 / shape, and the values that matter to a mean are the rare ones up to about 3.
            shape = read_slots(noise.slots[:, 0])
            deficit = 1 - apply_operation(ops.MINIMUM, shape, 1)
            centre = apply_operation("log", apply_operation(ops.MAXIMUM, shape, 1))
            shift = read_slots(
                self.define_slots(
                    3 * apply_operation(SQUARE, deficit) + (1 - _NOISE_SCALE) * centre
                )
            )
            scale = read_slots(
                self.define_slots(_NOISE_SCALE * apply_operation(ops.MINIMUM, shape, 1))
            )

        def compute_noise_energy(y: Value) -> Value:
            if noise.form == NORMAL:
                return 0.5 * apply_operation(SQUARE, y)
            if noise.form == UNIFORM:
                return 2 * apply_operation("softplus", y) - y
            return apply_operation("exp", y) - read_slots(noise.slots[:, 0]) * y

        is_sparse = apply_operation("==", self._read_component(row_count), _SPARSE_COMPONENT)
        is_replaced = is_sparse * apply_operation(
            "<", read_slots(self._draw_uniform(row_count)), self.rate
        )
        y = read_slots(
            self.define_slots(apply_operation(ops.CHOOSE, is_replaced, y, shift + y * scale))
        )
        log_ratio = compute_noise_energy(y) - compute_noise_energy((y - shift) / scale)
        self._add_sparse_ratio(log_ratio - apply_operation("log", scale))
        return self.define_slots(
            apply_operation("sigmoid", y) if noise.form == UNIFORM else y
        ), scales

    def flatten_nodes(self, nodes: Ids, state_counts: Ids, draws: Stages, terms: Stages) -> Ids:
        """Return a slot that is 1 where a node is in a state of probability 0."""
        lowering, node_count, sizes = self.lowering, len(nodes), wrap_constant(state_counts)
        draw_slots = lowering.allocate_slots(node_count)
        energies = lowering.allocate_slots(node_count)
        for stages, slots in ((draws, draw_slots), (terms, energies)):
            lowering.sums += (
                stage.with_outputs(slots[np.searchsorted(nodes, stage.outputs)]) for stage in stages
            )
        original, energy, state = read_slots(draw_slots), read_slots(energies), read_slots(nodes)
        uniform = apply_operation(
            "floor", read_slots(self._draw_uniform(node_count)) * sizes * (1 - 1e-12)
        )
        is_replaced = apply_operation("<", read_slots(self._draw_uniform(node_count)), self.rate)
        options = (
            original,
            apply_operation(ops.CHOOSE, is_replaced, original, uniform),
            uniform,
            0,
            sizes - 1,
        )
        lowering.add_rows(
            lowering.draws,
            nodes,
            apply_operation(ops.CHOOSE, self._read_component(node_count), *options).formula,
        )

        self._add_sparse_ratio(energy - apply_operation("log", sizes))
        self._add_ratio(_SPARSE_COMPONENT + 1, energy - apply_operation("log", sizes))
        for component, end in (
            (_SPARSE_COMPONENT + 2, 0 * sizes),
            (_SPARSE_COMPONENT + 3, sizes - 1),
        ):
            self._add_ratio(
                component,
                apply_operation(ops.CHOOSE, apply_operation("==", state, end), -math.inf, energy),
            )
        impossible_count = self._define_sum(
            apply_operation("finite", apply_operation("==", energy, math.inf))
        )
        return self.define_slots(apply_operation(">", read_slots(impossible_count), 0))

    def _read_component(self, count: int) -> Value:
        return read_slots(np.broadcast_to(self.component, count))

    def _draw_uniform(self, count: int) -> Ids:
        self.lowering.sums.append(
            make_stage(UNIFORM, slots := self.lowering.allocate_slots(count), [], [1])
        )
        return slots

    def _define_sum(self, terms: Value) -> Ids:
        slot = self.define_slots(wrap_constant(0))
        self.lowering.add_rows(self.lowering.sums, slot.repeat(terms.formula.size), terms.formula)
        return slot

    def _add_ratio(self, component: int, log_ratios: Value) -> None:
        outputs = np.full(log_ratios.formula.size, self.log_ratios[component])
        self.lowering.add_rows(self.lowering.sums, outputs, log_ratios.formula)

    def _add_sparse_ratio(self, log_ratios: Value) -> None:
        mixed = apply_operation(
            ops.LOG_SUM, log_ratios + math.log(self.rate), math.log1p(-self.rate)
        )
        self._add_ratio(_SPARSE_COMPONENT, mixed)
