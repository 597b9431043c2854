"""Models whose score is linear in each of h, r and t."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, dot, namespace, sum_like
from npembed.models.base import Model
from npembed.models.comparators import QueryVector


@dataclass(frozen=True)
class Trilinear(Model, ABC):
    """A score that is linear in each of h, r and t.

    A subclass defines only the three partial derivatives: ∂s/∂t is the tail query vector, ∂s/∂h is the head query
    vector, and the pullback of each derivative consists of the other two.

    Example:
        >>> import numpy as np
        >>> from npembed.models import Trilinear
        >>> class Diagonal(Trilinear):
        ...     def by_head(self, r, t):
        ...         return r * t
        ...     def by_relation(self, h, t):
        ...         return h * t
        ...     def by_tail(self, h, r):
        ...         return h * r
        >>> h, r, t = np.array([[1.0, 2], [2, -1], [3, 1]])
        >>> print(Diagonal().score(h, r, t))
        4.0
    """

    penalties: ClassVar[tuple[str, ...]] = (*Model.penalties, "dura")

    @abstractmethod
    def by_head(self, r: Array, t: Array) -> Array:
        """Return ∂s/∂h, of shape (..., dim)."""

    @abstractmethod
    def by_relation(self, h: Array, t: Array) -> Array:
        """Return ∂s/∂r, with the trailing axes of `r`."""

    @abstractmethod
    def by_tail(self, h: Array, r: Array) -> Array:
        """Return ∂s/∂t, of shape (..., dim)."""

    def by_relation_like(self, h: Array, t: Array, r: Array) -> Array:
        """Return ∂s/∂r, summed over the triples that share a relation."""
        return sum_like(self.by_relation(h, t), r)

    def vjp(self, h: Array, r: Array, t: Array) -> Vjp:
        (q,), pull_query = self.tail_query(h, r)

        def pullback(ds: Array) -> tuple[Array, Array, Array]:
            dq = sum_like(ds[..., None] * t, q)
            dt = sum_like(ds[..., None] * q, t)
            dh, dr = pull_query((dq,))
            return dh, dr, dt

        return dot(q, t), pullback

    def tail_query(self, h: Array, r: Array) -> Vjp:
        def pullback(d_query: QueryVector) -> tuple[Array, Array]:
            (dq,) = d_query  # q·dq is the score of (h, r, dq)
            return sum_like(self.by_head(r, dq), h), self.by_relation_like(h, dq, r)

        return (self.by_tail(h, r),), pullback

    def head_query(self, r: Array, t: Array) -> Vjp:
        def pullback(d_query: QueryVector) -> tuple[Array, Array]:
            (dq,) = d_query  # q·dq is the score of (dq, r, t)
            return self.by_relation_like(dq, t, r), sum_like(self.by_tail(dq, r), t)

        return (self.by_head(r, t),), pullback

    def relations_vjp(self, h: Array, relations: Array, t: Array) -> Vjp:
        xp = namespace(h, relations, t)
        q = self.by_relation(h, t)
        flat_q = xp.reshape(q, (q.shape[0], -1))
        flat_relations = xp.reshape(relations, (relations.shape[0], -1))

        def pullback(ds: Array) -> tuple[Array, Array, Array]:
            weighted_relations = xp.reshape(ds @ flat_relations, q.shape)  # one relation for each pair
            d_relations = xp.reshape(ds.mT @ flat_q, relations.shape)
            return self.by_head(weighted_relations, t), d_relations, self.by_tail(h, weighted_relations)

        return flat_q @ flat_relations.mT, pullback
