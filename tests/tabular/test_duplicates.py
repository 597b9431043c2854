"""Duplicate rows are held out together and count once, while independent equal rows are not grouped."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import npembed
from npembed.preprocessing.duplicates import find_duplicate_groups
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor

OVERFITTING_OPTIONS = {"hidden": (64,), "networks": 1, "epochs": 15, "learning_rate": 0.02, "backend": "numpy"}


def get_metric(model, name):
    return next(score.model for score in model.quality_ if score.metric == name)


def make_noise(copy_counts=3):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.repeat(np.arange(300), copy_counts))
    return pd.DataFrame(rng.normal(size=(300, 4)).round(3)[rows], columns=list("abcd")), rng.normal(size=300)[rows]


@pytest.mark.parametrize("variant", ["plain", "uneven", "one column", "serial number", "splitter", "validation rows"])
def test_quality_on_duplicated_noise_is_at_chance(variant):
    X, y = make_noise(np.arange(300) % 5 + 1 if variant == "uneven" else 3)
    model = EmbeddingRegressor(**OVERFITTING_OPTIONS, validation=KFold(5) if variant == "splitter" else 0.1)
    if variant == "one column":
        X = X[["a"]]
    if variant == "serial number":
        X["ticket"] = 5000 + 7 * np.arange(len(X))
    if variant == "validation rows":
        model.fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    else:
        model.fit(X, y)
    assert get_metric(model, "R²") < 0.15


def test_quality_with_oversampled_class_is_at_chance():
    X, y = make_noise(np.where(np.arange(300) < 60, 8, 1))
    is_oversampled = pd.Series(y).duplicated(keep=False)
    assert get_metric(EmbeddingClassifier(**OVERFITTING_OPTIONS, validation=0.3).fit(X, is_oversampled), "AUC") < 0.7


@pytest.mark.parametrize("is_binary", [False, True])
def test_find_duplicate_groups_replicated_categorical_table_recovers_rows(is_binary):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 100, 600)
    y = rng.normal(size=(600, 1))
    group_ids = find_duplicate_groups([np.tile(shop, 3)], np.tile(y > 0 if is_binary else y, (3, 1)))
    assert len(np.unique(group_ids)) == 600


@pytest.mark.parametrize("has_attributes", [False, True])
@pytest.mark.parametrize("target", ["binary", "deterministic", "rating"])
def test_find_duplicate_groups_natural_repeats_stay_independent(target, has_attributes):
    rng = np.random.default_rng(0)
    shop = np.arange(200).repeat(20)
    effect, size, region = rng.normal(size=(3, 200))[:, shop]
    noisy = effect + rng.normal(size=len(shop))
    y = {"deterministic": effect, "rating": noisy.round().clip(-2, 2)}.get(target, noisy > 0)
    columns = [shop, size, region > 0] if has_attributes else [shop]
    np.testing.assert_array_equal(find_duplicate_groups(columns, y[:, None]), np.arange(len(shop)))


def test_find_duplicate_groups_consecutive_uneven_copies_are_grouped():
    rng = np.random.default_rng(0)
    shop, y = rng.integers(0, [100, 2], (600, 2)).T
    rows = np.arange(600).repeat(rng.integers(1, 6, 600))
    group_ids = find_duplicate_groups([shop[rows]], y[rows, None])
    np.testing.assert_array_equal(group_ids, group_ids[rows.searchsorted(rows)])
    assert len(np.unique(group_ids)) > 590


@pytest.mark.parametrize("sort_keys", ["shop y", "y shop", "month shop", "month shop y", "month y shop"])
def test_find_duplicate_groups_sorted_independent_rows_stay_independent(sort_keys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, [100, 6], (2000, 2)), columns=["shop", "month"])
    table["y"] = rng.random(2000) < rng.random(100)[table.shop]
    table = table.sort_values(sort_keys.split())
    group_ids = find_duplicate_groups([table.shop.to_numpy()], table[["y"]].to_numpy(float))
    np.testing.assert_array_equal(group_ids, np.arange(2000))


def test_quality_title_reports_only_repeats_that_count_as_independent(small_model_options, tmp_path):
    rng = np.random.default_rng(0)
    shop, y = rng.integers(0, [100, 2], (600, 2)).T
    rows = rng.permutation(np.arange(600).repeat(rng.integers(1, 6, 600)))
    options = small_model_options | {"epochs": 1}
    EmbeddingClassifier(**options).fit(pd.DataFrame({"shop": shop[rows].astype(str)}), y[rows]).save(tmp_path / "model")
    assert "rows that repeat as independent observations" in str(npembed.load(tmp_path / "model").quality_)
    assert EmbeddingRegressor(**options).fit(*make_noise()).quality_.title == ""


def test_find_duplicate_groups_dense_categories_stay_independent():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, [8, 7, 6], (2000, 3))
    y = rng.normal(size=(8, 7, 6))[*codes.T]
    np.testing.assert_array_equal(find_duplicate_groups(list(codes.T), y[:, None]), np.arange(2000))


@pytest.mark.parametrize("repeated_row_count", [1, 100])
def test_saved_file_omits_values_of_duplicated_row(small_model_options, tmp_path, repeated_row_count):
    rng = np.random.default_rng(0)
    salaries = 30_000.0 + 14 * rng.permutation(100) + 0.5
    X = pd.DataFrame(
        {
            "email": [f"person{n}@example.org" for n in range(98)] + ["shared@example.com"] * 2,
            "salary": salaries,
            "tags": [f"common|secrettag{n}" for n in range(100)],
            "note": [f"please call secretword{n} today" for n in range(100)],
        }
    )
    rows = np.append(np.arange(100), np.arange(repeated_row_count))
    model = EmbeddingClassifier(**small_model_options | {"epochs": 1, "bins": 1024}).fit(
        X.iloc[rows], rng.integers(0, 2, 100)[rows]
    )
    model.save(tmp_path / "model")
    contents = (tmp_path / "model").read_bytes()
    assert b"example.org" not in contents and b"secret" not in contents
    assert b"shared@example.com" in contents and b"common" in contents
    (bins,) = model.model_.schema.numbers
    assert not {*bins.edges, bins.median} & set(salaries)
