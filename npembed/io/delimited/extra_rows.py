"""Detect the rows of a spreadsheet report that are neither header nor data. `columns` start at the header."""

import math
import re

from npembed.io.text import MISSING_VALUE_MARKERS

TOTAL_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_NUMBER = re.compile(r"[^\w]{0,2}\d[\d.,' ]*(?:[eE][-+]?\d+)?[^\w]{0,2}")


def _is_numeric(fields: list[str]) -> bool:
    return any(fields) and all(_NUMBER.fullmatch(field) for field in fields if field)


def has_group_names(columns: list[list[str]]) -> bool:
    """Return whether the first row names groups of columns and the second row is the header."""
    columns = [column[:50] for column in columns if any(column[:50])]
    return (
        any(not column[0] for column in columns[1:])
        and any(_is_numeric(column[2:]) for column in columns)
        and all(column[1].lower() not in MISSING_VALUE_MARKERS and not _is_numeric(column[1:2]) for column in columns)
    )


def has_units(columns: list[list[str]]) -> bool:
    """Return whether the row below the header has only units, such as kg and $, above numeric columns."""
    filled_columns = [column[1:50] for column in columns if any(column[1:2])]
    units = [unit for unit, *_ in filled_columns if unit not in ("-", "–", "—")]  # a dash means no unit
    return (
        len(columns) > 1
        and bool(units)
        and not any(unit.lower() in MISSING_VALUE_MARKERS or re.match(r"\W*\d", unit) for unit in units)
        and all(_is_numeric(values) for unit, *values in filled_columns if unit in units)
    )


def has_total(columns: list[list[str]]) -> bool:
    """Return whether the last row is labeled as a total and equals the sum of some column."""
    has_total_label = any(TOTAL_LABEL.fullmatch(column[-1]) for column in columns)
    return (
        has_total_label
        and len(columns[0]) > 3
        and any(_ends_with_sum(column[1:], decimal_mark) for column in columns for decimal_mark in ".,")
    )


def _ends_with_sum(fields: list[str], decimal_mark: str) -> bool:
    if not fields[-1] or not _is_numeric(fields):
        return False
    try:
        *values, total = (
            float(re.sub(rf"[^-\deE{decimal_mark}]", "", field).replace(",", ".")) for field in fields if field
        )
    except ValueError:
        return False
    return total != 0 and math.isclose(sum(values), total, rel_tol=1e-3)
