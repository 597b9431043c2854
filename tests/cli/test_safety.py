"""Commands preserve existing files, escape control characters, and skip rows with unknown labels."""

from pathlib import Path

import pytest

import npembed
from npembed.cli import main

FACTS = [(f"e{index}", "knows", f"e{(3 * index + step) % 20}") for index in range(20) for step in (1, 2)]


@pytest.fixture(autouse=True)
def saved_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"e1\x1b[2J": "Twin", "e2": "Twin"}
    model = npembed.train([*FACTS, ("e1\x1b[2J", "knows", "e2")], dim=4, epochs=2, nodes=(names, {}))
    model.save("graph.npembed", quiet=True)


def test_plot_replaces_only_its_unmodified_output(capsys):
    command = ["plot", "curves", "graph.npembed", "-o", "mine.svg"]
    Path("mine.svg").write_text("<svg>my drawing</svg>")
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert Path("mine.svg").read_text() == "<svg>my drawing</svg>"
    assert main([*command, "--overwrite"]) == main(command) == 0


def test_model_of_other_kind_is_replaced_only_with_overwrite(capsys):
    Path("table.csv").write_text("x,y\n" + "".join(f"{index % 7},{index % 7 + 0.5}\n" for index in range(40)))
    fit_table = ["table", "fit", "table.csv", "--target", "y", "--epochs", "1", "-o", "graph.npembed"]
    train_graph = ["train", "family", "--dim", "4", "--epochs", "1", "--no-evaluate", "-o", "graph.npembed"]
    for command in (fit_table, train_graph):
        contents = Path("graph.npembed").read_bytes()
        assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
        assert Path("graph.npembed").read_bytes() == contents
        assert main([*command, "--overwrite"]) == main(command) == 0


@pytest.mark.parametrize("arguments", [["graph.npembed", "--head", "Twin"], ["no\x1b[2Jfile", "--head", "e3"]])
def test_error_escapes_control_characters(arguments, capsys):
    assert main(["predict", *arguments]) == 2
    message = capsys.readouterr().err
    assert "\x1b" not in message and "\\x1b[2J" in message


def test_score_skips_row_whose_entity_is_a_relation_name(capsys):
    Path("triples.csv").write_text("head,relation,tail\ne3,knows,e4\nknows,knows,e4\ne3,e5,e4\n")
    assert main(["score", "graph.npembed", "triples.csv"]) == 0
    assert [line.endswith(",") for line in capsys.readouterr().out.splitlines()[1:]] == [False, True, True]


@pytest.mark.parametrize("command", ["tune family --trials 1 -o", "train family --no-evaluate -o m --save-settings"])
def test_handwritten_settings_file_is_replaced_only_with_overwrite(command):
    arguments = [*command.split(), "mine.toml", "--dim", "4", "--epochs", "1"]
    Path("mine.toml").write_text("dim = 4  # mine\n")
    assert main(arguments) == 2 and "mine" in Path("mine.toml").read_text()
    assert main([*arguments, "--overwrite"]) == main(arguments) == 0
