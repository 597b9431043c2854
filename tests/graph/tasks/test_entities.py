import itertools

import numpy as np
import pytest

import npembed
from npembed import Embedding, InputError
from npembed.graph import tasks
from npembed.graph.tasks import resolution
from npembed.models import DistMult


def make_embedding(vectors):
    params = {"entity": np.array(vectors, float), "relation": np.ones((1, len(vectors[0])))}
    return Embedding(DistMult(), params, [f"e{i}" for i in range(len(vectors))], ["r"])


def test_find_duplicates_matches_brute_force(monkeypatch):
    monkeypatch.setattr(resolution, "_PAIR_CHUNK_SIZE", 50)
    model = make_embedding(np.random.default_rng(0).normal(size=(30, 4)))
    subset = model.entities[::-2]
    pairs = list(itertools.combinations(subset, 2))
    cosines = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in (map(model.vector, pair) for pair in pairs)]
    np.testing.assert_allclose(tasks.match_scores(model, pairs), cosines)
    for top in (7, 1000):
        matches = tasks.find_duplicates(model, subset + subset, top=top)
        assert [match[:2] for match in matches] == [pairs[i] for i in np.argsort(cosines)[::-1][:top]]
    assert tasks.find_duplicates(model, ["e1"]) == list(tasks.match_scores(model, [])) == []


def test_find_duplicates_ranks_duplicated_entity_first():
    generator = np.random.default_rng(0)
    facts = [(f"p{i}", "likes", f"t{item}") for i in range(40) for item in generator.choice(60, 10, replace=False)]
    facts += [("p7 again", r, t) for h, r, t in facts if h == "p7"][:8]
    assert tasks.find_duplicates(npembed.train(facts, "rescal-als"), top=1)[0][:2] == ("p7", "p7 again")


def make_party_facts():
    generator = np.random.default_rng(0)
    facts = [(f"p{i}", "party", f"party {i % 3}") for i in range(60)] + [("hermit", "party", "party 0")]
    return facts + [(f"p{i}", "knows", f"p{i % 3 + 3 * j}") for i in range(60) for j in generator.choice(20, 6)]


def test_classify_entities_recovers_hidden_classes():
    graph, truth = tasks.hide_classes(
        {"train": make_party_facts(), "test": [(f"p{i}", "party", "x") for i in range(60)]}, "party"
    )
    assert len(truth) == 12 and all(classes == {f"party {int(x[1:]) % 3}", "x"} for x, classes in truth.items())
    remaining_facts = graph.labelled(np.concatenate([graph.train, graph.test]))
    assert sum(r == "party" for _, r, _ in remaining_facts) == 121 - 24
    assert not any(h in truth for h, r, _ in remaining_facts if r == "party")
    model = npembed.train(graph, "distmult", dim=8, backend="numpy")
    predictions = tasks.classify_entities(model, "party", truth)
    assert [row.entity for row in predictions] == list(truth) and all(
        row.label in truth[row.entity] for row in predictions
    )
    np.testing.assert_allclose(
        [x.score for x in predictions], model.score([(x.entity, "party", x.label) for x in predictions])
    )
    assert {row.label for row in tasks.classify_entities(model, "party", truth, ["party 1"])} == {"party 1"}


def test_cluster_entities_ignores_vector_norms():
    generator = np.random.default_rng(0)
    kinds = np.repeat(range(4), [20, 15, 10, 5])
    model = make_embedding(
        (np.eye(4)[kinds] + generator.normal(0, 0.1, (50, 4))) * generator.uniform(0.1, 100, (50, 1))
    )
    clusters = tasks.cluster_entities(model, 4)
    assert [{kinds[int(label[1:])] for label in cluster.members} for cluster in clusters] == [{0}, {1}, {2}, {3}]
    assert [cluster.size for cluster in clusters] == [20, 15, 10, 5]
    assert clusters == tasks.cluster_entities(model, 4)


def test_cluster_entities_equal_vectors_share_cluster():
    clusters = tasks.cluster_entities(make_embedding([[1, 2], [1, 2], [1, 2], [0, 0]]), 3)
    assert clusters == [(3, ("e0", "e1", "e2")), (1, ("e3",))]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: tasks.cluster_entities(model, 3), "number of entities, 2, not 3"),
        (lambda model: tasks.cluster_entities(model, 1.5), "clusters must be an integer"),
        (lambda model: tasks.cluster_entities(make_embedding([[np.nan]]), 1), "NaN"),
        (lambda model: tasks.find_duplicates(model, []), "empty"),
        (lambda model: tasks.match_scores(model, ("e0", "e1")), "list of pairs"),
        (lambda model: tasks.match_scores(model, [("e0", "e11")]), "Did you mean 'e1'"),
        (lambda model: tasks.classify_entities(model, "r", ["e0"]), "list the classes"),
        (lambda model: tasks.hide_classes(make_party_facts(), "parti"), "Did you mean 'party'"),
        (lambda model: tasks.hide_classes(make_party_facts(), "party", 20), "share must be"),
        (lambda model: tasks.hide_classes([("a", "is", "b"), ("c", "is", "b")], "is"), "none can be hidden"),
    ],
)
def test_tasks_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call(make_embedding([[1, 0], [0, 1]]))
