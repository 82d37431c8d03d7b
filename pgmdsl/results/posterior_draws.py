"""Unweighted posterior samples."""

from typing import TYPE_CHECKING, cast

from pgmdsl.files import PathLike
from pgmdsl.results import draw_conversions, draw_plotting, result_html
from pgmdsl.results.draw_conversions import Diagnostics
from pgmdsl.results.draw_table import DrawTable
from pgmdsl.results.plots.picture import Picture

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import xarray as xr


class Draws(DrawTable):
    """The unweighted posterior samples that `Sampler.sample` returns.

    `draws["A"]` is an array with the value of A in each draw, and `len(draws)` is the number of
    draws. For an array of variables or a slice of one, `draws["s"]` has the draw axis first and
    then the array's axes.

    Attributes:
        names: The recorded variables, in column order.
        method: The sampling method that was used.
        converged: Whether all requested draws were made and passed the convergence
            diagnostics.
        problem: Why `converged` is false; otherwise None.
        chains: The number of MCMC chains; otherwise None. Draw `i` comes from
            chain `i % chains`.
        ess: The effective sample size.
        rhat: The maximum split R-hat over all states; None if the draws are independent.
    """

    def to_pandas(self) -> pd.DataFrame:
        """Copy the draws to pandas.

        Returns:
            A `DataFrame` with one row per draw and one column per variable: categorical if it is
            discrete, float if it is continuous.
        """
        return cast("pd.DataFrame", draw_conversions.to_pandas(self))

    def to_polars(self) -> pl.DataFrame:
        """Copy the draws to polars.

        Returns:
            A `DataFrame` with one row per draw and one column per variable: numeric if it is
            continuous or all its states are numbers, otherwise an `Enum`.
        """
        return cast("pl.DataFrame", draw_conversions.to_polars(self))

    def to_xarray(self) -> xr.Dataset:
        """Copy the draws to xarray, in the layout that ArviZ accepts.

        Independent draws form one chain, and an incomplete last sweep is dropped. Non-numeric
        states become state indices, with their labels in `attrs["states"]`.

        Returns:
            A `Dataset` with the dimensions `chain` and `draw`. Observed variables are coordinates.
        """
        return cast("xr.Dataset", draw_conversions.to_xarray(self))

    def diagnostics(self, name: object) -> Diagnostics:
        """Compute the MCMC diagnostics of a variable, from the values that `to_xarray` gives.

        Args:
            name: A recorded variable, array of variables or slice.

        Returns:
            `Diagnostics` with the rank-normalised split R-hat, the bulk effective sample size and
            the Monte Carlo standard error of the mean. They equal ArviZ's.

        Raises:
            OptionError: The chains have too few draws.
        """
        return draw_conversions.compute_diagnostics(self, name)

    def plot(
        self, *variables: str, kind: str = "histogram", shape: tuple[int, int] | None = None
    ) -> Picture:
        """Plot a chart of the draws with Matplotlib.

        Args:
            *variables: Names of the variables to plot. By default, the first few unobserved ones.
            kind: "histogram"; "trace"; "estimate" (the running estimate); "path" (the first chain
                over two continuous variables); or "images" (an array in the last 64 draws).
            shape: The (rows, columns) of each image, for an array that is neither two-dimensional
                nor of square length.

        Returns:
            A `Picture`.
        """
        return draw_plotting.plot_draws(self, variables, kind, shape)

    def save(self, path: PathLike) -> None:
        """Write the draws to a file. If writing fails, an existing file is left unchanged.

        Args:
            path: The output path. Its suffix selects the format: `.csv`, `.parquet` or `.npz`.
        """
        from pgmdsl.results.result_export import save_draws

        save_draws(self, path)

    def _repr_html_(self) -> str:
        return result_html.render_draws(self)

    def __repr__(self) -> str:
        what = f"{len(self):,} of {self._format_names()}"
        return f"Draws({what}; method={self.method!r}, converged={self.converged})"
