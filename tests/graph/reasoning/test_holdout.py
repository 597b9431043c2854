"""The reasoner is as good from one file as from a directory, and does not fall below its embedding."""

from dataclasses import replace

import numpy as np
import pytest

import npembed
from npembed.graph.experiments.holdout import train_and_evaluate
from npembed.graph.reasoning import fitting
from npembed.graph.reasoning.holdout import draw_reranker_holdout

SMALL = {"dim": 32, "backend": "numpy"}
PARTNERS = {
    "mirror": lambda a, b: (b, "r", a),
    "inverse": lambda a, b: (b, "s", a),
    "synonym": lambda a, b: (a, "s", b),
}
TRAINERS = {
    "function": lambda facts: npembed.train(facts, "reasoner", **SMALL),
    "command": lambda facts: train_and_evaluate(npembed.read_graph(facts), "reasoner", **SMALL)[0],
    "split": lambda facts: npembed.train(npembed.split(facts, test=0), "reasoner", **SMALL),
}


@pytest.fixture(autouse=True)
def medium_training_budget(monkeypatch):
    monkeypatch.setitem(fitting.TRAINING_BUDGETS, "default", fitting.TrainingBudget(1000, 30, 1, 4))
    monkeypatch.setattr(fitting, "_MAX_NETWORK_COUNT", 1)


def make_paired_facts(partner, missing_count):
    """Return random facts, each with its partner but for `missing_count` of them, and those missing partners."""
    pairs = np.unique(np.sort(np.random.default_rng(0).integers(150, size=(600, 2))), axis=0)
    pairs = [(f"e{a}", f"e{b}") for a, b in np.random.default_rng(1).permutation(pairs) if a != b]
    partners = [PARTNERS[partner](a, b) for a, b in pairs]
    return [(a, "r", b) for a, b in pairs] + partners[missing_count:], partners[:missing_count]


@pytest.mark.parametrize(("partner", "trainer"), [*zip(PARTNERS, TRAINERS, strict=True), ("mirror", "split")])
def test_reasoner_missing_partners_rank_first_with_high_probability(partner, trainer):
    facts, missing = make_paired_facts(partner, 25)
    model = TRAINERS[trainer](facts)
    known = set(model.labelled(model.facts))
    implied = [fact for fact, body in zip(missing, facts, strict=False) if body in known]
    assert npembed.evaluate(model, implied).mrr >= max(0.9, npembed.evaluate(model.vectors[0], implied).mrr - 0.02)
    assert np.median([model.explain(*fact).probability for fact in implied]) > 0.4


def test_reasoner_from_single_file_matches_directory(family_graph):
    one_file = family_graph.labelled(np.concatenate([family_graph.train, family_graph.valid]))
    test = family_graph.labelled(family_graph.test)
    model = npembed.train(one_file, "reasoner", **SMALL)
    from_directory = npembed.train(family_graph, "reasoner", **SMALL)
    assert npembed.evaluate(model, test).mrr >= npembed.evaluate(from_directory, test).mrr - 0.01
    links = [link for relation in model.relations for link in model.predict(relation=relation, top=200)]
    hit_count = len(set(test) & {link[:3] for link in links})
    assert sum(link.probability for link in links) == pytest.approx(hit_count, rel=0.15)


def test_holdout_keeps_mirrors_together_if_none_is_missing():
    graph = draw_reranker_holdout(npembed.read_graph(make_paired_facts("mirror", 0)[0]), None)
    valid = set(graph.labelled(graph.valid))
    assert valid and valid == {(tail, relation, head) for head, relation, tail in valid}


def test_holdout_keeps_a_validation_split_that_omits_implied_triples():
    graph = npembed.split(make_paired_facts("mirror", 100)[0], test=0)
    assert draw_reranker_holdout(graph, None) is not None
    one_direction = graph.valid[graph.valid[:, 0] < graph.valid[:, 2]]
    assert draw_reranker_holdout(replace(graph, valid=one_direction), None) is None


def test_holdout_adds_relations_that_validation_lacks(family_graph):
    graph = npembed.split(family_graph, test=0, relations="mother")
    holdout = draw_reranker_holdout(graph, "mother")
    assert set(holdout.labelled(holdout.valid)) > set(graph.labelled(graph.valid))
    assert len(np.unique(holdout.valid[:, 1])) == len(graph.relations)


def test_reasoner_ignores_validation_triples_that_duplicate_train(toy, small_training_budget):
    model = npembed.train(replace(toy, valid=toy.train[:20]), "reasoner", vectors=())
    assert len(model.facts) == len(toy.train)


def test_reasoner_without_room_for_test_split_trains_without_metrics():
    graph = npembed.read_graph([(f"e{index}", "next", f"e{index + 1}") for index in range(50)])
    model, evaluation = train_and_evaluate(graph, "reasoner", vectors=())
    assert evaluation is None and len(model.facts) == 50
