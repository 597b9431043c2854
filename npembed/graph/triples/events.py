"""Events: triples with a time. The same triple at two times is two events."""

import datetime
from typing import NamedTuple, Self

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.triples.sets import contains_triples, encode_triples, is_first_occurrence

_MIN_RECURRENCE_RATE = 0.01
_RECURRENCE_PSEUDOCOUNT = 20  # events; a rare relation recurs if the whole graph does
_EPOCH = datetime.datetime(1970, 1, 1)


class Events(NamedTuple):
    """(n, 3) `triples` and their (n,) float64 `times`."""

    triples: Triples
    times: Array

    @classmethod
    def concatenate(cls, *parts: "Events") -> Self:
        """Return the events of all `parts`, in order."""
        return cls(np.concatenate([part.triples for part in parts]), np.concatenate([part.times for part in parts]))

    def select_rows(self, rows: Array | slice) -> Self:
        """Return the events at `rows`, which are indices, a mask or a slice."""
        return type(self)(self.triples[rows], self.times[rows])

    def to_keyed_triples(self) -> Triples:
        """Return int64 triples whose relation id stands for a (relation, time), so that set operations apply.

        Ids of separate calls are not comparable.
        """
        distinct_times, time_ids = np.unique(self.times, return_inverse=True)
        triples = self.triples.astype(np.int64)
        triples[:, 1] = np.unique(triples[:, 1] * len(distinct_times) + time_ids, return_inverse=True)[1]
        return triples

    def is_in(self, reference: "Events") -> Array:
        """Return a mask of the events that occur in `reference`, at the same time."""
        reference = reference.select_rows(reference.times >= self.times.min(initial=np.inf))
        triples = Events.concatenate(self, reference).to_keyed_triples()
        return contains_triples(triples[: len(self.times)], triples[len(self.times) :])

    def is_recurring(self) -> Array:
        """Return a mask of the events whose triple also occurs strictly earlier."""
        keys = encode_triples(self.triples)
        order = np.lexsort((self.times, keys))
        is_first = is_first_occurrence(keys[order])
        sorted_times = self.times[order]
        mask = np.empty(len(keys), bool)
        mask[order] = sorted_times > sorted_times[is_first][np.cumsum(is_first) - 1]
        return mask

    def find_recurring_relations(self, relation_count: int) -> Array:
        """Return a mask of the relations whose facts occur again, as calls do and ratings do not."""
        is_recurring = self.is_recurring()
        relation_ids: Ids = self.triples[:, 1]
        prior_count = _RECURRENCE_PSEUDOCOUNT * is_recurring.sum() / max(len(is_recurring), 1)
        recurring_counts = np.bincount(relation_ids, is_recurring, relation_count) + prior_count
        event_counts = np.bincount(relation_ids, minlength=relation_count) + _RECURRENCE_PSEUDOCOUNT
        return recurring_counts / event_counts > _MIN_RECURRENCE_RATE


def format_time(time: float, has_dates: bool) -> str:
    """Return `time` as an ISO date or timestamp in UTC if `has_dates`, and otherwise as a number."""
    if not has_dates:
        return f"{time:.15g}"
    return (_EPOCH + datetime.timedelta(seconds=time)).isoformat().removesuffix("T00:00:00")
