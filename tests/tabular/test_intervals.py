"""90% intervals cover 85 to 95% of new rows, also under weights, in subgroups and on later dates."""

import numpy as np
import pandas as pd
import pytest

import npembed
from npembed.tabular import EmbeddingRegressor, UnfamiliarDataWarning

ROW_COUNT = 8000
TRAIN = np.arange(ROW_COUNT) < 4000


def measure_coverage(model, X, y, weights=None):
    lower, upper = model.predict_interval(X).T
    return np.average((lower <= y) & (y <= upper), weights=weights)


@pytest.fixture
def regressor(small_model_options):
    return EmbeddingRegressor(**small_model_options, validation=0.3)


def test_interval_coverage_is_weighted(regressor):
    rng = np.random.default_rng(0)
    X = rng.random((ROW_COUNT, 1))
    is_heavy = rng.random(ROW_COUNT) < 0.2
    y = X[:, 0] + rng.normal(0, np.where(is_heavy, 3, 0.3))
    weights = np.where(is_heavy, 20, 1)
    regressor.fit(X[TRAIN], y[TRAIN], weights[TRAIN])
    assert 0.85 < measure_coverage(regressor, X[~TRAIN], y[~TRAIN], weights[~TRAIN]) < 0.95


@pytest.mark.parametrize("column", ["category", "number"])
def test_interval_coverage_holds_in_noisy_subgroup(regressor, column):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"category": rng.choice(list("abcd"), ROW_COUNT), "number": rng.random(ROW_COUNT)})
    X["x"] = rng.random(ROW_COUNT)
    is_noisy = (X.category == "a" if column == "category" else X.number < 0.25).to_numpy()
    y = 3 * X.x.to_numpy() + rng.normal(0, np.where(is_noisy, 3, 0.3))
    regressor.fit(X[TRAIN], y[TRAIN])
    for mask in (~TRAIN & is_noisy, ~TRAIN & ~is_noisy):
        assert 0.85 < measure_coverage(regressor, X[mask], y[mask]) < 0.95


def test_interval_coverage_holds_for_unknown_levels(regressor):
    rng = np.random.default_rng(0)
    shop = np.where(TRAIN, rng.integers(0, 200, ROW_COUNT), np.arange(ROW_COUNT))
    X = pd.DataFrame({"shop": shop.astype(str)})
    y = rng.normal(size=ROW_COUNT)[shop] + rng.normal(0, 0.3, ROW_COUNT)
    regressor.fit(X[TRAIN], y[TRAIN])
    with pytest.warns(UnfamiliarDataWarning):
        assert 0.85 < measure_coverage(regressor, X[~TRAIN], y[~TRAIN]) < 0.95


def test_interval_coverage_holds_for_unknown_levels_without_main_effect(regressor):
    rng = np.random.default_rng(0)
    shop = np.where(TRAIN, np.arange(ROW_COUNT) % 40, np.arange(ROW_COUNT))
    X = pd.DataFrame({"shop": shop.astype(str), "x": np.where(np.arange(ROW_COUNT) // 40 % 2, 1.0, -1.0)})
    X["x"] *= rng.uniform(0.5, 1.5, ROW_COUNT)
    y = 2 * rng.normal(size=ROW_COUNT)[shop] * X.x.to_numpy() + rng.normal(0, 0.5, ROW_COUNT)
    regressor.fit(X[TRAIN], y[TRAIN])
    with pytest.warns(UnfamiliarDataWarning):
        assert 0.85 < measure_coverage(regressor, X[~TRAIN], y[~TRAIN]) < 0.95


def make_daily_table():
    day = np.arange(1000).repeat(4)
    return pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(day, "D")}), day


@pytest.mark.parametrize("amplitude", [0, 1])
def test_forecast_follows_linear_trend_with_calibrated_interval(regressor, amplitude):
    X, day = make_daily_table()
    expected = day / 200 + amplitude * np.sin(2 * np.pi * day / 365.25)
    y = expected + np.random.default_rng(0).normal(0, 0.5, len(day))
    regressor.fit(X[day < 800], y[day < 800])
    assert np.mean(abs(regressor.predict(X[day >= 800]) - expected[day >= 800])) < 0.25
    assert 0.85 < measure_coverage(regressor, X[day >= 800], y[day >= 800]) < 0.95


@pytest.mark.parametrize("shape", ["late shift", "accelerating"])
def test_forecast_interval_covers_drift_beyond_backtest_after_loading(regressor, tmp_path, shape):
    X, day = make_daily_table()
    level = 3.0 * (day > 770) if shape == "late shift" else 5 * np.exp(2 * (day / 800 - 1))
    y = level + np.random.default_rng(0).normal(0, 0.5, len(day))
    regressor.fit(X[day < 800], y[day < 800]).save(tmp_path / "model")
    assert measure_coverage(npembed.load(tmp_path / "model"), X[day >= 800], y[day >= 800]) > 0.85


def test_forecast_keeps_persistent_level_shift(regressor):
    X, day = make_daily_table()
    y = 2.0 * (day > 400) + np.random.default_rng(0).normal(0, 0.3, len(day))
    regressor.fit(X[day < 800], y[day < 800])
    assert regressor.predict(X[day >= 900]).mean() == pytest.approx(2, abs=0.3)
