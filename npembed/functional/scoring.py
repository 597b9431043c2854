"""Scores by id, from the parameters of `init_params`."""

from npembed.core.arrays import Array, take_rows, tree_leaves, tree_map
from npembed.core.errors import check_choice
from npembed.core.updates import Params
from npembed.functional.backends import infer_backend
from npembed.functional.config import LossConfig
from npembed.functional.parameters import count_relations, get_reciprocal_ids, transform_entities
from npembed.models.base import Model, Relation


def score_triples(model: Model, params: Params, triples: Array) -> Array:
    """Return the score of each triple. Higher is more plausible.

    Args:
        model: The scoring model.
        params: The arrays of `init_params`, or of `export_params`, which `tanh_entities` needs.
        triples: (..., 3) ids of head, relation and tail.

    Returns:
        (...) scores. With reciprocal relations they are those of tail queries.

    Example:
        >>> import numpy as np
        >>> from npembed import functional, models
        >>> params = {"entity": np.array([[1.0], [2.0]]), "relation": np.array([[3.0]])}
        >>> functional.score_triples(models.DistMult(), params, np.array([[0, 0, 1], [1, 0, 1]]))
        array([ 6., 12.])
    """
    params, triples = _convert_to_one_library(params, triples)
    h = take_rows(params["entity"], triples[..., 0])
    r = _gather_relations(model, params, triples[..., 1])
    t = take_rows(params["entity"], triples[..., 2])
    return model.score(h, r, t)


def score_candidates(
    model: Model, config: LossConfig, params: Params, queries: Array, side: str, candidates: Array | None = None
) -> Array:
    """Return the score of each candidate for each query. For most models that is one matrix product.

    Args:
        model: The scoring model.
        config: The configuration that `params` were initialized with.
        params: The arrays of `init_params`.
        queries: (n, 2) ids of the anchor and the relation.
        side: "head" or "tail": the side to predict. It is a static argument.
        candidates: Entity ids: (k,) for all queries, (n, k) for each, or None for every entity.

    Returns:
        (n, k) scores.

    Raises:
        InputError: If `side` is unknown.

    Example:
        >>> import numpy as np
        >>> from npembed import functional, models
        >>> params = {"entity": np.array([[1.0], [2.0]]), "relation": np.array([[3.0]])}
        >>> config = functional.LossConfig(reciprocal=False)
        >>> functional.score_candidates(models.DistMult(), config, params, np.array([[0, 0]]), "tail")
        array([[3., 6.]])
    """
    check_choice("side", side, ("head", "tail"))
    params, queries, candidates = _convert_to_one_library(params, queries, candidates)
    table = params["entity"]
    anchor = transform_entities(config, take_rows(table, queries[:, 0]))
    relation = queries[:, 1]
    if side == "head" and config.reciprocal:
        relation = get_reciprocal_ids(relation, count_relations(model, params))
    r = _gather_relations(model, params, relation)
    uses_head_query = side == "head" and not config.reciprocal
    query_vector, _ = model.head_query(r, anchor) if uses_head_query else model.tail_query(anchor, r)

    vectors = transform_entities(config, table if candidates is None else take_rows(table, candidates))
    if vectors.ndim == 2:
        return model.comparator.vjp(query_vector, vectors)[0]
    single_queries = tuple(part[..., None, :] for part in query_vector)
    return model.comparator.vjp(single_queries, vectors)[0][:, 0, :]


def _convert_to_one_library(*trees: Params | Array | None) -> tuple[Array, ...]:
    """Return `trees` with JAX arrays throughout if any has one, since a NumPy table takes no traced ids."""
    return tuple(tree_map(infer_backend(*tree_leaves(trees)).xp.asarray, trees))


def _gather_relations(model: Model, params: Params, ids: Array) -> Relation:
    weights = model.weights(params["entity"].shape[1])
    rows = {name: params[name] if weight.shared else take_rows(params[name], ids) for name, weight in weights.items()}
    return model.pack_weights(rows)
