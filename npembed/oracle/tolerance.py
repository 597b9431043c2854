"""Estimate the rounding error of an output.

Every input is perturbed by a few roundoffs, and the change in the output is measured. This works for any formula,
and accounts for terms that cancel and for a nearby kink.
"""

import numpy as np

from npembed.core.arrays import Array
from npembed.oracle.dtypes import UNIT_ROUNDOFFS, get_underflow_error, is_float
from npembed.oracle.reference import NamedArrays, Reference

_PERTURBATION_ROUNDOFFS = 3  # the standard deviation of a perturbation
_MAX_HALF_PRECISION_TERMS = 768  # a longer sum needs a wider accumulator, or a tree of partial sums
_MIN_SPIKE_RATIO = 8
_EXACT_TOLERANCE = 1e-6  # a mean of counts may still be taken in float32


def _compute_noise_scale(x: Array) -> Array:
    """Return the magnitude of each entry of `x`, floored at its row's mean, since a transform mixes a row's entries."""
    mean_magnitude = np.mean(abs(x), axis=-1 if x.ndim > 1 else None, keepdims=x.ndim > 0)
    return np.maximum(abs(x), 1.25 * mean_magnitude)  # the RMS of normal values, but less sensitive to a spike


def _compute_row_maxima(x: Array, is_per_example: bool) -> Array:
    """Return the maximum of each row of `x`, floored at the upper tercile of all rows, or the overall maximum."""
    if not is_per_example:
        return np.max(x)
    maxima = np.max(x, axis=tuple(range(1, x.ndim)), keepdims=True)
    return np.maximum(maxima, np.sort(maxima, axis=0)[len(x) * 2 // 3])


def _count_summation_roundings(term_count: int, roundoff: float, has_spike: bool) -> float:
    """Return how many roundings of the result a running sum of `term_count` terms may accumulate."""
    if roundoff > UNIT_ROUNDOFFS["float32"]:
        return min(term_count, _MAX_HALF_PRECISION_TERMS) ** 0.5
    # Random errors partly cancel, but a dominant term absorbs all later ones with errors of one sign.
    return term_count if has_spike else term_count**0.5


def compute_tolerances(reference: Reference, inputs: NamedArrays, expected: NamedArrays, dtype: str) -> NamedArrays:
    """Return the largest error that rounding in `dtype` explains, for each entry of each output."""
    if reference.is_exact:
        return {name: _EXACT_TOLERANCE * (1 + abs(x)) for name, x in expected.items()}
    roundoff = UNIT_ROUNDOFFS[dtype]
    rng = np.random.default_rng(0)
    float_inputs = {name: x for name, x in inputs.items() if is_float(x)}
    max_changes = {name: np.zeros_like(x) for name, x in expected.items()}
    amplitudes = {
        name: _PERTURBATION_ROUNDOFFS * roundoff * 3**0.5 * _compute_noise_scale(x) for name, x in float_inputs.items()
    }
    for _ in range(reference.perturbation_count):
        noise = {name: amplitude * rng.uniform(-1, 1, amplitude.shape) for name, amplitude in amplitudes.items()}
        for sign in (1, -1):
            perturbed = reference.evaluate(inputs | {name: x + sign * noise[name] for name, x in float_inputs.items()})
            max_changes = {
                name: np.fmax(change, abs(perturbed[name] - expected[name])) for name, change in max_changes.items()
            }

    has_spike = any(abs(x).max() > _MIN_SPIKE_RATIO * abs(x).mean() for x in float_inputs.values())
    tolerances = {}
    for name, value in expected.items():
        is_per_example = name not in reference.shared
        change = _compute_row_maxima(max_changes[name], is_per_example)
        magnitude = _compute_row_maxima(abs(value), is_per_example)
        shared_terms = reference.shared - reference.candidate_inputs if is_per_example else float_inputs
        term_count = sum(x.size if key in shared_terms else x[0].size for key, x in float_inputs.items())
        underflow_error = term_count**0.5 * get_underflow_error(dtype)
        summation_error = (
            _count_summation_roundings(term_count, roundoff, has_spike)
            * (roundoff * magnitude + change / _PERTURBATION_ROUNDOFFS)
            / 2
        )
        extra_error = reference.estimate_extra_error(name, value, inputs, roundoff)
        # A sum over examples can cross more kinks than one perturbation does.
        safety_factor = 2.5 if is_per_example else 4
        tolerances[name] = np.broadcast_to(
            safety_factor * change + 2 * roundoff * magnitude + summation_error + underflow_error + extra_error,
            value.shape,
        )
    return tolerances
