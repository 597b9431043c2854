"""Compute ranks from counts, with filtering, ties, unseen labels and candidate constraints."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.ranking.requests import RankCounter, RankingRequest
from npembed.graph.triples.answer_index import SIDES, KnownAnswers, get_queries

TIES = {"mean": 0.5, "best": 0.0, "worst": 1.0}  # the fraction of tied negatives that count as ranked higher


class CandidateLists(NamedTuple):
    """`get_groups(triples, side)` yields groups of rows, each with its `RankingRequest.candidates`."""

    get_groups: Callable[[Triples, str], Iterable[tuple[Ids, Ids]]]
    includes_answer: bool  # if False, an answer outside its list ties for last with the excluded entities


class Ranker:
    """Ranks `sides` of `triples`. The filter index is built once, for any number of counters.

    `facts` are filtered out, and include `triples`. A triple outside the mask `is_seen` ties with all its candidates.
    Whatever the scores, `preceding_count` candidates rank above an answer, and `negative_count` are compared with it.
    """

    def __init__(
        self,
        triples: Triples,
        facts: Triples | None,
        entity_count: int,
        is_seen: Array | None = None,
        candidate_lists: CandidateLists | None = None,
        sides: Sequence[str] = SIDES,
    ) -> None:
        self.preceding_count = np.zeros((len(triples), len(sides)), np.int64)
        self.negative_count = np.zeros_like(self.preceding_count)
        self._requests: list[RankingRequest] = []
        self._rank_indices: list[tuple[Ids, int]] = []  # of each request's triples, in the array of ranks
        is_seen = np.ones(len(triples), bool) if is_seen is None else is_seen
        for column, side in enumerate(sides):
            known = None if facts is None else KnownAnswers(facts, side, get_queries(triples, side), entity_count)
            full_request = RankingRequest(triples, side, known)
            self.negative_count[:, column] = full_request.count_all_negatives(entity_count)
            if candidate_lists is None:
                self._add_request(full_request, np.arange(len(triples)), column, is_seen)
                continue
            for rows, candidates in candidate_lists.get_groups(triples, side):
                request = RankingRequest(triples[rows], side, known, candidates)
                listed_count = request.count_all_negatives(entity_count)
                is_included = candidate_lists.includes_answer | np.isin(request.answers, candidates)
                self.preceding_count[rows, column] = np.where(is_included, 0, listed_count)
                excluded_count = self.negative_count[rows, column] - listed_count
                self.negative_count[rows, column] = np.where(is_included, listed_count, excluded_count)
                self._add_request(request, rows, column, is_included & is_seen[rows] & (listed_count > 0))

    def _add_request(self, request: RankingRequest, rows: Ids, column: int, needs_scores: Array) -> None:
        if needs_scores.any():
            self._requests.append(request.select_rows(needs_scores))
            self._rank_indices.append((rows[needs_scores], column))

    def compute_ranks(self, count_negatives: RankCounter, ties: str = "mean") -> Array:
        """Return the (triples, sides) ranks, starting at 1."""
        ranks = 1 + self.preceding_count + TIES[ties] * self.negative_count
        counts = count_negatives(self._requests)
        for indices, (greater_count, tie_count) in zip(self._rank_indices, counts, strict=True):
            ranks[indices] = 1 + greater_count + TIES[ties] * tie_count
        return ranks
