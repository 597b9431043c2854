"""Redundant facts: two facts that link the same entities, and of which one implies the other.

    mirror      (a, friend, b) and (b, friend, a)
    inverse     (a, parent, b) and (b, child, a)
    duplicate   (a, buys, b) and (a, purchases, b)

An implication is a rule with one body atom, such as child(b, a) ← parent(a, b). It is encoded as one integer.
"""

from collections.abc import Iterator

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.chunking import iter_chunks
from npembed.graph.triples.adjacency import encode_pairs
from npembed.graph.triples.grouping import expand_ranges
from npembed.graph.triples.sets import contains_keys, deduplicate_triples, encode_triples

MIN_CONFIDENCE = 0.5  # from this confidence, a lookup is correct more often than not
_MATCH_CHUNK_SIZE = 2**22


def decode_implication(implication: Array) -> tuple[Array, Array, Array]:
    """Return the implied relation, the body relation, and 1 if the two have opposite directions."""
    return implication >> 32, (implication & 2**32 - 1) >> 1, implication & 1


def _compute_pair_keys(triples: Triples) -> Ids:
    """Return one integer for each unordered pair of head and tail."""
    return encode_pairs(np.minimum(triples[:, 0], triples[:, 2]), np.maximum(triples[:, 0], triples[:, 2]))


def _find_parallel_rows(facts: Triples) -> Ids:
    """Return the rows of `facts` that link the same two entities as another row."""
    keys = _compute_pair_keys(facts)
    order = np.argsort(keys)
    is_repeat = np.diff(keys[order]) == 0
    return np.union1d(order[1:][is_repeat], order[:-1][is_repeat])


def iter_implications(triples: Triples, facts: Triples) -> Iterator[tuple[Ids, Ids]]:
    """Yield chunks of (row of `triples`, implication), one entry for each other fact that links the row's entities."""
    keys = _compute_pair_keys(facts)
    order = np.argsort(keys)
    keys = keys[order]
    search_keys = _compute_pair_keys(triples)
    search_order = np.argsort(search_keys)  # searching in order is several times faster
    starts = keys.searchsorted(search_keys[search_order])
    counts = keys.searchsorted(search_keys[search_order], "right") - starts
    for chunk in iter_chunks(len(triples), _MATCH_CHUNK_SIZE, int(counts.max(initial=1))):
        segment_ids, indices = expand_ranges(starts[chunk], counts[chunk])
        rows = search_order[chunk][segment_ids]
        body = facts[order[indices]]
        is_reversed = triples[rows, 0] != body[:, 0]
        is_other_fact = is_reversed | (triples[rows, 1] != body[:, 1])
        implications = encode_pairs(triples[rows, 1], 2 * body[:, 1] + is_reversed)
        yield rows[is_other_fact], implications[is_other_fact]


def find_implications(facts: Triples, min_confidence: float = MIN_CONFIDENCE) -> tuple[Ids, Array]:
    """Return the sorted implications that hold in distinct `facts` at least twice, and their confidences."""
    parallel_facts = facts[_find_parallel_rows(facts)]
    implications = np.empty(0, np.int64)
    support = np.empty(0)
    for _, chunk in iter_implications(parallel_facts, parallel_facts):
        chunk, chunk_support = np.unique(chunk, return_counts=True)
        implications, inverse = np.unique(np.concatenate([implications, chunk]), return_inverse=True)
        support = np.bincount(inverse, np.concatenate([support, chunk_support]))
    confidence = support / np.bincount(facts[:, 1])[decode_implication(implications)[1]]
    keep_mask = (support > 1) & (confidence >= min_confidence)
    return implications[keep_mask], confidence[keep_mask]


def count_implied_triples(triples: Triples, facts: Triples) -> int:
    """Return how many of `triples` a lookup in `facts` answers, through a mirror, an inverse or a duplicate."""
    matches = [(rows, chunk) for rows, chunk in iter_implications(triples, facts) if len(rows)]
    if not matches:
        return 0
    rows, candidates = map(np.concatenate, zip(*matches, strict=True))
    implications, _ = find_implications(deduplicate_triples(np.concatenate([facts, triples])))
    return len(np.unique(rows[contains_keys(candidates, implications)]))


def group_redundant_facts(facts: Triples) -> Ids:
    """Return a group id for each of distinct `facts`, in order of first appearance. Redundant facts share one."""
    implied_relations, body_relations, _ = decode_implication(find_implications(facts)[0])
    components = _label_components(int(facts[:, 1].max(initial=0)) + 1, implied_relations, body_relations)
    rows = _find_parallel_rows(facts)
    endpoints = np.sort(facts[rows, ::2], axis=1)
    keys = encode_triples(np.column_stack([endpoints[:, 0], components[facts[rows, 1]], endpoints[:, 1]]))
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first_rows = np.arange(len(facts))
    first_rows[rows] = rows[first_indices][inverse]
    is_first = first_rows == np.arange(len(facts))
    return (np.cumsum(is_first) - 1)[first_rows]


def _label_components(node_count: int, sources: Ids, targets: Ids) -> Ids:
    """Return the smallest node of each node's connected component."""
    labels = np.arange(node_count)
    while (labels[sources] != labels[targets]).any():
        smaller_labels = np.minimum(labels[sources], labels[targets])
        np.minimum.at(labels, sources, smaller_labels)
        np.minimum.at(labels, targets, smaller_labels)
        labels = labels[labels]
    return labels
