"""The iterations of the loops around a statement, as one array for each loop variable."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from pgmdsl.errors import ModelError, Report, Span, make_model_error
from pgmdsl.model.expressions.syntax_tree import Expression
from pgmdsl.model.variables import Ids, format_shortest


@dataclass(frozen=True, eq=False)
class Loop:
    size: int = 1
    counters: tuple[str, ...] = ()
    # The counters and the loop's own constants. The first axis is the iteration, or has length 1.
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    # For a loop rerolled from statements of one form: each statement's variables, and its span.
    variables: Mapping[str, Ids] = field(default_factory=dict)
    spans: Sequence[Span] = ()
    definitions: Mapping[str, Expression] = field(default_factory=dict)  # of its constants

    def __getitem__(self, iterations: Ids) -> Loop:
        values = {k: v if len(v) == 1 else v[iterations] for k, v in self.values.items()}
        variables = {name: ids[iterations] for name, ids in self.variables.items()}
        return Loop(len(iterations), self.counters, values, variables, (), self.definitions)

    def bind_name(self, name: str, values: NDArray[Any], is_counter: bool = False) -> Loop:
        counters = self.counters + (name,) * is_counter
        return Loop(self.size, counters, {**self.values, name: values}, {}, (), self.definitions)

    def describe_iteration(self, iteration: int) -> str:
        """Return a message suffix that gives the counters' values at `iteration`."""
        pairs = ((name, self.values[name]) for name in self.counters)
        bindings = ", ".join(
            f"{name} = {format_shortest(v[iteration % len(v)])}" for name, v in pairs
        )
        return f", where {bindings}" if bindings else ""

    def make_error(
        self, message: str, span: Span | None, iteration: int = 0, hint: str | None = None
    ) -> ModelError:
        return make_model_error(message + self.describe_iteration(iteration), span, hint)

    @contextmanager
    def attribute_errors(self, report: Report, iteration: int) -> Iterator[Report]:
        """Append the counters' values at `iteration` to each problem raised or reported in the
        block.
        """
        inner_report, suffix = Report(), self.describe_iteration(iteration)
        try:
            yield inner_report
        except ModelError as error:
            raise ModelError(
                *(replace(p, message=p.message + suffix) for p in error.problems)
            ) from None
        finally:
            for problem in inner_report.errors:
                report.add_error(problem.message + suffix, problem.span, problem.hint)
            for note in inner_report.notes:
                report.add_note(note.message + suffix, note.span)


NO_LOOP = Loop()
