"""Read TSV and CSV in blocks, skipping titles, comments and empty rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TextIO

from npembed.core.errors import InputError, format_option
from npembed.io.delimited.dialects import find_dialect
from npembed.io.delimited.escaping import unescape_field
from npembed.io.delimited.quoting import count_filled_fields, is_comment, iter_rows
from npembed.io.delimited.sniffing import (
    SEPARATORS,
    find_separator,
    find_table,
    has_row_names,
    has_short_header,
    is_adjacency_list,
    parse_separator,
    sample_rows,
)
from npembed.io.delimited.splitting import can_split_with_polars, is_unquoted, split_columns, split_columns_with_polars
from npembed.io.table_reader import BULK_ROW_COUNT, Block, TableReader, format_count, to_string_list

MAX_LINE_LENGTH = 1_000_000
_FIRST_BLOCK_CHARACTERS = 2**18
_BLOCK_CHARACTERS = 2**16  # a small block is still in the CPU cache when its fields are looked up
_BULK_CHARACTERS = 2**22


def open_delimited_reader(
    file: TextIO, source: str, suffix: str, separator: str | None, min_column_count: int, ragged: bool
) -> TableReader:
    """Return a reader for `file`, which should have `min_column_count` columns or more.

    If `ragged` is true, rows may have fewer fields than the table has columns.
    """
    text = _read_complete_lines(file, source, _FIRST_BLOCK_CHARACTERS).lstrip("\ufeff")
    line_number = 1
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's separator declaration
        text = text[hint.end() :]
        line_number = 2
        separator = separator or hint[1]
    is_edge_list = min_column_count > 1 and not ragged
    dialect = find_dialect(text, is_edge_list)
    text = dialect.rewrite(text)
    separator = separator or dialect.separator

    def read_lines(size: int) -> str:
        return dialect.rewrite(_read_complete_lines(file, source, size))

    separator = parse_separator(separator) if separator else find_separator(text, source, suffix, min_column_count)
    reader = TableReader(source, iter(()), separator=separator)
    rows = sample_rows(text, separator)
    if not rows:
        if _read_complete_lines(file, source, _BLOCK_CHARACTERS):
            raise InputError(f"{source} starts with too many empty lines. Remove them.")
        return reader

    reader.line_length = len(text) / text.count("\n")
    title_count, column_count = find_table(rows, separator, has_header=min_column_count == 1, ragged=ragged)
    if title_count:
        first_title = separator.join(rows[0][1]).strip(separator)[:60]
        reader.notes.append(
            f"{source}: skipped {format_count(title_count, 'line')} above the table, from {first_title!r}."
        )
    start = rows[title_count][0]
    *preamble, text = text.split("\n", start)
    reader.preamble = "\n".join(preamble)
    if is_edge_list and is_adjacency_list(rows[title_count:], column_count):
        raise InputError(
            f"{source} looks like an adjacency list: each line has a different node and a varying number of "
            "neighbors. Convert it to an edge list, with one edge per line, and quote labels containing the separator."
        )
    if has_row_names(rows[title_count:], text, column_count):
        text = f'""{separator}{text}'
    elif is_edge_list and has_short_header(rows[title_count:], column_count):
        text = text.replace("\n", f'{separator}""' * (column_count - len(rows[title_count][1])) + "\n", 1)
    reader.blocks = _iter_blocks(reader, read_lines, text, line_number + start, column_count, ragged)
    return reader


def _read_complete_lines(file: TextIO, source: str, size: int) -> str:
    """Read about `size` characters from `file`, up to the end of a line."""
    text = file.read(size) + file.readline(MAX_LINE_LENGTH + 1)
    if "\0" in text:
        raise InputError(
            f"{source} contains binary data, not text. Save it as CSV, or pass its {format_option('encoding')}."
        )
    if text and not text.endswith("\n"):
        text += "\n"
    if _has_long_line(text):
        raise InputError(f"{source} has a line of over {MAX_LINE_LENGTH:,} characters, which is the maximum length.")
    return text


def _has_long_line(text: str) -> bool:
    start = 0
    while start < len(text):
        start = text.rfind("\n", start, start + MAX_LINE_LENGTH + 1) + 1
        if start == 0:
            return True
    return False


def _iter_blocks(
    reader: TableReader, read_lines: Callable[[int], str], text: str, line_number: int, column_count: int, ragged: bool
) -> Iterator[Block]:
    """Yield the blocks of a file. `text` is the first block's text, which starts at `line_number`."""
    skipped_counts: Counter[str] = Counter()
    uses_polars = False
    while text:
        split_fields = split_columns_with_polars if uses_polars else split_columns
        columns = split_fields(text, reader.separator, column_count) if is_unquoted(text, reader.separator) else None
        if columns:
            block = Block(columns, range(line_number, line_number + len(columns[0])))
            line_number += len(block.lines)
        else:
            block, line_number = _parse_block_by_row(
                reader, read_lines, text, line_number, column_count, ragged, skipped_counts
            )
        if block.lines:
            yield _unescape_block(block) if "'" in text or not columns else block
        uses_polars = (
            reader.allows_series
            and bool(columns)
            and line_number > BULK_ROW_COUNT
            and can_split_with_polars(reader.separator)
        )
        text = read_lines(_BULK_CHARACTERS if uses_polars else _BLOCK_CHARACTERS)
    for kind, count in skipped_counts.items():
        reader.note_skipped(count, kind)


def _parse_block_by_row(
    reader: TableReader,
    read_lines: Callable[[int], str],
    text: str,
    line_number: int,
    column_count: int,
    ragged: bool,
    skipped_counts: Counter[str],
) -> tuple[Block, int]:
    """Parse `text` with the csv module. Return its rows and the number of the next line."""
    flat_fields: list[str] = []
    lines = []
    line_count = 0
    for start, end, fields, has_open_quote in iter_rows(text, reader.separator, lambda: read_lines(0)):
        line_count = end
        if len(fields) != column_count or has_open_quote or reader.separator == " ":
            filled_count = count_filled_fields(fields)
            if not filled_count or is_comment(fields, reader.separator, column_count):
                skipped_counts["comment" if filled_count else "empty row"] += 1
                continue
            if has_open_quote:
                raise InputError(
                    f'{reader.format_location(line_number + start)}: a quotation mark (") is opened and not closed.'
                )
            if filled_count > column_count or (len(fields) < column_count and not (ragged or reader.allows_short_rows)):
                raise _make_column_count_error(reader, line_number + start, fields, column_count)
            fields = fields[:column_count] + [""] * (column_count - len(fields))
        flat_fields += fields
        lines.append(line_number + start)
    return Block([flat_fields[column::column_count] for column in range(column_count)], lines), line_number + line_count


def _unescape_block(block: Block) -> Block:
    columns = []
    for fields in block.columns:
        has_apostrophe = "'" in "".join(fields) if isinstance(fields, list) else fields.str.starts_with("'").any()
        columns.append(list(map(unescape_field, to_string_list(fields))) if has_apostrophe else fields)
    return Block(columns, block.lines)


def _make_column_count_error(reader: TableReader, line_number: int, fields: list[str], column_count: int) -> InputError:
    separator_names = {character: name for name, character in SEPARATORS.items()}
    name = separator_names.get(reader.separator, repr(reader.separator))
    advice = f" Put double quotes around a field that contains a {name}." if len(fields) > column_count else ""
    return InputError(
        f"{reader.format_location(line_number)}: {format_count(len(fields), 'column')} where other lines have "
        f"{column_count} (separator: {name}): {reader.separator.join(fields)[:80]!r}.{advice}"
    )
