"""`train`: from a graph and a model's name to a trained model, by the fitter of that name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Unpack

from npembed.core.errors import InputError, check_choice
from npembed.core.options import document_options
from npembed.core.progress import defer_interrupts
from npembed.graph.als import fit_als
from npembed.graph.facts import replace_metadata
from npembed.graph.forecasting.fitting import fit_forecaster
from npembed.graph.graph import Graph
from npembed.graph.labels import compute_relation_mask, restrict_to_static_graph, restrict_to_train_labels
from npembed.graph.nodes import resolve_nodes
from npembed.graph.options import TrainOptions, describe_options
from npembed.graph.reading.read import read_graph
from npembed.graph.reasoning.fitting import fit_reasoner, refit_reasoner
from npembed.graph.reasoning.holdout import draw_reranker_holdout
from npembed.graph.splitting import draw_target_holdout, drop_constant_times
from npembed.graph.trained import TrainedModel, get_refit_options
from npembed.graph.training.checkpoints import check_checkpoint
from npembed.graph.training.train import fit_by_gradients
from npembed.graph.triples.sets import contains_triples
from npembed.models import MODELS, Model

DEFAULT_MODEL = "complex"
Options = dict[str, Any]


class Fitter(NamedTuple):
    """A training method. `fit(graph, model, recipe, **options)` reads only train and valid.

    `draw_holdout(graph, relations)` returns the split for a holdout run, or None if `graph.valid` serves as it is.
    `refit(holdout_model, graph, model, recipe, options)` then trains the model of the whole graph.
    """

    fit: Callable[..., TrainedModel]
    refit: Callable[[Any, Graph, Any, str, Options], TrainedModel]
    draw_holdout: Callable[[Graph, Any], Graph | None] = draw_target_holdout
    trains_on_validation: bool = False
    uses_time: bool = False


def _refit_embedding(holdout_model: TrainedModel, graph: Graph, model: Any, recipe: str, options: Options) -> Any:
    # The same settings, although the recipe might choose others for a few more triples.
    refit_options = get_refit_options(holdout_model) | options | {"epochs": holdout_model.epoch}
    return _fit_embedding(graph, model, recipe, **refit_options)


def _fit_embedding(graph: Graph, model: Any, recipe: str, **options: Any) -> TrainedModel:
    return get_fitter(model).fit(graph, model, recipe, **options)


def _refit_forecaster(holdout_model: TrainedModel, graph: Graph, model: Any, recipe: str, options: Options) -> Any:
    return fit_forecaster(graph, model, recipe, **options)


_FORECASTER_FITTER = Fitter(fit_forecaster, _refit_forecaster, lambda graph, relations: None, uses_time=True)
GRADIENT_FITTER = Fitter(fit_by_gradients, _refit_embedding)
FITTERS = {
    "reasoner": Fitter(
        partial(fit_reasoner, _fit_embedding), partial(refit_reasoner, _fit_embedding), draw_reranker_holdout, True
    ),
    "rescal-als": Fitter(fit_als, _refit_embedding),
}


def get_fitter(model: str | Model, graph: Graph | None = None) -> Fitter:
    """Return the fitter of `model`, which is a `Model` or a name. The reasoner has another for a `graph` with times."""
    if model == "reasoner" and graph is not None and graph.times:
        return _FORECASTER_FITTER
    if isinstance(model, Model):
        return GRADIENT_FITTER
    if isinstance(model, type) and issubclass(model, Model):
        raise InputError(f"model must be an instance, such as {model.__name__}(), and not its class.")
    check_choice("model", model, [*MODELS, *FITTERS])
    return FITTERS.get(model, GRADIENT_FITTER)


_OPTION_DESCRIPTIONS = {name: f"{text[0].upper()}{text[1:]}." for name, text in describe_options().items()}


@partial(document_options, descriptions=_OPTION_DESCRIPTIONS)
def train(
    graph: Any, model: str | Model = DEFAULT_MODEL, recipe: str = "default", **options: Unpack[TrainOptions]
) -> Any:
    """Train on `graph.train`, and return the model of the best epoch on `graph.valid`. Test is never read.

    Ctrl-C, SIGTERM and SIGHUP return the best model so far, with `interrupted` set.

    Args:
        graph: Anything that `read_graph` reads.
        model: "reasoner", which is the strongest; an embedding's name, such as "transh" or "rescal-als"; or a `Model`.
        recipe: "default", "best", "large" or "paper": a set of the options from `dim` on, which yours override.
        relations: Validate only on these relations. If the graph has none of their facts in valid, a first run holds
            some out, and the model is then trained on every fact.
        nodes: A file or dataframe such as `id, name, kind`, or a pair of mappings (names, types). The model keeps
            both, and the types limit its candidates.
        pretrained: Start entities from a file of vectors, a (labels, array) pair or a mapping, of any width.
        freeze: Keep the pre-trained vectors as they are.
        checkpoint: A file in which to save the run periodically.
        resume: Continue from the checkpoint, if it exists.
        progress: Show progress on standard error. By default, only in a terminal.
        on_epoch: Receives each record of the history, and stops training by returning True.

    Returns:
        An `Embedding` or a `Reasoner`. The reasoner of a graph with times is a `Forecaster`.

    Raises:
        InputError: If an option is unknown or out of range, memory would not suffice, or training diverges.

    Example:
        >>> import npembed
        >>> npembed.train("family", "distmult", dim=16, epochs=2)
        Embedding(DistMult(), 288 entities, 6 relations, dim 16, reciprocal relations)
    """
    graph = drop_constant_times(read_graph(graph))
    return train_restricted(restrict_to_train_labels(graph), model, recipe, dict(options))


def train_restricted(graph: Graph, model: str | Model, recipe: str, options: Options) -> TrainedModel:
    """Run `train` on a result of `restrict_to_train_labels`, which several runs can share."""
    holdout_graph = get_fitter(model, graph).draw_holdout(graph, options.get("relations"))
    if holdout_graph is None:
        return _fit_once(graph, model, recipe, options)
    return fit_holdout_and_refit(graph, holdout_graph, model, recipe, options)[1]


def _select_input(graph: Graph, model: str | Model) -> Graph:
    return restrict_to_static_graph(graph) if graph.times and not get_fitter(model, graph).uses_time else graph


def _fit_once(graph: Graph, model: str | Model, recipe: str, options: Options) -> TrainedModel:
    """Return the model of one run on `graph`, whose labels are exactly the model's."""
    options = dict(options)
    graph = _select_input(graph, model)
    names, types = resolve_nodes(options.pop("nodes", None), graph)
    valid_facts = graph.valid
    fitter = get_fitter(model, graph)
    if not fitter.trains_on_validation and not fitter.uses_time:  # a reasoner applies the option itself
        is_target = compute_relation_mask(graph.valid, graph.relations, options.pop("relations", None))
        graph = graph.select_rows("valid", is_target)
    trained_model = fitter.fit(graph, model, recipe, **options)
    return replace_metadata(trained_model, names=names, types=types, valid_facts=valid_facts)


def fit_holdout_and_refit(
    graph: Graph,
    holdout_graph: Graph,
    model: str | Model,
    recipe: str,
    options: Options,
    evaluate: Callable[[TrainedModel], Any] = lambda holdout_model: None,
) -> tuple[Any, TrainedModel]:
    """Train on `holdout_graph` and then on all of `graph.train`. Return `evaluate` of the first model, and the second.

    The second run's checkpoint has ".all" added to its name.
    """
    graph = _select_input(graph, model)
    refit_options = {name: value for name, value in options.items() if name not in ("nodes", "relations")}
    if options.get("checkpoint"):
        refit_options["checkpoint"] = f"{options['checkpoint']}.all"
        check_checkpoint(refit_options["checkpoint"], options.get("resume", False))
    with defer_interrupts() as interrupt:
        holdout_model = final_model = _fit_once(restrict_to_train_labels(holdout_graph), model, recipe, options)
        evaluation = None if interrupt.is_set() else evaluate(holdout_model)
        if not interrupt.is_set():
            final_model = get_fitter(model, graph).refit(holdout_model, graph, model, recipe, refit_options)
    if interrupt.is_set():
        # The holdout model has had more training than an interrupted second run. It must still have every fact.
        final_model = holdout_model
        final_model.interrupted = True
        final_model._untrained_fact_count = int((~contains_triples(graph.train, holdout_graph.train)).sum())
        final_model._set_known_facts(graph)
    return evaluation, replace_metadata(
        final_model, names=holdout_model.names, types=holdout_model.types, valid_facts=graph.valid
    )
