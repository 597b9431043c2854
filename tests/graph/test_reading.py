import contextlib
import gzip
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed.core.errors import InputError
from npembed.graph.reading import vocabulary
from npembed.graph.reading.read import read_graph
from npembed.io.delimited import blocks
from npembed.io.sources import frames

FACTS = [("Zoë", "knows", "Bob B"), ("Bob B", "knows", "NA"), ("007", "has_inverse", "7"), ("null", "None", '12"')]


def format_rows(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def get_facts(graph, split="train"):
    return graph.labelled(getattr(graph, split))


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(contents, name="facts.txt", **options):
        (tmp_path / name).write_bytes(contents.encode())
        return read_graph(tmp_path / name, **options)

    return write_and_read


@pytest.fixture
def read_directory(tmp_path):
    def write_and_read(files):
        for name, contents in files.items():
            (tmp_path / name).write_bytes(gzip.compress(contents.encode()) if ".gz" in name else contents.encode())
        return read_graph(tmp_path)

    return write_and_read


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|"])
def test_read_graph_labels_stay_text_and_ids_follow_first_appearance(read_text, separator):
    graph = read_text(format_rows(FACTS, separator))
    assert get_facts(graph) == FACTS
    assert graph.entities == ["Zoë", "Bob B", "NA", "007", "7", "null", '12"']
    assert graph.notes == ()


@pytest.mark.parametrize(
    ("contents", "note"),
    [
        ("HEAD\tRelation\ttail\n" + format_rows(FACTS), "line 1 is a header"),
        ("#s\tp\to\n" + format_rows(FACTS), "is a header"),
        ("person\trelationship\tother\n" + format_rows(FACTS), "is a header"),
        ("Object,Subject,Predicate\n" + format_rows([(t, h, r) for h, r, t in FACTS], ","), "head 'Subject'"),
        ("from,to,type\n" + format_rows([(h, t, r) for h, r, t in FACTS], ","), "relation 'type'"),
        (",head,relation,tail,source\n" + format_rows([("1", *fact, "x") for fact in FACTS], ","), "ignored 2 columns"),
        ("My facts\n\nhead,relation,tail\n" + format_rows(FACTS, ","), "'My facts'"),
        ("My facts,,\n,,\n" + format_rows(FACTS, ","), "'My facts'"),
        (format_rows(FACTS).replace("\n", "\n\t\t\n"), "4 empty rows"),
        (format_rows(FACTS) + "# the end\n", "1 comment"),
        (format_rows(FACTS * 2), "4 repeated triples"),
        (format_rows(FACTS) + " Zoe\u0308\tknows\tBob B\n", "1 label"),
        ("".join("\ufeffh\tr\tt\n" + format_rows([fact]) for fact in FACTS), "3 repeated headers"),
    ],
)
def test_read_graph_skipped_or_merged_rows_are_reported(read_text, contents, note):
    graph = read_text(contents)
    assert get_facts(graph) == FACTS
    assert note in " ".join(graph.notes)


@pytest.mark.parametrize(
    "rows",
    [
        [("head", "part_of", "body"), ("tail", "part_of", "body")],
        [("head", "part_of", "tail"), ("arm", "part_of", "body")],
        [("e1", "r", "e2"), ("e3", "s", "e4")],
        [("s", "p", "o"), ("a", "p", "b")],
        [("h", "r", "t")],
        [("Ada", "type", "person"), ("Bob", "knows", "Eve")],
        [("start", "next", "end"), ("end", "next", "after")],
        [("#1", "is", "#2"), ("#2", "is", "#3")],
    ],
)
def test_read_graph_fact_with_role_names_is_not_header(read_text, rows):
    assert get_facts(read_text(format_rows(rows))) == get_facts(read_graph(rows)) == rows


@pytest.mark.parametrize(
    "rows",
    [
        [("source", "type", "target"), ("Ada", "type", "person")],
        [("person", "relation", "other"), ("Ada", "is", "person")],
        [("drug", "effect", "gene"), ("1", "0", "2"), ("2", "0", "3"), ("3", "1", "4")],
    ],
)
def test_read_graph_ambiguous_first_row_requires_header_option(read_text, rows):
    with pytest.raises(InputError, match=r"line 1.*header=True or header=False"):
        read_text(format_rows(rows))
    assert get_facts(read_text(format_rows(rows), header=True, shared_ids=True)) == rows[1:]
    assert get_facts(read_text(format_rows(rows), header=False)) == rows


def test_read_graph_unrecognized_header_raises_or_is_reported(read_text, read_directory):
    with pytest.raises(InputError, match="could be a header"):
        read_directory({name: "Kopf\tArt\tZiel\n" + format_rows(FACTS) for name in ("train.txt", "test.txt")})
    assert "pass header=True" in read_text("Kopf\tArt\tZiel\n" + format_rows(FACTS)).notes[0]


def test_read_graph_selects_columns_by_name_or_position(read_text):
    contents = "when,B,A,Kind\n" + format_rows([("2020", t, h, r) for h, r, t in FACTS], ",")
    assert get_facts(read_text(contents, columns="a, kind, b")) == FACTS
    assert get_facts(read_text(contents, columns=[3, 4, 2], header=True)) == FACTS
    for columns, message in [
        (None, "columns="),
        ("A,Knid,B", "Did you mean 'Kind'"),
        ("0,1,2", "from 1 to 4"),
        ("A", "must list the head"),
        ("head=A,tale=B", "Did you mean 'tail'"),
        ("A,A,B", "twice"),
    ]:
        with pytest.raises(InputError, match=message):
            read_text(contents, columns=columns)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "no triples"),
        ("head,relation,tail\n", "only a header"),
        ("Ada L,Bob B\nEve A,Tom C\n", "spaces or by ','"),
        ("Ada\nBob\n", "one column"),
        ("a,r\n" + format_rows(FACTS, ","), "line 1: 2 columns"),
        (format_rows(FACTS) + "a\tr\n", "line 5: 2 columns"),
        (format_rows(FACTS) + "a\t \tb\n", "line 5: the relation is missing"),
        ('a,r,"b\nc,r,12"\nd,r,e\n', "line 1: a quotation mark"),
        ("a,r,b,15\nb,r,c,14\n", "4 columns.*columns="),
        ("Facts, by me, today\nhead,relation,tail\na,r,b\n", "line 2.*looks like a header"),
        ("head,relation,tail,label\na,r,b,1\nb,r,c,maybe\n", "line 3.*'maybe'"),
    ],
)
def test_read_graph_malformed_file_raises_with_cause(read_text, contents, message):
    with pytest.raises(InputError, match=message):
        read_text(contents)


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*'ab1,,,\t\t\n\n"# \u200b', "-1", "head", "relation", "tail", "label", "a,r,b\n"])))
def test_read_graph_arbitrary_text_gives_valid_graph_or_input_error(read_text, pieces):
    with contextlib.suppress(InputError):
        graph = read_text("".join(pieces))
        assert all(label and label == label.strip() for label in (*graph.entities, *graph.relations))
        assert len(set(get_facts(graph))) == len(graph.train)


def test_read_graph_false_triples_are_stored_by_split(read_directory):
    graph = read_directory(
        {
            "train.txt": "x\ts\ty\t-1\na\tr\tb\t1\nb\tr\tc\t1\nb\tr\tc\t-1\n",
            "valid.txt": "b\tr\ta\t1\na\tr\ta\t-1\n",
            "test.csv": "head,relation,tail,Label\nb,r,b,0\n",
        }
    )
    assert (graph.entities, graph.relations, get_facts(graph)) == (["a", "b"], ["r"], [("a", "r", "b")])
    assert [get_facts(graph, name) for name in ("valid", "valid_false", "test", "test_false")] == [
        [("b", "r", "a")],
        [("a", "r", "a")],
        [],
        [("b", "r", "b")],
    ]


def test_read_graph_fourth_column_is_validated_after_first_block(read_text, monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_CHARACTERS", 30)
    ones = "".join(f"a{n},r,b,1\n" for n in range(9))
    for columns in (None, "1,2,3"):
        graph = read_text(ones + "x,r,y,-1\n", columns=columns)
        assert (len(graph.train), get_facts(graph, "test_false")) == (9, [("x", "r", "y")])
    assert len(read_text(ones + "x,r,y,2\n", columns="1,2,3").train) == 10
    with pytest.raises(InputError, match="line 10: column 4, empty in the previous rows"):
        read_text(ones.replace(",1", ",") + "x,r,y,-1\n")


def test_read_graph_train_ids_are_independent_of_other_splits():
    train_graph = read_graph(FACTS)
    graph = read_graph({"test": [("new", "other", "Zoë")], "train": FACTS})
    assert np.array_equal(graph.train, train_graph.train)
    assert graph.entities == [*train_graph.entities, "new"]
    assert read_graph(graph) is graph
    mixed = read_graph({"train": train_graph, "valid": graph.labelled(graph.test), "test": graph})
    assert get_facts(mixed, "valid") == get_facts(mixed, "test") == get_facts(graph, "test")


def test_read_graph_directory_finds_splits_and_reports_unused_files(read_directory):
    files = {
        "wn-Train.tsv.gz": format_rows(FACTS),
        "wn-dev.txt": format_rows(FACTS[:1]),
        "test_results.txt": "MRR .3",
        "README": "",
    }
    graph = read_directory(files)
    assert (get_facts(graph), get_facts(graph, "valid"), len(graph.test)) == (FACTS, FACTS[:1], 0)
    assert "did not read test_results.txt" in graph.notes[0]
    assert "Train also contains 1 valid triple" in graph.notes[1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "", "b.txt": ""}, "no train file.*a.txt, b.txt"),
        ({"train.txt": "", "train.csv": ""}, "more than one train file"),
        ({"train.csv": "subject,object,predicate\na,b,r\n", "test.csv": "b,a,r\n"}, "reorders the columns"),
    ],
)
def test_read_graph_ambiguous_directory_raises_input_error(read_directory, files, message):
    with pytest.raises(InputError, match=message):
        read_directory(files)


def test_read_graph_openke_directory_maps_ids_to_labels(read_directory, tmp_path):
    files = {"entity2id.txt": "2\nNew York\t1\nUSA\t0\n", "relation2id.txt": "1\nin\t0\n", "train2id.txt": "1\n1 0 0\n"}
    graph = read_directory({**files, "test2id.txt": "0 1 0\n"})
    assert get_facts(graph) == get_facts(read_graph(tmp_path / "train2id.txt")) == [("New York", "in", "USA")]
    assert get_facts(graph, "test") == [("USA", "in", "New York")]
    for contents, message in [
        ("2\n1 0 0\n", "count 2, but has 1 line"),
        ("1\n1 -1 0\n", "line 2"),
        ("0 2 0", "line 1"),
    ]:
        with pytest.raises(InputError, match=message):
            read_directory({"train2id.txt": contents})


def test_read_graph_libkge_directory_maps_ids_to_labels(read_directory):
    files = {"entity_ids.del": "0\tUSA\n1\tNew York\n", "relation_ids.del": "0\tin\n", "train_sample.del": ""}
    graph = read_directory({**files, "train.del": "1\t0\t0\n", "test.del": "0\t0\t1\n"})
    assert (get_facts(graph), get_facts(graph, "test")) == ([("New York", "in", "USA")], [("USA", "in", "New York")])


def test_read_graph_negatives_files_give_false_triples(read_directory):
    files = {"train.txt": FACTS[:2], "test.txt": FACTS[2:3], "test_negatives.txt": FACTS[3:]}
    graph = read_directory(
        {name: format_rows(rows) for name, rows in {**files, "valid_negatives.txt": FACTS[1:]}.items()}
    )
    assert (get_facts(graph, "test"), get_facts(graph, "test_false")) == (FACTS[2:3], FACTS[3:])
    assert (get_facts(graph, "valid"), get_facts(graph, "valid_false")) == ([], FACTS[1:])


def test_read_graph_parquet_parts_are_concatenated(tmp_path):
    polars = pytest.importorskip("polars")
    for index, split in enumerate(["train", "train", "train", "test"]):
        (tmp_path / split).mkdir(exist_ok=True)
        frame = polars.DataFrame([FACTS[index]], ["s", "p", "o"], orient="row")
        frame.write_parquet(tmp_path / split / f"part-{index}.parquet")
    assert get_facts(read_graph(tmp_path / "train")) == get_facts(read_graph(tmp_path)) == FACTS[:3]
    assert get_facts(read_graph(tmp_path), "test") == FACTS[3:]


@pytest.mark.parametrize(
    "invalid_line", ["", "a\tr\n", "a\tr\tb\tc\td\n", "a\t\tb\t1\n", "a\tr\tb\t-3\n", "a\tr\tb\t1\t\nb\tr\tc\n"]
)
def test_read_graph_bulk_mode_gives_same_graph_or_error(read_text, monkeypatch, invalid_line):
    lines = [f"e{n % 97}\tr{n % 5}\té{n * n % 389}\t{n % 3}\n" for n in range(1200)]
    header = "head\trelation\ttail\tweight\n"
    for position, irregular_line in enumerate(
        [header, "e1 \tr1\t'@x\t\n", "\t\t\t\n", "\n", '"q\tq"\tr\tb\t1\n', invalid_line], 1
    ):
        lines.insert(150 * position, irregular_line)

    def read_graph_or_error():
        try:
            graph = read_text(header + "".join(lines))
        except InputError as error:
            return str(error)
        return graph.entities, graph.relations, graph.train.tolist(), graph.weights["train"].tolist(), graph.notes

    expected = read_graph_or_error()
    assert isinstance(expected, str) == bool(invalid_line)
    for name, size in {
        "BULK_ROW_COUNT": 5,
        "_FIRST_BLOCK_CHARACTERS": 200,
        "_BLOCK_CHARACTERS": 99,
        "_BULK_CHARACTERS": 500,
    }.items():
        monkeypatch.setattr(blocks, name, size)
    monkeypatch.setattr(vocabulary._HashIndex, "_SLOTS_PER_LABEL", 1)  # so that labels often collide
    with mock.patch.object(vocabulary, "_HashIndex", wraps=vocabulary._HashIndex) as hash_index:
        assert read_graph_or_error() == expected
    assert hash_index.called


def test_read_graph_large_polars_frame_matches_rows(monkeypatch):
    rows = [(n % 97, f"r{n % 5}", n * n % 389) for n in range(600)]
    monkeypatch.setattr(frames, "BULK_ROW_COUNT", 50)
    monkeypatch.setattr(frames, "_BLOCK_SIZE", 60)
    graph = read_graph(pytest.importorskip("polars").DataFrame(rows, ["head", "relation", "tail"], orient="row"))
    assert (graph.entities, get_facts(graph)) == (read_graph(rows).entities, get_facts(read_graph(rows)))


def test_read_graph_arrays_and_lists_are_read_and_validated():
    assert get_facts(read_graph(np.array(FACTS))) == get_facts(read_graph(iter(FACTS))) == FACTS
    assert get_facts(read_graph(np.array([[7.0, 0, 2]]))) == get_facts(read_graph([(7, 0, 2)])) == [("7", "0", "2")]
    assert get_facts(read_graph([("ice", "celsius", -5)])) == [("ice", "celsius", "-5")]
    for source, message in [
        (np.array([[0, 0, 1], [0, 0, -1]]), "row 1.*negative id"),
        ([("a", "r", "b"), ("a", "r")], "row 1: 2 cells"),
        ([("a", "r", None)], "tail is missing"),
        (("abc", "def", "ghi"), "expected"),
        ({"trian": FACTS}, "Did you mean 'train'"),
        ([], "no triples"),
        (None, "Cannot read triples"),
    ]:
        with pytest.raises(InputError, match=message):
            read_graph(source)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_read_graph_dataframe_is_read_and_validated(tmp_path, library):
    library = pytest.importorskip(library)
    heads, relations, tails = map(list, zip(*FACTS, strict=True))
    frame = library.DataFrame({"Tail": tails, "head": heads, "relation": relations})
    assert get_facts(read_graph(frame)) == FACTS
    assert (
        get_facts(read_graph(library.DataFrame({"0": tails, "1": heads, "2": relations}), columns=[1, 2, 0])) == FACTS
    )
    with pytest.raises(InputError, match="row 1: the tail is missing"):
        read_graph(library.DataFrame({"a": ["x", "y"], "b": ["r", "r"], "c": ["z", None]}))
    (tmp_path / "bare.csv").write_text(format_rows(FACTS[:2], ","), encoding="utf-8")
    with pytest.raises(InputError, match="looks like its first fact"):
        read_graph(library.read_csv(tmp_path / "bare.csv"))


def test_read_graph_parquet_split_gives_facts(tmp_path):
    polars = pytest.importorskip("polars")
    polars.DataFrame(FACTS, ["s", "p", "o"], orient="row").write_parquet(tmp_path / "train.parquet")
    assert get_facts(read_graph(tmp_path)) == FACTS
