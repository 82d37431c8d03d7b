"""Lowering parse trees to declarations. Each `lower_*` function handles one grammar rule."""

import numpy as np

from pgmdsl.errors import Report, Span, make_model_error
from pgmdsl.frontend.parsing import fast_parser
from pgmdsl.frontend.parsing.expression_lowering import ExpressionLowerer
from pgmdsl.frontend.parsing.tokens import ParseNode, get_token_span, get_tree_span, read_name
from pgmdsl.model.declarations import (
    Const,
    Declaration,
    DeterministicExpression,
    DistributionCall,
    Energy,
    EvidenceStatement,
    For,
    InvalidDeclaration,
    LabelledTable,
    Likelihood,
    Node,
    Potential,
    QueryStatement,
    Row,
    StateList,
    Var,
)
from pgmdsl.model.expressions.syntax_tree import Call, Expression, Indexed, Name, Numbers, Reference
from pgmdsl.model.factors import Table
from pgmdsl.model.model_limits import MAX_NESTING
from pgmdsl.model.weight_text import read_weights


def lower_program(tree: ParseNode, file: Span, report: Report, depth: int = 0) -> list[Declaration]:
    declarations: list[Declaration] = []
    for statement in tree.children:
        lowered = None
        with report:
            lowered = _lower_statement(statement, file, report, depth)
        declarations += _collect_declared_names(statement) if lowered is None else lowered
    return declarations


def _collect_declared_names(statement: ParseNode) -> list[Declaration]:
    """Return the names that an invalid `statement` would have declared."""
    trees = [tree for tree in statement.iter_subtrees() if tree.data in ("node", "var", "const")]
    heads = [
        head
        for t in trees
        for head in (t.children[0].children if t.data == "var" else t.children[:1])
    ]
    names = (head.children[0] if head.data == "reference" else head for head in heads)
    return [InvalidDeclaration(name.children[0].strip('"')) for name in names]


def _lower_statement(tree: ParseNode, file: Span, report: Report, depth: int) -> list[Declaration]:
    lowerer = ExpressionLowerer(file)
    match str(tree.data), tree.children:
        case "node", [name, spec, parents, definition]:
            labels = lower_states(spec, lowerer) if spec else None
            head = lowerer.lower_reference(name), labels, _lower_references(parents, lowerer)
            return [
                Node(
                    *head,
                    _lower_definition(definition, lowerer),
                    deterministic=_get_rule(definition) == "function",
                )
            ]
        case "var", [names, spec]:
            domain = (
                _lower_support(spec, lowerer)
                if _get_rule(spec) == "support"
                else lower_states(spec, lowerer)
            )
            return [Var(name, domain) for name in _lower_references(names, lowerer)]
        case "factor", [name, scope, table]:
            weights = _lower_table(table, file)
            title = _lower_name(name, file) if name else Name("this factor", weights.span)
            return [Potential(title, _lower_references(scope, lowerer), weights)]
        case "energy", [expression]:
            return [Energy(lowerer.lower_expression(expression))]
        case "likelihood", [name, table]:
            return [Likelihood(lowerer.lower_reference(name), _lower_positional(table, file))]
        case "evidence", [settings]:
            return [
                EvidenceStatement("evidence", *pair) for pair in _lower_settings(settings, lowerer)
            ]
        case "intervention", [settings]:
            return [EvidenceStatement("do", *pair) for pair in _lower_settings(settings, lowerer)]
        case "const", [name, value]:
            return [Const(_lower_name(name, file), lowerer.lower_expression(value))]
        case "data", [names]:
            return [Const(_lower_name(name, file), None) for name in names.children]
        case "loop", [ranges, body]:
            if depth >= MAX_NESTING:
                raise make_model_error(
                    f"loops nest at most {MAX_NESTING} deep", get_tree_span(ranges, file)
                )
            return [For(lowerer.lower_ranges(ranges), lower_program(body, file, report, depth + 1))]
        case _:
            return [lower_query(tree, file)]


def lower_query(tree: ParseNode, file: Span) -> QueryStatement:
    (targets, evidence), lowerer = tree.children, ExpressionLowerer(file)
    pairs = [target.children for target in targets.children]
    return QueryStatement(
        [
            (_lower_target(name, lowerer), state and lowerer.lower_label(state))
            for name, state in pairs
        ],
        _lower_settings(evidence, lowerer) if evidence else [],
    )


def _lower_target(tree: ParseNode, lowerer: ExpressionLowerer) -> Expression:
    target = lowerer.lower_label(tree)
    if isinstance(target, Indexed) and not isinstance(target.base, Name):
        hint = "an element has all its indices together, as in s[0, 1]"
        raise make_model_error("only a name can have subscripts here", target.span, hint)
    return target


def _lower_settings(
    tree: ParseNode, lowerer: ExpressionLowerer
) -> list[tuple[Reference, Expression]]:
    pairs = [setting.children for setting in tree.children]
    return [(lowerer.lower_reference(name), lowerer.lower_label(state)) for name, state in pairs]


def lower_states(tree: ParseNode, lowerer: ExpressionLowerer) -> StateList:
    if getattr(first := tree.children[0], "type", None) == "PLAIN_STATES":
        return fast_parser.parse_labels(get_token_span(first, lowerer.file))
    return [
        lowerer.lower_range(x) if _get_rule(x) == "range" else lowerer.lower_label(x)
        for x in tree.children
    ]


def _lower_support(tree: ParseNode, lowerer: ExpressionLowerer) -> Call:
    word = read_name(tree.children[0], lowerer.file)
    return lowerer.lower_call(tree) if tree.children[1] else Call(word, (), (), word.span)


def _get_rule(tree: ParseNode) -> str | None:
    return getattr(tree, "data", None)


def _lower_references(tree: ParseNode, lowerer: ExpressionLowerer) -> list[Reference]:
    return [lowerer.lower_reference(reference) for reference in tree.children] if tree else []


def _lower_name(tree: ParseNode, file: Span) -> Name:
    return read_name(tree.children[0], file)


def _lower_definition(
    tree: ParseNode, lowerer: ExpressionLowerer
) -> Expression | LabelledTable | DistributionCall | DeterministicExpression:
    if _get_rule(tree) == "distribution":
        return DistributionCall(lowerer.lower_call(tree))
    if _get_rule(tree) == "computed":
        return DeterministicExpression(lowerer.lower_expression(tree.children[0]))
    if _get_rule(tree) == "function":
        table = _lower_labelled(tree.children[0], lowerer.file)
        for row in [*table.rows, table.default] if isinstance(table.default, Row) else table.rows:
            if not set(row.values) <= {0, 1}:
                hint = "for probabilities, write : table"
                raise make_model_error("a table after = holds only 0 and 1", row.span, hint)
        return table
    return _lower_table(tree, lowerer.file)


def _lower_table(tree: ParseNode, file: Span) -> Expression | LabelledTable:
    return (
        _lower_labelled(tree, file)
        if _get_rule(tree) == "labelled"
        else _lower_positional(tree, file)
    )


def _lower_positional(tree: ParseNode, file: Span) -> Expression:
    if _get_rule(tree) == "bare":
        return Numbers(_lower_weights(tree, file), get_tree_span(tree, file))
    is_literal = _get_rule(tree) == "list" and all(
        t.data in ("list", "lists") for t in tree.iter_subtrees()
    )
    return ExpressionLowerer(file, signed=not is_literal).lower_expression(tree)


def _lower_weights(tree: ParseNode, file: Span) -> Table:
    return np.concatenate([read_weights(get_token_span(token, file)) for token in tree.children])


def _lower_labelled(tree: ParseNode, file: Span) -> LabelledTable:
    header, *lines = tree.children
    parents, columns = (_lower_cells(side, file) for side in header.children)
    span = get_tree_span(header, file)
    if None in parents or None in columns:
        hint = "the first line is: PARENTS | STATES, as in Rain | dry wet"
        raise make_model_error(
            "a header names the parents and then every state, with no *", span, hint
        )
    names, states = [p for p in parents if p], [c for c in columns if c]
    if lines and isinstance(lines[0], str):
        return LabelledTable(
            names, states, fast_parser.parse_rows(get_token_span(lines[0], file)), None, span
        )
    rows: list[Row] = []
    else_row = None
    for line in lines:
        labels, numbers = line.children
        if else_row:
            raise make_model_error("the else row must come last", else_row.span)
        if isinstance(labels, str):
            else_row = Row((), _lower_weights(numbers, file), get_tree_span(line, file))
        else:
            rows.append(
                Row(
                    _lower_cells(labels, file),
                    _lower_weights(numbers, file),
                    get_tree_span(line, file),
                )
            )
    return LabelledTable(names, states, rows, else_row, span)


def _lower_cells(tree: ParseNode, file: Span) -> list[Name | None]:
    return [None if isinstance(cell, str) else _lower_name(cell, file) for cell in tree.children]
