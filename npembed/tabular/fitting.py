"""Fit a model to a table and its target.

Each network trains until its holdout loss stops improving, and is evaluated on those rows. It is then fine-tuned on all
rows for a quarter as many epochs, with a learning rate that decays to 0.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.preprocessing.duplicates import find_duplicate_groups, sample_group_rows, select_representatives
from npembed.preprocessing.hashing import sum_keys
from npembed.preprocessing.parsing.columns import convert_wide_integers
from npembed.preprocessing.periods import choose_time_axis, fit_trend
from npembed.preprocessing.schema import select_input_rows
from npembed.preprocessing.schema_inference import infer_schema
from npembed.tabular.assessment import HoldoutRun, assess_model
from npembed.tabular.backtest import run_backtest
from npembed.tabular.crossfit import cross_fit
from npembed.tabular.defaults import fill_defaults
from npembed.tabular.feature_selection import select_encoded_groups
from npembed.tabular.model import TableModel
from npembed.tabular.network import make_network
from npembed.tabular.settings import TableSettings, make_schema_options
from npembed.tabular.target_encoding import encode_inputs, group_rows
from npembed.tabular.targets import (
    TargetColumn,
    encode_targets,
    learn_targets,
    make_encoding_target,
    read_target_columns,
)
from npembed.tabular.training import HoldoutSet, TableEpoch, TabularTrainingData, WarmupDecaySchedule

_MIN_HOLDOUT_SIZE = 10  # fewer rows are too noisy for early stopping
_FINE_TUNING_EPOCH_FRACTION = 0.25
_FINE_TUNING_RATE_FRACTION = 0.5


class TableExamples(NamedTuple):
    """A table and its target as the caller passed them, with optional row weights and groups."""

    X: Any
    y: Any
    weights: Any = None
    groups: Any = None


def fit_model(
    examples: TableExamples,
    task: str,
    settings: TableSettings,
    seed: int,
    *,
    valid: TableExamples | None = None,
    folds: bool = False,
    report: Callable[[TableEpoch], None] = lambda epoch: None,
) -> TableModel:
    """Train the networks and, with `folds`, the cross-fitted vectors. The `valid` rows are never trained on."""
    training_data, targets = prepare_training_data(examples, task, settings, report)
    rows = np.flatnonzero(training_data.weights)
    model = TableModel(
        training_data.settings, seed, training_data.schema, training_data.fit_target_encodings(rows), targets, [], []
    )
    holdout_runs = []
    best_epochs = []
    for index, (train, held_out) in enumerate(_iter_splits(training_data, model, examples, valid)):
        name = f"network {index + 1}"
        run = training_data.train_network(
            training_data.init_params(seed + index), train, settings.epochs, seed + index, name, held_out=held_out
        )
        model.history.extend(run.history)
        if held_out is not None:
            holdout_runs.append(HoldoutRun(run.params, train, held_out))
            best_epochs.append(run.best_epoch)
        if len(train) < len(rows):
            epochs = math.ceil(_FINE_TUNING_EPOCH_FRACTION * run.best_epoch)
            step_count = epochs * training_data.make_epoch_plan(rows).step_count
            schedule = WarmupDecaySchedule(_FINE_TUNING_RATE_FRACTION * settings.learning_rate, step_count)
            run = training_data.train_network(
                run.params, rows, epochs, seed + index + 1000, f"{name}, all rows", schedule=schedule
            )
            model.history.extend(run.history)
        model.networks.append(run.params)
    backtest = run_backtest(training_data, max(best_epochs), seed) if holdout_runs else None
    if backtest is not None and backtest.is_persistent:
        model = replace(model, schema=replace(model.schema, persistent_date=backtest.column))
        if valid is not None:  # its later dates are encoded differently now
            _, held_out = _split_by_validation_rows(training_data, model, valid)
            holdout_runs = [holdout_run._replace(held_out=held_out) for holdout_run in holdout_runs]
    return replace(
        model,
        assessment=assess_model(training_data, targets, holdout_runs, backtest, seed) if holdout_runs else None,
        folds=cross_fit(training_data, model.networks[0], seed) if folds else None,
    )


def prepare_training_data(
    examples: TableExamples, task: str, settings: TableSettings, report: Callable[[TableEpoch], None]
) -> tuple[TabularTrainingData, list[TargetColumn]]:
    """Parse and encode a table and its target for training."""
    columns = read_target_columns(examples.y)
    weights = normalize_weights(examples.weights, len(next(iter(columns.values()))))
    targets = learn_targets(columns, task, settings.loss, weights)
    values = encode_targets(targets, columns)
    encoding_target = make_encoding_target(targets, values, weights)
    schema, parsed, duplicate_ids = infer_schema(examples.X, make_schema_options(settings), encoding_target, values)
    time_axis = choose_time_axis(
        {name: x[weights > 0] for name, x in parsed.numbers.items() if schema.kinds.get(name) == "date"}
    )
    if time_axis is not None and targets[0].classes is None and settings.loss != "poisson":
        trend = fit_trend(time_axis, parsed.numbers[time_axis][weights > 0], values[weights > 0])
        schema = replace(schema, trend=trend)
    inputs, keys = schema.encode_table(parsed)

    # Duplicates would make every level's target mean look significant.
    representatives = select_representatives(duplicate_ids)
    distinct_rows = parsed.select_rows(representatives)
    settings = fill_defaults(settings, distinct_rows.row_count, len(schema.features) + len(schema.numbers))
    distinct_keys = {index: feature_keys[representatives] for index, feature_keys in keys.items()}
    distinct_target = encoding_target[representatives]
    features = [group_rows(distinct_keys, (index,), distinct_target) for index in schema.features]
    priors = np.full(len(schema.unknown_ids), np.inf)
    priors[list(schema.features)] = [groups.prior for groups in features]
    groups = []
    if settings.means:
        groups = select_encoded_groups(schema, distinct_rows, distinct_keys, features, distinct_target, settings.pairs)
    if distinct_rows.row_count < parsed.row_count:
        groups = [feature_groups.include_rows(keys) for feature_groups in groups]

    network = make_network(settings, targets)
    training_data = TabularTrainingData(
        schema,
        parsed,
        time_axis,
        inputs,
        keys,
        values,
        encoding_target,
        weights,
        duplicate_ids,
        groups,
        priors,
        network,
        settings,
        report,
    )
    return training_data, targets


def normalize_weights(sample_weight: Any, row_count: int) -> Array:
    """Return `row_count` validated weights, of which the positive ones have mean 1."""
    if sample_weight is None:
        return np.ones(row_count)
    try:
        weights = np.asarray(convert_wide_integers(sample_weight), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}.") from error
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but y has {row_count} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError(
            "sample_weight must be finite, at least 0 and not all zero, "
            f"got values from {weights.min():g} to {weights.max():g}."
        )
    weights = weights / weights.max()
    return weights / weights[weights > 0].mean()


def _iter_splits(
    training_data: TabularTrainingData, model: TableModel, examples: TableExamples, valid: TableExamples | None
) -> Iterator[tuple[Array, HoldoutSet | None]]:
    """Yield the training rows and the holdout set of each network."""
    rows = np.flatnonzero(training_data.weights)
    validation = training_data.settings.validation
    if valid is not None:
        yield from [_split_by_validation_rows(training_data, model, valid)] * training_data.settings.networks
        return
    representatives = np.unique(training_data.duplicate_ids[rows])
    sampled_rows = training_data.duplicate_ids
    if hasattr(validation, "split"):
        sampled_rows = sample_group_rows(training_data.duplicate_ids, np.random.default_rng([model.seed, 6]))
        splits = list(validation.split(examples.X, examples.y, examples.groups))[::-1]  # the latest, if by time
    elif examples.groups is not None:
        raise InputError("groups requires a splitter that uses them, such as validation=GroupKFold().")
    elif validation and len(rows) >= 4 * _MIN_HOLDOUT_SIZE and len(representatives) >= 2 * _MIN_HOLDOUT_SIZE:
        order = _shuffle_stratified(training_data, representatives, model)
        size = max(math.floor(validation * len(order)), _MIN_HOLDOUT_SIZE)
        rotations = [np.roll(order, -index * size) for index in range(training_data.settings.networks)]
        splits = [(rotation[size:], rotation[:size]) for rotation in rotations]
    else:
        yield from [(rows, None)] * training_data.settings.networks
        return
    for index in range(training_data.settings.networks):
        train, holdout_rows = (
            _expand_groups(training_data, np.asarray(part), sampled_rows) for part in splits[index % len(splits)]
        )
        if not (len(train) and len(holdout_rows)):
            raise InputError("The splitter in validation leaves no rows to train on, or none to hold out.")
        yield train, training_data.make_holdout_set(train, holdout_rows)


def _expand_groups(training_data: TabularTrainingData, rows: Array, sampled_rows: Array) -> Array:
    """Return the rows of positive weight whose duplicate group has its sampled row in `rows`, in that order."""
    ranks = np.full(training_data.row_count, -1)
    ranks[rows] = np.arange(len(rows))
    ranks = ranks[sampled_rows]
    selected = np.flatnonzero((ranks >= 0) & (training_data.weights > 0))
    return selected[np.argsort(ranks[selected], kind="stable")]


def _split_by_validation_rows(
    training_data: TabularTrainingData, model: TableModel, valid: TableExamples
) -> tuple[Array, HoldoutSet]:
    """Return the training rows and the encoded `valid`. A duplicate group that is in both remains in only one."""
    target = encode_targets(model.targets, read_target_columns(valid.y))
    parsed = model.parse(valid.X)
    if parsed.row_count != len(target):
        raise InputError(f"X_val has {parsed.row_count} rows, but y_val has {len(target)}.")
    weights = normalize_weights(valid.weights, len(target))
    _, keys = model.schema.encode_table(parsed)
    columns = [np.concatenate([sum_keys(training_data.keys[index]), sum_keys(keys[index])]) for index in keys]
    group_ids = find_duplicate_groups(columns, np.concatenate([training_data.target, target]))
    is_held_out = sample_group_rows(group_ids, np.random.default_rng([model.seed, 6])) >= training_data.row_count
    train = np.flatnonzero(~is_held_out[: training_data.row_count] & (training_data.weights > 0))
    rows = np.flatnonzero(is_held_out[training_data.row_count :] & (weights > 0))
    if not (len(train) and len(rows)):
        train, rows = np.flatnonzero(training_data.weights), np.arange(len(target))
    inputs = encode_inputs(model.schema, model.target_encodings, parsed)
    return train, HoldoutSet(select_input_rows(inputs, rows), target[rows], weights[rows])


def _shuffle_stratified(training_data: TabularTrainingData, rows: Array, model: TableModel) -> Array:
    """Shuffle `rows` so that every contiguous range is stratified by the first target's classes."""
    order = np.random.default_rng([model.seed, 0]).permutation(rows)
    if model.targets[0].classes is None:
        return order
    labels = training_data.target[:, 0].astype(np.int64)
    order = order[np.argsort(labels[order], kind="stable")]
    counts = np.bincount(labels[order])
    rank = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    return order[np.argsort((rank + 0.5) / np.repeat(counts, counts), kind="stable")]
