"""A model's nodes as CPTs and linear-Gaussian coefficients, for fitting and for export."""

from pgmdsl.io.network.cpd_extraction import extract_cpds
from pgmdsl.io.network.cpd_replacement import replace_cpds
from pgmdsl.io.network.cpd_types import GaussianCpd, TabularCpd, UnsupportedCpd

__all__ = ["GaussianCpd", "TabularCpd", "UnsupportedCpd", "extract_cpds", "replace_cpds"]
