"""`NoisyGate`: the base of `noisy_or`, `noisy_max` and `noisy_min`."""

from collections.abc import Iterator
from typing import ClassVar

from pgmdsl.distributions.base.distribution_protocol import Distribution, Finite
from pgmdsl.distributions.base.noisy_causes import (
    CauseGroup,
    evaluate_cause,
    list_cause_ambiguities,
    split_effect,
)
from pgmdsl.distributions.base.noisy_lowering import build_gate_cpds
from pgmdsl.distributions.cpds.formula_cpds import Cpd
from pgmdsl.distributions.cpds.state_ambiguities import (
    EFFECT,
    Ambiguity,
    describe_ambiguous_pair,
    format_label,
    get_enclosing_span,
    get_span_text,
    read_strongest_state,
    reject_ambiguities,
)
from pgmdsl.errors import format_list, make_model_error
from pgmdsl.model.declarations import DistributionCall, Node
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.syntax_tree import Call, Name, get_source_text
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.state_polarity import StateView, is_absent
from pgmdsl.model.variables import Ids, States


class NoisyGate(Distribution):
    """Each present cause draws a level, and the child takes the highest.

    A file format that stores gates by their causes reads them from `evaluate_causes`.
    """

    default_view: ClassVar[StateView]  # the order of the levels, unless `effect =` gives it
    example: ClassVar[str] = "[0.2, 0.5, 0.3], leak = [1, 0, 0]"  # follows "Flu = " in a hint
    domain = Finite()

    @classmethod
    def is_binary(cls) -> bool:
        """Whether an effect is one probability, and not a list of them."""
        return cls.domain == Finite(2)

    @classmethod
    def is_effect_ambiguous(cls, states: States) -> bool:
        """Whether a child with `states` needs `effect =` to identify its strongest state."""
        return False

    @classmethod
    def evaluate_causes(cls, line: NodeLine) -> tuple[list[CauseGroup], StateView]:
        """Return the causes, and the order of the levels among the states of the children."""
        node, ids, evaluator = line
        assert isinstance(node.table, DistributionCall)
        call, is_binary, view = node.table.call, cls.is_binary(), cls.default_view
        arguments, strongest_state = split_effect(call, evaluator)
        if call.arguments or not arguments:
            raise ExpressionError(
                f"{cls.name} takes each cause with its effect, as in Flu = {cls.example}"
            )
        seen_causes, ambiguities = set(), list[Ambiguity]()
        for cause, _ in arguments:
            if (text := get_span_text(cause.span)) in seen_causes and text:
                raise make_model_error(f"{get_source_text(cause)} is listed twice", cause.span)
            seen_causes.add(text)
        for argument in arguments:
            ambiguities += list_cause_ambiguities(*argument, is_binary, evaluator)
        if strongest_state is None:
            ambiguities += cls._list_effect_ambiguities(call, ids, evaluator)
        reject_ambiguities(ambiguities, call.span)
        if strongest_state is not None:
            state_count = (
                2
                if is_binary
                else evaluator.evaluate_constant(arguments[0][1], "an effect").shape[-1]
            )
            view = read_strongest_state(strongest_state, ids, state_count, evaluator)
        reverse = not is_binary and view is StateView.DESCENDING
        parents = list(map(get_source_text, node.parents))
        causes = [
            evaluate_cause(*x, is_binary, reverse, ids, evaluator, parents) for x in arguments
        ]
        if len(state_counts := {c.effects.shape[-1] for c in causes}) > 1:
            raise ExpressionError(
                "the effects are over different numbers of states: "
                f"{format_list(sorted(state_counts))}"
            )
        _require_every_cause(node, call)
        return causes, view

    @classmethod
    def _list_effect_ambiguities(
        cls, call: Call, ids: Ids, evaluator: Evaluator
    ) -> Iterator[Ambiguity]:
        states = next(filter(cls.is_effect_ambiguous, evaluator.scope.get_domains(ids)), None)
        if not states:
            return
        if cls.is_binary():
            message, label = describe_ambiguous_pair(ids, states, evaluator), states[0]
        else:
            name = evaluator.scope.variables.names[ids.max()]
            message = f"the labels of {name} do not say which is strongest: {format_list(states)}"
            label = states[0 if is_absent(states[-1]) else -1]
        end = call.span.with_range(*[get_enclosing_span(call.keywords[-1][1]).end] * 2)
        yield Ambiguity(message, end, f", {EFFECT} = {format_label(label, evaluator)}")

    def build_cpds(self) -> list[Cpd]:
        children = self.children
        causes, view = self.evaluate_causes(
            NodeLine(children.node, children.ids, children.evaluator)
        )
        return build_gate_cpds(children, causes, view, self.is_binary())


def _require_every_cause(node: Node, call: Call) -> None:
    """Reject a parent that a noisy gate omits: it would have no effect, which is surely a
    mistake.
    """
    causes = [cause for cause, _ in call.keywords]
    if all(isinstance(c, Name) for c in causes):
        cause_names = {get_source_text(cause) for cause in causes}
        for parent in node.parents:
            if isinstance(parent, Name) and parent.text not in cause_names:
                hint = f"give it one, as in {parent.text} = 0.5, or take it from the parents"
                raise make_model_error(
                    f"the parent {parent.text} has no effect here", parent.span, hint
                )
