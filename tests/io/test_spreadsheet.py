import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed.io.delimited.writing import write_csv
from npembed.io.tables import read_table


def write_field(field):
    stream = io.StringIO()
    write_csv(stream, [str(field), "b"], [[field, 1]])
    header, row = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert header[0] == row[0]
    return row[0]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", '=HYPERLINK("a","b")'])
def test_write_csv_formulas_are_escaped(text):
    assert write_field(text) == "'" + text


@pytest.mark.parametrize("field", [-1, -1.5e-9, np.float32(-0.5), "-1.5", "-1,5", "+3", "a=b", "a\nb"])
def test_write_csv_numbers_and_plain_text_are_unchanged(field):
    assert write_field(field) == str(field)


@pytest.mark.parametrize(
    ("text", "field"), [("a\x1b[2Jb", "'a\\x1b[2Jb"), ("a\r=1", "'a\\x0d=1"), ("\t=1", "'\\x09=1"), ("\0", "'\\x00")]
)
def test_write_csv_control_characters_are_escaped(text, field):
    assert write_field(text) == field


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"''=@-$5a\\\x1b\0,", "\\x1b", "x5c"]), min_size=1), st.sampled_from(",\t"))
def test_write_csv_arbitrary_field_round_trips(tmp_path, pieces, separator):
    field = "".join(pieces)
    write_csv(tmp_path / "t.csv", ["a", "b"], [[field, "x"]], separator)
    assert read_table(tmp_path / "t.csv").columns == [[field], ["x"]]


def test_read_table_literal_apostrophe_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n'tis,'-5\n")
    assert read_table(tmp_path / "t.csv").columns == [["'tis"], ["'-5"]]


def test_write_csv_failure_keeps_previous_file(tmp_path):
    def iter_failing_rows():
        yield [1]
        raise OSError("disk full")

    path = tmp_path / "out.csv.gz"
    write_csv(path, ["é"], [[2]])
    with pytest.raises(OSError, match="disk full"):
        write_csv(path, ["a"], iter_failing_rows())
    assert gzip.decompress(path.read_bytes()).decode() == "é\n2\n"
