"""Parse columns of text as numbers and dates. A format that remains ambiguous is an error."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, format_option
from npembed.io.text import MISSING_VALUE_MARKERS
from npembed.preprocessing.options import SchemaOptions
from npembed.preprocessing.parsing.columns import ColumnValues, format_level
from npembed.preprocessing.parsing.dates import parse_date, parse_formatted, parse_timestamp
from npembed.preprocessing.parsing.numbers import DECIMALS, parse_number
from npembed.preprocessing.parsing.quantities import infer_unit, parse_quantity

type _Parser = Callable[[str, str], float | None]  # (text, format) -> value
_FORMATS = {"number": DECIMALS, "date": ("dmy", "mdy")}


def make_unit_key(column: str) -> str:
    """Return the key of a column's unit in a dict of formats."""
    return f"unit:{column}"


def is_blank(text: str) -> bool:
    """Return whether `text` denotes a missing number or date."""
    return text.strip().lower() in MISSING_VALUE_MARKERS


class FormatParser:
    """Parses the numbers and dates of one table, given as (values, kind) for each column.

    A column's format is its decimal mark, or its order of day and month. In order of precedence, it is the one in
    `options`, the only one that parses the column, the one that the other columns determine, or the one in
    `training_formats`. `separator` is the file's, or "" for a dataframe. Numbers are converted to their column's unit
    in `training_formats`, or else to its most frequent unit.
    """

    def __init__(
        self,
        columns: Sequence[tuple[ColumnValues, str]],
        separator: str,
        options: SchemaOptions,
        training_formats: dict[str, str],
    ) -> None:
        self._columns = columns
        self._date_format = options.date_format
        self._explicit_formats = {"number": options.decimal, "date": options.date_order}
        self._get_parses = functools.cache(self._parse_all_formats)
        self._fallback_formats = dict(training_formats)
        if self._fallback_formats.pop("separator", None) != separator:  # another program may use another mark
            self._fallback_formats.pop("number", None)
        self.formats = {"separator": separator}  # the resolved formats are added by kind
        if mark := options.decimal or self._fallback_formats.get("number"):
            self.formats["number"] = mark  # output uses it even if every input number is an integer
        texts = (text for column_index in self._list_text_columns("number") for text in columns[column_index][0].values)
        if separator != ";" and not any("," in text for text in texts):
            self._fallback_formats.setdefault("number", ".")  # without any decimal comma, 1.234 is a fraction

    def parse_column(self, column_index: int) -> Array:
        """Return a float64 per distinct value of a number or date column: NaN if blank, and dates in seconds."""
        series, kind = self._columns[column_index]
        if series.form == "date" and kind == "number" and len(series.values):
            raise InputError(f"Column {series.name!r} has the kind number, but contains dates. Set its kind to date.")
        if series.form == "date":
            return (series.values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        values = np.asarray(series.values, np.float64) if series.form == kind else self._parse_text(column_index)
        if np.isinf(values).any():
            location = series.format_location(int(np.isinf(values).argmax()))
            raise InputError(f"{location}: infinity is not supported. Leave the field empty instead.")
        return values

    def _list_text_columns(self, kind: str) -> list[int]:
        is_text = [column_kind == kind and series.form in ("text", "file") for series, column_kind in self._columns]
        return [column_index for column_index, is_match in enumerate(is_text) if is_match]

    def _parse_all_formats(self, column_index: int) -> dict[str, list[float | None]]:
        series, kind = self._columns[column_index]
        texts = [_format_text(value) for value in series.values]
        nonblank_texts = [text for text in texts if not is_blank(text)]
        parse = (
            self._make_number_parser(series.name, nonblank_texts)
            if kind == "number"
            else self._make_date_parser(nonblank_texts)
        )
        explicit_format = self._explicit_formats[kind]
        formats = (explicit_format,) if explicit_format else _FORMATS[kind]
        return {
            format_name: [np.nan if is_blank(text) else parse(text, format_name) for text in texts]
            for format_name in formats
        }

    def _make_number_parser(self, column: str, texts: list[str]) -> _Parser:
        key = make_unit_key(column)
        unit = self._fallback_formats[key] if key in self._fallback_formats else infer_unit(texts)
        if unit:
            self.formats[key] = unit
        return lambda text, decimal: parse_quantity(text, decimal, unit)

    def _make_date_parser(self, texts: list[str]) -> _Parser:
        is_numeric = all(parse_number(text, ".") is not None for text in texts)  # a number among dates is an error

        def parse(text: str, order: str) -> float | None:
            seconds = parse_formatted(text, self._date_format) if self._date_format else None
            if seconds is None:
                seconds = parse_date(text, order)
            return parse_timestamp(text) if seconds is None and is_numeric else seconds

        return parse

    def _list_valid_formats(self, column_index: int) -> list[str]:
        return [format_name for format_name, values in self._get_parses(column_index).items() if None not in values]

    def _parse_text(self, column_index: int) -> Array:
        series, kind = self._columns[column_index]
        parses = self._get_parses(column_index)
        valid_formats = self._list_valid_formats(column_index)
        if not valid_formats:
            closest = min(parses.values(), key=lambda values: values.count(None))
            raise _make_parse_error(series, closest.index(None), kind, self.formats.get(make_unit_key(series.name)))
        first = np.array(parses[valid_formats[0]], np.float64)
        last = np.array(parses[valid_formats[-1]], np.float64)
        is_different = (first != last) & ~np.isnan(first)
        if len(valid_formats) > 1 and not is_different.any():
            return first
        format_name: str | None = valid_formats[0]
        if len(valid_formats) > 1:
            format_name = self._infer_shared_format(kind) or self._fallback_formats.get(kind)
        if format_name is None or format_name not in parses:
            raise _make_ambiguity_error(series, int(is_different.argmax()), kind)
        self.formats[kind] = format_name
        return np.array(parses[format_name], np.float64)

    def _infer_shared_format(self, kind: str) -> str | None:
        unique_formats = {
            formats[0] for formats in map(self._list_valid_formats, self._list_text_columns(kind)) if len(formats) == 1
        }
        return unique_formats.pop() if len(unique_formats) == 1 else None


def _format_text(value: object) -> str:
    return (format_level(int(value) if isinstance(value, bool) else value) or "").strip()


def _make_parse_error(series: ColumnValues, index: int, kind: str, unit: str | None) -> InputError:
    expected = f"{kind} in a unit that converts to {unit!r}" if unit else f"{kind} in a recognized format"
    other_format = f" give its {format_option('date_format')}," if kind == "date" else ""
    return InputError(
        f"{series.format_location(index)}: {_format_text(series.values[index])!r} is not a {expected}. "
        f"Correct it,{other_format} or leave it empty; to train on the column as labels, make its kind category."
    )


def _make_ambiguity_error(series: ColumnValues, index: int, kind: str) -> InputError:
    remedy = (
        f"{format_option('decimal')} to . or ,"
        if kind == "number"
        else f"{format_option('date_order')} to dmy, mdy or ymd"
    )
    return InputError(f"{series.format_location(index)}: {series.values[index]!r} is ambiguous. Set {remedy}.")
