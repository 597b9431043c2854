"""The feature source for EASE, a linear model of the answers that occur together. It serves user–item graphs."""

from collections.abc import Iterator

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.reasoning.feature_source import EntityScores, FeatureSource, QueryChunk
from npembed.graph.reasoning.shortlists import SlotTable
from npembed.graph.scoring.ease import MAX_SIDE_SIZE, EaseSolution, RelationMatrix, count_smaller_side
from npembed.graph.triples.adjacency import invert_relation
from npembed.graph.triples.caching import IdCache
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import group_indices

_MAX_RELATION_COUNT = 5
# A model file stores no EASE weights, since they follow from its facts. Changing these changes its answers.
_DEGREE_EXPONENT = 0.2
_RELATIVE_PENALTY = 3.5  # times the mean eigenvalue of the smaller Gram matrix
_UNIFORM_MASS = 0.3  # added to the positive scores, which sum to 1


def is_ease_applicable(index: GraphIndex) -> bool:
    """Return whether there are few relations, each has a small side, and the largest one is bipartite."""
    if index.relation_count > _MAX_RELATION_COUNT:
        return False
    edges = [index.get_relation_edges(relation) for relation in range(index.relation_count)]
    is_bipartite = not np.isin(*max(edges, key=lambda endpoints: len(endpoints[0]))).any()
    return is_bipartite and all(count_smaller_side(heads, tails) <= MAX_SIDE_SIZE for heads, tails in edges)


class EaseSource(FeatureSource):
    """EASE on each relation's matrix, in which a fact has less weight the higher the degrees of its two entities."""

    type_name = "ease"
    feature_names = ("log_probability", "score", "score_relative")

    def __init__(self, index: GraphIndex) -> None:
        self._index = index
        self._solutions = IdCache(self._solve_relation, None)
        self._degree_scales = IdCache(self._compute_degree_scales, None)

    def prepare(self, queries: Ids) -> None:
        """Solve the relations of `queries`, so that worker threads do not each solve them."""
        for relation in np.unique(queries[:, 1] % self._index.relation_count).tolist():
            self._solutions[relation]

    def score_entities(self, queries: QueryChunk, scores: EntityScores) -> None:
        """Add the logarithm of the positive scores, smoothed and normalized over the entities that are not known."""
        scores.log_probabilities.append(queries.compute_once(self._compute_scores)[1])

    def compute_features(self, queries: QueryChunk, slots: SlotTable) -> Iterator[Array]:
        """Yield the candidates' log-probabilities and scores."""
        scores, log_probabilities = (table.take(slots.cells) for table in queries.compute_once(self._compute_scores))
        yield log_probabilities / 4
        yield 4 * scores
        yield 4 * slots.shortlists.subtract_max(scores)

    def _compute_degree_scales(self, directed_relation: int) -> Array:
        return np.maximum(self._index.compute_relation_degrees(directed_relation), 1) ** _DEGREE_EXPONENT

    def _get_degree_scales(self, directed_relation: int) -> tuple[Array, Array]:
        """Return each entity's scale as a source of `directed_relation`, and as a target."""
        inverse = invert_relation(directed_relation, self._index.relation_count)
        return self._degree_scales[directed_relation], self._degree_scales[inverse]

    def _solve_relation(self, relation: int) -> EaseSolution | None:
        heads, tails = self._index.get_relation_edges(relation)
        if not len(heads):
            return None
        head_scales, tail_scales = self._get_degree_scales(relation)
        weights = 1 / (head_scales[heads] * tail_scales[tails])
        matrix = RelationMatrix.from_pairs(heads, tails, weights)
        return EaseSolution(matrix, _RELATIVE_PENALTY * (weights @ weights) / min(matrix.values.shape))

    def _compute_scores(self, queries: QueryChunk) -> tuple[Array, Array]:
        """Return the (n, entities) float32 scores and log-probabilities, which are 0 and −∞ for known answers."""
        scores = np.zeros((len(queries), queries.entity_count), np.float32)
        for directed_relation, rows in group_indices(queries.directed_relations):
            anchor_axis, relation = divmod(directed_relation, self._index.relation_count)
            if (solution := self._solutions[relation]) is not None:
                anchors = queries.anchors[rows]
                anchor_scales, answer_scales = self._get_degree_scales(directed_relation)
                weighted_scores = solution.score_answers(anchors, anchor_axis, queries.entity_count)
                scores[rows] = weighted_scores * anchor_scales[anchors, None] * answer_scales
        scores.put(queries.known_cells, 0)
        masses = np.maximum(scores, 0)
        masses /= np.maximum(masses.sum(axis=1, keepdims=True), 1e-6)
        masses += _UNIFORM_MASS / queries.entity_count
        log_probabilities = np.log(masses / masses.sum(axis=1, keepdims=True))
        log_probabilities.put(queries.known_cells, -np.inf)
        return scores, log_probabilities
