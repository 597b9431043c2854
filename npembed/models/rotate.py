"""RotatE (Sun, Deng, Nie and Tang 2019): a relation rotates each complex coordinate of the head.

    s(h, r, t) = −‖h∘u − t‖,    uⱼ = rⱼ/|rⱼ|

A rotation by π is its own inverse, so unlike a translation a rotation can be symmetric.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, sum_like
from npembed.core.options import option
from npembed.models.base import Model, Weight
from npembed.models.comparators import Distance, QueryVector
from npembed.models.complex_numbers import (
    conjugate,
    moduli,
    multiply,
    multiply_by_modulus,
    multiply_by_real,
    split_parts,
)
from npembed.models.geometry import NORMS


def rotation_vjp(r: Array) -> Vjp:
    """Return u = r/|r| for each complex number. u does not depend on |r|, so the pullback removes du's part along u."""
    _, inverse_modulus = moduli(r)
    u = multiply_by_real(r, inverse_modulus)

    def pullback(du: Array) -> Array:
        real, imaginary = split_parts(u * du)
        return multiply_by_real(du - multiply_by_real(u, real + imaginary), inverse_modulus)

    return u, pullback


@dataclass(frozen=True)
class RotatE(Model):
    """Relations as rotations. h, r and t are (..., dim) floats: dim/2 real parts, then dim/2 imaginary parts.

    Args:
        norm: "l1" sums the moduli, as the paper does. "l2" and "squared" use matrix products, and are much faster.

    Example:
        >>> import numpy as np
        >>> from npembed.models import RotatE
        >>> h, r, t = np.array([[3.0, 0], [0, 2], [4, 0]])  # a rotation by π/2 maps 3 to 3i
        >>> print(RotatE().score(h, r, t))
        -5.0
    """

    name: ClassVar[str] = "rotate"
    norm: str = option("l1", "the distance", NORMS)

    def score(self, h: Array, r: Array, t: Array) -> Array:
        query_vector, _ = self.tail_query(h, r)
        return self.comparator.paired_vjp(query_vector, t)[0]  # −‖q − t‖

    def tail_query(self, h: Array, r: Array) -> Vjp:
        """Return (q,) such that s = −‖q − t‖: q = h∘u."""
        u, pull_u = rotation_vjp(r)

        def pullback(d_query: QueryVector) -> tuple[Array, Array]:
            (dq,) = d_query
            dh = multiply(conjugate(u), dq)  # the inverse rotation
            du = multiply(conjugate(h), dq)
            return sum_like(dh, h), pull_u(sum_like(du, u))

        return (multiply(h, u),), pullback

    @property
    def comparator(self) -> Distance:
        return Distance(self._distance_norm)

    @property
    def _distance_norm(self) -> str:
        return "moduli" if self.norm == "l1" else self.norm

    @property
    def dim_multiple(self) -> int:
        return 2

    def weights(self, dim: int) -> dict[str, Weight]:
        return {"relation": Weight((dim,), scale=1.0, penalised=False)}

    def canonical(self, name: str, rows: Array) -> Array:
        return rotation_vjp(rows)[0] if name == "relation" else rows

    def multiply_by_modulus(self, x: Array) -> Array:
        return multiply_by_modulus(x)

    def compose(self, first: Array, second: Array) -> Array:
        return multiply(first, second)

    def mirror(self, r: Array) -> Array:
        return conjugate(r)  # rotating both points preserves their distance
