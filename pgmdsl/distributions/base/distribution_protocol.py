"""`Distribution`: what the rest of the package knows about a distribution."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from pgmdsl.distributions.base.distribution_parameters import Parameter
from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.distributions.cpds.formula_cpds import Cpd
from pgmdsl.model.expressions.syntax_tree import Call, Expression

type Bound = float | Parameter


@dataclass(frozen=True)
class Finite:
    """A list of labelled states."""

    state_count: int | None = None  # None if it depends on the arguments


@dataclass(frozen=True)
class Integer:
    """The integers from `low` to `high`, inclusive."""

    low: Bound = -math.inf
    high: Bound = math.inf


@dataclass(frozen=True)
class Real:
    """The reals from `low` to `high`, inclusive. `ABOVE_ZERO` and `BELOW_ONE` exclude 0 and 1."""

    low: Bound = -math.inf
    high: Bound = math.inf


type Domain = Finite | Integer | Real


class Statistic(Enum):
    """A function of x in which the log density of an exponential family is linear."""

    X = auto()
    X_SQUARED = auto()
    LOG_X = auto()
    LOG_ONE_MINUS_X = auto()


class GaussianArguments(NamedTuple):
    mean: Expression
    spread: Expression
    variance_exponent: int  # variance = spread ** variance_exponent


class Distribution(ABC):
    """An instance is the distribution of the nodes of one statement, for all loop iterations."""

    name: ClassVar[str]  # in `.pgm` files, and of its module
    domain: ClassVar[Domain]
    # Whether constant arguments are just the entries of a CPT, which `fit` may then estimate.
    is_tabular: ClassVar[bool] = False

    def __init__(self, children: ChildNodes) -> None:
        self.children = children

    @abstractmethod
    def build_cpds(self) -> list[Cpd]:
        """Validate the arguments, and return CPDs that cover each of `children` once."""

    @classmethod
    def has_states(cls) -> bool:
        """Whether its variables are finite. Any other variable is stored as a float."""
        domain = cls.domain
        if isinstance(domain, Integer):
            return domain.low != -math.inf and domain.high != math.inf
        return isinstance(domain, Finite)

    @classmethod
    def is_rerollable(cls, call: Call) -> bool:
        """Whether statements that differ from `call` only in numbers and variables may be built as
        one loop. That requires that `call` has no run-time check, whose error has a single span.
        """
        return False

    @classmethod
    def get_gaussian_arguments(cls, call: Call) -> GaussianArguments | None:
        """Return the mean and spread if `call` is a univariate normal, for `fit` and for export."""
        return None
