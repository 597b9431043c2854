"""The baselines: popularity, which any model should outperform, and EASE, which a recommender should."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, import_optional
from npembed.graph.facts import FactModel
from npembed.graph.labels import restrict_to_static_graph
from npembed.graph.predictor import Predictor
from npembed.graph.ranking.list_metrics import LIST_METRICS, evaluate_lists
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.reading.read import read_graph
from npembed.graph.scoring.ease import MAX_SIDE_SIZE, EaseSolution, RelationMatrix, count_smaller_side
from npembed.graph.triples.answer_index import KnownAnswers, deduplicate_queries, get_answers, get_queries
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.sets import contains_triples, deduplicate_triples, has_ids_in_range

_INITIAL_PENALTY = 256.0
_PENALTY_FACTORS = ((1, 4, 1 / 4), (1, 2, 1 / 2))  # of a coarse search, and then of a fine one
_MAX_PENALTY_STEP_COUNT = 4  # of each search
_MIN_VALID_COUNT = 20  # facts of a relation
_MAX_VALID_QUERY_COUNT = 2000
_HOLDOUT_FRACTION = 0.1
_VALIDATION_K = 10
_TIE_BREAK = 1e-12
_SCORE_CHUNK_SIZE = 2**22
_ANCHOR_AXES = {"tail": 0, "head": 1}


class _Baseline(Predictor):
    """A predictor that is computed from the facts of `source`, one relation at a time."""

    facts: Array

    def __init__(self, source: Any) -> None:
        if isinstance(source, FactModel):
            if source.facts is None:
                raise InputError(
                    f"{type(self).__name__} needs the training facts, but the source model was saved without them."
                )
            metadata: dict[str, Any] = {"valid_facts": source.valid_facts, "names": source.names, "types": source.types}
            super().__init__(source.entities, source.relations, source.facts, **metadata)
        else:
            graph = restrict_to_static_graph(read_graph(source))
            super().__init__(graph.entities, graph.relations, graph.train, valid_facts=graph.valid, names=graph.names)
        self._fact_indices_by_relation = dict(group_indices(self.facts[:, 1]))

    def _count_answers(self, relation: int, side: str) -> Ids:
        answers = get_answers(self.facts, side)[self._fact_indices_by_relation.get(relation, [])]
        return np.bincount(answers, minlength=len(self.entities))


class Popularity(_Baseline):
    """Scores an entity by its frequency on that side of the relation in training, regardless of the anchor.

    Args:
        source: A graph, anything that `read_graph` reads, or a predictor whose labels and facts to use.

    Example:
        >>> import npembed
        >>> baseline = npembed.Popularity([("a", "likes", "tea"), ("b", "likes", "tea"), ("c", "likes", "milk")])
        >>> baseline.predict("c", "likes", top=1)[0][:4]
        ('c', 'likes', 'tea', 2.0)
    """

    def scores(self, questions: Ids, side: str, candidates: Ids | None = None) -> Array:
        """Return the frequency of each candidate. See `Predictor.scores` for the arguments."""
        candidates = np.arange(len(self.entities))[None] if candidates is None else candidates
        candidates = np.broadcast_to(candidates, (len(questions), candidates.shape[1]))
        scores = np.empty(candidates.shape)
        for relation, rows in group_indices(questions[:, 1]):
            scores[rows] = self._count_answers(relation, side)[candidates[rows]]
        return scores

    def _count_ranks(
        self, requests: Sequence[RankingRequest], memory_budget: float, backend: str
    ) -> Iterable[RankCounts]:
        """Count from histograms. Every `evaluate` reports this baseline, so it must cost less than a pass per query."""
        for request in requests:
            if request.has_per_triple_candidates:
                yield from super()._count_ranks([request], memory_budget, backend)
                continue
            counts = np.zeros((2, len(request.triples)), np.int64)
            for relation, rows in group_indices(request.triples[:, 1]):
                scores = self._count_answers(relation, request.side)
                counts[:, rows] = _count_by_histogram(scores, request.select_rows(rows))
            yield RankCounts(*counts)


def _count_by_histogram(scores: Ids, request: RankingRequest) -> RankCounts:
    """Count for queries that share these integer `scores`: over all candidates, minus over the filtered ones."""
    positive_scores = scores[request.answers]
    is_candidate = np.ones(len(scores), bool)
    if request.candidates is not None:
        is_candidate = np.isin(np.arange(len(scores)), request.candidates)
    histogram = np.bincount(scores[is_candidate], minlength=scores.max() + 1)
    greater_count = histogram.sum() - np.cumsum(histogram)[positive_scores]
    if request.known is None:
        return RankCounts(greater_count, histogram[positive_scores] - is_candidate[request.answers])
    queries, rows = deduplicate_queries(request.queries)
    segment_ids, known_answers = request.known.find_answers(queries)
    keys = segment_ids << 32 | scores[known_answers]  # ordered by query, then score
    filtered_keys = np.sort(keys[is_candidate[known_answers]])
    tie_start = filtered_keys.searchsorted((rows << 32) + positive_scores)
    greater_start = filtered_keys.searchsorted((rows << 32) + positive_scores + 1)
    end = filtered_keys.searchsorted((rows + 1) << 32)
    return RankCounts(greater_count - (end - greater_start), histogram[positive_scores] - (greater_start - tie_start))


class EASE(_Baseline):
    """The item-to-item linear autoencoder of Steck (2019). It scores an entity by the anchor's known answers.

    Popularity breaks ties, as for an anchor without answers. Each relation is fitted on first use. It requires SciPy.

    Args:
        source: A graph, anything that `read_graph` reads, or a predictor whose labels and facts to use.
        penalty: The L2 penalty. By default it is the power of 2 with the best NDCG@10 on the relation's validation
            facts or, if there are fewer than 20, on a random tenth of its training facts.
        include_valid: Fit on the validation facts too, once the penalty is chosen.

    Raises:
        InputError: If a relation has more than 4,096 distinct heads and more than 4,096 distinct tails.

    Example:
        >>> import npembed
        >>> likes = [("a", "tea"), ("a", "milk"), ("b", "beer"), ("b", "nuts"), ("c", "tea")]
        >>> npembed.EASE([(user, "likes", item) for user, item in likes]).predict("c", "likes", top=1)[0].tail
        'milk'
    """

    def __init__(self, source: Any, *, penalty: float | None = None, include_valid: bool = False) -> None:
        if penalty is not None and not (isinstance(penalty, Real) and 0 < penalty < math.inf):
            raise InputError(f"penalty must be a positive number or None, not {penalty!r}.")
        import_optional("scipy", "reasoner")
        super().__init__(source)
        self._penalty = penalty
        self._train = self.facts
        valid = self.facts[:0] if self.valid_facts is None else self.valid_facts
        valid = valid[has_ids_in_range(valid, len(self.entities), len(self.relations))]
        self._valid = valid[~contains_triples(valid, self.facts)]
        if include_valid:
            self.facts = np.concatenate([self._train, self._valid])
            self._fact_indices_by_relation = dict(group_indices(self.facts[:, 1]))
        for relation, rows in self._fact_indices_by_relation.items():
            if (size := count_smaller_side(*self.facts[rows, ::2].T)) > MAX_SIDE_SIZE:
                raise InputError(
                    f"EASE requires at most {MAX_SIDE_SIZE:,} entities on one side of each relation, "
                    f"but the smaller side of {self.relations[relation]!r} has {size:,}."
                )
        self._solutions: dict[tuple[int, str], EaseSolution] = {}

    def scores(self, questions: Ids, side: str, candidates: Ids | None = None) -> Array:
        """Return each candidate's summed weights from the anchor's known answers. See `Predictor.scores`."""
        entity_count = len(self.entities)
        candidates = np.arange(entity_count)[None] if candidates is None else candidates
        candidates = np.broadcast_to(candidates, (len(questions), candidates.shape[1]))
        scores = np.zeros(candidates.shape)
        for relation, relation_rows in group_indices(questions[:, 1]):
            if relation not in self._fact_indices_by_relation:
                continue
            solution = self._get_solution(relation, side)
            tie_breaks = _TIE_BREAK * np.log1p(self._count_answers(relation, side))
            for chunk in iter_chunks(len(relation_rows), _SCORE_CHUNK_SIZE, entity_count):
                rows = relation_rows[chunk]
                all_scores = solution.score_answers(questions[rows, 0], _ANCHOR_AXES[side], entity_count)
                scores[rows] = np.take_along_axis(all_scores + tie_breaks, candidates[rows], axis=1)
        return scores

    def _get_solution(self, relation: int, side: str) -> EaseSolution:
        if (relation, side) not in self._solutions:
            penalty = self._penalty or _choose_penalty(*self._split_relation(relation), side, len(self.entities))
            matrix = RelationMatrix.from_pairs(*self.facts[self._fact_indices_by_relation[relation], ::2].T)
            self._solutions[relation, side] = EaseSolution(matrix, penalty)
        return self._solutions[relation, side]

    def _split_relation(self, relation: int) -> tuple[Triples, Triples]:
        """Return the facts of `relation` to fit on and to validate on, for the choice of the penalty."""
        train, valid = (facts[facts[:, 1] == relation] for facts in (self._train, self._valid))
        if len(valid) >= _MIN_VALID_COUNT:
            return train, valid
        train = np.random.default_rng(0).permutation(deduplicate_triples(train))
        holdout_size = int(_HOLDOUT_FRACTION * len(train))
        return train[holdout_size:], train[:holdout_size]


def _choose_penalty(train: Triples, valid: Triples, side: str, entity_count: int) -> float:
    """Return the penalty at which doubling and halving no longer improve NDCG on `valid`. Both have one relation."""
    if not len(train) or not len(valid):
        return _INITIAL_PENALTY
    matrix = RelationMatrix.from_pairs(*train[:, ::2].T)
    queries = deduplicate_queries(get_queries(valid, side))[0]
    queries = np.random.default_rng(0).permutation(queries)[:_MAX_VALID_QUERY_COUNT]
    relevant = KnownAnswers(valid, side)
    known = KnownAnswers(train, side, queries)
    never_answers = np.setdiff1d(np.arange(entity_count), get_answers(train, side))

    def get_excluded_ids(query: Ids) -> Ids:
        return np.concatenate([never_answers, known.find_answers(query[None])[1]])

    @cache
    def compute_ndcg(penalty: float) -> float:
        solution = EaseSolution(matrix, penalty)

        def score_rows(rows: slice) -> Array:
            return solution.score_answers(queries[rows, 0], _ANCHOR_AXES[side], entity_count)

        metrics = evaluate_lists(score_rows, queries, relevant, get_excluded_ids, entity_count, _VALIDATION_K)
        return metrics[:, LIST_METRICS.index("ndcg")].mean()

    penalty = _INITIAL_PENALTY
    for factors in _PENALTY_FACTORS:
        for _ in range(_MAX_PENALTY_STEP_COUNT):
            best_penalty = max((penalty * factor for factor in factors), key=compute_ndcg)
            if best_penalty == penalty:
                break
            penalty = best_penalty
    return penalty
