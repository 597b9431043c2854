"""Feature sources for path rules and for rules with constants.

The confidences of the groundings that predict a candidate are pooled into their maximum, the next lower value
("second"), the noisy-or −Σ log(1 − confidence), and their count. A "relative" feature is a logarithm minus its
maximum over the query's candidates.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.workers import map_tasks
from npembed.graph.reasoning.feature_source import EntityScores, FeatureSource, QueryChunk, scale_counts
from npembed.graph.reasoning.shortlists import Shortlists, SlotTable
from npembed.graph.rules.constant_rules import AnchorRules, CandidateRules, ConstantRuleIndex
from npembed.graph.rules.path_rules import PathRules, RuleMatches, match_rules
from npembed.graph.rules.path_search import PathEndpoints, PathSearchConfig, find_path_endpoints
from npembed.graph.triples.adjacency import invert_relation
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import compute_starts, concatenate_ranges, group_indices

_STATISTICS = ("max", "second", "noisy_or")
_MAX_LINEAR_VALUE = 3


class _Groundings(NamedTuple):
    """Rules predict the `cells` of a (queries, entities) table with `confidence`."""

    cells: Ids
    confidence: Array


class _PathMatches(NamedTuple):
    source_indices: Ids  # of each query's anchor
    endpoints: PathEndpoints  # of all bodies, with or without a rule
    rules: RuleMatches
    groundings: _Groundings  # in order of `rules`


class PathRuleSource(FeatureSource):
    """Path rules. A rule's "specific" confidence is its PCA confidence divided by the entities that it predicts."""

    type_name = "path_rules"
    feature_names = (
        *(f"{kind}_{statistic}_log" for kind in ("pca", "standard", "specific") for statistic in _STATISTICS),
        *(f"pca_{statistic}" for statistic in _STATISTICS),
        "pca_max_relative",
        "pca_noisy_or_relative",
        "rule_count",
        "body_count",
    )

    def __init__(self, index: GraphIndex, rules: PathRules, search_config: PathSearchConfig) -> None:
        self.index = index
        self.rules = rules
        self.search_config = search_config
        self._rule_keys = rules.compute_keys(search_config)

    def score_entities(self, queries: QueryChunk, scores: EntityScores) -> None:
        """Add the PCA confidence of each rule that predicts an entity."""
        scores.add_groundings(*queries.compute_once(self._find_matches).groundings)

    def compute_features(self, queries: QueryChunk, slots: SlotTable) -> Iterator[Array]:
        """Yield the pooled confidences, and the number of distinct bodies that reach each candidate."""
        shortlists = slots.shortlists
        source_indices, endpoints, rules, groundings = queries.compute_once(self._find_matches)
        indices, grounding_slots = slots.find_slots(groundings.cells)
        endpoint_counts = endpoints.counts.take(rules.body_indices)
        rule_indices = np.arange(len(endpoint_counts)).repeat(
            np.diff(indices.searchsorted(endpoint_counts.cumsum()), prepend=0)
        )
        pca = groundings.confidence.take(indices)
        standard = self.rules.compute_standard_confidence(rules.rule_ids).take(rule_indices)
        specific = pca / endpoint_counts.astype(np.float32).take(rule_indices)
        pooled = [_pool_confidences(grounding_slots, values, shortlists) for values in (pca, standard, specific)]
        logs = _scale_confidences(np.concatenate(pooled))
        yield from logs
        yield from np.minimum(pooled[0], _MAX_LINEAR_VALUE)
        pca_max_log, _, pca_noisy_or_log = logs[: len(_STATISTICS)]
        yield shortlists.subtract_max(pca_max_log)
        yield shortlists.subtract_max(pca_noisy_or_log)
        yield _count_groundings(grounding_slots, shortlists)
        entity_count = queries.entity_count
        body_counts = np.zeros((len(endpoints.offsets) - 1) * entity_count, np.int32)
        np.add.at(body_counts, endpoints.compute_cells(entity_count), np.int32(1))
        yield scale_counts(body_counts.take(shortlists.broadcast(source_indices * entity_count) + shortlists.entities))

    def find_rules(self, anchors: Ids, heads: Ids) -> tuple[Ids, PathEndpoints, RuleMatches]:
        """Return each anchor's index among the distinct ones, their paths' endpoints, and the rules for `heads`."""
        sources, source_indices = np.unique(anchors, return_inverse=True)
        endpoints = find_path_endpoints(self.index.adjacency, sources, self.search_config)
        rules = match_rules(self._rule_keys, heads, source_indices, endpoints, self.search_config.body_count)
        return source_indices, endpoints, rules

    def _find_matches(self, queries: QueryChunk) -> _PathMatches:
        source_indices, endpoints, rules = self.find_rules(queries.anchors, queries.directed_relations)
        counts = endpoints.counts.take(rules.body_indices)
        cells = endpoints.entities.take(concatenate_ranges(endpoints.starts.take(rules.body_indices), counts))
        cells += (rules.query_indices * queries.entity_count).repeat(counts)
        confidence = self.rules.compute_pca_confidence(rules.rule_ids).repeat(counts)
        return _PathMatches(source_indices, endpoints, rules, _Groundings(cells, confidence))


class ConstantRuleSource(FeatureSource):
    """Rules with constants. A feature's prefix names the rule's subject: the "anchor" or the "candidate"."""

    type_name = "constant_rules"
    feature_names = tuple(
        f"{subject}_{name}"
        for subject in ("anchor", "candidate")
        for name in (*(f"{statistic}_log" for statistic in _STATISTICS), *_STATISTICS, "max_relative", "rule_count")
    )

    def __init__(self, index: GraphIndex, atom_arrays: Mapping[str, Array]) -> None:
        self.rules = ConstantRuleIndex(index, atom_arrays)
        self._relation_count = index.relation_count

    def prepare(self, queries: Ids) -> tuple[AnchorRules, CandidateRules]:
        """Count the rules that `queries` need, one directed relation at a time. Return them in order of query."""

        def count_rules(group: tuple[int, Ids]) -> tuple[AnchorRules, CandidateRules]:
            head, rows = group
            anchor_rules = self.rules.count_anchor_rules(head, queries[rows, 0])
            candidate_rules = self.rules.count_candidate_rules(
                invert_relation(head, self._relation_count), queries[rows, 0]
            )
            return (
                anchor_rules._replace(query_indices=rows.take(anchor_rules.query_indices)),
                candidate_rules._replace(query_indices=rows.take(candidate_rules.query_indices)),
            )

        anchor_parts, candidate_parts = zip(*map_tasks(count_rules, list(group_indices(queries[:, 1]))), strict=True)
        offsets = compute_starts(np.array([len(part.constants) for part in anchor_parts]))
        shifted = [
            part._replace(starts=part.starts + offset) for part, offset in zip(anchor_parts, offsets, strict=True)
        ]
        *range_columns, constants, confidence = map(np.concatenate, zip(*shifted, strict=True))
        candidate_columns = list(map(np.concatenate, zip(*candidate_parts, strict=True)))
        anchor_rules = AnchorRules._make([*_sort_by_query(range_columns), constants, confidence])
        return anchor_rules, CandidateRules._make(_sort_by_query(candidate_columns))

    def score_entities(self, queries: QueryChunk, scores: EntityScores) -> None:
        """Add the confidence of each rule that predicts an entity."""
        for groundings in queries.compute_once(self._find_groundings):
            scores.add_groundings(*groundings)

    def compute_features(self, queries: QueryChunk, slots: SlotTable) -> Iterator[Array]:
        """Yield the pooled confidences of the anchor rules, followed by those of the candidate rules."""
        for cells, confidence in queries.compute_once(self._find_groundings):
            indices, grounding_slots = slots.find_slots(cells)
            pooled = _pool_confidences(grounding_slots, confidence.take(indices), slots.shortlists)
            logs = _scale_confidences(pooled)
            yield from logs
            yield from np.minimum(pooled, _MAX_LINEAR_VALUE)
            yield slots.shortlists.subtract_max(logs[0])
            yield _count_groundings(grounding_slots, slots.shortlists)

    def _find_groundings(self, queries: QueryChunk) -> tuple[_Groundings, _Groundings]:
        """Return the groundings of the anchor rules and of the candidate rules."""

        def expand_rules(rules: AnchorRules | CandidateRules, entities: Ids) -> tuple[slice, Ids, Ids]:
            ranges = slice(*rules.query_indices.searchsorted([queries.rows.start, queries.rows.stop]))
            entries = concatenate_ranges(rules.starts[ranges], rules.counts[ranges])
            cells = ((rules.query_indices[ranges] - queries.rows.start) * queries.entity_count).repeat(
                rules.counts[ranges]
            )
            cells += entities.take(entries)
            return ranges, entries, cells

        anchor_rules, candidate_rules = queries.prepared[self]
        _, entries, anchor_cells = expand_rules(anchor_rules, anchor_rules.constants)
        ranges, _, candidate_cells = expand_rules(candidate_rules, self.rules.subjects)
        return (
            _Groundings(anchor_cells, anchor_rules.confidence.take(entries)),
            _Groundings(candidate_cells, candidate_rules.confidence[ranges].repeat(candidate_rules.counts[ranges])),
        )


def _sort_by_query(columns: list[Array]) -> list[Array]:
    """Return `columns` in stable order of the first, which has query indices."""
    order = np.argsort(columns[0], kind="stable")
    return [column.take(order) for column in columns]


def _pool_confidences(slots: Ids, confidence: Array, shortlists: Shortlists) -> Array:
    """Return the `_STATISTICS` of `confidence` for each slot, as (3, blocks, block size)."""
    slot_count = shortlists.entities.size
    maximum, second, noisy_or = pooled = np.zeros((len(_STATISTICS), slot_count), np.float32)
    np.maximum.at(maximum, slots, confidence)
    np.maximum.at(second, slots, confidence * (confidence < maximum.take(slots)))
    noisy_or[:] = np.bincount(slots, -np.log(1 - confidence), slot_count)
    return pooled.reshape(-1, *shortlists.entities.shape)


def _count_groundings(slots: Ids, shortlists: Shortlists) -> Array:
    return scale_counts(np.bincount(slots, minlength=shortlists.entities.size)).reshape(shortlists.entities.shape)


def _scale_confidences(values: Array) -> Array:
    return np.log(values + 1e-3) / 3 + 1
