"""Finds the statements whose result depends on the values of some `data` arrays."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import is_dataclass

from pgmdsl.errors import Span
from pgmdsl.model.declarations import Const, Declaration, Energy
from pgmdsl.model.expressions.syntax_tree import Call, Expression, Indexed, Name, Numbers


def find_dependent_constants(
    declarations: Sequence[Declaration], names: Collection[str]
) -> dict[str, Expression] | None:
    """Return the definitions of the top-level constants that depend on the values of `names`.

    Returns None if anything but those constants and energies depends on them.
    """
    pending = {x.name.text: x.value for x in declarations if isinstance(x, Const) and x.value}
    reads = {name: set(_iter_read_names(value)) for name, value in pending.items()}
    dependent_names = set(names)
    while found := {x for x in reads if reads[x] & dependent_names} - dependent_names:
        dependent_names |= found
    others = [x for x in declarations if not isinstance(x, Const)]
    if not dependent_names.isdisjoint(_iter_read_names(others)):
        return None
    return {name: value for name, value in pending.items() if name in dependent_names}


def _iter_read_names(node: object) -> Iterator[str]:
    """Yield the names in a syntax tree, outside energies, except where only a shape is read."""
    match node:
        case Name(text):
            yield text
        case (
            Energy()
            | Span()
            | Numbers()
            | Call(Name("len"), [Name() | Indexed(Name(), [Numbers()])])
        ):
            pass
        case [*children]:
            for child in children:
                yield from _iter_read_names(child)
        case _ if is_dataclass(node):
            yield from _iter_read_names(list(vars(node).values()))
