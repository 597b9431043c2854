"""Infer which column contains the time of each fact."""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from npembed.graph.reading.names import (
    DATE_SUFFIXES,
    STEP_NAMES,
    TIME_NAMES,
    TIME_SUFFIXES,
    get_last_word,
    is_id_name,
    is_placeholder,
)
from npembed.graph.reading.roles import BlockSample, ColumnRoles, infer_role_by_name
from npembed.graph.reading.times import (
    INFERRED_DATE_ORDERS,
    MAX_YEAR,
    MIN_YEAR,
    convert_day_serials,
    parse_date_text,
    parse_number_text,
)
from npembed.graph.reading.values import SIGNS, are_numbers, are_times, is_missing, is_number, is_time
from npembed.io.table_reader import Block

_INTEGER = re.compile(r"[-+]?\d+(?:\.0*)?")
_MAX_SAMPLE_SIZE = 200


def find_time_column(sample: BlockSample, columns: list[int]) -> int | None:
    """Return the one of `columns` that has times by its name or its values. A name has priority, and then dates."""

    def get_priority(column: int) -> tuple[bool, bool, bool]:
        values = sample.values[column]
        is_named = sample.get_name(column) in TIME_NAMES and sample.get_name(column) != "year"
        return bool(values), is_named, any(map(is_time, values))

    return max((column for column in columns if _has_times(sample, column)), key=get_priority, default=None)


def _has_times(sample: BlockSample, column: int) -> bool:
    if infer_role_by_name(sample, column):
        return False
    name = sample.get_name(column)
    is_named = name in (*TIME_NAMES, *STEP_NAMES)
    suffix = get_last_word(sample.names[column]) if sample.names else ""
    values = _get_present_values(sample, column)
    if not values:
        return is_named
    if not (is_named or suffix in TIME_SUFFIXES or are_times(values)):
        return False
    # A majority suffices, so that an invalid field is reported with its line, and does not discard the column.
    numbers = list(filter(is_number, values))
    if 2 * len(numbers) <= len(values):
        texts = values[:: len(values) // _MAX_SAMPLE_SIZE + 1]
        return 2 * sum(map(_is_date, texts)) > len(texts)
    if all(map(is_time, numbers)):
        return not is_id_name(name)
    are_serials = convert_day_serials(np.array(list(map(parse_number_text, numbers)), np.float64)) is not None
    if suffix in DATE_SUFFIXES and are_serials:
        return True
    # Fractions under "time" are durations, as are the integers of travel_time.
    return name == "timestamp" or (is_named and all(map(_INTEGER.fullmatch, numbers)))


def _get_present_values(sample: BlockSample, column: int) -> list[str]:
    return sorted(value for value in sample.values[column] if not is_missing(value))


def _is_date(text: str) -> bool:
    return any(parse_date_text(text, order) is not None for order in (*INFERRED_DATE_ORDERS, "ymd"))


def are_years(values: Collection[str]) -> bool:
    """Return whether the `values` that are not missing, which must be numbers, are in the range of years."""
    return all(is_missing(value) or MIN_YEAR <= float(value) <= MAX_YEAR for value in values)


def find_unnamed_time_column(sample: BlockSample, block: Block, columns: list[int]) -> int | None:
    """Return the first of `columns` that has years or non-decreasing integers in `block`, if no column has a name."""
    if not all(map(is_placeholder, sample.names or [])):
        return None
    for column in columns:
        values = set(_get_present_values(sample, column))
        if values <= SIGNS.keys() or not all(map(_INTEGER.fullmatch, values)):
            continue
        steps = [float(text) for text in map(str.strip, block.columns[column]) if text in values]
        if are_years(values) or all(earlier <= later for earlier, later in pairwise(steps)):
            return column
    return None


def describe_unusable_times(sample: BlockSample, roles: ColumnRoles) -> list[str]:
    """Return a note for each column without a role that resembles times, such as times of day or durations."""
    notes = []
    for column in sample.used_columns:
        values = sample.values[column]
        resembles_times = sample.get_name(column) in TIME_NAMES or (are_times(values) and not are_numbers(values))
        if resembles_times and values and column not in roles.values():
            notes.append(
                f"{sample.reader.source}: the facts have no time, since {sample.describe_column(column)} has values "
                f"such as {min(values)!r:.60}, which are not full dates, Unix times or integers."
            )
    return notes
