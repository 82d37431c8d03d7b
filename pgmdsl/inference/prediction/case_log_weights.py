"""Exact log weights of the rows of a table of cases, and the log partition function."""

import math
from dataclasses import replace

import numpy as np

from pgmdsl.errors import OptionError, format_list
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference import inference_driver
from pgmdsl.inference.prediction.case_solver import (
    CaseSolver,
    build_case_solver,
    compute_missing_pattern,
)
from pgmdsl.inference.prediction.subnetwork import (
    extract_subnetwork,
    has_continuous_energy,
    is_directed,
)
from pgmdsl.io.network import extract_cpds
from pgmdsl.model.case_batch import MISSING_CODE, CaseBatch
from pgmdsl.model.factors import UNOBSERVED, FactorGroup, Groups, Mask, Table, make_mask
from pgmdsl.model.model_definition import Model, Query
from pgmdsl.model.variables import REAL_DOMAIN

_MIN_DENSE_PAIRS = 1024


def compute_log_weights(
    model: Model, cases: CaseBatch, options: Options, plans: PlanCache
) -> Table:
    """Return each row's log weight, with its missing variables summed or integrated out."""
    cases, is_consistent = _drop_fixed_columns(model, cases)
    is_consistent &= ~cases.find_out_of_bounds(model.variables)
    cases = cases.add_constant_columns(model.fixed, model.variables)
    is_missing = ~make_mask(cases.variables[~cases.is_missing.any(axis=1)], len(model.variables))
    if model.density:
        is_missing &= ~(
            model.density.is_deterministic & (model.variables.domain_ids == REAL_DOMAIN)
        )
    is_complete = not (model.density and is_missing.any())
    dense_groups, sparse_model = _split_dense_pairs(model, ~is_missing)
    with ExecutionContext(options) as context:
        solver = _get_solver(sparse_model, cases, is_complete, context, plans)
        log_weights = np.full(cases.size, math.nan)
        if solver:
            chunks = map(
                cases.select_rows, solver.split_rows(cases.size, context.remote is not None)
            )
            log_weights = np.concatenate(
                list(context.distribute_tasks(_solve_log_z, solver, chunks))
            )
        if np.isnan(log_weights[is_consistent]).any():
            names = format_list(
                map(model.variables.names.__getitem__, np.flatnonzero(is_missing)), 6
            )
            raise OptionError(
                f"the states leave out {names or 'the hidden variables of gates'}, and there is "
                "no exact sum over that here; give every variable"
            )
        log_weights += sum(_sum_pair_log_weights(group, cases) for group in dense_groups)
        if model.density and is_complete:
            # SciPy is slow to import
            from pgmdsl.compiler.continuous.energy_graph import compute_case_energies

            is_consistent &= log_weights > -math.inf
            log_weights[is_consistent] -= compute_case_energies(
                model, cases.select_rows(np.flatnonzero(is_consistent)), context
            )
    log_weights[~is_consistent | model.is_contradictory] = -math.inf
    return log_weights


def compute_log_partition(model: Model, options: Options, plans: PlanCache) -> float:
    if is_directed(model) and not (model.evidence or model.likelihoods):
        return 0.0
    query = Query(np.array(list(model.fixed)[:1] or [0]), {}, {}, is_marginal=True)
    try:
        log_z = inference_driver.answer_queries(
            model, [query], replace(options, method="exact"), plans
        ).log_z
    except OptionError as error:
        cause = str(error).partition(". ")[0].partition("; ")[0]
        raise OptionError(
            f"log_prob needs ln Z, but {cause}; log_weight does not need it"
        ) from None
    assert log_z is not None
    return log_z


def _drop_fixed_columns(model: Model, cases: CaseBatch) -> tuple[CaseBatch, np.ndarray]:
    """Return `cases` without the columns of fixed variables, and a mask of the rows that are
    consistent with the fixed values.
    """
    states = model.fixed_states[cases.discrete_ids]
    values = model.fixed_values[cases.continuous_ids]
    is_free_discrete, is_free_real = states == UNOBSERVED, np.isnan(values)
    codes, reals = cases.codes[~is_free_discrete], cases.reals[~is_free_real]
    is_consistent = ((codes == states[~is_free_discrete, None]) | (codes == MISSING_CODE)).all(
        axis=0
    )
    is_consistent &= ((reals == values[~is_free_real, None]) | np.isnan(reals)).all(axis=0)
    if is_free_discrete.all() and is_free_real.all():
        return cases, is_consistent
    free_columns = (
        cases.discrete_ids[is_free_discrete],
        cases.codes[is_free_discrete],
        cases.continuous_ids[is_free_real],
        cases.reals[is_free_real],
    )
    return CaseBatch(*free_columns), is_consistent


def _split_dense_pairs(model: Model, is_complete: Mask) -> tuple[Groups, Model]:
    """Return the dense pairwise factor groups, such as an RBM's, and the model without them.

    A matrix product sums those groups much faster than elimination does.
    """

    def is_dense(group: FactorGroup) -> bool:
        if (
            group.shape != (2, 2)
            or len(group) < _MIN_DENSE_PAIRS
            or group.scopes.max() >= len(is_complete)
        ):
            return False
        row_count, column_count = (np.ptp(ids) + 1 for ids in group.scopes.T)
        is_finite = np.isfinite(group.distinct.tables).all()
        return bool(
            row_count * column_count <= 8 * len(group)
            and is_complete[group.scopes].all()
            and is_finite
        )

    dense_groups = tuple(filter(is_dense, model.log_factors))
    sparse_groups = tuple(group for group in model.log_factors if group not in dense_groups)
    return dense_groups, replace(model, log_factors=sparse_groups) if dense_groups else model


def _sum_pair_log_weights(group: FactorGroup, cases: CaseBatch) -> Table:
    """Sum the binary pairwise factors for each row, by a matrix product.

    A table entry is bilinear in its two states; the last row and column multiply the constant 1.
    """
    row_ids, column_ids = (ids - ids.min() for ids in group.scopes.T)
    t00, t01, t10, t11 = group.flat.T
    matrix = np.zeros((row_ids.max() + 2, column_ids.max() + 2))
    np.add.at(matrix, (row_ids, column_ids), t11 - t10 - t01 + t00)
    matrix[:-1, -1] = np.bincount(row_ids, t10 - t00)
    matrix[-1, :-1] = np.bincount(column_ids, t01 - t00)
    matrix[-1, -1], column = t00.sum(), np.zeros(cases.discrete_ids.max() + 1, np.int64)
    column[cases.discrete_ids] = np.arange(len(cases.discrete_ids))
    chunks = []
    for codes in np.array_split(cases.codes, 1 + cases.codes.size // 2**22, axis=1):
        row_states, column_states = (
            np.vstack([codes[column[ids.min() : ids.max() + 1]], np.ones(codes.shape[1])])
            for ids in group.scopes.T
        )
        chunks.append(np.einsum("ij,ij->j", row_states, matrix @ column_states))
    return np.concatenate(chunks)


def _get_solver(
    model: Model, cases: CaseBatch, is_complete: bool, context: ExecutionContext, plans: PlanCache
) -> CaseSolver | None:
    """Get a solver for the discrete tables and, unless `is_complete`, the Gaussian nodes."""
    pattern = compute_missing_pattern(cases)

    def build_solver() -> tuple[CaseSolver | None, float]:
        descriptions = () if is_complete else extract_cpds(model)
        network = extract_subnetwork(model, cases.variables, descriptions, model.circuit.nodes)
        if network.other_densities or (not is_complete and has_continuous_energy(model)):
            return None, 0
        solver = build_case_solver(network, cases, pattern, cases.discrete_ids[:0], False, context)
        return solver, solver.values.nbytes if solver else 0

    return plans.get_plan(
        model, ("weights", cases.variables.tobytes(), pattern), context, build_solver
    )


def _solve_log_z(solver: CaseSolver, cases: CaseBatch) -> Table:
    return solver.solve_cases(cases).log_z
