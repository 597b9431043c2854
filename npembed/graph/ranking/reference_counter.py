"""Count ranks by their definition, for any predictor. The faster counters for embeddings are tested against this."""

from collections.abc import Callable

import numpy as np

from npembed.core.arrays import Array, Ids, count_true
from npembed.core.chunking import iter_chunks
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.triples.answer_index import encode_queries

_BYTES_PER_SCORE = 32  # including masks and temporaries


def count_by_definition(
    compute_scores: Callable[[Ids, str, Ids | None], Array],
    entity_count: int,
    request: RankingRequest,
    memory_budget: float,
) -> RankCounts:
    """Count with a predictor's `scores` method, in chunks of at most `memory_budget` megabytes."""
    row_size = entity_count if request.candidates is None else request.candidates.shape[1] + 1
    max_scores = int(memory_budget * 2**20 / _BYTES_PER_SCORE)
    order = np.argsort(encode_queries(request.queries))  # adjacent equal queries can share work
    counts = np.zeros((2, len(order)), np.int64)
    for chunk in iter_chunks(len(order), max_scores, row_size):
        rows = order[chunk]
        counts[:, rows] = _count_chunk(compute_scores, request.select_rows(rows))
    return RankCounts(*counts)


def _count_chunk(compute_scores: Callable[[Ids, str, Ids | None], Array], request: RankingRequest) -> RankCounts:
    if request.candidates is None:
        scores = compute_scores(request.queries, request.side, None)  # (n, entities)
        positive_scores = np.take_along_axis(scores, request.answers[:, None], axis=1)  # (n, 1)
        is_negative = np.ones(scores.shape, bool)
        is_negative[np.arange(len(scores)), request.answers] = False
        if request.known is not None:
            is_negative[request.known.find_answers(request.queries)] = False
    else:
        candidates = np.broadcast_to(request.candidates, (len(request.triples), request.candidates.shape[1]))
        # Sorted by id, so that the answer's index leaks nothing to the predictor.
        sorted_ids = np.sort(np.column_stack([candidates, request.answers]), axis=1)
        scores = compute_scores(request.queries, request.side, sorted_ids)  # (n, k + 1)
        answer_indices = np.argmax(sorted_ids == request.answers[:, None], axis=1)
        positive_scores = np.take_along_axis(scores, answer_indices[:, None], axis=1)
        is_negative = request.is_negative(sorted_ids)
    greater_count = count_true(is_negative & (scores > positive_scores))
    tie_count = count_true(is_negative & (scores == positive_scores))
    return RankCounts(greater_count, tie_count)
