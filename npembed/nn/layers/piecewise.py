"""Piecewise-linear embedding (Gorishniy, Rubachev and Babenko 2022): Wⱼ is the fraction of bin j below x.

    Wⱼ = (x − tⱼ₋₁)/(tⱼ − tⱼ₋₁), clipped to [0, 1],    output = Σⱼ Wⱼ Eⱼ

The first weight has no lower bound, and the last no upper bound. The edges t = (0, 1, 3, 7) encode 2 as (1, 0.5, 0),
−1 as (−1, 0, 0) and 9 as (1, 1, 1.5).
"""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, sum_like
from npembed.core.updates import Params
from npembed.nn.layers.base import NumericLayer, clip_to_bins, fixed_weights_vjp, init_linear_table, weighted_rows_vjp


def piecewise_linear(x: Array, edges: Array, table: Array) -> Array:
    """Return the sum of the rows of `table`, each weighted by the fraction of its bin that is below `x`.

    Args:
        x: (...) inputs.
        edges: t, (bins + 1,), increasing.
        table: E, (bins, width).

    Returns:
        (..., width). For several columns, `x` has a last axis and every parameter a first axis of columns.

    Example:
        >>> from npembed.tabular import piecewise_linear
        >>> import numpy as np
        >>> piecewise_linear(np.array(2.0), np.array([0.0, 1, 3, 7]), np.eye(3)).round(2).tolist()
        [1.0, 0.5, 0.0]
    """
    return piecewise_linear_vjp(x, edges, table)[0]


def piecewise_linear_vjp(x: Array, edges: Array, table: Array) -> Vjp:
    """Return `piecewise_linear` and its pullback.

    Args:
        x: (...) inputs.
        edges: t, (bins + 1,), increasing.
        table: E, (bins, width).

    Returns:
        The value, and a pullback to (dx, d_edges, d_table). On an edge, x is in the bin to its right.

    Example:
        >>> from npembed.tabular import piecewise_linear_vjp
        >>> import numpy as np
        >>> value, pullback = piecewise_linear_vjp(np.array(2.0), np.array([0.0, 1, 3, 7]), np.eye(3))
        >>> float(pullback(np.ones(3))[0])
        0.5
    """
    xp = namespace(x, edges, table)
    bin_width = edges[..., 1:] - edges[..., :-1]
    fraction = (x[..., None] - edges[..., :-1]) / bin_width
    bin_index = xp.arange(bin_width.shape[-1])
    is_empty = (fraction < 0) & (bin_index > 0)
    is_full = (fraction >= 1) & (bin_index < bin_width.shape[-1] - 1)
    weights = xp.where(is_empty, 0.0, xp.where(is_full, 1.0, fraction))
    value, pull_rows = weighted_rows_vjp(weights, table)

    def pullback(g: Array) -> tuple[Array, Array, Array]:
        d_weights, d_table = pull_rows(g)
        d_offset = xp.where(is_empty | is_full, 0.0, d_weights) / bin_width  # with respect to x − tⱼ₋₁
        d_left = sum_like(d_offset * (fraction - 1), bin_width)
        d_right = sum_like(-d_offset * fraction, bin_width)
        zero = xp.zeros_like(bin_width[..., :1])
        d_edges = xp.concat([d_left, zero], axis=-1) + xp.concat([zero, d_right], axis=-1)
        return xp.sum(d_offset, axis=-1), d_edges, d_table

    return value, pullback


@dataclass(frozen=True)
class PiecewiseLinear(NumericLayer):
    """The piecewise-linear embedding in bin units, where the edges are 0, 1, 2, ..., plus a bias b.

    Example:
        >>> from npembed.tabular import PiecewiseLinear
        >>> import numpy as np
        >>> layer, bins = PiecewiseLinear(), np.array([4.0, 2.0])
        >>> params = layer.init(bins, 8, np.random.default_rng(0))
        >>> layer(params, np.array([[2.5, 1.0]]), bins).shape  # (rows, columns, width)
        (1, 2, 8)
    """

    def init(self, bins: Array, width: int, generator: np.random.Generator) -> Params:
        edge_vectors = init_linear_table(bins, int(bins.max()) + 1, width, generator)
        return {"table": np.diff(edge_vectors, axis=1), "bias": edge_vectors[:, 0]}

    def vjp(self, params: Params, position: Array, bins: Array) -> Vjp:
        position = clip_to_bins(position, bins, params)
        xp = namespace(position)
        lower_edges = xp.arange(params["table"].shape[1], dtype=position.dtype)
        weights = xp.clip(position[..., None] - lower_edges, 0.0, 1.0)
        value, pull_table = fixed_weights_vjp(weights, params["table"])
        return value + params["bias"], lambda g: {"table": pull_table(g), "bias": sum_like(g, params["bias"])}
