"""Train a reasoner: its embeddings, then its rules, then one reranking model without the embeddings and one with."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.core.backend_choice import choose_backend
from npembed.core.errors import InputError, check_choice, format_option, import_optional
from npembed.core.progress import defer_interrupts, show_progress_bar
from npembed.core.workers import run_concurrently
from npembed.graph.embedding import Embedding
from npembed.graph.graph import Graph
from npembed.graph.labels import compute_relation_mask
from npembed.graph.reasoning.calibration_fitting import compute_holdout_rates, find_validated_relations, fit_calibrator
from npembed.graph.reasoning.ease_features import is_ease_applicable
from npembed.graph.reasoning.embeddings import FitFunction, fit_embeddings, refit_embeddings
from npembed.graph.reasoning.feature_columns import get_default_columns
from npembed.graph.reasoning.features import FeatureExtractor, GraphSources, build_graph_sources
from npembed.graph.reasoning.reasoner import Reasoner
from npembed.graph.reasoning.reranker import fit_reranker
from npembed.graph.reasoning.reranking_model import RerankingModel
from npembed.graph.reasoning.serialization import RULES_ONLY, WITH_EMBEDDINGS
from npembed.graph.reasoning.settings import ReasonerSettings
from npembed.graph.reasoning.training_data import CalibrationBatch, RerankerExamples, collect_training_data
from npembed.graph.rules.constant_rules import index_body_atoms
from npembed.graph.rules.path_rules import count_path_rules
from npembed.graph.rules.path_search import PathSearchConfig, choose_search_config
from npembed.graph.trained import TrainedModel
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.sets import contains_triples, deduplicate_triples

type Report = Callable[[float], None]
type _TrainingData = tuple[RerankerExamples, list[CalibrationBatch]]
_FOLD_COUNT = 10
_MAX_UNANSWERED_COUNT = 4000  # the calibrator's queries without a held-out answer
_MIN_OTHER_QUERY_COUNT = 2000  # of the relations that are not the target
_MAX_NETWORK_COUNT = 4  # unless the recipe sets more; with few examples, networks are cheap and averaging helps
_MAX_SEARCH_COUNT = 50_000  # path searches, for all folds together
_MAX_SCORE_COUNT = 1e9  # queries × entities: a large graph trains on fewer queries


class TrainingBudget(NamedTuple):
    """The amount of training that a recipe specifies."""

    query_count: int  # for the reranker that the model predicts with
    fallback_query_count: int  # for the reranker that `on` uses, if that is a different one
    min_network_count: int
    epoch_count: int


TRAINING_BUDGETS = {"default": TrainingBudget(24_000, 2500, 1, 8), "best": TrainingBudget(40_000, 5000, 5, 10)}


def fit_reasoner(
    fit_embedding: FitFunction,
    graph: Graph,
    model: str,
    recipe: str,
    *,
    relations: str | Collection[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> TrainedModel:
    """Run `train(graph, "reasoner")`. After Ctrl-C, return the first embedding that `fit_embedding` trained."""
    import_optional("scipy", "reasoner")
    check_choice("recipe for the reasoner", recipe, TRAINING_BUDGETS)
    if options.get("checkpoint"):
        raise InputError(
            f"A reasoner has no checkpoint. Train its embedding with one, and pass that as {format_option('vectors')}."
        )
    names = options.keys() & {field.name for field in fields(ReasonerSettings)}
    settings = ReasonerSettings(**{name: options[name] for name in names})
    embedding_options = {name: value for name, value in options.items() if name not in ("vectors", "already_linked")}
    target_graph = graph.select_rows("valid", compute_relation_mask(graph.valid, graph.relations, relations))
    embeddings: list[Embedding] = []
    try:
        with defer_interrupts():
            embeddings = fit_embeddings(
                fit_embedding, target_graph, settings.vectors, recipe, embedding_options | {"progress": progress}
            )
            search_config = choose_search_config(len(graph.train), len(graph.entities), len(graph.relations))
            with _report_stage("counting rules", progress) as report:
                sources = _count_rules(graph, graph.train, search_config, settings.already_linked, report)
            # The reranker without embeddings must transfer to a graph of any size, so it never uses EASE.
            has_ease = bool(embeddings) and is_ease_applicable(sources.path_rules.index)
            extractor = FeatureExtractor(sources, embeddings, get_default_columns(len(embeddings), has_ease))
            models = _fit_reranking_models(graph, relations, extractor, TRAINING_BUDGETS[recipe], settings, progress)
    except _InterruptedError:
        if not embeddings:
            raise KeyboardInterrupt from None
        embeddings[0].interrupted = True
        return embeddings[0]

    stored_settings = {"recipe": recipe, "seed": settings.seed, "already_linked": settings.already_linked}
    if settings.vectors is not None:  # otherwise the recipe chose them, each with its own options
        stored_settings["vectors"] = ",".join(embedding.name for embedding in embeddings) or "none"
    stored_settings |= {
        name: value for name, value in embedding_options.items() if isinstance(value, str | int | float)
    }
    return _build_reasoner(graph, extractor, embeddings, models, stored_settings)


def refit_reasoner(
    fit_embedding: FitFunction, holdout_model: Reasoner, graph: Graph, model: str, recipe: str, options: dict[str, Any]
) -> TrainedModel:
    """Return a reasoner with the reranking models of `holdout_model`, and embeddings and rules from all of `graph`."""
    embeddings = refit_embeddings(fit_embedding, graph, holdout_model.vectors, options)
    already_linked = holdout_model.settings["already_linked"]
    try:
        with _report_stage("counting rules on every fact", options.get("progress")) as report:
            sources = _count_rules(graph, graph.train, holdout_model.search_config, already_linked, report)
    except _InterruptedError:
        return holdout_model
    ratios = _compute_restored_ratios(holdout_model, graph)
    models = {
        name: reranking_model._replace(calibrator=replace(reranking_model.calibrator, restored_ratios=ratios))
        for name, reranking_model in holdout_model.reranking_models.items()
    }
    extractor = FeatureExtractor(sources, embeddings, holdout_model.feature_extractor.columns)
    return _build_reasoner(graph, extractor, embeddings, models, holdout_model.settings)


def _compute_restored_ratios(holdout_model: Reasoner, graph: Graph) -> Array:
    """Return, for each directed relation, the facts that `graph.train` adds to the model's, per validation triple."""
    final_counts = np.bincount(graph.train[:, 1], minlength=len(graph.relations))
    holdout_run_counts = np.bincount(holdout_model.facts[:, 1], minlength=len(graph.relations))
    valid_counts = np.tile(holdout_run_counts, 2) * holdout_model.reranking_models[RULES_ONLY].calibrator.rates
    restored_counts = np.tile(final_counts - holdout_run_counts, 2)
    return np.maximum(restored_counts / valid_counts, 0).astype(np.float32)


def _build_reasoner(
    graph: Graph,
    extractor: FeatureExtractor,
    embeddings: list[Embedding],
    models: dict[str, RerankingModel],
    stored_settings: dict[str, Any],
) -> Reasoner:
    record: dict[str, Any] = {"settings": stored_settings}
    if embeddings:
        record |= {"history": embeddings[0].history, "epoch": embeddings[0].epoch}
    source = extractor.graph_sources.path_rules
    reasoner = Reasoner(
        graph.entities, graph.relations, source.rules, source.search_config, embeddings, models, **record
    )
    reasoner._set_known_facts(graph)
    reasoner.feature_extractor = extractor
    return reasoner


def _count_rules(
    graph: Graph, triples: Triples, search_config: PathSearchConfig, already_linked: bool, report: Report
) -> GraphSources:
    """Return the feature sources for `triples`, which have the labels of `graph`."""
    index = GraphIndex(deduplicate_triples(triples), len(graph.entities), len(graph.relations))
    rules = count_path_rules(index, search_config, report)
    return build_graph_sources(index, index_body_atoms(index), rules, search_config, already_linked)


def _fit_reranking_models(
    graph: Graph,
    relations: str | Collection[str] | None,
    full_extractor: FeatureExtractor,
    budget: TrainingBudget,
    settings: ReasonerSettings,
    progress: bool | None,
) -> dict[str, RerankingModel]:
    seed = settings.seed
    backend = choose_backend("jax" if settings.backend == "jax" else "numpy")
    held_out = deduplicate_triples(graph.valid[~contains_triples(graph.valid, graph.train)])
    rates = compute_holdout_rates(graph.train, held_out, len(graph.relations))
    target_relations = graph.train[compute_relation_mask(graph.train, graph.relations, relations), 1]
    is_target = np.isin(np.arange(len(graph.relations)), target_relations)

    def collect_data(extractor: FeatureExtractor, query_count: int, show: bool | None) -> _TrainingData:
        query_count = min(query_count, max(2000, int(_MAX_SCORE_COUNT / len(graph.entities))))
        with _report_stage("computing features", show) as report:
            return _collect_data(graph, held_out, is_target, extractor, query_count, seed, report)

    def fit_model(extractor: FeatureExtractor, data: _TrainingData, show: bool | None) -> RerankingModel:
        examples, calibration_batches = data
        network_count = max(budget.min_network_count, min(_MAX_NETWORK_COUNT, 8000 // (1 + len(examples.prior))))
        relation_count = extractor.index.directed_relation_count
        with _report_stage("training the reranker", show) as report:
            reranker = fit_reranker(backend, examples, relation_count, network_count, budget.epoch_count, seed, report)
            calibrator = fit_calibrator(
                backend, calibration_batches, reranker, rates, len(graph.entities), seed, report
            )
        return RerankingModel(reranker, calibrator, extractor.columns)

    def fit_fallback_model() -> RerankingModel:
        extractor = FeatureExtractor(full_extractor.graph_sources)
        return fit_model(extractor, collect_data(extractor, budget.fallback_query_count, False), False)

    fit_main_model = partial(
        fit_model, full_extractor, collect_data(full_extractor, budget.query_count, progress), progress
    )
    if not full_extractor.has_embeddings:
        return {RULES_ONLY: fit_main_model()}
    main_model, fallback_model = run_concurrently(fit_main_model, fit_fallback_model)  # a network trains on one core
    return {RULES_ONLY: fallback_model, WITH_EMBEDDINGS: main_model}


def _collect_data(
    graph: Graph,
    held_out: Triples,
    is_target: Array,
    extractor: FeatureExtractor,
    query_count: int,
    seed: int,
    report: Report,
) -> _TrainingData:
    """Return training data from up to `query_count` queries of the relations in `is_target`, and fewer of others."""
    validated = find_validated_relations(graph.train, held_out, len(graph.relations))
    target_triples = held_out[is_target[held_out[:, 1]]]
    other_query_count = min(query_count, max(_MIN_OTHER_QUERY_COUNT, 2 * len(target_triples)))
    parts = []
    calibration_batches = []
    for relation_mask, max_count in ((is_target, query_count), (~is_target, other_query_count)):
        triples = held_out[relation_mask[held_out[:, 1]]]
        if len(triples):
            relation_ids = validated[relation_mask[validated]]
            unanswered_count = min(max_count, _MAX_UNANSWERED_COUNT)
            data = collect_training_data(extractor, triples, max_count, relation_ids, unanswered_count, seed, report)
            parts += data[0]
            calibration_batches += data[1]
    if not extractor.has_embeddings:  # embeddings were trained on all of train, but rules can be recounted on a part
        missing_count = query_count - sum(len(part.prior) for part in parts)
        parts += _iter_fold_examples(graph, target_triples, extractor.graph_sources, missing_count, seed, report)
    return RerankerExamples.concatenate(parts), calibration_batches


def _iter_fold_examples(
    graph: Graph, held_out: Triples, sources: GraphSources, requested_count: int, seed: int, report: Report
) -> Iterator[RerankerExamples]:
    """Yield more examples for the relations in `held_out`, from folds of train that are held out in turn."""
    facts = deduplicate_triples(graph.train)
    folds = np.random.default_rng(seed).permutation(len(facts)) % _FOLD_COUNT
    is_target = np.isin(facts[:, 1], held_out[:, 1])
    # Each fold costs a recount of the rules, so no more are used than `requested_count` requires.
    examples_per_fold = 1 + 2 * is_target.sum() / _FOLD_COUNT
    fold_count = min(_FOLD_COUNT, round(requested_count / examples_per_fold), _MAX_SEARCH_COUNT // len(graph.entities))
    search_config = sources.path_rules.search_config
    for fold in range(fold_count):
        if (is_held_out := is_target & (folds == fold)).any():
            remaining = _count_rules(graph, facts[~is_held_out], search_config, sources.degrees.already_linked, report)
            yield from collect_training_data(
                FeatureExtractor(remaining), facts[is_held_out], requested_count, np.empty(0, int), 0, seed, report
            )[0]


class _InterruptedError(Exception):
    """Ctrl-C was pressed."""


@contextmanager
def _report_stage(description: str, progress: bool | None) -> Iterator[Report]:
    """Yield `report(completed fraction)`, which updates the progress bar and raises after Ctrl-C."""
    with defer_interrupts() as interrupt, show_progress_bar(1000, progress) as update_bar:

        def report(fraction: float) -> None:
            if interrupt.is_set():
                raise _InterruptedError
            update_bar(int(1000 * fraction), description)

        report(0)
        yield report
