"""The feature source for one embedding."""

from collections.abc import Iterator

import numpy as np

from npembed.core.arrays import Array, Ids, dot, log_softmax, safe_sqrt_rsqrt
from npembed.core.chunking import iter_chunks
from npembed.graph.embedding import Embedding, make_scorer
from npembed.graph.reasoning.feature_source import EntityScores, FeatureSource, QueryChunk
from npembed.graph.reasoning.shortlists import BLOCK_SIZE, Shortlists, SlotTable
from npembed.graph.triples.grouping import compute_starts, group_indices

_MAX_KNOWN_COUNT = 32  # known answers to compare a candidate with
_FEW_KNOWN_COUNT = 7  # most queries have no more, and get smaller products
_MAX_FLOAT64_COPY_SIZE = 2**22  # larger entity vectors are converted in blocks, for each product
_MAX_CACHED_FLOATS = 2**18  # of temporaries, which then stay in cache
_ENTITY_CHUNK_SIZE = 2**15
_SIDES = ("tail", "head")  # predicted by a relation, and by its inverse


class EmbeddingSource(FeatureSource):
    """An embedding's scores and cosines. The "inverse" score is that of the anchor as the answer to the candidate."""

    type_name = "embedding"
    feature_names = (
        "log_probability",
        "score",
        "score_relative",
        "inverse_score",
        "inverse_score_relative",
        "anchor_cosine",
        "max_known_cosine",
        "mean_known_cosine",
    )

    def __init__(self, embedding: Embedding) -> None:
        self._scorer = make_scorer(embedding, on_host=True)
        self._entity_vectors = embedding.params["entity"]
        self._inverse_norms = safe_sqrt_rsqrt(dot(self._entity_vectors, self._entity_vectors))[1]
        self._relation_count = len(embedding.relations)
        is_small = self._entity_vectors.size <= _MAX_FLOAT64_COPY_SIZE
        self._exact_vectors = self._entity_vectors.astype(np.float64, copy=False) if is_small else self._entity_vectors

    def score_entities(self, queries: QueryChunk, scores: EntityScores) -> None:
        """Add the log-softmax of the scores over the entities that are not known answers."""
        scores.log_probabilities.append(queries.compute_once(self._compute_scores)[1])

    def compute_features(self, queries: QueryChunk, slots: SlotTable) -> Iterator[Array]:
        """Yield the candidates' scores, and their cosines with the anchor and with its known answers."""
        shortlists = slots.shortlists
        scores, log_probabilities = (table.take(slots.cells) for table in queries.compute_once(self._compute_scores))
        yield log_probabilities / 4
        for values in (np.where(shortlists.mask, scores, 0), self._score_inverse(queries, shortlists)):
            yield values / 4
            yield shortlists.subtract_max(values) / 4
        yield from 2 * self._compute_cosines(queries, shortlists)

    def _compute_scores(self, queries: QueryChunk) -> tuple[Array, Array]:
        """Return the (n, entities) float32 scores and their log-softmax, both with −∞ for known answers."""
        scorer = self._scorer
        dtype = "float64" if queries.is_exact else scorer.dtype
        entity_vectors = self._exact_vectors if queries.is_exact else self._entity_vectors
        directions, relation_ids = np.divmod(queries.directed_relations, self._relation_count)
        groups = list(group_indices(directions))
        by_side = [
            scorer.compute_query_vectors(np.stack([queries.anchors[rows], relation_ids[rows]], 1), _SIDES[direction])
            for direction, rows in groups
        ]
        original_order = np.argsort(np.concatenate([rows for _, rows in groups]))
        query_vectors = tuple(np.concatenate(parts)[original_order] for parts in zip(*by_side, strict=True))
        scores = np.empty((len(queries), queries.entity_count), np.float32)
        for columns in iter_chunks(queries.entity_count, _ENTITY_CHUNK_SIZE):
            scores[:, columns] = scorer.score_by_matmul(query_vectors, entity_vectors[columns], dtype)
        scores.put(queries.known_cells, -np.inf)
        log_probabilities = np.empty_like(scores)
        for rows in iter_chunks(len(queries), _MAX_CACHED_FLOATS, queries.entity_count):
            log_probabilities[rows] = log_softmax(scores[rows])
        return scores, log_probabilities

    def _iter_block_chunks(self, shortlists: Shortlists, group_ids: Ids) -> Iterator[tuple[int, Ids]]:
        """Yield (group id, blocks) for chunks of the blocks whose queries have the same of the (n,) `group_ids`."""
        block_floats = max(BLOCK_SIZE * self._scorer.dim, self._scorer.model.get_relation_size(self._scorer.dim))
        for group_id, blocks in group_indices(group_ids.take(shortlists.rows)):
            for chunk in iter_chunks(len(blocks), _MAX_CACHED_FLOATS, block_floats):
                yield group_id, blocks[chunk]

    def _score_inverse(self, queries: QueryChunk, shortlists: Shortlists) -> Array:
        directions, relation_ids = np.divmod(queries.directed_relations, self._relation_count)
        scores = np.empty(shortlists.entities.shape, np.float32)
        for direction, blocks in self._iter_block_chunks(shortlists, directions):
            rows = shortlists.rows[blocks, None]
            candidates = self._entity_vectors.take(shortlists.entities[blocks], axis=0)
            query_vectors = self._scorer.apply_relations(candidates, relation_ids[rows], _SIDES[1 - direction])
            anchors = self._entity_vectors.take(queries.anchors[rows], axis=0)
            scores[blocks] = self._scorer.model.comparator.paired_vjp(query_vectors, anchors)[0]
        return scores

    def _compute_cosines(self, queries: QueryChunk, shortlists: Shortlists) -> Array:
        """Return each slot's cosine with the anchor, and its maximum and mean cosine with the known answers."""
        known_counts = np.minimum(queries.known_counts, _MAX_KNOWN_COUNT)
        known_indices = compute_starts(queries.known_counts)[:, None] + np.arange(_MAX_KNOWN_COUNT)
        known_answers = np.pad(queries.known_answers, (0, 1)).take(known_indices, mode="clip")
        references = np.column_stack([queries.anchors, known_answers])
        scales = self._inverse_norms.take(references) * (np.arange(1 + _MAX_KNOWN_COUNT) <= known_counts[:, None])
        widths = 1 + np.where(known_counts <= _FEW_KNOWN_COUNT, _FEW_KNOWN_COUNT, _MAX_KNOWN_COUNT)
        results = np.empty((3, *shortlists.entities.shape), np.float32)
        for width, blocks in self._iter_block_chunks(shortlists, widths):
            rows = shortlists.rows[blocks]
            entities = shortlists.entities[blocks]
            candidates = self._entity_vectors.take(entities, axis=0)  # (blocks, BLOCK_SIZE, dim)
            products = self._entity_vectors.take(references[rows, :width], axis=0) @ candidates.mT
            # (width, blocks, BLOCK_SIZE), since NumPy reduces a first axis fastest
            cosines = np.ascontiguousarray(products.swapaxes(0, 1)) * scales[rows, :width].T[..., None]
            sums = cosines[1:].sum(axis=0) / np.maximum(known_counts[rows, None], 1)
            results[:, blocks] = [cosines[0], cosines[1:].max(axis=0, initial=0), sums] * self._inverse_norms[entities]
        return results
