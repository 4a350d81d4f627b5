"""Files with named columns and labels."""

from pathlib import Path

import anndata
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lowdim


@pytest.fixture
def frame(X):
    frame = pd.DataFrame(X[:40, :4].astype(float), columns=["age", "area", "a, b", "price"])
    frame.insert(0, "group", ["$x", "_y$"] * 20)
    frame.to_csv("table.csv", index=False)
    return frame


def test_labels_are_reported_drawn_and_carried(frame, run):
    assert "label columns: group" in run("info table.csv")
    text = run("pca table.csv -k 2 --scores z.csv --plot p.svg --panels scores --color group")
    assert "not used as numbers: group" in text
    assert "_y$" in Path("p.svg").read_text()
    scores = pd.read_csv("z.csv")
    assert scores.pop("group").equals(frame.group)
    assert_allclose(scores, lowdim.PCA(2).fit_transform(frame.iloc[:, 1:]), atol=1e-12)


def test_columns_by_name(frame, run):
    frame.assign(notes=["7", "lost"] * 20).to_csv("mixed.csv", index=False)
    report = run("""regress mixed.csv -y price --columns '"a, b",age' --model m.npz --json""")
    expected = lowdim.LinearRegression().fit(frame[["a, b", "age"]], frame.price)
    assert report["feature_names"] == ["a, b", "age"]
    assert_allclose(report["coef"], expected.coef_)
    run("predict m.npz table.csv p.csv")
    assert_allclose(pd.read_csv("p.csv").prediction, expected.predict(frame))


def test_a_dropped_column_may_hold_anything_and_reaches_no_output(frame, run):
    frame.assign(notes=["7", "lost"] * 20, owner="secret").to_csv("mixed.csv", index=False)
    report = run("pca mixed.csv -k 2 --drop notes,owner,age --scores z.csv --json")
    assert report["feature_names"] == ["area", "a, b", "price"]
    assert pd.read_csv("z.csv").iloc[:, :-2].equals(frame[["group"]])


def test_colours_from_a_column_that_is_left_out(frame, run):
    run("pca table.csv --columns age,area --color price --plot p.svg --panels scores")
    picture = Path("p.svg").read_text()
    assert "price" in picture
    assert "legend" not in picture


def test_targets_and_colours_from_beside_the_matrix(X, frame, run):
    rows, notes = X[:40, 5:8], frame[["group", "price"]].rename(index=str)
    notes.assign(embedding=list(rows)).to_parquet("rows.parquet")
    anndata.AnnData(rows, notes).write_h5ad("rows.h5ad")
    expected = lowdim.LinearRegression().fit(rows, frame.price).coef_
    for name in ("rows.parquet", "rows.h5ad"):
        assert_allclose(run(f"regress {name} -y price --json")["coef"], expected)
    run("pca rows.h5ad --color group --plot p.svg --panels scores")
    assert "_y$" in Path("p.svg").read_text()


def test_text_options_reach_the_reader(frame, run):
    text = frame.rename(columns={"age": "âge"}).to_csv(index=False, sep="\t", decimal=",")
    Path("odd.txt").write_text("A title\n" + text, encoding="latin-1")
    report = run(
        "covariance odd.txt --delimiter tab --decimal , --encoding latin-1 --skip 1 --json"
    )
    assert report["feature_names"][0] == "âge"
    assert_allclose(report["mean"], frame.iloc[:, 1:].mean())


def test_a_name_that_could_be_a_position(frame, run, fail):
    Path("numbered.csv").write_text("id,1,2,3\nx,1,20,300\ny,3,40,500\n")
    assert "both a position and" in fail("covariance numbered.csv --header 1 --columns 1,2")
    assert run("""covariance numbered.csv --header 1 --columns '"1","2"' --json""")["mean"] == [
        2,
        30,
    ]
    assert "is a label" in fail("regress table.csv -y group")


def test_a_zarr_folder_needs_force_too(X, run, fail):
    run("pca X.npy -k 2 --scores z.zarr")
    assert "--force" in fail("pca X.npy -k 3 --scores z.zarr")
    assert "inside" in fail("pca X.npy --scores z.zarr --model z.zarr/m.npz --force")
    run("pca X.npy -k 3 --scores z.zarr --force")
    assert run("info z.zarr --json")["n_features"] == 3
