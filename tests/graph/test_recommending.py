"""Top-k metrics, the EASE baseline, and the `candidates` and `exclude` of `predict`."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest

import npembed
from npembed import EASE, Graph, InputError, Popularity, evaluate_recommendations
from npembed.graph import baseline
from npembed.graph.facts import FactModel
from npembed.graph.ranking.list_metrics import compute_list_metrics

RATINGS = [(f"user:{user}", "likes", f"film:{film}") for user in range(4) for film in range(user, user + 3)]


def compute_expected_metrics(ranked, relevant, k):
    hit_ranks = [rank for rank, answer in enumerate(ranked[:k], 1) if answer in relevant]
    max_hit_count = min(k, len(relevant))
    gain, ideal_gain = (sum(1 / np.log2(i + 1) for i in ranks) for ranks in (hit_ranks, range(1, max_hit_count + 1)))
    precision_sum = sum(hit_count / rank for hit_count, rank in enumerate(hit_ranks, 1))
    return len(hit_ranks) / len(relevant), gain / ideal_gain, precision_sum / max_hit_count


@pytest.fixture(scope="module")
def embedding(toy):
    return npembed.train(toy, "distmult", epochs=0, dim=6, init_scale=1.0, backend="numpy")


@pytest.mark.parametrize("k", [1, 3, 4, 10])
def test_list_metrics_with_ties_equal_mean_over_all_orders(k):
    scores = np.array([2, 1, 1, 1, 1, 0, -np.inf])
    for relevant in ([1], [0, 2, 3], [1, 2, 3, 5], [4, 6, 7]):
        orders = [[0, *tied, 5] for tied in itertools.permutations(range(1, 5))]
        expected = np.mean([compute_expected_metrics(order, relevant, k) for order in orders], axis=0)
        assert compute_list_metrics(scores, np.array(relevant), k) == pytest.approx(expected)


@pytest.mark.parametrize("types", [None, "seen", "none"])
@pytest.mark.parametrize("side", ["head", "tail"])
def test_evaluate_recommendations_equals_metrics_of_predict(embedding, toy, side, types):
    def find_answers(triples, query):
        return [
            triple[query.index(None)]
            for triple in toy.labelled(triples)
            if all(given in (None, label) for given, label in zip(query, triple, strict=True))
        ]

    result = evaluate_recommendations(embedding, toy, k=5, side=side, types=types)
    for row in result.by_query:
        query = (row.anchor, row.relation, None) if side == "tail" else (None, row.relation, row.anchor)
        predictions = embedding.predict(*query, top=5, types=types, exclude=find_answers(toy.valid, query))
        ranked = [getattr(prediction, side) for prediction in predictions]
        assert row[3:] == pytest.approx(compute_expected_metrics(ranked, find_answers(toy.test, query), 5))
    assert sum(row.answers for row in result.by_query) == len(toy.test)
    assert result.ndcg == pytest.approx(np.mean([row.ndcg for row in result.by_query])) and result.ndcg > 0


def test_evaluate_recommendations_test_file_equals_whole_graph(embedding, toy):
    expected = evaluate_recommendations(embedding, toy)
    actual = pickle.loads(pickle.dumps(evaluate_recommendations(embedding, toy.labelled(toy.test))))
    assert actual.summary == expected.summary
    assert expected.ease[2:] == evaluate_recommendations(EASE(toy), toy).summary[0][2:]
    assert "TRAINED ON" in evaluate_recommendations(embedding, toy, split="train").protocol


def test_evaluate_recommendations_unknown_labels_count_as_misses():
    test = [("user:0", "likes", "film:3"), ("user:0", "likes", "film:new"), ("user:new", "likes", "film:3")]
    result = evaluate_recommendations(Popularity(RATINGS), {"train": RATINGS, "test": test})
    assert [(row.anchor, row.recall) for row in result.by_query] == [("user:0", 0.5), ("user:new", 0)]
    assert (result.recall, result.unseen) == (0.25, 1) and "1 pair with labels the model lacks" in result.protocol
    with pytest.raises(InputError, match="Is this its graph"):
        evaluate_recommendations(Popularity(RATINGS), {"test": test[2:]})


class MockForecaster(npembed.Predictor):
    """Prefers low ids, and records its calls."""

    uses_time = True

    def __init__(self, entities, relations, facts, calls):
        super().__init__(entities, relations, facts)
        self.calls = calls

    def on_history(self, graph, splits):
        self.calls.append(splits)
        return MockForecaster(graph.entities, self.relations, np.concatenate([graph.train, graph.valid]), self.calls)

    def scores(self, questions, side, candidates=None, times=None):
        self.calls.append(times.tolist())
        return np.zeros((len(questions), 1)) - np.arange(len(self.entities))


@pytest.fixture
def event_graph():
    """Calls recur, and ratings do not. The last entity first occurs in valid."""
    entities = [f"e{index}" for index in range(1502)]
    train = [[5, 0, 0]] * 3 + [[5, 1, 0]] + [[6, 1, tail] for tail in range(7, 1501)]
    valid = [[5, 1, 1], [1501, 1, 0]]
    test = [[5, 0, 0], [5, 1, 2], [5, 1, 3], [1501, 1, 1]]
    times = {"train": np.arange(len(train)) % 3, "valid": [3, 4], "test": [5, 9, 7, 8]}
    return Graph(entities, ["calls", "rates"], train, valid, test, times=times)


def test_evaluate_recommendations_forecast_uses_history_and_earliest_times(event_graph):
    calls = []
    model = MockForecaster(event_graph.entities[:-1], event_graph.relations, event_graph.train, calls)
    result = evaluate_recommendations(model, event_graph, k=2)
    assert calls == [("train", "valid"), [5, 7, 8]]
    assert [row.ndcg for row in result.by_query] == [1, 1, 1] and result.unseen == 0
    assert "unless their relation recurs" in result.protocol and "TRAINED ON" not in result.protocol
    assert "baselines fitted on the training and validation facts" in result.protocol


def test_evaluate_recommendations_static_model_gets_recurring_answers_only_with_times(event_graph):
    model = Popularity(event_graph)
    assert evaluate_recommendations(model, event_graph, k=1, relations="calls").recall == 1
    result = evaluate_recommendations(model, event_graph.drop_times(), k=1, relations="calls")
    assert result.recall == 0 and "1 triple also in an earlier split" in result.protocol


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
@pytest.mark.parametrize("side", ["head", "tail"])
def test_ease_scores_equal_closed_form_of_paper(shape, side):
    matrix = np.random.default_rng(0).random(shape) < 0.6
    heads, tails = np.nonzero(matrix)
    facts = np.stack([heads, 0 * heads, tails + shape[0]], axis=1)
    model = EASE(FactModel(list(map(str, range(15))), ["r", "unused"], facts), penalty=3)
    anchors, answers = np.split(np.arange(14), [shape[0]])[:: 1 if side == "tail" else -1]
    matrix = (matrix if side == "tail" else matrix.T).astype(float)
    inverse = np.linalg.inv(matrix.T @ matrix + 3 * np.eye(len(answers)))
    expected = matrix @ (np.eye(len(answers)) - inverse / inverse.diagonal())
    queries = np.stack([anchors, 0 * anchors], axis=1)
    assert model.scores(queries, side, answers[None]) == pytest.approx(expected, abs=1e-9)
    cold_scores, unused_scores = model.scores(np.array([[14, 0], [anchors[0], 1]]), side, answers[None])
    assert np.array_equal(cold_scores.argsort(kind="stable"), matrix.sum(axis=0).argsort(kind="stable"))
    assert not unused_scores.any()


@pytest.fixture(scope="module")
def clustered_graph():
    """120 users, each of whom likes films of one of four genres, with a skewed popularity."""
    probabilities = (np.arange(120)[:, None] % 4 == np.arange(60) % 4) * np.linspace(0.9, 0.2, 60) + 0.03
    users, films = np.nonzero(np.random.default_rng(0).random(probabilities.shape) < probabilities)
    return npembed.split([(f"user:{u}", "likes", f"film:{f}") for u, f in zip(users, films, strict=True)])


def test_ease_default_penalty_is_best_on_validation_facts(clustered_graph):
    def compute_valid_ndcg(penalty):
        return evaluate_recommendations(EASE(clustered_graph, penalty=penalty), clustered_graph, split="valid").ndcg

    assert compute_valid_ndcg(None) >= max(map(compute_valid_ndcg, (1, 64, 256, 1024)))
    result = evaluate_recommendations(EASE(replace(clustered_graph, valid=[])), clustered_graph)
    assert result.ndcg > 2 * result.popularity.ndcg


def test_ease_past_size_limit_raises_and_evaluation_omits_it(toy, monkeypatch):
    monkeypatch.setattr(baseline, "MAX_SIDE_SIZE", 5)
    with pytest.raises(InputError, match="at most 5 entities on one side"):
        EASE(toy)
    result = evaluate_recommendations(Popularity(toy), toy)
    assert result.to_dict()["ease"] is None and "no EASE row" in result.protocol and len(result.summary) == 2
    with pytest.raises(InputError, match="penalty must be a positive number"):
        EASE(toy, penalty=0)


@pytest.mark.parametrize("query", [("e1", "a", None), (None, "b", "e2")])
def test_predict_candidates_and_exclude_filter_full_ranking(embedding, toy, query):
    column = query.index(None)
    for model in (embedding, Popularity(toy)):
        expected = [row for row in model.predict(*query, top=23) if row[column] in toy.entities[3:12]][:4]
        assert model.predict(*query, top=4, candidates=toy.entities[:12], exclude=toy.entities[:3]) == expected
        assert model.predict(*query, candidates=[]) == []
    assert [row.relation for row in embedding.predict("e1", None, "e2", include_known=True, candidates="b")] == ["b"]


def test_predict_candidates_resolve_bare_ids_by_side_and_skip_unknown(caplog):
    model = Popularity(RATINGS)
    films, users = model.predict_many([("0", "likes", None), (None, "likes", "5")], candidates=np.array([2, 4, 5]))
    assert [row.tail for row in films] == ["film:4", "film:5"] and [row.head for row in users] == ["user:2"]
    assert "Skipped 2 of 3 labels in candidates as unknown, such as '4'" in caplog.text
    with pytest.raises(InputError, match="one list of labels for all queries"):
        model.predict("0", "likes", exclude=[["1"], ["2"]])
    with pytest.raises(InputError, match="need a head or a tail"):
        model.predict(relation="likes", exclude=["1"])


def test_predict_many_unknown_label_gets_empty_answer_and_count(caplog):
    model = Popularity(RATINGS)
    queries = [("nobody", "likes", None), ("0", "likes", None), ("5", "likes", None), ("0", "hates", None)]
    assert model.predict_many(queries) == [[], model.predict("0", "likes"), [], []]
    assert "3 of 4 queries" in caplog.text and "Unknown entity 'nobody'" in caplog.text
    with pytest.raises(InputError, match="Unknown entity 'nobody'"):
        model.predict(*queries[0])
    with pytest.raises(InputError, match="exactly two"):
        model.predict_many([queries[0], ("nobody", None, None)])
