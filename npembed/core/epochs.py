"""The epoch loop of every kind of run: train, validate, report, and stop early."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from npembed.core.stopping import EarlyStopping


class EpochResult(NamedTuple):
    """A finished epoch. `metric` is None if it was not validated, and `is_best` marks the highest metric so far."""

    epoch: int
    loss: float
    metric: float | None
    is_best: bool


def run_epochs(
    epochs: Iterable[int],
    train_epoch: Callable[[int], float | None],
    *,
    validate: Callable[[int], float | None] = lambda epoch: None,
    stopping: EarlyStopping | None = None,
    on_epoch_end: Callable[[EpochResult], bool | None] = lambda result: None,
) -> None:
    """Run the epochs numbered `epochs`, until they run out or one of the arguments ends the run.

    Args:
        epochs: The epoch numbers, from 1 unless the run is resumed.
        train_epoch: Trains one epoch and returns its loss, or None if it was interrupted.
        validate: Returns the validation metric, for which higher is better, or None to skip that epoch.
        stopping: Records each metric, and ends the run when they no longer improve.
        on_epoch_end: Receives each result, and ends the run by returning True.
    """
    stopping = stopping or EarlyStopping(0)
    for epoch in epochs:
        if stopping.should_stop:
            return
        loss = train_epoch(epoch)
        if loss is None:
            return
        metric = validate(epoch)
        is_best = metric is not None and stopping.record_metric(epoch, metric)
        if on_epoch_end(EpochResult(epoch, loss, metric, is_best)):
            return
