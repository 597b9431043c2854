import pytest

from npembed.graph.reading.read import read_graph
from npembed.graph.summary import Leak, summarize


@pytest.mark.parametrize("chunk_size", [1, 2**22])
def test_summarize_counts_unseen_shared_and_leaked_triples(monkeypatch, chunk_size):
    monkeypatch.setattr("npembed.graph.triples.redundancy._MATCH_CHUNK_SIZE", chunk_size)
    parents = [(f"c{n}", "parent", f"p{n}") for n in range(5)]
    children = [(parent, "child", child) for child, _, parent in parents]
    likes = [("c0", "likes", "p0"), ("c1", "likes", "p1"), ("c0", "likes", "c1")]
    graph = read_graph(
        {
            "train": parents + children[2:] + likes,
            "valid": [parents[0], ("c0", "hates", "c1")],
            "test": [*children[:2], ("new", "likes", "c0")],
        }
    )
    summary = summarize(graph)
    assert (summary.entities, summary.relations, summary.triples) == (11, 4, 16)
    assert (summary.unseen_entities, summary.unseen_relations, summary.triples_with_unseen) == (
        1,
        1,
        {"valid": 1, "test": 1},
    )
    assert summary.shared == {"train_and_valid": 1, "train_and_test": 0, "valid_and_test": 0}
    assert (summary.leaked_test_triples, summary.inverse_relations) == (2, [Leak("child", "parent", 1.0, 2)])


def test_summarize_detects_wn18_leaks_and_wn18rr_unseen_entities(data_directory):
    assert summarize(read_graph(data_directory / "kg/wn18")).leaked_test_triples > 4500
    summary = summarize(read_graph(data_directory / "kg/wn18rr"))
    assert (summary.entities, summary.triples_with_unseen) == (40_943, {"valid": 210, "test": 210})
    assert all(leak.relation == leak.inverse for leak in summary.inverse_relations)
