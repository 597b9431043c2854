"""Set operations on triples, which encode each triple as one integer."""

import numpy as np

from npembed.core.arrays import Array, Ids, Triples


def encode_triples(triples: Triples) -> Array:
    """Return one int64 key for each row, equal where the rows are equal. Keys of separate calls are not comparable."""
    keys = triples[:, 0].astype(np.int64)
    for column in (triples[:, 1], triples[:, 2]):
        radix = int(column.max(initial=0)) + 1
        if (int(keys.max(initial=0)) + 1) * radix >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys *= radix
        keys += column
    return keys


def contains_keys(search_keys: Array, sorted_keys: Array) -> Array:
    """Return a mask of the `search_keys` that occur in `sorted_keys`."""
    if not len(sorted_keys):
        return np.zeros(len(search_keys), bool)
    return sorted_keys.take(np.searchsorted(sorted_keys, search_keys), mode="clip") == search_keys


def is_first_occurrence(sorted_keys: Ids) -> Array:
    """Return a mask of the `sorted_keys` that differ from their predecessor."""
    is_first = np.ones(len(sorted_keys), bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_first[1:])
    return is_first


def deduplicate_keys(keys: Ids) -> Ids:
    """Return the sorted distinct `keys`, several times faster than `np.unique` does for integers."""
    keys = np.sort(keys)
    return keys.compress(is_first_occurrence(keys))


def deduplicate_triples(triples: Triples) -> Array:
    """Return the first occurrence of each row, in the original order."""
    sorted_keys = encode_triples(triples)
    sorted_keys.sort()  # in place: this function sets the peak memory of reading
    duplicate_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    del sorted_keys
    if not len(duplicate_keys):
        return triples
    # An argsort costs far more than a sort, so only the duplicated rows get one.
    keys = encode_triples(triples)
    keep_mask = ~np.concatenate([contains_keys(chunk, duplicate_keys) for chunk in np.array_split(keys, 16)])
    duplicate_rows = np.flatnonzero(~keep_mask)
    keep_mask[duplicate_rows[np.unique(keys[duplicate_rows], return_index=True)[1]]] = True
    del keys
    # A mask of the array's full shape avoids a temporary array of indices.
    return triples[np.broadcast_to(keep_mask[:, None], triples.shape)].reshape(-1, triples.shape[1])


def contains_triples(triples: Triples, reference: Triples) -> Array:
    """Return a mask of the rows of `triples` that occur in `reference`."""
    if not len(triples) or not len(reference):
        return np.zeros(len(triples), bool)
    keys = encode_triples(np.concatenate([triples, reference]))
    return contains_keys(keys[: len(triples)], np.sort(keys[len(triples) :]))


def find_triple_indices(triples: Triples, reference: Triples) -> Ids:
    """Return the index of the first occurrence in `reference` of each row of `triples`. Every row must occur."""
    keys = encode_triples(np.concatenate([triples, reference]))
    order = np.argsort(keys[len(triples) :], kind="stable")
    return order[keys[len(triples) :][order].searchsorted(keys[: len(triples)])]


def has_ids_in_range(triples: Triples, entity_count: int, relation_count: int) -> Array:
    """Return a mask of the `triples` whose ids are below these counts, so that a model has all three labels."""
    return (triples < [entity_count, relation_count, entity_count]).all(axis=1)
