"""The default settings, on tables where a network tends to overfit or extrapolate badly."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from npembed.core.optimizers import LazyAdam
from npembed.preprocessing.variance import estimate_variance_ratio
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor
from npembed.tabular.fitting import TableExamples, prepare_training_data
from npembed.tabular.settings import TableSettings
from npembed.tabular.target_encoding import FOLD_COUNT, group_rows


@pytest.mark.parametrize("shop_count", [30, 600, 3000])
def test_classifier_auc_matches_smoothed_target_mean(shop_count):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, shop_count, 13_000)
    y = rng.normal(size=shop_count)[shop] + 1.5 * rng.normal(size=len(shop)) > 0
    X = pd.DataFrame({"shop": [f"s{n}" for n in shop]})
    means = np.bincount(shop[:3000], y[:3000] - 0.5, shop_count) / (np.bincount(shop[:3000], minlength=shop_count) + 4)
    model = EmbeddingClassifier().fit(X[:3000], y[:3000])
    auc = roc_auc_score(y[3000:], model.predict_proba(X[3000:])[:, 1])
    assert auc > roc_auc_score(y[3000:], means[shop[3000:]]) - 0.003


def test_estimate_variance_ratio_recovers_noise_level():
    rng = np.random.default_rng(0)
    group_ids = rng.integers(0, 2000, 10_000)
    effects, noise = rng.normal(size=2000)[group_ids], rng.normal(size=10_000)
    priors = [estimate_variance_ratio(group_ids, y[:, None]) for y in (effects + noise, effects + 3 * noise, noise)]
    assert priors == pytest.approx([1, 9, np.inf], rel=0.2)


def test_target_encoding_excludes_own_fold():
    rng = np.random.default_rng(0)
    level, folds, weights = rng.integers(0, 9, 90), rng.integers(0, FOLD_COUNT, 90), rng.random(90)
    y = rng.normal(size=9)[level] + 0.3 * rng.normal(size=90)
    groups = group_rows({0: level[:, None]}, (0,), y[:, None])
    other_fold_weights = ((level[:, None] == level) & (folds[:, None] != folds)) * weights
    expected = other_fold_weights @ y / (other_fold_weights.sum(axis=1) + groups.prior) / groups.effect_scale
    np.testing.assert_allclose(groups.compute_out_of_fold(y[:, None], weights, folds)[:, 0], expected, atol=1e-12)


def test_forecast_far_dates_ignore_final_shock(small_model_options):
    days = pd.date_range("2020-01-05", periods=220, freq="W").repeat(6)
    y = np.sin(days.month.to_numpy() / 2) + 3 * ((days > "2022-11-15") & (days < "2023-01-01"))
    X, past, later = pd.DataFrame({"day": days}), days < "2023-01-01", days > "2023-03-01"
    model = EmbeddingRegressor(**small_model_options | {"epochs": 20}).fit(X[past], y[past])
    assert model.score(X[past], y[past]) > 0.8
    assert np.median(abs(model.predict(X[later]) - y[later])) < 0.25


def test_forecast_near_dates_keep_trend_and_ignore_final_shock(small_model_options):
    days = pd.date_range("2020-01-05", periods=210, freq="W").repeat(6)
    week = np.arange(210).repeat(6)
    X, past, y = pd.DataFrame({"day": days}), week < 202, week / 100
    model = EmbeddingRegressor(**small_model_options | {"epochs": 30}).fit(X[past], (y + 3 * (week >= 197))[past])
    assert np.mean(abs(model.predict(X[~past]) - y[~past])) < 0.5


def test_forecast_avocado_with_dates_matches_month_baseline(data_directory):
    table = pd.read_csv(data_directory / "tables" / "avocado.csv.gz")
    table = table[table.region.isin(sorted(set(table.region))[::5])]
    dates, y = pd.to_datetime(table.pop("Date"), format="mixed"), table.pop("AveragePrice")
    past = dates < "2017-07-01"

    def evaluate_forecast(when):
        X = table.assign(when=when)
        model = EmbeddingRegressor(networks=1).fit(X[past], y[past])
        lower, upper = model.predict_interval(X[~past]).T
        return r2_score(y[~past], model.predict(X[~past])), y[~past].between(lower, upper).mean()

    r2, coverage = evaluate_forecast(dates)
    assert r2 > evaluate_forecast(dates.dt.month_name())[0] - 0.03
    assert 0.85 < coverage < 0.95


def test_regressor_huge_target_gives_finite_predictions(small_model_options):
    X = np.arange(60.0)[:, None]
    model = EmbeddingRegressor(**small_model_options).fit(X, (X[:, 0] + 1.37) * 1e160)
    assert model.predict(X[30:31]) == pytest.approx(31.37e160, rel=0.2) and np.isfinite(model.quality_[0].model)


def test_trainer_many_levels_updates_only_batch_rows():
    X = np.arange(4000)[:, None] // 2
    training_data, _ = prepare_training_data(
        TableExamples(X, np.arange(4000) % 3), "regression", TableSettings(kinds="category", batch_size=50), print
    )
    initial_params = training_data.init_params(0)
    trainer = training_data.make_trainer(initial_params, np.arange(4000), 0)
    trainer.run_steps(2)
    is_updated = (trainer.params["levels"] != initial_params["levels"].astype(np.float32)).any(axis=1)
    assert isinstance(trainer.updater.optimizer, LazyAdam) and 50 < is_updated.sum() <= 101
