import os
import stat
from pathlib import Path

import pytest

import npembed
from npembed.cli import main
from npembed.io.cache import create_private_cache_directory

GRAPH_COMMANDS = ["predict m --head @u1 --relation knows", "similar m @u1", "evaluate m facts.csv --split train"]
TABLE_COMMANDS = ["table predict t shop.csv", "table transform t shop.csv"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    (directory / "facts.csv").write_text("@u1,knows,=1+1\n=1+1,knows,a\x1b[2Jb\na\x1b[2Jb,knows,@u1\n")
    npembed.train(directory / "facts.csv", dim=4, epochs=0, backend="numpy").save(directory / "m", quiet=True)
    (directory / "shop.csv").write_text("x,amount,y\n" + "a,-$5.00,0.5\nb,$7.00,1.5\nc,-$1.25,2.5\n" * 4)
    options = ["--target", "y", "--epochs", "1", "--hidden", "4", "--backend", "numpy", "--quiet"]
    assert main(["table", "fit", str(directory / "shop.csv"), "-o", str(directory / "t"), *options]) == 0
    return directory


@pytest.fixture
def run_cli(model_directory, tmp_path, monkeypatch, capsys):
    for file in model_directory.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)

    def run_cli(command, status=0):
        code = main(command.split())
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured.err if status else captured.out

    return run_cli


@pytest.mark.parametrize("command", GRAPH_COMMANDS + TABLE_COMMANDS)
def test_output_not_written_by_command_requires_overwrite(run_cli, command):
    run_cli(f"{command} -o out.csv")
    run_cli(f"{command} -o out.csv")
    contents = Path("out.csv").read_text()  # the user's file may have the same columns
    Path("own.csv").write_text(contents)
    os.utime("own.csv", (1e9, 1e9))
    assert "--overwrite" in run_cli(f"{command} -o own.csv", 2)
    assert Path("own.csv").stat().st_mtime == 1e9
    run_cli(f"{command} -o own.csv --overwrite")
    assert "is a model file" in run_cli(f"{command} -o {'m' if 'table' in command else 't'} --overwrite", 2)


def test_output_of_other_command_is_not_replaced(run_cli):
    run_cli("similar m @u1 -o out.csv")
    assert "not an unmodified output of `npembed predict`" in run_cli(f"{GRAPH_COMMANDS[0]} -o out.csv", 2)


@pytest.mark.parametrize("command", [GRAPH_COMMANDS[0], TABLE_COMMANDS[0]])
@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.json", "a.jsonl.gz", "a.feather"])
def test_output_with_other_format_suffix_is_rejected(run_cli, command, name):
    assert "Name it .csv or .tsv" in run_cli(f"{command} -o {name}", 2)
    assert not Path(name).exists()


@pytest.mark.parametrize("name", ["new.csv", "new.tsv.bz2"])
def test_predict_output_round_trips(run_cli, name):
    run_cli(f"{GRAPH_COMMANDS[0]} --include-known -o {name}")
    assert sorted(npembed.read_graph(name).entities) == ["=1+1", "@u1", "a\x1b[2Jb"]


def test_table_predict_output_round_trips(run_cli):
    run_cli("table predict t shop.csv -o out.csv")
    assert "'-$5.00" in Path("out.csv").read_text()
    assert "'-$5.00" in run_cli("table predict t out.csv")


@pytest.mark.parametrize("format", ["projector", "word2vec", "csv"])
def test_export_escapes_formulas_and_control_characters(run_cli, format):
    run_cli(f"export m -o board/ --format {format}")
    lines = [line for file in Path("board").iterdir() for line in file.read_text().splitlines()]
    assert not any("\x1b" in line for line in lines)
    assert format == "word2vec" or not any(line.startswith(("=", "@")) for line in lines)


def test_command_without_home_directory_succeeds(monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os.path, "expanduser", os.fspath)  # its behavior without a home directory
    monkeypatch.setattr("sys.argv", ["npembed", "info", "family"])
    assert main() == 0
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    assert main(["info", "umls"]) == 2
    assert "XDG_CACHE_HOME" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="permissions differ")
def test_compilation_cache_is_writable_only_by_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    previous_umask = os.umask(0)
    try:
        directory = create_private_cache_directory("jax")
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    for writable_directory in (directory, directory.parent):
        writable_directory.chmod(0o777)
        assert create_private_cache_directory("jax") is None
        writable_directory.chmod(0o700)
