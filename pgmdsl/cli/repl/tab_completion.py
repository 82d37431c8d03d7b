"""Tab completion of commands, keywords, variables, states, settings and paths."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from pgmdsl.api.public_sampler import EXPLAIN_VIEWS
from pgmdsl.cli.plot_command import KINDS
from pgmdsl.cli.repl.entry_splitting import get_first_word, parse_names
from pgmdsl.cli.repl.repl_commands import COMMANDS, SETTINGS
from pgmdsl.cli.repl.repl_session import Session
from pgmdsl.distributions.base.distribution_registry import DISTRIBUTIONS
from pgmdsl.frontend.parsing.syntax_errors import KEYWORDS
from pgmdsl.frontend.parsing.token_scanning import QUOTED
from pgmdsl.inference.method_registry import get_method_names
from pgmdsl.io.pgm.factor_writer import quote_if_needed

_MAX_COMPLETIONS = 500
_LEADING_KEYWORDS = sorted({*KEYWORDS, *COMMANDS} - {"P", "?", "save!"})
_PATH = re.compile(r"\s*(?:(?:load|save!?)\s+(?:.*=)?|data\b.*=\s*|(?:sample|plot)\b.*\s>\s*)(.*)")
_PARTIAL_WORD = re.compile(rf'((?:{QUOTED}|[^"])*?)({QUOTED[:-1]}|(?:(?<![\w)\]])-)?[\w.]*)')
_ASSIGNMENT = re.compile(rf"({QUOTED}|[\w.]+)(?:\[[^\]]*\])?\s*[=!]?=\s*$")


class ReplCompleter(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        line = document.current_line_before_cursor
        if path := _PATH.fullmatch(line):
            yield from PathCompleter(expanduser=True).get_completions(Document(path[1]), event)
        elif match := _PARTIAL_WORD.fullmatch(line[-1000:]):
            context, partial_word = match.groups()
            prefix = partial_word.lstrip('"').casefold()
            candidates = dict.fromkeys(
                self._list_candidates(context, document.cursor_position_row > 0)
            )
            matches = (
                word for word in candidates if word.lstrip('"').casefold().startswith(prefix)
            )
            yield from (
                Completion(word, -len(partial_word)) for word in islice(matches, _MAX_COMPLETIONS)
            )

    def _list_candidates(self, context: str, is_continuation: bool) -> Iterable[str]:
        draft, keyword, words = self._session.draft, get_first_word(context), context.split()
        variables = draft.variables
        names = [
            quote_if_needed(name)
            for name in (*variables.ids_by_name, *draft.base.constants)
            if name
        ]
        if not words:
            return [*KEYWORDS, *names] if is_continuation else _LEADING_KEYWORDS
        if keyword in ("set", "unset"):
            if re.fullmatch(r"\s*set\s+method[\s=]+", context):
                return get_method_names()
            return SETTINGS if keyword == "unset" or not words[1:] else ()
        if keyword == "help":
            return _LEADING_KEYWORDS
        if (assignment := _ASSIGNMENT.search(context)) and (
            name := parse_names(assignment[1])[0]
        ) in variables:
            ids = variables.ids_by_name[name]
            kinds = variables.list_domain_ids(ids[ids >= 0])
            states = [quote_if_needed(state) for kind in kinds for state in variables.domains[kind]]
            return states + names * (keyword == "node")
        if context.rstrip().endswith(":"):
            return {"node": tuple(DISTRIBUTIONS), "var": ("real",)}.get(keyword, ("table",))
        first_arguments = {"plot": KINDS, "explain": EXPLAIN_VIEWS, "drop": ("line",)}.get(
            keyword, ()
        )
        return [*(() if words[1:] else first_arguments), *names]
