import warnings

import numpy as np
import pytest

import lowdim
from lowdim.cli import commands, main


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("pca X.npy -k many", "invalid components value"),
        ("pca X.npy --standardise", "mean --standardize?)\nSee 'lowdim pca --help'"),
        ("pca X.npy --columns 0-3", "numbered, as in 0,1 or 0:25"),
        ("regress X.npy -y none.npy", "no file has that name"),
        ("regress X.npy -y 0 --method ridge --shuffle", "without folds"),
        ("regress X.npy -y 0 --method lasso --seed 1", "without --shuffle"),
        ("pca none.npy", "No file matches: none.npy"),
        (
            "pca X.npy -k 99 --model m.npz",
            "the 25 feature(s)\nOn the command line, n_components is -k",
        ),
        ("pca X.npy --model X.npy --force", "also an input"),
        ("pca X.npy --model z.npy --scores z.npy", "same file"),
        ("pca X.npy --model m.npz --scores y.npy", "--force"),
        ("pca X.npy --model m.npz --scores z.xyz", "must end in"),
        ("pca X.npy --model m.npz --plot z.xyz", "must end in"),
        ("pca X.npy --model m.npz --plot z.png --panels cv", "not one of scree"),
        ("pca X.npy --model m.npz --plot z.png --color :2", "takes one column"),
        ("pca X.npy --panels scree", "without --plot"),
        ("pca X.npy --memory 1KiB", "needs"),
        ("pca X.npy --columns 25", "no column 25"),
        ("pca X.npy --drop :", "no columns"),
        ("pca pca.npz", "holds PCA"),
        ("transform X.npy X.npy z.npy", "not an .npz"),
        ("transform X.npy pca.npz z.npy", "name the model first"),
        ("transform pca.npz X.npy z.npy --columns -3:", "expecting 25"),
        ("predict pca.npz X.npy z.npy", "has no predict"),
        ("inverse pca.npz X.npy z.npy", "25 columns for 2 components"),
        ("regress X.npy -y price", "no column 'price'"),
        ("regress X.npy -y y.npy --predictions y.npy --force", "also an input"),
        ("regress X.npy X.npy -y y.npy", "has 300 rows, but the data has 600"),
        ("regress X.npy -y 0 --alpha 1", "--alpha does not apply"),
        ("regress X.npy -y 0 --method ridge --positive", "--positive does not apply"),
        ("regress X.npy -y 0 --method lasso --alpha 1 --cv 3", "--cv does not apply"),
        ("select X.npy -y 0 --output k.npy --out-dtype float16", "keep their type"),
        ("select X.npy", "name the target"),
        ("select X.npy -y 0 --keep 0", "is the target"),
        ("select X.npy --method correlation --model m.npz --plot z.png", "no picture"),
        ("covariance X.npy --weights y.npy --model y.npy --force", "also an input"),
        ("info X.npy --plot z.png", "does not apply"),
    ],
)
def test_errors_are_brief_and_write_nothing(X, fail, command, message):
    np.save("y.npy", X[:, 0])
    lowdim.PCA(2).fit(X).save("pca.npz")
    assert message in fail(command)


def test_a_damaged_archive_is_named(X, fail, tmp_path):
    np.savez(path := tmp_path / "x.npz", X)
    path.write_bytes(path.read_bytes().replace(b"PK\x01\x02", b"PK\x01\x03"))
    assert "x.npz is damaged" in fail("info x.npz")


def test_patterns_that_the_shell_expanded_do_no_harm(X, run, fail):
    for name in ("p1.npy", "p10.npy", "p2.npy"):
        np.save(name, X)
    assert "quote the pattern" in fail("pca p1.npy p10.npy p2.npy")
    run("pca p*.npy -k 2 --model m.npz")
    assert "looks like an input" in fail("transform m.npz p1.npy p2.npy --force")


def test_covariances_that_do_not_belong_together(run, fail):
    run("covariance X.npy --model a.npz")
    run("covariance X.npy --columns :3 --model b.npz")
    run("covariance X.npy --ddof 0 --model c.npz")
    assert "b.npz does not match" in fail("merge a.npz b.npz")
    assert "ddof" in fail("merge a.npz c.npz")
    assert "twice" in fail("merge a.npz ./a.npz")


def test_names_cannot_steer_the_terminal(fail):
    assert r"\x1b[2J" in fail("pca '\x1b[2J.npy'")
    assert r"\x1b[2J" in fail("pca X.npy '--\x1b[2J'")


@pytest.mark.parametrize(
    ("error", "message"), [(KeyboardInterrupt(), "interrupted"), (KeyError(3), "--traceback")]
)
def test_no_traceback_unless_asked(fail, monkeypatch, error, message):
    def command(args):
        raise error

    monkeypatch.setitem(commands.COMMANDS, "info", command)
    assert message in fail("info X.npy")
    if isinstance(error, Exception):
        with pytest.raises(KeyError):
            main(["info", "X.npy", "--traceback"])


def test_warnings_and_progress_go_to_standard_error(X, capsys):
    with warnings.catch_warnings(action="default"):
        command = "regress X.npy -y 0 --method lasso --alpha 1e-4 --max-iter 1 --tol 0 --progress"
        assert main([*command.split(), "--json"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("{")
    assert "B/s" in err
    assert err.splitlines()[-1].startswith("lowdim: warning: ")


def test_help_loads_nothing_heavy(python):
    script = """
        import contextlib, sys, lowdim.cli
        for words in ["--help"], ["pca", "--help"]:
            with contextlib.suppress(SystemExit):
                lowdim.cli.main(words)
        print(*sys.modules)
    """
    words = python(script).split()
    assert words.count("examples:") == 2
    assert not {"numpy", "numba", "matplotlib"} & set(words)
