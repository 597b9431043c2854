"""Path rules: head(x, y) ← b₁(x, z), b₂(z, ·), …, bₖ(·, y). They contain no constants.

A rule's body support is the number of distinct (x, y) that its body joins, and its support is how many of those are
facts. The PCA body support counts only the x that have an edge of the head (the partial completeness assumption).

    standard confidence = support / (body support + 5)
    PCA confidence      = support / (PCA body support + 5)
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.chunking import iter_chunks
from npembed.core.errors import import_optional
from npembed.core.workers import map_tasks
from npembed.graph.rules.path_search import PathEndpoints, PathSearchConfig, find_path_endpoints
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import expand_ranges, find_matches
from npembed.graph.triples.sets import deduplicate_keys

CONFIDENCE_PSEUDOCOUNT = 5
MIN_SUPPORT = 2
_MAX_SOURCE_COUNT = 50_000
_SOURCE_CHUNK_SIZE = 16
_HASH_TABLE_SIZE = 2**20


class RuleMatches(NamedTuple):
    """The rules that apply to queries. Rule `rule_ids[i]` has the body at `body_indices[i]` of a `PathEndpoints`."""

    query_indices: Ids
    body_indices: Ids
    rule_ids: Ids


class PathRules(NamedTuple):
    """Rules sorted by head and then by body. Those with head h have the ids from `starts[h]` to `starts[h + 1]`."""

    starts: Ids
    bodies: Ids
    support: Ids
    body_support: Ids
    pca_body_support: Ids

    def compute_keys(self, config: PathSearchConfig) -> Ids:
        """Return the ascending key head · body_count + body of each rule, and a sentinel above all keys."""
        heads = np.arange(len(self.starts)).repeat(np.diff(self.starts, append=len(self.bodies) + 1))
        return heads * config.body_count + np.pad(self.bodies, (0, 1))

    def compute_pca_confidence(self, rule_ids: Ids) -> Array:
        """Return the smoothed confidence of `rule_ids` under the partial completeness assumption (PCA)."""
        denominator = self.pca_body_support[rule_ids] + CONFIDENCE_PSEUDOCOUNT
        return np.divide(self.support[rule_ids], denominator, dtype=np.float32)

    def compute_standard_confidence(self, rule_ids: Ids) -> Array:
        """Return the smoothed confidence of `rule_ids`, for which every missing edge is a counterexample."""
        denominator = self.body_support[rule_ids] + CONFIDENCE_PSEUDOCOUNT
        return np.divide(self.support[rule_ids], denominator, dtype=np.float32)


def match_rules(
    rule_keys: Ids, heads: Ids, source_indices: Ids, endpoints: PathEndpoints, body_count: int
) -> RuleMatches:
    """Return the rules for the directed relations `heads` whose body leaves the corresponding source."""
    body_counts = np.diff(endpoints.offsets).take(source_indices)
    query_indices, body_indices = expand_ranges(endpoints.offsets.take(source_indices), body_counts)
    keys = (heads.astype(np.int64) * body_count).repeat(body_counts) + endpoints.bodies.take(body_indices)
    rule_ids = rule_keys.searchsorted(keys)
    matched = np.flatnonzero(rule_keys.take(rule_ids) == keys)
    return RuleMatches(query_indices.take(matched), body_indices.take(matched), rule_ids.take(matched))


class _BodyCounts(NamedTuple):
    """For each of some sources, `body_counts` consecutive bodies with their numbers of endpoints."""

    body_counts: Ids
    bodies: Ids
    endpoint_counts: Ids


def count_path_rules(index: GraphIndex, config: PathSearchConfig, report: Callable[[float], None]) -> PathRules:
    """Search from every entity, or from a sample in a large graph, and return the rules with `MIN_SUPPORT`."""
    sparse = import_optional("scipy.sparse", "reasoner")
    sources = _select_sources(index)
    chunk_size = min(_SOURCE_CHUNK_SIZE, config.get_max_source_count(index.entity_count))
    chunks = [sources[rows] for rows in iter_chunks(len(sources), chunk_size)]
    supporting_keys = []
    body_counts = []
    for chunk_keys, chunk_counts in map_tasks(partial(_search_sources, index, config), chunks):
        supporting_keys.append(chunk_keys)
        body_counts.append(chunk_counts)
        report(len(body_counts) / len(chunks))
    keys, support = np.unique(np.concatenate(supporting_keys), return_counts=True)
    del supporting_keys
    keys = keys[support >= MIN_SUPPORT]
    support = support[support >= MIN_SUPPORT].astype(np.int32)
    bodies = (keys % config.body_count).astype(config.body_dtype)
    starts = np.searchsorted(keys // config.body_count, np.arange(config.directed_relation_count + 1))

    # The sentinel keeps every result of searchsorted in range.
    rule_bodies: Ids = np.concatenate([deduplicate_keys(bodies), [config.body_count]], dtype=config.body_dtype)
    endpoint_counts = _build_count_matrix(body_counts, rule_bodies)
    columns = rule_bodies.searchsorted(bodies)

    def count_pca_body_support(head: int) -> Ids:
        has_head = sparse.csr_array((index.compute_relation_degrees(head)[None, sources] > 0).astype(np.int32))
        return (has_head @ endpoint_counts).toarray()[0, columns[starts[head] : starts[head + 1]]]

    by_head = map_tasks(count_pca_body_support, np.flatnonzero(np.diff(starts)).tolist())
    pca_body_support = np.concatenate([np.empty(0, np.int32), *by_head])
    body_support = (np.ones(len(sources), np.int32) @ endpoint_counts)[columns]
    return PathRules(starts, bodies, support, body_support, pca_body_support)


def _search_sources(index: GraphIndex, config: PathSearchConfig, sources: Ids) -> tuple[Ids, _BodyCounts]:
    """Return the key of a (head, body) once for each pair that supports it, and the counts of all bodies."""
    adjacency = index.adjacency
    endpoints = find_path_endpoints(adjacency, sources, config)
    cells = endpoints.compute_cells(index.entity_count)
    source_indices, edges = adjacency.find_edges(sources)
    edge_cells = source_indices * index.entity_count + adjacency.targets.take(edges)
    # A hash excludes most endpoints that are not neighbors, before the exact search.
    is_neighbor = np.zeros(_HASH_TABLE_SIZE, bool)
    is_neighbor[edge_cells & _HASH_TABLE_SIZE - 1] = True
    adjacent = np.flatnonzero(is_neighbor.take(cells & _HASH_TABLE_SIZE - 1))
    rows, edge_indices = find_matches(edge_cells, cells.take(adjacent))
    bodies = endpoints.bodies.take(endpoints.starts.searchsorted(adjacent.take(rows), side="right") - 1)
    heads = adjacency.directed_relations.take(edges.take(edge_indices)).astype(np.int64)
    is_tautology = bodies == heads + 1
    counts = _BodyCounts(
        np.diff(endpoints.offsets), endpoints.bodies.astype(config.body_dtype), endpoints.counts.astype(np.uint16)
    )
    return (heads * config.body_count + bodies)[~is_tautology], counts


def _build_count_matrix(chunks: list[_BodyCounts], rule_bodies: Ids) -> Any:
    """Return the sparse (sources, rule bodies) endpoint counts. `chunks` is overwritten to limit peak memory."""

    def select_rule_bodies(chunk: _BodyCounts) -> _BodyCounts:
        columns = rule_bodies.searchsorted(chunk.bodies)
        kept = np.flatnonzero(rule_bodies.take(columns) == chunk.bodies)
        kept_counts = np.diff(kept.searchsorted(np.cumsum(chunk.body_counts)), prepend=0)
        return _BodyCounts(kept_counts, columns.take(kept).astype(np.int32), chunk.endpoint_counts.take(kept))

    for chunk_index, chunk in enumerate(map_tasks(select_rule_bodies, chunks)):
        chunks[chunk_index] = chunk
    row_sizes, columns, counts = (np.concatenate(part, dtype=np.int32) for part in zip(*chunks, strict=True))
    offsets = np.append(0, np.cumsum(row_sizes)).astype(np.int32)
    shape = len(row_sizes), len(rule_bodies)
    return import_optional("scipy.sparse", "reasoner").csr_array((counts, columns, offsets), shape=shape)


def _select_sources(index: GraphIndex) -> Ids:
    """Return the entities to search from. A sample favors those of rare relations, which would otherwise lack rules."""
    if index.entity_count <= _MAX_SOURCE_COUNT:
        return np.arange(index.entity_count)
    min_domain_sizes = index.reduce_over_domains(np.minimum, index.domains.sizes, np.inf)
    priorities = min_domain_sizes * np.random.default_rng(0).random(index.entity_count)
    return np.sort(np.argsort(priorities)[:_MAX_SOURCE_COUNT])
