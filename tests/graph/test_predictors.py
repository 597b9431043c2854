"""The `Predictor` interface: every predictor is ranked and queried alike, among all entities or explicit candidates."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import npembed
from bench.support.planted_errors import measure_audit
from npembed import Embedding, InputError, Popularity, evaluate, train
from npembed.core.errors import DivergenceError
from npembed.graph.facts import replace_metadata
from npembed.graph.labels import get_entity_id, get_triple_ids, has_label
from npembed.graph.tasks import TripleClassifier, classify_entities
from npembed.models import DistMult

ENTITY_TYPES = {f"e{i}": "odd" if i % 2 else "even" for i in range(15)}


def make_custom_predictor(model, **overrides):
    return SimpleNamespace(
        **{name: getattr(model, name) for name in ("entities", "relations", "facts", "scores")} | overrides
    )


@pytest.fixture(scope="module", params=["transh", "popularity"])
def model(request, toy):
    return Popularity(toy) if request.param == "popularity" else train(toy, "transh", epochs=0, dim=6, init_scale=1.0)


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize(
    "constraint", [{}, {"types": "seen"}, {"types": ENTITY_TYPES}, {"candidates": list(ENTITY_TYPES)}], ids=list
)
def test_fast_counters_match_reference_counter(model, toy, constraint, filtered):
    actual, expected = (
        evaluate(x, toy, filtered=filtered, memory_budget=0.004, **constraint)
        for x in (model, make_custom_predictor(model))
    )
    np.testing.assert_array_equal(actual.ranks, expected.ranks)
    assert (
        actual.popularity.mrr
        == evaluate(make_custom_predictor(Popularity(toy)), toy, filtered=filtered, **constraint).mrr
    )


def test_custom_predictor_supports_predict_and_tasks(model, toy):
    custom_predictor = make_custom_predictor(model)
    for query in (("e1", "a", None), (None, "b", "e2"), ("e1", None, "e2"), (None, "a", None)):
        assert [x[:3] for x in npembed.predict(custom_predictor, *query)] == [x[:3] for x in model.predict(*query)]
    assert classify_entities(custom_predictor, "a", ["e1"]) == classify_entities(model, "a", ["e1"])
    assert TripleClassifier(custom_predictor, toy).thresholds == TripleClassifier(model, toy).thresholds


def test_evaluate_invalid_predictor_raises(model, toy):
    with pytest.raises(DivergenceError):
        evaluate(make_custom_predictor(model, scores=lambda *arguments: model.scores(*arguments) * np.nan), toy)
    with pytest.raises(InputError, match="a row for each query"):
        evaluate(make_custom_predictor(model, scores=lambda *arguments: np.zeros(3)), toy)
    with pytest.raises(InputError, match="has no facts or scores"):
        evaluate(toy, toy)


def test_explicit_candidates_match_brute_force_and_limit_scoring(model, toy):
    triples = toy.labelled(toy.test)
    known = set(toy.labelled(np.concatenate([toy.train, toy.valid, toy.test])))
    generator = np.random.default_rng(0)
    per_triple = [list(generator.choice(toy.entities, generator.integers(2, 7))) for _ in triples]
    per_relation = {"a": toy.entities[:5], "b": toy.entities[3:9], "c": toy.entities[-4:]}
    candidate_counts = []

    def record_scores(queries, side, candidates):
        candidate_counts.append(candidates.shape[1])
        return model.scores(queries, side, candidates)

    for candidates, lists in ((per_triple, per_triple), (per_relation, [per_relation[r] for _, r, _ in triples])):
        expected = []
        for (h, r, t), tails in zip(triples, lists, strict=True):
            positive_score, *negative_scores = model.score(
                [(h, r, t), *((h, r, x) for x in tails if (h, r, x) not in known)]
            )
            expected.append(
                [
                    1
                    + sum(x > positive_score for x in negative_scores)
                    + sum(x == positive_score for x in negative_scores) / 2
                ]
            )
        for predictor in (model, make_custom_predictor(model, scores=record_scores)):
            result = evaluate(predictor, toy, candidates={"tail": candidates})
            assert result.ranks.tolist() == expected and "tails only" in result.protocol
    assert max(candidate_counts) <= 7
    np.testing.assert_array_equal(evaluate(model, toy, candidates=toy.entities).ranks, evaluate(model, toy).ranks)
    with pytest.raises(InputError, match="has 2 lists"):
        evaluate(model, toy, candidates=per_triple[:2])


@pytest.fixture(scope="module")
def shop_facts():
    """People who buy goods of their own parity, and know each other."""
    generator = np.random.default_rng(0)
    buys = [(f"p{p}", "buys", f"g{2 * g + p % 2}") for p in range(60) for g in generator.choice(12, 7, replace=False)]
    return buys + [(f"p{p}", "knows", f"p{(p + 2) % 60}") for p in range(60)]


def test_evaluate_tail_only_candidates_skip_head_side(shop_facts):
    graph = npembed.split(shop_facts, relations="buys")
    assert evaluate(Popularity(graph), graph, candidates=[f"g{g}" for g in range(24)]).sides == ["tail"]


def test_predict_with_target_relation_and_node_table_applies_types(shop_facts, tmp_path):
    labels = sorted({label for fact in shop_facts for label in fact[::2]})
    (tmp_path / "nodes.csv").write_text("id,name,kind\n" + "".join(f"{x},The {x},kind {x[0]}\n" for x in labels))
    train(shop_facts, dim=8, epochs=10, relations=["buys"], nodes=tmp_path / "nodes.csv").save(tmp_path / "m")
    model = npembed.load(tmp_path / "m")
    assert len(model.facts) == len(shop_facts)
    assert {row.name[:5] for row in model.predict("The p0", "buys", top=99)} == {"The g"}
    assert {row.entity[0] for row in model.similar("g0", 99)} == {"g"}
    assert len(model.predict("p0", "buys", top=99, types="none")) == len(labels) - 7
    links = model.predict(relation="buys", top=50)
    assert np.mean([int(link.head[1:]) % 2 == int(link.tail[1:]) % 2 for link in links]) > 0.9
    assert not {link[:3] for link in links} & set(shop_facts)
    assert "limited by type" in evaluate(model, shop_facts, split="train", relations="buys").protocol


def test_train_with_target_relation_validates_only_on_it(toy):
    model = train(toy, dim=4, epochs=1, validate_every=1, relations="b")
    targets = toy.valid[toy.valid[:, 1] == 1]
    assert (
        model.history[0].valid_mrr
        == evaluate(model, npembed.Graph(toy.entities, toy.relations, toy.train, targets), split="valid").mrr
    )


def test_evaluate_directory_and_test_file_give_equal_ranks(toy, tmp_path):
    splits = {name: toy.labelled(getattr(toy, name)) for name in ("train", "valid", "test")}
    splits["valid"].append(("new", "a", "e1"))
    splits["test"].append(("new", "a", "e2"))
    train(splits, dim=4, epochs=1).save(tmp_path / "m")
    model = npembed.load(tmp_path / "m")
    file_result = evaluate(model, splits["test"])
    np.testing.assert_array_equal(file_result.ranks, evaluate(model, splits).ranks)
    assert "filtered by the given triples, and the model's training and validation facts" in file_result.protocol
    model.save(tmp_path / "m", include_facts=False)
    model_without_facts = npembed.load(tmp_path / "m")
    assert (
        model_without_facts.valid_facts is None
        and "CANNOT TELL" in evaluate(model_without_facts, splits, split="train").protocol
    )


def test_chance_metrics_use_allowed_candidates(family_graph):
    results = [
        evaluate(train(family_graph, dim=8, epochs=0, seed=seed), family_graph, types="seen") for seed in range(8)
    ]
    assert np.mean([result.mrr for result in results]) == pytest.approx(results[0].chance.mrr, rel=0.15)


def test_evaluate_random_symmetric_graph_is_near_chance():
    pairs = np.random.default_rng(0).integers(0, 200, (900, 2)).tolist()
    graph = npembed.split([fact for a, b in pairs for fact in ((a, "friend", b), (b, "friend", a))])
    result = evaluate(train(graph, dim=32, epochs=10), graph)
    assert result.mrr < 2 * result.chance.mrr


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize(("entity_count", "dim", "value"), [(64, 512, 0.33), (5000, 300, 0.7)])
def test_evaluate_correlated_rounding_errors_keep_ties(backend, entity_count, dim, value):
    params = {"entity": np.full((entity_count, dim), value, np.float32), "relation": np.ones((1, dim), np.float32)}
    model = Embedding(DistMult(), params, list(map(str, range(entity_count))), ["r"])
    result = evaluate(model, {"test": [("0", "r", "1"), ("2", "r", "3")]}, backend=backend)
    assert (result.ranks == (entity_count + 1) / 2).all()


def test_unprefixed_id_resolves_by_relation_side():
    model = Popularity([("user:1", "likes", "film:1"), ("user:2", "likes", "film:2"), ("user:2", "likes", "film:3")])
    assert model.labelled(get_triple_ids(model, [("1", "likes", "2")])) == [("user:1", "likes", "film:2")]
    assert model.predict(tail="3", top=1)[0].tail == "film:3"
    with pytest.raises(InputError, match="2 entities are named '1'"):
        get_entity_id(model, "1")


@pytest.mark.parametrize("is_sampled", [False, True])
def test_audit_finds_planted_errors_and_their_corrections(family_graph, is_sampled, monkeypatch):
    if is_sampled:
        monkeypatch.setattr("npembed.graph.scoring.anomaly_scores._MAX_DOMAIN_SIZE", 70)
        monkeypatch.setattr("npembed.graph.scoring.anomaly_scores._DOMAIN_SAMPLE_SIZE", 100)
    facts = family_graph.labelled(np.concatenate([family_graph.train, family_graph.valid, family_graph.test]))
    rows = [row for row, fact in enumerate(facts) if fact[1] == "mother"][::12]
    true_tails = {facts[row][0]: facts[row][2] for row in rows}
    planted_errors = [
        (head, "mother", other) for head, other in zip(true_tails, np.roll(list(true_tails.values()), 5), strict=True)
    ]
    suspects = npembed.audit(
        [x for row, x in enumerate(facts) if row not in rows] + planted_errors, top=40, dim=64, epochs=15
    )
    detected_errors = [row for row in suspects if row[:3] in planted_errors]
    assert len(detected_errors) >= 0.7 * len(planted_errors)
    assert np.mean([row.better_tail == true_tails[row.head] for row in detected_errors if row.better_tail]) > 0.8


def test_compare_interval_excludes_zero_only_for_different_models(family_graph):
    models = {"a_1": {"model": "distmult"}, "same & more": {"model": "distmult"}, "=pop": Popularity(family_graph)}
    table = npembed.compare(family_graph, models, seeds=2, dim=16, epochs=3)
    best, same, popularity = table
    assert best.mrr == npembed.repeat(family_graph, "distmult", seeds=2, dim=16, epochs=3)[0].mean and best.mrr_std > 0
    assert same.low <= same.difference == 0 <= same.high
    assert popularity.low < popularity.difference < popularity.high < 0 and popularity.mrr_std is None
    assert r"{same \& more}" in table.to_latex() and "\n'=pop," in table.to_csv()


def test_tune_searches_custom_space(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("os.symlink", None)  # as on Windows
    space = {"dim": (3, 9), "loss": ["softmax", "margin"], "learning_rate": (0.01, 1)}
    tuning = npembed.tune(toy, "complex", trials=6, space=space, epochs=1, study=tmp_path / "study")
    assert len({trial.dim for trial in tuning.trials}) > 1 and tuning.settings["dim"] == tuning.trials[0].dim
    assert train(replace(toy), **tuning.settings).history[0].valid_mrr == tuning.valid_mrr
    with pytest.raises(InputError, match="Did you mean 'dim'"):
        npembed.tune(toy, "complex", space={"dimm": [2]})


def test_display_name_index_is_cached_and_invalidated(toy):
    class Names(dict):
        pass_count = 0

        def items(self):
            self.pass_count += 1
            return super().items()

    model = npembed.train(toy, epochs=0, dim=4)
    model.names = Names({label: label.upper() for label in model.entities})
    named_triples = [(head.upper(), relation, tail.upper()) for head, relation, tail in model.labelled(toy.train)]
    assert (get_triple_ids(model, named_triples) == toy.train).all() and model.names.pass_count == 1
    model.names[model.entities[3]] = "Renamed"
    assert get_entity_id(model, "Renamed") == 3 and not has_label(model, model.entities[3].upper())


def test_predict_offers_self_link_only_if_relation_has_one():
    facts = [("a", "knows", "b"), ("b", "knows", "c"), ("a", "likes", "a"), ("c", "likes", "b")]
    model = npembed.Popularity(facts)
    assert [row.tail for row in model.predict("b", "knows")] == ["a"]
    assert [row.head for row in model.predict(None, "knows", "b")] == ["c"]
    assert "b" in [row.tail for row in model.predict("b", "likes")]
    assert len(model.predict("b", "knows", include_known=True)) == 3


def test_audit_is_no_worse_than_held_out_score_on_any_kind_of_error(data_directory):
    _, aucs = measure_audit(npembed.read_graph(data_directory / "kg" / "umls"))
    assert np.all(np.array(aucs["`audit`"]) > np.array(aucs["Held-out score"]) - 0.005)


def test_models_expose_only_documented_members(toy):
    predictor_members = {"entities", "relations", "facts", "valid_facts", "names", "types", "labelled"}
    predictor_members |= {"scores", "score", "predict", "predict_many", "uses_time"}
    embedding_members = {"name", "settings", "history", "epoch", "interrupted", "fact_weights", "save"}
    embedding_members |= {"model", "params", "dim", "reciprocal", "vector", "relation", "similar"}
    embedding = train(toy, dim=4, epochs=0, backend="numpy")
    for model, expected in ((Popularity(toy), predictor_members), (embedding, predictor_members | embedding_members)):
        assert {name for name in dir(model) if not name.startswith("_")} == expected


def test_replace_metadata_leaves_original_unchanged(toy):
    model = Popularity(toy)
    model.types = ENTITY_TYPES
    named = replace_metadata(model, names={"e1": "One"})
    assert (named.names, named.types, model.names) == ({"e1": "One"}, ENTITY_TYPES, {})
    assert named.predict("One", toy.relations[0]) == named.predict("e1", toy.relations[0])
