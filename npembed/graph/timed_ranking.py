"""Rank events, each at its own time, and the recency baseline.

The history of an event is every fact strictly before it, held-out ones included. Only the other answers at the same
time are filtered (Gastinger et al. 2023). Where a relation does not recur, its earlier answers rank last.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.forecasting.forecaster import Forecaster, get_history
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import extend_labels, relabel_triples
from npembed.graph.predictor import Predictor
from npembed.graph.ranking.ranker import CandidateLists, Ranker
from npembed.graph.ranking.reference_counter import count_by_definition
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.triples.answer_index import direct_queries
from npembed.graph.triples.events import Events
from npembed.graph.triples.history import History
from npembed.graph.triples.sets import contains_triples

type TimedScores = Callable[[Ids, str, Ids | None, Array], Array]  # (queries, side, candidates, times) -> scores
_RECENT_ANSWER_COUNT = 256


class EventLog:
    """All events of `graph` and of `model`, in the ids of `model` followed by the graph's other labels."""

    def __init__(self, model: Predictor, graph: Graph) -> None:
        self.entities, entity_ids = extend_labels(model.entities, graph.entities)
        self.relations, relation_ids = extend_labels(model.relations, graph.relations)
        self.splits = {
            name: Events(relabel_triples(getattr(graph, name), entity_ids, relation_ids), graph.times[name])
            for name in SPLITS
        }
        events = Events.concatenate(*self.splits.values())
        if isinstance(model, Forecaster):
            history, self._trained_events = get_history(model)
            events = Events.concatenate(history.events, events.select_rows(~events.is_in(history.events)))
        elif model.facts is not None:  # a fact of unknown time precedes all others
            facts = model.facts[~contains_triples(model.facts, events.triples)]
            earliest = events.times.min() - max(np.ptp(events.times), 1)
            events = Events.concatenate(Events(facts, np.full(len(facts), earliest)), events)
        self.events = events

    def is_recurring(self, events: Events) -> Array:
        """Return a mask of the `events` whose triple also occurs earlier in the log."""
        return Events.concatenate(events, self.events).is_recurring()[: len(events.times)]

    def describe_leakage(self, model: Predictor, events: Events) -> list[str]:
        """Return a protocol clause if `model` was trained on some of `events`, or may have been."""
        if isinstance(model, Forecaster):
            trained_count = events.is_in(self._trained_events).sum()
        elif model.facts is None:
            return ["the model has no facts, so it CANNOT TELL whether it trained on these"]
        else:  # its facts have no times, so only a first occurrence shows it
            trained_count = (contains_triples(events.triples, model.facts) & ~self.is_recurring(events)).sum()
        return [f"{trained_count:,} of them were TRAINED ON, which inflates the metrics"] if trained_count else []


class TimedRanker:
    """Ranks `events`, which are among those of `event_log`. The other arguments are those of `Ranker`."""

    def __init__(
        self,
        event_log: EventLog,
        events: Events,
        is_filtered: bool,
        entity_count: int,
        is_seen: Array,
        candidate_lists: CandidateLists | None,
        sides: Sequence[str],
    ) -> None:
        all_events = event_log.events
        relation_count = len(event_log.relations)
        self._history = History.from_events(all_events, relation_count)
        self._entity_count = entity_count
        self._period = float(np.ptp(all_events.times))
        self._skips_earlier = ~all_events.find_recurring_relations(relation_count) & is_filtered
        joint = Events.concatenate(events, all_events)
        self.is_recurring = event_log.is_recurring(events)
        joint = joint.select_rows(np.isin(joint.times, events.times))

        # With an id for each (relation, time), the usual filter applies to one time only.
        keyed_triples = joint.to_keyed_triples()
        _, first_rows = np.unique(keyed_triples[:, 1], return_index=True)
        self._relation_ids = joint.triples[first_rows, 1]
        self._times = joint.times[first_rows]
        if candidate_lists is not None:
            get_groups = candidate_lists.get_groups
            candidate_lists = candidate_lists._replace(get_groups=lambda _, side: get_groups(events.triples, side))
        ranked_triples: Triples = keyed_triples[: len(events.times)]
        facts = keyed_triples if is_filtered else None
        self.ranker = Ranker(ranked_triples, facts, entity_count, is_seen, candidate_lists, sides)

    def describe_filter(self) -> str:
        """Return the protocol's clause on the filter."""
        has_skips = self._skips_earlier[self._relation_ids].any()
        return "filtered by the facts of the same time" + ", and earlier ones of relations that do not recur" * bool(
            has_skips
        )

    def compute_ranks(self, compute_scores: TimedScores, memory_budget: float, ties: str) -> Array:
        """Return the (events, sides) ranks under `compute_scores`."""

        def score_keyed_queries(keyed_queries: Ids, side: str, candidates: Ids | None) -> Array:
            queries = np.column_stack([keyed_queries[:, 0], self._relation_ids[keyed_queries[:, 1]]])
            times = self._times[keyed_queries[:, 1]]
            scores = np.array(compute_scores(queries, side, candidates, times), np.float64)
            skip_times = np.where(self._skips_earlier[queries[:, 1]], times, -np.inf)
            rows, answers, _ = self._find_earlier_answers(queries, side, skip_times)
            if candidates is None:
                scores[rows, answers] = -np.inf
            else:
                cells = np.arange(len(queries))[:, None] * self._entity_count + candidates
                scores[np.isin(cells, rows * self._entity_count + answers)] = -np.inf
            return scores

        def count_negatives(requests: Sequence[RankingRequest]) -> Iterator[RankCounts]:
            for request in requests:
                yield count_by_definition(score_keyed_queries, self._entity_count, request, memory_budget)

        return self.ranker.compute_ranks(count_negatives, ties)

    def _find_earlier_answers(self, queries: Ids, side: str, times: Array) -> tuple[Ids, Ids, Array]:
        directed_queries = direct_queries(queries, side, self._history.relation_count)
        rows, answers, ages = self._history.find_answers(directed_queries, times)
        is_candidate = answers < self._entity_count
        return rows[is_candidate], answers[is_candidate], ages[is_candidate]

    def score_by_recency(self, queries: Ids, side: str, candidates: Ids | None, times: Array) -> Array:
        """Return the sum of 1 / age over an answer's earlier events. The relation's latest answers break ties."""
        scores = np.zeros((len(queries), self._entity_count))
        rows, answers, ages = self._find_earlier_answers(queries, side, times)
        np.add.at(scores, (rows, answers), self._period / ages)
        directed_relations = direct_queries(queries, side, self._history.relation_count)[:, 1]
        rows, edges, _ = self._history.by_relation.find_latest(directed_relations, times, _RECENT_ANSWER_COUNT)
        is_candidate = edges[:, 1] < self._entity_count
        np.add.at(scores, (rows[is_candidate], edges[is_candidate, 1]), 1e-6)
        return scores if candidates is None else np.take_along_axis(scores, candidates, axis=1)
