"""Candidate rules: chains of directed relations whose domains overlap at each step, and at both ends with the head."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.chunking import iter_chunks
from npembed.graph.rules.exact_paths import Body
from npembed.graph.triples.adjacency import invert_relation
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.sets import contains_triples

_MIN_SYMMETRIC_FRACTION = 2 / 3
_PRODUCT_CHUNK_SIZE = 2**21


class ChainBatch(NamedTuple):
    """Candidates whose bodies start with `prefix`, one for each element of the arrays."""

    prefix: Body
    last_relations: Array
    heads: Array
    max_support: Array  # the head's facts whose entities are in the domains of the body's two ends


class CandidateChains:
    """The candidates for `heads` that use only directed relations in `is_allowed`, and could reach `min_support`."""

    def __init__(self, index: GraphIndex, heads: Iterable[int], is_allowed: Array, min_support: int) -> None:
        self._relation_count = index.relation_count
        domain_bits = _pack_domains(index)
        entities = np.arange(index.entity_count)
        later, earlier, _ = self._count_end_relations(domain_bits, entities, entities)
        self._can_follow = np.zeros((len(is_allowed), len(is_allowed)), bool)
        self._can_follow[earlier, later] = is_allowed[earlier] & is_allowed[later]
        ends = []
        for head in heads:
            first, last, counts = self._count_end_relations(domain_bits, *index.get_relation_edges(head))
            keep_mask = (counts >= min_support) & is_allowed[first] & is_allowed[last]
            ends.append(np.stack([first, last, np.full_like(first, head), counts])[:, keep_mask])
        self._ends = np.concatenate(ends, axis=1)

    def count_by_head(self, length: int) -> Array:
        """Return each relation's number of candidates with a body of `length`."""
        first, last, heads, _ = self._ends
        chain_counts = np.linalg.matrix_power(self._can_follow.astype(np.float32), length - 1)
        return np.bincount(heads, chain_counts[first, last], self._relation_count).astype(np.int64)

    def iter_batches(self, length: int) -> Iterator[ChainBatch]:
        """Yield every candidate with a body of `length`."""
        for first, rows in group_indices(self._ends[0]):
            ends = self._ends[1:, rows]
            prefixes: list[Body] = [(first,)]
            if length == 3:
                prefixes = [(first, middle) for middle in np.flatnonzero(self._can_follow[first]).tolist()]
            for prefix in prefixes:
                if (is_connected := self._can_follow[prefix[-1], ends[0]]).any():
                    yield ChainBatch(prefix, *ends[:, is_connected])

    def _count_end_relations(self, domain_bits: Array, sources: Ids, targets: Ids) -> tuple[Ids, Ids, Ids]:
        """Return (i, j, count > 0): the number of pairs with an i-edge from the source and a j-edge to the target."""

        def unpack_bits(bits: Array) -> Array:
            return np.unpackbits(bits, axis=-1, count=2 * self._relation_count)

        source_bits = domain_bits[sources]
        target_bits = domain_bits[targets]
        first = np.flatnonzero(unpack_bits(np.bitwise_or.reduce(source_bits, axis=0)))
        inverse_last = np.flatnonzero(unpack_bits(np.bitwise_or.reduce(target_bits, axis=0)))
        counts = np.zeros((len(first), len(inverse_last)), np.int64)
        for chunk in iter_chunks(len(sources), _PRODUCT_CHUNK_SIZE, self._relation_count):
            leaves_source = unpack_bits(source_bits[chunk])[:, first]
            enters_target = unpack_bits(target_bits[chunk])[:, inverse_last]
            counts += (leaves_source.T.astype(np.float32) @ enters_target.astype(np.float32)).astype(np.int64)
        i, j = np.nonzero(counts)
        return first[i], invert_relation(inverse_last[j], self._relation_count), counts[i, j]


def _pack_domains(index: GraphIndex) -> Array:
    """Return a bit matrix (entities, directed relations) of domain membership, with eight columns in a byte."""
    bits = np.zeros((index.entity_count, -(-index.directed_relation_count // 8)), np.uint8)
    for directed_relation in range(index.directed_relation_count):
        sources, _ = index.get_relation_edges(directed_relation)
        bits[sources, directed_relation // 8] |= 128 >> directed_relation % 8
    return bits


def find_redundant_inverses(index: GraphIndex) -> Array:
    """Return a mask of the directed relations that are the inverse of a mostly symmetric relation."""
    relation_ids = index.triples[:, 1]
    has_mirror = contains_triples(index.triples[:, ::-1], index.triples)
    mirror_counts = np.bincount(relation_ids[has_mirror], minlength=index.relation_count)
    is_symmetric = mirror_counts > _MIN_SYMMETRIC_FRACTION * np.bincount(relation_ids, minlength=index.relation_count)
    is_redundant = np.zeros(index.directed_relation_count, bool)
    is_redundant[invert_relation(np.flatnonzero(is_symmetric), index.relation_count)] = True
    return is_redundant
