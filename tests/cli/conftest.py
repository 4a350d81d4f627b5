import json
import shlex

import numpy as np
import pytest

from lowdim.cli import main
from tests.reference import sample


@pytest.fixture
def X(tmp_path, monkeypatch):
    """The rows of `X.npy`, in a scratch folder that is the current one."""
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", rows := sample(300, 25, "f4"))
    return rows


@pytest.fixture
def run(X, capsys):
    """Run a command that must succeed, and return its text, or its JSON parsed strictly."""

    def run(command):
        status, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert (status, err) == (0, "")
        return json.loads(out, parse_constant=pytest.fail) if "--json" in command else out

    return run


@pytest.fixture
def fail(X, capsys, tmp_path):
    """Run a command that must fail briefly and change no file, and return its message."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fail(command):
        before = files()
        try:
            status = main(shlex.split(command))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        assert (status != 0, out) == (True, "")
        assert len(err.splitlines()) in (1, 2)
        assert files() == before
        return err

    return fail
