"""Evaluate a model on held-out rows: its metrics, the importance of its columns and its error distribution."""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import import_optional
from npembed.core.updates import Params
from npembed.nn.encoder import list_bag_names
from npembed.preprocessing.duplicates import measure_independent_repeats
from npembed.preprocessing.periods import Period
from npembed.preprocessing.schema import Inputs, Schema, select_input_rows
from npembed.tabular.backtest import Backtest
from npembed.tabular.intervals import (
    ErrorDistribution,
    ForecastErrors,
    calibrate_errors,
    calibrate_forecast_errors,
    compute_z_score,
    fit_log_factors,
)
from npembed.tabular.level_drift import LevelDrift, estimate_level_drifts
from npembed.tabular.target_encoding import is_single_categorical
from npembed.tabular.targets import TargetColumn, split_by_target
from npembed.tabular.training import HoldoutSet, TabularTrainingData

_PERMUTATION_SAMPLE_SIZE = 20_000  # rows × columns, for permutation importance
_MIN_RARE_ROW_COUNT = 20  # rows with the unknown level, for their own errors to give its factor
_MAX_PROBE_ROW_COUNT = 1000
_MIN_REPORTED_REPEAT_FRACTION = 0.2


class Score(NamedTuple):
    """A metric in the target's units. The `baseline` predicts these rows' mean, median or class frequencies."""

    target: str
    metric: str
    model: float
    baseline: float


class Assessment(NamedTuple):
    """`importance` gives each column's normalized permutation importance. A classifier has no `errors`.

    `forecast_errors` apply outside the training period of `date_column`, and `level_drifts` after it.
    `repeat_fraction` is the fraction of rows that equal another row but count as independent observations.
    """

    scores: list[Score]
    importance: dict[str, float]
    errors: list[ErrorDistribution]
    date_column: str | None = None
    forecast_errors: tuple[ForecastErrors, ...] = ()
    level_drifts: tuple[LevelDrift, ...] = ()
    repeat_fraction: float = 0.0

    def describe_scores(self) -> str:
        """Return a title for `scores` if they depend on equal rows being independent, and "" otherwise."""
        if self.repeat_fraction < _MIN_REPORTED_REPEAT_FRACTION:
            return ""
        return (
            f"On held-out rows, taking the {self.repeat_fraction:.0%} of rows that repeat as independent observations "
            "(too optimistic if they are copies):"
        )

    def compute_forecast_radii(
        self, target: int, scales: Array, dates: Array, period: Period, coverage: float
    ) -> Array:
        """Return the half-widths at `dates` outside `period`: the larger of the backtest's and the level drift's."""
        radii = self.forecast_errors[target].compute_radii(scales, period.compute_horizons(dates), coverage)
        if not self.level_drifts:
            return radii
        distances = np.maximum(dates - period.end, 0)
        squared_errors = self.level_drifts[target].compute_squared_errors(distances, period.is_far(dates))
        noise_radii = scales * self.errors[target].compute_radius(coverage)
        drift_radii = np.hypot(noise_radii, compute_z_score(coverage) * np.sqrt(squared_errors))
        return np.where(distances > 0, np.maximum(radii, drift_radii), radii)


class HoldoutRun(NamedTuple):
    """A network before fine-tuning on the rows that it held out."""

    params: Params
    train: Array
    held_out: HoldoutSet


def assess_model(
    training_data: TabularTrainingData,
    targets: list[TargetColumn],
    holdout_runs: list[HoldoutRun],
    backtest: Backtest | None,
    seed: int,
) -> Assessment:
    """Evaluate each network on its own held-out rows, and pool the results."""
    predictions = np.concatenate(
        [training_data.predict(run.params, run.held_out.inputs) for run in holdout_runs],
        dtype=float,
    )
    values = np.concatenate([run.held_out.target for run in holdout_runs])
    weights = np.concatenate([run.held_out.weights for run in holdout_runs])
    assessment = Assessment(
        compute_scores(targets, predictions, values, weights),
        _compute_importance(training_data, holdout_runs, seed),
        [],
        repeat_fraction=measure_independent_repeats(
            training_data.parsed.list_identity_columns(), training_data.target, training_data.duplicate_ids
        ),
    )
    if targets[0].classes is not None:
        return assessment

    inputs = _concatenate_inputs([run.held_out.inputs for run in holdout_runs])
    errors = [
        calibrate_errors(training_data.schema, inputs, predictions[:, target], values[:, target], weights, log_factors)
        for target, log_factors in enumerate(_fit_error_factors(training_data, holdout_runs, seed))
    ]
    _calibrate_unknown_levels(training_data, holdout_runs, errors)
    if backtest is None:
        return assessment._replace(errors=errors)

    forecast_errors = []
    for target, predicted in enumerate(backtest.predictions.T):
        scales = errors[target].compute_scales(training_data.schema, backtest.inputs, predicted)
        residuals = training_data.target[backtest.rows, target] - predicted
        row_weights = training_data.weights[backtest.rows]
        forecast_errors.append(calibrate_forecast_errors(residuals, scales, backtest.horizons, row_weights))
    level_drifts = estimate_level_drifts(training_data, holdout_runs[0].params, holdout_runs[0].train, backtest, seed)
    return assessment._replace(
        errors=errors,
        date_column=backtest.column,
        forecast_errors=tuple(forecast_errors),
        level_drifts=tuple(level_drifts),
    )


def _fit_error_factors(training_data: TabularTrainingData, holdout_runs: list[HoldoutRun], seed: int) -> list[Array]:
    """Fit each target's error factors. Held-out rows are too few for each level, so the training rows count too."""
    rows = training_data.deduplicate_rows(holdout_runs[0].train)
    residuals = np.empty(training_data.target.shape)
    for run in holdout_runs:
        # A later run overwrites only the residuals of the rows that it held out.
        selected = rows if run is holdout_runs[0] else np.setdiff1d(rows, run.train)
        if len(selected):
            inputs = select_input_rows(
                training_data.inputs | training_data.compute_target_inputs(run.train, seed), selected
            )
            residuals[selected] = training_data.target[selected] - training_data.predict(run.params, inputs)
    inputs = select_input_rows(training_data.inputs, rows)
    log_factors = np.stack([fit_log_factors(training_data.schema, inputs, errors) for errors in residuals[rows].T])
    return list(log_factors.astype(np.float16))


def _calibrate_unknown_levels(
    training_data: TabularTrainingData, holdout_runs: list[HoldoutRun], errors: list[ErrorDistribution]
) -> None:
    """Set each category's factor for unseen levels in `errors`, from held-out rows whose level is masked."""
    schema = training_data.schema
    stride = sum(len(run.held_out.target) for run in holdout_runs) // _MAX_PROBE_ROW_COUNT + 1
    actual = np.concatenate([run.held_out.target[::stride] for run in holdout_runs])
    for feature, unknown_id in zip(schema.categories, schema.unknown_ids, strict=False):
        if feature.part or feature.rare_count >= _MIN_RARE_ROW_COUNT:
            continue
        masked_inputs = [
            _mask_level(training_data, run.held_out.inputs, feature.column, stride) for run in holdout_runs
        ]
        predictions = np.concatenate(
            [training_data.predict(run.params, inputs) for run, inputs in zip(holdout_runs, masked_inputs, strict=True)]
        )
        inputs = _concatenate_inputs(masked_inputs)
        for distribution, predicted, values in zip(errors, predictions.T, actual.T, strict=True):
            scaled_errors = (values - predicted) / distribution.compute_scales(schema, inputs, predicted)
            distribution.calibrate_unknown_level(unknown_id, scaled_errors, len(feature.levels))


def _mask_level(training_data: TabularTrainingData, inputs: Inputs, column: str, stride: int) -> Inputs:
    """Return every `stride`-th row of `inputs`, with the unknown level in `column`."""
    inputs = {name: array[::stride] for name, array in inputs.items()}
    unknown = {name: np.zeros_like(array) for name, array in inputs.items()}
    unknown["ids"] = training_data.schema.level_unknown_ids[inputs["ids"]]
    return _replace_column(training_data, inputs, unknown, column)


def _concatenate_inputs(parts: list[Inputs]) -> Inputs:
    return {name: np.concatenate([inputs[name] for inputs in parts]) for name in parts[0]}


def compute_scores(targets: list[TargetColumn], predictions: Array, values: Array, weights: Array) -> list[Score]:
    """Return the metrics of (rows, outputs) `predictions` for the (rows, targets) encoded `values`."""
    scores = []
    for target, predicted, actual in zip(targets, split_by_target(targets, predictions), values.T, strict=True):
        if target.classes is None:
            metrics = _compute_regression_metrics(predicted[:, 0], actual, weights, target.scale)
        else:
            metrics = _compute_classification_metrics(predicted, actual.astype(np.int64), weights)
        scores += [
            Score(target.name, name, float(model), float(baseline)) for name, (model, baseline) in metrics.items()
        ]
    return scores


def _compute_regression_metrics(
    predicted: Array, actual: Array, weights: Array, unit: float
) -> dict[str, tuple[float, float]]:
    mean = np.average(actual, weights=weights)
    median = np.quantile(actual, 0.5, weights=weights, method="inverted_cdf")
    squared = np.average((predicted - actual) ** 2, weights=weights)
    variance = np.average((mean - actual) ** 2, weights=weights)
    absolute = np.average(abs(predicted - actual), weights=weights)
    deviation = np.average(abs(median - actual), weights=weights)
    metrics = {"RMSE": (unit * squared**0.5, unit * variance**0.5), "MAE": (unit * absolute, unit * deviation)}
    if variance > 0:
        metrics["R²"] = (1 - squared / variance, 0.0)
    return metrics


def _compute_classification_metrics(
    probabilities: Array, actual: Array, weights: Array
) -> dict[str, tuple[float, float]]:
    class_fractions = np.bincount(actual, weights, probabilities.shape[1]) / weights.sum()
    accuracy = np.average(probabilities.argmax(axis=1) == actual, weights=weights)
    loss = -np.average(np.log(probabilities[np.arange(len(actual)), actual] + 1e-12), weights=weights)
    metrics = {
        "accuracy": (accuracy, class_fractions.max()),
        "log loss": (loss, -class_fractions @ np.log(class_fractions + 1e-12)),
    }
    if len(class_fractions) == 2 and class_fractions.all():
        auc = import_optional("sklearn.metrics", "tabular").roc_auc_score(
            actual, probabilities[:, 1], sample_weight=weights
        )
        metrics["AUC"] = (auc, 0.5)
    return metrics


def _compute_importance(
    training_data: TabularTrainingData, holdout_runs: list[HoldoutRun], seed: int
) -> dict[str, float]:
    """Return the permutation importance of each column, together with its derived features (Breiman 2001)."""
    loss_increases = {name: 0.0 for name, kind in training_data.schema.kinds.items() if kind != "ignore"}
    sample_size = max(_PERMUTATION_SAMPLE_SIZE // len(loss_increases) // len(holdout_runs), 30)
    generator = np.random.default_rng([seed, 5])
    for params, _, held_out in holdout_runs:
        rows = generator.permutation(len(held_out.target))[:sample_size]
        inputs = select_input_rows(held_out.inputs, rows)
        replacements = select_input_rows(inputs, np.roll(np.arange(len(rows)), 1))
        variants = [
            inputs,
            *(_replace_column(training_data, inputs, replacements, column) for column in loss_increases),
        ]
        target = held_out.target[rows]
        weights = held_out.weights[rows] + 1e-12
        original_loss, *losses = (
            training_data.network.compute_mean_loss(training_data.predict(params, variant), target, weights)
            for variant in variants
        )
        for column, loss in zip(loss_increases, losses, strict=True):
            loss_increases[column] += loss - original_loss
    total = sum(max(increase, 0.0) for increase in loss_increases.values()) or 1.0
    return {column: max(increase, 0.0) / total for column, increase in loss_increases.items()}


def _replace_column(training_data: TabularTrainingData, inputs: Inputs, replacements: Inputs, column: str) -> Inputs:
    """Return `inputs`, with every feature that depends on `column` taken from `replacements`."""
    schema = training_data.schema
    categorical_count = len(schema.unknown_ids)
    category_count = inputs["ids"].shape[1]
    is_dependent = _mask_column_features(schema, column)
    extras = [groups.features for groups in training_data.groups if not is_single_categorical(schema, groups.features)]
    masks: dict[str, Array] = {
        "ids": is_dependent[:category_count],
        "positions": is_dependent[categorical_count:],
        "means": is_dependent[:categorical_count, None],
        "extras": np.array([is_dependent[list(features)].any() for features in extras], bool)[:, None],
        "trend": schema.trend is not None and schema.trend.column == column,
        **dict(zip(list_bag_names(inputs), is_dependent[category_count:categorical_count], strict=True)),
    }
    return {name: np.where(masks[name], replacements[name], array) for name, array in inputs.items()}


def _mask_column_features(schema: Schema, column: str) -> Array:
    """Return a mask of the features that are derived from `column`."""
    categories = [feature.column == column for feature in schema.categories]
    crosses = [categories[cross.first] or categories[cross.second] for cross in schema.crosses]
    other_features = [feature.column == column for feature in schema.bags + schema.numbers]
    return np.array(categories + crosses + other_features, bool)
