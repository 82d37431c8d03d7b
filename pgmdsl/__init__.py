"""Probabilistic graphical models, compiled to vectorised samplers.

>>> model = pgmdsl.load("asia.bif")
>>> model.query("lung", evidence={"xray": "yes"})["lung"]["yes"]
"""

from pgmdsl.api.library_conversions import from_pgmpy, from_pyagrum, to_pgmpy
from pgmdsl.api.markov_chain import MarkovChain, chain
from pgmdsl.api.model_builder import Builder
from pgmdsl.api.model_loading import load, parse
from pgmdsl.api.public_model import Model
from pgmdsl.api.public_sampler import Sampler
from pgmdsl.api.sklearn_rbm import from_sklearn
from pgmdsl.errors import (
    ImpossibleEvidence,
    ModelError,
    ModelNote,
    NotConverged,
    OptionError,
    PgmError,
)
from pgmdsl.results.continuous_summary import Summary
from pgmdsl.results.draw_conversions import Diagnostics
from pgmdsl.results.fit_report import Fit
from pgmdsl.results.map_assignment import Mode
from pgmdsl.results.plots.picture import Picture
from pgmdsl.results.posterior_draws import Draws
from pgmdsl.results.query_answer import Answer

__all__ = [
    "Answer",
    "Builder",
    "Diagnostics",
    "Draws",
    "Fit",
    "ImpossibleEvidence",
    "MarkovChain",
    "Mode",
    "Model",
    "ModelError",
    "ModelNote",
    "NotConverged",
    "OptionError",
    "PgmError",
    "Picture",
    "Sampler",
    "Summary",
    "chain",
    "from_pgmpy",
    "from_pyagrum",
    "from_sklearn",
    "load",
    "parse",
    "to_pgmpy",
]
