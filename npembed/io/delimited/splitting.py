"""Split text into columns on a fast path, for lines with no quoting and equal field counts."""

import re
from importlib.util import find_spec

import numpy as np

from npembed.core.errors import import_optional
from npembed.io.table_reader import Fields


def is_unquoted(text: str, separator: str) -> bool:
    """Return whether every `separator` ends a field: no quoting and, with spaces, no padding or comments."""
    if '"' in text and re.search(rf'(?:^|[\n{re.escape(separator)}]) *"', text):
        return False
    if separator == " ":
        return not any(pattern in f"\n{text}" for pattern in ("  ", "\n ", "\n# ", "\n% "))
    return True


def split_columns(text: str, separator: str, column_count: int) -> list[Fields] | None:
    """Split unquoted `text` into columns. Return None unless every line has `column_count` fields."""
    line_count = text.count("\n")
    fields = text.replace("\n", f"{separator}\n{separator}").split(separator)
    if (
        len(fields) != line_count * (column_count + 1) + 1
        or fields[column_count :: column_count + 1].count("\n") != line_count
    ):
        return None
    return [fields[column : -1 : column_count + 1] for column in range(column_count)]


def can_split_with_polars(separator: str) -> bool:
    """Return whether `split_columns_with_polars` supports `separator` and polars is installed."""
    return separator.isascii() and find_spec("polars") is not None


def split_columns_with_polars(text: str, separator: str, column_count: int) -> list[Fields] | None:
    """Return the result of `split_columns` as polars Series."""
    polars = import_optional("polars", "frames")
    if text.startswith("\ufeff"):  # polars would drop it
        return None
    data = text.encode()
    schema = {f"column_{index + 1}": polars.String for index in range(column_count)}
    try:
        frame = polars.read_csv(data, has_header=False, separator=separator, quote_char=None, schema=schema)
    except polars.exceptions.PolarsError:  # a line is too long
        return None
    # polars pads a short line and ignores a surplus empty last field, so the two errors could cancel out.
    characters = np.frombuffer(data, np.uint8)
    is_separator = characters == ord(separator)
    is_line_end = characters == ord("\n")
    if np.count_nonzero(is_separator) != len(frame) * (column_count - 1) or np.count_nonzero(is_line_end) != len(frame):
        return None
    if (
        frame[:, -1].null_count()
        and not is_line_end[is_separator | is_line_end][column_count - 1 :: column_count].all()
    ):
        return None
    return frame.fill_null("").get_columns()
