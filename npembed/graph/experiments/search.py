"""Run the trials of an Optuna study in concurrent rounds, and store them in order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from npembed.core.errors import InputError
from npembed.graph.experiments.many_runs import RunOutcome, map_runs
from npembed.graph.graph import Graph
from npembed.graph.trained import EpochRecord, TrainedModel
from npembed.io.atomic import PathLike, check_writable

_ROUND_SIZE = 4  # a larger round uses more hardware, but its trials are sampled and pruned from fewer results


class TrialSearch:
    """Adds trials to `study`. The first has `first_options`. `best_model` is None unless the best trial ran here."""

    def __init__(self, optuna: Any, study: Any, first_options: dict[str, Any], seed: int) -> None:
        self._optuna = optuna
        self._study = study
        self._first_options = first_options
        self._seed = seed
        self.finished_trials = [trial for trial in study.trials if trial.state.name in ("COMPLETE", "PRUNED")]
        self.best_model: TrainedModel | None = None

    def run_round(
        self,
        graph: Graph,
        get_arguments: Callable[[Any], dict[str, Any]],
        max_trial_count: int,
        on_trial: Callable[[Any], object],
    ) -> None:
        """Finish the current round, up to `max_trial_count` trials in all. `get_arguments` samples those of `train`."""
        finished_count = len(self.finished_trials)
        start = finished_count - finished_count % _ROUND_SIZE
        # The sampler and the pruner see a copy with only earlier rounds, whatever the order in which trials finish.
        round_study = self._optuna.create_study(direction="maximize", pruner=self._study.pruner)
        round_study.add_trials(self.finished_trials[:start])
        if not start:
            round_study.enqueue_trial(self._first_options)
        pruned_numbers = set()

        def report_epoch(trial: Any, epoch: EpochRecord) -> bool:
            if epoch.valid_mrr is not None:
                trial.report(epoch.valid_mrr, epoch.epoch)
                if trial.should_prune():
                    pruned_numbers.add(trial.number)
            return trial.number in pruned_numbers

        def store_trial(result: tuple[int, RunOutcome]) -> None:
            index, outcome = result
            trial = round_study.trials[start + index]
            model = outcome if isinstance(outcome, TrainedModel) and trial.number not in pruned_numbers else None
            on_trial(self._store_trial(trial, model))

        runs = []
        for index in range(start, start + _ROUND_SIZE):  # a resumed round samples its finished trials again
            seed = (self._seed * 1000 + index) % 2**32
            round_study.sampler = self._optuna.samplers.TPESampler(n_startup_trials=6, seed=seed)
            trial = round_study.ask()
            runs.append(get_arguments(trial) | {"on_epoch": partial(report_epoch, trial)})
        run_indices = range(finished_count - start, min(_ROUND_SIZE, max_trial_count - start))
        map_runs(graph, runs, lambda *result: result, run_indices=run_indices, on_summary=store_trial)

    def _store_trial(self, trial: Any, model: TrainedModel | None) -> Any:
        """Add `trial` to the study, and return the stored copy. `model` is None if the trial was pruned or diverged."""
        states = self._optuna.trial.TrialState
        metrics = dict(trial.intermediate_values)
        value = metrics[max(metrics)] if metrics else None
        if model is not None:
            # The history also has the validation after the last epoch.
            metrics |= {epoch.epoch: epoch.valid_mrr for epoch in model.history if epoch.valid_mrr is not None}
            value = max(metrics.values(), default=0.0)
            if all(value > other.value for other in self.finished_trials if other.state == states.COMPLETE):
                self.best_model = model
        self._study.add_trial(
            self._optuna.trial.create_trial(
                state=states.PRUNED if model is None else states.COMPLETE,
                value=value,
                params=trial.params,
                distributions=trial.distributions,
                intermediate_values=metrics,
            )
        )
        self.finished_trials.append(self._study.get_trials(deepcopy=False)[-1])
        return self.finished_trials[-1]


def get_best_epoch(trial: Any) -> int | None:
    """Return the first epoch at which a complete `trial` had its best validation MRR, if that was recorded."""
    return min((epoch for epoch, mrr in trial.intermediate_values.items() if mrr == trial.value), default=None)


def open_study(optuna: Any, path: PathLike | None, study_attributes: dict[str, Any]) -> Any:
    """Return the study at `path`, or one in memory. A stored study must have the same `study_attributes`."""
    storage = None
    if path is not None:
        target = check_writable(path)
        if target.exists():
            with open(target, "rb") as file:
                if file.read(10) not in (b"", b'{"op_code"'):
                    raise InputError(f"{path} exists and is not a study. Choose another name.")
        journal = optuna.storages.journal
        lock = journal.JournalFileOpenLock(str(target))  # the default is a symbolic link, which Windows rejects
        storage = optuna.storages.JournalStorage(journal.JournalFileBackend(str(target), lock))
    pruner = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=study_attributes["epochs"] // 4)
    study = optuna.create_study(
        study_name="npembed", storage=storage, direction="maximize", pruner=pruner, load_if_exists=True
    )
    for name, value in study_attributes.items():
        if study.user_attrs.get(name, value) != value:
            raise InputError(
                f"{path} contains a search that differs in its {name}. Pass the same options, or a new file."
            )
    for name, value in study_attributes.items():
        study.set_user_attr(name, value)
    return study
