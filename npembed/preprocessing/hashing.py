"""Hash keys of numbers and of feature pairs, which identify a value without storing it."""

import numpy as np

from npembed.core.arrays import Array
from npembed.nn.layers.bags import PADDING


def hash_uint64(bits: Array) -> Array:
    """Return a 32-bit hash of each uint64 in `bits`."""
    mixed = (bits ^ bits >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)).astype(np.int64)


def hash_numbers(x: Array) -> Array:
    """Return the (rows, 1) keys of `x`. A fraction has the same key in single and in double precision."""
    values = np.nan_to_num(x, nan=np.inf) + 0.0  # one bit pattern for NaN, and one for zero
    is_integer = values == values.round()
    single_precision = np.where(is_integer, 0, values).astype(np.float32)
    return hash_uint64(np.where(is_integer, values, single_precision).view(np.uint64))[:, None]


def sum_keys(keys: Array) -> Array:
    """Reduce padded (rows, parts) keys to one key per row, independent of the order of the parts."""
    return np.where(keys == PADDING, 0, keys).sum(axis=1)


def combine_keys(keys: dict[int, Array], features: tuple[int, ...]) -> Array:
    """Return the (rows, parts) keys of one feature, or of a pair of `features`."""
    if len(features) == 1:
        return keys[features[0]]
    first, second = (keys[feature].astype(np.uint64) for feature in features)
    return hash_uint64(first << np.uint64(32) | second)
