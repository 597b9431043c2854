"""Training options as flags, generated from the settings and the models' fields."""

import argparse
from dataclasses import Field, fields
from typing import Any

from npembed.cli.data import add_reading_options, add_relation_option
from npembed.cli.output import check_replaceable
from npembed.core.errors import InputError, check_choice, format_option
from npembed.core.options import get_option_spec
from npembed.graph.fitting import DEFAULT_MODEL, FITTERS
from npembed.graph.options import describe_options, get_option_fields
from npembed.graph.recipes.resolve import RECIPES
from npembed.graph.settings import TrainingSettings
from npembed.io.atomic import expand_path
from npembed.io.settings_file import read_settings
from npembed.models import MODELS

_RELATION_HELP = "hold out, validate and rank only this relation, and train on all"
DATA_HELP = "a file of triples, a directory of train/valid/test files, a data set name, or `family`"


def parse_value(text: str) -> int | float | str:
    """Convert `text` to a number or a boolean if possible. The value is validated later, with the settings."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)


def add_common_options(
    parser: argparse.ArgumentParser, relation_help: str = _RELATION_HELP, has_multiple_models: bool = False
) -> Any:
    """Add DATA, --model, --recipe and --relation. Return their group, which --help shows first."""
    parser.usage = "%(prog)s DATA [options]"
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    group = parser.add_argument_group("common options")
    parser._action_groups.insert(1, parser._action_groups.pop())  # argparse has no other way to order groups
    names = ", ".join([*FITTERS, *MODELS])
    if has_multiple_models:
        group.add_argument("--models", "--model", nargs="+", action="extend", required=True, metavar="NAME", help=names)
    else:
        group.add_argument("--model", metavar="NAME", help=f"{names}, or MODULE:CLASS (default: {DEFAULT_MODEL})")
    group.add_argument("--recipe", metavar="NAME", help=f"{', '.join(RECIPES)}: a named set of the training options")
    add_relation_option(group, relation_help)
    return group


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each setting, and the reading options."""
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    group = parser.add_argument_group("training (each overrides the recipe)")
    group.add_argument("--settings", metavar="FILE", help="options from a TOML file; flags override it")
    descriptions = describe_options()
    for name, field in get_option_fields().items():
        group.add_argument(format_option(name), help=descriptions[name], **_get_flag_arguments(field))
    add_reading_options(parser)


def _get_flag_arguments(field: Field[Any]) -> dict[str, Any]:
    """Return the arguments of `add_argument` that parse the value of the option `field`."""
    if any(field in fields(model) for model in MODELS.values()):
        return {"type": parse_value, "metavar": "X"}  # models may share an option's name, but not its type
    spec = get_option_spec(field)
    if spec.kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if spec.metavar:
        return {"metavar": spec.metavar}
    return {"type": parse_value, "metavar": "|".join(["N", *spec.choices]) if spec.kind else "NAME"}


def _get_option_names() -> list[str]:
    return ["model", "recipe", "relations", *get_option_fields()]


def read_training_settings(path: str) -> dict[str, Any]:
    """Read the settings file at `path`, and reject names that are not options of `train`."""
    settings = read_settings(path)
    for name in settings:
        check_choice(f"setting in {path}", name, _get_option_names())
    return settings


def check_settings_output(options: argparse.Namespace, path: str | None) -> None:
    """Reject a `path` that exists, unless it is a settings file that this command wrote or --overwrite is given."""
    if path and expand_path(path).exists():
        try:
            read_training_settings(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a settings file. Choose another name.") from error
        check_replaceable(options, path)


def get_training_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `train` from the settings file, overridden by the flags."""
    file_settings = read_training_settings(options.settings) if options.settings else {}
    if options.recipe and all(option.name in file_settings for option in fields(TrainingSettings)):
        raise InputError(f"{options.settings} defines every setting, so --recipe has no effect. Omit one of them.")
    return file_settings | {
        name: value for name in _get_option_names() if (value := getattr(options, name)) is not None
    }
