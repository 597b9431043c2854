"""Evaluate on a holdout of an unsplit graph, and still train the final model on every fact."""

from collections.abc import Collection, Iterable
from typing import Any

from npembed.core.errors import InputError
from npembed.core.progress import defer_interrupts
from npembed.graph.evaluation import evaluate
from npembed.graph.facts import replace_metadata
from npembed.graph.fitting import fit_holdout_and_refit, get_fitter, train
from npembed.graph.graph import Graph
from npembed.graph.labels import compute_relation_mask, restrict_to_train_labels
from npembed.graph.ranking.metrics import Evaluation
from npembed.graph.splitting import (
    drop_constant_times,
    halve_validation,
    make_holdout_error,
    return_valid_to_train,
    split_for_holdout_run,
)
from npembed.graph.trained import TrainedModel
from npembed.models import Model

type Relations = str | Collection[str] | None


def is_unsplit(graph: Graph) -> bool:
    """Return whether `graph` has only a training split."""
    return not len(graph.valid) and not len(graph.test)


def ensure_holdout(graph: Graph, relations: Relations = None) -> Graph:
    """Return `graph` if it is already split, and otherwise a new split of it."""
    graph = drop_constant_times(graph)
    if (split_graph := split_for_holdout_run(graph, relations) if is_unsplit(graph) else graph) is None:
        raise make_holdout_error(graph)
    return split_graph


def ensure_test_split(graph: Graph, models: Iterable[str | Model]) -> Graph:
    """Return `graph`, with half of valid as test if it has no test split and one of `models` trains on valid."""
    learns_from_valid = any(get_fitter(model, graph).trains_on_validation for model in models)
    return halve_validation(graph) if learns_from_valid and len(graph.valid) and not len(graph.test) else graph


def choose_evaluation_split(graph: Graph, relations: Relations = None) -> str | None:
    """Return "test", or else "valid", or None if that split has no triple of `relations` with only train's labels."""
    name = "test" if len(graph.test) else "valid"
    triples = getattr(graph, name)
    triples = triples[compute_relation_mask(triples, graph.relations, relations)]
    return (
        name
        if len(restrict_to_train_labels(Graph(graph.entities, graph.relations, graph.train, triples)).valid)
        else None
    )


def train_and_evaluate(
    graph: Graph, model: str | Model, recipe: str = "default", **options: Any
) -> tuple[TrainedModel, Evaluation | None]:
    """Return a trained model and its held-out evaluation, which is None if there is nothing to rank or after Ctrl-C.

    An unsplit graph is trained twice: a holdout run gives the metrics and the epoch count for a refit on every fact.
    """
    relations = options.get("relations")
    graph = drop_constant_times(graph)
    holdout_graph = split_for_holdout_run(graph, relations) if is_unsplit(graph) else None
    if holdout_graph is not None and (fitter := get_fitter(model, graph)).trains_on_validation:
        try:
            holdout_graph = fitter.draw_holdout(return_valid_to_train(holdout_graph), relations)
        except InputError:  # too few facts for a test split too, so the model is trained without metrics
            holdout_graph = None
    training_graph = ensure_test_split(graph, [model])

    def evaluate_run(trained: TrainedModel) -> Evaluation | None:
        evaluation_graph = holdout_graph or training_graph
        if trained.interrupted or not (split := choose_evaluation_split(evaluation_graph, relations)):
            return None
        return evaluate(
            trained, evaluation_graph, split=split, relations=relations, backend=options.get("backend", "auto")
        )

    if holdout_graph is not None:
        evaluation, trained = fit_holdout_and_refit(
            restrict_to_train_labels(graph), holdout_graph, model, recipe, options, evaluate_run
        )
        return trained, evaluation
    with defer_interrupts():  # a finished model must survive a Ctrl-C during its evaluation
        trained = train(training_graph, model, recipe, **options)
        evaluation = evaluate_run(trained)
    if training_graph is not graph:
        trained = replace_metadata(trained, valid_facts=restrict_to_train_labels(graph).valid)
    return trained, evaluation
