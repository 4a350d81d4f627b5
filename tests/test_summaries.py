import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowdim
from lowdim._summaries import summarise
from lowdim._summaries.text import Column, name_column, table
from lowdim.cli import _plain
from tests.reference import DATA, needs_data

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 4))
X[:, 3] = X[:, 0] + 0.1 * X[:, 3]
y = X @ [1, -2, 0, 0] + RANDOM.normal(size=40)
FRAME = pd.DataFrame(X, columns=["a", "\x1b[2Jb\n", "c", "d"])
MODELS = [
    (lowdim.PCA(2), "cumulative"),
    (lowdim.StreamingCovariance(), "correlation"),
    (lowdim.LinearRegression(), "std. error"),
    (lowdim.Ridge(fit_intercept=False), "estimate"),
    (lowdim.RidgeCV(), "leave-one-out"),
    (lowdim.Lasso(0.5), "2 of 4 coefficients are not zero"),
    (lowdim.LassoCV(alphas=5), "chosen from 5 candidates"),
    (lowdim.ElasticNetCV(l1_ratio=[0.1, 1], alphas=5), "l1_ratio 1"),
    (lowdim.PCR(2), "2 components"),
    (lowdim.PCR(), "by 5 splits"),
    (lowdim.SubsetSelector(), "kept 2 of 4 columns by BIC"),
    (lowdim.CorrelationFilter(), "kept 3 of 4 columns"),
    (lowdim.Isomap(), "residual variance"),
]


@pytest.mark.parametrize("data", [X, FRAME], ids=["array", "frame"])
@pytest.mark.parametrize(("model", "phrase"), MODELS, ids=[repr(model) for model, _ in MODELS])
def test_every_model_prints_the_same_once_saved(model, phrase, data, capsys, tmp_path):
    model.fit(data, y).summary()
    text = capsys.readouterr().out
    assert phrase in text
    assert all(line.isprintable() for line in text.split("\n"))
    model.save(tmp_path / "m.npz")
    again = summarise(lowdim.load(tmp_path / "m.npz"))
    assert again.lines[1:] == text.splitlines()[1:]
    assert json.loads(json.dumps(_plain(again.values), allow_nan=False))["n_features"] == 4


def test_an_unfitted_model_says_so():
    with pytest.raises(ValueError, match="not fitted"):
        lowdim.PCA().summary()


def test_each_target_gets_its_own_tests():
    both = lowdim.LinearRegression().fit(X, np.column_stack([y**2, y]))
    alone = lowdim.LinearRegression().fit(X, y)
    expected = summarise(alone).lines[2:]
    assert summarise(both).lines[-len(expected) :] == expected


def test_a_cut_table_keeps_the_largest_coefficients():
    lines = summarise(lowdim.Ridge().fit(X, y), max_rows=2).lines
    assert [line.split()[0] for line in lines[4:7]] == ["(intercept)", "x1", "..."]


@given(st.integers(1, 12), st.integers(2, 8), st.integers(0, 11))
def test_a_table_accounts_for_every_row(count, most, keep):
    lines = table([Column("n", range(count), "d")], most, keep % count)[2:]
    shown = [int(line) for line in lines if "more" not in line]
    hidden = sum(int(line.split()[1]) for line in lines if "more" in line)
    assert (len(shown), hidden) == (min(count, most), max(count - most, 0))
    assert keep % count in shown


def test_wide_characters_keep_the_columns_aligned():
    lines = table([name_column("name", ["日本", "e\u0301"]), Column("x", [1, np.nan])], None)
    assert lines[2:] == ["日本   1", "e\u0301     NA"]


@needs_data
def test_least_squares_reads_as_in_r():
    model = lowdim.LinearRegression().fit(pd.read_csv(DATA / "cement.csv"), "y")
    lines = [" ".join(line.split()) for line in summarise(model).lines]
    assert "x1 1.5511 0.74477 2.083 0.0708 ." in lines
    assert "R2 0.9824, adjusted 0.9736" in lines
    assert "F 111.479 on 4 and 8 degrees of freedom, p 4.76e-07" in lines
