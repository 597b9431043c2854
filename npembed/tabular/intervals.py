"""Prediction intervals by normalized split conformal prediction (Lei et al. 2018).

    bounds = prediction + quantile(held-out error / scale) · scale,    scale = Π over features of a factor

A factor belongs to a level or to a range of a number, so a noisy category gets a wide interval.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri, stdtrit

from npembed.core.arrays import Array
from npembed.nn.encoder import list_bag_names
from npembed.nn.layers.bags import PADDING
from npembed.preprocessing.schema import Inputs, Schema
from npembed.preprocessing.variance import estimate_variance_ratio

_ROWS_PER_KNOT = 100
_MAX_KNOT_COUNT = 8
_PROBABILITIES = np.linspace(0, 1, 201)
_MIN_FORECAST_SAMPLE_SIZE = 50
_RANGE_COUNT = 8  # per number
_BACKFIT_PASS_COUNT = 4
_MAX_ERROR_RATIO = 6.0  # limits the influence of an outlier on one pass
_REFERENCE_COVERAGE = 0.9  # at which the factor of an unknown level is calibrated
_MIN_LEVEL_COUNT = 3  # Student's quantile diverges for fewer


class ErrorDistribution(NamedTuple):
    """The error distribution of one standardized target.

    Near the prediction `knots[i]`, errors are `scales[i]` · `quantiles` · the row's factors. `sample_size` is
    the effective one. `log_factors` has an entry per row of the level table, then `_RANGE_COUNT` entries per number.
    """

    knots: list[float]
    scales: list[float]
    quantiles: list[float]
    sample_size: float
    log_factors: Array | None = None

    def compute_scales(self, schema: Schema, inputs: Inputs, predicted: Array) -> Array:
        """Return the (rows,) scale of the error of each prediction."""
        return np.interp(predicted, self.knots, self.scales) * _compute_factors(schema, inputs, self.log_factors)

    def compute_offsets(self, coverage: float) -> Array:
        """Return the lower and upper quantile that enclose `coverage` of the scaled errors."""
        tail = max(1 - coverage * (self.sample_size + 1) / self.sample_size, 0) / 2
        return np.interp([tail, 1 - tail], _PROBABILITIES, self.quantiles)

    def compute_radius(self, coverage: float) -> float:
        """Return half the distance between the offsets for `coverage`."""
        return float(np.ptp(self.compute_offsets(coverage))) / 2

    def calibrate_unknown_level(self, unknown_id: int, scaled_errors: Array, level_count: int) -> None:
        """Set `log_factors[unknown_id]` in place, from the `scaled_errors` of rows whose level was masked.

        Those rows sample only `level_count` level effects, so the variance that masking adds is inflated as in
        Student's prediction interval for one more effect.
        """
        assert self.log_factors is not None
        radius = self.compute_radius(_REFERENCE_COVERAGE) + 1e-12
        masked_radius = np.quantile(abs(scaled_errors), _REFERENCE_COVERAGE)
        factor = np.exp(float(self.log_factors[unknown_id])) * masked_radius / radius
        level_count = max(level_count, _MIN_LEVEL_COUNT)
        student_ratio = stdtrit(level_count - 1, (1 + _REFERENCE_COVERAGE) / 2) / compute_z_score(_REFERENCE_COVERAGE)
        inflation = student_ratio**2 * (level_count + 1) / (level_count - 1)
        self.log_factors[unknown_id] = np.log1p(inflation * max(factor**2 - 1, 0)) / 2


class ForecastErrors(NamedTuple):
    """The errors at a forecast horizon h: `quantiles` · (scale + `shift` + `drift` · h) in magnitude."""

    shift: float
    drift: float
    quantiles: list[float]
    sample_size: float

    def compute_radii(self, scales: Array, horizons: Array, coverage: float) -> Array:
        """Return the half-widths of intervals, which are symmetric because a past drift may reverse."""
        quantile = np.interp(coverage * (self.sample_size + 1) / self.sample_size, _PROBABILITIES, self.quantiles)
        return quantile * (scales + self.shift + self.drift * horizons)


def fit_log_factors(schema: Schema, inputs: Inputs, errors: Array) -> Array:
    """Fit `Errors.log_factors` to (rows,) `errors` by backfitting. A feature without a significant effect keeps 0."""
    log_factors = np.zeros(len(schema.level_feature_indices) + _RANGE_COUNT * len(schema.numbers))
    ratios = abs(errors) + 1e-12  # to the current factors
    features = list(_iter_factor_indices(schema, inputs))
    for factor_indices in features * _BACKFIT_PASS_COUNT:
        is_present = factor_indices != PADDING
        present_indices = factor_indices[is_present]
        feature_factors = np.exp(log_factors[factor_indices].mean(axis=1, where=is_present))
        values = (np.minimum(ratios / ratios.mean(), _MAX_ERROR_RATIO) * feature_factors)[np.nonzero(is_present)[0]]
        prior = estimate_variance_ratio(
            present_indices, np.sqrt(values)[:, None]
        )  # the root makes the variance more uniform
        if np.isinf(prior):
            continue
        prior = max(prior, 1.0)  # a level's few errors may all be near 0 by chance
        sums = np.bincount(present_indices, values / values.mean())
        log_factors[present_indices] = np.log((sums + prior) / (np.bincount(present_indices) + prior))[present_indices]
        ratios *= feature_factors / np.exp(log_factors[factor_indices].mean(axis=1, where=is_present))
    return log_factors


def calibrate_errors(
    schema: Schema, inputs: Inputs, predicted: Array, actual: Array, weights: Array, log_factors: Array
) -> ErrorDistribution:
    """Measure the errors of held-out rows, relative to their factors and to the errors of similar predictions."""
    errors = (actual - predicted) / _compute_factors(schema, inputs, log_factors)
    parts = np.array_split(np.argsort(predicted), np.clip(len(actual) // _ROWS_PER_KNOT, 1, _MAX_KNOT_COUNT))
    knots = [float(predicted[part].mean()) for part in parts]
    scales = [float(abs(errors[part]).mean()) + 1e-12 for part in parts]
    return ErrorDistribution(
        knots, scales, *_compute_quantiles(errors / np.interp(predicted, knots, scales), weights), log_factors
    )


def calibrate_forecast_errors(errors: Array, scales: Array, horizons: Array, weights: Array) -> ForecastErrors:
    """Measure the `errors` of a backtest, whose rows have in-period error `scales` and lie at `horizons`."""
    unit = horizons.mean()
    design = np.stack([np.ones(len(errors)), horizons / unit], axis=1)
    root_weights = np.sqrt(weights)
    (shift, drift), _ = nnls(design * root_weights[:, None], (abs(errors) - scales) * root_weights)
    scaled_errors = abs(errors) / (scales + design @ [shift, drift])
    quantiles, sample_size = _compute_quantiles(scaled_errors, weights)
    date_count = max(len(np.unique(horizons)), _MIN_FORECAST_SAMPLE_SIZE)  # the errors of one date are correlated
    return ForecastErrors(float(shift), float(drift / unit), quantiles, min(sample_size, date_count))


def compute_z_score(coverage: float) -> float:
    """Return the half-width of the interval that contains `coverage` of a standard normal distribution."""
    return float(ndtri((1 + coverage) / 2))


def _compute_quantiles(values: Array, weights: Array) -> tuple[list[float], float]:
    """Return the weighted quantiles at `_PROBABILITIES`, and the effective sample size (Kish 1965)."""
    quantiles = np.quantile(values, _PROBABILITIES, weights=weights, method="inverted_cdf")
    return quantiles.round(3).tolist(), float(weights.sum() ** 2 / (weights @ weights))


def _iter_factor_indices(schema: Schema, inputs: Inputs) -> Iterator[Array]:
    """Yield each feature's padded (rows, parts) indices into `log_factors`."""
    yield from inputs["ids"].T[..., None]
    yield from (inputs[name] for name in list_bag_names(inputs))
    ranges = np.minimum(inputs["positions"] / schema.bins * _RANGE_COUNT, _RANGE_COUNT - 1).astype(np.int64)
    offsets = len(schema.level_feature_indices) + _RANGE_COUNT * np.arange(len(schema.numbers))
    yield from (ranges + offsets).T[..., None]


def _compute_factors(schema: Schema, inputs: Inputs, log_factors: Array | None) -> Array:
    total = np.zeros(len(inputs["ids"]))
    if log_factors is not None:
        for factor_indices in _iter_factor_indices(schema, inputs):
            total += log_factors[factor_indices].mean(axis=1, where=factor_indices != PADDING, dtype=np.float64)
    return np.exp(total)
