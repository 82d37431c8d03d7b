"""Sampling plans. Every sampler is a sequence of draws from products of tables."""

from dataclasses import dataclass, field

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.gibbs.noisy_collapsing import NoisyObservations
from pgmdsl.kernels.kernel_codegen import UNWEIGHTED_METHODS
from pgmdsl.model.factors import Groups, Mask, make_factor_group, make_mask
from pgmdsl.model.variables import Ids


def _make_empty_ids() -> Ids:
    return np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Plan:
    """One sweep draws each variable of `order` in turn.

    A variable is drawn in proportion to the product of the `conditionals` whose last axis it is.
    Ids from `graph.size` up are auxiliary variables, which the model does not have.
    """

    method: str
    graph: FactorGraph
    order: Ids
    conditionals: Groups

    # Forward methods: a draw's weight is exp(log_bound) times the product of `weights` and of the
    # sum over the states of each variable in `split_ids`. None of these exceeds 1. Gibbs: `weights`
    # is the target distribution of the chain.
    weights: Groups = ()
    split_ids: Ids = field(default_factory=_make_empty_ids)
    log_bound: float = 0.0

    # Gibbs: `order` is `chain`, then `blocked`, then the variables that are drawn forward.
    # only these carry state from sweep to sweep
    chain: Ids = field(default_factory=_make_empty_ids)
    # summed out of the chain, then drawn given it
    blocked: Ids = field(default_factory=_make_empty_ids)
    # chain variables with the most neighbours
    high_degree_ids: Ids = field(default_factory=_make_empty_ids)
    # in a factor with zero or near-zero entries
    coupled_ids: Ids = field(default_factory=_make_empty_ids)
    has_zeros: bool = False  # whether some states of `chain` are impossible
    rule_group_count: int = 0  # the last groups of `weights`, which define deterministic variables
    # further weights of the chain, not stored as tables
    noisy_observations: NoisyObservations | None = None

    @property
    def is_weighted(self) -> bool:
        return self.method not in UNWEIGHTED_METHODS

    @property
    def weights_and_rules(self) -> tuple[Groups, Groups]:
        """`weights`, split into ordinary factors and deterministic rules."""
        first_rule = len(self.weights) - self.rule_group_count
        return self.weights[:first_rule], self.weights[first_rule:]

    @property
    def has_joint_moves(self) -> bool:
        """Whether some variables are updated jointly with their deterministic descendants."""
        return bool(self.rule_group_count or self.noisy_observations)

    @property
    def sampled(self) -> Mask:
        """The mask of variables that Gibbs updates, as opposed to those drawn forward."""
        return make_mask(np.concatenate([self.chain, self.blocked]), self.graph.size)


def make_uniform_tables(graph: FactorGraph, variables: Ids) -> Groups:
    sizes = graph.cardinalities[variables]
    return tuple(
        make_factor_group(variables[sizes == k, None], np.zeros((1, k))) for k in np.unique(sizes)
    )
