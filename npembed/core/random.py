"""Counter-based random streams that give the same values on every backend.

A sample is a hash of its key and index, so it needs no state, runs on the device, and is the same after a resume.
The hash is MurmurHash3's 32-bit finalizer, which is adequate for sampling but not cryptographically secure.
"""

import math
import zlib

import numpy as np

from npembed.core.arrays import Array, Shape, namespace

_BLOCK_ROW_COUNT = 4096
_MAX_BIASED_FRACTION = 2**-10


def _mix_bits(x: Array) -> Array:
    xp = namespace(x)
    x = (x ^ (x >> 16)) * xp.asarray(0x85EBCA6B, dtype=xp.uint32)
    x = (x ^ (x >> 13)) * xp.asarray(0xC2B2AE35, dtype=xp.uint32)
    return x ^ (x >> 16)


def make_root_key(seed: int) -> Array:
    """Return the root key of the run with `seed`, of shape (1,)."""
    return np.random.SeedSequence(seed).generate_state(1)


def fold_in(key: Array, data: Array | str) -> Array:
    """Derive independent keys from `key`: one if `data` is a stream's name, or one for each integer of an array."""
    xp = namespace(key) if isinstance(data, str) else namespace(key, data)
    if isinstance(data, str):
        return _mix_bits(key ^ xp.asarray(zlib.crc32(data.encode()), dtype=xp.uint32))
    return _mix_bits(key ^ _mix_bits(xp.astype(data, xp.uint32) + 0x1E3779B9))


def sample_bits(key: Array, shape: Shape) -> Array:
    """Sample uint32 values of shape (*key.shape, *shape)."""
    xp = namespace(key)
    indices = xp.arange(math.prod(shape), dtype=xp.uint32)
    return xp.reshape(fold_in(key[..., None], indices), (*key.shape, *shape))


def sample_integers(key: Array, shape: Shape, limit: int) -> Array:
    """Sample int32 values from 0 to `limit` − 1, of shape (*key.shape, *shape)."""
    xp = namespace(key)
    samples = sample_bits(key, shape)
    # The highest `remainder` uint32 values cause modulo bias, so they are resampled until few remain.
    remainder = 2**32 % limit
    biased_fraction = remainder / 2**32
    while biased_fraction > _MAX_BIASED_FRACTION:
        key = fold_in(key, "again")
        samples = xp.where(samples >= xp.asarray(2**32 - remainder, dtype=xp.uint32), sample_bits(key, shape), samples)
        biased_fraction *= remainder / 2**32
    return xp.astype(samples % limit, xp.int32)


def sample_uniform(key: Array, shape: Shape) -> Array:
    """Sample float32 values from [0, 1), of shape (*key.shape, *shape)."""
    xp = namespace(key)
    return xp.astype(sample_bits(key, shape) >> 8, xp.float32) * 2.0**-24


def permute_grid_index(key: Array, row: Array, column: Array, row_count: Array | int, column_count: int) -> Array:
    """Return the flat index to which a random permutation of a `row_count` × `column_count` grid maps (row, column).

    Each round shifts one coordinate by a hash of the other, which is invertible (a Feistel network). With steps as
    rows, this shuffles an epoch without a sort or a stored permutation.
    """
    xp = namespace(key, row, column)
    row, column, row_count = (xp.astype(xp.asarray(x), xp.uint32) for x in (row, column, row_count))
    for round_name in "abc":
        row = (row + fold_in(fold_in(key, "row " + round_name), column) % row_count) % row_count
        column = (column + fold_in(fold_in(key, "column " + round_name), row) % column_count) % column_count
    return xp.astype(row * column_count + column, xp.int32)


def sample_normal_rows(seed: int, name: str, rows: range, row_shape: Shape, dtype: str) -> Array:
    """Sample `rows` of the N(0, 1) table called `name`, on the host. A row's values do not depend on the range."""
    values = np.empty((len(rows), *row_shape), dtype)
    for block in range(rows.start // _BLOCK_ROW_COUNT, -(-rows.stop // _BLOCK_ROW_COUNT)):
        block_start = block * _BLOCK_ROW_COUNT
        start = max(block_start, rows.start)
        stop = min(block_start + _BLOCK_ROW_COUNT, rows.stop)
        generator = np.random.default_rng([seed, zlib.crc32(name.encode()), block])
        samples = generator.standard_normal((stop - block_start, *row_shape), np.float32)
        values[start - rows.start : stop - rows.start] = samples[start - block_start :]
    return values
