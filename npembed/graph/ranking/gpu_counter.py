"""Count ranks on a GPU. Products are in float64, so that little but exact ties is left for the host to resolve."""

from dataclasses import dataclass, replace

import numpy as np

from npembed.core.arrays import Array, tree_map
from npembed.core.backend import Backend
from npembed.core.updates import Params
from npembed.graph.ranking.chunks import Chunk, build_layout, compare_block
from npembed.graph.ranking.requests import RankingRequest
from npembed.graph.scoring.scorer import Scorer, is_within_range
from npembed.graph.triples.answer_index import get_side_columns
from npembed.models.base import Model

_MAX_BLOCK_SIZE = 16384
# Far above float64's rounding, since query vectors on the device and on the host differ in their last bits.
_RELATIVE_ERROR = 1e-11


@dataclass(frozen=True)
class _StaticConfig:
    """The static arguments that `_count_block` is compiled for."""

    model: Model
    entity_count: int
    side: str
    block_size: int
    max_filtered_count: int


def _count_block(
    backend: Backend,
    config: _StaticConfig,
    params: Params,
    triples: Array,
    chunks: Chunk,
    filtered_ids: Array,
    radius: Array,
    start: Array,
) -> Array:
    """Return the (2, chunks, triples) counts of a block's candidates above each answer, and nearly tied with it."""
    xp = backend.xp
    comparator = config.model.comparator
    table = params["entity"]
    scorer = Scorer(config.model, params, config.entity_count, backend)
    anchor_column, answer_column = get_side_columns(config.side)

    def gather_vectors(ids: Array) -> Array:
        return xp.astype(backend.take(table, ids), xp.float64)

    block = gather_vectors(start + xp.arange(config.block_size, dtype=xp.int32))

    def count_chunk(carry: tuple[()], chunk: Chunk) -> tuple[tuple[()], Array]:
        query_triples = backend.take(triples, chunk.query_triples)
        anchor_vectors = gather_vectors(query_triples[..., anchor_column])
        row_vectors = scorer.apply_relations(anchor_vectors, query_triples[:, :1, 1], config.side)
        row_shape = chunk.query_triples.shape
        expanded = tree_map(lambda part: xp.broadcast_to(part, (*row_shape, part.shape[-1])), row_vectors)
        query_vectors = tree_map(lambda x: backend.take(xp.reshape(x, (-1, x.shape[-1])), chunk.score_rows), expanded)
        answer_vectors = gather_vectors(backend.take(triples, chunk.ranked_triples)[:, answer_column])
        positive_scores = comparator.paired_vjp(query_vectors, answer_vectors)[0]
        tolerance = comparator.rounding(query_vectors, radius, positive_scores, _RELATIVE_ERROR)
        bounds = xp.stack([positive_scores - tolerance, positive_scores + tolerance], axis=1)
        sizes = config.max_filtered_count, config.entity_count, config.block_size
        _, greater_count, near_tie_count = compare_block(
            backend, comparator, *sizes, chunk, row_vectors, bounds, block, start, filtered_ids
        )
        is_in_range = is_within_range(tolerance / _RELATIVE_ERROR, table.dtype)
        return carry, xp.stack([greater_count, xp.where(is_in_range, near_tie_count[:, 0], 1)])

    return xp.moveaxis(backend.scan(count_chunk, (), chunks)[1], 1, 0)


class GpuRankCounter:
    """Keeps `request` on the device, and counts for any parameters with the same shapes as `scorer`'s."""

    def __init__(self, scorer: Scorer, backend: Backend, memory_budget: float, request: RankingRequest) -> None:
        self._backend = backend = replace(backend.with_highest_precision(), dtype="float64")
        # The compiler fuses away two thirds of a comparator's temporaries.
        floats_per_score = max(1.0, scorer.model.comparator.get_floats_per_pair(scorer.dim) / 3)
        max_floats = memory_budget * 2**20 / 8
        floats_per_relation = scorer.model.get_relation_size(scorer.dim)
        block_count = -(-scorer.entity_count // max(1, min(_MAX_BLOCK_SIZE, int(max_floats / floats_per_score / 16))))
        block_size = backend.get_padded_row_count(-(-scorer.entity_count // block_count))
        max_rows = max(1, int(max_floats / (block_size * floats_per_score + floats_per_relation + 8 * scorer.dim)))
        layout = build_layout(request, max_rows, 4 * max_rows, by_relation=floats_per_relation > scorer.dim)
        self._config = _StaticConfig(
            scorer.model, scorer.entity_count, request.side, block_size, layout.max_filtered_count
        )
        self._output_indices = np.empty(len(request.triples), np.intp)
        self._output_indices[layout.chunks.ranked_triples.reshape(-1)] = np.arange(layout.chunks.ranked_triples.size)
        chunks = Chunk._make(map(backend.put, layout.chunks))
        self._device_arrays = backend.put(request.triples.astype(np.int32)), chunks, backend.put(layout.filtered_ids)

    def start_counting(self, params: Params, radius: float) -> Array:
        """Dispatch the count for `params`, whose entity table is on the device. Pass the result to `read_counts`."""
        backend = self._backend
        config = self._config
        count_block = backend.compile(_count_block, static=2)
        with backend.make_context():
            blocks = (
                count_block(backend, config, params, *self._device_arrays, np.float64(radius), np.int32(start))
                for start in range(0, config.entity_count, config.block_size)
            )
            return sum(blocks, next(blocks))

    def read_counts(self, result: Array) -> tuple[Array, Array]:
        """Return the number of candidates above each answer, and a mask of the answers that have near ties."""
        greater_count, near_tie_count = self._backend.get(result).reshape(2, -1).take(self._output_indices, axis=1)
        return greater_count, near_tie_count > 0
