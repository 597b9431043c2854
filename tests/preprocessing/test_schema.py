"""Schema inference without a target, and the validation of arrays and dataframes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from npembed import InputError
from npembed.io.sources.frames import read_frame_columns
from npembed.nn.encoder import Encoder
from npembed.nn.layers import PiecewiseLinear
from npembed.preprocessing.options import SchemaOptions
from npembed.preprocessing.schema_inference import infer_schema


def test_infer_schema_without_target_gives_encoder_inputs():
    table = pd.DataFrame({"city": ["Oslo", "Rome"] * 15, "price": np.arange(30) / 4, "tags": ["a|b", "b", None] * 10})
    schema, parsed, group_ids = infer_schema(table)
    assert schema.kinds == {"city": "category", "price": "number", "tags": "tags"}
    assert group_ids.tolist() == list(range(30))

    inputs, _ = schema.encode_table(parsed)
    encoder = Encoder(PiecewiseLinear(), width=4)
    params = encoder.init(inputs, len(schema.level_feature_indices), schema.bins, np.random.default_rng(0))
    vectors = encoder.apply(params, inputs, schema.bins)
    assert vectors.shape == (30, encoder.count_fields(inputs), 4) == (30, 3, 4)
    new_inputs, _ = schema.encode_table(schema.parse(table[5:7]))
    np.testing.assert_allclose(encoder.apply(params, new_inputs, schema.bins), vectors[5:7])


def test_infer_schema_tree_edges_without_target_raises():
    with pytest.raises(InputError, match="requires a target"):
        infer_schema([[1.5], [2.5]], SchemaOptions(edges="tree"))


@pytest.mark.parametrize(
    ("table", "message"),
    [([1, 2], "got 1D"), (np.ones((2, 2, 2)), "got 3D"), (np.ones((0, 2)), "0 sample"), (np.ones((2, 0)), "0 feature")],
)
def test_infer_schema_invalid_array_shape_raises(table, message):
    with pytest.raises(InputError, match=message):
        infer_schema(table)


def test_read_frame_columns_duplicate_names_raise_unless_allowed():
    frame = pd.DataFrame([[1, 2]], columns=["a", "a"])
    with pytest.raises(InputError, match="'a'"):
        read_frame_columns(frame)
    columns = read_frame_columns(frame, allow_duplicates=True)
    assert [(name, series.to_list()) for name, series in columns] == [("a", [1]), ("a", [2])]


def test_read_frame_columns_arrow_table_allows_duplicate_names():
    pyarrow = pytest.importorskip("pyarrow")
    columns = read_frame_columns(pyarrow.table([[1], [2]], names=["a", "a"]), allow_duplicates=True)
    assert [(name, series.to_list()) for name, series in columns] == [("a", [1]), ("a", [2])]


def test_infer_schema_loads_no_sklearn_or_scipy():
    code = (
        "import sys; from npembed.preprocessing.schema_inference import infer_schema; "
        "infer_schema([['a', 1.5], ['a', 2.5]]); print({'sklearn', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
