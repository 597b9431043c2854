import numpy as np
import pytest

from npembed import InputError
from npembed.io.tables import TextTable
from npembed.preprocessing.options import SchemaOptions
from npembed.preprocessing.parsing.dates import parse_date
from npembed.preprocessing.parsing.numbers import parse_number
from npembed.preprocessing.schema_inference import infer_schema


def infer_from_text(separator=";", options=None, **columns):
    row_count = len(next(iter(columns.values())))
    table = TextTable(list(columns), list(columns.values()), list(range(2, row_count + 2)), separator, ())
    return infer_schema(table, SchemaOptions(**options or {}))[:2]


def convert_to_seconds(text):
    return float(np.datetime64(text, "s").astype(np.int64))


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("1.5", 1.5, None),
        ("-1,5e-3", None, -0.0015),
        ("1.234", 1.234, 1234),
        ("0.234", 0.234, None),
        ("1,234.5", 1234.5, None),
        ("12,34,567", 1234567, None),
        ("1\u202f234,5 €", None, 1234.5),
        ("($1'200)", -1200, -1200),
        ("−12%", -0.12, -0.12),
        ("１２．５", 12.5, None),
        ("1_000", None, None),
        ("1-2", None, None),
        ("--1", None, None),
    ],
)
def test_parse_number_depends_on_decimal_mark(text, point, comma):
    assert (parse_number(text, "."), parse_number(text, ",")) == (point, comma)


@pytest.mark.parametrize(
    "text",
    ["2024-03-04", "2024/3/4", "04.03.2024", "4 Mar 2024", "04-Mar-24", "20240304",
     "Monday, March 4th, 2024",
     "2024-03-04T01:30+01:30", "Mar 4, 2024 12:00 AM", "2024-03-04 00:00:00.000Z"],
)  # fmt: skip
def test_parse_date_unambiguous_format_ignores_order(text):
    assert parse_date(text, "dmy") == parse_date(text, "mdy") == convert_to_seconds("2024-03-04")


@pytest.mark.parametrize("text", ["2024-02-30", "1.2.3", "13/13/2024", "2024-03-04 25:00", "Bob 4 2024"])
def test_parse_date_invalid_text_returns_none(text):
    assert parse_date(text, "dmy") is parse_date(text, "mdy") is None


def test_format_parser_resolves_ambiguity_from_other_values():
    numbers = infer_from_text(a=["1.234", "NA"], b=["2,5", ""], c=["01/02/24", "01/02/24"], d=["1/2/24", "1/13/24"])[
        1
    ].numbers
    np.testing.assert_array_equal([numbers["a"], numbers["b"]], [[1234, np.nan], [2.5, np.nan]])
    assert numbers["c"][0] == numbers["d"][0] == convert_to_seconds("2024-01-02")


@pytest.mark.parametrize(
    ("separator", "text", "options", "expected"),
    [
        (";", "1.234", {"decimal": ","}, 1234),
        ("\t", "1,234", {"decimal": ","}, 1.234),
        (",", "1,234", {"decimal": "."}, 1234),
        (",", "01/02/2024", {"date_order": "dmy"}, convert_to_seconds("2024-02-01")),
        (",", "01/02/03", {"date_order": "ymd"}, convert_to_seconds("2001-02-03")),
    ],
)
def test_format_parser_ambiguous_value_raises_without_option(separator, text, options, expected):
    with pytest.raises(InputError, match=f"Column 'a', line 3: '{text}' is ambiguous. Set d"):
        infer_from_text(separator, a=["", text])
    assert infer_from_text(separator, options, a=["", text])[1].numbers["a"][1] == expected


def test_format_parser_comma_separated_file_defaults_to_decimal_point():
    assert infer_from_text(",", a=["1.234"])[1].numbers["a"] == 1.234


def test_schema_parse_ambiguous_value_uses_training_format():
    schema, _ = infer_from_text(a=["1,5", "2"], d=["31/01/2024", ""])
    later = schema.parse(TextTable(["d", "a"], [["01/02/2024"], ["1,234"]], [2], ";", ()))
    assert (later.numbers["a"], later.numbers["d"]) == (1.234, convert_to_seconds("2024-02-01"))
    between_commas = schema.parse(TextTable(["d", "a"], [[""], ["1.234"]], [2], ",", ()))
    assert between_commas.numbers["a"] == 1.234


def test_infer_schema_codes_and_labels_are_categories():
    schema, _ = infer_from_text(a=["007", "12"] * 2, b=["0", "a"] * 2, country=["NA", "None"] * 2, c=["7", "NA"] * 2)
    assert list(schema.kinds.values()) == ["category", "category", "category", "number"]
    assert schema.categories[2].levels == ["NA", "None"]


@pytest.mark.parametrize("invalid_text", ["12 kg", "1,5"])
def test_infer_schema_invalid_number_raises_with_line(invalid_text):
    with pytest.raises(InputError, match=f"line 22: '{invalid_text}' is not a number"):
        infer_from_text(a=[f"{n}.5" for n in range(20)] + [invalid_text])
