"""The input and output of a rank counter. A rank is 1 + the higher-scoring negatives + a fraction of the tied ones."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.triples.answer_index import KnownAnswers, deduplicate_queries, get_answers, get_queries


class RankingRequest(NamedTuple):
    """One side of some triples. A triple's negatives are its candidates, except its answer and the `known` answers."""

    triples: Triples
    side: str
    known: KnownAnswers | None  # includes the answers of `triples`
    candidates: Ids | None = None  # (1, k) distinct ids for all triples, or (n, k) for each; None for all entities

    @property
    def queries(self) -> Ids:
        """The (n, 2) anchor and relation of each triple."""
        return get_queries(self.triples, self.side)

    @property
    def answers(self) -> Ids:
        """The (n,) entities to rank."""
        return get_answers(self.triples, self.side)

    @property
    def has_per_triple_candidates(self) -> bool:
        """Whether each triple has a separate candidate list, which may contain duplicates."""
        return self.candidates is not None and len(self.candidates) == len(self.triples)

    def select_rows(self, rows: Array) -> Self:
        """Return the request for the triples at `rows`, which are indices or a mask."""
        if self.candidates is not None and self.has_per_triple_candidates:
            return self._replace(triples=self.triples[rows], candidates=self.candidates[rows])
        return self._replace(triples=self.triples[rows])

    def is_negative(self, candidates: Ids) -> Array:
        """Return the (n, k) mask of the negatives among (n, k) or (1, k) `candidates`."""
        differs = candidates != self.answers[:, None]
        return differs if self.known is None else differs & ~self.known.contains_answers(self.queries, candidates)

    def count_all_negatives(self, entity_count: int) -> Ids:
        """Return the number of negatives of each triple, for a model with `entity_count` entities."""
        if self.candidates is None:
            filtered_counts = (
                self.answers < entity_count if self.known is None else self.known.count_answers(self.queries)
            )
            return entity_count - filtered_counts
        if self.has_per_triple_candidates:
            return self.is_negative(self.candidates).sum(axis=1)
        if self.known is None:
            return self.candidates.size - np.isin(self.answers, self.candidates)
        queries, query_indices = deduplicate_queries(self.queries)
        segment_ids, answers = self.known.find_answers(queries)
        filtered_counts = np.bincount(segment_ids[np.isin(answers, self.candidates)], minlength=len(queries))
        return self.candidates.size - filtered_counts[query_indices]


class RankCounts(NamedTuple):
    """For each triple of a request, the number of negatives that score higher than its answer, and exactly equal."""

    greater_count: Ids
    tie_count: Ids


type RankCounter = Callable[[Sequence[RankingRequest]], Iterable[RankCounts]]
