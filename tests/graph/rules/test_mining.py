import functools
import itertools

import numpy as np
import pytest

import npembed
from npembed import Embedding, InputError
from npembed.graph.family import RULES
from npembed.graph.rules import exact_paths, mine_rules, similarity
from npembed.graph.triples.adjacency import Adjacency
from npembed.models import make_model

EXHAUSTIVE = {"share": 1, "redundant": True}


def make_random_embedding(facts, name="distmult", include_facts=True):
    graph = npembed.read_graph(facts)
    model = make_model(name)
    generator = np.random.default_rng(0)
    params = {
        key: generator.normal(size=weight.shape if weight.shared else (len(graph.relations), *weight.shape))
        for key, weight in model.weights(8).items()
    }
    params["entity"] = generator.normal(size=(len(graph.entities), 8))
    return Embedding(model, params, graph.entities, graph.relations, facts=graph.train if include_facts else None)


def make_random_facts(seed):
    triples = np.random.default_rng(seed).integers([9, 3, 9], size=(50, 3))
    return sorted({(f"e{h}", f"r{r}", f"e{t}") for h, r, t in triples})


def add_inverse_facts(facts):
    return {*facts, *((t, r + "^-1", h) for h, r, t in facts)}


def find_pairs_by_brute_force(edges, body):
    paths = [(h, t) for h, r, t in edges if r == body[0] and h != t]
    for directed_relation in body[1:]:
        paths = [
            (*path, t)
            for path in paths
            for h, r, t in edges
            if (h, r) == (path[-1], directed_relation) and t not in path
        ]
    return {(path[0], path[-1]) for path in paths}


def record_result_sizes(monkeypatch, method_name):
    """Return a list that receives the number of rows from each call of that method of `Adjacency`."""
    sizes = []
    method = getattr(Adjacency, method_name)

    def record_call(*arguments):
        result = method(*arguments)
        sizes.append(len(result[0]))
        return result

    monkeypatch.setattr(Adjacency, method_name, record_call)
    return sizes


@functools.cache
def train_on_family(name):
    return npembed.train("family", name, backend="numpy", validate_every=0)


@pytest.mark.parametrize(("seed", "min_support", "min_confidence"), [(0, 1, 0), (1, 2, 0.25), (2, 3, 0.3)])
def test_mine_rules_counts_and_implied_facts_equal_brute_force(seed, min_support, min_confidence, monkeypatch):
    monkeypatch.setattr(exact_paths, "_INITIAL_CHUNK_SIZE", 2)
    monkeypatch.setattr(exact_paths, "_HUB_DEGREE", seed)  # so that some edges are traversed backward
    facts = make_random_facts(seed)
    edges = add_inverse_facts(facts)
    expected = {}
    implied = {}
    directed_relations = sorted({r for _, r, _ in edges})
    for body in (*itertools.product(directed_relations, repeat=2), *itertools.product(directed_relations, repeat=3)):
        pairs = find_pairs_by_brute_force(edges, body)
        for head in ("r0", "r1", "r2"):
            new = [(a, head, c) for a, c in pairs if (a, head, c) not in edges]
            support = len(pairs) - len(new)
            if support >= min_support and (confidence := support / len(pairs)) >= min_confidence:
                expected[head, body] = confidence, support, len(pairs)
                implied |= {fact: max(confidence, implied.get(fact, 0)) for fact in new}
    rules = mine_rules(
        make_random_embedding(facts), min_support=min_support, min_confidence=min_confidence, **EXHAUSTIVE
    )
    assert len(rules) == len(expected) > 20
    assert {rule[:2]: rule[2:5] for rule in rules} == expected
    assert rules.counted == rules.candidates

    actual = rules.implied(None)
    assert len(actual) == len(implied)
    assert {fact[:3]: fact.confidence for fact in actual} == implied
    assert rules.implied(7) == actual[:7]
    for rows in (rules, actual):
        assert all(a.confidence >= b.confidence for a, b in itertools.pairwise(rows))
    for fact in actual:
        assert (fact.path[0], fact.path[-1]) == (fact.head, fact.tail)
        assert len(set(fact.path)) == len(fact.body) + 1
        assert set(zip(fact.path[:-1], fact.body, fact.path[1:], strict=True)) <= edges


@pytest.mark.parametrize("name", ["distmult", "rescal", "transe", "rescal-als"])
def test_mine_rules_ranks_family_rules_in_top_twenty(name):
    assert set(RULES) <= {rule[:2] for rule in mine_rules(train_on_family(name))[:20]}


def test_mine_rules_with_tenth_of_chains_finds_family_rules():
    rules = mine_rules(train_on_family("rescal"), lengths=2, share=0.1)
    assert rules.counted[2] <= rules.candidates[2] / 10
    assert set(RULES) <= {rule[:2] for rule in rules}


@pytest.mark.parametrize("name", ["transe", "distmult", "complex", "hole", "analogy", "rescal"])
@pytest.mark.parametrize("reciprocal", [False, True])
def test_mine_rules_planted_composition_has_similarity_one(name, reciprocal, monkeypatch):
    monkeypatch.setattr(similarity, "_MAX_BUFFERED_CHAIN_COUNT", 3)
    monkeypatch.setattr(similarity, "_COMPOSITION_CHUNK_SIZE", 24)
    random_embedding = make_random_embedding(
        [(str(a), r, str(b)) for r in "pqsh" for a in range(5) for b in range(5)], name
    )
    model, params = random_embedding.model, random_embedding.params
    rows = params["relation"]
    inverse = np.random.default_rng(1).normal(size=rows.shape) if reciprocal else model.mirror(rows)
    rows[3] = 5 * model.compose(model.compose(rows[0], inverse[1]), rows[2])
    params |= {"relation_reciprocal": inverse} if reciprocal else {}
    embedding = Embedding(
        model, params, random_embedding.entities, random_embedding.relations, facts=random_embedding.facts
    )
    rules = mine_rules(embedding, lengths=3, relations="h", share=0.05, redundant=True)
    assert (rules.candidates, rules.counted) == ({3: 512}, {3: 25})
    assert {rule.body: rule.similarity for rule in rules}["p", "q^-1", "s"] == pytest.approx(1)


def test_mine_rules_drops_long_rule_only_if_subsumed():
    def make_facts(*spans):
        return [(f"{a}{i}", name, f"{b}{i}") for i in range(6) for a, name, b in spans]

    chain = make_facts("apb", "bqc", "csd", "ahd")
    long_rule, short_rule = ("h", ("p", "q", "s")), ("h", ("z", "s"))
    assert [rule[:2] for rule in mine_rules(make_random_embedding(chain), relations="h")] == [long_rule]
    with_shortcut = make_random_embedding(chain + make_facts("azc"))
    assert [rule[:2] for rule in mine_rules(with_shortcut, relations="h")] == [short_rule]
    assert [rule[:2] for rule in mine_rules(with_shortcut, relations="h", redundant=True)] == [short_rule, long_rule]


def test_mine_rules_stops_hub_traversal_early(monkeypatch):
    path_counts = record_result_sizes(monkeypatch, "extend_paths")
    facts = [(f"p{i}", "lives on", "Earth") for i in range(5000)] + [(f"p{i}", "knows", f"p{i + 9}") for i in range(5)]
    assert mine_rules(make_random_embedding(facts), relations="knows") == []
    assert 0 < sum(path_counts) < 50_000  # of 25 million


def test_mine_rules_matches_other_graph_by_label():
    facts = make_random_facts(0)
    expected = mine_rules(make_random_embedding(facts), **EXHAUSTIVE)
    model = make_random_embedding(facts, include_facts=False)
    with pytest.raises(InputError, match="saved without its facts"):
        mine_rules(model)
    with pytest.raises(InputError, match="Pass the model's graph"):
        mine_rules(model, [("a", "unknown", "b")])
    renamed = [("x", "unknown", "y")] + [("new " + h, r, "new " + t) for h, r, t in reversed(facts)]
    assert mine_rules(model, {"train": renamed, "test": [("x", "r0", "y")]}, **EXHAUSTIVE) == expected


@pytest.mark.parametrize("facts", [[("a", "r", "a")], [("a", "r", "b")]])
def test_mine_rules_without_chains_returns_no_rules(facts):
    rules = mine_rules(make_random_embedding(facts), min_support=1)
    assert rules == rules.implied() == []


@pytest.mark.parametrize("name", ["transh", "ntn", "lfm", "bilinear-linear"])
def test_mine_rules_rejects_models_without_composition(name):
    with pytest.raises(InputError, match=f"{name}'s relations do not compose"):
        mine_rules(make_random_embedding(make_random_facts(0), name))


@pytest.mark.parametrize(
    "options",
    [{"lengths": 4}, {"lengths": ()}, {"share": 0}, {"min_support": 0}, {"min_confidence": 80}, {"relations": []}],
)
def test_mine_rules_invalid_options_raise_input_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        mine_rules(make_random_embedding(make_random_facts(0)), **options)


def test_mine_rules_rejects_too_many_chains():
    facts = [(f"e{i}", f"r{r}", f"e{(i + 1) % 4}") for r in range(70) for i in range(4)]
    with pytest.raises(InputError, match="candidate chains, and the limit"):
        mine_rules(make_random_embedding(facts))


def test_mine_rules_rejects_nan_parameters():
    model = make_random_embedding(make_random_facts(0))
    model.params["relation"][1, 2] = np.nan
    with pytest.raises(InputError, match="NaN"):
        mine_rules(model)


def test_mine_rules_work_is_linear_in_hub_degree(monkeypatch):
    edge_counts = record_result_sizes(monkeypatch, "find_edges")

    def count_traversed_edges(member_count):
        edge_counts.clear()
        facts = []
        for member in range(member_count):
            group = f"c{member % 2}"
            facts += [(member, "in", "hub"), (member, "is", group), (group, "of", "all"), (member, "at", group)]
        mine_rules(make_random_embedding(facts))
        return sum(edge_counts)

    assert count_traversed_edges(3000) < 15 * count_traversed_edges(300)
