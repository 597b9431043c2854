"""Add triples, entities and relations to a trained model."""

from dataclasses import fields
from typing import Any, Unpack

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.functional.parameters import get_stacked_rows
from npembed.graph.embedding import Embedding
from npembed.graph.facts import drop_facts, replace_metadata
from npembed.graph.graph import Graph
from npembed.graph.labels import extend_labels, relabel_triples, restrict_to_train_labels
from npembed.graph.matching import read_graph_for
from npembed.graph.nodes import resolve_nodes
from npembed.graph.options import TrainOptions
from npembed.graph.settings import FUNCTION, MACHINE_OPTIONS, TrainingSettings
from npembed.graph.training.initialization import InitialRows
from npembed.graph.training.train import fit_by_gradients
from npembed.graph.triples.sets import contains_triples, has_ids_in_range

_SIZE_DEPENDENT_OPTIONS = ("epochs", "batch_size", "negatives", "shared_negatives", "group_size", "validate_every")
_DEPENDENT_OPTIONS = {"loss": ("margin", "self_negative", "penalty_weight"), "penalty": ("penalty_weight",)}


def grow(embedding: Embedding, new_facts: Any, **options: Unpack[TrainOptions]) -> Embedding:
    """Return a model that continues from `embedding`, on its facts and `new_facts`. Old labels keep their rows.

    Args:
        embedding: A trained embedding. It is not changed. If it was saved without its facts, give them among the new.
        new_facts: Anything that `read_graph` reads. It may have new entities and relations.
        **options: Those of `train`, which default to the ones that the model was trained with. With `freeze=True`,
            old vectors stay exactly as they are, and only new entities and relations are trained.

    Returns:
        The grown embedding.

    Raises:
        InputError: If the old facts are missing, or an option would change the model's shape.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", dim=8, epochs=1)
        >>> npembed.grow(model, [("Newborn", "mother", "Ada")], freeze=True, epochs=1).entities[-1]
        'Newborn'
    """
    if not isinstance(embedding, Embedding):
        remedy = "Call its add_facts" if getattr(embedding, "uses_time", False) else "Train it on all the facts"
        raise InputError(f"Only an embedding can grow, not a {type(embedding).__name__}. {remedy}.")
    overrides: dict[str, Any] = dict(options)
    freeze = overrides.pop("freeze", False)
    if "relations" in overrides:
        raise InputError("Growing trains and validates on every relation. Leave out relations.")
    new_graph = read_graph_for(embedding, new_facts).drop_times()
    graph = _merge_graphs(embedding, new_graph, freeze)
    fixed_options = {"dim": embedding.dim, "reciprocal": embedding.reciprocal, **embedding.model.get_options()}
    fixed_options["tanh_entities"] = embedding.settings.get("tanh_entities", False)
    for name, value in (fixed_options | {"pretrained": None}).items():
        if overrides.get(name, value) != value:
            raise InputError(f"The model has {name} = {value!r}, which growing cannot change.")
    names, types = resolve_nodes(overrides.pop("nodes", None), graph)
    initial_rows = InitialRows(_get_existing_rows(embedding, len(graph.relations)), freeze)
    settings = _get_inherited_options(embedding, overrides) | overrides | fixed_options
    grown = fit_by_gradients(graph, embedding.model, "default", initial_rows=initial_rows, **settings)
    valid_facts = graph.valid
    if embedding.valid_facts is not None:
        valid_facts = np.concatenate(
            [valid_facts, embedding.valid_facts[~contains_triples(embedding.valid_facts, valid_facts)]]
        )
    grown = replace_metadata(
        grown, names=embedding.names | names, types=embedding.types | types, valid_facts=valid_facts
    )
    if freeze and embedding.facts is None:
        drop_facts(grown)  # it was saved to be shared without them
    if freeze:
        for name, old in embedding.params.items():
            grown.params[name][: len(old)] = old  # normalizing or tanh may have changed the last bit
    return grown


def _merge_graphs(embedding: Embedding, new_graph: Graph, freeze: bool) -> Graph:
    new_train = restrict_to_train_labels(new_graph)
    entities, entity_ids = extend_labels(embedding.entities, new_train.entities)
    relations, relation_ids = extend_labels(embedding.relations, new_train.relations)
    if freeze and (len(entities), len(relations)) == (len(embedding.entities), len(embedding.relations)):
        raise InputError(
            "The facts have no new entity or relation, so with the old vectors frozen nothing could be trained."
        )
    facts = relabel_triples(new_train.train, entity_ids, relation_ids)
    weights = new_train.weights_of("train")
    if embedding.facts is not None:
        is_new = ~contains_triples(facts, embedding.facts)
        old_weights = np.ones(len(embedding.facts)) if embedding.fact_weights is None else embedding.fact_weights
        if bool(new_train.weights) != (embedding.fact_weights is not None):  # a fact with no weight is a median one
            old_weights = old_weights / np.median(old_weights[old_weights > 0])
            weights = weights / np.median(weights[weights > 0])
        facts = np.concatenate([embedding.facts, facts[is_new]])
        weights = np.concatenate([old_weights, weights[is_new]])
    else:
        old_facts = facts[has_ids_in_range(facts, len(embedding.entities), len(embedding.relations))]
        if len(np.unique(old_facts[:, ::2])) < len(embedding.entities):
            # Even with frozen vectors, only the old facts train a new entity as a negative of their queries.
            consequence = "new entities would outrank its right answers" if freeze else "would forget them"
            raise InputError(
                f"The model was saved without its facts, and {consequence}. Give the old facts with the new."
            )
    valid = relabel_triples(
        new_graph.valid,
        extend_labels(entities, new_graph.entities)[1],
        extend_labels(relations, new_graph.relations)[1],
    )
    valid = valid[has_ids_in_range(valid, len(entities), len(relations))]
    is_weighted = new_train.weights or embedding.fact_weights is not None
    return Graph(
        entities,
        relations,
        facts,
        valid[~contains_triples(valid, facts)],
        weights={"train": weights} if is_weighted else {},
    )


def _get_inherited_options(embedding: Embedding, overrides: dict[str, Any]) -> dict[str, Any]:
    saved = embedding.settings
    if "loss" not in saved:  # not trained by gradients
        return {"dtype": str(embedding.params["entity"].dtype)}
    skipped = {*MACHINE_OPTIONS, "precision"}
    if saved["loss"] == "softmax":
        skipped.update(_SIZE_DEPENDENT_OPTIONS)
    if "optax" in saved.values() or "optimizer" in overrides:
        skipped.update(("optimizer", "learning_rate", "reduction"))
    for name, dependents in _DEPENDENT_OPTIONS.items():
        current = overrides.get(name, saved[name])
        if (FUNCTION if callable(current) else current) != saved[name]:
            skipped.update(dependents)
    return {
        option.name: saved[option.name] for option in fields(TrainingSettings) if option.name in saved.keys() - skipped
    }


def _get_existing_rows(embedding: Embedding, relation_count: int) -> dict[str, tuple[Array, Array]]:
    params = dict(embedding.params)
    if embedding.settings.get("tanh_entities"):
        params["entity"] = np.arctanh(np.clip(params["entity"], -1 + 1e-7, 1 - 1e-7))
    return {
        name: get_stacked_rows(params, name, relation_count)
        for name in ("entity", *embedding.model.weights(embedding.dim))
    }
