"""Statistics of triples that sampling and evaluation share."""

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.graph.triples.sets import deduplicate_keys

CATEGORIES = ("1-1", "1-N", "N-1", "N-N")


def compute_fan_out(triples: Triples, relation_count: int) -> tuple[Array, Array]:
    """Return each relation's mean tails per head and heads per tail. Both are 1 for a relation without triples."""
    triple_counts = np.maximum(np.bincount(triples[:, 1], minlength=relation_count), 1)

    def count_distinct_entities(column: int) -> Array:
        keys = deduplicate_keys(triples[:, column].astype(np.int64) * relation_count + triples[:, 1])
        return np.maximum(np.bincount(keys % relation_count, minlength=relation_count), 1)

    return triple_counts / count_distinct_entities(0), triple_counts / count_distinct_entities(2)


def categorize_relations(triples: Triples, relation_count: int) -> Array:
    """Return each relation's index in `CATEGORIES`. A side is N from a mean of 1.5 (Bordes et al. 2013)."""
    tails_per_head, heads_per_tail = compute_fan_out(triples, relation_count)
    return 2 * (heads_per_tail >= 1.5) + (tails_per_head >= 1.5)


def compute_degrees(triples: Triples, entity_count: int) -> Array:
    """Return how often each entity is a head or a tail."""
    return np.bincount(triples[:, 0], minlength=entity_count) + np.bincount(triples[:, 2], minlength=entity_count)


def compute_frequency_weights(triples: Triples, entity_count: int) -> Array:
    """Return 0.1 + 0.9 · degree / maximum degree, the weight of each entity as an answer."""
    entity_degrees = compute_degrees(triples, entity_count)
    return 0.1 + 0.9 * entity_degrees / entity_degrees.max()
