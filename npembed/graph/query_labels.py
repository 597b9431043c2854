"""The labels of a batch of queries, and of its `candidates` and `exclude`. Unknown ones are counted and skipped."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from npembed.core.arrays import Ids
from npembed.core.errors import InputError, format_option
from npembed.core.progress import LOGGER
from npembed.graph.facts import FactModel, get_id_prefixes, has_entity, has_relation, has_unknown_label
from npembed.graph.labels import get_entity_id, get_query_ids, get_relation_id, validate_triples
from npembed.graph.triples.answer_index import get_side_columns

type Labels = str | Iterable[str]


def resolve_queries(model: FactModel, queries: Iterable[Any]) -> list[list[int] | None]:
    """Return `get_query_ids` for each of `queries`, or None if it has an unknown label. Log the count of those."""
    id_rows: list[list[int] | None] = []
    first_error = None
    for query in validate_triples(queries):
        ids = None
        if first_error is None or not has_unknown_label(model, query):
            try:
                ids = get_query_ids(model, *query)
            except InputError as error:
                if not has_unknown_label(model, query):
                    raise
                first_error = error
        id_rows.append(ids)
    if first_error is not None:
        counts = f"{id_rows.count(None):,} of {len(id_rows):,}"
        LOGGER.warning("No answer for %s queries, which have an unknown label. The first: %s", counts, first_error)
    return id_rows


class AnswerFilter:
    """The `candidates` and `exclude` of `predict`. A bare id is resolved by the side that a query predicts."""

    def __init__(self, model: FactModel, candidates: Labels | None, exclude: Labels | None) -> None:
        self._model = model
        arguments = {"candidates": candidates, "exclude": exclude}
        self._labels = {name: _list_labels(name, labels) for name, labels in arguments.items() if labels is not None}

    @cached_property
    def relations(self) -> Ids:
        """The relations that are allowed as answers."""
        model = self._model
        rejected_ids = self._find_rejected_ids(
            len(model.relations), lambda label: get_relation_id(model, label) if has_relation(model, label) else None
        )
        return np.setdiff1d(np.arange(len(model.relations)), rejected_ids)

    def extend_exclusion(self, get_excluded_ids: Callable[[Ids], Ids], queries: Ids, side: str) -> Callable[[Ids], Ids]:
        """Return `get_excluded_ids` for (n, 2) `queries`, extended by the entities that this filter rejects."""
        if not self._labels:
            return get_excluded_ids
        column = get_side_columns(side)[1]
        prefixes_by_relation = {r: get_id_prefixes(self._model, r, column) for r in np.unique(queries[:, 1]).tolist()}
        ids_by_prefixes = {key: self._find_rejected_entities(key) for key in set(prefixes_by_relation.values())}
        return lambda query: np.concatenate([get_excluded_ids(query), ids_by_prefixes[prefixes_by_relation[query[1]]]])

    def _find_rejected_entities(self, prefixes: Collection[str] | None) -> Ids:
        model = self._model
        return self._find_rejected_ids(
            len(model.entities),
            lambda label: get_entity_id(model, label, prefixes) if has_entity(model, label, prefixes) else None,
        )

    def _find_rejected_ids(self, id_count: int, find_id: Callable[[str], int | None]) -> Ids:
        is_rejected = np.full(id_count, "candidates" in self._labels)
        for name, labels in self._labels.items():  # `exclude` is last, so it overrides `candidates`
            ids = list(map(find_id, labels))
            if None in ids:
                counts = f"{ids.count(None):,} of {len(ids):,}"
                example = labels[ids.index(None)]
                LOGGER.warning("Skipped %s labels in %s as unknown, such as %r.", counts, format_option(name), example)
            is_rejected[[label_id for label_id in ids if label_id is not None]] = name == "exclude"
        return np.flatnonzero(is_rejected)


def _list_labels(name: str, labels: Any) -> list[str]:
    """Return one label, or the items of a collection or a series, as a list of text."""
    items = [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)
    for item in items:
        if isinstance(item, Iterable) and not isinstance(item, str):
            raise InputError(f"{name} must be one list of labels for all queries, but one item is {item!r:.80}.")
    return list(map(str, items))
