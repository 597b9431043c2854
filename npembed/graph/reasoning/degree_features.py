"""The feature source for degrees and other statistics of the anchor's and the candidate's edges."""

from collections.abc import Iterator

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.reasoning.feature_source import EntityScores, FeatureSource, QueryChunk, scale_counts
from npembed.graph.reasoning.shortlists import SlotTable
from npembed.graph.triples.adjacency import invert_relation
from npembed.graph.triples.caching import IdCache
from npembed.graph.triples.graph_index import GraphIndex

_MAX_ANCHOR_EDGE_COUNT = 1000  # for the domain overlaps
_CANDIDATE_FEATURES = ("candidate_relation_degree", "candidate_degree", "is_linked", "is_anchor")
_QUERY_FEATURES = ("known_count", "anchor_degree", "has_no_known_answer", "max_domain_overlap", "min_domain_overlap")


class DegreeSource(FeatureSource):
    """Degrees and relation domains. The feature "is_linked" is 0 unless `already_linked` is set."""

    type_name = "degrees"
    feature_names = (*_CANDIDATE_FEATURES, *_QUERY_FEATURES)

    def __init__(self, index: GraphIndex, already_linked: bool) -> None:
        self.already_linked = already_linked
        self._index = index
        max_cache_size = max(4, 2**24 // index.entity_count)
        self.relation_degrees = IdCache(index.compute_relation_degrees, max_cache_size)
        self.domain_overlaps = IdCache(index.compute_domain_overlaps, max(4, 2**22 // index.relation_count))
        self._degree_tie_breaks = 1e-8 * np.log1p(index.adjacency.degrees)
        self._tie_breaks = IdCache(self._compute_tie_breaks, max_cache_size)

    def score_entities(self, queries: QueryChunk, scores: EntityScores) -> None:
        """Add amounts far below any confidence, which order entities by their degree as answers, then by degree."""
        for confidence, directed_relation in zip(scores.confidence, queries.directed_relations.tolist(), strict=True):
            confidence += self._tie_breaks[directed_relation]

    def compute_features(self, queries: QueryChunk, slots: SlotTable) -> Iterator[Array]:
        """Yield the features of each candidate, followed by those that all candidates of a query share."""
        adjacency = self._index.adjacency
        shortlists = slots.shortlists
        inverses = invert_relation(queries.directed_relations, self._index.relation_count).tolist()
        entities_by_query = np.split(shortlists.entities, shortlists.first_blocks[1:])
        answer_degrees = [
            self.relation_degrees[r].take(ids) for r, ids in zip(inverses, entities_by_query, strict=True)
        ]
        yield scale_counts(np.concatenate(answer_degrees))
        yield scale_counts(adjacency.degrees.take(shortlists.entities))
        rows, edges = adjacency.find_edges(queries.anchors)
        is_linked = np.zeros(shortlists.entities.shape, bool)
        is_linked.put(
            slots.find_slots(rows * queries.entity_count + adjacency.targets.take(edges))[1], self.already_linked
        )
        yield is_linked
        yield shortlists.entities == shortlists.broadcast(queries.anchors)

        anchor_degrees = adjacency.degrees.take(queries.anchors)
        query_features = scale_counts(queries.known_counts), scale_counts(anchor_degrees), queries.known_counts == 0
        yield from map(shortlists.broadcast, (*query_features, *self._compute_overlap_range(queries, anchor_degrees)))

    def _compute_overlap_range(self, queries: QueryChunk, anchor_degrees: Ids) -> tuple[Array, Array]:
        """Return each query's largest and smallest overlap with a domain that contains its anchor."""
        adjacency = self._index.adjacency
        starts = adjacency.starts.take(queries.anchors)
        counts = np.minimum(anchor_degrees, _MAX_ANCHOR_EDGE_COUNT)
        ranges = zip(queries.directed_relations.tolist(), starts.tolist(), (starts + counts).tolist(), strict=True)
        overlaps = np.concatenate(
            [self.domain_overlaps[r].take(adjacency.directed_relations[start:stop]) for r, start, stop in ranges]
        )
        rows = np.arange(len(queries)).repeat(counts)
        maxima = np.zeros(len(queries))
        minima = np.ones(len(queries))
        np.maximum.at(maxima, rows, overlaps)
        np.minimum.at(minima, rows, overlaps)
        return maxima, minima

    def _compute_tie_breaks(self, directed_relation: int) -> Array:
        answer_degrees = self.relation_degrees[invert_relation(directed_relation, self._index.relation_count)]
        answers = np.flatnonzero(answer_degrees > 0)
        tie_breaks = self._degree_tie_breaks.astype(np.float32)
        tie_breaks[answers] = 1e-6 * np.log1p(answer_degrees[answers]) + self._degree_tie_breaks[answers]
        return tie_breaks
