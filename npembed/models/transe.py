"""TransE (Bordes et al. 2013): a relation is a translation.

    v = h + r − t,    s(h, r, t) = −‖v‖

In the code, `dx` is the gradient at x, and `pull_x` is the pullback of the step that computes x.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, sum_like
from npembed.core.options import option
from npembed.models.base import Model
from npembed.models.comparators import Distance, QueryVector
from npembed.models.geometry import NORMS, norm_vjp


@dataclass(frozen=True)
class TransE(Model):
    """Relations as translations. `r` is (..., dim).

    Args:
        norm: "l2", "l1" or "squared".

    Example:
        >>> import numpy as np
        >>> from npembed.models import TransE
        >>> h, r, t = np.array([[1.0, 2], [2, 1], [0, -1]])
        >>> print(TransE().score(h, r, t), TransE(norm="l1").score(h, r, t))
        -5.0 -7.0
    """

    name: ClassVar[str] = "transe"
    norm: str = option("l2", "the distance", NORMS)

    def vjp(self, h: Array, r: Array, t: Array) -> Vjp:
        distance, pull_distance = norm_vjp(h + r - t, self.norm)

        def pullback(ds: Array) -> tuple[Array, Array, Array]:
            g = pull_distance(-ds)  # the gradient at v: −v/‖v‖ for L2, −sign v for L1
            return sum_like(g, h), sum_like(g, r), -sum_like(g, t)

        return -distance, pullback

    def score(self, h: Array, r: Array, t: Array) -> Array:
        return self.vjp(h, r, t)[0]

    @property
    def comparator(self) -> Distance:
        return Distance(self.norm)

    def tail_query(self, h: Array, r: Array) -> Vjp:
        def pullback(d_query: QueryVector) -> tuple[Array, Array]:
            (dq,) = d_query
            return sum_like(dq, h), sum_like(dq, r)

        return (h + r,), pullback

    def relations_vjp(self, h: Array, relations: Array, t: Array) -> Vjp:
        """Score every relation by v = r − (t − h): t − h is the query vector, and r is the candidate."""
        s, pull_s = self.comparator.vjp((t - h,), relations)

        def pullback(ds: Array) -> tuple[Array, Array, Array]:
            (dt,), dr = pull_s(ds)
            return -dt, dr, dt

        return s, pullback

    def compose(self, first: Array, second: Array) -> Array:
        return first + second

    def mirror(self, r: Array) -> Array:
        return -r
