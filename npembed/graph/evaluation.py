"""Link prediction: rank the head and the tail of held-out triples among the other candidates."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.core.errors import InputError, check_choice, format_option
from npembed.graph.baseline import Popularity
from npembed.graph.candidates import ExplicitCandidates, build_type_candidate_lists
from npembed.graph.facts import get_candidate_constraint
from npembed.graph.forecasting.forecaster import Forecaster, get_history
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import compute_relation_mask, extend_labels, relabel_triples
from npembed.graph.matching import read_graph_for
from npembed.graph.predictor import MEMORY_BUDGET, Predictor, as_predictor, compute_checked_scores
from npembed.graph.ranking.metrics import Evaluation, compute_chance_metrics, summarize_ranks
from npembed.graph.ranking.ranker import TIES, Ranker
from npembed.graph.reading.times import align_times
from npembed.graph.settings import TrainingSettings
from npembed.graph.splitting import drop_constant_times
from npembed.graph.timed_ranking import EventLog, TimedRanker
from npembed.graph.triples.answer_index import SIDES
from npembed.graph.triples.events import format_time
from npembed.graph.triples.redundancy import count_implied_triples
from npembed.graph.triples.sets import contains_triples, has_ids_in_range
from npembed.graph.triples.types import Types


def evaluate(
    embedding: Any,
    graph: Any,
    *,
    split: str | None = None,
    relations: str | Collection[str] | None = None,
    candidates: Any = None,
    filtered: bool = True,
    ties: str = "mean",
    drop_unseen: bool = False,
    types: Types | None = None,
    memory_budget: float = MEMORY_BUDGET,
    backend: str = "auto",
) -> Evaluation:
    """Rank held-out triples, and report the metrics beside a popularity baseline and chance.

    In a graph with times, each fact is ranked at its time, and only that time's other answers are filtered. The result
    then also has a recency baseline, and the metrics of new and of recurring facts.

    Args:
        embedding: A trained model, or any object with `entities`, `relations`, `facts` and `scores` (see `Predictor`).
        graph: Anything that `read_graph` reads. It is matched to the model by label.
        split: "train", "valid" or "test". The default is test; or, of a single file, what the model did not train on.
        relations: Rank only the triples of these relations.
        candidates: Rank each answer against only these entities: one list, a mapping from relation to list, or a list
            for each triple of the split. A mapping from "head" and "tail" sets them by side; without one,
            lists per triple are of tails. A side with no list, or on which no listed entity occurs, is not ranked.
        filtered: Exclude the other answers in the graph and in the model's training and validation facts.
        ties: The rank of an answer that ties: "mean", "best" or "worst".
        drop_unseen: Skip triples with a label that is not in the model. Otherwise they tie with all candidates.
        types: Limits the candidates as in `Predictor.predict`. An answer outside the limit ties with the excluded.
        memory_budget: Megabytes for scores. It does not affect ranks.
        backend: "auto", "numpy" or "jax". It does not affect ranks.

    Returns:
        An `Evaluation`, whose `protocol` states what was ranked and filtered.

    Raises:
        InputError: If there is nothing to rank, or a score is not finite.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", dim=32, epochs=6)
        >>> npembed.evaluate(model, "family", relations=["mother"]).mrr > 0.5
        True
    """
    model = as_predictor(embedding)
    graph = read_evaluation_graph(model, graph)
    check_choice("ties", ties, TIES)
    TrainingSettings(memory_budget=memory_budget, backend=backend)  # validates them
    trained_model = model
    event_log = EventLog(model, graph) if graph.times else None
    if isinstance(model, Forecaster):
        # New entities are candidates too. Types and popularity must not see the held-out events.
        model = model.on_history(graph, ())
    entity_labels, entity_ids = extend_labels(model.entities, graph.entities)
    relation_labels, relation_ids = extend_labels(model.relations, graph.relations)
    splits = {name: relabel_triples(getattr(graph, name), entity_ids, relation_ids) for name in SPLITS}

    name, is_selected, description = choose_triples(splits, split, model, event_log)
    is_selected &= compute_relation_mask(splits[name], relation_labels, relations)
    if not is_selected.any():
        raise InputError(f"None of the {description} has one of the relations {relations!r}.")
    has_labels = has_ids_in_range(splits[name], len(model.entities), len(model.relations))
    unseen_count = int((is_selected & ~has_labels).sum())
    if unseen_count == is_selected.sum():
        raise InputError(
            f"None of the {unseen_count:,} triples has only labels that are in the model. Is this its graph?"
        )
    if drop_unseen:
        is_selected &= has_labels
    triples = splits[name][is_selected]
    scored_model = model.on_history(graph, SPLITS) if isinstance(model, Forecaster) else model

    sides: Any = SIDES
    candidate_lists = None
    candidate_description = f"{len(model.entities):,} entities"
    if candidates is not None:
        if types not in (None, "none"):
            raise InputError(f"Pass {format_option('candidates')} or {format_option('types')}, not both.")
        explicit = ExplicitCandidates(candidates, model, triples, is_selected)
        sides = explicit.sides
        candidate_lists = explicit.candidate_lists
        candidate_description = "the given candidates"
    elif (constraint := get_candidate_constraint(model if types or model.types else scored_model, types)) is not None:
        candidate_lists = build_type_candidate_lists(constraint, len(model.relations))
        candidate_description += ", limited by type"
    facts = _collect_known_facts(model, splits, triples[~has_labels[is_selected]])
    ranker_arguments = len(model.entities), has_labels[is_selected], candidate_lists, sides
    if event_log is None:
        ranker = Ranker(triples, facts if filtered else None, *ranker_arguments)
        protocol = _make_static_protocol(ranker, model, splits, triples, memory_budget, backend, ties)
    else:
        events = event_log.splits[name].select_rows(is_selected)
        timed_ranker = TimedRanker(event_log, events, filtered, *ranker_arguments)
        ranker = timed_ranker.ranker
        protocol = _make_timed_protocol(
            timed_ranker, event_log.describe_leakage(trained_model, events), memory_budget, ties
        )
        period = " to ".join(format_time(time, graph.has_dates) for time in (events.times.min(), events.times.max()))
        candidate_description += f"; each at its time, from {period}, with every earlier fact as history"
    rank_by_baseline = dict(protocol.rank_by_baseline)
    if model.facts is not None:
        rank_by_baseline["popularity"] = lambda: protocol.compute_ranks(Popularity(model))

    if relations is not None:
        description += f" of {', '.join([relations] if isinstance(relations, str) else relations)}"
    side_description = "both sides" if len(sides) == 2 else f"{sides[0]}s only"
    clauses = [
        f"{len(triples):,} {description}, {side_description}, among {candidate_description}",
        protocol.filter_clause if filtered else "raw",
        f"{ties} rank for ties",
    ]
    if getattr(model, "reciprocal", False):
        clauses.append("reciprocal relations")
    if unseen_count:
        clauses.append(
            f"{unseen_count:,} with labels the model lacks {'dropped' if drop_unseen else 'counted as ties'}"
        )
    train_facts = splits["train"] if model.facts is None else model.facts
    ranks = protocol.compute_ranks(scored_model)
    return Evaluation(
        *summarize_ranks("", ranks)[2:],
        ranks,
        compute_chance_metrics(ranker.preceding_count, ranker.negative_count),
        unseen_count,
        triples,
        entity_labels,
        relation_labels,
        sides,
        facts if model.facts is None else model.facts,
        partial(
            _describe_protocol, clauses + protocol.leakage_clauses, triples, train_facts if event_log is None else None
        ),
        rank_by_baseline,
        protocol.is_recurring,
    )


class _Protocol(NamedTuple):
    """The parts of an evaluation that differ between graphs with and without times."""

    compute_ranks: Callable[[Predictor], Array]
    filter_clause: str
    leakage_clauses: list[str]
    rank_by_baseline: dict[str, Callable[[], Array]]  # other than popularity
    is_recurring: Array | None


def _make_static_protocol(
    ranker: Ranker,
    model: Predictor,
    splits: dict[str, Triples],
    triples: Triples,
    memory_budget: float,
    backend: str,
    ties: str,
) -> _Protocol:
    def compute_ranks(predictor: Predictor) -> Array:
        return ranker.compute_ranks(partial(predictor._count_ranks, memory_budget=memory_budget, backend=backend), ties)

    return _Protocol(compute_ranks, _describe_filter(model, splits), describe_leakage(model, triples), {}, None)


def _make_timed_protocol(ranker: TimedRanker, leakage_clauses: list[str], memory_budget: float, ties: str) -> _Protocol:
    def compute_ranks(predictor: Predictor) -> Array:
        return ranker.compute_ranks(partial(compute_checked_scores, predictor), memory_budget, ties)

    rank_by_recency = partial(ranker.compute_ranks, ranker.score_by_recency, memory_budget, ties)
    return _Protocol(
        compute_ranks, ranker.describe_filter(), leakage_clauses, {"recency": rank_by_recency}, ranker.is_recurring
    )


def read_evaluation_graph(model: Predictor, source: Any) -> Graph:
    """Read `source` with the labels of `model`, and with times only if they give an order or `model` uses them."""
    graph = read_graph_for(model, source)
    return align_times(graph, model.has_dates) if isinstance(model, Forecaster) else drop_constant_times(graph)


def choose_triples(
    splits: dict[str, Triples], split: str | None, model: Predictor, event_log: EventLog | None
) -> tuple[str, Array, str]:
    """Return the name of the split to rank, a mask of its selected triples, and their description."""
    if split is None and not len(splits["test"]) and not len(splits["valid"]):
        if model.facts is None:
            raise InputError(
                "The graph has no test split, and the model was saved without its facts, so its training triples are "
                f"unknown. To rank all triples, pass {format_option('split', 'train')}."
            )
        is_held_out = ~contains_triples(splits["train"], model.facts)
        if isinstance(model, Forecaster) and event_log is not None:
            is_held_out = ~event_log.splits["train"].is_in(get_history(model)[1])
        if not is_held_out.any():
            raise InputError(
                "The graph has no test split and the model trained on all its triples, so none is held out. Split the "
                f"graph before training, or pass {format_option('split', 'train')} to measure the training fit."
            )
        return "train", is_held_out, "triples not trained on"
    split = split or "test"
    check_choice("split", split, SPLITS)
    if not len(splits[split]):
        raise InputError(f"The graph has no {split} triples. Choose another split.")
    return split, np.ones(len(splits[split]), bool), f"{split} triples"


def _collect_known_facts(model: Predictor, splits: dict[str, Triples], unseen_triples: Triples) -> Triples:
    """Return the facts to filter: those of all `splits`, and the model's training and validation facts."""
    parts = list(splits.values())
    for model_facts, name in ((model.facts, "train"), (model.valid_facts, "valid")):
        if model_facts is not None and not np.array_equal(model_facts, splits[name]):
            parts.append(model_facts)
    facts = np.concatenate(parts)
    if not len(unseen_triples):
        return facts
    # A model stores no fact with an unseen label, so filtering those would make a directory and its test file differ.
    return np.concatenate([facts[has_ids_in_range(facts, len(model.entities), len(model.relations))], unseen_triples])


def _describe_filter(model: Predictor, splits: dict[str, Triples]) -> str:
    split_names = [name for name in SPLITS if len(splits[name])]
    source = "the given triples" if split_names == ["train"] else f"the graph's {_join_words(split_names)}"
    model_splits = {"training": model.facts, "validation": model.valid_facts}
    model_split_names = [name for name, facts in model_splits.items() if facts is not None and len(facts)]
    if not model_split_names:
        return f"filtered only by {source}"
    return f"filtered by {source}, and the model's {_join_words(model_split_names)} facts"


def _join_words(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def _describe_protocol(clauses: list[str], triples: Triples, train_facts: Triples | None) -> str:
    """Return the protocol line. Its last clause sorts `train_facts`, so `Evaluation` calls this on demand."""
    if train_facts is not None and (implied_count := count_implied_triples(triples, train_facts)):
        clauses = [*clauses, f"a lookup in train answers {implied_count:,} of them (mirrors, inverses or duplicates)"]
    return "; ".join(clauses)


def describe_leakage(model: Predictor, triples: Triples) -> list[str]:
    """Return protocol clauses on the `triples` that the model was trained or validated on."""
    if model.facts is None:
        return ["the model has no facts, so it CANNOT TELL whether it trained on these"]
    clauses = []
    if trained_count := int(contains_triples(triples, model.facts).sum()):
        clauses.append(f"{trained_count:,} of them were TRAINED ON, which inflates the metrics")
    if model.valid_facts is not None and (validated_count := int(contains_triples(triples, model.valid_facts).sum())):
        usage = "used in validation"
        if model._trains_on_validation:
            usage = "TRAINED ON by the reranker, which inflates the metrics"
        clauses.append(f"{validated_count:,} of them were {usage}")
    return clauses
