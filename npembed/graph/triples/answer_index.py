"""Queries, and an index of their known answers.

A query is a row (anchor entity, relation). Its side, "head" or "tail", is the part of the triple that it predicts.
"""

from abc import ABC, abstractmethod

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.triples.adjacency import encode_pairs, invert_relation
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import expand_ranges
from npembed.graph.triples.sets import encode_triples

_HASH_BUCKET_COUNT = 1_048_573  # a prime
SIDES = ("head", "tail")


def get_side_columns(side: str) -> tuple[int, int]:
    """Return the columns of a triple that hold the anchor and the answer of a query for `side`."""
    return (2, 0) if side == "head" else (0, 2)


def get_queries(triples: Triples, side: str) -> Ids:
    """Return the (n, 2) queries for `side` that `triples` answer."""
    return triples[:, 2:0:-1] if side == "head" else triples[:, :2]


def get_answers(triples: Triples, side: str) -> Ids:
    """Return the (n,) entities on `side` of `triples`."""
    return triples[:, get_side_columns(side)[1]]


def direct_queries(queries: Ids, side: str, relation_count: int) -> Ids:
    """Return `queries` for `side` as rows of (anchor, directed relation)."""
    return queries if side == "tail" else np.stack([queries[:, 0], invert_relation(queries[:, 1], relation_count)], 1)


def encode_queries(queries: Ids) -> Ids:
    """Return one int64 key for each query."""
    return encode_pairs(queries[:, 0], queries[:, 1])


def deduplicate_queries(queries: Ids) -> tuple[Ids, Ids]:
    """Return the distinct queries, sorted by anchor and then by relation, and the index among them of each query."""
    _, first_rows, inverse = np.unique(encode_queries(queries), return_index=True, return_inverse=True)
    return queries[first_rows], inverse


class AnswerIndex(ABC):
    """Finds the distinct entities that complete a known fact."""

    @abstractmethod
    def find_answers(self, queries: Ids) -> tuple[Ids, Ids]:
        """Return (row of `queries`, answer) for every known answer, in order."""

    def count_answers(self, queries: Ids) -> Ids:
        """Return the number of answers to each query."""
        return np.bincount(self.find_answers(queries)[0], minlength=len(queries))

    def mask_scores(self, scores: Array, queries: Ids, candidates: Ids) -> None:
        """Set the known answers to −∞ in the (n, k) `scores` of (k,) sorted `candidates`."""
        rows, answers = self.find_answers(queries)
        columns = np.minimum(candidates.searchsorted(answers), len(candidates) - 1)
        is_candidate = candidates[columns] == answers
        scores[rows[is_candidate], columns[is_candidate]] = -np.inf

    def contains_answers(self, queries: Ids, candidates: Ids) -> Array:
        """Return an (n, k) mask of the (n, k) or (1, k) `candidates` that are known answers to their row's query."""
        distinct_queries, inverse = deduplicate_queries(queries)
        rows, answers = self.find_answers(distinct_queries)
        return np.isin(encode_pairs(inverse[:, None], candidates), encode_pairs(rows, answers))


class IndexedAnswers(AnswerIndex):
    """A view of the answers on `side` in a `GraphIndex`. It sorts nothing, and a query costs its anchor's degree."""

    def __init__(self, index: GraphIndex, side: str) -> None:
        self._index = index
        self._side = side

    def find_answers(self, queries: Ids) -> tuple[Ids, Ids]:
        return self._index.adjacency.find_targets(*direct_queries(queries, self._side, self._index.relation_count).T)


class KnownAnswers(AnswerIndex):
    """A sparse index from a query to the distinct entities that complete one of `facts` on `side`.

    With `queries`, it covers only those, which avoids sorting a large graph as a `GraphIndex` does.
    With `entity_count`, it omits the answers whose id is that or higher.
    """

    def __init__(self, facts: Triples, side: str, queries: Ids | None = None, entity_count: int | None = None) -> None:
        if queries is not None:
            # A hash of the query excludes most facts in one pass. False positives are harmless.
            is_requested = np.zeros(_HASH_BUCKET_COUNT, bool)
            is_requested[encode_queries(queries) % _HASH_BUCKET_COUNT] = True
            facts = facts.compress(is_requested[encode_queries(get_queries(facts, side)) % _HASH_BUCKET_COUNT], axis=0)
        if entity_count is not None:
            facts = facts.compress(get_answers(facts, side) < entity_count, axis=0)
        anchor_column, answer_column = get_side_columns(side)
        order = np.argsort(encode_triples(facts[:, [anchor_column, 1, answer_column]]))
        keys = encode_queries(get_queries(facts, side))[order]
        answers = facts[:, answer_column][order]
        is_distinct = (np.diff(keys, prepend=-1) != 0) | (np.diff(answers, prepend=-1) != 0)
        self._keys = keys[is_distinct]
        self.answers = answers[is_distinct]

    def find_ranges(self, queries: Ids) -> tuple[Ids, Ids]:
        """Return the start in `answers` and the number of each query's answers."""
        keys = encode_queries(queries)
        starts = np.searchsorted(self._keys, keys)
        return starts, np.searchsorted(self._keys, keys, side="right") - starts

    def count_answers(self, queries: Ids) -> Ids:
        return self.find_ranges(queries)[1]

    def find_answers(self, queries: Ids) -> tuple[Ids, Ids]:
        rows, indices = expand_ranges(*self.find_ranges(queries))
        return rows, self.answers[indices]
