"""Choose facts to hold out, so that every label stays in train and no redundant fact leaks an answer."""

from collections.abc import Sequence

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError
from npembed.graph.triples.redundancy import group_redundant_facts

_COVER_CHUNK_SIZE = 2**14


class HoldoutPool:
    """Distinct facts, in groups that are held out whole: by default, a fact with those that are redundant with it.

    Only facts in the mask `is_target` count toward a split's size, and no fact in the mask `is_pinned` is held out.
    """

    def __init__(
        self, facts: Triples, is_target: Array | None = None, is_pinned: Array | None = None, groups: Ids | None = None
    ) -> None:
        self._facts = facts
        self._groups = group_redundant_facts(facts) if groups is None else groups
        self._group_sizes = np.bincount(self._groups, is_target).astype(np.int64)
        self._is_pinned = np.zeros(len(facts), bool) if is_pinned is None else is_pinned

    def compute_max_size(self) -> int:
        """Return the number of facts that `draw_splits` can hold out with any seed."""
        return int(self._group_sizes[self._find_eligible_groups(_find_small_cover(self._facts))].sum())

    def draw_splits(self, sizes: Sequence[int], generator: np.random.Generator) -> list[Ids]:
        """Return the rows of each held-out split. A split differs from its size in `sizes` only if no group fits."""
        total_size = sum(sizes)
        order = generator.permutation(len(self._group_sizes))
        rows = np.argsort(np.argsort(order)[self._groups], kind="stable")
        is_required = np.zeros(len(rows), bool)
        is_required[rows] = _find_first_uses(self._facts[rows])
        eligible = order[self._find_eligible_groups(is_required)[order]]
        if self._group_sizes[eligible].sum() < total_size:
            eligible = order[self._find_eligible_groups(_find_small_cover(self._facts))[order]]
        if (max_size := int(self._group_sizes[eligible].sum())) < total_size:
            raise InputError(
                f"Cannot hold out {total_size:,} of {self._group_sizes.sum():,} triples: only {max_size:,} can be held "
                "out while every entity and relation stays in train. Reduce valid and test, or add facts."
            )
        remaining = generator.permutation(eligible[self._select_groups(eligible[::-1], total_size)[::-1]])
        splits = []
        for size in sizes[:-1]:
            is_selected = self._select_groups(remaining, size)
            splits.append(remaining[is_selected])
            remaining = remaining[~is_selected]
        return [np.flatnonzero(np.isin(self._groups, groups)) for groups in (*splits, remaining)]

    def _find_eligible_groups(self, is_required: Array) -> Array:
        """Return a mask of the groups that have a target fact, and no fact that must stay in train."""
        return (self._group_sizes > 0) & (np.bincount(self._groups, is_required | self._is_pinned) == 0)

    def _select_groups(self, groups: Ids, total_size: int) -> Array:
        """Return a mask of the first `groups` whose sizes sum to `total_size`."""
        sizes = self._group_sizes[groups]
        is_selected = np.cumsum(sizes) <= total_size
        while (deficit := total_size - sizes[is_selected].sum()) > 0:
            can_add = ~is_selected & (sizes <= deficit)
            if not can_add.any():
                break
            is_selected[can_add.argmax()] = True
        if deficit > 0 and (can_swap := is_selected & np.isin(sizes + deficit, sizes[~is_selected])).any():
            is_selected[(~is_selected & (sizes == sizes[can_swap.argmax()] + deficit)).argmax()] = True
            is_selected[can_swap.argmax()] = False
        is_selected[:1] |= not is_selected.any()
        return is_selected


def _merge_id_spaces(triples: Triples) -> Triples:
    """Return `triples` with the relations numbered after the entities."""
    return triples + np.array([0, triples[:, ::2].max(initial=0) + 1, 0], np.int32)


def _find_first_uses(triples: Triples) -> Array:
    """Return a mask of the rows in which an entity or a relation first occurs."""
    labels = _merge_id_spaces(triples)
    first_rows = np.full(labels.max(initial=0) + 1, len(triples), np.int32)
    for column in labels.T:
        np.minimum.at(first_rows, column, np.arange(len(triples), dtype=np.int32))
    is_first_use = np.zeros(len(triples) + 1, bool)
    is_first_use[first_rows] = True
    return is_first_use[:-1]


def _find_small_cover(triples: Triples) -> Array:
    """Return a mask of few rows that together contain every entity and relation.

    A minimum cover is NP-hard to find. This is greedy: it takes rows with three new labels, then two, then one,
    starting with the rows of the rarest labels.
    """
    labels = _merge_id_spaces(triples)
    label_counts = np.bincount(labels.ravel())
    # Sorting 16-bit keys takes linear time.
    order = np.argsort(np.minimum(label_counts, 2**16 - 1).astype(np.uint16)[labels].min(axis=1), kind="stable")
    covered = bytearray(len(label_counts))
    covered_view = np.frombuffer(covered, np.uint8)
    in_cover = (label_counts == 1)[labels].any(axis=1)
    covered_view[labels[in_cover]] = 1
    for max_covered_count in (0, 1, 2):
        for chunk in iter_chunks(len(order), _COVER_CHUNK_SIZE):
            rows = order[chunk]
            rows = rows[covered_view[labels[rows]].sum(axis=1) <= max_covered_count]
            for row, (head, relation, tail) in zip(rows.tolist(), labels[rows].tolist(), strict=True):
                if covered[head] + covered[relation] + (covered[tail] or head == tail) <= max_covered_count:
                    covered[head] = covered[relation] = covered[tail] = in_cover[row] = True
    return in_cover
