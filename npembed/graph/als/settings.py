"""The options of ALS, and its recipes."""

from dataclasses import dataclass, fields
from typing import Any

from npembed.core.backend import BACKENDS
from npembed.core.errors import InputError, check_choice
from npembed.core.options import check_options, option
from npembed.graph.recipes.resolve import RECIPES
from npembed.graph.recipes.size import GraphSize
from npembed.graph.settings import TrainingSettings

_MAX_PENALTY_WEIGHT = 10  # the paper's value


@dataclass(frozen=True)
class AlsSettings:
    """The validated options of an ALS run. The field names are the keys of the model's stored `settings`."""

    dim: int = option(100, "the rank: floats per entity", minimum=1)
    epochs: int = option(30, "the maximum number of updates of A and R")
    penalty_weight: float = option(0.0, "λ, the weight of the squared norms of A and R")
    degree_weighting: float = option(
        0.0, "divide a cell's squared error by this power of its two entities' degrees", maximum=1.0
    )
    validate_every: int = option(1, "epochs between validations; 0 for none")
    validation_size: int = option(3000, "the maximum number of validation triples to rank", minimum=1)
    patience: int = option(5, "stop after this many validations without improvement; 0 for never")
    seed: int = option(0, "the seed of the initial subspace")
    dtype: str = option("float32", "the dtype of the parameters", ["float32", "float64"])
    backend: str = option("auto", "the array library; auto selects JAX if it is faster", BACKENDS)
    memory_budget: float = option(256.0, "megabytes for validation scores", minimum=1e-6)
    tolerance: float = option(1e-5, "stop when an epoch changes the loss by less than this")

    def __post_init__(self) -> None:
        check_options(self)


def resolve_als_settings(recipe: str, size: GraphSize, overrides: dict[str, Any]) -> AlsSettings:
    """Return the settings of `recipe` for a graph of this `size`, with the user's `overrides`."""
    check_choice("recipe", recipe, RECIPES)
    option_names = [field.name for field in fields(AlsSettings)]
    for name in overrides:
        if name not in option_names and hasattr(TrainingSettings, name):
            raise InputError(
                f"{name} does not apply to rescal-als, which takes no gradient steps. Omit it, or train rescal. "
                f"The options are {', '.join(option_names)}."
            )
        check_choice("option for rescal-als", name, option_names)
    return AlsSettings(**_get_recipe_options(recipe, size) | overrides)


def _get_recipe_options(recipe: str, size: GraphSize) -> dict[str, Any]:
    # λ removes patterns below some strength, which grows with the facts per entity. The paper's value suits a dense
    # tensor, and would shrink a sparse one to zero.
    density = size.triple_count / size.entity_count
    options = {
        "default": {"dim": 100, "penalty_weight": density / 10, "epochs": 30},
        "paper": {"dim": 100, "penalty_weight": density / 5, "epochs": 500, "validate_every": 0},
        "best": {"dim": 400, "penalty_weight": density / 10, "epochs": 100, "patience": 10},
    }["best" if recipe == "large" else recipe]
    if recipe in ("best", "large") and size.regime != "small":  # unweighted, the rank is spent on the hubs
        options |= {"degree_weighting": 0.6, "patience": 3}
    return options | {
        "dim": min(options["dim"], size.entity_count),
        "penalty_weight": min(options["penalty_weight"], _MAX_PENALTY_WEIGHT),
    }
