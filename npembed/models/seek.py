"""SEEK (Xu et al. 2020): products between the k segments of h, r and t, numbered from 0.

    s(h, r, t) = Σ over x and y of σ ⟨r[x], h[y], t[w]⟩,    ⟨a, b, c⟩ = Σᵢ aᵢbᵢcᵢ

For even x, w = y and σ = 1. For odd x, w = (x + y) mod k, and σ = −1 if x + y ≥ k.
k = 1 is DistMult and k = 2 is ComplEx.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, namespace
from npembed.core.options import option
from npembed.models.trilinear import Trilinear


@dataclass(frozen=True)
class SEEK(Trilinear):
    """Segmented embeddings. `r` is (..., dim).

    Args:
        segments: k, which must divide `dim`.

    Example:
        >>> import numpy as np
        >>> from npembed.models import SEEK
        >>> h, r, t = np.array([[1.0, 2, 3, 4], [0, 1, 0, 0], [1, 0, 2, 1]])
        >>> print(SEEK(segments=4).score(h, r, t))
        3.0
    """

    name: ClassVar[str] = "seek"
    segments: int = option(4, "the number of segments in each vector", minimum=1, maximum=32)

    def _iter_terms(self) -> Iterator[tuple[dict[str, int], int]]:
        """Yield the score's k² terms: the indices of the segments of h, r and t, and the sign σ."""
        k = self.segments
        for x in range(k):
            for y in range(k):
                if x % 2 == 0:
                    yield {"h": y, "r": x, "t": y}, 1
                else:
                    yield {"h": y, "r": x, "t": (x + y) % k}, -1 if x + y >= k else 1

    def _get_segment(self, vector: Array, index: int) -> Array:
        width = vector.shape[-1] // self.segments
        return vector[..., index * width : (index + 1) * width]

    def _compute_derivative(self, input_name: str, **other_inputs: Array) -> Array:
        """Differentiate by `input_name`. Each term adds the signed product of its other two segments."""
        totals: list[Array] = [0.0] * self.segments
        for indices, sign in self._iter_terms():
            left, right = (self._get_segment(vector, indices[name]) for name, vector in other_inputs.items())
            index = indices[input_name]
            totals[index] = totals[index] + left * right if sign > 0 else totals[index] - left * right
        return namespace(*totals).concat(totals, axis=-1)

    def by_head(self, r: Array, t: Array) -> Array:
        return self._compute_derivative("h", r=r, t=t)

    def by_relation(self, h: Array, t: Array) -> Array:
        return self._compute_derivative("r", h=h, t=t)

    def by_tail(self, h: Array, r: Array) -> Array:
        return self._compute_derivative("t", h=h, r=r)  # s = t · ∂s/∂t

    @property
    def dim_multiple(self) -> int:
        return self.segments
