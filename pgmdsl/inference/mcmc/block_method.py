"""Registration of a block kernel as a value of the `method` option."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pgmdsl.backends.backend import KernelSet
from pgmdsl.inference.mcmc.transitions.block_kernel import BlockKernel
from pgmdsl.inference.method_registry import (
    Assessment,
    Candidate,
    InferenceMethod,
    Unsupported,
    register_method,
)
from pgmdsl.inference.table_request import TableRequest

if TYPE_CHECKING:
    from pgmdsl.inference.density_request import DensityRequest


class _BlockMethod(InferenceMethod):
    kernels = KernelSet.DENSITY_CHAINS
    block_class: type[BlockKernel]
    keeps_conjugate_updates: bool

    def assess_tables(self, request: TableRequest | DensityRequest) -> Assessment:
        error = f"{self.name} moves continuous variables, and here none is free; use auto or gibbs"
        return Unsupported("no continuous variable is free", error)

    def assess_density(self, request: DensityRequest) -> Assessment:
        from pgmdsl.inference.mcmc.density_chain_solver import DensityChainSolver

        if request.is_tabular:
            return self.assess_tables(request)
        return Candidate(
            lambda: DensityChainSolver(request, self.block_class, self.keeps_conjugate_updates)
        )


def register_block_method[Kernel: type[BlockKernel]](
    name: str, summary: str, keeps_conjugate_updates: bool = True
) -> Callable[[Kernel], Kernel]:
    """Return a class decorator. The kernel moves the variables that have no conjugate full
    conditional, or all the continuous ones unless `keeps_conjugate_updates`.
    """

    def register_kernel(block_class: Kernel) -> Kernel:
        attributes = {
            "name": name,
            "summary": summary,
            "block_class": block_class,
            "keeps_conjugate_updates": keeps_conjugate_updates,
        }
        register_method(type(f"{block_class.__name__}Method", (_BlockMethod,), attributes))
        return block_class

    return register_kernel
