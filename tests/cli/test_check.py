import json
import sys

import pytest

from npembed.cli import main

KERNELS = """
from helper import sum_rows

print("loading")

def correct(h, r, t):
    return -sum_rows(abs(h + r - t))

def energy(h, r, t):
    return sum_rows(abs(h + r - t))

def tails(h, r, candidates):
    return correct(h[:, None], r[:, None], candidates)

def gradient(h, r, t):
    sign = (h + r - t) / abs(h + r - t)
    return -sign, -sign, sign

number = 3
"""


@pytest.fixture
def run_check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "helper.py").write_text("def sum_rows(x):\n    return x.sum(-1)\n")
    (tmp_path / "unfinished.py").write_text("def score(:\n")
    return lambda line: (main(["check", *line.split()]), *capsys.readouterr())


def test_check_correct_function_exits_0_and_prints_only_json(run_check):
    status, stdout, stderr = run_check(
        "kernels.py:correct --model transe --set norm=l1 --gradient gradient --tails kernels.py:tails --json"
    )
    report = json.loads(stdout)
    assert (status, report["ok"], stderr) == (0, True, "loading\n")
    assert [finding["part"] for finding in report["findings"]] == ["score", "gradient", "tails"]


def test_check_mismatch_exits_1_and_prints_cause(run_check):
    status, stdout, _ = run_check("kernels.py:energy --model transe --dtype float32")
    assert status == 1
    assert "L1 instead of L2; and the sign is flipped" in stdout


def test_check_imports_function_from_module(run_check):
    assert run_check("npembed.core.losses:margin_vjp --model margin")[0] == 0
    assert run_check("npembed.core.losses:margin_vjp --model margin --set margin=2.5")[0] == 1


def test_check_writes_vectors_and_judges_answers(run_check, tmp_path):
    assert run_check("--write-vectors v.json --model seek --set segments=2 --dims 4")[:2] == (
        0,
        "Wrote 5 cases to v.json.\n",
    )
    scores = [case["outputs"]["score"]["values"] for case in json.loads((tmp_path / "v.json").read_text())["cases"]]
    for factor, status in ((1, 0), (1.001, 1)):
        (tmp_path / "a.json").write_text(json.dumps([{"score": [factor * x for x in case]} for case in scores]))
        assert run_check("--judge v.json a.json")[0] == status


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--model transe", "is required"),
        ("kernels.py:correct", "--model transh"),
        ("kernels.py --model transe", "FILE.py:NAME"),
        ("absent.py:correct --model transe", "no file at absent.py"),
        ("absent:correct --model transe", "No module named 'absent'"),
        ("unfinished.py:score --model transe", "SyntaxError"),
        ("kernels.py:corect --model transe", "Did you mean 'correct'"),
        ("kernels.py:number --model transe", "not a function"),
        ("kernels.py:correct --model transf", "Did you mean"),
        ("kernels.py:correct --model transe --set l1", "NAME=VALUE"),
        ("kernels.py:correct --model transe --set library=jax", "NAME=VALUE"),
        ("kernels.py:correct --model transe --set nrom=l1", "Did you mean 'norm'"),
        ("--write-vectors absent/v.json --model transe", "does not exist"),
        ("--write-vectors kernels.py --model transe", "something other than test vectors"),
        ("--write-vectors v.json --model transe --tails tails", "cannot be combined with"),
        ("--judge v.json a.json --dtype float16", "cannot be combined with"),
        ("--judge v.json a.json", "no file at v.json"),
    ],
)
def test_check_invalid_arguments_exit_2_with_message(run_check, line, message):
    status, stdout, stderr = run_check(line)
    assert (status, stdout) == (2, "")
    assert message in stderr
