import subprocess
import sys

import numpy as np
import pytest

from npembed import InputError
from npembed.io import model_file
from npembed.io.model_file import ModelFile, read_model_file, write_model_file

TABLE = np.arange(1200.0).reshape(30, 40)


@pytest.fixture
def model_path(tmp_path):
    write_model_file(tmp_path / "m", ModelFile("graph", {"labels": ["é", "007"]}, {"strided": TABLE.T[::2]}))
    return tmp_path / "m"


def test_write_model_file_noncontiguous_array_round_trips(model_path):
    contents = read_model_file(model_path)
    np.testing.assert_array_equal(contents.arrays["strided"], TABLE.T[::2])
    assert contents.document == {"labels": ["é", "007"]}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-9], "truncated"),
        (lambda data: b"a\tb\tc\n" * 9, "not an npembed model file"),
        (lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:], "checksum"),
        (lambda data: data.replace(b"F64", b"I64"), "checksum"),
        (lambda data: data.replace(b'format":"1"', b'format":"9"'), "format 9.*Upgrade"),
    ],
)
def test_read_model_file_corrupt_file_raises_with_cause(model_path, corrupt, message):
    model_path.write_bytes(corrupt(model_path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_model_file(model_path)


@pytest.mark.parametrize(
    ("failure", "return_code"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))", 1),  # writes fail, as on a full disk
        ("os.fsync = lambda file: os.kill(os.getpid(), 9)", -9),
    ],
)
def test_write_model_file_full_disk_or_kill_keeps_previous_file(model_path, failure, return_code):
    before = model_path.read_bytes()
    program = f"""
import os, resource, sys, numpy
from {model_file.__name__} import ModelFile, write_model_file
{failure}
write_model_file(sys.argv[1], ModelFile("graph", {{}}, {{"a": numpy.ones(10**5)}}))
"""
    process = subprocess.run([sys.executable, "-c", program, model_path], capture_output=True, text=True, check=False)
    assert process.returncode == return_code and model_path.read_bytes() == before
    if return_code == 1:
        assert "earlier file there is unchanged" in process.stderr and list(model_path.parent.iterdir()) == [model_path]


def test_write_model_file_keeps_permissions(model_path):
    model_path.chmod(0o640)
    write_model_file(model_path, read_model_file(model_path))
    assert model_path.stat().st_mode & 0o777 == 0o640
