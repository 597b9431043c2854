"""HolE (Nickel, Rosasco and Poggio 2016): the relation weights the circular correlation of h and t.

    s(h, r, t) = r·(h ⋆ t),    (h ⋆ t)[k] = Σᵢ h[i] t[(i + k) mod dim]

The Fourier transform turns the correlation ⋆ and the convolution ∗ into products, so HolE is ComplEx in another basis.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from npembed.core.arrays import Array, Vjp, dot, namespace, sum_like
from npembed.models.comparators import QueryVector
from npembed.models.trilinear import Trilinear


class _Spectrum(NamedTuple):
    """The Fourier transform of real vectors of length `dim`."""

    coefficients: Array
    dim: int


def _transform(x: Array) -> _Spectrum:
    return _Spectrum(namespace(x).fft.rfft(x), x.shape[-1])


def _invert(coefficients: Array, dim: int) -> Array:
    return namespace(coefficients).fft.irfft(coefficients, n=dim)


# The three derivatives take spectra, so that a caller that needs several transforms each vector only once.


def _by_head(r: _Spectrum, t: _Spectrum) -> Array:
    return _correlate(r, t)  # ∂s/∂h = r ⋆ t


def _by_relation(h: _Spectrum, t: _Spectrum) -> Array:
    return _correlate(h, t)  # ∂s/∂r = h ⋆ t


def _by_tail(h: _Spectrum, r: _Spectrum) -> Array:
    return _invert(h.coefficients * r.coefficients, h.dim)  # ∂s/∂t = h ∗ r


def _correlate(x: _Spectrum, y: _Spectrum) -> Array:
    return _invert(namespace(x.coefficients).conj(x.coefficients) * y.coefficients, x.dim)


@dataclass(frozen=True)
class HolE(Trilinear):
    """Holographic embeddings. `r` is (..., dim).

    Example:
        >>> import numpy as np
        >>> from npembed.models import HolE
        >>> h, r, t = np.array([[1.0, 2, 3], [0, 1, -1], [1, 0, 2]])
        >>> print(HolE().score(h, r, t).round(9))
        3.0
    """

    name: ClassVar[str] = "hole"

    def score(self, h: Array, r: Array, t: Array) -> Array:
        return dot(r, _correlate(_transform(h), _transform(t)))

    def by_head(self, r: Array, t: Array) -> Array:
        return _by_head(_transform(r), _transform(t))

    def by_relation(self, h: Array, t: Array) -> Array:
        return _by_relation(_transform(h), _transform(t))

    def by_tail(self, h: Array, r: Array) -> Array:
        return _by_tail(_transform(h), _transform(r))

    def tail_query(self, h: Array, r: Array) -> Vjp:
        """Compute `Trilinear.tail_query` with six Fourier transforms instead of nine."""
        h_spectrum = _transform(h)
        r_spectrum = _transform(r)

        def pullback(d_query: QueryVector) -> tuple[Array, Array]:
            dq_spectrum = _transform(d_query[0])
            return sum_like(_by_head(r_spectrum, dq_spectrum), h), sum_like(_by_relation(h_spectrum, dq_spectrum), r)

        return (_by_tail(h_spectrum, r_spectrum),), pullback

    def multiply_by_modulus(self, x: Array) -> Array:
        """Return x|x| in the Fourier basis, where HolE is ComplEx, so that N3 is the same penalty for both."""
        xp = namespace(x)
        coefficients, dim = _transform(x)
        return _invert(coefficients * xp.astype(xp.abs(coefficients), coefficients.dtype), dim)

    def compose(self, first: Array, second: Array) -> Array:
        return _by_tail(_transform(first), _transform(second))  # their convolution

    def mirror(self, r: Array) -> Array:
        xp = namespace(r)
        return xp.roll(xp.flip(r, axis=-1), 1, axis=-1)
