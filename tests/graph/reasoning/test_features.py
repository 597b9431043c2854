"""The graph index, batches of features, and the feature names in a model file."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import npembed
from npembed import InputError
from npembed.graph.reasoning import features
from npembed.graph.triples.adjacency import add_inverse_edges
from npembed.graph.triples.answer_index import IndexedAnswers, KnownAnswers
from npembed.graph.triples.graph_index import GraphIndex
from npembed.io.model_file import read_model_file, write_model_file

FILES = Path(__file__).parents[2] / "files"
NAMED_FILE = FILES / "reasoner-format-3-named.npembed"  # its columns are not in the default order
UNNAMED_FILE = FILES / "reasoner-format-3.npembed"
QUERIES = np.array([(anchor, relation) for anchor in range(20) for relation in range(2)])


@pytest.fixture
def model():
    return npembed.load(UNNAMED_FILE)


def get_first_batch(extractor):
    return next(extractor.map_batches(lambda rows, batch: batch, QUERIES))


def test_graph_index_is_read_only_and_pickles_without_derived_arrays():
    triples = np.array([[0, 0, 1], [1, 1, 2]], np.int32)
    index = GraphIndex(triples, 3, 2)
    unused_size = len(pickle.dumps(index))
    arrays = [index.triples, *index.domains, *vars(index.adjacency).values()]
    assert triples.flags.writeable and not any(array.flags.writeable for array in arrays)
    assert len(pickle.dumps(index)) == unused_size
    assert pickle.loads(pickle.dumps(index)).get_relation_edges(3)[1].tolist() == [1]


@pytest.mark.parametrize("side", ["head", "tail"])
def test_indexed_answers_equal_known_answers(model, side):
    actual = IndexedAnswers(model.feature_extractor.index, side)
    expected = KnownAnswers(model.facts, side)
    assert np.array_equal(actual.find_answers(QUERIES), expected.find_answers(QUERIES))
    assert np.array_equal(actual.count_answers(QUERIES), expected.count_answers(QUERIES))


def test_feature_extractor_pickled_after_use_returns_same_features(model):
    expected = get_first_batch(model.feature_extractor)
    actual = get_first_batch(pickle.loads(pickle.dumps(model.feature_extractor)))
    assert np.array_equal(actual.features, expected.features)


def test_batch_features_equal_their_definitions(model):
    extractor = model.feature_extractor
    batch = get_first_batch(extractor)
    shortlists = batch.shortlists
    assert not shortlists.mask.all() and not batch.features[~shortlists.mask].any()
    edges = add_inverse_edges(model.facts, len(model.relations)).tolist()
    vectors = model.vectors[0].params["entity"]
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for block, index in np.argwhere(shortlists.mask)[::7]:
        anchor, relation = QUERIES[shortlists.rows[block]]
        candidate = shortlists.entities[block, index]
        known = [t for h, r, t in edges if (h, r) == (anchor, relation)]
        cosines = [unit_vectors[candidate] @ unit_vectors[answer] for answer in known]
        triple = model.labelled(np.array([[anchor, relation, candidate]]))
        expected = {
            "degrees/candidate_degree": np.log1p(sum(h == candidate for h, _, _ in edges)) / 3,
            "degrees/candidate_relation_degree": np.log1p(sum((r, t) == (relation, candidate) for _, r, t in edges))
            / 3,
            "degrees/is_linked": float(any((h, t) == (anchor, candidate) for h, _, t in edges)),
            "degrees/known_count": np.log1p(len(known)) / 3,
            "embedding0/score": model.vectors[0].score(triple)[0] / 4,
            "embedding0/inverse_score": model.vectors[0].score(triple, "head")[0] / 4,
            "embedding0/anchor_cosine": 2 * unit_vectors[candidate] @ unit_vectors[anchor],
            "embedding0/max_known_cosine": 2 * max([0, *cosines]),
            "embedding0/mean_known_cosine": 2 * sum(cosines) / max(len(cosines), 1),
        }
        actual = {name: batch.features[block, index, extractor.columns.index(name)] for name in expected}
        assert candidate not in known and actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("side", ["head", "tail"])
def test_scores_do_not_depend_on_chunks_or_workers(model, side, monkeypatch):
    expected = np.concatenate([model.scores(query[None], side) for query in QUERIES])
    assert np.array_equal(model.scores(QUERIES, side), expected)
    monkeypatch.setattr(features, "_MAX_PREPARED_CHUNK_COUNT", 4)
    model.feature_extractor.chunk_size = 3
    rows = np.random.default_rng(0).integers(len(QUERIES), size=60)
    for worker_count in ("1", "5"):
        monkeypatch.setenv("NPEMBED_WORKERS", worker_count)
        assert np.array_equal(model.scores(QUERIES[rows], side, np.array([[4, 2]])), expected[rows][:, [4, 2]])


def test_training_does_not_depend_on_workers(toy, small_training_budget, monkeypatch):
    results = []
    for worker_count in ("1", "3"):
        monkeypatch.setenv("NPEMBED_WORKERS", worker_count)
        results.append(npembed.train(toy, "reasoner", dim=4, epochs=1)._build_file_contents().arrays)
    assert all(np.array_equal(array, results[1][name]) for name, array in results[0].items())


@pytest.mark.parametrize("options", [{}, {"filtered": False}, {"types": "seen"}, {"candidates": ["c1", "c2", "c3"]}])
@pytest.mark.parametrize("path", [UNNAMED_FILE, FILES / "reasoner-format-2.npembed"])
def test_ranks_without_calibration_equal_ranks_of_scores(path, options):
    model = npembed.load(path)
    sizes = len(model.entities), len(model.relations), len(model.entities)
    triples = np.concatenate([np.random.default_rng(0).integers(sizes, size=(80, 3)), model.facts[:5]])
    graph = npembed.Graph(model.entities, model.relations, model.facts, test=triples)
    names = "entities", "relations", "facts", "valid_facts", "scores"
    expected = npembed.evaluate(SimpleNamespace(**{name: getattr(model, name) for name in names}), graph, **options)
    assert np.array_equal(npembed.evaluate(model, graph, **options).ranks, expected.ranks)


def test_loaded_reasoner_with_stored_indexes_answers_without_indexing(model, monkeypatch):
    expected = model.predict(None, "grandparent", "c2")
    monkeypatch.setattr("npembed.graph.triples.graph_index.add_inverse_edges", None)
    monkeypatch.setattr("npembed.graph.reasoning.reasoner.index_body_atoms", None)
    monkeypatch.setattr("npembed.graph.facts.KnownAnswers", None)
    assert npembed.load(FILES / "reasoner-format-3-indexed.npembed").predict(None, "grandparent", "c2") == expected


def test_load_orders_columns_by_stored_names(model, tmp_path):
    named = npembed.load(NAMED_FILE)
    assert named.feature_extractor.columns != model.feature_extractor.columns
    assert np.allclose(named.scores(QUERIES, "tail"), model.scores(QUERIES, "tail"), atol=1e-3)
    actual, expected = (reasoner.on(model.labelled(model.facts)).scores(QUERIES, "tail") for reasoner in (named, model))
    assert np.allclose(actual, expected, atol=1e-3)
    named.save(tmp_path / "copy.npembed", quiet=True)
    assert npembed.load(tmp_path / "copy.npembed").feature_extractor.columns == named.feature_extractor.columns


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda sources, columns: sources.update(time={"type": "time", "features": []}), "source 'time'"),
        (lambda sources, columns: sources["degrees"].update(type="other"), "of type 'other'"),
        (lambda sources, columns: sources["degrees"]["features"].append("age"), "'degrees/age'"),
        (lambda sources, columns: columns["rules"].append("embedding0/score"), "'embedding0/score'"),
        (lambda sources, columns: columns["both"].pop(), "49 inputs, but feature_columns has 48"),
    ],
)
def test_load_unsupported_feature_names_raises_input_error(corrupt, expected, tmp_path):
    contents = read_model_file(NAMED_FILE)
    corrupt(contents.document["feature_sources"], contents.document["feature_columns"])
    write_model_file(tmp_path / "model.npembed", contents)
    with pytest.raises(InputError, match=expected):
        npembed.load(tmp_path / "model.npembed")
