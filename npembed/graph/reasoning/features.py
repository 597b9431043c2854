"""The first two stages of a reasoner's prediction: retrieve each query's shortlist, and compute its features.

Neither stage sees an answer: a shortlist depends only on the query and on the training facts. Chunks of queries run
on all cores. Their boundaries depend only on the numbers of queries and entities, so results do not depend on that.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.chunking import iter_chunks
from npembed.core.workers import map_tasks
from npembed.graph.embedding import Embedding
from npembed.graph.reasoning.degree_features import DegreeSource
from npembed.graph.reasoning.ease_features import EaseSource
from npembed.graph.reasoning.embedding_features import EmbeddingSource
from npembed.graph.reasoning.feature_columns import get_default_columns, get_source_types, has_ease_columns
from npembed.graph.reasoning.feature_source import EntityScores, FeatureSource, QueryChunk
from npembed.graph.reasoning.rule_features import ConstantRuleSource, PathRuleSource
from npembed.graph.reasoning.shortlists import Shortlists, SlotTable
from npembed.graph.rules.path_rules import PathRules
from npembed.graph.rules.path_search import PathSearchConfig
from npembed.graph.scoring.top_k import select_top_by_row
from npembed.graph.triples.graph_index import GraphIndex

SHORTLIST_SIZE = 64
RULE_CANDIDATE_COUNT = 16  # the end of a shortlist, if there are embeddings
_MAX_EXTENSION_SIZE = 448
_MAX_FEATURE_MAGNITUDE = 30
_MAX_CHUNK_SIZE = 96  # queries
_MIN_CHUNK_SIZE = 8
_MAX_CHUNK_SCORE_COUNT = 2**22
_MAX_CONCURRENT_SCORE_COUNT = 2**26  # of all workers
_MAX_PREPARED_CHUNK_COUNT = 512  # bounds the memory for rules with constants


class CandidateBatch(NamedTuple):
    """The shortlists of n queries, in b blocks of k slots."""

    queries: QueryChunk
    slots: SlotTable
    features: Array  # (b, k, features); 0 for padding
    prior: Array  # (b, k) float32: the log-probability by embeddings, or else the log-confidence; 0 for padding
    unlisted_prior: Array  # (n, entities): the same, with −∞ for known answers and for the shortlist

    @property
    def shortlists(self) -> Shortlists:
        """The candidates."""
        return self.slots.shortlists


class GraphSources(NamedTuple):
    """The sources that need no embedding. Extractors for the same facts share them, and their caches."""

    path_rules: PathRuleSource
    constant_rules: ConstantRuleSource
    degrees: DegreeSource  # last, since it adds to the rules' highest confidence


def build_graph_sources(
    index: GraphIndex,
    atom_arrays: Mapping[str, Array],
    rules: PathRules,
    search_config: PathSearchConfig,
    already_linked: bool,
) -> GraphSources:
    """Return the sources for the facts in `index`, whose `index_body_atoms` are `atom_arrays`."""
    path_rules = PathRuleSource(index, rules, search_config)
    return GraphSources(path_rules, ConstantRuleSource(index, atom_arrays), DegreeSource(index, already_linked))


class FeatureExtractor:
    """Builds the `CandidateBatch` of queries, which are rows of (anchor, directed relation).

    `columns` names the features to return, in order. The default is `get_default_columns`.
    """

    def __init__(
        self, graph_sources: GraphSources, embeddings: Sequence[Embedding] = (), columns: Sequence[str] | None = None
    ) -> None:
        self.graph_sources = graph_sources
        self.index = graph_sources.path_rules.index
        self.has_embeddings = bool(embeddings)
        self.columns = tuple(columns or get_default_columns(len(embeddings)))
        sources: list[FeatureSource] = [*graph_sources, *map(EmbeddingSource, embeddings)]
        if has_ease := has_ease_columns(self.columns):
            sources.append(EaseSource(self.index))
        source_names = get_source_types(len(embeddings), has_ease)
        self.sources: Mapping[str, FeatureSource] = dict(zip(source_names, sources, strict=True))
        entity_count = self.index.entity_count
        self.chunk_size = min(
            _MAX_CHUNK_SIZE,
            max(_MIN_CHUNK_SIZE, _MAX_CHUNK_SCORE_COUNT // entity_count),
            graph_sources.path_rules.search_config.get_max_source_count(entity_count),
        )

    def map_batches[Result](
        self,
        function: Callable[[slice, CandidateBatch], Result],
        queries: Ids,
        is_extended: Array | None = None,
        is_exact: bool = True,
    ) -> Iterator[Result]:
        """Yield `function(rows, batch)` for each `chunk_size` rows of the (n, 2) `queries`. Worker threads call it.

        Adjacent queries with the same anchor share a path search. A query with many known answers has many missing
        ones, so its shortlist is extended, unless the mask `is_extended` is False for it. See `QueryChunk` for
        `is_exact`.
        """
        is_extended = np.ones(len(queries), bool) if is_extended is None else is_extended
        chunk_size = self.chunk_size
        max_worker_count = max(2, _MAX_CONCURRENT_SCORE_COUNT // (chunk_size * self.index.entity_count))

        def map_part(part: slice) -> Iterator[Result]:
            prepared = {source: source.prepare(queries[part]) for source in self.sources.values()}

            def process_chunk(part_rows: slice) -> Result:
                rows = slice(part.start + part_rows.start, part.start + part_rows.stop)
                chunk = QueryChunk(queries[part], part_rows, self.index, prepared, is_exact)
                return function(rows, self._extract_batch(chunk, is_extended[rows]))

            return map_tasks(process_chunk, list(iter_chunks(len(queries[part]), chunk_size)), max_worker_count)

        for part in iter_chunks(len(queries), _MAX_PREPARED_CHUNK_COUNT * chunk_size):
            yield from map_part(part)

    def _extract_batch(self, queries: QueryChunk, is_extended: Array) -> CandidateBatch:
        sizes = SHORTLIST_SIZE + is_extended * np.minimum(queries.known_counts // 2, _MAX_EXTENSION_SIZE)
        shortlists, prior = self._retrieve_candidates(queries, sizes)
        slots = SlotTable(shortlists, queries.entity_count)
        features = self._compute_features(queries, slots)
        listed_prior = np.where(shortlists.mask, prior.take(slots.cells), 0)
        prior.put(slots.listed_cells, -np.inf)
        return CandidateBatch(queries, slots, features, listed_prior, prior)

    def _retrieve_candidates(self, queries: QueryChunk, sizes: Ids) -> tuple[Shortlists, Array]:
        """Return up to `sizes` candidates: the best by the prior, then the best others by confidence; and the prior."""
        scores = EntityScores(queries)
        for source in self.sources.values():
            source.score_entities(queries, scores)
        confidence = scores.confidence
        if scores.log_probabilities:
            prior = reduce(np.add, scores.log_probabilities)
            if len(scores.log_probabilities) > 1:
                prior /= len(scores.log_probabilities)
            by_prior = select_top_by_row(prior, sizes - RULE_CANDIDATE_COUNT)
            confidence[by_prior] = -np.inf
            confidence.put(queries.known_cells, -np.inf)
            by_confidence = select_top_by_row(confidence, np.full(len(sizes), RULE_CANDIDATE_COUNT))
            rows, candidates = map(np.concatenate, zip(by_prior, by_confidence, strict=True))
            candidates = candidates.take(np.argsort(rows, kind="stable"))
        else:
            prior = np.log(confidence + 1e-5)
            prior.put(queries.known_cells, -np.inf)
            confidence.put(queries.known_cells, -np.inf)
            rows, candidates = select_top_by_row(confidence, sizes)
        return Shortlists.from_candidates(np.bincount(rows, minlength=len(sizes)), candidates), prior

    def _compute_features(self, queries: QueryChunk, slots: SlotTable) -> Array:
        """Return the (blocks, block size, features) of all sources, in the order of `columns`."""
        by_name = {
            f"{source_name}/{feature_name}": values
            for source_name, source in self.sources.items()
            for feature_name, values in zip(source.feature_names, source.compute_features(queries, slots), strict=True)
        }
        columns = np.empty((len(self.columns), *slots.cells.shape), np.float32)
        for column, name in zip(columns, self.columns, strict=True):
            column[...] = by_name[name]
        columns.clip(-_MAX_FEATURE_MAGNITUDE, _MAX_FEATURE_MAGNITUDE, out=columns)
        features = np.ascontiguousarray(np.moveaxis(columns, 0, -1))
        features[~slots.shortlists.mask] = 0
        return features
