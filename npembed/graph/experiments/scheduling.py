"""Divide runs into groups: vectorized on an accelerator, in a thread pool on a CPU, or one at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from npembed.core.backend import Backend
from npembed.graph.fitting import DEFAULT_MODEL, GRADIENT_FITTER, get_fitter
from npembed.graph.graph import Graph
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.settings import TrainingSettings
from npembed.graph.training.setup import get_step_signature, plan_training
from npembed.graph.training.sharing import SharedSetup
from npembed.models import Model

_NON_SETTINGS = ("model", "recipe", "relations", "nodes", "pretrained", "freeze", "checkpoint", "resume", "on_epoch")
_MAX_BATCH_SIZE = 64
_POOL_MEMORY_FRACTION = 0.5  # the rest is for finished models, evaluation and other programs
_BATCH_MEMORY_FRACTION = 0.3  # a vectorized call holds its inputs, their stacked copy and its outputs


class ScheduledRun(NamedTuple):
    """A run's index, what it shares with other runs, and the number of runs of its size that fit in memory."""

    run_index: int
    setup: SharedSetup
    max_concurrency: int = 1


class RunGroup(NamedTuple):
    """Runs of which up to `concurrency` train at once."""

    runs: list[ScheduledRun]
    concurrency: int = 1
    is_vectorized: bool = False


def should_vectorize(backend: Backend) -> bool:
    """Return whether runs on `backend` are vectorized. On a CPU, that is slower than one run after another."""
    return backend.is_accelerator


def schedule_runs(graph: Graph, runs: Sequence[dict[str, Any]], run_indices: Sequence[int]) -> list[RunGroup]:
    """Return groups that cover `run_indices`. All `runs`, even skipped ones, count in the choice of a backend."""
    size = GraphSize.from_graph(graph)
    resolved_runs = [_resolve_run(size, run) for run in runs]
    signatures = [resolved and get_step_signature(*resolved) for resolved in resolved_runs]
    setups = {signature: SharedSetup(run_count) for signature, run_count in Counter(signatures).items()}
    groups = []
    pooled_runs: list[ScheduledRun] = []
    vectorized_runs: dict[Hashable, list[ScheduledRun]] = defaultdict(list)
    for index in run_indices:
        if (resolved := resolved_runs[index]) is None:
            groups.append(RunGroup([ScheduledRun(index, SharedSetup())]))
            continue
        setup = setups[signatures[index]]
        plan = plan_training(graph, *resolved, setup.run_count)
        is_vectorized = should_vectorize(plan.backend)
        memory_bytes = plan.backend.get_memory_bytes() * (
            _BATCH_MEMORY_FRACTION if is_vectorized else _POOL_MEMORY_FRACTION
        )
        run = ScheduledRun(index, setup, int(min(max(memory_bytes / plan.required_bytes, 1), len(run_indices))))
        (vectorized_runs[signatures[index]] if is_vectorized else pooled_runs).append(run)
    if pooled_runs:
        groups.append(RunGroup(pooled_runs, min(run.max_concurrency for run in pooled_runs)))
    for equal_runs in vectorized_runs.values():
        groups += _split_into_batches(equal_runs)
    return sorted(groups, key=lambda group: group.runs[0].run_index)


def _resolve_run(size: GraphSize, run: dict[str, Any]) -> tuple[Model, TrainingSettings] | None:
    """Return the model and settings of `run`, or None if it must train alone."""
    model = run.get("model", DEFAULT_MODEL)
    uses_all_hardware = get_fitter(model) is not GRADIENT_FITTER or run.get("devices", 1) != 1
    has_unknown_size = run.get("pretrained") is not None and "dim" not in run
    if uses_all_hardware or has_unknown_size:
        return None
    options = {name: value for name, value in run.items() if name not in _NON_SETTINGS}
    return resolve_recipe(model, run.get("recipe", "default"), size, options)


def _split_into_batches(runs: list[ScheduledRun]) -> Iterator[RunGroup]:
    """Yield the fewest groups that fit in memory. They have one batch size, so they share a compilation."""
    group_count = math.ceil(len(runs) / min(_MAX_BATCH_SIZE, *(run.max_concurrency for run in runs)))
    batch_size = math.ceil(len(runs) / group_count)
    for start in range(0, len(runs), batch_size):
        yield RunGroup(runs[start : start + batch_size], batch_size, is_vectorized=True)
