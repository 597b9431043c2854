"""Summarize a graph, including the leakage and unseen labels that would bias an evaluation."""

from collections import Counter
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.results import Results
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.reading.read import count_shared_facts, merge_repeats
from npembed.graph.reading.sources import TRIPLE_ARRAYS
from npembed.graph.triples.events import Events, format_time
from npembed.graph.triples.redundancy import decode_implication, find_implications, iter_implications
from npembed.graph.triples.sets import deduplicate_triples

_MIN_INVERSE_CONFIDENCE = 0.9


class Leak(NamedTuple):
    """A count of test triples (a, relation, b) with (b, inverse, a) in train. The two relations may be equal."""

    relation: str
    inverse: str
    confidence: float
    test_triples: int


@dataclass(frozen=True)
class Summary:
    """Counts of unique triples, whose field names are JSON keys. `duplicates` counts repeats within a split.

    With times the counts are of events, `period` has the first and the last time, and `recurring_fraction` is the
    fraction of events whose triple also occurs earlier.
    """

    entities: int
    relations: int
    triples: int
    splits: dict[str, int]
    duplicates: int
    unseen_entities: int
    unseen_relations: int
    triples_with_unseen: dict[str, int]
    shared: dict[str, int]
    leaked_test_triples: int
    inverse_relations: list[Leak]
    period: tuple[str, str] | None = None
    recurring_fraction: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON-serializable values."""
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return {**fields, "inverse_relations": [leak._asdict() for leak in self.inverse_relations]}

    def __str__(self) -> str:
        def format_counts(counts: dict[str, int]) -> str:
            return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())

        rows = {
            "entities": f"{self.entities:,}",
            "relations": f"{self.relations:,}",
            "events" if self.period else "triples": f"{self.triples:,} ({format_counts(self.splits)})",
            "duplicates merged": f"{self.duplicates:,}",
        }
        if self.period:
            rows |= {"period": " to ".join(self.period), "recurring": f"{self.recurring_fraction:.1%} of events"}
        if self.splits["valid"] or self.splits["test"]:
            rows |= {
                "unseen in train": f"entities {self.unseen_entities:,}, relations {self.unseen_relations:,}",
                "triples that use them": format_counts(self.triples_with_unseen),
                "triples in two splits": format_counts(self.shared),
                "leaked by an inverse": f"{self.leaked_test_triples:,} of {self.splits['test']:,} test triples",
            }
        text = "\n".join(f"{name:23}{value}" for name, value in rows.items())
        leaks = Results(self.inverse_relations, "Inverse relations that leak from train to test")
        return f"{text}\n\n{leaks!r}" if leaks else text


def summarize(graph: Graph) -> Summary:
    """Return the counts of labels, triples, duplicates and leaked test triples in `graph`."""
    row_count = sum(len(getattr(graph, name)) for name in TRIPLE_ARRAYS)
    graph = merge_repeats(graph)
    splits = {name: getattr(graph, name) for name in TRIPLE_ARRAYS}
    train = splits["train"]
    is_entity_seen = np.zeros(len(graph.entities), bool)
    is_relation_seen = np.zeros(len(graph.relations), bool)
    is_entity_seen[train[:, ::2]] = is_relation_seen[train[:, 1]] = True

    def count_with_unseen(triples: Array) -> int:
        return int((~(is_entity_seen[triples[:, ::2]].all(axis=1) & is_relation_seen[triples[:, 1]])).sum())

    leaked_count, leaks = _find_leaks(graph)
    period, recurring_fraction = _describe_events(graph)
    return Summary(
        entities=len(graph.entities),
        relations=len(graph.relations),
        triples=sum(len(splits[split]) for split in SPLITS),
        splits={name: len(triples) for name, triples in splits.items() if name in SPLITS or len(triples)},
        duplicates=row_count - sum(map(len, splits.values())),
        unseen_entities=int((~is_entity_seen).sum()),
        unseen_relations=int((~is_relation_seen).sum()),
        triples_with_unseen={split: count_with_unseen(splits[split]) for split in SPLITS[1:]},
        shared={
            f"{first}_and_{second}": count_shared_facts(graph, second, first)
            for first, second in combinations(SPLITS, 2)
        },
        leaked_test_triples=leaked_count,
        inverse_relations=leaks,
        period=period,
        recurring_fraction=recurring_fraction,
    )


def format_period(times: Array, has_dates: bool) -> tuple[str, str]:
    """Return the first and the last of `times` as text."""
    return format_time(float(times.min()), has_dates), format_time(float(times.max()), has_dates)


def _describe_events(graph: Graph) -> tuple[tuple[str, str] | None, float | None]:
    """Return the period of `graph` and its fraction of recurring events, or None for both if it has no events."""
    if not any(map(len, graph.times.values())):
        return None, None
    events = Events.concatenate(*map(graph.get_events, SPLITS))
    return format_period(events.times, graph.has_dates), float(events.is_recurring().mean())


def _find_leaks(graph: Graph) -> tuple[int, list[Leak]]:
    """Return the leaked test triple count and the leaks. s is an inverse of r if (b, s, a) mostly implies (a, r, b)."""
    train = graph.train
    if graph.times:  # an earlier inverse is history, and not a leak
        train = deduplicate_triples(train[graph.times["train"] >= graph.times["test"].min(initial=np.inf)])
    if not len(train) or not len(graph.test):
        return 0, []
    facts = deduplicate_triples(np.concatenate([getattr(graph, split) for split in SPLITS]))
    implications, confidences = find_implications(facts, _MIN_INVERSE_CONFIDENCE)
    is_reversed = decode_implication(implications)[2] == 1
    inverse_implications = implications[is_reversed]
    confidence_by_implication = dict(zip(inverse_implications.tolist(), confidences[is_reversed].tolist(), strict=True))

    is_leaked = np.zeros(len(graph.test), bool)
    counts: Counter[Any] = Counter()
    for rows, candidates in iter_implications(graph.test, train):
        is_inverse = np.isin(candidates, inverse_implications)
        is_leaked[rows[is_inverse]] = True
        counts.update(np.sort(candidates[is_inverse]).tolist())
    leaks = []
    for implication, count in counts.most_common():
        relation, inverse, _ = decode_implication(implication)
        confidence = confidence_by_implication[implication]
        leaks.append(Leak(graph.relations[relation], graph.relations[inverse], confidence, count))
    return int(is_leaked.sum()), leaks
