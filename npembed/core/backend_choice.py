"""Choose a backend. JAX is imported only if it is chosen."""

import functools
import importlib.util
import logging
import math

from npembed.core.backend import BACKENDS, PRECISIONS, Backend
from npembed.core.errors import InputError, check_choice, import_optional
from npembed.core.numpy_backend import NumpyBackend

_JAX_BREAK_EVEN_SECONDS = 4.0  # NumPy run time; importing JAX and compiling take about half as long
_MIN_RECOMMENDATION_SECONDS = 20.0


def choose_backend(
    name: str,
    dtype: str = "float32",
    *,
    numpy_seconds: float = math.inf,
    jax_required_by: str | None = None,
    precision: str = "default",
    devices: int | str = 1,
) -> Backend:
    """Return the backend called `name`. "auto" selects JAX if it is installed and the job amortizes compilation.

    `numpy_seconds` is the estimated run time on NumPy. `jax_required_by` describes a feature that requires JAX, for
    the error message.
    """
    check_choice("backend", name, BACKENDS)
    check_choice("dtype", dtype, ("float32", "float64"))
    check_choice("precision", precision, PRECISIONS)
    if devices != 1:
        jax_required_by = "More than one device"
    elif precision == "bfloat16":
        jax_required_by = "bfloat16"
    if name == "numpy" and jax_required_by:
        raise InputError(f"{jax_required_by} requires the JAX backend, but backend is 'numpy'. Use 'jax' or 'auto'.")
    if name == "auto" and not jax_required_by:
        name = _choose_faster_backend(numpy_seconds)
    if name == "numpy":
        return NumpyBackend(dtype)
    import_optional("jax", "jax")
    from npembed.core.jax_backend import JaxBackend, count_devices

    return JaxBackend(dtype, precision, count_devices(devices))


def _choose_faster_backend(numpy_seconds: float) -> str:
    if numpy_seconds <= _JAX_BREAK_EVEN_SECONDS:
        return "numpy"
    if importlib.util.find_spec("jax") is not None:
        return "jax"
    if numpy_seconds > _MIN_RECOMMENDATION_SECONDS:
        _log_jax_recommendation()
    return "numpy"


@functools.cache  # once per process
def _log_jax_recommendation() -> None:
    message = 'This long run would be faster with JAX. In the npembed checkout, run: pip install ".[jax]"'
    logging.getLogger("npembed").warning(message)
