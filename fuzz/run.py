"""Fuzz the parser and the readers with atheris: ./run fuzz [TARGET ...] [--runs N]

A finding is any exception other than `PgmError`, an overlong message, a timeout, or a saved model
that does not load. The output directory holds the corpus and the shortest input for each finding.
"""

import argparse
import json
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests" / "support"))

INSTRUMENTED_PACKAGES = ("frontend", "io", "model")
MAX_INPUT_BYTES, MAX_LINE_LENGTH = 4096, 1000
TIMEOUT_SECONDS, MAX_MEMORY_BYTES = 5, 4 * 2**30
TOKEN = re.compile(rb"\w+|\s+|.", re.DOTALL)
EXTREME_VALUES = (
    b"0 -1 1e308 1e-320 1e999 nan inf 65536 4294967296 99999999999999999999 0/0".split()
)
EXTREME_VALUES += [b"[]", b"?", b'"a"', b"[1, 2]", b"[1 for k in 1..0]", b"[[1]]"]


class InputTimeout(BaseException):
    """Not an `Exception`, so that no reader can catch it."""


def raise_timeout(*_: object) -> None:
    raise InputTimeout


def make_token_mutator(seeds: list[bytes]) -> Callable[[bytes, int, int], bytes]:
    """Return a mutator that edits tokens or lines in half of its calls, since byte mutations rarely
    parse.
    """
    tokens = sorted({token for seed in seeds for token in TOKEN.findall(seed)})
    lines = sorted({line for seed in seeds for line in seed.splitlines(keepends=True)})

    def mutate_input(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if rng.random() < 0.5 or not data:
            return atheris.Mutate(data, max_size)
        if rng.random() < 0.5:  # unlike the seeds, most of the corpus is rejected early
            data = rng.choice(seeds)
        use_lines = rng.random() < 0.2
        parts = (data.splitlines(keepends=True) if use_lines else TOKEN.findall(data)) or [b""]
        index = rng.randrange(len(parts))
        if parts[index].isdigit():
            parts[index] = rng.choice(rng.choice([EXTREME_VALUES, [b"0", b"1", b"2", b"3"]]))
        else:
            replacement = rng.choice(lines if use_lines else rng.choice([tokens, parts]))
            parts[index : index + rng.choice([0, 1, 1, 2])] = [replacement] * rng.choice([0, 1, 1])
        return b"".join(parts)[:max_size]

    return mutate_input


def fuzz_target(name: str, run_count: int, output_directory: Path) -> None:
    """Fuzz the target `name`. libFuzzer exits the process, so each target needs a separate one."""
    with atheris.instrument_imports(include=[f"pgmdsl.{name}" for name in INSTRUMENTED_PACKAGES]):
        from fuzz_targets import TARGETS

        from pgmdsl.errors import PgmError

    target, counts = TARGETS[name], Counter[str]()
    seeds, corpus = target.make_seeds(), output_directory / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    path = Path(tempfile.mkdtemp(dir=corpus.parent, prefix="scratch-")) / f"in{target.suffix}"

    def try_input(data: bytes) -> str:
        path.write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        try:
            target.read(path)
        except PgmError as error:
            max_length = max(map(len, str(error).splitlines()), default=0)
            assert 0 < max_length <= MAX_LINE_LENGTH, (
                f"a message has a line of {max_length} characters"
            )
            return "rejected"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            path.unlink()  # overwriting makes some file systems flush
        return "read"

    def test_input(data: bytes) -> None:
        try:
            counts[try_input(data)] += 1
        except (Exception, InputTimeout) as error:
            counts["findings"] += 1
            save_finding(error, data, corpus.parent, target.suffix)
        if not counts.total() % 1000 or counts.total() >= run_count:
            (corpus.parent / "counts.json").write_text(json.dumps(counts))

    warnings.simplefilter("ignore", UserWarning)
    warnings.simplefilter("error", RuntimeWarning)
    signal.signal(signal.SIGPROF, raise_timeout)
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    options = [
        f"-runs={run_count}",
        f"-max_len={MAX_INPUT_BYTES}",
        "-rss_limit_mb=0",
        "-verbosity=0",
    ]
    options += ["-mutate_depth=2", f"-artifact_prefix={corpus.parent}/", str(corpus)]
    atheris.Setup([sys.argv[0], *options], test_input, custom_mutator=make_token_mutator(seeds))
    atheris.Fuzz()


def save_finding(error: BaseException, data: bytes, directory: Path, suffix: str) -> None:
    """Save the shortest input for each error type and innermost project frame, with its
    traceback.
    """
    frames = traceback.extract_tb(error.__traceback__)
    last_frame = [frame for frame in frames if frame.filename.startswith(str(ROOT))][-1]
    stem = f"finding-{type(error).__name__}-{Path(last_frame.filename).stem}-{last_frame.lineno}"
    if not (path := directory / f"{stem}{suffix}").exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        (directory / f"{stem}.txt").write_text("".join(traceback.format_exception(error, limit=-8)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all")
    parser.add_argument("--runs", type=int, default=70_000, help="inputs for each target")
    parser.add_argument("--output", type=Path, default=ROOT / "fuzz" / "output")
    arguments = parser.parse_args()
    if len(arguments.targets) == 1:
        return fuzz_target(arguments.targets[0], arguments.runs, arguments.output)
    from fuzz_targets import TARGETS

    for name in arguments.targets or TARGETS:
        command = [sys.executable, __file__, name, f"--runs={arguments.runs}"]
        process = subprocess.run([*command, f"--output={arguments.output}"], capture_output=True)
        if process.returncode:
            sys.exit(f"{name} ended the process:\n{process.stderr.decode()[-2000:]}")
        print(name, (arguments.output / name / "counts.json").read_text(), flush=True)
    sys.exit("\n".join(map(str, sorted(arguments.output.glob("*/finding-*.txt")))) or None)


if __name__ == "__main__":
    main()
