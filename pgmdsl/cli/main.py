"""The `pgm` commands, the entry point and the exit statuses."""

import atexit
import gc
import json as jsonlib
import sys
from importlib import metadata
from typing import Annotated, Any

import typer

from pgmdsl.api.markov_chain import chain
from pgmdsl.api.model_loading import load_version_1
from pgmdsl.cli import case_commands, plot_command
from pgmdsl.cli import cli_options as opt
from pgmdsl.cli.command_support import (
    EXPECTED_ERRORS,
    NOT_CONVERGED,
    group_queries,
    list_inputs,
    load_model,
    prepare_request,
    print_message,
    print_model_notes,
    report_error,
    require_model_output,
    warn_if_low_ess,
)
from pgmdsl.errors import call_best_effort, format_count, sanitize_text
from pgmdsl.files import guard_stdout, require_not_input, validate_output_path
from pgmdsl.results.csv_writer import write_csv
from pgmdsl.results.posterior_draws import Draws
from pgmdsl.results.query_answer import Answer
from pgmdsl.results.result_export import DRAWS_SUFFIXES

_GC_THRESHOLD = 200_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"pgm {metadata.version('pgmdsl')}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Query and sample probabilistic graphical models.

    Exit status: 0 for an answer, 2 for bad input, 3 if the run did not converge.

    Example: pgm query sprinkler.pgm
    """


@app.command()
def check(path: opt.ModelPath, data: opt.Data = None) -> None:
    """Report every error in a model.

    Example: pgm check sprinkler.pgm
    """
    model = load_model(path, data)
    model.check()
    variable_count = len(model._definition.variables)
    print(sanitize_text(f"{path}: no errors, {format_count(variable_count, 'variable')}"))


@app.command()
@opt.add_run_options
def query(
    path: opt.ModelPath,
    queries: opt.Queries = None,
    samples: opt.Samples = None,
    json: opt.Json = False,
    **options: Any,
) -> None:
    """Compute probabilities and moments: exactly if the treewidth allows, else by sampling.

    Example: pgm query sprinkler.pgm Rain -e Grass=dry
    """
    from pgmdsl.cli.terminal_rendering import print_answer

    model, options = prepare_request(path, options)
    answers = []
    for group in group_queries(model, queries):
        answers.append(call_best_effort(model.query, group, samples=samples, **options))
        if not json:
            print("\n" * (len(answers) > 1), end="")
            print_answer(answers[-1])
    if json:
        first_answer, *other_answers = (answer.to_dict() for answer in answers)
        converged = all(answer.converged for answer in answers)
        print(jsonlib.dumps(first_answer | {"converged": converged, "others": other_answers}))
    _check_convergence(*answers)


@app.command()
@opt.add_run_options
def sample(
    path: opt.ModelPath,
    variables: Annotated[
        list[str] | None, typer.Argument(metavar="VAR", help="Default: every variable.")
    ] = None,
    n: Annotated[
        float, typer.Option("-n", "--samples", metavar="N", help="Draw count, over all chains.")
    ] = 10,
    output: Annotated[
        str | None,
        opt.make_output_option("A .csv, .parquet or .npz file to write."),
    ] = None,
    **options: Any,
) -> None:
    """Generate unweighted draws given the evidence, as CSV on standard output or into a file.

    Example: pgm sample sprinkler.pgm -n 1000 --seed 1 -o draws.csv
    """
    require_not_input(output, list_inputs(path, options))
    model, options = prepare_request(path, options)
    if output is not None:
        validate_output_path(output, DRAWS_SUFFIXES)  # validate the file name before sampling
    draws = call_best_effort(model.sample, n, variables or (), **options)
    if output is not None:
        draws.save(output)
    else:
        write_csv([draws._to_column_batch()], sys.stdout.buffer)
        sys.stdout.flush()
    warn_if_low_ess(draws)
    _check_convergence(draws)


@app.command("map")
@opt.add_run_options
def find_map_state(
    path: opt.ModelPath,
    variables: Annotated[
        list[str] | None,
        typer.Argument(metavar="VAR", help="Default: every unobserved variable."),
    ] = None,
    json: opt.Json = False,
    **options: Any,
) -> None:
    """Find the most probable state (MPE; with VAR, marginal MAP) and its probability.

    Example: pgm map sprinkler.pgm -e Grass=dry
    """
    from pgmdsl.cli.terminal_rendering import print_mode

    model, options = prepare_request(path, options)
    mode = model.map(variables or (), **options)
    if json:
        print(jsonlib.dumps(mode.to_dict()))
    else:
        print_mode(mode)


@app.command()
@opt.add_run_options
def explain(
    path: opt.ModelPath,
    queries: opt.Queries = None,
    show: Annotated[
        str,
        typer.Option(
            metavar="plan|mrf|bn|kernel",
            help="The plan with its reasons; as .pgm, the conditioned MRF or the posterior's "
            "Bayes net; or the Numba source.",
        ),
    ] = "plan",
    **options: Any,
) -> None:
    """Show how a query would be answered.

    Example: pgm explain sprinkler.pgm Rain --method gibbs
    """
    model, options = prepare_request(path, options)
    if show in ("mrf", "bn"):  # a model file, so UTF-8 regardless of the terminal's encoding
        sys.stdout.buffer.write(model.explain(queries or (), show=show, **options).encode())
        return
    texts = [model.explain(group, show=show, **options) for group in group_queries(model, queries)]
    print("\n".join(dict.fromkeys(texts)), end="")


app.command()(case_commands.predict)
app.command()(case_commands.fit)


@app.command()
def convert(
    path: opt.ModelPath,
    output: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="A .pgm, .bif, .xml, .net, .xdsl, .uai or .json file to write."
        ),
    ],
    data: opt.Data = None,
) -> None:
    """Write a model in another format.

    Example: pgm convert mrf.pgm mrf.uai
    """
    require_model_output(path, output, data)
    model = load_model(path, data)
    with print_model_notes():
        model.save(output)


@app.command()
def upgrade(
    path: Annotated[
        str, typer.Argument(metavar="OLD", help="A .pgm file for pgmdsl 0.7 or earlier.")
    ],
    output: Annotated[str, typer.Argument(metavar="NEW", help="The .pgm file to write.")],
    data: opt.Data = None,
) -> None:
    """Rewrite a model for pgmdsl 0.7 or earlier, naming the states that were implicitly true.

    Example: pgm upgrade fever.pgm upgraded.pgm
    """
    require_model_output(path, output, data)
    with print_model_notes():
        load_version_1(path, opt.parse_data_arguments(data)).save(output)


@app.command("chain")
def analyse_chain(
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE",
            help="A .csv, .xlsx, .npy or .npz file, a model with a node X[t] | X[t-1], "
            "or a transition matrix in brackets.",
        ),
    ],
    start: Annotated[
        str | None, typer.Option(metavar="STATE", help="A state, or a distribution in brackets.")
    ] = None,
    states: opt.StateLabels = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Steps to show.", show_default="10")
    ] = None,
    paths: Annotated[int, typer.Option(metavar="N", help="Paths to simulate.")] = 0,
    data: opt.Data = None,
    seed: opt.Seed = None,
    threads: opt.Threads = None,
    json: opt.Json = False,
) -> None:
    """Analyse a Markov chain: per-step and stationary distributions, and sample paths.

    Example: pgm chain walk.pgm --steps 5
    """
    from pgmdsl.cli import markov_summary

    with print_model_notes():
        markov_chain = chain(table, start, states=states, data=opt.parse_data_arguments(data))
    summary = markov_summary.summarise_chain(markov_chain, steps, paths, seed=seed, threads=threads)
    print(jsonlib.dumps(summary) if json else "\n".join(markov_summary.format_summary(summary)))


app.command()(plot_command.plot)


@app.command()
@opt.add_run_options
def repl(
    path: Annotated[str | None, typer.Argument(metavar="MODEL", help="A model to load.")] = None,
    samples: opt.Samples = None,
    **options: Any,
) -> None:
    """Build and query a model interactively. Piped input runs as a script.

    Example: pgm repl sprinkler.pgm
    """
    from pgmdsl.cli.repl.repl_loop import run_repl

    raise typer.Exit(run_repl(path, options | {"samples": samples}))


def _check_convergence(*results: Answer | Draws) -> None:
    sys.stdout.flush()
    problems = [result.problem for result in results if not result.converged]
    for problem in problems:
        print_message(f"not converged: {problem}")
    if problems:
        raise typer.Exit(NOT_CONVERGED)


def main() -> None:
    # Importing Numba allocates many objects and no garbage, and no collection is needed at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        with guard_stdout():
            app(prog_name="pgm")
    except EXPECTED_ERRORS as error:
        sys.exit(report_error(error))
