"""Writers for the UAI competition format, and pgmpy's JSON for Gaussian networks."""

import json

from pgmdsl.errors import Report, make_model_error
from pgmdsl.io.formats.gaussian_json import INTERCEPT
from pgmdsl.io.network import GaussianCpd, model_export
from pgmdsl.model.factors import Factor
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import make_default_states
from pgmdsl.model.weight_text import format_number_rows


def write_uai(model: Model, report: Report) -> str:
    variables, is_bayes = model.variables, model_export.is_network(model)
    if is_bayes:
        nodes = model_export.export_tables(model, "UAI", report)
        factors = [Factor((*node.parents, node.child), node.table) for node in nodes]
    else:
        factors = model_export.export_factors(model, "UAI", report)
    if tuple(variables.names) != make_default_states(len(variables)) or any(
        states != make_default_states(len(states)) for states in variables.domains
    ):
        report.add_note("UAI holds no names, so variables and states are numbered from 0, in order")
    model_export.note_annotations(model, "UAI", report)
    lines = ["BAYES" if is_bayes else "MARKOV", str(len(variables))]
    lines += [" ".join(map(str, variables.cardinalities.tolist())), str(len(factors))]
    lines += (" ".join(map(str, (len(scope), *scope))) for scope, _ in factors)
    for _, table in factors:
        lines += ["", str(table.size), *format_number_rows(table)]
    return "\n".join(lines) + "\n"


def write_gaussian_json(model: Model, report: Report) -> str:
    names, cpds = list(model.variables.names), {}
    for node in model_export.export_cpds(model, "Gaussian JSON", report, allow_gaussians=True):
        if not isinstance(node, GaussianCpd) or node.discrete_parents:
            name = names[node.discrete_parents[0] if isinstance(node, GaussianCpd) else node.child]
            message = f"{name} is discrete, which Gaussian JSON cannot hold"
            raise make_model_error(
                message, hint=f"a Hugin .net file can, and {model_export.PGM_HINT}"
            )
        if INTERCEPT in (parents := [names[v] for v in node.parents]):
            raise make_model_error(f"Gaussian JSON cannot hold a parent named {INTERCEPT}")
        coefficients = [float(node.intercepts), *node.slopes.tolist()]
        cpds[names[node.child]] = {
            "coefficients": {
                k: [x] for k, x in zip([INTERCEPT, *parents], coefficients, strict=True)
            },
            "variance": [float(node.variances)],
            "parents": parents,
        }
    model_export.note_annotations(model, "Gaussian JSON", report)
    arcs = [[parent, name] for name, cpd in cpds.items() for parent in cpd["parents"]]
    return json.dumps({"nodes": names, "arcs": arcs, "cpds": cpds}, indent=1) + "\n"
