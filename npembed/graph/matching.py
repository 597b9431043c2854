"""Match a graph or a query to a trained model by kind of entity, whatever the order of its columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from npembed.core.arrays import Ids, Triples
from npembed.core.errors import InputError
from npembed.graph.facts import find_entity_kind, get_entity_kinds, resolve_bare_id
from npembed.graph.graph import LINK, SPLITS, Graph
from npembed.graph.kinds import EntityKinds
from npembed.graph.labels import extend_labels
from npembed.graph.predictor import Predictor
from npembed.graph.reading.read import merge_repeats, read_graph, reassign_ids

_TRIPLE_FIELDS = (*SPLITS, "valid_false", "test_false")


def read_graph_for(model: Predictor, source: Any) -> Graph:
    """Read `source`, give its bare ids the prefixes of `model`, and swap the ends of triples that are reversed."""
    graph = read_graph(source)
    kinds = get_entity_kinds(model)
    if kinds is None or graph.entities == model.entities:
        return graph
    relation_ids = extend_labels(model.relations, graph.relations)[1]
    entity_kinds = np.array([find_entity_kind(model, label) for label in graph.entities])
    label_indices = {label: index for index, label in enumerate(graph.entities)}

    def match_triples(triples: Triples) -> Triples:
        rows = np.flatnonzero(relation_ids[triples[:, 1]] < len(model.relations))
        relations = relation_ids[triples[rows, 1]]
        known_triples = np.column_stack([triples[rows, 0], relations, triples[rows, 2]])
        endpoints = kinds.orient_triples(known_triples, entity_kinds)[:, ::2]

        is_bare = entity_kinds[endpoints] < 0
        bare_pairs = np.column_stack([endpoints[is_bare], kinds.side_kinds[relations][is_bare]])
        bare_pairs, inverse = np.unique(bare_pairs, axis=0, return_inverse=True)
        labels = [resolve_bare_id(model, graph.entities[entity], kind) for entity, kind in bare_pairs.tolist()]
        if model.relations == [LINK] and is_bare.all(axis=0).any():
            _check_prefixes(kinds, labels, bare_pairs[:, 1])
        endpoints[is_bare] = np.array([label_indices.setdefault(x, len(label_indices)) for x in labels])[inverse]
        matched = triples.copy()
        matched[rows, ::2] = endpoints
        return matched

    arrays: dict[str, Any] = {name: match_triples(getattr(graph, name)) for name in _TRIPLE_FIELDS}
    return merge_repeats(reassign_ids(replace(graph, entities=list(label_indices), **arrays)))  # drops the bare ids


def _check_prefixes(kinds: EntityKinds, labels: list[str], expected_kinds: Ids) -> None:
    """Reject a column that is named for another kind, such as item_id for movieId, since its ids are ambiguous."""
    for label, kind in zip(labels, expected_kinds.tolist(), strict=True):
        if not label.startswith(prefix := kinds.prefixes[kind]):
            raise InputError(
                f"The data has ids such as {label!r} where the model has ids that start with {prefix!r}. "
                f"If they are the same kind of entity, name that column {prefix.removesuffix(':')}_id."
            )
