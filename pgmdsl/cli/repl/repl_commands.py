"""The REPL's commands. A command's docstring is its help text."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pgmdsl.api import markov_chain, model_plotting
from pgmdsl.api.public_sampler import EXPLAIN_VIEWS
from pgmdsl.cli import cli_options as opt
from pgmdsl.cli.command_support import group_queries, print_model_notes, warn_if_low_ess
from pgmdsl.cli.plot_command import KINDS, make_default_filename, parse_shape
from pgmdsl.cli.repl import repl_display
from pgmdsl.cli.repl.declaration_editing import concerns_name
from pgmdsl.cli.repl.entry_splitting import parse_names, split_redirect
from pgmdsl.cli.repl.model_draft import Draft
from pgmdsl.cli.repl.repl_session import Session, describe_evidence
from pgmdsl.cli.terminal_rendering import print_answer, print_mode
from pgmdsl.errors import (
    ModelError,
    OptionError,
    Problem,
    call_best_effort,
    format_list,
    suggest_name,
)
from pgmdsl.execution.inference_options import DEFAULT_TIME_LIMIT, Options
from pgmdsl.files import require_not_input, validate_output_path
from pgmdsl.frontend.lowering.constant_declarations import bind_model_statements, walk_declarations
from pgmdsl.frontend.parsing.syntax_errors import STATEMENT_FORMS
from pgmdsl.inference.option_validation import apply_options
from pgmdsl.io.pgm import statement_writer
from pgmdsl.model.declarations import Const, Declaration, EvidenceStatement, Likelihood, Node, Var
from pgmdsl.model.expressions.syntax_tree import Name, get_base_name
from pgmdsl.results.plots.picture import PICTURE_SUFFIXES
from pgmdsl.results.result_export import DRAWS_SUFFIXES

SETTINGS = {"method": "auto", "tol": Options.tol, "time": f"{DEFAULT_TIME_LIMIT:g} if open-ended"}
SETTINGS |= dict.fromkeys(["memory", "samples", "chains", "warmup", "thin", "block"], "automatic")
SETTINGS |= {"seed": "none", "threads": "every core"}

Action = Callable[[Session, str], None]


class Command(NamedTuple):
    usage: str
    action: Action


COMMANDS: dict[str, Command] = {}


def register_command(usage: str, *aliases: str) -> Callable[[Action], Action]:
    def register_action(action: Action) -> Action:
        COMMANDS.update(dict.fromkeys([usage.split()[0], *aliases], Command(usage, action)))
        return action

    return register_action


@register_command("query A, B | E=1", "P")
def run_query(session: Session, text: str) -> None:
    """Answer a query, or P(A=1 | E=1). Default: the file's queries, else every marginal."""
    model = session.draft.model
    for i, group in enumerate(group_queries(model, [text] if text else None)):
        answer = call_best_effort(model.query, group, **session.options)
        print("\n" * (i > 0), end="")
        print_answer(answer)
        session.report_nonconvergence(answer.problem)


@register_command("map [VAR ...]")
def find_map_state(session: Session, text: str) -> None:
    """Find the most probable state (MPE; with VAR, marginal MAP)."""
    print_mode(session.draft.model.map(parse_names(text), **session.options | {"method": "exact"}))


@register_command("sample [N] [VAR ...] [> FILE]")
def draw_samples(session: Session, text: str) -> None:
    """Generate N draws (10 by default); print them, or save as .csv, .parquet or .npz."""
    (text, output), draw_count = split_redirect(text), 10.0
    if match := re.match(r"(\d{1,3}(,\d{3})+|[-+]?[\d_.]+(e\d+)?)(\s|$)", text):
        with suppress(ValueError):
            draw_count, text = float(match[1].replace(",", "")), text[match.end() :]
    if output is not None:
        validate_output_path(output := opt.parse_path(output), DRAWS_SUFFIXES)
        require_not_input(output, session.input_paths)
    draws = call_best_effort(
        session.draft.model.sample, draw_count, parse_names(text), **session.options
    )
    if output is None:
        repl_display.print_draws(draws)
    else:
        draws.save(output)
        session.print_info(f"wrote {len(draws):,} draws to {output}")
    warn_if_low_ess(draws)
    session.report_nonconvergence(draws.problem)


@register_command("explain [mrf|bn|kernel] [QUERY]")
def explain_query(session: Session, text: str) -> None:
    """Show the plan and its reasons, or the model in another form."""
    model, (show, _, query_text) = session.draft.model, text.partition(" ")
    if show not in EXPLAIN_VIEWS or (not query_text and show in model):
        show, query_text = "plan", text
    print(model.explain([query_text] * bool(query_text), show=show, **session.options), end="")


@register_command("plot [KIND] [VAR ...] [> FILE]")
def save_plot(session: Session, text: str) -> None:
    """Save a plot as .svg, .png or .pdf. For images, an argument such as 8x8 is the shape."""
    model, (text, output) = session.draft.model, split_redirect(text)
    names, kind = parse_names(text), "network"
    if names and names[0] in KINDS:
        kind, *names = names
    elif names and names[0] not in model and (hint := suggest_name(names[0], KINDS)):
        raise OptionError(f"there is no kind or variable {names[0]}; {hint}")
    shape = parse_shape(names.pop()) if names and re.fullmatch(r"\d+x\d+", names[-1]) else None
    output = (
        make_default_filename(session.state.path, kind)
        if output is None
        else opt.parse_path(output)
    )
    validate_output_path(output, PICTURE_SUFFIXES)
    with print_model_notes():
        if kind in markov_chain.CHAIN_PLOT_KINDS:
            picture, problem = markov_chain.chain(model).plot(kind), None
        else:
            picture, problem = model_plotting.plot_model(
                model._resolve_call(session.options), names, kind, shape
            )
        picture.save(output)
    session.print_info(f"wrote {output}")
    session.report_nonconvergence(problem)


@register_command("evidence A=yes, B=no", "do")
def list_evidence(session: Session, _: str) -> None:
    """Observe, or with do intervene, replacing the old state. No arguments: list both."""
    repl_display.print_lines(
        session.draft, lambda line: isinstance(line, EvidenceStatement), "no evidence"
    )


@register_command("retract [VAR ...]")
def retract_evidence(session: Session, text: str) -> None:
    """Remove evidence, interventions and likelihoods: on these variables, or on all."""
    draft, selector, names = session.draft, session.draft.model._selector, parse_names(text)
    ids = set(selector.resolve_names(names).tolist()) if names else set(range(len(draft.variables)))
    likelihood_ids = {
        id(line): set(evaluator.resolve_declared_ids(line.name).ravel().tolist())
        for line, evaluator in (
            bind_model_statements(draft.definition) if draft.base.likelihoods else ()
        )
        if isinstance(line, Likelihood)
    }
    if any(
        not ids.isdisjoint(covered_ids) and not covered_ids <= ids
        for covered_ids in likelihood_ids.values()
    ):
        raise OptionError("one likelihood line covers these and other variables; retract them all")
    new_draft = draft.retract_variables(ids).remove_lines(
        lambda line: not ids.isdisjoint(likelihood_ids.get(id(line), ()))
    )
    if names and new_draft.base is draft.base and ids.isdisjoint(draft.definition.fixed):
        raise OptionError(
            f"there is nothing to retract on {format_list(names)}; {describe_evidence(draft)}"
        )
    session.apply_change(f"retract {text}", draft=new_draft)
    session.print_evidence()


@register_command("list [NAME ...]")
def list_lines(session: Session, text: str) -> None:
    """Show the model's numbered lines, or those that concern these names."""
    names = parse_names(text)
    empty_message = f"no line is about {format_list(names)}" if names else "the model is empty"
    repl_display.print_lines(
        session.draft,
        lambda line: not names or any(concerns_name(line, x) for x in names),
        empty_message,
    )


@register_command("drop NAME ... | drop line N")
def drop_lines(session: Session, text: str) -> None:
    """Remove variables, constants or named factors; or a line, by its number in list."""
    draft, names = session.draft, parse_names(text)
    if match := re.fullmatch(r"line\s+(\d{1,9})", text):
        lines = list(statement_writer.merge_state_declarations(draft.definition))
        if not 1 <= int(match[1]) <= len(lines):
            raise OptionError(
                f"there is no line {match[1]}; list shows the {len(lines):,} there are"
            )
        line = lines[int(match[1]) - 1]
        names, line_ids = [], set(map(id, walk_declarations([line])))
        if isinstance(line, Var) or (isinstance(line, Node) and isinstance(line.name, Name)):
            names = [get_base_name(line.name).text]
    elif not names:
        raise OptionError("drop needs a name, or a line number as in drop line 3")
    else:
        line_ids = set()
    for name in names:
        if not any(concerns_name(line, name) for line in _iter_droppable_lines(draft)):
            hint = suggest_name(name, draft.variables.ids_by_name) or "list shows the lines"
            raise OptionError(f"nothing is declared as {name}; {hint}")
    try:
        new_draft = draft.remove_lines(
            lambda x: id(x) in line_ids or any(concerns_name(x, name) for name in names)
        )
    except ModelError as error:
        note = Problem(f"other lines depend on {text}, so it was not dropped", severity="note")
        raise ModelError(*error.problems[:3], note) from None
    session.apply_change(f"drop {text}", draft=new_draft)


def _iter_droppable_lines(draft: Draft) -> Iterator[Declaration]:
    """Yield all lines except a loop's constants, which are dropped only with the loop."""
    yield from draft.lines
    yield from (line for line in walk_declarations(draft.lines) if not isinstance(line, Const))


@register_command("undo")
def undo_change(session: Session, text: str) -> None:
    """Revert the last change to the model, its evidence or the settings."""
    _require_no_arguments("undo", text)
    entry, _, _ = session.undo_entry().strip().partition("\n")
    session.print_info(f"undid: {entry[:70]}")


@register_command("load FILE [NAME=FILE ...]")
def load_file(session: Session, text: str) -> None:
    """Replace the model with the one in FILE, binding its data to files."""
    arguments = [text]
    if not Path(opt.parse_path(text)).is_file():
        with suppress(ValueError):
            arguments = shlex.split(text, posix=os.name == "posix")
    if not text:
        raise OptionError("load needs a FILE")
    data = [argument for argument in arguments[1:] if argument != "--data"]
    session.load_model(f"load {text}", opt.parse_path(arguments[0]), data)


@register_command("reload")
def reload_file(session: Session, text: str) -> None:
    """Load the file again. Typed evidence is retained; typed declarations are discarded."""
    _require_no_arguments("reload", text)
    if session.state.path is None:
        raise OptionError("no file has been loaded")
    session.load_model("reload", session.state.path, session.state.data_files, is_reload=True)


@register_command("save [FILE]")
def save_model(session: Session, text: str) -> None:
    """Write the model and its evidence. save! overwrites even if content would be lost."""
    _write_model(session, text, force=False)


def _write_model(session: Session, text: str, force: bool = True) -> None:
    if not (path := opt.parse_path(text) or session.state.saved or session.state.path):
        raise OptionError("save needs a FILE, as in save model.pgm")
    with print_model_notes():
        session.save_model(path, force)


COMMANDS["save!"] = COMMANDS["save"]._replace(action=_write_model)


@register_command("set [NAME VALUE]")
def set_option(session: Session, text: str) -> None:
    """Change a setting, as in set method gibbs. No arguments: list the settings."""
    if not text:
        values = {name: f"({default})" for name, default in SETTINGS.items()}
        repl_display.print_pairs((values | dict(session.state.options)).items())
        return
    name, *rest = re.split(r"\s*=\s*|\s+", text.removeprefix("--"), maxsplit=1)
    _require_setting(name)
    if not rest:
        raise OptionError(f"set {name} needs a value; unset {name} restores the default")
    value: Any = rest[0]
    for number_type in (float, int):
        with suppress(ValueError):
            value = number_type(rest[0])
    apply_options(Options(), {name: value})
    session.apply_change(f"set {text}", options={**session.state.options, name: value})


@register_command("unset [NAME ...]")
def unset_options(session: Session, text: str) -> None:
    """Restore the default of these settings, or of all."""
    names = parse_names(text) or list(session.state.options)
    for name in (x for x in names if x not in session.state.options):
        _require_setting(name)
    remaining_options = {name: x for name, x in session.state.options.items() if name not in names}
    session.apply_change(f"unset {text}", options=remaining_options)


def _require_setting(name: str) -> None:
    if name not in SETTINGS:
        hint = suggest_name(name, SETTINGS) or f"they are {format_list(SETTINGS)}"
        raise OptionError(f"there is no setting {name}; {hint}")


@register_command("reset")
def reset_model(session: Session, text: str) -> None:
    """Start an empty model."""
    _require_no_arguments("reset", text)
    session.apply_change(
        "reset",
        draft=Draft.make_empty({}),
        options=session.state.model_independent_options,
        path=None,
        saved=None,
        unsaved=False,
    )


@register_command("help [WORD]", "?")
def print_help(session: Session, text: str) -> None:
    """Show this list, or the syntax of one command or declaration."""
    help_by_usage = {usage: action.__doc__ for usage, action in COMMANDS.values() if action.__doc__}
    if text in COMMANDS:
        repl_display.print_pairs([(usage := COMMANDS[text].usage, help_by_usage[usage])])
        if text == "plot":
            print(f"KIND is one of {format_list(KINDS)}")
    elif text in STATEMENT_FORMS:
        print(STATEMENT_FORMS[text])
    elif text:
        hint = suggest_name(text, [*COMMANDS, *STATEMENT_FORMS]) or "help alone lists everything"
        raise OptionError(f"there is no help on {text}; {hint}")
    else:
        print("Declare as in a file. To redefine something, declare it again.")
        usages = (usage for word, usage in STATEMENT_FORMS.items() if word not in COMMANDS)
        print("".join(f"  {usage}\n" for usage in (*usages, "data W = weights.npy")))
        repl_display.print_pairs(help_by_usage.items())


@register_command("quit", "exit")
def quit_session(session: Session, text: str) -> None:
    """Exit, as Ctrl-D does."""
    raise EOFError


def _require_no_arguments(command_name: str, text: str) -> None:
    if text:
        raise OptionError(f"{command_name} takes no arguments")
