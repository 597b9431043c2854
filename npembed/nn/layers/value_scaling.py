"""Value-scaled lookup: encode x by its rank, look up that row of the table E, and multiply it by x.

    output = x E[id],    id = the column's offset + the rank of x among the column's distinct values

An unseen value has no rank, and x = 0 gives the zero vector. `ValueScaled` therefore encodes the bin j of the
standardized position z, and adds a row of a second table B: output = z Eⱼ + Bⱼ.
"""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, dot, indicator, namespace
from npembed.core.backend import Rows
from npembed.core.errors import InputError
from npembed.core.updates import Params
from npembed.nn.layers.base import NumericLayer, clip_to_bins, fixed_weights_vjp, standardize_position
from npembed.nn.layers.categorical import lookup


def rank_codes(x: Array) -> tuple[Array, Array]:
    """Return each value's rank among its column's distinct values, on the host.

    Args:
        x: (rows, columns) numbers.

    Returns:
        (rows, columns) ranks, and each column's number of values: the arguments of `shared_rows`.

    Raises:
        InputError: If a number is not finite.

    Example:
        >>> from npembed.tabular import rank_codes
        >>> codes, counts = rank_codes([[0.3], [0.1], [0.3]])
        >>> codes.tolist(), counts.tolist()
        ([[1], [0], [1]], [2])
    """
    x = np.asarray(x)
    if x.ndim != 2 or not x.size or not np.isfinite(x).all():
        raise InputError(
            f"x must be nonempty, finite and of shape (rows, columns) for rank_codes, got shape {x.shape}."
        )
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in x.T], axis=1)
    return codes, codes.max(axis=0) + 1


def value_scaled(x: Array, ids: Array, table: Array) -> Array:
    """Return the rows `ids` of `table`, multiplied by `x`.

    Args:
        x: (..., columns) normalized values.
        ids: (..., columns), their rows.
        table: E, (rows, width).

    Returns:
        (..., columns, width).

    Example:
        >>> from npembed.tabular import value_scaled
        >>> import numpy as np
        >>> value_scaled(np.array([0.5]), np.array([1]), np.eye(2)).round(2).tolist()
        [[0.0, 0.5]]
    """
    return value_scaled_vjp(x, ids, table)[0]


def value_scaled_vjp(x: Array, ids: Array, table: Array) -> Vjp:
    """Return `value_scaled` and its pullback.

    Args:
        x: (..., columns) normalized values.
        ids: (..., columns), their rows.
        table: E, (rows, width).

    Returns:
        The value, and a pullback to (dx, the table's gradient as `Rows`).

    Example:
        >>> from npembed.tabular import value_scaled_vjp
        >>> import numpy as np
        >>> value, pullback = value_scaled_vjp(np.array([0.5]), np.array([1]), np.eye(2))
        >>> pullback(np.ones((1, 2)))[0].tolist()
        [1.0]
    """
    rows = lookup(ids, table)
    return x[..., None] * rows, lambda g: (dot(g, rows), Rows(ids, x[..., None] * g))


@dataclass(frozen=True)
class ValueScaled(NumericLayer):
    """z Eⱼ + Bⱼ for the bin j of the standardized position z. The parameters "slope" and "level" are E and B.

    Example:
        >>> from npembed.tabular import ValueScaled
        >>> import numpy as np
        >>> layer, bins = ValueScaled(), np.array([4.0, 2.0])
        >>> params = layer.init(bins, 8, np.random.default_rng(0))
        >>> layer(params, np.array([[2.5, 1.0]]), bins).shape  # (rows, columns, width)
        (1, 2, 8)
    """

    def init(self, bins: Array, width: int, generator: np.random.Generator) -> Params:
        slope = np.repeat(generator.normal(0, width**-0.5, (len(bins), 1, width)), int(bins.max()) + 1, axis=1)
        return {"slope": slope, "level": np.zeros_like(slope)}

    def vjp(self, params: Params, position: Array, bins: Array) -> Vjp:
        position = clip_to_bins(position, bins, params)
        xp = namespace(position)
        codes = xp.arange(params["slope"].shape[1], dtype=position.dtype)
        one_hot = indicator(xp.floor(position)[..., None] == codes, position)
        scaled, pull_slope = fixed_weights_vjp(
            one_hot * standardize_position(position, bins)[..., None], params["slope"]
        )
        intercept, pull_intercept = fixed_weights_vjp(one_hot, params["level"])
        return scaled + intercept, lambda g: {"slope": pull_slope(g), "level": pull_intercept(g)}
