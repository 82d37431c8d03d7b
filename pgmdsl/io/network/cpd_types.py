"""The types of CPD. Nodes share a `tie_id` if one statement gives them all the same
distribution.
"""

from typing import Literal, NamedTuple

from pgmdsl.model.factors import Table

CpdKind = Literal["table", "formula", "computed"]


class TabularCpd(NamedTuple):
    """A discrete node with discrete parents."""

    child: int
    parents: tuple[int, ...]
    table: Table  # [*parents, child]
    kind: CpdKind
    tie_id: int


class GaussianCpd(NamedTuple):
    """A normal whose mean is linear in its continuous `parents`, given its `discrete_parents`."""

    child: int
    discrete_parents: tuple[int, ...]
    parents: tuple[int, ...]
    intercepts: Table  # [*discrete_parents]
    slopes: Table  # [*discrete_parents, parent]
    variances: Table  # [*discrete_parents]
    tie_id: int


class UnsupportedCpd(NamedTuple):
    child: int
    parents: tuple[int, ...]
    description: str  # completes "X is ..."


Cpd = TabularCpd | GaussianCpd | UnsupportedCpd


def get_family(node: Cpd) -> tuple[int, ...]:
    """Return the ids of the parents, followed by the child."""
    return (
        *(node.discrete_parents if isinstance(node, GaussianCpd) else ()),
        *node.parents,
        node.child,
    )


def make_parameter_key(node: TabularCpd | GaussianCpd) -> object:
    """Return a key that is equal for nodes with the same distribution."""
    tables = (
        [node.table]
        if isinstance(node, TabularCpd)
        else [node.intercepts, node.slopes, node.variances]
    )
    return tuple((table.shape, table.tobytes()) for table in tables)
