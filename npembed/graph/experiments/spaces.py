"""The search space of `tune`: for each option, a list of values or a (low, high) range."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from npembed.core.errors import InputError
from npembed.graph.settings import TrainingSettings

type SearchSpace = Mapping[str, Any]


def build_default_space(settings: TrainingSettings, fixed: Mapping[str, Any]) -> SearchSpace:
    """Return ranges around the values in `settings`, for options that are not `fixed` and need no recompilation."""
    factors = {"learning_rate": 5, "penalty_weight": 10, "relation_prediction": 8, "init_scale": 10}
    if settings.loss != "softmax":
        factors["margin"] = 4
    if settings.penalty == "none":
        del factors["penalty_weight"]
    values = {name: getattr(settings, name) for name in factors if name not in fixed}
    return {
        name: (x / factors[name], x * factors[name]) for name, x in values.items() if isinstance(x, float) and x > 0
    }


def check_space(space: SearchSpace, fixed: Mapping[str, Any]) -> None:
    """Raise InputError unless every entry of `space` is a list or a range, for an option that is not `fixed`."""
    for name, values in space.items():
        is_range = isinstance(values, tuple) and len(values) == 2 and all(isinstance(x, Real) for x in values)
        if not (values[0] < values[1] if is_range else isinstance(values, list) and values):
            raise InputError(f"space[{name!r}] must be a list of values or a (low, high) range, not {values!r}.")
        if name in fixed:
            raise InputError(f"{name} is both fixed and searched. Remove it from the options or from space.")


def contains_value(values: Any, value: Any) -> bool:
    """Return whether the list or range `values` contains `value`."""
    return value in values if isinstance(values, list) else isinstance(value, Real) and values[0] <= value <= values[1]


def suggest_value(trial: Any, name: str, values: Any, current: Any, dim_multiple: int) -> Any:
    """Return the `trial`'s value for the option `name`, of the type of `current`. A positive range is log-scaled."""
    if isinstance(values, list):
        return trial.suggest_categorical(name, values)
    if isinstance(current, float) or not all(isinstance(bound, Integral) for bound in values):
        return trial.suggest_float(name, *values, log=values[0] > 0)
    integer = trial.suggest_int(name, *values, log=values[0] > 0)
    return integer + -integer % dim_multiple if name == "dim" else integer
