"""Nodes with a bounded integer domain, which become finite variables with numeric states."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.distributions.cpds.formula_cpds import Cpd
from pgmdsl.errors import Report, make_model_error
from pgmdsl.model.continuous.formula_algebra import Value
from pgmdsl.model.factors import FactorGroup
from pgmdsl.model.variable_domains import check_state_count
from pgmdsl.model.variables import UNKNOWN_DOMAIN, Ids, States, parse_numeric_states


@dataclass(frozen=True)
class BoundedIntegerCpd:
    """The children's states cover every value of `low` to `high`, which may depend on parents."""

    nodes: ChildNodes
    inputs: Sequence[Value]  # every value that it reads from its parents
    low: Value
    high: Value
    build_cpd: Callable[[range], Cpd]  # takes the values of the states

    @property
    def children(self) -> Ids:
        return self.nodes.ids.ravel()

    def list_edges(self) -> Ids:
        return self.nodes.list_edges(self.inputs)

    def infer_states(self, first_index: int) -> States | None:
        parent_ids = self.nodes.list_edges([self.low, self.high])[:, 0]
        if (self.nodes.lowering.variables.domain_ids[parent_ids] == UNKNOWN_DOMAIN).any():
            return None
        return tuple(map(str, self._find_support()))

    def build_groups(self, report: Report) -> Iterator[FactorGroup]:
        nodes = self.nodes
        nodes.lowering.variables.require_domain_ids(self.list_edges()[:, 0])
        with nodes.evaluator.locate_errors(nodes.call.span):
            numbers = parse_numeric_states(nodes.require_states()) or (math.nan,)
            support, start = self._find_support(), int(numbers[0]) if numbers[0] % 1 == 0 else 0
            values = range(start, start + len(numbers))
            if numbers != tuple(values) or support[0] not in values or support[-1] not in values:
                raise make_model_error(
                    f"the states must be consecutive integers that include {support[0]} to "
                    f"{support[-1]}",
                    nodes.node.name.span,
                    f"write {{{support[0]}..{support[-1]}}}",
                )
            cpd = self.build_cpd(values)
        return cpd.build_groups(report)

    def _find_support(self) -> range:
        lowering, call = self.nodes.lowering, self.nodes.call
        low = lowering.enclose_formula(self.low.formula).low
        high = lowering.enclose_formula(self.high.formula).high
        if not math.isfinite(high - low):
            message = f"the bounds of {call.function.text} must have a finite range"
            raise make_model_error(message, call.span, "use constants, or parents with states")
        check_state_count(self.nodes.node.name, max(0, math.floor(high) - math.ceil(low) + 1))
        return range(math.ceil(low), math.floor(high) + 1)
