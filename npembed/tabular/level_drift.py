"""Estimate how far the target's level will be from a forecast, at a distance d after the training period.

    mean squared level error = (bias + slope · d)² + variance rate · d

A backtest observes one origin, which may precede a calm period by chance, and precedes any late level shift. The bias
is measured on the last training dates instead, and the variance rate from rolling origins over the whole period.
"""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.updates import Params
from npembed.preprocessing.periods import fit_slopes, has_curvature
from npembed.preprocessing.schema import select_input_rows
from npembed.tabular.backtest import Backtest
from npembed.tabular.training import TabularTrainingData

_BLOCK_COUNT = 40  # of consecutive dates, whose mean residual is their level
_MAX_LAG_FRACTION = 0.25  # of the blocks
_MAX_SAMPLE_SIZE = 4000
# Calendar features fit part of a random walk, which removes it from the residuals and adds it to the forecast error.
_VARIANCE_INFLATION = 2.5


class LevelDrift(NamedTuple):
    """The drift of one standardized target, per second. `far_bias` applies where `Period.is_far`."""

    near_bias: float
    far_bias: float
    slope: float
    variance_rate: float

    def compute_squared_errors(self, distances: Array, is_far: Array) -> Array:
        """Return the expected squared level error at `distances`, in seconds after the last training date."""
        biases = np.where(is_far, self.far_bias, self.near_bias) + self.slope * distances
        return biases**2 + self.variance_rate * distances


def estimate_level_drifts(
    training_data: TabularTrainingData, params: Params, train: Array, backtest: Backtest, seed: int
) -> list[LevelDrift]:
    """Return each target's drift, from the residuals of the network `params`, which was trained on `train`."""
    schema = training_data.schema
    period = schema.get_period(backtest.column)
    dates = training_data.parsed.numbers[backtest.column]
    rows = training_data.deduplicate_rows(np.flatnonzero((training_data.weights > 0) & ~np.isnan(dates)))
    rows = np.random.default_rng([seed, 7]).permutation(rows)[:_MAX_SAMPLE_SIZE]
    distinct_dates, date_ranks = np.unique(dates[rows], return_inverse=True)
    blocks = date_ranks * min(_BLOCK_COUNT, len(distinct_dates)) // len(distinct_dates)
    is_last = blocks == blocks.max()
    all_inputs = training_data.inputs | training_data.compute_target_inputs(train, seed)

    def compute_forecast_residuals(selected: Array, distance: float) -> Array:
        inputs = select_input_rows(all_inputs, selected)
        forecast_dates = np.full(len(selected), period.end + distance)
        schema.extrapolate_dates(inputs, schema.get_number_index(backtest.column), forecast_dates, period)
        return training_data.target[selected] - training_data.predict(params, inputs)

    near_residuals = compute_forecast_residuals(rows, 1.0)
    far_residuals = compute_forecast_residuals(rows[is_last], np.inf)
    slopes = np.zeros(near_residuals.shape[1])
    if schema.trend is not None:  # if it accelerates, the backtest's residuals have a slope of their own
        backtest_residuals = training_data.target[backtest.rows] - backtest.predictions
        slopes = fit_slopes(dates[backtest.rows], backtest_residuals)
        slopes *= np.not_equal(schema.trend.slopes, 0) & has_curvature(dates[rows], training_data.target[rows])
    return [
        LevelDrift(
            _estimate_bias(near[is_last]),
            _estimate_bias(far),
            float(slope),
            _estimate_variance_rate(dates[rows], blocks, near),
        )
        for near, far, slope in zip(near_residuals.T, far_residuals.T, slopes, strict=True)
    ]


def _estimate_bias(residuals: Array) -> float:
    """Return the mean of `residuals`, with its sampling variance subtracted from its square."""
    mean = residuals.mean()
    sampling_variance = residuals.var() / max(len(residuals) - 1, 1)
    return float(np.sign(mean) * np.sqrt(max(mean**2 - sampling_variance, 0)))


def _estimate_variance_rate(dates: Array, blocks: Array, residuals: Array) -> float:
    """Regress the squared level change between two `blocks`, less its sampling variance, on their distance."""
    counts = np.bincount(blocks)
    levels = np.bincount(blocks, residuals) / counts
    block_dates = np.bincount(blocks, dates) / counts
    noise_variance = np.sum((residuals - levels[blocks]) ** 2) / max(len(residuals) - len(counts), 1)
    origins, ends = np.triu_indices(len(counts), 1)
    is_short = ends - origins <= max(_MAX_LAG_FRACTION * len(counts), 1)
    origins, ends = origins[is_short], ends[is_short]
    distances = block_dates[ends] - block_dates[origins]
    squared_changes = (levels[ends] - levels[origins]) ** 2 - noise_variance * (1 / counts[origins] + 1 / counts[ends])
    return float(_VARIANCE_INFLATION * max(squared_changes @ distances, 0) / (distances @ distances + 1e-12))
