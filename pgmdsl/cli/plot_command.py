"""The `pgm plot` command."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pgmdsl.api import markov_chain, model_plotting
from pgmdsl.cli import cli_options as opt
from pgmdsl.cli.command_support import (
    prepare_request,
    print_message,
    print_model_notes,
)
from pgmdsl.errors import NotConverged, OptionError
from pgmdsl.files import validate_output_path
from pgmdsl.results.draw_plotting import require_kind
from pgmdsl.results.plots.picture import PICTURE_SUFFIXES

KINDS = (*model_plotting.MODEL_PLOT_KINDS, *markov_chain.CHAIN_PLOT_KINDS)


@opt.add_run_options
def plot(
    path: Annotated[
        str, Argument(metavar="MODEL", help="A model, or the TABLE argument of pgm chain.")
    ],
    variables: Annotated[
        list[str] | None, Argument(metavar="VAR", help="Default: all that KIND can plot.")
    ] = None,
    kind: Annotated[
        str, Option("--kind", "-k", metavar="KIND", help=f"One of {', '.join(KINDS)}.")
    ] = "network",
    output: Annotated[
        str | None,
        opt.make_output_option("A .svg, .png or .pdf file to write.", "MODEL-KIND.svg"),
    ] = None,
    shape: Annotated[str | None, Option(metavar="ROWSxCOLUMNS", help="Image shape.")] = None,
    states: opt.StateLabels = None,
    steps: Annotated[int, Option(metavar="N", help="Steps of a Markov chain to show.")] = 20,
    samples: opt.Samples = None,
    **options: Any,
) -> None:
    """Plot a model's graph and posteriors, its draws, or a Markov chain.

    Example: pgm plot sprinkler.pgm --kind trace -o trace.svg
    """
    require_kind(kind, KINDS)
    validate_output_path(output := output or make_default_filename(path, kind), PICTURE_SUFFIXES)
    if kind in markov_chain.CHAIN_PLOT_KINDS:
        if options["evidence"] or options["evidence_file"] or options["do"]:
            raise OptionError(f"--kind {kind} takes no evidence; use --start")
        start, data = (options["start"] or [None])[-1], opt.parse_data_arguments(options["data"])
        with print_model_notes():
            chain = markov_chain.chain(path, start, states=states, data=data)
        picture, problem = chain.plot(kind, steps), None
    else:
        model, options = prepare_request(path, options)
        call = model._resolve_call(options | {"samples": samples})
        picture, problem = model_plotting.plot_model(
            call, variables or (), kind, parse_shape(shape)
        )
    with print_model_notes():
        picture.save(output)
    print_message(f"wrote {output}")
    if problem:
        raise NotConverged(problem)


def make_default_filename(path: str | None, kind: str) -> str:
    """Return MODEL-KIND.svg, relative to the working directory."""
    is_file_path = path and not path.lstrip().startswith("[")
    return f"{Path(str(path).removesuffix('.gz')).stem if is_file_path else 'model'}-{kind}.svg"


def parse_shape(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[x,]\s*(\d{1,9})\s*", text)):
        raise OptionError(f"expected a shape ROWSxCOLUMNS, as in 28x28, not {text}")
    return int(match[1]), int(match[2])
