"""Invariants of every way to train on a table: chance metrics on noise, and equal outputs from every copy."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import npembed
from npembed.cli import main
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor, EntityEncoder

pytestmark = pytest.mark.filterwarnings("ignore::npembed.tabular.UnfamiliarDataWarning")
OPTIONS = {"hidden": (32,), "width": 4, "networks": 1, "epochs": 6, "learning_rate": 0.02, "validation": 0.3}
TRAINERS = ["regressor", "classifier", "encoder", "regression command", "classification command"]


@pytest.fixture(autouse=True)
def shorten_fold_training(monkeypatch):
    monkeypatch.setattr("npembed.tabular.crossfit._MIN_STEP_COUNT", 30)


def make_noise(seed, max_copy_count, has_dates, row_count=700):
    """Return features, a target that is independent of them, and weights."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "order_id": rng.permutation(10**6)[:row_count],
            "shop": [f"s{n}" for n in rng.integers(0, 150, row_count)],
            "tags": [f"t{a}|t{b}" for a, b in rng.integers(0, 40, (row_count, 2))],
            "amount": rng.lognormal(size=row_count).round(2),
        }
    )
    if has_dates:
        X["date"] = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(0, 400, row_count), "D")
    rows = rng.permutation(np.repeat(np.arange(row_count), rng.integers(1, max_copy_count + 1, row_count)))
    return X.iloc[rows], rng.normal(size=row_count)[rows], rng.uniform(0.5, 2, row_count)[rows]


def train_model(trainer, X, y, weights, directory):
    if "classifi" in trainer:
        y = y > 0.5
    if "command" not in trainer:
        estimators = {"regressor": EmbeddingRegressor, "classifier": EmbeddingClassifier, "encoder": EntityEncoder}
        return estimators[trainer](**OPTIONS, backend="numpy").fit(X, y, weights)
    X.assign(y=y, weight=weights).to_csv(directory / "table.csv", index=False)
    arguments = ["table", "fit", str(directory / "table.csv"), "--target", "y", "--weight", "weight", "--quiet"]
    for name, value in (OPTIONS | {"hidden": 32, "backend": "numpy"}).items():
        arguments += [f"--{name.replace('_', '-')}", str(value)]
    assert main([*arguments, "-o", str(directory / "model.npembed")]) == 0
    return npembed.load(directory / "model.npembed")


def compute_outputs(model, X):
    methods = ("predict", "predict_proba", "predict_interval", "transform")
    outputs = [getattr(model, method)(X).tolist() for method in methods if hasattr(model, method)]
    if model.model_.folds is not None:
        outputs.append(model.model_.embed(model.model_.parse(X)).tolist())
    return outputs, model.quality_, model.columns_, model.vectors("shop").vectors.tolist()


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(("seed", "max_copy_count", "has_dates"), [(0, 1, True), (1, 4, False), (2, 4, True)])
def test_noise_gives_chance_metrics_and_calibrated_outputs(trainer, seed, max_copy_count, has_dates, tmp_path):
    X, y, weights = make_noise(seed, max_copy_count, has_dates)
    X_new, y_new, _ = make_noise(seed + 100, 1, has_dates, 2000)
    model = train_model(trainer, X, y, weights, tmp_path)
    tolerances = {"R²": 0.15, "AUC": 0.12}
    for score in model.quality_:
        assert abs(score.model - score.baseline) < tolerances.get(score.metric, 0.1 * score.baseline), score
    if hasattr(model, "predict_interval"):
        lower, upper = model.predict_interval(X_new).T
        assert 0.84 < np.mean((lower <= y_new) & (y_new <= upper)) < 0.96
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(X_new)[:, 1].mean() == pytest.approx(np.mean(y_new > 0.5), rel=0.2)
    if model.model_.folds is not None:
        features = model.model_.embed(model.model_.parse(X))[:, :8]  # those of shop and tags
        assert LinearRegression().fit(features, y).score(features, y) < 0.08


@pytest.mark.parametrize("trainer", TRAINERS)
def test_model_copies_give_equal_outputs_before_and_after_use(trainer, tmp_path):
    X, y, weights = make_noise(0, 2, True, 200)
    X = X.assign(mass=[f"{amount} kg" for amount in X.amount], vector=[[amount, 0.5] for amount in X.amount])
    y = y + (X.date - X.date.min()).dt.days.to_numpy() / 100 - 2
    queries = pd.concat([X[:20], X[:20].assign(date=pd.Timestamp("2024-06-01"), shop="new")])
    model = train_model(trainer, X, y, weights, tmp_path)

    def make_copies():
        model.save(tmp_path / "copy.npembed")
        return [pickle.loads(pickle.dumps(model)), copy.deepcopy(model), npembed.load(tmp_path / "copy.npembed")]

    unused_copies = make_copies()
    expected = compute_outputs(model, queries)
    for duplicate in unused_copies + make_copies():
        assert compute_outputs(duplicate, queries) == expected


@pytest.mark.parametrize("estimator", [EmbeddingRegressor, EmbeddingClassifier, EntityEncoder])
def test_unfitted_copies_keep_parameters(estimator):
    model = estimator(**OPTIONS)
    assert pickle.loads(pickle.dumps(model)).get_params() == copy.deepcopy(model).get_params() == model.get_params()
