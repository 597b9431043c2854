"""The precisions that can be checked. The oracle itself stores every value in float64."""

import numpy as np

from npembed.core.arrays import Array

# The relative error of one rounding, from the finest dtype to the coarsest. float64's is really 2⁻⁵³,
# but the reference also rounds, and a guard such as ‖u‖ + 1e-12 is not an error.
UNIT_ROUNDOFFS = {"float64": 2.0**-40, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}


def get_max_magnitude(dtype: str) -> float:
    """Return the largest output that is tested in `dtype`, which leaves a margin for intermediate values."""
    return 2.0**14 if dtype == "float16" else 2.0**60


def get_underflow_error(dtype: str) -> float:
    """Return the absolute error of one term that underflows in `dtype`, with a margin for later scaling."""
    return 2.0**-24 if dtype == "float16" else 2.0**-100


def is_float(x: Array) -> bool:
    """Return whether `x` is floating-point, as opposed to ids or a mask."""
    return x.dtype.kind == "f"


def round_to_dtype(x: Array, dtype: str) -> Array:
    """Round `x` to the nearest values that `dtype` represents, and return them as float64."""
    if not is_float(x):
        return x
    if dtype != "bfloat16":
        return x.astype(dtype).astype(np.float64)
    fraction, exponent = np.frexp(x)  # NumPy has no bfloat16, which keeps 8 bits
    return np.asarray(np.ldexp(np.rint(fraction * 256) / 256, exponent))
