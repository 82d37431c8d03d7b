"""The Bernoulli distribution. A keyword other than `p` names the true state."""

from collections.abc import Iterator

import numpy as np

from pgmdsl.distributions.base.distribution_parameters import PROBABILITY
from pgmdsl.distributions.base.distribution_protocol import Distribution, Finite
from pgmdsl.distributions.base.formula_functions import log, log1m, select_value
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.parametric_distribution import check_value
from pgmdsl.distributions.cpds.density_cpds import DensityCpd, DensityFormulas
from pgmdsl.distributions.cpds.formula_cpds import BERNOULLI, Cpd, StochasticCpd
from pgmdsl.distributions.cpds.state_ambiguities import (
    PROBABILITY_KEYWORD,
    Ambiguity,
    describe_ambiguous_pair,
    find_ambiguous_pair,
    format_label,
    get_enclosing_span,
    is_keyword,
    read_strongest_state,
    reject_ambiguities,
)
from pgmdsl.model.continuous.formula_algebra import (
    Value,
    apply_operation,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.formulas import (
    is_application,
    is_real,
    make_application,
)
from pgmdsl.model.expressions.syntax_tree import Call
from pgmdsl.model.state_polarity import StateView, get_levels
from pgmdsl.model.variables import (
    Ids,
)

# 1 - p would round to 0.
_LOGISTIC = ops.make_row_operation(lambda x: ops.compute_sigmoid(np.concatenate([-x, x], axis=-1)))


class Bernoulli(Distribution):
    name = "bernoulli"
    domain = Finite(2)
    is_tabular = True

    def build_cpds(self) -> list[Cpd]:
        children, call, evaluator = self.children, self.children.call, self.children.evaluator
        arguments, view = [*call.arguments, *(value for _, value in call.keywords)], StateView.LEVEL
        if len(arguments) != 1:
            raise ExpressionError("bernoulli takes one probability")
        if call.keywords and not is_keyword(call.keywords[0][0], PROBABILITY_KEYWORD):
            view = read_strongest_state(call.keywords[0][0], children.ids, 2, evaluator)
        else:
            reject_ambiguities(_list_ambiguities(call, children.ids, evaluator), call.span)
        p = Value(evaluator.evaluate_numeric(arguments[0]))
        if is_real(formula := children.broadcast_array(p.array)):
            return [DensityCpd(children, call, [p], lambda: self._build_formulas(p, view), 2)]
        if is_application(formula, ops.SIGMOID):
            rows = make_application(_LOGISTIC, *formula.operands)
        else:
            rows = make_application(BERNOULLI, formula)
        return [children.make_cpd(StochasticCpd, rows, call, 2, view)]

    @classmethod
    def is_rerollable(cls, call: Call) -> bool:
        return True

    def _build_formulas(self, p: Value, view: StateView) -> DensityFormulas:
        children, index = self.children, self.children.read_slots()
        is_ascending = get_levels(children.require_states(2), view)[1]
        is_true = index if is_ascending else 1 - index
        if is_application(formula := p.formula, ops.SIGMOID):
            score = Value(p.array._replace(formula=formula.operands[0]))
            energy = apply_operation("softplus", (1 - 2 * is_true) * score)
        elif is_application(formula, ops.FUNCTIONS["normal_cdf"]):  # 1 - p would round to 0
            score = Value(p.array._replace(formula=formula.operands[0]))
            energy = -log(apply_operation("normal_cdf", (2 * is_true - 1) * score))
        else:
            p = check_value(p, PROBABILITY, "a probability", children)
            energy = -select_value(is_true, log(p), log1m(p))
        u = Noise(children).draw_uniform()
        return DensityFormulas(energy, u < p if is_ascending else u >= p)


def _list_ambiguities(call: Call, ids: Ids, evaluator: Evaluator) -> Iterator[Ambiguity]:
    if states := find_ambiguous_pair(ids, evaluator):
        start = get_enclosing_span(
            call.arguments[0] if call.arguments else call.keywords[0][0]
        ).start
        end = get_enclosing_span(call.arguments[0] if call.arguments else call.keywords[0][1]).start
        replacement = f"{format_label(states[0], evaluator)} = "
        yield Ambiguity(
            describe_ambiguous_pair(ids, states, evaluator),
            call.span.with_range(start, end),
            replacement,
        )
