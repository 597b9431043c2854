"""The network's input for a chunk of queries: a shortlist, its features, and the events of each (anchor, candidate).

Everything comes from `History` lookups at the query's time, so no feature depends on that time's events or later ones.
"""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.updates import Params
from npembed.graph.forecasting.retrieval import SOURCE_NAMES, Retrieval, TimedQueries, retrieve_candidates
from npembed.graph.triples.grouping import number_within_segments
from npembed.graph.triples.history import History, Timelines, TimeScale

CHUNK_SIZE = 128  # queries
SLOT_COUNT = 64  # the last slot stands for all entities that are not on the shortlist
EVENT_COUNT = 96
_EVENT_RANKS = (1, 4, 16, 64)  # the k-th latest event's age measures a rate, over a period that suits it
FEATURE_NAMES = (
    *(f"{source}_{form}" for form in ("root", "log") for source in SOURCE_NAMES),
    *(f"{kind}_count{index}" for kind in ("pair", "answer") for index in range(4)),
    *("pair_recency", "answer_recency", "is_anchor"),
    *(f"{kind}_{name}" for kind in ("target", "entity") for name in ("count", *(f"recency{k}" for k in _EVENT_RANKS))),
    *("anchor_pair_count1", "anchor_pair_count3", "anchor_answer_count1", "anchor_answer_count3", "is_unlisted"),
)


class FeatureConfig(NamedTuple):
    """What training estimates for the features."""

    scale: TimeScale
    mixture_weights: Array  # (sources, directed relations)
    is_recurring: Array  # (relations,)


def compute_inputs(history: History, config: FeatureConfig, queries: TimedQueries) -> Params:
    """Return the network's inputs. "candidates" is (n, SLOT_COUNT), with −1 for padding and for the last slot."""
    query_count = len(queries.times)
    retrieval = shares, counts, events = retrieve_candidates(history, config.scale, queries)
    weights = config.mixture_weights[:, queries.directed_relations]
    prior = sum(weight.take(shares.rows) * column for weight, column in zip(weights, shares.values, strict=True))
    can_recur = config.is_recurring.take(queries.directed_relations % history.relation_count)
    is_excluded = (counts[-1] > 0) & ~can_recur.take(shares.rows)
    entries, ranks = shares.select_top(np.where(is_excluded, -1, prior), SLOT_COUNT - 1, query_count)
    is_kept = ~is_excluded.take(entries)
    entries = entries[is_kept]
    cells = shares.rows.take(entries), ranks[is_kept]

    candidates = np.full((query_count, SLOT_COUNT), -1, np.int32)
    candidates[cells] = shares.entities.take(entries)
    features = np.zeros((query_count, SLOT_COUNT, len(FEATURE_NAMES)), np.float16)
    columns = _describe_candidates(history, config.scale, queries, retrieval, entries)
    features[*cells, : len(columns)] = columns.T
    totals = np.array([np.bincount(shares.rows, column, query_count) for column in counts[1::2]])
    features[..., len(columns) : -1] = np.log1p(totals.T[:, None]) / 3
    features[:, -1, -1] = 1

    entry_slots = np.full(len(shares.rows), -1, np.int8)
    entry_slots[entries] = cells[1]
    latest = np.flatnonzero(entry_slots.take(events.entries) >= 0)
    rows = events.rows.take(latest)
    indices = np.bincount(rows, minlength=query_count).take(rows) - 1 - number_within_segments(rows, query_count)
    is_recent = indices < EVENT_COUNT
    latest = latest[is_recent]

    def pad_events(values: Array, dtype: type, padding: int = 0) -> Array:
        padded: Array = np.full((query_count, EVENT_COUNT), padding, dtype)
        padded[rows[is_recent], indices[is_recent]] = values
        return padded

    return {
        "anchors": queries.anchors.astype(np.int32),
        "directed_relations": queries.directed_relations.astype(np.int32),
        "candidates": candidates,
        "features": features,
        "event_slots": pad_events(entry_slots.take(events.entries.take(latest)), np.int8, -1),
        "event_relations": pad_events(events.directed_relations.take(latest), np.int32),
        "event_recency": pad_events(config.scale.compute_recency(events.ages.take(latest)), np.float16),
    }


def _describe_candidates(
    history: History, scale: TimeScale, queries: TimedQueries, retrieval: Retrieval, entries: Ids
) -> Array:
    """Return the (features, entries) of `FEATURE_NAMES` that differ between a query's candidates."""
    table, counts, events = retrieval
    shares = table.values[:, entries]
    recency = np.zeros((2, len(table.rows)), np.float32)
    event_recency = scale.compute_recency(events.ages)
    np.maximum.at(recency[0], events.entries, event_recency)
    np.maximum.at(recency[1], events.entries, event_recency * events.is_answer)
    entities = table.entities.take(entries)
    anchors, directed_relations, times = queries.select_rows(table.rows.take(entries))
    columns = [
        3 * np.sqrt(shares),
        np.log(1 + 1000 * shares) / 4,
        np.log(1 + counts[:, entries]) / 1.5,
        2 * recency[:, entries],
        [entities == anchors],
        _describe_activity(history.by_answer, history.encode_answers(directed_relations, entities), times, scale),
        _describe_activity(history.by_source, entities, times, scale),
    ]
    return np.concatenate(columns, dtype=np.float32)


def _describe_activity(timelines: Timelines, groups: Ids, times: Array, scale: TimeScale) -> Array:
    """Return each group's number of earlier events, and the recency of its k-th latest, or 0, for `_EVENT_RANKS`."""
    starts, stops = timelines.find_ranges(groups, times)
    indices = stops - np.array(_EVENT_RANKS)[:, None]
    ages = np.where(indices >= starts, times - timelines.keys.imag[np.maximum(indices, 0)], 0)
    return np.concatenate([[np.log1p(stops - starts) / 4], 2 * scale.compute_recency(ages) * (indices >= starts)])
