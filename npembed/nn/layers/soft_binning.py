"""Soft binning: a weighted mean of the vectors of the centers c, scored by their inverse distance a from x.

    aⱼ = 1/(|x − cⱼ| + 10⁻⁷),    W = softmax(a),    output = Σⱼ Wⱼ Eⱼ

The formula depends on units: centers 1000 apart give uniform weights, centers within [0, 1] give hard bins, and an
outlier's vector tends to the table's mean. `SoftBinning` therefore applies it in bin units.
"""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, sum_like
from npembed.core.losses import MASKED
from npembed.core.updates import Params
from npembed.nn.layers.base import (
    NumericLayer,
    clip_to_bins,
    fixed_weights_vjp,
    init_linear_table,
    softmax_weights_vjp,
    weighted_rows_vjp,
)


def _compute_scores(offset: Array) -> Array:
    return 1 / (abs(offset) + 1e-7)


def soft_bin(x: Array, centres: Array, table: Array) -> Array:
    """Return a weighted mean of the rows of `table`, in which the `centres` near `x` have the largest weights.

    Args:
        x: (...) inputs.
        centres: c, (bins,).
        table: E, (bins, width).

    Returns:
        (..., width). For several columns, `x` has a last axis and every parameter a first axis of columns.

    Example:
        >>> from npembed.tabular import soft_bin
        >>> import numpy as np
        >>> soft_bin(np.array(0.25), np.arange(3.0), np.eye(3)).round(2).tolist()
        [0.91, 0.06, 0.03]
    """
    return soft_bin_vjp(x, centres, table)[0]


def soft_bin_vjp(x: Array, centres: Array, table: Array) -> Vjp:
    """Return `soft_bin` and its pullback.

    Args:
        x: (...) inputs.
        centres: c, (bins,).
        table: E, (bins, width).

    Returns:
        The value, and a pullback to (dx, d_centres, d_table). At a center, dx is 0.

    Example:
        >>> from npembed.tabular import soft_bin_vjp
        >>> import numpy as np
        >>> value, pullback = soft_bin_vjp(np.array(0.25), np.arange(3.0), np.eye(3))
        >>> pullback(np.ones(3))[2][:, 0].round(2).tolist()
        [0.91, 0.06, 0.03]
    """
    xp = namespace(x, centres, table)
    offset = x[..., None] - centres
    scores = _compute_scores(offset)
    weights, pull_weights = softmax_weights_vjp(scores)
    value, pull_rows = weighted_rows_vjp(weights, table)

    def pullback(g: Array) -> tuple[Array, Array, Array]:
        d_weights, d_table = pull_rows(g)
        d_scores = pull_weights(d_weights)
        d_offset = -d_scores * scores * scores * xp.sign(offset)
        return xp.sum(d_offset, axis=-1), -sum_like(d_offset, centres), d_table

    return value, pullback


@dataclass(frozen=True)
class SoftBinning(NumericLayer):
    """Soft binning with a center at every bin edge, one unit apart.

    Example:
        >>> from npembed.tabular import SoftBinning
        >>> import numpy as np
        >>> layer, bins = SoftBinning(), np.array([4.0, 2.0])
        >>> params = layer.init(bins, 8, np.random.default_rng(0))
        >>> layer(params, np.array([[2.5, 1.0]]), bins).shape  # (rows, columns, width)
        (1, 2, 8)
    """

    def init(self, bins: Array, width: int, generator: np.random.Generator) -> Params:
        return {"table": init_linear_table(bins, int(bins.max()) + 1, width, generator)}

    def vjp(self, params: Params, position: Array, bins: Array) -> Vjp:
        position = clip_to_bins(position, bins, params)
        xp = namespace(position)
        centers = xp.arange(params["table"].shape[1], dtype=position.dtype)
        offset = position[..., None] - centers
        weights, _ = softmax_weights_vjp(xp.where(centers <= bins[:, None], _compute_scores(offset), MASKED))
        value, pull_table = fixed_weights_vjp(weights, params["table"])
        return value, lambda g: {"table": pull_table(g)}
