import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import npembed
from npembed import InputError, evaluate, train
from npembed.cli import main
from npembed.graph.experiments.holdout import train_and_evaluate
from npembed.graph.family import family
from npembed.graph.labels import get_entity_id, get_triple_ids
from npembed.graph.triples.sets import contains_triples

SMALL = {"dim": 16, "epochs": 4, "backend": "numpy"}


@pytest.fixture(scope="module")
def reasoner(family_graph):
    return train(family_graph, "reasoner", **SMALL)


def test_reasoner_mrr_exceeds_embedding_mrr(reasoner, family_graph):
    assert evaluate(reasoner, family_graph).mrr > max(0.95, evaluate(reasoner.vectors[0], family_graph).mrr)


def test_evaluate_ranks_equal_ranks_from_predict(reasoner, family_graph):
    # Triples from all over the ranking, and not only the top ranks that true ones get.
    random_triples = np.random.default_rng(0).integers([288, 6, 288], size=(6, 3))
    graph = replace(
        family_graph,
        test=np.concatenate(
            [family_graph.test[::80], random_triples[~contains_triples(random_triples, reasoner.facts)]]
        ),
    )
    held_out = set(graph.labelled(np.concatenate([graph.valid, graph.test])))
    for (h, r, t), ranks in zip(graph.labelled(graph.test), evaluate(reasoner, graph).ranks, strict=True):
        for query, rank in zip([(None, r, t), (h, r, None)], ranks, strict=True):
            rows = reasoner.predict(*query, top=288, include_known=True)
            scores = {row[:3]: row.score for row in rows if not row.known}
            negative_scores = np.array([score for triple, score in scores.items() if triple not in held_out])
            assert (
                rank == 1 + (negative_scores > scores[h, r, t]).sum() + (negative_scores == scores[h, r, t]).sum() / 2
            )


def test_reasoner_on_random_triples_has_chance_mrr(reasoner, family_graph):
    random_triples = np.random.default_rng(1).integers([288, 6, 288], size=(500, 3))
    graph = replace(family_graph, test=random_triples[~contains_triples(random_triples, reasoner.facts)])
    for model in (reasoner, reasoner.on(graph)):
        result = evaluate(model, graph)
        assert result.mrr == pytest.approx(result.chance.mrr, abs=0.008)


def test_reasoner_is_independent_of_test_split(toy, small_training_budget, tmp_path):
    splits = {"train": toy.labelled(toy.train), "valid": toy.labelled(toy.valid)}
    first, second = (
        train(splits | {"test": test}, "reasoner", dim=4, epochs=1)._build_file_contents().arrays
        for test in (toy.labelled(toy.test), [("new", "newer", "e1")])
    )
    assert first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def test_top_link_probabilities_sum_to_test_hit_count(reasoner, family_graph):
    links = [link for relation in reasoner.relations for link in reasoner.predict(relation=relation, top=300)]
    hits = set(family_graph.labelled(family_graph.test)) & {link[:3] for link in links}
    assert sum(link.probability for link in links) == pytest.approx(len(hits), rel=0.15) and len(hits) > 300
    assert not contains_triples(get_triple_ids(reasoner, (link[:3] for link in links)), reasoner.facts).any()
    first = links[0]
    assert reasoner.predict(first.head, first.relation, top=1)[0].probability == pytest.approx(first.probability)


def test_explain_groundings_are_training_facts(reasoner, family_graph):
    facts = set(family_graph.labelled(family_graph.train))
    for triple in family_graph.labelled(np.concatenate([family_graph.test[::30], family_graph.train[::400]])):
        reasons = reasoner.explain(*triple, top=50)
        assert reasons and all(set(reason.facts) <= facts - {triple} and reason.support >= 2 for reason in reasons)
        assert [reason.confidence for reason in reasons] == sorted((x.confidence for x in reasons), reverse=True)
    unrelated = reasoner.explain("Ada", "mother", reasoner.predict("Ada", "mother", top=288)[-1].tail)
    assert unrelated.vectors_alone and "vectors alone" in str(unrelated)


def test_on_predicts_for_new_entities_without_training(reasoner):
    other = family(seed=3)
    other = replace(other, entities=[f"other {label}" for label in other.entities])
    assert evaluate(reasoner.on(other), other).mrr > 0.9
    with pytest.raises(InputError, match="Unknown relation 'cousin'"):
        reasoner.on([("a", "cousin", "b")])


def test_saved_reasoner_predicts_without_jax(reasoner, tmp_path):
    reasoner.save(tmp_path / "m", quiet=True)
    program = "import sys; sys.modules['jax'] = None; import npembed; "
    program += "print(npembed.load(sys.argv[1]).predict('Ada', 'mother'))"
    captured = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m"], text=True)
    assert captured.strip() == str(reasoner.predict("Ada", "mother"))
    with pytest.raises(InputError, match="cannot be saved without"):
        reasoner.save(tmp_path / "m", include_facts=False)


def test_format_2_file_keeps_its_answers():
    model = npembed.load(Path(__file__).parents[2] / "files" / "reasoner-format-2.npembed")
    best = model.predict("c0", "grandparent", top=1)[0]
    assert (best.tail, best.probability) == ("c2", pytest.approx(0.6486, abs=1e-4))
    assert model.explain(*best[:3])[0].facts == (("c0", "parent", "c1"), ("c1", "parent", "c2"))


def test_format_2_file_saves_again_with_same_scores(tmp_path):
    model = npembed.load(Path(__file__).parents[2] / "files" / "reasoner-format-2.npembed")
    model.save(tmp_path / "copy.npembed", quiet=True)
    assert npembed.load(tmp_path / "copy.npembed").predict("c0", "parent") == model.predict("c0", "parent")


def test_format_3_file_without_feature_names_keeps_its_answers():
    model = npembed.load(Path(__file__).parents[2] / "files" / "reasoner-format-3.npembed")
    best = model.predict("c0", "grandparent", top=1)[0]
    assert (best.tail, best.probability) == ("c2", pytest.approx(0.9816, abs=1e-4))


def test_triple_has_one_probability_from_head_tail_and_explain(reasoner, family_graph):
    for head, relation, tail in family_graph.labelled(family_graph.test[::60]):
        expected = reasoner.explain(head, relation, tail).probability
        for query in ((head, relation, None), (None, relation, tail)):
            probabilities = {row[:3]: row.probability for row in reasoner.predict(*query, top=20)}
            assert probabilities[head, relation, tail] == pytest.approx(expected)


def test_vectors_trained_on_held_out_facts_are_retrained(toy, small_training_budget, caplog):
    reversed_graph = npembed.Graph(toy.entities[::-1], toy.relations[::-1], [22, 2, 22] - toy.train)
    embedding = train(reversed_graph, "transh", dim=4, epochs=1)
    triples = toy.labelled(toy.test)
    assert (
        train(toy, "reasoner", vectors=embedding).vectors[0].score(triples).tolist()
        == embedding.score(triples).tolist()
    )
    assert not caplog.text
    # Without a validation split, only the holdout run retrains the embedding. The final model has the original.
    refitted = train(reversed_graph, "reasoner", vectors=[embedding])
    assert "retrained" in caplog.text and len(refitted.facts) == len(toy.train)
    assert refitted.vectors[0].score(triples).tolist() == embedding.score(triples).tolist()


def test_reasoner_commands_print_expected_output(reasoner, toy, small_training_budget, tmp_path, monkeypatch, capsys):
    def run_command(line, status=0):
        assert main(line.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    monkeypatch.chdir(tmp_path)
    Path("facts.csv").write_text("".join(",".join(fact) + "\n" for fact in toy.labelled(toy.train)))
    assert (
        json.loads(run_command("train facts.csv --model reasoner --vectors none -o toy --json"))["model"] == "reasoner"
    )
    assert "rules alone" in run_command("similar toy e1", 2)
    assert "Omit --no-facts" in run_command("train facts.csv --model reasoner --no-facts -o other", 2)
    reasoner.save("m")
    Path("new.csv").write_text("Kim,mother,Lee\nLee,mother,Sam\n")
    Path("names.csv").write_text("Lee,Lee Long\n")
    assert "Kim --mother--> Lee Long" in run_command("explain m Kim grandmother Sam --on new.csv --names names.csv")
    output = json.loads(run_command("explain m --head Ada --relation mother --tail Priya --json"))
    assert set(output["reasons"][0]) == {"rule", "confidence", "support", "facts"}
    assert json.loads(run_command("predict m --relation mother --top 2 --json"))["predictions"][1]["probability"] > 0.2
    run_command("plot why m Ada mother Priya -o why.svg")
    assert "Priya" in Path("why.svg").read_text() and "path rules" in run_command("info m")


def test_reported_metrics_exclude_reranker_training_triples(family_graph, small_training_budget):
    graph = replace(family_graph, test=family_graph.test[:0])
    trained, metrics = train_and_evaluate(graph, "reasoner", vectors=())
    repeated = npembed.repeat(graph, "reasoner", seeds=2, vectors=())
    for protocol in (metrics.protocol, repeated.title):
        assert "test triples" in protocol and "TRAINED ON" not in protocol
    assert np.array_equal(trained.valid_facts, graph.valid)
    assert "TRAINED ON" in evaluate(trained, graph, split="valid").protocol


def test_refit_embedding_keeps_pretrained_options(family_graph, small_training_budget):
    pretrained = {"Ada": np.arange(16.0) / 50}
    facts = family_graph.labelled(family_graph.train)
    vectors = train(facts, "reasoner", pretrained=pretrained, freeze=True, **SMALL).vectors[0]
    assert np.allclose(vectors.params["entity"][get_entity_id(vectors, "Ada")], pretrained["Ada"])


def test_saved_settings_include_relations_and_omit_default_vectors(tmp_path, small_training_budget):
    arguments = ["train", "family", "--model", "reasoner", "--relation", "mother", "--epochs", "1", "--dim", "8"]
    assert main([*arguments, "-o", str(tmp_path / "m.npembed"), "--save-settings", str(tmp_path / "s.toml")]) == 0
    settings = npembed.read_settings(tmp_path / "s.toml")
    assert settings["relations"] == ["mother"] and "vectors" not in settings


def test_compare_passes_vectors_only_to_reasoner(family_graph, small_training_budget):
    table = npembed.compare(family_graph, ["reasoner", "distmult"], seeds=1, seed=7, vectors="transe", **SMALL)
    assert table.title.startswith("seeds 7;")


def test_export_reasoner_writes_embedding(reasoner, tmp_path):
    npembed.export(reasoner, tmp_path / "vectors.csv")
    assert len((tmp_path / "vectors.csv").read_text().splitlines()) == 289


def test_explain_on_random_graph_omits_insignificant_paths(small_training_budget):
    ids = np.random.default_rng(0).integers([60, 3, 60], size=(1500, 3))
    model = train([(f"e{h}", f"r{r}", f"e{t}") for h, r, t in ids], "reasoner", vectors=())
    reasons = [reason for n in range(1, 20) for reason in model.explain("e0", "r0", f"e{n}")]
    assert sum("(x, y) <-" in reason.rule for reason in reasons) <= 2
