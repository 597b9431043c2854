"""Read a workbook with python-calamine, as the CSV export of its main worksheet."""

import csv
import io
from typing import Any
from xml.etree.ElementTree import ParseError

from npembed.core.errors import InputError, import_optional
from npembed.io.atomic import PathLike
from npembed.io.delimited.blocks import open_delimited_reader
from npembed.io.sources.frames import format_value
from npembed.io.sources.opendocument import MergedRange, iter_merged_ranges, read_ods_content
from npembed.io.table_reader import TableReader
from npembed.io.text import open_bytes

WorksheetRows = list[list[Any]]


def read_workbook(path: PathLike, min_column_count: int, ragged: bool) -> TableReader:
    """Read the visible worksheet that has the most non-empty cells, with its merged cells filled."""
    calamine = import_optional("python_calamine", "excel")
    with open_bytes(path) as file:
        data = file.read()
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        ods_content = read_ods_content(data)
        worksheets = [
            workbook.get_sheet_by_name(metadata.name, load_merged_cells=ods_content is None)
            for metadata in workbook.sheets_metadata
            if metadata.visible == calamine.SheetVisibleEnum.Visible
        ]
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a workbook, or is corrupt or password-protected ({error}).") from error
    if not worksheets:
        raise InputError(f"{path} has no visible worksheet. Unhide the worksheet that contains the data.")
    worksheet = max(worksheets, key=_count_worksheet_values) if len(worksheets) > 1 else worksheets[0]
    rows = worksheet.to_python(skip_empty_area=False)
    if ods_content is None:
        _fill_merged_ranges(rows, worksheet.merged_cell_ranges)
    elif rows:
        try:
            merged_ranges = list(iter_merged_ranges(ods_content, worksheet.name, len(rows), len(rows[0])))
        except (ParseError, ValueError) as error:
            raise InputError(f"{path} is corrupt: its merged cells cannot be read ({error}).") from error
        _fill_merged_ranges(rows, merged_ranges)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(format_value, row) for row in rows)
    reader = open_delimited_reader(
        io.StringIO(text.getvalue(), newline=None), str(path), ".csv", ",", min_column_count, ragged
    )
    if len(worksheets) > 1:
        reader.notes.append(f"{path}: read the sheet {worksheet.name!r}, the largest of {len(worksheets)}.")
    return reader


def _count_values(row: list[Any]) -> int:
    return len(row) - row.count("")


def _count_worksheet_values(worksheet: Any) -> int:
    return sum(map(_count_values, worksheet.iter_rows())) if worksheet.height else 0


def _fill_merged_ranges(rows: WorksheetRows, merged_ranges: list[MergedRange]) -> None:
    """Copy each range's value to its other cells in place, except for titles and group names above the header."""
    if not rows or not merged_ranges:
        return
    value_counts = list(map(_count_values, rows))
    ranges = [(start, end) for start, end in merged_ranges if start[0] < len(rows) and start[1] < len(rows[0])]
    for (top, left), (bottom, right) in ranges:
        is_title = right > left and value_counts[top] == 1
        if not is_title:
            for row in rows[top : bottom + 1]:
                row[left] = rows[top][left]

    filled_counts = list(map(_count_values, rows))
    header_index = filled_counts.index(max(filled_counts))
    for (top, left), (bottom, right) in ranges:
        if top > header_index and filled_counts[top] > 1:
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [row[left]] * len(row[left : right + 1])
