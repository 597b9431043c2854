"""Columns in other formats are read as the numbers or dates that they encode."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from npembed import InputError
from npembed.preprocessing.parsing.quantities import infer_unit, parse_quantity
from npembed.preprocessing.schema_inference import infer_schema
from npembed.tabular import EmbeddingRegressor, EntityEncoder
from npembed.tabular.settings import make_schema_options, resolve_settings

rng = np.random.default_rng(0)
ROW_COUNT = 40
SECONDS = 1_700_000_040 + 60 * rng.choice(500_000, ROW_COUNT, replace=False)
TIMES = pd.to_datetime(SECONDS, unit="s")
VECTORS = rng.normal(size=(ROW_COUNT, 3)).round(4)


def infer_with_options(table, **options):
    table = pd.DataFrame(table) if isinstance(table, dict) else table
    return infer_schema(table, make_schema_options(resolve_settings(options)))[:2]


@pytest.mark.parametrize(
    ("name", "values", "options", "expected"),
    [
        ("x", SECONDS, {}, SECONDS),
        ("x", SECONDS * 1000, {}, SECONDS),
        ("created_at", SECONDS * 10**9, {}, SECONDS),
        ("timestamp", SECONDS - 8e8 + 0.5, {}, SECONDS - 8e8 + 0.5),
        ("x", SECONDS - 10**9, {"kinds": "date"}, SECONDS - 10**9),
        ("x", SECONDS % 10**7, {"date_format": "%s"}, SECONDS % 10**7),
        ("order date", SECONDS // 86400 + 25569, {}, SECONDS // 86400 * 86400),
        ("x", TIMES.strftime("%Y%m%d%H%M").astype(int), {}, SECONDS),
        ("x", ["2020Q1", "Q3 2020", "2020-W02", "Feb 2020"], {}, [1577836800, 1593561600, 1578268800, 1580515200]),
        ("x", ["02/01", "29/02"], {"date_format": "%d/%m"}, [-2208902400, -2203977600]),
    ],
)
def test_date_formats_give_seconds(name, values, options, expected):
    schema, parsed = infer_with_options({name: values}, **options)
    assert schema.kinds[name] == "date"
    np.testing.assert_allclose(parsed.numbers[name], expected, rtol=1e-14)


@pytest.mark.parametrize(("date_format", "message"), [("%Q", "strptime format"), ("%m.%d", "matches no column")])
def test_unusable_date_format_raises(date_format, message):
    with pytest.raises(InputError, match=message):
        infer_with_options({"x": ["31/01", "28/02"]}, date_format=date_format)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["19.7 kg", "2kg", "500 g", "1 lbs", "3"], [19.7, 2, 0.5, 0.45359237, 3]),
        (["-3.5°C", "20 °C"], [-3.5, 20]),
        (["1,200 sq ft", "80 sq ft"], [1200, 80]),
        (["35 m2", "40m2"], [35, 40]),
        (["$1.2M", "$500K", "800"], [1.2e6, 5e5, 800]),
        (["5'11\"", '72"'], [71, 72]),
        (["1h 30m", "45m", "2h", "5m"], [90, 45, 120, 5]),
        (["20:29", "8:29 PM", "12:00 a.m.", "1 days 00:00:01.5"], [73740, 73740, 0, 86401.5]),
        (["59:10", "1:02:03"], [3550, 3723]),
    ],
)
def test_parse_quantity_converts_to_column_unit(texts, expected):
    assert [parse_quantity(text, ".", infer_unit(texts)) for text in texts] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"{n}.5 kg" for n in range(20)], "number"),
        ([datetime.time(n, 30) for n in range(20)], "number"),
        ([f"{n}{'ACDF'[n % 4]}" for n in range(20)], "category"),
        ([f"Room {n}" for n in range(20)], "category"),
        (["36 months", "60 months"], "category"),
        ([[n, n + 1] for n in range(20)], "tags"),
        (list(range(10**8, 4 * 10**9, 10**8)), "number"),
    ],
)
def test_infer_kind_distinguishes_similar_formats(values, kind):
    assert infer_with_options({"x": values * 2})[0].kinds["x"] == kind


def test_schema_parse_converts_to_training_unit_or_raises():
    schema, _ = infer_with_options({"mass": [f"{2 * n} kg" for n in range(20)], "x": np.arange(20) / 2})
    assert schema.parse(pd.DataFrame({"mass": ["500 g"], "x": [1]})).numbers["mass"] == [0.5]
    with pytest.raises(InputError, match="'5 km' is not a number in a unit that converts to 'kg'"):
        schema.parse(pd.DataFrame({"mass": ["5 km"], "x": [1]}))
    with pytest.raises(InputError, match="'1 kg' is not a number"):
        schema.parse(pd.DataFrame({"mass": [1], "x": ["1 kg"]}))


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        list,
        tuple,
        lambda x: json.dumps(x.tolist()),
        lambda x: " ".join(map(str, x)),
        lambda x: dict(zip("abc", x, strict=True)),
    ],
)
def test_encoder_passes_vector_column_through(small_model_options, convert):
    X = pd.DataFrame({"v": list(map(convert, VECTORS))})
    encoder = EntityEncoder(**small_model_options | {"epochs": 1})
    np.testing.assert_allclose(encoder.fit_transform(X, VECTORS[:, 0]), VECTORS)
    assert encoder.get_feature_names_out().tolist() == ["v_0", "v_1", "v_2"]
    with pytest.raises(InputError, match="row 0: expected a vector of 3 finite numbers"):
        encoder.transform(pd.DataFrame({"v": [[0.5, 1.5]]}))


def test_regressor_learns_from_vector_column_with_missing_values(small_model_options):
    vectors = np.random.default_rng(0).normal(size=(400, 3))
    X = pl.DataFrame({"v": [None, *vectors[1:].tolist()]})
    assert EmbeddingRegressor(**small_model_options).fit(X, vectors @ [1, 2, 0]).quality_[2].model > 0.85


def test_uncommon_dataframe_columns_are_read(small_model_options):
    period = pl.Extension("pandas.period", pl.Int64, '{"freq": "M"}')
    integers = pl.Series([5, 3], dtype=pl.Int128)
    _, parsed = infer_with_options(pl.DataFrame({"wide": integers, "month": pl.Series([600, 601]).ext.to(period)}))
    assert {name: x.tolist() for name, x in parsed.numbers.items()} == {
        "wide": [5, 3],
        "month": [1577836800, 1580515200],
    }
    model = EmbeddingRegressor(**small_model_options).fit(pd.DataFrame({"collect": [1.5, 2.5]}), integers, integers)
    assert model.columns_[0][:2] == ("collect", "number")


def test_long_text_keeps_its_last_words():
    preamble = " ".join(f"word{n}" for n in range(100))
    schema, parsed = infer_with_options(
        {"note": [f"{preamble} {ending}" for ending in ("approved", "rejected") * 2]}, kinds="text"
    )
    first, second = schema.encode_table(parsed)[0]["bag0"][:2]
    assert (first != second).sum() == 1
