"""Commands never overwrite their input files with a loss of content."""

import pytest

GAUSSIAN_PAIR = "node X : normal(0, sd = 1)\nnode Y | X : normal(X, sd = 1)\n"


@pytest.mark.parametrize(
    "content",
    [b"Survey\nX;id\n1,5;a\n", b"X;id\n1,5;a\n", b"X,id\n1,\xe9t\xe9\n", b"X,id\n1,=A1\n"],
)
def test_lossy_overwrite_of_a_case_file_is_rejected(pgm, tmp_path, content):
    (model := tmp_path / "m.pgm").write_text(GAUSSIAN_PAIR)
    (cases := tmp_path / "c.csv").write_bytes(content)
    status, _, error = pgm("predict", model, cases, "Y", "--keep-all", "-o", cases)
    assert (status, "would lose" in error, cases.read_bytes()) == (2, True, content)


def test_output_cannot_overwrite_a_data_file(pgm, tmp_path):
    (model := tmp_path / "m.pgm").write_text("data y\nnode X : normal(mean(y), sd = 1)")
    (data := tmp_path / "in.csv").write_text("1.5\n2.5\n")
    (cases := tmp_path / "c.csv").write_text("X\n1\n")
    for command in (["sample", model], ["predict", model, cases, "X"]):
        status, _, error = pgm(*command, "--data", f"y={data}", "-o", data)
        assert (status, "would replace the input" in error) == (2, True)
    assert data.read_text() == "1.5\n2.5\n"
