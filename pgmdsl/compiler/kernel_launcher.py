"""The interface through which compiler passes call kernels within the time limit."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_codegen import KernelSource


class KernelLauncher(Protocol):
    stop: NDArray[np.uint8]  # long kernels return early once `stop[0]` is set

    def load_kernel(self, source: KernelSource) -> Any: ...

    def call_kernel(self, source: KernelSource, *arguments: Any, seconds: float) -> Any:
        """Run a kernel that is predicted to take `seconds`. Raises NotConverged at the time
        limit.
        """
