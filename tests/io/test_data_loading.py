"""Loading data from Python objects and from files in common dialects."""

import gzip
import io
import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from helpers import corrupt_text
from scipy import sparse

import pgmdsl
from pgmdsl.io.formats.data_loading import read_data

W = np.array([[1, 0.5, -2], [0, 3, 4.25]])
CANONICAL_CSV = "1,0.5,-2\n0,3,4.25\n"
MODEL = "data W\nvar v[2], h[3] {0, 1}\nenergy -v @ W @ h / 4\n"


def write_file(tmp_path, content, name="w.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def serialise_arrays(save, *arrays, **keywords):
    save(file := io.BytesIO(), *arrays, **keywords)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("w.csv", CANONICAL_CSV),
        ("w.CSV", "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n") + "\r\n\r\n"),
        ("w.csv", ' 1 , "0.5", -2e0\n\n0, +3, 17/4'),
        ("w.csv", "a,b,c\n" + CANONICAL_CSV),
        ("w.csv", ("a,b,c\n" + CANONICAL_CSV).replace("\n", ",\n")),
        ("w.csv", CANONICAL_CSV.replace(",", ";")),
        ("w.csv", CANONICAL_CSV.replace(",", "\t")),
        ("w.csv", pd.DataFrame(W).to_csv()),
        ("w.csv", pd.DataFrame(W).to_csv(index=False)),
        ("w.csv", pd.DataFrame(W, ["x", "y"], ["a", "b", "c"]).to_csv()),
        ("w.csv", '"","V1","V2","V3"\n"1",1,0.5,-2\n"2",0,3,4.25\n'),
        ("w.csv", serialise_arrays(np.savetxt, W, delimiter=",", header="the weights")),
        ("w.csv", CANONICAL_CSV.replace(",", ";").replace(".", ",")),
        ("w.txt", serialise_arrays(np.savetxt, W, header="the weights")),
        ("w.csv.gz", gzip.compress(CANONICAL_CSV.encode())),
        ("w.npy", serialise_arrays(np.save, np.asfortranarray(W, ">f4"))),
        ("w.npz", serialise_arrays(np.savez_compressed, W)),
        ("w.npz", serialise_arrays(np.savez, a=[1], W=W)),
    ],
    ids=range(18),
)
def test_array_is_read_from_every_format_and_dialect(tmp_path, name, content):
    assert np.array_equal(read_data("W", write_file(tmp_path, content, name)), W)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1\n\nNA\n?\n2\n", [1, np.nan, np.nan, np.nan, 2]),
        ("seen\n0\n1\n", [0, 1]),
        ("True,FALSE,", [1, 0, np.nan]),
        (",1\n1,0\n", [[np.nan, 1], [1, 0]]),
        ("#N/A,1\n1,0\n", [[np.nan, 1], [1, 0]]),
        ("null\n1\n-\n", [np.nan, 1, np.nan]),
        (pd.Series([1, None, 0]).to_csv(index=False), [1, np.nan, 0]),
        ("none,mild", ["none", "mild"]),
        ("0.4", 0.4),
        ("rain,,sun", ["rain", "", "sun"]),
    ],
)
def test_csv_vectors_missing_values_and_labels(tmp_path, content, expected):
    np.testing.assert_array_equal(read_data("x", write_file(tmp_path, content)), expected)


class UnpickleDetector:
    def __reduce__(self):
        return pytest.fail, ("data was unpickled",)


OVERSIZED_NPY_HEADER = serialise_arrays(
    np.lib.format.write_array_header_1_0,
    {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 2},
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("w.npy", serialise_arrays(np.save, np.array([UnpickleDetector()])), "never loaded"),
        ("w.npz", serialise_arrays(np.savez, W=np.array([UnpickleDetector()])), "never loaded"),
        ("w.npy", pickle.dumps(UnpickleDetector()), "cannot read"),
        ("w.npy", serialise_arrays(np.save, W)[:-8], "cannot read"),
        ("w.npy", OVERSIZED_NPY_HEADER, "1,000,000,000,000 elements"),
        ("w.npy", serialise_arrays(np.save, W * 1j), "complex"),
        ("w.npz", serialise_arrays(np.savez, a=W, b=W), "no array W; it has a, b"),
        ("w.mat", CANONICAL_CSV, "cannot tell the format"),
        ("w.csv", "1;0,5;-2\n0;3;4.250\n", "decimals or thousands"),
        ("w.csv", "1 500\n3 425\n", "either values or thousands"),
        ("w.csv", "1,0.5,-2\n0,3\n", "w.csv:2:1: error: this row has 2 values"),
        ("w.csv", "1,0.5,-2\n0,3,4.2S\n", "w.csv:2:1: error: 4.2S is not a number"),
        ("w.csv", "\n", "holds no values"),
        ("w.csv", "1,0.5,-2\n0,,4.25\n", r"3:13: error: W\[1,1\] is missing"),
        ("w.csv", "1,0.5\n0,3\n", "shapes do not match for @"),
    ],
    ids=range(15),
)
def test_invalid_data_file_is_rejected(tmp_path, name, content, message):
    with pytest.raises(pgmdsl.ModelError, match=message):
        pgmdsl.parse(MODEL, data={"W": write_file(tmp_path, content, name)})


def test_corrupt_data_files_raise_only_model_errors(tmp_path):
    rng, rejected_count = random.Random(0), 0
    files = {
        "w.csv": pd.DataFrame(W).to_csv().encode(),
        "w.npy": serialise_arrays(np.save, W),
        "w.npz": serialise_arrays(np.savez_compressed, W),
    }
    for name, content in [*files.items()] * 300:
        try:
            read_data(
                "W",
                write_file(
                    tmp_path,
                    corrupt_text(content.decode("latin1"), rng).encode("latin1"),
                    name,
                ),
            )
        except pgmdsl.ModelError:
            rejected_count += 1
    assert rejected_count > 400


@pytest.mark.parametrize(
    "source", [W.tolist(), pd.DataFrame(W), sparse.csr_array(W), W.astype(object)], ids=range(4)
)
def test_array_is_read_from_python_objects(source):
    assert np.array_equal(read_data("W", source), W)


def test_model_copies_and_validates_its_data():
    weights = W.copy()
    model = pgmdsl.parse(MODEL, data={"W": weights})
    expected, weights[:] = pgmdsl.parse(MODEL, data={"W": W}).query().log_z, 0
    assert model.query().log_z == expected
    with pytest.raises(pgmdsl.ModelError, match=r"no data w\n.*did you mean W"):
        pgmdsl.parse(MODEL, data={"W": W, "w": W})
    with pytest.raises(pgmdsl.ModelError, match=r"W\[i\]\[2\] is missing .*, where i = 1"):
        pgmdsl.parse(
            "data W\nvar a {0, 1}\nfor i in 0..1 { energy a * sum(W[i]) }",
            {"W": [[1, 2, 3], [1, 2, None]]},
        )


def test_boolean_data_is_accepted_as_evidence(tmp_path):
    model = pgmdsl.parse(
        "data o\nvar y[2] {True, False}\nevidence y = o", {"o": write_file(tmp_path, "false,true")}
    )
    assert model.query("y").evidence == {"y[0]": "False", "y[1]": "True"}


def test_arrays_on_the_command_line(pgm, tmp_path):
    model, data = (
        write_file(tmp_path, MODEL, "m.pgm"),
        ("--data", f"W={write_file(tmp_path, CANONICAL_CSV)}"),
    )
    assert pgm("check", model, *data)[1].endswith("no errors, 5 variables\n")
    assert pgm("check", model, "--data", "W=[[1, 2, 3], [4, 5, -6]]")[0] == 0
    assert "the data W was not given" in pgm("check", model)[2]
    expected = pgmdsl.load(model, {"W": W}).query("v", evidence={"h": [1, None, 1]})["v[1]"]["1"]
    evidence = write_file(tmp_path, '{"h": [1, null, "1"]}', "e.json")
    for evidence_options in (
        ["-e", "h=[1,?,1]"],
        ["-e", "h[0..0]=1", "-e", "h[2]=1"],
        ["--evidence-file", evidence],
    ):
        status, out, _ = pgm("query", model, "v", "--json", *data, *evidence_options)
        assert (status, json.loads(out)["marginals"]["v[1]"]["1"]) == (0, expected)
    lattice = write_file(tmp_path, "var s[2, 2] {-1, 1}\nevidence s = [[1, -1], [-1, 1]]", "s.pgm")
    assert (
        pgm("sample", lattice, "s[1, :], s[0,0]", "-n", 1)[1]
        == '"s[1,0]","s[1,1]","s[0,0]"\n-1,1,1\n'
    )
