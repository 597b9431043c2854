"""Bag embedding (Joulin et al. 2017): the mean of the vectors of a value's n tags or words.

    Wᵢ = 1/n,    output = Σᵢ Wᵢ E[idᵢ]

Bags differ in size, so their ids are padded with −1, which has weight 0.
"""

from npembed.core.arrays import Array, Vjp, indicator, namespace
from npembed.core.backend import Rows
from npembed.nn.layers.categorical import lookup

PADDING = -1


def bag_mean(ids: Array, table: Array) -> Array:
    """Return the mean of the rows `ids` of `table`, along the last axis of `ids`.

    Args:
        ids: (..., parts) rows of the table, padded with −1.
        table: E, (rows, width).

    Returns:
        (..., width), which is zero where every id is padding.

    Raises:
        InputError: If an id is out of range.

    Example:
        >>> from npembed.tabular import bag_mean
        >>> import numpy as np
        >>> bag_mean(np.array([[0, 2], [1, -1]]), np.eye(3)).tolist()
        [[0.5, 0.0, 0.5], [0.0, 1.0, 0.0]]
    """
    return bag_mean_vjp(ids, table)[0]


def bag_mean_vjp(ids: Array, table: Array) -> Vjp:
    """Return `bag_mean` and its pullback.

    Args:
        ids: (..., parts) rows of the table, padded with −1.
        table: E, (rows, width).

    Returns:
        The value, and a pullback to the table's gradient as `Rows(ids, values)`. Padding adds zeros to row 0.

    Example:
        >>> from npembed.tabular import bag_mean_vjp
        >>> import numpy as np
        >>> value, pullback = bag_mean_vjp(np.array([1, 2, -1]), np.eye(3))
        >>> pullback(np.ones(3)).values[:, 0].tolist()
        [0.5, 0.5, 0.0]
    """
    xp = namespace(ids, table)
    present = indicator(ids != PADDING, table)
    weights = present / xp.maximum(xp.sum(present, axis=-1, keepdims=True), 1.0)
    row_ids = xp.where(ids == PADDING, 0, ids)
    value = xp.sum(weights[..., None] * lookup(row_ids, table), axis=-2)
    return value, lambda g: Rows(row_ids, weights[..., None] * g[..., None, :])
