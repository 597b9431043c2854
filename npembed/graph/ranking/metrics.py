"""Ranking metrics, and the result of `evaluate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.results import Results, SummarizedResult
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.statistics import CATEGORIES, categorize_relations

METRICS = ("mrr", "mean_rank", "hits_at_1", "hits_at_3", "hits_at_10")


class Metrics(NamedTuple):
    """The metrics of a group of queries, whose number is `questions`. A triple has a head query and a tail query."""

    group: str
    questions: int
    mrr: float
    mean_rank: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float


def summarize_ranks(group: str, ranks: Array) -> Metrics:
    """Return the metrics of `ranks`, which start at 1."""
    hits = (float(np.mean(ranks <= k)) for k in (1, 3, 10))
    return Metrics(group, ranks.size, float(np.mean(1 / ranks)), float(np.mean(ranks)), *hits)


def compute_chance_metrics(preceding_count: Array, negative_count: Array) -> Metrics:
    """Return the expected metrics of answers that follow `preceding_count` candidates, shuffled with the negatives."""
    candidate_count = negative_count + 1
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, (preceding_count + candidate_count).max() + 1)))
    mrr = np.mean((harmonic[preceding_count + candidate_count] - harmonic[preceding_count]) / candidate_count)
    hits = (float(np.mean(np.clip((k - preceding_count) / candidate_count, 0, 1))) for k in (1, 3, 10))
    return Metrics(
        "chance", candidate_count.size, float(mrr), float(np.mean(preceding_count + (candidate_count + 1) / 2)), *hits
    )


class RankedTriple(NamedTuple):
    """A triple with the rank of each side that was ranked."""

    head: str
    relation: str
    tail: str
    head_rank: float | None = None
    tail_rank: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(SummarizedResult):
    """The result of `evaluate`. It prints as a table.

    Attributes:
        mrr: The mean of 1 / rank. `mean_rank`, `hits_at_1`, `hits_at_3` and `hits_at_10` are attributes too.
        ranks: (triples, sides), starting at 1: the head's rank, then the tail's.
        chance: The metrics of a random order among the same candidates.
        unseen: The number of triples with an entity or relation that is not in the model.
        triples: The ranked triples, as ids into `entities` and `relations`.
        sides: The sides that were ranked. Only `candidates` can exclude one.
        is_recurring: For a graph with times, whether each triple also occurred earlier.

    Example:
        >>> import npembed
        >>> result = npembed.evaluate(npembed.train("family", dim=16, epochs=2), "family")
        >>> result.mrr > result.popularity.mrr
        True
    """

    mrr: float
    mean_rank: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    ranks: Array
    chance: Metrics
    unseen: int
    triples: Array
    entities: Sequence[str]
    relations: Sequence[str]
    sides: Sequence[str]
    _facts: Array  # from which `categories` is computed
    _describe_protocol: Callable[[], str]
    _rank_by_baseline: dict[str, Callable[[], Array]]
    is_recurring: Array | None = None

    @cached_property
    def protocol(self) -> str:
        """The ranked triples, the candidates, the filter, and anything that inflates the metrics."""
        return self._describe_protocol()

    def __getstate__(self) -> dict[str, Any]:
        """Compute the lazy results, whose closures cannot be pickled."""
        lazy_values = {"protocol": self.protocol, "popularity": self.popularity, "recency": self.recency}
        return vars(self) | lazy_values | {"_describe_protocol": None, "_rank_by_baseline": {}}

    @cached_property
    def popularity(self) -> Metrics | None:
        """The metrics of the `Popularity` baseline, or None if the model has no training facts."""
        return self._evaluate_baseline("popularity")

    @cached_property
    def recency(self) -> Metrics | None:
        """For a graph with times, the metrics of ranking a query's earlier answers by their sum of 1 / age."""
        return self._evaluate_baseline("recency")

    def _evaluate_baseline(self, name: str) -> Metrics | None:
        return summarize_ranks(name, self._rank_by_baseline[name]()) if name in self._rank_by_baseline else None

    @cached_property
    def by_recurrence(self) -> Results[Metrics]:
        """For a graph with times, the metrics of new facts and of recurring ones."""
        groups = [] if self.is_recurring is None else group_indices(self.is_recurring)
        return Results(
            summarize_ranks("recurring facts" if recurs else "new facts", self.ranks[rows]) for recurs, rows in groups
        )

    @cached_property
    def categories(self) -> Array:
        """Each relation's index in CATEGORIES."""
        return categorize_relations(self._facts, len(self.relations))

    def hits_at(self, k: int) -> float:
        """Return the fraction of answers with a rank of at most `k`."""
        return float(np.mean(self.ranks <= k))

    @cached_property
    def by_side(self) -> Results[Metrics]:
        """The metrics for heads and for tails."""
        return Results(summarize_ranks(side, ranks) for side, ranks in zip(self.sides, self.ranks.T, strict=True))

    @cached_property
    def by_relation(self) -> Results[Metrics]:
        """The metrics for each relation."""
        return Results(
            summarize_ranks(self.relations[r], self.ranks[rows]) for r, rows in group_indices(self.triples[:, 1])
        )

    @cached_property
    def by_category(self) -> Results[Metrics]:
        """The metrics for 1-1, 1-N, N-1 and N-N relations, each overall and then by side."""
        return Results(
            summarize_ranks(f"{CATEGORIES[category]} {label}".strip(), self.ranks[rows, side])
            for category, rows in group_indices(self.categories[self.triples[:, 1]])
            for label, side in (("", slice(None)), *zip(self.sides, range(2), strict=False))
        )

    @cached_property
    def by_triple(self) -> Results[RankedTriple]:
        """Each triple's ranks."""
        names = [f"{side}_rank" for side in self.sides]
        return Results(
            RankedTriple(self.entities[h], self.relations[r], self.entities[t], **dict(zip(names, ranks, strict=True)))
            for (h, r, t), ranks in zip(self.triples.tolist(), self.ranks.tolist(), strict=True)
        )

    @property
    def summary(self) -> Results[Metrics]:
        """Both sides together, each side, new and recurring facts, the baselines, and chance."""
        rows = [summarize_ranks("both sides", self.ranks)] if len(self.sides) == 2 else []
        rows += [*self.by_side, *self.by_recurrence, *filter(None, (self.recency, self.popularity))]
        return Results([*rows, self.chance], self.protocol)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as built-in Python values."""

        def get_metrics(source: Any) -> dict[str, float] | None:
            return None if source is None else {name: getattr(source, name) for name in METRICS}

        details = {"triples": len(self.ranks), "unseen": self.unseen, "protocol": self.protocol}
        baselines = {"chance": get_metrics(self.chance), "popularity": get_metrics(self.popularity)}
        if self.is_recurring is not None:
            baselines["recency"] = get_metrics(self.recency)
            details["by_recurrence"] = self.by_recurrence.to_dicts()
        return (get_metrics(self) or {}) | details | baselines | {"by_side": self.by_side.to_dicts()}
