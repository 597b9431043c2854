"""Enumerate exactly the pairs of entities that one body joins."""

from collections.abc import Iterator

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.triples.adjacency import Adjacency, Paths, encode_pairs, invert_relation
from npembed.graph.triples.caching import IdCache
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.sets import deduplicate_keys

type Body = tuple[int, ...]  # directed relations
_INITIAL_CHUNK_SIZE = 2**12  # paths
_MAX_CHUNK_SIZE = 2**20
_HUB_DEGREE = 256  # above this in-degree, it is cheaper to reach an entity from the body's other end
_MAX_CACHED_OFFSET_COUNT = 2**23


class PathEnumerator:
    """Enumerates the paths of bodies of length 2 or 3 in `index`, which must have no self-loops."""

    def __init__(self, index: GraphIndex) -> None:
        self.index = index
        max_size = max(4, _MAX_CACHED_OFFSET_COUNT // index.entity_count)
        self._adjacencies: IdCache[Adjacency] = IdCache(index.build_relation_adjacency, max_size)

    def find_joined_pairs(self, body: Body, max_count: float) -> Ids | None:
        """Return the sorted keys of the pairs that `body` joins, or None once there are more than `max_count`."""
        chunks = [np.empty(0, np.int64)]
        traversals = self.create_traversals(body)
        for traversal in traversals:
            pair_count = 0
            for paths in traversal:
                chunks.append(deduplicate_keys(encode_pairs(paths[0], paths[-1])))
                pair_count += len(chunks[-1])
                if pair_count > max_count:
                    return None
        return np.concatenate(chunks) if len(traversals) == 1 else deduplicate_keys(np.concatenate(chunks))

    def create_traversals(self, body: Body) -> list[Iterator[Paths]]:
        """Return one or two iterators over chunks of paths, which together have a path for every joined pair.

        Within an iterator, a pair occurs in one chunk only. The paths into and out of a hub multiply, so the middle
        edges that leave a hub are traversed from the body's other end.
        """
        if len(body) == 2:
            return [self._iter_paths(body[0], [self._adjacencies[body[1]]])]
        index = self.index
        first, middle, last = body
        inverse_first, inverse_middle, inverse_last = (invert_relation(step, index.relation_count) for step in body)
        in_degrees = self._adjacencies[inverse_first].degrees
        out_degrees = self._adjacencies[last].degrees

        def is_leaving_hub(sources: Ids, targets: Ids) -> Array:
            is_hub = in_degrees[sources] > _HUB_DEGREE
            return is_hub & (in_degrees[sources] > out_degrees[targets]) & (out_degrees[targets] > 0)

        sources, targets = index.get_relation_edges(middle)
        is_from_hub = is_leaving_hub(sources, targets)
        forward = index.build_relation_adjacency(middle, (out_degrees[targets] > 0) & ~is_from_hub)
        traversals = [self._iter_paths(first, [forward, self._adjacencies[last]])]
        if is_from_hub.any():
            targets, sources = index.get_relation_edges(inverse_middle)
            backward = index.build_relation_adjacency(inverse_middle, is_leaving_hub(sources, targets))
            reversed_paths = self._iter_paths(inverse_last, [backward, self._adjacencies[inverse_first]])
            traversals.append(paths[::-1] for paths in reversed_paths)
        return traversals

    def _iter_paths(self, first_relation: int, later_steps: list[Adjacency]) -> Iterator[Paths]:
        """Yield paths in chunks of growing size, so that the caller can stop early."""
        completion_counts = later_steps[-1].degrees  # an upper bound on the paths that complete the body
        if len(later_steps) == 2:
            middle = later_steps[0]
            completion_counts = np.bincount(middle.sources, completion_counts[middle.targets], self.index.entity_count)
        sources, targets = self.index.get_relation_edges(first_relation)
        completable = np.flatnonzero(completion_counts[targets])
        sources = sources[completable]
        targets = targets[completable]
        cumulative_counts = np.cumsum(completion_counts[targets])
        start = 0
        chunk_size = _INITIAL_CHUNK_SIZE
        while start < len(sources):
            last = min(int(cumulative_counts.searchsorted(cumulative_counts[start] + chunk_size)), len(sources) - 1)
            stop = int(sources.searchsorted(sources[last], side="right"))
            paths = [sources[start:stop], targets[start:stop]]
            for adjacency in later_steps:
                paths = _keep_two_paths_per_pair(paths) if len(paths) == 3 else paths
                paths = adjacency.extend_paths(paths)
            yield paths
            start = stop
            chunk_size = min(2 * chunk_size, _MAX_CHUNK_SIZE)


def _keep_two_paths_per_pair(paths: Paths) -> Paths:
    """Keep two of the paths with the same endpoints: the next entity can equal the middle node of only one."""
    keys = encode_pairs(paths[0], paths[-1])
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    keep_mask = np.ones(len(keys), bool)
    keep_mask[2:] = keys[2:] != keys[:-2]
    return [nodes[order[keep_mask]] for nodes in paths]
