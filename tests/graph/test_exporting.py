import csv
import errno
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npembed
from npembed import Embedding, InputError, export
from npembed.io.vectors import writers
from npembed.io.vectors.word2vec import read_word2vec
from npembed.models import MODELS, make_model

LABELS = [
    "NA",
    "null",
    "007",
    "7",
    '12"',
    "a,b",
    "New York",
    "New_York",
    "tab\there",
    "two\nlines",
    "Zoë",
    "東京",
    "-1",
]
FORMULAS = ["=1+1", "@SUM(A1)", "+cmd", "-x", "a\r=2+2"]


def make_embedding(name="transh", labels=LABELS, dtype="float32", reciprocal=True, names=None):
    """Return an embedding with values of all magnitudes, so that a lost digit is detected."""
    generator = np.random.default_rng(0)
    model = make_model(name, **{"lfm": {"atoms": 3}}.get(name, {}))
    shapes = {"entity": (len(labels), 4)}
    for key, weight in model.weights(4).items():
        shapes[key] = weight.shape if weight.shared else (2, *weight.shape)
        if reciprocal and not weight.shared:
            shapes[f"{key}_reciprocal"] = shapes[key]
    params = {
        key: (generator.normal(size=shape) * 10.0 ** generator.integers(-40, 30, shape)).astype(dtype)
        for key, shape in shapes.items()
    }
    return Embedding(model, params, labels, ["likes", "part of"], names=names)


def read_frame(path):
    if path.suffix == ".parquet":
        return pd.DataFrame(pl.read_parquet(path).to_dict(as_series=False))
    separator = "\t" if ".tsv" in path.name else ","
    return pd.read_csv(path, sep=separator, dtype=str, keep_default_na=False)


def get_values(frame, dtype="float32"):
    return frame.drop(columns=["label", "name"], errors="ignore").to_numpy().astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("file", ["a.tsv", "a.csv", "A.CSV", "a.tsv.gz", "a.parquet"])
def test_export_table_round_trips_labels_and_values(file, dtype, tmp_path):
    embedding = make_embedding(dtype=dtype)
    assert export(embedding, tmp_path / file) == [(str(tmp_path / file), ["entity"], None)]
    frame = read_frame(tmp_path / file)
    assert list(frame["label"]) == LABELS
    assert np.array_equal(get_values(frame, dtype), embedding.params["entity"])


@pytest.mark.parametrize("name", MODELS)
def test_export_directory_and_npz_contain_all_arrays(name, tmp_path):
    embedding = make_embedding(name)
    export(embedding, f"{tmp_path}/out/", format="csv")
    export(embedding, tmp_path / "all.npz")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {f"{key}.csv" for key in embedding.params}
    with np.load(tmp_path / "all.npz") as saved:
        assert (list(saved["entities"]), list(saved["relations"])) == (LABELS, embedding.relations)
        for key, array in embedding.params.items():
            assert np.array_equal(get_values(read_frame(tmp_path / "out" / f"{key}.csv")).reshape(array.shape), array)
            np.testing.assert_array_equal(saved[key], array, strict=True)


@pytest.mark.parametrize(("what", "suffix"), [("relations", ""), ("reciprocals", "_reciprocal")])
def test_export_transh_relations_include_normals(what, suffix, tmp_path):
    embedding = make_embedding()
    export(embedding, tmp_path / "r.tsv", what=what)
    frame = read_frame(tmp_path / "r.tsv")
    assert list(frame["label"]) == embedding.relations
    for key in ("translation" + suffix, "normal" + suffix):
        assert np.array_equal(get_values(frame[[f"{key}_{i}" for i in range(4)]]), embedding.params[key])


def test_export_matrix_columns_are_named_by_row_and_column(tmp_path):
    embedding = make_embedding("rescal")
    export(embedding, tmp_path / "r.parquet", what="relations")
    assert np.array_equal(read_frame(tmp_path / "r.parquet")["relation_1_3"], embedding.params["relation"][:, 1, 3])


@pytest.mark.parametrize(("file", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_export_formula_labels_are_escaped(file, separator, tmp_path):
    embedding = make_embedding(labels=FORMULAS, names={"-x": "=A1"})
    assert export(embedding, tmp_path / file)[0].respelled == 5
    with open(tmp_path / file, newline="", encoding="utf-8-sig") as text:
        rows = list(csv.reader(text, delimiter=separator))[1:]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "'+cmd", "'-x", "'a\\x0d=2+2"]
    assert rows[3][1] == "'=A1"
    assert np.array_equal(np.array([row[2:] for row in rows], np.float32), embedding.params["entity"])
    export(embedding, tmp_path / "a.parquet")
    assert list(read_frame(tmp_path / "a.parquet")["label"]) == FORMULAS


def test_export_word2vec_keeps_all_rows(tmp_path):
    embedding = make_embedding()
    assert export(embedding, tmp_path / "a.txt.gz")[0].respelled == 3
    words = [
        {"New York": "New_York#2", "tab\there": "tab_here", "two\nlines": "two_lines"}.get(label, label)
        for label in LABELS
    ]
    assert gzip.decompress((tmp_path / "a.txt.gz").read_bytes()).startswith(b"13 4\nNA ")
    vectors = read_word2vec(tmp_path / "a.txt.gz", set(words))
    assert np.array_equal(np.array([vectors[word] for word in words], np.float32), embedding.params["entity"])


def test_word2vec_export_follows_text_format(tmp_path):
    """Check the format: a line of two counts, then a word and its coordinates per line, separated by single spaces."""
    embedding = make_embedding(labels=[*LABELS, "", "no\xa0break"])
    export(embedding, tmp_path / "a.vec")
    header, *lines, end = (tmp_path / "a.vec").read_bytes().decode("utf-8").split("\n")
    rows = [line.split(" ") for line in lines]
    vectors = {word: np.array(coordinates, np.float32) for word, *coordinates in rows}
    assert end == ""
    assert header == "{} {}".format(*embedding.params["entity"].shape)
    assert np.array_equal(list(vectors.values()), embedding.params["entity"])
    assert np.array_equal(vectors["New_York"], embedding.vector("New_York"))


@settings(max_examples=200)
@given(st.lists(st.text("a _#2", max_size=4), max_size=30))
def test_make_unique_words_keeps_valid_labels_and_resolves_collisions(labels):
    words = writers.make_unique_words(labels)
    assert len(set(words)) == len(labels)
    assert all(word.split() == [word] for word in words)
    assert all(words[labels.index(label)] == label for label in labels if label.split() == [label])


def test_export_names_accompany_or_replace_labels(tmp_path):
    embedding = make_embedding(labels=["Q1", "Q2", "Q3"], names={"Q1": "Le Mans", "Q2": "Le Mans"})
    for file in ("a.csv", "a.npz"):
        export(embedding, tmp_path / file)
    export(embedding, tmp_path / "a.txt", by_name=True)
    assert list(read_frame(tmp_path / "a.csv")["name"]) == ["Le Mans", "Le Mans", ""]
    with np.load(tmp_path / "a.npz") as saved:
        assert list(saved["entity_names"]) == ["Le Mans", "Le Mans", ""]
    lines = (tmp_path / "a.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["Le_Mans", "Le_Mans#2", "Q3"]


@pytest.mark.parametrize("names", [None, {"007": "Bond"}])
def test_export_projector_writes_one_line_per_row(names, tmp_path):
    embedding = make_embedding(names=names)
    export(embedding, tmp_path / "board", format="projector")
    vectors = np.loadtxt(tmp_path / "board" / "entity.vectors.tsv", np.float32, delimiter="\t")
    assert np.array_equal(vectors, embedding.params["entity"])
    lines = (tmp_path / "board" / "entity.metadata.tsv").read_text(encoding="utf-8").splitlines()
    if names:
        assert (lines.pop(0), lines[2]) == ("name\tlabel", "Bond\t007")
    assert [line.split("\t")[bool(names)] for line in lines] == [" ".join(label.split()) for label in LABELS]
    assert 'tensor_path: "normal.vectors.tsv"' in (tmp_path / "board" / "projector_config.pbtxt").read_text()


def test_export_full_disk_leaves_directory_unchanged(tmp_path, monkeypatch):
    export(make_embedding(labels=["old"]), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    format_rows = writers.VectorTable.format_rows

    def fail_at_normals(self, separator):
        yield from format_rows(self, separator)
        if "normal" in self.arrays:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writers.VectorTable, "format_rows", fail_at_normals)
    for directory in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(OSError, match="No space"):
            export(make_embedding(), directory)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a.xlsx", {}, "Cannot infer the format"),
        ("a.npy", {}, "cannot store labels"),
        ("a.npz.gz", {}, "Only the text formats"),
        ("a.tsv", {"format": "word2vek"}, "Did you mean 'word2vec'"),
        ("a.tsv", {"what": "normals"}, "Did you mean 'normal'"),
        ("a.tsv", {"what": "all"}, "stores one table"),
        ("a.tsv", {"what": "reciprocals"}, "has no reciprocals"),
        ("a.txt", {"by_name": True}, "no readable names"),
        ("missing/a.tsv", {}, "does not exist"),
        ("missing/directory/", {}, "does not exist"),
    ],
)
def test_export_invalid_options_raise_input_error(path, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(make_embedding(reciprocal=False), f"{tmp_path}/{path}", **options)
    assert not list(tmp_path.iterdir())


def test_export_unrepresentable_input_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="NUL"):
        export(make_embedding(labels=["a", "a\0"]), tmp_path / "a.npz")
    with pytest.raises(InputError, match="would pad"):
        export(make_embedding(labels=["x" * 10**6, *map(str, range(300))]), tmp_path / "a.npz")
    (embedding := make_embedding()).params["entity"][0, 0] = np.nan
    with pytest.raises(InputError, match="NaN"):
        export(embedding, tmp_path / "a.tsv")
    with pytest.raises(InputError, match="must be a graph model"):
        npembed.export("a.npembed", tmp_path / "a.tsv")


def test_read_word2vec_splits_only_at_spaces_and_tabs(tmp_path):
    (tmp_path / "v.txt").write_text("New\u00a0York 1 2\nNew\t3\t4\n", encoding="utf-8")
    vectors = read_word2vec(tmp_path / "v.txt", {"New", "New_York"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"New_York": [1, 2], "New": [3, 4]}
