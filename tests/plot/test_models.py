import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rc_context
from numpy.testing import assert_allclose

import lowdim
from lowdim import plot

RANDOM = np.random.default_rng(0)
NAMES = [r"$\frac$", "$5 to $10", "_hidden", "<b>&", "two\nlines", r"a\$b"]
X = RANDOM.normal(size=(50, 6)) * [6, 5, 4, 3, 2, 1]
y = X @ [1, -1, 1, 0.3, 0.3, 0.3] + RANDOM.normal(size=50)
FRAME = pd.DataFrame(X, columns=NAMES)


def tick_names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


@pytest.mark.parametrize(
    "draw",
    [
        lambda pca, ax: plot.loadings(pca, [0, 1], ax=ax),
        lambda pca, ax: plot.biplot(pca, FRAME, ax=ax),
        lambda pca, ax: plot.scores(X[:6], labels=NAMES, ax=ax),
        lambda pca, ax: plot.scores(X[:6], color=pd.Series(NAMES, name=NAMES[0]), ax=ax),
        lambda pca, ax: plot.reconstruction(pca, FRAME, ax=ax),
        lambda pca, ax: plot.correlation(lowdim.StreamingCovariance().fit(FRAME), ax=ax),
        lambda pca, ax: plot.coefficient_path(lowdim.lasso_path(X, y), names=NAMES, ax=ax),
    ],
)
def test_names_stay_text(ax, draw):
    assert draw(lowdim.PCA(2).fit(FRAME), ax) is ax
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    for name in [r"$\frac$", "$5 to $10", "_hidden", "&lt;b&gt;&amp;", r"two\nlines", r"a\$b"]:
        assert f">{name}</text>" in file.getvalue()


def test_scree_on_a_new_figure(ax):
    pca = lowdim.PCA().fit(X)
    new = plot.scree(pca)
    pyplot.close(new.figure)
    assert_allclose([bar.get_height() for bar in new.patches], pca.explained_variance_ratio_)
    assert_allclose(new.lines[0].get_ydata(), pca.explained_variance_ratio_.cumsum())


def test_loadings_are_the_largest_under_their_names(ax):
    pca = lowdim.PCA(2).fit(X)
    plot.loadings(pca, 1, top=3, ax=ax)
    order = np.argsort(-abs(pca.components_[1]))[:3]
    assert tick_names(ax) == [f"x{j}" for j in order]
    assert_allclose([bar.get_width() for bar in ax.patches], pca.components_[1, order])


def test_many_unnamed_loadings_are_a_line(ax):
    pca = lowdim.PCA(2).fit(X.T)
    assert_allclose(plot.loadings(pca, ax=ax).lines[-1].get_ydata(), pca.components_[0])


def test_reconstruction_as_lines_and_as_images(ax):
    pca = lowdim.PCA(2).fit(X)
    rebuilt = pca.inverse_transform(pca.transform(X))
    plot.reconstruction(pca, X, -1, ax=ax)
    assert_allclose([line.get_ydata() for line in ax.lines], [X[-1], rebuilt[-1]])
    plot.reconstruction(pca, X, [3], shape=(2, 3), ax=ax)
    expected = ((np.array([X[3], rebuilt[3]]) - X[3].min()) / np.ptp(X[3])).clip(0, 1)
    assert_allclose([image.get_array().ravel() for image in ax.images], expected)


def test_a_path_names_the_first_columns_to_join(ax):
    coefs = np.array([[0, 0, 9], [0, 0, 0], [1, 1, 1], [0, 2, 2]])
    plot.coefficient_path(([3, 2, 0], coefs), top=2, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x2", "x3"]
    assert_allclose(ax.collections[0].get_segments(), [[[3, 0], [2, 0], [0, 9]]])
    assert ax.get_xscale() == "symlog"


@pytest.mark.parametrize(
    "model",
    [
        lowdim.ElasticNetCV(l1_ratio=[0.1, 1], alphas=8),
        lowdim.LassoCV(alphas=8),
        lowdim.RidgeCV([10, 0, 1]),
        lowdim.PCR(),
    ],
    ids=repr,
)
def test_a_cv_curve_marks_the_choice(ax, model):
    plot.cv_curve(model.fit(X, y), ax=ax)
    choice = model.alpha_ if hasattr(model, "alpha_") else model.n_components_
    assert_allclose(ax.lines[-1].get_xydata(), [[choice, model.cv_mean_.min()]])


def test_coefficients_leave_out_zeros(ax):
    model = lowdim.Lasso(5).fit(X, y)
    assert 0 < len(plot.coefficients(model, ax=ax).patches) == np.count_nonzero(model.coef_) < 6
    ax.clear()
    assert "zero" in plot.coefficients(lowdim.Lasso(1e9).fit(X, y), ax=ax).get_xlabel()


def test_the_wrong_model_is_named(ax):
    with pytest.raises(TypeError, match="cross-validation, not this Ridge"):
        plot.cv_curve(lowdim.Ridge().fit(X, y), ax=ax)
    with pytest.raises(TypeError, match=r"scores\(model, X\)"):
        plot.scores(lowdim.PCA().fit(X), ax=ax)
    with pytest.raises(ValueError, match="not fitted"):
        plot.scree(lowdim.PCA(), ax=ax)


def test_without_matplotlib_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"pip install .*\[plot\]"):
        plot.scree(lowdim.PCA().fit(X))


def test_subset_criteria_mark_the_choice(ax):
    model = lowdim.SubsetSelector("forward", criterion="aic").fit(FRAME, y)
    plot.subset_criteria(model, ax=ax)
    assert_allclose(ax.lines[-1].get_xydata(), [[model.support_.sum(), model.path_["aic"].min()]])
    with pytest.raises(ValueError, match="must be one of"):
        plot.subset_criteria(model, "cv", ax=ax)
