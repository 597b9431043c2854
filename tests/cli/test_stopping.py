"""An interrupted run saves its model."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import npembed
from npembed.cli import main
from npembed.core.loop import Trainer
from npembed.graph.training import checkpoints


@pytest.fixture(autouse=True)
def facts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    family = npembed.read_graph("family")
    Path("facts.csv").write_text("".join(",".join(fact) + "\n" for fact in family.labelled(family.train)))
    return family.train


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_train_termination_signal_saves_model_and_checkpoint(name):
    if signal.getsignal(getattr(signal, name)) is signal.SIG_IGN:
        pytest.skip("the signal is ignored, as under nohup")
    command = "train family --dim 8 --epochs 99999 --validate-every 1 --patience 0 --backend numpy --checkpoint c -o m"
    with subprocess.Popen([sys.executable, "-m", "npembed", *command.split()], stderr=subprocess.PIPE) as process:
        assert b"epoch" in process.stderr.readline()
        for _ in range(2):  # `timeout` sends it to the process and to its group
            process.send_signal(getattr(signal, name))
        process.communicate(timeout=60)
    assert npembed.load("m").epoch >= 1 and npembed.load("c").epoch >= 1
    assert not list(Path().glob(".npembed*"))


@pytest.mark.parametrize("run_number", [1, 2])
def test_train_interrupted_holdout_or_refit_run_saves_all_facts(facts, run_number, monkeypatch, capsys):
    trainers, original_run = [], Trainer.run_steps

    def run_with_signal(trainer, step_count):
        if trainer not in trainers:
            trainers.append(trainer)
        if len(trainers) == run_number:
            signal.raise_signal(signal.SIGTERM)
        return original_run(trainer, step_count)

    monkeypatch.setattr(Trainer, "run_steps", run_with_signal)
    assert main(["train", "facts.csv", "--dim", "8", "--epochs", "3", "--quiet", "-o", "m"]) == 130
    assert len(npembed.load("m").facts) == len(facts)
    assert "is the holdout run's model" in capsys.readouterr().err


def test_train_continues_after_checkpoint_write_error(monkeypatch, capsys, caplog):
    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoints, "write_model_file", raise_disk_full)
    assert (
        main(["train", "family", "--dim", "8", "--epochs", "2", "--quiet", "--checkpoint", "c", "-o", "m", "--json"])
        == 0
    )
    captured = capsys.readouterr()
    assert "training continues" in caplog.text and json.loads(captured.out)["epoch"] == npembed.load("m").epoch
