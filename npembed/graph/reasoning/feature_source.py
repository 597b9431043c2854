"""`FeatureSource`: the interface through which rules, degrees and embeddings supply the reranker's input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.reasoning.shortlists import SlotTable
from npembed.graph.triples.graph_index import GraphIndex


class QueryChunk:
    """The `rows` of a call's queries (anchor, directed relation), and the intermediate results for them.

    `prepared` has each source's result of `prepare`. With `is_exact`, embeddings multiply in float64, so that a query's
    scores do not depend on the rest of its chunk.
    """

    def __init__(
        self, queries: Ids, rows: slice, index: GraphIndex, prepared: Mapping["FeatureSource", Any], is_exact: bool
    ) -> None:
        self.rows = rows
        self.anchors, self.directed_relations = queries[rows].astype(np.intp).T
        self.entity_count = index.entity_count
        self.prepared = prepared
        self.is_exact = is_exact
        known_rows, self.known_answers = index.adjacency.find_targets(self.anchors, self.directed_relations)
        self.known_counts = np.bincount(known_rows, minlength=len(self))
        self.known_cells = known_rows * index.entity_count + self.known_answers
        self._results: dict[Callable[..., Any], Any] = {}

    def __len__(self) -> int:
        return len(self.anchors)

    def compute_once[Result](self, function: Callable[["QueryChunk"], Result]) -> Result:
        """Return `function(self)`, which is cached. A source reuses its work from retrieval this way."""
        if function not in self._results:
            self._results[function] = function(self)
        result: Result = self._results[function]
        return result


class EntityScores:
    """What the sources contribute to retrieval, as (queries, entities) float32 tables."""

    def __init__(self, queries: QueryChunk) -> None:
        self.confidence = np.zeros((len(queries), queries.entity_count), np.float32)
        self.log_probabilities: list[Array] = []  # their mean is the prior

    def add_groundings(self, cells: Ids, confidence: Array) -> None:
        """Raise the confidence of the flat indices `cells` to at least `confidence`."""
        np.maximum.at(self.confidence.reshape(-1), cells, confidence)


class FeatureSource(ABC):
    """Scores entities for retrieval, and computes named features of the retrieved candidates.

    Several threads call a source at once, so it stores intermediate results with `QueryChunk.compute_once`.
    Model files record `type_name` and `feature_names`, so neither can be changed without a migration.
    """

    type_name: ClassVar[str]
    feature_names: tuple[str, ...]

    def prepare(self, queries: Ids) -> Any:
        """Return the result of any work that is cheaper for all (n, 2) `queries` of a call than for each chunk."""
        return None

    @abstractmethod
    def score_entities(self, queries: QueryChunk, scores: EntityScores) -> None:
        """Add this source's part to `scores`."""

    @abstractmethod
    def compute_features(self, queries: QueryChunk, slots: SlotTable) -> Iterator[Array]:
        """Yield an array for each of `feature_names`, which broadcasts to the shape of the shortlists' blocks."""


def scale_counts(counts: Any) -> Array:
    """Return log(1 + counts) / 3 in float32, which brings counts to about unit range."""
    return np.log(np.asarray(counts, np.float32) + 1) / 3
