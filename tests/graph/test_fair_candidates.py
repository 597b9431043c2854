"""Every model is ranked among the candidates that the user specified."""

import pytest

import npembed
from npembed import InputError, Popularity, evaluate
from npembed.cli import main


def test_evaluate_per_triple_candidates_rank_tails_only(family_graph):
    lists = [family_graph.entities[:30]] * len(family_graph.test)
    assert "tails only" in evaluate(Popularity(family_graph), family_graph, candidates=lists).protocol


def test_evaluate_invalid_candidates_raise_input_error(family_graph):
    lists = [["Ada"]] * (len(family_graph.test) - 1) + [[]]
    for options in ({"candidates": lists}, {"candidates": 5}, {"candidates": ["Ada"], "types": "seen"}):
        with pytest.raises(InputError, match="candidates"):
            evaluate(Popularity(family_graph), family_graph, **options)


def test_compare_applies_same_types_to_trained_predictor(family_graph):
    types = {label: f"kind {index % 40}" for index, label in enumerate(family_graph.entities)}
    models = ["distmult", Popularity(family_graph)]
    table = npembed.compare(family_graph, models, seeds=1, nodes=({}, types), dim=8, epochs=1)
    assert table.title.count("entities") == 1


def test_score_command_accepts_display_names(tmp_path, capsys):
    model = npembed.train("family", dim=8, epochs=1, nodes=({"Ada": "Countess"}, {}))
    model.save(tmp_path / "m.npembed")
    (tmp_path / "rows.tsv").write_text("Ada\tmother\tPriya\nCountess\tmother\tPriya\n")
    assert main(["score", str(tmp_path / "m.npembed"), str(tmp_path / "rows.tsv")]) == 0
    by_label, by_name = (line.split("\t")[-1] for line in capsys.readouterr().out.splitlines()[-2:])
    assert float(by_label) == float(by_name)


def test_popularity_without_facts_raises_input_error(family_graph):
    model = Popularity(family_graph)
    model.facts = None
    with pytest.raises(InputError, match="without them"):
        Popularity(model)
