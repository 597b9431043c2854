"""Errors caused by invalid input, and functions that format their messages."""

import difflib
import importlib
import itertools
import math
import unicodedata
from collections.abc import Collection
from contextvars import ContextVar
from numbers import Integral
from types import ModuleType

# Set while a command runs, so that messages name flags instead of Python's arguments.
ON_COMMAND_LINE = ContextVar("on_command_line", default=False)

_MAX_LISTED_CHOICES = 15
_MAX_COMPARED_CHOICES = 20_000


class InputError(ValueError):
    """Invalid data or options. The message names the cause.

    Example:
        >>> import npembed
        >>> npembed.train("family", "transhh")
        Traceback (most recent call last):
        npembed.core.errors.InputError: Unknown model 'transhh'. Did you mean 'transh'...
    """

    def __init__(self, message: str = "") -> None:
        # A message quotes labels and paths, which could contain terminal escape sequences.
        super().__init__("\n".join(map(escape_control_chars, message.split("\n"))))


class DivergenceError(InputError, FloatingPointError):
    """A loss, parameter or score that is NaN or infinite."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


def escape_control_chars(text: str) -> str:
    """Return `text` with control characters escaped, so that it cannot inject terminal escape sequences."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def format_option(name: str, value: object = None) -> str:
    """Format an option for a message: `drop_unseen=True` in Python, and `--drop-unseen` on the command line."""
    if not ON_COMMAND_LINE.get():
        return name if value is None else f"{name}={value!r}"
    flag = name.replace("_", "-")
    if value is False:
        return f"--no-{flag}"
    return f"--{flag}" if value is None or value is True else f"--{flag} {value}"


def make_unknown_name_error(kind: str, name: object, choices: Collection[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`, with the closest matches. `kind` describes the name."""
    text = str(name)
    choices_by_casefold = {choice.casefold(): choice for choice in _prefilter_choices(text, choices)}
    matches = difflib.get_close_matches(text.casefold(), choices_by_casefold, n=3, cutoff=0.5)
    suggestions = [choices_by_casefold[match] for match in matches]
    if suggestions:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(map(repr, suggestions))}?")
    examples = [repr(choice) for choice in itertools.islice(choices, _MAX_LISTED_CHOICES)]
    if len(choices) > _MAX_LISTED_CHOICES:
        examples.append("...")
    return InputError(f"Unknown {kind} {name!r}. Valid values: {', '.join(examples)}.")


def _prefilter_choices(text: str, choices: Collection[str]) -> Collection[str]:
    # difflib takes a minute over millions of labels, and one typo leaves one half of a label intact.
    if len(choices) <= _MAX_COMPARED_CHOICES:
        return choices
    prefix = text[: len(text) // 2]
    suffix = text[len(text) // 2 + 1 :]
    return [choice for choice in choices if choice.startswith(prefix) or choice.endswith(suffix)][
        :_MAX_COMPARED_CHOICES
    ]


def check_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless `name` is one of `choices`. `kind` describes the name in the message."""
    if not isinstance(name, str) or name not in choices:
        raise make_unknown_name_error(kind, name, choices)


def check_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int. Raise `InputError` unless it is an integer from `minimum` to `maximum`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and minimum <= int(value) <= (maximum or math.inf):
        return int(value)
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise InputError(f"{name} must be an integer {bounds}, not {value!r}.")


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `MissingExtraError` with the command that installs the extra called `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This feature requires {module.partition('.')[0]}, which is not installed. "
            f'In the npembed checkout, run: pip install ".[{extra}]"'
        ) from error
