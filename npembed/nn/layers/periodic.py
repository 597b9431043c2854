"""Periodic embedding (Gorishniy, Rubachev and Babenko 2022): sinusoids with trained frequencies f.

    θ = 2πfx,    W = [cos θ, sin θ],    output = ReLU(Σⱼ Wⱼ Eⱼ + b)

The table E is the argument `weight`, and b is `bias`.
"""

import math
from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, sum_like
from npembed.core.updates import Params
from npembed.nn.layers.base import NumericLayer, standardize_position, weighted_rows_vjp


def periodic(x: Array, frequencies: Array, weight: Array, bias: Array) -> Array:
    """Return the ReLU of a linear function of sinusoids of `x`.

    Args:
        x: (...) inputs.
        frequencies: f, (frequency_count,).
        weight: E, (2 · frequency_count, width), for the cosines and then the sines.
        bias: b, (width,).

    Returns:
        (..., width). For several columns, `x` has a last axis and every parameter a first axis of columns.

    Example:
        >>> from npembed.tabular import periodic
        >>> import numpy as np
        >>> periodic(np.array(1.0), np.array([0.25]), np.eye(2), np.ones(2)).round(2).tolist()
        [1.0, 2.0]
    """
    return periodic_vjp(x, frequencies, weight, bias)[0]


def periodic_vjp(x: Array, frequencies: Array, weight: Array, bias: Array) -> Vjp:
    """Return `periodic` and its pullback.

    Args:
        x: (...) inputs.
        frequencies: f, (frequency_count,).
        weight: E, (2 · frequency_count, width), for the cosines and then the sines.
        bias: b, (width,).

    Returns:
        The value, and a pullback to (dx, d_frequencies, d_weight, d_bias). The slope of ReLU at 0 is 0.

    Example:
        >>> from npembed.tabular import periodic_vjp
        >>> import numpy as np
        >>> value, pullback = periodic_vjp(np.array(1.0), np.array([0.25]), np.eye(2), np.ones(2))
        >>> pullback(np.ones(2))[3].tolist()
        [1.0, 1.0]
    """
    xp = namespace(x, frequencies, weight, bias)
    frequency_count = frequencies.shape[-1]
    angle = 2 * math.pi * frequencies * x[..., None]
    cos = xp.cos(angle)
    sin = xp.sin(angle)
    projection, pull_rows = weighted_rows_vjp(xp.concat([cos, sin], axis=-1), weight)
    value = xp.maximum(projection + bias, 0.0)

    def pullback(g: Array) -> tuple[Array, Array, Array, Array]:
        d_projection = xp.where(value > 0, g, 0.0)
        d_sinusoids, d_weight = pull_rows(d_projection)
        d_angle = d_sinusoids[..., frequency_count:] * cos - d_sinusoids[..., :frequency_count] * sin
        d_cycles = 2 * math.pi * d_angle  # with respect to fx
        dx = xp.sum(d_cycles * frequencies, axis=-1)
        d_frequencies = sum_like(d_cycles * x[..., None], frequencies)
        return dx, d_frequencies, d_weight, sum_like(d_projection, bias)

    return value, pullback


@dataclass(frozen=True)
class Periodic(NumericLayer):
    """The periodic embedding of the standardized position. Initial frequencies are drawn from N(0, spread²).

    Args:
        waves: The number of frequencies per column.
        spread: The standard deviation of their initial values.

    Example:
        >>> from npembed.tabular import Periodic
        >>> import numpy as np
        >>> layer, bins = Periodic(), np.array([4.0, 2.0])
        >>> params = layer.init(bins, 8, np.random.default_rng(0))
        >>> layer(params, np.array([[2.5, 1.0]]), bins).shape  # (rows, columns, width)
        (1, 2, 8)
    """

    waves: int = 16
    spread: float = 0.5

    def init(self, bins: Array, width: int, generator: np.random.Generator) -> Params:
        return {
            "frequencies": generator.normal(0, self.spread, (len(bins), self.waves)),
            "weight": generator.normal(0, (self.waves * width) ** -0.5, (len(bins), 2 * self.waves, width)),
            "bias": np.full((len(bins), width), 0.1),
        }

    def vjp(self, params: Params, position: Array, bins: Array) -> Vjp:
        names = ("frequencies", "weight", "bias")
        value, pullback = periodic_vjp(standardize_position(position, bins), *(params[name] for name in names))
        return value, lambda g: dict(zip(names, pullback(g)[1:], strict=True))
