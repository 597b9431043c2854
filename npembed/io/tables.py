"""Read a table as text, from a file in any supported format or from a dataframe."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

from npembed.core.errors import InputError
from npembed.io import formats
from npembed.io.atomic import PathLike, expand_path
from npembed.io.delimited import extra_rows
from npembed.io.delimited.blocks import open_delimited_reader
from npembed.io.sources.directories import find_parquet_parts
from npembed.io.sources.libraries import open_json_lines_reader, open_parquet_reader
from npembed.io.sources.workbooks import read_workbook
from npembed.io.table_reader import TableReader, format_count
from npembed.io.text import clean_label, normalize_file_name, open_text

__all__ = ["TextTable", "clean_label", "collect_table", "open_table_reader", "read_table"]


@dataclass(frozen=True)
class TextTable:
    """Columns of normalized text, the line number of each row, and notes on skipped rows."""

    names: list[str]
    columns: list[list[str]]
    lines: list[int]
    separator: str
    notes: tuple[str, ...]


@contextmanager
def open_table_reader(
    path: PathLike, separator: str | None, encoding: str | None, min_column_count: int = 1, ragged: bool = False
) -> Iterator[TableReader]:
    """Open `path`, which should have `min_column_count` columns or more. If `ragged`, rows may have fewer fields."""
    suffix = normalize_file_name(path).suffix
    if suffix in formats.PARQUET or find_parquet_parts(expand_path(path)):
        yield open_parquet_reader(path)
    elif suffix in formats.JSON_LINES:
        yield open_json_lines_reader(path, encoding)
    elif suffix in formats.WORKBOOKS:
        yield read_workbook(path, min_column_count, ragged)
    else:
        formats.check_delimited_name(path)
        with open_text(path, encoding) as file:
            binary_file: Any = file.buffer
            formats.check_delimited_start(path, binary_file.peek(1024))
            reader = open_delimited_reader(file, str(path), suffix, separator, min_column_count, ragged)
            reader.size = expand_path(path).stat().st_size
            yield reader


def read_table(
    path: PathLike, *, separator: str | None = None, encoding: str | None = None, header: bool | None = None
) -> TextTable:
    """Read every field as text, stripped and NFC-normalized. A missing field is "".

    The first row is the header. With `header=False` it is data, the column names are "1", "2", ..., and rows may
    have fewer fields than the table has columns.
    """
    with open_table_reader(path, separator, encoding, ragged=header is False) as reader:
        return collect_table(reader, header)


def collect_table(reader: TableReader, header: bool | None = None) -> TextTable:
    """Read all blocks of `reader` into a table, as `read_table` does."""
    columns, lines = _read_normalized_columns(reader)
    is_filled = map(any, zip(*columns, strict=True))
    _drop_rows(reader, columns, lines, [row for row, has_values in enumerate(is_filled) if not has_values], "empty row")
    if reader.names:
        names = list(map(clean_label, reader.names))
    elif not lines:
        raise InputError(f"{reader.source} is empty.")
    elif header is False:
        names = [str(position) for position in range(1, len(columns) + 1)]
    else:
        names = _extract_header(reader, columns, lines)
    kept_indices = [index for index, name in enumerate(names) if name or any(columns[index])]
    names = [names[index] or f"column {index + 1}" for index in kept_indices]
    if len(set(names)) < len(names):
        raise InputError(f"{reader.source}: two columns are named {Counter(names).most_common(1)[0][0]!r}.")
    return TextTable(names, [columns[index] for index in kept_indices], lines, reader.separator, tuple(reader.notes))


def _read_normalized_columns(reader: TableReader) -> tuple[list[list[str]], list[int]]:
    columns: list[list[str]] = [[] for _ in reader.names or ()]
    lines: list[int] = []
    for block in reader.blocks:
        reader.check_size(len(lines), 16 * len(block.columns) + 36)
        columns = columns or [[] for _ in block.columns]
        for column, fields in zip(columns, block.columns, strict=True):
            # Equal fields share one string object, which saves most of the time and memory.
            cleaned = {field: clean_label(field) for field in set(fields)}
            column += map(cleaned.__getitem__, fields)
        lines += block.lines
    return columns, lines


def _drop_rows(reader: TableReader, columns: list[list[str]], lines: list[int], rows: list[int], kind: str) -> None:
    if rows:
        reader.notes.append(f"{reader.format_location(lines[rows[0]])}: skipped {format_count(len(rows), kind)}.")
        keep_mask = [True] * len(lines)
        for row in rows:
            keep_mask[row] = False
        columns[:] = [list(compress(column, keep_mask)) for column in columns]
        lines[:] = list(compress(lines, keep_mask))


def _extract_header(reader: TableReader, columns: list[list[str]], lines: list[int]) -> list[str]:
    """Remove the header and other non-data rows in place, and return the column names."""
    if extra_rows.has_group_names(columns):
        _drop_rows(reader, columns, lines, [0], "upper header")
    names = [column[0] for column in columns]
    if len(names) > 1:  # concatenated files repeat their header, but in a single column a repeat could be data
        candidate_rows = (row for row, field in enumerate(columns[-1]) if row and field == names[-1])
        header_rows = [row for row in candidate_rows if [column[row] for column in columns] == names]
        _drop_rows(reader, columns, lines, header_rows, "repeated header")
    if extra_rows.has_units(columns):
        _drop_rows(reader, columns, lines, [1], "units row")
    if extra_rows.has_total(columns):
        _drop_rows(reader, columns, lines, [-1], "total row")
    for column in columns:
        del column[0]
    del lines[0]
    return names
