"""Scores, top answers and ranks of many queries. Each reduces the batches of `FeatureExtractor.map_batches`.

Only the log-odds that are returned are computed, and ranks need none.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.ranking.reference_counter import count_by_definition
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.reasoning.features import CandidateBatch, FeatureExtractor
from npembed.graph.reasoning.reranking_model import RerankingModel, compute_sort_keys
from npembed.graph.scoring.top_k import select_top_by_row
from npembed.graph.triples.answer_index import deduplicate_queries, direct_queries, encode_queries
from npembed.graph.triples.grouping import group_indices, number_within_segments


def score_candidates(extractor: FeatureExtractor, model: RerankingModel, queries: Ids, candidates: Ids) -> Array:
    """Return the (n, k) log-odds of (n, k) or (1, k) `candidates` for (n, 2) `queries` with directed relations."""
    distinct_queries, query_indices = deduplicate_queries(queries)
    order = np.argsort(query_indices, kind="stable")
    sorted_indices = query_indices[order]
    log_odds = np.empty((len(queries), candidates.shape[1]))

    def score_batch(batch_rows: slice, batch: CandidateBatch) -> None:
        rows = order[slice(*sorted_indices.searchsorted([batch_rows.start, batch_rows.stop]))]
        entities = candidates if len(candidates) == 1 else candidates[rows]
        rows_in_batch = query_indices[rows] - batch_rows.start
        log_odds[rows] = model.compute_log_odds(batch, model.rerank(batch), rows_in_batch, entities)

    list(extractor.map_batches(score_batch, distinct_queries))
    return log_odds


def find_top_answers(
    extractor: FeatureExtractor,
    model: RerankingModel,
    queries: Ids,
    side: str,
    top: int,
    get_excluded_ids: Callable[[Ids], Ids],
) -> list[tuple[Ids, Array]]:
    """Return each query's `top` ids and log-odds, best first, without the ids in `get_excluded_ids(query)`."""
    distinct_queries, query_indices = deduplicate_queries(queries)
    top = min(top, extractor.index.entity_count)

    def select_answers(batch_rows: slice, batch: CandidateBatch) -> list[tuple[Ids, Array]]:
        scores = model.rerank(batch)
        keys = compute_sort_keys(batch, scores)
        for query, query_keys in zip(distinct_queries[batch_rows], keys, strict=True):
            query_keys[get_excluded_ids(query)] = -np.inf
        rows, ids = select_top_by_row(keys, np.full(len(keys), top))
        answers = np.zeros((len(keys), top), np.intp)
        answers[rows, number_within_segments(rows, len(keys))] = ids
        log_odds = model.compute_log_odds(batch, scores, np.arange(len(keys)), answers)
        counts = np.bincount(rows, minlength=len(keys)).tolist()
        return [(answers[row, :count], log_odds[row, :count]) for row, count in enumerate(counts)]

    directed_queries = direct_queries(distinct_queries, side, extractor.index.relation_count)
    results = [result for part in extractor.map_batches(select_answers, directed_queries) for result in part]
    return [results[index] for index in query_indices]


def count_ranks(
    extractor: FeatureExtractor, model: RerankingModel, requests: Sequence[RankingRequest], memory_budget: float
) -> list[RankCounts]:
    """Return the counts of `requests`. They are answered together, since an anchor's paths serve both sides."""
    index = extractor.index
    directed = [direct_queries(request.queries, request.side, index.relation_count) for request in requests]
    queries = deduplicate_queries(np.concatenate([np.empty((0, 2), np.int64), *directed]))[0]
    query_keys = encode_queries(queries)
    counts = [np.zeros((2, len(request.triples)), np.int64) for request in requests]
    chunk_size = extractor.chunk_size
    rows_by_chunk = defaultdict(list)
    for request_index, request_queries in enumerate(directed):
        for chunk_index, rows in group_indices(query_keys.searchsorted(encode_queries(request_queries)) // chunk_size):
            rows_by_chunk[chunk_index].append((request_index, rows))

    def count_batch(batch_rows: slice, batch: CandidateBatch) -> None:
        keys = compute_sort_keys(batch, model.rerank(batch))

        def get_keys(side_queries: Ids, side: str, candidates: Ids | None) -> Array:
            directed_keys = encode_queries(direct_queries(side_queries, side, index.relation_count))
            rows = query_keys[batch_rows].searchsorted(directed_keys)
            return keys[rows] if candidates is None else keys[rows[:, None], candidates]

        for request_index, rows in rows_by_chunk[batch_rows.start // chunk_size]:
            request = requests[request_index].select_rows(rows)
            counts[request_index][:, rows] = count_by_definition(get_keys, index.entity_count, request, memory_budget)

    list(extractor.map_batches(count_batch, queries))
    return [RankCounts(*request_counts) for request_counts in counts]
