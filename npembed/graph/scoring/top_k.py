"""Find the top answers to queries: shortlist them by a matrix product, and then sort by exact scores."""

from collections.abc import Callable, Iterator

import numpy as np

from npembed.core.arrays import Array, Ids, dot
from npembed.core.chunking import iter_chunks
from npembed.graph.scoring.scorer import Scorer, check_finite
from npembed.graph.triples.grouping import number_within_segments

_SCORE_CHUNK_SIZE = 2**23


def select_top_indices(scores: Array, top: int) -> Array:
    """Return the indices of the `top` highest finite `scores`, highest first, without partitioning all of them."""
    group_count = len(scores) // 64
    threshold = -np.inf
    if group_count > top:
        threshold = np.partition(scores[: group_count * 64].reshape(64, group_count).max(axis=0), -top)[-top]
    indices = np.flatnonzero(scores >= threshold if threshold > -np.inf else scores > threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:top]]


def select_top_by_row(scores: Array, tops: Ids) -> tuple[Ids, Ids]:
    """Return (rows, columns) of what `select_top_indices` gives for each row of float32 `scores` and its `tops`."""
    row_count, column_count = scores.shape
    fold = max(1, min(64, column_count // (4 * int(tops.max()))))
    maxima = scores[:, : column_count // fold * fold].reshape(row_count, fold, -1).max(axis=1)
    maxima.sort(axis=1)
    thresholds = maxima[np.arange(row_count), -np.minimum(tops, maxima.shape[1])]
    cells = np.flatnonzero(scores >= np.maximum(thresholds, np.finfo(np.float32).min)[:, None])
    cells = cells.take(sort_by_row_and_score(cells // column_count, scores.take(cells)))
    rows, columns = np.divmod(cells, column_count)
    is_selected = number_within_segments(rows, row_count) < tops.take(rows)
    return rows[is_selected], columns[is_selected]


def sort_by_row_and_score(rows: Ids, scores: Array) -> Ids:
    """Return the stable order by ascending `rows` and then by descending float32 `scores`."""
    # One integer key sorts several times faster than `np.lexsort`. Without its sign, a float orders as its bits do.
    bits = scores.view(np.int32)
    descending = np.where(bits < 0, bits & 0x7FFFFFFF, -bits)
    return np.argsort((rows.astype(np.int64) << 32) + descending, kind="stable")


def iter_top_entities(
    scorer: Scorer, queries: Ids, side: str, top: int, get_excluded_ids: Callable[[Ids], Ids]
) -> Iterator[tuple[Ids, Array]]:
    """Yield the ids and scores of each query's `top` answers, highest first. Ties are ordered by id.

    `get_excluded_ids(query)` returns the ids to omit.
    """
    table = scorer.params["entity"]
    chunk_size = min(256, _SCORE_CHUNK_SIZE // len(table))
    for chunk in iter_chunks(len(queries), chunk_size):
        chunk_queries = queries[chunk]
        with np.errstate(all="ignore"):
            query_vectors = scorer.compute_query_vectors(chunk_queries, side)
            approximate_scores = scorer.score_by_matmul(query_vectors, table, scorer.dtype)
        for row, scores in enumerate(approximate_scores):
            scores[get_excluded_ids(chunk_queries[row])] = -np.inf
            ids = select_top_indices(scores, top)
            if len(ids) == top:  # rounding may have pushed a better answer just below the cutoff
                radius = 4 * float(np.sqrt(dot(table[ids], table[ids]).max()))
                query_vector = tuple(part[row : row + 1] for part in query_vectors)
                tolerance = scorer.bound_rounding_error(query_vector, radius, scores[ids[-1:]])
                ids = np.flatnonzero(scores >= scores[ids[-1]] - 2 * float(tolerance[0]))
            exact_scores = scorer.score_pairs(query_vectors, np.full(len(ids), row), ids)
            order = np.lexsort((ids, -exact_scores))[:top]
            yield ids[order], exact_scores[order]


def find_nearest_entities(
    table: Array, entity: int, top: int, metric: str, is_allowed: Array | None = None
) -> tuple[Ids, Array]:
    """Return the `top` entities in `is_allowed` nearest to `entity`, and their cosines or Euclidean distances."""
    vector = table[entity].astype(np.float64)

    def compute_similarity(rows: Array) -> Array:
        rows = rows.astype(np.float64)
        if metric == "euclidean":
            return -np.linalg.norm(rows - vector, axis=1)
        return rows @ vector / np.maximum(np.sqrt(dot(rows, rows) * dot(vector, vector)), 1e-300)

    with np.errstate(all="ignore"):
        scores = np.concatenate([compute_similarity(table[chunk]) for chunk in iter_chunks(len(table), 2048)])
    check_finite(scores, "An entity vector")[entity] = -np.inf
    if is_allowed is not None:
        scores[~is_allowed] = -np.inf
    ids = select_top_indices(scores, top)
    return ids, scores[ids] if metric == "cosine" else np.abs(scores[ids])
