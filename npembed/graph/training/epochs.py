"""An embedding's training run: epochs, validation, early stopping, checkpoints and Ctrl-C."""

import math
import time
from collections.abc import Callable

import numpy as np

from npembed.core.arrays import Array
from npembed.core.epochs import EpochResult, run_epochs
from npembed.core.errors import DivergenceError
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.progress import defer_interrupts, show_progress_bar
from npembed.core.stopping import EarlyStopping
from npembed.core.updates import Params
from npembed.functional.initialization import project_rows
from npembed.functional.parameters import export_params
from npembed.graph.embedding import Embedding
from npembed.graph.graph import Graph
from npembed.graph.ranking.validation import MrrValidator
from npembed.graph.scoring.scorer import Scorer
from npembed.graph.settings import TrainingSettings
from npembed.graph.trained import EpochRecord
from npembed.graph.training.initialization import InitialRows
from npembed.graph.training.setup import build_trainer
from npembed.graph.training.sharing import SHARED_SETUP
from npembed.models.base import Model

_CHECKPOINT_SECONDS = 30.0
_SNAPSHOTS_PER_EPOCH = 4  # a few are enough, and each is a pass over the tables


class TrainingRun:
    """The state of training one model on `graph`, whose labels are exactly the model's."""

    def __init__(self, graph: Graph, model: Model, settings: TrainingSettings, initial_rows: InitialRows) -> None:
        self.graph = graph
        self.model = model
        self.settings = settings
        self.trainer, self.plan = build_trainer(graph, model, settings, initial_rows)
        self.backend = self.trainer.backend
        self.table_backend = NumpyBackend() if self.backend.is_in_host_memory else self.backend  # between steps
        self.history: list[EpochRecord] = []
        self.epoch_losses: list[float] = []  # of the calls made so far in this epoch
        self._pending_losses: list[Array] = []  # of the calls after those, still on the device
        self.stopping = EarlyStopping(settings.patience)
        self.best_params: Params | None = None  # at the best validation so far
        validation_size = settings.validation_size if settings.validate_every else 0
        self._validation = SHARED_SETUP.get().build_once(
            MrrValidator, graph, validation_size, self.backend, settings.memory_budget
        )

    def train_to_end(
        self,
        progress: bool | None,
        on_epoch: Callable[[EpochRecord], object] | None,
        save_checkpoint: Callable[["TrainingRun"], None] | None,
    ) -> Embedding:
        """Train until the last epoch, early stopping, a True from `on_epoch`, or Ctrl-C, and return the model."""
        epoch_count = self.settings.epochs
        checkpoint_time = time.perf_counter()
        start_time = checkpoint_time - ((self.history[-1].seconds or 0.0) if self.history else 0.0)
        status = ""

        def train_epoch(epoch: int) -> float | None:
            while self.trainer.step < epoch * self.plan.step_count:
                if interrupt.is_set():
                    return None
                self._run_call()
                report(self.trainer.step, status)
            return float(np.mean(self.epoch_losses))

        def validate(epoch: int) -> float | None:
            return self._compute_mrr() if self._validation and epoch % self.settings.validate_every == 0 else None

        def end_epoch(result: EpochResult) -> bool:
            nonlocal status, checkpoint_time
            if result.is_best:
                self.best_params = None  # free it first
                self.best_params = self._export_current_params(copy=True)
            record = EpochRecord(result.epoch, result.loss, result.metric, time.perf_counter() - start_time)
            self.history.append(record)
            self.epoch_losses = []
            if result.metric is not None or not self._validation:
                status = record.format_progress(epoch_count)
            if on_epoch is not None and on_epoch(record) is True:
                return True
            # Saving is collective across processes, whose clocks differ.
            is_due = self.backend.shard_count > 1 or time.perf_counter() - checkpoint_time > _CHECKPOINT_SECONDS
            if save_checkpoint and is_due:
                save_checkpoint(self)
                checkpoint_time = time.perf_counter()
            report(self.trainer.step, status)
            return False

        with defer_interrupts() as interrupt, show_progress_bar(epoch_count * self.plan.step_count, progress) as report:
            epochs = range(len(self.history) + 1, epoch_count + 1)
            run_epochs(epochs, train_epoch, validate=validate, stopping=self.stopping, on_epoch_end=end_epoch)
            self._read_losses()
            if save_checkpoint:
                save_checkpoint(self)
            embedding = self._build_final_embedding()
        embedding.interrupted = interrupt.is_set()
        return embedding

    def _run_call(self) -> None:
        self._pending_losses.append(self.trainer.run_steps(self.plan.steps_per_call))
        snapshot_count = min(self.plan.call_count, _SNAPSHOTS_PER_EPOCH)
        finished_call_count = self.trainer.step // self.plan.steps_per_call
        snapshot_index, remainder = divmod(finished_call_count * snapshot_count, self.plan.call_count)
        if self.settings.averaging and remainder < snapshot_count:
            self.trainer.take_snapshot(snapshot_index)
        # Reading a loss waits for its call, and an accelerator should have the next one queued by then.
        is_mid_epoch = self.trainer.step % self.plan.step_count > 0
        self._read_losses(max_pending_count=1 if self.backend.is_accelerator and is_mid_epoch else 0)

    def _read_losses(self, max_pending_count: int = 0) -> None:
        settings = self.settings
        batch_size = min(settings.batch_size, len(self.graph.train) * (2 if settings.sampling == "both" else 1))
        while len(self._pending_losses) > max_pending_count:
            loss = float(self._pending_losses.pop(0)) / (batch_size if settings.reduction == "sum" else 1)
            self.trainer.check_finite(loss, len(self.history) + 1)
            self.epoch_losses.append(loss)

    def _build_checked_scorer(self, params: Params) -> Scorer:
        """Return a scorer, or raise if the latest step diverged, which no loss has shown yet."""
        scorer = Scorer(self.model, params, len(self.graph.entities), self.table_backend)
        try:
            max_length = scorer.radius
        except DivergenceError:
            max_length = np.inf
        epoch = math.ceil(self.trainer.step / self.plan.step_count)
        self.trainer.check_finite(max_length, epoch, "longest entity's length")
        return scorer

    def _compute_mrr(self) -> float:
        return self._validation.compute_mrr(self._build_checked_scorer(self._export_current_params(copy=False)))

    def _export_current_params(self, *, copy: bool) -> Params:
        """Return the parameters as an `Embedding` holds them. Without `copy`, the next step may overwrite them."""
        config = self.settings.loss_config
        params = self.trainer.params
        if self.trainer.average:
            with self.backend.make_context():  # a mean of unit vectors is shorter, and needs projecting
                params = {name: project_rows(self.model, config, name, x) for name, x in self.trainer.average.items()}
        table = self.table_backend.put(params["entity"])
        if copy and not config.tanh_entities:  # tanh makes a new array anyway
            table = self.table_backend.copy(table)
        weights = {name: np.array(self.backend.get(params[name])) for name in self.model.weights(self.settings.dim)}
        with self.table_backend.make_context():
            exported = export_params(self.model, config, {"entity": table, **weights})
        return {name: array if name == "entity" else np.asarray(array) for name, array in exported.items()}

    def build_embedding(self, params: Params | None = None) -> Embedding:
        """Return the model with `params`, or else with the best validated ones, or else with the current ones."""
        epoch: int | None = len(self.history)
        params = params or self.best_params or self._export_current_params(copy=False)
        if params is self.best_params:
            epoch = self.stopping.best_epoch
        is_split = self.backend.shard_count > 1
        if not is_split and not self.backend.is_in_host_memory:
            params = params | {"entity": np.array(self.backend.get(params["entity"])[: len(self.graph.entities)])}
        return Embedding(
            self.model,
            params,
            self.graph.entities,
            self.graph.relations,
            facts=self.graph.train,
            valid_facts=self.graph.valid,
            fact_weights=self.graph.weights.get("train"),
            settings=self.model.get_options() | self.settings.to_dict(),
            history=self.history,
            epoch=epoch,
            backend=self.backend if is_split else None,
        )

    def _build_final_embedding(self) -> Embedding:
        if self.best_params is not None:
            # Steps since the last validation count too. No checkpoint records this, so a resumed run is unaffected.
            is_validated = not self.epoch_losses and self.history[-1].valid_mrr is not None
            if is_validated or (mrr := self._compute_mrr()) <= self.stopping.best_metric:
                return self.build_embedding()
            self.best_params = None
            if not self.epoch_losses:
                self.history[-1] = self.history[-1]._replace(valid_mrr=mrr)
        self.trainer.state = None  # free memory for the copy
        params = self._export_current_params(copy=self.backend.is_compiled)
        self._build_checked_scorer(params)
        return self.build_embedding(params)
