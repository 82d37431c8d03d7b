"""Aliases for names that are invalid in a file format.

Comments in the file map each alias to its original name, so that reading the file restores it.
"""

import re
import unicodedata
from collections.abc import Callable
from itertools import chain
from urllib.parse import quote, unquote

from pgmdsl.errors import Report, format_list, sanitize_text
from pgmdsl.model.variables import Variables

NameValidator = Callable[[str], object]

_ALIAS_MARKER = "pgmdsl alias "
_ALIAS = re.compile(rf"{_ALIAS_MARKER}(\w+) ([\w%.~]+)")
_SIGN_WORDS = {"<=": "le_", ">=": "ge_", "<": "lt_", ">": "gt_", "+": "_plus", "-": "minus_"}
_SIGN = re.compile(r"[<>]=?|\+|(?<![\w.])-(?=[0-9.])")


def parse_aliases(text: str) -> dict[str, str]:
    """Map each alias that `text` declares to its original name."""
    return {alias: unquote(name) for alias, name in _ALIAS.findall(text)}


def sanitize_annotation(text: str) -> str:
    """Remove control characters from `text`, and break up any alias marker in it."""
    return "\n".join(map(sanitize_text, text.splitlines())).replace(
        _ALIAS_MARKER, _ALIAS_MARKER.replace(" ", "  ")
    )


class Aliases:
    """The names to write: `names[v]` and `states[v]` for variable `v`, aliased where needed."""

    def __init__(
        self,
        variables: Variables,
        format_name: str,
        is_valid_name: NameValidator,
        is_valid_state: NameValidator,
        report: Report,
    ) -> None:
        names, self._validators = list(variables.names), (is_valid_name, is_valid_state)
        self._used_names, self._aliases = {*names, *chain(*variables.domains)}, dict[str, str]()
        self.names = [self._resolve_name(name, is_valid_name) for name in names]
        domains = [
            [self._resolve_name(s, is_valid_state) for s in states] for states in variables.domains
        ]
        self.states = [domains[domain_id] for domain_id in variables.domain_ids.tolist()]
        if self._aliases:
            renames = format_list(f"{name} as {alias}" for name, alias in self._aliases.items())
            report.add_note(
                f"some names are invalid in {format_name}, so other tools will see {renames}"
            )

    def format_comments(self, template: str) -> list[str]:
        """Return one comment per alias. `template` has {} for the comment's text."""
        pairs = self._aliases.items()
        # Two hyphens would end a comment in XML.
        return [
            template.format(f"{_ALIAS_MARKER}{alias} {quote(name, '').replace('-', '%2D')}")
            for name, alias in pairs
        ]

    def _resolve_name(self, text: str, is_valid: NameValidator) -> str:
        if is_valid(text) and _ALIAS_MARKER not in text:
            return text
        if text not in self._aliases:
            unsigned = _SIGN.sub(lambda sign: _SIGN_WORDS[sign[0]], text.replace("ß", "ss"))
            ascii_text = unicodedata.normalize("NFKD", unsigned).encode("ascii", "ignore").decode()
            stem = "_".join(re.findall(r"[A-Za-z0-9]+", ascii_text))
            alias = stem = stem if stem[:1].isalpha() else f"x{stem}"
            while alias in self._used_names or not all(
                validator(alias) for validator in self._validators
            ):
                alias = f"{stem}_{len(self._used_names)}" if alias == stem else f"{alias}_"
            self._used_names.add(alias)
            self._aliases[text] = alias
        return self._aliases[text]
