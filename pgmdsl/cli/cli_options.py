"""The arguments and options that commands share, and their parsers."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from pgmdsl.api.public_model import Model
from pgmdsl.errors import OptionError
from pgmdsl.execution.inference_options import Options
from pgmdsl.frontend.parsing.variable_selector import read_constant
from pgmdsl.inference.method_registry import get_method_names
from pgmdsl.model.variables import DECIMAL

_BUDGET_PANEL = "Sample budget and MCMC"

ModelPath = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A .pgm, .bif, .xml, .net, .xdsl, .uai or .json file, gzipped or not."
    ),
]
Queries = Annotated[
    list[str] | None,
    Argument(
        metavar="QUERY",
        help='D, "A, B | E=1" or "P(D=0 | E=1)". '
        "Default: the file's queries, else every unobserved variable.",
    ),
]
Evidence = Annotated[
    list[str] | None,
    Option("--evidence", "-e", metavar="NAME=STATE", help="Observe a variable. Repeatable."),
]
EvidenceFile = Annotated[
    str | None, Option(metavar="FILE", help="A JSON object of names and states, or a UAI .evid.")
]
Do = Annotated[
    list[str] | None, Option(metavar="NAME=STATE", help="Intervene on a node. Repeatable.")
]
Data = Annotated[
    list[str] | None,
    Option(metavar="NAME=FILE", help="A .csv, .xlsx, .npy or .npz file, or a number. Repeatable."),
]
Method = Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(get_method_names())}.")]
Tol = Annotated[
    float, Option(help="Sample until every 95% interval is within ± this; for a mean, in sd.")
]
Time = Annotated[
    float | None, Option(help="Time limit in seconds.", show_default="60 if open-ended")
]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="Memory limit for elimination, as in 16MB. Use is exponential in the treewidth.",
        show_default="based on free memory",
    ),
]
Samples = Annotated[  # a float, so that 1e6 is accepted
    float | None,
    Option(metavar="N", help="Draw count, over all chains.", rich_help_panel=_BUDGET_PANEL),
]
Chains = Annotated[int | None, Option(help="MCMC chain count.", rich_help_panel=_BUDGET_PANEL)]
Warmup = Annotated[
    int | None, Option(help="Warm-up (burn-in) sweeps per chain.", rich_help_panel=_BUDGET_PANEL)
]
Thin = Annotated[
    int | None, Option(help="Thinning interval, in sweeps.", rich_help_panel=_BUDGET_PANEL)
]
Block = Annotated[
    int | None,
    Option(
        help="Maximum variables per Gibbs block; 1 is single-site Gibbs.",
        rich_help_panel=_BUDGET_PANEL,
    ),
]
Seed = Annotated[int | None, Option(help="Random seed. Results do not depend on the thread count.")]
Threads = Annotated[int | None, Option(help="Thread count.", show_default="every core")]
Executor = Annotated[
    str | None,
    Option(
        "--executor",
        "--scheduler",
        metavar="ADDRESS",
        help="Sample on the workers of this Dask scheduler, as in tcp://host:8786.",
    ),
]
Start = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=STATE", help="Initial MCMC state. Repeatable.", rich_help_panel=_BUDGET_PANEL
    ),
]
StateLabels = Annotated[
    str | None,
    Option(
        metavar="LABELS",
        help="State labels of a Markov chain, as in -3..3 or sun,rain.",
        show_default="the table's, or 0, 1, ...",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def make_output_option(help_text: str, default: str | bool = False) -> Any:
    return Option("-o", "--output", metavar="FILE", help=help_text, show_default=default)


def _declare_run_options(
    *,
    data: Data = None,
    evidence: Evidence = None,
    evidence_file: EvidenceFile = None,
    do: Do = None,
    method: Method = "auto",
    tol: Tol = Options.tol,
    time: Time = None,
    memory: Memory = None,
    chains: Chains = None,
    warmup: Warmup = None,
    thin: Thin = None,
    block: Block = None,
    start: Start = None,
    seed: Seed = None,
    threads: Threads = None,
    executor: Executor = None,
) -> None:
    """Declare, in this signature, the options of every command that runs a model."""


def add_run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace `**options` in the signature that Typer reads with the shared run options."""
    *parameters, _ = inspect.signature(command).parameters.values()
    shared_parameters = inspect.signature(_declare_run_options).parameters.values()
    command.__signature__ = inspect.Signature([*parameters, *shared_parameters])  # type: ignore[attr-defined]
    command.__annotations__ |= _declare_run_options.__annotations__
    return command


def parse_assignments(model: Model, arguments: list[str] | None) -> dict[str, str]:
    """Parse NAME=STATE arguments. Either side may contain `=`, and neither needs quotes."""
    states: dict[str, str] = {}
    for argument in arguments or ():
        splits = [(argument[:i], argument[i + 1 :]) for i, c in enumerate(argument) if c == "="]
        if not splits:
            raise OptionError(f"expected NAME=STATE, not {argument}")
        splits += [(strip_quotes(name), strip_quotes(state)) for name, state in splits]
        name_matches = [(name, state) for name, state in splits if name in model]
        exact_matches = [
            (name, state) for name, state in name_matches if state in model.states(name)
        ]
        name, state = (
            exact_matches[0] if exact_matches else map(strip_quotes, (name_matches or splits)[0])
        )
        if not exact_matches and "," in state and "=" in state:
            raise OptionError(
                f"expected one NAME=STATE, not {argument}; repeat the option for each"
            )
        if states.setdefault(name, state) != state:
            raise OptionError(f"{name} is given as both {states[name]} and {state}")
    return states


def parse_data_arguments(arguments: Sequence[str] | None) -> dict[str, Any]:
    """Parse NAME=FILE arguments. FILE may also be a number or a list in brackets."""
    files: dict[str, str] = {}
    for argument in arguments or ():
        name, _, path = argument.partition("=")
        if not (name and path):
            raise OptionError(f"expected --data NAME=FILE, not {argument}")
        if files.setdefault(strip_quotes(name), path) != path:
            raise OptionError(f"{name} is given as both {files[strip_quotes(name)]} and {path}")
    literal_names = (
        name for name, text in files.items() if text[0] == "[" or DECIMAL.fullmatch(text)
    )
    return files | {name: read_constant(files[name]) for name in literal_names}


def parse_path(text: str) -> str:
    """Strip quotes and expand `~`, as a shell would."""
    return os.path.expanduser(strip_quotes(text))  # noqa: PTH111


def strip_quotes(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
