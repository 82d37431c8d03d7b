"""The `InferenceMethod` protocol, the registry of methods, and the choice among them."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, NamedTuple

from pgmdsl.backends.backend import KernelSet
from pgmdsl.errors import OptionError, format_list
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.solver import Solver
from pgmdsl.inference.table_request import TableRequest

if TYPE_CHECKING:  # it imports SciPy
    from pgmdsl.inference.density_request import DensityRequest

type Request = TableRequest | DensityRequest

REQUESTED_REASON = "the method option selects it"
_METHOD_PACKAGES = ("pgmdsl.inference.methods", "pgmdsl.inference.mcmc.transitions")


class Candidate(NamedTuple):
    """A method applies. Only the solver of the method that is selected gets built."""

    build_solver: Callable[[], Solver]
    reason: str = ""
    cost: float = 0  # predicted seconds; 0 selects the method without assessing later ones
    objection: str = ""  # the text to show if a later method costs less


class Unsupported(NamedTuple):
    """A method does not apply."""

    objection: str
    error: str = ""  # the message if the `method` option names this method
    is_notable: bool = False  # whether the reason of the selected method repeats `objection`


type Assessment = Candidate | Unsupported


class InferenceMethod:
    """A method overrides `assess_tables`, `assess_density` or both."""

    name: str
    summary: str
    rank: float = math.inf  # `auto` assesses the lowest first, and never assesses an infinite one
    kernels = KernelSet(0)  # what `compile` loads for it
    splits_components = False  # whether it gets one `TableRequest` for each large component

    def assess_tables(self, request: TableRequest) -> Assessment:
        return Unsupported("no continuous variable is free")

    def assess_density(self, request: DensityRequest) -> Assessment:
        return Unsupported("the model has continuous variables, or the query has a condition")

    def check_graph(self, request: TableRequest) -> None:
        """Raise if this method was requested and the graph is too large to split at all."""

    @property
    def uses_chains(self) -> bool:
        return bool(self.kernels & KernelSet.CHAINS)


class Selection(NamedTuple):
    solver: Solver
    reason: str
    objections: Mapping[str, str]  # by the name of each method that was passed over


_methods: dict[str, InferenceMethod] = {}


def register_method[Method: type[InferenceMethod]](method_class: Method) -> Method:
    _methods[method_class.name] = method_class()
    return method_class


@cache
def _import_method_modules() -> None:
    for package in map(import_module, _METHOD_PACKAGES):
        for module in iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)


def get_methods() -> dict[str, InferenceMethod]:
    """Return the methods by name, from the most exact to the least."""
    _import_method_modules()
    return dict(sorted(_methods.items(), key=lambda item: (item[1].rank, item[0])))


def get_method_names() -> list[str]:
    """Return the values of the `method` option."""
    return ["auto", *get_methods()]


def list_eligible_methods(options: Options) -> list[InferenceMethod]:
    methods = get_methods()
    if options.method != "auto":
        return [methods[options.method]]
    return [
        method
        for method in methods.values()
        if method.rank < math.inf and (method.uses_chains or not options.mcmc_option_names)
    ]


def select_method(request: Request) -> Selection:
    """Build the solver of the cheapest eligible method. The earlier method wins a tie."""
    options, best_name, best = request.context.options, "", None
    objections, notable_names = dict[str, str](), list[str]()
    for method in list_eligible_methods(options):
        if isinstance(request, TableRequest):
            assessment = method.assess_tables(request)
        else:
            assessment = method.assess_density(request)
        objections[method.name] = assessment.objection
        if isinstance(assessment, Candidate):
            request.costs[method.name] = assessment.cost
            if best is None or assessment.cost < best.cost:
                best_name, best = method.name, assessment
        elif options.method != "auto":
            cause = f"{method.name} cannot serve this model: {assessment.objection}; use auto"
            raise OptionError(assessment.error or cause)
        if isinstance(assessment, Candidate) or assessment.is_notable:
            notable_names.append(method.name)
        del assessment  # a candidate may hold large tables
        if best and not best.cost:
            break
    assert best, "some method must serve every request"
    reasons = [objections[name] for name in notable_names[: notable_names.index(best_name)]]
    if options.method != "auto":
        reasons = [REQUESTED_REASON]
    elif options.mcmc_option_names:
        reasons = [f"only MCMC has the options given ({format_list(options.mcmc_option_names)})"]
    reason = "; ".join(filter(None, dict.fromkeys([*reasons, best.reason])))
    del objections[best_name]
    return Selection(best.build_solver(), reason, objections)
