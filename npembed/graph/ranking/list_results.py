"""The result of `evaluate_recommendations`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from npembed.core.arrays import Array
from npembed.core.results import Results, SummarizedResult
from npembed.graph.ranking.list_metrics import LIST_METRICS


class ListMetrics(NamedTuple):
    """The mean metrics of a group of queries, whose number is `questions`."""

    group: str
    questions: int
    recall: float
    ndcg: float
    map: float


class QueryMetrics(NamedTuple):
    """The metrics of one query, which has `answers` held-out answers. `map` is its average precision."""

    anchor: str
    relation: str
    answers: int
    recall: float
    ndcg: float
    map: float


@dataclass(frozen=True, eq=False, repr=False)
class RecommendationEvaluation(SummarizedResult):
    """The result of `evaluate_recommendations`. It prints as a table.

    Attributes:
        recall: The mean Recall at `k` over the queries, as `ndcg` and `map` are of theirs.
        unseen: The number of queries whose anchor or relation is not in the model. Their metrics are 0.
        protocol: The queries, the candidates, the excluded answers, and the facts of the baselines.
        popularity: The metrics of `Popularity`.
        ease: The metrics of `EASE`, or None if `protocol` says why it is omitted.
        by_query: The metrics of each query.
        by_relation: The mean metrics of each relation's queries.
    """

    recall: float
    ndcg: float
    map: float
    k: int
    unseen: int
    protocol: str
    popularity: ListMetrics
    ease: ListMetrics | None
    by_query: Results[QueryMetrics]
    by_relation: Results[ListMetrics]

    @property
    def summary(self) -> Results[ListMetrics]:
        """The model and the baselines."""
        rows = [ListMetrics("model", len(self.by_query), self.recall, self.ndcg, self.map), self.popularity]
        return Results(rows if self.ease is None else [*rows, self.ease], self.protocol)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as built-in Python values."""

        def get_metrics(source: Any) -> dict[str, float]:
            return {name: getattr(source, name) for name in LIST_METRICS}

        details = {"k": self.k, "questions": len(self.by_query), "unseen": self.unseen, "protocol": self.protocol}
        baselines = {"popularity": get_metrics(self.popularity), "ease": self.ease and get_metrics(self.ease)}
        return get_metrics(self) | details | baselines


def summarize_metrics(group: str, metrics: Array) -> ListMetrics:
    """Return the means of the (n, 3) `metrics` of a group's queries."""
    return ListMetrics(group, len(metrics), *metrics.mean(axis=0).tolist())
