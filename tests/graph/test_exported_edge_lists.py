"""Edge lists with the timestamps, attributes, type suffixes and terminators that other tools add."""

import datetime

import numpy as np
import pytest

from npembed import InputError, read_graph
from npembed.io.delimited import blocks

PAIRS = [divmod(int(index), 40) for index in np.random.default_rng(0).permutation(1600)[:200]]
WORDS = [consonant + vowel for consonant in "bcdfghjk" for vowel in "aeiou"]
EDGES = [
    {
        "n": index + 1,
        "h": head,
        "t": tail,
        "head": WORDS[head],
        "tail": WORDS[tail],
        "r": ("binds", "treats", "causes")[index % 3],
        "w": (index + 1) / 8,
        "count": index % 5 + 1,
        "bit": int(index % 4 > 0),
        "polarity": "positive" if index % 4 else "negative",
        "date": datetime.datetime(2024, 2, index % 28 + 1, 9, 30),
        "unix": 1_600_000_000 + 977 * index,
    }
    for index, (head, tail) in enumerate(PAIRS)
]
PAIR = ("{h}", "linked_to", "{t}")
TRIPLE = ("{h}", "{r}", "{t}")
RATING = ("user:{h}", "linked_to", "item:{t}")


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "edges.txt").write_text(text)
        return read_graph(tmp_path / "edges.txt", **options)

    return write_and_read


def format_rows(row):
    return "".join(row.format(**edge) + "\n" for edge in EDGES)


def format_triples(triple):
    return [tuple(part.format(**edge) for part in triple) for edge in EDGES]


@pytest.mark.parametrize(
    ("header", "row", "triple", "weight"),
    [
        ("", "<{h}>\t<{r}>\t<{t}> .", ("<{h}>", "<{r}>", "<{t}>"), None),
        ("", "{h} {r} {t} .", TRIPLE, None),
        ("s,p,o\n", "{h},{r},{t};", TRIPLE, None),
        ("", "{h}\t{r}\t{t} Inc.", ("{h}", "{r}", "{t} Inc."), None),
        ("user_id:token\titem_id:token\ttimestamp:float\n", "{h}\t{t}\t{unix}", RATING, None),
        ("user_id:token\titem_id:token\trating:float\ttimestamp:float\n", "{h}\t{t}\t{w}\t{unix}", RATING, "w"),
        ("~id,~from,~to,~label,weight:Double\n", "x{n},{h},{t},{r},{w}", TRIPLE, "w"),
        ("", "{h} {t} {{}}", PAIR, None),
        ("", "{h},{t},{{'weight': {count}}}", PAIR, "count"),
        ("", "{h} {t} {{'weight': np.float64({w}), 'relation': '{r}'}}", TRIPLE, "w"),
        ("", "{h}\t{t}\t{{'weight': {w}}}", PAIR, "w"),
        ("source,target,properties\n", '{h},{t},"{{""weight"": {w}}}"', PAIR, "w"),
        ("_id,_labels,rating,_start,_end,_type\n" + "7,:Stop,4,,,\n" * 3, ",,,{h},{t},{r}", TRIPLE, None),
        ("user_id,item_id,timestamp,state_label,features\n", "{h},{t},{n}.0,{bit},{w},-{w},0.5", RATING, None),
        ("ts,source,target,weight\n", "{unix},{h},{t},{w}", PAIR, "w"),
        ("user_id,item_id,play_count\n", "{h},{t},{count}", RATING, "count"),
        ("source,target,weight,pvalue\n", "{h},{t},{count},{w}", PAIR, "count"),
        ("source,target,edge_id\n", "{h},{t},x{n}", PAIR, None),
        ("source,target,created\n", "{h},{t},{date:%d.%m.%Y}", PAIR, None),
        ("", "{h},{t},{date:%Y-%m-%d}", PAIR, None),
        ("", "{date:%m/%d/%Y %H:%M},{h},{t}", PAIR, None),
        ("", "{h}\t{date:%b %d, %Y}\t{t}", PAIR, None),
        ("", "{h} {t} {unix}", PAIR, None),
        ("", "{h}::{t}::{unix}", PAIR, None),
        ("", "{h},{r},{t},{date:%Y-%m-%d}", TRIPLE, None),
        ("", "{h},marker1{count},{t}", ("{h}", "marker1{count}", "{t}"), None),
        ("", "16000000{h:02},{r},n{t},{w}", ("16000000{h:02}", "{r}", "n{t}"), "w"),
        ("source,target\n", "{h}.0,{t}", PAIR, None),
        ("", "{h}.0,{t},{w}", PAIR, "w"),
        ("user_id,item_id\n", "{h},{t}.0", RATING, None),
        ("buyer_id,shop_id\n", "x{head},y{tail}", ("x{head}", "linked_to", "y{tail}"), None),
        ("von,nach\n", "X{head},Y{tail}", ("X{head}", "linked_to", "Y{tail}"), None),
        ("% bip unweighted\n", "{h} {t}", ("head:{h}", "linked_to", "tail:{t}"), None),
    ],
)
def test_read_graph_exported_layout_gives_expected_facts(read_text, header, row, triple, weight):
    graph = read_text(header + format_rows(row))
    assert graph.labelled(graph.train) == format_triples(triple)
    assert graph.weights_of("train").tolist() == [edge.get(weight, 1) for edge in EDGES]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("", "(0, {h}) (0, {t}) {w}", "inside brackets"),
        ("", "{r}({head},{tail}).", "inside brackets"),
        ("node,neighbors\n", '{n},"[{h}, {t}]"', "adjacency list"),
        ("Nodes,,Values,\nsource,target,weight,date\n", "{h},{t},{w},{date}", "line 2 looks like the header"),
        ("Kopf,Art,Ziel\n", "{head},{r},{tail}", "could be a header"),
        ("head,relation,tail,exists\n", "{h},{r},{t},{bit}", "head=1,relation=2,tail=3,truth=4"),
        ("drug,disease,outcome\n", "d{h},s{t},{polarity}", "head=1,tail=2,truth=3"),
        ("shopper,article,quantity\n", "c{h},p{t},{count}", "has 3 columns"),
        ("", "n{h},n{t},{count}%", "has 3 columns"),
        ("", "n{h},7{n}9,n{t}", "has 3 columns"),
    ],
)
def test_read_graph_ambiguous_layout_raises_with_cause(read_text, header, row, message):
    with pytest.raises(InputError, match=message):
        read_text(header + format_rows(row))


def test_read_graph_adjacency_formats_raise_with_format_name(read_text):
    lines = [" ".join(str(node) for node in [head, *(t for h, t in PAIRS if h == head)]) for head in range(40)]
    with pytest.raises(InputError, match="adjacency list"):
        read_text("\n".join(lines))
    with pytest.raises(InputError, match="adjacency matrix"):
        read_graph(np.eye(8))


def test_read_graph_isolated_first_edge_among_others_is_a_fact(read_text):
    graph = read_text("north,south\n" + format_rows("{head},{tail}") + "east,west\n")
    assert len(graph.train) == 202


def test_read_graph_dates_as_tails_stay_entities(read_text):
    graph = read_text(format_rows("p{n},born_on,{date:%Y-%m-%d}"))
    assert graph.labelled(graph.train) == format_triples(("p{n}", "born_on", "{date:%Y-%m-%d}"))


@pytest.mark.parametrize(("name", "value"), [("label", "{polarity}"), ("y", "{bit}")])
def test_read_graph_truth_column_separates_false_triples(read_text, name, value):
    graph = read_text(f"head,relation,tail,{name}\n" + format_rows("{h},{r},{t}," + value))
    assert graph.labelled(graph.test_false) == format_triples(TRIPLE)[::4]
    assert len(graph.train) == 150


@pytest.mark.parametrize("other_fields", ["negated\n{h},{t},maybe", "label\n{h},{t},1\n0,0,?", "a,b\n{h},{t},x,y\n0,0"])
def test_read_graph_selected_columns_ignore_other_fields(read_text, other_fields):
    names, row = other_fields.split("\n", 1)
    graph = read_text(f"source,target,{names}\n" + format_rows(row), columns="1,2")
    assert set(graph.labelled(graph.train)) >= set(format_triples(PAIR))


def test_read_graph_node_rows_beyond_first_block_are_skipped(read_text, monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_CHARACTERS", 100)
    graph = read_text("_id,_labels,_start,_end,_type\n" + format_rows("{n},:Stop,,,") + format_rows(",,{h},{t},{r}"))
    assert graph.labelled(graph.train) == format_triples(TRIPLE)
    assert "skipped 200 rows without an edge" in graph.notes[-1]


def test_read_graph_float_ids_in_test_split_match_train():
    graph = read_graph({"train": [("1", "r", "2")], "test": [("2.0", "r", "1.0")]})
    assert graph.entities == ["1", "2"]
    assert read_graph([("1.0", "before", "1.1"), ("1", "is", "1.0")]).entities == ["1.0", "1.1", "1"]


def test_read_graph_missing_weights_get_median(read_text):
    graph = read_text("a\tr\tb\t0.2\nb\tr\tc\tnan\nc\tr\td\t0.25\nd\tr\te\t\ne\tr\ta\t0.5\n")
    assert graph.weights["train"].tolist() == pytest.approx([0.2, 0.25, 0.25, 0.25, 0.5])


def test_read_graph_formatted_weights_and_total_row_are_read(read_text):
    graph = read_text("source;target;weight\na;b;1.040,5\nb;c;1,040.25\nc;d;1 040\nd;e;1.125\nTotal;;3121\n")
    assert graph.weights["train"].tolist() == [1040.5, 1040.25, 1040, 1.125]
    assert graph.entities == ["a", "b", "c", "d", "e"]


def test_read_graph_repeated_counts_are_summed(read_text):
    graph = read_text("source,target,count\na,b,2\nb,c,1\na,b,3\n")
    assert graph.weights["train"].tolist() == [5, 1]


@pytest.mark.parametrize(
    ("header", "row", "relation"),
    [
        ("Source,Target,Type,Id,Label,Weight\n", "{h},{t},Undirected,{n},,{w}", "Undirected"),
        ("Source,Target,Type,Label,Weight\n", "{h},{t},Undirected,knows,{w}", "knows"),
        ("source,target,interaction,directed,weight\n", "{h},{t},pp,false,{w}", "pp"),
        ("# Undirected graph\n", "{h}\t{t}\t{w}", "linked_to"),
        ("% sym weighted\n", "{h} {t} {w}", "linked_to"),
    ],
)
def test_read_graph_undirected_edges_are_mirrored(read_text, header, row, relation):
    graph = read_text(header + format_rows(row))
    expected = {(str(edge["t"]), relation, str(edge["h"])): edge["w"] for edge in EDGES}
    expected |= {(str(edge["h"]), relation, str(edge["t"])): edge["w"] for edge in EDGES}
    assert dict(zip(graph.labelled(graph.train), graph.weights["train"].tolist(), strict=True)) == expected


def test_read_graph_mixed_directions_mirror_only_undirected_edges(read_text):
    graph = read_text("Source,Target,Type,Label\na,b,Directed,r\nb,c,Undirected,s\n")
    assert graph.labelled(graph.train) == [("a", "r", "b"), ("b", "s", "c"), ("c", "s", "b")]


def test_read_graph_undirected_networkx_graph_is_mirrored():
    class NetworkxGraph:
        adjacency = None

        def is_directed(self):
            return False

        def edges(self, data):
            return [((0, 0), (0, 1), {"weight": 2})]

    graph = read_graph(NetworkxGraph())
    assert graph.labelled(graph.train) == [("(0, 0)", "linked_to", "(0, 1)"), ("(0, 1)", "linked_to", "(0, 0)")]
    assert graph.weights["train"].tolist() == [2, 2]


def test_read_graph_overlapping_user_and_item_ids_raise(read_text):
    ratings = np.random.default_rng(0).integers(1, [41, 71, 6], (600, 3))
    text = "".join(f"{user}\t{item}\t{rating}\t881250949\n" for user, item, rating in ratings)
    for columns in ("1,2", "1,3,2"):
        with pytest.raises(InputError, match=r"1 to 40 .* 1 to 70.*shared_ids=False.*shared_ids=True"):
            read_text(text, columns=columns)
    assert len(read_text(text, columns="1,2", shared_ids=False).entities) == 110
    assert len(read_text(text, columns="1,2", shared_ids=True).entities) == 70


@pytest.mark.parametrize(
    "pairs",
    [PAIRS, [(node // 2, node) for node in range(1, 200)], [(node, node * node % 199) for node in range(199)]],
    ids=["random", "tree", "sparse tails"],
)
def test_read_graph_integer_edge_list_shares_ids(read_text, pairs):
    graph = read_text("".join(f"{head} {tail}\n" for head, tail in pairs))
    assert len(graph.entities) == len(np.unique(pairs))
