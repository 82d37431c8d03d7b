"""Changes of variables: bounded variables to unconstrained coordinates, and rotations of those."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.model.continuous.bijections import group_bijections
from pgmdsl.model.continuous.density import ABOVE_ZERO, NO_SLOT
from pgmdsl.model.continuous.formula_algebra import apply_operation, read_slots
from pgmdsl.model.continuous.stages import LINEAR, Stages, filter_by_output, make_stage
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.factors import Mask, Table, make_mask
from pgmdsl.model.variables import Ids

MAX_COORDINATE = 700.0  # for a value that is on its bound


def unconstrain_variables(graph: EnergyGraph, in_chains: Mask | None = None) -> EnergyGraph:
    """Make each free, bounded variable's slot hold its coordinate, and compute its value.

    This applies to the variables `in_chains`, and to gammas and betas, whose draws are coordinates.
    """
    variables, density, reals = graph.model.variables, graph.density, graph.reals
    bounds = variables.bounds[:, reals]
    draws_coordinate = make_mask(reals[bounds[0] == ABOVE_ZERO], graph.size)
    is_selected = draws_coordinate if in_chains is None else draws_coordinate | in_chains
    if not len(ids := reals[is_selected[reals] & np.isfinite(bounds).any(axis=0)]):
        return graph
    assert density.log_slots
    lowering, value_slots = graph.create_lowering(), graph.value_slots.copy()
    value_slots[ids] = lowering.allocate_slots(len(ids))
    coordinates = density.log_slots.coordinates[ids]
    inputs, outputs = np.arange(graph.size), np.arange(graph.size)
    inputs[ids] = value_slots[ids]
    inputs[coordinates[coordinates != NO_SLOT]] = ids[coordinates != NO_SLOT]
    draws_value = make_mask(ids[density.is_node[ids]], graph.size) & ~draws_coordinate
    outputs[draws_value] = lowering.allocate_slots(int(draws_value.sum()))

    def redirect_inputs(stages: Stages) -> Stages:
        return tuple(replace(stage, slots=inputs[stage.slots]) for stage in stages)

    is_coordinate = make_mask(coordinates[coordinates != NO_SLOT], graph.size)
    lowering.sums = list(redirect_inputs(filter_by_output(density.sums, ~is_coordinate)))
    lowering.terms = list(redirect_inputs(density.terms))
    lowering.draws = list(redirect_inputs(filter_by_output(density.draws, ~draws_value)))
    lowering.sums += (
        stage.with_outputs(outputs[stage.outputs])
        for stage in redirect_inputs(filter_by_output(density.draws, draws_value))
    )
    for bijection in group_bijections(variables, ids):
        u = read_slots(bijection.ids)
        lowering.add_rows(
            lowering.sums, value_slots[bijection.ids], bijection.compute_value(u).formula
        )
        lowering.add_rows(
            lowering.terms, bijection.ids, bijection.compute_jacobian_energy(u).formula
        )
        if len((drawn := bijection.select_rows(draws_value[bijection.ids])).ids):
            u = drawn.compute_coordinate(read_slots(outputs[drawn.ids]))
            u = apply_operation(
                ops.MINIMUM, apply_operation(ops.MAXIMUM, u, -MAX_COORDINATE), MAX_COORDINATE
            )
            lowering.add_rows(lowering.draws, drawn.ids, u.formula)
    return replace(graph.replace_density(lowering.build_density()), value_slots=value_slots)


class Rotation(NamedTuple):
    graph: EnergyGraph  # with more slots
    coordinates: Ids
    to_variables: Stages
    to_coordinates: Stages


def rotate_variables(graph: EnergyGraph, variables: Ids, matrix: Table | None) -> Rotation:
    """Express `variables` as `matrix` times the coordinates that MALA moves."""
    if matrix is None:
        return Rotation(graph, variables, (), ())
    lowering = graph.create_lowering()
    coordinates = lowering.allocate_slots(len(variables))
    return Rotation(
        graph.replace_density(lowering.build_density()),
        coordinates,
        _multiply_matrix(variables, matrix, coordinates),
        _multiply_matrix(coordinates, np.linalg.inv(matrix), variables),
    )


def _multiply_matrix(outputs: Ids, weights: np.ndarray, inputs: Ids) -> Stages:
    slots, numbers = [np.tile(inputs, len(outputs))], [weights.ravel()]
    return (make_stage(LINEAR, outputs.repeat(len(inputs)), slots, numbers),)
