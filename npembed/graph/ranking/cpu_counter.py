"""Count the negatives that outscore each answer, exactly, in chunks that fit a memory budget.

The backend multiplies in the table's dtype, and the host rescores in float64 whatever is within the rounding error.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.backend import Backend
from npembed.graph.ranking.chunks import Chunk, ChunkLayout, build_layout, compare_block
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.scoring.scorer import Scorer
from npembed.models.comparators import QueryVector

_MAX_BLOCK_SIZE = 16384  # entities per block, on a CPU: a block and its scores stay in cache
_SEGMENT_SIZE = 512  # candidates that the host searches for one near tie


class _BlockResult(NamedTuple):
    """A chunk against one block: each triple's query vector, exact score and bounds, and `compare_block`'s outputs."""

    chunk: Chunk
    query_vectors: QueryVector
    positive_scores: Array
    bounds: Array
    start: int
    scores: Array
    greater_count: Array
    near_tie_count: Array


class CpuRankCounter:
    """Counts among all entities, or among the ids in `candidates`. `memory_budget` is in megabytes."""

    def __init__(self, scorer: Scorer, backend: Backend, memory_budget: float, candidates: Ids | None = None) -> None:
        self._scorer = scorer
        self._radius = scorer.radius
        self._backend = backend.with_highest_precision()
        self._ids = np.arange(scorer.entity_count) if candidates is None else candidates.ravel()
        table = scorer.params["entity"]
        pair_bytes = table.dtype.itemsize * scorer.model.comparator.get_floats_per_pair(scorer.dim)
        max_pairs = max(1, int(memory_budget * 2**20 / pair_bytes))
        if not backend.is_compiled:  # temporaries are not fused, and are fastest while they fit in cache
            max_pairs = min(max_pairs, max(2**26 // pair_bytes, 1))
        if candidates is None and not scorer.backend.is_in_host_memory:
            self._block_size = len(table)
            self._blocks = [table]
        else:
            max_block_size = min(2**20 if backend.is_accelerator else _MAX_BLOCK_SIZE, max(max_pairs // 16, 1))
            self._block_size = math.ceil(len(self._ids) / math.ceil(len(self._ids) / max_block_size))
            if self._block_size > 8 * _SEGMENT_SIZE:
                self._block_size += -self._block_size % _SEGMENT_SIZE
            starts = range(0, len(self._ids), self._block_size)
            self._blocks = [self._load_block(start, is_contiguous=candidates is None) for start in starts]
        self._segment_size = self._block_size if self._block_size % _SEGMENT_SIZE else _SEGMENT_SIZE
        self._max_triples = max(1, min(max_pairs // self._block_size, 4096))
        fills_cache = not backend.is_accelerator and self._block_size > 2048
        self._max_rows = min(self._max_triples, 256 if fills_cache else 4096)

    def _load_block(self, start: int, is_contiguous: bool) -> Array:
        table = self._scorer.params["entity"]
        stop = start + self._block_size
        if is_contiguous and stop <= len(table):
            return self._backend.put(table[start:stop])
        padded_ids = np.resize(self._ids[start:stop], self._block_size)
        return self._backend.put(self._scorer.backend.get_rows(table, padded_ids))

    def count_negatives(self, request: RankingRequest) -> RankCounts:
        """Count the negatives that score higher than, and equal to, each answer of `request`."""
        scorer = self._scorer
        by_relation = scorer.model.get_relation_size(scorer.dim) > scorer.dim
        layout = build_layout(request, self._max_rows, self._max_triples, by_relation)
        filtered_ids = layout.filtered_ids
        if request.candidates is not None:
            candidate_indices = np.full(scorer.entity_count, -1, np.int32)
            candidate_indices[self._ids] = np.arange(len(self._ids))
            filtered_ids = candidate_indices.take(filtered_ids)
        results = self._iter_block_results(request, layout._replace(filtered_ids=self._backend.put(filtered_ids)))
        counts = np.zeros((2, len(request.triples)), np.int64)
        with np.errstate(all="ignore"):
            result = next(results, None)
            while result:
                next_result = next(results, None)  # the device computes it while the host processes `result`
                counts[:, result.chunk.ranked_triples] += self._resolve_near_ties(result)
                result = next_result
        return RankCounts(*counts)

    def _iter_block_results(self, request: RankingRequest, layout: ChunkLayout) -> Iterator[_BlockResult]:
        scorer = self._scorer
        backend = self._backend
        candidate_count = len(self._ids) if len(self._blocks) * self._block_size > len(self._ids) else None
        static_arguments = scorer.model.comparator, layout.max_filtered_count, candidate_count, self._segment_size
        compare = partial(backend.compile(compare_block, static=5), backend, *static_arguments)
        for chunk in map(Chunk._make, zip(*layout.chunks, strict=True)):
            row_vectors = scorer.compute_query_vectors(request.queries[chunk.query_triples.reshape(-1)], request.side)
            query_vectors = tuple(part[chunk.score_rows] for part in row_vectors)
            answers = request.answers[chunk.ranked_triples]
            positive_scores = scorer.score_pairs(query_vectors, np.arange(len(answers)), answers)
            tolerance = scorer.bound_rounding_error(query_vectors, self._radius, positive_scores)
            bounds = np.stack([positive_scores - tolerance, positive_scores + tolerance], axis=1).astype(backend.dtype)
            grouped_vectors = _group_by_relation(tuple(part.astype(backend.dtype) for part in row_vectors), chunk)
            for block_index, block in enumerate(self._blocks):
                start = block_index * self._block_size
                with backend.make_context():
                    outputs = compare(chunk, grouped_vectors, bounds, block, np.int32(start), layout.filtered_ids)
                yield _BlockResult(chunk, query_vectors, positive_scores, bounds, start, *outputs)

    def _resolve_near_ties(self, result: _BlockResult) -> Array:
        """Return the (2, triples) counts of the block's candidates that are above each answer, and tied with it."""
        greater_count = self._backend.get(result.greater_count)
        triple_indices, segments = np.nonzero(self._backend.get(result.near_tie_count))
        segments_per_row = self._block_size // self._segment_size
        segment_rows = result.chunk.score_rows[triple_indices] * segments_per_row + segments
        scores = self._backend.get_rows(result.scores, segment_rows)
        is_near_tie = (scores > result.bounds[triple_indices, :1]) & (scores <= result.bounds[triple_indices, 1:])
        rows, offsets = np.divmod(np.flatnonzero(is_near_tie), self._segment_size)
        candidate_indices = result.start + segments[rows] * self._segment_size + offsets
        is_valid = candidate_indices < len(self._ids)
        triple_indices = triple_indices[rows][is_valid]
        candidates = self._ids[candidate_indices[is_valid]]
        negative_scores = self._scorer.score_pairs(result.query_vectors, triple_indices, candidates)
        differences = negative_scores - result.positive_scores[triple_indices]
        near_greater_count = np.bincount(triple_indices[differences > 0], minlength=len(greater_count))
        tie_count = np.bincount(triple_indices[differences == 0], minlength=len(greater_count))
        return np.stack([greater_count + near_greater_count, tie_count])


def _group_by_relation(query_vectors: QueryVector, chunk: Chunk) -> QueryVector:
    """Reshape `query_vectors` by group. A part that a group shares, such as TransH's normal, is multiplied once."""
    if chunk.query_triples.shape[1] == 1:
        return query_vectors
    first_part, *other_parts = (part.reshape(*chunk.query_triples.shape, -1) for part in query_vectors)
    return first_part, *(part[:, :1] if (part == part[:, :1]).all() else part for part in other_parts)
