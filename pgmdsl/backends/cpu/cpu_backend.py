"""The CPU's implementation of `Backend`. Continuous models import SciPy, so they load lazily."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pgmdsl.backends.backend import Backend, ForwardProgram, KernelSet, RoutineProgram
from pgmdsl.backends.chain_state import ChainProgram
from pgmdsl.backends.cpu.pairwise_chains import PairwiseChainProgram
from pgmdsl.backends.cpu.schedule_runners import CpuScheduledQuery, CpuScheduledSampler
from pgmdsl.backends.cpu.table_chains import TableChainProgram
from pgmdsl.backends.cpu.table_forward_program import TableForwardProgram
from pgmdsl.backends.cpu.table_preloading import iter_table_sources
from pgmdsl.backends.density_chain_state import DensityChainProgram
from pgmdsl.compiler.elimination.schedule_planning import SchedulePlan
from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN, Ids

if TYPE_CHECKING:
    from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
    from pgmdsl.compiler.continuous.routine_builder import Routine
    from pgmdsl.compiler.continuous.update_planning import UpdatePlan


class CpuBackend(Backend):
    def compile_plan(self, plan: Plan) -> ForwardProgram:
        return TableForwardProgram(plan)

    def compile_routines(
        self, graph: EnergyGraph, routines: Sequence[Routine], output_slots: Ids
    ) -> RoutineProgram:
        from pgmdsl.backends.cpu.routine_packing import pack_routines
        from pgmdsl.backends.cpu.routine_program import CpuRoutineProgram

        return CpuRoutineProgram(pack_routines(graph, routines, output_slots))

    def create_scheduled_query(
        self, plan: SchedulePlan, reason: str, context: ExecutionContext
    ) -> CpuScheduledQuery:
        return CpuScheduledQuery(plan, reason, context)

    def create_scheduled_sampler(
        self, plan: SchedulePlan, recorded_ids: Ids, context: ExecutionContext
    ) -> CpuScheduledSampler:
        return CpuScheduledSampler(plan, recorded_ids, context)

    def compile_table_chains(self, plan: Plan) -> ChainProgram:
        return TableChainProgram(plan)

    def compile_pairwise_chains(
        self, mrf: PairwiseMrf, structure_cache: dict[Any, Any] | None = None
    ) -> ChainProgram:
        return PairwiseChainProgram(mrf, structure_cache)

    def compile_density_chains(
        self, updates: UpdatePlan, output_slots: Ids, context: ExecutionContext
    ) -> DensityChainProgram:
        from pgmdsl.backends.cpu.density_chains import CpuDensityChainProgram

        return CpuDensityChainProgram(updates, output_slots, context)

    def preload_kernels(self, model: Model, kernels: KernelSet, context: ExecutionContext) -> None:
        if model.density:
            from pgmdsl.backends.cpu.density_preloading import iter_density_sources

            for source in iter_density_sources(model, KernelSet.DENSITY_CHAINS in kernels, context):
                context.load_kernel(source)
        if (model.variables.domain_ids != REAL_DOMAIN).any():
            for source in iter_table_sources(model, kernels, context.options):
                context.load_kernel(source)
