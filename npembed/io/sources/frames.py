"""Read dataframes through narwhals, and convert dataframes, arrays and lists of rows to tables of text."""

import datetime
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, import_optional
from npembed.io.table_reader import BULK_ROW_COUNT, Block, Fields, TableReader, format_count

_BLOCK_SIZE = 2**14


def format_value(value: Any) -> str:
    """Return `value` as the text of a file's field. Every kind of missing value is ""."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, float | np.floating):
        # An integer column with a missing value has a float dtype, and 7 must stay "7".
        return "" if value != value else str(value).removesuffix(".0")
    return str(value)


def is_dataframe(data: Any) -> bool:
    """Return whether `data` is an eager dataframe that narwhals supports, such as one of pandas, polars or Arrow."""
    # Attributes are looked up on the type, because pandas exposes every column as an attribute of the instance.
    return hasattr(type(data), "columns") and bool(_import_narwhals().dependencies.is_into_dataframe(data))


def read_frame_columns(data: Any, *, allow_duplicates: bool = False) -> list[tuple[str, Any]]:
    """Return the name and the narwhals Series of each column of the dataframe `data`."""
    nw = _import_narwhals()
    try:
        frame = nw.from_native(data, eager_only=True)
        names = frame.columns
    except nw.exceptions.DuplicateError as error:
        if not allow_duplicates:
            raise InputError(str(error)) from error
        is_pandas = nw.dependencies.is_pandas_like_dataframe(data)
        names = data.columns if is_pandas else data.column_names
        indices = [str(index) for index in range(len(names))]
        renamed = data.set_axis(indices, axis=1) if is_pandas else data.rename_columns(indices)
        frame = nw.from_native(renamed, eager_only=True)
    return list(zip(map(str, names), frame.iter_columns(), strict=True))


def read_periods(series: Any) -> list[Any] | None:
    """Return the pandas periods that a polars or Arrow column stores as ordinals, or None for any other `series`."""
    native = series.to_native()
    dtype = native.type if series.implementation.is_pyarrow() else native.dtype
    if getattr(dtype, "extension_name", None) == "pandas.period":
        frequency = dtype.freq
    elif hasattr(dtype, "ext_name") and dtype.ext_name() == "pandas.period":
        frequency = json.loads(dtype.ext_metadata())["freq"]
    else:
        return None
    pandas = import_optional("pandas", "frames")
    return [None if ordinal is None else pandas.Period(ordinal=ordinal, freq=frequency) for ordinal in series.to_list()]


def _import_narwhals() -> Any:
    """Import narwhals on first use, because text files, arrays and lists do not need it."""
    import narwhals.stable.v2 as nw

    return nw


def open_object_table(data: Any, source: str) -> TableReader:
    """Return a reader of a dataframe, a networkx graph, a 2-D array or an iterable of rows, numbered from 0."""
    sheet = TableReader(source, iter(()), unit="row")
    if hasattr(type(data), "collect"):  # a lazy polars frame
        data = data.collect()
    if hasattr(type(data), "is_directed") and hasattr(type(data), "adjacency"):  # a networkx graph
        sheet.names = ["source", "target", "attributes"]
        sheet.is_undirected = not data.is_directed()
        edges = [(head, tail, _format_dates(attributes)) for head, tail, attributes in data.edges(data=True)]
        sheet.blocks = _iter_row_blocks(edges, source)
        return sheet
    if not is_dataframe(data):
        sheet.blocks = _iter_row_blocks(_convert_to_rows(data), source)
        return sheet
    columns = read_frame_columns(data, allow_duplicates=True)
    sheet.names = [name for name, _ in columns]
    sheet.blocks = _iter_column_blocks(sheet, [series for _, series in columns])
    return sheet


def _format_dates(attributes: dict[Any, Any]) -> dict[Any, Any]:
    """Return `attributes` with dates as text, since the repr of a date is not a literal."""
    dates = {key: format_value(value) for key, value in attributes.items() if isinstance(value, datetime.date)}
    return attributes | dates if dates else attributes


def _format_values(values: Iterable[Any]) -> list[str]:
    return [value if type(value) is str else format_value(value) for value in values]


def _iter_column_blocks(sheet: TableReader, columns: Sequence[Any]) -> Iterator[Block]:
    row_count = len(columns[0]) if columns else 0
    start = 0
    while start < row_count:
        in_bulk = sheet.allows_series and start > BULK_ROW_COUNT
        end = min(row_count, start + (BULK_ROW_COUNT if in_bulk else _BLOCK_SIZE))
        yield Block([_format_series(column[start:end], in_bulk) for column in columns], range(start, end))
        start = end


def _format_series(series: Any, in_bulk: bool) -> Fields:
    if series.implementation.is_pandas_like():  # Series.to_list would widen float32 and change its digits
        return _format_values(series.to_native().array.tolist())
    nw = _import_narwhals()
    is_castable = series.dtype.is_integer() or series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if in_bulk and is_castable and series.implementation.is_polars():
        return series.cast(nw.String).fill_null("").to_native()
    return _format_values(read_periods(series) or series.to_list())


def _convert_to_rows(data: Any) -> Any:
    if hasattr(data, "__array__"):
        data = np.asarray(data)
    if not isinstance(data, Iterable) or getattr(data, "ndim", 1) == 0:
        raise InputError(f"Cannot read triples from {type(data).__name__}. Pass a path, a dataframe or a list of rows.")
    if isinstance(data, set | frozenset):  # a set's order changes from run to run, and the ids would with it
        return sorted(data, key=repr)
    return data if isinstance(data, np.ndarray) else list(data)


def _iter_row_blocks(rows: Any, source: str) -> Iterator[Block]:
    for chunk in iter_chunks(len(rows), _BLOCK_SIZE):
        block_rows = rows[chunk]
        if isinstance(block_rows, np.ndarray):
            block_rows = block_rows.tolist()
        for index, row in enumerate(block_rows, chunk.start):
            if not isinstance(row, list | tuple | np.ndarray) or not len(row):
                raise InputError(f"{source}, row {index}: expected (head, relation, tail), got {row!r:.80}.")
            if len(row) != len(rows[0]):
                raise InputError(
                    f"{source}, row {index}: {format_count(len(row), 'cell')}, but row 0 has {len(rows[0])}."
                )
        yield Block(
            [_format_values(column) for column in zip(*block_rows, strict=True)], range(chunk.start, chunk.stop)
        )
