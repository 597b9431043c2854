"""Embeddings for knowledge graphs and tables, on NumPy or under `jax.jit`.

Names load on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npembed.core.errors import InputError as InputError
    from npembed.graph.baseline import EASE as EASE
    from npembed.graph.baseline import Popularity as Popularity
    from npembed.graph.embedding import Embedding as Embedding
    from npembed.graph.evaluation import evaluate as evaluate
    from npembed.graph.experiments.auditing import audit as audit
    from npembed.graph.experiments.comparing import compare as compare
    from npembed.graph.experiments.many_runs import train_many as train_many
    from npembed.graph.experiments.seeds import repeat as repeat
    from npembed.graph.experiments.tuning import tune as tune
    from npembed.graph.exporting import export as export
    from npembed.graph.fitting import train as train
    from npembed.graph.forecasting.forecaster import Forecaster as Forecaster
    from npembed.graph.graph import Graph as Graph
    from npembed.graph.predictor import Predictor as Predictor
    from npembed.graph.predictor import predict as predict
    from npembed.graph.reading.read import read_graph as read_graph
    from npembed.graph.reasoning.reasoner import Reasoner as Reasoner
    from npembed.graph.recommending import evaluate_recommendations as evaluate_recommendations
    from npembed.graph.rules import mine_rules as mine_rules
    from npembed.graph.splitting import split as split
    from npembed.graph.training.incremental import grow as grow
    from npembed.io.settings_file import read_settings as read_settings
    from npembed.loading import load as load

__version__ = "0.2.0"

_MODULE_BY_NAME = {
    "InputError": "core.errors",
    "Embedding": "graph.embedding",
    "evaluate": "graph.evaluation",
    "evaluate_recommendations": "graph.recommending",
    "export": "graph.exporting",
    "EASE": "graph.baseline",
    "Popularity": "graph.baseline",
    "Predictor": "graph.predictor",
    "predict": "graph.predictor",
    "compare": "graph.experiments.comparing",
    "Reasoner": "graph.reasoning.reasoner",
    "Forecaster": "graph.forecasting.forecaster",
    "audit": "graph.experiments.auditing",
    "Graph": "graph.graph",
    "grow": "graph.training.incremental",
    "read_graph": "graph.reading.read",
    "mine_rules": "graph.rules",
    "repeat": "graph.experiments.seeds",
    "tune": "graph.experiments.tuning",
    "read_settings": "io.settings_file",
    "split": "graph.splitting",
    "train": "graph.fitting",
    "train_many": "graph.experiments.many_runs",
    "load": "loading",
}
_PACKAGES = ("functional", "graph", "models", "oracle", "plot", "tabular")
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(importlib.import_module(f"npembed.{_MODULE_BY_NAME[name]}"), name)
    if name in _PACKAGES:
        return importlib.import_module(f"npembed.{name}")
    raise AttributeError(f"module 'npembed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULE_BY_NAME, *_PACKAGES, "__version__"]
