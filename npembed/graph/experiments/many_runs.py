"""`train_many`: train several runs on one graph concurrently. `repeat`, `compare` and `tune` are built on it."""

import logging
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from contextvars import copy_context
from typing import Any, Unpack

from npembed.core.errors import DivergenceError, InputError
from npembed.core.lockstep import map_in_lockstep
from npembed.core.loop import _run_steps
from npembed.core.progress import LOGGER, capture_log_records, defer_interrupts, show_combined_progress
from npembed.core.workers import map_tasks
from npembed.graph.experiments.scheduling import RunGroup, ScheduledRun, schedule_runs
from npembed.graph.fitting import DEFAULT_MODEL, train_restricted
from npembed.graph.graph import Graph
from npembed.graph.labels import restrict_to_static_graph, restrict_to_train_labels
from npembed.graph.nodes import resolve_nodes
from npembed.graph.options import TrainOptions
from npembed.graph.reading.read import read_graph
from npembed.graph.splitting import drop_constant_times
from npembed.graph.trained import TrainedModel
from npembed.graph.training.sharing import SHARED_SETUP
from npembed.io.atomic import expand_path
from npembed.models import Model

type RunOutcome = TrainedModel | DivergenceError


def train_many(
    graph: Any,
    runs: Iterable[Mapping[str, Any]],
    model: str | Model = DEFAULT_MODEL,
    recipe: str = "default",
    **options: Unpack[TrainOptions],
) -> list[Any]:
    """Train several runs on one graph: in threads on a CPU, and under `jax.vmap` on an accelerator.

    Each model equals that of `train` to rounding, and exactly on a CPU if `backend` is not "auto". Runs are vectorized
    together if they differ only in seed, initial scale, epochs, early stopping and hyperparameters such as the learning
    rate. Reasoners and rescal-als train one at a time. `on_epoch` may be called from several threads at once.

    Args:
        graph: Anything that `read_graph` reads.
        runs: For each run, a mapping of `train`'s arguments, such as `{"model": "transh", "seed": 1}`.
        model: The model of each run that names none. `recipe` and `options` are defaults in the same way.

    Returns:
        A list in the order of `runs`. It has each run's model, or its `DivergenceError`, an `InputError`, if the run
        diverged. After Ctrl-C, unfinished models have `interrupted` set, and a run with no model yet has None.

    Raises:
        InputError: If an option is unknown or out of range, or two runs have the same checkpoint.

    Example:
        >>> import npembed
        >>> models = npembed.train_many("family", [{"seed": 0}, {"seed": 1, "dim": 4}], "distmult", dim=8, epochs=1)
        >>> [model.dim for model in models]
        [8, 4]
    """
    run_list = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, Mapping) else None
    if run_list is None or not all(isinstance(run, Mapping) for run in run_list):
        raise InputError(f"runs must be a sequence of mappings such as [{{'seed': 0}}], not {runs!r:.80}.")
    arguments = [{"model": model, "recipe": recipe, **options, **run} for run in run_list]
    return map_runs(read_graph(graph), arguments, lambda index, outcome: outcome, allow_partial=True)


def map_runs[Summary](
    graph: Graph,
    runs: Sequence[Mapping[str, Any]],
    summarize: Callable[[int, RunOutcome], Summary],
    *,
    run_indices: Sequence[int] | None = None,
    on_summary: Callable[[Summary], object] = lambda summary: None,
    allow_partial: bool = False,
) -> list[Any]:
    """Train `runs`, which are arguments of `train`, and return the summary of each.

    Args:
        graph: The graph of every run.
        runs: The arguments of each run.
        summarize: Reduces a run's index and outcome, in that run's thread. An exception cancels the other runs.
        run_indices: The runs to train, by default all.
        on_summary: Receives each summary in the order of the runs, in the calling thread.
        allow_partial: After Ctrl-C, summarize interrupted models and return None for runs with no model. Otherwise
            raise `KeyboardInterrupt`.
    """
    graph = restrict_to_train_labels(drop_constant_times(graph))
    arguments = _prepare_arguments(graph, runs)
    run_indices = range(len(runs)) if run_indices is None else run_indices
    groups = schedule_runs(restrict_to_static_graph(graph) if graph.times else graph, arguments, run_indices)
    progress = next((run["progress"] for run in runs if run.get("progress") is not None), None)
    errors: list[BaseException] = []
    finished: dict[int, tuple[Summary | None, list[logging.LogRecord]]] = {}
    summaries: list[Summary | None] = []

    def train_run(run: ScheduledRun) -> None:
        SHARED_SETUP.set(run.setup)
        summary = None
        with capture_log_records() as log_records, track_run(run.run_index):
            try:
                outcome = None if interrupt.is_set() else _train_or_diverge(graph, arguments[run.run_index])
                if outcome is not None and (allow_partial or not interrupt.is_set()):
                    summary = summarize(run.run_index, outcome)
            except BaseException as error:
                # A reasoner with no model raises KeyboardInterrupt after Ctrl-C.
                if not (isinstance(error, KeyboardInterrupt) and interrupt.is_set()):
                    errors.append(error)
                interrupt.set()
        finished[run.run_index] = summary, log_records

    def emit_summaries() -> None:
        while len(summaries) < len(run_indices) and run_indices[len(summaries)] in finished:
            summary, log_records = finished.pop(run_indices[len(summaries)])
            for record in log_records:
                LOGGER.handle(record)
            if errors:
                raise errors[0]
            if summary is None and not allow_partial:
                raise KeyboardInterrupt
            summaries.append(summary)
            if summary is not None:
                on_summary(summary)

    with defer_interrupts() as interrupt, show_combined_progress(len(run_indices), progress) as track_run:
        while groups:  # removing a group frees its shared arrays
            with closing(_train_group(groups.pop(0), train_run)) as completions:
                try:
                    for _ in completions:
                        emit_summaries()
                except BaseException:
                    interrupt.set()  # closing waits for the running tasks
                    raise
    if interrupt.is_set() and not allow_partial:
        raise KeyboardInterrupt
    return summaries


def _prepare_arguments(graph: Graph, runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return `runs` without `progress`, and with each node table read once. Reject a shared checkpoint."""
    checkpoints = [expand_path(run["checkpoint"]).resolve() for run in runs if run.get("checkpoint")]
    if len(set(checkpoints)) < len(checkpoints):
        raise InputError("Several runs cannot share a checkpoint. Give each its own, or omit checkpoint.")
    sources = {id(run.get("nodes")): run.get("nodes") for run in runs}
    nodes = {source_id: resolve_nodes(source, graph) for source_id, source in sources.items() if source is not None}
    return [
        {name: value for name, value in run.items() if name != "progress"} | {"nodes": nodes.get(id(run.get("nodes")))}
        for run in runs
    ]


def _train_or_diverge(graph: Graph, arguments: dict[str, Any]) -> RunOutcome:
    options = dict(arguments)
    try:
        return train_restricted(graph, options.pop("model", DEFAULT_MODEL), options.pop("recipe", "default"), options)
    except DivergenceError as error:
        return DivergenceError(str(error))  # the original's traceback references the run's arrays


def _train_group(group: RunGroup, train_run: Callable[[ScheduledRun], None]) -> Generator[None]:
    """Train the runs of `group`, and yield whenever some have finished."""
    if min(group.concurrency, len(group.runs)) == 1:  # in this thread, with every core for its matrix products
        yield from (copy_context().run(train_run, run) for run in group.runs)
    elif group.is_vectorized:
        yield from map_in_lockstep(train_run, group.runs, group.concurrency, _run_steps)
    else:
        yield from map_tasks(train_run, group.runs, group.concurrency)
