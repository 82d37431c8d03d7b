"""The corpus of published models, and their reference answers. The tests read it too."""

import gzip
import json
import math
import os
from pathlib import Path

CORPUS = Path(os.environ.get("PGMDSL_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))


def read_reference_cases(path):
    """Return the reference answers for the model at `path`, by case name."""
    stem = path.name if path.parent.name == "formats" else path.name.split(".")[0]
    for file in path.parent.glob(f"{stem}.answers.json*"):
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        return {case["name"]: case for case in json.loads(data)["cases"]}
    return {}


def read_uai_case(path):
    """Return the corpus's answer, or else the published one, which has no evidence for these
    models.
    """
    for case in read_reference_cases(path).values():
        return case
    tokens = iter(Path(f"{path}.MAR").read_text().split()[2:])
    rows = [{str(k): float(next(tokens)) for k in range(int(size))} for size in tokens]
    log10_z = float(Path(f"{path}.PR").read_text().split()[-1])
    marginals = {str(v): row for v, row in enumerate(rows)}
    return {"evidence": {}, "marginals": marginals, "log_partition": log10_z * math.log(10)}


CRITICAL_BETA = math.log(1 + 2**0.5) / 2


def compute_onsager_correlation(beta, side):
    """Return the neighbour spin correlation on a large torus, with a finite-size correction at
    `CRITICAL_BETA`.
    """
    from scipy.special import ellipk

    if beta == CRITICAL_BETA:
        return 0.5**0.5 + 0.311 / side
    k = 2 * math.sinh(2 * beta) / math.cosh(2 * beta) ** 2
    elliptic = (2 * math.tanh(2 * beta) ** 2 - 1) * ellipk(k * k) * 2 / math.pi
    return (1 + elliptic) / math.tanh(2 * beta) / 2
