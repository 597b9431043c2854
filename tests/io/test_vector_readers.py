import numpy as np
import pytest

from npembed import InputError
from npembed.io.vectors.readers import read_vectors
from npembed.io.vectors.writers import TABLE_WRITERS, VectorTable, write_npz

VECTORS = {"Route 66": [0.5, -1.25], "Route": [2.5, 0.0], "=1+1": [-0.5, 3.5], "7": [1.5, 0.25]}


def read_lists(path):
    return {label: vector.tolist() for label, vector in read_vectors(path, list(VECTORS)).items()}


@pytest.mark.parametrize("suffix", ["csv", "tsv", "word2vec", "parquet", "npz"])
def test_read_vectors_exported_file_round_trips(tmp_path, suffix):
    arrays = {"entity": np.array(list(VECTORS.values()))}
    path = tmp_path / f"vectors.{suffix}"
    if suffix == "npz":
        write_npz(path, arrays, {"entities": list(VECTORS)})
    else:
        TABLE_WRITERS[suffix](path, VectorTable(list(VECTORS), arrays, ["a", "", "7", "d"]))
    assert read_lists(path) == VECTORS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{label}\t{x}\t{y}"),
        ("", "{label} {x} {y} "),
        ("4 2\n", "{label}\t{x} {y}"),
        (",0,1\n", "{label},{x},{y}"),
        (",node,x,y,id\n", "{index},{label},{x},{y},1{index}"),
        ("x;y;node\n", "{x};{y};{label}"),
        ("node,embedding\n", '{label},"[{x}, {y}]"'),
    ],
)
def test_read_vectors_other_layouts_match_every_label(tmp_path, header, row):
    lines = [row.format(index=index, label=label, x=x, y=y) for index, (label, (x, y)) in enumerate(VECTORS.items())]
    (tmp_path / "vectors.txt").write_text(header + "\n".join(lines))
    assert read_lists(tmp_path / "vectors.txt") == VECTORS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5\t1.5\n2.5\t3.5\n", "no column of labels"),
        ("7,1.5,(0.5)\nb,2.5,(1.5)\n", "line 1"),
        ("a,0.5,1.5\nb,0.5,1.5\nc,0.5,1.5\n7,0.5,\n", "line 4"),
    ],
)
def test_read_vectors_malformed_table_raises(tmp_path, text, message):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_lists(tmp_path / "vectors.txt")
