"""Directed edges in compressed sparse row order, and the step by which a path is extended.

Each fact gives two edges, one for each direction. With R relations, directed relation r is relation r, and r + R is
its inverse. A path visits no entity twice: otherwise `mother, mother^-1` would make everyone their own sibling.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.triples.grouping import compute_starts, expand_ranges

INVERSE_SUFFIX = "^-1"
type Paths = list[Ids]  # one array of entity ids for each node of the paths


def invert_relation(directed_relation: Any, relation_count: int) -> Any:
    """Return the opposite direction of `directed_relation`, which is an id or an array of ids."""
    return (directed_relation + relation_count) % (2 * relation_count)


def add_inverse_edges(facts: Triples, relation_count: int) -> Triples:
    """Return rows of (source, directed relation, target): all `facts`, followed by their inverses."""
    edges = np.concatenate([facts, facts[:, ::-1]])
    edges[len(facts) :, 1] = invert_relation(facts[:, 1], relation_count)
    return edges


def name_directed_relations(relations: Sequence[str]) -> list[str]:
    """Return the name of each directed relation."""
    return [*relations, *(name + INVERSE_SUFFIX for name in relations)]


def encode_pairs(first: Ids, second: Ids) -> Ids:
    """Return one int64 key for each pair. Keys sort by `first` and then by `second`."""
    return first.astype(np.int64, copy=False) << 32 | second


def freeze_array(array: Array) -> Array:
    """Make `array` read-only, and return it."""
    array.setflags(write=False)
    return array


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Read-only edges, sorted by source and then by target. An edge id is an index in that order."""

    directed_relations: Ids
    targets: Ids
    degrees: Ids  # (entities,)

    def __post_init__(self) -> None:
        for array in (self.directed_relations, self.targets, self.degrees):
            freeze_array(array)

    @cached_property
    def starts(self) -> Ids:
        """The id of each entity's first edge."""
        return freeze_array(compute_starts(self.degrees))

    @cached_property
    def sources(self) -> Ids:
        """The source of each edge."""
        return freeze_array(np.arange(len(self.degrees), dtype=self.targets.dtype).repeat(self.degrees))

    def find_edges(self, entities: Ids) -> tuple[Ids, Ids]:
        """Return (index in `entities`, edge id) for each edge whose source is one of `entities`."""
        return expand_ranges(self.starts.take(entities), self.degrees.take(entities))

    def find_targets(self, entities: Ids, directed_relations: Ids) -> tuple[Ids, Ids]:
        """Return (index in `entities`, target) for each edge of the corresponding directed relation, in order."""
        rows, edges = self.find_edges(entities)
        matches = np.flatnonzero(self.directed_relations.take(edges) == directed_relations.take(rows))
        return rows.take(matches), self.targets.take(edges.take(matches))

    def extend_paths(self, paths: Paths) -> Paths:
        """Return every extension of `paths` by one edge to an entity that the path has not visited."""
        rows, edges = self.find_edges(paths[-1])
        targets = self.targets.take(edges)
        is_unvisited = ~is_visited(paths, self.degrees.take(paths[-1]), targets)
        rows = rows[is_unvisited]
        return [*(nodes.take(rows) for nodes in paths), targets[is_unvisited]]


def is_visited(paths: Paths, counts: Ids, targets: Ids) -> Array:
    """Return a mask of the `targets` that are on their path. Each of `paths` has `counts` consecutive targets."""
    mask = np.zeros(len(targets), bool)
    for nodes in paths:
        mask |= nodes.repeat(counts) == targets
    return mask
