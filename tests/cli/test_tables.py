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


@pytest.mark.parametrize("name", ["ids.csv", "ids.parquet"])
def test_a_model_remembers_its_labels_and_what_was_dropped(frame, run, name):
    def written(path):
        return pd.read_csv(path, dtype=str).columns.tolist()

    frame = frame.assign(id=range(7, 47), owner="secret", notes=["7", "lost"] * 20)
    frame.to_csv("ids.csv", index=False)
    frame.to_parquet("ids.parquet")
    run(f"pca {name} -k 2 --labels id --drop owner,notes --model m.npz --scores z.csv")
    run(f"transform m.npz {name} again.csv")
    assert Path("again.csv").read_text() == Path("z.csv").read_text()
    assert written("again.csv") == ["group", "id", "pca0", "pca1"]
    run("inverse m.npz z.csv back.csv")
    assert written("back.csv")[:3] == ["group", "id", "age"]
    run("transform m.npz table.csv fewer.csv")
    assert written("fewer.csv") == ["group", "pca0", "pca1"]
    run(f"transform m.npz {name} more.csv --labels owner --drop id")
    assert written("more.csv") == ["group", "owner", "pca0", "pca1"]


def test_scores_are_matched_by_name_and_escaped_names_read_back(frame, run):
    frame.rename(columns={"age": "-log p"}).to_csv("table.csv", index=False)
    run("pca table.csv --model m.npz --scores z.csv")
    pd.read_csv("z.csv").iloc[:, ::-1].to_csv("reversed.csv", index=False)
    run("inverse m.npz reversed.csv back.csv")
    assert_allclose(pd.read_csv("back.csv")["'-log p"], frame.age)
    run("transform m.npz back.csv again.csv")
    assert_allclose(pd.read_csv("again.csv").pca0, pd.read_csv("z.csv").pca0)


def test_matrices_name_their_rows(frame, run):
    frame.rename(columns={"age": "=1+1"}).to_csv("table.csv", index=False)
    run("pca table.csv -k 2 --loadings v.csv")
    assert pd.read_csv("v.csv", index_col=0).index.tolist() == ["pca0", "pca1"]
    run("covariance table.csv --correlation r.csv --covariance c.parquet")
    found = pd.read_csv("r.csv", index_col=0)
    assert found.index.tolist() == found.columns.tolist() == ["'=1+1", "area", "a, b", "price"]
    assert_allclose(found, frame.iloc[:, 1:].corr())
    assert lowdim.scan("r.csv").shape == lowdim.scan("c.parquet").shape == (4, 4)


def test_inputs_that_are_not_mistakes_and_one_that_is(frame, run, fail):
    frame.to_csv("table2.csv", index=False)
    assert "80 rows" in run("pca table.csv table2.csv --model m.npz")
    assert "is a saved model" in fail("isomap m.npz")


def test_kept_columns_keep_their_types_and_are_never_rounded(X, run, fail):
    table = pd.DataFrame(
        {"mass": X[:9, 0], "count": [10**15, *range(8)], "flag": X[:9, 1] > X[0, 1]}
    )
    table.to_parquet("mixed.parquet")
    keep_all = "--method correlation --threshold 1 --output"
    run(f"select mixed.parquet {keep_all} kept.parquet")
    lowdim.CorrelationFilter(1).fit_transform(table, out="frame.parquet")
    assert pd.read_parquet("kept.parquet").equals(table)
    assert pd.read_parquet("frame.parquet").equals(table)
    run(f"select mixed.parquet {keep_all} kept.csv")
    assert ",1000000000000000,0\n" in Path("kept.csv").read_text()

    table["count"] += 2**60
    table.to_parquet("long.parquet")
    table.to_csv("long.csv", index=False)
    for name in ("long.parquet", "long.csv"):
        assert "'count' of long" in fail(f"select {name} {keep_all} out.csv")
        run(f"select {name} --labels count {keep_all} {name}.csv")
        assert pd.read_csv(f"{name}.csv")["count"].equals(table["count"])


def test_labels_of_one_name_are_never_merged(X, run, fail):
    Path("twice.csv").write_text("n,n,a,b\nw,x,1,2\ny,z,3,5\n")
    run("pca twice.csv -k 1 --scores z.csv")
    assert Path("z.csv").read_text().startswith('"n","n","pca0"\n"w","x",')
    assert "several columns named 'n'" in fail("pca twice.csv --scores z.parquet")
    with pytest.raises(ValueError, match="several columns named 'n'"):
        lowdim.scan("twice.csv").read_labels()
