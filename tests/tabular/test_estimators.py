import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from npembed import InputError
from npembed.core.errors import DivergenceError
from npembed.nn.layers import NUMERIC_LAYERS
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor, UnfamiliarDataWarning
from npembed.tabular.settings import HEADS


def test_regressor_defaults_fit_mixed_table_and_report_kinds(shop_table):
    X, y = pd.DataFrame(shop_table[0]), shop_table[1]
    model = EmbeddingRegressor().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.93
    assert [column.kind for column in model.columns_] == ["category", "number", "date", "category"]
    assert model.columns_[2].derived == "month, day, weekday"
    assert model.nearest("city", "Oslo", top=1)[0].level == "Bergen"
    assert model.nearest("day_weekday", 6, top=1)[0].level == "7"
    levels, vectors = model.vectors("city")
    assert (levels, vectors.shape) == (["Bergen", "Milan", "Oslo", "Rome"], (4, 16))


@pytest.mark.parametrize("head", HEADS)
def test_head_learns_three_class_interaction(small_model_options, head):
    X = np.random.default_rng(0).integers(0, 3, (600, 2))
    y = np.array(["a", "b", "c"])[X.sum(axis=1) % 3]
    options = small_model_options | {"head": head, "kinds": "category", "epochs": 25, "validation": 0, "shrinkage": 1}
    assert EmbeddingClassifier(**options).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("options", [*({"numeric": name} for name in NUMERIC_LAYERS), {"edges": "tree"}], ids=str)
def test_predict_is_invariant_to_column_scale(small_model_options, options):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, scaled = X[:, 0] + np.abs(X[:, 1]), X * [1e-8, 1e3] + [0, 1.7e9]
    baseline, other = (
        EmbeddingRegressor(**small_model_options, **options, validation=0).fit(table, y) for table in (X, scaled)
    )
    assert baseline.score(X, y) > 0.6
    np.testing.assert_allclose(other.predict(scaled), baseline.predict(X), atol=1e-4)


def test_fit_numpy_and_jax_give_equal_predictions(shop_table, small_model_options):
    pytest.importorskip("jax")
    tags = ["a|b", "b", "c|a|d", None] * 100
    X = pd.DataFrame(shop_table[0]).assign(tags=tags, band=np.argsort(np.argsort(shop_table[1])) // 20)
    options = small_model_options | {"dtype": "float64", "epochs": 3, "validation": 0, "kinds": {"band": "category"}}
    results = [
        EmbeddingRegressor(**options | {"backend": b}).fit(X, shop_table[1]).predict(X) for b in ("numpy", "jax")
    ]
    np.testing.assert_allclose(*results, atol=1e-8)


def test_fit_pandas_polars_and_numpy_give_equal_predictions(shop_table, small_model_options):
    frame = pd.DataFrame(shop_table[0])
    frame.loc[3, ["city", "price", "day"]] = None
    columns = {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}
    tables = [
        frame,
        frame.convert_dtypes(),
        frame.astype({"city": "category"}),
        pl.DataFrame(columns),
        frame.to_numpy(),
    ]
    tables.append(frame.assign(day=frame.day.dt.strftime("%d %b %Y")))
    tables.append(frame.assign(day=frame.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")))
    tables.append(tables[3].cast({"day": pl.Date, "city": pl.Categorical}))
    first, *others = (
        EmbeddingRegressor(**small_model_options | {"epochs": 1}).fit(X, shop_table[1]).predict(X) for X in tables
    )
    np.testing.assert_allclose(others, [first] * len(others))


def test_predict_unseen_levels_use_trained_unknown_vector(shop_table, small_model_options):
    X, y = pd.DataFrame(shop_table[0])[["city"]], shop_table[1]
    model = EmbeddingRegressor(**small_model_options, forgetting=5).fit(X, y)
    paris, lima, missing, oslo, rome = model.predict(pd.DataFrame({"city": ["Paris", "Lima", None, "Oslo", "Rome"]}))
    assert paris == pytest.approx(lima) and paris == pytest.approx(missing) and oslo + 2 < paris < rome - 2
    rare_table = pd.DataFrame({"city": ["usual"] * 300 + [f"rare {n}" for n in range(100)]})
    model.fit(rare_table, np.repeat([0.0, 1.0], [300, 100]))
    assert model.predict(pd.DataFrame({"city": ["new", "usual"]}))[0] > 0.8


def test_predict_unfamiliar_rows_warns(shop_table, small_model_options):
    X = pd.DataFrame(shop_table[0])
    model = EmbeddingRegressor(**small_model_options | {"epochs": 1}).fit(X, shop_table[1])
    with pytest.warns(UnfamiliarDataWarning, match="'city': new levels such as 'MILAN' count as unknown in 400 rows"):
        model.predict(X.assign(city=X.city.str.upper()))
    with pytest.warns(UnfamiliarDataWarning, match="'price': numbers such as .* outside the range of training"):
        model.predict(X.assign(price=100 * X.price))
    model.predict(
        X.assign(city=["Paris", *X.city[1:]], price=[11, *X.price[1:]])
    )  # a single unfamiliar row does not warn


def test_missing_level_differs_from_nan_text_and_zero(small_model_options):
    values = [None, np.nan, pd.NA, pd.NaT, "nan", 0, "NA", "007", 7]
    X = pd.DataFrame({"c": pd.Series(values * 30, dtype=object)})
    y = np.array([1, 1, 1, 1, 2, 3, 4, 5, 6.0] * 30)
    model = EmbeddingRegressor(**small_model_options | {"epochs": 30}, dropout=0, shrinkage=0).fit(X, y)
    assert model.vectors("c").levels == ["0", "7", "007", "NA", "nan", None]
    np.testing.assert_allclose(model.predict(X[:9]), y[:9], atol=0.4)


def test_missing_number_differs_from_zero_and_median(small_model_options):
    X = np.tile([-1, 0, 1, np.nan], 50)[:, None]
    model = EmbeddingRegressor(**small_model_options).fit(X, np.tile([0, 0, 0, 1.0], 50))
    np.testing.assert_allclose(model.predict(X[:4]), [0, 0, 0, 1], atol=0.2)


def test_predict_newly_missing_values_gives_finite_output(shop_table, small_model_options):
    model = EmbeddingRegressor(**small_model_options).fit(pd.DataFrame(shop_table[0]), shop_table[1])
    for blank in (None, np.nan, pd.NA, pd.NaT):
        assert np.isfinite(model.predict(pd.DataFrame({name: [blank] for name in shop_table[0]}))).all()


def test_predict_matches_levels_by_value_and_columns_by_name(small_model_options):
    X = pd.DataFrame({"store": [1, 2, 2**53 + 1] * 40, "x": np.arange(120.0)})
    model = EmbeddingRegressor(**small_model_options, kinds={"store": "category"}).fit(X, np.tile([0, 5, 9.0], 40))
    assert model.vectors("store").levels == ["1", "2", "9007199254740993"]
    expected = model.predict(X[:2])
    for store in ([1.0, 2.0], pd.Categorical([1, 2], categories=[9, 2, 1]), ["1", "2.0"]):
        np.testing.assert_allclose(model.predict(pd.DataFrame({"note": "", "x": [0, 1], "store": store})), expected)
    with pytest.raises(InputError, match="yet now missing:\n- store"):
        model.predict(X[["x"]])


@pytest.mark.parametrize(
    "column",
    [
        [3.0] * 60,
        ["same"] * 60,
        [np.nan] * 60,
        [None] * 60,
        [datetime.datetime(2024, 1, 1)] * 60,
        pd.to_timedelta(range(60), "h"),
        [[n] for n in range(60)],
    ],
)
def test_fit_single_degenerate_column_predicts_mean(small_model_options, column):
    X = pd.DataFrame({"c": column})
    assert (
        np.abs(EmbeddingRegressor(**small_model_options).fit(X, 5.0 + np.arange(60) % 2).predict(X) - 5.5).max() < 0.6
    )


def test_classifier_separates_timestamps_one_second_apart(small_model_options):
    X = pd.DataFrame({"t": pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(200) % 8, "s")})
    y = np.arange(200) % 8 >= 4
    assert EmbeddingClassifier(**small_model_options).fit(X, y).score(X, y) == 1


def test_crosses_learn_interaction_of_rare_levels(small_model_options):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [120, 5], (3000, 2))
    y, options = (
        rng.normal(size=(120, 5))[*X.T],
        small_model_options | {"kinds": "category", "epochs": 12, "validation": 0, "shrinkage": 1, "pairs": 0},
    )
    baseline, crossed = (EmbeddingRegressor(**options, crosses=n).fit(X[:2400], y[:2400]) for n in (0, 1))
    assert crossed.score(X[2400:], y[2400:]) > max(0.8, baseline.score(X[2400:], y[2400:]) + 0.2)


def test_fit_peak_memory_is_below_rows_times_bins(small_model_options):
    X, peaks = np.random.default_rng(0).normal(size=(20_000, 2)), []
    for bins in (4, 512):
        tracemalloc.start()
        EmbeddingRegressor(**small_model_options | {"bins": bins, "epochs": 1, "batch_size": 256}).fit(
            X, X[:, 0]
        ).predict(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < X.size * 512 * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"cty": "category"}}, "Did you mean 'city'"),
        ({"kinds": {"city": "categorical"}}, "Did you mean 'category'"),
        ({"kinds": {"city": "number"}}, "Column 'city', row 0: 'Milan' is not a number"),
        ({"kinds": {"price": "date"}}, "is not a date"),
        ({"kinds": ["city"]}, "must be a dict"),
        ({"kinds": "ignore"}, "nothing to learn"),
        ({"recipe": "bst"}, "Did you mean 'best'"),
        ({"hidden": 64}, "such as"),
        ({"width": 0}, "at least 1"),
        ({"dropout": 1}, "at most 0.99"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_fit_invalid_option_raises_input_error(shop_table, options, message):
    with pytest.raises(InputError, match=message):
        EmbeddingRegressor(**options).fit(pd.DataFrame(shop_table[0]), shop_table[1])


def test_estimator_invalid_data_raises_input_error(shop_table, small_model_options):
    X, y = pd.DataFrame(shop_table[0]), shop_table[1]
    model = EmbeddingRegressor(**small_model_options).fit(X, y)
    for call, message in [
        (lambda: model.fit(X, np.where(np.arange(400) == 7, np.nan, y)), "missing .* row 7"),
        (lambda: model.fit(X, X.city), "Regression needs numbers"),
        (lambda: model.fit(X, y[1:]), "400 rows, but y has 399"),
        (lambda: model.fit(X[["city", "city"]], y), "city"),
        (lambda: model.predict(X.assign(price=np.inf)), "Column 'price', row 0: infinity"),
        (lambda: model.predict(X[:0]), "no rows"),
        (lambda: model.nearest("city", "Olso"), "Did you mean 'Oslo'"),
        (lambda: model.vectors("price"), "kind 'number'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(DivergenceError, match=r"epoch 1.*learning rate"):
        model.set_params(learning_rate=1e6).fit(X, y)
