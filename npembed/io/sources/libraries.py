"""Read Parquet and JSON lines with polars."""

import io
from collections.abc import Callable
from typing import Any

from npembed.core.errors import InputError, import_optional
from npembed.io.atomic import PathLike, expand_path
from npembed.io.sources.directories import find_parquet_parts
from npembed.io.sources.frames import open_object_table
from npembed.io.table_reader import TableReader
from npembed.io.text import open_bytes, open_text


def open_parquet_reader(path: PathLike) -> TableReader:
    """Return a reader for a Parquet file or a directory of Parquet parts."""
    polars = import_optional("polars", "frames")
    if parts := find_parquet_parts(expand_path(path)):
        return _open_polars_reader(
            path, "Parquet", lambda: polars.read_parquet(parts, glob=False, hive_partitioning=True)
        )
    with open_bytes(path) as file:
        return _open_polars_reader(path, "Parquet", lambda: polars.read_parquet(file.read()))


def open_json_lines_reader(path: PathLike, encoding: str | None) -> TableReader:
    """Return a reader for a file with one JSON object per line. The keys are the column names."""
    polars = import_optional("polars", "frames")
    with open_text(path, encoding) as file:
        lines = io.BytesIO(file.read().encode())
    return _open_polars_reader(path, "JSON lines", lambda: polars.read_ndjson(lines, infer_schema_length=None))


def _open_polars_reader(path: PathLike, format_name: str, read_frame: Callable[[], Any]) -> TableReader:
    errors = import_optional("polars", "frames").exceptions
    try:
        frame = read_frame()
    except (errors.PolarsError, errors.PanicException, RuntimeError) as error:
        raise InputError(f"{path} is not one table in {format_name}, or is corrupt ({error!s:.200}).") from error
    return open_object_table(frame.drop("^__index_level_[0-9]+__$"), str(path))
