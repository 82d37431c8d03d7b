"""The kernels that a model with continuous variables may need."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmdsl.compiler.continuous.defensive_mixture import add_defensive_mixture, may_have_outliers
from pgmdsl.compiler.continuous.energy_graph import EnergyGraph, build_energy_graph
from pgmdsl.compiler.continuous.form_splitting import split_excess_forms
from pgmdsl.compiler.continuous.monitored_slots import add_monitored_slots
from pgmdsl.compiler.continuous.table_lowering import lower_tables
from pgmdsl.compiler.continuous.variable_transforms import unconstrain_variables
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.kernels.continuous import continuous_entry_points
from pgmdsl.kernels.continuous.form_codegen import generate_form_source
from pgmdsl.kernels.kernel_codegen import KernelSource
from pgmdsl.model.continuous.stages import BUILT_IN_FORMS, Stages
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import REAL_DOMAIN


def iter_density_sources(
    model: Model, may_use_chains: bool, context: ExecutionContext
) -> Iterator[KernelSource]:
    """Yield the kernel sources that `model` may need under any evidence."""
    model = replace(model, evidence={}, interventions={})
    full_graph = build_energy_graph(model, np.arange(len(model.variables)), [])
    yield from (
        *continuous_entry_points.ANALYSIS_SOURCES,
        continuous_entry_points.ROUTINE_SOURCE,
        continuous_entry_points.FORWARD_SOURCE,
    )
    graph = unconstrain_variables(full_graph, full_graph.is_needed if may_use_chains else None)
    density = split_excess_forms(lower_tables(graph)).density
    # A deterministic node has an energy term when observed, but none when free.
    observed_density = split_excess_forms(lower_tables(replace(graph, free=graph.reals))).density
    differentiable_stages = density.sums + observed_density.sums + observed_density.terms
    for stage in differentiable_stages + density.draws + _list_probe_stages(full_graph, context):
        if stage.form not in BUILT_IN_FORMS:
            yield generate_form_source(stage.form, gradient=False)
    if may_use_chains:
        yield from (
            continuous_entry_points.COLOURS_SOURCE,
            continuous_entry_points.CHAIN_SOURCE,
            *map(
                continuous_entry_points.generate_move_source,
                continuous_entry_points.list_move_names(),
            ),
        )
        for stages, alone in (
            (differentiable_stages, False),
            (density.sums + observed_density.sums, True),
        ):
            yield from (
                generate_form_source(stage.form, True, alone)
                for stage in stages
                if stage.form not in BUILT_IN_FORMS
            )


def _list_probe_stages(graph: EnergyGraph, context: ExecutionContext) -> Stages:
    real_joints = Joints(np.flatnonzero(graph.model.variables.domain_ids == REAL_DOMAIN))
    graph, counters = add_monitored_slots(lower_tables(unconstrain_variables(graph)), real_joints)
    if not may_have_outliers(graph, counters, graph.free[:0], context):
        return ()
    density = add_defensive_mixture(
        split_excess_forms(graph), counters, (), graph.free[:0], context
    ).graph.density
    return density.sums + density.draws
