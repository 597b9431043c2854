"""Import the function or model class named on the command line."""

import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from npembed.core.errors import InputError, make_unknown_name_error
from npembed.io.atomic import expand_path
from npembed.models import Model, register


def _import_source(source: str) -> ModuleType:
    """Import `source` as `python FILE` or `python -m MODULE` would, with its directory on `sys.path`."""
    path = expand_path(source).resolve()
    directory = str(path.parent if path.suffix == ".py" else Path.cwd())
    if directory not in sys.path:
        sys.path.insert(0, directory)
    # The path is the module's name, so that a file called test.py or random.py shadows nothing.
    spec = importlib.util.spec_from_file_location(str(path), path) if path.suffix == ".py" else None
    if spec is None or spec.loader is None:
        return importlib.import_module(source)
    if spec.name not in sys.modules:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name]


def import_function(specifier: str, beside: str = "") -> Callable[..., Any]:
    """Import "FILE.py:NAME" or "MODULE:NAME" and return NAME. A bare NAME uses the source of `beside`."""
    source, _, name = specifier.rpartition(":")
    source = source or beside.rpartition(":")[0]
    if not source or not name:
        raise InputError(f"Expected FILE.py:NAME or MODULE:NAME, got {specifier!r}.")
    if source.endswith(".py") and not expand_path(source).is_file():
        raise InputError(f"There is no file at {source}.")
    try:
        module = _import_source(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {source} raised {type(error).__name__}: {error}") from error
    try:
        function = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        callable_names = [key for key, value in vars(module).items() if callable(value)]
        raise make_unknown_name_error(f"function or class in {source}:", name, callable_names) from None
    if not callable(function):
        raise InputError(f"{name} in {source} is not a function or a class.")
    return function


def register_models(arguments: Sequence[str]) -> list[str]:
    """Register each MODULE:CLASS model in `arguments`, and return them with the model's name substituted.

    This precedes argument parsing, because a model's settings become flags.
    """
    result = []
    flag = ""
    for argument in arguments:
        prefix = ""
        if argument.startswith("-"):
            flag, separator, value = argument.partition("=")
            prefix = flag + separator
            argument = value
        if flag in ("--model", "--models") and ":" in argument:
            argument = _register_model(argument)
        if flag == "--vectors" and not Path(argument).exists():
            argument = ",".join(_register_model(item) if ":" in item else item for item in argument.split(","))
        if flag in ("--model", "--vectors") and argument:  # these flags take one value
            flag = ""
        result.append(prefix + argument)
    return result


def _register_model(specifier: str) -> str:
    with contextlib.redirect_stdout(sys.stderr):  # stdout is reserved for results
        imported = import_function(specifier)
    if isinstance(imported, type) and issubclass(imported, Model):
        return register(imported).name
    return specifier  # `check` takes a function there, and other commands reject it
