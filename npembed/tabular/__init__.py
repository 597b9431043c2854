"""Entity embeddings for tables. The layers need only NumPy; the estimators load scikit-learn on first use.

May import: core, io, nn, preprocessing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from npembed.core.errors import import_optional
from npembed.nn.layers.autodis import AutoDis, autodis, autodis_vjp
from npembed.nn.layers.bags import bag_mean, bag_mean_vjp
from npembed.nn.layers.categorical import Categorical, column_offsets, densify_rows, lookup, lookup_vjp, shared_rows
from npembed.nn.layers.periodic import Periodic, periodic, periodic_vjp
from npembed.nn.layers.piecewise import PiecewiseLinear, piecewise_linear, piecewise_linear_vjp
from npembed.nn.layers.soft_binning import SoftBinning, soft_bin, soft_bin_vjp
from npembed.nn.layers.value_scaling import ValueScaled, rank_codes, value_scaled, value_scaled_vjp
from npembed.preprocessing.bins import bin_units, quantile_edges, tree_edges
from npembed.tabular.heads import MLP, DeepFM, Ensemble, FactorisationMachine

if TYPE_CHECKING:
    from npembed.tabular.drift_warnings import UnfamiliarDataWarning as UnfamiliarDataWarning
    from npembed.tabular.estimators.encoder import EntityEncoder as EntityEncoder
    from npembed.tabular.estimators.predictors import EmbeddingClassifier as EmbeddingClassifier
    from npembed.tabular.estimators.predictors import EmbeddingRegressor as EmbeddingRegressor

__all__ = [
    "MLP", "AutoDis", "Categorical", "DeepFM", "Ensemble", "FactorisationMachine", "Periodic", "PiecewiseLinear",
    "SoftBinning", "ValueScaled", "autodis", "autodis_vjp", "bag_mean", "bag_mean_vjp", "bin_units", "column_offsets",
    "densify_rows", "lookup", "lookup_vjp", "periodic", "periodic_vjp", "piecewise_linear", "piecewise_linear_vjp",
    "quantile_edges", "rank_codes", "shared_rows", "soft_bin", "soft_bin_vjp", "tree_edges", "value_scaled",
    "value_scaled_vjp",
]  # fmt: skip
_ESTIMATORS = {
    "EmbeddingClassifier": "estimators.predictors",
    "EmbeddingRegressor": "estimators.predictors",
    "EntityEncoder": "estimators.encoder",
    "UnfamiliarDataWarning": "drift_warnings",
}


def require_estimators() -> None:
    """Raise an error that names the extra to install if scikit-learn is missing."""
    import_optional("sklearn", "tabular")


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATORS:
        raise AttributeError(f"module 'npembed.tabular' has no attribute {name!r}")
    require_estimators()
    return getattr(importlib.import_module(f"npembed.tabular.{_ESTIMATORS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_ESTIMATORS]
