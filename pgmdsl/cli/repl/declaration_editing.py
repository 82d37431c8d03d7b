"""Searching and editing lists of declarations, including loop bodies."""

from collections.abc import Callable, Iterable, Iterator

from pgmdsl.model.declarations import (
    Const,
    Declaration,
    EvidenceStatement,
    For,
    Likelihood,
    Node,
    Potential,
    QueryStatement,
    Var,
)
from pgmdsl.model.expressions.syntax_tree import Indexed, Name, get_base_name
from pgmdsl.model.model_source import Data

NamedDeclaration = Var | Node | Potential | Likelihood | EvidenceStatement | Const


def transform_lines(
    lines: Iterable[Declaration],
    transform: Callable[[Declaration], Declaration | None],
    is_top_level: bool = True,
) -> Iterator[Declaration]:
    """Apply `transform` to each line; None removes the line. A loop retains its constants, and is
    removed if only they remain.
    """
    for line in lines:
        if isinstance(line, For):
            body = list(transform_lines(line.body, transform, is_top_level=False))
            if not all(isinstance(body_line, Const) for body_line in body):
                yield For(line.ranges, body)
        elif new_line := line if isinstance(line, Const) and not is_top_level else transform(line):
            yield new_line


def select_used_data(lines: Iterable[Declaration], data: Data) -> Data:
    data_names = {
        line.name.text for line in lines if isinstance(line, Const) and line.value is None
    }
    return {name: data[name] for name in data_names & data.keys()}


def concerns_name(line: Declaration, name: str) -> bool:
    """Return whether `line` declares, sets or queries `name`."""
    if isinstance(line, QueryStatement):
        references = (
            x for x, _ in (*line.targets, *line.evidence) if isinstance(x, Name | Indexed)
        )
        return any(get_base_name(x).text == name for x in references)
    return isinstance(line, NamedDeclaration) and get_base_name(line.name).text == name
