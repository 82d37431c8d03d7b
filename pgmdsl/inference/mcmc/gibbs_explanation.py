"""The lines of `explain` for a plan of Gibbs updates from tables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from pgmdsl.compiler.graph_structure import compute_markov_blankets, label_connected_components
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.inference.plan_text import (
    MAX_LISTED,
    NameFormatter,
)
from pgmdsl.model.factors import UNOBSERVED, condition_group, make_mask


def describe_gibbs_plan(format_names: NameFormatter, plan: Plan) -> Iterator[str]:
    graph, is_sampled = plan.graph, plan.sampled
    groups = graph.select_tables(is_sampled)
    blankets = compute_markov_blankets(groups if len(plan.blocked) else ())
    is_blocked = make_mask(plan.blocked, graph.size)

    # Blocks are the connected components that remain when the chain's variables are clamped.
    clamped_states = np.where(is_blocked, UNOBSERVED, 0)
    block_factors = (
        factor for group in groups for factor in condition_group(group, clamped_states)
    )
    component_ids = label_connected_components(
        tuple(group for group in block_factors if group.shape), graph.size
    )
    blocks = defaultdict(list)
    for v in np.flatnonzero(is_blocked).tolist():
        blocks[component_ids[v]].append(v)
    if len(plan.coupled_ids):
        yield f"strongly coupled by zero or near-zero weights: {format_names(plan.coupled_ids)}"
    if blocks:
        yield "blocks: each is summed out of its neighbours' updates, then drawn whole and exactly"
    for members in islice(blocks.values(), MAX_LISTED):
        blanket = sorted({u for v in members for u in blankets[v]} - {*members})
        yield f"  {{{format_names(members)}}} given {format_names(blanket)}"
    if unblocked_ids := plan.coupled_ids[~is_blocked[plan.coupled_ids]].tolist():
        limit = "the block or its tables would be too large"
        yield f"strongly coupled, but outside any block ({limit}): {format_names(unblocked_ids)}"
    if plan.noisy_observations:
        yield (
            "causes of observed noisy gates, whose noise is summed out: "
            f"{format_names(plan.noisy_observations.causes)}"
        )
    if rules := plan.weights_and_rules[1]:
        deterministic_ids = np.sort(np.concatenate([group.scopes[:, -1] for group in rules]))
        yield f"computed, and so changed along with their inputs: {format_names(deterministic_ids)}"
    if len(plan.chain):
        yield f"one at a time: {format_names(plan.chain)}"
    if len(forward_ids := graph.sort_topologically(~is_sampled)):
        yield f"drawn forward: {format_names(forward_ids)} (no evidence lies below them)"
