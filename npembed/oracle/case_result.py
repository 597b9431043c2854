"""The expected and actual outputs of one test case."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npembed.core.arrays import Array
from npembed.oracle.dtypes import UNIT_ROUNDOFFS
from npembed.oracle.reference import NamedArrays, Reference
from npembed.oracle.tolerance import compute_tolerances

type FunctionUnderTest = Callable[
    [NamedArrays], NamedArrays
]  # the function under test, on float64 NumPy arrays by name


class ResultError(ValueError):
    """A result that cannot be compared with the reference's. The message completes the sentence "it ..."."""


@dataclass(frozen=True)
class CaseResult:
    """The outputs for `inputs`. `actual` may omit some gradients, and is empty if there is an `error`."""

    reference: Reference
    dtype: str
    inputs: NamedArrays
    expected: NamedArrays
    actual: NamedArrays
    error: str = ""

    @cached_property
    def tolerance(self) -> NamedArrays:
        """The error allowed in each entry."""
        tolerance = compute_tolerances(self.reference, self.inputs, self.expected, self.dtype)
        estimate_error = self.reference.estimate_conditioning_error
        for name, x in self.actual.items():
            if estimate_error is not None and (abs(x - self.expected[name]) > tolerance[name]).any():
                error = estimate_error(name, self.expected[name], self.inputs, UNIT_ROUNDOFFS[self.dtype])
                tolerance[name] = tolerance[name] + error
        return tolerance

    def compute_error_ratios(self, output: str) -> Array:
        """Return the error of each entry of `output` divided by its tolerance."""
        with np.errstate(all="ignore"):
            error = abs(self.actual[output] - self.expected[output])
            return np.where(error == 0, 0.0, np.nan_to_num(error / self.tolerance[output], nan=np.inf, posinf=np.inf))

    @cached_property
    def max_error_ratio(self) -> float:
        """The largest error ratio. A value above 1 is a failure."""
        return max((float(self.compute_error_ratios(output).max()) for output in self.actual), default=np.inf)

    @property
    def has_passed(self) -> bool:
        """Whether rounding explains every difference."""
        return self.max_error_ratio <= 1

    @property
    def is_finite(self) -> bool:
        """Whether the function returned only finite values."""
        return not self.error and all(np.isfinite(x).all() for x in self.actual.values())


def reshape_outputs(actual: NamedArrays, expected: NamedArrays) -> NamedArrays:
    """Reshape `actual` to the shapes of `expected`, from which it may differ by axes of length 1."""
    if not actual:
        raise ResultError("returns nothing")
    for name, x in actual.items():
        if name not in expected:
            raise ResultError(f"returns {name}, but the outputs are {', '.join(expected)}")
        if x.squeeze().shape != expected[name].squeeze().shape:
            raise ResultError(f"returns {name} of shape {x.shape}, not {expected[name].shape}")
    return {name: x.reshape(expected[name].shape) for name, x in actual.items()}


def describe_error(error: Exception) -> str:
    """Return a description of `error` that completes the sentence "it ..."."""
    return str(error) if isinstance(error, ResultError) else f"raises {type(error).__name__}: {error}"


def run_case(
    function: FunctionUnderTest,
    reference: Reference,
    dtype: str,
    inputs: NamedArrays,
    expected: NamedArrays | None = None,
) -> CaseResult:
    """Run `function` on `inputs`, and record any exception in the result."""
    expected = expected or reference.evaluate(inputs)
    try:
        return CaseResult(reference, dtype, inputs, expected, reshape_outputs(function(inputs), expected))
    except Exception as error:
        return CaseResult(reference, dtype, inputs, expected, {}, describe_error(error))
