"""Count the support and the body support of each shortlisted chain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.graph.rules.exact_paths import Body, PathEnumerator
from npembed.graph.rules.similarity import ChainShortlist
from npembed.graph.triples.adjacency import encode_pairs
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.sets import contains_keys

# This fraction of a longer rule's support must lie outside the shorter rules of comparable confidence.
_MIN_NEW_SUPPORT_FRACTION = 0.2
_COMPARABLE_CONFIDENCE_RATIO = 0.8


class CountedRule(NamedTuple):
    """A mined rule, with ids for its relations."""

    head: int
    body: Body
    supporting_edges: Array  # indices among the head's edges
    body_support: int
    similarity: float

    @property
    def confidence(self) -> float:
        """The standard confidence, without smoothing."""
        return len(self.supporting_edges) / self.body_support


def count_rules(
    enumerator: PathEnumerator, shortlist: ChainShortlist, min_support: int, min_confidence: float
) -> Iterator[CountedRule]:
    """Yield the rules that reach both minimums, counted exactly. A body is traversed once for all its heads."""
    edge_keys = {
        head: encode_pairs(*enumerator.index.get_relation_edges(head)) for head in set(shortlist.heads.tolist())
    }
    bodies, body_indices = np.unique(shortlist.bodies, axis=0, return_inverse=True)
    for body_index, rows in group_indices(body_indices):
        body = tuple(bodies[body_index].tolist())
        # With more pairs, no head can reach `min_confidence`. This ends traversals through hubs early.
        max_pair_count = shortlist.max_support[rows].max() / min_confidence + 1 if min_confidence else np.inf
        pair_keys = enumerator.find_joined_pairs(body, max_pair_count)
        if pair_keys is None or len(pair_keys) < min_support:
            continue
        for head, similarity in zip(shortlist.heads[rows].tolist(), shortlist.similarities[rows].tolist(), strict=True):
            supporting_edges = np.flatnonzero(contains_keys(edge_keys[head], pair_keys))
            rule = CountedRule(head, body, supporting_edges, len(pair_keys), similarity)
            if len(supporting_edges) >= min_support and rule.confidence >= min_confidence:
                yield rule


def drop_subsumed_rules(
    index: GraphIndex, shorter_rules: list[CountedRule], longer_rules: list[CountedRule]
) -> list[CountedRule]:
    """Return the `longer_rules` whose support is not mostly covered by `shorter_rules` of comparable confidence."""
    max_confidences = [np.zeros(len(index.get_relation_edges(head)[0])) for head in range(index.relation_count)]
    for rule in sorted(shorter_rules, key=lambda rule: rule.confidence):
        max_confidences[rule.head][rule.supporting_edges] = rule.confidence

    def has_new_support(rule: CountedRule) -> bool:
        is_new = max_confidences[rule.head][rule.supporting_edges] < _COMPARABLE_CONFIDENCE_RATIO * rule.confidence
        return bool(np.mean(is_new) >= _MIN_NEW_SUPPORT_FRACTION)

    return list(filter(has_new_support, longer_rules))
