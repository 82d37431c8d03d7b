"""The kernels that the discrete variables of a model may need."""

from collections.abc import Iterator

import numpy as np

from pgmdsl.backends.backend import KernelSet
from pgmdsl.compiler.elimination.treewidth import LARGE_EDGE_COUNT, count_edges
from pgmdsl.compiler.gibbs.pairwise_detection import MIN_SITES
from pgmdsl.execution.inference_options import Options
from pgmdsl.kernels.binding.binding_sources import COUPLINGS_SOURCE, GATHER_SOURCE, GAUGE_SOURCE
from pgmdsl.kernels.kernel_codegen import (
    ADJACENCY_SOURCE,
    CLUSTERS_SOURCE,
    MESSAGES_SOURCE,
    ORDERING_SOURCE,
    PAIRWISE_SOURCE,
    PARTITION_SOURCE,
    RUN_SCHEDULE_SOURCE,
    RUNS_SOURCE,
    SCHEDULE_OFFSETS_SOURCE,
    SEARCH_SOURCE,
    KernelSource,
    generate_sampler_source,
)
from pgmdsl.model.index_arrays import get_code_dtype
from pgmdsl.model.model_definition import Model


def iter_table_sources(
    model: Model, kernels: KernelSet, options: Options
) -> Iterator[KernelSource]:
    circuit = model.circuit
    code_dtype = np.dtype(get_code_dtype(int(circuit.cardinalities.max()))).name
    yield RUN_SCHEDULE_SOURCE
    if KernelSet.ELIMINATION in kernels:
        yield from (SEARCH_SOURCE, ORDERING_SOURCE, PARTITION_SOURCE)
        yield from (MESSAGES_SOURCE, SCHEDULE_OFFSETS_SOURCE)
        if count_edges(circuit.nodes + model.factors + model.log_factors) > LARGE_EDGE_COUNT:
            yield ADJACENCY_SOURCE
    samplers = ["ancestral"] * (KernelSet.FORWARD in kernels)
    samplers += ["importance"] * (KernelSet.WEIGHTED in kernels)
    if KernelSet.TABLE_CHAINS in kernels:
        yield generate_sampler_source("exact", code_dtype, "record")  # for a single block
        samplers += ["gibbs"] + ["mixing"] * bool(
            circuit.is_deterministic.any() or not options.block
        )
        if not circuit.is_node.all() and len(circuit.is_node) >= MIN_SITES:
            yield from (ADJACENCY_SOURCE, RUNS_SOURCE, PAIRWISE_SOURCE, CLUSTERS_SOURCE)
            yield from (GATHER_SOURCE, COUPLINGS_SOURCE, GAUGE_SOURCE)
    for sampler in samplers:
        yield generate_sampler_source(sampler, code_dtype, "count")
        yield generate_sampler_source(sampler, code_dtype, "record")
