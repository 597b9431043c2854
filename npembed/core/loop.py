"""The step loop that graphs and tables share: many steps per call, on either backend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from npembed.core import random
from npembed.core.arrays import Array, Shape, Tree
from npembed.core.backend import Backend
from npembed.core.errors import DivergenceError
from npembed.core.optimizers import Optimizer
from npembed.core.updates import Gradient, Params, Updater


class Task(ABC):
    """What to train. Subclass it as a frozen dataclass: equal tasks share one compilation.

    `data` is a dict of arrays on the device, and `hyperparams` a dict of scalars that can change without compiling.
    """

    @property
    def loss_shape(self) -> Shape:
        """The shape of the terms that sum to a batch's loss. Leaving them unsummed saves a GPU a kernel a step."""
        return ()

    @abstractmethod
    def sample_batches(self, backend: Backend, data: Params, key: Array, steps: Array) -> Tree:
        """Return the batches of the (n,) `steps`, stacked along a first axis."""

    @abstractmethod
    def compute_gradients(
        self, backend: Backend, params: Params, batch: Tree, data: Params, hyperparams: Params
    ) -> tuple[Array, dict[str, Gradient]]:
        """Return the terms of one batch's loss, and its gradient for every parameter."""

    def constrain_rows(
        self, backend: Backend, data: Params, name: str, ids: Array | None, old_rows: Array, new_rows: Array
    ) -> Array:
        """Return the rows to store after a step moved the rows `ids` (None: all) of the parameter `name`."""
        return new_rows


class EpochPlan(NamedTuple):
    """An epoch as calls of equal length, so that one compilation serves them all."""

    call_count: int
    steps_per_call: int

    @property
    def step_count(self) -> int:
        """The number of steps in the epoch."""
        return self.call_count * self.steps_per_call


def plan_epoch(batch_count: int, max_steps_per_call: int = 128) -> EpochPlan:
    """Return calls that cover `batch_count` steps. Any extra steps add a little padding to every batch."""
    call_count = math.ceil(batch_count / max_steps_per_call)
    return EpochPlan(call_count, math.ceil(batch_count / call_count))


def sample_epoch_indices(key: Array, steps: Array, steps_per_epoch: int, batch_size: int, xp: Any) -> Array:
    """Return (steps, batch_size) row indices that cover 0 to steps_per_epoch · batch_size − 1 once an epoch.

    Indices past the data's end are padding, which the caller masks.
    """
    epoch_key = random.fold_in(random.fold_in(key, "order"), steps // steps_per_epoch)
    return random.permute_grid_index(
        epoch_key[:, None],
        (steps % steps_per_epoch)[:, None],
        xp.arange(batch_size),
        steps_per_epoch,
        batch_size,
    )


def _run_steps(
    backend: Backend,
    task: Task,
    updater: Updater,
    carry: tuple[Params, Tree],
    data: Params,
    hyperparams: Params,
    key: Array,
    steps: Array,
) -> tuple[tuple[Params, Tree], Array]:
    xp = backend.xp

    def constrain(name: str, ids: Array | None, old_rows: Array, new_rows: Array) -> Array:
        return task.constrain_rows(backend, data, name, ids, old_rows, new_rows)

    def run_step(carry: Tree, inputs: Tree) -> tuple[Tree, tuple[()]]:
        train_state, total_loss = carry
        step, batch = inputs
        loss, gradients = task.compute_gradients(backend, train_state[0], batch, data, hyperparams)
        train_state = updater.apply_gradients(backend, train_state, gradients, hyperparams, step, constrain)
        return (train_state, total_loss + loss), ()

    scratch = {name: xp.empty(param.shape[:1], dtype=xp.int32) for name, param in carry[0].items()}
    batches = task.sample_batches(backend, data, key, steps)
    start = (*carry, scratch), xp.zeros(task.loss_shape, dtype=backend.dtype)
    ((params, state, _), total_loss), _ = backend.scan(run_step, start, (steps, batches))
    return (params, state), xp.sum(total_loss) / steps.shape[0]


def _blend_average(average: Params, params: Params, weight: Array) -> Params:
    return {name: average[name] + weight * (params[name] - average[name]) for name in average}


class Trainer:
    """A run's parameters, optimizer state and step index, and the compiled call that advances them.

    It updates `params`, which are the backend's arrays, in place: copy them to keep them.
    The parameters named in `split` have their rows spread over the backend's devices.
    """

    def __init__(
        self,
        backend: Backend,
        task: Task,
        updater: Updater,
        params: Params,
        data: Params,
        hyperparams: dict[str, float],
        seed: int,
        split: Collection[str] = (),
    ) -> None:
        self.backend = backend
        self.task = task
        self.updater = updater
        self.params = params
        self.hyperparams = hyperparams
        self.step = 0
        self.average: Params = {}  # see `update_average`
        # A device array keeps its identity, by which a vectorized call finds the arrays that its runs share.
        self.data = {name: backend.put(x) if isinstance(x, np.ndarray | np.generic) else x for name, x in data.items()}
        self._key = backend.put(random.make_root_key(seed))
        if isinstance(updater.optimizer, Optimizer):
            shapes = {name: updater.optimizer.get_state_shapes(param.shape) for name, param in params.items()}
            self.state: Tree = {
                name: {key: self._make_zeros(shape, name in split) for key, shape in shapes[name].items()}
                for name in params
            }
        else:
            with backend.make_context():
                self.state = updater.optimizer.init(params)

    def _make_zeros(self, shape: tuple[int, ...], split: bool) -> Array:
        return self.backend.build_table(
            shape, lambda rows: np.zeros((len(rows), *shape[1:]), self.backend.dtype), split=split
        )

    def run_steps(self, step_count: int) -> Array:
        """Run `step_count` steps and return their mean loss, still on the device. Each new count compiles."""
        backend = self.backend
        hyperparams = {name: np.asarray(value, backend.dtype) for name, value in self.hyperparams.items()}
        steps = np.arange(self.step, self.step + step_count, dtype=np.int32)
        with backend.make_context():
            (self.params, self.state), loss = backend.compile(_run_steps, static=3, donate=True)(
                backend,
                self.task,
                self.updater,
                (self.params, self.state),
                self.data,
                hyperparams,
                self._key,
                steps,
            )
        self.step += step_count
        return loss

    def take_snapshot(self, index: float) -> None:
        """Blend the parameters into `average`, so that snapshot `index`, from 1, ends up with a weight ∝ index³."""
        self.update_average(4 / (index + 3))

    def update_average(self, weight: float) -> None:
        """Move `average` the fraction `weight` of the way to the parameters. This reduces the noise of the steps."""
        backend = self.backend
        if not self.average:
            self.average = {name: backend.copy(param) for name, param in self.params.items()}
            return
        with backend.make_context():
            self.average = backend.compile(_blend_average, donate=True)(
                self.average, self.params, np.asarray(weight, backend.dtype)
            )

    def check_finite(self, value: float, epoch: int, quantity: str = "loss") -> None:
        """Raise DivergenceError if `value`, such as the loss per example, is NaN, infinite or at least 10⁵."""
        if not abs(value) < 1e5:
            rate = self.hyperparams.get("learning_rate")
            raise DivergenceError(
                f"Training diverged in epoch {epoch}: the {quantity} is {value:.3g}. The likely cause is too high "
                f"a learning rate{f' ({rate:g})' if rate else ''}; try a much smaller one."
            )
