"""Reading text files with encoding detection, and writing files atomically."""

import codecs
import gzip
import io
import os
import secrets
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import BinaryIO, cast

from pgmdsl.errors import OptionError, Span, convert_read_errors, format_list, make_model_error

MAX_TEXT_BYTES = 256 * 2**20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK_BYTES = 2**20
_FD_DIRECTORY = "/proc/self/fd"

PathLike = str | os.PathLike[str]


def get_format_suffix(path: PathLike) -> str:
    """Return `.bif` for `asia.bif` and for `asia.BIF.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def select_by_suffix[Choice](path: PathLike, choices: Mapping[str, Choice]) -> Choice:
    if get_format_suffix(path) not in choices:
        hint = f"its name must end in one of {format_list(choices)}, with or without .gz"
        raise make_model_error(f"cannot tell the format of {os.fspath(path)}", hint=hint)
    return choices[get_format_suffix(path)]


def validate_output_path(path: PathLike, suffixes: Sequence[str]) -> str:
    """Return the suffix of `path`. Call it before any computation, so that a bad path fails
    early.
    """
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise OptionError(f"cannot write {path}: the name must end in {choices}")
    if not Path(path).parent.is_dir():
        raise OptionError(f"cannot write {path}: no such directory: {Path(path).parent}")
    return suffix


def is_same_file(*paths: object) -> bool:
    """Return whether both values are paths of the same file."""
    files = [Path(p) for p in paths if isinstance(p, str | os.PathLike) and Path(p).is_file()]
    return len(files) == 2 and files[0].samefile(files[1])


def require_not_input(output: object, inputs: Iterable[object]) -> None:
    for path in inputs:
        if is_same_file(output, path):
            raise OptionError(
                f"writing {output} would replace the input {path}; choose another name"
            )


@contextmanager
def open_binary(path: PathLike) -> Iterator[BinaryIO]:
    """Open `path`, through gzip if its name ends in `.gz`. A failed read raises `ModelError`."""
    name = os.fspath(path)
    open_file = gzip.open if name.lower().endswith(".gz") else open
    with convert_read_errors(name, EOFError, zlib.error), open_file(name, "rb") as file:
        yield cast(BinaryIO, file)


def read_bytes(path: PathLike) -> bytes:
    """Read a text file of up to `MAX_TEXT_BYTES`, without decoding it."""
    name = os.fspath(path)
    with open_binary(name) as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise make_model_error(
            f"{name} holds more than the limit of {MAX_TEXT_BYTES >> 20} MB of text"
        )
    return data


def detect_encoding(blocks: Iterable[bytes]) -> str:
    """Detect UTF-8, UTF-16 or Windows-1252 from the first of `blocks` that is not ASCII."""
    if (sample := next((x for x in blocks if not x.isascii() or b"\0" in x), None)) is None:
        return "utf-8"
    import chardet  # imported lazily: it would add a fifth to the start-up time

    result = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)
    return codecs.lookup(result["encoding"] or "utf-8").name


def read_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yield blocks that end at line boundaries, so that no character is split."""
    while block := file.read(_BLOCK_BYTES):
        yield block + file.readline(_BLOCK_BYTES)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> Span:
    encoding = encoding or detect_encoding(read_blocks(io.BytesIO(data)))
    try:
        return make_text_span(data.removeprefix(codecs.BOM_UTF8).decode(encoding), name)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        location = f"line {line} holds the byte {data[error.start]:#04x}"
        message = f"{name} is not {encoding.upper()} text: {location}"
        hint = "save the file with the encoding UTF-8"
        if get_format_suffix(name) == ".pgm":
            hint = f"a Netpbm image has this extension too; if it is a model, {hint}"
        raise make_model_error(message, hint=hint) from None


def read_text(path: PathLike) -> Span:
    return decode_text(read_bytes(path), os.fspath(path))


def make_text_span(text: str, source: str) -> Span:
    """Return a span over all of `text`, with line endings normalised and no byte-order mark."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Span(source, text, 0, len(text))


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    try:
        if Path(path).exists() and not target.is_file():  # never replace a pipe or a device
            with Path(path).open("wb") as file:
                yield file
        else:
            with _write_via_temporary(target) as file:
                yield file
    except OSError as error:  # it may name the temporary file
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


@contextmanager
def _write_via_temporary(target: Path) -> Iterator[BinaryIO]:
    temporary_path = target.with_name(f".pgm-{secrets.token_hex(8)}.part")
    anonymous_file = _open_anonymous_file(target.parent)
    try:
        with anonymous_file or temporary_path.open("xb") as file:
            handle = f"{_FD_DIRECTORY}/{file.fileno()}" if anonymous_file else temporary_path
            if target.is_file():
                Path(handle).chmod(target.stat().st_mode)
            yield file
            if anonymous_file:
                file.flush()
                # Without a `dir_fd`, which is otherwise unused, Python would link the symlink.
                os.link(handle, temporary_path, src_dir_fd=file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _open_anonymous_file(directory: Path) -> BinaryIO | None:
    """Open an O_TMPFILE file, which is deleted however the process ends. It needs Linux, where most
    file systems support it.
    """
    if hasattr(os, "O_TMPFILE") and Path(_FD_DIRECTORY).is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


@contextmanager
def guard_stdout() -> Iterator[None]:
    """Raise OSError unless everything written to standard output is delivered.

    By default Python detects a write failure only at exit, and under PYTHONUNBUFFERED it drops the
    remainder of a partial write.
    """
    if sys.stdout is None:  # closed; writes to this substitute fail too
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:  # `print` would mix the messages into the output
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    stream = sys.stdout
    stream.flush()
    with (
        open(
            stream.fileno(), "w", encoding=stream.encoding, errors="backslashreplace", closefd=False
        ) as output,
        redirect_stdout(output),
    ):
        if getattr(stream, "write_through", False):
            output.reconfigure(line_buffering=True)
        yield
