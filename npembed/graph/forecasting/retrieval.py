"""Retrieve candidates from the history. Each source gives a distribution over entities, and the prior is their mixture.

The sources are the anchor's own events, walks of two and three steps over recent events, what others did after meeting
the anchor's latest partners, and the relation's recent answers. No step visits all entities, so a query's cost does not
grow with the graph.
"""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.scoring.top_k import sort_by_row_and_score
from npembed.graph.triples.grouping import number_within_segments
from npembed.graph.triples.history import History, TimeScale
from npembed.graph.triples.sets import is_first_occurrence

SOURCE_NAMES = (
    "pair_recent",
    "pair_long",
    "answer_latest",
    "answer_recent",
    "answer_long",
    "two_steps_recent",
    "two_steps_long",
    "three_steps",
    "successors",
    "relation_recent",
)
_MAX_ANCHOR_EVENT_COUNT = 768
_MAX_RELATION_EVENT_COUNT = 192
_SECOND_STEP = 16, 48  # the entities to walk from, and the events of each
_THIRD_STEP = 12, 32
_SUCCESSOR_STEPS = 8, 24, 10  # the anchor's latest partners, the latest partners of each, and their next events
_MIXTURE_PSEUDOCOUNT = 30  # answers
_ENTITY_BITS = 31
_INDEX_BITS = 23  # a chunk has fewer contributions


class TimedQueries(NamedTuple):
    """At most 512 queries (anchor, directed relation, ?), each at a time."""

    anchors: Ids
    directed_relations: Ids
    times: Array

    def select_rows(self, rows: Ids | slice) -> "TimedQueries":
        """Return the queries at `rows`."""
        return TimedQueries(*(column[rows] for column in self))


class SparseTable(NamedTuple):
    """Values of distinct (query, entity), in that order."""

    rows: Ids
    entities: Ids
    values: Array  # (columns, entries)

    def normalize_rows(self, query_count: int) -> "SparseTable":
        """Return the table with each query's values divided by their sum."""
        sums = np.array([np.bincount(self.rows, column, query_count) for column in self.values], np.float32)
        return self._replace(values=self.values / (sums + 1e-30).take(self.rows, axis=1))

    def select_top(self, scores: Array, count: int, query_count: int) -> tuple[Ids, Ids]:
        """Return the entries with each query's `count` highest `scores`, and their ranks from 0."""
        order = sort_by_row_and_score(self.rows, scores.astype(np.float32))
        ranks = number_within_segments(self.rows, query_count)
        return order[ranks < count], ranks[ranks < count]


def _group_pairs(rows: Ids, entities: Ids) -> tuple[Ids, Ids, Ids]:
    """Return the distinct (row, entity), and the index among them of each pair, as `np.unique` does more slowly."""
    keys = (rows << _ENTITY_BITS | entities).astype(np.uint64) << _INDEX_BITS | np.arange(len(rows), dtype=np.uint64)
    keys.sort()
    pairs = (keys >> _INDEX_BITS).astype(np.int64)
    is_first = is_first_occurrence(pairs)
    indices = np.empty(len(rows), np.intp)
    indices[(keys & 2**_INDEX_BITS - 1).astype(np.intp)] = np.cumsum(is_first) - 1
    pairs = pairs[is_first]
    return pairs >> _ENTITY_BITS, pairs & 2**_ENTITY_BITS - 1, indices


def _sum_by_pair(rows: Ids, entities: Ids, columns: list[Array]) -> tuple[SparseTable, Ids]:
    """Return the sums of `columns` for each (row, entity), and the entry of each summand."""
    table_rows, table_entities, entries = _group_pairs(rows, entities)
    sums = np.array([np.bincount(entries, column, len(table_rows)) for column in columns], np.float32)
    return SparseTable(table_rows, table_entities, sums), entries


class AnchorEvents(NamedTuple):
    """The latest events of each query's anchor, oldest first."""

    rows: Ids
    directed_relations: Ids
    ages: Array
    is_answer: Array  # whether the event has the query's relation
    entries: Ids  # in `Retrieval.shares`


class Retrieval(NamedTuple):
    """Everything that the history has on a chunk of queries."""

    shares: SparseTable  # a column for each of SOURCE_NAMES
    counts: Array  # (8, entries): the pair's events at each half-life; then those that answer the query
    events: AnchorEvents


def retrieve_candidates(history: History, scale: TimeScale, queries: TimedQueries) -> Retrieval:
    """Return the distributions of all sources for `queries`."""
    query_count = len(queries.times)
    rows, edges, ages = history.by_source.find_latest(queries.anchors, queries.times, _MAX_ANCHOR_EVENT_COUNT)
    is_answer = edges[:, 0] == queries.directed_relations.take(rows)
    decays = [scale.compute_decay(ages, index) for index in range(4)]
    pairs, event_entries = _sum_by_pair(rows, edges[:, 1], [*decays, *(decay * is_answer for decay in decays)])
    one_step = pairs._replace(values=np.sqrt(pairs.values[[1, 2, 4, 5, 7]])).normalize_rows(query_count)

    def walk_from(table: SparseTable, entity_count: int, event_count: int) -> SparseTable:
        """Follow the latest events of the best entities by the first two columns, at the middle half-lives."""
        scores = (table.values[0] + table.values[1]) * (table.entities != queries.anchors.take(table.rows))
        entries, _ = table.select_top(scores, entity_count, query_count)
        query_rows = table.rows.take(entries)
        sources, edges, ages = history.by_source.find_latest(
            table.entities[entries], queries.times[query_rows], event_count
        )
        columns = []
        for column in range(2):
            decay = scale.compute_decay(ages, 1 + column)
            weights = table.values[column].take(entries) / (np.bincount(sources, decay, len(entries)) + 0.1)
            columns.append(decay * weights.take(sources))
        return _sum_by_pair(query_rows.take(sources), edges[:, 1], columns)[0].normalize_rows(query_count)

    two_steps = walk_from(one_step, *_SECOND_STEP)
    three_steps = walk_from(two_steps, *_THIRD_STEP)
    three_steps = three_steps._replace(values=three_steps.values.mean(axis=0, keepdims=True))
    relation_rows, relation_edges, _ = history.by_relation.find_latest(
        queries.directed_relations, queries.times, _MAX_RELATION_EVENT_COUNT
    )
    answers = _sum_by_pair(relation_rows, relation_edges[:, 1], [np.ones(len(relation_rows))])[0]
    successors = _count_successors(history, queries)
    tables = [one_step, two_steps, three_steps, *(table.normalize_rows(query_count) for table in (successors, answers))]
    shares, pair_entries = _join_tables(tables)
    counts = np.zeros((len(pairs.values), len(shares.rows)), np.float32)
    counts[:, pair_entries] = pairs.values
    return Retrieval(shares, counts, AnchorEvents(rows, edges[:, 0], ages, is_answer, pair_entries.take(event_entries)))


def _count_successors(history: History, queries: TimedQueries) -> SparseTable:
    """Count the events that followed when others met the anchor's latest partners, such as the films watched next."""
    partner_count, peer_count, successor_count = _SUCCESSOR_STEPS
    rows, partners, _ = history.by_source.find_latest(queries.anchors, queries.times, partner_count)
    partner_ranks = np.bincount(rows).take(rows) - number_within_segments(rows, len(queries.times))  # 1 is the latest
    sources, peers, ages = history.by_source.find_latest(partners[:, 1], queries.times.take(rows), peer_count)
    times = queries.times.take(rows.take(sources))
    peer_indices, successors = history.by_source.find_following(peers[:, 1], times, ages, successor_count)
    sources = sources.take(peer_indices)
    return _sum_by_pair(rows.take(sources), successors[:, 1], [(partner_ranks**-0.5).take(sources)])[0]


def _join_tables(tables: list[SparseTable]) -> tuple[SparseTable, Ids]:
    """Return one table with the columns of all `tables`, and its entry for each entry of the first."""
    rows, entities, entries = _group_pairs(*(np.concatenate([table[part] for table in tables]) for part in range(2)))
    entries_by_table = np.split(entries, np.cumsum([len(table.rows) for table in tables[:-1]]))
    parts = [np.zeros((len(table.values), len(rows)), np.float32) for table in tables]
    for part, table, table_entries in zip(parts, tables, entries_by_table, strict=True):
        part[:, table_entries] = table.values
    return SparseTable(rows, entities, np.concatenate(parts)), entries_by_table[0]


def fit_mixture_weights(answer_shares: Array, directed_relations: Ids, directed_relation_count: int) -> Array:
    """Return the (sources, directed relations) weights by expectation maximization, given (sources, answers) shares.

    A relation with few answers stays near the weights of the whole graph.
    """
    weights = np.ones((len(answer_shares), directed_relation_count))
    for _ in range(30):
        responsibilities = weights[:, directed_relations] * answer_shares
        responsibilities /= responsibilities.sum(axis=0) + 1e-12
        totals = np.array([np.bincount(directed_relations, row, directed_relation_count) for row in responsibilities])
        graph_totals = totals.sum(axis=1, keepdims=True) + 0.1
        totals = totals + _MIXTURE_PSEUDOCOUNT * graph_totals / graph_totals.sum()
        weights = totals / totals.sum(axis=0)
    return weights.astype(np.float32)
