"""Early stopping, for every kind of run."""

import math
from dataclasses import dataclass


@dataclass
class EarlyStopping:
    """Tracks a validation metric, for which higher is better.

    A run stops after `patience` validations without improvement, or never if that is 0. A metric that exceeds the best
    by at most the fraction `min_improvement` becomes the best, but does not count as an improvement.
    """

    patience: int
    min_improvement: float = 0.0
    best_metric: float = -math.inf
    best_epoch: int | None = None
    validations_since_improvement: int = 0

    def record_metric(self, epoch: int, metric: float) -> bool:
        """Record the `metric` of `epoch`, and return whether it is the best so far."""
        threshold = self.best_metric + self.min_improvement * abs(self.best_metric)
        is_improvement = self.best_epoch is None or metric > threshold
        self.validations_since_improvement = 0 if is_improvement else self.validations_since_improvement + 1
        is_best = metric > self.best_metric
        if is_best:
            self.best_metric = metric
            self.best_epoch = epoch
        return is_best

    @property
    def should_stop(self) -> bool:
        """Whether the run should stop."""
        return 0 < self.patience <= self.validations_since_improvement
