"""Read and write training settings as flat TOML."""

import json
import tomllib
from typing import Any

from npembed.core.errors import InputError
from npembed.io.atomic import PathLike, expand_path, write_atomically


def _format_toml_value(value: Any) -> str:
    # TOML's inf is Infinity in JSON.
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def write_settings(path: PathLike, settings: dict[str, Any]) -> None:
    """Write `settings` to `path` atomically, as `name = value` lines."""
    with write_atomically(path) as temporary:
        lines = (f"{name} = {_format_toml_value(value)}\n" for name, value in settings.items())
        temporary.write_text("".join(lines), encoding="utf-8")


def read_settings(path: PathLike) -> dict[str, Any]:
    """Read the settings of a run, as `npembed train --save-settings` and `npembed tune` write them.

    Args:
        path: A TOML file of `name = value` lines. Names may use hyphens, as on the command line.

    Returns:
        Keyword arguments for `train`, which validates them.

    Raises:
        InputError: If the file is missing, or is not TOML in UTF-8.

    Example:
        >>> import pathlib
        >>> import npembed
        >>> _ = pathlib.Path("run.toml").write_text("learning-rate = 0.05")
        >>> npembed.read_settings("run.toml")
        {'learning_rate': 0.05}
    """
    if not expand_path(path).exists():
        raise InputError(f"There is no settings file at {path}.")
    try:
        settings = tomllib.loads(expand_path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error
    return {name.replace("-", "_"): value for name, value in settings.items()}
