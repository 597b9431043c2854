import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import npembed
from npembed import InputError, evaluate, train
from npembed.models import MODELS


@pytest.fixture(scope="module")
def transh_embedding(family_graph):
    return train(family_graph, "transh", epochs=3, dim=16)


def test_evaluate_ranks_equal_ranks_from_predict(transh_embedding, family_graph):
    graph = family_graph
    held_out = set(graph.labelled(np.concatenate([graph.valid, graph.test])))
    for triple, ranks in zip(graph.labelled(graph.test[:25]), evaluate(transh_embedding, graph).ranks, strict=False):
        h, r, t = triple
        for side, query, rank in (("head", (None, r, t), ranks[0]), ("tail", (h, r, None), ranks[1])):
            predictions = transh_embedding.predict(*query, top=1000, types="none")
            assert [row[:3] for row in predictions if row[:3] == triple or row[:3] not in held_out].index(
                triple
            ) + 1 == rank
            assert transh_embedding.predict(*query, top=3, types="none") == predictions[:3]
            np.testing.assert_allclose(
                [row.score for row in predictions],
                transh_embedding.score([row[:3] for row in predictions], side),
                atol=1e-12,
            )


def test_predict_skips_known_facts_without_include_known(transh_embedding, family_graph):
    h, r, t = fact = family_graph.labelled(family_graph.train)[0]
    for query in ((h, r, None), (None, r, t), (h, None, t)):
        assert fact not in [row[:3] for row in transh_embedding.predict(*query, top=1000, types="none")]
        assert (fact, True) in [
            (row[:3], row.known) for row in transh_embedding.predict(*query, top=1000, include_known=True)
        ]


def test_score_equals_model_formula_on_stored_vectors(transh_embedding):
    expected = transh_embedding.model.score(
        transh_embedding.vector("Ada"),
        transh_embedding.relation("mother"),
        transh_embedding.vector(transh_embedding.entities[5]),
    )
    assert transh_embedding.score([("Ada", "mother", transh_embedding.entities[5])])[0] == pytest.approx(
        expected, rel=1e-6
    )
    assert len(transh_embedding.params["translation"]) == len(transh_embedding.relations)


def test_similar_returns_nearest_other_entities(transh_embedding):
    table, ada = transh_embedding.params["entity"], transh_embedding.vector("Ada")
    nearest = np.argsort(np.linalg.norm(table - ada, axis=1))[1:4]
    assert [row.entity for row in transh_embedding.similar("Ada", 3)] == [transh_embedding.entities[i] for i in nearest]
    cosines = np.sort(table @ ada / np.linalg.norm(table, axis=1) / np.linalg.norm(ada))
    assert transh_embedding.similar("Ada", 1, "cosine")[0].similarity == pytest.approx(cosines[-2], abs=1e-6)


def test_predict_invalid_labels_raise_input_error(transh_embedding):
    with pytest.raises(InputError, match=r"Unknown entity 'ada'\. Did you mean 'Ada'"):
        transh_embedding.predict(head="ada", relation="mother")
    with pytest.raises(InputError, match="Did you mean 'mother'"):
        transh_embedding.score([("Ada", "mothr", "Ada")])
    with pytest.raises(InputError, match="exactly two"):
        transh_embedding.predict(head="Ada")
    with pytest.raises(InputError, match="list of"):
        transh_embedding.score(("Ada", "mother", "Ada"))


@pytest.mark.parametrize("model", MODELS)
def test_save_and_load_preserve_labels_scores_and_facts(model, tmp_path, assert_same_params, capsys):
    labels = ["NA", "null", "None", "007", "7", '12"', "é\n<b>"]
    facts = [(a, r, b) for a, b in pairwise(labels) for r in ("has", "has_inverse")]
    embedding = train(facts, model, epochs=1, dim=8)
    embedding.save(tmp_path / "m")
    assert "training facts (12)" in capsys.readouterr().err
    loaded = npembed.load(tmp_path / "m")
    assert_same_params(embedding, loaded)
    assert (loaded.entities, loaded.relations) == (labels, ["has", "has_inverse"])
    assert (loaded.model, loaded.settings, loaded.history) == (embedding.model, embedding.settings, embedding.history)
    assert loaded.predict("007", "has") == embedding.predict("007", "has")
    assert "<b>" not in loaded.predict("007", "has")._repr_html_()
    embedding.save(tmp_path / "m", include_facts=False)
    assert npembed.load(tmp_path / "m").facts is None and not capsys.readouterr().err


def test_load_format_1_file_preserves_answers():
    embedding = npembed.load(Path(__file__).parents[1] / "files" / "graph-format-1.npembed")
    assert (embedding.entities, embedding.relations, embedding.names) == (["a", "007", "é"], ["r"], {"a": "Ada"})
    assert embedding.score([("a", "r", "007")]).tolist() == [-4]
    assert embedding.score([("a", "r", "007")], side="head").tolist() == [-1]
    assert [row.tail for row in embedding.predict("a", "r", types="none")] == ["é", "a"]
    assert (embedding.settings["dim"], embedding.epoch, embedding.history[0].loss) == (2, 1, 0.5)


def test_train_load_and_evaluate_run_without_jax(tmp_path, family_graph):
    train(family_graph, "transh", epochs=1, backend="jax").save(tmp_path / "m")
    program = """
import sys
sys.modules["jax"] = sys.modules["optax"] = None
import npembed
assert "numpy" not in sys.modules
assert npembed.evaluate(npembed.load(sys.argv[1]), "family").mrr > 0.1
assert npembed.train("family", "rescal", epochs=10**4, on_epoch=lambda epoch: True).predict("Ada", "mother")
try:
    npembed.train("family", backend="jax")
except ImportError as error:
    print(error)
"""
    process = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "m"], capture_output=True, text=True, check=True
    )
    assert 'pip install ".[jax]"' in process.stdout


def test_predict_after_editing_params_uses_new_values(toy, tmp_path):
    npembed.train(toy, "transh", epochs=0, dim=4, init_scale=1.0, norm="l2").save(tmp_path / "model", quiet=True)
    loaded = npembed.load(tmp_path / "model")
    before = loaded.predict("e0", "a", top=3)
    loaded.params["entity"][1:] *= np.linspace(2, 0, 22, dtype=np.float32)[:, None]
    fresh = npembed.Embedding(loaded.model, loaded.params, loaded.entities, loaded.relations, facts=loaded.facts)
    assert loaded.predict("e0", "a", top=3) == fresh.predict("e0", "a", top=3) != before
