"""The references that can be checked, by name.

May import: core, graph, models, oracle.reference, oracle.report, oracle.case_result, tabular.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from npembed.core.errors import InputError, check_choice
from npembed.models import MODELS, Model, make_model
from npembed.oracle.reference import Reference
from npembed.oracle.references.custom import Axes, make_custom_reference
from npembed.oracle.references.evaluators import EVALUATORS
from npembed.oracle.references.layers import LAYERS
from npembed.oracle.references.losses import LOSSES
from npembed.oracle.references.penalties import make_penalty_reference
from npembed.oracle.references.scores import make_score_reference

REFERENCE_FACTORIES: dict[str, Callable[..., Reference]] = {**LOSSES, **LAYERS, **EVALUATORS}


class ResolvedReference(NamedTuple):
    """A reference, with the name and options from which `resolve_reference` recreates it."""

    reference: Reference
    name: str
    options: dict[str, Any]
    score_model: Model | None = None  # the model, if the reference is its score


def resolve_reference(
    specifier: Any, options: Mapping[str, Any], shapes: Sequence[Axes] | None = None
) -> ResolvedReference:
    """Return the reference for a model, a name, a built-in function, or with `shapes` any function."""
    is_function = callable(specifier) and not isinstance(specifier, type)
    if shapes is not None:
        if not is_function:
            raise InputError(f"shapes requires a custom reference function, but model is {specifier!r}.")
        reference = make_custom_reference(specifier, shapes)
        _check_options(reference.name, options, {})
        return ResolvedReference(reference, reference.name, {})
    if is_function and not getattr(specifier, "__module__", "").startswith("npembed."):
        raise InputError('A custom reference needs the shapes of its arguments, such as [("batch", "dim")].')
    if isinstance(specifier, type) and issubclass(specifier, Model):
        specifier = specifier()
    if isinstance(specifier, Model):
        return _resolve_model(specifier, options)
    name = specifier.__name__.removesuffix("_vjp").replace("_", "-") if inspect.isfunction(specifier) else specifier
    check_choice("model, loss, layer or evaluator", name, [*MODELS, *REFERENCE_FACTORIES])
    if name in MODELS:
        return _resolve_model(make_model(name), options)
    defaults = {
        key: parameter.default for key, parameter in inspect.signature(REFERENCE_FACTORIES[name]).parameters.items()
    }
    _check_options(name, options, defaults)
    return ResolvedReference(REFERENCE_FACTORIES[name](**options), name, {**defaults, **options})


def _check_options(name: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if not defaults:
            raise InputError(f"{name} has no options, but got {key!r}.")
        check_choice(f"{name} option", key, defaults)
        if isinstance(defaults[key], float) and not (isinstance(value, int | float) and abs(value) < 1e30):
            raise InputError(f"{key} must be a finite number, not {value!r}.")


def _resolve_model(model: Model, options: Mapping[str, Any]) -> ResolvedReference:
    _check_options(model.name, options, {**model.get_options(), "penalty": "none", "reduction": "none"})
    model_options = {field.name: options.get(field.name, getattr(model, field.name)) for field in fields(model)}
    penalty_options = {key: value for key, value in options.items() if key not in model_options}
    model = type(model)(**model_options)
    if penalty_options.get("penalty", "none") != "none":
        reference = make_penalty_reference(model, penalty_options["penalty"]).apply_reduction(
            penalty_options.get("reduction", "none")
        )
        return ResolvedReference(reference, model.name, model_options | penalty_options)
    if penalty_options.get("reduction", "none") != "none":
        raise InputError("reduction belongs to losses and penalties, not to scores.")
    return ResolvedReference(make_score_reference(model), model.name, model_options, model)
