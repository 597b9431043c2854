"""Matching by label: between two graphs, between a graph and a model, and from user input."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.core.errors import InputError, make_unknown_name_error
from npembed.graph.graph import Graph
from npembed.graph.kinds import MAX_KIND_COUNT
from npembed.graph.metadata import GraphMetadata
from npembed.io.tables import clean_label

LabelQuery = tuple[str | None, str | None, str | None]


class LabelIndex:
    """The row of each label."""

    def __init__(self, kind: str, labels: Sequence[str]) -> None:
        self._kind = kind
        self._labels = labels

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {label: row for row, label in enumerate(self._labels)}

    def __contains__(self, label: object) -> bool:
        return str(label) in self._rows or clean_label(str(label)) in self._rows

    def __getitem__(self, label: object) -> int:
        if (row := self._rows.get(str(label))) is None and (row := self._rows.get(clean_label(str(label)))) is None:
            raise make_unknown_name_error(self._kind, str(label), self._labels)
        return row


class NameIndex:
    """The labels that have each readable name, as of construction."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names
        self.size = len(names)
        self._labels: dict[str, list[str]] = {}
        for label, name in names.items():
            self._labels.setdefault(name, []).append(label)

    def find_labels(self, name: str) -> list[str]:
        """Return the labels that still have `name`, as given or normalized."""
        variants = dict.fromkeys([name, clean_label(str(name))])
        return [
            label for variant in variants for label in self._labels.get(variant, ()) if self.names.get(label) == variant
        ]


class LabeledModel:
    """The labels of a model's entities and relations, and their readable names."""

    def __init__(self, entities: Sequence[str], relations: Sequence[str]) -> None:
        self.entities = list(entities)
        self.relations = list(relations)
        self._metadata = GraphMetadata()
        self._entity_rows = LabelIndex("entity", self.entities)
        self._relation_rows = LabelIndex("relation", self.relations)
        self._name_index = NameIndex({})

    @property
    def names(self) -> dict[str, str]:
        """Readable names, by label."""
        return self._metadata.names

    @names.setter
    def names(self, names: dict[str, str]) -> None:
        self._metadata = replace(self._metadata, names=names)

    def _get_side_prefixes(self, relation: int, column: int) -> Collection[str] | None:
        """Return the prefixes of the entities in `column` of the facts of `relation`, or None if they are unknown."""
        return None

    @cached_property
    def _prefixes(self) -> list[str]:
        """The prefixes that keep the ids of differently named columns apart."""
        kinds = {label.partition(":")[0] for label in self.entities if ":" in label}
        return sorted(kinds) if len(kinds) <= MAX_KIND_COUNT else []

    def _find_named_labels(self, name: str) -> list[str]:
        if self._name_index.names is not self.names or self._name_index.size != len(self.names):
            self._name_index = NameIndex(self.names)
        return self._name_index.find_labels(name)

    def _resolve_unique_label(self, plural: str, label: str, matches: list[str], rows: LabelIndex) -> str:
        """Return the one label whose readable name is `label`, or else that is in `matches`, or else `label`."""
        if not matches and not self._find_named_labels(label):  # a name may have been edited in place
            self._name_index = NameIndex(self.names)
        matches = [key for key in self._find_named_labels(label) if key in rows] or matches
        if len(matches) > 1:
            raise InputError(f"{len(matches)} {plural} are named {label!r}: {', '.join(matches[:10])}. Give the label.")
        return matches[0] if matches else label

    def _resolve_triple(self, triple: Sequence[Any], missing_id: int | None = None) -> list[int]:
        head, relation, tail = triple
        row = missing_id if relation is None and missing_id is not None else get_relation_id(self, relation)

        def resolve_entity(label: Any, column: int) -> int:
            if label is None and missing_id is not None:
                return missing_id
            needs_no_prefix = label in self._entity_rows or row < 0 or not self._prefixes
            return get_entity_id(self, label, None if needs_no_prefix else self._get_side_prefixes(row, column))

        return [resolve_entity(head, 0), row, resolve_entity(tail, 2)]

    def labelled(self, triples: Triples) -> list[tuple[str, str, str]]:
        """Return (n, 3) `triples` of ids as labels."""
        return [(self.entities[h], self.relations[r], self.entities[t]) for h, r, t in triples.tolist()]


def get_entity_id(model: LabeledModel, label: str, kinds: Collection[str] | None = None) -> int:
    """Return an entity's row, from its label, a unique readable name, or its bare id: 24 for user:24.

    `kinds` are the prefixes that a bare id may have, if not all.
    """
    if label not in model._entity_rows:
        prefixed = (f"{kind}:{label}" for kind in model._prefixes if kinds is None or kind in kinds)
        label = model._resolve_unique_label(
            "entities", label, [x for x in prefixed if x in model._entity_rows], model._entity_rows
        )
    return model._entity_rows[label]


def get_relation_id(model: LabeledModel, label: str) -> int:
    """Return a relation's row, from its label or a unique readable name."""
    if label not in model._relation_rows:
        label = model._resolve_unique_label("relations", label, [], model._relation_rows)
    return model._relation_rows[label]


def has_label(model: LabeledModel, label: str) -> bool:
    """Return whether `label` is the label, the readable name or the bare id of an entity or a relation."""
    if label in model._entity_rows or label in model._relation_rows:
        return True
    is_bare_id = any(f"{kind}:{label}" in model._entity_rows for kind in model._prefixes)
    return is_bare_id or bool(model._find_named_labels(label))


def find_triple_ids(model: LabeledModel, triple: Sequence[Any]) -> list[int] | None:
    """Return the ids of (head, relation, tail) labels, or None if one is unknown or ambiguous in its position."""
    try:
        return model._resolve_triple(triple) if all(map(partial(has_label, model), triple)) else None
    except InputError:
        return None


def get_triple_ids(model: LabeledModel, triples: Iterable[Sequence[str]]) -> Triples:
    """Return `triples` of labels as (n, 3) ids."""
    rows = [model._resolve_triple(triple) for triple in validate_triples(triples)]
    return np.array(rows, np.int32).reshape(-1, 3)


def get_query_ids(model: LabeledModel, head: str | None, relation: str | None, tail: str | None) -> list[int]:
    """Return a query as ids, with −1 for the part to predict."""
    if [head, relation, tail].count(None) != 1:
        raise InputError("Give exactly two of head, relation and tail. The third is predicted.")
    return model._resolve_triple((head, relation, tail), missing_id=-1)


def validate_triples(triples: Iterable[Any]) -> Iterable[Sequence[Any]]:
    """Yield the rows of a list or a dataframe, or raise for one that does not have three items."""
    for triple in triples.to_numpy() if hasattr(triples, "to_numpy") else triples:
        if isinstance(triple, str) or not hasattr(triple, "__len__") or len(triple) != 3:
            raise InputError(f"Expected a list of (head, relation, tail), but one item is {triple!r}.")
        yield triple


def extend_labels(known: Sequence[str], labels: Sequence[str]) -> tuple[list[str], Array]:
    """Return `known` followed by the other `labels`, and the index of each of `labels` in that list."""
    if known == labels:
        return list(known), np.arange(len(known), dtype=np.int32)
    indices = {label: index for index, label in enumerate(known)}
    ids = np.array([indices.setdefault(label, len(indices)) for label in labels], np.int32)
    return list(indices), ids


def relabel_triples(triples: Array, entity_ids: Array, relation_ids: Array) -> Array:
    """Return `triples` with each id replaced by its entry in these tables."""
    return np.stack([entity_ids[triples[:, 0]], relation_ids[triples[:, 1]], entity_ids[triples[:, 2]]], axis=1)


def compute_relation_mask(triples: Triples, labels: Sequence[str], relations: str | Collection[str] | None) -> Array:
    """Return a mask of the `triples` that have one of `relations`, which are among `labels`. None selects all."""
    if relations is None:
        return np.ones(len(triples), bool)
    index = LabelIndex("relation", labels)
    requested_ids = [index[label] for label in ([relations] if isinstance(relations, str) else relations)]
    if not requested_ids:
        raise InputError("relations is empty. Name at least one, or leave it out for all.")
    return np.isin(triples[:, 1], requested_ids)


def restrict_to_train_labels(graph: Graph) -> Graph:
    """Return what training may read: train, its labels, and the valid triples that use only those labels.

    With times, valid keeps its new entities, since their events are part of a forecast's history.
    """
    if not len(graph.train):
        raise InputError("The graph has no training triples.")
    has_entity = np.zeros(len(graph.entities), bool)
    has_entity[graph.train[:, ::2]] = True
    if graph.times:
        has_entity[graph.valid[:, ::2]] = True
    has_relation = np.zeros(len(graph.relations), bool)
    has_relation[graph.train[:, 1]] = True
    graph = graph.select_rows("valid", relabel_triples(graph.valid, has_entity, has_relation).all(axis=1))
    entities = [graph.entities[row] for row in np.flatnonzero(has_entity).tolist()]
    relations = [graph.relations[row] for row in np.flatnonzero(has_relation).tolist()]
    ids = np.cumsum(has_entity, dtype=np.int32) - 1, np.cumsum(has_relation, dtype=np.int32) - 1
    return Graph(
        entities,
        relations,
        relabel_triples(graph.train, *ids),
        relabel_triples(graph.valid, *ids),
        weights={split: weights for split, weights in graph.weights.items() if split != "test"},
        names={label: graph.names[label] for label in (*entities, *relations) if label in graph.names},
        times={split: times for split, times in graph.times.items() if split != "test"},
        has_dates=graph.has_dates,
    )


def restrict_to_static_graph(graph: Graph) -> Graph:
    """Return what a model that ignores time may read: `restrict_to_train_labels`, with each triple once."""
    return restrict_to_train_labels(graph.drop_times())
