"""Split a ranking request into chunks of one shape, and compare a chunk with a block of candidates.

Triples with the same query share one row of scores, so the query is scored and filtered once.
"""

import math
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, count_true
from npembed.core.backend import Backend
from npembed.graph.ranking.requests import RankingRequest
from npembed.graph.triples.answer_index import encode_queries
from npembed.graph.triples.grouping import build_padded_groups, count_groups
from npembed.models.comparators import Comparator, QueryVector

_MAX_TRIPLES_PER_ROW = 16  # a more frequent query gets several rows, so that chunks can be balanced
_MAX_PADDING_RATIO = 1.15  # of padded rows to rows, when rows are grouped by relation


class Chunk(NamedTuple):
    """The indices of one chunk. A `ChunkLayout` adds a leading axis of chunks. Padding repeats valid entries."""

    query_triples: Array  # (groups, group_size): for each score row, a triple with its query. A group has one relation
    ranked_triples: Array  # the triples to rank
    score_rows: Array  # the score row of each ranked triple
    filter_starts: Array  # for each score row, the start of its range in `ChunkLayout.filtered_ids`
    filter_counts: Array


class ChunkLayout(NamedTuple):
    """A request as int32 arrays of fixed shapes."""

    chunks: Chunk
    filtered_ids: Array  # entity ids
    max_filtered_count: int  # in one chunk


def build_layout(request: RankingRequest, max_rows: int, max_triples: int, by_relation: bool) -> ChunkLayout:
    """Split `request` into chunks of at most `max_rows` score rows and about `max_triples` triples."""
    triples = request.triples
    triples_per_row = 1 if request.known is None else max(1, min(_MAX_TRIPLES_PER_ROW, max_triples // 32))
    row_of_triple, query_triples = _assign_score_rows(encode_queries(request.queries), triples_per_row)
    row_count = len(query_triples)
    relations = triples[query_triples, 1]
    group_size = next(
        size
        for size in ((16, 8, 4, 1) if by_relation else (1,))
        if size <= max_rows and size * count_groups(relations, size) <= _MAX_PADDING_RATIO * row_count
    )
    groups = build_padded_groups(relations, group_size)

    # Round-robin assignment, largest group first, balances the number of triples per chunk.
    groups = groups[np.argsort(-np.bincount(row_of_triple)[groups].sum(axis=1), kind="stable")]
    chunk_count = min(len(groups), math.ceil(max(len(groups) / (max_rows // group_size), len(triples) / max_triples)))
    slot_of_group, chunk_of_group = np.divmod(np.arange(len(groups)), chunk_count)
    chunk_of_row, index_in_chunk = np.empty((2, row_count), np.intp)
    chunk_of_row[groups] = chunk_of_group[:, None]
    index_in_chunk[groups] = slot_of_group[:, None] * group_size + np.arange(group_size)
    groups_by_chunk = np.arange(chunk_count)[:, None] + chunk_count * np.arange(slot_of_group[-1] + 1)
    query_triples = query_triples[groups.take(groups_by_chunk, axis=0, mode="clip")]

    chunk_of_triple = chunk_of_row[row_of_triple]
    ranked_triples = build_padded_groups(chunk_of_triple, int(np.bincount(chunk_of_triple).max()))
    flat_query_triples = query_triples.reshape(-1)
    if request.known is None:  # only the answer itself is filtered
        filtered_ids = request.answers
        ranges = flat_query_triples, np.ones_like(flat_query_triples)
    else:
        filtered_ids = request.known.answers
        ranges = request.known.find_ranges(request.queries[flat_query_triples])
    starts, counts = (part.reshape(chunk_count, -1) for part in ranges)
    arrays = query_triples, ranked_triples, index_in_chunk[row_of_triple[ranked_triples]], starts, counts
    chunks = Chunk(*(array.astype(np.int32) for array in arrays))
    return ChunkLayout(chunks, filtered_ids.astype(np.int32), int(counts.sum(axis=1).max()))


def _assign_score_rows(keys: Array, triples_per_row: int) -> tuple[Array, Array]:
    """Return the score row of each triple and one triple of each row, from the triples' query `keys`."""
    order = np.argsort(keys)
    indices = np.arange(len(keys))
    query_starts = np.maximum.accumulate(indices * (np.diff(keys[order], prepend=-1) != 0))
    is_row_start = (indices - query_starts) % triples_per_row == 0
    row_of_triple = np.empty_like(order)
    row_of_triple[order] = np.cumsum(is_row_start) - 1
    return row_of_triple, order[is_row_start]


def compare_block(
    backend: Backend,
    comparator: Comparator,
    max_filtered_count: int,
    candidate_count: int | None,
    segment_size: int,
    chunk: Chunk,
    query_vectors: QueryVector,
    bounds: Array,
    block: Array,
    start: Array,
    filtered_ids: Array,
) -> tuple[Array, Array, Array]:
    """Score a `block` of candidates, and compare the scores with each triple's lower and upper `bounds`.

    The block begins at candidate index `start`. Indices from `candidate_count` on are padding.

    Returns:
        The scores in rows of `segment_size`, the (triples,) counts above the upper bound, and the
        (triples, segments) counts between the bounds.
    """
    xp = backend.xp
    scores = xp.reshape(comparator.vjp(query_vectors, block)[0], (-1, block.shape[0]))

    # Expand the rows' ranges of `filtered_ids`: the row index increases by one at the end of each range.
    ends = xp.cumulative_sum(chunk.filter_counts, dtype=xp.int32)
    increments = backend.add_rows(xp.zeros(max_filtered_count + 1, dtype=ends.dtype), ends, xp.ones_like(ends))
    rows = xp.cumulative_sum(increments)
    offsets = backend.take(chunk.filter_starts + chunk.filter_counts - ends, xp.minimum(rows, ends.shape[0] - 1))
    indices = xp.minimum(xp.arange(max_filtered_count + 1) + offsets, filtered_ids.shape[0] - 1)
    scores = backend.fill_elements(scores, rows, backend.take(filtered_ids, indices) - start, -math.inf)

    # Compiled for a CPU, a row that is used twice is copied, and one that is gathered twice is read in place.
    gather_count = 2 if backend.is_compiled and not backend.is_accelerator else 1
    score_rows = xp.stack([chunk.score_rows] * gather_count, axis=1)
    exceeds = backend.take(scores, score_rows) > bounds[:, :, None]  # (triples, 2, block)
    if candidate_count is not None:
        exceeds = exceeds & (xp.arange(block.shape[0]) < candidate_count - start)
    above_lower, above_upper = xp.unstack(count_true(xp.reshape(exceeds, (*bounds.shape, -1, segment_size))), axis=1)
    return xp.reshape(scores, (-1, segment_size)), xp.sum(above_upper, axis=1), above_lower - above_upper
