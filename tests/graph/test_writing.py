from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed.core.errors import InputError
from npembed.graph.graph import Graph
from npembed.graph.reading.read import read_graph
from npembed.graph.reading.sources import TRIPLE_ARRAYS
from npembed.graph.reading.writing import write_graph

LABELS = st.one_of(
    st.sampled_from(
        [
            "head",
            "relation",
            "tail",
            "source",
            "type",
            "target",
            "=1+1",
            "NA",
            "-1",
            "sep=,",
            "a\nb",
            "'@a",
        ]
    ),
    st.text('a1 ,;"#\t', min_size=1, max_size=4).map(str.strip).filter(bool),
)
# read_graph rejects a Python row of integers with a negative id.
TRIPLES = st.tuples(LABELS, LABELS, LABELS).filter(
    lambda triple: "-1" not in triple or not all(label.removeprefix("-").isdecimal() for label in triple)
)
SPLIT_ROWS = st.lists(TRIPLES, min_size=1, max_size=4)


@settings(max_examples=120)
@given(SPLIT_ROWS, SPLIT_ROWS, st.lists(st.sampled_from([1, -1]), min_size=4, max_size=4))
def test_write_graph_arbitrary_labels_round_trip(tmp_path, train, test, signs):
    labeled_facts = [(*fact, sign) for fact, sign in zip(test, signs, strict=False)]
    graph = read_graph({"train": train, "test": labeled_facts}, header=False)
    write_graph(graph, tmp_path, overwrite=True)
    copy = read_graph(tmp_path)
    assert all(copy.labelled(getattr(copy, name)) == graph.labelled(getattr(graph, name)) for name in TRIPLE_ARRAYS)


def test_write_graph_formula_labels_are_escaped_and_read_back(tmp_path):
    graph = replace(read_graph([("=1+1", "@r", "a\x1bb"), ("-5", "@r", "'=x")]), names={"-5": "+A1"})
    write_graph(graph, tmp_path)
    assert (tmp_path / "train.tsv").read_text() == "'=1+1\t'@r\t'a\\x1bb\n-5\t'@r\t''=x\n"
    assert (tmp_path / "names.tsv").read_text() == "label\tname\n-5\t'+A1\n"
    copy = read_graph(tmp_path)
    assert (copy.labelled(copy.train), copy.names) == (graph.labelled(graph.train), graph.names)


def test_write_graph_weights_and_names_round_trip(tmp_path):
    rows = {"train": [("a", "r", "b", 0.1), ("b", "r", "c", 1e-9)], "test": [("c", "r", "a", 3.5)]}
    graph = replace(read_graph(rows), test_false=np.array([[0, 0, 0]]), names={"a": '"A"\tone', "r": "knows"})
    write_graph(graph, tmp_path)
    for copy in (read_graph(tmp_path), read_graph({"train": graph, "test": graph})):
        assert all(np.array_equal(copy.weights[split], graph.weights[split]) for split in rows)
        assert (copy.names, copy.test_false.tolist()) == (graph.names, [[0, 0, 0]])


def test_write_graph_lossy_labels_raise_and_keep_existing_files(tmp_path):
    write_graph(read_graph([("a", "r", "b")]), tmp_path)
    with pytest.raises(InputError, match="'a '"):
        write_graph(Graph(["a ", "c"], ["r"], np.array([[0, 0, 1]])), tmp_path, overwrite=True)
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"train.tsv": "a\tr\tb\n", "valid.tsv": "", "test.tsv": ""}
