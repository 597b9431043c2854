"""ANALOGY (Liu, Wu and Yang 2017): DistMult on the first m coordinates, plus ComplEx on the rest.

    s(h, r, t) = Σₖ hₖ rₖ tₖ + Re Σⱼ hⱼ rⱼ conj(tⱼ),    over the m real coordinates k and the complex coordinates j

Normal matrices that commute share a basis in which they all take this form.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, namespace
from npembed.core.options import option
from npembed.models.complex import ComplEx
from npembed.models.distmult import DistMult
from npembed.models.trilinear import Trilinear


@dataclass(frozen=True)
class ANALOGY(Trilinear):
    """The sum of DistMult and ComplEx on disjoint coordinates. `r` is (..., dim).

    Args:
        real_share: The approximate fraction of coordinates that are real: 1 is DistMult and 0 is ComplEx.

    Example:
        >>> import numpy as np
        >>> from npembed.models import ANALOGY
        >>> h, r, t = np.array([[1.0, 2, 0, 1], [2, -1, 0, 1], [3, 1, 1, 0]])
        >>> print(ANALOGY(real_share=0.5).score(h, r, t))
        3.0
    """

    name: ClassVar[str] = "analogy"
    real_share: float = option(0.5, "the fraction of coordinates that are real", maximum=1)

    def count_real_coordinates(self, dim: int) -> int:
        """Return m, rounded up so that the number of remaining coordinates is even."""
        return dim - 2 * int(dim * (1 - self.real_share) / 2)

    def _apply_blockwise(self, method: str, *vectors: Array) -> Array:
        """Concatenate DistMult's `method` on the real coordinates and ComplEx's on the rest."""
        dim = vectors[0].shape[-1]
        m = self.count_real_coordinates(dim)
        blocks = []
        if m > 0:
            blocks.append(getattr(DistMult(), method)(*(x[..., :m] for x in vectors)))
        if m < dim:
            blocks.append(getattr(ComplEx(), method)(*(x[..., m:] for x in vectors)))
        return namespace(*blocks).concat(blocks, axis=-1)

    # The score is a sum over the two blocks, so each derivative concatenates those of the blocks.

    def by_head(self, r: Array, t: Array) -> Array:
        return self._apply_blockwise("by_head", r, t)

    def by_relation(self, h: Array, t: Array) -> Array:
        return self._apply_blockwise("by_relation", h, t)

    def by_tail(self, h: Array, r: Array) -> Array:
        return self._apply_blockwise("by_tail", h, r)  # s = t · ∂s/∂t

    def multiply_by_modulus(self, x: Array) -> Array:
        return self._apply_blockwise("multiply_by_modulus", x)

    def compose(self, first: Array, second: Array) -> Array:
        return self._apply_blockwise("compose", first, second)

    def mirror(self, r: Array) -> Array:
        return self._apply_blockwise("mirror", r)
