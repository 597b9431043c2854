"""Workbooks and dataframes with library-specific behavior that the readers must handle."""

import zipfile

import pytest

from npembed import InputError
from npembed.io.sources.frames import open_object_table
from npembed.io.tables import collect_table, read_table


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("python_calamine")
    return pytest.importorskip("xlsxwriter").Workbook(tmp_path / "table.xlsx")


def test_read_table_workbook_ignores_hidden_and_sparse_sheets(workbook):
    cover = workbook.add_worksheet()
    cover.write("A1", "Report")
    cover.write("Z99", "Page 1")
    workbook.add_worksheet()
    workbook.add_worksheet().write_column(0, 0, ["a", 1, 2])
    hidden = workbook.add_worksheet()
    hidden.write_column(0, 0, range(50))
    hidden.hide()
    workbook.close()
    assert read_table(workbook.filename).columns == [["1", "2"]]


def test_read_table_workbook_fills_merged_cells_except_titles(workbook):
    worksheet = workbook.add_worksheet()
    worksheet.merge_range("B2:D2", "Title")
    worksheet.merge_range("B3:B4", "shop")
    worksheet.merge_range("C3:D3", "Size")
    worksheet.write_row("C4", ["width", "height"])
    worksheet.merge_range("B5:B6", "north")
    worksheet.write_row("C5", [1, 2])
    worksheet.merge_range("C6:D6", "3")
    workbook.close()
    table = read_table(workbook.filename)
    assert table.names == ["shop", "width", "height"]
    assert table.columns == [["north", "north"], ["1", "3"], ["2", "3"]]


def make_ods_cell(text, attributes=""):
    return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'


def write_ods(path, worksheets):
    """Write `worksheets`, which maps a name to rows of (repeat count, XML of the cells)."""
    pytest.importorskip("python_calamine")
    tables = ""
    for name, rows in worksheets.items():
        body = "".join(f'<table:table-row table:number-rows-repeated="{n}">{xml}</table:table-row>' for n, xml in rows)
        tables += f'<table:table table:name="{name}">{body}</table:table>'
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"' for prefix in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_read_table_ods_fills_merged_cells_except_titles(tmp_path):
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    covered = "<table:covered-table-cell/>"
    two_rows = 'table:number-rows-spanned="2"'
    two_columns = 'table:number-columns-spanned="2"'
    rows = [
        (2, margin),
        (1, margin + make_ods_cell("Title", two_columns) + covered),
        (1, margin + "".join(map(make_ods_cell, ["shop", "width", "height"]))),
        (1, margin + make_ods_cell("north", two_rows) + make_ods_cell(1) + make_ods_cell(2)),
        (1, margin + covered + make_ods_cell(3) + make_ods_cell(4)),
        (2, margin + make_ods_cell("south") + make_ods_cell(5, two_columns) + covered),
        (1_000_000, margin),
    ]
    cover = [(1, make_ods_cell("Report", two_rows))]
    table = read_table(write_ods(tmp_path / "table.ods", {"cover": cover, "data": rows}))
    assert table.names == ["shop", "width", "height"]
    assert table.columns == [["north", "north", "south", "south"], ["1", "3", "5", "5"], ["2", "4", "5", "5"]]


def test_read_table_ods_invalid_span_raises_input_error(tmp_path):
    rows = [(1, make_ods_cell("a", 'table:number-rows-spanned="two"'))]
    with pytest.raises(InputError, match="merged cells"):
        read_table(write_ods(tmp_path / "table.ods", {"data": rows}))


@pytest.mark.parametrize("name", ["collect", "get_columns"])
def test_object_sheet_pandas_column_named_like_method_is_read(name):
    frame = pytest.importorskip("pandas").DataFrame({name: ["a"]})
    assert collect_table(open_object_table(frame, "frame")).columns == [["a"]]


def test_read_table_parquet_period_and_int128_keep_values(tmp_path):
    polars = pytest.importorskip("polars")
    period = polars.Extension("pandas.period", polars.Int64, '{"freq": "M"}')
    columns = {
        "month": polars.Series([600, None]).ext.to(period),
        "id": polars.Series([2**100, 1], dtype=polars.Int128),
    }
    polars.DataFrame(columns).write_parquet(tmp_path / "table.parquet")
    assert read_table(tmp_path / "table.parquet").columns == [["2020-01", ""], [str(2**100), "1"]]
