"""Lowering parse trees to expressions. Each `lower_*` method handles one grammar rule."""

import re
from dataclasses import dataclass

import numpy as np

from pgmdsl.errors import Span, make_model_error
from pgmdsl.frontend.parsing.number_lists import parse_list_rows, parse_number_list, stack_rows
from pgmdsl.frontend.parsing.tokens import ParseNode, get_token_span, get_tree_span, read_name
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Comprehension,
    Expression,
    Indexed,
    ListLiteral,
    Name,
    Numbers,
    OperatorChain,
    Range,
    Ranges,
    Reference,
)
from pgmdsl.model.model_limits import MAX_AXES, MAX_NESTING
from pgmdsl.model.weight_text import read_weights

_SIGNED_NUMBER = re.compile(r"[-+]?[0-9.][\w.+-]*")


@dataclass(frozen=True)
class ExpressionLowerer:
    file: Span
    signed: bool = True  # whether a literal list may hold negative numbers; False for tables

    def lower_expression(self, tree: ParseNode, depth: int = 0) -> Expression:
        file = self.file
        if isinstance(tree, str):
            return self._lower_token(tree)
        if depth > MAX_NESTING:
            raise make_model_error(
                f"expressions nest at most {MAX_NESTING} deep", get_tree_span(tree, file)
            )
        if tree.data == "list":
            return self._lower_list(tree, depth)
        span, next_depth = get_tree_span(tree, file), depth + 1
        match str(tree.data), tree.children:
            case "group", [_, content, _]:
                return OperatorChain((), [self.lower_expression(content, next_depth)], span)
            case "indexed", [base, subscripts]:
                return Indexed(
                    self.lower_expression(base, next_depth),
                    self._lower_subscripts(subscripts, next_depth),
                    span,
                )
            case "call", _:
                return self.lower_call(tree, next_depth)
            case "prefixed" | "conditional", [word, *operands]:
                return Call(
                    read_name(word, file),
                    [self.lower_expression(x, next_depth) for x in operands],
                    (),
                    span,
                )
            case "each", [body, ranges]:
                return Comprehension(
                    self.lower_expression(body, next_depth),
                    self.lower_ranges(ranges, next_depth),
                    span,
                )
        operands = [self.lower_expression(operand, next_depth) for operand in tree.children[::2]]
        return OperatorChain(list(map(str, tree.children[1::2])), operands, span)

    def lower_label(self, tree: ParseNode) -> Expression:
        """Lower a state. A numeric literal becomes a label, and keeps its source text."""
        is_signed = not isinstance(tree, str) and tree.data == "prefixed"
        number = tree.children[1] if is_signed else tree
        if isinstance(number, str) and number.type == "LITERAL":  # type: ignore[attr-defined]
            span = get_tree_span(tree, self.file)
            if _SIGNED_NUMBER.fullmatch(text := span.text[span.start : span.end]):
                return Name(text, span)
        return self.lower_expression(tree)

    def lower_reference(self, tree: ParseNode) -> Reference:
        (token,), subscripts = tree.children[0].children, tree.children[1]
        name = read_name(token, self.file)
        if subscripts is None:
            return name
        return Indexed(name, self._lower_subscripts(subscripts, 1), get_tree_span(tree, self.file))

    def lower_call(self, tree: ParseNode, depth: int = 0) -> Call:
        word, _, argument_list, _ = tree.children
        arguments, keywords = [], []
        for argument in argument_list.children if argument_list else ():
            if getattr(argument, "data", None) == "named":
                key, value = (self.lower_expression(side, depth) for side in argument.children)
                keywords.append((key, value))
            else:
                arguments.append(self.lower_expression(argument, depth))
        return Call(read_name(word, self.file), arguments, keywords, get_tree_span(tree, self.file))

    def lower_ranges(self, tree: ParseNode, depth: int = 0) -> Ranges:
        *bindings, condition = tree.children
        if len(bindings) > MAX_NESTING:
            raise make_model_error(
                f"loops nest at most {MAX_NESTING} deep", get_tree_span(tree, self.file)
            )
        pairs = [binding.children for binding in bindings]
        counters = [
            (read_name(word, self.file), self.lower_range(bounds, depth)) for word, bounds in pairs
        ]
        return Ranges(counters, condition and self.lower_expression(condition, depth))

    def lower_range(self, tree: ParseNode, depth: int = 0) -> Range:
        low, high = (self.lower_expression(end, depth) for end in tree.children)
        return Range(low, high, get_tree_span(tree, self.file))

    def _lower_token(self, token: ParseNode) -> Expression:
        span = get_token_span(token, self.file)
        if token.type == "GAP":
            return Numbers(np.array(np.nan), span, is_computed=True)
        if token.type == "LITERAL":
            return Numbers(read_weights(span).reshape(()), span, is_computed=True)
        return read_name(token, self.file)

    def _lower_subscripts(self, tree: ParseNode, depth: int) -> list[Expression | Range]:
        def lower_subscript(child: ParseNode) -> Expression | Range:
            match getattr(child, "data", None):
                case "everything":
                    return Range(None, None, get_tree_span(child, self.file))
                case "range":
                    return self.lower_range(child, depth)
            return self.lower_expression(child, depth)

        return [lower_subscript(child) for child in tree.children[1:-1]]

    def _lower_list(self, tree: ParseNode, depth: int) -> Expression:
        span = get_tree_span(tree, self.file)
        if len(tree.children) == 1:
            return parse_number_list(span, self.signed) or parse_list_rows(span, self.signed)
        if depth >= MAX_AXES:
            raise make_model_error(f"brackets nest at most {MAX_AXES} deep", span)
        groups = (
            x.children if getattr(x, "data", 0) == "lists" else [x] for x in tree.children[1:-1]
        )
        items = [self.lower_expression(item, depth + 1) for group in groups for item in group]
        if isinstance(items[0], Comprehension):
            return items[0]
        rows = [item for item in items if isinstance(item, Numbers) and not item.is_computed]
        return stack_rows(rows) if len(rows) == len(items) else ListLiteral(items, span)
