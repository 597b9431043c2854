"""Diagnose a failure. A mutation is reported only if it reproduces the function's outputs in every case."""

from dataclasses import replace

import numpy as np

from npembed.oracle.case_result import CaseResult, FunctionUnderTest, run_case
from npembed.oracle.conditions import find_min_failing_magnitude, find_size_condition
from npembed.oracle.dtypes import UNIT_ROUNDOFFS, is_float
from npembed.oracle.reference import Formula, NamedArrays

_MAX_SHORT_SUM = 64


def _is_reproduced_by(formula: Formula, result: CaseResult) -> bool:
    """Return whether `formula` gives the actual outputs of `result`, within its own tolerance."""
    reference = replace(result.reference, formula=formula)
    expected = reference.evaluate(result.inputs)
    with np.errstate(all="ignore"):
        # Most mutants differ grossly, so skip computing their tolerance.
        relative_margin = min(256 * UNIT_ROUNDOFFS[result.dtype], 1 / 8)
        errors = {
            name: np.mean(abs(x - expected[name]) - relative_margin * abs(x)) for name, x in result.actual.items()
        }
        is_far = any(error > 4 * np.mean(result.tolerance[name]) for name, error in errors.items())
        return not is_far and replace(result, reference=reference, expected=expected).has_passed


def _diagnose_mutations(results: list[CaseResult]) -> list[str]:
    """Return the smallest sets of mutations that fit. Sets can be equivalent, as a transpose and a swap are."""
    matches: list[tuple[str, ...]] = []
    for causes, formula in sorted(results[0].reference.generate_mutants(), key=lambda mutant: len(mutant[0])):
        if matches and len(causes) > len(matches[0]):
            break
        if causes and all(_is_reproduced_by(formula, result) for result in results):
            matches.append(causes)
    return ["; and ".join(causes) for causes in matches]


def _fit_constant(results: list[CaseResult], output: str) -> str | None:
    """Return a cause if a constant factor or offset maps the expected `output` to the actual one."""
    actual, expected, tolerance = (
        np.concatenate([getattr(result, attribute)[output].ravel() for result in results])
        for attribute in ("actual", "expected", "tolerance")
    )
    if not actual.any():
        is_gradient = output.startswith("d")
        return f"{output} is always zero (so it is never trained)" if is_gradient else f"{output} is always zero"
    weights = 1 / (tolerance + 1e-100) ** 2
    factor = np.sum(weights * actual * expected) / (np.sum(weights * expected**2) or 1)
    offset = np.sum(weights * (actual - expected)) / np.sum(weights)
    for digits in range(1, 16):
        rounded_factor, rounded_offset = (float(f"{x:.{digits}g}") for x in (factor, offset))
        if (abs(actual - rounded_factor * expected) <= abs(rounded_factor) * tolerance).all():
            return (
                f"the sign of {output} is flipped"
                if rounded_factor == -1
                else f"{output} is multiplied by {rounded_factor:.{digits}g}"
            )
        if (
            abs(actual - rounded_offset - expected) <= tolerance + 2 * UNIT_ROUNDOFFS[results[0].dtype] * abs(actual)
        ).all():
            return f"a constant {rounded_offset:g} is added to {output}"
    return None


def _diagnose_constants(results: list[CaseResult]) -> list[str]:
    failing_outputs = [
        name for name in results[0].actual if any(result.compute_error_ratios(name).max() > 1 for result in results)
    ]
    causes = list(filter(None, (_fit_constant(results, name) for name in failing_outputs)))
    return ["; and ".join(causes)] if len(causes) == len(failing_outputs) else []


def _has_positive_inputs(result: CaseResult) -> bool:
    return all((x >= 0).all() for x in result.inputs.values())


def _is_short(result: CaseResult) -> bool:
    return all(size <= _MAX_SHORT_SUM for size in result.reference.measure_sizes(result.inputs).values())


def _diagnose_precision(results: list[CaseResult]) -> list[str]:
    """Report the precision that the error is within. The error need not be rounding, so recommend no dtype."""
    # A running sum in a lower precision also exceeds that precision's tolerance, if it is long enough.
    stable_trials = list(filter(_is_short, results))
    if all(result.has_passed for result in stable_trials):
        stable_trials = [result for result in results if not _has_positive_inputs(result)]
    if all(result.has_passed for result in stable_trials):
        return ["it fails only on long sums of terms with one sign: the sum is accumulated in low precision"]
    for dtype, roundoff in UNIT_ROUNDOFFS.items():
        if roundoff > UNIT_ROUNDOFFS[results[0].dtype] and all(
            replace(result, dtype=dtype).has_passed for result in stable_trials
        ):
            is_uniform = all(replace(result, dtype=dtype).has_passed for result in results)
            return [
                f"it is right only to {dtype} precision{'' if is_uniform else ', and less in long sums'}: "
                "a small term is wrong or missing, there is a stray constant such as an epsilon, "
                "or a step is in lower precision"
            ]
    return []


def diagnose_failures(results: list[CaseResult]) -> list[str]:
    """Return alternative causes of the failures in `results`, or an empty list if no known cause fits."""
    if all(result.has_passed for result in results):
        return []
    finite_results = [
        result for result in results if result.is_finite and result.actual.keys() == results[0].actual.keys()
    ]
    # Small failing cases rule out most causes at the least cost.
    finite_results.sort(key=lambda result: (result.has_passed, sum(x.size for x in result.inputs.values())))
    has_wrong_values = bool(finite_results) and not finite_results[0].has_passed
    has_nonfinite_values = any(not result.error and not result.is_finite for result in results)
    if has_wrong_values and (causes := _diagnose_mutations(finite_results) or _diagnose_constants(finite_results)):
        return causes
    # A small error in the first case is not a block error, even if rounding hides it at some other sizes.
    if has_wrong_values and not results[0].has_passed and (causes := _diagnose_precision(finite_results)):
        return causes
    if condition := find_size_condition(results):
        return [condition.cause + ("; and it returns NaN or infinity" if has_nonfinite_values else "")]
    magnitude = find_min_failing_magnitude(results)
    if has_nonfinite_values and (magnitude is not None or not has_wrong_values):
        return ["NaN or infinity from finite inputs: an exponential overflows, or a root or logarithm is not floored"]
    if not has_wrong_values:
        return []
    if magnitude is not None:
        return [f"only large inputs fail, from a magnitude of {magnitude:.3g}: a value overflows or is clipped"]
    return _diagnose_precision(finite_results)


def _has_difference(left: NamedArrays, right: NamedArrays) -> bool:
    return any(not np.array_equal(x, right.get(name, ())) for name, x in left.items())


def probe_function(function: FunctionUnderTest, result: CaseResult) -> list[str]:
    """Return the causes that require further calls: nondeterminism, or an input that has no effect."""
    if not result.is_finite:
        return []
    repeated_outputs = run_case(function, result.reference, result.dtype, result.inputs).actual
    if any(
        (abs(x - result.actual.get(name, x)) > result.tolerance[name]).any() for name, x in repeated_outputs.items()
    ):
        return ["it gives different results for the same inputs: dropout, or weights that are drawn anew"]
    ignored_inputs = []
    for name, x in result.inputs.items():
        if is_float(x):
            perturbed = run_case(
                function, result.reference, result.dtype, result.inputs | {name: np.asarray(2 * x + 1)}
            )
            if _has_difference(result.expected, perturbed.expected) and not _has_difference(
                result.actual, perturbed.actual
            ):
                ignored_inputs.append(name)
    return [f"it ignores {' and '.join(ignored_inputs)}"] if ignored_inputs else []
