import gzip
import os
import sys
from pathlib import Path

import pytest
from helpers import strip_compile_messages

import pgmdsl
from pgmdsl.cli.main import main

# Tests use a separate kernel cache, which their workers and subprocesses share.
os.environ["PGMDSL_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "kernels")


@pytest.fixture
def pgm(monkeypatch, capfd):
    """Run `pgm` in this process, and return its exit status, standard output and standard error."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pgm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        sys.stdout.flush()
        out, err = capfd.readouterr()
        return exit_info.value.code, out, strip_compile_messages(err)

    return run_command


@pytest.fixture
def load(tmp_path):
    """Load a model from a file with this name and text."""

    def load_text(name, text, encoding="utf-8"):
        data = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return pgmdsl.load(tmp_path / name)

    return load_text


@pytest.fixture
def without_schedules(monkeypatch):
    """Disable precompiled elimination schedules, so that small models use the general code path."""
    monkeypatch.setattr("pgmdsl.inference.exact.scheduled_inference._MAX_VARIABLES", 0)
