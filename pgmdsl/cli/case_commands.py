"""`pgm predict` and `pgm fit`, the commands that read a table of cases."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from pgmdsl.api import model_saving
from pgmdsl.cli import cli_options as opt
from pgmdsl.cli.command_support import (
    list_inputs,
    load_model,
    prepare_request,
    print_message,
    print_model_notes,
    require_model_output,
)
from pgmdsl.errors import NotConverged, call_best_effort, format_count
from pgmdsl.files import require_not_input
from pgmdsl.learning.fit_settings import FitSettings

Cases = Annotated[
    str,
    Argument(metavar="CASES", help="A .csv, .xlsx or .parquet file with a column per variable."),
]
Hide = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Exclude it from the evidence. Repeatable.")
]


@opt.add_run_options
def predict(
    path: opt.ModelPath,
    cases: Cases,
    targets: Annotated[
        list[str] | None,
        Argument(metavar="TARGET", help="Default: every variable that has no column."),
    ] = None,
    output: Annotated[
        str | None,
        opt.make_output_option("A .csv or .parquet file to write."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy it to the output. Repeatable.")
    ] = None,
    keep_all: Annotated[bool, Option("--keep-all", help="Copy every column.")] = False,
    hide: Hide = None,
    best: Annotated[bool, Option("--best", help="Add each target's most probable state.")] = False,
    log_likelihood: Annotated[
        bool, Option("--log-likelihood", help="Add ln P(the row's cells).")
    ] = False,
    samples: opt.Samples = None,
    **options: Any,
) -> None:
    """Compute the targets' posterior for each row, as CSV on standard output or into a file.

    Example: pgm predict sprinkler.pgm lawns.csv Rain --keep lawn
    """
    require_not_input(output, list_inputs(path, options))
    model, options = prepare_request(path, options)
    with print_model_notes():
        _, problem, _ = model._predict_cases(
            cases,
            targets or (),
            keep_all or keep or (),
            hide or (),
            best,
            log_likelihood,
            None,
            sys.stdout.buffer if output is None else output,
            options | {"samples": samples},
        )
    if problem:
        raise NotConverged(problem)


def fit(
    path: opt.ModelPath,
    cases: Cases,
    output: Annotated[
        str | None,
        opt.make_output_option("A model file to write.", ".pgm on standard output"),
    ] = None,
    prior: Annotated[
        float | None, Option(help="Pseudocount for every CPT entry; 0 is maximum likelihood.")
    ] = None,
    confidence: Annotated[
        float | None,
        Option(
            help="Equivalent sample size of each row of the model's current CPTs.",
            show_default="without --prior, one for each state",
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None, Option(metavar="NODE", help="Do not fit this node. Repeatable.")
    ] = None,
    hide: Hide = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="Column with each row's case count.")
    ] = None,
    tie: Annotated[
        bool, Option("--tie", help="Tie the parameters of nodes that one line gives the same CPD.")
    ] = False,
    iterations: Annotated[
        int | None,
        Option(help="Unaccelerated EM iterations to run.", show_default="until convergence"),
    ] = None,
    restarts: Annotated[
        int, Option(help="Random restarts, if the model is symmetric in its latent states.")
    ] = FitSettings.restarts,
    tol: Annotated[
        float, Option(help="Stop when an iteration gains less log-likelihood per row than this.")
    ] = FitSettings.tol,
    time: Annotated[float | None, Option(help="Time limit in seconds.")] = None,
    memory: opt.Memory = None,
    data: opt.Data = None,
    seed: opt.Seed = None,
    threads: opt.Threads = None,
) -> None:
    """Fit a network's CPTs and linear Gaussians to the cases, by EM if values are missing.

    Example: pgm fit sprinkler.pgm lawns.csv --hide lawn -o fitted.pgm
    """
    if output is not None:
        require_model_output(path, output, data)
        require_not_input(output, [cases])
    model = load_model(path, data)
    settings = {"prior": prior, "confidence": confidence, "tie": tie, "tol": tol, "weight": weight}
    budget = {"iterations": iterations, "restarts": restarts, "time": time, "memory": memory}
    run_options = {"seed": seed, "threads": threads, "progress": True}
    with print_model_notes():
        fitted_model = call_best_effort(
            model.fit,
            cases,
            fixed=fixed or (),
            hide=hide or (),
            **settings,
            **budget,
            **run_options,
        )
        if output is None:
            sys.stdout.buffer.write(
                model_saving.serialise_model(fitted_model._definition, "fitted.pgm")
            )
        else:
            fitted_model.save(output)
    report = fitted_model.report
    assert report
    parts = [
        f"fitted {format_count(len(report.nodes), 'node')} to {format_count(report.rows, 'row')}"
    ]
    parts += [f"{format_count(report.iterations, 'iteration')} of EM"] * bool(report.iterations)
    if report.log_likelihood is not None:
        parts.append(f"log-likelihood {report.log_likelihood:.8g}")
    print_message(", ".join(parts))
    if not report.converged and iterations is None:
        raise NotConverged("EM stopped before reaching --tol; the model written is the best so far")
