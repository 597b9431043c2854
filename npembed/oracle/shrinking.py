"""Minimize a failing input: the smallest size, then one example, then simple values."""

import bisect
from collections.abc import Callable

import numpy as np

from npembed.oracle.case_result import CaseResult, FunctionUnderTest, run_case
from npembed.oracle.dtypes import is_float, round_to_dtype
from npembed.oracle.reference import NamedArrays

_MAX_CALL_COUNT = 100
_MAX_SMALL_CASE_VALUES = 2**13
_MAX_ELEMENTWISE_SIZE = 12  # a larger array is simplified only as a whole
_MIN_ERROR_RATIO = 4.0  # the tolerance of one example is noisier than that of a batch


def bisect_size(run_size: Callable[[int], list[CaseResult]], sizes: range) -> list[CaseResult]:
    """Search `sizes` for the smallest size that fails, and return the result of every case that was run."""
    results = []

    def is_failing(size: int) -> bool:
        new_trials = run_size(size)
        results.extend(new_trials)
        return not all(result.has_passed for result in new_trials)

    bisect.bisect_left(sizes, True, key=is_failing)
    return results


def find_max_error_row(result: CaseResult) -> slice:
    """Return the slice of the row with the largest error ratio, or of row 0 if all outputs are shared."""
    error_ratios = [result.compute_error_ratios(name) for name in result.actual if name not in result.reference.shared]
    row = (
        int(np.argmax(np.max([x.reshape(len(x), -1).max(axis=1) for x in error_ratios], axis=0))) if error_ratios else 0
    )
    return slice(row, row + 1)


def shrink_failure(function: FunctionUnderTest, result: CaseResult) -> CaseResult:
    """Return a result with simpler inputs than `result` that fails in the same way."""
    reference = result.reference
    original = result
    call_count = 0
    max_call_count = (
        _MAX_CALL_COUNT
        if sum(x.size for x in result.inputs.values()) <= _MAX_SMALL_CASE_VALUES
        else _MAX_CALL_COUNT // 10
    )

    def try_inputs(inputs: NamedArrays) -> bool:
        nonlocal result, call_count
        if call_count >= max_call_count or not reference.is_valid(inputs):
            return False
        call_count += 1
        candidate = run_case(function, reference, original.dtype, inputs)
        is_same_failure = (candidate.error[:12], candidate.is_finite) == (original.error[:12], original.is_finite)
        is_accepted = is_same_failure and candidate.max_error_ratio >= min(original.max_error_ratio, _MIN_ERROR_RATIO)
        if is_accepted:
            result = candidate
        return is_accepted

    if not try_inputs(reference.select_rows(result.inputs, find_max_error_row(result))):
        while reference.count_rows(result.inputs) > 1:
            row_count = reference.count_rows(result.inputs)
            halves = slice(-(-row_count // 2)), slice(row_count // 2, None), slice(row_count - 1), slice(1, None)
            if not any(try_inputs(reference.select_rows(result.inputs, half)) for half in halves):
                break

    def try_array(name: str, x: np.ndarray) -> bool:
        # A zero vector is a kink or a division by zero, where correct implementations differ.
        x = round_to_dtype(np.asarray(x), original.dtype)
        return np.array_equal(x, result.inputs[name]) or (x.any() and try_inputs(result.inputs | {name: x}))

    float_names = [name for name, x in result.inputs.items() if is_float(x)]
    for name in float_names:
        x = result.inputs[name]
        for rounded in (np.rint(x), np.sign(x), np.rint(4 * x) / 4):
            if try_array(name, rounded + 0.0):  # converts −0 to 0
                break
    for name in (name for name in float_names if result.inputs[name].size <= _MAX_ELEMENTWISE_SIZE):
        for index in np.ndindex(result.inputs[name].shape):
            x = result.inputs[name].copy()
            for simple_value in (0.0, 1.0):
                x[index] = simple_value
                if try_array(name, x):
                    break
    return result
