"""The target columns: their task, and their encoding for the network."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array, column_or_1d

from npembed.core.arrays import Array
from npembed.core.errors import InputError, check_choice, format_option
from npembed.preprocessing.options import DEFAULT_OPTIONS
from npembed.preprocessing.parsing.columns import (
    ColumnValues,
    convert_wide_integers,
    format_level,
    get_column_names,
    read_columns,
)
from npembed.preprocessing.parsing.formats import FormatParser, make_unit_key
from npembed.tabular.settings import TASKS

# "None" and "-" often name a class.
MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"})
_MAX_INFERRED_CLASS_COUNT = 10
_MAX_CLASS_COUNT = 10_000
_MAX_ENCODING_TARGET_COUNT = 8


class TargetColumn(NamedTuple):
    """The sorted `classes`, or None for a numeric target, which is encoded as (y − mean)/scale."""

    classes: Array | None
    mean: float = 0.0
    scale: float = 1.0
    name: str = "y"

    @property
    def output_count(self) -> int:
        """The number of network outputs of this target."""
        return 1 if self.classes is None else len(self.classes)

    def encode(self, y: Array) -> Array:
        """Return the class indices or standardized values of `y`."""
        series = _read_labels(y)
        if self.classes is None:
            scale = self.scale or 1.0
            return _parse_numbers(y) / scale - self.mean / scale
        class_indices = {format_level(label): index for index, label in enumerate(self.classes)}
        try:
            return series.expand_to_rows(
                np.array([class_indices[format_level(label)] for label in series.values]), np.nan
            )
        except KeyError as error:
            raise InputError(f"The target has the class {error}, which did not occur in training.") from error

    def decode(self, outputs: Array) -> Array:
        """Return the predictions for this target's (rows, outputs) `outputs`."""
        if self.classes is None:
            return outputs[:, 0] * self.scale + self.mean
        return self.classes[outputs.argmax(axis=1)]


class NamedTargets(dict[str, Array]):
    """Parsed targets, by name."""


def infer_task(series: ColumnValues) -> str:
    """Return "classification" for labels or a few recurring integers, and otherwise "regression"."""
    if series.form != "number":
        return "classification"
    values = np.asarray(series.values, np.float64)
    has_few_values = len(values) <= min(_MAX_INFERRED_CLASS_COUNT, max(2, len(series.codes) // 3))
    return "classification" if has_few_values and len(values) > 1 and (values == values.round()).all() else "regression"


def read_target_columns(y: Any) -> dict[str, Array]:
    """Return each target's (rows,) values, by name."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, NamedTargets):
        return y
    names = get_column_names(y)
    if names is not None:
        return {
            name: column_or_1d(convert_wide_integers(y[column])) for name, column in zip(names, y.columns, strict=True)
        }
    if np.asarray(convert_wide_integers(y)).ndim != 2:
        return {str(getattr(y, "name", None) or "y"): column_or_1d(convert_wide_integers(y))}
    columns = check_array(y, dtype=None, ensure_all_finite=False).T
    return {f"y{index}": column for index, column in enumerate(columns)}


def learn_targets(columns: dict[str, Array], task: str, loss: str, weights: Array) -> list[TargetColumn]:
    """Return the encodings of the target `columns`, which are all numeric or all classes."""
    check_choice(format_option("task"), task, TASKS)
    series = {name: _read_labels(y) for name, y in columns.items()}
    if task == "auto":
        task = "regression" if "regression" in map(infer_task, series.values()) else "classification"
    if task == "regression":
        return [_learn_number(name, _parse_numbers(y), loss, weights) for name, y in columns.items()]
    if loss != "squared":
        raise InputError(f"{format_option('loss', loss)} is for regression, but the task is classification.")
    return [_learn_classes(name, y, series[name]) for name, y in columns.items()]


def encode_targets(targets: list[TargetColumn], columns: dict[str, Array]) -> Array:
    """Return the (rows, targets) class indices or standardized values of `columns`."""
    if len(columns) != len(targets):
        raise InputError(f"y has {len(columns)} columns, expected {len(targets)} as in training.")
    return np.stack([target.encode(y) for target, y in zip(targets, columns.values(), strict=True)], axis=1)


def split_by_target(targets: list[TargetColumn], outputs: Array) -> list[Array]:
    """Split the network's (rows, outputs) `outputs` into one array per target."""
    return np.split(outputs, np.cumsum([target.output_count for target in targets[:-1]], dtype=int), axis=1)


def make_encoding_target(targets: list[TargetColumn], values: Array, weights: Array) -> Array:
    """Return standardized columns for target encoding: numeric targets, and indicators of the most frequent classes."""
    columns = []
    for target, column in zip(targets, values.T, strict=True):
        if target.classes is None:
            columns.append(column)
            continue
        classes_by_frequency = np.argsort(-np.bincount(column.astype(np.int64)), kind="stable")
        columns += [
            column == index
            for index in classes_by_frequency[: 1 if target.output_count == 2 else _MAX_ENCODING_TARGET_COUNT]
        ]
    encoding_target = np.stack(columns[:_MAX_ENCODING_TARGET_COUNT], axis=1, dtype=np.float64)
    encoding_target -= np.average(encoding_target, axis=0, weights=weights)
    encoding_target[weights == 0] = 0
    return encoding_target / np.maximum(encoding_target.std(axis=0), 1e-12)


def _read_labels(y: Array) -> ColumnValues:
    series = read_columns(y[:, None].astype(object) if y.dtype.kind in "UT" else y[:, None])[0]
    if (series.codes < 0).any():
        raise InputError(f"The target is missing (NaN) in row {series.codes.argmin()}. Drop the rows without one.")
    words = [value for value in series.values if value in MISSING_LABELS] if series.form == "text" else []
    if words:
        row = np.argmax(series.codes == series.values.index(words[0]))
        raise InputError(f"The target is missing ({words[0]!r}) in row {row}. Drop such rows, or rename the class.")
    if series.form == "number" and np.isinf(np.asarray(series.values, np.float64)).any():
        raise InputError("The target contains infinity.")
    return series


def _parse_numbers(y: Array) -> Array:
    series = _read_labels(y)
    try:
        if series.form == "text":  # such as "$38,750.00"
            parser = FormatParser(
                [(series._replace(name="y"), "number")], "", DEFAULT_OPTIONS, {make_unit_key("y"): ""}
            )
            y = series.expand_to_rows(parser.parse_column(0), np.nan)
        values = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Regression needs numbers as its target. {error}") from error
    if not (np.abs(values) < 1e300).all():
        raise InputError("The target must be within ±1e300, but has NaN or a larger value.")
    return values


def _learn_number(name: str, y: Array, loss: str, weights: Array) -> TargetColumn:
    max_magnitude = float(np.abs(y).max()) or 1.0
    scaled = y / max_magnitude  # squares of the values themselves may overflow
    mean = float(np.average(scaled, weights=weights))
    if loss != "poisson":
        scale = float(np.average((scaled - mean) ** 2, weights=weights)) ** 0.5
        return TargetColumn(None, mean * max_magnitude, scale * max_magnitude, name)
    if y.min() < 0 or not mean:
        raise InputError(f"{format_option('loss', loss)} needs a target that is never negative, and not always 0.")
    return TargetColumn(None, 0.0, mean * max_magnitude, name)


def _learn_classes(name: str, y: Array, series: ColumnValues) -> TargetColumn:
    if series.form == "number" and any(value != int(value) for value in series.values):
        raise InputError("Unknown label type: continuous. The target has fractions, so this is a regression.")
    if not 2 <= len(series.values) <= _MAX_CLASS_COUNT:
        count = f"{len(series.values):,} classes" if len(series.values) > 1 else "only one class"
        raise InputError(f"The target has {count}, but classification needs 2 to {_MAX_CLASS_COUNT:,}.")
    try:
        return TargetColumn(np.unique(y), name=name)
    except TypeError as error:
        raise InputError("The target mixes text with other values. Give all labels one type.") from error
