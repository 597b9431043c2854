from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed.core.errors import InputError
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.reading.read import read_graph
from npembed.graph.splitting import most_held_out, split
from npembed.graph.summary import summarize
from npembed.graph.triples.sets import contains_triples, deduplicate_triples

CHAIN = [(n, "next", n + 1) for n in range(10)]
DENSE = [(a, r, b) for a in range(10) for r in "pq" for b in range(10)]
TRIPLE_LISTS = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 2), st.integers(0, 7)), min_size=1, max_size=40)


def get_split_sets(graph):
    return [set(graph.labelled(getattr(graph, name))) for name in SPLITS]


@settings(max_examples=150)
@given(TRIPLE_LISTS, st.integers(0, 9))
def test_split_at_maximum_size_keeps_every_label_in_train(rows, seed):
    full_graph = read_graph(rows)
    repeated = Graph(full_graph.entities, full_graph.relations, np.tile(full_graph.train, (2, 1)))
    max_size = most_held_out(repeated)
    graph = split(repeated, valid=max_size // 2, test=max_size - max_size // 2, seed=seed)
    assert len(graph.valid) + len(graph.test) == max_size
    assert set.union(*get_split_sets(graph)) == get_split_sets(full_graph)[0]
    assert len(graph.train) + max_size == len(full_graph.train)
    assert len(np.unique(graph.train[:, ::2])) == len(full_graph.entities)
    assert len(np.unique(graph.train[:, 1])) == len(full_graph.relations)


def test_split_chain_graph_rejects_size_above_maximum():
    assert most_held_out(CHAIN) == 4
    assert all(len(split(CHAIN, 0, 0.2, seed).test) == 2 for seed in range(20))
    with pytest.raises(InputError, match="only 4 can be held out"):
        split(CHAIN, 0, 0.5)


def test_split_has_requested_sizes_and_depends_on_seed():
    graph = split(DENSE, 0.1, 30)
    assert list(map(len, get_split_sets(graph))) == [150, 20, 30]
    assert (
        get_split_sets(graph) == get_split_sets(split(DENSE, 0.1, 30)) != get_split_sets(split(DENSE, 0.1, 30, seed=1))
    )


def test_split_size_zero_keeps_existing_split():
    graph = split(DENSE, 0, 0.2)
    resplit = split(graph, 0.25, 0)
    assert np.array_equal(resplit.test, graph.test)
    assert list(map(len, get_split_sets(resplit))) == [120, 40, 40]
    assert list(map(len, get_split_sets(split(resplit)))) == [160, 20, 20]


def test_split_divides_false_triples_between_valid_and_test():
    graph = split([(*fact, 1) for fact in DENSE] + [(a, "p", "x", -1) for a in range(8)], 0.1, 0.3)
    assert (len(graph.valid_false), len(graph.test_false)) == (2, 6)


@pytest.mark.parametrize("options", [{"valid": -0.1}, {"test": 1.5}, {"test": np.nan}, {"test": "1"}, {"seed": -1}])
def test_split_invalid_options_raise_input_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        split(DENSE, **options)


@settings(max_examples=50)
@given(TRIPLE_LISTS, TRIPLE_LISTS, st.sampled_from([1, 2**28]))
def test_triple_set_operations_with_overflowing_keys_match_python_sets(rows, reference_rows, scale):
    first, second = (np.array(part, np.int32) * scale for part in (rows, reference_rows))
    assert list(map(tuple, (deduplicate_triples(first) // scale).tolist())) == list(dict.fromkeys(rows))
    assert contains_triples(first, second).tolist() == [row in reference_rows for row in rows]


def make_mirrored_facts(relation, inverse):
    pairs = np.random.default_rng(0).integers(0, 60, (400, 2)).tolist()
    return [fact for a, b in pairs for fact in ((a, relation, b), (b, inverse, a))]


@pytest.mark.parametrize(
    "facts", [make_mirrored_facts("friend", "friend"), make_mirrored_facts("parent", "child"), "family"], ids=len
)
def test_split_keeps_mirrors_and_inverses_together(facts):
    graph = read_graph(facts) if facts == "family" else split(facts)
    parts = [{(h, t) for h, _, t in part if h != t} for part in get_split_sets(graph)]
    assert all(parts) and summarize(graph).leaked_test_triples == 0
    for first, second in combinations(parts, 2):
        assert not {(t, h) for h, t in first} & second


def test_split_preserves_fact_weights():
    full_graph = read_graph(DENSE)
    graph = split(split(replace(full_graph, weights={"train": full_graph.train @ [100, 10, 1]})), 0.2, 0, seed=1)
    for name in SPLITS:
        assert graph.weights[name].tolist() == (getattr(graph, name) @ [100, 10, 1]).tolist()


def test_split_with_relations_holds_out_only_target_and_inverse():
    facts = make_mirrored_facts("parent", "child") + [
        (a, "likes", (7 * a + b) % 60) for a in range(60) for b in range(3)
    ]
    graph = split(facts, 0, 0.2, relations=["parent"])
    parent_count = len({fact for fact in facts if fact[1] == "parent"})
    holdout_counts = Counter(relation for _, relation, _ in graph.labelled(graph.test))
    assert holdout_counts == {"parent": round(parent_count / 5), "child": round(parent_count / 5)}
    with pytest.raises(InputError, match="Did you mean 'parent'"):
        split(facts, relations="parnt")
