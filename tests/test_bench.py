"""The benchmarks that need no other library run, and update the results page correctly."""

import runpy
import sys

import pytest

from bench import quality, speed
from bench.support.results_page import (
    MACHINE_PLACEHOLDER,
    RESULTS,
    MergedTable,
    ResultsPage,
    parse_table,
    write_section,
)
from bench.support.workloads import Workload, generate_dataset
from npembed.graph.reasoning import fitting

COMMANDS = [
    "quality default nations --seeds 1 --models distmult",
    "reasoner large family",
    "reasoner small family",
    "reasoner new grail-wn18rr-v1",
    "reasoner probabilities umls",
    "reasoner_speed --only growth",
    "jobs",
    "forecasting",
    "many_runs --only seeds",
    "rules",
    "tasks",
    "scale",
    "reading",
    "commands",
    "tables",
    "tables_layers",
    "tables_encoder",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_benchmark_quick_run_prints_table_and_leaves_results_unchanged(command, data_directory, monkeypatch, capsys):
    name, *arguments = command.split()
    monkeypatch.setattr(sys, "argv", [name, *arguments, "--quick", "--data", str(data_directory)])
    monkeypatch.setattr(fitting, "TRAINING_BUDGETS", dict(fitting.TRAINING_BUDGETS))
    monkeypatch.setattr(fitting, "_MAX_NETWORK_COUNT", 1)
    monkeypatch.delitem(sys.modules, f"bench.{name}", raising=False)  # runpy warns if it is already imported
    original_contents = RESULTS.read_bytes()
    runpy.run_module(f"bench.{name}", run_name="__main__", alter_sys=True)
    assert "| --- |" in capsys.readouterr().out and RESULTS.read_bytes() == original_contents


def test_results_page_round_trips():
    assert ResultsPage().render() == RESULTS.read_text(encoding="utf-8")


@pytest.fixture
def page_path(tmp_path):
    (tmp_path / "results.md").write_text("# Results\n")
    return tmp_path / "results.md"


def test_write_section_groups_by_prefix_and_lists_each_used_machine_once(page_path):
    write_section("Speed: a", "old", "run a", "old CPU; numpy 2, jax 1", page_path)
    write_section("Scale", "b", "run b", "new CPU; numpy 2, jax 1", page_path)
    write_section("Speed: c", "c", "run c", "new CPU; numpy 2, jax 1", page_path)
    write_section("Speed: a", "new", "run a", "new CPU; numpy 2, jax 1, torch 3", page_path)
    page = ResultsPage(page_path)
    assert list(page.sections) == ["Speed: a", "Speed: c", "Scale"]
    assert page.sections["Speed: a"] == "new\n\n`run a`, on [M2](#machines) with torch 3."
    assert page.machines == {"M2": "new CPU; numpy 2, jax 1"}


def test_merge_row_replaces_only_given_fields_of_row_with_equal_keys(page_path):
    table = MergedTable("Quality", "MRR.", "run", ("Recipe", "Model"), ("umls", "nations"))
    old_field = f"0.1 {MACHINE_PLACEHOLDER}"
    table.merge_row({"Recipe": "best", "Model": "transe", "umls": old_field, "nations": old_field}, "old", page_path)
    table.merge_row({"Recipe": "paper", "Model": "transe", "umls": old_field}, "old", page_path)
    table.merge_row({"Recipe": "best", "Model": "transe", "umls": f"0.2 {MACHINE_PLACEHOLDER}"}, "new", page_path)
    page = ResultsPage(page_path)
    assert parse_table(page.sections["Quality"]) == [
        {"Recipe": "best", "Model": "transe", "umls": "0.2 [M2](#machines)", "nations": "0.1 [M1](#machines)"},
        {"Recipe": "paper", "Model": "transe", "umls": "0.1 [M1](#machines)", "nations": ""},
    ]
    assert page.machines == {"M1": "old", "M2": "new"}


@pytest.mark.parametrize(
    "table",
    [*map(quality.make_table, ("fb15k-237", "wn18rr", "wn18", "umls")), speed.CORE_TABLE, speed.OTHER_TABLE],
    ids=lambda table: table.title,
)
def test_merge_row_of_existing_row_leaves_results_unchanged(table, page_path):
    page_path.write_bytes(RESULTS.read_bytes())
    table.merge_row(parse_table(ResultsPage().sections[table.title])[0], "unused CPU", page_path)
    assert page_path.read_text(encoding="utf-8") == RESULTS.read_text(encoding="utf-8")


def test_speed_row_compares_jax_with_fastest_library(monkeypatch):
    # Throughput and peak MB, in the order of the jobs: JAX, NumPy, PyKEEN, TorchKGE, PyG and handwritten PyTorch.
    results = iter([(900, 1), (800, 2), (100, 3), (300, 4), (200, 5), (600, 6)])
    monkeypatch.setattr(speed, "run_in_subprocess", lambda *job: next(results))
    row = speed.measure_row(Workload("distmult", 1), generate_dataset(100, 100), (1e11, 1e10), 1)
    assert tuple(row) == speed.CORE_TABLE.key_columns + speed.CORE_TABLE.value_columns
    assert (row["Best library"], row["Speed-up"], row["Handwritten"]) == ("300 (TorchKGE)", "3.0×", "600")
    assert row["Peak MB: JAX / NumPy / library"] == "1 / 2 / 4"
