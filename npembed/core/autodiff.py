"""Pullbacks from JAX, for formulas that have none. JAX is imported only when a gradient is requested."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from npembed.core.arrays import Array, Tree, Vjp, namespace, sum_like, tree_leaves, tree_map
from npembed.core.errors import import_optional


def autodiff_vjp(formula: Callable[..., Tree], *inputs: Tree) -> Vjp:
    """Return `formula(*inputs)`, and a pullback to one gradient for each input.

    The value comes from `formula` itself, so scoring needs no JAX, and float64 stays float64. Under `jax.jit` the
    compiler merges it with the copy that the pullback computes.
    """
    value = call_formula(formula, *inputs)

    def compute_gradients(g: Tree, *inputs: Tree) -> Tree:
        import jax

        return jax.vjp(formula, *inputs)[1](g)

    def pullback(g: Tree) -> Tree:
        import_optional("jax", "jax")
        return call_formula(compute_gradients, tree_map(sum_like, g, value), *inputs)

    return value, pullback


def custom_or_autodiff_vjp(function: Callable[..., Tree], *inputs: Tree) -> Vjp:
    """Return `function(*inputs)` if that is a (value, pullback) pair, or else its value with JAX's pullback."""
    value, pullback = autodiff_vjp(function, *inputs)
    return value if is_vjp(value) else (value, pullback)


def stop_gradient(x: Array) -> Array:
    """Return `x`, as a constant to `jax.grad`."""
    if not namespace(x).__name__.startswith("jax"):
        return x
    import jax

    return jax.lax.stop_gradient(x)


def check_traceable(function: Callable[..., Tree], *inputs: Tree) -> None:
    """Raise whatever `function(*inputs)` would raise under `jax.jit`, without compiling it."""
    import_optional("jax", "jax")
    import jax

    jax.eval_shape(function, *inputs)


def is_vjp(result: object) -> bool:
    """Return whether `result` is a (value, pullback) pair."""
    return isinstance(result, tuple) and len(result) == 2 and callable(result[1])


def call_formula(formula: Callable[..., Tree], *inputs: Tree) -> Tree:
    """Return `formula(*inputs)`. NumPy inputs give NumPy results of their precision, even through `jax.numpy`."""
    if namespace(*tree_leaves(inputs)) is not np:
        return formula(*inputs)
    with preserve_float64():
        result = formula(*inputs)
    return result if is_vjp(result) else tree_map(np.asarray, result)


@contextmanager
def preserve_float64() -> Iterator[None]:
    """Stop JAX, if it is imported, from narrowing float64 to float32."""
    if jax := sys.modules.get("jax"):
        with jax.enable_x64(True):
            yield
    else:
        yield
