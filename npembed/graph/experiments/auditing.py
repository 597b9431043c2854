"""Find the facts most likely to be wrong. A model overfits its training facts, so each is scored out of fold."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.errors import InputError, check_count
from npembed.core.results import Results
from npembed.graph.fitting import DEFAULT_MODEL, train
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import compute_relation_mask, extend_labels, relabel_triples
from npembed.graph.nodes import resolve_nodes
from npembed.graph.options import TrainOptions
from npembed.graph.predictor import compute_checked_scores, compute_link_scores, has_log_odds_scores
from npembed.graph.reading.read import read_graph
from npembed.graph.scoring.anomaly_scores import AnomalyScores, compute_anomaly_scores
from npembed.graph.splitting import drop_constant_times
from npembed.graph.triples.redundancy import group_redundant_facts
from npembed.graph.triples.sets import deduplicate_triples, find_triple_indices, has_ids_in_range
from npembed.graph.triples.time_cuts import find_time_cuts
from npembed.io.table_reader import format_count
from npembed.models import Model


class Suspect(NamedTuple):
    """A fact, and a better head or tail if there is one. `suspicion` is higher for a less plausible fact."""

    head: str
    relation: str
    tail: str
    suspicion: float
    better_head: str | None = None
    better_tail: str | None = None
    head_name: str | None = None
    tail_name: str | None = None
    better_name: str | None = None


class _Fold(NamedTuple):
    """The rows of the facts to score, and masks of the facts to train on and of those that count as known answers."""

    rows: Ids
    is_train: Array
    is_known: Array


def audit(
    graph: Any,
    model: str | Model = DEFAULT_MODEL,
    recipe: str = "default",
    *,
    top: int | None = 20,
    folds: int = 3,
    **options: Unpack[TrainOptions],
) -> Results[Suspect]:
    """List the facts that are most likely to be wrong.

    The facts of all splits are split into folds, each fact with its mirror, and a fold is scored by a model of the
    other folds. A fact whose entity or relation is not in that model cannot be scored, and is not listed.

    With times, the folds are consecutive periods. A fact is scored where it first occurs, by a model of the earlier
    periods, so the earliest period is not scored.

    Args:
        graph: Anything that `read_graph` reads.
        model: As for `train`, as `recipe` and `options` are. With `relations`, only those facts are scored.
        top: The number of facts to list, or None for all.
        folds: The number of models to train. More are slightly more accurate, and slower.

    Returns:
        Rows of `Suspect`, by descending `suspicion`.

    Raises:
        InputError: If the graph is too sparse for any fact to be scored.

    Example:
        >>> import npembed
        >>> family = npembed.read_graph("family")
        >>> facts = [*family.labelled(family.train), ("Priya", "grandmother", "Priya")]
        >>> len(npembed.audit(facts, top=5, dim=16, epochs=3))
        5
    """
    graph = drop_constant_times(read_graph(graph))
    check_count("folds", folds, 2)
    if top is not None:
        check_count("top", top)
    if options.get("checkpoint"):
        raise InputError("An audit trains several models, which cannot share a checkpoint. Omit checkpoint.")
    arguments: dict[str, Any] = dict(options)
    names, _ = resolve_nodes(arguments.pop("nodes", None), graph)
    relations: Collection[str] | None = arguments.pop("relations", None)
    seed = check_count("seed", arguments.get("seed", 0), 0)
    facts = deduplicate_triples(np.concatenate([getattr(graph, name) for name in SPLITS]))
    is_requested = compute_relation_mask(facts, graph.relations, relations)
    if graph.times:
        fold_iterator = _iter_periods(_find_first_times(graph, facts), is_requested, folds)
    else:
        fold_iterator = _iter_random_folds(facts, is_requested, folds, seed)

    suspicion = np.full(len(facts), np.nan)
    better = np.full((len(facts), 3), -1)
    model_count = 0
    for fold in fold_iterator:
        model_count += 1
        if len(fold.rows) and fold.is_train.any():
            trained = train(Graph(graph.entities, graph.relations, facts[fold.is_train]), model, recipe, **arguments)
            if trained.interrupted:
                raise KeyboardInterrupt
            scored_rows, anomaly_scores = _score_fold(trained, graph, facts, fold)
            suspicion[scored_rows] = anomaly_scores.suspicion
            better[scored_rows] = anomaly_scores.better
    scored_rows = np.flatnonzero(~np.isnan(suspicion))
    if not len(scored_rows):
        training_data = "an earlier period" if graph.times else "the other folds"
        raise InputError(f"No fact can be scored: the entities of each fact do not occur in {training_data}.")
    order = scored_rows[np.argsort(-suspicion[scored_rows], kind="stable")[:top]]
    protocol = "trained on earlier periods; the earliest period is not scored" if graph.times else "not trained on it"
    models = format_count(model_count, "model")
    title = f"{len(scored_rows):,} of {is_requested.sum():,} facts scored, each by one of {models} {protocol}"
    return Results((_make_suspect(graph, names, facts[row], suspicion[row], better[row]) for row in order), title)


def _iter_random_folds(facts: Triples, is_requested: Array, fold_count: int, seed: int) -> Iterator[_Fold]:
    groups = group_redundant_facts(facts)
    fold_ids = (np.random.default_rng(seed).permutation(groups.max() + 1) % fold_count)[groups]
    for fold_id in range(fold_count):
        rows = np.flatnonzero(is_requested & (fold_ids == fold_id))
        yield _Fold(rows, ~np.isin(groups, groups[rows]), np.ones(len(facts), bool))


def _find_first_times(graph: Graph, facts: Triples) -> Array:
    """Return the time at which each of the distinct `facts` first occurs in any split of `graph`."""
    first_times = np.full(len(facts), np.inf)
    for name in SPLITS:
        np.minimum.at(first_times, find_triple_indices(getattr(graph, name), facts), graph.times[name])
    return first_times


def _iter_periods(times: Array, is_requested: Array, fold_count: int) -> Iterator[_Fold]:
    """Yield up to `fold_count` periods of about equal size, which follow an earliest one that is only trained on."""
    requested_times = times[is_requested]
    fold_count = min(fold_count, len(np.unique(requested_times)) - 1)
    sizes = [len(requested_times) // (fold_count + 1) for _ in range(fold_count)]
    period_ids = find_time_cuts(requested_times, sizes).searchsorted(times, "right")
    for period_id in range(1, fold_count + 1):
        rows = np.flatnonzero(is_requested & (period_ids == period_id))
        yield _Fold(rows, period_ids < period_id, period_ids <= period_id)


def _score_fold(trained: Any, graph: Graph, facts: Triples, fold: _Fold) -> tuple[Array, AnomalyScores]:
    """Return the rows of `fold` whose labels are in `trained`, and their anomaly scores in the graph's ids."""
    entity_ids = extend_labels(trained.entities, graph.entities)[1]
    model_facts = relabel_triples(facts, entity_ids, extend_labels(trained.relations, graph.relations)[1])
    has_labels = has_ids_in_range(model_facts, len(trained.entities), len(trained.relations))
    rows = fold.rows[has_labels[fold.rows]]

    def score_unfiltered(queries: Array, side: str, candidates: Array) -> Array:
        # An existing answer is evidence against a second one. A reasoner's link scores already include that.
        return compute_checked_scores(trained, queries, side, candidates[None])

    link_scores = partial(compute_link_scores, trained) if has_log_odds_scores(trained) else score_unfiltered
    anomaly_scores = compute_anomaly_scores(
        link_scores, model_facts[rows], model_facts[has_labels & fold.is_known], len(trained.entities)
    )
    graph_ids = np.append(np.argsort(entity_ids)[: len(trained.entities)], -1)
    return rows, anomaly_scores._replace(better=graph_ids[anomaly_scores.better])


def _make_suspect(graph: Graph, names: dict[str, str], fact: Array, suspicion: float, better: Array) -> Suspect:
    head, relation, tail = graph.labelled(fact[None])[0]
    better_head, better_tail = (graph.entities[row] if row >= 0 else None for row in better[::2])
    display_names = (names.get(label) for label in (head, tail, better_head or better_tail or ""))
    return Suspect(head, relation, tail, float(suspicion), better_head, better_tail, *display_names)
