"""The names and shapes of a model's arrays.

"entity" is (entities, dim), and each of the model's weights has a row per relation unless it is shared. With reciprocal
relations a weight has a second set of rows for predicting heads. Training stacks them under the first, so that relation
r predicts heads as relation r + relation_count. An `Embedding` holds them apart, as "<weight>_reciprocal".
"""

import numpy as np

from npembed.core.arrays import Array, Shape, namespace
from npembed.core.updates import Params
from npembed.functional.config import LossConfig
from npembed.models.base import Model

_RECIPROCAL_SUFFIX = "_reciprocal"


def export_params(model: Model, config: LossConfig, params: Params) -> Params:
    """Return `params` in the form that `npembed.Embedding` takes, which can predict, be evaluated and be saved.

    Args:
        model: The scoring model.
        config: The configuration that `params` were trained with.
        params: The arrays of `init_params`.

    Returns:
        The entity table after any tanh, and each weight in its canonical form, with its reciprocal rows apart.

    Example:
        >>> from npembed import functional, models
        >>> model, config = models.DistMult(), functional.LossConfig()
        >>> params = functional.init_params(model, config, 0, entity_count=5, relation_count=2, dim=4)
        >>> list(functional.export_params(model, config, params))
        ['entity', 'relation', 'relation_reciprocal']
    """
    exported = {"entity": transform_entities(config, params["entity"])}
    for name, weight in model.weights(params["entity"].shape[1]).items():
        rows = model.canonical(name, params[name])
        if config.reciprocal and not weight.shared:
            relation_count = rows.shape[0] // 2
            exported[name] = rows[:relation_count]
            exported[get_reciprocal_name(name)] = rows[relation_count:]
        else:
            exported[name] = rows
    return exported


def transform_entities(config: LossConfig, rows: Array) -> Array:
    """Return the vectors that the model scores, from `rows` of the entity table."""
    return namespace(rows).tanh(rows) if config.tanh_entities else rows


def get_reciprocal_name(name: str) -> str:
    """Return the name of the weight that replaces `name` when an `Embedding` predicts heads."""
    return name + _RECIPROCAL_SUFFIX


def is_reciprocal(params: Params) -> bool:
    """Return whether an `Embedding`'s `params` have separate weights for predicting heads."""
    return any(name.endswith(_RECIPROCAL_SUFFIX) for name in params)


def get_reciprocal_ids(relation: Array, relation_count: int) -> Array:
    """Return the rows of a stacked weight that predict the heads of the ids `relation`."""
    return relation + relation_count


def count_relations(model: Model, params: Params) -> int:
    """Return the number of relations in stacked `params` with reciprocal relations."""
    names = list_relation_weights(model, params["entity"].shape[1])
    return int(params[names[0]].shape[0]) // 2 if names else 0


def get_stacked_shapes(
    model: Model, dim: int, entity_count: int, relation_count: int, reciprocal: bool
) -> dict[str, Shape]:
    """Return the shape of each array in training."""
    row_count = 2 * relation_count if reciprocal else relation_count
    shapes: dict[str, Shape] = {"entity": (entity_count, dim)}
    for name, weight in model.weights(dim).items():
        shapes[name] = weight.shape if weight.shared else (row_count, *weight.shape)
    return shapes


def get_unstacked_shapes(
    model: Model, dim: int, entity_count: int, relation_count: int, reciprocal: bool
) -> dict[str, Shape]:
    """Return the shape of each array in an `Embedding`."""
    shapes = get_stacked_shapes(model, dim, entity_count, relation_count, reciprocal=False)
    if reciprocal:
        shapes |= {get_reciprocal_name(name): shapes[name] for name in list_relation_weights(model, dim)}
    return shapes


def get_stacked_rows(params: Params, name: str, relation_count: int) -> tuple[Array, Array]:
    """Return an `Embedding`'s array `name` as (ids, rows) of the stacked array for `relation_count` relations."""
    ids = np.arange(len(params[name]))
    reciprocal_name = get_reciprocal_name(name)
    if reciprocal_name not in params:
        return ids, params[name]
    stacked_ids = np.concatenate([ids, get_reciprocal_ids(ids, relation_count)])
    return stacked_ids, np.concatenate([params[name], params[reciprocal_name]])


def list_relation_weights(model: Model, dim: int) -> list[str]:
    """Return the names of the weights that have a row per relation."""
    return [name for name, weight in model.weights(dim).items() if not weight.shared]


def has_matrices(model: Model, dim: int) -> bool:
    """Return whether a relation's weights are too large to gather once per triple."""
    return model.get_relation_size(dim) > 8 * dim
