"""A custom float64 function as the reference."""

import functools
import math
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import Parameter, signature
from numbers import Integral

import numpy as np

from npembed.core.arrays import Array, Shape
from npembed.core.autodiff import is_vjp, preserve_float64
from npembed.core.errors import InputError
from npembed.oracle.case_result import describe_error
from npembed.oracle.reference import MAX_VALUE_COUNT, SOFTPLUS_TRUNCATION_ERROR, Formula, NamedArrays, Reference, Sizes
from npembed.oracle.references.differences import estimate_value_conditioning, make_gradient_reference

type Axes = Sequence[int | str]  # a size, "batch", or another name for a size that varies

_SCALES = (1.0, 1 / 32, 8.0, 400.0)  # the last overflows an unguarded exponential
_MAX_UNMEASURED_SIZE = 32
_TEMPORARY_COUNT = 8  # the arrays of equal size that a typical formula allocates


def make_custom_reference(function: Formula, shapes: Sequence[Axes]) -> Reference:
    """Return the reference for `function`, which maps one float array per entry of `shapes` to one array."""
    _check_shapes(shapes)
    name = getattr(function, "__name__", "the reference")
    arguments = dict(zip(_get_argument_names(function, len(shapes)), shapes, strict=True))
    axis_names = tuple(dict.fromkeys(axis for axes in shapes for axis in axes if isinstance(axis, str)))

    def get_shapes(*sizes: int) -> dict[str, Shape]:
        by_name: dict[int | str, int] = dict(zip(axis_names, sizes, strict=True))
        return {key: tuple(int(by_name.get(axis, axis)) for axis in axes) for key, axes in arguments.items()}

    def call_reference(*inputs: Array) -> Array:
        try:
            with preserve_float64():
                result = function(*(x.copy() for x in inputs))
            value = np.asarray(result[0] if is_vjp(result) else result)
        except Exception as error:
            input_shapes = ", ".join(str(x.shape) for x in inputs)
            raise InputError(f"Given NumPy arrays of shapes {input_shapes}, {name} {describe_error(error)}") from error
        if value.dtype != np.float64 or (isinstance(result, tuple) and not is_vjp(result)):
            raise InputError(f"A reference must return one float64 array, and {name} does not.")
        return value

    reference = Reference(
        name,
        ("value",),
        get_shapes,
        _sample_inputs,
        call_reference,
        axes=axis_names,
        estimate_extra_error=_estimate_function_error,
    )
    if reference.count_values(reference.example_sizes | {"batch": 13}) > MAX_VALUE_COUNT:
        raise InputError(f"shapes must describe at most {MAX_VALUE_COUNT:,} values. Use smaller shapes.")
    shared = {key for key, axes in arguments.items() if "batch" not in axes}
    outputs = [_evaluate_batch(reference, row_count) for row_count in (5, 7)]
    if [x.shape[:1] for x in outputs] != [(5,), (7,)]:
        shared.add("value")
    if not all(np.isfinite(x).all() for x in outputs):
        raise InputError(f"{name} is not finite for normal random inputs. It must accept any real input.")
    reference = replace(
        reference,
        shared=frozenset(shared),
        scales=_SCALES,
        estimate_workspace=_make_workspace_estimator(reference),
        estimate_conditioning_error=functools.partial(estimate_value_conditioning, call_reference),
    )
    return replace(reference, make_custom_gradient=functools.partial(make_gradient_reference, reference))


def _check_shapes(shapes: Sequence[Axes]) -> None:
    example = 'such as [("batch", "dim"), ("dim", 4)]'
    if not isinstance(shapes, list | tuple) or not shapes or not all(isinstance(x, list | tuple) for x in shapes):
        raise InputError(f"shapes must list a shape for each argument, {example}, not {shapes!r}.")
    for axes in shapes:
        if not all(isinstance(axis, str) or (isinstance(axis, Integral) and int(axis) > 0) for axis in axes):
            raise InputError(f"A shape must contain names and positive integers, {example}, not {axes!r}.")
        if "batch" in axes[1:]:
            raise InputError(f'"batch" must be the first axis, unlike in {axes!r}. Give the others another name.')


def _get_argument_names(function: Formula, argument_count: int) -> list[str]:
    """Return the parameter names of `function`, or x0, x1, … if they are unavailable or reserved."""
    try:
        parameters = signature(function).parameters.values()
    except ValueError:
        return [f"x{i}" for i in range(argument_count)]
    names = [parameter.name for parameter in parameters if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD][
        :argument_count
    ]
    reserved_names = {"g", "value", *(f"d{name}" for name in names)}
    return (
        names
        if len(names) == argument_count and reserved_names.isdisjoint(names)
        else [f"x{i}" for i in range(argument_count)]
    )


def _sample_inputs(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
    return {name: np.asarray(rng.normal(0, scale, shape)) for name, shape in shapes.items()}


def _evaluate_at(reference: Reference, sizes: Sizes) -> Array:
    return reference.evaluate(_sample_inputs(np.random.default_rng(0), reference.get_shapes(sizes), 1.0))["value"]


def _evaluate_batch(reference: Reference, row_count: int) -> Array:
    sized_axes = [axis for axis in reference.axes if axis != "batch"]
    return _evaluate_at(reference, {axis: 8 + index for index, axis in enumerate(sized_axes)} | {"batch": row_count})


def _measure_peak_bytes(reference: Reference, sizes: Sizes) -> int:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        initial_bytes = tracemalloc.get_traced_memory()[0]
        _evaluate_at(reference, sizes)
        return tracemalloc.get_traced_memory()[1] - initial_bytes
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _make_workspace_estimator(reference: Reference) -> Callable[[Sizes], float]:
    """Return a function that extrapolates the reference's memory use, which its input shapes do not determine."""

    def measure_shrunk(sizes: Sequence[int], divisor: float) -> int:
        shrunk_sizes = (size if size <= _MAX_UNMEASURED_SIZE else round(size / divisor) for size in sizes)
        return _measure_peak_bytes(reference, dict(zip(reference.axes, shrunk_sizes, strict=True)))

    @functools.cache
    def estimate_values(*sizes: int) -> float:
        if max(sizes, default=0) <= _MAX_UNMEASURED_SIZE:
            return 0
        # Measure at two smaller sizes, and fit a power law.
        factor = max(max(sizes) / 128, 4)
        try:
            small, large = (measure_shrunk(sizes, divisor) for divisor in (2 * factor, factor))
        except InputError:  # the reference supports only some sizes
            return 0
        exponent = max(math.log2(large / small), 1)
        return large * factor**exponent / 8 / _TEMPORARY_COUNT

    return lambda sizes: estimate_values(*sizes.values())


def _estimate_function_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
    """Allow a few roundoffs of `value`, which a function such as exp has regardless of its conditioning."""
    return (SOFTPLUS_TRUNCATION_ERROR + 6 * roundoff) * abs(value)
