"""`History`: events, indexed so that a lookup at time t returns only those strictly before t.

Each event gives two edges, one for each direction, as in `Adjacency`.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.triples.adjacency import add_inverse_edges
from npembed.graph.triples.events import Events
from npembed.graph.triples.grouping import expand_ranges


def _make_keys(groups: Ids, times: Array | float) -> Array:
    """Return complex keys, which NumPy orders by their real part, the group, and then by their time."""
    keys = np.empty(np.shape(groups), np.complex128)
    keys.real = groups
    keys.imag = times
    return keys


class Timelines(NamedTuple):
    """Rows of `values`, sorted by group and then by time. Rows with equal keys keep their order of arrival."""

    keys: Array
    values: Ids

    def insert_rows(self, groups: Ids, times: Array, values: Ids) -> "Timelines":
        """Return these timelines with more rows. Only the new rows are sorted."""
        order = np.lexsort((times, groups))
        keys = _make_keys(groups[order], times[order])
        if not len(self.keys):
            return Timelines(keys, values[order])
        indices = self.keys.searchsorted(keys, side="right")
        return Timelines(np.insert(self.keys, indices, keys), np.insert(self.values, indices, values[order], axis=0))

    def find_ranges(self, groups: Ids, times: Array | float) -> tuple[Ids, Ids]:
        """Return the start and the stop of each group's rows that are strictly before `times`."""
        return self.keys.searchsorted(_make_keys(groups, -np.inf)), self.keys.searchsorted(_make_keys(groups, times))

    def find_latest(self, groups: Ids, times: Array, max_count: int | None = None) -> tuple[Ids, Ids, Array]:
        """Return (index in `groups`, values, age) of each group's last `max_count` rows before `times`."""
        starts, stops = self.find_ranges(groups, times)
        counts = stops - starts if max_count is None else np.minimum(stops - starts, max_count)
        rows, indices = expand_ranges(stops - counts, counts)
        return rows, self.values.take(indices, axis=0), times.take(rows) - self.keys.imag[indices]

    def find_following(self, groups: Ids, times: Array, ages: Array, max_count: int) -> tuple[Ids, Ids]:
        """Return (index in `groups`, values) of each group's first `max_count` rows within `ages` before `times`."""
        starts, stops = (self.keys.searchsorted(_make_keys(groups, limit)) for limit in (times - ages, times))
        rows, indices = expand_ranges(starts, np.minimum(stops - starts, max_count))
        return rows, self.values.take(indices, axis=0)


@dataclass(frozen=True, eq=False)
class History:
    """Immutable `events`, and three indexes of their edges."""

    events: Events
    relation_count: int
    by_source: Timelines  # values: (directed relation, target)
    by_relation: Timelines  # values: (source, target)
    by_answer: Timelines  # grouped by `encode_answers`; no values

    @classmethod
    def from_events(cls, events: Events, relation_count: int) -> Self:
        """Return the history of `events`."""
        empty = Timelines(np.empty(0, np.complex128), np.empty((0, 0), np.int32))
        return cls(events.select_rows(slice(0)), relation_count, empty, empty, empty).add_events(events)

    def add_events(self, events: Events) -> Self:
        """Return a history that also has `events`, which may be of any time."""
        edges = add_inverse_edges(events.triples.astype(np.int32), self.relation_count)
        # With an event's two edges adjacent, adding events in several calls gives the same order as in one.
        edges = edges.reshape(2, -1, 3).swapaxes(0, 1).reshape(-1, 3)
        times = events.times.repeat(2)
        return type(self)(
            Events.concatenate(self.events, events),
            self.relation_count,
            self.by_source.insert_rows(edges[:, 0], times, edges[:, 1:]),
            self.by_relation.insert_rows(edges[:, 1], times, edges[:, ::2]),
            self.by_answer.insert_rows(self.encode_answers(edges[:, 1], edges[:, 2]), times, edges[:, :0]),
        )

    def encode_answers(self, directed_relations: Ids, targets: Ids) -> Ids:
        """Return the group in `by_answer` of each (directed relation, target)."""
        return targets.astype(np.int64) * (2 * self.relation_count) + directed_relations

    def find_answers(self, queries: Ids, times: Array) -> tuple[Ids, Ids, Array]:
        """Return (row, answer, age) for each earlier event that answers a row (anchor, directed relation)."""
        rows, edges, ages = self.by_source.find_latest(queries[:, 0], times)
        matches = np.flatnonzero(edges[:, 0] == queries[rows, 1])
        return rows[matches], edges[matches, 1], ages[matches]


class TimeScale(NamedTuple):
    """A graph's shortest typical interval and its whole period, so that nothing depends on the unit of time."""

    step: float
    period: float

    @classmethod
    def from_events(cls, events: Events) -> Self:
        """Return the scale of `events`. The step is the first quartile of the intervals between a head's events."""
        order = np.lexsort((events.times, events.triples[:, 0]))
        intervals = np.diff(events.times[order])[np.diff(events.triples[order, 0]) == 0]
        if not (intervals > 0).any():
            intervals = np.diff(np.sort(events.times))
        step = float(np.quantile(intervals[intervals > 0], 0.25, method="lower")) if (intervals > 0).any() else 1.0
        return cls(step, max(float(np.ptp(events.times)), 8 * step))

    @property
    def half_lives(self) -> Array:
        """Four half-lives, from one step to beyond the period."""
        return self.step * (self.period / self.step) ** np.array([0, 0.35, 0.7, 1.5])

    def compute_decay(self, ages: Array, half_life_index: int) -> Array:
        """Return 2^(−age / half-life) in float32."""
        exponents = (ages * (-np.log(2) / self.half_lives[half_life_index])).astype(np.float32)
        return np.exp(np.maximum(exponents, -30))  # subnormal numbers are slow

    def compute_recency(self, ages: Array) -> Array:
        """Return a value that falls with the logarithm of the age, from 1 to about 0.2 for the whole period."""
        log_ages = np.log((1 + ages / self.step).astype(np.float32))
        return np.maximum(1 - log_ages * np.float32(0.8 / np.log1p(self.period / self.step)), 0.05)
