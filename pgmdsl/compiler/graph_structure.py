"""Graph algorithms: ancestors, connected components and Markov blankets."""

from collections import defaultdict

import numpy as np

from pgmdsl.model.factors import Groups, Mask
from pgmdsl.model.variables import Ids


def find_ancestors(order: Ids, nodes: Groups, variables: Mask) -> Mask:
    """Return the mask of `variables` and their ancestors. `order` must be topological."""
    if not nodes or variables.all() or not variables.any():
        return variables
    parents = {scope[-1]: scope[:-1] for group in nodes for scope in group.scopes.tolist()}
    is_ancestor = variables.tolist()
    for v in reversed(order.tolist()):
        if is_ancestor[v]:
            for parent in parents.get(v, ()):
                is_ancestor[parent] = True
    return np.array(is_ancestor)


def label_connected_components(groups: Groups, variable_count: int) -> Ids:
    """Label each variable with the lowest id in its connected component."""
    labels = np.arange(variable_count)
    if not groups:
        return labels
    sources = np.concatenate([group.scopes[:, :-1].ravel() for group in groups])
    targets = np.concatenate([group.scopes[:, 1:].ravel() for group in groups])
    while (labels[sources] != labels[targets]).any():
        a, b = labels[sources], labels[targets]
        np.minimum.at(labels, np.maximum(a, b), np.minimum(a, b))
        while (labels != labels[labels]).any():
            labels = labels[labels]
    return labels


def compute_markov_blankets(groups: Groups) -> defaultdict[int, set[int]]:
    """Map each variable to the others that share a factor with it."""
    blankets: defaultdict[int, set[int]] = defaultdict(set)
    for group in groups:
        for scope in group.scopes.tolist():
            for v in scope:
                blankets[v].update(scope)
    for v, blanket in blankets.items():
        blanket.remove(v)
    return blankets
