"""The interface between a model and everything that uses it: labels, known facts, and `scores`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Triples, sigmoid
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, check_choice, check_count
from npembed.core.results import Results
from npembed.graph.facts import FactModel, get_candidate_constraint, get_known_answers
from npembed.graph.labels import LabelQuery, get_query_ids, get_relation_id, get_triple_ids
from npembed.graph.query_labels import AnswerFilter, Labels, resolve_queries
from npembed.graph.ranking.reference_counter import count_by_definition
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.scoring.link_scores import compute_log_expected_links, find_top_links, score_both_sides
from npembed.graph.scoring.scorer import check_finite
from npembed.graph.scoring.top_k import select_top_indices
from npembed.graph.triples.answer_index import SIDES, get_answers, get_queries
from npembed.graph.triples.sets import contains_triples
from npembed.graph.triples.types import CandidateConstraint, Types

MEMORY_BUDGET = 256.0  # megabytes
_SCORE_CHUNK_SIZE = 2**22


class Prediction(NamedTuple):
    """An answered query. A field that does not apply is None, and is not shown."""

    head: str
    relation: str
    tail: str
    score: float
    known: bool | None = None  # whether it is a training fact, if those were requested
    name: str | None = None  # the answer's readable name
    probability: float | None = None  # from a reasoner


class Link(NamedTuple):
    """One of a relation's most likely missing links. Its score is comparable with those of other heads."""

    head: str
    relation: str
    tail: str
    score: float
    probability: float | None = None
    head_name: str | None = None
    tail_name: str | None = None
    in_valid: bool | None = None  # True if the validation split holds it already


class Predictor(FactModel, ABC):
    """The base class of anything that scores the answers to a query. With `scores` it can predict and be evaluated.

    `evaluate`, `predict` and the tasks also take any other object with `entities`, `relations`, `facts` and `scores`.

    Args:
        entities: The label of each entity id.
        relations: The label of each relation id.
        facts: The (n, 3) training triples, as ids. Predictions skip them, and ranking filters them.
        valid_facts: The triples that it was validated on. Ranking filters them too.
        names: Readable names, by label.
        types: Each entity's type or types. They limit the candidates by default.

    Attributes:
        uses_time: Whether `scores` also takes `times`, which is None or the (n,) time of each query.

    Example:
        >>> import numpy as np, npembed
        >>> class LaterIsBetter(npembed.Predictor):
        ...     def scores(self, questions, side, candidates=None):
        ...         ids = np.arange(len(self.entities)) if candidates is None else candidates
        ...         return ids + np.zeros((len(questions), 1))
        >>> LaterIsBetter(["a", "b", "c"], ["r"]).predict("a", "r", top=1)[0].tail
        'c'
    """

    uses_time: ClassVar[bool] = False
    _scores_are_log_odds: ClassVar[bool] = False
    _trains_on_validation: ClassVar[bool] = False

    @abstractmethod
    def scores(self, questions: Ids, side: str, candidates: Ids | None = None) -> Array:
        """Return a row of scores for each query. Higher is more plausible.

        Args:
            questions: (n, 2) ids: the anchor, which is the given entity, and the relation.
            side: The side to predict, "head" or "tail".
            candidates: (n, k) entity ids, or (1, k) for one list that all queries share. None is every entity.

        Returns:
            (n, k) finite numbers.
        """

    def score(self, triples: Iterable[Sequence[str]], side: str = "tail") -> Array:
        """Return the score of each triple. Higher is more plausible.

        Args:
            triples: (head, relation, tail) labels or readable names.
            side: "head" or "tail": the side that the scores predict. They differ with reciprocal relations.

        Raises:
            InputError: If a label is unknown.

        Example:
            >>> import npembed
            >>> npembed.Popularity([("a", "likes", "tea"), ("b", "likes", "tea")]).score([("a", "likes", "tea")])
            array([2.])
        """
        check_choice("side", side, SIDES)
        return score_triple_ids(self, get_triple_ids(self, triples), side)

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        top: int = 10,
        include_known: bool = False,
        types: Types | None = None,
        candidates: Labels | None = None,
        exclude: Labels | None = None,
    ) -> Results[Any]:
        """Return the best completions of a triple, best first.

        Args:
            head: A label or a readable name, as `relation` and `tail` are. Leave out the one to predict. Leave out
                both head and tail for the relation's most likely missing links in the whole graph.
            top: The number of rows to return.
            include_known: List training facts too. This, or `types="none"`, also lists the anchor itself,
                which is otherwise skipped unless a training fact of the relation is a self-link.
            types: "seen" allows only entities that train has on that side of the relation. A mapping from entity to
                type allows all that share a type with one of those. The default is the model's own `types`, if it
                has any, or else its kinds of id, such as users and films. "none" lifts that limit.
            candidates: List only these answers, such as the items in stock.
            exclude: Never list these answers. Unknown labels here and in `candidates` are skipped, with a warning.

        Returns:
            Rows of `Prediction`, or of `Link` for a whole relation.

        Raises:
            InputError: If a label of the query is unknown. The message has the nearest matches.

        Example:
            >>> import npembed
            >>> model = npembed.train("family", dim=32, epochs=6)
            >>> model.predict(head="Ada", relation="mother", top=1)[0].tail
            'Priya'
        """
        if relation is None and len(self.relations) == 1 and None in (head, tail):
            relation = self.relations[0]
        if head is None and tail is None and relation is not None:
            if include_known:
                raise InputError(
                    "include_known needs a head or a tail, since a whole relation's list has only missing links."
                )
            if candidates is not None or exclude is not None:
                raise InputError("candidates and exclude need a head or a tail, since they list a query's answers.")
            return self._find_top_links(
                get_relation_id(self, relation), check_count("top", top), get_candidate_constraint(self, types)
            )
        query = head, relation, tail
        get_query_ids(self, *query)  # raises for an unknown label, which a batch only counts
        return self.predict_many(
            [query], top=top, include_known=include_known, types=types, candidates=candidates, exclude=exclude
        )[0]

    def predict_many(
        self,
        questions: Iterable[LabelQuery],
        *,
        top: int = 10,
        include_known: bool = False,
        types: Types | None = None,
        candidates: Labels | None = None,
        exclude: Labels | None = None,
    ) -> list[Results[Prediction]]:
        """Return the result of `predict` for each of many queries. That is much faster than one call for each.

        Args:
            questions: (head, relation, tail) triples, each with the part to predict as None.
            top: As for `predict`, as `include_known`, `types`, `candidates` and `exclude` are.

        Returns:
            The rows of each query. A query with an unknown label has none, and one warning counts such queries.

        Raises:
            InputError: If a query does not have exactly one None, or a name is ambiguous.

        Example:
            >>> import npembed
            >>> queries = [("Ada", "mother", None), (None, "mother", "Ada")]
            >>> [len(rows) for rows in npembed.Popularity("family").predict_many(queries, top=3)]
            [3, 3]
        """
        check_count("top", top)
        id_rows = resolve_queries(self, questions)
        query_ids = np.array([ids for ids in id_rows if ids is not None], np.int64).reshape(-1, 3)
        answer_filter = AnswerFilter(self, candidates, exclude)
        predictions = iter(self._answer_queries(query_ids, top, include_known, types, answer_filter))
        return [Results() if ids is None else next(predictions) for ids in id_rows]

    def _answer_queries(
        self, query_ids: Ids, top: int, include_known: bool, types: Types | None, answer_filter: AnswerFilter
    ) -> list[Results[Prediction]]:
        """Return the predictions for (n, 3) `query_ids`, which have −1 for the part to predict."""
        constraint = get_candidate_constraint(self, types)
        answers_by_row: dict[int, tuple[Ids, Array]] = {}
        for side in SIDES:
            rows = np.flatnonzero(get_answers(query_ids, side) < 0)
            include_anchor = include_known or types == "none"
            get_excluded_ids = partial(self._find_excluded_ids, side, include_known, include_anchor, constraint)
            queries = get_queries(query_ids[rows], side)
            get_filtered_ids = answer_filter.extend_exclusion(get_excluded_ids, queries, side)
            answers_by_row |= zip(rows, self._find_top_answers(queries, side, top, get_filtered_ids), strict=True)
        for row in np.flatnonzero(query_ids[:, 1] < 0).tolist():
            answers_by_row[row] = self._find_top_relations(query_ids[row], top, include_known, answer_filter.relations)
        results = [answers_by_row[row] for row in range(len(query_ids))]
        triples = [_complete_triples(query, ids) for query, (ids, _) in zip(query_ids, results, strict=True)]
        # A head's probability needs its tail query. Those of all heads are computed in one call.
        head_triples = np.concatenate([query_ids[:0], *compress(triples, query_ids[:, 0] < 0)])
        head_probabilities = iter(compute_probabilities(self, head_triples))
        predictions = []
        for query, query_triples, (_, scores) in zip(query_ids, triples, results, strict=True):
            probabilities = head_probabilities if query[0] < 0 else compute_probabilities(self, query_triples, scores)
            predictions.append(self._build_predictions(query, query_triples, scores, probabilities, include_known))
        return predictions

    # A subclass may override the next two methods with faster ones that give the same results.

    def _find_top_answers(
        self, queries: Ids, side: str, top: int, get_excluded_ids: Any
    ) -> Iterator[tuple[Ids, Array]]:
        """Yield each query's `top` ids and scores, best first, without the ids in `get_excluded_ids(query)`."""
        for chunk in iter_chunks(len(queries), _SCORE_CHUNK_SIZE, len(self.entities)):
            chunk_scores = np.array(compute_checked_scores(self, queries[chunk], side), np.float64)
            for query, scores in zip(queries[chunk], chunk_scores, strict=True):
                scores[get_excluded_ids(query)] = -np.inf
                ids = select_top_indices(scores, top)
                yield ids, scores[ids]

    def _count_ranks(
        self, requests: Sequence[RankingRequest], memory_budget: float, backend: str
    ) -> Iterable[RankCounts]:
        """Return the number of negatives above each answer, and tied with it."""
        return (
            count_by_definition(partial(compute_checked_scores, self), len(self.entities), request, memory_budget)
            for request in requests
        )

    def _find_top_relations(self, query: Ids, top: int, include_known: bool, relations: Ids) -> tuple[Ids, Array]:
        if not include_known:
            relations = np.setdiff1d(relations, self._find_known_answers(query))
        scores = score_triple_ids(self, np.stack(np.broadcast_arrays(query[0], relations, query[2]), axis=1))
        order = select_top_indices(scores, top)
        return relations[order], scores[order]

    def _build_predictions(
        self, query: Ids, triples: Triples, scores: Array, probabilities: Iterable[float | None], mark_known: bool
    ) -> Results[Prediction]:
        column = int(query.argmin())
        known_flags: list[Any] = [None] * len(triples)
        if mark_known and self.facts is not None:
            known_flags = np.isin(triples[:, column], self._find_known_answers(query)).tolist()
        rows = zip(
            self.labelled(triples), scores.tolist(), known_flags, islice(probabilities, len(triples)), strict=True
        )
        return Results(
            Prediction(*labels, score, known, self.names.get(labels[column]), probability)
            for labels, score, known, probability in rows
        )

    def _find_top_links(self, relation: int, top: int, constraint: CandidateConstraint | None) -> Results[Link]:
        if self.facts is None:
            raise InputError("Finding missing links needs the training facts, and this model was saved without them.")
        allowed = {
            side: np.arange(len(self.entities))
            if constraint is None
            else np.flatnonzero(constraint.get_allowed_mask(relation, side))
            for side in SIDES
        }
        if not all(map(len, allowed.values())):
            raise InputError(f"The types allow no head or no tail for {self.relations[relation]!r}.")
        score_links = partial(compute_link_scores, self)
        allows_self_links = self._allows_self_links(relation)
        head_priority = self._get_graph_index().compute_missing_edge_prior(relation)
        if self._scores_are_log_odds:
            triples, scores, title = find_top_links(
                score_links, allows_self_links, head_priority, relation, allowed, top
            )
        else:  # the two sides' errors differ, so their mean is better than either
            triples, _, title = find_top_links(
                score_links, allows_self_links, head_priority, relation, allowed, 5 * top + 500
            )
            scores = score_both_sides(score_links, triples, allowed)
            order = select_top_indices(scores, top)
            triples = triples[order]
            scores = scores[order]
        in_valid = contains_triples(triples, triples[:0] if self.valid_facts is None else self.valid_facts).tolist()
        probabilities = compute_probabilities(self, triples, scores)
        rows = zip(self.labelled(triples), scores.tolist(), probabilities, in_valid, strict=True)
        links = (
            Link(h, r, t, score, probability, self.names.get(h), self.names.get(t), is_in_valid or None)
            for (h, r, t), score, probability, is_in_valid in rows
        )
        return Results(links, title)


def compute_checked_scores(
    model: Predictor, queries: Ids, side: str, candidates: Ids | None = None, times: Array | None = None
) -> Array:
    """Return `scores`, or raise if they have the wrong shape or one is not finite. See `uses_time` for `times`."""
    time_arguments = {"times": times} if model.uses_time else {}
    scores = np.asarray(model.scores(queries, side, candidates, **time_arguments))
    expected = (len(queries), len(model.entities) if candidates is None else candidates.shape[1])
    if scores.shape != expected:
        raise InputError(f"scores must return a row for each query, of shape {expected}, not {scores.shape}.")
    return check_finite(scores, "A score")


def score_triple_ids(model: Predictor, triples: Triples, side: str = "tail") -> Array:
    """Return `score` for (n, 3) ids."""
    return compute_checked_scores(model, get_queries(triples, side), side, get_answers(triples, side)[:, None])[:, 0]


def compute_link_scores(model: Predictor, queries: Ids, side: str, candidates: Ids) -> Array:
    """Return scores of (k,) sorted `candidates` that are comparable across `queries`. Known answers get −∞."""
    candidate_lists = None if len(candidates) == len(model.entities) else candidates[None]
    scores = np.array(compute_checked_scores(model, queries, side, candidate_lists), np.float64)
    known_answers = get_known_answers(model, side)
    known_answers.mask_scores(scores, queries, candidates)
    if model._scores_are_log_odds:
        return scores
    return compute_log_expected_links(scores, known_answers.count_answers(queries))


def has_log_odds_scores(model: Predictor) -> bool:
    """Return whether the scores of `model` are log-odds, so that `compute_probabilities` applies."""
    return model._scores_are_log_odds


def compute_probabilities(model: Predictor, triples: Triples, tail_scores: Array | None = None) -> list[float | None]:
    """Return the probability of each of (n, 3) `triples`, or None for each if scores are not log-odds.

    A triple has one probability, from its score as a tail prediction. Pass `tail_scores` if they are known.
    """
    if not model._scores_are_log_odds or not len(triples):
        return [None] * len(triples)
    return sigmoid(score_triple_ids(model, triples) if tail_scores is None else tail_scores).tolist()


def _complete_triples(query: Ids, answers: Ids) -> Triples:
    """Return a copy of `query` for each of `answers`, which replaces its −1."""
    return np.where(query < 0, answers[:, None], query)


class _PredictorAdapter(Predictor):
    """A `Predictor` around an object that has only `entities`, `relations`, `facts` and `scores`."""

    def __init__(self, wrapped: Any) -> None:
        facts = None if wrapped.facts is None else np.asarray(wrapped.facts, np.int32).reshape(-1, 3)
        super().__init__(wrapped.entities, wrapped.relations, facts, valid_facts=getattr(wrapped, "valid_facts", None))
        self._wrapped = wrapped

    def scores(self, questions: Ids, side: str, candidates: Ids | None = None) -> Array:
        return self._wrapped.scores(questions, side, candidates)


def as_predictor(model: Any) -> Predictor:
    """Return `model`, or a `Predictor` around any object that has `entities`, `relations`, `facts` and `scores`."""
    if isinstance(model, Predictor):
        return model
    if missing := [name for name in ("entities", "relations", "facts", "scores") if not hasattr(model, name)]:
        raise InputError(f"Expected a graph model, but this {type(model).__name__} has no {' or '.join(missing)}.")
    return _PredictorAdapter(model)


def predict(
    model: Any,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    *,
    top: int = 10,
    include_known: bool = False,
    types: Types | None = None,
    candidates: Labels | None = None,
    exclude: Labels | None = None,
) -> Results[Any]:
    """Run `Predictor.predict` on any object that has `entities`, `relations`, `facts` and `scores`.

    Args:
        model: That object.
        head: As for `Predictor.predict`, as `relation`, `tail`, `top`, `include_known`, `types`, `candidates` and
            `exclude` are.

    Returns:
        The best answers, best first.

    Raises:
        InputError: If a label is unknown, or `model` lacks one of the four.

    Example:
        >>> import npembed
        >>> len(npembed.predict(npembed.Popularity("family"), head="Ada", relation="mother", top=3))
        3
    """
    return as_predictor(model).predict(
        head, relation, tail, top=top, include_known=include_known, types=types, candidates=candidates, exclude=exclude
    )
