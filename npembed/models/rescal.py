"""RESCAL (Nickel, Tresp and Kriegel 2011): a relation is a full matrix.

    s(h, r, t) = hᵀRt

The argument `r` is the matrix R.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, dot, outer_like, vecmat
from npembed.models.base import Weight
from npembed.models.trilinear import Trilinear


@dataclass(frozen=True)
class RESCAL(Trilinear):
    """A full matrix for each relation. `r` is R, (..., dim, dim).

    Example:
        >>> import numpy as np
        >>> from npembed.models import RESCAL
        >>> h, t = np.array([[1.0, 2], [3, 1]])
        >>> print(RESCAL().score(h, np.array([[0.0, 1], [2, 3]]), t))
        19.0
    """

    name: ClassVar[str] = "rescal"

    def score(self, h: Array, r: Array, t: Array) -> Array:
        return dot(vecmat(h, r), t)  # (Rᵀh)·t

    def by_head(self, r: Array, t: Array) -> Array:
        return vecmat(t, r.mT)  # ∂s/∂h = Rt

    def by_relation(self, h: Array, t: Array) -> Array:
        return h[..., :, None] * t[..., None, :]  # ∂s/∂R = htᵀ

    def by_tail(self, h: Array, r: Array) -> Array:
        return vecmat(h, r)  # ∂s/∂t = Rᵀh

    def by_relation_like(self, h: Array, t: Array, r: Array) -> Array:
        return outer_like(h, t, r)  # the sum of ∂s/∂R over a batch, as one matrix product

    def weights(self, dim: int) -> dict[str, Weight]:
        return {"relation": Weight((dim, dim))}

    def compose(self, first: Array, second: Array) -> Array:
        return first @ second

    def mirror(self, r: Array) -> Array:
        return r.mT
