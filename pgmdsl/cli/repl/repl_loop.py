"""The REPL's main loop, for a terminal or a script."""

import io
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from typing import Any, cast

from pgmdsl.api.parameter_updates import read_data_arrays
from pgmdsl.cli import cli_options as opt
from pgmdsl.cli.command_support import (
    BAD_INPUT,
    EXPECTED_ERRORS,
    parse_start_states,
    print_message,
    report_error,
)
from pgmdsl.cli.repl import background_loading
from pgmdsl.cli.repl.entry_splitting import (
    SOURCE,
    extract_code,
    get_first_word,
    make_input_span,
    split_entries,
)
from pgmdsl.cli.repl.model_draft import Draft
from pgmdsl.cli.repl.repl_commands import COMMANDS, SETTINGS
from pgmdsl.cli.repl.repl_session import EntryBlock, Session, SessionState, relocate_errors
from pgmdsl.errors import Span, make_model_error, suggest_name
from pgmdsl.execution.inference_options import Options
from pgmdsl.files import detect_encoding, make_text_span, read_blocks
from pgmdsl.frontend.parsing.syntax_errors import KEYWORDS
from pgmdsl.inference.option_validation import apply_options
from pgmdsl.kernels import kernel_cache

_MAX_ATTEMPTS = 20  # per block; each attempt omits the entries that failed in the previous one


def run_repl(path: str | None, options: dict[str, Any]) -> int:
    """Run a session and return its exit status."""
    session, data = Session(sys.stdin.isatty()), options["data"] or []
    session.print_info(f"pgm {metadata.version('pgmdsl')}. Type help for help; Ctrl-D exits.")
    data_sources = opt.parse_data_arguments(data)
    session.input_paths += data_sources.values()
    if path:
        session.load_model("", path, data)
    draft = session.draft if path else Draft.make_empty(read_data_arrays(data_sources))
    if any(options[name] for name in ("evidence", "do", "evidence_file")):
        assignments = {
            name: opt.parse_assignments(draft.model, options[name]) for name in ("evidence", "do")
        }
        for evidence, interventions, _ in draft.model._resolve_call(
            assignments | {"evidence_file": options["evidence_file"]}
        ).overrides:
            draft = draft.assign_states(
                *({v: k for v, k in x.items() if k is not None} for x in (evidence, interventions))
            )
    overrides = {
        k: options[k] for k in (*SETTINGS, "executor") if options[k] not in (None, SETTINGS.get(k))
    }
    apply_options(Options(), overrides)
    if options["start"]:
        overrides["start"] = parse_start_states(draft.model, options)
    session.state, session.undo_stack = SessionState(draft, overrides, path, data), []
    with suppress(EOFError):
        _run_interactive(session) if session.is_interactive else _run_script(session)
    if session.is_interactive:
        if session.state.unsaved:
            session.print_info("the model was not saved; its lines are in the history")
        background_loading.exit_if_loading()
    return 0 if session.is_interactive else session.exit_status


def _run_interactive(session: Session) -> None:
    from pgmdsl.cli.repl.terminal_prompt import make_entry_reader

    kernel_cache.loader = background_loading.load_in_thread
    read_entry = make_entry_reader(session, background_loading.preload_kernels)
    line_number = 1
    while True:
        try:
            text = ""
            text = make_text_span(read_entry(), "").text
            _run_lines(session, text.split("\n"), line_number)
        except KeyboardInterrupt:
            if text:
                print_message(" interrupted")
        except EOFError:
            raise
        except Exception:  # an internal error must not end the session
            traceback.print_exc()
        if text:
            line_number += text.count("\n") + 1


def _run_script(session: Session) -> None:
    # A program at the other end of a pipe may wait for an answer before it writes more.
    stream = cast(io.BufferedReader, sys.stdin.buffer)
    if stream.seekable():
        start, encoding = stream.tell(), detect_encoding(read_blocks(stream))
        stream.seek(start)
    else:
        encoding = detect_encoding([stream.peek()])
    sys.stdin.reconfigure(encoding=encoding, newline=None)  # type: ignore[union-attr]
    try:
        _run_lines(session, sys.stdin, 1)
    except UnicodeDecodeError:
        message = f"the input is not {encoding.upper()} text"
        raise make_model_error(message, hint="save it with the encoding UTF-8") from None


def _run_lines(session: Session, lines: Iterable[str], line_number: int) -> None:
    """Run the entries in `lines`. Consecutive declarations are built together, so their order does
    not matter.
    """
    pending: list[str] = []
    for text in split_entries(lines):
        word, code = get_first_word(text), extract_code(text)
        is_declaration = (
            word in KEYWORDS and word != "query" and (code != word or word not in COMMANDS)
        )
        if is_declaration or not word:
            pending.append(text)
            continue
        _declare_block(session, EntryBlock(pending, line_number))
        line_number += sum(text.count("\n") for text in pending)
        try:
            _run_command(session, make_input_span(text, line_number))
        except EXPECTED_ERRORS as error:
            _report_entry_error(session, error, line_number)
        sys.stdout.flush()
        pending, line_number = [], line_number + text.count("\n")
    _declare_block(session, EntryBlock(pending, line_number))


def _declare_block(session: Session, block: EntryBlock) -> None:
    """Add the valid declarations in `block`, and report the invalid ones."""
    for _ in range(_MAX_ATTEMPTS):
        if not (line_numbers := block.line_numbers):
            return
        try:
            session.add_declarations(block)
            return
        except EXPECTED_ERRORS as error:
            spans = (p.span for p in getattr(error, "problems", ()) if p.span)
            error_lines = [
                x.line for x in spans if x.source == SOURCE and x.line >= block.first_line
            ]
            # the error has no location, so bisect the block
            if not error_lines and line_numbers[1:]:
                _declare_block(session, block.blank_entries(line_numbers[len(line_numbers) // 2 :]))
                _declare_block(session, block.blank_entries(line_numbers[: len(line_numbers) // 2]))
                return
            _report_entry_error(session, error, line_numbers[0])
            if (remaining_block := block.blank_entries(error_lines or line_numbers)) == block:
                break
            block = remaining_block
    if block.line_numbers:
        print_message(
            f"note: the other declarations from line {block.first_line} on were also skipped"
        )


def _run_command(session: Session, entry: Span) -> None:
    text = entry.text[entry.start : entry.end]
    word, code = get_first_word(text), extract_code(text)
    if word in COMMANDS:
        arguments = code if word == "P" else code[len(word) :].strip()
        with relocate_errors(entry, arguments):
            COMMANDS[word].action(session, arguments)
        return
    start = entry.start + text.index(word)
    hint = suggest_name(word, [*COMMANDS, *KEYWORDS]) or "help lists them"
    hint = f"to ask about it: query {code}" if word in session.draft.variables else hint
    raise make_model_error(
        f"{word} is not a command or declaration", entry.with_range(start, start + len(word)), hint
    )


def _report_entry_error(session: Session, error: Exception, line_number: int) -> None:
    if isinstance(error, BrokenPipeError):
        raise error
    sys.stdout.flush()
    if not (session.is_interactive or any(p.span for p in getattr(error, "problems", ()))):
        print(f"{SOURCE}:{line_number}: ", end="", file=sys.stderr)
    status = report_error(error)
    session.exit_status = BAD_INPUT if BAD_INPUT in (status, session.exit_status) else status
