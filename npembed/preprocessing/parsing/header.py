"""Read a table file that may lack a header row."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npembed.core.errors import InputError
from npembed.io.atomic import PathLike
from npembed.io.tables import TextTable, read_table
from npembed.preprocessing.parsing.dates import parse_date
from npembed.preprocessing.parsing.formats import is_blank
from npembed.preprocessing.parsing.numbers import DECIMALS
from npembed.preprocessing.parsing.quantities import infer_unit, parse_quantity

_SAMPLE_SIZE = 200
_MIN_LABEL_SAMPLE_SIZE = 20


def read_data_file(
    path: PathLike, header: bool | None, expected_names: Sequence[str], **options: Any
) -> tuple[TextTable, bool]:
    """Return the table and whether it has a header, which is detected if `header` is None.

    Without a header, the columns are named "1", "2", ... `expected_names` are a model's columns, if there is a
    model. `options` are those of `read_table`.
    """
    if header is False:
        return read_table(path, header=False, **options), False
    expects_no_header = bool(expected_names) and all(map(str.isdecimal, expected_names))
    try:
        table = read_table(path, **options)
        has_expected_names = bool(expected_names) and set(expected_names) <= set(table.names)
        if header or has_expected_names or not (expects_no_header or _is_data_row(table.names, table.columns)):
            return table, True
        unnamed = read_table(path, header=False, **options)
        if unnamed.names == table.names and len(unnamed.lines) == len(table.lines):  # the format stores names
            return table, True
    except InputError as error:
        if header or "two columns are named" not in str(error):
            raise
        unnamed = read_table(path, header=False, **options)
        first_row = [column[0] for column in unnamed.columns]
        if not (expects_no_header or _is_data_row(first_row, [column[1:] for column in unnamed.columns])):
            raise
    note = (
        f"{path} has no header: line {unnamed.lines[0]} looks like data, so the columns are named 1 to "
        f"{len(unnamed.names)}. Pass --header if that line has their names."
    )
    return replace(unnamed, notes=(*unnamed.notes, note)), False


def _is_data_row(first_row: list[str], columns: list[list[str]]) -> bool:
    """Return whether `first_row` has the types and the labels of the `columns` below it."""
    if _is_numbered_header(first_row, columns):
        return False
    has_numeric_match = has_label_match = has_unusual_label = False
    for index, (first_value, column) in enumerate(zip(first_row, columns, strict=True)):
        if is_blank(first_value) or first_value == f"column {index + 1}":  # the reader's name for an empty field
            continue
        sample = [text for text in column[:_SAMPLE_SIZE] if not is_blank(text)]
        unit = infer_unit(sample)
        first_type = _infer_type(first_value, unit)
        types = [_infer_type(text, unit) for text in sample] or [first_type]
        if first_type not in types:
            return False
        if first_type != "label":
            has_numeric_match = True
        elif first_value in column:
            has_label_match = True
        else:
            are_all_repeated = len(sample) >= _MIN_LABEL_SAMPLE_SIZE and min(Counter(sample).values()) > 1
            has_unusual_label |= are_all_repeated or _get_character_classes(first_value) not in map(
                _get_character_classes, sample
            )
    return (has_numeric_match and has_label_match) or ((has_numeric_match or has_label_match) and not has_unusual_label)


def _is_numbered_header(first_row: list[str], columns: list[list[str]]) -> bool:
    """Return whether the numbers in `first_row` count the columns, as in 0, 1, 2 or 2010, 2015, 2020."""
    named_columns = [(name, column) for name, column in zip(first_row, columns, strict=True) if name.isdecimal()]
    steps = {int(b) - int(a) for (a, _), (b, _) in itertools.pairwise(named_columns)}
    if len(steps) != 1 or steps == {0}:
        return False
    if len(named_columns) > 2 and steps == {1}:
        return True
    return (len(named_columns) > 2 or steps <= {1, -1}) and not any(name in column for name, column in named_columns)


def _infer_type(text: str, unit: str) -> str:
    if any(parse_quantity(text, decimal, unit) is not None for decimal in DECIMALS):
        return "number"
    return "date" if any(parse_date(text, order) is not None for order in ("dmy", "mdy")) else "label"


def _get_character_classes(text: str) -> tuple[bool, bool]:
    return any(map(str.isdigit, text)), " " in text
