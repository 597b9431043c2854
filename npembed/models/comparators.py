"""Comparators score candidates against query vectors: (..., m, ·) and (..., n, dim) give (..., m, n).

With no leading axes, all queries share the candidates: the entity table, or shared negatives.
With m = 1, each query has its own candidates.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, dot, inner_vjp, namespace, sum_like
from npembed.models.geometry import norm_vjp, project_hyperplane_vjp

type QueryVector = tuple[Array, ...]  # each part has one trailing axis


@dataclass(frozen=True)
class Comparator(ABC):
    """The part of a score that depends on the candidate. A subclass must define `vjp`.

    Example:
        >>> import numpy as np
        >>> from npembed.core.autodiff import autodiff_vjp
        >>> from npembed.models import Comparator
        >>> class SquaredDot(Comparator):
        ...     def vjp(self, query, candidates):
        ...         return autodiff_vjp(lambda q, t: (q[0] @ t.mT) ** 2, query, candidates)
        >>> SquaredDot().vjp((np.array([[1.0, 2]]),), np.eye(2))[0]
        array([[1., 4.]])
    """

    is_distance: ClassVar[bool] = False

    @abstractmethod
    def vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        """Return the scores of `candidates` for the query vector `query`, and a pullback to (d_query, d_candidates)."""

    def paired_vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        """Compute `vjp` for one candidate per query: (..., ·) and (..., dim) give (...)."""
        scores, pull_scores = self.vjp(tuple(part[..., None, :] for part in query), candidates[..., None, :])

        def pullback(g: Array) -> tuple[QueryVector, Array]:
            d_query, d_candidates = pull_scores(g[..., None, None])
            return tuple(part[..., 0, :] for part in d_query), d_candidates[..., 0, :]

        return scores[..., 0, 0], pullback

    def get_floats_per_pair(self, dim: int) -> int:
        """Estimate the temporary floats for one query and one candidate, which determine chunk sizes."""
        return 3

    def rounding(self, query: QueryVector, radius: Array, score: Array, error: float) -> Array:
        """Return a bound on the rounding error of `score`, if sums have the relative `error`.

        `radius` bounds the norms of the candidates. Ranking rescores candidates within the bound in float64. The
        default applies to any formula, so it allows the loss of eight digits, which is all of float32's precision.
        """
        magnitude = 1 + abs(score) + radius + dot(query[0], query[0]) ** 0.5
        return 1e8 * error * magnitude

    @property
    def has_rounding_bound(self) -> bool:
        """Whether `rounding` is overridden. If not, a shortlist in float32 would save no work."""
        return type(self).rounding is not Comparator.rounding


class Dot(Comparator):
    """s = q·t for the query vector (q,), or q·t + b for (q, b) with b of shape (..., 1).

    Example:
        >>> import numpy as np
        >>> from npembed.models import Dot
        >>> Dot().vjp((np.array([[1.0, 2]]),), np.array([[1.0, 0], [1, 1]]))[0]
        array([[1., 3.]])
    """

    def vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        q, *offsets = query
        scores, pull_inner = inner_vjp(q, candidates)
        for offset in offsets:
            scores = scores + offset

        def pullback(g: Array) -> tuple[QueryVector, Array]:
            dq, d_candidates = pull_inner(g)
            d_offsets = [sum_like(g, offset) for offset in offsets]
            return (dq, *d_offsets), d_candidates

        return scores, pullback

    def rounding(self, query: QueryVector, radius: Array, score: Array, error: float) -> Array:
        return error * (radius * dot(query[0], query[0]) ** 0.5 + abs(score))


@dataclass(frozen=True)
class Distance(Comparator):
    """s = −‖q − t‖ for the query vector (q,), or −‖q − Pt‖ for (q, w), with P = I − wwᵀ and ‖w‖ = 1.

    Args:
        norm: "l2", "squared", "l1", or "moduli", which is L1 for complex numbers. The first two use matrix products.

    Example:
        >>> import numpy as np
        >>> from npembed.models import Distance
        >>> Distance("l2").vjp((np.array([[3.0, 4]]),), np.array([[0.0, 0], [3, 3]]))[0]
        array([[-5., -1.]])
    """

    is_distance: ClassVar[bool] = True
    norm: str = "l2"

    @property
    def _is_euclidean(self) -> bool:
        return self.norm in ("l2", "squared")

    def vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        if self._is_euclidean and candidates.shape[-2] > 1:
            return self._products_vjp(query, candidates)
        return self._differences_vjp(query, candidates)

    def _differences_vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        q, *normal = (part[..., :, None, :] for part in query)  # (..., m, 1, dim)
        t = candidates[..., None, :, :]  # (..., 1, n, dim)
        pt, pull_pt = _project_optional_vjp(t, normal)
        distance, pull_distance = norm_vjp(q - pt, self.norm)

        def pullback(g: Array) -> tuple[QueryVector, Array]:
            d_difference = pull_distance(g)  # at Pt − q, since the score is the negated distance
            dq = -sum_like(d_difference, q)
            dt, *dw = pull_pt(sum_like(d_difference, pt))
            return tuple(d[..., 0, :] for d in (dq, *dw)), dt[..., 0, :, :]

        return -distance, pullback

    def _products_vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        """Expand ‖q − Pt‖² = ‖q‖² − 2(Pq)·t + ‖t‖² − (w·t)², which needs no (m, n, dim) array."""
        xp = namespace(*query, candidates)
        q, *normal = query
        pq, pull_pq = _project_optional_vjp(q, normal)
        cross, pull_cross = inner_vjp(-2 * pq, candidates)
        square = cross + dot(q, q)[..., None] + dot(candidates, candidates)[..., None, :]
        if normal:
            w_dot_t, pull_w_dot_t = inner_vjp(normal[0], candidates)
            square = square - w_dot_t * w_dot_t
        # Cancellation can make the expansion negative.
        scores = -square if self.norm == "squared" else -xp.sqrt(xp.maximum(square, 1e-24))

        def pullback(g: Array) -> tuple[QueryVector, Array]:
            d_square = -g if self.norm == "squared" else xp.where(square > 1e-24, g / (2 * scores), 0.0)
            d_scaled_pq, dt = pull_cross(d_square)
            dq, *dw = pull_pq(-2 * d_scaled_pq)
            dq = dq + 2 * q * sum_like(d_square, q[..., :1])
            dt = dt + 2 * candidates * sum_like(d_square, candidates[..., None, :, 0]).mT
            if not normal:
                return (dq,), dt
            dw_part, dt_part = pull_w_dot_t(sum_like(d_square, w_dot_t) * w_dot_t)
            return (dq, dw[0] - 2 * dw_part), dt - 2 * dt_part

        return scores, pullback

    def get_floats_per_pair(self, dim: int) -> int:
        return 6 if self._is_euclidean else 3 * dim

    def rounding(self, query: QueryVector, radius: Array, score: Array, error: float) -> Array:
        max_distance = dot(query[0], query[0]) ** 0.5 + radius
        if not self._is_euclidean:
            return error * max_distance * query[0].shape[-1] ** 0.5
        square_bound = error * max_distance * max_distance
        if self.norm == "squared":
            return square_bound
        return square_bound / namespace(score).maximum(abs(score), square_bound**0.5 + 1e-12) + 1e-12


def _project_optional_vjp(x: Array, normal: list[Array]) -> Vjp:
    """Return Px if `normal` contains w, and otherwise x, with the pullback."""
    if normal:
        return project_hyperplane_vjp(x, normal[0])
    return x, lambda g: (g,)
