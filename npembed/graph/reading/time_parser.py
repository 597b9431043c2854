"""Parse the time columns of all splits on one scale, which is only decided after their last row."""

from collections.abc import Sequence

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, check_choice, format_option
from npembed.graph.reading.names import DATE_SUFFIXES, get_last_word
from npembed.graph.reading.times import (
    INFERRED_DATE_ORDERS,
    convert_day_serials,
    convert_numeric_dates,
    parse_date_text,
    parse_number_text,
)
from npembed.graph.reading.values import is_missing
from npembed.io.table_reader import Block, Fields, TableReader, to_string_list
from npembed.io.text import clean_label
from npembed.preprocessing.parsing.dates import DATE_ORDERS


class TimeParser:
    """Parses blocks of numbers or of dates, under each order of day and month that has been valid so far."""

    def __init__(self, date_order: str | None) -> None:
        if date_order is not None:
            check_choice("date order", date_order, DATE_ORDERS)
        self._orders = (date_order,) if date_order else INFERRED_DATE_ORDERS
        self._valid_orders = list(self._orders)
        self._is_numeric: bool | None = None  # the first time decides
        self._has_date_name = False  # its numbers may then be day serials
        self._ambiguous_date = ""  # the location and the text of the first
        self._order_evidence = ""  # the location and the text of the date that excluded an order

    def parse_block(self, reader: TableReader, block: Block, column: int, names: list[str] | None) -> Array:
        """Return the times in `column`, NaN if blank, with shape (1, row_count), or a row per order if they differ."""
        fields = block.columns[column]
        self._has_date_name |= names is not None and get_last_word(names[column]) in DATE_SUFFIXES
        if self._is_numeric is None:
            first_text = next((text for text in map(clean_label, fields) if not is_missing(text)), None)
            if first_text is None:
                return np.full((1, len(fields)), np.nan)
            self._is_numeric = parse_number_text(first_text) is not None
        if self._is_numeric and (numbers := _parse_plain_numbers(fields)) is not None:
            return numbers[None]

        indices: dict[str, int] = {}
        inverse = np.array([indices.setdefault(field, len(indices)) for field in to_string_list(fields)], np.intp)
        texts = list(map(clean_label, indices))

        def describe_first(mask: Array) -> str:
            index = int(mask.argmax())
            line = block.lines[int((inverse == index).argmax())]
            return f"{reader.format_location(line)}: {texts[index]!r:.60}"

        is_present = ~np.array(list(map(is_missing, texts)), bool)
        times = self._parse_texts(texts)
        is_invalid = {order: is_present & np.isnan(times[order]) for order in self._valid_orders}
        # Of two invalid orders, the one with more errors is excluded first, and the other's error is reported.
        for order in sorted(is_invalid, key=lambda order: -int(is_invalid[order].sum())):
            if is_invalid[order].any():
                self._exclude_order(order, describe_first(is_invalid[order]), column)
        is_ambiguous = is_present & (times[self._valid_orders[0]] != times[self._valid_orders[-1]])
        if not is_ambiguous.any():
            return times[self._valid_orders[0]][None, inverse]
        self._ambiguous_date = self._ambiguous_date or describe_first(is_ambiguous)
        return np.stack([times[order][inverse] for order in self._orders])

    def _parse_texts(self, texts: list[str]) -> dict[str, Array]:
        """Return the times of `texts` under each valid order, with NaN for a blank or invalid one."""
        if self._is_numeric:
            return dict.fromkeys(self._valid_orders, np.array(list(map(parse_number_text, texts)), np.float64))
        first_order, *other_orders = self._valid_orders
        times = {first_order: np.array([parse_date_text(text, first_order) for text in texts], np.float64)}
        has_leading_years = all(text[:4].isdecimal() or not text for text in texts)  # the order then has no effect
        for order in other_orders:
            if has_leading_years:
                times[order] = times[first_order]
            else:
                times[order] = np.array([parse_date_text(text, order) for text in texts], np.float64)
        return times

    def _exclude_order(self, order: str, invalid_field: str, column: int) -> None:
        if len(self._valid_orders) > 1:
            self._valid_orders.remove(order)
            self._order_evidence = invalid_field
            return
        expected = (
            "a number, as the first time is" if self._is_numeric else f"a date in ISO format or the order {order}"
        )
        raise InputError(
            f"{invalid_field} in column {column + 1} is not {expected}. Correct it or leave it empty. "
            f"To ignore the times, select the other columns with {format_option('columns')}."
        )

    def resolve_times(self, blocks: Sequence[Array]) -> tuple[Array, bool]:
        """Return the concatenated times of `blocks` from `parse_block`, NaN if blank, and whether they are dates."""
        if self._ambiguous_date and len(self._valid_orders) > 1:
            raise InputError(
                f"{self._ambiguous_date} is ambiguous, and no other date shows the order of day and month. "
                f"Pass {format_option('date_order', 'dmy')} or {format_option('date_order', 'mdy')}."
            )
        order_index = self._orders.index(self._valid_orders[0])
        times = np.concatenate([block[min(order_index, len(block) - 1)] for block in blocks])
        if not self._is_numeric:
            return times, True
        is_present = ~np.isnan(times)
        seconds = convert_numeric_dates(times[is_present])
        if seconds is None and self._has_date_name:
            seconds = convert_day_serials(times[is_present])
        if seconds is not None:
            times[is_present] = seconds
        return times, seconds is not None

    def describe_order(self) -> list[str]:
        """Return a note on the order of day and month, if it was inferred."""
        if not self._order_evidence:
            return []
        return [f"{self._order_evidence} shows that dates have the order {self._valid_orders[0]}."]


def _parse_plain_numbers(fields: Fields) -> Array | None:
    """Return `fields` as float64 without a Python loop, or None unless each is a finite number."""
    try:
        numbers = np.array(fields, np.float64) if isinstance(fields, list) else fields.cast(float, strict=False)
    except ValueError:
        return None
    numbers = np.asarray(numbers)
    return numbers if np.isfinite(numbers).all() else None
