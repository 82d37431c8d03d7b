"""Protection against losing a file's content when a session saves over it."""

import hashlib
from pathlib import Path

from pgmdsl.api import model_saving
from pgmdsl.errors import OptionError
from pgmdsl.files import get_format_suffix, read_text, write_atomically
from pgmdsl.frontend.parsing.token_scanning import strip_comments
from pgmdsl.model.model_definition import Model


def _compute_digest(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


class OverwriteGuard:
    """Allows overwriting files that the session wrote or loaded losslessly, while they are
    unmodified.
    """

    def __init__(self) -> None:
        # path -> (digest, description of what overwriting would lose)
        self._records: dict[Path, tuple[bytes, str | None]] = {}

    def record_load(self, path: str, model: Model) -> None:
        loss = "its comments and any layout"
        if (
            get_format_suffix(path) == ".pgm"
            and strip_comments(text := read_text(path).text) == text
        ):
            loss = "its data lines, which would become constants" * bool(model.source.data)
        self._records[Path(path).resolve()] = _compute_digest(path), loss or None

    def save_model(self, model: Model, path: str, force: bool) -> None:
        content, target = model_saving.serialise_model(model, path), Path(path).resolve()
        new_digest = hashlib.sha256(content).digest()
        needs_check = not force and target.is_file() and target.stat().st_size
        if needs_check and (disk_digest := _compute_digest(path)) != new_digest:
            recorded_digest, loss = self._records.get(target, (None, "what it holds"))
            if recorded_digest and recorded_digest != disk_digest:
                loss = "the changes that another program has made to it"
            if loss:
                raise OptionError(
                    f"saving over {path} would lose {loss}; choose another name, or use save!"
                )
        with write_atomically(path) as file:
            file.write(content)
        self._records[target] = new_digest, None
