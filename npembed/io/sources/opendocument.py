"""Read the merged ranges of an OpenDocument spreadsheet, which python-calamine does not report."""

import io
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

MergedRange = tuple[tuple[int, int], tuple[int, int]]  # inclusive (row, column) corners

_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_ods_content(data: bytes) -> bytes | None:
    """Return the XML of the worksheets in the workbook `data`, or None if it has another format."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return archive.read("content.xml")
    except (zipfile.BadZipFile, KeyError):
        return None


def iter_merged_ranges(content: bytes, name: str, row_count: int, column_count: int) -> Iterator[MergedRange]:
    """Yield the merged ranges of the worksheet `name` that start in its first rows and columns."""
    if b"-spanned" not in content:
        return
    is_selected = False
    top = 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_NAMESPACE}table":
            is_selected = element.get(f"{_NAMESPACE}name") == name
        elif event == "end" and element.tag == f"{_NAMESPACE}table-row":
            if is_selected:
                next_top = top + _get_count(element, "rows-repeated")
                for row in range(top, min(next_top, row_count)):
                    yield from _iter_row_ranges(element, row, column_count)
                top = next_top
            element.clear()


def _iter_row_ranges(row_element: ElementTree.Element, row: int, column_count: int) -> Iterator[MergedRange]:
    left = 0
    for cell in row_element:
        height = _get_count(cell, "rows-spanned")
        width = _get_count(cell, "columns-spanned")
        next_left = left + _get_count(cell, "columns-repeated")
        if height * width > 1:
            for column in range(left, min(next_left, column_count)):
                yield (row, column), (row + height - 1, column + width - 1)
        left = next_left


def _get_count(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(f"{_NAMESPACE}number-{attribute}", 1))
