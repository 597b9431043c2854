"""Warnings about a table that differs from the training table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.io.table_reader import format_count
from npembed.preprocessing.levels import Levels, split_levels
from npembed.preprocessing.parsing.columns import ColumnValues
from npembed.preprocessing.schema import NumericFeature, ParsedTable, Schema

_RANGE_MARGIN = 0.1  # the tolerance beyond each end of a column's range, as a fraction of that range
_SEVERE_RANGE_MARGIN = 10.0  # in the same unit


class UnfamiliarDataWarning(UserWarning):
    """Most rows have new levels in some column, or its numbers lie outside the range of training.

    Example:
        >>> from npembed.tabular import UnfamiliarDataWarning
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", UnfamiliarDataWarning)  # reject such rows
    """


class DriftWarning(NamedTuple):
    """A message. Commands print all of them, and the estimators warn only if `is_severe`."""

    text: str
    is_severe: bool


def iter_drift_warnings(schema: Schema, parsed: ParsedTable) -> Iterator[DriftWarning]:
    """Yield warnings about unseen levels, which may be typos, and out-of-range numbers, which may use another unit."""
    for feature in schema.features.values():
        # Unseen levels are expected if many training rows had a unique level, as with ids.
        if not feature.part and feature.rare_count <= sum(feature.counts) / 3:
            yield from _check_new_levels(feature, parsed.categories[feature.column, ""])
    for bins in schema.numbers:
        if schema.kinds[bins.column] == "number":
            yield from _check_range(bins, parsed.numbers[bins.column])


def _is_out_of_range(x: Array, edges: list[float], margin: float) -> Array:
    """Return a mask of the values outside `edges` by more than `margin` times their range."""
    tolerance = margin * (edges[-1] - edges[0])
    return (x < edges[0] - tolerance) | (x > edges[-1] + tolerance)


def _check_new_levels(feature: Levels, series: ColumnValues) -> Iterator[DriftWarning]:
    levels = [split_levels(value, feature.separator) for value in series.values]
    is_new = np.array(
        [any(value_levels) and not any(map(feature.get_code, value_levels)) for value_levels in levels], bool
    )
    row_count = int(series.expand_to_rows(is_new, False).sum())
    if row_count:
        example = levels[is_new.argmax()][0]
        text = (
            f"Column {feature.column!r}: new levels such as {example!r} "
            f"count as unknown in {format_count(row_count, 'row')}."
        )
        yield DriftWarning(text, row_count > len(series.codes) / 2)


def _check_range(bins: NumericFeature, x: Array) -> Iterator[DriftWarning]:
    is_outside = _is_out_of_range(x, bins.edges, _RANGE_MARGIN)
    row_count = int(is_outside.sum())
    if row_count and len(bins.edges) > 1:
        text = (
            f"Column {bins.column!r}: numbers such as {x[is_outside][0]:g} lie outside the range of training, "
            f"{bins.edges[0]:g} to {bins.edges[-1]:g}, "
            f"and are clipped in {format_count(row_count, 'row')}."
        )
        yield DriftWarning(
            text, row_count > len(x) / 2 or bool(_is_out_of_range(x, bins.edges, _SEVERE_RANGE_MARGIN).any())
        )
