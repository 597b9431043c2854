"""The losses of table networks, with their inverse link functions. z is an output and y a target.

Outputs are (batch, members, outputs), targets (batch, targets), and losses (batch, members), averaged over targets.
"""

import itertools
from dataclasses import dataclass

from npembed.core.arrays import Array, Vjp, indicator, namespace, softmax
from npembed.core.losses import cross_entropy_vjp


@dataclass(frozen=True)
class SquaredLoss:
    """(z − y)², which the mean minimizes. The other losses override some of its methods."""

    def apply_inverse_link(self, outputs: Array) -> Array:
        """Convert `outputs` to predictions, which are averaged over members and networks."""
        return outputs

    def apply_link(self, predictions: Array) -> Array:
        """Convert `predictions` to outputs: the inverse of `apply_inverse_link`."""
        return predictions

    def compute_terms(self, outputs: Array, target: Array) -> tuple[Array, Array]:
        """Return each output's loss and derivative."""
        error = outputs - target
        return error * error, 2 * error

    def vjp(self, outputs: Array, target: Array) -> Vjp:
        """Return the losses, and a pullback to `outputs`."""
        loss, derivative = self.compute_terms(outputs, target[:, None, :])
        return namespace(loss).mean(loss, axis=-1), lambda g: g[..., None] * derivative / target.shape[1]


@dataclass(frozen=True)
class QuantileLoss(SquaredLoss):
    """2(z − y)([z > y] − q), which the quantile q minimizes. For the median it is |z − y|."""

    quantile: float = 0.5

    def compute_terms(self, outputs: Array, target: Array) -> tuple[Array, Array]:
        error = outputs - target
        derivative = 2 * (indicator(error > 0, error) - self.quantile)
        return derivative * error, derivative


@dataclass(frozen=True)
class PoissonLoss(SquaredLoss):
    """The deviance 2(eᶻ − y − y(z − log y)), which is minimal where eᶻ is the mean."""

    def apply_inverse_link(self, outputs: Array) -> Array:
        return namespace(outputs).exp(outputs)

    def apply_link(self, predictions: Array) -> Array:
        return namespace(predictions).log(predictions + 1e-12)

    def compute_terms(self, outputs: Array, target: Array) -> tuple[Array, Array]:
        error = self.apply_inverse_link(outputs) - target
        return 2 * (error - target * (outputs - self.apply_link(target))), 2 * error


@dataclass(frozen=True)
class CrossEntropyLoss(SquaredLoss):
    """−log of the true class's probability. Each target has its own softmax, of the size in `class_counts`."""

    class_counts: tuple[int, ...] = (2,)

    def _split_by_target(self, outputs: Array) -> list[Array]:
        offsets = itertools.accumulate(self.class_counts, initial=0)
        return [outputs[..., start:stop] for start, stop in itertools.pairwise(offsets)]

    def apply_inverse_link(self, outputs: Array) -> Array:
        return namespace(outputs).concat([softmax(logits) for logits in self._split_by_target(outputs)], axis=-1)

    def apply_link(self, predictions: Array) -> Array:
        return namespace(predictions).log(predictions + 1e-12)

    def vjp(self, outputs: Array, target: Array) -> Vjp:
        xp = namespace(outputs, target)
        labels = xp.astype(target, xp.int32)
        parts = [
            cross_entropy_vjp(logits, labels[:, index : index + 1])
            for index, logits in enumerate(self._split_by_target(outputs))
        ]
        loss = sum(part for part, _ in parts) / len(parts)
        return loss, lambda g: xp.concat([pull(g / len(parts)) for _, pull in parts], axis=-1)
