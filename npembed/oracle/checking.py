"""Check a function that can be called from Python."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npembed.core.arrays import Tree
from npembed.core.autodiff import is_vjp
from npembed.core.errors import InputError, check_choice
from npembed.models import Model
from npembed.oracle.calling import Caller, detect_array_library, list_candidate_libraries
from npembed.oracle.case_result import CaseResult, ResultError, run_case
from npembed.oracle.cases import FREE_AXES, Plan, generate_cases, plan_cases, sample_inputs
from npembed.oracle.conditions import BLOCK_PROBE_SIZES, find_size_condition
from npembed.oracle.diagnosis import diagnose_failures, probe_function
from npembed.oracle.dtypes import UNIT_ROUNDOFFS
from npembed.oracle.libraries import NumPy
from npembed.oracle.reference import Formula
from npembed.oracle.references import ResolvedReference, resolve_reference
from npembed.oracle.references.custom import Axes
from npembed.oracle.references.evaluators import check_nan_handling
from npembed.oracle.references.scores import make_candidates_reference
from npembed.oracle.report import Finding, Report
from npembed.oracle.shrinking import bisect_size, shrink_failure


def check(
    fn: Formula,
    model: Model | str | Formula,
    *,
    shapes: Sequence[Axes] | None = None,
    gradient: Formula | str | None = None,
    tails: Formula | None = None,
    heads: Formula | None = None,
    dtype: str | None = None,
    library: str | None = None,
    dims: Sequence[int] | None = None,
    batched: bool = True,
    seed: int = 0,
    **options: Any,
) -> Report:
    """Compare a function with a built-in or custom float64 reference, and report the likely cause of a difference.

    Args:
        fn: A NumPy, PyTorch or JAX function. For a model, `fn(h, r, t)` scores a batch of triples. If it returns
            `(value, pullback)`, the pullback is checked too.
        model: The reference: a model; the name of a model, loss, table layer or evaluator; or, with `shapes`, a
            custom function from float64 NumPy arrays to one such array.
        shapes: The shape of each argument of a custom reference. An axis is an integer, "batch" for a first axis of
            examples, or any other name for a size that varies from case to case.
        gradient: "autodiff", or a function of the same arguments, and optionally a cotangent, that returns
            the gradient at each floating-point argument.
        tails: `tails(h, r, candidates)`, which gives (batch, candidates).
        heads: `heads(candidates, r, t)`, likewise.
        dtype: The dtype of the inputs, which also sets the tolerance. By default, that of its result.
        library: "numpy", "torch" or "jax". By default, the one that the function accepts and returns.
        dims: The sizes to test, for a kernel that takes only some.
        batched: False for functions that take one example at a time.
        seed: The seed of the random inputs.
        **options: The options of the model or loss, such as `norm`, `penalty` or `margin`.

    Returns:
        A report, which is true if every case passes. An exception in `fn` is reported as a finding.

    Raises:
        InputError: If an argument is invalid, or a custom reference raises an exception.

    Example:
        >>> import numpy as np
        >>> from npembed.oracle import check
        >>> check(lambda h, r, t: (h * r * t).mean(-1), "distmult").causes
        ['it takes the mean over coordinates, not the sum']
        >>> check(lambda x: np.sqrt((x * x).sum(-1)), lambda x: np.linalg.norm(x, axis=1), shapes=[("batch", "n")]).ok
        True
    """
    if shapes is not None and not batched:
        raise InputError('batched=False cannot be combined with shapes. For one example, leave "batch" out of shapes.')
    resolved = resolve_reference(model, options, shapes)
    checker = _Checker(dtype, list_candidate_libraries(library), dims, seed)
    if not callable(fn) or not all(optional_fn is None or callable(optional_fn) for optional_fn in (tails, heads)):
        raise InputError("fn, tails and heads must be functions. The order is check(fn, model).")
    if gradient is not None and not callable(gradient):
        check_choice("gradient", gradient, ["autodiff"])

    reference = resolved.reference
    value_fn = _ValueFunction(fn)
    callers = _make_candidate_callers(resolved, tails, heads, batched)
    if gradient is not None:
        callers = {"gradient": _make_gradient_caller(resolved, value_fn, gradient, batched), **callers}
    findings = checker.check_function(reference.outputs[0], Caller(value_fn, reference, batched))
    if value_fn.has_pullback and gradient is None:
        pullback = Caller(lambda *inputs: fn(*inputs[:-1])[1](inputs[-1]), reference.make_gradient(), batched)
        callers = {"gradient": pullback, **callers}
    for part, caller in callers.items():
        findings += checker.check_function(part, caller)
    return Report(reference.name, tuple(findings))


@dataclass
class _ValueFunction:
    """A wrapper that returns the value of `fn`, and records whether `fn` also returns a pullback."""

    fn: Formula
    has_pullback: bool = False

    def __call__(self, *inputs: Tree) -> Tree:
        result = self.fn(*inputs)
        if is_vjp(result):
            self.has_pullback = True
            return result[0]
        return result


def _make_gradient_caller(
    resolved: ResolvedReference, value_fn: Formula, gradient: Formula | str, batched: bool
) -> Caller:
    if isinstance(gradient, str):
        return Caller(value_fn, resolved.reference.make_gradient(), batched, autodiff=True)
    try:
        inspect.signature(gradient).bind(*resolved.reference.arguments)
    except TypeError:
        return Caller(gradient, resolved.reference.make_gradient(), batched)
    return Caller(gradient, resolved.reference.make_gradient(has_cotangent=False), batched)


def _make_candidate_callers(
    resolved: ResolvedReference, tails: Formula | None, heads: Formula | None, batched: bool
) -> dict[str, Caller]:
    functions = {side: fn for side, fn in (("tails", tails), ("heads", heads)) if fn is not None}
    if not functions:
        return {}
    if resolved.score_model is None:
        raise InputError(f"tails and heads belong to a model's score, but model is {resolved.reference.name}.")
    return {
        side: Caller(fn, make_candidates_reference(resolved.score_model, side), batched)
        for side, fn in functions.items()
    }


@dataclass(frozen=True)
class _Checker:
    dtype: str | None
    libraries: list[NumPy]
    dims: Sequence[int] | None
    seed: int

    def __post_init__(self) -> None:
        if self.dtype is not None:
            check_choice("dtype", self.dtype, UNIT_ROUNDOFFS)

    def check_function(self, part: str, caller: Caller) -> list[Finding]:
        """Run every case. On a failure, diagnose it and minimize its input."""
        reference = caller.reference
        try:
            caller, dtype = self._detect_library(caller)
        except ResultError as error:
            summary = f"called with ({', '.join(reference.arguments)}), it {error}"
            plan = Plan(plan_cases(reference, self.dims)[0].sizes | {"batch": 3})
            inputs = sample_inputs(reference, plan, "bfloat16", self.seed)
            return [
                Finding(part, False, summary, causes=tuple(self._diagnose_calling_convention(caller)), inputs=inputs)
            ]
        case_runs = list(self._run_cases(caller, dtype, self._plan_cases(caller, dtype)))
        results = [result for _, result in case_runs]
        nan_findings = [check_nan_handling(caller, results)] if reference.is_exact else []
        if all(result.has_passed for result in results):
            return [Finding.from_results(part, caller.library.name, results, None, []), *nan_findings]

        size_trials = self._vary_size(caller, case_runs)
        failures = [result for result in (*reversed(size_trials), *results) if not result.has_passed]
        causes = (
            diagnose_failures(results + size_trials)
            or self._diagnose_calling_convention(caller)
            or probe_function(caller, failures[0])
        )
        return [
            Finding.from_results(part, caller.library.name, results, shrink_failure(caller, failures[0]), causes),
            *nan_findings,
        ]

    def _detect_library(self, caller: Caller) -> tuple[Caller, str]:
        libraries = self.libraries
        if caller.autodiff:
            libraries = [library for library in libraries if library.name != "numpy"] or libraries
        inputs = sample_inputs(caller.reference, plan_cases(caller.reference, self.dims)[0], "float64", self.seed)
        return detect_array_library(caller, inputs, libraries, self.dtype)

    def _plan_cases(self, caller: Caller, dtype: str) -> list[Plan]:
        # NumPy's own `sum` accumulates bfloat16 in bfloat16, whereas PyTorch and JAX use float32.
        sums_in_bfloat16 = (caller.library.name, dtype) == ("numpy", "bfloat16")
        return plan_cases(caller.reference, self.dims, batched=caller.batched, sums_in_bfloat16=sums_in_bfloat16)

    def _run_cases(self, caller: Caller, dtype: str, plans: list[Plan]) -> Iterator[tuple[Plan, CaseResult]]:
        for case in generate_cases(caller.reference, plans, dtype, self.seed):
            yield case.plan, run_case(caller, caller.reference, dtype, case.inputs, case.expected)

    def _vary_size(self, caller: Caller, case_runs: list[tuple[Plan, CaseResult]]) -> list[CaseResult]:
        """Run more sizes to refine a size condition, if there is one. The smallest failure is returned last."""
        condition = find_size_condition([result for _, result in case_runs])
        if condition is None or (self.dims is not None and condition.axis not in FREE_AXES):
            return []
        axis = condition.axis
        plan, failure = min((run for run in case_runs if not run[1].has_passed), key=lambda run: run[0].sizes[axis])
        failing_size = plan.sizes[axis]
        dim_multiple = caller.reference.dim_multiple if axis == "dim" else 1

        def run_size(size: int) -> list[CaseResult]:
            resized = plan._replace(sizes=plan.sizes | {axis: size})
            return [result for _, result in self._run_cases(caller, failure.dtype, [resized])]

        if condition.is_threshold:
            passing_size = max(tested.sizes[axis] for tested, _ in case_runs if tested.sizes[axis] < failing_size)
            return [failure, *bisect_size(run_size, range(passing_size + dim_multiple, failing_size, dim_multiple))]
        results = [
            result
            for size in BLOCK_PROBE_SIZES
            if size % dim_multiple == 0 and size <= 2 * max(failing_size, 48)
            for result in run_size(size)
        ]
        return sorted([failure, *results], key=lambda result: -caller.reference.measure_sizes(result.inputs)[axis])

    def _diagnose_calling_convention(self, caller: Caller) -> list[str]:
        """Return the calling convention under which the function passes, if there is one."""
        fn = caller.fn
        conventions = {}
        if caller.reference.arguments == ["h", "r", "t"]:
            conventions["it takes its arguments in the order (h, t, r)"] = replace(
                caller, fn=lambda h, r, t: fn(h, t, r)
            )
        if caller.batched and caller.reference.make_custom_gradient is None:
            cause = "it is right for one example but not for a batch, as when a sum or norm lacks its axis"
            conventions[f"{cause} (if it is meant for one example, check it with batched=False)"] = replace(
                caller, batched=False
            )
        for cause, variant in conventions.items():
            try:
                configured, dtype = self._detect_library(variant)
                if all(
                    result.has_passed
                    for _, result in self._run_cases(configured, dtype, self._plan_cases(configured, dtype))
                ):
                    return [cause]
            except ResultError:
                continue
        return []
