"""Every trained graph model pickles, copies, saves and loads with the same answers, in every state."""

import copy
import pickle
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import npembed
from npembed.models import MODELS, DistMult, Model, register

TINY = {"dim": 8, "epochs": 1}
TRAINERS = {
    "numpy": lambda graph: npembed.train(graph, "transh", backend="numpy", **TINY),
    "jax": lambda graph: npembed.train(graph, "distmult", backend="jax", **TINY),
    "als": lambda graph: npembed.train(graph, "rescal-als", **TINY),
    "grown": lambda graph: npembed.grow(npembed.train(graph, **TINY), [("new", "a", "e1")], epochs=1),
    "reasoner": lambda graph: npembed.train(graph, "reasoner", **TINY),
    "reasoner of one file": lambda graph: npembed.train(graph.labelled(graph.train), "reasoner", **TINY),
    "reasoner on another graph": lambda graph: npembed.train(graph, "reasoner", vectors=()).on(graph),
}


def collect_answers(model):
    return [model.predict(*query) for query in (("e1", "a"), (None, "b", "e2"), ("e1", None, "e2"), (None, "c"))]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_copies_answer_the_same_before_and_after_queries(trainer, toy, small_training_budget, tmp_path):
    def reload(model):
        model.save(tmp_path / "model.npembed", quiet=True)
        return npembed.load(tmp_path / "model.npembed")

    model = TRAINERS[trainer](toy)
    copiers = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), reload]
    fresh_copies = [make_copy(model) for make_copy in copiers]
    expected = collect_answers(model)
    for fresh_copy in fresh_copies:
        assert collect_answers(fresh_copy) == expected
    for make_copy in copiers:
        assert collect_answers(make_copy(model)) == collect_answers(make_copy(fresh_copies[-1])) == expected


def test_evaluation_pickles(toy):
    result = npembed.evaluate(npembed.Popularity(toy), toy)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@dataclass(frozen=True)
class Shift(Model):
    def query(self, h, r):
        return h + r


def make_embedding(model, graph, convert=np.asarray):
    generator = np.random.default_rng(0)
    params = {"entity": generator.normal(size=(23, 4)), "relation": generator.normal(size=(3, 4))}
    params = {name: convert(array.astype(np.float32)) for name, array in params.items()}
    return npembed.Embedding(model, params, graph.entities, graph.relations, facts=graph.train)


def test_load_rejects_edited_formula(toy, tmp_path):
    make_embedding(Shift(), toy).save(tmp_path / "model", quiet=True)
    edited = type("Shift", (Model,), {"query": lambda self, h, r: h - r})
    with mock.patch.dict(MODELS):
        register(Shift)
        assert npembed.load(tmp_path / "model").model == Shift()
        register(edited)
        with pytest.raises(npembed.InputError, match="another formula"):
            npembed.load(tmp_path / "model")


def test_load_rejects_subclass_that_kept_builtin_name(toy, tmp_path):
    subclass = type("Squared", (DistMult,), {"name": "distmult", "query": lambda self, h, r: h * r * r})
    make_embedding(subclass(), toy).save(tmp_path / "model", quiet=True)
    with pytest.raises(npembed.InputError, match="another formula"):
        npembed.load(tmp_path / "model")


def test_embedding_accepts_jax_arrays(toy):
    import jax.numpy as jnp

    actual = make_embedding(DistMult(), toy, jnp.asarray)
    assert collect_answers(actual) == collect_answers(make_embedding(DistMult(), toy))


def test_embedding_without_head_query_ranks_as_its_score(toy):
    by_score = type("ByScore", (Model,), {"score": lambda self, h, r, t: ((h + r) * t).sum(axis=-1)})
    actual, expected = (make_embedding(model, toy) for model in (Shift(), by_score()))
    lists = {"head": [toy.entities[row % 5 :] for row in range(len(toy.test))]}
    for options in ({}, {"types": "seen"}, {"candidates": lists}):
        assert np.array_equal(*(npembed.evaluate(model, toy, **options).ranks for model in (actual, expected)))
    assert [row.head for row in actual.predict(None, "a", "e1")] == [
        row.head for row in expected.predict(None, "a", "e1")
    ]
