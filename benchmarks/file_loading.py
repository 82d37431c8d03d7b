"""Time to load a network's file, compared with pyAgrum."""

import gzip
import importlib.util
import tempfile
import warnings
from functools import partial
from pathlib import Path

from markdown_report import print_header, print_row, print_verdict
from networks import find_network_path
from sampler_timing import measure_seconds

import pgmdsl

_SUFFIXES = [".bifxml", ".net", ".xdsl", ".uai", ".pgm"]
_ROUND_COUNT = 7


def _measure_milliseconds(*calls):
    """Time `calls` in alternation, so that transient system load affects them equally."""
    rounds = [
        [measure_seconds(call, repeat_count=1) for call in calls] for _ in range(_ROUND_COUNT)
    ]
    return [1000 * min(times) for times in zip(*rounds, strict=True)]


def benchmark_loading(name="munin"):
    """Time each format. The BIF file is the published one, decompressed; the others are converted
    from it.
    """
    peer_load = importlib.util.find_spec("pyagrum") and importlib.import_module("pyagrum").loadBN
    print_header(
        f"Milliseconds for {name}", "file", "pgmdsl saves", "pgmdsl loads", "pyAgrum loads"
    )
    ratios = {}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        source, published_path = find_network_path(name), Path(directory) / "published.bif"
        data = source.read_bytes()
        published_path.write_bytes(gzip.decompress(data) if source.suffix == ".gz" else data)
        model = pgmdsl.load(published_path)
        for suffix in [".bif", *_SUFFIXES]:
            saved_path = Path(directory) / f"saved{suffix}"
            save_time = 1000 * measure_seconds(partial(model.save, saved_path))
            path = str(published_path if suffix == ".bif" else saved_path)
            readers = [pgmdsl.load] + [peer_load] * bool(peer_load and suffix != ".pgm")
            pgmdsl_time, *peer_times = _measure_milliseconds(
                *(partial(read, path) for read in readers)
            )
            ratios[suffix] = [time / pgmdsl_time for time in peer_times]
            cell = (
                f"{peer_times[0]:,.0f} ({peer_times[0] / pgmdsl_time:.1f}x)" if peer_times else ""
            )
            print_row(suffix, f"{save_time:,.0f}", f"{pgmdsl_time:,.0f}", cell)
    print()
    if not peer_load:
        print("pyAgrum is missing, so its target was not checked")
    for ratio in ratios[".bif"]:
        print_verdict("1x pyAgrum on the published file", f"{ratio:.1f}x", ratio >= 1)
