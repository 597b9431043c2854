"""ComplEx (Trouillon et al. 2016): DistMult over complex numbers.

    s(h, r, t) = Re Σⱼ hⱼ rⱼ conj(tⱼ)

The conjugate on t makes the score asymmetric in h and t, through the imaginary part of r.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, dot
from npembed.models.complex_numbers import conjugate, multiply, multiply_by_modulus
from npembed.models.trilinear import Trilinear


@dataclass(frozen=True)
class ComplEx(Trilinear):
    """DistMult over complex numbers. h, r and t are (..., dim): dim/2 real parts, then dim/2 imaginary parts.

    Example:
        >>> import numpy as np
        >>> from npembed.models import ComplEx
        >>> one, i = np.eye(2)
        >>> print(ComplEx().score(i, i, one), ComplEx().score(one, i, i))
        -1.0 1.0
    """

    name: ClassVar[str] = "complex"

    def score(self, h: Array, r: Array, t: Array) -> Array:
        return dot(multiply(h, r), t)  # Re(x conj(t)) is the real dot product of x and t

    def by_head(self, r: Array, t: Array) -> Array:
        return multiply(conjugate(r), t)  # ∂s/∂h = conj(r)∘t

    def by_relation(self, h: Array, t: Array) -> Array:
        return multiply(conjugate(h), t)  # ∂s/∂r = conj(h)∘t

    def by_tail(self, h: Array, r: Array) -> Array:
        return multiply(h, r)  # ∂s/∂t = h∘r

    @property
    def dim_multiple(self) -> int:
        return 2

    def multiply_by_modulus(self, x: Array) -> Array:
        return multiply_by_modulus(x)

    def compose(self, first: Array, second: Array) -> Array:
        return multiply(first, second)

    def mirror(self, r: Array) -> Array:
        return conjugate(r)
