"""Write files atomically, so that a crash or a full disk leaves the previous file intact."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npembed.core.errors import InputError

PathLike = str | os.PathLike[str]


def expand_path(path: PathLike) -> Path:
    """Return `path` with ~ expanded to the home directory. ~name is unchanged if there is no such user."""
    return Path(os.path.expanduser(path))


def check_writable(path: PathLike) -> Path:
    """Return the resolved `path`, or raise InputError if it cannot be written."""
    target = expand_path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is {'a directory' if target.is_dir() else 'not a regular file'}.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: no permission to write in {target.parent}.")
    return target


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    target = check_writable(path)
    with tempfile.TemporaryDirectory(prefix=".npembed-", dir=target.parent) as directory:
        temporary = Path(directory, target.name)
        # Libraries may write with private permissions. Keep the previous file's mode, or else the default mode.
        template = Path(directory, f"{target.name}.mode")
        template.touch()
        yield temporary
        shutil.copymode(target if target.exists() else template, temporary)
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(temporary, target)
