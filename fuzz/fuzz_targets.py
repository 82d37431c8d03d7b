"""Fuzz targets: each reader, with seeds made from the project's sample files."""

import gzip
import io
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sample_files

import pgmdsl
from pgmdsl.api.format_lookup import get_format
from pgmdsl.errors import PgmError, Report
from pgmdsl.files import read_text
from pgmdsl.frontend.parsing.variable_selector import Selector
from pgmdsl.io.cases import parquet_source, spreadsheet_source  # noqa: F401 (now, to be instrumented)
from pgmdsl.io.cases.case_reader import CaseReader
from pgmdsl.io.formats.data_loading import read_data
from pgmdsl.io.formats.json_evidence import read_observations
from pgmdsl.io.formats.uai import read_uai_evidence

ROOT = Path(__file__).parents[1]
MAX_ROUND_TRIP_VARIABLES = 200  # larger models are loaded, but not saved and reloaded
LINEAR_GAUSSIAN = "node X : normal(1, sd = 2)\nnode Y | X : normal(-3 * X, precision = 4)"
HYBRID_MODEL = pgmdsl.parse(
    sample_files.PGM + "node x : normal(0, sd = 1)\nvar s[2, 2] {-1, 1}"
)._definition
SELECTOR = Selector(HYBRID_MODEL.variables, HYBRID_MODEL.constants)


class Target(NamedTuple):
    suffix: str
    read: Callable[[Path], object]
    make_seeds: Callable[[], list[bytes]]


def check_round_trip(path: Path) -> None:
    """Load the model at `path`, and check that it loads again after saving."""
    original = pgmdsl.load(path)._definition
    if len(original.variables) <= MAX_ROUND_TRIP_VARIABLES:
        with suppress(PgmError):  # the format may not support this model
            path.write_text(get_format(path).write_model(original, Report()), "utf-8")
        try:
            reloaded = pgmdsl.load(path)._definition
        except PgmError as error:
            raise AssertionError(f"once saved, it does not load: {error}") from None
        assert sorted(reloaded.variables.names) == sorted(original.variables.names)


def read_json_evidence(path: Path) -> None:
    states: dict[int, object] = {}
    for name, label, span in read_observations(read_text(path)):
        SELECTOR.assign_states(states, name, label, span)


def read_cases(path: Path) -> None:
    list(CaseReader(path, HYBRID_MODEL.variables, [], True).iter_batches(include_retained=True))


def read_data_file(path: Path) -> None:
    read_data("W", path)


def bind_table(path: Path) -> None:
    pgmdsl.parse("data T\nvar A {0, 1}\nvar B {a, b}\nfactor (A, B) : table T", {"T": path})


def make_text_seeds(*texts: str) -> Callable[[], list[bytes]]:
    return lambda: [text.encode() for text in texts]


def collect_program_seeds() -> list[bytes]:
    """Collect the repository's .pgm programs, without comments, which would waste mutations."""
    files = [*ROOT.glob("examples/*.pgm"), *ROOT.glob("tests/programs/good/*.pgm")]
    sources = [path.read_text("utf-8") for path in sorted(files)]
    for page in sorted(ROOT.glob("docs/**/*.md")):
        sources += re.findall(r"^```pgm\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for path in sorted(ROOT.glob("tests/programs/bad/*.pgm")):
        sources += path.read_text("utf-8").splitlines()
    return [re.sub(r" *#.*", "", text).strip().encode() for text in sources]


def make_model_seeds(text: str, suffix: str, *extra_texts: str) -> Callable[[], list[bytes]]:
    def make_seeds() -> list[bytes]:
        with tempfile.TemporaryDirectory() as directory:
            pgmdsl.parse(text).save(path := Path(directory) / f"m{suffix}")
            return [path.read_bytes(), *(extra_text.encode() for extra_text in extra_texts)]

    return make_seeds


def write_to_bytes(write: Callable[..., object], *contents: object) -> list[bytes]:
    files = [io.BytesIO() for _ in contents]
    for file, content in zip(files, contents, strict=True):
        write(file, content)
    return [file.getvalue() for file in files]


def make_npz_seeds() -> list[bytes]:
    uncompressed = write_to_bytes(lambda file, x: np.savez(file, W=x, b=x), *ARRAYS)
    return uncompressed + write_to_bytes(np.savez_compressed, *ARRAYS)


def make_parquet_seeds() -> list[bytes]:
    plain_table = pa.table({"A": ["a0", None], "x": [0.5, 2.0], "s[0,0]": [1, -1]})
    dictionary_table = pa.table({"B": pa.array(["b0", "b2"]).dictionary_encode(), "id": [[1], []]})
    minimal_options = {"compression": "none", "store_schema": False, "write_statistics": False}
    return [
        *write_to_bytes(
            lambda file, table: pq.write_table(table, file), plain_table, dictionary_table
        ),
        *write_to_bytes(
            lambda file, table: pq.write_table(table, file, **minimal_options),
            plain_table,
            dictionary_table,
        ),
    ]


ARRAYS = sample_files.TABLE, np.array(["a", "?"]), np.array(True), np.eye(2, dtype=">i2", order="F")
SPECIAL_LABEL_PGM = sample_files.PGM.replace("c0", '"<5 é"')
GRIDS = "1,2\n3,\n", ",a,b\na,1/2,.5\nb,0,1\n", "# W\nyes;no\n?;yes\n", "0\t1\n.5\t.5\n1.\t0.\n"
CASE_TABLES = (
    'A,B,x,id\na0,b1,0.5,1\n?,"b2",-1e3,\'=2\n',
    'A title\n\na;X;"s[0,0]"\r\nA1;1,5;-1\r\n;;\r\n',
    "A\na0\n\na1\n",
)
EVIDENCE_JSON = (
    '{"A": "a0", "x": -0.5, "s": [[1, null], ["?", -1]]}',
    '{"s[0, :]": "[1, ?]", "C": true}',
)

TARGETS = {
    "pgm": Target(".pgm", check_round_trip, collect_program_seeds),
    "bif": Target(
        ".bif",
        check_round_trip,
        make_model_seeds(SPECIAL_LABEL_PGM, ".bif", sample_files.BIF % sample_files.BIF_ROWS),
    ),
    "xmlbif": Target(
        ".xml", check_round_trip, make_model_seeds(SPECIAL_LABEL_PGM, ".xml", sample_files.XMLBIF)
    ),
    "net": Target(
        ".net",
        check_round_trip,
        make_model_seeds(SPECIAL_LABEL_PGM, ".net", sample_files.NET, sample_files.GAUSSIAN_NET),
    ),
    "xdsl": Target(
        ".xdsl",
        check_round_trip,
        make_text_seeds(
            sample_files.XDSL, sample_files.DETERMINISTIC_XDSL, sample_files.NOISY_MAX_XDSL
        ),
    ),
    "uai": Target(
        ".uai",
        check_round_trip,
        make_text_seeds(sample_files.UAI, sample_files.UAI.replace("BAYES", "c\nMARKOV")),
    ),
    "gaussian": Target(".json", check_round_trip, make_model_seeds(LINEAR_GAUSSIAN, ".json")),
    "gzip": Target(
        ".uai.gz", pgmdsl.load, lambda: [gzip.compress(sample_files.UAI.encode(), mtime=0)]
    ),
    "evidence": Target(".json", read_json_evidence, make_text_seeds(*EVIDENCE_JSON)),
    "evid": Target(
        ".evid",
        lambda path: read_uai_evidence(read_text(path), HYBRID_MODEL.variables),
        make_text_seeds("2 0 1 2 0", "1\n1 1 2 # one case"),
    ),
    "npy": Target(".npy", read_data_file, lambda: write_to_bytes(np.save, *ARRAYS)),
    "npz": Target(".npz", read_data_file, make_npz_seeds),
    "grid": Target(".csv", read_data_file, make_text_seeds(*GRIDS)),
    "table": Target(".csv", bind_table, make_text_seeds(*GRIDS, "A,b,a\n1,.5,.5\n0,1,0\n")),
    "chain": Target(".csv", pgmdsl.chain, make_text_seeds(*GRIDS)),
    "cases": Target(".csv", read_cases, make_text_seeds(*CASE_TABLES)),
    "parquet": Target(".parquet", read_cases, make_parquet_seeds),
}
