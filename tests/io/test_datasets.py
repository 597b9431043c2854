import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from npembed.core.errors import InputError
from npembed.graph.reading.read import read_graph
from npembed.io.sources import datasets


def make_dataset_directory(directory, head="a"):
    directory.mkdir(parents=True)
    for split in ("train", "valid", "test"):
        (directory / f"{split}.txt").write_text(f"{head}\tr\t{split}\n")
    return directory


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "DATASETS", {})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("NPEMBED_DATA", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("pooch")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            httpd.requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as httpd:
        httpd.requests = []
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def publish_dataset(server, archive_format):
    make_dataset_directory(Path("content/inner"))
    archive = Path(shutil.make_archive("site/toy", archive_format, "content"))
    url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
    datasets.DATASETS["toy-1"] = url, hashlib.sha256(archive.read_bytes()).hexdigest()
    return archive


@pytest.mark.parametrize("archive_format", ["gztar", "zip"])
def test_read_graph_dataset_is_downloaded_once(server, tmp_path, archive_format):
    publish_dataset(server, archive_format)
    assert read_graph("toy-1").entities == ["a", "train", "valid", "test"]
    (tmp_path / "cache/npembed/data/toy-1/test.txt").unlink()  # as if unpacking had been interrupted
    assert len(read_graph("TOY1").test) == 1
    assert len(server.requests) == 1


def test_read_graph_failed_download_leaves_no_files(server, tmp_path):
    archive = publish_dataset(server, "zip")
    archive.write_bytes(archive.read_bytes()[:-1])
    with pytest.raises(InputError, match="checksum"):
        read_graph("toy-1")
    archive.unlink()
    with pytest.raises(InputError, match=r"Could not download.*404.*NPEMBED_DATA"):
        read_graph("toy-1")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("relative_path", ["toy-1", "kg/toy-1"])
def test_read_graph_prefers_path_then_data_directory_then_download(server, tmp_path, monkeypatch, relative_path):
    publish_dataset(server, "zip")
    make_dataset_directory(tmp_path / "data" / relative_path, "stored")
    monkeypatch.setenv("NPEMBED_DATA", str(tmp_path / "data"))
    assert read_graph("toy-1").entities[0] == "stored"
    make_dataset_directory(tmp_path / "toy-1", "here")
    assert read_graph("toy-1").entities[0] == "here"
    assert not server.requests


def test_read_graph_misspelled_name_gets_suggestion(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Did you mean 'family'"):
        read_graph("famly")
    (tmp_path / "facts.csv").touch()
    with pytest.raises(InputError, match=r"no file 'fact.csv'. Did you mean 'facts.csv'"):
        read_graph("fact.csv")
    monkeypatch.setenv("NPEMBED_DATA", "nowhere")
    with pytest.raises(InputError, match="NPEMBED_DATA is set to nowhere"):
        read_graph("toy")
