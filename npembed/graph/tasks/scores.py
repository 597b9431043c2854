"""The model outputs that the tasks use: one score per triple, and normalized entity vectors."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from npembed.core.arrays import Array, unit_vjp
from npembed.core.errors import InputError
from npembed.graph.embedding import Embedding, make_scorer
from npembed.graph.graph import Graph
from npembed.graph.labels import extend_labels, get_entity_id, relabel_triples
from npembed.graph.predictor import Predictor, score_triple_ids
from npembed.graph.scoring.scorer import check_finite
from npembed.graph.triples.sets import has_ids_in_range


def convert_to_model_ids(embedding: Predictor, graph: Graph, *parts: Array) -> list[Array]:
    """Return each of `parts`, triples of `graph`, in the model's ids. Unseen labels get ids after the model's last."""
    entities = extend_labels(embedding.entities, graph.entities)[1]
    relations = extend_labels(embedding.relations, graph.relations)[1]
    return [relabel_triples(triples, entities, relations) for triples in parts]


def is_seen(model: Predictor, triples: Array) -> Array:
    """Return whether all three labels of each triple are in `model`."""
    return has_ids_in_range(triples, len(model.entities), len(model.relations))


def score_triples(model: Predictor, triples: Array) -> Array:
    """Return the mean of each triple's scores as a head query and as a tail query."""
    return (score_triple_ids(model, triples, "tail") + score_triple_ids(model, triples, "head")) / 2


def get_unique_entity_ids(embedding: Predictor, labels: Iterable[str] | None) -> Array:
    """Return the distinct ids of `labels` in their order, or all ids if `labels` is None."""
    if labels is None:
        return np.arange(len(embedding.entities))
    ids = dict.fromkeys(map(partial(get_entity_id, embedding), [labels] if isinstance(labels, str) else labels))
    if not ids:
        raise InputError("The list of entities is empty.")
    return np.array(list(ids))


def get_unit_vectors(embedding: Embedding, ids: Array) -> Array:
    """Return the float64 unit vectors of `ids`. The norm is dropped because it mostly reflects an entity's degree."""
    if not isinstance(embedding, Embedding):
        raise InputError(
            f"This task compares vectors, so embedding must be an Embedding, not a {type(embedding).__name__}."
        )
    return unit_vjp(check_finite(make_scorer(embedding).get_entity_rows(ids), "An entity vector"))[0]
