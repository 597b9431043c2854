import json
from pathlib import Path

import pytest

import npembed
from npembed.cli import main

FACTS = "".join(f"p{a},knows,p{b}\n" for a in range(10) for b in range(10))


@pytest.fixture(autouse=True)
def facts_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("facts.csv").write_text("Head,Relation,Tail\n" + FACTS + "p0,knows,p1\n")


def test_info_graph_file_reports_counts(capsys):
    assert main(["info", "facts.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(out)[key] for key in ("entities", "relations", "triples", "duplicates")] == [10, 1, 100, 1]
    assert "is a header" in err
    assert main(["info", "family"]) == 0
    assert "0 of 329 test triples" in capsys.readouterr().out


def test_info_model_file_reports_model(capsys):
    npembed.train(npembed.read_graph("facts.csv"), "distmult", dim=4, epochs=1, backend="numpy").save("model.bin")
    assert main(["info", "model.bin", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["entities"] == 10
    assert main(["info", "model.bin"]) == 0
    assert "distmult" in capsys.readouterr().out.lower()


def test_split_fraction_and_count_write_all_triples(capsys):
    assert main(["split", "facts.csv", "-o", "out/parts", "--valid", "20%", "--test", "5", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"train": 75, "valid": 20, "test": 5, "folder": "out/parts"}
    assert "1 repeated triple" in err
    lines = [line for path in Path("out/parts").iterdir() for line in path.read_text().splitlines()]
    assert sorted(lines) == FACTS.replace(",", "\t").splitlines()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("facts.csv -o out --seed 1", "--overwrite"),
        ("out/train.tsv -o out --overwrite", "also an input"),
        ("out -o out --overwrite", "also an input"),
        ("facts.csv -o facts.csv --overwrite", "it is a file"),
        ("facts.csv -o other --overwrite", "dev.txt would be mistaken"),
        ("facts.csv -o out --overwrite --test 0.9", "can be held out"),
        ("facts.csv -o out --overwrite --test many", "must be a fraction"),
    ],
)
def test_split_invalid_arguments_leave_files_unchanged(capsys, arguments, message):
    main(["split", "facts.csv", "-o", "out"])
    Path("other").mkdir()
    Path("other/dev.txt").write_text(FACTS)
    original_contents = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert main(["split", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert original_contents == {path: path.read_bytes() for path in Path().rglob("*.*")}


def test_split_with_times_follows_by_and_date_order(capsys):
    rows = [f"{line},{index % 10 + 1}/02/2024\n" for index, line in enumerate(FACTS.splitlines())]
    Path("log.csv").write_text("".join(rows))
    assert main(["split", "log.csv", "-o", "days"]) == 2
    assert "--date-order dmy" in capsys.readouterr().err
    assert main(["split", "log.csv", "-o", "days", "--date-order", "dmy"]) == 0
    assert "test.tsv: 10 events, 2024-02-10 to 2024-02-10" in capsys.readouterr().out
    assert main(["split", "log.csv", "-o", "random", "--date-order", "dmy", "--by", "random"]) == 0
    assert not npembed.read_graph("random").times
