"""Initial parameters, and the projection that keeps parameters in their allowed set."""

from npembed.core import random
from npembed.core.arrays import Array, Shape, unit_vjp
from npembed.core.errors import InputError, check_choice, check_count
from npembed.core.updates import Params
from npembed.functional.config import LossConfig
from npembed.functional.parameters import get_stacked_shapes
from npembed.models.base import Model


def init_params(
    model: Model,
    config: LossConfig,
    seed: int,
    *,
    entity_count: int,
    relation_count: int,
    dim: int,
    scale: float = 1e-3,
    dtype: str = "float32",
) -> Params:
    """Return random parameters as NumPy arrays. For `jax.vmap`, stack those of several seeds.

    Args:
        model: The scoring model.
        config: With `reciprocal`, each weight has 2 · `relation_count` rows, of which the second half predict heads.
        seed: Fixes the values. They are those of `npembed.train` with that seed.
        entity_count: The number of entities.
        relation_count: The number of relations.
        dim: Floats per entity.
        scale: The standard deviation of the values, for each array that the model gives no scale.
        dtype: "float32" or "float64".

    Returns:
        "entity", of shape (entity_count, dim), and each of the model's weights by name.

    Raises:
        InputError: If a count is not positive, or the model does not allow `dim`.

    Example:
        >>> from npembed import functional, models
        >>> config = functional.LossConfig(reciprocal=True)
        >>> params = functional.init_params(models.TransH(), config, 0, entity_count=5, relation_count=2, dim=4)
        >>> {name: array.shape for name, array in params.items()}
        {'entity': (5, 4), 'translation': (4, 4), 'normal': (4, 4)}
    """
    check_count("seed", seed, 0)
    check_count("entity_count", entity_count)
    check_count("relation_count", relation_count)
    check_choice("dtype", dtype, ("float32", "float64"))
    if check_count("dim", dim) % model.dim_multiple:
        raise InputError(f"{model.name} needs dim to be a multiple of {model.dim_multiple}, not {dim}.")
    params = {}
    for name, shape in get_stacked_shapes(model, dim, entity_count, relation_count, config.reciprocal).items():
        rows = sample_initial_rows(model, dim, name, range(shape[0]), shape[1:], seed, scale, dtype)
        params[name] = project_rows(model, config, name, rows)
    return params


def sample_initial_rows(
    model: Model, dim: int, name: str, rows: range, row_shape: Shape, seed: int, scale: float, dtype: str
) -> Array:
    """Return `rows` of the array `name`, before projection. A row does not depend on which others are sampled."""
    weight = model.weights(dim).get(name)
    values = random.sample_normal_rows(seed, name, rows, row_shape, dtype)
    values *= (weight and weight.scale) or scale
    return values


def project_rows(model: Model, config: LossConfig, name: str, rows: Array) -> Array:
    """Return `rows` of the array `name`, moved into their allowed set."""
    return unit_vjp(rows)[0] if name == "entity" and config.unit_entities else model.project(name, rows)
