"""The `vectors` option: train or adopt the embeddings that a reasoner uses."""

import logging
from collections.abc import Callable
from typing import Any

from npembed.core.errors import InputError, check_choice
from npembed.functional.parameters import get_reciprocal_name, list_relation_weights
from npembed.graph.embedding import Embedding, deserialize_embedding
from npembed.graph.graph import Graph
from npembed.graph.labels import extend_labels, relabel_triples
from npembed.graph.recipes.size import GraphSize
from npembed.graph.trained import get_refit_options
from npembed.graph.triples.sets import contains_triples
from npembed.io.model_file import is_model_file, read_model_file
from npembed.models import Model

type FitFunction = Callable[..., Any]  # (graph, model, recipe, **options) -> an embedding
type _Plan = tuple[Any, dict[str, Any]]  # a model or its name, and options that the user's override

_LOGGER = logging.getLogger("npembed")
_DEFAULT_PLANS: list[_Plan] = [("complex", {})]
_BEST_PLANS: dict[str, list[_Plan]] = {
    "small": [("complex", {"recipe": "best"}), ("rescal", {})],
    "dense": [("complex", {"recipe": "best"}), ("transe", {}), ("rescal", {})],
    "sparse": [("complex", {"dim": 256}), ("transh", {}), ("rescal", {})],
}


def fit_embeddings(
    fit_embedding: FitFunction, graph: Graph, vectors: Any, recipe: str, options: dict[str, Any]
) -> list[Embedding]:
    """Return an embedding with the labels of `graph` for each of `vectors`, or fewer after Ctrl-C."""
    if vectors is None:
        plans = _BEST_PLANS[GraphSize.from_graph(graph).regime] if recipe == "best" else _DEFAULT_PLANS
    else:
        plans = [(model, {}) for model in _parse_vectors(vectors)]
    if all(isinstance(model, Embedding) for model, _ in plans):
        for name in options:
            check_choice("option for a reasoner that trains no vectors", name, ("seed", "backend", "progress"))
    embeddings = []
    for model, default_options in plans:
        if not isinstance(model, Embedding):
            embeddings.append(fit_embedding(graph, model, **({"recipe": "default"} | default_options | options)))
        elif (aligned := _align_embedding(model, graph)) is not None:
            embeddings.append(aligned)
        else:
            _LOGGER.warning(
                "The %s vectors were not trained on exactly these facts, so they are retrained.", model.name
            )
            embeddings.append(_retrain_embedding(fit_embedding, graph, model, {"progress": options["progress"]}))
        if embeddings[-1].interrupted:
            break
    return embeddings


def refit_embeddings(
    fit_embedding: FitFunction, graph: Graph, holdout_embeddings: list[Embedding], options: dict[str, Any]
) -> list[Embedding]:
    """Return an embedding of all of `graph` for each of `holdout_embeddings`: the user's, if that is one."""
    vectors = options.get("vectors")
    requested = [None] * len(holdout_embeddings) if vectors is None else _parse_vectors(vectors)
    # A model's settings cannot hold the user's functions or pretrained vectors.
    overrides = {name: value for name, value in options.items() if name not in ("vectors", "already_linked", "epochs")}
    embeddings = []
    for holdout_embedding, model in zip(holdout_embeddings, requested, strict=True):
        aligned = _align_embedding(model, graph) if isinstance(model, Embedding) else None
        embeddings.append(aligned or _retrain_embedding(fit_embedding, graph, holdout_embedding, overrides))
    return embeddings


def _parse_vectors(vectors: Any) -> list[Any]:
    """Return names, `Model`s and embeddings, given one or several of those or of model files."""
    if isinstance(vectors, str):
        vectors = [] if vectors == "none" else [vectors] if is_model_file(vectors) else vectors.split(",")
    models = []
    for model in vectors if isinstance(vectors, list | tuple) else [vectors]:
        if not isinstance(model, Embedding | Model | str) or model == "reasoner":
            raise InputError(f"vectors must be names of embedding models, or trained embeddings, not {model!r:.80}.")
        if isinstance(model, str) and is_model_file(model):
            model = deserialize_embedding(read_model_file(model, "graph"))
        models.append(model)
    return models


def _retrain_embedding(fit_embedding: FitFunction, graph: Graph, embedding: Embedding, options: dict[str, Any]) -> Any:
    """Train on `graph` with the settings of `embedding`, overridden by `options`."""
    if not embedding.settings:
        raise InputError("An embedding in vectors records no matching facts or settings. Pass a model's name instead.")
    model = embedding.model if embedding.name == embedding.model.name else embedding.name
    return fit_embedding(graph, model, "default", **(get_refit_options(embedding) | options))


def _align_embedding(embedding: Embedding, graph: Graph) -> Embedding | None:
    """Return `embedding` with the ids of `graph`, or None if it lacks a label or may contain a held-out fact."""
    entities, entity_rows = extend_labels(embedding.entities, graph.entities)
    relations, relation_rows = extend_labels(embedding.relations, graph.relations)
    has_all_labels = len(entities) == len(embedding.entities) and len(relations) == len(embedding.relations)
    if embedding.facts is None or not has_all_labels:
        return None
    if not contains_triples(embedding.facts, relabel_triples(graph.train, entity_rows, relation_rows)).all():
        return None
    relation_keys = list_relation_weights(embedding.model, embedding.dim)
    rows = {"entity": entity_rows} | dict.fromkeys(
        [*relation_keys, *map(get_reciprocal_name, relation_keys)], relation_rows
    )
    params = {name: array[rows[name]] if name in rows else array for name, array in embedding.params.items()}
    record: dict[str, Any] = {"settings": embedding.settings, "history": embedding.history, "epoch": embedding.epoch}
    return Embedding(embedding.model, params, graph.entities, graph.relations, facts=graph.train, **record)
