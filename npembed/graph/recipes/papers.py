"""The `paper` recipes: each model's settings in its original paper, on WN18 where the paper used it."""

import math
from typing import Any

from npembed.core.errors import InputError
from npembed.graph.recipes.size import GraphSize

# fmt: off
_COMMON = {
    "reciprocal": False, "shared_negatives": False, "negatives": 1, "sampling": "uniform", "batches": 100,
    "validate_every": 25, "patience": 2,
}
_SUMMED_SGD = {"loss": "margin", "optimizer": "sgd", "learning_rate": 0.01, "reduction": "sum", "validate_every": 250}
_LOGISTIC = {"loss": "logistic", "margin": 0.0, "penalty": "f2"}
# Yang et al. 2015 use the same settings for several models.
_YANG = {
    "dim": 100, "epochs": 300, "batches": 10, "loss": "margin", "sampling": "both", "unit_entities": True,
    "penalty": "relation-f2", "penalty_weight": 1e-4, "init_scale": 0.1,
}
_PAPERS: dict[str, dict[str, Any]] = {
    "transe": {
        **_SUMMED_SGD, "dim": 20, "norm": "l1", "margin": 2.0, "unit_entities": True, "init_scale": 0.22,
        "sampling": "both", "epochs": 1000, "batch_size": 32,
    },
    "transh": {
        **_SUMMED_SGD, "dim": 50, "norm": "squared", "penalty": "constraints", "penalty_weight": 0.25,
        "init_scale": 0.1, "epochs": 500, "batch_size": 120,
    },
    "distmult": _YANG,
    "rescal": _YANG,
    "bilinear-linear": _YANG,
    "ntn": _YANG,
    # The authors' weight of 0.03 is on a mean over 150 coordinates, added to half of npembed's loss.
    "complex": {**_LOGISTIC, "dim": 300, "learning_rate": 0.5, "penalty_weight": 4e-4, "epochs": 1000},
    "hole": {
        "dim": 150, "loss": "sigmoid-margin", "margin": 0.2, "sampling": "both", "unit_entities": True,
        "init_scale": 0.1, "epochs": 500,
    },
    # The code of these two adds (0.001 / dim) x to the gradient for each positive or negative. npembed's loss has the
    # weight of one of each, and F2's gradient is 2x. Values start uniform within ±0.01.
    "analogy": {
        **_LOGISTIC, "dim": 200, "negatives": 6, "penalty_weight": 1e-3 / 200, "init_scale": 0.006, "epochs": 500,
    },
    "seek": {
        **_LOGISTIC, "dim": 400, "segments": 8, "negatives": 100, "shared_negatives": True,
        "penalty_weight": 1e-3 / 400, "init_scale": 0.006, "epochs": 100, "validate_every": 10,
    },
    "lfm": {**_LOGISTIC, "dim": 50, "penalty": "none", "init_scale": 3.0, "radius": 1e4, "epochs": 200},
}
# fmt: on


def get_paper_options(name: str, size: GraphSize) -> dict[str, Any]:
    """Return the paper's options for the model `name`. Some papers fix the batches per epoch, not the batch size."""
    if name not in _PAPERS:
        raise InputError(f"{name} has no paper recipe. Use the default recipe, and pass its options.")
    options: dict[str, Any] = _COMMON | _PAPERS[name]
    examples_per_epoch = size.triple_count * (2 if options["sampling"] == "both" else 1)
    return {"batch_size": math.ceil(examples_per_epoch / options.pop("batches"))} | options
