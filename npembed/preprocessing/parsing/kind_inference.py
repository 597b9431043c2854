"""Infer the kind of a column. A dataframe and a file of the same table give the same result."""

import re
from collections.abc import Callable

import numpy as np

from npembed.core.arrays import Array
from npembed.preprocessing.parsing.columns import ColumnValues, format_level
from npembed.preprocessing.parsing.dates import is_short_date, parse_date, parse_formatted, parse_timestamp
from npembed.preprocessing.parsing.formats import is_blank
from npembed.preprocessing.parsing.numbers import DECIMALS, is_code, parse_number, strip_zero_fraction
from npembed.preprocessing.parsing.parts import LIST, WORDS, find_separator, split_parts
from npembed.preprocessing.parsing.quantities import infer_unit, parse_quantity
from npembed.preprocessing.parsing.vectors import has_vectors

_SAMPLE_SIZE = 200  # distinct values that decide a column's kind
_MIN_PARSED_FRACTION = 0.8  # of numbers or dates, above which the other values are errors and not labels
_MIN_VALUE_COUNT = 20  # for a column to be a row counter, Unix times or free text
_INDEX_NAME = re.compile(r"(column [0-9]+|unnamed: [0-9]+|index|level_0|row[ _.]?(number|names?|no)|\.\.\.1|)", re.I)
_MAX_LABEL_COUNT = 12  # so few distinct quantities or vectors, such as "36 months" and "60 months", stay labels
_MIN_QUANTITY_FRACTION = 0.95  # labels such as 12A and 12B parse in part
_DATE_NAME = re.compile(r"(?i:(^|[ _.-])date($|[ _.-])|^day$)|[a-z]Date")
_TIME_NAME = re.compile(
    r"(?i:stamp|epoch|unix|(^|[ _.-])(time|datetime|ts|at|created|updated)($|[ _.-]))|[a-z](At|Time)$"
)
_ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|code|zip|zipcode|postcode|sku)|^(user|item|movie|product)id)$|[a-z](Id|ID)$")


def infer_kind(
    series: ColumnValues, date_order: str | None = None, date_format: str | None = None, *, timestamps: bool = True
) -> str:
    """Return "number", "date", "vector", "tags", "text" or "category". With `timestamps`, Unix times are dates."""
    if not len(series.values):
        return "category"  # an empty column has no type, regardless of its dtype
    if series.form in ("date", "category"):
        return series.form
    strided_values = series.values[:: len(series.values) // _SAMPLE_SIZE + 1]
    sample = [text.strip() for text in map(format_level, strided_values) if text and not is_blank(text)]
    if not sample:
        return "category"
    if _has_dates(series, sample, date_order, date_format) or (timestamps and _has_timestamps(series.name, sample)):
        return "date"
    if series.form == "number" or _is_mostly_parsed(
        sample, lambda text: any(parse_number(text, mark) is not None for mark in DECIMALS)
    ):
        return "category" if _has_codes(series, sample) else "number"
    if len(sample) > _MAX_LABEL_COUNT and _has_quantities(series.name, sample):
        return "number"
    if len(sample) > _MAX_LABEL_COUNT and has_vectors(sample):
        return "vector"
    if _has_tags(sample):
        return "tags"
    return "text" if _has_text(series, sample) else "category"


def _is_mostly_parsed(sample: list[str], is_parsed: Callable[[str], bool]) -> bool:
    parsed_count = sum(map(is_parsed, sample))
    return parsed_count == len(sample) or parsed_count >= max(_MIN_PARSED_FRACTION * len(sample), 8)


def _has_dates(series: ColumnValues, sample: list[str], order: str | None, date_format: str | None) -> bool:
    if date_format and _is_mostly_parsed(sample, lambda text: parse_formatted(text, date_format) is not None):
        return True
    if any(map(is_short_date, sample)):  # amounts and seasons look alike, so every value must be a date
        texts = (text.strip() for text in map(format_level, series.values) if text and not is_blank(text))
        return not _ID_NAME.search(series.name) and all(parse_date(text, "dmy") is not None for text in texts)
    orders = ("dmy", "mdy", order or "dmy")
    return _is_mostly_parsed(sample, lambda text: any(parse_date(text, candidate) is not None for candidate in orders))


def _has_timestamps(name: str, sample: list[str]) -> bool:
    """Return whether numbers are points in time. Unless `name` indicates it, they must be recent Unix times."""
    seconds = np.array([parse_timestamp(text) for text in sample], float)
    if np.isnan(seconds).any() or _ID_NAME.search(name) or np.ptp(seconds) < 86400:
        return False
    years = 1970 + seconds / (365.25 * 86400)
    if _DATE_NAME.search(name) or (_TIME_NAME.search(name) and float(sample[0]) >= 1e8):
        return bool(years.min() >= 1990 and years.max() < 2050)
    is_unix_time = all(strip_zero_fraction(text).isdecimal() and 1e9 <= float(text) < 1e13 for text in sample)
    return bool(is_unix_time and len(sample) >= _MIN_VALUE_COUNT and years.min() >= 2001 and years.max() < 2036)


def _has_quantities(name: str, sample: list[str]) -> bool:
    """Return whether `sample` has numbers whose units convert to one unit, or clock times."""
    if _ID_NAME.search(name):
        return False
    unit = infer_unit(sample)
    is_parsed = [any(parse_quantity(text, decimal, unit) is not None for decimal in DECIMALS) for text in sample]
    return bool(np.mean(is_parsed) >= _MIN_QUANTITY_FRACTION)


def _has_codes(series: ColumnValues, sample: list[str]) -> bool:
    """Return whether digits are labels, by the column's name or because conversion would lose digits."""
    if _ID_NAME.search(series.name):  # ids with gaps are often written as 7.0
        return all(strip_zero_fraction(text).removeprefix("-").isdecimal() for text in sample)
    if not all(text.removeprefix("-").isdecimal() for text in sample):
        return False
    if series.form == "number":
        is_integer = isinstance(series.values[0], int | np.integer)  # a float this large has lost its digits already
        return is_integer and is_code(str(max(series.values)))
    if series.form == "text" and all(text.removeprefix("-").isdecimal() for text in series.values):
        return True  # pandas and polars read plain digits as numbers, so the text dtype is deliberate
    return any(map(is_code, series.values))


def _has_tags(sample: list[str]) -> bool:
    separator = find_separator(sample)
    if separator == LIST:
        return True
    tag_lists = [split_parts(text, separator) for text in sample]
    lengths = [len(parts) for parts in tag_lists]
    if np.mean(np.greater(lengths, 1)) < 0.2:
        return False
    if separator == "|":
        return True
    # Commas also occur in sentences and in "Portland, OR". Tags are short, recur, and vary in number.
    parts = [part for tags in tag_lists for part in tags]
    are_short = np.mean([len(part.split()) for part in parts]) <= 2.5
    return bool(are_short and len(set(parts)) <= 0.7 * len(parts) and np.std(lengths) >= 0.4)


def _has_text(series: ColumnValues, sample: list[str]) -> bool:
    is_varied = len(series.values) >= max(_MIN_VALUE_COUNT, 0.2 * np.count_nonzero(series.codes >= 0))
    has_spaces = np.mean([len(text.split()) for text in sample]) >= 2.5
    return bool(is_varied and has_spaces and any(split_parts(text, WORDS) for text in sample))


def is_row_counter(name: str, x: Array) -> bool:
    """Return whether `x` numbers the rows: consecutive from 0 or 1, or distinct integers with an index's `name`."""
    if len(x) >= _MIN_VALUE_COUNT and x[0] in (0, 1) and (np.diff(x) == 1).all():
        return True
    return bool(_INDEX_NAME.fullmatch(name) and (x == np.round(x)).all() and len(np.unique(x)) == len(x))
