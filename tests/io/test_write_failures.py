"""Full disks, closed pipes and kills: one short message, and no partial file."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from helpers import FIVE, ROOT, strip_compile_messages

import pgmdsl
from pgmdsl.files import write_atomically

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and devices")
SPRINKLER, LAWNS = ROOT / "examples" / "sprinkler.pgm", ROOT / "examples" / "lawns.csv"


@contextmanager
def limit_file_size(size):
    import resource

    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # Python would keep a truncated .pyc
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.fixture(params=["anonymous", "named"])
def temporary_file_mode(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE")


@pytest.mark.usefixtures("temporary_file_mode")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        *(
            (name, lambda model, path: model.sample(1000).save(path))
            for name in ("draws.csv", "draws.parquet", "draws.npz")
        ),
        ("scores.csv", lambda model, path: model.predict(LAWNS, hide=["lawn"], output=path)),
        ("model.pgm", lambda model, path: model.save(path)),
        ("chart.svg", lambda model, path: model.plot(kind="histogram", samples=10).save(path)),
    ],
)
def test_full_disk_preserves_the_existing_file(name, write, tmp_path):
    model, path = pgmdsl.load(SPRINKLER), tmp_path / name
    write(model, path)
    original_content = path.read_bytes()
    with (
        pytest.raises(OSError, match="too large") as error,
        limit_file_size(len(original_content) // 2),
    ):
        write(model, path)
    assert error.value.filename == str(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], original_content)


@pytest.mark.usefixtures("temporary_file_mode")
def test_atomic_write_preserves_mode_and_symlinks(tmp_path):
    (path := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with write_atomically(link) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert link.is_symlink()


def test_named_pipe_is_written_to_and_not_replaced(pgm, tmp_path):
    os.mkfifo(path := tmp_path / "draws.csv")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert pgm("sample", FIVE, "E", "-n", 2, "-o", path) == (0, "", "")
        assert reader.read() == "E\n1\n1\n"
    assert path.is_fifo()


def test_kill_during_a_write_leaves_no_temporary_file(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("the file system does not support O_TMPFILE")
    (path := tmp_path / "file").write_text("old")
    script = f"""
import os
from pgmdsl.files import write_atomically
with write_atomically({str(path)!r}) as file:
    file.write(bytes(10**6))
    os.kill(os.getpid(), {signal.SIGKILL})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


WRITER_SCRIPT = """
import os, resource, sys
from pgmdsl.files import guard_stdout
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    with guard_stdout():
        sys.stdout.buffer.write(bytes(200))
except OSError as error:
    sys.exit(error.strerror)
"""


@pytest.mark.parametrize(
    ("unbuffered", "redirection", "message"),
    [
        ("1", "> out", "File too large"),
        ("", "> /dev/full", "No space left on device"),
        ("", ">&-", "Bad file descriptor"),
    ],
)
def test_failed_stdout_write_gives_one_error(unbuffered, redirection, message, tmp_path):
    process = subprocess.run(
        ["sh", "-c", f'"$0" -B -c "$1" {redirection}', sys.executable, WRITER_SCRIPT],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (1, f"{message}\n")


def test_closed_pipe_ends_the_command_without_a_message():
    command = [sys.executable, "-m", "pgmdsl", "sample", FIVE, "-n", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"A,B,C,D,E\n"
        process.stdout.close()
        assert (strip_compile_messages(process.stderr.read().decode()), process.wait()) == ("", 1)
