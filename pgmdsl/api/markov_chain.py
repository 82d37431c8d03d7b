"""Finite, discrete-time Markov chains."""

import math
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.api.model_loading import Data, parse
from pgmdsl.api.transition_matrix import Transitions, find_transitions, validate_probabilities
from pgmdsl.errors import ModelNote, OptionError, Report, format_list
from pgmdsl.execution.inference_options import validate_integer
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.execution.random_seeds import Seed
from pgmdsl.frontend.parsing.variable_selector import read_constant, read_states
from pgmdsl.io.formats.data_loading import read_data
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.factors import Table
from pgmdsl.model.model_limits import MAX_ELEMENTS
from pgmdsl.model.variables import States, find_state, match_state
from pgmdsl.results.draw_plotting import require_kind
from pgmdsl.results.label_arrays import to_label_array
from pgmdsl.results.labelled_distributions import Distribution
from pgmdsl.results.plots import charts, model_graphs
from pgmdsl.results.plots.dot_builder import MAX_EDGES, MAX_NODES, make_too_large_error
from pgmdsl.results.plots.picture import Picture
from pgmdsl.stats import markov_analysis

MAX_PATH_STEPS = 10**7
CHAIN_PLOT_KINDS = ("transitions", "steps")

_MAX_PLOTTED_STEPS = 10**4

_PATH_MODEL_SOURCE = """
data start, step, steps
node X[0] : table start
for t in 1..steps { node X[t] | X[t-1] : table step }
"""


def chain(
    table: Any,
    start: Any = None,
    *,
    states: Iterable[object] | str | None = None,
    data: Data | None = None,
) -> MarkovChain:
    """Create a finite, discrete-time Markov chain from its transition matrix.

    Args:
        table: The matrix, in which `table[i][j]` is the probability of a transition from state
            i to state j. It is an array, a data frame, the path of a spreadsheet or NumPy
            file, or a `Model` or model file with one transition CPT.
        start: The initial state, or the initial distribution as a list or a mapping by state.
            By default the model's, if `table` is a model that has one.
        states: The state labels. By default the table's labels, or else 0, 1, ...
        data: The `data` arrays, if `table` is a model file.

    Returns:
        A `MarkovChain`.

    Raises:
        ModelError: The matrix is not square and row-stochastic, or `start` or `states` does
            not match it.
    """
    if isinstance(states, str):
        labels: States | None = read_states(states)
    else:
        labels = None if states is None else tuple(map(str, states))
    report = Report()
    transitions = find_transitions(table, labels, data, report)
    if start is not None:
        transitions = transitions._replace(
            start=_parse_initial_distribution(start, transitions.states, report)
        )
    for note in report.notes:
        warnings.warn(str(note), ModelNote, stacklevel=2)
    return MarkovChain(transitions)


def _parse_initial_distribution(start: Any, states: States, report: Report) -> Table:
    if (
        isinstance(start, str)
        and start.lstrip().startswith("[")
        and match_state(states, start) is None
    ):
        start = read_constant(start)
    elif isinstance(start, str) or not isinstance(start, Iterable):
        start = {start: 1}
    if hasattr(start, "items"):
        by_state = {find_state("the chain", states, label): p for label, p in start.items()}
        start = [by_state.get(k, 0) for k in range(len(states))]
    if is_text(values := read_data("start", start)):
        raise OptionError("start must be one state, or a probability for each")
    return validate_probabilities("the start", ["state"], states, np.atleast_1d(values), report)


class MarkovChain:
    """A finite, discrete-time Markov chain, returned by `pgmdsl.chain`.

    Attributes:
        states: The state labels.
        table: The read-only transition matrix, indexed [from, to].
        classes: The closed communicating classes, each a tuple of labels.
        periods: The period of each closed class; 1 if it is aperiodic.
        transient: The states that are in no closed class.
        irreducible: Whether every state is reachable from every other.
        periodic: Whether any closed class has a period above 1.
    """

    def __init__(self, transitions: Transitions) -> None:
        self.table, self.states, self._start = transitions
        self.table.flags.writeable = False
        self._classes = markov_analysis.find_closed_classes(self.table)
        self.classes = [tuple(self.states[k] for k in members) for members in self._classes]
        self.periods = [
            markov_analysis.compute_period(self.table[np.ix_(c, c)]) for c in self._classes
        ]
        recurrent_states = {label for members in self.classes for label in members}
        self.transient = tuple(label for label in self.states if label not in recurrent_states)
        self.irreducible = len(self.classes) == 1 and not self.transient
        self.periodic = max(self.periods) > 1
        # cached stationary distributions, by class index
        self._class_stationaries: dict[int, Table] = {}

    @property
    def start(self) -> Distribution | None:
        """The initial distribution by state label, or None if the chain has none."""
        return None if self._start is None else self._to_distribution(self._start)

    @property
    def description(self) -> str:
        """A one-line summary of the chain's reducibility, period and classes."""
        periodicity = (
            f"periodic, with period {math.lcm(*self.periods)}" if self.periodic else "aperiodic"
        )
        if self.irreducible:
            return f"irreducible and {periodicity}"
        class_text = format_list(f"{{{format_list(members)}}}" for members in self.classes)
        transient_text = f"; transient: {format_list(self.transient)}" if self.transient else ""
        return f"reducible and {periodicity}; closed: {class_text}{transient_text}"

    def distribution(self, step: int) -> Distribution:
        """Compute the distribution of the state after a number of transitions.

        Args:
            step: The number of transitions; 0 gives the initial distribution.

        Returns:
            A dictionary of probabilities by state label.

        Raises:
            OptionError: The chain has no `start`.
        """
        step = validate_integer("the step", step, 0, 10**18)
        return self._to_distribution(
            markov_analysis.advance_distribution(self.table, self._require_start(), step)
        )

    def distributions(self, steps: int) -> Table:
        """Compute the distribution of the state at every step from 0 to `steps`.

        Args:
            steps: The last step.

        Returns:
            An array of probabilities indexed [step, state], with `steps + 1` rows.

        Raises:
            OptionError: The chain has no `start`.
        """
        steps = validate_integer(
            "steps", steps, 0, min(MAX_PATH_STEPS, MAX_ELEMENTS // len(self.states))
        )
        probabilities = np.empty((steps + 1, len(self.states)))
        probabilities[0] = self._require_start()
        for step in range(steps):
            np.dot(probabilities[step], self.table, out=probabilities[step + 1])
        return probabilities

    @cached_property
    def stationaries(self) -> list[Distribution]:
        """The stationary distribution of each closed class, in the order of `classes`.

        Every stationary distribution of the chain is a mixture of these.
        """
        return [
            self._mix_stationaries(np.eye(1, len(self.classes), i)[0])
            for i in range(len(self.classes))
        ]

    @cached_property
    def stationary(self) -> Distribution:
        """The stationary distribution: the long-run fraction of time in each state.

        It is also the limiting distribution, unless the chain is periodic. With several closed
        classes it depends on `start`, and raises `OptionError` if there is none.
        """
        if len(self.classes) == 1:
            return self._mix_stationaries(np.ones(1))
        return self._mix_stationaries(
            markov_analysis.compute_absorption_probabilities(
                self.table, self._classes, self._require_start()
            )
        )

    def paths(
        self, n: int, steps: int, *, seed: Seed = None, threads: int | None = None
    ) -> NDArray[Any]:
        """Simulate independent sample paths, each with its initial state drawn from `start`.

        Args:
            n: The number of paths.
            steps: The number of transitions per path.
            seed: An integer or a NumPy `Generator`.
            threads: The number of threads. By default, one per core.

        Returns:
            An array of state labels indexed [path, step], of shape `(n, steps + 1)`.

        Raises:
            OptionError: The chain has no `start`, or the paths do not fit in memory.
        """
        steps = validate_integer("steps", steps, 0, MAX_PATH_STEPS)
        n = validate_integer("paths", n, 1, 10**15)
        require_memory(n * (steps + 1) * (1 + to_label_array(self.states).itemsize), f"{n:,} paths")
        model = parse(
            _PATH_MODEL_SOURCE,
            data={"start": self._require_start(), "step": self.table, "steps": steps},
        )
        codes = model.sample(n, method="ancestral", seed=seed, threads=threads).codes("X")
        return np.asarray(to_label_array(self.states)[codes])

    def plot(self, kind: str = "transitions", steps: int = 20) -> Picture:
        """Plot the transition graph or the distribution by step.

        Args:
            kind: "transitions" for the graph, with the stationary distribution if it is unique; or
                "steps" for the distribution at each step.
            steps: The last step to plot, for `kind="steps"`.

        Returns:
            A `Picture`.
        """
        require_kind(kind, CHAIN_PLOT_KINDS)
        if kind == "steps":
            steps = validate_integer("steps", steps, 1, _MAX_PLOTTED_STEPS)
            return charts.plot_steps(
                self.distributions(steps), self.states, "the distribution by step"
            )
        if len(self.states) > MAX_NODES or np.count_nonzero(self.table) > MAX_EDGES:
            raise make_too_large_error("transitions", "plot its steps")
        stationary = None if self.classes[1:] else np.array(list(self.stationary.values()))
        caption = self.description + "; each state has its stationary probability" * (
            stationary is not None
        )
        return model_graphs.plot_transitions(self.table, self.states, stationary, caption)

    def _mix_stationaries(self, weights: Table) -> Distribution:
        probabilities = np.zeros(len(self.states))
        for i in np.flatnonzero(weights).tolist():
            members = self._classes[i]
            if i not in self._class_stationaries:
                self._class_stationaries[i] = markov_analysis.compute_stationary_distribution(
                    self.table[np.ix_(members, members)]
                )
            probabilities[members] = weights[i] * self._class_stationaries[i]
        return self._to_distribution(probabilities)

    def _require_start(self) -> Table:
        if self._start is None:
            raise OptionError(
                f"this needs a start: one of {format_list(self.states)}, or a distribution"
            )
        return self._start

    def _to_distribution(self, values: Table) -> Distribution:
        return Distribution([self.states], values.tolist())

    def __repr__(self) -> str:
        return f"MarkovChain({format_list(self.states)}; {self.description})"
