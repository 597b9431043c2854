"""Score an embedding's triples by id, in float64.

Matrix products in float32 only shortlist. Every score that is reported or decides a tie is computed here, pair by
pair, so predictions and ranks agree on any backend and at any chunk size.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids, dot
from npembed.core.backend import Backend
from npembed.core.chunking import iter_chunks
from npembed.core.errors import DivergenceError
from npembed.core.updates import Params
from npembed.functional.parameters import get_reciprocal_name, has_matrices, is_reciprocal
from npembed.graph.triples.grouping import group_indices
from npembed.models.base import Model, Relation
from npembed.models.comparators import QueryVector

_PAIR_CHUNK_SIZE = 1024
_MAX_CACHED_FLOATS = 2**19  # of the table at a time: each part of a query vector reads the block again
_MAX_TEMPORARY_FLOATS = 2**23


@dataclass(frozen=True)
class Scorer:
    """Scores by id. `params["entity"]` lives on `backend`, and may have padding after `entity_count` rows."""

    model: Model
    params: Params
    entity_count: int
    backend: Backend

    @property
    def dim(self) -> int:
        """The number of floats per entity."""
        return int(self.params["entity"].shape[1])

    @property
    def dtype(self) -> str:
        """The dtype of the entity table."""
        return str(self.params["entity"].dtype)

    def get_entity_rows(self, ids: Ids) -> Array:
        """Return the vectors of the entities `ids`, in float64."""
        return self.backend.get_rows(self.params["entity"], ids).astype(np.float64)

    def get_relation_rows(self, ids: Ids | int | slice, reciprocal: bool = False, dtype: Any = np.float64) -> Relation:
        """Return the parameters of the relations `ids`, packed as the model's argument `r`."""
        rows = {
            name: self.params[name]
            if weight.shared
            else self.params[get_reciprocal_name(name) if reciprocal else name][ids]
            for name, weight in self.model.weights(self.dim).items()
        }
        return self.model.pack_weights({name: array.astype(dtype) for name, array in rows.items()})

    def apply_relations(self, anchors: Array, relations: Ids | int, side: str) -> QueryVector:
        """Return the query vectors for `side`, from the vectors of the `anchors` and the ids of the `relations`."""
        if side == "head" and not is_reciprocal(self.params):
            return self.model.head_query(self.get_relation_rows(relations, dtype=anchors.dtype), anchors)[0]
        return self.model.tail_query(anchors, self.get_relation_rows(relations, side == "head", anchors.dtype))[0]

    def compute_query_vectors(self, queries: Ids, side: str) -> QueryVector:
        """Return the query vectors of (n, 2) `queries`. Each of their parts has n rows."""
        anchors = self.get_entity_rows(queries[:, 0])

        def apply_and_broadcast(rows: Array, relations: Ids | int) -> QueryVector:
            parts = self.apply_relations(rows, relations, side)
            return tuple(np.broadcast_to(part, (len(rows), part.shape[-1])) for part in parts)

        if not has_matrices(self.model, self.dim):
            return apply_and_broadcast(anchors, queries[:, 1])
        # Fetch each matrix once, not once per query.
        groups = list(group_indices(queries[:, 1]))
        by_relation = [apply_and_broadcast(anchors[indices], relation) for relation, indices in groups]
        original_order = np.argsort(np.concatenate([indices for _, indices in groups]))
        return tuple(np.concatenate(parts)[original_order] for parts in zip(*by_relation, strict=True))

    def score_pairs(self, query_vectors: QueryVector, rows: Ids, candidates: Ids) -> Array:
        """Return the float64 score of each pair of `query_vectors[rows[i]]` and `candidates[i]`."""
        scores = np.empty(len(rows))
        for chunk in iter_chunks(len(rows), _PAIR_CHUNK_SIZE):
            pair_vectors = tuple(part[rows[chunk]] for part in query_vectors)
            scores[chunk] = self.model.comparator.paired_vjp(pair_vectors, self.get_entity_rows(candidates[chunk]))[0]
        return check_finite(scores, "A score")

    def score_candidate_lists(self, queries: Ids, side: str, candidates: Ids) -> Array:
        """Return the (n, k) float64 scores of (n, 2) `queries` for their (n, k) `candidates`."""
        scores = np.empty(candidates.shape)
        for chunk in iter_chunks(len(queries), _PAIR_CHUNK_SIZE):
            rows = np.repeat(np.arange(len(queries[chunk])), candidates.shape[1])
            with np.errstate(all="ignore"):
                query_vectors = self.compute_query_vectors(queries[chunk], side)
                pair_scores = self.score_pairs(query_vectors, rows, candidates[chunk].ravel())
                scores[chunk] = pair_scores.reshape(-1, candidates.shape[1])
        return scores

    def score_heads_as_anchors(self, queries: Ids, candidates: Ids | None) -> Array:
        """Return the (n, k) scores of head `queries` through one tail query for each candidate."""
        candidates = np.arange(self.entity_count)[None] if candidates is None else candidates
        if len(candidates) == len(queries):
            tails, relations = np.repeat(queries, candidates.shape[1], axis=0).T
            tail_queries = np.column_stack([candidates.ravel(), relations])
            return self.score_candidate_lists(tail_queries, "tail", tails[:, None]).reshape(candidates.shape)
        scores = np.empty((len(queries), candidates.shape[1]))
        for relation, rows in group_indices(queries[:, 1]):
            tail_queries = np.stack(np.broadcast_arrays(candidates[0], relation), axis=1)
            query_vectors = self.compute_query_vectors(tail_queries, "tail")
            scores[rows] = self.score_by_matmul(query_vectors, self.get_entity_rows(queries[rows, 0]), "float64").T
        return scores

    def score_by_matmul(self, query_vectors: QueryVector, table: Array, dtype: str) -> Array:
        """Return the (n, rows) scores of all `query_vectors` against a host `table`, by matrix products in `dtype`."""
        comparator = self.model.comparator
        block_size = max(2, _MAX_TEMPORARY_FLOATS // (comparator.get_floats_per_pair(self.dim) * len(query_vectors[0])))
        if comparator.is_distance or table.dtype != dtype:
            block_size = min(block_size, max(2, _MAX_CACHED_FLOATS // self.dim))
        query_vectors = tuple(part.astype(dtype) for part in query_vectors)
        blocks = (table[chunk].astype(dtype, copy=False) for chunk in iter_chunks(len(table), block_size))
        with np.errstate(all="ignore"):
            scores = [comparator.vjp(query_vectors, block)[0] for block in blocks]
        return check_finite(scores[0] if len(scores) == 1 else np.concatenate(scores, axis=1), "A score")

    def bound_rounding_error(self, query_vectors: QueryVector, radius: float, scores: Array) -> Array:
        """Return the maximum difference between the exact `scores` and a matrix product in the table's dtype."""
        precision = np.finfo(self.dtype)
        # Each of dim sums can round by half an eps, and equal terms all round the same way.
        relative_error = float(precision.eps) * (4 + self.dim / 2)
        tolerance = self.model.comparator.rounding(query_vectors, radius, scores, relative_error)
        if not is_within_range(tolerance / relative_error, precision.dtype).all():
            raise DivergenceError(f"The parameters are so large that scores overflow {precision.dtype}. Train again.")
        return tolerance + float(precision.tiny) * self.dim

    @cached_property
    def radius(self) -> float:
        """The largest norm of an entity vector. Raises DivergenceError unless every parameter is finite."""
        for name, array in self.params.items():
            if name != "entity":
                check_finite(array, f"The parameter {name!r}")
        with self.backend.make_context():
            max_squared_norm = self.backend.get(self.backend.compile(_compute_max_squared_norm)(self.params["entity"]))
        return math.sqrt(check_finite(max_squared_norm, "The length of an entity vector"))


def _compute_max_squared_norm(table: Array) -> Array:
    squared_norms = dot(table, table)
    # A maximum across devices may drop a NaN; a sum keeps it.
    return squared_norms.max() + (0 * squared_norms).sum()


def is_within_range(magnitude: Array, dtype: np.dtype) -> Array:
    """Return whether scores with terms of this `magnitude` cannot overflow `dtype`."""
    return magnitude < float(np.finfo(dtype).max) / 16


def check_finite(values: Array, description: str) -> Array:
    """Return `values`, or raise DivergenceError if one is NaN or infinite. `description` names them in the message."""
    if not np.isfinite(values).all():
        raise DivergenceError(f"{description} is NaN or infinite. Train the model again.")
    return values
