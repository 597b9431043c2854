"""Extrapolation to dates outside the training period: a substitute date, and a linear trend."""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array

_NEAR_FRACTION = 0.05  # of the period's length: how far outside it the level of its end still holds
_MIN_DATE_COUNT = 10  # distinct dates, for a column to be a time axis
_TREND_CUTOFFS = (0.2, 0.4, 0.6, 0.8, 1.0)  # quantiles of the dates: the last three segments are forecast
_MAX_TREND_ERROR_RATIO = 0.5  # of the trend's squared forecast bias to that of the overall or the recent mean
_MIN_TREND_Z_SCORE = 5.0
_MIN_CURVATURE_Z_SCORE = 3.0
_MIN_STEP_GAIN = 1.02  # of the variance that a step explains to that of a line
_YEAR_SECONDS = 365.25 * 86400
_MIN_SEASONAL_YEARS = 1.5  # in a shorter period, an annual cycle and a trend are confounded


class Period(NamedTuple):
    """The first and last training date, in seconds. With `is_persistent`, the level of an end holds at any distance."""

    start: float
    end: float
    is_persistent: bool = False

    @property
    def _margin(self) -> float:
        return _NEAR_FRACTION * (self.end - self.start)

    @property
    def recent_date(self) -> float:
        """The substitute for later dates. It precedes `end`, because the last dates may have had a transient shock."""
        return self.end - 2 * self._margin

    def is_far(self, dates: Array) -> Array:
        """Return a mask of the `dates` that are predicted from their calendar fields alone."""
        is_outside = (dates < self.start - self._margin) | (dates > self.end + self._margin)
        return is_outside & (not self.is_persistent)

    def compute_horizons(self, dates: Array) -> Array:
        """Return each date's distance in seconds from its substitute, or 0 where it needs none."""
        horizons = np.where(dates > self.end, dates - self.recent_date, 0.0)
        horizons = np.where(dates < self.start - self._margin, self.start - dates, horizons)
        return np.where(self.is_far(dates), abs(dates - (self.start + self.end) / 2), horizons)


class Trend(NamedTuple):
    """A linear function of the date `column` that is added to the network's outputs, with a slope per target."""

    column: str
    origin: float
    slopes: list[float]

    def compute_offsets(self, dates: Array, period: Period) -> Array:
        """Return (rows, targets) offsets. They stop growing one period's length outside `period`."""
        length = period.end - period.start
        dates = np.clip(np.nan_to_num(dates, nan=self.origin), period.start - length, period.end + length)
        return np.outer(dates - self.origin, self.slopes)

    def refit(self, dates: Array, targets: Array) -> "Trend":
        """Return this trend with its nonzero slopes fitted to other rows."""
        is_present = ~np.isnan(dates)
        dates, targets = dates[is_present], targets[is_present]
        slopes = fit_slopes(dates, _remove_annual_cycle(dates, targets)) * np.not_equal(self.slopes, 0)
        return self._replace(slopes=slopes.tolist())


def choose_time_axis(date_columns: dict[str, Array]) -> str | None:
    """Return the name of the column with the latest dates, among those with enough distinct ones."""
    distinct_dates = {name: np.unique(dates[~np.isnan(dates)]) for name, dates in date_columns.items()}
    medians = {name: np.median(dates) for name, dates in distinct_dates.items() if len(dates) >= _MIN_DATE_COUNT}
    return max(medians, key=medians.__getitem__, default=None)


def fit_trend(column: str, dates: Array, targets: Array) -> Trend | None:
    """Fit a trend to those of the (rows, targets) `targets` for which it would have forecast well in the past."""
    is_present = ~np.isnan(dates)
    dates, targets = dates[is_present], targets[is_present]
    raw_targets = targets
    targets = _remove_annual_cycle(dates, targets)
    cutoffs = np.quantile(np.unique(dates), _TREND_CUTOFFS, method="lower")
    squared_biases = np.zeros((3, targets.shape[1]))
    for previous, start, end in zip(cutoffs, cutoffs[1:], cutoffs[2:], strict=False):
        is_past = dates <= start
        is_next = ~is_past & (dates <= end)
        change = targets[is_next].mean(axis=0) - targets[is_past].mean(axis=0)
        forecast = fit_slopes(dates[is_past], targets[is_past]) * (dates[is_next].mean() - dates[is_past].mean())
        recent_change = targets[is_next].mean(axis=0) - targets[is_past & (dates > previous)].mean(axis=0)
        squared_biases += np.square([change - forecast, change, recent_change])
    slopes = fit_slopes(dates, targets)
    is_significant = abs(slopes) * dates.std() * np.sqrt(len(dates)) > _MIN_TREND_Z_SCORE * targets.std(axis=0)
    slopes *= is_significant & (squared_biases[0] < _MAX_TREND_ERROR_RATIO * squared_biases[1:].min(axis=0))
    if slopes.any():
        slopes *= ~_has_level_shift(dates, raw_targets)
    return Trend(column, float(dates.mean()), slopes.tolist()) if slopes.any() else None


def has_curvature(dates: Array, targets: Array) -> Array:
    """Return, for each of the (rows, targets) `targets`, whether it has a significant quadratic term in `dates`."""
    standardized = (dates - dates.mean()) / dates.std()
    design = np.column_stack([_make_calendar_design(dates), standardized])
    residuals = np.column_stack([standardized**2, targets])
    residuals -= design @ np.linalg.lstsq(design, residuals, rcond=1e-4)[0]
    quadratic, residuals = residuals[:, 0], residuals[:, 1:]
    return abs(quadratic @ residuals) > _MIN_CURVATURE_Z_SCORE * np.linalg.norm(quadratic) * residuals.std(axis=0)


def _make_calendar_design(dates: Array) -> Array:
    """Return (rows, terms): a constant and, if `dates` span enough years, two annual harmonics."""
    years = (dates - dates.min()) / _YEAR_SECONDS
    angles = np.outer(2 * np.pi * years, [1, 2] if years.max() >= _MIN_SEASONAL_YEARS else [])
    return np.column_stack([np.ones(len(dates)), np.cos(angles), np.sin(angles)])


def _remove_annual_cycle(dates: Array, targets: Array) -> Array:
    """Subtract the calendar terms, fitted together with a line."""
    calendar = _make_calendar_design(dates)
    design = np.column_stack([calendar, (dates - dates.mean()) / dates.std()])
    return targets - calendar @ np.linalg.lstsq(design, targets, rcond=1e-4)[0][:-1]


def _has_level_shift(dates: Array, targets: Array) -> Array:
    """Return, for each target, whether a single step explains more than a line does."""
    calendar = _make_calendar_design(dates)
    steps = dates[:, None] > np.quantile(dates, np.linspace(0.1, 0.9, 17))
    shapes = np.column_stack([(dates - dates.mean()) / dates.std(), steps])
    shapes -= calendar @ np.linalg.lstsq(calendar, shapes, rcond=1e-4)[0]
    explained = (shapes.T @ targets) ** 2 / (np.square(shapes).sum(axis=0)[:, None] + 1e-9)
    return explained[1:].max(axis=0) > _MIN_STEP_GAIN * explained[0]


def fit_slopes(dates: Array, targets: Array) -> Array:
    """Return the least-squares slope per second of each of the (rows, targets) `targets`, or 0 for a single date."""
    centered = dates - dates.mean()
    return centered @ targets / (centered @ centered or np.inf)
