"""Enumerate the paths from several entities over all relations, each within a budget of edges per step.

A path's body is its sequence of directed relations. With D directed relations, it is encoded as one integer whose
digits in base D + 1 are the directed relations + 1.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Ids
from npembed.graph.triples.adjacency import Adjacency, Paths, is_visited
from npembed.graph.triples.grouping import concatenate_ranges
from npembed.graph.triples.sets import is_first_occurrence

_MAX_BODY_COUNT = 1.5e8  # bodies from a larger space rarely occur twice


class PathSearchConfig(NamedTuple):
    """A search of up to `max_length` steps, each over at most `edge_budget` edges. Files store the fields in order."""

    directed_relation_count: int
    max_length: int
    edge_budget: int

    @property
    def body_count(self) -> int:
        """The number of integers that encode bodies."""
        return int((self.directed_relation_count + 1) ** self.max_length)

    @property
    def body_dtype(self) -> type:
        """The smallest integer type for a body. Two steps over tens of thousands of relations overflow int32."""
        return np.int32 if self.body_count < 2**31 - 1 else np.int64

    def get_max_source_count(self, entity_count: int) -> int:
        """Return the number of sources for which (source index, body, endpoint) still fits in one int64."""
        return 2**63 // (self.body_count << entity_count.bit_length())

    def decode_body(self, body: int) -> list[int]:
        """Return the directed relations of `body`, in order."""
        prefix, last_digit = divmod(body, self.directed_relation_count + 1)
        return [*(self.decode_body(prefix) if prefix else []), last_digit - 1]


def choose_search_config(fact_count: int, entity_count: int, relation_count: int) -> PathSearchConfig:
    """Return a short and wide search for a dense graph, and a long and narrow one for a sparse graph."""
    directed_relation_count = 2 * relation_count
    radix = directed_relation_count + 1
    lengths = range(2, 4 if fact_count >= 8 * entity_count else 7)
    max_length = max(length for length in lengths if length == 2 or radix**length <= _MAX_BODY_COUNT)
    if radix**max_length * max(directed_relation_count, 2 * entity_count) >= 2**63:
        max_length = 1  # a body and an id must fit in one int64
    return PathSearchConfig(directed_relation_count, max_length, 10_000 if max_length <= 3 else 2500)


class PathStep(NamedTuple):
    """The paths of one length. Each of `prefixes` is followed by `counts` consecutive `targets`."""

    prefixes: Paths
    counts: Ids
    targets: Ids
    source_offsets: Ids  # the paths of source s are those from source_offsets[s] to source_offsets[s + 1]
    keys: Ids  # source index · body_count + body; −1 for a path that visits an entity twice

    def get_paths(self, indices: Ids) -> Paths:
        """Return the nodes of the paths at `indices`."""
        rows = np.cumsum(self.counts).searchsorted(indices, side="right")
        return [*(nodes.take(rows) for nodes in self.prefixes), self.targets.take(indices)]


def search_paths(adjacency: Adjacency, sources: Ids, config: PathSearchConfig) -> Iterator[PathStep]:
    """Yield the paths of each length from `sources`, in order of source."""
    paths = [sources.astype(adjacency.targets.dtype)]
    source_indices = np.arange(len(sources))
    bodies = np.zeros(len(sources), np.int64)
    for length in range(1, config.max_length + 1):
        counts = np.minimum(adjacency.degrees.take(paths[-1]), config.edge_budget)
        edges = concatenate_ranges(adjacency.starts.take(paths[-1]), counts)
        targets = adjacency.targets.take(edges)
        keys = (source_indices * config.body_count + bodies * (config.directed_relation_count + 1) + 1).repeat(counts)
        keys += adjacency.directed_relations.take(edges)
        revisits = np.flatnonzero(is_visited(paths, counts, targets))
        keys[revisits] = -1
        source_offsets = np.append(0, counts.cumsum()).take(source_indices.searchsorted(np.arange(len(sources) + 1)))
        step = PathStep(paths, counts, targets, source_offsets, keys)
        yield step
        if length < config.max_length:
            costs = np.minimum(adjacency.degrees.take(targets), config.edge_budget).astype(np.uint16)
            costs[revisits] = 0
            selected = _select_within_budget(costs, source_offsets, config.edge_budget)
            selected = selected[keys.take(selected) >= 0]
            paths = step.get_paths(selected)
            source_indices, bodies = np.divmod(keys.take(selected), config.body_count)


def _select_within_budget(costs: Ids, source_offsets: Ids, budget: int) -> Ids:
    """Return the paths to extend, given their `costs`, which are their endpoints' degrees.

    A source that exceeds `budget` skips the endpoints of highest degree, which are the least informative.
    """
    selected = []
    for start, stop in pairwise(source_offsets.tolist()):  # a radix sort for each source beats one sort of all
        source_costs = costs[start:stop]
        order = source_costs.argsort(kind="stable")
        count = source_costs.take(order).cumsum(dtype=np.uint32).searchsorted(np.uint32(budget), side="right")
        selected.append(start + order[:count] if count < len(order) else np.arange(start, stop))
    return np.concatenate(selected)


class PathEndpoints(NamedTuple):
    """A search's result: `bodies[i]` reaches the `counts[i]` distinct `entities` from index `starts[i]`.

    The bodies of source s are those from `offsets[s]` to `offsets[s + 1]`, in ascending order.
    """

    offsets: Ids
    bodies: Ids
    starts: Ids  # with a last element for the end
    counts: Ids
    entities: Ids

    def compute_cells(self, entity_count: int) -> Ids:
        """Return the flat index of each of `entities` in a (sources, entities) table."""
        endpoint_counts = np.diff(self.starts.take(self.offsets))
        return self.entities + (np.arange(len(endpoint_counts)) * entity_count).repeat(endpoint_counts)


def find_path_endpoints(adjacency: Adjacency, sources: Ids, config: PathSearchConfig) -> PathEndpoints:
    """Return the endpoints of the paths from `sources`, grouped by source and then by body."""
    bit_count = len(adjacency.degrees).bit_length()
    steps = list(search_paths(adjacency, sources, config))
    for step in steps:  # the search has finished with these arrays
        np.bitwise_or(np.left_shift(step.keys, bit_count, out=step.keys), step.targets, out=step.keys)
    offsets = np.array([step.source_offsets for step in steps])
    ranges_by_source = np.stack([offsets[:, :-1].T, offsets[:, 1:].T], axis=-1).tolist()
    keys = np.concatenate(
        [
            step.keys[start:stop]
            for ranges in ranges_by_source
            for step, (start, stop) in zip(steps, ranges, strict=True)
        ]
    )
    for start, stop in pairwise(offsets.sum(axis=0).tolist()):  # one source's keys fit in cache
        keys[start:stop].sort()
    keys = keys.compress(is_first_occurrence(keys) & (keys >= 0))
    entities = keys & 2**bit_count - 1
    keys >>= bit_count
    starts = np.append(np.flatnonzero(is_first_occurrence(keys)), len(keys))
    source_indices, bodies = np.divmod(keys.take(starts[:-1]), config.body_count)
    offsets = source_indices.searchsorted(np.arange(len(sources) + 1))
    return PathEndpoints(offsets, bodies, starts, np.diff(starts), entities)
