"""Edge lists in the formats of other tools. Each has the same 200 edges between 40 nodes."""

import numpy as np
import pytest

from npembed import InputError, read_graph

PAIRS = [divmod(int(index), 40) for index in np.random.default_rng(0).permutation(1600)[:200]]
EDGES = [
    {"n": n + 1, "h": h, "t": t, "r": ("binds", "treats", "causes")[n % 3], "w": (n + 1) / 8, "count": n % 30 + 2}
    for n, (h, t) in enumerate(PAIRS)
]


@pytest.fixture
def read_edges(tmp_path):
    def write_and_read(header, row, name="edges.txt", **options):
        (tmp_path / name).write_text(header + "".join(row.format(**edge) + "\n" for edge in EDGES))
        return read_graph(tmp_path / name, **options)

    return write_and_read


def format_triples(head, relation, tail):
    return [(head.format(**edge), relation.format(**edge), tail.format(**edge)) for edge in EDGES]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "n{h}\tn{t}\t{r}"),
        ("", "{r} n{h} n{t}"),
        ('"V1","V2","V3"\n', "n{h},{r},n{t}"),
        ('"","V1","V2","V3"\n', "{n},n{h},n{t},{r}"),
        ("0,1,2\n", "n{h},{r},n{t}"),
        (",0,1,2\n", "{n},n{h},{r},n{t}"),
        ("column_1,column_2,column_3\n", "n{h},{r},n{t}"),
        ("Kopf,Art,Ziel\n", "n{h},{r},n{t}"),
        (":START_ID(Person),:END_ID(Person),:TYPE\n", "n{h},n{t},{r}"),
        ('"head" "relation" "tail"\n', '"{n}" "n{h}" "{r}" "n{t}"'),
        ("id,subject,predicate,object,relation\n", "{n},n{h},{r},n{t},RO:{count}"),
        ("id,subject,predicate,object,relation\n", "{n},n{h},{r},n{t},"),
        ("head,relation,tail,predicate\n", "n{h},,n{t},{r}"),
        ("head,relation,tail,score\n", "n{h},{r},n{t},-{w}"),
        ("source,target,kind,year\n", "n{h},n{t},{r},19{count}"),
    ],
)
def test_read_graph_relation_column_gives_expected_triples(read_edges, header, row):
    graph = read_edges(header, row)
    assert graph.labelled(graph.train) == format_triples("n{h}", "{r}", "n{t}")
    assert not graph.weights


@pytest.mark.parametrize(
    ("header", "row", "weight"),
    [
        ("", "{h} {t}", None),
        ("% a comment\n", "{h} {t} 1", None),
        ("# A graph\n# Nodes: 40\tEdges: 200\n# FromNodeId\tToNodeId\n", "{h}\t{t}", None),
        ("FROMNODEID,TONODEID,Remarks\n", "{h},{t},checked", None),
        ("author_id,coauthor_id,\n", "{h},{t},", None),
        ("from,to\n", "{h},{t}", None),
        ("node_1,node_2\n", "{h},{t}", None),
        ("follower_id,followee_id\n", "{h},{t}", None),
        ("user_id,friend_id,timestamp\n", "{h},{t},96498{n}", None),
        ("", "{h} {t} {w}", "w"),
        ("source,target,weight\n", "{h},{t},{count}", "count"),
        ("Source;Target;Value\n", "{h};{t};{count}", "count"),
        ("u,v,w\n", "{h},{t},{w}", "w"),
        ("gene1 gene2 combined_score\n", "{h} {t} {count}", "count"),
    ],
)
def test_read_graph_no_relation_column_gives_one_relation(read_edges, header, row, weight):
    graph = read_edges(header, row)
    assert graph.labelled(graph.train) == format_triples("{h}", "linked_to", "{t}")
    assert graph.weights_of("train").tolist() == [edge.get(weight, 1) for edge in EDGES]


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("", "n{h}\t{r}\tn{t}\t{w}", None),
        ("", "n{h}\tn{t}\t{r}\t{w}", None),
        ("Weight,head,relation,tail\n", "{w},n{h},{r},n{t}", None),
        ("a,b,c,d\n", "{w},n{h},{r},n{t}", "b,c,d,a"),
        ("", "{w},n{h},{r},n{t},x", {"head": 2, "relation": 3, "tail": 4, "weight": 1}),
    ],
)
def test_read_graph_weight_column_gives_weights(read_edges, header, row, columns):
    graph = read_edges(header, row, columns=columns)
    assert graph.labelled(graph.train) == format_triples("n{h}", "{r}", "n{t}")
    assert graph.weights["train"].tolist() == [edge["w"] for edge in EDGES]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "n{h} n{t} {count}"),
        ("", "{h} {t} 96498{n}"),
        ("", "u{h} m{t} {w}"),
        ("", "u{h} m{t} bought"),
        ("", "n{h} {r} n{t} 20{count}"),
        ("source,target,distance\n", "{h},{t},{w}"),
    ],
)
def test_read_graph_ambiguous_column_raises_input_error(read_edges, header, row):
    with pytest.raises(InputError, match="head=1,tail=2,weight=3"):
        read_edges(header, row)
    assert len(read_edges(header, row, columns="head=1,tail=3").relations) == 1


@pytest.mark.parametrize(("header", "row"), [("head,relation\n", "n{h},{r}"), ("source,weight\n", "n{h},{w}")])
def test_read_graph_missing_tail_column_raises_input_error(read_edges, header, row):
    with pytest.raises(InputError, match="has 2 columns"):
        read_edges(header, row)


def test_read_graph_many_relations_and_few_entities_keeps_relations(read_edges):
    assert len(read_edges("", "e{count}\tr{n}\te2").relations) == 200
    assert len(read_graph([("a", f"r{n}", "b") for n in range(50)]).relations) == 50


def test_read_graph_weights_are_merged_imputed_and_validated(tmp_path):
    def read_rows(rows, **options):
        (tmp_path / "w.csv").write_text("source;target;weight\n" + rows)
        return read_graph(tmp_path / "w.csv", **options)

    graph = read_rows("x;y;0\na;b;2\nb;c;\na;b;3,5\nc;a;NA\na;b;1\n")
    assert (graph.entities, graph.weights["train"].tolist()) == (["a", "b", "c"], [3.5, 2, 2])
    for value in ("-2", "inf", "1e99", "heavy", "1,234"):
        with pytest.raises(InputError, match=f"line 3: column 3 contains '{value}'"):
            read_rows(f"a;b;2\nb;c;{value}\n")
    assert not read_rows("a;b;2\nb;c;-2\n", columns="source,target").weights


def test_read_graph_negated_rows_keep_weights_aligned(tmp_path):
    rows = "subject,predicate,object,negated,weight\na,r,b,True,9\nb,r,c,,2\nc,r,d,,4\nc,r,d,true,\nd,r,b,False,3\n"
    (tmp_path / "f.csv").write_text(rows)
    graph = read_graph(tmp_path / "f.csv")
    assert graph.labelled(graph.train) == [("b", "r", "c"), ("d", "r", "b")]
    assert graph.weights["train"].tolist() == [2, 3]
    assert graph.labelled(graph.test_false) == [("a", "r", "b"), ("c", "r", "d")]


@pytest.mark.parametrize(
    ("header", "row", "options", "triple"),
    [
        ("userId,movieId,rating,timestamp\n", "{h},{t},{w},96{n}", {}, ("user:{h}", "linked_to", "movie:{t}")),
        ("userId,movieId,rating,\n", "{h}.0,{t}.0,{w},", {}, ("user:{h}.0", "linked_to", "movie:{t}.0")),
        ("userId,movieId,rating\n", "{h},{t},{count}", {"columns": "1,3,2"}, ("user:{h}", "{count}", "movie:{t}")),
        ("user,action,item\n", "{h},{r},{t}", {}, ("user:{h}", "{r}", "item:{t}")),
        ("drug_id,gene_id\n", "x{h},x{t}", {}, ("drug:x{h}", "linked_to", "gene:x{t}")),
        (":START_ID(User),:END_ID(Film),:TYPE\n", "{h},{t},{r}", {}, ("user:{h}", "{r}", "film:{t}")),
        ("drug_id,gene_id\n", "d{h},g{t}", {}, ("d{h}", "linked_to", "g{t}")),
        ("boss,worker\n", "{h},{t}", {"shared_ids": True}, ("{h}", "linked_to", "{t}")),
        ("", "{h},{t}", {"shared_ids": False}, ("head:{h}", "linked_to", "tail:{t}")),
    ],
)
def test_read_graph_ids_of_different_types_get_prefixes(read_edges, header, row, options, triple):
    graph = read_edges(header, row, **options)
    assert graph.labelled(graph.train) == format_triples(*triple)


@pytest.mark.parametrize(
    ("header", "row", "line", "fact"),
    [
        ("", "n{h}\tn{t}\t{r}", "a\tb\tbinds\n", ("a", "binds", "b")),
        ("user,item\n", "{h},{t}", "1,1\n", ("user:1", "linked_to", "item:1")),
        ("user_id,item_id\n", "{h},{t}", "item_id,user_id\n2,1\n", ("user:1", "linked_to", "item:2")),
    ],
)
def test_read_graph_small_split_follows_train_layout(read_edges, tmp_path, header, row, line, fact):
    read_edges(header, row, "train.txt")
    (tmp_path / "test.txt").write_text(line)
    graph = read_graph(tmp_path)
    assert graph.labelled(graph.test) == [fact]


def test_read_graph_pairs_after_train_triples_raise_input_error(read_edges, tmp_path):
    read_edges("", "n{h},{r},n{t}", "train.txt")
    (tmp_path / "test.txt").write_text("n1,n2\n")
    with pytest.raises(InputError, match="has 2 columns"):
        read_graph(tmp_path)
