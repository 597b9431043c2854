"""`GraphIndex`: a graph's edges, indexed by entity and by directed relation.

The domain of a directed relation is the set of entities that are the source of one of its edges.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.triples.adjacency import Adjacency, add_inverse_edges, encode_pairs, freeze_array
from npembed.graph.triples.grouping import compute_starts, concatenate_ranges
from npembed.graph.triples.sets import deduplicate_keys, is_first_occurrence


class _RelationEdges(NamedTuple):
    """Edge ids in order of directed relation."""

    edges: Ids
    starts: Ids  # (directed relations + 1,)


class Domains(NamedTuple):
    """The distinct directed relations of each entity's edges, in order of entity."""

    directed_relations: Ids
    counts: Ids  # (entities,)
    starts: Ids  # (entities,)
    sizes: Ids  # (directed relations,): the number of entities in each domain


@dataclass(frozen=True, eq=False)
class GraphIndex:
    """An immutable index of (n, 3) `triples`, which the caller must not modify.

    Each sort order is built on first use, as read-only arrays, and is not pickled. Callers cache the results of the
    methods themselves, in an `IdCache`.
    """

    triples: Triples
    entity_count: int
    relation_count: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "triples", freeze_array(self.triples.view()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.triples, self.entity_count, self.relation_count)

    def to_arrays(self) -> dict[str, Array]:
        """Return the sort orders as a model file stores them."""
        relation_dtype = np.min_scalar_type(self.directed_relation_count)
        return {
            "directed_relations": self.adjacency.directed_relations.astype(relation_dtype),
            "targets": self.adjacency.targets,
            "degrees": self.adjacency.degrees,
            "relation_edges": self._relation_edges.edges,
            "relation_starts": self._relation_edges.starts,
            "domain_relations": self.domains.directed_relations,
            "domain_counts": self.domains.counts,
            "domain_sizes": self.domains.sizes,
        }

    @classmethod
    def from_arrays(cls, triples: Triples, arrays: Mapping[str, Array]) -> Self:
        """Return the index of `triples` whose `to_arrays` gave `arrays`, without sorting."""
        index = cls(triples, len(arrays["degrees"]), len(arrays["domain_sizes"]) // 2)
        vars(index).update(
            adjacency=Adjacency(arrays["directed_relations"].astype(np.int32), arrays["targets"], arrays["degrees"]),
            _relation_edges=_RelationEdges(arrays["relation_edges"], arrays["relation_starts"]),
            domains=_build_domains(arrays["domain_relations"], arrays["domain_counts"], arrays["domain_sizes"]),
        )
        return index

    @property
    def directed_relation_count(self) -> int:
        """The number of relations and their inverses."""
        return 2 * self.relation_count

    @cached_property
    def adjacency(self) -> Adjacency:
        """The edges of all directed relations, by source."""
        sources, directed_relations, targets = add_inverse_edges(self.triples.astype(np.int32), self.relation_count).T
        order = np.argsort(encode_pairs(sources, targets), kind="stable")
        return Adjacency(directed_relations[order], targets[order], np.bincount(sources, minlength=self.entity_count))

    @cached_property
    def domains(self) -> Domains:
        """The domains that each entity is in."""
        keys = deduplicate_keys(encode_pairs(self.adjacency.sources, self.adjacency.directed_relations))
        directed_relations = (keys & 2**32 - 1).astype(np.min_scalar_type(self.directed_relation_count))
        counts = np.bincount(keys >> 32, minlength=self.entity_count).astype(np.int32)
        sizes = np.bincount(directed_relations, minlength=self.directed_relation_count)
        return _build_domains(directed_relations, counts, sizes)

    @cached_property
    def _relation_edges(self) -> _RelationEdges:
        directed_relations = self.adjacency.directed_relations.astype(np.min_scalar_type(self.directed_relation_count))
        edges = np.argsort(directed_relations, kind="stable").astype(np.int32)
        edge_counts = np.bincount(directed_relations, minlength=self.directed_relation_count)
        return _RelationEdges(freeze_array(edges), freeze_array(np.append(0, np.cumsum(edge_counts))))

    def count_relation_edges(self) -> Ids:
        """Return the number of edges of each directed relation."""
        return np.diff(self._relation_edges.starts)

    def get_relation_edges(self, directed_relation: int) -> tuple[Ids, Ids]:
        """Return the (sources, targets) of the edges of `directed_relation`, sorted by source and then by target."""
        edges, starts = self._relation_edges
        edges = edges[starts[directed_relation] : starts[directed_relation + 1]].astype(np.intp)
        return self.adjacency.sources.take(edges), self.adjacency.targets.take(edges)

    def build_relation_adjacency(self, directed_relation: int, keep_mask: Array | slice = slice(None)) -> Adjacency:
        """Return the adjacency of the edges of `directed_relation`, filtered by `keep_mask`."""
        sources, targets = (column[keep_mask] for column in self.get_relation_edges(directed_relation))
        degrees = np.bincount(sources, minlength=self.entity_count)
        return Adjacency(np.full(len(sources), directed_relation), targets.astype(np.intp), degrees)

    def compute_relation_degrees(self, directed_relation: int) -> Ids:
        """Return each entity's number of outgoing edges of `directed_relation`."""
        return np.bincount(self.get_relation_edges(directed_relation)[0], minlength=self.entity_count).astype(np.int32)

    def compute_domain_overlaps(self, directed_relation: int) -> Array:
        """Return, for each directed relation, the fraction of its domain that is in that of `directed_relation`."""
        domains = self.domains
        sources = self.get_relation_edges(directed_relation)[0]
        entities = sources[is_first_occurrence(sources)]
        overlapping = domains.directed_relations.take(
            concatenate_ranges(domains.starts.take(entities), domains.counts.take(entities))
        )
        return np.bincount(overlapping, minlength=self.directed_relation_count) / np.maximum(domains.sizes, 1)

    def reduce_over_domains(self, ufunc: np.ufunc, values: Array, initial: float) -> Array:
        """Return each entity's reduction of the `values` of its domains' directed relations, or else `initial`."""
        domains = self.domains
        has_edge = domains.counts > 0
        results = np.full(self.entity_count, initial, float)
        results[has_edge] = ufunc.reduceat(values.take(domains.directed_relations), domains.starts[has_edge])
        return results

    def compute_missing_edge_prior(self, directed_relation: int) -> Array:
        """Return a score of how likely each entity is to lack an edge of `directed_relation`.

        It is the entity's number of such edges, plus the largest overlap of a domain that contains the entity.
        """
        max_overlaps = self.reduce_over_domains(np.maximum, self.compute_domain_overlaps(directed_relation), 0)
        return self.compute_relation_degrees(directed_relation) + max_overlaps


def _build_domains(directed_relations: Ids, counts: Ids, sizes: Ids) -> Domains:
    return Domains(*map(freeze_array, (directed_relations, counts, compute_starts(counts), sizes)))
