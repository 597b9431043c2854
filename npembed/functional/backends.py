"""The backend that belongs to a function's arguments."""

from typing import Any

import numpy as np

from npembed.core.arrays import namespace
from npembed.core.backend import Backend
from npembed.core.backend_choice import choose_backend


def infer_backend(*values: Any) -> Backend:
    """Return JAX's backend if one of `values` is a JAX array or tracer, and NumPy's otherwise. Lists count as NumPy."""
    arrays = [value for value in values if not isinstance(value, int | float | list)]
    return choose_backend("numpy" if namespace(*arrays) is np else "jax")
