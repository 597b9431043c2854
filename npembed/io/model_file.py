"""The file format of graph models, table models and checkpoints: safetensors, without pickle.

The header contains the format version, the kind of model and a CRC-32. Everything that is not an array
(labels, settings, history) is one JSON document, stored as the uint8 array "document".
"""

import json
import zlib
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.io.atomic import PathLike, expand_path, write_atomically

MAX_FORMAT_VERSION = 4  # the newest version that this release reads


class ModelFile(NamedTuple):
    """The contents of a file. `kind` is "graph" or "table", and `format` is the oldest version that can store them."""

    kind: str
    document: dict[str, Any]
    arrays: dict[str, Array]
    format: int = 1

    def get_array_group(self, prefix: str) -> dict[str, Array]:
        """Return the arrays stored as "<prefix>/<name>", keyed by name."""
        start = len(prefix) + 1
        return {name[start:]: array for name, array in self.arrays.items() if name.startswith(f"{prefix}/")}


def _compute_checksum(arrays: dict[str, Array]) -> str:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8), checksum)
    return f"{checksum:08x}"


def write_model_file(path: PathLike, contents: ModelFile) -> None:
    """Write `contents` to `path` atomically."""
    # safetensors silently saves wrong values for an array that is not contiguous.
    arrays = {name: np.asarray(array, order="C") for name, array in contents.arrays.items()}
    arrays["document"] = np.frombuffer(json.dumps(contents.document).encode(), np.uint8)
    header = {"npembed_format": str(contents.format), "kind": contents.kind, "crc32": _compute_checksum(arrays)}
    with write_atomically(path) as temporary:
        try:
            save_file(arrays, temporary, header)
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}. Any earlier file there is unchanged.") from error


def read_model_file(path: PathLike, kind: str | None = None) -> ModelFile:
    """Read the file at `path` and verify its checksum. If `kind` is given, reject any other kind of model."""
    file_path = expand_path(path)
    if not file_path.is_file():
        raise InputError(f"There is no model file at {path}.")
    try:
        with safe_open(file_path, "numpy") as file:
            header = file.metadata() or {}
            version = header.get("npembed_format", "")
            if not version.isdecimal():
                raise InputError(f"{path} is a safetensors file, but not an npembed model file.")
            if int(version) > MAX_FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, but the newest supported is {MAX_FORMAT_VERSION}. Upgrade npembed."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is not an npembed model file, or is corrupt or truncated ({error}).") from error
    if header.get("crc32") != _compute_checksum(arrays) or header.get("kind") not in ("graph", "table"):
        raise InputError(f"{path} is corrupt: its contents do not match its checksum.")
    if kind not in (None, header["kind"]):
        raise InputError(f"{path} contains a {header['kind']} model, but a {kind} model is required.")
    return ModelFile(header["kind"], json.loads(arrays.pop("document").tobytes()), arrays, int(version))


def read_model_kind(path: PathLike) -> str | None:
    """Return "graph" or "table" from the header of the model file at `path`, or None if it has no such header."""
    try:
        with safe_open(expand_path(path), "numpy") as file:
            return (file.metadata() or {}).get("kind")
    except SafetensorError:
        return None


def is_model_file(path: PathLike) -> bool:
    """Return whether `path` has the suffix or the header of a model file. The checksum is not verified."""
    file_path = expand_path(path)
    if not file_path.is_file():
        return False
    with open(file_path, "rb") as file:
        return file_path.suffix == ".npembed" or b'"npembed_format"' in file.read(256)
