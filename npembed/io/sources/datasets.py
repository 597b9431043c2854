"""Locate public graphs by name, in $NPEMBED_DATA or as a cached, checksummed download."""

import os
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from npembed.core.errors import InputError, import_optional
from npembed.io.atomic import expand_path, write_atomically
from npembed.io.cache import get_cache_directory

_CONVE = "https://raw.githubusercontent.com/TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca/"
_COMPLEX = "https://raw.githubusercontent.com/ttrouill/complex/dc4eb93408d9a5288c986695b58488ac80b1cc17/datasets/"

# name: (URL, SHA-256)
DATASETS = {
    "fb15k-237": (_CONVE + "FB15k-237.tar.gz", "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"),
    "wn18rr": (_CONVE + "WN18RR.tar.gz", "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"),
    "wn18": (_COMPLEX + "wn18.zip", "28bcdbbdec0dcc9231dd1119c8e33dbd1aca7a78ede4936fb8f9492fd8ccae07"),
    "umls": (_CONVE + "umls.tar.gz", "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"),
    "kinships": (_CONVE + "kinship.tar.gz", "a3cb9ca67213eb38133aebc12901195e283d844ebd59f1a6cbf2d4fa12ced4e6"),
    "nations": (_CONVE + "nations.tar.gz", "feb3e3e027103089934ea7dfb67d2048d8a43e65d6757a86f2e037acb66f640b"),
}
_FILES = ("train.txt", "valid.txt", "test.txt")


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def find_local_datasets() -> dict[str, Path]:
    """Return the directories in $NPEMBED_DATA and in its kg/ subdirectory, by name."""
    data_directory = os.environ.get("NPEMBED_DATA")
    if not data_directory:
        return {}
    root = expand_path(data_directory)
    if not root.is_dir():
        raise InputError(f"NPEMBED_DATA is set to {data_directory}, which is not a directory.")
    return {path.name: path for path in (*root.glob("kg/*"), *root.glob("*")) if path.is_dir()}


def find_dataset_directory(name: str) -> Path | None:
    """Return the directory of the data set `name`, or None if it is unknown. FB15k237 matches fb15k-237."""
    for known_name, directory in find_local_datasets().items():
        if _normalize_name(known_name) == _normalize_name(name):
            return directory
    for known_name in DATASETS:
        if _normalize_name(known_name) == _normalize_name(name):
            return _download_dataset(known_name)
    return None


def _download_dataset(name: str) -> Path:
    cache = get_cache_directory("data")
    if cache is None:
        raise InputError(f"Cannot cache {name}: there is no home directory. Set XDG_CACHE_HOME to a directory.")
    directory = cache / name
    if all((directory / file).is_file() for file in _FILES):
        return directory
    url, checksum = DATASETS[name]
    pooch = import_optional("pooch", "data")
    advice = f"To use a local copy, put its files in a directory {name}, and set NPEMBED_DATA to its parent."
    try:
        archive = Path(pooch.retrieve(url, f"sha256:{checksum}", PurePosixPath(url).name, cache))
    except OSError as error:
        raise InputError(f"Could not download {name} from {url} ({error!s:.200}). {advice}") from error
    except ValueError as error:
        raise InputError(f"The download of {name} did not match its checksum, and was deleted. {advice}") from error
    # Unpacking by pooch is not atomic, so an interruption could leave a truncated train file in the cache.
    directory.mkdir(exist_ok=True)
    for file, contents in _unpack_archive(archive).items():
        with write_atomically(directory / file) as temporary:
            temporary.write_bytes(contents)
    return directory


def _unpack_archive(archive: Path) -> dict[str, bytes]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zip_file:
            return {Path(name).name: zip_file.read(name) for name in zip_file.namelist() if Path(name).name in _FILES}
    with tarfile.open(archive) as tar:
        members = (member for member in tar if Path(member.name).name in _FILES)
        return {Path(member.name).name: file.read() for member in members if (file := tar.extractfile(member))}
