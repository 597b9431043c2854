"""The commands `score`, `audit`, `compare`, `tune` and `evaluate --candidates`."""

import csv
import json
from pathlib import Path

import pytest

import npembed
from npembed.cli import main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    npembed.train("family", dim=8, epochs=1).save("m", quiet=True)

    def run_cli(line, status=0):
        assert main(line.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run_cli


def test_score_preserves_all_rows_in_order(run_cli):
    rows = [["note", "head", "relation", "tail"], ["=1", "Ada", "mother", "Priya"], ["", "Nobody", "mother", "Ada"]]
    rows += [["b", "Priya", "sibling", "Ada"], ["again", "Ada", "mother", "Priya"]]
    Path("t.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    run_cli("score m t.csv -o s.csv")
    written = list(csv.reader(Path("s.csv").read_text().splitlines()))
    assert [row[1:4] for row in written] == [row[1:] for row in rows] and written[1][0] == "'=1"
    expected = npembed.load("m").score([rows[index][1:] for index in (1, 3, 4)]).tolist()
    assert [float(written[index][4]) for index in (1, 3, 4)] == expected and written[2][4] == ""


def test_evaluate_candidates_and_target_relation_match_library(run_cli):
    names = ["Priya", "Ada", "Mei"]
    expected = npembed.evaluate(npembed.load("m"), "family", relations="mother", candidates={"tail": names}).mrr
    for text in ("entity\n" + "\n".join(names), "".join(f"mother,{name}\n" for name in names), "Priya,Ada,Mei\n" * 329):
        Path("c.csv").write_text(text)
        assert (
            json.loads(run_cli("evaluate m family --relation mother --candidates c.csv --side tail --json"))["mrr"]
            == expected
        )
    run_cli("split family --relation mother -o g")
    graph = npembed.read_graph("g")
    assert {r for _, r, _ in graph.labelled(graph.test)} == {"mother"}


def test_audit_sorts_by_descending_suspicion(run_cli):
    facts = json.loads(run_cli("audit family --top 4 --dim 8 --epochs 1 --quiet --json"))["facts"]
    assert len(facts) == 4 and {"head", "relation", "tail"} <= set(facts[0])
    assert facts[0]["suspicion"] >= facts[1]["suspicion"] >= facts[3]["suspicion"]


def test_compare_lists_models_and_tune_uses_search_space(run_cli):
    line = "compare family --models distmult transe --seeds 2 --dim 4 --epochs 1 --quiet"
    assert {row["model"] for row in csv.DictReader(run_cli(f"{line} --format csv").splitlines())} == {
        "distmult",
        "transe",
    }
    assert "two or more models" in run_cli("compare family --models distmult", 2)
    tuned = json.loads(
        run_cli("tune family --search dim=2,4 --search learning-rate=0.1:0.3 --trials 2 --epochs 1 -o t --json")
    )
    assert tuned["settings"]["dim"] in (2, 4)


def test_tune_saves_best_model_and_protects_other_files(run_cli):
    line = "tune family --dim 4 --trials 2 --epochs 1 -o t --json --save-model"
    Path("notes.txt").write_text("text")
    assert "not a model file" in run_cli(f"{line} notes.txt", 2)
    assert "different file" in run_cli(f"{line} t.study", 2)
    tuned = json.loads(run_cli(f"{line} m"))
    assert npembed.load("m").history[0].valid_mrr == tuned["valid_mrr"]
