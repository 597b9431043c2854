"""Infer a text file's separator, first table row and column count from its first rows."""

import re
from collections import Counter
from itertools import islice

from npembed.core.errors import InputError, format_option
from npembed.io.delimited.quoting import count_filled_fields, is_comment, iter_rows

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_SAMPLE_ROW_COUNT = 200
_QUOTED_BETWEEN_SPACES = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')  # a header from R's write.table
_FLOAT = re.compile(r"\s*[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?\s*")

Row = tuple[int, list[str]]


def sample_rows(text: str, separator: str) -> list[Row]:
    """Return the first non-empty rows of `text`, each with its 0-based line index."""
    rows = islice(
        ((line, fields) for line, _, fields, _ in iter_rows(text, separator) if count_filled_fields(fields)),
        _SAMPLE_ROW_COUNT,
    )
    return [(line, fields[: count_filled_fields(fields)] if separator == " " else fields) for line, fields in rows]


def _find_common_column_count(rows: list[Row]) -> tuple[int, float]:
    """Return the most common field count above 1, and the fraction of non-comment `rows` that have it."""
    rows = [row for row in rows if not f"{row[1][0]} ".startswith(("# ", "% "))] or rows
    column_counts = Counter(len(fields) for _, fields in rows if len(fields) > 1)
    if not column_counts:
        return 1, 0.0
    column_count = max(column_counts, key=lambda count: (column_counts[count], count))
    return column_count, column_counts[column_count] / len(rows)


def parse_separator(name: str) -> str:
    """Return the separator character for `name`, which is a character or a key of `SEPARATORS`."""
    separator = {**SEPARATORS, "\\t": "\t"}.get(name, name)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f"{format_option('separator')} must be one character or one of {', '.join(SEPARATORS)}, but got {name!r}."
        )
    return separator


def find_separator(text: str, source: str, suffix: str, min_column_count: int) -> str:
    """Return the separator that gives the most rows an equal field count, preferably `min_column_count` or more."""
    statistics = {
        character: _find_common_column_count(sample_rows(text, character))
        for character in SEPARATORS.values()
        if character in text
    }
    column_counts = {character: column_count for character, (column_count, _) in statistics.items()}
    fractions = {character: fraction for character, (_, fraction) in statistics.items()}
    common_separators = [character for character in statistics if fractions[character] >= 0.5 and character != " "]
    # Fields often contain commas and spaces, but rarely tabs.
    if "\t" in common_separators:
        return "\t"
    if " " in statistics and _QUOTED_BETWEEN_SPACES.match(text):
        return " "
    is_space_separated = min_column_count > 1 and fractions.get(" ", 0) > 0.9
    if common_separators:  # ties go to the semicolon, which is used with decimal commas
        best_separator = max(
            common_separators,
            key=lambda character: (
                column_counts[character] >= min_column_count,
                fractions[character],
                character == ";",
                column_counts[character],
            ),
        )
        if (
            is_space_separated
            and column_counts[best_separator] < min_column_count <= column_counts[" "]
            and suffix != ".csv"
        ):
            raise InputError(
                f"{source} could be separated by spaces or by {best_separator!r}. Pass {format_option('separator')}."
            )
        return best_separator
    wide_separators = [character for character in statistics if column_counts[character] >= max(min_column_count, 2)]
    if min_column_count > 1 and wide_separators:
        return max(
            wide_separators, key=lambda character: (character != " " or is_space_separated, fractions[character])
        )
    if is_space_separated and suffix not in (".csv", ".tsv"):
        return " "
    # Either a few rows below a long title, or a single column.
    for character in wide_separators:
        if (
            character != " "
            and column_counts[character] > 2
            and len(sample_rows(text, character)[-1][1]) == column_counts[character]
        ):
            return character
    return "\t" if suffix == ".tsv" or "\t" in wide_separators else ","


def find_table(rows: list[Row], separator: str, has_header: bool, ragged: bool) -> tuple[int, int]:
    """Return the number of title and comment `rows` above the table, and the table's column count.

    `has_header` means that the table starts with a header, and `ragged` that rows may have fewer fields.
    """
    column_count = _find_common_column_count(rows)[0]
    start = next(
        (index for index in range(len(rows)) if not _is_title(rows, index, separator, column_count, ragged)), 0
    )
    first_row = rows[start][1]
    max_filled_count = max(count_filled_fields(fields) for _, fields in rows[start:])
    if ragged:
        return start, max(column_count, max_filled_count)
    if len(first_row) < column_count and max_filled_count <= len(first_row):  # only the later rows end with a separator
        return start, len(first_row)
    return start, max(column_count, count_filled_fields(first_row)) if has_header else column_count


def has_row_names(rows: list[Row], text: str, column_count: int) -> bool:
    """Return whether each row starts with a name that has no header field, as R's write.table writes it."""
    names = [fields[0] for _, fields in rows[1:]]
    if len(rows[0][1]) != column_count - 1 or len(set(names)) < max(len(names), 2):
        return False
    return text.startswith('"') or all(name.isdecimal() for name in names)


def has_short_header(rows: list[Row], column_count: int) -> bool:
    """Return whether the header's last name labels a vector of numbers that fills the remaining columns."""
    header = rows[0][1]
    vectors = [fields[len(header) - 1 :] for _, fields in rows[1:]]
    if not 2 < len(header) < column_count or any(map(_FLOAT.fullmatch, header)):
        return False
    values = [value for vector in vectors for value in vector]
    # Two integers could be one number with an unquoted decimal comma.
    return all(map(_FLOAT.fullmatch, values)) and (
        column_count > len(header) + 1 or any("." in value for value in values)
    )


def is_adjacency_list(rows: list[Row], column_count: int) -> bool:
    """Return whether each row starts with a different node and the rows vary widely in length."""
    nodes = {fields[0] for _, fields in rows}
    lengths = Counter(count_filled_fields(fields) for _, fields in rows)
    return (
        len(nodes) == len(rows)
        and len(lengths) > 2
        and max(lengths) > column_count
        and lengths[column_count] < 0.8 * len(rows)
    )


def _is_title(rows: list[Row], index: int, separator: str, column_count: int, ragged: bool) -> bool:
    line, fields = rows[index]
    if is_comment(fields, separator, column_count):
        return True
    next_is_comment = index + 1 < len(rows) and rows[index + 1][1][0].startswith("# ")
    if fields[0].startswith("# ") and next_is_comment:  # only the last comment can be a header
        return not rows[-1][1][0].startswith("# ")
    filled_count = sum(bool(field.strip()) for field in fields)
    if filled_count == 1 and column_count > 2:
        return True
    if ragged or column_count == 1:
        return len(fields) == 1 < column_count
    if filled_count == 1 and fields[0].strip():
        return True
    # Only the empty line below it distinguishes a title that contains a separator from a malformed first row.
    next_rows = rows[index + 1 : index + 6]
    gap = next((step for step, (later_line, _) in enumerate(next_rows, 1) if later_line - line > step), None)
    if gap is None or index + gap == len(rows):
        return False
    next_filled_count = count_filled_fields(rows[index + gap][1])
    return all(
        count_filled_fields(fields) < next_filled_count or len(fields) > column_count
        for _, fields in rows[index : index + gap]
    )
