"""Collective classification (Nickel et al. 2011): classes are the tails of a relation, learned with all the rest."""

from collections import defaultdict
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, check_count
from npembed.core.results import Results
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import LabelIndex, get_relation_id
from npembed.graph.predictor import as_predictor, compute_checked_scores
from npembed.graph.reading.read import read_graph
from npembed.graph.tasks.scores import get_unique_entity_ids

_FLOAT_CHUNK_SIZE = 2**22


class ClassPrediction(NamedTuple):
    """An entity, the label of its highest-scoring class, and that score."""

    entity: str
    label: str
    score: float


def classify_entities(
    embedding: Any, relation: str, entities: Iterable[str], classes: Iterable[str] | None = None
) -> Results[ClassPrediction]:
    """Predict the highest-scoring class of each entity.

    Args:
        embedding: A trained model, or any other predictor.
        relation: The relation whose tails are classes.
        entities: The entities to classify.
        classes: The candidate classes. The default is the tails of `relation` in the training facts.

    Returns:
        A row with the `entity`, its `label` and the `score`.

    Raises:
        InputError: If a label is unknown.

    Example:
        >>> import npembed
        >>> from npembed.graph.tasks import classify_entities
        >>> classify_entities(npembed.train("family", dim=32, epochs=6), "mother", ["Ada"])[0].label
        'Priya'
    """
    embedding = as_predictor(embedding)
    relation_id = get_relation_id(embedding, relation)
    head_ids = get_unique_entity_ids(embedding, entities)
    if classes is not None:
        class_ids = get_unique_entity_ids(embedding, classes)
    elif embedding.facts is None:
        raise InputError("classes is required, because the model was saved without its facts: list the classes.")
    else:
        class_ids = np.unique(embedding.facts[embedding.facts[:, 1] == relation_id, 2])
    results = Results[ClassPrediction]()
    for chunk in iter_chunks(len(head_ids), _FLOAT_CHUNK_SIZE, len(class_ids)):
        heads = head_ids[chunk]
        scores = compute_checked_scores(
            embedding, np.stack(np.broadcast_arrays(heads, relation_id), axis=1), "tail", class_ids[None]
        )
        for head, class_id, score in zip(
            heads, class_ids[scores.argmax(axis=1)], scores.max(axis=1).tolist(), strict=True
        ):
            results.append(ClassPrediction(embedding.entities[head], embedding.entities[class_id], score))
    return results


def hide_classes(graph: Any, relation: str, share: float = 0.2, seed: int = 0) -> tuple[Graph, dict[str, set[str]]]:
    """Remove the classes of a random subset of the entities from all splits, to evaluate `classify_entities`.

    Only entities with training facts of another relation are selected, so that each keeps a trained vector.

    Args:
        graph: Anything that `read_graph` reads.
        relation: The relation whose tails are classes.
        share: The fraction of those entities to select.
        seed: The seed of the selection.

    Returns:
        The graph, and the set of classes of each hidden entity.

    Raises:
        InputError: If fewer than two entities could be hidden.

    Example:
        >>> from npembed.graph.tasks import hide_classes
        >>> graph, truth = hide_classes("family", "mother")
        >>> len(truth) > 40
        True
    """
    graph = read_graph(graph)
    relation_id = LabelIndex("relation", graph.relations)[relation]
    check_count("seed", seed, 0)
    if not isinstance(share, Real) or not 0 < share < 1:
        raise InputError(f"share must be between 0 and 1, not {share!r}.")
    is_class_fact = graph.train[:, 1] == relation_id
    eligible_ids = np.intersect1d(graph.train[is_class_fact, 0], graph.train[~is_class_fact][:, [0, 2]])
    if len(eligible_ids) < 2:
        raise InputError(f"Fewer than two entities have both a {relation!r} and another fact, so none can be hidden.")
    hidden_count = np.clip(round(share * len(eligible_ids)), 1, len(eligible_ids) - 1)
    hidden_ids = np.random.default_rng(seed).choice(eligible_ids, hidden_count, replace=False)
    true_classes = defaultdict(set)
    for name in SPLITS:
        triples = getattr(graph, name)
        is_hidden = (triples[:, 1] == relation_id) & np.isin(triples[:, 0], hidden_ids)
        graph = graph.select_rows(name, ~is_hidden)
        for entity, _, label in graph.labelled(triples[is_hidden]):
            true_classes[entity].add(label)
    return graph, dict(true_classes)
