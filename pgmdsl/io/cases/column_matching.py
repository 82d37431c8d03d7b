"""Matching of column names to a model's variables."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from pgmdsl.errors import format_list, make_model_error
from pgmdsl.model.variables import Variables

_MIN_SIMILARITY = 0.8  # difflib's similarity ratio


def normalise_label(text: str) -> str:
    """Normalise case, Unicode form, surrounding whitespace and the separators between words."""
    return re.sub(
        r"(?<=\w)[\s_]+(?=\w)", "_", unicodedata.normalize("NFC", text).strip().casefold()
    )


class ColumnMatcher:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables

    @cached_property
    def _names_by_key(self) -> Mapping[str, list[str]]:
        names = defaultdict(list)
        for name in self._variables.ids_by_name:
            names[_normalise_name(name)].append(name)
        return dict(names)

    @property
    def variable_listing(self) -> str:
        return format_list(self._variables.ids_by_name)

    def _match_exactly(self, name: str) -> list[int]:
        ids = self._variables.find_ids(name)
        return [] if ids is None or ids.ndim else [int(ids)]

    def find_candidates(self, name: str) -> list[int]:
        """Return the id of the variable `name`, or else of those with the same normalised name."""
        if exact_ids := self._match_exactly(name) or self._match_exactly(name.strip()):
            return exact_ids
        stem, bracket, index = name.strip().partition("[")
        names = self._names_by_key.get(_normalise_name(name)) or [
            array + bracket + index for array in self._names_by_key.get(_normalise_name(stem), ())
        ]
        return [v for candidate in names for v in self._match_exactly(candidate)]

    def match_columns(self, names: Mapping[int, str], title: str) -> dict[int, int]:
        """Map the index of each column that names a variable to that variable's id."""
        columns, variable_names = defaultdict(list), self._variables.names
        for column_index, name in names.items():
            candidate_ids = self.find_candidates(name)
            if len(candidate_ids) > 1:
                message = (
                    f"{title}: the column {name} could be any of "
                    f"{format_list(variable_names[v] for v in candidate_ids)}"
                )
                raise make_model_error(message, hint="spell it as the model does")
            for v in candidate_ids:
                columns[v].append(column_index)
        for v, column_indices in columns.items():
            if column_indices[1:]:
                duplicates = format_list(f"{names[p]} (column {p + 1})" for p in column_indices)
                raise make_model_error(
                    f"{title} has more than one column for {variable_names[v]}: {duplicates}"
                )
        return {column_indices[0]: v for v, column_indices in columns.items()}

    @staticmethod
    def is_same_name(name: str, other: str) -> bool:
        return _normalise_name(name) == _normalise_name(other)

    def find_similar_variable(self, name: str, variable_ids: Iterable[int]) -> int | None:
        """Return the one of `variable_ids` that `name` may be a misspelling of, or None."""
        ids_by_key = {_normalise_name(self._variables.names[v]): v for v in variable_ids}
        matches = difflib.get_close_matches(
            _normalise_name(name)[:100], ids_by_key, 1, _MIN_SIMILARITY
        )
        return ids_by_key[matches[0]] if matches else None


def _normalise_name(text: str) -> str:
    """Normalise a column name, treating hyphens and R's dots as word separators."""
    return normalise_label(re.sub(r"(?<=[^\W\d])[-.](?=\w)", "_", text.strip().strip('"')))
