import pytest

from npembed import InputError, read_graph
from npembed.graph.facts import FactModel
from npembed.graph.reading.auxiliary_files import read_names, read_nodes, read_queries, read_triple_rows, read_types
from npembed.graph.reading.options import ReadOptions

LABELS = {"1", "2", "3", "4"}
NAMES = {"1": "Ada", "2": "Bob", "3": "Oslo", "4": "Rome"}
TYPES = {"1": {"person"}, "2": {"person"}, "3": {"city"}, "4": {"city"}}
MODEL = FactModel(["Ada", "Bob", "24"], ["knows", "linked_to"])


@pytest.fixture
def write_file(tmp_path):
    def write(contents):
        (tmp_path / "file.csv").write_text(contents)
        return tmp_path / "file.csv"

    return write


def format_nodes(header, row):
    return header + "".join(row.format(id=key, name=NAMES[key], kind=min(TYPES[key])) + "\n" for key in NAMES)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,name,kind\n", "{id},{name},{kind}"),
        ("Nodes,,\n\nType,Label,Id\n", "{kind},{name},{id}"),
        ("node,note,node_name,node_type\n", "{id},x,{name},{kind}"),
        ("", "{id}\t{kind}\t{name}"),
    ],
)
def test_read_nodes_node_table_gives_names_and_types(write_file, header, row):
    path = write_file(format_nodes(header, row))
    assert read_nodes(path, LABELS) == (read_names(path, LABELS), read_types(path, LABELS)) == (NAMES, TYPES)


def test_read_nodes_partial_table_gives_available_columns(write_file):
    assert read_nodes(write_file(format_nodes("", "{id},{name}")), LABELS) == (NAMES, {})
    assert read_nodes(write_file(format_nodes("", "{id},{kind}")), LABELS) == ({}, TYPES)
    assert read_nodes(write_file(format_nodes("id,kind,size\n", "{id},{kind},9")), LABELS) == ({}, TYPES)
    with pytest.raises(InputError, match="no column of names"):
        read_names(write_file(format_nodes("id,kind,size\n", "{id},{kind},9")), LABELS)
    with pytest.raises(InputError, match="none of the graph's labels"):
        read_nodes(write_file("a,b\n"), LABELS)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_read_nodes_dataframe_matches_prefixed_labels(library):
    frame = pytest.importorskip(library).DataFrame({"movieId": [1, 2], "title": ["Up", None], "kind": ["a", "b"]})
    labels = {"user:1", "movie:1", "movie:2"}
    assert read_nodes(frame, labels) == ({"movie:1": "Up"}, {"movie:1": {"a"}, "movie:2": {"b"}})


def test_read_nodes_hetionet_gives_names_and_types(data_directory):
    directory = data_directory / "kg" / "hetionet-sample"
    graph = read_graph(directory / "edges.sif.gz")
    names, types = read_nodes(directory / "nodes.tsv.gz", set(graph.entities))
    assert len(names) == len(graph.entities)
    assert all(kinds == {label.partition("::")[0]} for label, kinds in types.items())


@pytest.mark.parametrize(
    "contents",
    [
        "Ada,knows,?\n,knows,Bob\n",
        "A report,,\n,,\nhead,relation,tail\nAda,knows,?\n?,knows,Bob\n",
        "id,tail,relation,head,note\n1,?,knows,Ada,\n2,Bob,knows,,x\n",
        "Ada,knows,?,first\n?,knows,Bob,second\n",
    ],
)
def test_read_queries_layout_gives_expected_queries(write_file, contents):
    assert read_queries(write_file(contents), MODEL) == [("Ada", "knows", None), (None, "knows", "Bob")]


def test_read_queries_two_columns_use_default_relation(write_file):
    assert read_queries(write_file("userId,movieId\n24,?\n"), MODEL) == [("24", "linked_to", None)]


def test_read_triple_rows_keeps_order_repeats_and_other_columns(write_file):
    rows = read_triple_rows(write_file("note,tail,relation,head,label\nx,b,r,a,1\n\ny,a,r,b,-1\n,b,r,a,1\n"))
    assert rows.triples == [("a", "r", "b"), ("b", "r", "a"), ("a", "r", "b")]
    assert (rows.names, rows.lines) == (["note", "tail", "relation", "head", "label"], [2, 4, 5])
    assert (rows.columns[0], rows.columns[4]) == (["x", "y", ""], ["1", "-1", "1"])
    rows = read_triple_rows(write_file("a,b,r,x\n"), ReadOptions(columns="1,3,2"))
    assert (rows.triples, rows.names) == ([("a", "r", "b")], ["head", "tail", "relation", "column 4"])
    with pytest.raises(InputError, match="line 2: the tail is missing"):
        read_triple_rows(write_file("a,r,b\na,r,\n"))


def test_read_nodes_reports_unused_columns_and_nodes(write_file):
    notes = []
    path = write_file(format_nodes("id,name,kind,age\n", "{id},{name},{kind},30") + "5,Eve,person,31\n")
    assert read_nodes(path, LABELS, report=notes.append) == (NAMES, TYPES)
    assert "ignored 1 column" in notes[0] and "'age'" in notes[0]
    assert "ignored 1 node with no edge, such as '5'" in notes[1]


def test_read_nodes_typed_header_gives_names_and_token_types(write_file):
    path = write_file(
        "item_id:token\tmovie_title:token_seq\tyear:token\tclass:token_seq\n1\tUp Hill\t1995\tComedy Drama\n"
    )
    assert read_nodes(path, {"user:1", "item:1"}) == ({"item:1": "Up Hill"}, {"item:1": {"Comedy", "Drama"}})


@pytest.mark.parametrize(
    "text",
    [
        "org_id remap_id\nAda 1\nNew York, NY 2\n",
        "1 Ada\n2 New York, NY\n",
        ',id,name\n0,1.0,Ada\n1,2.0,"New York, NY"\n',
    ],
)
def test_read_names_spaces_or_float_ids_match_labels(write_file, text):
    assert read_names(write_file(text), {"0", "1", "2"}) == {"1": "Ada", "2": "New York, NY"}


def test_read_queries_space_separated_rows_are_split(write_file):
    assert read_queries(write_file("Ada knows ?\n? knows Bob\n"), MODEL) == [
        ("Ada", "knows", None),
        (None, "knows", "Bob"),
    ]


def test_read_triple_rows_binary_column_is_passed_through(write_file):
    rows = read_triple_rows(write_file("head,relation,tail,checked\na,r,b,yes\nb,r,c,no\n"))
    assert rows.columns[3] == ["yes", "no"]
