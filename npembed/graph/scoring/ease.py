"""EASE (Steck 2019): predict each column of an (anchors, answers) matrix X from the others, by ridge regression.

    P = (XᵀX + λI)⁻¹
    scores = X − XP / diag(P)

With K = (XXᵀ + λI)⁻¹, XP = KX and diag(P) = (1 − diag(XᵀKX)) / λ. So only the Gram matrix of the smaller side is
inverted, and that one inverse gives the scores of X and of Xᵀ.
"""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.chunking import iter_chunks
from npembed.core.errors import import_optional
from npembed.graph.triples.sets import contains_keys

MAX_SIDE_SIZE = 4096  # entities on a relation's smaller side; the inverse takes cubic time
_PRODUCT_CHUNK_SIZE = 2**22


class RelationMatrix(NamedTuple):
    """The facts of one relation as a sparse matrix. `entities` has the sorted entity ids of its rows and columns."""

    values: Any
    entities: tuple[Ids, Ids]

    @classmethod
    def from_pairs(cls, heads: Ids, tails: Ids, weights: Array | None = None) -> Self:
        """Return the matrix with the `weights` of distinct pairs, or the binary matrix of pairs that may repeat."""
        head_ids, rows = np.unique(heads, return_inverse=True)
        tail_ids, columns = np.unique(tails, return_inverse=True)
        sparse = import_optional("scipy.sparse", "reasoner")
        entries = np.ones(len(rows), bool) if weights is None else weights  # the sum of repeated booleans is 1
        values = sparse.csr_array((entries, (rows, columns)), shape=(len(head_ids), len(tail_ids)))
        return cls(values.astype(np.float64), (head_ids, tail_ids))


def count_smaller_side(heads: Ids, tails: Ids) -> int:
    """Return the number of distinct `heads` or of distinct `tails`, whichever is smaller."""
    return min(int(np.count_nonzero(np.bincount(entities))) for entities in (heads, tails))


class EaseSolution:
    """The closed-form solution for `matrix` and the L2 `penalty` λ. An axis is 0 for heads and 1 for tails."""

    def __init__(self, matrix: RelationMatrix, penalty: float) -> None:
        self._entities = matrix.entities
        self._penalty = penalty
        self._small_axis = int(np.argmin(matrix.values.shape))
        self._tall = (matrix.values if self._small_axis == 1 else matrix.values.T).tocsr()
        gram = (self._tall.T @ self._tall).toarray()
        gram[np.diag_indices_from(gram)] += penalty
        self._inverse = np.linalg.inv(gram)

    @cached_property
    def _large_diagonal(self) -> Array:
        """The diagonal of the larger side's inverse."""
        leverages = np.empty(self._tall.shape[0])
        for rows in iter_chunks(len(leverages), _PRODUCT_CHUNK_SIZE, len(self._inverse)):
            leverages[rows] = self._tall[rows].multiply(self._tall[rows] @ self._inverse).sum(axis=1)
        return (1 - leverages) / self._penalty

    def score_answers(self, anchors: Ids, anchor_axis: int, entity_count: int) -> Array:
        """Return the (n, entities) scores for (n,) `anchors`. An anchor or an answer without a fact scores 0."""
        has_facts = np.flatnonzero(contains_keys(anchors, self._entities[anchor_axis]))
        indices = self._entities[anchor_axis].searchsorted(anchors[has_facts])
        if anchor_axis == self._small_axis:
            known = self._tall[:, indices].T.toarray()
            residuals = (self._tall @ self._inverse[:, indices]).T / self._large_diagonal
        else:
            known = self._tall[indices].toarray()
            residuals = self._tall[indices] @ self._inverse / self._inverse.diagonal()
        scores = np.zeros((len(anchors), entity_count))
        scores[has_facts[:, None], self._entities[1 - anchor_axis]] = known - residuals
        return scores
