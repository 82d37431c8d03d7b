"""Migrating models saved in format version 1, which inferred the true state from labels and order.

Each statement whose meaning depended on that rule is rewritten to name the state that it chose.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgmdsl.distributions.base.distribution_protocol import Finite
from pgmdsl.distributions.base.distribution_registry import DISTRIBUTIONS
from pgmdsl.distributions.base.noisy_gates import NoisyGate
from pgmdsl.distributions.cpds.state_ambiguities import (
    EFFECT,
    LEAK,
    PROBABILITY_KEYWORD,
    Argument,
    is_keyword,
)
from pgmdsl.errors import Report
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.io.pgm.unparser import Unparser
from pgmdsl.model.declarations import (
    Declaration,
    DeterministicExpression,
    DistributionCall,
    For,
    LabelledTable,
    Node,
    Var,
)
from pgmdsl.model.expressions.expression_factory import make_number, make_state_test
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Expression,
    Indexed,
    Label,
    Name,
    Numbers,
    Range,
    get_base_name,
    get_source_text,
    is_condition,
)
from pgmdsl.model.state_polarity import StateView, find_true_state, is_ascending, is_negative
from pgmdsl.model.variables import States, parse_numeric_states

_AFFIRMATIVE_LABELS = {"1", "yes", "y", "true", "t", "on", "present", "positive", "pos"}

# A gate whose active cause would be one of these was not written by the converter, and its author
# meant the other state.
_BENIGN_LABELS = {
    "working", "works", "healthy", "well", "ok", "okay", "normal", "nominal", "good", "fine",
    "intact", "functional", "functioning", "operational", "running", "safe", "sound", "up",
}  # fmt: skip


def migrate_version_1(declarations: Sequence[Declaration]) -> list[Declaration]:
    """Migrate `declarations`. One that needs no change stays the same object."""
    labels = dict(_list_labels(declarations))

    def migrate_line(line: Declaration) -> Declaration:
        if isinstance(line, For):
            return replace(line, body=list(map(migrate_line, line.body)))
        if not isinstance(line, Node):
            return line
        table = _migrate_table(
            line, _read_labels(line) or labels.get(get_base_name(line.name).text, ()), labels
        )
        return line if table is None else replace(line, table=table)

    return list(map(migrate_line, declarations))


def is_converted_version_1(declarations: Sequence[Declaration]) -> bool:
    """Whether the lines have the exact form that version 1 gave a converted network with gates."""
    nodes = [
        line for line in declarations if isinstance(line, Node) and isinstance(line.name, Name)
    ]
    gates = [(node, node.table.call) for node in nodes if isinstance(node.table, DistributionCall)]
    if not gates or len(nodes) < len(declarations):
        return False
    labels = dict(_list_labels(declarations))
    for node, call in gates:
        if not (call.keywords and all(isinstance(value, Numbers) for _, value in call.keywords)):
            return False
        has_leak = is_keyword(call.keywords[-1][0], LEAK) or isinstance(
            call.keywords[-1][0], Numbers
        )
        states = _read_labels(node)
        if not (has_leak and (gate := _find_gate(call))):
            return False
        is_or = gate.is_binary() and len(states) == 2 and not _guess_true_state(states)
        if not (is_or or gate.default_view is StateView.DESCENDING):
            return False
        causes = (labels.get(key.text, ()) for key, _ in call.keywords if isinstance(key, Name))
        if any(
            _is_ambiguous_pair(x) and x[_guess_true_state(x)].casefold() in _BENIGN_LABELS
            for x in causes
        ):
            return False
    return True


def migrate_converted(declarations: Sequence[Declaration], report: Report) -> list[Declaration]:
    """Migrate with a note, since a user could have written the same statements."""
    migrated = migrate_version_1(declarations)
    for old, new in zip(declarations, migrated, strict=True):
        if new is not old and isinstance(new, Node) and isinstance(new.table, DistributionCall):
            text = Unparser((), ()).format_expression(new.table.call)
            message = (
                f"this file has the form that pgmdsl 0.7 converts to, so this is read as {text}"
            )
            report.add_note(
                f"{message}; pgm upgrade names such states throughout", new.table.call.span
            )
            break
    return migrated


def _find_gate(call: Call) -> type[NoisyGate] | None:
    distribution = DISTRIBUTIONS.get(call.function.text)
    return distribution if distribution and issubclass(distribution, NoisyGate) else None


def _guess_true_state(states: States) -> int:
    if values := parse_numeric_states(states):
        return int(values[1] >= values[0])
    first_score, second_score = (
        (x.casefold() in _AFFIRMATIVE_LABELS) - is_negative(x) for x in states
    )
    return int(second_score >= first_score)


def _read_labels(line: Node | Var) -> States:
    """Return the state labels; empty if they are not listed one by one."""
    states = line.states
    if states is None and isinstance(line, Node) and isinstance(line.table, LabelledTable):
        states = line.table.columns
    if isinstance(states, Call | None) or not all(isinstance(x, Name | Numbers) for x in states):
        return ()
    return tuple(map(get_source_text, states))


def _list_labels(declarations: Sequence[Declaration]) -> Iterator[tuple[str, States]]:
    """Yield (name, labels) for each name whose elements all have the same labels."""
    domains: dict[str, set[States]] = {}
    for line in walk_declarations(declarations):
        if isinstance(line, Node | Var) and (states := _read_labels(line)):
            domains.setdefault(get_base_name(line.name).text, set()).add(states)
    return ((name, options.pop()) for name, options in domains.items() if len(options) == 1)


def _is_ambiguous_pair(states: States) -> bool:
    return len(states) == 2 and find_true_state(states) is None


def _migrate_table(
    node: Node, states: States, labels: Mapping[str, States]
) -> DistributionCall | DeterministicExpression | None:
    span, true_index = node.name.span, _guess_true_state(states) if len(states) == 2 else -1
    if isinstance(node.table, DeterministicExpression):
        if not (is_condition(node.table.expression) and _is_ambiguous_pair(states)):
            return None
        branches = (Label(states[index], span) for index in (true_index, 1 - true_index))
        return DeterministicExpression(
            Call(Name("if", span), [node.table.expression, *branches], (), span)
        )
    if not isinstance(node.table, DistributionCall):
        return None
    call, gate = node.table.call, _find_gate(node.table.call)
    distribution = DISTRIBUTIONS.get(call.function.text)
    is_binary = distribution is not None and distribution.domain == Finite(2)
    if is_binary and not gate and _is_ambiguous_pair(states):
        values = [
            *call.arguments,
            *(x for key, x in call.keywords if get_source_text(key) == PROBABILITY_KEYWORD),
        ]
        keywords = [(Label(states[true_index], span), value) for value in values]
        return (
            DistributionCall(replace(call, arguments=(), keywords=keywords)) if keywords else None
        )
    if not gate or any(
        is_keyword(key, EFFECT) and isinstance(x, Name) and x.text in states
        for key, x in call.keywords
    ):
        return None
    arguments = [new for old in call.keywords for new in _migrate_cause(old, labels)]
    if gate.is_effect_ambiguous(states):
        label = states[true_index if gate.is_binary() else -1]
        arguments.append((Name(EFFECT, span), Label(label, span)))
    is_same = list(map(id, arguments)) == list(map(id, call.keywords))
    return None if is_same else DistributionCall(replace(call, keywords=arguments))


def _migrate_cause(argument: Argument, labels: Mapping[str, States]) -> Iterator[Argument]:
    cause, strengths = argument
    is_variable = isinstance(cause, Name | Indexed) and not is_keyword(cause, LEAK)
    base = cause.base if isinstance(cause, Indexed) else cause
    states = labels.get(base.text, ()) if is_variable and isinstance(base, Name) else ()
    if len(states) < 2 or not isinstance(cause, Name | Indexed):
        yield argument
    elif _is_ambiguous_pair(states):
        yield make_state_test(cause, states[_guess_true_state(states)], cause.span), strengths
    elif len(states) == 2 or is_ascending(states):
        yield argument
    else:
        for index, label in enumerate(states[1:]):
            yield (
                make_state_test(cause, label, cause.span.with_range(0, 0)),
                _select_list(strengths, index),
            )


def _select_list(strengths: Expression, index: int) -> Expression:
    span = strengths.span
    if (
        isinstance(strengths, Numbers)
        and strengths.values.ndim > 1
        and index < strengths.values.shape[-2]
    ):
        return make_number(np.take(strengths.values, index, axis=-2), span)
    # The axis of the cause's states is the second from the end, however many there are.
    transposed = Call(Name("transpose", span), [strengths], (), span)
    selected = Indexed(transposed, [Range(None, None, span), make_number(index, span)], span)
    return Call(Name("transpose", span), [selected], (), span)
