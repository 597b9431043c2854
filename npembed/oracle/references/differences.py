"""Finite differences of a user's reference: its gradient, and its conditioning."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.oracle.reference import Formula, NamedArrays, Reference

_RELATIVE_STEP = 1e-6  # a fraction of the input's RMS
_DIRECTION_COUNT = 8  # a gradient with more entries is compared by its projections on this many directions
_TAIL_LENGTHS = (64, 4, 1)
_SECANT_STEPS = 2.0 ** np.arange(2, -14, -1)  # fractions of the input's RMS
_MAX_SECANT_VALUES = 2**13
_SECANT_ROUNDING_COUNT = 10


def _compute_rms(x: Array) -> float:
    return np.sqrt(np.mean(x * x)) or 1.0


@functools.lru_cache(maxsize=4)
def _make_directions(size: int) -> Array:
    """Return (count, size) directions. For a small `size` they are the axes, so the gradient is shown unchanged."""
    if size <= _DIRECTION_COUNT:
        return np.eye(size)
    directions = np.random.default_rng(size).choice([-1.0, 1.0], (_DIRECTION_COUNT, size))
    # A dense direction would hide an error in the last few entries under the rounding of all the others.
    for direction, length in zip(directions[::-1], _TAIL_LENGTHS, strict=False):
        direction[:-length] = 0
        direction *= np.sqrt(size) / np.linalg.norm(direction)
    return directions


def _project_gradient(gradient: Array) -> Array:
    return _make_directions(gradient.size) @ gradient.ravel()


def _evaluate_shifted(formula: Formula, inputs: Sequence[Array], index: int, shift: Array) -> Array:
    return formula(*inputs[:index], np.asarray(inputs[index] + shift), *inputs[index + 1 :])


def _compute_slopes(formula: Formula, inputs: Sequence[Array], g: Array, index: int) -> tuple[Array, float]:
    """Return the slopes of Σ g · output along the directions of `inputs[index]`, and a bound on their error."""
    x = inputs[index]
    step = _RELATIVE_STEP * _compute_rms(x)
    value = formula(*inputs)

    def compute_slope(direction: Array, step: float) -> float:
        shifted = _evaluate_shifted(formula, inputs, index, step * direction.reshape(x.shape))
        return np.sum(g * (shifted - value)) / step

    forward = np.array([compute_slope(direction, step) for direction in _make_directions(x.size)])
    backward = np.array([compute_slope(direction, -step) for direction in _make_directions(x.size)])
    # At a kink the two differ by the jump, and any slope between them is a valid subgradient.
    rounding = 2.0**-48 * np.linalg.norm(g * (1 + abs(value))) / step
    return (forward + backward) / 2, abs(forward - backward).max() + rounding


def _estimate_secants(formula: Formula, inputs: Sequence[Array], index: int) -> tuple[Array, Array]:
    """Return each output's largest first and second difference quotient by `inputs[index]`, over many step sizes.

    Where the terms of a derivative cancel for every nearby input, as in a layer normalization of two values, no small
    perturbation shows their size. A step long enough to leave that region does.
    """
    x = inputs[index]
    value = formula(*inputs)
    slope = curvature = np.zeros_like(value)
    if x.size > _MAX_SECANT_VALUES:
        return slope, curvature
    rng = np.random.default_rng(0)
    max_change = 2 * np.max(abs(value))  # an exponential's far values say nothing about its rounding here
    row_size = math.prod(x.shape[1:]) if x.ndim > 1 else x.size
    for step in np.repeat(_SECANT_STEPS, 2) * _compute_rms(x):
        shift = step * rng.normal(size=x.shape) / row_size**0.5
        with contextlib.suppress(InputError), np.errstate(all="ignore"):  # a step may leave the function's domain
            forward, backward = (_evaluate_shifted(formula, inputs, index, sign * shift) - value for sign in (1, -1))
            slope = np.fmax(slope, np.minimum(abs(forward - backward) / 2, max_change) / step)
            curvature = np.fmax(curvature, np.minimum(abs(forward + backward), max_change) / step**2)
    return slope, curvature


def estimate_value_conditioning(
    formula: Formula, output: str, value: Array, inputs: NamedArrays, roundoff: float
) -> Array:
    """Return the error that rounding of intermediate results can cause in each entry of `formula`'s value."""
    arrays = list(inputs.values())
    term_size = np.zeros_like(value)
    for index, x in enumerate(arrays):
        slope, curvature = _estimate_secants(formula, arrays, index)
        # The second term covers an expanded square, as in E[x²] − E[x]² or ‖a‖² − 2a·b + ‖b‖².
        term_size = term_size + _compute_rms(x) * slope + _compute_rms(x) ** 2 * curvature
    return _SECANT_ROUNDING_COUNT * roundoff * term_size


def make_gradient_reference(reference: Reference, has_cotangent: bool) -> Reference:
    """Return the reference for the gradient of `reference`, by central differences."""
    outputs = tuple(f"d{name}" for name in reference.arguments)

    def split_cotangent(inputs: Sequence[Array]) -> tuple[Sequence[Array], Array]:
        return (inputs[:-1], inputs[-1]) if has_cotangent else (inputs, np.asarray(1.0))

    def compute_gradients(*inputs: Array) -> tuple[Array, ...]:
        arrays, g = split_cotangent(inputs)
        return tuple(_compute_slopes(reference.formula, arrays, g, index)[0] for index in range(len(outputs)))

    def estimate_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        arrays, g = split_cotangent(list(inputs.values()))
        with np.errstate(all="ignore"):
            difference_error = _compute_slopes(reference.formula, arrays, g, outputs.index(output))[1]
        return difference_error + reference.estimate_extra_error(output, value, inputs, roundoff)

    def estimate_conditioning(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        arrays, g = split_cotangent(list(inputs.values()))
        index = outputs.index(output)
        slope, curvature = _estimate_secants(reference.formula, arrays, index)
        curvature = 4 * _compute_rms(arrays[index]) * curvature  # the steps overshoot by up to a factor of 2
        # A saturated function's derivative cancels against a constant, as in 1 − tanh².
        constant = 2 * np.minimum(abs(reference.formula(*arrays)), 1)
        errors = roundoff * abs(g) * (_SECANT_ROUNDING_COUNT * (slope + curvature) + constant)
        direction_weights = abs(_make_directions(arrays[index].size)).max(axis=1)
        return np.maximum(np.linalg.norm(errors), direction_weights * np.max(errors))

    return replace(
        reference.add_cotangent() if has_cotangent else reference,
        outputs=outputs,
        formula=compute_gradients,
        shared=reference.shared | set(outputs) | ({"g"} if "value" in reference.shared else set()),
        estimate_extra_error=estimate_error,
        estimate_conditioning_error=estimate_conditioning,
        perturbation_count=2,  # each one evaluates all the differences again
        primal=reference,
        project_output=_project_gradient,
    )
