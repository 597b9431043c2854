"""On a graph where nothing can be predicted, every way to train reports chance, and probabilities add up."""

import json

import numpy as np
import pytest

import npembed
from npembed.cli import main
from npembed.core.arrays import sigmoid
from npembed.graph.predictor import compute_link_scores
from npembed.graph.reasoning import fitting

ENTITY_COUNT = 120
SMALL_OPTIONS = {"dim": 16, "epochs": 6, "backend": "numpy"}
# The rows that are generated from each random pair (a, b).
REDUNDANCIES = {
    "mirrors": lambda a, b: [(a, "r", b), (b, "r", a)],
    "inverses": lambda a, b: [(a, "r", b), (b, "s", a)],
    "synonyms": lambda a, b: [(a, "r", b), (a, "s", b)],
    "partial synonyms and inverses": lambda a, b: [(a, "r", b), (a, "s", b), (b, "t", a)][: 2 + (a + b) % 2],
    "repeated rows": lambda a, b: [(a, "r", b)] * 3,
    "weights": lambda a, b: [(a, "r", b, 10.0 ** ((a * b) % 7)), (b, "r", a, 1.5)],
}


def make_random_facts(redundancy, seed=0):
    pairs = np.random.default_rng(seed).integers(ENTITY_COUNT, size=(600, 2)).tolist()
    rows = [row for a, b in pairs if a != b for row in REDUNDANCIES[redundancy](a, b)]
    return [(f"e{head}", relation, f"e{tail}", *weight) for head, relation, tail, *weight in rows]


def assert_near_chance(mrr):
    chance = np.mean(1 / np.arange(1, ENTITY_COUNT + 1))
    assert mrr < 2.2 * chance


@pytest.mark.parametrize("redundancy", REDUNDANCIES)
@pytest.mark.parametrize("model", ["complex", "rescal-als", "reasoner"])
def test_train_command_reports_chance(model, redundancy, small_training_budget, tmp_path, capsys):
    rows = make_random_facts(redundancy)
    header = ("head", "relation", "tail", "weight")[: len(rows[0])]
    (tmp_path / "facts.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
    arguments = ["--model", model, "--dim", "16", "--epochs", "6", "--backend", "numpy", "--json", "--quiet"]
    assert main(["train", str(tmp_path / "facts.csv"), "-o", str(tmp_path / "model.npembed"), *arguments]) == 0
    report = json.loads(capsys.readouterr().out)
    assert_near_chance(report["mrr"])
    assert "lookup" not in report["protocol"]


@pytest.mark.parametrize("redundancy", REDUNDANCIES)
def test_split_repeat_compare_and_tune_report_chance(redundancy):
    facts = make_random_facts(redundancy, seed=1)
    graph = npembed.split(facts)
    assert_near_chance(npembed.evaluate(npembed.train(graph, **SMALL_OPTIONS), graph).mrr)
    assert_near_chance(npembed.repeat(facts, "complex", seeds=2, **SMALL_OPTIONS)[0].mean)
    assert_near_chance(npembed.compare(facts, ["distmult", "transe"], seeds=1, **SMALL_OPTIONS)[0].mrr)
    assert_near_chance(npembed.tune(facts, "complex", trials=1, **SMALL_OPTIONS).valid_mrr)


@pytest.mark.parametrize("redundancy", ["mirrors", "inverses", "synonyms"])
def test_protocol_counts_test_triples_that_train_implies(redundancy):
    facts = list(dict.fromkeys(make_random_facts(redundancy)))
    is_test = np.random.default_rng(0).random(len(facts)) < 0.2
    splits = {
        name: [facts[row] for row in np.flatnonzero(mask)] for name, mask in (("train", ~is_test), ("test", is_test))
    }
    train = set(splits["train"])
    partners = {"r": "r" if redundancy == "mirrors" else "s", "s": "r"}
    expected = sum(
        ((h, partners[r], t) if redundancy == "synonyms" else (t, partners[r], h)) in train
        for h, r, t in splits["test"]
    )
    assert (
        f"a lookup in train answers {expected} of them" in npembed.evaluate(npembed.Popularity(splits), splits).protocol
    )


@pytest.mark.parametrize("options", [{"vectors": ()}, SMALL_OPTIONS, SMALL_OPTIONS | {"relations": "r0"}], ids=str)
@pytest.mark.parametrize("has_valid", [True, False])
def test_probabilities_add_up_to_holdout_size(options, has_valid, monkeypatch):
    monkeypatch.setitem(fitting.TRAINING_BUDGETS, "default", fitting.TrainingBudget(400, 30, 1, 1))
    monkeypatch.setattr(fitting, "_MAX_NETWORK_COUNT", 1)
    ids = np.random.default_rng(2).integers([200, 2, 200], size=(3000, 3))
    facts = [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids]
    model = npembed.train({"train": facts[300:], "valid": facts[:300]} if has_valid else facts, "reasoner", **options)
    for relation in range(2):
        queries = np.column_stack([np.arange(200), np.full(200, relation)])
        probabilities = np.sort(sigmoid(compute_link_scores(model, queries, "tail", np.arange(200))), axis=None)
        assert probabilities.sum() == pytest.approx(150, rel=0.15)
        assert probabilities[-100:].mean() < 3 * probabilities.mean()
