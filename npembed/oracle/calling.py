"""Call the function under test, and detect which array library it accepts."""

import importlib
import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np

from npembed.core.arrays import Tree
from npembed.core.errors import InputError, check_choice
from npembed.oracle.case_result import ResultError, describe_error, reshape_outputs
from npembed.oracle.dtypes import UNIT_ROUNDOFFS
from npembed.oracle.libraries import LIBRARIES, NumPy, convert_to_float64, get_dtype_name, get_library
from npembed.oracle.reference import Formula, NamedArrays, Reference, flatten_tree, unflatten_tree


@dataclass(frozen=True)
class Caller:
    """An adapter that calls `fn` with arrays of `library` in `dtype`, from float64 NumPy arrays by name."""

    fn: Formula
    reference: Reference
    batched: bool = True
    autodiff: bool = False  # the result is the library's gradient of `fn`, with the last input as cotangent
    library: NumPy = LIBRARIES["numpy"]
    dtype: str = "float64"

    def call_function(self, inputs: NamedArrays, *, verify_inputs: bool = False) -> list[NamedArrays]:
        """Return the outputs of `fn` for the batch, or per example. If `verify_inputs`, reject in-place changes."""
        row_indices = [slice(None)] if self.batched else range(self.reference.count_rows(inputs))
        with self.library.make_context(self.dtype):
            return [self._call_once(self.reference.select_rows(inputs, row), verify_inputs) for row in row_indices]

    def _call_once(self, inputs: NamedArrays, verify_inputs: bool) -> NamedArrays:
        named_arguments = unflatten_tree(
            {name: self.library.convert_array(x, self.dtype) for name, x in inputs.items()}
        )
        original_inputs = _copy_to_host(named_arguments) if verify_inputs else {}
        arguments = tuple(named_arguments.values())
        result = (
            self.library.differentiate(self.fn, arguments[:-1], arguments[-1]) if self.autodiff else self.fn(*arguments)
        )
        if verify_inputs:
            final_inputs = _copy_to_host(named_arguments)
            modified_names = [
                name
                for name, x in original_inputs.items()
                if not np.array_equal(x, final_inputs.get(name, ()), equal_nan=True)
            ]
            if modified_names:
                raise ResultError(f"overwrites its input {' and '.join(modified_names)}")
        try:
            return self.reference.name_outputs(result)
        except ValueError as error:
            raise ResultError(f"returns a {type(result).__name__}, but {error}") from None

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        return self.gather_results(self.call_function(inputs, verify_inputs=True))

    def gather_results(self, results: list[NamedArrays]) -> NamedArrays:
        """Combine `results` into one batch on the host, summing the gradients of shared arrays."""
        batch = {}
        for name in results[0]:
            stacked = np.stack([convert_to_float64(result[name]) for result in results])
            combined = stacked.sum(0) if self.batched or name in self.reference.shared else stacked
            batch[name] = self.reference.project_output(combined)
        return batch


def _copy_to_host(arguments: dict[str, Tree]) -> NamedArrays:
    return {name: convert_to_float64(x) for name, x in flatten_tree(arguments).items()}


def list_candidate_libraries(name: str | None) -> list[NumPy]:
    """Return the library called `name`, or by default every imported library."""
    if name is None:
        return [library for library in LIBRARIES.values() if sys.modules.get(library.name)]
    check_choice("library", name, LIBRARIES)
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"library is {name!r}, which is not installed.") from error
    return [LIBRARIES[name]]


def detect_array_library(
    caller: Caller, inputs: NamedArrays, libraries: list[NumPy], dtype: str | None
) -> tuple[Caller, str]:
    """Return a caller whose arrays the function accepts, and the precision to require: `dtype` or the result's.

    A JAX function also accepts NumPy arrays, so the library of the result is preferred.
    """
    expected = caller.reference.evaluate(inputs)
    fallbacks: list[tuple[Caller, str]] = []
    errors: dict[str, str] = {}
    for library in libraries:
        for input_dtype in [dtype] if dtype else library.list_dtypes():
            candidate = replace(caller, library=library, dtype=input_dtype)
            try:
                with warnings.catch_warnings(action="ignore"):  # the array library may be the wrong one
                    results = candidate.call_function(inputs)
                reshape_outputs(candidate.gather_results(results), expected)
            except Exception as error:
                errors.setdefault(library.name, describe_error(error))
                continue
            values = results[0].values()
            coarsest_dtype = max(
                input_dtype, *map(get_dtype_name, values), key=lambda name: UNIT_ROUNDOFFS.get(name, 0)
            )
            if all(get_library(value) is library for value in values):
                return candidate, dtype or coarsest_dtype
            fallbacks.append((candidate, dtype or coarsest_dtype))
            break
    if fallbacks:
        return fallbacks[0]
    if len(set(errors.values())) == 1:
        raise ResultError(next(iter(errors.values())))
    raise ResultError("fails\n" + "\n".join(f"  with {name} arrays: it {error}" for name, error in errors.items()))
