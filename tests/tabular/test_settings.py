"""Each setting, and each argument of `fit`, has its documented effect."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, PredefinedSplit

from npembed import InputError, load
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.random import make_root_key
from npembed.core.updates import densify_gradient
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor
from npembed.tabular.fitting import TableExamples, prepare_training_data
from npembed.tabular.settings import TableSettings

rng = np.random.default_rng(0)
X = pd.DataFrame({"shop": rng.integers(0, 120, 600), "day": rng.integers(0, 3, 600), "x": rng.random(600)})
X = X.astype({"shop": str, "day": str})
y = rng.normal(size=120)[X.shop.astype(int)] + 2 * (X.x > 0.31).to_numpy() + 0.2 * rng.normal(size=600)
BASE_OPTIONS = {"hidden": (16,), "width": 4, "bins": 8, "networks": 1, "epochs": 3, "backend": "numpy"}


def fit_regressor(**options):
    return EmbeddingRegressor(**BASE_OPTIONS | options).fit(X, y)


def get_param(model, name):
    return model.model_.networks[0][name]


def make_norm_measure(name):
    return lambda model: np.linalg.norm(get_param(model, name))


def make_presence_measure(name):
    return lambda model: name in model.model_.networks[0]


def count_validated_epochs(model):
    return sum(record.valid_loss is not None for record in model.history_)


def measure_step_at_edge(model):
    below, above = model.predict(X[:2].assign(shop="1", day="1", x=[0.3, 0.32]))
    return above - below


# (options with the lower measure, options with the higher measure, measure)
EFFECTS = [
    ({}, {"recipe": "best", "networks": None}, lambda model: len(model.model_.networks) > 5),
    ({}, {"networks": 2}, lambda model: len(model.model_.networks)),
    ({}, {"numeric": "periodic"}, make_presence_measure("numeric/frequencies")),
    ({}, {"edges": "tree"}, measure_step_at_edge),
    ({}, {"bins": 20}, lambda model: model.columns_[2].bins),
    ({}, {"width": 5}, lambda model: model.vectors("shop").vectors.shape[1]),
    ({"means": False}, {}, lambda model: model.quality_[2].model),
    ({"pairs": 0}, {}, lambda model: len(model.model_.target_encodings)),
    ({}, {"crosses": 1}, lambda model: len(get_param(model, "levels"))),
    ({}, {"head": "deepfm"}, make_presence_measure("head/pairs.weight")),
    ({}, {"hidden": (16, 4)}, make_presence_measure("head/hidden1.weight")),
    ({"head": "ensemble", "members": 2}, {"head": "ensemble"}, lambda model: len(get_param(model, "head/scale"))),
    ({"learning_rate": 1e-5}, {}, lambda model: -model.history_[2].loss),
    ({"weight_decay": 5}, {}, make_norm_measure("head/hidden0.weight")),
    ({}, {"dropout": 0.8}, lambda model: model.history_[2].loss),
    ({"shrinkage": 1e4}, {"shrinkage": 0}, make_norm_measure("levels")),
    ({"forgetting": 1e6}, {"forgetting": 0}, lambda model: get_param(model, "levels")[1:120].std(axis=0).sum()),
    ({"batch_size": 600}, {"batch_size": 30}, lambda model: -model.history_[2].loss),
    ({}, {"epochs": 4}, count_validated_epochs),
    ({"patience": 1, "learning_rate": 0}, {"patience": 2, "learning_rate": 0}, count_validated_epochs),
    ({}, {"validation": 0.3}, lambda model: model.model_.assessment.errors[0].sample_size),
    ({"validation": 0}, {}, count_validated_epochs),
    ({}, {"dtype": "float64"}, lambda model: get_param(model, "levels").itemsize),
    ({}, {"random_state": 1}, lambda model: (model.predict(X) != fit_regressor().predict(X)).all()),
]


@pytest.mark.parametrize(
    ("lower_options", "higher_options", "measure"),
    EFFECTS,
    ids=[str(lower_options | higher_options) for lower_options, higher_options, _ in EFFECTS],
)
def test_setting_changes_its_measure(lower_options, higher_options, measure):
    assert measure(fit_regressor(**lower_options)) < measure(fit_regressor(**higher_options))


def test_shrinkage_is_stronger_for_uninformative_column():
    useless = X.assign(noise=rng.permutation(X.shop))
    levels = EmbeddingRegressor(**BASE_OPTIONS | {"epochs": 10}, means=False, validation=0).fit(useless, y).vectors
    assert levels("noise").vectors.std(axis=0).max() < levels("shop").vectors.std(axis=0).max() / 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 3), ({"loss": "absolute"}, 1), ({"loss": "poisson"}, 3), ({"loss": "quantile", "quantile": 0.9}, 10)],
)
def test_loss_selects_predicted_statistic(small_model_options, options, expected):
    model = EmbeddingRegressor(**small_model_options, **options, validation=0).fit(
        np.zeros((200, 1)), [0, 1, 1, 3, 10] * 40
    )
    assert model.predict([[0]]) == pytest.approx(expected, abs=0.5)


def test_poisson_loss_gives_nonnegative_predictions(small_model_options):
    counts = rng.poisson(np.exp(8 * X.x - 6))
    model = EmbeddingRegressor(**small_model_options, loss="poisson").fit(X[["x"]], counts)
    assert model.predict(X).min() > 0 and model.predict_interval(X).min() >= 0 and model.score(X, counts) > 0.5
    with pytest.raises(InputError, match="never negative"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("task", "loss"), [("regression", "squared"), ("regression", "poisson"), ("regression", "quantile"), ("auto", None)]
)
def test_batch_gradient_matches_finite_differences(task, loss):
    table = X.assign(tags=["a|b", "b", "c|a|d"] * 200, date=pd.date_range("2024", periods=600))
    targets = np.stack([y > 1, np.digitize(y, [0, 2])], axis=1)
    settings = TableSettings(**BASE_OPTIONS, loss=loss or "squared", quantile=0.3, shrinkage=0.0, dtype="float64")
    training_data, _ = prepare_training_data(TableExamples(table, targets, np.arange(600) % 3), task, settings, print)
    backend, params = NumpyBackend("float64"), training_data.init_params(0)
    trainer = training_data.make_trainer(params, np.arange(600), 0)
    batches = trainer.task.sample_batches(backend, trainer.data, make_root_key(0), np.arange(1))
    batch = {name: batches[name][0] for name in ("target", "weight", "dropout")}
    batch["inputs"] = {name: array[0] for name, array in batches["inputs"].items()}
    assert set(batch["inputs"]) == {"ids", "bag0", "positions", "means", "extras"}

    def compute_loss_and_gradients(params):
        return trainer.task.compute_gradients(backend, params, batch, trainer.data, trainer.hyperparams)

    for name, gradient in compute_loss_and_gradients(params)[1].items():
        direction = np.random.default_rng(0).normal(size=params[name].shape)
        forward, backward = (
            compute_loss_and_gradients(params | {name: params[name] + h * direction})[0] for h in (1e-7, -1e-7)
        )
        slope = np.vdot(densify_gradient(backend, gradient, params[name]), direction)
        assert slope == pytest.approx((forward - backward) / 2e-7, rel=1e-4, abs=1e-7), name


def test_sample_weight_shifts_mean_and_zero_excludes_row(small_model_options):
    values, weights = np.tile([0, 10, 1e4], 100), np.tile([1, 4, 0], 100)
    model = EmbeddingRegressor(**small_model_options).fit(np.zeros((300, 1)), values, sample_weight=weights)
    assert model.predict([[0]]) == pytest.approx(8, abs=1)


@pytest.mark.parametrize(("class_weight", "probability"), [(None, 0.2), ("balanced", 0.5), ({"rare": 16}, 0.8)])
def test_class_weight_shifts_probabilities(small_model_options, class_weight, probability):
    model = EmbeddingClassifier(**small_model_options, class_weight=class_weight, validation=0)
    model.fit(np.zeros((200, 1)), ["rare", "usual", "usual", "usual", "usual"] * 40)
    assert model.predict_proba([[0]])[0, 0] == pytest.approx(probability, abs=0.06)


def test_validation_rows_are_evaluated_and_not_trained_on():
    baseline = EmbeddingRegressor(**BASE_OPTIONS | {"epochs": 1}, validation=0).fit(X[:500], y[:500])
    validated = EmbeddingRegressor(**BASE_OPTIONS | {"epochs": 1}).fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    np.testing.assert_array_equal(validated.predict(X), baseline.predict(X))
    assert validated.quality_[2].model == pytest.approx(baseline.score(X[500:], y[500:]), abs=1e-5)


def test_validation_splitter_selects_holdout_rows(tmp_path):
    last = fit_regressor(validation=PredefinedSplit(np.where(np.arange(600) < 500, -1, 0)))
    assert last.quality_[0].baseline == pytest.approx(y[500:].std())
    model = EmbeddingRegressor(**BASE_OPTIONS | {"epochs": 8})
    at_random = model.fit(X[["shop"]], y - 2 * (X.x > 0.31)).quality_[2].model
    model.set_params(validation=GroupKFold()).fit(X[["shop"]], y - 2 * (X.x > 0.31), groups=X.shop)
    assert model.quality_[2].model < 0.05 and at_random > 0.5
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").quality_ == model.quality_


def test_fit_multiple_targets_learns_each(small_model_options):
    both = pd.DataFrame({"up": 1000 * X.x, "down": -X.x})
    model = EmbeddingRegressor(**small_model_options).fit(X, both)
    assert model.score(X, both) > 0.9 and model.predict_interval(X).shape == (600, 2, 2)
    assert {score.target for score in model.quality_} == {"up", "down"}
    labels = pd.DataFrame({"day": "d" + X.day, "high": X.x > 0.5})
    classifier = EmbeddingClassifier(**small_model_options).fit(X, labels)
    assert [probabilities.shape[1] for probabilities in classifier.predict_proba(X)] == [3, 2]
    assert (classifier.predict(X) == labels).mean().min() > 0.9


def test_intervals_match_coverage_and_widen_with_noise(small_model_options):
    generator = np.random.default_rng(0)
    x = generator.random((16_000, 1))
    values = 10 * x[:, 0] + generator.exponential(0.1 + x[:, 0])
    model = EmbeddingRegressor(**small_model_options, validation=0.3).fit(x[:6000], values[:6000])
    for coverage in (0.9, 0.98):
        lower, upper = model.predict_interval(x[6000:], coverage).T
        assert np.mean((lower <= values[6000:]) & (values[6000:] <= upper)) == pytest.approx(coverage, abs=0.03)
    quiet, noisy = np.diff(model.predict_interval([[0.1], [0.9]]))
    assert noisy > 2 * quiet
    with pytest.raises(InputError, match="held-out rows"):
        fit_regressor(validation=0).predict_interval(X)


def test_feature_importances_identify_informative_columns():
    shop, day, x = fit_regressor(epochs=10, pairs=0).feature_importances_
    assert shop > 0.25 and x > 0.25 and day < 0.03
