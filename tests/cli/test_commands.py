import re
from pathlib import Path

import numpy as np
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from tests.reference import covariance, svd_pca


def test_pca_then_transform_then_inverse(X, run):
    assert "100.00%" in run("pca X.npy --model m.npz --scores a.npy --loadings v.npy")
    assert_array_equal(np.load("v.npy"), lowdim.load("m.npz").components_)
    report = run("transform m.npz X.npy X.npy b.npy --json")
    assert (report["shape"], report["dtype"], report["output"]) == ([600, 25], "float32", "b.npy")
    assert_allclose(np.load("b.npy"), np.tile(np.load("a.npy"), (2, 1)), atol=1e-5)
    run("inverse m.npz a.npy b.npy --force --out-dtype float64")
    assert_allclose(np.load("b.npy"), X, atol=1e-4)
    assert run("info m.npz") == run("pca X.npy")


def test_a_raw_file_as_json(X, run):
    X.tofile("X.bin")
    report = run("pca X.bin --dtype float32 --width 25 --columns 2:9 -k 0.5 --standardize --json")
    variances = report["explained_variance"]
    assert_allclose(variances, svd_pca(X[:, 2:9], standardize=True)[0][: len(variances)])


def test_info_counts_what_a_fit_would_refuse(run):
    rows = np.random.default_rng(0).normal(size=(40_000, 4)) + 1e9
    rows[::7, 0], rows[5, 1], rows[:, 2], rows[:, 3] = np.nan, np.inf, np.nan, 0.1
    np.save("p1.npy", rows[:9])
    np.save("p2.npy", rows[9:])
    assert "40,000 rows, 4 columns of float64" in run("info p*.npy")
    report, finite = run("info p*.npy --stats --json"), np.ma.masked_invalid(rows[:, :2])
    assert (report["missing"], report["infinite"]) == ([5715, 0, 40_000, 0], [0, 1, 0, 0])
    assert report["max"] == [*finite.max(axis=0), None, 0.1]
    assert_allclose(report["mean"][:2], finite.mean(axis=0), rtol=1e-13)
    assert_allclose(report["deviation"][:2], finite.std(axis=0, ddof=1), rtol=1e-7)
    assert report["deviation"][2:] == [None, 0]
    np.save("vector.npy", rows[:, 3])
    assert "40,000 rows, 1 column" in run("info vector.npy")


def test_merged_covariances_give_the_pca_of_all_rows(X, run):
    for i, part in enumerate([X[:100], X[100:]]):
        np.save(f"p{i}.npy", part)
        run(f"covariance p{i}.npy --model s{i}.npz")
    assert "300 rows" in run("merge s*.npz --model all.npz --covariance c.npy --correlation r.npy")
    assert_allclose(np.load("c.npy"), covariance(X), atol=1e-10)
    assert_allclose(np.load("r.npy"), np.corrcoef(X.T), atol=1e-10)
    assert_allclose(run("pca all.npz -k 3 --json")["explained_variance"], svd_pca(X)[0][:3])


def test_missing_genotypes(run, fail):
    calls = np.random.default_rng(0).integers(-1, 3, (60, 8))
    gaps = np.where(calls < 0, np.nan, calls)
    filled = np.where(calls < 0, np.nanmean(gaps, axis=0), calls)
    to_bed("g.bed", gaps)
    np.save("g.npy", calls)
    np.save("y.npy", y := filled[:, 0] - filled[:, 1])
    assert run("info g.bed --stats --json")["missing"] == (calls < 0).sum(axis=0).tolist()
    assert "--missing mean" in fail("pca g.bed")
    for data in ("g.bed --missing mean", "g.npy --missing mean --missing-value -1"):
        assert_allclose(run(f"pca {data} --json")["explained_variance"], svd_pca(filled)[0], 1e-5)
        run(f"regress {data} -y y.npy --predictions p.npy --force")
        assert_allclose(np.load("p.npy"), y, atol=1e-5)


def test_a_weighted_pca_is_that_of_repeated_rows(X, run):
    np.save("w.npy", weights := np.arange(300) % 3)
    report = run("pca X.npy -k 3 --weights w.npy --scores z.npy --json")
    assert_allclose(report["explained_variance"], svd_pca(X.repeat(weights, 0))[0][:3])
    assert np.load("z.npy").shape == (300, 3)


def test_weights_from_a_column_or_a_file(X, run):
    np.save("w.npy", weights := np.arange(300) % 3)
    np.save("both.npy", np.column_stack([weights, X]))
    for command in ("X.npy --weights w.npy", "both.npy --weights 0"):
        assert_allclose(
            run(f"covariance {command} --json")["variance"], covariance(X, weights).diagonal()
        )


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--no-intercept", lowdim.LinearRegression(fit_intercept=False)),
        ("--method ridge --alpha 3 --standardize", lowdim.Ridge(3, standardize=True)),
        ("--method ridge --alpha 1,99 --cv 3", lowdim.RidgeCV([1, 99], cv=3)),
        ("--method lasso --alpha 0.01 --positive", lowdim.Lasso(0.01, positive=True)),
        ("--method lasso --rule 1se --eps 0.1", lowdim.LassoCV(rule="1se", eps=0.1)),
        ("--method elastic-net --alpha 0.01 --l1-ratio 0.2", lowdim.ElasticNet(0.01, l1_ratio=0.2)),
        ("--method elastic-net --l1-ratio 0.2,1", lowdim.ElasticNetCV(l1_ratio=[0.2, 1])),
        ("--method pcr -k 2", lowdim.PCR(2)),
        ("--method pcr --max-components 3", lowdim.PCR(max_components=3)),
    ],
)
def test_regress_then_predict(X, run, options, model):
    model.fit(X[:, :5], X[:, -1])
    report = run(f"regress X.npy --columns :5 -y -1 {options} --model m.npz --json")
    assert report["class"] == type(model).__name__
    assert_allclose(report["coef"], model.coef_, atol=1e-9)
    report = run("predict m.npz X.npy p.npy --columns :5 -y 24 --json")
    assert_allclose(report["r2"], model.score(X[:, :5], X[:, -1]), atol=1e-9)
    assert_allclose(np.load("p.npy"), model.predict(X[:, :5]))


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ("", [1, 2, 3]),
        ("--columns 1:", [1, 2, 3]),
        ("--columns 3,1:3", [3, 1, 2]),
        ("--drop 1", [2, 3]),
    ],
)
def test_a_model_remembers_which_unnamed_columns_it_took(X, run, options, columns):
    np.save("four.npy", X[:, :4])
    np.save("bare.npy", X[:, columns])
    expected = lowdim.LinearRegression().fit(X[:, columns], X[:, 0]).predict(X[:, columns])
    for command in (f"regress four.npy -y 0 {options} --model m.npz", "info m.npz"):
        assert re.findall(r"^x(\d)", run(command), re.MULTILINE) == list(map(str, columns))
    for arguments in ("four.npy", "bare.npy", "-y 0 four.npy", f"{options} four.npy"):
        run(f"predict --force m.npz {arguments} p.npy")
        assert_allclose(np.load("p.npy"), expected)


def test_shuffled_folds_suit_a_sorted_file(X, run):
    np.save("sorted.npy", np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=0))
    command = "regress sorted.npy -y 0 --method lasso --json"
    shuffled = run(f"{command} --shuffle --model m.npz")["cv_mean"]
    assert min(shuffled) < 0.8 * min(run(command)["cv_mean"])
    assert shuffled == run(f"{command} --shuffle --seed 0")["cv_mean"]
    assert shuffled != run(f"{command} --shuffle --seed 1")["cv_mean"]
    assert lowdim.load("m.npz").cv == 5


def test_targets_in_several_columns_or_in_a_file(X, run):
    np.save("Y.npy", X[:, :2])
    expected = lowdim.LinearRegression().fit(X[:, 2:], X[:, :2])
    for options in ("-y 0,1", "-y Y.npy --drop :2"):
        assert "std. error" in run(f"regress X.npy {options} --predictions p.npy --force")
        assert_allclose(np.load("p.npy"), expected.predict(X[:, 2:]))


def test_select_keeps_the_files_own_column(X, run):
    report = run("select X.npy -y 0 --columns :8 --method best -k 2 --keep 7 --output k.npy --json")
    expected = lowdim.SubsetSelector("best", n_features=2, keep=[6]).fit(X[:, 1:8], X[:, 0])
    assert report["selected"] == expected.get_support(indices=True).tolist()
    assert_array_equal(np.load("k.npy"), expected.transform(X[:, 1:8]))


def test_the_correlation_filter_then_transform(X, run):
    np.save("twins.npy", X[:, [0, 1, 0]])
    assert "kept 2 of 3" in run("select twins.npy --method correlation --model m.npz")
    run("transform m.npz twins.npy k.npy")
    assert_array_equal(np.sort(np.load("k.npy")), np.sort(X[:, :2]))


def test_isomap(X, run):
    assert "residual variance" in run("isomap X.npy --neighbors 12 --scores z.npy")
    assert_array_equal(np.load("z.npy"), lowdim.Isomap(12).fit_transform(X))


@pytest.mark.parametrize(
    ("command", "axis_titles"),
    [
        ("pca X.npy --color 3", ["share of the variance", "PC2 ("]),
        ("pca X.npy -k 1", ["share of the variance"]),
        ("pca X.npy -k 2 --panels biplot,loadings,reconstruction", ["loading", "rebuilt from 2"]),
        ("transform m.npz X.npy z.npy", ["PC2 ("]),
        ("info m.npz", ["share of the variance", "loading"]),
        ("covariance X.npy --columns :3", ["correlation"]),
        ("regress X.npy -y 0 --columns :4 --method ridge", ["penalty", "coefficient"]),
        ("select X.npy -y 0 --columns :4", ["BIC", "coefficient"]),
        ("isomap X.npy", ["residual variance", "coordinate 2"]),
    ],
)
def test_pictures(X, run, command, axis_titles):
    lowdim.PCA(2).fit(X).save("m.npz")
    assert "wrote p.svg" in run(f"{command} --plot p.svg")
    assert all(title in Path("p.svg").read_text() for title in axis_titles)
