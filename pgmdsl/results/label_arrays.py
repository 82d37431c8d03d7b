"""State labels as NumPy arrays."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.variables import Ids, States, Variables, parse_numeric_states


@lru_cache(256)
def to_label_array(states: States) -> NDArray[Any]:
    """Return numbers if every state is numeric, otherwise strings."""
    values = parse_numeric_states(states)
    # A leading zero, as in a postcode, is part of the label.
    if values is None or any(re.match(r"[-+]?0\d", label) for label in states):
        return np.array(states)
    if all(re.fullmatch(r"[-+]?\d{1,18}", label) for label in states):
        numbers = np.array(list(map(int, states)), dtype=np.int64)
    else:
        numbers = np.array(values)
    return numbers if len(set(numbers.tolist())) == len(states) else np.array(states)


def decode_labels(variables: Variables, ids: Ids, codes: NDArray[Any]) -> NDArray[Any]:
    """Convert `codes` to labels. Its last axes match `ids`, whose variables may differ in
    states.
    """
    domain_ids = variables.list_domain_ids(ids)
    all_labels = tuple(
        dict.fromkeys(label for domain_id in domain_ids for label in variables.domains[domain_id])
    )
    if len(domain_ids) > 1:
        codes = remap_codes(variables, ids, codes, all_labels)
    return np.asarray(to_label_array(all_labels)[codes])


def remap_codes(
    variables: Variables, ids: Ids, codes: NDArray[Any], states: States
) -> NDArray[np.int64]:
    """Convert `codes`, whose last axes match `ids`, to indices into `states`."""
    indices, index_of = codes.astype(np.int64), {label: k for k, label in enumerate(states)}
    for domain_id in variables.list_domain_ids(ids):
        if (domain := variables.domains[domain_id]) != states:
            in_domain = variables.domain_ids[ids] == domain_id
            new_codes = np.array([index_of[label] for label in domain])
            indices[..., in_domain] = new_codes[codes[..., in_domain]]
    return indices
