"""Gibbs moves for the inputs of deterministic nodes.

Given a deterministic node, none of its inputs can change alone. So each stochastic input is updated
jointly with all its deterministic descendants.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.gibbs.noisy_collapsing import NoisyObservations
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.kernels.kernel_arrays import (
    DETERMINISTIC_RULE,
    JOINT_MOVE,
    LANES,
    NO_DETERMINISTIC_MOVES,
    DeterministicMoves,
    Program,
    Records,
)
from pgmdsl.model.factors import FactorGroup, Groups, Mask, Table
from pgmdsl.model.index_arrays import concatenate_flat, to_offsets
from pgmdsl.model.variables import Ids

_MAX_DESCENDANTS = 2**23  # summed over all stochastic inputs


def split_deterministic_rules(groups: Groups, graph: FactorGraph) -> tuple[Groups, Groups]:
    """Return one table per deterministic variable that defines it from earlier ones, and the
    rest.
    """
    if not graph.is_deterministic.any():
        return (), groups
    rank, needs_rule = np.zeros(graph.size, np.int64), graph.is_deterministic.copy()
    rank[graph.free] = np.arange(len(graph.free))
    rules, factors = [], []
    for group in groups:
        child_ids, state_count = group.scopes[:, -1], group.shape[-1]
        is_rule = (
            needs_rule[child_ids]
            & (rank[group.scopes].max(axis=1) == rank[child_ids])
            & (len(group.shape) > 1)
        )
        if is_rule.any():
            is_rule &= group.test_tables(
                lambda flat, state_count=state_count: (  # type: ignore[misc]
                    _count_possible_states(flat, state_count).max(axis=1) == 1
                )
            )
            rows = np.flatnonzero(is_rule)
            is_rule[np.delete(rows, np.unique(child_ids[rows], return_index=True)[1])] = False
            needs_rule[child_ids[is_rule]] = False
        rules.append(group[is_rule])
        factors.append(group[~is_rule])
    return tuple(filter(len, rules)), tuple(filter(len, factors))


def _count_possible_states(flat: Table, state_count: int) -> np.ndarray:
    """Return the counts as [table, row]."""
    return np.asarray((flat > -np.inf).reshape(len(flat), -1, state_count).sum(axis=2))


def _find_weighted_rules(rule: FactorGroup) -> Mask:
    """Return the mask of rules with a row weight other than 1, as when its state was pruned."""
    return rule.test_tables(
        lambda flat: flat.reshape(len(flat), -1, rule.shape[-1]).max(axis=2).any(axis=1)
    )


def pack_deterministic_moves(plan: Plan, program: Program) -> DeterministicMoves:
    """The causes of noisy observations also get moves."""
    if not plan.has_joint_moves:
        return NO_DETERMINISTIC_MOVES
    factor_groups, rule_groups = plan.weights_and_rules
    rule_scopes = [scope for group in rule_groups for scope in group.scopes.tolist()]
    factor_scopes = [scope for group in factor_groups for scope in group.scopes.tolist()]
    terms_by_variable, rules_by_input = defaultdict(list), defaultdict(list)
    is_weighted = concatenate_flat(
        [np.ones(len(factor_scopes), bool), *map(_find_weighted_rules, rule_groups)], bool
    ).tolist()
    for t, scope in enumerate(factor_scopes + rule_scopes):
        for v in scope if is_weighted[t] else ():
            terms_by_variable[v].append(t)
    for r, scope in enumerate(rule_scopes):
        for v in scope[:-1]:
            rules_by_input[v].append(r)

    rank = {v: i for i, v in enumerate(plan.chain.tolist())}
    causes = plan.noisy_observations.causes.tolist() if plan.noisy_observations else ()
    input_ids = sorted({*rules_by_input, *causes} - {scope[-1] for scope in rule_scopes})
    rule_ids, terms, counts = list[int](), list[int](), []
    for input_id in input_ids:
        visited_rules, queue = set(), [input_id]
        for v in queue:  # grows during the iteration
            new_rules = [r for r in rules_by_input.get(v, ()) if r not in visited_rules]
            visited_rules.update(new_rules)
            queue += (rule_scopes[r][-1] for r in new_rules)
        term_ids = sorted({t for v in queue for t in terms_by_variable.get(v, ())})
        rule_ids += sorted(visited_rules, key=lambda r: rank[rule_scopes[r][-1]])
        terms += term_ids
        counts.append((len(visited_rules), len(term_ids)))
        if len(rule_ids) > _MAX_DESCENDANTS:
            return pack_deterministic_moves(replace(plan, rule_group_count=0), program)

    moves = np.zeros(len(input_ids), JOINT_MOVE)
    moves["variable"], moves["states"] = input_ids, plan.graph.cardinalities[input_ids]
    for name, lengths in zip(("rule", "term"), np.array(counts).T, strict=True):
        _set_ranges(moves, name, lengths)
    rules = _pack_rules(
        rule_groups, program.terms[program.first_weight_term + len(factor_scopes) :], program
    )
    observations = (
        _pack_noisy_observations(plan.noisy_observations, moves)
        if plan.noisy_observations
        else NO_DETERMINISTIC_MOVES[-3:]
    )
    return DeterministicMoves(
        moves, np.array(rule_ids, np.int64), np.array(terms, np.int64), *rules, *observations
    )


def _set_ranges(moves: Records, name: str, lengths: Ids) -> None:
    offsets = to_offsets(lengths)
    moves[f"first_{name}"], moves[f"end_{name}"] = offsets[:-1], offsets[1:]


def _pack_rules(
    groups: Groups, terms: Records, program: Program
) -> tuple[Records, Records, np.ndarray]:
    """A rule has its weight term's links except the last, and its results use that term's start."""
    rules, links, start = np.empty(len(terms), DETERMINISTIC_RULE), program.links.copy(), 0
    results = np.zeros((terms["start"] + terms["rows"]).max(initial=0) + LANES, np.uint32)
    rules["variable"], rules["start"] = links["variable"][terms["end_link"] - 1], terms["start"]
    rules["first_link"], rules["end_link"] = terms["first_link"], terms["end_link"] - 1
    for group in groups:
        group_rules = rules[start : (start := start + len(group))]
        result_states = group.distinct.tables.argmax(axis=-1).reshape(len(group.distinct), -1)
        results[
            group_rules["start"][: len(result_states), None] + np.arange(result_states.shape[1])
        ] = result_states
        group_rules["rows"] = result_states.shape[1]
        links["stride"][group_rules["first_link"][0] : group_rules["end_link"][-1]] //= group.shape[
            -1
        ]
    return rules, links, results


def _pack_noisy_observations(
    observations: NoisyObservations, moves: Records
) -> tuple[Ids, Table, Table]:
    """Return each cause's links in the order of `moves`, and set the link ranges in `moves`."""
    move_ids = [np.searchsorted(moves["variable"], links.causes) for links in observations.links]
    counts = np.bincount(concatenate_flat(move_ids, np.int64), minlength=len(moves))
    _set_ranges(moves, "link", counts)
    moves["start"] = to_offsets(counts * moves["states"])[:-1]
    strength_move_ids = [
        ids.repeat(x.strengths.shape[1])
        for ids, x in zip(move_ids, observations.links, strict=True)
    ]
    link_order, strength_order = (
        np.argsort(concatenate_flat(x, np.int64), kind="stable")
        for x in (move_ids, strength_move_ids)
    )
    return (
        concatenate_flat([links.observations for links in observations.links], np.int64)[
            link_order
        ],
        concatenate_flat([links.strengths for links in observations.links], np.float64)[
            strength_order
        ],
        observations.leaks,
    )
