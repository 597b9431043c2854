"""Equal ids of different kinds, such as user 4 and movie 4, stay distinct in predictions and in input files."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

import npembed
from npembed.cli import main

PAIRS = np.unique(np.random.default_rng(0).integers(1, [30, 20], size=(200, 2)), axis=0).tolist()


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Train `model` on the pairs, and return a function that runs a command and returns its output."""

    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    Path("ratings.csv").write_text("userId,movieId\n" + "".join(f"{user},{movie}\n" for user, movie in PAIRS))
    run("train ratings.csv --dim 8 --epochs 2 --no-evaluate -o model")
    return run


@pytest.mark.parametrize("include_facts", [True, False])
def test_predict_and_similar_list_one_kind(run_command, include_facts):
    npembed.load("model").save("copy", include_facts=include_facts, quiet=True)
    model = npembed.load("copy")
    assert {row.tail.partition(":")[0] for row in model.predict(head="4", top=100)} == {"movie"}
    assert {row.head.partition(":")[0] for row in model.predict(tail="4", top=100)} == {"user"}
    assert {row.entity.partition(":")[0] for row in model.similar("movie:4", top=100)} == {"movie"}
    assert {row.tail.partition(":")[0] for row in model.predict(head="4", top=100, types="none")} == {"movie", "user"}


def test_bipartite_pairs_without_prefixes_have_kinds():
    model = npembed.train([(f"u{user}", f"m{movie}") for user, movie in PAIRS], dim=8, epochs=1)
    assert {row.tail[0] for row in model.predict(head="u4", top=100)} == {"m"}
    held_out = [(f"u{user}", "m1") for user in range(1, 9) if [user, 1] not in PAIRS]
    swapped = [pair[::-1] for pair in held_out]
    assert np.array_equal(npembed.evaluate(model, held_out).ranks, npembed.evaluate(model, swapped).ranks)


@pytest.mark.parametrize(
    "text", ["movieId,userId\n?,4\n", "movie_id,relation,user_id\n?,linked_to,4\n", "tail,head\n?,4\n", "?,user:4\n"]
)
def test_query_file_columns_match_by_kind(run_command, text):
    Path("queries.csv").write_text(text)
    assert run_command("predict model --questions queries.csv") == run_command("predict model --head 4")


@pytest.mark.parametrize("text", ["movieId,userId\n1,4\n7,5\n", "4,1\n5,7\n"])
def test_score_and_evaluate_match_columns_by_kind(run_command, text):
    Path("pairs.csv").write_text(text)
    triples = [("user:4", "linked_to", "movie:1"), ("user:5", "linked_to", "movie:7")]
    model = npembed.load("model")
    rows = csv.DictReader(io.StringIO(run_command("score model pairs.csv")))
    assert [float(row["score"]) for row in rows] == model.score(triples).tolist()
    assert [row[:3] for row in npembed.evaluate(model, "pairs.csv", split="train").by_triple] == triples


@pytest.mark.parametrize("text", ["4,1\n4,2\n99,2\n", "movieId,userId\n1,4\n2,4\n2,99\n"])
def test_grow_resolves_bare_ids_and_swapped_columns(run_command, text):
    Path("new.csv").write_text(text)
    run_command("train new.csv --grow model --epochs 1 -o grown")
    grown = npembed.load("grown")
    assert grown.entities == [*npembed.load("model").entities, "user:99"]
    assert ("user:99", "linked_to", "movie:2") in grown.labelled(grown.facts)


def test_compare_ranks_given_predictors_among_same_kinds(run_command):
    graph = npembed.split("ratings.csv")
    models = [{"model": "distmult", "dim": 4, "epochs": 1}, npembed.Popularity(graph)]
    actual = {row.model: row.mrr for row in npembed.compare(graph, models, seeds=1)}["Popularity"]
    assert actual == pytest.approx(npembed.evaluate(models[1], graph).mrr)


@pytest.mark.parametrize("title", ["Alien: Resurrection", "Alien:Resurrection"])
def test_titles_with_colon_keep_bipartite_kinds(title):
    titles = {1: title, 2: title.replace("Alien", "Mission")}
    model = npembed.train([(f"u{user}", titles.get(movie, f"m{movie}")) for user, movie in PAIRS], dim=8, epochs=1)
    assert not any(row.tail.startswith("u") for row in model.predict(head="u4", top=100))


def test_grow_swaps_columns_of_new_entity_without_prefixes():
    model = npembed.train([(f"u{user}", f"m{movie}") for user, movie in PAIRS], dim=8, epochs=1)
    grown = npembed.grow(model, [("new film", "u1"), ("new film", "u2")], epochs=1)
    assert grown.labelled(grown.facts[-1:]) == [("u2", "linked_to", "new film")]


def test_grow_rejects_column_of_unknown_kind(run_command):
    Path("new.csv").write_text("user_id,item_id\n1,99\n77,4\n")
    with pytest.raises(npembed.InputError, match="name that column movie_id"):
        npembed.grow(npembed.load("model"), "new.csv")


def test_bare_candidate_ids_take_kind_of_their_side(run_command):
    ranks = [
        npembed.evaluate(npembed.load("model"), "ratings.csv", split="train", candidates={"tail": labels}).ranks
        for labels in (["1", "2"], ["movie:1", "movie:2"])
    ]
    assert np.array_equal(*ranks)


def test_reasoner_on_swapped_columns_keeps_kinds(run_command, small_training_budget):
    Path("swapped.csv").write_text("movieId,userId\n" + "".join(f"{movie},{user}\n" for user, movie in PAIRS))
    model = npembed.train("ratings.csv", "reasoner", vectors=())
    other = model.on("swapped.csv")
    assert other.labelled(other.facts) == model.labelled(model.facts)
