import json
from pathlib import Path

import pytest

import npembed
from npembed.cli import main


@pytest.fixture(scope="module")
def embedding():
    return npembed.train("family", "transh", dim=4, epochs=2, backend="numpy", progress=False)


@pytest.fixture(autouse=True)
def working_directory(embedding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedding.save("m.npembed", quiet=True)
    Path("names.csv").write_text("Ada,東京\n", encoding="utf-8")


def test_export_reports_written_and_omitted_arrays(capsys):
    assert main(["export", "m.npembed", "-o", "a.csv", "--names", "names.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"files": [{"file": "a.csv", "arrays": ["entity"]}]}
    assert "normal" in err
    assert "\nAda,東京," in Path("a.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [["-o", "m.npembed", "--format", "tsv"], ["-o", "entity.csv"], ["-o", ".", "--format", "csv"]],
)
def test_export_output_equal_to_input_is_rejected(arguments, capsys):
    Path("names.csv").rename("entity.csv")
    original_contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["export", "m.npembed", "--names", "entity.csv", "--overwrite", *arguments]) == 2
    assert "also an input" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_contents


@pytest.mark.parametrize("output", ["normal.tsv", "."])
def test_export_existing_file_requires_overwrite(output, capsys):
    Path("normal.tsv").write_text("mine")
    assert main(["export", "m.npembed", "-o", output]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("normal.tsv").read_text() == "mine" and not Path("entity.tsv").exists()
    assert main(["export", "m.npembed", "-o", output, "--overwrite"]) == 0
    assert Path("normal.tsv").read_text().startswith("label\t")


@pytest.mark.parametrize(
    ("arguments", "file", "magic_bytes"),
    [
        (["curves", "m.npembed"], "a.PNG", b"\x89PNG"),
        (["relations", "m.npembed", "family", "--metric", "hits_at_10"], "a.pdf", b"%PDF"),
    ],
)
def test_plot_format_follows_output_suffix(arguments, file, magic_bytes):
    assert main(["plot", *arguments, "-o", file]) == 0
    assert Path(file).read_bytes().startswith(magic_bytes)


@pytest.mark.parametrize(("file", "warning_count"), [("a.png", 1), ("a.svg", 0)])
def test_plot_missing_glyphs_warn_at_most_once(file, warning_count, capsys):
    arguments = ["--around", "Ada", "--labels", "3", "--names", "names.csv", "--groups", "names.csv"]
    assert main(["plot", "map", "m.npembed", *arguments, "-o", file]) == 0
    assert len(capsys.readouterr().err.splitlines()) == warning_count
