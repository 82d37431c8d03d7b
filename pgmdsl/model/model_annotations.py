"""Labels, descriptions, layout positions and comments, which do not affect the distribution."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

type AnnotationKind = Literal["label", "description", "position", "comment"]


class Annotation(NamedTuple):
    kind: AnnotationKind
    variable: str | None  # None for the whole model
    text: str  # for a position: x and y
    offset: int = -1  # for a `.pgm` comment: the start of the statement that it describes


class Annotations:
    """Annotations indexed by variable, for writers. A `.pgm` comment counts as a description."""

    def __init__(self, annotations: Iterable[Annotation], names: Iterable[str]) -> None:
        self._texts: dict[tuple[str, str | None], list[str]] = {}
        known_names = set(names)
        for kind, variable, text, _ in annotations:
            key = (
                "description" if kind == "comment" else kind,
                variable if variable in known_names else None,
            )
            self._texts.setdefault(key, []).append(text)

    def get_label(self, variable: str | None) -> str:
        return " ".join(self._texts.get(("label", variable), ()))

    def get_description(self, variable: str | None) -> str:
        return "\n".join(self._texts.get(("description", variable), ()))

    def get_position(self, variable: str) -> tuple[int, int] | None:
        texts = self._texts.get(("position", variable))
        x, y = map(int, texts[0].split()) if texts else (0, 0)
        return (x, y) if texts else None

    def list_lines(self, variable: str | None) -> list[str]:
        """Return the label and description as lines, for a format that has only line comments."""
        text = f"{self.get_label(variable)}\n{self.get_description(variable)}"
        return [line.rstrip() for line in text.splitlines() if line.strip()]

    @property
    def has_text(self) -> bool:
        return any(kind != "position" for kind, _ in self._texts)
