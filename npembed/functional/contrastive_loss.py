"""The loss of positive triples against their negatives: all entities, shared ones, or each triple's own.

`_compare_chunk` is the whole idea. The rest gathers the negatives, and splits a batch into chunks that fit in memory.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from npembed.core import losses
from npembed.core.arrays import Array, Tree, Vjp, sum_like, tree_map
from npembed.core.autodiff import custom_or_autodiff_vjp
from npembed.core.backend import Backend, Rows
from npembed.core.chunking import scan_chunks
from npembed.functional.config import Hyperparams, LossConfig
from npembed.functional.parameters import transform_entities
from npembed.functional.sampling import Batch
from npembed.models.comparators import Comparator, Dot, QueryVector


class QueryBatch(NamedTuple):
    """The inputs of the loss for m queries."""

    query_vector: QueryVector  # parts of (m, ·)
    positive_scores: Array  # (m,)
    weight: Array
    anchor: Array  # (m,) ids
    answer: Array

    def zero_weights(self) -> "QueryBatch":
        """Return the same queries with the weight 0, to pad a chunk."""
        return self._replace(weight=0 * self.weight)


class NegativeSamples(NamedTuple):
    """The negatives' ids, or None for all entities, and their correction if they were not sampled uniformly."""

    ids: Array | None
    log_q_correction: Array | None = None


@dataclass(frozen=True)
class ContrastiveLoss:
    """The ranking loss of one step. A candidate that is the answer is never a negative.

    `table` is the entity table, in which any rows from `entity_count` on are padding.
    """

    backend: Backend
    comparator: Comparator
    config: LossConfig
    hyperparams: Hyperparams
    table: Array
    entity_count: int
    queries_per_chunk: int

    def _compare_chunk(self, queries: QueryBatch, negatives: NegativeSamples, vectors: Array) -> tuple[Array, Tree]:
        """Return the gradient at the negatives' (n, dim) `vectors`, and (loss, d_positive_scores, d_query_vector)."""
        score_vjp = self.comparator.vjp
        if not self.config.negative_count and isinstance(self.comparator, Dot):  # a distance needs all its digits
            score_vjp = self.backend.apply_mixed_precision(score_vjp)
        negative_scores, pull_scores = score_vjp(queries.query_vector, vectors)  # (m, n)
        if negatives.log_q_correction is not None:  # a negative that is sampled twice as often counts half
            negative_scores = negative_scores - negatives.log_q_correction
        negative_scores = self.backend.xp.where(
            self._compute_mask(queries, negatives.ids), losses.MASKED, negative_scores
        )
        loss, pull_loss = self._loss_vjp(queries.positive_scores, negative_scores)  # (m,)
        d_positive_scores, d_negative_scores = pull_loss(queries.weight)
        d_query_vector, d_vectors = pull_scores(d_negative_scores)
        return d_vectors, (queries.weight * loss, d_positive_scores, d_query_vector)

    def _loss_vjp(self, positive_scores: Array, negative_scores: Array) -> Vjp:
        loss = self.config.loss
        margin = self.hyperparams.margin
        if callable(loss):
            return custom_or_autodiff_vjp(loss, positive_scores, negative_scores)
        if loss == "margin":
            return losses.margin_vjp(positive_scores, negative_scores, margin)
        if loss == "sigmoid-margin":
            return losses.sigmoid_margin_vjp(positive_scores, negative_scores, margin)
        if loss == "logistic":
            return losses.logistic_vjp(positive_scores, negative_scores, margin)
        if loss == "self-adversarial":
            return losses.self_adversarial_vjp(positive_scores, negative_scores, margin, self.hyperparams.temperature)
        # K samples represent N entities. Lowering the positive score by log(N/K) equals raising each of theirs.
        sample_count = self.config.negative_count or self.entity_count
        return losses.softmax_vjp(positive_scores - math.log(self.entity_count / sample_count), negative_scores)

    def _compute_mask(self, queries: QueryBatch, ids: Array) -> Array:
        """Return (m, n): whether each of the candidates `ids` is not a negative of each query."""
        ids = ids[..., None, :]
        mask = queries.answer[..., None] == ids
        if self.config.scores_anchor_separately:
            mask = mask | (queries.anchor[..., None] == ids)
        if self.table.shape[0] > self.entity_count:
            mask = mask | (ids >= self.entity_count)
        return mask

    def compute_gradients(
        self, positive_scores: Array, query_vector: QueryVector, batch: Batch
    ) -> tuple[Array, Array, QueryVector, Rows | Array]:
        """Return each query's weighted loss, and the gradients at the two inputs and at the negatives' vectors."""
        group_count, group_size = positive_scores.shape
        # A part of the query vector can be shared by a group, as TransH's normal is.
        is_shared = [group_size > 1 and part.shape[:-1] != positive_scores.shape for part in query_vector]
        if not self.config.shared_negatives:
            compare = self._compare_with_separate
            is_shared = [False] * len(query_vector)
        elif any(is_shared):
            compare = self._compare_groups_with_shared
        else:
            compare = self._compare_with_shared
        parts = tuple(
            self.backend.xp.broadcast_to(part, (group_count, 1 if is_part_shared else group_size, part.shape[-1]))
            for part, is_part_shared in zip(query_vector, is_shared, strict=True)
        )
        queries = QueryBatch(parts, positive_scores, batch.loss_weight, batch.anchor, batch.answer)
        d_negatives, outputs = compare(queries, NegativeSamples(batch.negatives, batch.log_q_correction))
        loss, d_positive_scores, d_parts = outputs
        return loss, d_positive_scores, tree_map(sum_like, d_parts, query_vector), d_negatives

    def _compare_with_shared(self, queries: QueryBatch, negatives: NegativeSamples) -> Tree:
        backend = self.backend
        ids = negatives.ids
        vectors = transform_entities(self.config, self.table if ids is None else backend.take(self.table, ids))
        if ids is None:
            negatives = NegativeSamples(backend.xp.arange(self.table.shape[0], dtype=backend.xp.int32))

        def add_chunk(total: Array | None, chunk: QueryBatch) -> tuple[Array, Tree]:
            d_vectors, outputs = self._compare_chunk(chunk, negatives, vectors)
            return d_vectors if total is None else total + d_vectors, outputs

        shape = queries.positive_scores.shape[:2]
        d_vectors, outputs = scan_chunks(
            backend, add_chunk, vectors, queries, shape, self.queries_per_chunk, QueryBatch.zero_weights
        )
        return d_vectors if ids is None else Rows(ids, d_vectors), outputs

    def _compare_groups_with_shared(self, queries: QueryBatch, negatives: NegativeSamples) -> Tree:
        """Chunk by whole groups, so that a part of the query vector that a group shares meets the negatives once."""
        group_size = queries.positive_scores.shape[1]
        by_group = replace(self, queries_per_chunk=max(1, self.queries_per_chunk // group_size))
        d_negatives, outputs = by_group._compare_with_shared(tree_map(lambda x: x[None, ...], queries), negatives)
        return d_negatives, tree_map(lambda x: x[0, ...], outputs)

    def _compare_with_separate(self, queries: QueryBatch, negatives: NegativeSamples) -> Tree:
        """Compare each query with its own row of the (queries, n) negatives, as a chunk with m = 1."""
        backend = self.backend

        def add_chunk(total: Array | None, chunk: tuple[Array, QueryBatch]) -> tuple[Rows | Array, Tree]:
            ids, chunk_queries = chunk
            vectors = transform_entities(self.config, backend.take(self.table, ids))
            single_queries = tree_map(lambda x: x[:, None, ...], chunk_queries)
            d_vectors, outputs = self._compare_chunk(single_queries, NegativeSamples(ids), vectors)
            total = Rows(ids, d_vectors) if total is None else backend.add_rows(total, ids, d_vectors)
            return total, tree_map(lambda x: x[:, 0, ...], outputs)

        def zero_weights(chunk: tuple[Array, QueryBatch]) -> tuple[Array, QueryBatch]:
            return chunk[0], chunk[1].zero_weights()

        assert negatives.ids is not None
        inputs = (negatives.ids[None], queries)
        shape = queries.positive_scores.shape
        return scan_chunks(backend, add_chunk, self.table, inputs, shape, self.queries_per_chunk, zero_weights)
