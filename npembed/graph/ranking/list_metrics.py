"""Recall, NDCG and average precision of a query's top k. With m relevant answers, and hitᵢ = 1 if rank i is one,

    recall = Σ hitᵢ / m
    NDCG = Σ hitᵢ / log₂(i + 1), divided by that sum for min(m, k) hits at the top
    average precision = Σ hitᵢ · (hits up to rank i) / i, divided by min(m, k)

Each is its expected value over all orders of tied candidates, so ties favor no model.
"""

from collections.abc import Callable

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.chunking import iter_chunks
from npembed.graph.scoring.top_k import select_top_indices
from npembed.graph.triples.answer_index import KnownAnswers

LIST_METRICS = ("recall", "ndcg", "map")
_SCORE_CHUNK_SIZE = 2**22


def compute_list_metrics(scores: Array, relevant_ids: Ids, k: int) -> tuple[float, float, float]:
    """Return `LIST_METRICS` of one query. A relevant id is a miss if its score is −∞ or it is outside `scores`."""
    top_scores = scores[select_top_indices(scores, k)]
    if not len(top_scores):
        return 0.0, 0.0, 0.0
    greater_counts, tie_counts = _count_greater_and_equal(scores[scores >= top_scores[-1]], top_scores)
    relevant_scores = scores[relevant_ids[relevant_ids < len(scores)]]
    greater_hit_counts, tied_hit_counts = _count_greater_and_equal(relevant_scores, top_scores)

    ranks = np.arange(1, len(top_scores) + 1)
    hit_probabilities = tied_hit_counts / tie_counts
    # Given a hit at this rank, each earlier rank of the same tie is a hit with this probability.
    other_hit_probabilities = (tied_hit_counts - 1) / np.maximum(tie_counts - 1, 1)
    precisions = (greater_hit_counts + 1 + (ranks - 1 - greater_counts) * other_hit_probabilities) / ranks
    max_hit_count = min(len(relevant_ids), k)
    ideal_gain = np.sum(1 / np.log2(np.arange(max_hit_count) + 2))
    return (
        hit_probabilities.sum() / len(relevant_ids),
        hit_probabilities @ (1 / np.log2(ranks + 1)) / ideal_gain,
        hit_probabilities @ precisions / max_hit_count,
    )


def _count_greater_and_equal(scores: Array, thresholds: Array) -> tuple[Ids, Ids]:
    sorted_scores = np.sort(scores)
    stops = sorted_scores.searchsorted(thresholds, side="right")
    return len(scores) - stops, stops - sorted_scores.searchsorted(thresholds)


def evaluate_lists(
    score_rows: Callable[[slice], Array],
    queries: Ids,
    relevant: KnownAnswers,
    get_excluded_ids: Callable[[Ids], Ids],
    entity_count: int,
    k: int,
) -> Array:
    """Return the (n, 3) `LIST_METRICS` of (n, 2) `queries`. `score_rows(rows)` scores every entity for those rows."""
    metrics = np.empty((len(queries), len(LIST_METRICS)))
    starts, counts = relevant.find_ranges(queries)
    for rows in iter_chunks(len(queries), _SCORE_CHUNK_SIZE, entity_count):
        for row, scores in enumerate(np.array(score_rows(rows), np.float64), rows.start):
            scores[get_excluded_ids(queries[row])] = -np.inf
            metrics[row] = compute_list_metrics(scores, relevant.answers[starts[row] : starts[row] + counts[row]], k)
    return metrics
