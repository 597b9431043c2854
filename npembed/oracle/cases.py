"""The test cases of a check: their sizes, and their random inputs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.oracle.dtypes import get_max_magnitude, is_float, round_to_dtype
from npembed.oracle.reference import MAX_DIM, MAX_VALUE_COUNT, NamedArrays, Reference, Sizes

# Multiples of the usual vector widths, sizes that leave a remainder, and sizes of many blocks.
_SIZES = (16, 32, 64, 70, 128, 256, 257, 1543, MAX_DIM)
MAX_SHORT_SIZE = 257
FREE_AXES = ("batch", "candidates")  # `dims` does not restrict these
_MAX_BFLOAT16_BATCH_SUM = 131
_MIN_OVERFLOW_SCALE = 100

# Limits on the values in one case, which bound the time and memory of a default check.
_MAX_VALUES_AT_FULL_BATCH = 2**14
_MAX_OPTIONAL_VALUES = 2**18
_MAX_SHORT_VALUES = 2**22


class Plan(NamedTuple):
    """The sizes and the input distribution of one case.

    Rounding in a long sum of random terms can hide a missing term, so two more patterns expose it. With "positive"
    inputs no terms cancel. With "spike" inputs one entry along `axis` dominates each sum, in any order of summation.
    "negative" inputs are mostly far below 0, where exponentials underflow and a maximum that starts from 0 is wrong.
    """

    sizes: Sizes
    scale: float = 1.0
    pattern: str = "normal"
    axis: str | None = None  # the axis whose size this case tests


class Case(NamedTuple):
    plan: Plan
    inputs: NamedArrays
    expected: NamedArrays


def plan_cases(
    reference: Reference, dims: Sequence[int] | None, *, batched: bool = True, sums_in_bfloat16: bool = False
) -> list[Plan]:
    """Return the plans of a check, with the smallest first.

    If `sums_in_bfloat16`, omit the default cases that need a wider accumulator.
    """
    if dims is None:
        shapes = (2, 13), (3, 13), (8, 131)
        plans = [Plan(_make_sizes(reference, *shape), scale) for shape in shapes for scale in reference.scales]
        extra_plans = _plan_sized_axes(reference) + _plan_tiles(reference)
        smallest_size = 4
    else:
        _validate_dims(reference, dims)
        plans = [plan for dim in sorted(set(dims)) for plan in _plan_dim(reference, dim)]
        extra_plans = []
        smallest_size = min(dims)
    if max(reference.scales) >= _MIN_OVERFLOW_SCALE and reference.allows_patterns:
        plans.append(Plan(plans[0].sizes, max(reference.scales), "negative"))
    for axis in FREE_AXES:
        if axis in reference.axes and (batched or axis != "batch"):
            extra_plans += _plan_free_axis(reference, axis, smallest_size)
    if sums_in_bfloat16:
        extra_plans = [plan for plan in extra_plans if not _has_long_sum(reference, plan)]
    return [plan for plan in plans + extra_plans if reference.count_values(plan.sizes) <= MAX_VALUE_COUNT]


def _validate_dims(reference: Reference, dims: Sequence[int]) -> None:
    if not isinstance(dims, Sequence) or not dims:
        raise InputError(f"dims must be a list of sizes, such as [128], not {dims!r}.")
    for dim in dims:
        if not isinstance(dim, int) or not 2 <= dim <= MAX_DIM or dim % reference.dim_multiple:
            constraint = f"multiples of {reference.dim_multiple}" if reference.dim_multiple > 1 else "integers"
            raise InputError(f"dims must be {constraint} from 2 to {MAX_DIM}, not {dim!r}.")
        if reference.count_values(_make_sizes(reference, dim, 14)) > MAX_VALUE_COUNT:
            raise InputError(f"At dim {dim}, a case of {reference.name} has over {MAX_VALUE_COUNT:,} numbers.")


def _make_sizes(reference: Reference, size: int, row_count: int) -> Sizes:
    """Return sizes from `size` up that differ between axes, so that a transposed axis is detected."""
    sized_axes = [axis for axis in reference.axes if axis not in FREE_AXES]
    sizes = {axis: size + index for index, axis in enumerate(sized_axes)} | {"batch": row_count, "candidates": 11}
    return reference.round_sizes(sizes)


def _plan_patterns(reference: Reference, sizes: Sizes, axis: str | None) -> list[Plan]:
    if not reference.allows_patterns:
        return []
    longest = max(max(shape, default=1) for shape in reference.get_shapes(sizes).values())
    patterns = ("positive", "spike") if longest > MAX_SHORT_SIZE else ("spike",)
    return [Plan(sizes, 1.0, pattern, axis) for pattern in patterns]


def _plan_dim(reference: Reference, dim: int) -> list[Plan]:
    sizes = _make_sizes(reference, dim, 14 if dim == 13 else 13)
    axis = next((axis for axis in reference.axes if axis not in FREE_AXES), None)
    return [Plan(sizes, scale) for scale in reference.scales] + _plan_patterns(reference, sizes, axis)


def _plan_sized_axes(reference: Reference) -> list[Plan]:
    """Vary each axis in turn, and keep the others small."""
    base_sizes = _make_sizes(reference, 4, 7)
    axes = [axis for axis in reference.axes if axis not in FREE_AXES]
    if not axes:
        return _plan_patterns(reference, base_sizes, None)
    plans = []
    for axis in axes:
        for size in _SIZES:
            sizes = reference.round_sizes(base_sizes | {axis: size})
            if reference.count_values(sizes) > _MAX_VALUES_AT_FULL_BATCH:
                sizes = reference.round_sizes(sizes | {"batch": 3})
            value_count = reference.estimate_values(sizes)
            max_values = _MAX_SHORT_VALUES if size <= MAX_SHORT_SIZE else _MAX_OPTIONAL_VALUES
            if size > reference.max_size or value_count > max_values:
                break
            patterns = _plan_patterns(reference, sizes, axis) if value_count <= _MAX_OPTIONAL_VALUES // 2 else []
            if size < MAX_DIM or not patterns:
                plans.append(Plan(sizes, axis=axis))
            plans += patterns
    return plans


def _plan_tiles(reference: Reference) -> list[Plan]:
    """Span several blocks on all axes together: once with a remainder, and once without."""
    if len(reference.axes) < 2:
        return []
    ragged = {axis: 67 + 2 * index for index, axis in enumerate(reference.axes)}
    aligned = {axis: 32 * 2 ** (index % 3) for index, axis in enumerate(reference.axes)}
    plans = [Plan(reference.round_sizes(sizes)) for sizes in (ragged, aligned)]
    return [plan for plan in plans if reference.estimate_values(plan.sizes) <= _MAX_OPTIONAL_VALUES]


def _plan_free_axis(reference: Reference, axis: str, size: int) -> list[Plan]:
    """Span many blocks of `axis`: once without a remainder, and once with one."""
    aligned, ragged, longest = (
        Plan(_make_sizes(reference, size, 3) | {axis: length}, axis=axis) for length in (256, 259, 1031)
    )
    if reference.estimate_values(longest.sizes) <= _MAX_OPTIONAL_VALUES:
        return [aligned, longest]
    return [plan for plan in (aligned, ragged) if reference.estimate_values(plan.sizes) <= _MAX_SHORT_VALUES]


def _has_long_sum(reference: Reference, plan: Plan) -> bool:
    if plan.pattern == "spike" or plan.axis in (None, "candidates"):
        return plan.pattern == "positive"
    if plan.axis == "batch":
        return reference.sums_over_batch and plan.sizes["batch"] > _MAX_BFLOAT16_BATCH_SUM
    return plan.sizes[plan.axis] >= MAX_SHORT_SIZE + reference.dim_multiple


def generate_cases(reference: Reference, plans: Sequence[Plan], dtype: str, seed: int) -> Iterator[Case]:
    """Yield the case of each plan, unless its inputs are outside the domain of the reference in `dtype`."""
    for index, plan in enumerate(plans):
        is_extreme = plan.pattern != "normal" or plan.scale > 1
        with contextlib.suppress(InputError) if is_extreme else contextlib.nullcontext():
            inputs = sample_inputs(reference, plan, dtype, seed)
            expected = reference.evaluate(inputs)
            if (index == 0 and not is_extreme) or reference.is_in_range(inputs, expected, get_max_magnitude(dtype)):
                yield Case(plan, inputs, expected)


def sample_inputs(reference: Reference, plan: Plan, dtype: str, seed: int) -> NamedArrays:
    """Return random inputs that `dtype` represents exactly."""
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be a non-negative integer, not {seed!r}.")
    rng = np.random.default_rng([seed, *plan.sizes.values(), round(plan.scale * 1024)])
    scale = plan.scale**0.25 if dtype == "float16" else plan.scale  # float16 has a narrow range
    inputs = reference.sample(rng, reference.get_shapes(plan.sizes), scale)
    if plan.pattern == "positive":
        inputs = {name: abs(x) for name, x in inputs.items()}
    elif plan.pattern == "negative":
        inputs = {name: -4 * abs(x) if is_float(x) else x for name, x in inputs.items()}
    elif plan.pattern == "spike":
        # An entry near 0 would cancel the spike that it multiplies.
        inputs = {
            name: np.asarray((x + np.sign(x) * _compute_rms(x)) / 2) if is_float(x) else x for name, x in inputs.items()
        }
        name, axis_index = reference.axis_locations[plan.axis] if plan.axis else (next(iter(inputs)), -1)
        _add_spikes(rng, np.moveaxis(np.atleast_1d(inputs[name]), axis_index, -1), dtype)
    return {name: round_to_dtype(np.asarray(x), dtype) for name, x in inputs.items()}


def _compute_rms(x: Array) -> float:
    return np.sqrt(np.mean(x * x))


def _add_spikes(rng: np.random.Generator, x: Array, dtype: str) -> None:
    """Set one entry of each row of `x`, in place, to more than the sum of the others."""
    size = x.shape[-1]
    # A running sum in bfloat16 absorbs every term after the spike, so their total must be negligible.
    height = (64 if dtype == "bfloat16" else 4) * size * _compute_rms(x)
    if dtype == "float16":
        height = min(height, 16.0)  # its cube must be finite
    block_ends = 2 ** np.arange(size.bit_length()) - 1
    for row_index, row in enumerate(np.ndindex(x.shape[:-1])):
        # Errors are most common at the ends of an axis and of its blocks.
        indices = size - 1, rng.integers(size), size - 1, 0, rng.choice(block_ends), rng.integers(size)
        x[(*row, indices[row_index % len(indices)])] = height
