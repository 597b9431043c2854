"""Recommendation: compare each query's top k with all of its held-out answers."""

from collections.abc import Collection
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.errors import InputError, check_choice, check_count
from npembed.core.results import Results
from npembed.graph.baseline import EASE, Popularity
from npembed.graph.evaluation import choose_triples, describe_leakage, read_evaluation_graph
from npembed.graph.facts import FactModel, get_candidate_constraint
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import compute_relation_mask, extend_labels, relabel_triples
from npembed.graph.predictor import Predictor, as_predictor, compute_checked_scores
from npembed.graph.ranking.list_metrics import LIST_METRICS, evaluate_lists
from npembed.graph.ranking.list_results import ListMetrics, QueryMetrics, RecommendationEvaluation, summarize_metrics
from npembed.graph.timed_ranking import EventLog
from npembed.graph.triples.answer_index import SIDES, KnownAnswers, deduplicate_queries, get_queries
from npembed.graph.triples.events import Events
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.sets import contains_triples, has_ids_in_range
from npembed.graph.triples.types import Types
from npembed.io.table_reader import format_count


def evaluate_recommendations(
    model: Any,
    graph: Any,
    *,
    k: int = 10,
    side: str = "tail",
    split: str | None = None,
    relations: str | Collection[str] | None = None,
    types: Types | None = None,
) -> RecommendationEvaluation:
    """Report Recall, NDCG and MAP of each query's top `k`, beside the popularity and EASE baselines.

    Each (anchor, relation) of the split is one query, and all its answers there are relevant. Its answers in earlier
    splits are not candidates, unless the graph has times and the relation recurs. Ties get the expected metrics.

    Args:
        model: A trained model, or any object that `evaluate` takes. One that uses time predicts each query at the
            time of its earliest held-out answer, and its baselines are fitted on the validation facts too.
        graph: Anything that `read_graph` reads. It is matched to the model by label.
        k: The length of each list.
        side: The side to recommend, "tail" or "head".
        split: As for `evaluate`, as `relations` and `types` are.

    Returns:
        The mean `recall`, `ndcg` and `map`, the rows `popularity` and `ease`, and the table `by_query`.

    Raises:
        InputError: If there is no query, or a score is not finite.

    Example:
        >>> import npembed
        >>> result = npembed.evaluate_recommendations(npembed.train("family", dim=32, epochs=6), "family", k=5)
        >>> result.ndcg > result.ease.ndcg > result.popularity.ndcg
        True
    """
    k = check_count("k", k)
    check_choice("side", side, SIDES)
    model = as_predictor(model)
    task = _RecommendationTask(model, read_evaluation_graph(model, graph), k, side, split, relations, types)
    metrics = task.evaluate_predictor(task.predictor)
    popularity, ease, baseline_clauses = _evaluate_baselines(task)
    answer_counts = task.relevant.count_answers(task.queries)
    query_rows = zip(task.queries.tolist(), answer_counts.tolist(), metrics.tolist(), strict=True)
    return RecommendationEvaluation(
        *summarize_metrics("model", metrics)[2:],
        k=k,
        unseen=task.unseen_count,
        protocol="; ".join(task.describe_protocol() + baseline_clauses),
        popularity=popularity,
        ease=ease,
        by_query=Results(
            QueryMetrics(task.entities[anchor], task.relations[relation], answer_count, *values)
            for (anchor, relation), answer_count, values in query_rows
        ),
        by_relation=Results(
            summarize_metrics(task.relations[relation], metrics[rows])
            for relation, rows in group_indices(task.queries[:, 1])
        ),
    )


class _RecommendationTask:
    """The queries, relevant answers and candidates that a model and its baselines share.

    `predictor` is `model`, or for a forecast, `model` on the history in the earlier splits. Ids are those of
    `predictor`, followed by the graph's other labels.
    """

    def __init__(
        self,
        model: Predictor,
        graph: Graph,
        k: int,
        side: str,
        split: str | None,
        relations: str | Collection[str] | None,
        types: Types | None,
    ) -> None:
        self.model = self.predictor = model
        self._k = k
        self._side = side
        self._includes_anchor = types == "none"
        self._relabel_graph(graph)
        event_log = EventLog(model, graph) if graph.times else None
        split, is_selected, self._description = choose_triples(self.splits, split, model, event_log)
        self.earlier_splits = SPLITS[: SPLITS.index(split)]
        self.is_forecast = model.uses_time and bool(graph.times)
        if self.is_forecast:
            self.predictor = model.on_history(graph, self.earlier_splits)  # type: ignore[attr-defined]
            self._relabel_graph(graph)
        is_selected &= compute_relation_mask(self.splits[split], self.relations, relations)
        if not is_selected.any():
            raise InputError(f"None of the {self._description} has one of the relations {relations!r}.")
        self._triples = self.splits[split][is_selected]
        if event_log is None:
            self._leakage_clauses = describe_leakage(model, self._triples)
        else:
            self._leakage_clauses = event_log.describe_leakage(model, event_log.splits[split].select_rows(is_selected))
        self.relevant = KnownAnswers(self._triples, side)

        self.queries, query_indices = deduplicate_queries(get_queries(self._triples, side))
        self._has_labels = (self.queries < [len(self.predictor.entities), len(self.predictor.relations)]).all(axis=1)
        self.unseen_count = int((~self._has_labels).sum())
        if not self._has_labels.any():
            raise InputError("No query has an anchor and a relation that are in the model. Is this its graph?")
        self._times = np.full(len(self.queries), np.inf)
        if self.is_forecast:
            np.minimum.at(self._times, query_indices, graph.times[split][is_selected])

        self._can_recur = np.zeros(len(self.relations), bool)
        if graph.times:
            events = Events.concatenate(*(Events(self.splits[name], graph.times[name]) for name in ("train", "valid")))
            self._can_recur = events.find_recurring_relations(len(self.relations))
        self._known_facts = self._collect_known_facts()
        self._known = KnownAnswers(self._known_facts, side, self.queries, len(self.predictor.entities))
        self._constraint = get_candidate_constraint(self.predictor, types)

    def _relabel_graph(self, graph: Graph) -> None:
        self.entities, entity_ids = extend_labels(self.predictor.entities, graph.entities)
        self.relations, relation_ids = extend_labels(self.predictor.relations, graph.relations)
        self.splits = {name: relabel_triples(getattr(graph, name), entity_ids, relation_ids) for name in SPLITS}

    def _collect_known_facts(self) -> Triples:
        """Return the facts that are not candidates. The model's own count too, since the graph may be a test file."""
        parts = [self._triples[:0], *(self.splits[name] for name in self.earlier_splits)]
        for model_facts in (self.model.facts, self.model.valid_facts):
            if model_facts is not None:
                parts.append(model_facts[~contains_triples(model_facts, self._triples)])
        facts = np.concatenate(parts)
        return facts[~self._can_recur[facts[:, 1]]]

    def _find_excluded_ids(self, query: Ids) -> Ids:
        disallowed_ids = self.predictor._find_excluded_ids(
            self._side, True, self._includes_anchor, self._constraint, query
        )
        return np.concatenate([disallowed_ids, self._known.find_answers(query[None])[1]])

    def evaluate_predictor(self, predictor: Predictor) -> Array:
        """Return the (queries, 3) `LIST_METRICS` of `predictor`, which has the labels of this task's."""
        queries = self.queries[self._has_labels]
        times = self._times[self._has_labels]

        def score_rows(rows: slice) -> Array:
            row_times = times[rows] if self.is_forecast else None
            return compute_checked_scores(predictor, queries[rows], self._side, times=row_times)

        metrics = np.zeros((len(self.queries), len(LIST_METRICS)))
        metrics[self._has_labels] = evaluate_lists(
            score_rows, queries, self.relevant, self._find_excluded_ids, len(predictor.entities), self._k
        )
        return metrics

    def describe_protocol(self) -> list[str]:
        """Return the clauses of the protocol line, other than those on the baselines."""
        can_recur = self._can_recur[self._triples[:, 1]]
        clauses = [
            f"top {self._k:,} {self._side}s for the {len(self.queries):,} (anchor, relation) pairs of "
            f"{len(self._triples):,} {self._description}, among {len(self.predictor.entities):,} entities"
            + ", limited by type"
            * (self._constraint is not None),
            "training and validation facts excluded" + ", unless their relation recurs" * bool(can_recur.any()),
            "expected metrics for ties",
        ]
        if self.is_forecast:
            clauses.append("each pair predicted at its earliest held-out time")
        if self.unseen_count:
            clauses.append(f"{format_count(self.unseen_count, 'pair')} with labels the model lacks counted as 0")
        if known_count := int(contains_triples(self._triples, self._known_facts).sum()):
            clauses.append(f"{format_count(known_count, 'triple')} also in an earlier split counted as missed")
        return clauses + self._leakage_clauses


def _evaluate_baselines(task: _RecommendationTask) -> tuple[ListMetrics, ListMetrics | None, list[str]]:
    """Return the metrics of popularity and of EASE, and protocol clauses. Both get the facts that the model has."""
    model = task.model
    labels = task.predictor.entities, task.predictor.relations
    has_history = task.is_forecast and bool(task.earlier_splits)
    include_valid = has_history and "valid" in task.earlier_splits
    train = task.splits["train"] if model.facts is None or has_history else model.facts
    valid = task.splits["valid"] if model.valid_facts is None or len(task.splits["valid"]) else model.valid_facts
    train, valid = (
        facts[has_ids_in_range(facts, *map(len, labels)) & np.isin(facts[:, 1], task.queries[:, 1])]
        for facts in (train, valid)
    )
    clauses = [f"baselines fitted on the training{' and validation' * include_valid} facts"]
    popularity_model = Popularity(FactModel(*labels, np.concatenate([train, valid]) if include_valid else train))
    popularity = summarize_metrics("popularity", task.evaluate_predictor(popularity_model))
    try:
        ease_model = EASE(FactModel(*labels, train, valid_facts=valid), include_valid=include_valid)
    except InputError as error:
        return popularity, None, [*clauses, f"no EASE row: {error}"]
    return popularity, summarize_metrics("EASE", task.evaluate_predictor(ease_model)), clauses
