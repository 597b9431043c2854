"""Convert dates, Unix times, years and steps to float64 times: seconds since 1970 in UTC, or plain numbers."""

import datetime
import math
import re
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.graph.graph import Graph
from npembed.graph.reading.values import is_number
from npembed.graph.triples.events import format_time
from npembed.io.text import clean_label
from npembed.preprocessing.parsing.dates import is_short_date, parse_date, parse_timestamp

INFERRED_DATE_ORDERS = ("dmy", "mdy")
MIN_YEAR = 1000
MAX_YEAR = 2100
_MIN_UNIX_SECONDS = 1e8  # 1973; smaller numbers are steps
_MAX_UNIX_SECONDS = 1e11  # before the year 9999, which is the limit of `datetime`
_MIN_DAY_SERIAL = 10_000
_MAX_DAY_SERIAL = 99_999
_UNITS_PER_SECOND = (1.0, 1e3, 1e6, 1e9)
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:|$)")
_parse_date_cached = lru_cache(maxsize=2**14)(parse_date)


def parse_number_text(text: str) -> float | None:
    """Return the finite number in `text`, or None. A comma is the decimal mark, except in the ambiguous 1,234."""
    if not is_number(text) or re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def parse_date_text(text: str, order: str) -> float | None:
    """Return the seconds since 1970 of the date in `text`, or None. `order` applies to dates such as 01/02/2024."""
    if _ISO_DATE.match(text):  # several times faster than `parse_date`, for logs in which no timestamp repeats
        try:
            timestamp = datetime.datetime.fromisoformat(text)
        except ValueError:
            return _parse_date_cached(text, order)
        return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=datetime.UTC)).timestamp()
    return _parse_date_cached(text, order)


def convert_numeric_dates(numbers: Array) -> Array | None:
    """Return `numbers` as seconds if they are dates such as 20240131, or Unix times in s, ms, µs or ns; else None."""
    bounds = numbers.min(), numbers.max()
    if all(is_short_date(f"{bound:.15g}") for bound in bounds):
        distinct_numbers, inverse = np.unique(numbers, return_inverse=True)
        seconds = np.array([parse_date(f"{number:.15g}", "ymd") for number in distinct_numbers], np.float64)
        if not np.isnan(seconds).any():
            return seconds[inverse]
    # One unit for all keeps the order, even with outliers such as 0.
    median = np.median(numbers)
    for unit in _UNITS_PER_SECOND:
        if median / unit >= _MIN_UNIX_SECONDS and all(abs(bound) / unit < _MAX_UNIX_SECONDS for bound in bounds):
            return numbers / unit
    return None


def convert_day_serials(numbers: Array) -> Array | None:
    """Return `numbers` as seconds if all could be a spreadsheet's day serials, such as 45292.5, and otherwise None."""
    if not ((numbers >= _MIN_DAY_SERIAL) & (numbers <= _MAX_DAY_SERIAL)).all():
        return None
    distinct_numbers, inverse = np.unique(numbers, return_inverse=True)
    seconds = np.array([parse_timestamp(str(number)) for number in distinct_numbers], np.float64)
    return seconds.round()[inverse]  # a fraction of a day is not exact


def _convert_years(numbers: Array) -> Array | None:
    """Return the seconds at the start of each of `numbers` if all are years, and otherwise None."""
    if not ((numbers >= MIN_YEAR) & (numbers <= MAX_YEAR) & (numbers % 1 == 0)).all():
        return None
    return (numbers.astype(np.int64) - 1970).astype("datetime64[Y]").astype("datetime64[s]").astype(np.float64)


def format_times(times: Array, has_dates: bool) -> Array:
    """Return `times` as an object array of text that reads back as the same times."""
    distinct_times, inverse = np.unique(times, return_inverse=True)
    return np.array([format_time(time, has_dates) for time in distinct_times.tolist()], object)[inverse]


def parse_time(value: Any, has_dates: bool) -> float:
    """Convert one time to the scale of a graph's times.

    Args:
        value: Text, a number, a date, a datetime, or a NumPy or pandas timestamp. Without a time zone it is in UTC.
        has_dates: Whether the graph's times are dates. A year is then its 1 January, and a number is a Unix time.

    Returns:
        Seconds since 1970 if `has_dates`, and otherwise the number in `value`.

    Raises:
        InputError: If `value` is not such a time, or its order of day and month is ambiguous.
    """
    text = ""
    if isinstance(value, str | Real | datetime.date | np.datetime64):
        text = clean_label(str(value))
    number = parse_number_text(text)
    if not has_dates:
        if number is None:
            raise InputError(f"time must be a number, since the graph's times are not dates, but got {value!r:.60}.")
        return number
    if number is not None:
        for convert in (convert_numeric_dates, _convert_years):
            if (seconds := convert(np.array([number]))) is not None:
                return float(seconds[0])
        if isinstance(value, Real) and abs(number) < _MAX_UNIX_SECONDS:  # an element of `Graph.times` before 1973
            return number
    if isinstance(value, np.datetime64):
        text = str(value.astype("datetime64[us]"))  # a unit such as hours has no recognized format
    dates = {date for order in INFERRED_DATE_ORDERS if (date := parse_date_text(text, order)) is not None}
    if len(dates) > 1:
        choices = " or ".join(format_time(date, has_dates=True) for date in sorted(dates))
        raise InputError(f"time {text!r} is ambiguous. Write it as {choices}.")
    if not dates:
        raise InputError(f"time must be a date such as 2024-01-31 or a Unix time, but got {value!r:.60}.")
    return dates.pop()


def align_times(graph: Graph, has_dates: bool) -> Graph:
    """Return `graph` with its times on the scale of a model whose times are dates if `has_dates`.

    Years become their 1 January. A graph without times is returned unchanged.

    Raises:
        InputError: If one has dates, and the other has numbers that cannot be converted.
    """
    if not graph.times or graph.has_dates == has_dates:
        return graph
    times = {split: seconds for split in graph.times if (seconds := _convert_years(graph.times[split])) is not None}
    if has_dates and len(times) == len(graph.times):
        return replace(graph, times=times, has_dates=True)
    example = format_time(np.concatenate(list(graph.times.values()))[0], graph.has_dates)
    expected = "dates" if has_dates else "plain numbers"
    raise InputError(f"The times of the facts must be {expected}, as the model's are, but one is {example}.")
