"""Parse lines of TSV or CSV with the csv module, and handle stray quotation marks."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

# The values that writers leave unquoted when they quote all text: numbers, dates and a few constants.
_NOT_TEXT = re.compile(r"[-+:./,\d\s]*(?:\d[eET][-+:.\d]+Z?)?|NA|NULL|NaN|nan|-?[Ii]nf|TRUE|FALSE|[Tt]rue|[Ff]alse")
_PLAIN_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")


def iter_rows(
    text: str, separator: str, read_line: Callable[[], str] = str
) -> Iterator[tuple[int, int, list[str], bool]]:
    """Yield (start line, end line, fields, has_open_quote) for each row. Lines count from 0, and the end is exclusive.

    `read_line` returns further lines, for a quoted field that continues past the end of `text`.
    """
    lines = io.StringIO(text).readlines()

    def iter_lines_from(position: int) -> Iterator[str]:
        while True:
            if position == len(lines):
                if not (line := read_line()):
                    return
                lines.append(line)
            yield lines[position]
            position += 1

    start = 0
    while start < len(lines):
        offset = start
        reader = csv.reader(iter_lines_from(start), delimiter=separator, skipinitialspace=True, strict=True)
        with suppress(csv.Error):
            while start < len(lines):
                fields = next(reader)
                end = offset + reader.line_num
                if end > start + 1 and _has_joined_rows(lines[start:end], fields, separator):
                    break
                if separator == "\t" and '"' in lines[start]:
                    fields = _restore_literal_quotes(fields, lines[start])
                yield start, end, fields, False
                start = end
        if start < len(lines):  # this line has a stray quote
            fields = _parse_lenient_line(lines[start], separator)
            if separator == "\t":
                yield start, start + 1, _restore_literal_quotes(fields, lines[start]), False
            else:
                has_open_quote = any(field.count('"') == 1 and field.lstrip().startswith('"') for field in fields)
                yield start, start + 1, fields, has_open_quote
            start += 1


def _has_joined_rows(lines: list[str], fields: list[str], separator: str) -> bool:
    """Return whether `lines`, which parse as one row, are separate rows joined by two stray quotes."""
    separator_count = max(field.count(separator) for field in fields if "\n" in field)
    rows = [line.rstrip("\n").split(separator) for line in lines if line.strip()]
    if separator_count < max(len(fields) - 1, 1) or len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    # Commas are common in text, so any separator but a tab also requires an aligned column of numbers.
    columns = zip(*rows, strict=True)
    return separator == "\t" or any(all(map(_PLAIN_NUMBER.fullmatch, column)) for column in columns)


def _parse_lenient_line(line: str, separator: str) -> list[str]:
    """Parse a `line` that is not strict CSV. Quotes are removed only around a whole field, not from `"Al" Y`."""
    escaped_separator = re.escape(separator)
    padding = " *+" if separator == " " else ""
    field_pattern = re.compile(
        rf' *"((?:[^"]|"")*+)" *{escaped_separator}|{padding}([^{escaped_separator}]*){escaped_separator}'
    )
    return [
        unquoted or quoted.replace('""', '"')
        for quoted, unquoted in field_pattern.findall(line.rstrip("\n") + separator)
    ]


def _restore_literal_quotes(fields: list[str], line: str) -> list[str]:
    """Restore redundant quotes in a TSV `line` that also has unquoted text, since they are part of the label."""
    raw_fields = line.rstrip("\n").split("\t")
    if len(raw_fields) != len(fields) or all('"' in field or _NOT_TEXT.fullmatch(field) for field in raw_fields):
        return fields
    return [
        field if not field or re.search('[",;\n]', field) else raw_field
        for field, raw_field in zip(fields, raw_fields, strict=True)
    ]


def count_filled_fields(fields: list[str]) -> int:
    """Return the number of `fields`, excluding trailing blank fields."""
    end = len(fields)
    while end and not fields[end - 1].strip():
        end -= 1
    return end


def is_comment(fields: list[str], separator: str, column_count: int) -> bool:
    """Return whether `fields` are a comment such as `# note`. `#1<tab>rank<tab>first` is a row."""
    if len(fields) == 1 and column_count > 1 and fields[0].startswith(("#", "%")):
        return True
    if separator == " ":
        return fields[0] in ("#", "%")
    return len(fields) != column_count and fields[0].startswith("# ")
