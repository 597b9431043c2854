"""Export test vectors for kernels in other languages, and verify their outputs. Both files are JSON."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, check_choice
from npembed.io.atomic import PathLike, check_writable, write_atomically
from npembed.io.text import open_text
from npembed.models import Model
from npembed.oracle.case_result import CaseResult
from npembed.oracle.cases import generate_cases, plan_cases
from npembed.oracle.diagnosis import diagnose_failures
from npembed.oracle.dtypes import UNIT_ROUNDOFFS, is_float
from npembed.oracle.reference import NamedArrays, Reference
from npembed.oracle.references import resolve_reference
from npembed.oracle.report import Finding, Report
from npembed.oracle.shrinking import find_max_error_row

_FORMAT_VERSION = 1


def _get_part_references(reference: Reference) -> dict[str, Reference]:
    parts = {reference.outputs[0]: reference}
    if reference.vjp is not None:
        parts["gradient"] = reference.make_gradient()
    return parts


def _make_empty_result(reference: Reference, dtype: str, inputs: NamedArrays) -> CaseResult:
    selected = {name: x for name, x in inputs.items() if name.partition(".")[0] in reference.arguments}
    return CaseResult(reference, dtype, selected, reference.evaluate(selected), {})


def _encode_array(x: Array) -> dict[str, Any]:
    type_name = "float" if is_float(x) else "bool" if x.dtype == bool else "int"
    return {"type": type_name, "shape": x.shape, "values": x.ravel().tolist()}


def _decode_array(array: dict[str, Any]) -> Array:
    return np.array(array["values"], {"float": float, "bool": bool, "int": int}[array["type"]]).reshape(array["shape"])


def _check_replaceable(path: PathLike) -> None:
    """Reject a `path` that contains anything but test vectors, such as the kernel's source or its outputs."""
    if (output_path := check_writable(path)).exists() and output_path.stat().st_size:
        with open(output_path, "rb") as file:
            if b'"npembed_vectors"' not in file.read(64):
                raise InputError(
                    f"{path} contains something other than test vectors. Remove it, or choose another path."
                )


def write_vectors(
    path: PathLike,
    model: Model | str,
    *,
    dtype: str = "float32",
    dims: Sequence[int] | None = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Write test cases for a kernel in another language: inputs, outputs, gradients and tolerances, as JSON.

    Args:
        path: The file to write. Only an earlier file of test vectors is replaced.
        model: A model, or the name of a model, loss, table layer or evaluator.
        dtype: The kernel's precision. It represents every input exactly.
        dims: The sizes to test, for a kernel that takes only some.
        seed: The seed of the random inputs.
        **options: The options of the model or loss.

    Returns:
        The number of cases.

    Raises:
        InputError: If an argument is invalid, or `path` contains other data.

    Example:
        >>> from npembed.oracle import write_vectors
        >>> write_vectors("vectors.json", "distmult", dims=[4, 64])
        8
    """
    check_choice("dtype", dtype, UNIT_ROUNDOFFS)
    _check_replaceable(path)
    resolved = resolve_reference(model, options)
    parts = list(_get_part_references(resolved.reference).values())
    cases = []
    for _, inputs, _ in generate_cases(parts[-1], plan_cases(parts[-1], dims), dtype, seed):
        outputs = {
            name: {**_encode_array(x), "tolerances": result.tolerance[name].ravel().tolist()}
            for result in (_make_empty_result(part, dtype, inputs) for part in parts)
            for name, x in result.expected.items()
        }
        cases.append({"inputs": {name: _encode_array(x) for name, x in inputs.items()}, "outputs": outputs})
    header = {
        "npembed_vectors": _FORMAT_VERSION,
        "reference": resolved.name,
        "options": resolved.options,
        "dtype": dtype,
    }
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps({**header, "cases": cases}, allow_nan=False) + "\n", encoding="utf-8")
    return len(cases)


def _read_json(path: PathLike) -> Any:
    with open_text(path) as file:
        text = file.read()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path} is not JSON: {error}. Write a number that is not finite as null or "nan".') from error


def _read_vectors(path: PathLike) -> tuple[Reference, dict[str, list[CaseResult]]]:
    document = _read_json(path)
    if not isinstance(document, dict) or "npembed_vectors" not in document:
        raise InputError(f"{path} is not a file of test vectors. The argument order is (vectors, answers).")
    if document["npembed_vectors"] != _FORMAT_VERSION:
        raise InputError(
            f"{path} has format {document['npembed_vectors']!r}, but this npembed reads {_FORMAT_VERSION}."
        )
    try:
        check_choice("dtype", document["dtype"], UNIT_ROUNDOFFS)
        reference = resolve_reference(document["reference"], document["options"]).reference
        parts = _get_part_references(reference)
        last_part = list(parts.values())[-1]
        # JSON objects are unordered, and another program may have rewritten the file.
        cases = [
            {name: _decode_array(case["inputs"][name]) for name in last_part.get_shapes(last_part.example_sizes)}
            for case in document["cases"]
        ]
        results = {
            name: [_make_empty_result(part, document["dtype"], case) for case in cases] for name, part in parts.items()
        }
        if not cases or not all(result.tolerance for part_results in results.values() for result in part_results):
            raise ValueError("it has no cases")
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The test vectors in {path} are damaged ({type(error).__name__}: {error}).") from error
    return reference, results


def _parse_output(location: str, value: Any, expected: Array) -> Array:
    try:
        x = np.array(value, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{location} must be a list of numbers ({error}).") from error
    if x.size != expected.size or (x.ndim > 1 and x.squeeze().shape != expected.squeeze().shape):
        raise InputError(f"{location} must have {expected.size} numbers, flat or as {expected.shape}, not {x.shape}.")
    return x.reshape(expected.shape)


def _read_answers(path: PathLike, results: dict[str, list[CaseResult]]) -> list[NamedArrays]:
    document = _read_json(path)
    expected = [
        {k: x for result in case for k, x in result.expected.items()} for case in zip(*results.values(), strict=True)
    ]
    if not isinstance(document, list) or not all(isinstance(case, dict) for case in document):
        raise InputError(
            f'{path} must contain a list with an object per case, such as [{{"{next(iter(results))}": [...]}}].'
        )
    if len(document) != len(expected):
        raise InputError(f"{path} has {len(document)} cases, but the test vectors have {len(expected)}.")
    required_outputs = {next(iter(results))}.union(*document)
    answers = []
    for case_index, (case, outputs) in enumerate(zip(document, expected, strict=True)):
        for name in case:
            check_choice(f"output in case {case_index} of {path}:", name, outputs)
        if missing := (required_outputs & outputs.keys()) - case.keys():
            raise InputError(f"Case {case_index} of {path} lacks {', '.join(sorted(missing))}.")
        answers.append(
            {k: _parse_output(f"{k} in case {case_index} of {path}", x, outputs[k]) for k, x in case.items()}
        )
    return answers


def _select_failing_row(result: CaseResult) -> CaseResult:
    reference = result.reference
    row = find_max_error_row(result)
    selected = {name: x for name, x in result.actual.items() if name not in reference.shared}
    inputs = reference.select_rows(result.inputs, row)
    row_result = CaseResult(
        reference, result.dtype, inputs, reference.evaluate(inputs), reference.select_rows(selected, row)
    )
    return row_result if selected and not row_result.has_passed else result


def judge(vectors: PathLike, answers: PathLike) -> Report:
    """Compare a kernel's outputs for test vectors with the reference, which is recomputed.

    Args:
        vectors: A file from `write_vectors`.
        answers: A JSON list with an object for each case, such as `{"score": [...]}`. Gradients are optional.

    Returns:
        A report, which is true if every case passes.

    Raises:
        InputError: If a file is malformed, or the two do not match.

    Example:
        >>> import json, pathlib
        >>> from npembed.oracle import judge, write_vectors
        >>> case_count = write_vectors("vectors.json", "distmult", dims=[4])
        >>> cases = json.loads(pathlib.Path("vectors.json").read_text())["cases"]
        >>> zeros = [{"score": [0] * case["outputs"]["score"]["shape"][0]} for case in cases]
        >>> _ = pathlib.Path("answers.json").write_text(json.dumps(zeros))
        >>> judge("vectors.json", "answers.json").causes
        ['score is always zero']
    """
    reference, empty_results = _read_vectors(vectors)
    actual_outputs = _read_answers(answers, empty_results)
    findings = []
    for part, part_results in empty_results.items():
        results = [
            replace(empty, actual={k: x for k, x in case.items() if k in empty.expected})
            for empty, case in zip(part_results, actual_outputs, strict=True)
        ]
        if results[0].actual:
            failure = next((result for result in results if not result.has_passed), None)
            findings.append(
                Finding.from_results(
                    part, None, results, failure and _select_failing_row(failure), diagnose_failures(results)
                )
            )
    return Report(reference.name, tuple(findings))
