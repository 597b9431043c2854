"""The encoded training table, and one training run of one network on a subset of its rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, namespace
from npembed.core.backend import Backend
from npembed.core.backend_choice import choose_backend
from npembed.core.epochs import EpochResult, run_epochs
from npembed.core.loop import EpochPlan, Trainer, plan_epoch
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.optimizers import Adam, LazyAdam
from npembed.core.stopping import EarlyStopping
from npembed.core.updates import Params, Updater
from npembed.nn.encoder import LEVELS, list_id_names
from npembed.preprocessing.duplicates import assign_folds
from npembed.preprocessing.schema import Inputs, ParsedTable, Schema, select_input_rows
from npembed.tabular.network import Network, SupervisedTask, cast_floats
from npembed.tabular.target_encoding import FOLD_COUNT, LevelGroups, TargetEncoding, arrange_statistics

_MIN_RELATIVE_IMPROVEMENT = 0.004  # of the held-out loss, for an epoch to count as an improvement
_IN_RANGE_DROPOUT_RATE = 0.3  # the fraction of rows that are trained as dates outside the training period
_MAX_DENSE_LEVEL_RATIO = 16  # levels per batch row, above which a step updates only the levels in its batch
_SHRINKAGE_RANGE = (5.0, 120.0)
_CALLS_PER_EPOCH = 8  # of a long epoch: each is followed by an average of every parameter


@dataclass(frozen=True)
class WarmupDecaySchedule:
    """A learning rate for fine-tuning. It warms up because a new optimizer's first updates are noisy."""

    peak: float
    step_count: int

    def __call__(self, step: Array) -> Array:
        progress = (step + 1) / (self.step_count + 1)
        return self.peak * namespace(progress).minimum(progress / 0.25, (1 - progress) / 0.75)


class TableEpoch(NamedTuple):
    """One epoch's losses: the cross-entropy, or the loss of the standardized target."""

    run: str
    epoch: int
    loss: float
    valid_loss: float | None


class HoldoutSet(NamedTuple):
    """Encoded rows that a run does not train on."""

    inputs: Inputs
    target: Array
    weights: Array


class TrainingResult(NamedTuple):
    """The averaged parameters of a run's best epoch, on the host, and the run's history."""

    params: Params
    best_epoch: int
    history: list[TableEpoch]


@dataclass(frozen=True)
class TabularTrainingData:
    """An encoded training table, with the network and the settings to train on it.

    `target` is (rows, targets). `encoding_target` replaces it in the statistics of `groups`, the target-encoded
    features and pairs. `weights` have mean 1. `priors` has each categorical feature's k from target_encoding.py.
    `duplicate_ids` has each row's duplicate group id. `time_axis` names the date column to forecast along.
    """

    schema: Schema
    parsed: ParsedTable
    time_axis: str | None
    inputs: Inputs
    keys: dict[int, Array]
    target: Array
    encoding_target: Array
    weights: Array
    duplicate_ids: Array
    groups: list[LevelGroups]
    priors: Array
    network: Network
    settings: Any
    report: Callable[[TableEpoch], None]

    @property
    def row_count(self) -> int:
        return len(self.target)

    def deduplicate_rows(self, rows: Array) -> Array:
        """Return one of `rows` for each duplicate group."""
        return rows[np.unique(self.duplicate_ids[rows], return_index=True)[1]]

    def _compute_encoding_weights(self, train: Array) -> Array:
        """Return the weights for target statistics: 0 outside `train`, and divided among a row's duplicates."""
        weights = np.zeros(self.row_count)
        weights[train] = self.weights[train]
        return weights / np.bincount(self.duplicate_ids)[self.duplicate_ids]

    def fit_target_encodings(self, train: Array) -> list[TargetEncoding]:
        """Return the target encodings of the rows `train`, for use on other rows."""
        weights = self._compute_encoding_weights(train)
        return [groups.fit_encoding(self.encoding_target, weights) for groups in self.groups]

    def compute_target_inputs(self, train: Array, seed: int, epoch: int = 1) -> Inputs:
        """Return every row's target statistics in a run on the rows `train`. Each excludes its own row's target."""
        folds = np.full(self.row_count, FOLD_COUNT)
        folds[train] = assign_folds(self.duplicate_ids[train], FOLD_COUNT, np.random.default_rng([seed, 4, epoch]))
        weights = self._compute_encoding_weights(train)
        statistics = {
            groups.features: groups.compute_out_of_fold(self.encoding_target, weights, folds) for groups in self.groups
        }
        return arrange_statistics(self.schema, statistics)

    def init_params(self, seed: int) -> Params:
        """Return the parameters of a new network."""
        placeholder = np.zeros((1, self.encoding_target.shape[1] + 1))
        inputs = self.inputs | arrange_statistics(self.schema, {groups.features: placeholder for groups in self.groups})
        generator = np.random.default_rng([seed, 1])
        return self.network.init(inputs, len(self.schema.level_feature_indices), self.schema.bins, generator)

    def select_backend(self, params: Params) -> Backend:
        """Return the requested backend. For "auto", an estimate of NumPy's run time decides."""
        settings = self.settings
        weight_count = sum(p.size for name, p in params.items() if name != LEVELS)
        rows_per_epoch = self.row_count * (settings.members if settings.head == "ensemble" else 1) + 2000
        # A seventh of the true time, since each network compiles twice, and JAX then saves only about half.
        seconds = 7e-11 * weight_count * rows_per_epoch * min(settings.epochs, 20) * settings.networks
        return choose_backend(settings.backend, settings.dtype, numpy_seconds=seconds)

    @property
    def _batch_size(self) -> int:
        return int(min(self.settings.batch_size, self.row_count))

    def make_epoch_plan(self, train: Array) -> EpochPlan:
        """Return the calls and steps of an epoch over the rows `train`."""
        batch_count = math.ceil(len(train) / self._batch_size)
        return plan_epoch(batch_count, min(max(16, batch_count // _CALLS_PER_EPOCH), 256))

    def make_trainer(
        self,
        params: Params,
        train: Array,
        seed: int,
        task: type[SupervisedTask] = SupervisedTask,
        schedule: WarmupDecaySchedule | None = None,
    ) -> Trainer:
        """Return a trainer for the rows `train`. Its arrays have the table's shape, so runs share a compilation."""
        backend = self.select_backend(params)
        settings = self.settings
        step_count = self.make_epoch_plan(train).step_count
        counts = self._count_levels(train)
        inputs = self.inputs | self.compute_target_inputs(train, seed)
        data: dict[str, Array] = inputs | {
            "target": self.target,
            "weight": self.weights,
            "bins": self.schema.bins,
            "order": np.resize(train, self.row_count).astype(np.int32),
            "count": np.int32(len(train)),
            "unknown": self.schema.level_unknown_ids,
            "unknown_rate": self._compute_unknown_rates(counts),
            "penalty": self._compute_shrinkage()[self.schema.level_feature_indices] / np.maximum(counts, 1),
        }
        data["penalty"][self.schema.unknown_ids] = 0
        is_large = len(counts) > _MAX_DENSE_LEVEL_RATIO * self._batch_size
        in_range_indices = tuple(self.schema.in_range_indices.items())
        return Trainer(
            backend,
            task(self.network, tuple(inputs), in_range_indices, self._batch_size, step_count, settings.dropout),
            Updater(LazyAdam() if is_large else Adam(), schedule),
            {name: backend.put(p.astype(backend.dtype)) for name, p in params.items()},
            cast_floats(data, backend.dtype),
            {
                "learning_rate": settings.learning_rate,
                "weight_decay": settings.weight_decay,
                "row_scale": step_count / self.weights[train].sum(),
            },
            seed,
        )

    def train_network(
        self,
        params: Params,
        train: Array,
        epochs: int,
        seed: int,
        name: str,
        *,
        held_out: HoldoutSet | None = None,
        schedule: WarmupDecaySchedule | None = None,
        task: type[SupervisedTask] = SupervisedTask,
    ) -> TrainingResult:
        """Train for `epochs`, or until the loss on `held_out` stops improving."""
        trainer = self.make_trainer(params, train, seed, task, schedule)
        backend = trainer.backend
        plan = self.make_epoch_plan(train)
        is_untrained = self._count_levels(train) == 0
        substitute_ids = np.where(is_untrained, self.schema.level_unknown_ids, np.arange(len(is_untrained)))
        stopping = EarlyStopping(self.settings.patience, _MIN_RELATIVE_IMPROVEMENT)
        history: list[TableEpoch] = []
        latest_params = best_params = params

        def train_epoch(epoch: int) -> float:
            if epoch > 1:  # with fixed folds, the network would learn to recover a row's target from its statistics
                statistics = cast_floats(self.compute_target_inputs(train, seed, epoch), backend.dtype)
                trainer.data |= {key: backend.put(array) for key, array in statistics.items()}
            loss = _run_epoch(trainer, plan)
            trainer.check_finite(loss, epoch)
            return loss

        def validate_epoch(epoch: int) -> float | None:
            nonlocal latest_params
            if held_out is None:
                return None
            latest_params = _get_averaged_params(trainer, substitute_ids)
            predictions = self.predict(latest_params, held_out.inputs, backend if backend.is_accelerator else None)
            return -self.network.compute_mean_loss(predictions, held_out.target, held_out.weights)

        def record_epoch(result: EpochResult) -> None:
            nonlocal best_params
            if result.is_best:
                best_params = latest_params
            history.append(
                TableEpoch(name, result.epoch, result.loss, None if result.metric is None else -result.metric)
            )
            self.report(history[-1])

        run_epochs(
            range(1, epochs + 1), train_epoch, validate=validate_epoch, stopping=stopping, on_epoch_end=record_epoch
        )
        if stopping.best_epoch is None:
            return TrainingResult(_get_averaged_params(trainer, substitute_ids), epochs, history)
        return TrainingResult(best_params, stopping.best_epoch, history)

    def predict(self, params: Params, inputs: Inputs, backend: Backend | None = None) -> Array:
        """Return the (rows, outputs) predictions for `inputs`, by default on NumPy."""
        return self.network.predict(backend or NumpyBackend(self.settings.dtype), params, inputs, self.schema.bins)

    def make_holdout_set(self, train: Array, rows: Array) -> HoldoutSet:
        """Return the table's `rows`, encoded with the statistics of the rows `train`."""
        inputs = self.inputs | self.compute_target_inputs(train, 0)
        return HoldoutSet(select_input_rows(inputs, rows), self.target[rows], self.weights[rows])

    def _count_levels(self, train: Array) -> Array:
        """Return how many of the rows `train` have each level. Duplicates count once."""
        train = self.deduplicate_rows(train)
        counts = np.zeros(len(self.schema.level_feature_indices), np.int64)
        for name in list_id_names(self.inputs):
            ids = self.inputs[name][train]
            counts += np.bincount(ids[ids >= 0], minlength=len(counts))
        return counts

    def _compute_unknown_rates(self, counts: Array) -> Array:
        """Return each level's rate of unknown-category dropout, f/(f + count), which also regularizes rare levels."""
        pseudocount = self.settings.forgetting
        rates = np.where(counts, pseudocount / (pseudocount + np.maximum(counts, 1)), 1.0)
        rates[self.schema.unknown_ids] = 1.0
        for feature in self.schema.in_range_indices.values():
            rates[self.schema.get_level_slice(feature)] = _IN_RANGE_DROPOUT_RATE
        return rates

    def _compute_shrinkage(self) -> Array:
        """Return each feature's λ. By default it increases with k, so features with weak effects are shrunk more."""
        if self.settings.shrinkage is not None:
            return np.full(len(self.priors), self.settings.shrinkage)
        return np.clip(20 * self.priors, *_SHRINKAGE_RANGE)


def _run_epoch(trainer: Trainer, plan: EpochPlan) -> float:
    losses = []
    for _ in range(plan.call_count):
        losses.append(trainer.run_steps(plan.steps_per_call))
        trainer.take_snapshot(trainer.step / plan.steps_per_call)
    return float(np.mean([trainer.backend.get(loss) for loss in losses]))


def _get_averaged_params(trainer: Trainer, substitute_ids: Array) -> Params:
    """Return a host copy of the averaged parameters, in which untrained levels have their unknown level's vector."""
    params = {name: np.array(trainer.backend.get(value)) for name, value in trainer.average.items()}
    if LEVELS in params:
        params[LEVELS] = params[LEVELS][substitute_ids]
    return params
