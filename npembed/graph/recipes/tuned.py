"""The options of the tuned recipes, by model and by the graph's regime. Chosen on validation triples."""

from typing import Any

type Options = dict[str, Any]


def _make_options(dim: int, learning_rate: float, penalty: str, penalty_weight: float, **extra_options: Any) -> Options:
    return {
        "dim": dim,
        "learning_rate": learning_rate,
        "penalty": penalty,
        "penalty_weight": penalty_weight,
        **extra_options,
    }


_COMPLEX = {
    "small": _make_options(256, 0.2, "n3", 0.01),
    "dense": _make_options(128, 0.3, "n3", 0.05),
    "sparse": _make_options(128, 0.3, "dura", 0.05, frequency_weighting=True),
}
_MATRIX = {
    "small": _make_options(48, 0.1, "dura", 0.015, init_scale=0.02, epochs=15),
    "dense": _make_options(64, 0.2, "dura", 0.05, init_scale=0.02),
    "sparse": _make_options(128, 0.2, "dura", 0.1, init_scale=0.02, frequency_weighting=True),
}
_TRANSLATION = {
    "small": _make_options(32, 0.05, "f2", 0.001, norm="l1"),
    "dense": _make_options(128, 0.3, "f2", 0.001, norm="l2"),
    "sparse": _make_options(128, 0.3, "f2", 0.04, norm="squared"),
}
# Entities stay in the unit ball, so large scores need large mixing weights.
_LFM = _make_options(40, 0.3, "none", 0.0, atoms=128, radius=1e4, init_scale=3.0)

# For any model not listed, including custom models.
GENERIC = {
    "small": _make_options(32, 0.2, "f2", 0.005, init_scale=0.1),
    "dense": _make_options(64, 0.1, "f2", 0.005, init_scale=0.1),
    "sparse": _make_options(64, 0.1, "f2", 0.01, init_scale=0.1),
}
DEFAULT = {
    # Triples of one relation share the products with its normal, which are half of TransH's work.
    "transh": _TRANSLATION
    | {
        "dense": _make_options(
            128, 0.2, "f2", 0.0005, norm="l2", group_size=8, self_negative=True, popular_negatives=0.5, epochs=14
        )
    },
    "transe": _TRANSLATION,
    "rotate": {
        "small": _make_options(64, 0.2, "f2", 0.003, norm="squared"),
        "dense": _make_options(128, 0.3, "f2", 0.04, norm="squared"),
        "sparse": _make_options(128, 0.3, "f2", 0.25, norm="squared", frequency_weighting=True),
    },
    "tucker": {
        "small": _MATRIX["small"] | {"dim": 32, "relation_dim": 24},
        "dense": _make_options(64, 0.4, "dura", 0.04, init_scale=0.02, relation_dim=64),
        "sparse": _MATRIX["sparse"],
    },
    "distmult": _COMPLEX
    | {
        "small": _make_options(128, 0.1, "n3", 0.01),
        "sparse": _make_options(128, 0.3, "n3", 0.075, self_negative=False, negatives=1024),
    },
    "complex": _COMPLEX,
    "hole": _COMPLEX,
    "analogy": _COMPLEX,
    "seek": _COMPLEX | {"dense": _make_options(128, 0.2, "dura", 0.04)},  # its k² terms make N3 a loose bound
    "rescal": _MATRIX,
    "bilinear-linear": _MATRIX,
    "lfm": {"small": _LFM | {"epochs": 20}, "dense": _LFM, "sparse": _LFM},
}
# A squared distance needs a far heavier penalty. These apply if the user changes the norm to or from it.
WHEN_NORM_CHANGES: dict[tuple[str, str], Options] = {
    ("transh", "dense"): {"learning_rate": 0.35, "penalty_weight": 0.03},
    ("transe", "dense"): {"penalty_weight": 0.001},
    ("rotate", "dense"): {"penalty_weight": 0.001},
    ("rotate", "sparse"): {"penalty_weight": 0.001},
}


def _make_best_options(
    dim: int, epochs: int, negatives: int, popular_negatives: float, **extra_options: Any
) -> Options:
    return {
        "dim": dim,
        "epochs": epochs,
        "negatives": negatives,
        "popular_negatives": popular_negatives,
        **extra_options,
    }


# `best` overrides `default` with these. Where there are none, it is `default`.
_WIDE = {"small": _make_options(2000, 0.03, "n3", 0.0015, init_scale=0.01, epochs=60)}
BEST: dict[str, dict[str, Options]] = {
    "transh": {
        "dense": _make_best_options(256, 16, 512, 0.7),
        "sparse": _make_best_options(256, 24, 2048, 0.3, penalty_weight=0.06, frequency_weighting=True, group_size=8),
    },
    "transe": {
        "dense": _make_best_options(256, 16, 512, 0.7, penalty_weight=0.05, norm="squared", self_negative=True),
        "sparse": _make_best_options(256, 28, 1024, 0.3, penalty_weight=0.06, batch_size=512),
    },
    "rotate": {
        "dense": _make_best_options(256, 20, 512, 0.7, penalty_weight=0.15, learning_rate=0.5),
        "sparse": _make_best_options(256, 24, 1024, 0.5, penalty_weight=0.3),
    },
    "rescal": {
        "dense": _make_best_options(
            256, 16, 1024, 0.7, learning_rate=0.15, batch_size=512, dropout=0.1, penalty_weight=0.04
        ),
        "sparse": _make_best_options(256, 32, 4096, 0.3, learning_rate=0.12),
    },
    "tucker": {
        "dense": _make_best_options(128, 12, 1024, 0.7, learning_rate=0.2, relation_dim=96),
        "sparse": _make_best_options(128, 30, 512, 0.5, batch_size=512),
    },
    "distmult": {
        "dense": _make_best_options(512, 12, 512, 0.7),
        "sparse": _make_best_options(
            384, 36, 3072, 0.3, penalty="dura", penalty_weight=0.1, learning_rate=0.2, frequency_weighting=True
        ),
    },
    "complex": _WIDE
    | {
        "dense": _make_best_options(512, 14, 1024, 0.7, penalty_weight=0.06, learning_rate=0.2),
        "sparse": _make_best_options(512, 24, 2048, 0.3, penalty_weight=0.1, learning_rate=0.2),
    },
    "hole": _WIDE,
    "analogy": _WIDE,
    "seek": _WIDE,
}
# Where two entities are almost never linked by two relations, one link excludes the others.
# Relation prediction learns that, best with one set of parameters for both directions.
BEST_WHEN_EXCLUSIVE = {
    name: _make_options(1000, 0.25, "n3", 0.035, relation_prediction=3.0, reciprocal=False, init_scale=0.02)
    for name in ("complex", "hole", "analogy", "seek")
} | {name: {"dim": 64, "epochs": 60} for name in ("transh", "transe")}
# `large` overrides `default` with these, and scores against all entities. Where there are none, it is `best`.
LARGE: dict[str, dict[str, Options]] = {
    "complex": {
        "dense": _make_options(2000, 0.1, "n3", 0.05, relation_prediction=4.0, epochs=100),
        "sparse": _make_options(1000, 0.2, "dura", 0.1, frequency_weighting=True, epochs=50),
    }
}
