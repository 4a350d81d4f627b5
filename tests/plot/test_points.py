import itertools
import tempfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from bed_reader import to_bed
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim import plot

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4)) * [4, 3, 2, 1]
MANY = RANDOM.normal(size=(100_001, 3)) * [3, 2, 1]


def test_points_are_the_scores(ax):
    pca = lowdim.PCA(whiten=True).set_output(transform="pandas").fit(X)
    assert plot.scores(pca, scipy.sparse.csr_array(X), components=(2, 0), ax=ax) is ax
    assert_allclose(ax.collections[0].get_offsets(), pca.transform(X).iloc[:, [2, 0]], atol=1e-12)
    assert ax.get_xlabel() == f"PC3 ({pca.explained_variance_ratio_[2]:.1%})"


def test_colours_stay_with_their_points(ax):
    plot.scores(X, color=np.where(X[:, 0] > 0, "right", "left"), ax=ax)
    (points,) = ax.collections
    is_first = (points.get_facecolors()[:, :3] == to_rgb("C0")).all(axis=1)
    assert_array_equal(is_first, points.get_offsets()[:, 0] < 0)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["left", "right"]


def test_the_smallest_of_many_groups_share_a_colour(ax):
    plot.scores(X, color=[f"g{min(i, 30):02}" for i in range(60)], ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()][-2:] == ["g30", "12 others"]


def test_a_long_file_becomes_a_histogram_of_every_row(ax, tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", MANY)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pca = lowdim.PCA(2).fit(MANY)
    with lowdim.config(memory="8MiB"):
        plot.scores(pca, tmp_path / "X.npy", bins=20, ax=ax)
    (image,) = ax.images
    expected = np.histogram2d(*pca.transform(MANY).T, 20, np.reshape(image.get_extent(), (2, 2)))[0]
    assert_array_equal(image.get_array().filled(0), expected.T)
    assert expected.sum() == len(MANY)
    assert [path.name for path in tmp_path.iterdir()] == ["X.npy"]


def test_the_limit_for_points(ax):
    plot.scores(MANY[:100_000], ax=ax)
    assert (len(ax.collections), len(ax.images)) == (1, 0)


def test_an_image_mixes_colours_within_its_limits(ax):
    plot.scores(MANY, color=MANY[:, 0] > 0, limits=((-1, 1), (0, 1)), bins=2, ax=ax)
    assert_allclose(ax.images[0].get_array()[0, :, :3], [to_rgb("C0"), to_rgb("C1")])
    assert ax.get_xlim() == (-1, 1)


def test_equal_rows_and_missing_colours_can_be_drawn(ax):
    color = np.where(MANY[:, 0] > 0, np.nan, 0.5)
    plot.scores(np.ones((len(MANY), 2), "f2"), color=color, bins=3, ax=ax)
    assert np.count_nonzero(ax.images[0].get_array()[..., 3]) == 1


@pytest.mark.parametrize("whiten", [False, True])
def test_a_biplot_rebuilds_the_columns(ax, whiten):
    pca = lowdim.PCA(2, whiten=whiten).fit(X)
    plot.biplot(pca, X, ax=ax)
    tips = {text.get_text(): text.xy for text in ax.texts}
    shown = ax.collections[0].get_offsets().data @ np.transpose([tips[f"x{j}"] for j in range(4)])
    rebuilt = pca.inverse_transform(pca.transform(X)) - pca.mean_
    assert_allclose(shown / shown[0, 0], rebuilt / rebuilt[0, 0], atol=1e-9)


def test_names_of_equal_columns_do_not_overlap(ax):
    twins = X[:, [0, 0, 0, 1]]
    plot.biplot(lowdim.PCA(2).fit(twins), twins, ax=ax)
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    assert len(boxes) == 4
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_bad_entry_is_placed_in_its_file(ax, tmp_path):
    np.save(tmp_path / "bad.npy", np.vstack([MANY, [0, np.nan, 0]]))
    with pytest.raises(ValueError, match=r"bad.npy, row 100001, column 1"):
        plot.scores(lowdim.PCA(2).fit(MANY), tmp_path / "bad.npy", ax=ax)


def test_columns_are_matched_by_name(ax):
    pca = lowdim.PCA(2).fit(pd.DataFrame(X, columns=list("abcd")))
    plot.scores(pca, pd.DataFrame(X[:, ::-1], columns=list("dcba")).assign(note="text"), ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), pca.transform(X))
    with pytest.raises(ValueError, match="- d"):
        plot.scores(pca, pd.DataFrame(X, columns=list("abce")), ax=ax)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": (0, 4)}, "no component 4 among 4"),
        ({"components": 1}, "two positions"),
        ({"color": [1, 2]}, "each of 60 rows"),
        ({"labels": ["a"]}, "1 labels for 60 rows"),
        ({"limits": ((1, 0), (0, 1))}, "limits must be"),
        ({"bins": 0}, "bins must be"),
    ],
)
def test_bad_options(ax, options, message):
    with pytest.raises(ValueError, match=message):
        plot.scores(X, ax=ax, **options)


def test_missing_genotypes_are_drawn_as_the_model_fills_them(ax, tmp_path):
    calls = np.random.default_rng(0).choice([0, 1, 2, np.nan], (60, 8))
    to_bed(path := tmp_path / "g.bed", calls)
    pca = lowdim.PCA(2, missing="mean").fit(path)
    drawn = plot.scores(pca, path, ax=ax).collections[0].get_offsets()
    assert_allclose(drawn, pca.transform(calls), atol=1e-5)
    assert_allclose(plot.reconstruction(pca, path, ax=ax).lines[0].get_ydata(), calls[0])


@pytest.mark.parametrize(
    ("color", "names"),
    [
        (["10", "9", "1"] * 20, ["1", "9", "10"]),
        (pd.Categorical(["high", "low"] * 30, ["low", "high"]), ["low", "high"]),
    ],
)
def test_groups_come_in_their_own_order(ax, color, names):
    plot.scores(X, color=color, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


DAYS = pd.date_range("1970-01-02", periods=60)


@pytest.mark.parametrize(
    "color", [DAYS, DAYS.tz_localize("UTC"), DAYS.date, np.arange(1, 61).astype(object)]
)
def test_dates_and_numbers_held_as_objects_go_on_a_scale(ax, color):
    plot.scores(X, color=color, ax=ax)
    assert ax.figure.axes[-1].get_ylim() == (1, 60)
