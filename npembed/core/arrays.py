"""Operations that the array API standard lacks. Each preserves the library, dtype and device of its inputs.

Arrays must implement `__array_namespace__`, as those of NumPy, JAX and array-api-strict do. PyTorch and CuPy
arrays do not, and are rejected.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npembed.core.errors import InputError

type Array = Any
type Tree = Any  # an array, or a dict or tuple of trees
type Ids = NDArray[Any]  # integers, on the host
type Triples = NDArray[Any]  # (n, 3) ids of head, relation and tail, on the host
type Shape = tuple[int, ...]
type Pullback = Callable[[Any], Any]
type Vjp = tuple[Any, Pullback]


def namespace(*arrays: Array) -> Any:
    """Return the array library of `arrays`. Any other library takes precedence over NumPy, as in JAX."""
    for array in arrays:
        if isinstance(array, np.ndarray | np.generic):
            continue
        if not hasattr(array, "__array_namespace__"):
            type_name = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
            raise InputError(f"Inputs must be NumPy or JAX arrays, not {type_name}. Convert them first.")
        return array.__array_namespace__()
    return np


def get_device(array: Array) -> Any:
    """Return the `device=` argument for a new array that will be combined with `array`."""
    if isinstance(array, np.ndarray) or hasattr(array, "sharding"):  # JAX transfers arrays implicitly
        return None
    return getattr(array, "device", None)


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to the corresponding arrays of `tree` and `others`, which have the same structure."""
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        mapped = (tree_map(function, *branches) for branches in zip(tree, *others, strict=True))
        return getattr(tree, "_make", tuple)(mapped)  # preserves the type of a named tuple
    return None if tree is None else function(tree, *others)


def tree_leaves(tree: Tree) -> list[Array]:
    """Return the arrays of `tree`, in the order in which `tree_map` visits them."""
    leaves: list[Array] = []
    tree_map(leaves.append, tree)
    return leaves


def tree_add(left: Tree, right: Tree) -> Tree:
    """Return the elementwise sum of two trees with the same structure."""
    return tree_map(lambda a, b: a + b, left, right)


def sum_like(gradient: Array, like: Array) -> Array:
    """Undo broadcasting: sum `gradient` down to the shape of `like`."""
    if gradient.shape == like.shape:
        return gradient
    xp = namespace(gradient)
    gradient = xp.broadcast_to(gradient, np.broadcast_shapes(gradient.shape, like.shape))
    extra_axis_count = gradient.ndim - like.ndim
    axes = tuple(
        i for i, size in enumerate(gradient.shape) if i < extra_axis_count or size != like.shape[i - extra_axis_count]
    )
    if axes == tuple(range(len(axes))) and math.prod(like.shape) > 1:
        # Compiled for a CPU, a sum over axis 0 is ten times slower than a product with a vector of ones.
        rows = xp.reshape(gradient, (-1, math.prod(like.shape)))
        ones = xp.ones(rows.shape[0], dtype=rows.dtype, device=get_device(rows))
        return xp.reshape(ones @ rows, like.shape)
    return xp.reshape(xp.sum(gradient, axis=axes), like.shape)


def take_rows(table: Array, ids: Array) -> Array:
    """Return `table[ids]` for `ids` of any shape."""
    xp = namespace(table, ids)
    return xp.reshape(xp.take(table, xp.reshape(ids, (-1,)), axis=0), (*ids.shape, *table.shape[1:]))


def dot(a: Array, b: Array) -> Array:
    """Return Σᵢ aᵢbᵢ over the last axis: (..., dim), (..., dim) -> (...)."""
    xp = namespace(a, b)
    # NumPy's vecdot saves a temporary; a compiler optimizes the explicit sum better.
    return np.vecdot(a, b) if xp is np else xp.sum(a * b, axis=-1)


def vecmat(x: Array, matrix: Array) -> Array:
    """Return xᵀM: (..., m), (..., m, n) -> (..., n). Vectors that share `matrix` use one matrix product."""
    if matrix.ndim == 2:
        return x @ matrix
    if x.ndim > 1 and matrix.shape[-3] == 1:
        return x @ matrix[..., 0, :, :]
    return (x[..., None, :] @ matrix)[..., 0, :]


def outer_like(a: Array, b: Array, like: Array) -> Array:
    """Return abᵀ, summed down to the shape of the matrices `like`. This is the gradient of `vecmat`."""
    xp = namespace(a, b)
    if a.ndim > 1 and a.shape[:-1] == b.shape[:-1]:
        if like.ndim == 2:
            return xp.reshape(a, (-1, a.shape[-1])).mT @ xp.reshape(b, (-1, b.shape[-1]))
        if like.shape[-3] == 1:
            return sum_like((a.mT @ b)[..., None, :, :], like)
    return sum_like(a[..., :, None] * b[..., None, :], like)


def inner_vjp(a: Array, b: Array) -> Vjp:
    """Return all dot products of the rows of `a` and `b`: (..., m, dim), (..., n, dim) -> (..., m, n)."""
    if a.ndim > 2 and b.ndim == 2:  # one product, not one for each leading index
        return _inner_flattened_vjp(a, b)
    # With m = 1, a batch of small matrix products is slower than a multiplication and a sum.
    is_single_row = a.shape[-2] == 1 and b.ndim > 2

    def pullback(g: Array) -> tuple[Array, Array]:
        da = g * b if is_single_row and g.shape[-1] == 1 else g @ b
        db = g.mT * a if is_single_row else g.mT @ a
        return sum_like(da, a), sum_like(db, b)

    if is_single_row:
        return dot(a, b)[..., None, :], pullback
    return a @ b.mT, pullback


def _inner_flattened_vjp(a: Array, b: Array) -> Vjp:
    xp = namespace(a, b)
    rows = xp.reshape(a, (-1, a.shape[-1]))
    shape = (*a.shape[:-1], b.shape[0])
    products = xp.reshape(rows @ b.mT, shape)

    def pullback(g: Array) -> tuple[Array, Array]:
        g = xp.reshape(sum_like(g, products), (-1, b.shape[0]))
        return xp.reshape(g @ b, a.shape), g.mT @ rows

    return products, pullback


def count_true(mask: Array) -> Array:
    """Count the true elements of `mask` along the last axis."""
    xp = namespace(mask)
    if xp is np:  # NumPy sums booleans one at a time, but packs them in bulk
        return np.sum(np.bitwise_count(np.packbits(mask, axis=-1)), axis=-1, dtype=np.int32)
    return xp.sum(xp.astype(mask, xp.int32), axis=-1, dtype=xp.int32)


def indicator(condition: Array, like: Array) -> Array:
    """Return 1 where `condition` is true and 0 elsewhere, in the dtype of `like`."""
    return namespace(condition, like).astype(condition, like.dtype)


def safe_sqrt_rsqrt(x: Array) -> tuple[Array, Array]:
    """Return √x and 1/√x. Both are 0 where x ≤ 0, so that `jax.grad` is finite too."""
    xp = namespace(x)
    is_nonpositive = x <= 0
    root = xp.sqrt(xp.where(is_nonpositive, 1.0, x))
    return xp.where(is_nonpositive, 0.0, root), xp.where(is_nonpositive, 0.0, 1 / root)


def unit_vjp(x: Array) -> Vjp:
    """Return x/‖x‖ along the last axis, and its pullback. The zero vector maps to zero, with gradient zero."""
    inverse_norm = safe_sqrt_rsqrt(dot(x, x))[1][..., None]
    unit = x * inverse_norm
    return unit, lambda g: (g - dot(unit, g)[..., None] * unit) * inverse_norm


def sigmoid(x: Array) -> Array:
    """Return 1/(1 + e⁻ˣ), without overflow."""
    xp = namespace(x)
    exp_negative_abs = xp.exp(xp.where(x < 0, x, -x))
    return xp.where(x < 0, exp_negative_abs, 1.0) / (1 + exp_negative_abs)


def softplus(x: Array) -> Array:
    """Return log(1 + eˣ), without overflow."""
    xp = namespace(x)
    return xp.logaddexp(x, xp.zeros_like(x))


def softmax(x: Array) -> Array:
    """Return eˣ/Σeˣ along the last axis."""
    xp = namespace(x)
    exponentials = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return exponentials / xp.sum(exponentials, axis=-1, keepdims=True)


def log_softmax(x: Array) -> Array:
    """Return x − log Σeˣ along the last axis. An entry of −∞ stays so, even if all are."""
    xp = namespace(x)
    shifted = x - xp.maximum(xp.max(x, axis=-1, keepdims=True), -1e30)
    return shifted - xp.log(xp.maximum(xp.sum(xp.exp(shifted), axis=-1, keepdims=True), 1.0))
