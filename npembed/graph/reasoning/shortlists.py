"""`Shortlists`: the candidates of several queries, stored in blocks of one size.

A block belongs to one query, and padding fills a query's last block. A slot is an index into the flattened blocks.
Lengths can so differ at little cost, and since every matrix product has a block's shape, a query's rounding does not
depend on the other queries.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.triples.grouping import compute_starts, expand_ranges

BLOCK_SIZE = 16


@dataclass(frozen=True, eq=False)
class Shortlists:
    """The shortlists of n queries, in b blocks. Every query has at least one block."""

    sizes: Ids  # (n,)
    entities: Ids  # (b, BLOCK_SIZE); 0 for padding

    @classmethod
    def from_candidates(cls, sizes: Ids, candidates: Ids) -> Self:
        """Return the shortlists in which each query has `sizes` consecutive `candidates`."""
        shortlists = cls(sizes, np.zeros((_count_blocks(sizes).sum(), BLOCK_SIZE), np.intp))
        shortlists.entities[shortlists.mask] = candidates
        return shortlists

    @cached_property
    def first_blocks(self) -> Ids:
        """The (n,) index of each query's first block."""
        return compute_starts(_count_blocks(self.sizes))

    @cached_property
    def rows(self) -> Ids:
        """The (b,) query of each block."""
        return np.arange(len(self.sizes)).repeat(_count_blocks(self.sizes))

    @cached_property
    def mask(self) -> Array:
        """The (b, BLOCK_SIZE) mask of the slots that are not padding."""
        stops = self.first_blocks * BLOCK_SIZE + self.sizes
        return np.arange(self.entities.size).reshape(self.entities.shape) < self.broadcast(stops)

    def broadcast(self, values: Array) -> Array:
        """Return (n,) `values` as (b, 1)."""
        return values.take(self.rows)[:, None]

    def compute_cells(self, entity_count: int) -> Ids:
        """Return the flat index of each slot in a (queries, entities) table."""
        return self.entities + self.rows[:, None] * entity_count

    def compute_max(self, values: Array) -> Array:
        """Return each query's maximum of the (b, BLOCK_SIZE) `values`, or −10³⁰ if it has no candidate."""
        return np.maximum.reduceat(np.where(self.mask, values, -1e30).ravel(), self.first_blocks * BLOCK_SIZE)

    def subtract_max(self, values: Array) -> Array:
        """Return the (b, BLOCK_SIZE) `values` minus their query's maximum. Padding gets 0."""
        return np.where(self.mask, values - self.broadcast(self.compute_max(values)), 0)

    def compute_log_softmax(self, scores: Array) -> Array:
        """Return the log-softmax of the (b, BLOCK_SIZE) `scores` within each query."""
        shifted = self.subtract_max(scores)
        sums = np.add.reduceat((np.exp(shifted) * self.mask).sum(axis=1), self.first_blocks)
        return shifted - self.broadcast(np.log(np.maximum(sums, 1)))

    def find_best_slots(self, scores: Array) -> Ids:
        """Return each query's first slot with the highest of the (b, BLOCK_SIZE) `scores`."""
        best_slots = np.flatnonzero(self.subtract_max(scores) == 0)
        return best_slots.take(best_slots.searchsorted(self.first_blocks * BLOCK_SIZE))

    def select_rows(self, rows: Ids) -> tuple[Self, Ids]:
        """Return the shortlists of the queries `rows`, and the indices of their blocks."""
        sizes = self.sizes.take(rows)
        _, blocks = expand_ranges(self.first_blocks.take(rows), _count_blocks(sizes))
        return type(self)(sizes, self.entities[blocks]), blocks


def _count_blocks(sizes: Ids) -> Ids:
    return np.maximum(-(-sizes // BLOCK_SIZE), 1)


class SlotTable:
    """Finds the slot of a cell, which is the flat index of (query, entity) in a (queries, entities) table."""

    def __init__(self, shortlists: Shortlists, entity_count: int) -> None:
        self.shortlists = shortlists
        self.cells = shortlists.compute_cells(entity_count)
        self.listed_cells = self.cells[shortlists.mask]
        self._table = np.zeros(len(shortlists.sizes) * entity_count, np.min_scalar_type(self.cells.size))
        self._table[self.listed_cells] = 1 + np.flatnonzero(shortlists.mask)

    def find_slots(self, cells: Ids) -> tuple[Ids, Ids]:
        """Return the flat indices of the `cells` that are on a shortlist, and their slots."""
        entries = self._table.take(cells)
        indices = np.flatnonzero(entries > 0)
        return indices, entries.take(indices).astype(np.intp) - 1
