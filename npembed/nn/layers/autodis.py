"""AutoDis (Guo, Chen, Tang, Zhang, Li and He 2021): soft binning with learned scores a.

    h = LeakyReLU(xw),    a = (Mᵀh + αh)/τ,    W = softmax(a),    output = Σⱼ Wⱼ Eⱼ

w, M and E are trained. α and τ are fixed.
"""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, sum_like
from npembed.core.updates import Params
from npembed.nn.layers.base import NumericLayer, softmax_weights_vjp, standardize_position, weighted_rows_vjp

_NEGATIVE_SLOPE = 0.01


def autodis(x: Array, scale: Array, mixing: Array, table: Array, skip: float = 0.1, temperature: float = 1.0) -> Array:
    """Return a weighted mean of the rows of `table`, with weights that are a learned function of `x`.

    Args:
        x: (...) inputs.
        scale: w, (bins,).
        mixing: M, (bins, bins).
        table: E, (bins, width).
        skip: α, the weight of the skip connection.
        temperature: τ.

    Returns:
        (..., width). For several columns, `x` has a last axis and every parameter a first axis of columns.

    Example:
        >>> from npembed.tabular import autodis
        >>> import numpy as np
        >>> autodis(np.array(1.0), np.log([3, 1]), np.eye(2), np.eye(2), skip=0.0).round(2).tolist()
        [0.75, 0.25]
    """
    return autodis_vjp(x, scale, mixing, table, skip, temperature)[0]


def autodis_vjp(
    x: Array, scale: Array, mixing: Array, table: Array, skip: float = 0.1, temperature: float = 1.0
) -> Vjp:
    """Return `autodis` and its pullback.

    Args:
        x: (...) inputs.
        scale: w, (bins,).
        mixing: M, (bins, bins).
        table: E, (bins, width).
        skip: α, the weight of the skip connection.
        temperature: τ.

    Returns:
        The value, and a pullback to (dx, d_scale, d_mixing, d_table). The slope of LeakyReLU at 0 is 0.01.

    Example:
        >>> from npembed.tabular import autodis_vjp
        >>> import numpy as np
        >>> value, pullback = autodis_vjp(np.array(1.0), np.log([3, 1]), np.eye(2), np.eye(2), skip=0.0)
        >>> pullback(np.ones(2))[3][:, 0].round(2).tolist()
        [0.75, 0.25]
    """
    xp = namespace(x, scale, mixing, table)
    preactivation = x[..., None] * scale
    hidden = xp.where(preactivation > 0, preactivation, _NEGATIVE_SLOPE * preactivation)
    mixed, pull_mixed = weighted_rows_vjp(hidden, mixing)
    scores = (mixed + skip * hidden) / temperature
    weights, pull_weights = softmax_weights_vjp(scores)
    value, pull_rows = weighted_rows_vjp(weights, table)

    def pullback(g: Array) -> tuple[Array, Array, Array, Array]:
        d_weights, d_table = pull_rows(g)
        d_scores = pull_weights(d_weights)
        d_mixed = d_scores / temperature
        d_hidden, d_mixing = pull_mixed(d_mixed)
        d_hidden = d_hidden + skip * d_mixed
        d_preactivation = xp.where(preactivation > 0, d_hidden, _NEGATIVE_SLOPE * d_hidden)
        dx = xp.sum(d_preactivation * scale, axis=-1)
        d_scale = sum_like(d_preactivation * x[..., None], scale)
        return dx, d_scale, d_mixing, d_table

    return value, pullback


@dataclass(frozen=True)
class AutoDis(NumericLayer):
    """AutoDis of the standardized position, with `buckets` learned bins.

    Args:
        buckets: The number of bins per column.

    Example:
        >>> from npembed.tabular import AutoDis
        >>> import numpy as np
        >>> layer, bins = AutoDis(), np.array([4.0, 2.0])
        >>> params = layer.init(bins, 8, np.random.default_rng(0))
        >>> layer(params, np.array([[2.5, 1.0]]), bins).shape  # (rows, columns, width)
        (1, 2, 8)
    """

    buckets: int = 16

    def init(self, bins: Array, width: int, generator: np.random.Generator) -> Params:
        shape = (len(bins), self.buckets)
        return {
            "scale": generator.normal(0, 1, shape),
            "mixing": generator.normal(0, 2 * self.buckets**-0.5, (*shape, self.buckets)),
            "table": generator.normal(0, 2 * width**-0.5, (*shape, width)),
        }

    def vjp(self, params: Params, position: Array, bins: Array) -> Vjp:
        z = standardize_position(position, bins)
        value, pullback = autodis_vjp(z, params["scale"], params["mixing"], params["table"])
        return value, lambda g: dict(zip(("scale", "mixing", "table"), pullback(g)[1:], strict=True))
