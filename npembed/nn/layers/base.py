"""The formula and the interface that the numeric layers share.

    output = Σⱼ Wⱼ Eⱼ,    ∂L/∂Eⱼ = Wⱼ g,    ∂L/∂Wⱼ = Eⱼ·g

In every layer, x is the input, W the weights that depend on x, E the trained table, and g the cotangent ∂L/∂output. A
variable `d_name`, or `dx`, is the gradient of the loss L with respect to that variable.
"""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, dot, namespace, softmax
from npembed.core.updates import Params


def weighted_rows_vjp(weights: Array, table: Array) -> Vjp:
    """Return Σⱼ Wⱼ Eⱼ, and a pullback to (d_weights, d_table).

    One column: (..., bins), (bins, width) -> (..., width).
    A table per column: (..., columns, bins), (columns, bins, width) -> (..., columns, width).
    """
    value, pull_table = fixed_weights_vjp(weights, table)
    return value, lambda g: (fixed_weights_vjp(g, table.mT)[0], pull_table(g))


def fixed_weights_vjp(weights: Array, table: Array) -> Vjp:
    """Return Σⱼ Wⱼ Eⱼ for weights that are not trained, and a pullback to d_table."""
    xp = namespace(weights, table)
    tables = table if table.ndim == 3 else table[None, ...]

    def group_by_column(x: Array) -> Array:
        return xp.permute_dims(xp.reshape(x, (-1, tables.shape[0], x.shape[-1])), (1, 0, 2))

    by_row = xp.permute_dims(group_by_column(weights) @ tables, (1, 0, 2))
    value = xp.reshape(by_row, (*weights.shape[:-1], table.shape[-1]))
    return value, lambda g: xp.reshape(group_by_column(weights).mT @ group_by_column(g), table.shape)


def softmax_weights_vjp(scores: Array) -> Vjp:
    """Return W = softmax(a) along the last axis of the scores a, and a pullback to d_scores."""
    weights = softmax(scores)
    return weights, lambda g: weights * (g - dot(weights, g)[..., None])


def standardize_position(position: Array, bins: Array) -> Array:
    """Return z: `position` rescaled to mean 0 and variance 1, given equally full bins."""
    return (position / bins - 0.5) * 12**0.5


def clip_to_bins(position: Array, bins: Array, params: Params) -> Array:
    """Clip `position` to [0, bins], in the array library of `params`."""
    xp = namespace(position, bins, *params.values())
    return xp.minimum(xp.maximum(position, 0.0), bins)


def init_linear_table(bins: Array, row_count: int, width: int, generator: np.random.Generator) -> Array:
    """Return a (columns, rows, width) table that is linear in the row index, in a random direction per column."""
    z = standardize_position(np.minimum(np.arange(row_count), bins[:, None]), bins[:, None])
    return z[..., None] * generator.normal(0, width**-0.5, (len(bins), 1, width))


@dataclass(frozen=True)
class NumericLayer:
    """A trainable embedding of numeric columns. Its input is in bin units, so units and outliers have no effect.

    `position` is (..., columns), from `bin_units`. `bins` is the (columns,) bin count of each column, as floats.
    `apply` and `vjp` are pure functions of NumPy or JAX arrays.
    """

    def init(self, bins: Array, width: int, generator: np.random.Generator) -> Params:
        """Return the initial parameters as float64 NumPy arrays."""
        raise NotImplementedError

    def vjp(self, params: Params, position: Array, bins: Array) -> Vjp:
        """Return the (..., columns, width) vectors, and a pullback to `params`."""
        raise NotImplementedError

    def apply(self, params: Params, position: Array, bins: Array) -> Array:
        """Return the (..., columns, width) vectors."""
        return self.vjp(params, position, bins)[0]

    __call__ = apply
