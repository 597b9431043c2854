import numpy as np
import pytest

from npembed.graph.family import RULES, family
from npembed.graph.reading.read import read_graph


@pytest.mark.parametrize("seed", range(4))
def test_family_derived_relations_equal_rule_products(seed):
    graph = family(seed)
    tensor = np.zeros((len(graph.relations), 288, 288), np.float32)
    heads, relations, tails = np.concatenate([graph.train, graph.valid, graph.test]).T
    tensor[relations, heads, tails] = 1
    adjacency = dict(zip(graph.relations, tensor, strict=True))
    for head in {head for head, _ in RULES}:
        assert np.array_equal(
            adjacency[head], sum(adjacency[a] @ adjacency[b] for name, (a, b) in RULES if name == head)
        )
    assert np.array_equal(
        adjacency["sibling"] > 0, (adjacency["mother"] @ adjacency["mother"].T > 0) & ~np.eye(288, dtype=bool)
    )
    assert len(np.unique(graph.train[:, ::2])) == len(graph.entities) == 288


def test_family_default_seed_holds_out_adas_mother_in_test():
    graph = read_graph("family")
    assert {"father", "sibling"} <= {relation for head, relation, _ in graph.labelled(graph.train) if head == "Ada"}
    assert ("Ada", "mother", "Priya") in graph.labelled(graph.test)
    assert graph.entities == family(0).entities != family(1).entities
    assert graph.notes == ()
