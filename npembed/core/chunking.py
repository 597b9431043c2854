"""Process a batch in chunks, so that its temporaries fit in memory or in cache."""

import math
from collections.abc import Callable, Iterator

from npembed.core.arrays import Array, Shape, Tree, tree_map
from npembed.core.backend import Backend


def iter_chunks(row_count: int, max_size: int, row_size: int = 1) -> Iterator[slice]:
    """Yield slices that cover `row_count` rows. Each has one row, or else at most `max_size` elements."""
    chunk_size = max(1, max_size // max(row_size, 1))
    for start in range(0, row_count, chunk_size):
        yield slice(start, min(start + chunk_size, row_count))


def scan_chunks(
    backend: Backend,
    step: Callable[[Array | None, Tree], Tree],
    like: Array,
    inputs: Tree,
    shape: Shape,
    max_chunk_size: int,
    mask_padding: Callable[[Tree], Tree],
) -> tuple[Tree, Tree]:
    """Accumulate a total with `step(total, chunk) -> (total, outputs)`, over chunks of `max_chunk_size` or fewer rows.

    The first two axes of each input index the examples, and those of each output have `shape`. The total starts as
    zeros shaped as `like`, or as None if there is only one chunk. The last chunk is padded with copies of the first
    example, to which `mask_padding` gives weight zero. Padding with zeros could make a custom formula divide by zero.
    """
    xp = backend.xp
    example_count = math.prod(shape)
    chunk_count = math.ceil(example_count / max_chunk_size)
    chunk_size = math.ceil(example_count / chunk_count)
    rows = tree_map(lambda x: xp.reshape(x, (-1, *x.shape[2:])), inputs)
    padding_count = chunk_count * chunk_size - example_count
    if padding_count > 0:
        padding = tree_map(lambda x: xp.broadcast_to(x[:1], (padding_count, *x.shape[1:])), rows)
        rows = tree_map(lambda x, x_padding: xp.concat([x, x_padding]), rows, mask_padding(padding))
    if chunk_count == 1:
        total, outputs = step(None, rows)
    else:
        chunks = tree_map(lambda x: xp.reshape(x, (chunk_count, chunk_size, *x.shape[1:])), rows)
        total, stacked = backend.scan(step, xp.zeros_like(like), chunks)
        outputs = tree_map(lambda x: xp.reshape(x, (-1, *x.shape[2:]))[:example_count], stacked)
    return total, tree_map(lambda x: xp.reshape(x, (*shape, *x.shape[1:])), outputs)
