"""Locate the directories that cache downloads and compiled programs between runs."""

import os
import stat
from pathlib import Path


def get_cache_directory(name: str) -> Path | None:
    """Return the path of the cache `name`, or None if the user has no home directory."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return None if root.parts[0] == "~" else root / "npembed" / name


def create_private_cache_directory(name: str) -> Path | None:
    """Create the cache `name`, writable only by the current user. Return None if that is not possible."""
    directory = get_cache_directory(name)
    if directory is None:
        return None
    try:
        for path in (*reversed(directory.parents), directory):
            path.mkdir(mode=0o700, exist_ok=True)
        if os.name == "posix" and _is_writable_by_others(directory.resolve()):
            return None
        directory.chmod(0o700)
    except OSError:
        return None
    return directory


def _is_writable_by_others(directory: Path) -> bool:
    status = directory.stat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return True
    # Write access to a parent allows replacing the directory, unless the parent has the sticky bit, as /tmp does.
    modes = [parent.stat().st_mode for parent in directory.parents]
    return any(mode & stat.S_IWOTH and not mode & stat.S_ISVTX for mode in modes)
