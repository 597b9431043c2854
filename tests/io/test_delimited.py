import contextlib
import csv
import io

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from npembed.core.errors import InputError
from npembed.io.delimited import blocks
from npembed.io.delimited.blocks import MAX_LINE_LENGTH, open_delimited_reader
from npembed.io.delimited.quoting import iter_rows
from npembed.io.delimited.splitting import is_unquoted, split_columns, split_columns_with_polars

SPECIAL_CHARACTERS = 'ab1 ,;|\t"\n#é'


def read_rows(text, separator=None, min_column_count=1):
    sheet = open_delimited_reader(io.StringIO(text), "f", ".txt", separator, min_column_count, False)
    return [
        (line, [field.strip() for field in fields])
        for block in sheet.blocks
        for line, fields in zip(block.lines, zip(*block.columns, strict=True), strict=True)
    ]


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_CHARACTERS", 12)
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 5)


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.text(SPECIAL_CHARACTERS, max_size=5), min_size=3, max_size=3), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_delimited_reader_round_trips_csv_across_block_boundaries(tiny_blocks, body, separator, quoting):
    assume(not any("\n" in field and field.count(separator) > 1 for row in body for field in row))  # stray quotes
    table, text = [["first", "second", "third"], *body], io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(table)
    assert [fields for _, fields in read_rows(text.getvalue(), separator)] == [
        [c.strip() for c in row] for row in table
    ]


@settings(max_examples=300)
@given(st.lists(st.lists(st.text('ab "', max_size=3), min_size=1, max_size=3), min_size=1), st.sampled_from(",\t "))
def test_split_columns_matches_csv_parser(table, separator):
    text = "".join(separator.join(row) + "\n" for row in table)
    column_count = len(table[0])
    if column_count > 1 and is_unquoted(text, separator) and (columns := split_columns(text, separator, column_count)):
        expected = [[field.strip() for field in fields] for _, _, fields, _ in iter_rows(text, separator)]
        assert [[field.strip() for field in row] for row in zip(*columns, strict=True)] == expected


@settings(max_examples=150)
@given(st.lists(st.lists(st.text("aé #\ufeff'", max_size=2), min_size=1, max_size=4), min_size=1, max_size=3))
def test_split_columns_with_polars_matches_split_columns(table):
    text = "".join(",".join(row) + "\n" for row in table)
    for column_count in (2, 3):
        if series := split_columns_with_polars(text, ",", column_count):
            assert [fields.to_list() for fields in series] == split_columns(text, ",", column_count)


def test_delimited_reader_stray_quotes_do_not_join_rows():
    text = 'n,note,y\n1,"big,2.5\n2,ok,3.5\n3,12",4.5\n'
    assert [fields[1] for _, fields in read_rows(text.replace(",", "\t"))] == ["note", '"big', "ok", '12"']
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read_rows(text)
    assert read_rows('n,note,y\n1,"a, b\nc, d",2\n')[1] == (2, ["1", "a, b\nc, d", "2"])


def test_split_columns_long_and_short_rows_return_none():
    assert split_columns("a,b,c\nd,e,f\n", ",", 3) == [["a", "d"], ["b", "e"], ["c", "f"]]
    assert split_columns("a,b,c,d\ne,f\n", ",", 3) is None


@settings(max_examples=500)
@given(st.text(SPECIAL_CHARACTERS, max_size=40), st.sampled_from([1, 3]))
def test_delimited_reader_arbitrary_text_gives_ordered_rows_or_input_error(text, min_column_count):
    with contextlib.suppress(InputError):
        lines = [line for line, _ in read_rows(text, min_column_count=min_column_count)]
        assert lines == sorted(set(lines))
        assert all(1 <= line <= text.count("\n") + 1 for line in lines)


def test_delimited_reader_line_numbers_count_skipped_lines(tiny_blocks):
    text = 'a,b,c\nd,e,f\n\n"g\nh",i,j\n# note\nk,l,m\nn,o,p\n'
    assert [line for line, _ in read_rows(text)] == [1, 2, 4, 7, 8]
    with pytest.raises(InputError, match="line 9: 2 columns where other lines have 3"):
        read_rows(text + "q,r\n")


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ('a\tsize\t12"', ["a", "size", '12"']),
        ('a\tsize\t"12"""', ["a", "size", '12"']),
        ('"Heroes"\tby\tBowie', ['"Heroes"', "by", "Bowie"]),
        ('"a"\t"b"\t1.5e3', ["a", "b", "1.5e3"]),
        ('"a, b"\tby\tc', ["a, b", "by", "c"]),
        ('"Ada"@en\tis\t"open', ['"Ada"@en', "is", '"open']),
        ('"Weird Al" Y,plays,"polka, pop"', ['"Weird Al" Y', "plays", "polka, pop"]),
        ('a , "b, c" , d', ["a", "b, c", "d"]),
        ('"New York"   in  USA ', ["New York", "in", "USA"]),
    ],
)
def test_delimited_reader_quotes_give_expected_fields(line, fields):
    assert read_rows(line, min_column_count=3) == [(1, fields)]


def test_delimited_reader_invalid_input_raises_with_cause():
    assert read_rows("a,b,c\nd,e," + "f" * (MAX_LINE_LENGTH - 4))[1][0] == 2
    for text, message in [
        ("a,b,c\nd,e," + "f" * (MAX_LINE_LENGTH - 3), "over 1,000,000 characters"),
        ('a,b,c\nd,e,"f\ng,h,i\n', "line 2: a quotation mark"),
        ("a,b,c\n\0\0", "binary data"),
    ]:
        with pytest.raises(InputError, match=message):
            read_rows(text)
    with pytest.raises(InputError, match="one character"):
        read_rows("a::b", "::")
