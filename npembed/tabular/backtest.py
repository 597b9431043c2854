"""Measure forecast errors: train a network on the earlier dates of a table, and predict its last period.

Rows held out at random lie between training dates, so their errors understate those of later dates.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.preprocessing.periods import Period
from npembed.preprocessing.schema import Inputs, select_input_rows
from npembed.tabular.training import TabularTrainingData

_TEST_FRACTION = 0.2  # of the distinct dates
_MIN_ROW_COUNT = 10  # on each side of the cutoff
_MAX_LOSS_RATIO = 0.7  # of the recent level to the calendar alone, for the level to count as persistent


class Backtest(NamedTuple):
    """The `predictions` for the last period's `rows`, which lie at `horizons` of the date `column`."""

    column: str
    is_persistent: bool
    rows: Array
    inputs: Inputs
    predictions: Array
    horizons: Array


def run_backtest(training_data: TabularTrainingData, epochs: int, seed: int) -> Backtest | None:
    """Backtest along the time axis. Return None if there is none, or too few rows are on a side of the cutoff."""
    if training_data.time_axis is None:
        return None
    schema = training_data.schema
    number_index = schema.get_number_index(training_data.time_axis)
    bins = schema.numbers[number_index]
    dates = training_data.parsed.numbers[training_data.time_axis]
    cutoff = float(np.nanquantile(np.unique(dates[training_data.weights > 0]), 1 - _TEST_FRACTION, method="lower"))
    is_later = (dates > cutoff)[training_data.duplicate_ids]
    train = np.flatnonzero(~is_later & (training_data.weights > 0))
    test = np.flatnonzero(is_later & (dates > cutoff) & (training_data.weights > 0))
    if min(len(train), len(test)) < _MIN_ROW_COUNT or cutoff <= bins.edges[0]:
        return None

    if schema.trend is not None:  # its slopes were fitted on the last period too
        trend = schema.trend.refit(dates[train], training_data.target[train])
        training_data = replace(
            training_data,
            inputs=training_data.inputs | {"trend": trend.compute_offsets(dates, schema.get_period(trend.column))},
        )
    params = training_data.train_network(training_data.init_params(seed), train, epochs, seed, "backtest").params
    held_out = training_data.make_holdout_set(train, test)
    results = []
    losses = []
    for is_persistent in (False, True):
        period = Period(bins.edges[0], cutoff, is_persistent)
        inputs = select_input_rows(held_out.inputs, np.arange(len(test)))
        schema.extrapolate_dates(inputs, number_index, dates[test], period)
        predictions = training_data.predict(params, inputs).astype(np.float64)
        horizons = period.compute_horizons(dates[test])
        results.append(Backtest(bins.column, is_persistent, test, inputs, predictions, horizons))
        losses.append(training_data.network.compute_mean_loss(predictions, held_out.target, held_out.weights))
    return results[losses[1] < _MAX_LOSS_RATIO * losses[0]]
