"""Multiplying small tables of log weights together, so that a draw looks up fewer of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pgmdsl.model.factors import Factor, Table

_MAX_MERGE_CANDIDATES = 8  # keeps merging linear at a variable with thousands of factors


def multiply_factors(factors: Sequence[Factor], last_variable: int | None = None) -> Factor:
    """Return the product over the union of the scopes, with `last_variable` as the last axis."""
    scope = list(dict.fromkeys(v for factor in factors for v in factor.scope))
    if last_variable is not None:
        scope.remove(last_variable)
        scope.append(last_variable)
    total = _align_axes(factors[0], scope)
    for factor in factors[1:]:
        total = total + _align_axes(factor, scope)
    return Factor(tuple(scope), total)


def _align_axes(factor: Factor, scope: list[int]) -> Table:
    """Return a view that broadcasts against a table over `scope`."""
    axes = [factor.scope.index(v) for v in scope if v in factor.scope]
    index = tuple(slice(None) if v in factor.scope else None for v in scope)
    return factor.table.transpose(axes)[index]


def merge_factors(
    factors: Iterable[Factor], max_entries: int, last_variable: int | None = None
) -> list[Factor]:
    """Return fewer factors with the same product. No table grows beyond `max_entries`."""
    bins: list[tuple[dict[int, int], list[Factor]]] = []
    bins_by_variable: defaultdict[int, list[int]] = defaultdict(list)
    for factor in sorted(factors, key=lambda f: -f.table.size):
        sizes = dict(zip(factor.scope, factor.table.shape, strict=True))
        candidates = (i for v in factor.scope for i in bins_by_variable[v][-_MAX_MERGE_CANDIDATES:])
        for i in candidates:
            union = bins[i][0] | sizes
            if len(union) == len(bins[i][0]) or math.prod(union.values()) <= max_entries:
                break
        else:
            i = len(bins)
            bins.append(({}, []))
        for v in sizes.keys() - bins[i][0].keys():
            bins_by_variable[v].append(i)
        bins[i][0].update(sizes)
        bins[i][1].append(factor)
    return [multiply_factors(members, last_variable) for _, members in bins]
