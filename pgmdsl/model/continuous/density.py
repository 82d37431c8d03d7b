"""`Density`: the lowered form of the statements that have continuous variables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.continuous.stages import Stages
from pgmdsl.model.expressions.formulas import Formula
from pgmdsl.model.factors import Mask, Table, make_mask
from pgmdsl.model.variables import REAL_DOMAIN, Ids, State, Variables

NO_NODE = -1  # the output of an energy term that belongs to no node
NO_SLOT = -1

ABOVE_ZERO, BELOW_ONE = math.ulp(0.0), math.nextafter(1, 0)  # bounds that exclude 0 and 1


class SourceAnnotation(NamedTuple):
    """A source location and, for a run-time check, its subject and constraint."""

    span: Span
    subject: str = ""
    constraint: str = ""


class Definition(NamedTuple):
    """The expression of one statement's continuous deterministic nodes."""

    ids: Ids
    formula: Formula
    annotation_ids: Ids  # as `Stage.annotation_ids`


@dataclass(frozen=True, eq=False)
class LogSlots:
    """Where the logs of variables are stored; see `log_slots.py`."""

    definitions: tuple[Definition, ...]
    definition_indices: Ids  # per variable; negative if it has no definition
    intervals: Table  # [(low, high), variable]
    has_log: Mask  # [(log(x), log(1 - x)), variable]: whether it is more precise than x
    slots: Ids  # the same axes; NO_SLOT until an expression needs one
    coordinates: Ids  # the slot of each bounded variable's coordinate, or NO_SLOT


@dataclass(frozen=True, eq=False)
class Density:
    """Stages over slots. The first slots are the variables; a discrete one holds its state
    index.
    """

    slot_count: int
    sums: Stages  # intermediate results, deterministic nodes, and the noise that draws use
    terms: Stages  # energy terms; a row's output is its node, or NO_NODE
    # Draws each node from its parents and noise. If the support excludes 0, it draws the
    # coordinate.
    draws: Stages
    tables: Table  # what the operation "lookup" reads; the first entry is 1
    annotations: tuple[SourceAnnotation, ...]
    is_node: Mask
    is_deterministic: Mask  # the nodes that are functions of their parents
    is_integer: Mask  # the nodes with an unbounded integer domain, which are stored as floats
    lacks_sampler: Mask  # the nodes that have no row in `draws`, and are not deterministic
    vectors: tuple[Ids, ...]  # [draw, element] of each multivariate normal
    log_slots: LogSlots | None = None

    def get_node_span(self, v: int) -> Span:
        """Return the location of the distribution of the node `v`."""
        ids = np.concatenate([stage.annotation_ids[stage.outputs == v] for stage in self.terms])
        return self.annotations[int(ids[0])].span

    def require_settable(
        self,
        variables: Variables,
        evidence: Mapping[int, State],
        interventions: Mapping[int, State],
        span: Span | None = None,
    ) -> None:
        ids = np.array(list(evidence), np.int64)
        values = np.array(list(evidence.values()), np.float64)
        has_no_density = self.is_deterministic[ids] & (variables.domain_ids[ids] == REAL_DOMAIN)
        if has_no_density.any():
            name = variables.names[ids[has_no_density.argmax()]]
            message = f"cannot observe {name}: it is computed, so any one value has no density"
            hint = (
                "give it some noise, as normal(mean = ..., sd = 0.01); or if it has states, "
                "list them"
            )
            raise make_model_error(message, span, hint)
        low, high = variables.bounds[:, ids]
        if (is_outside := (values < low) | (values > high)).any():
            i = int(is_outside.argmax())
            assignment = variables.format_assignment(int(ids[i]), values[i])
            raise make_model_error(
                f"{assignment} is outside its support: {_describe_support(low[i], high[i])}", span
            )
        if (is_fractional := self.is_integer[ids] & (values != np.floor(values))).any():
            i = int(is_fractional.argmax())
            assignment = variables.format_assignment(int(ids[i]), values[i])
            raise make_model_error(
                f"{assignment} is outside its support: it must be an integer", span
            )
        is_intervened = make_mask(interventions, len(variables))
        for vectors in self.vectors if interventions else ():
            is_partial = is_intervened[vectors].any(axis=1) & ~is_intervened[vectors].all(axis=1)
            if is_partial.any():
                name = variables.names[
                    vectors[is_partial.argmax()][is_intervened[vectors[is_partial.argmax()]]][0]
                ]
                message = f"cannot intervene on {name} alone: it is part of a multivariate normal"
                raise make_model_error(
                    message, span, "set the whole vector, or write its elements as nodes"
                )


def _describe_support(low: float, high: float) -> str:
    low_text = "above 0" if low == ABOVE_ZERO else f"at least {low:g}"
    high_text = "below 1" if high == BELOW_ONE else f"at most {high:g}"
    parts = [low_text] * bool(low > -math.inf) + [high_text] * bool(high < math.inf)
    return f"it must be {' and '.join(parts)}"
