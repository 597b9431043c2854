import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import npembed
from npembed.loading import describe_model_file
from npembed.preprocessing.hashing import hash_numbers
from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor, EntityEncoder


@pytest.mark.parametrize(
    ("estimator_class", "options", "method"),
    [
        (EmbeddingRegressor, {"networks": 2, "crosses": 1, "kinds": {1: "category"}}, "predict"),
        (EmbeddingClassifier, {"head": "ensemble", "numeric": "periodic"}, "predict"),
        (EntityEncoder, {"task": "regression", "bins": np.int64(3)}, "transform"),
    ],
)
def test_save_and_load_preserve_estimator(shop_table, small_model_options, tmp_path, estimator_class, options, method):
    X = pd.DataFrame(shop_table[0]).assign(
        price=np.argsort(np.argsort(shop_table[1])) // 4, tags=["a|b", "b", "c|a", None] * 100
    )
    model = estimator_class(**small_model_options | options).fit(X, shop_table[1] > 0)
    model.save(tmp_path / "m.npembed")
    loaded = npembed.load(tmp_path / "m.npembed")
    assert (
        type(loaded) is estimator_class
        and loaded.get_params() == model.get_params()
        and loaded.history_ == model.history_
    )
    assert loaded.quality_ == model.quality_ and loaded.columns_ == model.columns_
    assert len(loaded.model_.schema.crosses) == options.get("crosses", 0)
    np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X), strict=True)
    assert describe_model_file(tmp_path / "m.npembed")["columns"]["day"] == "date"


@pytest.mark.parametrize("edges", ["quantile", "tree"])
def test_saved_file_omits_single_row_values(small_model_options, tmp_path, edges):
    rng = np.random.default_rng(0)
    salaries = 30_000.0 + 14 * rng.permutation(201)
    emails = [f"person{n}@example.org" for n in range(201)]
    X = pd.DataFrame({"email": emails, "salary": salaries, "team": ["sales", "legal"] * 100 + ["board"]})
    description = (
        EntityEncoder(**small_model_options | {"epochs": 1, "bins": 1024}, edges=edges)
        .fit(X, salaries)
        .save(tmp_path / "m")
    )
    assert b"example.org" not in (tmp_path / "m").read_bytes() and b"board" not in (tmp_path / "m").read_bytes()
    (_, stored_edges, median, _), *_ = npembed.load(tmp_path / "m").model_.schema.numbers
    assert len(stored_edges) > 10 and not {*stored_edges, median} & set(salaries)
    assert "2 levels that rows share and a hash of each training row" in description


def test_target_encoding_omits_hash_of_single_row_number(small_model_options):
    rng = np.random.default_rng(0)
    x = np.append(np.repeat(np.arange(60) + 0.5, 8), 1234.56)
    model = EmbeddingRegressor(**small_model_options).fit(x[:, None], np.append(np.repeat(rng.normal(size=60), 8), 0))
    (encoding,) = model.model_.target_encodings
    assert set(encoding.keys) == set(hash_numbers(x[:-1]).ravel())


def test_format_1_saved_again_keeps_training_vectors(tmp_path):
    """The file has crosses. The expected values are from the release that wrote it."""
    n = np.arange(600)
    X = np.stack([n * n % 251, n % 3], axis=1)
    npembed.load(Path(__file__).with_name("format-1-crosses.npembed")).save(tmp_path / "m")
    model = npembed.load(tmp_path / "m")
    np.testing.assert_allclose(
        model.predict(X[:3]), [0.2972869873046875, 1.9776510000228882, 1.2635010480880737], atol=1e-5
    )
    np.testing.assert_allclose(
        model.model_.embed(model.model_.parse(X))[:3, 0], [-0.147908, -1.027326, 0.811809], atol=1e-5
    )


def test_format_2_reproduces_recorded_predictions():
    model = npembed.load(Path(__file__).with_name("format-2.npembed"))
    rows = [["s3", "a|c", "2024-01-06"], ["s40", "b", "2026-01-08"], ["s1", None, None]]
    np.testing.assert_allclose(model.predict_interval(rows)[:, 0], [-0.558994, -0.829784, -0.116287], atol=1e-5)
    np.testing.assert_allclose(
        model.model_.embed(model.model_.parse(rows))[:, 0], [0.032996, 0.641087, -1.231912], atol=1e-5
    )


def test_format_3_reproduces_recorded_predictions():
    """The file has a unit, a vector column, a trend, error factors, a backtest and index hashes."""
    model = npembed.load(Path(__file__).with_name("format-3.npembed"))
    rows = [["s0", "0 kg", [0, 1.5], "2024-01-01"], ["s1", "500 g", [1, 1.5], "2024-07-01"], ["s9", None, None, None]]
    X = pd.DataFrame(rows, [119, 500, 501], ["shop", "mass", "point", "day"])
    expected = [[-0.92355, 1.20836], [7.20321, 7.66567], [0.66073, 4.46684]]
    np.testing.assert_allclose(model.predict_interval(X), expected, atol=1e-4)
    features = model.model_.embed(model.model_.parse(X))
    np.testing.assert_allclose(features[:, 0], [-1.21696, 0.08506, -2.56645], atol=1e-4)


def test_format_1_fitted_with_jax_loads_without_jax():
    code = (
        "import sys, npembed; sys.modules['jax'] = None; model = npembed.load(sys.argv[1]);"
        "rows = [['Rome', 2.0, '2024-01-06'], ['Oslo', None, '2024-01-08']];"
        "print(*model.predict(rows), *model.model_.embed(model.model_.parse(rows))[:, 0])"
    )
    path = Path(__file__).with_name("format-1.npembed")
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert list(map(float, result.stdout.split())) == pytest.approx([6.78226, -2.77695, -0.61428, 1.65823], abs=1e-4), (
        result.stderr
    )


def test_info_without_sklearn_names_extra_to_install():
    code = "import sys; sys.modules['sklearn'] = None; from npembed.cli import main; sys.exit(main(sys.argv[1:]))"
    path = Path(__file__).with_name("format-1.npembed")
    result = subprocess.run([sys.executable, "-c", code, "info", path], capture_output=True, text=True)
    assert result.returncode == 2 and 'pip install ".[tabular]"' in result.stderr
