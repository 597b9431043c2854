"""Resolve a recipe to settings. A recipe depends on a graph's size and shape, never its name or held-out triples."""

import math
from dataclasses import fields
from numbers import Real

from npembed.core.errors import InputError, check_choice
from npembed.functional.config import LOSSES
from npembed.graph.recipes.papers import get_paper_options
from npembed.graph.recipes.size import GraphSize
from npembed.graph.recipes.tuned import BEST, BEST_WHEN_EXCLUSIVE, DEFAULT, GENERIC, LARGE, WHEN_NORM_CHANGES, Options
from npembed.graph.settings import TrainingSettings
from npembed.models import MODELS, Model
from npembed.models.penalties import check_penalty

RECIPES = ("default", "paper", "best", "large")
_MAX_FULL_SOFTMAX_ENTITY_COUNT = 200_000


def _get_default_options(name: str, size: GraphSize) -> Options:
    is_small = size.regime == "small"
    options = {
        "batch_size": 256 if is_small else 1024,
        "negatives": "all" if is_small else 512,
        "self_negative": size.regime == "sparse",
        "epochs": 12 if size.regime == "dense" else 30,
        "averaging": True,
        **DEFAULT.get(name, GENERIC)[size.regime],
    }
    # Few validation triples give a noisy metric, and the maximum of many noisy values is rarely the best epoch.
    return _scale_epochs(options, size, validation_count=3 if is_small else 10)


def _scale_epochs(options: Options, size: GraphSize, validation_count: int) -> Options:
    """Return `options` with `epochs` adjusted so that the step count suits the graph, and with `validate_every`."""
    steps_per_epoch = math.ceil(2 * size.triple_count / options["batch_size"])
    min_steps, max_steps = (150, 10_000) if size.regime == "small" else (1500, 50_000)
    epochs = max(math.ceil(min_steps / steps_per_epoch), min(options["epochs"], max_steps // steps_per_epoch), 3)
    return options | {"epochs": epochs, "validate_every": math.ceil(epochs / validation_count)}


def _get_best_options(name: str, size: GraphSize) -> Options:
    options = _get_default_options(name, size)
    tuned_options = BEST.get(name, {}).get(size.regime, {})
    exclusive_options = BEST_WHEN_EXCLUSIVE.get(name, {}) if size.is_exclusive else {}
    if not tuned_options and not exclusive_options:
        return options
    if size.regime != "small":
        return _scale_epochs(options | tuned_options, size, validation_count=8)
    # Validation cannot filter test triples. In a small, complete graph they are most of the top negatives.
    return options | tuned_options | {"validate_every": 0} | exclusive_options


def _get_large_options(name: str, size: GraphSize) -> Options:
    tuned_options = LARGE.get(name, {}).get(size.regime)
    if tuned_options is None:
        return _get_best_options(name, size)
    negatives = "all" if size.entity_count <= _MAX_FULL_SOFTMAX_ENTITY_COUNT else 8192
    return _get_default_options(name, size) | {"negatives": negatives} | tuned_options


def _get_dependent_options(recipe: Options, overrides: Options, model: Model) -> Options:
    """Return the options that must change with `overrides`. For example, Adam needs a lower rate than Adagrad."""

    def is_changed(name: str) -> bool:
        return name in overrides and overrides[name] != recipe.get(name, getattr(TrainingSettings, name))

    dependent_options: Options = {}
    if is_changed("shared_negatives") and not overrides["shared_negatives"]:
        dependent_options |= {"negatives": 32, "group_size": "auto"}
    if overrides.get("negatives") == "all":
        dependent_options["shared_negatives"] = True
    if is_changed("penalty"):
        default_weights = {"n3": 0.02, "dura": 0.02, "constraints": 0.25}
        dependent_options["penalty_weight"] = default_weights.get(overrides["penalty"], 0.002)
    if is_changed("loss") and (overrides["loss"] in LOSSES[1:] or callable(overrides["loss"])):
        dependent_options["self_negative"] = False
        offset = 4.0 if model.comparator.is_distance else 0.0
        dependent_options["margin"] = {"margin": 1.0, "sigmoid-margin": 0.2}.get(overrides["loss"], offset)
        dependent_options["penalty_weight"] = (recipe | dependent_options).get("penalty_weight", 0.0) / 10
    if is_changed("optimizer") and overrides["optimizer"] in ("adam", "lazy-adam"):
        dependent_options["learning_rate"] = 0.01
    if is_changed("optimizer") and overrides["optimizer"] == "sgd":
        dependent_options |= {"learning_rate": 0.05, "reduction": "sum", "init_scale": 0.3}
    return dependent_options


def _check_float_options(model_class: type[Model], model_arguments: Options) -> None:
    for option in fields(model_class):
        value = model_arguments.get(option.name, option.default)
        if isinstance(option.default, float) and (not isinstance(value, Real) or math.isnan(value)):
            raise InputError(f"{option.name} must be a number, not {value!r}.")


def _check_options_have_effect(settings: TrainingSettings, overrides: Options) -> None:
    """Reject an override that the recipe's loss or penalty ignores. Saved settings override those too, and pass."""
    for name, prerequisite, has_effect in (
        ("margin", "loss", settings.loss != "softmax"),
        ("temperature", "loss", settings.loss == "self-adversarial"),
        ("popular_negatives", "loss", settings.loss == "softmax"),
        ("penalty_weight", "penalty", settings.penalty != "none"),
    ):
        if name in overrides and prerequisite not in overrides and not has_effect:
            raise InputError(
                f"{name} has no effect with this recipe's {prerequisite}, {getattr(settings, prerequisite)!r}. "
                f"Choose a {prerequisite} too."
            )


def resolve_recipe(
    model: str | Model, recipe: str, size: GraphSize, overrides: Options
) -> tuple[Model, TrainingSettings]:
    """Return the model and settings of a run: the recipe's, overridden by a `Model`'s fields and by `overrides`."""
    check_choice("recipe", recipe, RECIPES)
    if not isinstance(model, Model):
        check_choice("model", model, MODELS)
    model_class = type(model) if isinstance(model, Model) else MODELS[model]
    instance_options = model.get_options() if isinstance(model, Model) else {}
    name = model_class.name
    model_option_names = [option.name for option in fields(model_class)]
    option_names = [*(setting.name for setting in fields(TrainingSettings)), *model_option_names]
    for option in overrides:
        check_choice(f"option for {name}", option, option_names)
    if callable(overrides.get("optimizer")):  # an optax schedule
        overrides = {**overrides, "optimizer": "adagrad", "learning_rate": overrides["optimizer"]}

    get_options = {
        "default": _get_default_options,
        "best": _get_best_options,
        "large": _get_large_options,
        "paper": get_paper_options,
    }[recipe]
    options = get_options(name, size)
    model_arguments = {
        key: value for key, value in (options | instance_options | overrides).items() if key in model_option_names
    }
    _check_float_options(model_class, model_arguments)
    model_instance = model_class(**model_arguments)
    if recipe != "paper" and (options.get("norm") == "squared") != (model_arguments.get("norm") == "squared"):
        options |= WHEN_NORM_CHANGES.get((name, size.regime), {})
    options |= _get_dependent_options(options, overrides, model_instance) | overrides
    if "dim" not in overrides:
        options["dim"] += -options["dim"] % model_instance.dim_multiple
    settings = TrainingSettings(**{key: value for key, value in options.items() if key not in model_option_names})
    if settings.loss == "sigmoid-margin" and model_instance.comparator.is_distance:
        raise InputError(f"The sigmoid-margin loss needs scores of both signs, and {name} scores by distance.")
    _check_options_have_effect(settings, overrides)
    check_penalty(model_instance, settings.penalty)
    if settings.dim % model_instance.dim_multiple:
        raise InputError(f"{name} needs dim to be a multiple of {model_instance.dim_multiple}, not {settings.dim}.")
    return model_instance, settings
