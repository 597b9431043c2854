"""SGD, Adagrad and Adam for one array, with optax's init/update interface.

optax has no row update and no NumPy float64, so these are implemented here and tested against it.
`update` returns the change to add to the parameter and the new state. Every state array has one row per
row of the parameter, so the same rule serves a whole table or a few of its rows.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Shape, namespace

type State = dict[str, Array]


@dataclass(frozen=True)
class Optimizer:
    """An update rule. Its state starts at zero."""

    # Whether a zero gradient leaves a row and its state unchanged.
    can_skip_untouched_rows: ClassVar[bool] = True
    # Whether to skip untouched rows even though that changes the result.
    is_lazy: ClassVar[bool] = False

    def get_state_shapes(self, shape: Shape) -> dict[str, Shape]:
        """Return the shape of each state array, by its stored key, for a parameter of `shape`."""
        return {}

    def init(self, param: Array) -> State:
        """Return the state of `param` before the first step."""
        xp = namespace(param)
        return {name: xp.zeros(shape, dtype=param.dtype) for name, shape in self.get_state_shapes(param.shape).items()}

    def update(self, gradient: Array, state: State, rate: Array, count: Array) -> tuple[Array, State]:
        """Return the parameter change and the new state, at learning rate `rate` and step `count`, counted from 1."""
        raise NotImplementedError


class SGD(Optimizer):
    """Δ = −rate · g."""

    def update(self, gradient: Array, state: State, rate: Array, count: Array) -> tuple[Array, State]:
        return -rate * gradient, state


class Adagrad(Optimizer):
    """Δ = −rate · g / √(Σg² + 10⁻²⁰) (Duchi et al. 2011).

    The sum starts at 0: from optax's 0.1, tables initialized near 0.001 do not train.
    """

    def get_state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"squares": shape}

    def compute_squares(self, gradient: Array) -> Array:
        """Return the term that `gradient` adds to the sum of squares."""
        return gradient * gradient

    def update(self, gradient: Array, state: State, rate: Array, count: Array) -> tuple[Array, State]:
        squares = state["squares"] + self.compute_squares(gradient)
        return gradient * -rate / namespace(gradient).sqrt(squares + 1e-20), {"squares": squares}


class RowAdagrad(Adagrad):
    """Adagrad with one sum per row, of the row's mean g². It nearly halves the memory of training."""

    def get_state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"squares": (shape[0],) + (1,) * (len(shape) - 1)}

    def compute_squares(self, gradient: Array) -> Array:
        return namespace(gradient).mean(gradient * gradient, axis=tuple(range(1, gradient.ndim)), keepdims=True)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Δ = −rate · m̂ / (√v̂ + ε), with bias-corrected means of g and g² (Kingma and Ba 2015)."""

    can_skip_untouched_rows: ClassVar[bool] = False
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def get_state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"mean": shape, "squares": shape}

    def update(self, gradient: Array, state: State, rate: Array, count: Array) -> tuple[Array, State]:
        mean = self.beta1 * state["mean"] + (1 - self.beta1) * gradient
        squares = self.beta2 * state["squares"] + (1 - self.beta2) * gradient * gradient
        denominator = namespace(gradient).sqrt(squares * (1 / (1 - self.beta2**count))) + self.epsilon
        return mean * (-rate / (1 - self.beta1**count)) / denominator, {"mean": mean, "squares": squares}


class LazyAdam(Adam):
    """Adam that updates only the rows that a batch touches. Its results differ from Adam's."""

    is_lazy: ClassVar[bool] = True


OPTIMIZERS: dict[str, Optimizer] = {
    "sgd": SGD(),
    "adagrad": Adagrad(),
    "row-adagrad": RowAdagrad(),
    "adam": Adam(),
    "lazy-adam": LazyAdam(),
}
