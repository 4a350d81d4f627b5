import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lowdim.cli import main
from tests.reference import sample, svd_pca

X = sample(300, 25, "f4")


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)


def test_pca_then_transform(capsys):
    assert main(["pca", "X.npy", "--model", "m.npz", "--scores", "a.npy"]) == 0
    assert "100.00%" in capsys.readouterr().out
    assert main(["transform", "m.npz", "X.npy", "X.npy", "b.npy"]) == 0
    assert_allclose(np.load("b.npy"), np.tile(np.load("a.npy"), (2, 1)), atol=1e-5)


def test_a_raw_file_as_json(capsys):
    X.tofile("X.bin")
    command = "pca X.bin --dtype float32 --width 25 --columns 2:9 -k 0.5 --standardize --json"
    assert main(command.split()) == 0
    variances = json.loads(capsys.readouterr().out)["explained_variance"]
    assert_allclose(variances, svd_pca(X[:, 2:9], standardize=True)[0][: len(variances)])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pca none.npy", "No file matches"),
        ("pca X.npy -k 99 --model m.npz", "more than the 25"),
        ("pca X.npy --model X.npy --force", "also an input"),
        ("pca X.npy --model z.npy --scores z.npy", "same file"),
        ("pca X.npy --scores old.npy", "--force"),
        ("pca X.npy --memory 1KiB", "needs"),
        ("transform X.npy X.npy z.npy", "not an .npz"),
    ],
)
def test_errors_are_one_line_and_write_nothing(capsys, command, message):
    np.save("old.npy", X)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(os.listdir()) == ["X.npy", "old.npy"]


def test_patterns_that_the_shell_expanded_do_no_harm(capsys):
    for name in ("p1.npy", "p10.npy", "p2.npy"):
        np.save(name, X)
    assert main(["pca", "p1.npy", "p10.npy", "p2.npy"]) == 1
    assert "quote the pattern" in capsys.readouterr().err
    assert main(["pca", "p*.npy", "-k", "2", "--model", "m.npz"]) == 0
    assert main(["transform", "m.npz", "p1.npy", "p2.npy", "--force"]) == 1
    assert np.load("p2.npy").shape == X.shape


def test_help_does_not_load_numpy(python):
    script = "import sys, lowdim.cli; lowdim.cli._parser().format_help(); print(*sys.modules)"
    assert "numpy" not in python(script).split()
