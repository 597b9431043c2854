"""Turn settings into a trainer: choose the backend and the shapes of batches and chunks, and check the memory."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Shape, Triples
from npembed.core.backend import Backend
from npembed.core.backend_choice import choose_backend
from npembed.core.errors import InputError
from npembed.core.loop import EpochPlan, Trainer, plan_epoch
from npembed.core.optimizers import OPTIMIZERS, Adam
from npembed.core.updates import Params, Updater
from npembed.functional.parameters import get_stacked_shapes, has_matrices
from npembed.functional.sampling import Sampler
from npembed.graph.graph import Graph
from npembed.graph.settings import TrainingSettings
from npembed.graph.training.custom_code_checks import check_custom_code
from npembed.graph.training.initialization import InitialRows, build_initial_params
from npembed.graph.training.sharing import SHARED_SETUP
from npembed.graph.training.task import EmbeddingTask, build_sampler_data
from npembed.graph.triples.grouping import count_groups
from npembed.models.base import Model

MAX_ROW_COUNT = 2**30 - 2**24  # of entities or triples: indices in an epoch, two per triple, are int32
_HOST_OPTIONS = ("seed", "init_scale", "epochs", "patience", "validate_every")  # not part of the compiled step


class TrainingPlan(NamedTuple):
    """What a run will use, before anything is allocated."""

    sampler: Sampler
    epoch_plan: EpochPlan
    backend: Backend
    shapes: dict[str, Shape]
    required_bytes: float


def _estimate_numpy_seconds_per_triple(graph: Graph, model: Model, settings: TrainingSettings) -> float:
    """Return a rough time, which is good enough to decide whether to compile and how many steps make a call."""
    dim = settings.dim
    candidate_count = settings.loss_config.negative_count or len(graph.entities)
    pair_cost = (
        (dim / 100 + 1) * model.comparator.get_floats_per_pair(dim) * 0.8 if settings.shared_negatives else 4 * dim
    )
    return 1e-9 * (candidate_count * pair_cost + 20 * dim + model.get_relation_size(dim) / 2)


def _choose_group_size(triples: Triples, batch_size: int) -> int:
    """Return the largest size that leaves a batch many groups and little padding."""
    for size in (256, 128, 64, 32, 16, 8, 4, 2):
        has_many_groups = batch_size >= (64 if size > 16 else 32) * size
        if has_many_groups and count_groups(triples[:, 1], size) * size <= 1.1 * len(triples):
            return size
    return 1


def _build_sampler(graph: Graph, model: Model, settings: TrainingSettings) -> tuple[Sampler, EpochPlan]:
    group_size = settings.group_size
    if isinstance(group_size, str):
        group_size = _choose_group_size(graph.train, settings.batch_size) if has_matrices(model, settings.dim) else 1
    total_group_count = count_groups(graph.train[:, 1], group_size)
    groups_per_epoch = total_group_count * (2 if settings.sampling == "both" else 1)
    group_count = max(1, min(settings.batch_size // group_size, groups_per_epoch))
    step_seconds = group_count * group_size * _estimate_numpy_seconds_per_triple(graph, model, settings)
    plan = plan_epoch(math.ceil(groups_per_epoch / group_count), min(max(int(2 / step_seconds), 16), 128))
    config = settings.loss_config
    has_shared_softmax = config.shared_negatives and config.loss == "softmax"
    sampler = Sampler(
        config=config,
        entity_count=len(graph.entities),
        total_group_count=total_group_count,
        group_count=group_count,
        steps_per_epoch=plan.step_count,
        group_size=group_size,
        sampling=settings.sampling,
        popular_negative_count=int(settings.popular_negatives * config.negative_count) if has_shared_softmax else 0,
    )
    return sampler, plan


def _choose_training_backend(
    graph: Graph, model: Model, settings: TrainingSettings, sampler: Sampler, run_count: int
) -> Backend:
    batch_size = sampler.group_count * sampler.group_size
    step_seconds = 5e-4 + batch_size * _estimate_numpy_seconds_per_triple(graph, model, settings)
    needs_jax = check_custom_code(model, settings)
    if not isinstance(settings.optimizer, str) or callable(settings.learning_rate):
        needs_jax = "An optax transformation or schedule"
    return choose_backend(
        settings.backend,
        settings.dtype,
        numpy_seconds=run_count * settings.epochs * sampler.steps_per_epoch * step_seconds,
        jax_required_by=needs_jax,
        precision=settings.precision,
        devices=settings.devices,
    )


def _choose_queries_per_chunk(model: Model, settings: TrainingSettings, sampler: Sampler, backend: Backend) -> int:
    """Return as many queries as the memory budget allows; on a CPU, few enough to stay in cache."""
    batch_size = sampler.group_count * sampler.group_size
    candidate_count = sampler.config.negative_count or sampler.entity_count
    is_shared = settings.shared_negatives
    if not is_shared and (batch_size * candidate_count < sampler.entity_count or settings.optimizer == "lazy-adam"):
        return batch_size  # chunks add into a whole table, which would cost more than the rows themselves
    floats_per_pair = model.comparator.get_floats_per_pair(settings.dim) if is_shared else 4 * settings.dim
    query_bytes = floats_per_pair * candidate_count * np.dtype(settings.dtype).itemsize
    chunk_size = int(settings.memory_budget * 2**20 * backend.shard_count / query_bytes)
    if backend.is_accelerator:
        return max(chunk_size, 1)
    if not is_shared:
        cache_bytes = 2**18 if backend.is_compiled else 2**21  # compiled loops are cheap, so they can stay on one core
        chunk_size = min(chunk_size, 1 << (cache_bytes // query_bytes).bit_length())
    elif candidate_count > 2048:
        chunk_size = min(chunk_size, 256)
    return max(chunk_size, 1)


def estimate_memory_bytes(
    model: Model, settings: TrainingSettings, shapes: dict[str, Shape], sampler: Sampler, has_validation: bool
) -> float:
    """Return the bytes of the tables, their copies, the optimizer's state, dense gradients, a batch and the budget."""
    optimizer = OPTIMIZERS[settings.optimizer] if isinstance(settings.optimizer, str) else Adam()
    table_size = sum(map(math.prod, shapes.values()))
    state_size = sum(
        math.prod(shape) for table in shapes.values() for shape in optimizer.get_state_shapes(table).values()
    )
    negative_count = sampler.config.negative_count
    is_dense = (
        not negative_count or settings.weight_decay > 0 or not (optimizer.can_skip_untouched_rows or optimizer.is_lazy)
    )
    batch_size = sampler.group_count * sampler.group_size
    if not settings.shared_negatives:
        negative_count = min(batch_size * negative_count, sampler.entity_count)
    entity_size = (4 * batch_size + negative_count) * settings.dim
    working_size = 6 * (entity_size + sampler.group_count * model.get_relation_size(settings.dim))
    float_count = table_size * (1 + has_validation + settings.averaging + 2 * is_dense) + state_size + working_size
    return float(float_count * np.dtype(settings.dtype).itemsize + settings.memory_budget * 2**20)


def _get_hyperparams(settings: TrainingSettings) -> dict[str, float]:
    hyperparams = {name: getattr(settings, name) for name in ("margin", "temperature", "penalty_weight")}
    for name in ("dropout", "relation_prediction", "weight_decay"):
        if getattr(settings, name):  # a step without it does less work
            hyperparams[name] = getattr(settings, name)
    if isinstance(settings.optimizer, str) and not callable(settings.learning_rate):
        hyperparams["learning_rate"] = settings.learning_rate
    return hyperparams


def get_step_signature(model: Model, settings: TrainingSettings) -> Hashable:
    """Return a key that is equal for runs on one graph that share a compiled step."""
    dynamic_names = {*_HOST_OPTIONS, *_get_hyperparams(settings)}
    return model, *((name, value) for name, value in vars(settings).items() if name not in dynamic_names)


def plan_training(graph: Graph, model: Model, settings: TrainingSettings, run_count: int) -> TrainingPlan:
    """Return the plan of one of `run_count` runs that share a compilation. Raise InputError if it is too large."""
    if max(len(graph.entities), len(graph.train)) > MAX_ROW_COUNT:
        raise InputError(f"A graph can have at most {MAX_ROW_COUNT:,} entities and as many training triples.")
    sampler, plan = _build_sampler(graph, model, settings)
    if settings.epochs * plan.step_count >= 2**31:
        raise InputError(f"A run can take at most {2**31 - 1:,} steps. Use fewer epochs or larger batches.")
    backend = _choose_training_backend(graph, model, settings, sampler, run_count)
    row_count = backend.get_padded_row_count(len(graph.entities))
    shapes = get_stacked_shapes(model, settings.dim, row_count, len(graph.relations), settings.reciprocal)
    has_validation = bool(len(graph.valid) and settings.validate_every)
    required_bytes = estimate_memory_bytes(model, settings, shapes, sampler, has_validation)
    if required_bytes > (available_bytes := backend.get_memory_bytes()):
        raise InputError(
            f"Training needs about {required_bytes / 1e9:,.1f} GB, but there is {available_bytes / 1e9:,.1f} GB of "
            "memory. Lower dim, batch_size or negatives, use the row-adagrad optimizer, or add devices."
        )
    return TrainingPlan(sampler, plan, backend, shapes, required_bytes)


def _build_device_data(graph: Graph, sampler: Sampler, frequency_weighting: bool, backend: Backend) -> Params:
    data = build_sampler_data(graph, sampler, frequency_weighting, backend.dtype)
    return {name: backend.put(array) for name, array in data.items()}


def build_trainer(
    graph: Graph, model: Model, settings: TrainingSettings, initial_rows: InitialRows
) -> tuple[Trainer, EpochPlan]:
    """Return a trainer at step 0 for `graph.train`, and the division of its epochs into calls."""
    setup = SHARED_SETUP.get()
    sampler, plan, backend, shapes, _ = plan_training(graph, model, settings, setup.run_count)
    queries_per_chunk = _choose_queries_per_chunk(model, settings, sampler, backend)
    task = EmbeddingTask(model, sampler, settings.dim, len(graph.relations), queries_per_chunk)
    data = dict(setup.build_once(_build_device_data, graph, sampler, settings.frequency_weighting, backend))
    if initial_rows.frozen:
        for name, (ids, _) in initial_rows.rows.items():
            data[f"frozen/{name}"] = np.isin(np.arange(shapes[name][0]), ids)

    hyperparams = _get_hyperparams(settings)
    schedule = settings.learning_rate if callable(settings.learning_rate) else None
    optimizer = OPTIMIZERS[settings.optimizer] if isinstance(settings.optimizer, str) else settings.optimizer
    params = build_initial_params(backend, model, settings, shapes, initial_rows)
    updater = Updater(optimizer, schedule)
    return Trainer(backend, task, updater, params, data, hyperparams, settings.seed, split=["entity"]), plan
