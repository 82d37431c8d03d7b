"""Reading entries from a terminal."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style
from pygments.lexer import inherit
from pygments.token import Keyword

from pgmdsl.cli.repl.entry_splitting import is_unfinished
from pgmdsl.cli.repl.repl_commands import COMMANDS
from pgmdsl.cli.repl.repl_session import Session
from pgmdsl.cli.repl.tab_completion import ReplCompleter
from pgmdsl.frontend.parsing.pygments_lexer import PgmLexer

# The terminal's ANSI palette, which suits both light and dark backgrounds.
_STYLE = {
    "prompt": "bold",
    "pygments.keyword": "ansiblue bold",
    "pygments.keyword.type": "ansicyan nobold",
    "pygments.operator.word": "ansimagenta",
    "pygments.name.function": "ansigreen",
    "pygments.literal.string": "ansiyellow",
    "pygments.literal.number": "ansicyan",
    "pygments.comment": "ansibrightblack",
}


class _Lexer(PgmLexer):
    tokens: ClassVar = {
        "root": [(rf"\A(?:{'|'.join(filter(str.isalpha, COMMANDS))})\b", Keyword), inherit]
    }


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):  # a failed history write must not discard the entry
            super().store_string(string)


def _open_history() -> History:
    """Open the history file. It is created with mode 0o600, since evidence may be private."""
    default_path = Path(platformdirs.user_state_dir("pgmdsl", False)) / "history"
    path = Path(os.environ.get("PGMDSL_HISTORY") or default_path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError:
        return InMemoryHistory()
    return _History(path)


def _handle_enter(event: KeyPressEvent) -> None:
    """Submit the entry, or continue an unfinished one. An empty line forces submission, which shows
    the syntax error.
    """
    buffer = event.current_buffer
    if buffer.text.rpartition("\n")[2].strip() and is_unfinished(buffer.text):
        buffer.cursor_position = len(buffer.text)
        buffer.insert_text("\n")
    else:
        buffer.validate_and_handle()


def make_entry_reader(session: Session, on_typing: Callable[[], None]) -> Callable[[], str]:
    key_bindings = KeyBindings()
    key_bindings.add("enter", filter=has_focus(DEFAULT_BUFFER))(_handle_enter)
    prompt: PromptSession[str] = PromptSession(
        "pgm> ",
        multiline=True,
        prompt_continuation=lambda width, _, is_soft_wrap: " " * width if is_soft_wrap else "...  ",
        key_bindings=key_bindings,
        lexer=PygmentsLexer(_Lexer),
        style=Style.from_dict(_STYLE),
        include_default_pygments_style=False,
        completer=ReplCompleter(session),
        complete_while_typing=False,
        history=_open_history(),
        color_depth=ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else None,
    )
    # A terminal that does not report its cursor would otherwise delay each answer by a second.
    prompt.output.enable_cpr = False  # type: ignore[attr-defined]
    prompt.default_buffer.on_text_changed += lambda _: on_typing()
    return prompt.prompt
