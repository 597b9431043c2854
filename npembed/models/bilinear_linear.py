"""Bilinear+Linear (Yang et al. 2015): RESCAL plus a linear term for each entity.

s(h, r, t) = hᵀBt + a·h + b·t
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, dot, outer_like, sum_like, vecmat
from npembed.models.base import Model, Relation, Weight
from npembed.models.comparators import QueryVector


@dataclass(frozen=True)
class BilinearLinear(Model):
    """RESCAL with linear terms.

    `r` holds "matrix" B (..., dim, dim), and "head_linear" a and "tail_linear" b (..., dim).

    Example:
        >>> import numpy as np
        >>> from npembed.models import BilinearLinear
        >>> h, t = np.eye(2)
        >>> r = {"matrix": np.array([[0.0, 1], [2, 3]]), "head_linear": 10 * h, "tail_linear": 100 * t}
        >>> print(BilinearLinear().score(h, r, t))
        111.0
    """

    name: ClassVar[str] = "bilinear-linear"
    penalties: ClassVar[tuple[str, ...]] = (*Model.penalties, "dura")

    def score(self, h: Array, r: Relation, t: Array) -> Array:
        (q, c), _ = self.tail_query(h, r)
        return dot(q, t) + c[..., 0]

    def tail_query(self, h: Array, r: Relation) -> Vjp:
        """Return (q, c) such that s = q·t + c: q = Bᵀh + b and c = a·h."""
        B = r["matrix"]
        a = r["head_linear"]
        b = r["tail_linear"]

        def pullback(d_query: QueryVector) -> tuple[Array, Relation]:
            dq, dc = d_query  # t and 1, if the cotangent of s is 1
            dh = sum_like(vecmat(dq, B.mT), h) + sum_like(dc * a, h)  # Bt + a
            return dh, {
                "matrix": outer_like(h, dq, B),  # htᵀ
                "head_linear": sum_like(dc * h, a),
                "tail_linear": sum_like(dq, b),
            }

        return (vecmat(h, B) + b, dot(a, h)[..., None]), pullback

    def mirror(self, r: Relation) -> Relation:
        return {"matrix": r["matrix"].mT, "head_linear": r["tail_linear"], "tail_linear": r["head_linear"]}

    def weights(self, dim: int) -> dict[str, Weight]:
        return {"matrix": Weight((dim, dim)), "head_linear": Weight((dim,)), "tail_linear": Weight((dim,))}
