import bz2
import contextlib
import datetime
import gzip
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed.core.errors import InputError
from npembed.io import table_reader
from npembed.io.tables import clean_label, read_table

CLEAN = "name,zip,price\nZoë,007,1.5\nNA,,-2\n"
COLUMNS = [["Zoë", "NA"], ["007", ""], ["1.5", "-2"]]


def write_and_read(tmp_path, contents, name="table.csv", **options):
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return read_table(tmp_path / name, **options)


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n", "\r\r\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")),
        *(title + CLEAN for title in ("Sales\n", "Sales,,\n,,\n", "Sales, 2024\n\n", "# a\n# b, c\n", "sep=,\n")),
        CLEAN.replace("ë", "e\u0308"),
        CLEAN.replace("5\n", "5,\n").replace("2\n", "2,\n"),
        "Who,,Money\n" + CLEAN,
        CLEAN.replace("price\n", "price\n,,$\n"),
        CLEAN.replace("price\n", "price\n,-,$\n"),
        CLEAN + "Total,,-0.50\n",
        CLEAN.replace("NA,", "name,zip,price\nNA,"),
    ],
)
def test_read_table_spreadsheet_variants_give_same_table(tmp_path, contents):
    table = write_and_read(tmp_path, contents)
    assert (table.names, table.columns) == (["name", "zip", "price"], COLUMNS)


@pytest.mark.parametrize(
    "contents", ["firm,sales\nShell,3\nBP,2\nTotal,4\n", "a,b\n,NA\nx,1\ny,2\n", "a,,c\nx,y,NA\nx,z,1\nx,y,2\n"]
)
def test_read_table_data_rows_are_not_skipped_as_total_units_or_header(tmp_path, contents):
    assert write_and_read(tmp_path, contents).lines == [2, 3, 4]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'a1.,,,;\n\n"$ ', "Total", "a,b\n"])), st.sampled_from([None, False]))
def test_read_table_arbitrary_text_gives_rectangular_table_or_input_error(tmp_path, pieces, header):
    with contextlib.suppress(InputError):
        table = write_and_read(tmp_path, "".join(pieces), header=header)
        assert [len(column) for column in table.columns] == [len(table.lines)] * len(set(table.names))


def test_read_table_reports_line_numbers_and_notes(tmp_path):
    table = write_and_read(tmp_path, "Sales\n\na;b\n1,5;2,5\n\n3,5;4,5\n")
    assert (table.separator, table.lines, table.columns[0]) == (";", [4, 6], ["1,5", "3,5"])
    assert "'Sales'" in table.notes[0]
    assert "1 empty row" in table.notes[1]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_read_table_compressed_file_is_read_and_validated(tmp_path, suffix, module):
    compressed = module.compress(CLEAN.encode())
    assert write_and_read(tmp_path, compressed, f"t.csv.{suffix}").columns == COLUMNS
    with pytest.raises(InputError, match="corrupt or truncated"):
        write_and_read(tmp_path, compressed[:-9], f"t.csv.{suffix}")


def test_read_table_parquet_is_read_as_text(tmp_path):
    polars = pytest.importorskip("polars")
    polars.DataFrame({"a": ["NA", None], "b": [-1.0, 2.5], "c": [7, None]}).write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert (table.names, table.columns) == (["a", "b", "c"], [["NA", ""], ["-1", "2.5"], ["7", ""]])
    with pytest.raises(InputError, match="not one table in Parquet"):
        write_and_read(tmp_path, CLEAN, "bad.parquet")


def test_read_table_parquet_parts_are_ordered_numerically(tmp_path):
    polars = pytest.importorskip("polars")
    for part in (10, 9):
        (tmp_path / f"shop=s{part}").mkdir()
        polars.DataFrame({"a": [part]}).write_parquet(tmp_path / f"shop=s{part}" / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_table(tmp_path).columns == [["9", "10"], ["s9", "s10"]]


def test_read_table_json_lines_keys_are_column_names(tmp_path):
    table = write_and_read(
        tmp_path, '{"name": "Zoë", "zip": "007", "price": 1.5}\n\n{"name": "NA", "price": -2}\n', "t.jsonl"
    )
    assert (table.names, table.columns) == (["name", "zip", "price"], COLUMNS)


def test_read_table_workbook_reads_largest_worksheet(tmp_path):
    with pytest.importorskip("xlsxwriter").Workbook(tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet().write(0, 0, "A cover")
        worksheet = workbook.add_worksheet("Sales")
        for index, row in enumerate([["Sales"], [], ["zip", "price", "day"], ["007", 1e-12], ["NA", -2]]):
            worksheet.write_row(index, 0, row)
        worksheet.write_datetime(3, 2, datetime.date(2024, 3, 1), workbook.add_format({"num_format": "dd/mm/yy"}))
    table = read_table(tmp_path / "t.xlsx")
    assert (table.columns, table.lines) == ([["007", "NA"], ["1e-12", "-2"], ["2024-03-01", ""]], [4, 5])
    assert "'Sales', the largest of 2" in table.notes[1]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_read_table_r_row_names_become_first_column(tmp_path, separator):
    table = write_and_read(tmp_path, '"shop" "x"\n"1" "d" 0.3\n"2" "c" 0.1\n'.replace(" ", separator), "t.txt")
    assert dict(zip(table.names, table.columns, strict=True)) == {
        "column 1": ["1", "2"],
        "shop": ["d", "c"],
        "x": ["0.3", "0.1"],
    }


def test_read_table_other_encoding_requires_option(tmp_path):
    with pytest.raises(InputError, match=r"not UTF-8.*encoding='cp1252'"):
        write_and_read(tmp_path, CLEAN.encode("cp1252"))
    assert write_and_read(tmp_path, CLEAN.encode("cp1252"), encoding="cp1252").columns == COLUMNS
    with pytest.raises(InputError, match="Unknown encoding"):
        write_and_read(tmp_path, CLEAN, encoding="klingon")


def test_read_table_without_header_allows_short_rows(tmp_path):
    table = write_and_read(tmp_path, "Ada\tmother\n?\tfather\tBob\n\tsibling\tEve\n", header=False)
    assert table.names == ["1", "2", "3"]
    assert table.columns == [["Ada", "?", ""], ["mother", "father", "sibling"], ["", "Bob", "Eve"]]


def test_read_table_single_column_is_not_split_at_spaces(tmp_path):
    assert write_and_read(tmp_path, "Ada Lovelace\nAlan Turing\n", header=False).columns == [
        ["Ada Lovelace", "Alan Turing"]
    ]


def test_read_table_unnamed_column_gets_default_name(tmp_path):
    assert write_and_read(tmp_path, ",a\n0,x\n1,y\n").names == ["column 1", "a"]


@pytest.mark.parametrize(
    ("contents", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("\n,,\n", "t.csv", "is empty"),
        ("a,b,a\n1,2,3\n", "t.csv", "two columns are named 'a'"),
        (CLEAN + "Bob,1", "t.csv", "line 4: 2 columns"),
        (CLEAN + "Smith, J,1,2", "t.csv", "line 4: 4 columns.*double quotes"),
        ("PK", "t.xlsx", "not a workbook"),
        ("a,b\n", "t.feather", r"is Arrow \(.feather\)"),
        ("a,b\n", "t.graphml.gz", "is GraphML"),
        ('[{"a": 1, "b": 2}]', "t.csv", "is JSON"),
        ('<?xml version="1.0"?>', "t.txt", "is XML"),
        (gzip.compress(b"a,b"), "t.csv", "is compressed"),
        ("[1, 2]\n", "t.jsonl", "not one table in JSON lines"),
    ],
)
def test_read_table_malformed_file_raises_with_cause(tmp_path, contents, name, message):
    with pytest.raises(InputError, match=message):
        write_and_read(tmp_path, contents, name)


def test_read_table_file_larger_than_memory_raises_from_size(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "get_physical_memory_bytes", lambda: 10**7)
    with pytest.raises(InputError, match="about 200,000 rows"):
        write_and_read(tmp_path, "a,b,c\n" * 200_000)


def test_clean_label_normalizes_whitespace_and_accents():
    assert clean_label("\ufeff \u00a0e\u0301\u00a0x\u200b\t") == "é x"


@pytest.mark.parametrize("marker", ["NA", "\\N", "–", "NaT"])
def test_read_table_missing_values_in_first_row_are_not_units(tmp_path, marker):
    (tmp_path / "t.csv").write_text(f"a,b\n{marker},{marker}\n1,2\n3,4\n", encoding="utf-8")
    assert read_table(tmp_path / "t.csv").columns == [[marker, "1", "3"], [marker, "2", "4"]]
