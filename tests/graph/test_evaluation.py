from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed import Embedding, Graph, InputError, evaluate, read_graph, train
from npembed.core.errors import DivergenceError
from npembed.models import MODELS, DistMult, TransH


def make_untrained_embedding(graph, model, seed=0, **options):
    return train(graph, model, epochs=0, dim=options.pop("dim", 8), init_scale=1.0, seed=seed, **options)


def rank_by_brute_force(embedding, graph, filtered=True, tie_fraction=0.5):
    known = set(graph.labelled(np.concatenate([graph.train, graph.valid, graph.test]))) if filtered else set()

    def compute_rank(triple, side, candidates):
        positive_score, *scores = embedding.score(
            [triple, *(x for x in candidates if x != triple and x not in known)], side
        )
        return 1 + sum(s > positive_score for s in scores) + tie_fraction * sum(s == positive_score for s in scores)

    entities = embedding.entities
    return [
        [
            compute_rank((h, r, t), "head", [(e, r, t) for e in entities]),
            compute_rank((h, r, t), "tail", [(h, r, e) for e in entities]),
        ]
        for h, r, t in graph.labelled(graph.test)
    ]


@pytest.mark.parametrize("model", [*MODELS, TransH("l1"), TransH("squared")], ids=str)
@settings(max_examples=3)
@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from([1e-4, 0.003, 256]))
def test_evaluate_matches_brute_force_ranks(toy, model, seed, reciprocal, filtered, memory_budget):
    embedding = make_untrained_embedding(toy, model, seed, reciprocal=reciprocal)
    table = embedding.params["entity"]
    table[:4] = table[4:8]  # exact ties
    table[8:11] = np.nextafter(table[4:7], np.float32(9))  # and differences below the precision of float32 products
    result = evaluate(embedding, toy, filtered=filtered, memory_budget=memory_budget, backend="numpy")
    assert result.ranks.tolist() == rank_by_brute_force(embedding, toy, filtered)


@pytest.mark.parametrize("memory_budget", [0.01, 0.1, 256])
def test_evaluate_shared_query_ranks_each_triple(memory_budget):
    members = [(f"m{i}", "is", f"class{i % 5 == 0}") for i in range(90)]
    graph = read_graph(
        {"train": [(f"m{i}", "knows", f"m{i // 2}") for i in range(99)] + members[:6], "test": members[6:]}
    )
    embedding = make_untrained_embedding(graph, "transh")
    assert evaluate(embedding, graph, memory_budget=memory_budget).ranks.tolist() == rank_by_brute_force(
        embedding, graph
    )


@pytest.mark.parametrize("model", ["transh", "rescal", "ntn"])
def test_evaluate_ranks_are_equal_across_backends(family_graph, model):
    embedding = make_untrained_embedding(family_graph, model, dim=40)
    numpy, jax = (evaluate(embedding, family_graph, backend=b, memory_budget=0.05).ranks for b in ("numpy", "jax"))
    np.testing.assert_array_equal(numpy, jax)


@pytest.mark.parametrize("model", ["transh", "distmult", "rescal"])
def test_evaluate_identical_entities_all_tie(toy, model):
    embedding = make_untrained_embedding(toy, model, dim=70)
    embedding.params["entity"][:] = embedding.params["entity"][0]
    for ties, rank in (("mean", 12), ("best", 1), ("worst", 23)):
        assert (evaluate(embedding, toy, filtered=False, ties=ties).ranks == rank).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
@pytest.mark.parametrize("name", ["entity", "relation"])
def test_evaluate_non_finite_parameters_raise_divergence_error(toy, name, value):
    embedding = make_untrained_embedding(toy, "distmult")
    embedding.params[name][1] = value
    with pytest.raises(DivergenceError):
        evaluate(embedding, toy)
    if value != 1e38:
        with pytest.raises(DivergenceError):
            embedding.predict(head="e0", relation="b")


def make_scalar_embedding(values, **options):
    params = {"entity": np.array(list(values.values()), float)[:, None], "relation": np.ones((1, 1))}
    return Embedding(DistMult(), params, list(values), ["r"], **options)


def test_evaluate_filters_all_splits_and_prints_protocol():
    graph = read_graph({"train": [("a", "r", "d")], "valid": [("a", "r", "b")], "test": [("a", "r", "c")]})
    embedding = make_scalar_embedding({"a": 1, "b": 3, "c": 2, "d": 4})
    result = evaluate(embedding, graph)
    assert result.ranks.tolist() == [[4, 1]]
    assert (result.mrr, result.mean_rank, result.hits_at_1, result.hits_at_3, result.hits_at_10) == (
        0.625,
        2.5,
        0.5,
        0.5,
        1,
    )
    assert result.chance.mrr == pytest.approx((25 / 48 + 3 / 4) / 2)
    assert evaluate(embedding, graph, filtered=False).ranks.tolist() == [[4, 3]]
    assert "both sides" in str(result) and "filtered" in str(result)


def test_evaluate_unseen_entities_tie_unless_dropped():
    graph = read_graph({"train": [("b", "r", "b")], "test": [("a", "r", "new"), ("c", "r", "c")]})
    embedding = make_scalar_embedding({"a": 1, "b": 2, "c": 3})
    result = evaluate(embedding, graph)
    assert result.ranks.tolist() == [[2, 2.5], [1, 1]] and result.unseen == 1 and "1 with labels" in result.protocol
    assert evaluate(embedding, graph, drop_unseen=True).ranks.tolist() == [[1, 1]]


def test_evaluate_matches_model_and_graph_by_label(toy):
    embedding = make_untrained_embedding(toy, "transh")
    reordered = Graph(
        toy.entities[::-1], toy.relations[::-1], *([22, 2, 22] - x for x in (toy.train, toy.valid, toy.test))
    )
    np.testing.assert_array_equal(evaluate(embedding, reordered).ranks, evaluate(embedding, toy).ranks)


def test_evaluate_single_file_excludes_training_triples(toy):
    embedding, no_valid = make_untrained_embedding(toy, "distmult"), replace(toy, valid=toy.valid[:0])
    all_triples = toy.labelled(np.concatenate([toy.train, toy.test]))
    for source in (all_triples, toy.labelled(toy.test)):
        np.testing.assert_array_equal(evaluate(embedding, source).ranks, evaluate(embedding, no_valid).ranks)
    with pytest.raises(InputError, match="none is held out"):
        evaluate(embedding, toy.labelled(toy.train))
    assert "5 of them were TRAINED ON" in evaluate(embedding, replace(toy, test=toy.train[:5])).protocol


def test_evaluation_breakdowns_partition_ranks():
    shapes = {
        "one": [(0, 1), (2, 3)],
        "out": [(0, 1), (0, 2)],
        "in": [(1, 0), (2, 0)],
        "many": [(0, 1), (0, 2), (3, 1), (3, 2)],
    }
    facts = [(str(h), name, str(t)) for name, pairs in shapes.items() for h, t in pairs]
    graph = read_graph({"train": facts, "test": [("1", name, "3") for name in shapes]})
    result = evaluate(make_untrained_embedding(graph, "distmult"), graph)
    by_category = {row.group: row.mrr for row in result.by_category}
    assert [row.mrr for row in result.by_relation] == [by_category[name] for name in ("1-1", "1-N", "N-1", "N-N")]
    assert np.mean([row.mrr for row in result.by_side]) == pytest.approx(result.mrr)
    assert result.by_triple.to_frame().shape == (4, 5) and result.to_frame("polars").shape == (5, 7)


def test_types_constrain_candidates_in_predict_and_evaluate():
    facts = np.array([[0, 0, 1], [2, 0, 3]])
    embedding = make_scalar_embedding({"ann": 1, "rome": 2, "bob": 9, "oslo": 4, "lima": 3}, facts=facts)
    types = {"ann": "person", "bob": "person", "rome": "city", "oslo": "city", "lima": ["city", "capital"]}
    assert [p.tail for p in embedding.predict("ann", "r", types="seen")] == ["oslo"]
    assert [p.tail for p in embedding.predict("ann", "r", types=types)] == ["oslo", "lima"]
    test = [("ann", "r", "lima")]
    assert evaluate(embedding, test, types=types).ranks.tolist() == [[2, 2]]
    # lima is never a tail in train, so it ties for last with ann and bob, behind oslo.
    assert evaluate(embedding, test, types="seen").ranks.tolist() == [[2, 3]]
