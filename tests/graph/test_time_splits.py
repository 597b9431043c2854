"""Splits, holdouts and jobs of several runs never train on an event at or after one that they hold out."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import npembed
from npembed import Graph, InputError, split
from npembed.graph import splitting
from npembed.graph.experiments import auditing, holdout
from npembed.graph.graph import SPLITS

OPTIONS = {"dim": 4, "epochs": 1, "backend": "numpy"}


@pytest.fixture(scope="module")
def log():
    """Return shuffled events on 50 days. Each random pair recurs for three days, and cannot be foreseen before."""
    generator = np.random.default_rng(0)
    triples = np.stack(np.unravel_index(generator.permutation(30 * 2 * 30)[:200], (30, 2, 30)), axis=1).repeat(3, 0)
    times = (generator.integers(48, size=(200, 1)) + np.arange(3)).ravel()
    order = generator.permutation(600)
    options = {"times": {"train": times[order]}, "weights": {"train": times[order] + 1}}
    return Graph([f"e{index}" for index in range(30)], ["calls", "pays"], triples[order], **options)


def assert_chronological(graph):
    times = [split_times for split_times in graph.times.values() if len(split_times)]
    assert len(times) > 1 and all(earlier.max() < later.min() for earlier, later in pairwise(times))


def replace_times(graph, times):
    return replace(graph, times={"train": times})


@pytest.mark.parametrize("relations", [None, "pays"])
def test_split_with_times_is_chronological_and_keeps_every_event(log, relations):
    graph = split(log, relations=relations)
    assert_chronological(graph)
    assert sum(len(getattr(graph, name)) for name in SPLITS) == 600
    assert all(45 < len(getattr(graph, name)) < 75 for name in SPLITS[1:])
    assert all(np.array_equal(graph.weights[name], graph.times[name] + 1) for name in SPLITS)
    assert_chronological(split(graph, 0.3, 0.2))


def test_split_by_latest_holds_out_each_heads_last_events():
    rows = [(head, "r", f"t{step}", step + offset) for head, offset in (("a", 10), ("b", 100)) for step in range(10)]
    rows += [("c", "r", f"t{step}", 500) for step in range(10)]
    graph = split(rows, 0.2, 0.1, by="latest")
    assert graph.times["valid"].tolist() == [17, 18, 107, 108] and graph.times["test"].tolist() == [19, 109]


def test_split_by_random_or_with_one_time_equals_split_without_times(log):
    expected = split(log.drop_times())
    for graph in (split(log, by="random"), split(replace_times(log, np.zeros(600)))):
        assert not graph.times and np.array_equal(graph.test, expected.test)


def test_split_impossible_requests_raise_with_cause(log):
    with pytest.raises(InputError, match=r"2 distinct times.*by='random'"):
        split(replace_times(log, log.times["train"] % 2))
    with pytest.raises(InputError, match="requires times"):
        split(log.drop_times(), by="latest")
    with pytest.raises(InputError, match="train would have none"):
        split(log, 0.5, 0.5)
    with pytest.raises(InputError, match="between train and test"):
        split(split(log), valid=0, test=5)
    with pytest.raises(InputError, match="No head has enough events"):
        split(log, 1, 1, by="latest")


def test_holdout_helpers_keep_times_in_order(log):
    graph = splitting.split_for_holdout_run(log)
    valid_only = splitting.draw_target_holdout(log, "pays")
    two_times = splitting.split_for_holdout_run(replace_times(log, log.times["train"] // 40))
    for result in (graph, valid_only, two_times, splitting.return_valid_to_train(graph)):
        assert_chronological(result)
    halved = splitting.halve_validation(valid_only)
    assert_chronological(halved)
    assert len(halved.test) and len(halved.valid) + len(halved.test) == len(valid_only.valid)


def test_train_and_evaluate_holds_out_latest_events_and_refits_on_all(log, monkeypatch):
    evaluated_graphs = []
    monkeypatch.setattr(holdout, "evaluate", lambda model, graph, **options: evaluated_graphs.append(graph))
    model, _ = holdout.train_and_evaluate(log, "distmult", **OPTIONS)
    assert_chronological(evaluated_graphs[0])
    assert len(model.facts) == 200
    holdout.train_and_evaluate(replace_times(log, np.zeros(600)), "distmult", **OPTIONS)
    assert not evaluated_graphs[1].times


def test_jobs_of_several_runs_accept_times(log, assert_same_params):
    [model] = npembed.train_many(split(log), [{}], "distmult", **OPTIONS)
    assert_same_params(model, npembed.train(split(log).drop_times(), "distmult", **OPTIONS))
    expected = npembed.evaluate(model, split(log)).mrr
    assert npembed.repeat(log, "distmult", seeds=2, **OPTIONS)[0].values[0] == expected
    rows = npembed.compare(log, ["distmult", "complex"], seeds=1, **OPTIONS)
    assert {row.model: row.mrr for row in rows}["distmult"] == expected
    tuning = npembed.tune(log, "distmult", trials=1, space={"learning_rate": [0.1]}, **OPTIONS)
    assert len(tuning.model.facts) == 200


def test_audit_trains_only_on_facts_before_those_it_scores(log, monkeypatch):
    first_times = {}
    for triple, time in zip(log.labelled(log.train), log.times["train"], strict=True):
        first_times[triple] = min(time, first_times.get(triple, time))
    score_fold = auditing._score_fold
    gaps = []

    def record_gap(trained, graph, facts, fold):
        last_trained = max(map(first_times.get, trained.labelled(trained.facts)))
        gaps.append(min(map(first_times.get, graph.labelled(facts[fold.rows]))) - last_trained)
        return score_fold(trained, graph, facts, fold)

    monkeypatch.setattr(auditing, "_score_fold", record_gap)
    rows = npembed.audit(log, "distmult", top=None, **OPTIONS)
    assert len(gaps) == 3 and min(gaps) > 0
    assert "earliest period is not scored" in rows.title and len({row[:3] for row in rows}) == len(rows) > 100


def test_grow_and_rules_count_a_recurring_fact_once(log):
    model = npembed.train(log, "distmult", **OPTIONS)
    grown = npembed.grow(model, [("new", "calls", "e1", 60), ("new", "calls", "e1", 61)], epochs=1)
    assert len(grown.facts) == 201
    assert list(npembed.mine_rules(model, log, min_confidence=0)) == list(npembed.mine_rules(model, min_confidence=0))
