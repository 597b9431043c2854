"""Find the condition on the sizes or the magnitude of the inputs under which a function fails."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from npembed.oracle.case_result import CaseResult
from npembed.oracle.dtypes import is_float

_MIN_FAILURE_RATE = 0.6  # below 1, because rounding can hide an error in a few cases
_BLOCK_SIZES = tuple(2**exponent for exponent in range(1, 11))
BLOCK_PROBE_SIZES = (6, 12, 20, 24, 40, 48, 80, 96, 160, 192, 384)  # odd multiples of each block size


class SizeCondition(NamedTuple):
    """A predicate on the size of `axis` that holds in every failing case."""

    axis: str
    predicate: Callable[[int], bool]
    cause: str
    is_threshold: bool = False


def _list_conditions(axis: str, first_size: int, min_failing_size: int) -> Iterator[SizeCondition]:
    # Only the first size is tested at every scale, so a failure there may depend on the scale instead.
    if min_failing_size > first_size:
        cause = (
            f"only large sizes fail, from {axis} = {min_failing_size:,}: "
            "later blocks are skipped or misindexed, or a long sum is accumulated in low precision"
        )
        yield SizeCondition(axis, lambda size: size >= min_failing_size, cause, is_threshold=True)
    # Among conditions that fit equally well, the first is reported, so the weakest claims come first.
    for block in _BLOCK_SIZES:
        yield _make_full_block_condition(axis, block)
    for block in reversed(_BLOCK_SIZES):
        yield from _list_partial_block_conditions(axis, block)


def _make_full_block_condition(axis: str, block: int) -> SizeCondition:
    cause = f"it fails only when {axis} is a multiple of {block:,}: the path for full blocks is wrong"
    return SizeCondition(axis, lambda size: size % block == 0, cause)


def _list_partial_block_conditions(axis: str, block: int) -> Iterator[SizeCondition]:
    cause = f"it fails only when {axis} is not a multiple of {block:,}: the last, partial block is wrong"
    yield SizeCondition(axis, lambda size: size % block != 0, cause)
    yield SizeCondition(axis, lambda size: size % block != 0 and size > block, cause)


def find_size_condition(results: list[CaseResult]) -> SizeCondition | None:
    """Return the condition that includes every failing shape and the fewest passing shapes, if one fits."""
    if find_min_failing_magnitude(results) is not None:
        return None
    reference = results[0].reference
    shapes = [tuple(reference.measure_sizes(result.inputs).values()) for result in results]
    failing_shapes = {shape for shape, result in zip(shapes, results, strict=True) if not result.has_passed}
    matches = []
    for index, axis in enumerate(reference.axes):
        for condition in _list_conditions(axis, shapes[0][index], min(shape[index] for shape in failing_shapes)):
            selected = {shape for shape in shapes if condition.predicate(shape[index])}
            if failing_shapes <= selected < set(shapes) and len(failing_shapes) >= _MIN_FAILURE_RATE * len(selected):
                matches.append((len(selected), condition))
    return min(matches, key=lambda match: match[0])[1] if matches else None


def find_min_failing_magnitude(results: list[CaseResult]) -> float | None:
    """Return the magnitude from which inputs fail, if the failing cases are those with the largest inputs."""
    magnitudes = [[abs(x) for x in result.inputs.values() if is_float(x)] for result in results]
    peaks = np.array([max(map(np.max, arrays)) for arrays in magnitudes])
    medians = np.array([max(map(np.median, arrays)) for arrays in magnitudes])
    is_failing = np.array([not result.has_passed for result in results])
    threshold = float(peaks[is_failing].min())
    # A spike also exposes a missing term, so some failing case must be large throughout.
    if threshold <= 2 * peaks[0] or medians[is_failing].max() <= 2 * medians[0]:
        return None
    return threshold if is_failing[peaks >= threshold].mean() >= _MIN_FAILURE_RATE else None
