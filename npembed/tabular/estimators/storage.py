"""Restore an estimator from a model file, and summarize it."""

from typing import Any

from npembed.io.model_file import ModelFile
from npembed.tabular.estimators.base import TableEstimator, unwrap_single
from npembed.tabular.estimators.encoder import EntityEncoder
from npembed.tabular.estimators.predictors import EmbeddingClassifier, EmbeddingRegressor
from npembed.tabular.serialization import (
    convert_to_json,
    describe_stored_data,
    deserialize_options,
    serialize_settings,
    unpack_model,
)

_ESTIMATORS = {
    estimator_class.stored_name: estimator_class
    for estimator_class in (EmbeddingRegressor, EmbeddingClassifier, EntityEncoder)
}


def restore_estimator(contents: ModelFile) -> Any:
    """Return the estimator that `save` wrote."""
    estimator_class = _ESTIMATORS[contents.document["estimator"]]
    return estimator_class(**deserialize_options(contents.document["options"])).set_model(unpack_model(contents))


def describe_model_file(contents: ModelFile) -> dict[str, Any]:
    """Return the summary of a table model's file as JSON types."""
    summary = summarize_estimator(restore_estimator(contents))
    return {name: value for name, value in summary.items() if name not in ("quality", "importance")}


def summarize_estimator(estimator: TableEstimator) -> dict[str, Any]:
    """Return the summary of a fitted `estimator` as JSON types."""
    model = estimator.model_
    valid_losses = [record.valid_loss for record in model.history if record.valid_loss is not None]
    return {
        "kind": "table",
        "model": type(estimator).__name__,
        "classes": unwrap_single([convert_to_json(target.classes) for target in model.targets]),
        "columns": model.schema.kinds,
        "parameters": sum(p.size for params in model.networks for p in params.values()),
        "epochs": max(record.epoch for record in model.history if record.run != "trial"),
        "held_out_loss": min(valid_losses, default=None),
        "quality": estimator.quality_.to_dicts(),
        "repeat_fraction": model.assessment.repeat_fraction if model.assessment else None,
        "importance": model.assessment.importance if model.assessment else {},
        "holds": describe_stored_data(model),
        "settings": {name: value for name, value in serialize_settings(model).items() if name != "kinds"},
    }
