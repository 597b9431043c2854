"""Categorical lookup (Guo and Berkhahn 2016): a level's vector is its row of the table E.

    output = E[id],    ∂L/∂E[id] = g

Columns share one table. Each has its own range of rows, which starts at the column's offset.
"""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, take_rows
from npembed.core.backend import Rows
from npembed.core.errors import InputError
from npembed.core.updates import Params


def column_offsets(counts: Array) -> Array:
    """Return the index of each column's first row in a shared table.

    Args:
        counts: (columns,), the level count of each column.

    Returns:
        (columns,) integers.

    Example:
        >>> from npembed.tabular import column_offsets
        >>> column_offsets([3, 2]).tolist()
        [0, 3]
    """
    return np.cumsum(counts, dtype=np.int64) - np.asarray(counts, np.int64)


def shared_rows(codes: Array, counts: Array) -> Array:
    """Convert per-column `codes` to row ids of a shared table, on the host.

    Args:
        codes: (..., columns) integers.
        counts: (columns,), the level count of each column.

    Returns:
        (..., columns) rows.

    Raises:
        InputError: If a code is negative, or not below its column's count.

    Example:
        >>> from npembed.tabular import shared_rows
        >>> shared_rows([[2, 1]], [3, 2]).tolist()
        [[2, 4]]
    """
    codes = np.asarray(codes)
    if codes.dtype.kind not in "iu" or codes.shape[-1:] != (len(counts),):
        raise InputError(f"codes must be integers in {len(counts)} columns, got {codes.dtype} of shape {codes.shape}.")
    if (is_out_of_range := (codes < 0) | (codes >= np.asarray(counts))).any():
        index = tuple(np.argwhere(is_out_of_range)[0])
        raise InputError(f"Column {index[-1]} has codes 0 to {counts[index[-1]] - 1}, but got {codes[index]}.")
    return codes.astype(np.int64) + column_offsets(counts)


def lookup(ids: Array, table: Array) -> Array:
    """Return the rows `ids` of `table`.

    Args:
        ids: (...) integers.
        table: E, (rows, width).

    Returns:
        (..., width).

    Raises:
        InputError: If an id is out of range. Under `jax.jit` its vector is NaN.

    Example:
        >>> from npembed.tabular import lookup
        >>> import numpy as np
        >>> lookup(np.array([1, 1]), np.eye(2)).round(2).tolist()
        [[0.0, 1.0], [0.0, 1.0]]
    """
    xp = namespace(ids, table)
    row_count = table.shape[0]
    if not xp.isdtype(ids.dtype, "integral"):
        raise InputError(f"ids must be integers, got {ids.dtype}.")
    is_out_of_range = (ids < 0) | (ids >= row_count)
    try:
        has_invalid_id = bool(namespace(ids).any(is_out_of_range))
    except TypeError:  # traced ids have no values yet
        return take_rows(table, xp.where(is_out_of_range, row_count, ids))
    if has_invalid_id:
        raise InputError(f"ids must index the table's rows 0 to {row_count - 1}, got {xp.min(ids)} to {xp.max(ids)}.")
    return take_rows(table, ids)


def lookup_vjp(ids: Array, table: Array) -> Vjp:
    """Return `lookup` and its pullback.

    Args:
        ids: (...) integers.
        table: E, (rows, width).

    Returns:
        The value, and a pullback to the table's gradient as `Rows(ids, values)`, which `densify_rows` sums.

    Raises:
        InputError: If an id is out of range. Under `jax.jit` its vector is NaN.

    Example:
        >>> from npembed.tabular import lookup_vjp
        >>> import numpy as np
        >>> value, pullback = lookup_vjp(np.array([1, 1]), np.eye(2))
        >>> pullback(np.ones((2, 2))).ids.tolist()
        [1, 1]
    """
    return lookup(ids, table), lambda g: Rows(ids, g)


def densify_rows(gradient: Rows | list[Rows], table: Array) -> Array:
    """Convert the sparse gradient of a lookup to an array, as optax requires. No argument is modified.

    Args:
        gradient: One `Rows(ids, values)` from a pullback, or a list of them.
        table: The (rows, width) NumPy or JAX array that was looked up.

    Returns:
        (rows, width), in which the values of repeated ids are summed.

    Example:
        >>> from npembed.tabular import densify_rows, lookup_vjp
        >>> import numpy as np
        >>> value, pullback = lookup_vjp(np.array([1, 1]), np.eye(2))
        >>> densify_rows(pullback(np.ones((2, 2))), np.eye(2)).tolist()
        [[0.0, 0.0], [2.0, 2.0]]
    """
    parts = gradient if isinstance(gradient, list) else [gradient]
    xp = namespace(table, *(array for part in parts for array in part))
    total = xp.zeros_like(table)
    for ids, values in parts:
        if xp is np:
            np.add.at(total, ids, values)
        else:  # the array API has no scatter
            total = total.at[ids].add(values)
    return total


@dataclass(frozen=True)
class Categorical:
    """A trainable level table, with the methods of a numeric layer and a dense gradient.

    Args:
        scale: The standard deviation of the initial vectors.

    Example:
        >>> from npembed.tabular import Categorical, shared_rows
        >>> import numpy as np
        >>> layer, counts = Categorical(), [3, 2]
        >>> params = layer.init(counts, 8, np.random.default_rng(0))
        >>> layer.apply(params, shared_rows([[2, 1]], counts)).shape  # (rows, columns, width)
        (1, 2, 8)
    """

    scale: float = 0.01

    def init(self, counts: Array, width: int, generator: np.random.Generator) -> Params:
        """Return the float64 parameters for columns with `counts` levels."""
        return {"table": generator.normal(0, self.scale, (int(np.sum(counts)), width))}

    def apply(self, params: Params, ids: Array) -> Array:
        """Return the (..., columns, width) vectors of (..., columns) `ids` from `shared_rows`."""
        return lookup(ids, params["table"])

    __call__ = apply

    def vjp(self, params: Params, ids: Array) -> Vjp:
        """Return the vectors, and a pullback to `params`."""
        value, pullback = lookup_vjp(ids, params["table"])
        return value, lambda g: {"table": densify_rows(pullback(g), params["table"])}
