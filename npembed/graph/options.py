"""The keyword options of `train`, typed so that editors complete them. The settings classes validate them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import Field, fields
from typing import Any, TypedDict

from npembed.core.options import get_option_spec
from npembed.graph.als.settings import AlsSettings
from npembed.graph.reasoning.settings import ReasonerSettings
from npembed.graph.settings import TrainingSettings
from npembed.graph.trained import EpochRecord
from npembed.io.atomic import PathLike
from npembed.models import MODELS


class TrainOptions(TypedDict, total=False):
    """See `train`."""

    relations: str | Collection[str] | None
    nodes: Any
    vectors: Any
    already_linked: bool
    pretrained: Any
    freeze: bool
    checkpoint: PathLike | None
    resume: bool
    progress: bool | None
    on_epoch: Callable[[EpochRecord], object] | None

    dim: int
    epochs: int
    batch_size: int
    loss: str | Callable[..., Any]
    negatives: int | str
    shared_negatives: bool
    popular_negatives: float
    self_negative: bool
    sampling: str
    reciprocal: bool
    margin: float
    temperature: float
    penalty: str | Callable[..., Any]
    penalty_weight: float
    dropout: float
    relation_prediction: float
    frequency_weighting: bool
    unit_entities: bool
    tanh_entities: bool
    init_scale: float
    optimizer: Any
    learning_rate: Any
    weight_decay: float
    averaging: bool
    reduction: str
    group_size: int | str
    validate_every: int
    validation_size: int
    patience: int
    seed: int
    dtype: str
    precision: str
    backend: str
    devices: int | str
    memory_budget: float

    # Options of single models.
    norm: str
    epsilon: float
    real_share: float
    segments: int
    atoms: int
    radius: float
    slices: int
    relation_dim: int
    tolerance: float
    degree_weighting: float


def get_option_fields() -> dict[str, Field[Any]]:
    """Return the field that declares each setting, and each option that only some models have, by name."""
    setting_fields = {field.name: field for field in fields(TrainingSettings)}
    # `TrainOptions` lists them by subject, and `dim` first.
    option_fields = {name: setting_fields[name] for name in TrainOptions.__annotations__ if name in setting_fields}
    for _, field in _iter_model_options():
        option_fields.setdefault(field.name, field)
    return option_fields


def _iter_model_options() -> Iterator[tuple[str, Field[Any]]]:
    """Yield a model's name and a field, for each of its options that `TrainingSettings` lacks."""
    options_classes: dict[str, Any] = {"reasoner": ReasonerSettings, **MODELS, "rescal-als": AlsSettings}
    for model_name, options_class in options_classes.items():
        for field in fields(options_class):
            if not hasattr(TrainingSettings, field.name):
                yield model_name, field


def describe_options() -> dict[str, str]:
    """Return a description of each of `get_option_fields`, which names the models that it applies to."""
    descriptions = {name: _describe_field(field) for name, field in get_option_fields().items()}
    models_by_option: dict[str, list[str]] = {}
    for model_name, field in _iter_model_options():
        models_by_option.setdefault(field.name, []).append(model_name)
    for name, model_names in models_by_option.items():
        descriptions[name] = f"for {', '.join(model_names)}: {descriptions[name]}"
    return descriptions


def _describe_field(field: Field[Any]) -> str:
    if "option" not in field.metadata:  # a plain field of a custom model
        return f"by default {field.default}"
    spec = get_option_spec(field)
    return spec.description + (f" ({', '.join(spec.choices)})" if len(spec.choices) > 1 else "")
