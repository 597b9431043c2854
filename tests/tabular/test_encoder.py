import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from npembed.tabular import EntityEncoder


@pytest.fixture(scope="module")
def noisy_table():
    """Return an informative column, a column of random ids, and a target that is half noise."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"group": rng.integers(0, 8, 2000), "id": rng.integers(0, 400, 2000)}).astype(str)
    return X, np.linspace(-1.5, 1.5, 8)[X.group.astype(int)] + rng.normal(size=2000)


def test_encoder_noise_column_preserves_downstream_score(noisy_table):
    X, y = noisy_table

    def compute_r2(columns):
        pipeline = make_pipeline(EntityEncoder(hidden=(32,)), LinearRegression()).fit(X[columns][:1000], y[:1000])
        return pipeline.score(X[columns][1000:], y[1000:])

    baseline_r2 = compute_r2(["group"])
    assert baseline_r2 > 0.45 and compute_r2(["group", "id"]) > baseline_r2 - 0.025


def test_encoder_distances_scale_with_target_effect(small_model_options):
    X = np.random.default_rng(0).integers(0, 2, (400, 3))
    encoder = EntityEncoder(**small_model_options, kinds="category", task="regression").fit(X, X @ [4.0, 1, 0])
    strong, weak, useless = (encoder.nearest(column, 0)[0].distance for column in range(3))
    assert 2.5 < strong / weak < 6 and useless < weak / 3


def make_row_selections(row_count):
    """Return row selections from a table whose first `row_count` rows are the training rows."""
    order = np.random.default_rng(1).permutation(row_count)
    return {
        "less one": np.arange(row_count - 1),
        "plus one": np.arange(row_count + 1),
        "split": order[: row_count // 3],
        "shuffled": order,
        "joined to test": np.arange(row_count + row_count // 4),
    }


def fit_on_coin_flips(small_model_options, columns, bias=0.0):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(0, 300, 3000).astype(str), "x": rng.random(3000), "z": rng.random(3000)})
    y = rng.random(3000) < 0.5 + bias * (X.shop.astype(int).to_numpy() % 2)
    encoder = EntityEncoder(**small_model_options | {"epochs": 3})
    return encoder, X[columns], y, encoder.fit_transform(X[columns][:1500], y[:1500])


def test_transform_training_row_in_any_table_gets_cross_fitted_vectors(small_model_options):
    encoder, X, y, features = fit_on_coin_flips(small_model_options, ["shop", "x", "z"])
    assert LinearRegression().fit(features, y[:1500]).score(features, y[:1500]) < 0.02
    for rows in [*make_row_selections(1500).values(), np.array([7])]:
        np.testing.assert_array_equal(encoder.transform(X.iloc[rows])[rows < 1500], features[rows[rows < 1500]])
    leaky = encoder.set_params(new_rows=True).transform(X[:1500])
    assert LinearRegression().fit(leaky, y[:1500]).score(leaky, y[:1500]) > 0.02


def test_transform_repeated_rows_without_signal_returns_zeros(small_model_options):
    encoder, X, _, features = fit_on_coin_flips(small_model_options, ["shop"])
    assert not features.any() and not encoder.transform(X[:50]).any()


def test_transform_identifies_equal_training_rows_by_index(small_model_options):
    encoder, X, y, features = fit_on_coin_flips(small_model_options, ["shop"], bias=0.4)
    probe = LinearRegression().fit(features, y[:1500])
    new_row_score = probe.score(encoder.transform(X[1500:]), y[1500:])
    assert new_row_score > 0.05 and probe.score(features, y[:1500]) < new_row_score + 0.03
    for rows in [*make_row_selections(1500).values(), np.arange(1500)[::-50], np.array([7])]:
        np.testing.assert_array_equal(encoder.transform(X.iloc[rows])[rows < 1500], features[rows[rows < 1500]])


@pytest.mark.parametrize("labels", ["shuffled", "text", "repeated"])
def test_transform_identifies_training_rows_with_any_index(small_model_options, labels):
    rng = np.random.default_rng(0)
    shop = np.tile(np.arange(50), 10)
    index = {"shuffled": rng.permutation(500), "text": [f"r{n}" for n in range(500)], "repeated": shop}[labels]
    X = pd.DataFrame({"shop": shop.astype(str)}, index=index)
    encoder = EntityEncoder(**small_model_options | {"epochs": 2})
    features = encoder.fit_transform(X, shop % 2 + rng.normal(size=500))
    assert len(np.unique(features[shop == 0], axis=0)) > 2
    np.testing.assert_array_equal(encoder.transform(X), features)
    np.testing.assert_array_equal(encoder.transform(X.reset_index(drop=True)[:100]), features[:100])
    by_shop = np.argsort(shop, kind="stable")
    np.testing.assert_array_equal(encoder.transform(X.to_numpy()[by_shop]), features[by_shop])
    if labels != "repeated":
        np.testing.assert_array_equal(encoder.transform(X[::-7]), features[::-7])


@pytest.mark.parametrize("day_count", [18, 20, 60])
def test_transform_accepts_next_day_of_balanced_table(small_model_options, day_count):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=200)
    shop = np.tile(np.arange(200), day_count)
    X = pd.DataFrame({"shop": shop.astype(str)})
    encoder = EntityEncoder(**small_model_options | {"epochs": 2}).fit(X, effects[shop] + rng.normal(size=len(shop)))
    features = encoder.transform(pd.DataFrame({"shop": np.arange(200).astype(str)}))
    assert abs(np.corrcoef(features[:, 0], effects)[0, 1]) > 0.9


def test_transform_returns_named_vectors_and_unchanged_numbers(shop_table, small_model_options):
    X = pd.DataFrame(shop_table[0]).drop(columns="day")
    X.loc[0, "price"] = np.nan
    encoder = EntityEncoder(**small_model_options).set_output(transform="pandas").fit(X, shop_table[1] > 0)
    output = encoder.transform(X[:5])
    assert list(output) == ["city_0", "city_1", "city_2", "price", "price_missing_0", "open_0"]
    assert output.price.tolist() == [pytest.approx(X.price.median(), abs=0.05), *X.price[1:5]]
    levels, vectors = encoder.vectors("city")
    encoder.set_params(new_rows=True)
    np.testing.assert_allclose(encoder.transform(X[4:5]).iloc[0, :3], vectors[levels.index(X.city[4])])
    assert encoder.nearest("city", "Rome", 1)[0].level == "Milan"


@pytest.mark.parametrize(
    ("y", "classes"), [([0, 1, 2] * 20, 3), (["a", "b"] * 30, 2), (range(60), 0), ([0.5, 1] * 30, 0)]
)
def test_encoder_infers_task_from_target(small_model_options, y, classes):
    assert (
        len(getattr(EntityEncoder(**small_model_options).fit(np.arange(60.0)[:, None], list(y)), "classes_", ()))
        == classes
    )
