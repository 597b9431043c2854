"""Apply gradients to parameters: only to the rows in the batch, where that is faster and gives the same result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npembed.core.arrays import Array, Tree, tree_map
from npembed.core.backend import Backend, Rows, join_rows
from npembed.core.optimizers import Optimizer, State

type Params = dict[str, Array]
# A parameter's gradient is an array of its shape, or a list of parts to be summed: `Rows` and such arrays.
type Gradient = Array | list[Rows | Array]
# (name, ids or None for all rows, rows before the step, rows after it) -> the rows to store
type Constraint = Callable[[str, Array | None, Array, Array], Array]

_MIN_DENSE_FRACTION = 0.5  # gradient rows per table row, from which a dense update is faster


def _list_parts(gradient: Gradient) -> list[Rows | Array]:
    return gradient if isinstance(gradient, list) else [gradient]


def _list_row_parts(backend: Backend, gradient: Gradient) -> list[Rows]:
    """Return the sparse parts. An accelerator gets them joined, since each costs a kernel; a CPU would pay a copy."""
    parts = [part for part in _list_parts(gradient) if isinstance(part, Rows)]
    return [join_rows(parts)] if backend.is_accelerator and len(parts) > 1 else parts


def densify_gradient(backend: Backend, gradient: Gradient, param: Array) -> Array:
    """Return `gradient` as one array shaped like `param`. It may reuse the memory of a dense part."""
    dense_parts = [part for part in _list_parts(gradient) if not isinstance(part, Rows)]
    total = sum(dense_parts[1:], dense_parts[0]) if dense_parts else backend.xp.zeros_like(param)
    for part in _list_row_parts(backend, gradient):
        total = backend.add_rows(total, *part)
    return total


@dataclass(frozen=True)
class Updater:
    """An `Optimizer` or an optax transformation, applied to a dict of parameters.

    `schedule` maps the step, from 0, to the learning rate; without it the rate is `hyperparams["learning_rate"]`.
    `hyperparams["weight_decay"]`, if present, shrinks every row as in AdamW.
    """

    optimizer: Optimizer | Any
    schedule: Callable[[Array], Array] | None = None

    def apply_gradients(
        self,
        backend: Backend,
        carry: tuple[Params, Tree, Params],
        gradients: dict[str, Gradient],
        hyperparams: dict[str, Array],
        step: Array,
        constrain: Constraint,
    ) -> tuple[Params, Tree, Params]:
        """Return `carry`, which is (parameters, optimizer state, scratch tables), after one step."""
        params, state, scratch = carry
        if not isinstance(self.optimizer, Optimizer):
            dense = {name: densify_gradient(backend, gradients[name], param) for name, param in params.items()}
            updates, state = self.optimizer.update(dense, state, params)
            updated = {name: (param + updates[name]).astype(param.dtype) for name, param in params.items()}
            return {name: constrain(name, None, params[name], updated[name]) for name in params}, state, scratch

        xp = backend.xp
        dtype = next(iter(params.values())).dtype
        rate = xp.asarray(self.schedule(step) if self.schedule else hyperparams["learning_rate"], dtype=dtype)
        step_count = xp.asarray(step + 1, dtype=dtype)
        has_weight_decay = "weight_decay" in hyperparams

        def update_rows(name: str, ids: Array | None, rows: Array, gradient: Array, row_state: State) -> Tree:
            update, row_state = self.optimizer.update(gradient, row_state, rate, step_count)
            decayed = rows * (1 - rate * hyperparams["weight_decay"]) if has_weight_decay else rows
            return constrain(name, ids, rows, decayed + update), row_state

        params = dict(params)
        state = dict(state)
        scratch = dict(scratch)
        for name, param in params.items():
            parts = _list_parts(gradients[name])
            if not self._is_sparse_update(parts, param, has_weight_decay):
                gradient = densify_gradient(backend, parts, param)
                params[name], state[name] = update_rows(name, None, param, gradient, state[name])
                continue
            (ids, gradient), scratch[name] = backend.merge_rows(_list_row_parts(backend, parts), scratch[name])
            row_state = {key: backend.take(table, ids) for key, table in state[name].items()}
            new_rows = update_rows(name, ids, backend.take(param, ids), gradient, row_state)
            params[name], state[name] = tree_map(
                lambda table, rows, ids=ids: backend.set_rows(table, ids, rows), (param, state[name]), new_rows
            )
        return params, state, scratch

    def _is_sparse_update(self, parts: list[Rows | Array], param: Array, has_weight_decay: bool) -> bool:
        if not all(isinstance(part, Rows) for part in parts):
            return False
        row_count = sum(math.prod(part.ids.shape) for part in parts)
        is_exact = self.optimizer.can_skip_untouched_rows and not has_weight_decay
        return self.optimizer.is_lazy or (is_exact and row_count < _MIN_DENSE_FRACTION * param.shape[0])
