"""Repeat a run under several seeds, and report the mean and standard deviation of its metrics."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from npembed.core.errors import DivergenceError, InputError, check_count, format_option
from npembed.core.results import Results
from npembed.graph.evaluation import evaluate
from npembed.graph.experiments.holdout import choose_evaluation_split, ensure_holdout, ensure_test_split
from npembed.graph.experiments.many_runs import RunOutcome, map_runs
from npembed.graph.graph import Graph
from npembed.graph.options import TrainOptions
from npembed.graph.ranking.metrics import METRICS, Evaluation
from npembed.graph.reading.read import read_graph
from npembed.models import Model


class MetricSummary(NamedTuple):
    """A metric's mean and sample standard deviation, and its value under each seed."""

    metric: str
    mean: float
    std: float
    values: tuple[float, ...]


def repeat(
    graph: Any,
    model: str | Model,
    recipe: str = "default",
    *,
    seeds: int | Iterable[int] = 3,
    split: str | None = None,
    **options: Unpack[TrainOptions],
) -> Results[MetricSummary]:
    """Train and evaluate once per seed.

    Args:
        graph: Anything that `read_graph` reads. An unsplit graph gets one split for all the runs.
        model: As for `train`, as `recipe` and `options` are.
        seeds: The seeds, or a number of consecutive seeds starting at `seed`.
        split: The split to rank: test by default, or valid if the graph has no test split.

    Returns:
        A `MetricSummary` for each metric.

    Raises:
        InputError: If there are fewer than two seeds, or nothing to rank.

    Example:
        >>> import npembed
        >>> mrr = npembed.repeat("family", "distmult", seeds=2, dim=8, epochs=1)[0]
        >>> mrr.metric, len(mrr.values)
        ('mrr', 2)
    """
    seeds = resolve_seeds(seeds, options.get("seed", 0), min_count=2)
    graph, split = prepare_evaluation_graph(graph, split, options.get("relations"), [model])
    [runs] = run_seeds(graph, split, seeds, [{"model": model, "recipe": recipe, **options}])
    values = {metric: tuple(getattr(run, metric) for run in runs) for metric in METRICS}
    rows = (MetricSummary(metric, float(np.mean(x)), float(np.std(x, ddof=1)), x) for metric, x in values.items())
    return Results(rows, f"seeds {', '.join(map(str, seeds))}; {runs[0].protocol}")


def resolve_seeds(seeds: int | Iterable[int], first_seed: int, min_count: int) -> list[int]:
    """Return `seeds` as a list of at least `min_count` distinct seeds. An integer counts from `first_seed`."""
    if isinstance(seeds, int):
        seeds = range(check_count(format_option("seed"), first_seed, 0), first_seed + seeds)
    seed_list = list(seeds)
    if len(set(seed_list)) < max(len(seed_list), min_count):
        raise InputError(
            f"seeds must specify {'two' if min_count == 2 else 'one'} or more seeds, all different, not {seed_list}."
        )
    return seed_list


def prepare_evaluation_graph(
    source: Any, split: str | None, relations: Any, models: list[str | Model]
) -> tuple[Graph, str]:
    """Return the graph with held-out triples, and the name of the split to rank."""
    graph = ensure_holdout(read_graph(source), relations)
    if split is None:
        graph = ensure_test_split(graph, models)
    if not (split := split or choose_evaluation_split(graph, relations)):
        raise InputError("Every held-out triple has a label that is not in train, so quality cannot be measured.")
    return graph, split


def run_seeds(
    graph: Graph, split: str, seeds: list[int], configurations: Sequence[dict[str, Any]]
) -> list[list[Evaluation]]:
    """Return, for each of `configurations`, which are arguments of `train`, its evaluation under each of `seeds`."""
    if any(arguments.get("checkpoint") for arguments in configurations):
        raise InputError("Runs under several seeds cannot share a checkpoint. Omit checkpoint.")
    runs: list[dict[str, Any]] = [arguments | {"seed": seed} for arguments in configurations for seed in seeds]

    def evaluate_run(index: int, outcome: RunOutcome) -> Evaluation:
        if isinstance(outcome, DivergenceError):  # a mean over the other seeds would be biased
            raise outcome
        return evaluate(outcome, graph, split=split, relations=runs[index].get("relations"))

    evaluations = map_runs(graph, runs, evaluate_run)
    return [evaluations[start : start + len(seeds)] for start in range(0, len(runs), len(seeds))]
