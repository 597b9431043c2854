"""A whole training step: the gradients, the optimizer's update, and the model's constraints."""

from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Tree, tree_leaves, tree_map
from npembed.core.errors import check_choice
from npembed.core.optimizers import OPTIMIZERS, Optimizer
from npembed.core.updates import Params, Updater
from npembed.functional.backends import infer_backend
from npembed.functional.config import Hyperparams, LossConfig
from npembed.functional.initialization import project_rows
from npembed.functional.objective import compute_loss_and_gradients
from npembed.functional.sampling import Batch
from npembed.models.base import Model


class TrainState(NamedTuple):
    """The state of a run, as a pytree.

    Args:
        params: The arrays of `init_params`.
        optimizer_state: The optimizer's arrays.
        step: The number of steps taken, as an int32 scalar. Pass it to `sample_batch`.

    Example:
        >>> import numpy as np
        >>> from npembed import functional
        >>> int(functional.init_train_state({"entity": np.zeros((3, 2))}, "sgd").step)
        0
    """

    params: Params
    optimizer_state: Tree
    step: Array


def init_train_state(params: Params, optimizer: Any) -> TrainState:
    """Return the state before the first step.

    Args:
        params: The arrays of `init_params`.
        optimizer: "adagrad", "row-adagrad", "sgd", "adam", "lazy-adam", one of `npembed.core.optimizers`, or an optax
            transformation.

    Raises:
        InputError: If the optimizer's name is unknown.

    Example:
        >>> import numpy as np
        >>> from npembed import functional
        >>> functional.init_train_state({"entity": np.zeros((3, 2))}, "row-adagrad").optimizer_state["entity"]
        {'squares': array([[0.], [0.], [0.]])}
    """
    optimizer = _resolve_optimizer(optimizer)
    if isinstance(optimizer, Optimizer):
        optimizer_state = {name: optimizer.init(param) for name, param in params.items()}
    else:
        optimizer_state = optimizer.init(params)
    xp = infer_backend(*params.values()).xp
    return TrainState(params, optimizer_state, xp.zeros((), dtype=xp.int32))


def run_train_step(
    model: Model, config: LossConfig, optimizer: Any, state: TrainState, batch: Batch, hyperparams: Hyperparams
) -> tuple[TrainState, Array]:
    """Return the state after one step on `batch`, and the loss before it. `state` itself is unchanged.

    Args:
        model: As for `compute_loss`, as `config`, `batch` and `hyperparams` are.
        optimizer: The one given to `init_train_state`.
        state: From `init_train_state`, or from the last step.

    Example:
        >>> import numpy as np
        >>> from npembed import functional, models
        >>> model, config = models.DistMult(), functional.LossConfig(negatives="all")
        >>> params = functional.init_params(model, config, 0, entity_count=10, relation_count=1, dim=4)
        >>> state, key = functional.init_train_state(params, "adagrad"), functional.make_key(0)
        >>> hyperparams = functional.Hyperparams(learning_rate=0.3)
        >>> for _ in range(50):
        ...     batch = functional.sample_batch(config, key, state.step, [[0, 0, 1]], batch_size=2, entity_count=10)
        ...     state, loss = functional.run_train_step(model, config, "adagrad", state, batch, hyperparams)
        >>> bool(loss < 0.1)
        True
    """
    optimizer = _resolve_optimizer(optimizer)
    params, optimizer_state, step = state
    backend = infer_backend(*tree_leaves((params, step, batch, hyperparams)))
    xp = backend.xp
    # NumPy updates rows in place, so it gets copies.
    convert = np.array if xp is np else xp.asarray
    params = tree_map(convert, params)
    if isinstance(optimizer, Optimizer):
        optimizer_state = tree_map(convert, optimizer_state)
    dtype = params["entity"].dtype
    dim = params["entity"].shape[1]

    def constrain(name: str, ids: Array | None, old_rows: Array, new_rows: Array) -> Array:
        return constrain_update(model, config, dim, name, old_rows, new_rows)

    loss, gradients = compute_loss_and_gradients(model, config, params, batch, hyperparams, sparse=True)
    scalars = {
        name: xp.asarray(value, dtype=dtype) for name, value in hyperparams._asdict().items() if value is not None
    }
    scratch = {name: xp.empty(param.shape[:1], dtype=xp.int32) for name, param in params.items()}
    carry = params, optimizer_state, scratch
    params, optimizer_state, _ = Updater(optimizer).apply_gradients(backend, carry, gradients, scalars, step, constrain)
    return TrainState(params, optimizer_state, step + 1), loss


def constrain_update(model: Model, config: LossConfig, dim: int, name: str, old_rows: Array, new_rows: Array) -> Array:
    """Return the rows to store after the optimizer moved rows of the array `name` from `old_rows` to `new_rows`."""
    weight = model.weights(dim).get(name)
    if weight is not None and weight.pace != 1:
        new_rows = old_rows + weight.pace * (new_rows - old_rows)
    return project_rows(model, config, name, new_rows)


def _resolve_optimizer(optimizer: Any) -> Any:
    if not isinstance(optimizer, str):
        return optimizer
    check_choice("optimizer", optimizer, OPTIMIZERS)
    return OPTIMIZERS[optimizer]
