"""Writing a model as the statements that it was built from, with its data and labelled tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, groupby, product

from pgmdsl.distributions.cpds.state_ambiguities import EFFECT, LEAK, PROBABILITY_KEYWORD
from pgmdsl.distributions.tables.table_statements import (
    build_table_statement,
    resolve_distinct_variables,
)
from pgmdsl.errors import Report, sanitize_text
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.frontend.parsing.pgm_comments import locate_statement
from pgmdsl.io.pgm.factor_writer import quote_if_needed
from pgmdsl.io.pgm.unparser import OR, Unparser, add_labels, format_array, format_data
from pgmdsl.model.declarations import (
    Const,
    Declaration,
    DeterministicExpression,
    DistributionCall,
    Energy,
    EvidenceStatement,
    For,
    LabelledTable,
    Likelihood,
    Node,
    Potential,
    QueryStatement,
    Row,
    StateList,
    Var,
)
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.operations import BUILT_IN_CONSTANTS
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Expression,
    Label,
    Numbers,
    Reference,
    get_base_name,
)
from pgmdsl.model.lazy_rows import LazyRows
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import format_shortest, make_default_states
from pgmdsl.model.weight_text import format_numbers

_NAMES_PER_LINE = 12


def write_model(model: Model, report: Report) -> str:
    """Return `model` as `.pgm` text. Annotations become comments above their statements."""
    writer, lines = StatementWriter(model), list(merge_state_declarations(model))
    comments, texts, start = _assign_comments(model, lines), list[str](), 0
    for end in sorted({*comments, len(lines)}):
        texts += writer.format_lines(lines[start:end], is_top_level=True)
        if end in comments:
            texts.append("\n".join(f"# {sanitize_text(x)}" for x in comments[end]))
        start = end
    spaced_texts = []
    for previous, text in zip(["", *texts], texts, strict=False):
        needs_blank = text.startswith("#") or "\n" in text or "\n" in previous
        spaced_texts += ["", text] if needs_blank and not previous.startswith("#") else [text]
    return "\n".join(spaced_texts).strip("\n") + "\n"


def _assign_comments(model: Model, lines: Sequence[Declaration]) -> dict[int, list[str]]:
    """Return the comments, keyed by the index of the line that they precede."""
    by_offset = dict[int, int]()
    by_name = dict[str | None, int]()
    comments = defaultdict[int, list[str]](list)
    for index, line in enumerate(lines if model.source.annotations else ()):
        if span := locate_statement(line):
            by_offset.setdefault(span.start, index)
        if isinstance(line, Var | Node):
            by_name.setdefault(get_base_name(line.name).text, index)
    for kind, variable, text, offset in model.source.annotations:
        if kind != "position":
            default = len(lines) if kind == "comment" else 0
            comments[by_offset.get(offset, by_name.get(variable, default))] += filter(
                str.strip, text.splitlines()
            )
    return comments


def merge_state_declarations(model: Model) -> Iterator[Declaration]:
    """Merge each scalar node with its `var` statement, at the position of the earlier one."""
    lines, variables = model.source.declarations, model.variables
    scalar_names = {
        name
        for name, ids in variables.ids_by_name.items()
        if not ids.ndim and variables.get_states(int(ids))
    }
    nodes = {get_base_name(d.name).text: d for d in lines if isinstance(d, Node)}
    var_states = {get_base_name(d.name).text: d.states for d in lines if isinstance(d, Var)}
    merged_names = scalar_names & nodes.keys()
    for line in lines:
        if (
            not isinstance(line, Var | Node)
            or (name := get_base_name(line.name)).text not in merged_names
        ):
            yield line
        elif node := nodes.pop(name.text, None):
            states = variables.get_states(int(variables.ids_by_name[name.text]))
            state_list = node.states or var_states.get(name.text)
            assert not isinstance(state_list, Call)
            if state_list is None and states != make_default_states(len(states)):
                state_list = [Label(state, name.span) for state in states]
            yield replace(node, states=state_list)


class StatementWriter:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.evaluator = Evaluator(Scope(model.variables, model.constants), NO_LOOP)
        constants = {*BUILT_IN_CONSTANTS, LEAK, PROBABILITY_KEYWORD, EFFECT}
        for line in walk_declarations(model.source.declarations):
            if isinstance(line, Const):
                constants.add(line.name.text)
            elif isinstance(line, For):
                constants.update(name.text for name, _ in line.ranges.bindings)
        state_names = model.variables.ids_by_name.keys() & chain(*model.variables.domains)
        self.unparser = Unparser(constants, constants | state_names)

    def format_lines(
        self, declarations: Sequence[Declaration], is_top_level: bool
    ) -> Iterator[str]:
        for states, group in groupby(
            declarations, lambda d: self._format_states(d.states) if isinstance(d, Var) else None
        ):
            if states is None:
                yield from (self._format_line(line, is_top_level) for line in group)
                continue
            names = [line.name for line in group if isinstance(line, Var)]
            for batch in batched(names, _NAMES_PER_LINE):  # noqa: B911
                yield f"var {self.unparser.format_references(batch)}{states}"

    def _format_line(self, line: Declaration, is_top_level: bool) -> str:
        unparser = self.unparser
        match line:
            case Node(name, states, parents, definition):
                head = f"node {unparser.format_reference(name)}{self._format_states(states)}"
                head += f" | {unparser.format_references(parents)}" if parents else ""
                if isinstance(definition, DeterministicExpression):
                    return f"{head} = {unparser.format_expression(definition.expression)}"
                if isinstance(definition, DistributionCall):
                    return f"{head} : {unparser.format_expression(definition.call)}"
                is_scalar = is_top_level and self.evaluator.resolve_ids(name).ndim == 1
                text = self._format_table(definition, [*parents, name] if is_scalar else ())
                return (
                    f"{head} {'=' if line.deterministic and text[0] == '{' else ':'} table {text}"
                )
            case Potential(name, scope, table):
                title = quote_if_needed(name.text) if line.is_named else ""
                text = self._format_table(table, scope if is_top_level else ())
                return f"factor {title}({unparser.format_references(scope)}) : table {text}"
            case Energy(expression):
                return f"energy {unparser.format_expression(expression)}"
            case Likelihood(name, weights):
                return (
                    f"likelihood {unparser.format_reference(name)} : "
                    f"{self._format_table(weights, ())}"
                )
            case EvidenceStatement(kind, name, state):
                return f"{kind} {unparser.format_reference(name)} = {unparser.format_label(state)}"
            case QueryStatement(targets, evidence):
                target_texts = (
                    unparser.format_label(x, OR) + (f" = {unparser.format_label(k)}" if k else "")
                    for x, k in targets
                )
                evidence_text = ", ".join(
                    f"{unparser.format_reference(x)} = {unparser.format_label(k)}"
                    for x, k in evidence
                )
                return f"query {', '.join(target_texts)}" + (
                    f" | {evidence_text}" if evidence_text else ""
                )
            case Const(name, value):
                text = unparser.format_expression(value) if value else self._format_data(name.text)
                return f"const {quote_if_needed(name.text)} = {text}"
        assert isinstance(line, For)
        body = "\n".join(self.format_lines(line.body, is_top_level=False)).replace("\n", "\n  ")
        return f"for {unparser.format_ranges(line.ranges)} {{\n  {body}\n}}"

    def _format_data(self, name: str) -> str:
        scope = self.model.source.scope
        text = format_data(scope.sparse.get(name) or scope.constants[name][0])
        return add_labels(text, scope.axis_labels[name]) if name in scope.bound_data else text

    def _format_states(self, states: StateList | Call | None) -> str:
        if isinstance(states, Call):
            return f" : {self.unparser.format_expression(states).removesuffix('()')}"
        return f" {{{', '.join(map(self.unparser.format_label, states))}}}" if states else ""

    def _format_table(self, table: Expression | LabelledTable, scope: Sequence[Reference]) -> str:
        """Format `table`. A numeric literal is written with labels if `scope` is not empty."""
        if (
            isinstance(table, LabelledTable)
            and table.columns
            and not (scope and isinstance(table.rows, LazyRows))
        ):
            return _format_labelled(table)
        if not scope or not isinstance(table, Numbers | LabelledTable):
            assert not isinstance(table, LabelledTable)
            text = self.unparser.format_expression(table)
            return f"({text})" if text[0] in "+-0123456789" else text
        ids = resolve_distinct_variables(scope, self.evaluator)
        line = build_table_statement(ids, (), table, self.evaluator)
        axes = line.get_axes("", ids[0])
        values = line.get_unnormalized_table()
        if values.ndim < 2:
            return format_array(values)
        cells, state_count = format_numbers(values), values.shape[-1]
        *labels, columns = ([quote_if_needed(state) for state in states] for states in axes.states)
        left = zip(*product(*labels), strict=True)
        return _align_columns(
            [
                [quote_if_needed(name), *column]
                for name, column in zip(axes.names, left, strict=False)
            ],
            [[column, *cells[k::state_count]] for k, column in enumerate(columns)],
        )


def _format_labelled(table: LabelledTable) -> str:
    """Format `table` with its original rows, since `*` and `else` may expand to very many."""
    assert table.columns
    left = [[quote_if_needed(name.text) for name in table.parents]]
    left += ([quote_if_needed(x.text) if x else "*" for x in row.labels] for row in table.rows)
    rows = list(table.rows)
    if isinstance(table.default, Row):
        left.append(["else", *[""] * len(table.parents[1:])][: len(table.parents)])
        rows.append(table.default)
    right = [[quote_if_needed(name.text) for name in table.columns]]
    right += (list(map(format_shortest, row.values)) for row in rows)
    return _align_columns(list(zip(*left, strict=True)), list(zip(*right, strict=True)))


def _align_columns(left: Sequence[Sequence[str]], right: Sequence[Sequence[str]]) -> str:
    """Format a table from the columns on the `left` and on the `right` of the bar."""
    columns = [*left, ["|"] * len(right[0]), *right]
    template = "  " + " ".join(f"{{:{max(map(len, column))}}}" for column in columns[:-1]) + " {}"
    return "{\n" + "\n".join(map(template.format, *columns)) + "\n}"
