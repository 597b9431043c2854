"""The forecaster, and evaluation in time."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npembed
from npembed import InputError
from npembed.cli import main
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.updates import densify_gradient
from npembed.graph.forecasting.features import compute_inputs
from npembed.graph.forecasting.network import log_probabilities_vjp
from npembed.graph.forecasting.retrieval import TimedQueries
from npembed.graph.triples.events import Events
from npembed.graph.triples.history import History

ENTITY_COUNT = 30
QUERIES = np.array([(anchor, relation) for anchor in range(0, ENTITY_COUNT, 3) for relation in range(2)])


def make_graph(rows):
    rows = np.unique(rows, axis=0)
    labels = [f"e{index}" for index in range(ENTITY_COUNT)], ["calls", "visits"]
    return npembed.Graph(*labels, rows[:, :3], times={"train": rows[:, 3]})


@pytest.fixture(scope="module")
def graph():
    """Calls are random, and each is followed two steps later by a visit in the other direction."""
    calls = np.random.default_rng(0).integers([ENTITY_COUNT, 1, ENTITY_COUNT, 100], size=(700, 4))
    return npembed.split(make_graph(np.concatenate([calls, calls[:, [2, 1, 0, 3]] + [0, 1, 0, 2]])))


@pytest.fixture(scope="module")
def model(graph):
    return npembed.train(graph, "reasoner", epochs=4, dim=4, learning_rate=0.02, backend="numpy")


def test_forecaster_learns_temporal_rule_and_is_at_chance_otherwise(model, graph):
    visits, calls = (npembed.evaluate(model, graph, relations=relation) for relation in ("visits", "calls"))
    assert visits.mrr > 0.9 and visits.recency.mrr < 0.25
    assert calls.mrr == pytest.approx(calls.chance.mrr, abs=0.05)
    assert (
        "TRAINED ON" not in visits.protocol and "TRAINED ON" in npembed.evaluate(model, graph, split="train").protocol
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(time=st.integers(0, 102), seed=st.integers(0, 1000), side=st.sampled_from(["head", "tail"]))
def test_scores_do_not_depend_on_facts_at_or_after_their_time(model, time, seed, side):
    generator = np.random.default_rng(seed)
    events = model._event_history.events
    added = generator.integers([0, 0, 0, time], [ENTITY_COUNT, 2, ENTITY_COUNT, time + 3], size=(50, 4))
    kept = events.select_rows((events.times < time) | (generator.random(len(events.times)) < 0.5))
    changed = model.at(time)
    changed._event_history = History.from_events(Events.concatenate(Events(added[:, :3], added[:, 3] + 0.0), kept), 2)
    assert np.array_equal(changed.scores(QUERIES, side), model.at(time).scores(QUERIES, side))
    assert not np.array_equal(changed.at(time + 3).scores(QUERIES, side), model.at(time + 3).scores(QUERIES, side))


def test_scores_do_not_depend_on_other_queries_or_candidates(model):
    expected = np.concatenate([model.scores(query[None], "tail") for query in QUERIES])
    assert np.allclose(model.scores(QUERIES, "tail"), expected, atol=1e-6)
    assert (np.exp(expected).sum(axis=1) < 1 + 1e-5).all()
    candidates = np.random.default_rng(0).integers(ENTITY_COUNT, size=(len(QUERIES), 9))
    for lists in (candidates, candidates[:1]):
        assert np.allclose(model.scores(QUERIES, "tail", lists), np.take_along_axis(expected, lists, axis=1), atol=1e-6)


def test_network_gradients_match_finite_differences(model):
    generator = np.random.default_rng(0)
    queries = TimedQueries(*QUERIES[:4].T, np.full(4, 50.0))
    inputs = compute_inputs(model._event_history, model._config, queries)
    params = {name: array.astype(float) for name, array in model._params.items() if name != "popularity"}
    cotangent = generator.normal(size=inputs["candidates"].shape) * (inputs["candidates"] >= 0)
    mask = generator.random((4, 4))
    gradients = log_probabilities_vjp(params, inputs, mask)[1](cotangent)
    for name, array in params.items():
        direction = generator.normal(size=array.shape)
        up, down = (
            log_probabilities_vjp(params | {name: array + step * direction}, inputs, mask)[0] for step in (1e-7, -1e-7)
        )
        slope = (densify_gradient(NumpyBackend(), gradients[name], array) * direction).sum()
        assert slope == pytest.approx(((up - down) * cotangent).sum() / 2e-7, rel=1e-4, abs=1e-5), name


@pytest.mark.parametrize("model_name", ["reasoner", "distmult"])
def test_evaluate_ranks_equal_brute_force_protocol(model, graph, model_name):
    predictor = model if model_name == "reasoner" else npembed.train(graph, model_name, dim=4, epochs=1)
    result = npembed.evaluate(predictor, graph)
    all_events = Events.concatenate(*map(graph.get_events, ("train", "valid", "test")))
    if model_name == "reasoner":
        predictor = model.on_history(graph, ["test"])
    for row in range(0, len(graph.test), 9):
        (head, relation, tail), time = graph.test[row], graph.times["test"][row]
        scores = (predictor.at(time) if predictor.uses_time else predictor).scores(graph.test[row, None, :2], "tail")[0]
        is_query = (all_events.triples[:, :2] == (head, relation)).all(axis=1)
        negatives = np.delete(scores, all_events.triples[is_query & (all_events.times == time), 2])
        assert result.ranks[row, 1] == 1 + (negatives > scores[tail]).sum() + (negatives == scores[tail]).sum() / 2
        assert result.is_recurring[row] == (tail in all_events.triples[is_query & (all_events.times < time), 2])
    assert [group.group for group in result.summary][3:6] == ["new facts", "recurring facts", "recency"]
    assert pickle.loads(pickle.dumps(result)).recency == result.recency


def test_add_facts_changes_forecast_and_survives_saving(model, tmp_path):
    updated = model.at(None)
    updated.add_facts(npembed.Graph(["new", "e3"], ["calls"], [[0, 0, 1]] * 2, times={"train": [200, 200]}))
    assert (updated.time, len(updated.facts), len(model.entities)) == ("201", len(model.facts) + 1, ENTITY_COUNT)
    expected = updated.predict("e3", "visits", time=202, top=3)
    assert expected[0].tail == "new" and expected[0].probability == pytest.approx(np.exp(expected[0].score))
    updated.save(tmp_path / "model", quiet=True)
    assert npembed.load(tmp_path / "model").predict("e3", "visits", time=202, top=3) == expected


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ([("e1", "calls", "e2")], "no times"),
        ([("e1", "calls", "e2", "2024-01-01")], "must be plain numbers"),
        (npembed.Graph(["e1"], ["writes"], [[0, 0, 0]], times={"train": [5]}), "Unknown relation 'writes'"),
    ],
)
def test_add_facts_invalid_events_raise_input_error(model, facts, message):
    with pytest.raises(InputError, match=message):
        model.at(None).add_facts(facts)


def test_add_facts_with_bare_ids_adds_only_prefixed_entities():
    model = npembed.train([(f"user:{n % 3}", "rates", f"film:{n}", 2000 + n) for n in range(9)], "reasoner", epochs=1)
    entity_count = len(model.entities)
    model.add_facts([("1", "rates", "77", 2010)])
    assert model.entities[entity_count:] == ["film:77"]


def test_train_on_two_events_ranks_every_entity():
    model = npembed.train([("a", "r", "b", 2001), ("a", "r", "c", 2002)], "reasoner", epochs=1)
    assert len(model.predict("a", include_known=True)) == 3


def test_explain_cites_only_earlier_events(model, graph):
    (head, _, tail), time = graph.train[graph.train[:, 1] == 1][300], graph.times["train"][graph.train[:, 1] == 1][300]
    reasons = model.explain(f"e{head}", "visits", f"e{tail}", time=time)
    assert reasons[0].rule == "visits(x, y) <- earlier calls(y, x)" and reasons[0].confidence > 0.8
    assert f"{time - 2:g}" in reasons[0].times and all(
        float(text) < time for reason in reasons for text in reason.times
    )


def test_earlier_answers_are_skipped_only_where_relation_does_not_recur():
    generator = np.random.default_rng(0)
    calls = generator.integers([ENTITY_COUNT, 1, 3, 50], size=(100, 4))
    pairs = np.argwhere(np.ones((ENTITY_COUNT, ENTITY_COUNT)))[generator.permutation(900)[:800]]
    visits = np.column_stack([pairs[:, 0], np.ones(800, int), pairs[:, 1], generator.integers(50, size=800)])
    graph = npembed.split(make_graph(np.concatenate([calls, visits])))
    model = npembed.train(graph, "reasoner", epochs=1, dim=2, backend="numpy")
    known = set(model.labelled(model.facts))
    for relation, has_known in (("calls", True), ("visits", False)):
        assert bool(known & {row[:3] for row in model.predict("e5", relation, top=30)}) == has_known
    assert "relations that do not recur" in npembed.evaluate(model, graph).protocol


def test_training_is_independent_of_test_split_and_time_unit(graph):
    scaled = replace(graph, times={name: 3600 * times + 1e9 for name, times in graph.times.items()})
    expected, actual = (
        npembed.train(source, "reasoner", epochs=1, dim=2, backend="numpy").scores(QUERIES, "tail")
        for source in (graph, scaled.select_rows("test", slice(0)))
    )
    assert np.allclose(actual, expected, atol=1e-3)


def test_train_with_option_of_static_reasoner_raises_input_error(graph):
    with pytest.raises(InputError, match="already_linked does not apply"):
        npembed.train(graph, "reasoner", already_linked=False)


def test_format_4_file_keeps_its_answers():
    best = npembed.load(Path(__file__).parents[2] / "files" / "forecaster-format-4.npembed").predict("Ada", "calls")[0]
    assert (best.tail, best.probability) == ("Bob", pytest.approx(0.5910, abs=1e-4))


def test_commands_forecast_from_log_file(tmp_path, monkeypatch, capsys):
    def run_command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    rows = (
        f"p{person},calls,p{(person + day % 2 + 1) % 6},2024-03-{day:02}\n"
        for day in range(1, 29)
        for person in range(6)
    )
    Path("log.csv").write_text("".join(rows))
    Path("new.csv").write_text("p0,calls,Zoe,2024-03-29\n")
    assert "recency" in json.loads(run_command("train log.csv --model reasoner --epochs 1 -o m --json"))
    assert "Zoe" in run_command("predict m --head p0 --relation calls --on new.csv")
    assert "at 2024-03-04, 2024-03-02\n" in run_command("explain m p0 calls p1 --time 2024-03-05")
    run_command("predict m --head p0 --relation calls --time soon", 2)
    run_command("similar m p0", 2)
    run_command("train new.csv --grow m -o grown")
    assert npembed.load("grown").time == "2024-03-30"
