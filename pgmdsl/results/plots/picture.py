"""A picture, which can be saved or shown in a notebook."""

import io
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgmdsl.errors import PgmError, import_optional, sanitize_text
from pgmdsl.files import PathLike, validate_output_path, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_SUFFIXES = (".svg", ".png", ".pdf")
BLUE, ORANGE, GREEN, PURPLE, GREY = "#3b7dbf", "#e08a1e", "#2f9e77", "#a05cb5", "#6b7280"

_MISSING_GRAPHVIZ_MESSAGE = (
    "drawing a graph needs the program dot, from Graphviz: apt install graphviz, "
    "brew install graphviz, winget install graphviz, or conda install graphviz"
)


def truncate_label(text: str, max_length: int) -> str:
    text = sanitize_text(text)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


class Picture(ABC):
    """A graph or chart, returned by the `plot` methods.

    Models, samplers, draws and Markov chains have `plot`. A Jupyter notebook displays a picture
    inline, and `save` writes it to a file. Exactly one of `dot` and `figure` is set.

    Attributes:
        dot: The Graphviz DOT source of a graph; None for a chart.
        figure: The Matplotlib figure of a chart; None for a graph. Changes to it appear in
            the saved file. pyplot does not manage it, so it needs no closing.
    """

    dot: str | None = None
    figure: Figure | None = None

    def save(self, path: PathLike) -> None:
        """Write the picture to a file, in the format that the file's suffix names.

        An existing file is replaced only once the new one is complete, so a failure leaves it
        unchanged. Saving a graph needs Graphviz's `dot` program.

        Args:
            path: The output file. It must end in `.svg`, `.png` or `.pdf`.

        Raises:
            OptionError: `path` has another suffix, or its directory does not exist.
            PgmError: The picture is a graph, and Graphviz is missing or fails.
            OSError: The file cannot be written.
        """
        content = self._render_bytes(validate_output_path(path, PICTURE_SUFFIXES)[1:])
        with write_atomically(Path(path)) as file:
            file.write(content)

    @abstractmethod
    def _render_bytes(self, file_format: str) -> bytes: ...

    def __repr__(self) -> str:
        return f"Picture({'graph' if self.dot else 'chart'}; save it with .save('name.svg'))"


class Graph(Picture):
    def __init__(self, dot: str) -> None:
        self.dot = dot

    def _render_bytes(self, file_format: str) -> bytes:
        import graphviz

        assert self.dot
        # dpi applies only to bitmaps; size keeps them within Graphviz's limit of 32,767 pixels.
        dot = (
            self.dot.replace("{", '{ dpi=144 size="50,50"', 1) if file_format == "png" else self.dot
        )
        try:
            return graphviz.pipe("dot", file_format, dot.encode(), quiet=True)  # type: ignore[no-any-return]
        except graphviz.ExecutableNotFound:
            raise PgmError(_MISSING_GRAPHVIZ_MESSAGE) from None
        except graphviz.CalledProcessError as error:
            raise PgmError(f"Graphviz failed: {error.stderr.decode(errors='replace')}") from None

    def _repr_svg_(self) -> str:
        text = self._render_bytes("svg").decode()
        return text[text.index("<svg") :]


class Chart(Picture):
    figure: Figure

    def __init__(self, width: float, height: float) -> None:
        """Create a figure, sized in inches, outside pyplot: no window opens or needs closing."""
        figures: Any = import_optional("matplotlib.figure", "drawing a chart")
        self.figure = figures.Figure((width, height), dpi=144, layout="constrained")

    def _render_bytes(self, file_format: str) -> bytes:
        from matplotlib import rc_context

        content = io.BytesIO()
        with rc_context({"svg.fonttype": "none"}):  # write text, not glyph paths
            self.figure.savefig(content, format=file_format)
        return content.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self._render_bytes("png"), {"width": round(self.figure.get_figwidth() * 90)}
