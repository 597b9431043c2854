"""Train a forecaster: `train(graph, "reasoner")` on a graph with times."""

import math
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from npembed.core import random
from npembed.core.arrays import Array
from npembed.core.backend import BACKENDS, Backend
from npembed.core.backend_choice import choose_backend
from npembed.core.chunking import iter_chunks
from npembed.core.epochs import EpochResult, run_epochs
from npembed.core.errors import InputError, check_choice, format_option
from npembed.core.loop import Task, Trainer
from npembed.core.optimizers import Adam, LazyAdam
from npembed.core.options import check_options, option
from npembed.core.progress import defer_interrupts, show_progress_bar
from npembed.core.stopping import EarlyStopping
from npembed.core.updates import Gradient, Params, Updater
from npembed.core.workers import map_tasks
from npembed.graph.forecasting.examples import AnsweredQueries, build_examples, estimate_mixture_weights
from npembed.graph.forecasting.features import CHUNK_SIZE, FeatureConfig
from npembed.graph.forecasting.forecaster import Forecaster
from npembed.graph.forecasting.network import init_network, log_probabilities_vjp
from npembed.graph.graph import Graph
from npembed.graph.labels import compute_relation_mask
from npembed.graph.reasoning.reranker import sum_reciprocal_ranks
from npembed.graph.trained import EpochRecord
from npembed.graph.triples.events import Events
from npembed.graph.triples.history import History, TimeScale
from npembed.graph.triples.statistics import compute_degrees

_RECIPE_OPTIONS: dict[str, dict[str, int]] = {"default": {}, "best": {"epochs": 12}}
_MAX_QUERY_COUNT = 160_000
_MAX_VALIDATION_QUERY_COUNT = 6000
_BATCH_SIZE = 128
_STEPS_PER_CALL = 25
_DROPOUT_RATE = 0.3
_MAX_DENSE_ENTITY_COUNT = 30_000  # with more, a step updates only the rows of its batch
_NUMPY_SECONDS_PER_STEP = 0.015


@dataclass(frozen=True)
class ForecasterSettings:
    """The options of `train(graph, "reasoner")` for a graph with times."""

    dim: int = option(8, "floats per entity", minimum=1)
    epochs: int = option(5, "passes over the queries, at most", minimum=1)
    learning_rate: float = option(0.006, "the step size of AdamW", minimum=1e-9)
    weight_decay: float = option(0.1, "shrink all parameters by this times the rate, each step")
    seed: int = option(0, "fixes initial values and batches")
    backend: str = option("auto", "where to train; auto takes JAX if the run is long enough", BACKENDS)

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True)
class _ForecastTask(Task):
    """Every entry of `data` has a row for each query."""

    def sample_batches(self, backend: Backend, data: Params, key: Array, steps: Array) -> tuple[Array, Array]:
        step_keys = random.fold_in(key, steps)
        return random.sample_integers(step_keys, (_BATCH_SIZE,), data["anchors"].shape[0]), step_keys[:, None]

    def compute_gradients(
        self, backend: Backend, params: Params, batch: tuple[Array, Array], data: Params, hyperparams: Params
    ) -> tuple[Array, dict[str, Gradient]]:
        xp = backend.xp
        rows, key = batch
        inputs = {name: backend.take(array, rows) for name, array in data.items()}
        draws = random.sample_uniform(random.fold_in(key, "dropout"), (_BATCH_SIZE, params["entity"].shape[1]))[0, ...]
        dropout_mask = xp.astype(draws >= _DROPOUT_RATE, xp.float32) / (1 - _DROPOUT_RATE)
        log_probabilities, pullback = log_probabilities_vjp(params, inputs, dropout_mask)
        weights = inputs["answer_counts"] / xp.sum(inputs["answer_counts"])
        return -xp.sum(weights * log_probabilities), pullback(-weights)


def fit_forecaster(
    graph: Graph,
    model: str,
    recipe: str,
    *,
    relations: str | Collection[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Forecaster:
    """Return a forecaster whose history is train and valid. It trains on train, and selects its epoch on valid."""
    check_choice("recipe for the reasoner", recipe, _RECIPE_OPTIONS)
    settings = _resolve_settings(_RECIPE_OPTIONS[recipe] | options)
    train, valid = (graph.get_events(split) for split in ("train", "valid"))
    relation_count = len(graph.relations)
    history = History.from_events(Events.concatenate(train, valid), relation_count)
    scale = TimeScale.from_events(train)
    generator = np.random.default_rng(settings.seed)
    train_events, valid_events = _select_examples(graph, relations)
    train_queries = AnsweredQueries(train_events, relation_count, _MAX_QUERY_COUNT, generator)
    valid_queries = AnsweredQueries(valid_events, relation_count, _MAX_VALIDATION_QUERY_COUNT, generator)
    weights = estimate_mixture_weights(history, scale, train_queries)
    config = FeatureConfig(scale, weights, train.find_recurring_relations(relation_count))

    with defer_interrupts() as interrupt, show_progress_bar(1000, progress) as update_bar:

        def report_features(fraction: float) -> None:
            if interrupt.is_set():
                raise KeyboardInterrupt
            update_bar(int(300 * fraction), "computing features")

        def report_training(fraction: float) -> bool:
            update_bar(300 + int(700 * fraction), "training the forecaster")
            return interrupt.is_set()

        examples = [
            build_examples(history, config, queries, report_features) for queries in (valid_queries, train_queries)
        ]
        params = init_network(len(graph.entities), 2 * relation_count, settings.dim, settings.seed)
        params, records, epoch = _train_network(params, examples.pop(), examples.pop(), settings, report_training)
    popularity = 1 + compute_degrees(train.triples, len(graph.entities))
    forecaster = Forecaster(
        graph.entities,
        graph.relations,
        history,
        config,
        params
        | {"popularity": np.append(popularity, popularity.min()).astype(np.float32) / np.float32(popularity.sum())},
        has_dates=graph.has_dates,
        trained_event_count=len(train.times),
        settings={"recipe": recipe, **asdict(settings)},
        history=records,
        epoch=epoch,
    )
    forecaster.interrupted = interrupt.is_set()
    return forecaster


def _resolve_settings(options: dict[str, Any]) -> ForecasterSettings:
    names = [field.name for field in fields(ForecasterSettings)]
    for name in options:
        if name not in names:
            raise InputError(
                f"{format_option(name)} does not apply to the reasoner on a graph with times, whose options are "
                f"{', '.join(names)}. Omit it, or select {format_option('columns')} without the times."
            )
    return ForecasterSettings(**options)


def _select_examples(graph: Graph, relations: str | Collection[str] | None) -> tuple[Events, Events]:
    """Return the events to train and to validate on. Without valid, the latest tenth of train selects the epoch."""
    train, valid = (graph.get_events(split) for split in ("train", "valid"))
    is_target = compute_relation_mask(valid.triples, graph.relations, relations)
    if is_target.any():
        return train, valid.select_rows(is_target)
    if np.ptp(train.times) == 0:
        raise InputError(
            "Every training fact has the same time, so there is no history to learn from. Add facts of other times, or "
            f"ignore the times by selecting {format_option('columns')} without them."
        )
    is_late = train.times >= max(np.quantile(train.times, 0.9, method="higher"), np.unique(train.times)[1])
    return train.select_rows(~is_late), train.select_rows(is_late)


def _train_network(
    params: Params, examples: Params, valid: Params, settings: ForecasterSettings, report: Callable[[float], bool]
) -> tuple[Params, list[EpochRecord], int]:
    """Return the averaged parameters of the best epoch, the history, and that epoch. `report` can end the run."""
    calls_per_epoch = math.ceil(len(examples["anchors"]) / (_BATCH_SIZE * _STEPS_PER_CALL))
    call_count = settings.epochs * calls_per_epoch
    backend = choose_backend(settings.backend, numpy_seconds=call_count * _STEPS_PER_CALL * _NUMPY_SECONDS_PER_STEP)
    updater = Updater(Adam() if len(params["entity"]) <= _MAX_DENSE_ENTITY_COUNT else LazyAdam())
    hyperparams = {"learning_rate": settings.learning_rate, "weight_decay": settings.weight_decay}
    device_params = {name: backend.put(array) for name, array in params.items()}
    trainer = Trainer(backend, _ForecastTask(), updater, device_params, examples, hyperparams, settings.seed)
    del examples
    stopping = EarlyStopping(2)
    records = []
    averaged = best_params = params
    is_interrupted = False

    def train_epoch(epoch: int) -> float:
        nonlocal averaged, is_interrupted
        losses: list[float] = []
        while len(losses) < calls_per_epoch and not is_interrupted:
            losses.append(float(trainer.run_steps(_STEPS_PER_CALL)))
            trainer.check_finite(losses[-1], epoch)
            trainer.take_snapshot(trainer.step // _STEPS_PER_CALL)
            is_interrupted = report(trainer.step / _STEPS_PER_CALL / call_count)
        averaged = {name: np.array(backend.get(array)) for name, array in trainer.average.items()}
        return float(np.mean(losses))

    def record_epoch(result: EpochResult) -> bool:
        nonlocal best_params
        best_params = averaged if result.is_best else best_params
        records.append(EpochRecord(result.epoch, result.loss, result.metric))
        return is_interrupted

    run_epochs(
        range(1, settings.epochs + 1),
        train_epoch,
        # Of equal MRRs the later one wins, since its probabilities are sharper.
        validate=lambda epoch: _compute_shortlist_mrr(averaged, valid) + 1e-12 * epoch,
        stopping=stopping,
        on_epoch_end=record_epoch,
    )
    return best_params, records, stopping.best_epoch or len(records)


def _compute_shortlist_mrr(params: Params, examples: Params) -> float:
    """Return the filtered MRR of `examples`, in which an answer that is not on its shortlist counts as 0."""

    def sum_chunk(rows: slice) -> float:
        scores = log_probabilities_vjp(params, {name: array[rows] for name, array in examples.items()})[0]
        return sum_reciprocal_ranks(scores[:, :-1], examples["answer_counts"][rows, :-1] > 0)

    chunks = list(iter_chunks(len(examples["anchors"]), CHUNK_SIZE))
    return sum(map_tasks(sum_chunk, chunks)) / float(examples["answer_counts"].sum())
