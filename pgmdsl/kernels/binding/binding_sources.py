"""The sources of the kernels in `coupling_binding`."""

from functools import partial

from pgmdsl.kernels.kernel_codegen import generate_wrapper_source

_generate_source = partial(generate_wrapper_source, "binding.coupling_binding")

COUPLINGS_SOURCE = _generate_source(
    "bind_couplings",
    coefficients="float64[::1]",
    run_offsets="int64[::1]",
    runs="int32[:, ::1]",
    scales="float64[:, ::1]",
    limits="float32[::1]",
    couplings="float32[::1]",
    by_site="float64[:, ::1]",
)
GAUGE_SOURCE = _generate_source(
    "compute_gauge",
    order="int32[::1]",
    parents="int32[::1]",
    is_opposite="uint8[::1]",
    gauge="uint8[::1]",
)
GATHER_SOURCE = _generate_source(
    "gather_weights", weights="float32[::1]", indices="uint32[::1]", out="float32[::1]"
)
