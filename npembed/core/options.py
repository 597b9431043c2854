"""Declare an option once, as a dataclass field. Its validation, its flag and its documentation derive from that."""

import inspect
import math
import re
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from npembed.core.errors import InputError, check_choice, format_option


class OptionSpec(NamedTuple):
    """The description of an option, and the values that it accepts."""

    description: str
    kind: type | None  # bool, int or float; None if the option is not numeric
    choices: tuple[str, ...]
    minimum: float
    maximum: float
    accepts: Callable[[Any], bool] | None
    metavar: str | None


def option(
    default: Any,
    description: str,
    choices: Collection[str] = (),
    *,
    kind: type | None = None,
    minimum: float = 0,
    maximum: float = math.inf,
    accepts: Callable[[Any], bool] | None = None,
    metavar: str | None = None,
) -> Any:
    """Return a dataclass field that `check_options` validates.

    It accepts any of `choices`, a number of the default's type (or of `kind`) from `minimum` to `maximum`, and any
    value for which `accepts` returns true. If `default` is None, it also accepts None. With a `metavar`, its flag
    takes text of that form, which is not converted to a number.
    """
    if kind is None and isinstance(default, bool | int | float):
        kind = type(default)
    spec = OptionSpec(description, kind, tuple(choices), minimum, maximum, accepts, metavar)
    return field(default=default, metadata={"option": spec})


def get_option_spec(option_field: Field[Any]) -> OptionSpec:
    """Return the specification that `option` attached to `option_field`."""
    return option_field.metadata["option"]  # type: ignore[no-any-return]


def document_options[Target: Callable[..., Any]](
    target: Target, descriptions: Mapping[str, str] | None = None
) -> Target:
    """Append `descriptions`, by option name, to the "Args:" section of the docstring of `target`.

    By default `target` is a dataclass, and they describe its fields with their choices and defaults.
    """
    if descriptions is None:
        descriptions = _describe_fields(target)
    entries = "".join(
        "\n" + textwrap.fill(f"{name}: {description}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, description in descriptions.items()
    )
    docstring = inspect.cleandoc(target.__doc__ or "")
    target.__doc__ = re.sub(r"Args:(\n .*)*", lambda section: section[0] + entries, docstring, count=1)
    return target


def _describe_fields(settings_class: Any) -> dict[str, str]:
    descriptions = {}
    for option_field in fields(settings_class):
        spec = get_option_spec(option_field)
        choices = f" ({', '.join(map(repr, spec.choices))})" if spec.choices else ""
        default = "" if option_field.default is None else f" Default {option_field.default!r}."
        descriptions[option_field.name] = f"{spec.description}{choices}.{default}"
    return descriptions


def check_options(settings: Any) -> None:
    """Validate the options of a frozen dataclass, and convert numbers to Python's types. Call it in `__post_init__`."""
    for option_field in fields(settings):
        value = getattr(settings, option_field.name)
        if "option" in option_field.metadata and not (value is None and option_field.default is None):
            value = _validate_value(option_field.name, get_option_spec(option_field), value)
            object.__setattr__(settings, option_field.name, value)


def _validate_value(name: str, spec: OptionSpec, value: Any) -> Any:
    if spec.accepts is not None and spec.accepts(value):
        return value
    if spec.kind is bool:
        if value not in (True, False):
            raise InputError(f"{format_option(name)} must be true or false, not {value!r}.")
        return bool(value)
    if spec.choices and (isinstance(value, str) or spec.kind is None):
        check_choice(format_option(name), value, spec.choices)
        return value
    is_integer = spec.kind is int
    if isinstance(value, bool) or not isinstance(value, Integral if is_integer else Real):
        expected = "an integer" if is_integer else "a number"
        raise InputError(f"{format_option(name)} must be {expected}, not {value!r}.")
    if not (spec.minimum <= float(value) <= spec.maximum and math.isfinite(value)):
        raise InputError(f"{format_option(name)} must be {_format_bounds(spec)}, not {value!r}.")
    return int(value) if isinstance(value, Integral) and is_integer else float(value)


def _format_bounds(spec: OptionSpec) -> str:
    lower_bound = "above 0" if 0 < spec.minimum < 1e-5 else f"at least {spec.minimum:g}"
    if spec.maximum == math.inf:
        return f"finite and {lower_bound}"
    return f"{lower_bound} and at most {spec.maximum:,.10g}"
