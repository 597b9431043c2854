"""The inferred kind of each column, in a file and in a dataframe."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from npembed import InputError
from npembed.io.tables import read_table
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor, EntityEncoder, UnfamiliarDataWarning

rng = np.random.default_rng(0)
ROW_COUNT = 120
AMOUNTS = rng.uniform(2e4, 9e4, ROW_COUNT).round(2)
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 600, ROW_COUNT), "D")
WORDS = ["red", "blue", "old", "new", "chair", "table", "lamp", "with", "broken", "leg"]


def sample_word_lists(separator, min_count):
    return [separator.join(rng.choice(WORDS, rng.integers(min_count, 6), replace=False)) for _ in range(ROW_COUNT)]


COLUMNS = {
    "": (np.arange(ROW_COUNT), "ignore"),
    "n": (np.arange(1, ROW_COUNT + 1), "ignore"),
    "index": (rng.permutation(500)[:ROW_COUNT], "ignore"),
    "email": ([f"p{n}@example.org" for n in range(ROW_COUNT)], "ignore"),
    "year": (np.arange(1900, 1900 + ROW_COUNT), "number"),
    "gappy": (["?", *map(str, AMOUNTS[1:])], "number"),
    "whole": (["?", *map(str, rng.integers(0, 99, ROW_COUNT - 1))], "number"),
    "salary": ([f"${amount:,.2f}" for amount in AMOUNTS], "number"),
    "userId": (rng.integers(1, 9, ROW_COUNT), "category"),
    "movie_id": (rng.integers(1, 9, ROW_COUNT) * 1.0, "category"),
    "paid": (rng.integers(1, 9, ROW_COUNT), "number"),
    "account": (1234567890123456780 + np.arange(ROW_COUNT) % 5, "category"),
    "spaced": ([" a", "a ", "b", ""] * (ROW_COUNT // 4), "category"),
    "empty": ([None] * ROW_COUNT, "category"),
    "compact": (DAYS.strftime("%Y%m%d"), "date"),
    "month": (DAYS.strftime("%Y-%m"), "date"),
    "season": ([f"{2000 + n % 14}-{1 + n % 14:02}" for n in range(ROW_COUNT)], "category"),
    "genres": (sample_word_lists("|", 1), "tags"),
    "skills": (sample_word_lists(", ", 1), "tags"),
    "listed": ([text.split() for text in sample_word_lists(" ", 1)], "tags"),
    "place": (["Portland, OR", "Portland, ME", "Salem, OR"] * (ROW_COUNT // 3), "category"),
    "title": (sample_word_lists(" ", 3), "text"),
}


def test_fit_file_and_dataframes_give_equal_models(small_model_options, tmp_path):
    path = tmp_path / "table.csv"
    pd.DataFrame({name: values for name, (values, _) in COLUMNS.items()}).to_csv(path, index=False)
    tables = [read_table(path), pd.read_csv(path), pl.read_csv(path)]
    models = [EmbeddingRegressor(**small_model_options | {"epochs": 1}).fit(table, AMOUNTS) for table in tables]
    for model, table in zip(models, tables, strict=True):
        assert [column.kind for column in model.columns_] == [kind for _, kind in COLUMNS.values()]
        assert len(model.vectors("account").levels) == 5 and model.vectors("spaced").levels == ["a", "b", None]
        assert model.vectors("listed").levels == model.vectors("title").levels == sorted(WORDS)
        np.testing.assert_allclose(model.predict(table), models[0].predict(tables[0]), rtol=1e-6)


def test_regressor_text_target_is_parsed_as_numbers(small_model_options):
    X, model = AMOUNTS[:, None], EmbeddingRegressor(**small_model_options | {"epochs": 1})
    np.testing.assert_array_equal(model.fit(X, COLUMNS["salary"][0]).predict(X), model.fit(X, AMOUNTS).predict(X))


def test_row_index_column_correlated_with_target_is_ignored(small_model_options):
    X = pd.DataFrame({"Unnamed: 0": np.arange(400), "x": rng.random(400)})
    model = EmbeddingClassifier(**small_model_options).fit(X, np.arange(400) < 200)
    assert model.quality_[0].model < 0.7 and model.columns_[0].note == "counts the rows"
    assert (
        EmbeddingClassifier(**small_model_options, kinds="number").fit(X, np.arange(400) < 200).quality_[0].model > 0.9
    )


def test_integer_column_with_uncorrelated_neighbors_is_category(small_model_options):
    generator = np.random.default_rng(0)
    X = generator.integers(0, 100, (1000, 2))
    y = generator.normal(size=100)[X[:, 0]] + np.sin(X[:, 1] / 10)
    columns = EmbeddingRegressor(**small_model_options | {"epochs": 1}).fit(X, y).columns_
    assert [column.kind for column in columns] == ["category", "number"]


def test_predict_text_in_empty_training_column_warns(small_model_options):
    model = EmbeddingRegressor(**small_model_options).fit(pd.read_csv(io.StringIO("x,note\n1,\n2,\n")), [1, 2])
    with pytest.warns(UnfamiliarDataWarning, match="such as 'late'"):
        assert np.isfinite(model.predict(pd.DataFrame({"x": [1], "note": ["late"]}))).all()


def test_date_format_parses_custom_dates(small_model_options):
    X = pd.DataFrame({"day": DAYS.strftime("%Yd%j")})
    options = small_model_options | {"epochs": 1, "validation": 0}
    with pytest.raises(InputError, match=r"is not a date.*date_format"):
        EntityEncoder(**options, kinds="date").fit(X, AMOUNTS)
    seconds = EntityEncoder(**options, date_format="%Yd%j").fit_transform(X, AMOUNTS)[:, 0]
    assert (pd.to_datetime(seconds, unit="s") == DAYS).all()


@pytest.mark.parametrize(
    "format_parts", ["|".join, list, tuple, np.array, lambda parts: "A " + " ".join(parts).upper() + "!"]
)
def test_regressor_learns_from_parts_of_multivalued_column(small_model_options, format_parts):
    generator = np.random.default_rng(0)
    is_present = generator.random((500, len(WORDS))) < 0.4
    X = pd.DataFrame({"c": [format_parts(np.array(WORDS)[row].tolist()) for row in is_present]})
    y = is_present[:, 0] * 1.0 - is_present[:, 1]
    assert EmbeddingRegressor(**small_model_options).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.7


def test_encoder_tags_give_mean_of_vectors(small_model_options):
    X = pd.DataFrame({"c": COLUMNS["genres"][0]})
    encoder = EntityEncoder(**small_model_options, new_rows=True).fit(X, X.c.str.contains("red"))
    red, blue, both = encoder.transform(pd.DataFrame({"c": ["red", "blue", "blue| red"]}))
    assert np.abs(red - blue).max() > 0.01
    np.testing.assert_allclose(both, (red + blue) / 2, atol=1e-6)
