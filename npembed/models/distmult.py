"""DistMult (Yang, Yih, He, Gao and Deng 2015): a relation weights each coordinate.

    s(h, r, t) = Σᵢ hᵢ rᵢ tᵢ

Swapping h and t does not change s, so every relation is symmetric.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, dot
from npembed.models.trilinear import Trilinear


@dataclass(frozen=True)
class DistMult(Trilinear):
    """A diagonal matrix for each relation. `r` is (..., dim).

    Example:
        >>> import numpy as np
        >>> from npembed.models import DistMult
        >>> h, r, t = np.array([[1.0, 2], [2, -1], [3, 1]])
        >>> print(DistMult().score(h, r, t))
        4.0
    """

    name: ClassVar[str] = "distmult"

    def score(self, h: Array, r: Array, t: Array) -> Array:
        return dot(h * r, t)

    def by_head(self, r: Array, t: Array) -> Array:
        return r * t  # ∂s/∂h = r∘t

    def by_relation(self, h: Array, t: Array) -> Array:
        return h * t  # ∂s/∂r = h∘t

    def by_tail(self, h: Array, r: Array) -> Array:
        return h * r  # ∂s/∂t = h∘r

    def compose(self, first: Array, second: Array) -> Array:
        return first * second

    def mirror(self, r: Array) -> Array:
        return r
