"""Infer whether the first row of a table is a header or a fact."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

from npembed.core.errors import InputError, format_option
from npembed.graph.reading.names import (
    PAIR_WEIGHT_NAMES,
    TYPE_SUFFIX,
    UNAMBIGUOUS_ROLE_NAMES,
    WEIGHT_NAMES,
    find_roles,
    get_last_word,
    is_id_name,
    is_kind_name,
    normalize_name,
)
from npembed.graph.reading.values import is_number
from npembed.io.table_reader import Block, TableReader
from npembed.io.text import clean_label

Row = list[str]
_MIN_ROW_COUNT = 10  # to infer the format of a column
_MIN_FACT_PROBABILITY = 0.005
# Formats that all labels in a column may share, and that a column name rarely has.
_LABEL_FORMATS: tuple[Callable[[str], object], ...] = (
    re.compile(r"\d").search,
    re.compile(r"[:/@]").search,
    str.isupper,
    lambda label: label[0].isupper(),
)


def starts_with_header(reader: TableReader, block: Block) -> bool:
    """Return whether the first row is a header, from its words and their recurrence. Raise InputError if ambiguous."""
    first_row, *rows = (list(map(clean_label, row)) for row in zip(*block.columns, strict=True))
    if len(find_roles(first_row, include_ambiguous=False)) == 3:
        return reader.unit == "line" or bool(rows)
    _check_no_later_header(reader, block)
    if not all(first_row) and rows and {"head", "tail"} <= find_roles(rows[0], include_ambiguous=False).keys():
        raise InputError(
            f"{reader.format_location(block.lines[1])} looks like the header. Remove the row of group names above it."
        )
    other_rows = [row for row in rows if row != first_row and any(row)]
    later_labels = {field for row in other_rows for field in row}
    recurring_labels = [field for field in first_row if field and field in later_labels]
    if len(other_rows) > 2 and _has_sequential_names(first_row) and not _has_sequential_labels(first_row, other_rows):
        return True
    if other_rows and not recurring_labels and _has_header_format(first_row, other_rows):
        return True
    is_header = _is_header_by_role_names(first_row, other_rows, recurring_labels, is_text_file=reader.unit == "line")
    is_outlier = reader.unit == "line" and not recurring_labels and _is_improbable_fact(first_row, other_rows)
    if is_header is None or (not is_header and is_outlier):
        raise make_ambiguous_header_error(reader.format_location(block.lines[0]), first_row)
    return is_header


def make_ambiguous_header_error(location: str, row: Sequence[str]) -> InputError:
    """Return the error for a `row` that could be a header or a fact."""
    return InputError(
        f"{location}: {list(row)!r:.120} could be a header or a fact. "
        f"Pass {format_option('header', True)} or {format_option('header', False)}."
    )


def _has_header_format(first_row: Row, other_rows: list[Row]) -> bool:
    """Return whether `first_row` differs from `other_rows` in a way that identifies a header."""
    if first_row[0].startswith("# ") and not other_rows[0][0].startswith("# "):
        return True
    if all(map(TYPE_SUFFIX.search, first_row)) or sum(get_last_word(field) == "id" for field in first_row) > 1:
        return True
    if sum(map(is_kind_name, first_row)) > 1 and (len(first_row) == 2 or len(other_rows) >= _MIN_ROW_COUNT):
        return True
    word_columns = [index for index, field in enumerate(first_row) if field and not re.search(r"\d", field)]
    names_above_digits = [
        first_row[index] for index in word_columns if all(re.search(r"\d|^$", row[index]) for row in other_rows)
    ]
    weight_columns = [
        index for index in word_columns if normalize_name(first_row[index]) in (*WEIGHT_NAMES, *PAIR_WEIGHT_NAMES)
    ]
    if any(2 * sum(is_number(row[index]) for row in other_rows) > len(other_rows) for index in weight_columns):
        return True
    if len(other_rows) >= _MIN_ROW_COUNT:
        mismatches = (_has_other_format(first_row[index], [row[index] for row in other_rows]) for index in word_columns)
        return sum(mismatches) > 1
    return sum(map(is_id_name, names_above_digits)) > 1


def _has_other_format(field: str, labels: Row) -> bool:
    """Return whether all non-empty `labels` share a format that `field` lacks."""
    return any(not has_format(field) and all(map(has_format, filter(None, labels))) for has_format in _LABEL_FORMATS)


def _is_improbable_fact(first_row: Row, other_rows: list[Row]) -> bool:
    """Return whether a row of words that occur nowhere else is improbable, given how often labels repeat."""
    if len(other_rows) < 2 * _MIN_ROW_COUNT or any(re.search(r"\d", field) for field in first_row):
        return False
    counts = Counter(field for row in other_rows for field in row)
    if any(all(counts[field] == 1 for field in row if field) for row in other_rows):
        return False
    columns = [column for field, column in zip(first_row, zip(*other_rows, strict=True), strict=True) if field]
    singleton_counts = [sum(counts[field] == 1 for field in column) for column in columns]
    probability = math.prod((count + 1) / (len(other_rows) + 2) for count in singleton_counts)
    return probability < _MIN_FACT_PROBABILITY


def _is_header_by_role_names(
    first_row: Row, other_rows: list[Row], recurring_labels: list[str], is_text_file: bool
) -> bool | None:
    """Return whether `first_row` is a header, from its names for head, relation and tail. Return None if ambiguous."""
    roles = find_roles(first_row)
    unambiguous_roles = find_roles(first_row, include_ambiguous=False)
    has_endpoint_names = "head" in unambiguous_roles and "tail" in unambiguous_roles
    if "relation" in roles and first_row[roles["relation"][0]] in recurring_labels:
        return None if has_endpoint_names and len(recurring_labels) == 1 else False
    has_adjacent_endpoints = roles.get("head") == [0] and roles.get("tail") == [1]
    if "relation" in unambiguous_roles or has_endpoint_names:
        if len(roles) == 3 or (not recurring_labels and (other_rows or (is_text_file and has_adjacent_endpoints))):
            return True
        is_fact = not other_rows or ("relation" not in unambiguous_roles and first_row[1] in recurring_labels)
        return False if is_fact else None
    if len(roles) >= 2 and is_text_file and other_rows and not _has_sequential_labels(first_row, other_rows):
        if not recurring_labels and (len(roles) == 3 or has_adjacent_endpoints):
            return True
        return None if len(roles) == 3 or not recurring_labels else False
    return None if not recurring_labels and _has_words_above_numbers(first_row, other_rows) else False


def _has_sequential_names(first_row: Row) -> bool:
    """Return whether `first_row` has sequential names, such as V1, V2, V3 or 0, 1, 2 or gene1, gene2."""
    first_name, second_name = [field for field in [*first_row, "?", "?"] if field][:2]
    return first_name[:-1] == second_name[:-1] and (first_name[-1], second_name[-1]) in (("0", "1"), ("1", "2"))


def _has_sequential_labels(first_row: Row, other_rows: list[Row]) -> bool:
    """Return whether the labels continue a sequence in `first_row`, as e3 and node4 do below e1 and node2."""
    numbered_columns = [index for index, field in enumerate(first_row) if field[-1:].isdecimal()]
    stems = {first_row[index].rstrip("0123456789") for index in numbered_columns}
    return any(
        row[index] and row[index].rstrip("0123456789") in stems for row in other_rows for index in numbered_columns
    )


def _has_words_above_numbers(first_row: Row, other_rows: list[Row]) -> bool:
    numeric_columns = [
        index for index in range(len(first_row)) if all(row[index].lstrip("-").isdecimal() for row in other_rows)
    ]
    return (
        len(other_rows) > 2
        and len(numeric_columns) > 1
        and not any(re.search(r"^-?\d", first_row[index]) for index in numeric_columns)
    )


def _check_no_later_header(reader: TableReader, block: Block) -> None:
    """Reject a header below the first row, which results from a title with several fields or from sorting the file."""
    relation_words = UNAMBIGUOUS_ROLE_NAMES["relation"].split()
    for line, row in islice(zip(block.lines, zip(*block.columns, strict=True), strict=True), 1, None):
        has_relation_word = any(field.strip().lower() in relation_words for field in row)
        if has_relation_word and len(find_roles(row, include_ambiguous=False)) == 3:
            raise InputError(
                f"{reader.format_location(line)}: {list(row)!r:.120} looks like a header, but it is not the first row. "
                f"Remove the rows above it, or move it up; if it is a fact, pass {format_option('header', False)}."
            )


def check_names_are_not_fact(reader: TableReader, block: Block, names: Row) -> None:
    """Reject column `names` that are the first fact, which pandas and polars read as a header by default."""
    if names[1] in block.columns[1] and len(find_roles(names)) < 2 and not find_roles(names, include_ambiguous=False):
        raise InputError(
            f"The columns of {reader.source} are named {names!r:.120}, which looks like its first fact. Read the file "
            "without a header, or pass its path to read_graph. "
            f"If these are column names, pass {format_option('header', True)}."
        )
