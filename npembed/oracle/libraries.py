"""Convert arrays to and from NumPy, PyTorch and JAX."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Tree, tree_map
from npembed.core.errors import import_optional
from npembed.oracle.case_result import ResultError
from npembed.oracle.dtypes import is_float
from npembed.oracle.reference import Formula


class NumPy:
    """The adapter for NumPy, and the base class of the other adapters."""

    name = "numpy"

    def list_dtypes(self) -> tuple[str, ...]:
        """Return the dtypes to try when `dtype` is not specified."""
        return "float64", "float32"

    def make_context(self, dtype: str) -> AbstractContextManager[Any]:
        """Return the context for calls in `dtype`. NaN is reported as a finding, so its warnings are suppressed."""
        return np.errstate(all="ignore")

    def convert_array(self, x: Array, dtype: str) -> Array:
        """Return a copy of `x` in this library, cast to `dtype` if it is floating-point."""
        if not is_float(x):
            return x.copy()
        return x.astype(import_optional("ml_dtypes", "jax").bfloat16 if dtype == "bfloat16" else dtype)

    def differentiate(self, fn: Formula, inputs: tuple[Tree, ...], g: Array) -> tuple[Tree, ...]:
        """Return the library's gradient of Σ g · fn(*inputs) for each floating-point argument."""
        raise ResultError("takes NumPy arrays, which have no autodiff")


class Torch(NumPy):
    name = "torch"

    def convert_array(self, x: Array, dtype: str) -> Array:
        torch = sys.modules["torch"]
        return torch.tensor(x, dtype=getattr(torch, dtype) if is_float(x) else None)

    def differentiate(self, fn: Formula, inputs: tuple[Tree, ...], g: Array) -> tuple[Tree, ...]:
        floats = tuple(x for x in inputs if isinstance(x, dict) or x.is_floating_point())
        tree_map(lambda x: x.requires_grad_(), floats)
        with sys.modules["torch"].enable_grad():
            (fn(*inputs).cpu().reshape(g.shape) * g).sum().backward()
        return tree_map(lambda x: x.new_zeros(x.shape) if x.grad is None else x.grad, floats)


class Jax(NumPy):
    name = "jax"

    def list_dtypes(self) -> tuple[str, ...]:
        return super().list_dtypes() if sys.modules["jax"].config.jax_enable_x64 else ("float32",)

    @contextmanager
    def make_context(self, dtype: str) -> Iterator[None]:
        jax = sys.modules["jax"]
        with jax.enable_x64(dtype == "float64" or jax.config.jax_enable_x64), jax.default_matmul_precision("highest"):
            yield

    def convert_array(self, x: Array, dtype: str) -> Array:
        return sys.modules["jax"].device_put(super().convert_array(x, dtype))

    def differentiate(self, fn: Formula, inputs: tuple[Tree, ...], g: Array) -> tuple[Tree, ...]:
        floats = [i for i, x in enumerate(inputs) if isinstance(x, dict) or x.dtype.kind not in "iub"]
        return sys.modules["jax"].grad(lambda *x: (fn(*x).reshape(g.shape) * g).sum(), floats)(*inputs)


LIBRARIES = {library.name: library for library in (NumPy(), Torch(), Jax())}


def get_library(value: Any) -> NumPy:
    """Return the adapter for the library that created `value`."""
    for name, class_name in (("torch", "Tensor"), ("jax", "Array")):
        if sys.modules.get(name) and isinstance(value, getattr(sys.modules[name], class_name)):
            return LIBRARIES[name]
    return LIBRARIES["numpy"]


def get_dtype_name(value: Any) -> str:
    """Return the name of the dtype of `value`. Python floats are float64."""
    return str(value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype).removeprefix("torch.")


def convert_to_float64(value: Any) -> Array:
    """Return a copy of `value` as a float64 NumPy array."""
    if "complex" in get_dtype_name(value):
        raise ResultError("returns complex numbers")
    if get_library(value).name == "torch":
        value = value.detach().cpu().double().numpy()
    return np.asarray(value).astype(np.float64)
