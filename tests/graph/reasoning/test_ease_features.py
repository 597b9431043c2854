"""The EASE feature source: the graphs that use it, its scores, and its model file."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import npembed
from npembed.graph.reasoning import ease_features
from npembed.graph.reasoning.feature_columns import has_ease_columns
from npembed.graph.triples.graph_index import GraphIndex

EASE_FILE = Path(__file__).parents[2] / "files" / "reasoner-format-3-ease.npembed"


@pytest.fixture(scope="module")
def model():
    return npembed.load(EASE_FILE)


def test_is_ease_applicable_requires_few_small_relations_and_bipartite_largest(monkeypatch):
    def is_applicable(facts, relation_count):
        return ease_features.is_ease_applicable(GraphIndex(np.array(facts), 4, relation_count))

    facts = [[0, 0, 2], [0, 0, 3], [1, 0, 2], [0, 1, 1], [1, 1, 0]]
    assert is_applicable(facts, 5)
    assert not is_applicable(facts, 6)
    assert not is_applicable([*facts, [2, 0, 3]], 2)
    monkeypatch.setattr(ease_features, "MAX_SIDE_SIZE", 1)
    assert not is_applicable(facts, 2)


def test_file_with_ease_source_keeps_its_answers(model):
    tails, heads = model.predict_many([("user:0", "likes", None), (None, "likes", "film:0")], top=1)
    assert (tails[0].tail, tails[0].score) == ("film:9", pytest.approx(-0.5128, abs=1e-4))
    assert (heads[0].head, heads[0].score) == ("user:15", pytest.approx(-0.4950, abs=1e-4))
    assert model.predict("0", "likes", top=1, exclude=["9"])[0].tail == "film:21"


@pytest.mark.parametrize("side", ["head", "tail"])
def test_scores_with_ease_source_do_not_depend_on_chunks_or_pickling(model, side):
    queries = np.stack([np.arange(0, len(model.entities), 4), np.zeros(16, int)], axis=1)
    expected = np.concatenate([model.scores(query[None], side) for query in queries])
    assert np.array_equal(model.scores(queries, side), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).scores(queries, side), expected)


def test_train_on_user_item_graph_uses_ease_after_refit_but_not_on_other_graphs(model, small_training_budget, tmp_path):
    facts = model.labelled(model.facts) + [(f"user:{user}", "knows", f"user:{user + 1}") for user in range(30)]
    trained = npembed.train(facts, "reasoner", dim=4, epochs=1, backend="numpy")
    trained.save(tmp_path / "model.npembed", quiet=True)
    loaded = npembed.load(tmp_path / "model.npembed")
    assert has_ease_columns(loaded.feature_extractor.columns) and len(loaded.facts) == len(facts)
    queries = [("user:0", "likes", None), (None, "knows", "user:3")]
    assert loaded.predict_many(queries) == trained.predict_many(queries)
    assert not has_ease_columns(loaded.on(facts).feature_extractor.columns)
