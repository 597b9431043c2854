import gzip
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import npembed
from npembed.cli import COMMANDS, main

FAST_OPTIONS = "--model transh --dim 16 --epochs 4 --quiet"


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph = npembed.read_graph("family")
    Path("facts.csv").write_text("".join(",".join(fact) + "\n" for fact in graph.labelled(graph.train)))

    def run_cli(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return run_cli


def test_train_evaluate_predict_and_info_agree(run_cli):
    train_report = run_cli(f"train family {FAST_OPTIONS} -o m --json")
    evaluation_report = run_cli("evaluate m family --by relation --json")
    assert evaluation_report["mrr"] == train_report["mrr"] > 5 * evaluation_report["chance"]["mrr"]
    assert {"mean_rank", "hits_at_1", "hits_at_3", "hits_at_10", "by_relation"} < evaluation_report.keys()
    expected = npembed.load("m").predict(head="Ada", relation="mother", top=3)
    assert run_cli("predict m --head Ada --relation mother --top 3 --json") == {"predictions": expected.to_dicts()}
    assert expected[0].tail in run_cli("predict m --head Ada --relation mother")
    assert run_cli("info m --json")["entities"] == run_cli("info family --json")["entities"]


def test_train_single_file_reports_holdout_metrics_and_refits(run_cli):
    report = run_cli(f"train facts.csv {FAST_OPTIONS} -o m --json")
    assert "TRAINED ON" not in report["protocol"] and report["mrr"] > 5 * report["chance"]["mrr"]
    assert len(npembed.load("m").facts) == run_cli("info facts.csv --json")["triples"]
    Path("tiny.tsv").write_text("a\tr\tb\nb\tr\tc\nc\tr\td\n")
    assert "mrr" not in run_cli("train tiny.tsv -o m --quiet --no-facts --json")
    assert npembed.load("m").facts is None


def test_train_settings_file_reproduces_run(run_cli):
    run_cli(f"train family {FAST_OPTIONS} --norm l1 --no-reciprocal --seed 5 -o a --save-settings run.toml")
    run_cli("train family --settings run.toml -o b --quiet")
    np.testing.assert_array_equal(npembed.load("a").params["entity"], npembed.load("b").params["entity"])
    tuned = run_cli(f"tune family {FAST_OPTIONS} --trials 2 -o best.toml --json")
    run_cli("train family --settings best.toml -o c --quiet")
    assert max(epoch.valid_mrr or 0 for epoch in npembed.load("c").history) == tuned["valid_mrr"]
    assert len(run_cli(f"train family {FAST_OPTIONS} --seeds 2 --json")["metrics"][0]["values"]) == 2


def test_predict_query_file_resolves_names_on_grown_model(run_cli):
    Path("names.csv").write_text("id,name\nAda,=Countess\n")
    run_cli(f"train family {FAST_OPTIONS} -o m --names names.csv")
    Path("new.csv").write_text("Newborn,mother,Ada\n")
    run_cli("train new.csv --grow m --freeze -o m --quiet --epochs 8")
    Path("questions.csv").write_text("Tail,Relation,Head\n?,mother,Newborn\n\n=Countess,mother,\n")
    rows = run_cli("predict m --questions questions.csv --top 300 --include-known -o out.csv --json")["predictions"]
    assert [(row["head"], row["tail"]) for row in rows if row["known"] and row["name"]] == [("Newborn", "Ada")]
    assert ",'=Countess" in Path("out.csv").read_text()
    assert len(run_cli("similar m Newborn --top 4 --json")["similar"]) == 4
    Path("questions.csv").write_text("Ada,mother,?\nAdda,mother,?\n")
    report = run_cli("predict m --questions questions.csv --json")
    assert report["unknown"] == 1 and {row["head"] for row in report["predictions"]} == {"Ada"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train broken.csv -o m", "line 3"),
        ("train family -o m --learning-rate 1e6", "diverged in epoch 1"),
        ("train family -o m --epoch 3", "Did you mean '--epochs'"),
        ("train family -o m --dim many", "an integer"),
        ("train family -o facts.csv", "not a model file"),
        ("train facts.csv -o facts.csv", "also an input"),
        ("train family -o nowhere/m", "does not exist"),
        ("train family", "-o FILE"),
        ("tune family -o facts.csv", "not a settings file"),
        ("trian family", "Did you mean 'train'"),
        ("evaluate facts.csv family", "not an npembed model file"),
        ("predict m --head Ada --relation mother -o m", "also an input"),
        ("predict m --head Ada --relation mother --top 0", "at least 1"),
    ],
)
def test_command_invalid_input_prints_error_and_leaves_files_unchanged(run_cli, line, message):
    run_cli("train family -o m --epochs 0 --quiet")
    Path("broken.csv").write_text("a,r,b\nb,r,c\nc,r\nd,r,e\n")
    original_contents = Path("m").read_bytes(), Path("facts.csv").read_bytes()
    assert message in run_cli(line, 2)
    assert (Path("m").read_bytes(), Path("facts.csv").read_bytes()) == original_contents


def test_train_rescal_als_single_file_exceeds_chance(run_cli):
    report = run_cli("train facts.csv --model rescal-als --dim 8 --epochs 2 -o m --quiet --json")
    assert report["model"] == "rescal-als" and report["mrr"] > report["chance"]["mrr"]
    assert len(npembed.load("m").facts) == run_cli("info facts.csv --json")["triples"]
    assert "checkpoint" in run_cli("train facts.csv --model rescal-als --resume -o m", 2)


def test_train_unusable_test_split_or_checkpoint_wastes_no_run(run_cli):
    run_cli("split facts.csv -o g")
    Path("g/test.tsv").write_text("unseen\tmother\tAda\n")
    assert "mrr" not in run_cli(f"train g {FAST_OPTIONS} -o m --json") and npembed.load("m").epoch
    Path("g/test.tsv").unlink()
    assert "valid triples" in run_cli(f"train g {FAST_OPTIONS} --seeds 2 --json")["protocol"]
    Path("c.all").touch()
    assert (
        "c.all exists" in run_cli(f"train facts.csv {FAST_OPTIONS} -o m --checkpoint c", 2) and not Path("c").exists()
    )


def test_output_existing_file_of_other_kind_is_rejected(run_cli):
    run_cli("split facts.csv -o g")
    run_cli("train g --epochs 0 -o m --quiet")
    run_cli("train g --epochs 0 -o other --quiet")
    Path("project.toml").write_text("[project]\nname = 'mine'\n")
    original_contents = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "also an input" in run_cli("evaluate m g -o g/test.tsv", 2)
    assert "is a model file" in run_cli("similar m Ada -o other", 2)
    assert "not a settings file" in run_cli("train g -o m --save-settings project.toml", 2)
    assert "different files" in run_cli("tune g -o best --study best", 2)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == original_contents
    for _ in range(2):
        run_cli("evaluate m g -o g/ranks.csv")


def test_grow_requires_old_facts_and_excludes_them_from_validation(run_cli):
    Path("new.csv").write_text("Newborn,mother,Ada\n")
    run_cli("train family --epochs 0 -o m --no-facts --quiet")
    assert "would outrank" in run_cli("train new.csv --grow m --freeze --epochs 0 -o m --quiet", 2)
    assert "would forget" in run_cli("train new.csv --grow m -o m", 2)
    run_cli("train facts.csv --dim 8 --epochs 0 --negatives 4 --self-negative --no-evaluate -o m --quiet")
    run_cli("split facts.csv -o g")
    run_cli("train g --grow m --epochs 1 --validate-every 1 --loss logistic -o grown --quiet")
    grown = npembed.load("grown")
    assert grown.history[0].valid_mrr is None and grown.settings["margin"] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o m --model analogy --real-share half", "must be a number"),
        ("-o m --model transh --epsilon nan", "must be a number"),
        ("-o m --margin 5", "no effect"),
        ("-o m --temperature 2", "no effect"),
        ("-o m --model lfm --penalty-weight 1", "no effect"),
        ("--seeds 2 --resume", "Omit --resume"),
    ],
)
def test_train_inapplicable_option_is_rejected(run_cli, line, message):
    assert message in run_cli(f"train family {line}", 2)


def test_train_complete_settings_file_applies_and_rejects_recipe(run_cli):
    run_cli("train family --model lfm --radius inf --epochs 0 -o m --save-settings run.toml --quiet")
    assert npembed.read_settings("run.toml")["radius"] == float("inf")
    run_cli("train family --settings run.toml -o m --quiet")
    assert "has no effect" in run_cli("train family --settings run.toml --recipe paper -o m", 2)
    trials = run_cli("tune family --dim 4 --epochs 1 --penalty none --trials 1 -o best.toml --json")["trials"]
    assert "penalty_weight" not in trials[0]


def test_predict_spreadsheet_style_auxiliary_files_are_read(run_cli):
    run_cli("train family --epochs 0 -o m --quiet")
    Path("names.csv").write_text("Ada,Zo\u00eb,\nmother,has mother,\n", encoding="utf-8")
    Path("questions.csv").write_text("Object,Predicate,Subject,\n?,has mother,Zo\u00eb,\n", encoding="utf-8")
    expected = run_cli("predict m --head Ada --relation mother --names names.csv --json")
    assert run_cli("predict m --questions questions.csv --names names.csv --json") == expected
    assert run_cli("predict m --head Zoe\u0308 --relation mother --names names.csv --json") == expected


def test_train_corrupt_vectors_or_memory_error_prints_message(run_cli, monkeypatch):
    compressed = gzip.compress(b"Ada 1 2\n")
    Path("vectors.gz").write_bytes(compressed)
    run_cli("train family --epochs 0 --pretrained vectors.gz -o m --quiet")
    assert npembed.load("m").vector("Ada").tolist() == [1, 2]
    for corrupt_data in (compressed[:10] + b"\xff" * 40, compressed[:15]):
        Path("vectors.gz").write_bytes(corrupt_data)
        assert "vectors.gz" in run_cli("train family --pretrained vectors.gz -o m", 2)
    monkeypatch.setattr("npembed.cli.training.read_data", lambda options: bytes(2**62))
    assert "out of memory" in run_cli("train family -o m", 2)


def test_train_sigint_saves_best_model_without_replacing_existing_file(run_cli):
    run_cli(f"train family {FAST_OPTIONS} -o m")
    original_contents = Path("m").read_bytes()
    command = "train family -o m --epochs 99999 --patience 0 --validate-every 1 --backend numpy"
    # A shell's background jobs ignore Ctrl-C, and so would their children.
    program = "import signal; signal.signal(2, signal.default_int_handler); import npembed.__main__"
    with subprocess.Popen([sys.executable, "-c", program, *command.split()], stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"epoch 1/")
        process.send_signal(signal.SIGINT)
        assert b"Interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 130 and Path("m").read_bytes() == original_contents
    assert npembed.load("m.interrupted").epoch >= 1


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_prints_usage(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: npembed {command}" in capsys.readouterr().out


def test_help_imports_no_heavy_library():
    program = "import sys, npembed.cli; npembed.cli._build_parser(['--help']).format_help(); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "jax", "sklearn", "rich"} & set(loaded_modules)


def test_train_tolerance_flag_sets_als_option(run_cli):
    run_cli("train family --model rescal-als --dim 4 --epochs 1 --tolerance 0.5 --quiet -o als.npembed")
    assert npembed.load("als.npembed").settings["tolerance"] == 0.5


def test_evaluate_top_reports_list_metrics_and_rejects_ranking_options(run_cli):
    run_cli("train family --epochs 0 --dim 4 --backend numpy -o m --quiet")
    report = run_cli("evaluate m family --top 5 --side head --relation mother --by query --json")
    expected = npembed.evaluate_recommendations(npembed.load("m"), "family", k=5, side="head", relations="mother")
    assert report == expected.to_dict() | {"by_query": expected.by_query.to_dicts()}
    assert "--raw applies to ranks" in run_cli("evaluate m family --top 5 --raw", 2)
    assert "--by must be query or relation" in run_cli("evaluate m family --top 5 --by side", 2)
    assert "--by query requires --top" in run_cli("evaluate m family --by query", 2)


def test_predict_candidates_exclude_and_time_options_apply(run_cli, monkeypatch):
    run_cli("train family --epochs 0 --dim 4 --backend numpy -o m --quiet")
    Path("stock.csv").write_text("person\nPriya\nGeorge\nAnton\n")
    Path("seen.csv").write_text("George\n")
    command = "predict m --head Ada --relation mother"
    rows = run_cli(f"{command} --candidates stock.csv --exclude seen.csv --json")["predictions"]
    assert {row["tail"] for row in rows} == {"Priya", "Anton"}
    assert "also an input" in run_cli(f"{command} --exclude seen.csv -o seen.csv", 2)
    assert "must have one column" in run_cli(f"{command} --exclude facts.csv", 2)
    assert "--time requires a reasoner that was trained on facts with times" in run_cli(
        "score m facts.csv --time 2024-01-01", 2
    )
    monkeypatch.setattr(npembed.Embedding, "uses_time", True)
    monkeypatch.setattr(npembed.Embedding, "at", lambda _, time: npembed.Popularity([("Ada", "mother", time)]), False)
    assert run_cli(f"{command} --include-known --time 2024 --json")["predictions"][0]["tail"] == "2024"
