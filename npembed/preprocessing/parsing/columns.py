"""Read the columns of any table (pandas, polars, Arrow, NumPy, lists or a text file) in one representation."""

import datetime
import decimal
import numbers
import sys
import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.io.sources.frames import is_dataframe, read_frame_columns, read_periods
from npembed.io.tables import TextTable


class ColumnValues(NamedTuple):
    """A dictionary-encoded column: its distinct `values`, and each row's index among them, or −1 if missing.

    `form` is "number" or "date" (`values` is such an array), "category" (a categorical or boolean dtype), "file" (text
    from a file, of any kind) or "text" (text in a dataframe, where plain digits are labels).
    """

    name: str
    form: str
    values: Any
    codes: Array
    lines: Sequence[int] | None = None

    def expand_to_rows(self, per_value: Array, fill_value: Any) -> Array:
        """Return one entry per row from one entry per distinct value, with `fill_value` in missing rows."""
        return np.append(per_value, fill_value)[self.codes]

    def format_location(self, index: int) -> str:
        """Return the first location of the distinct value `index`, or of a missing value for −1, for a message."""
        row = int(np.argmax(self.codes == index))
        return f"Column {self.name!r}, " + (f"line {self.lines[row]}" if self.lines and self.lines[0] else f"row {row}")


def format_level(value: Any) -> str | None:
    """Return the level name of `value`, or None for any missing value. 1 and 1.0 are one level."""
    if isinstance(value, str):
        return str(value)
    if _is_missing(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime.date | np.datetime64):
        return str(np.datetime_as_string(_convert_to_datetime64(value), unit="auto"))
    if isinstance(value, np.ndarray):
        return np.array2string(value, threshold=sys.maxsize)  # str() abbreviates a long array
    return str(value)


def convert_wide_integers(column: Any) -> Any:
    """Return a polars Series of 128-bit integers, which NumPy cannot convert, as an array, and any other unchanged."""
    return np.array(column.to_list()) if str(getattr(column, "dtype", "")) in ("Int128", "UInt128") else column


def get_column_names(table: Any) -> list[str] | None:
    """Return the column names of `table`, or None if it has none."""
    if isinstance(table, TextTable):
        return table.names
    return [name for name, _ in read_frame_columns(table)] if is_dataframe(table) else None


def read_columns(table: Any, selected_names: Collection[str] | None = None) -> list[ColumnValues]:
    """Return the columns of `table`, or only `selected_names` if it has names. An array's are "x0", "x1", ..."""
    if isinstance(table, TextTable):
        columns = zip(table.names, table.columns, strict=True)
        result = [
            _encode_texts(name, texts, table.lines)
            for name, texts in columns
            if selected_names is None or name in selected_names
        ]
    elif is_dataframe(table):
        result = [
            _encode_series(name, series)
            for name, series in read_frame_columns(table)
            if selected_names is None or name in selected_names
        ]
    elif nw.dependencies.is_polars_lazyframe(table):
        raise InputError("X must be an eager table, got a LazyFrame. Call its collect() first.")
    else:
        array = _validate_array(table)
        result = [_encode_array(f"x{index}", column) for index, column in enumerate(array.T)]
    if not result or not len(result[0].codes):
        raise InputError(f"The table has no {'rows' if result else 'columns to use'}.")
    return result


def read_index(table: Any) -> Array | None:
    """Return a pandas frame's index labels as integers, or None where they equal the row positions."""
    if not nw.dependencies.is_pandas_like_dataframe(table):
        return None
    labels = table.index.to_numpy()
    if labels.dtype.kind not in "iu":
        return np.array([zlib.crc32(str(label).encode(errors="replace")) for label in table.index], np.int64)
    return None if np.array_equal(labels, np.arange(len(labels))) else labels


def _encode_texts(name: str, texts: Sequence[str], lines: Sequence[int] | None) -> ColumnValues:
    values = [text for text in dict.fromkeys(texts) if text]
    index = {"": -1} | {text: code for code, text in enumerate(values)}
    return ColumnValues(name, "file", values, np.fromiter(map(index.__getitem__, texts), np.int32, len(texts)), lines)


def _encode_series(name: str, series: Any) -> ColumnValues:
    if (periods := read_periods(series)) is not None:
        return _encode_objects(name, periods)
    dtype = series.dtype
    is_present = ~series.is_null().to_numpy().astype(bool)
    non_null = series.drop_nulls()  # so that integers stay integers
    if dtype == nw.Datetime and dtype.time_zone:
        non_null = non_null.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    is_native = (dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128)) or dtype in (nw.Datetime, nw.Duration)
    encoded = _encode_array(name, non_null.to_numpy()) if is_native else _encode_objects(name, non_null.to_list())
    codes = np.full(len(is_present), -1, np.int32)
    codes[is_present] = encoded.codes
    form = "category" if dtype in (nw.Categorical, nw.Enum) else encoded.form
    return encoded._replace(codes=codes, form=form)


def _encode_array(name: str, array: Array) -> ColumnValues:
    if array.dtype.kind == "c":
        raise InputError(f"Column {name!r}: Complex data not supported.")
    if array.dtype.kind in "UT":  # NumPy converts the numbers of a mixed row to text
        return _encode_texts(name, array.tolist(), None)
    if array.dtype.kind not in "iufMm":
        return _encode_objects(name, array.tolist())
    array = array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array
    is_present = ~np.isnan(array)
    codes = np.full(len(array), -1, np.int32)
    values, codes[is_present] = np.unique(array[is_present], return_inverse=True)
    return ColumnValues(name, "date" if array.dtype.kind == "M" else "number", values, codes)


def _encode_objects(name: str, objects: list[Any]) -> ColumnValues:
    try:
        index = dict.fromkeys(objects, -1)
    except TypeError:  # unhashable values, such as lists or dicts
        return _encode_objects(name, list(map(format_level, objects)))
    values = [value for value in index if not _is_missing(value)]
    index |= {value: code for code, value in enumerate(values)}
    codes = np.fromiter(map(index.__getitem__, objects), np.int32, len(objects))
    if all(isinstance(value, bool | np.bool_) for value in values):
        return ColumnValues(name, "category", values, codes)
    if all(isinstance(value, numbers.Real | decimal.Decimal) for value in values):
        return ColumnValues(name, "number", np.array(values, dtype=object), codes)
    if all(isinstance(value, datetime.date | np.datetime64) for value in values):
        return ColumnValues(name, "date", np.array([_convert_to_datetime64(value) for value in values]), codes)
    return ColumnValues(name, "text", [format_level(value) for value in values], codes)


def _convert_to_datetime64(value: Any) -> np.datetime64:
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value, "us")


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True
    except ValueError:  # the value is an array
        return False


def _validate_array(table: Any) -> Array:
    """Return `table` as a nonempty 2-D array. The messages contain the phrases that scikit-learn's checks require."""
    if hasattr(table, "toarray"):
        raise TypeError("X must be dense, got sparse data. Convert it with X.toarray().")
    array = np.array(table, dtype=object) if isinstance(table, list | tuple) else np.asarray(table)
    if array.ndim != 2:
        raise InputError(
            f"Expected 2D array for X, got {array.ndim}D array instead. Reshape your data to (rows, columns), "
            "with array.reshape(-1, 1) for one column or array.reshape(1, -1) for one row."
        )
    for size, axis_name in zip(array.shape, ("sample", "feature"), strict=True):
        if not size:
            raise InputError(f"X has 0 {axis_name}(s) (shape={array.shape}) while a minimum of 1 is required.")
    return array
