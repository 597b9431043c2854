"""The result of a check, as text and as JSON."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import escape_control_chars
from npembed.oracle.case_result import CaseResult
from npembed.oracle.reference import NamedArrays


def _format_array(x: Array) -> str:
    formats: Any = {"float": lambda number: repr(float(number)).removesuffix(".0")}
    return np.array2string(x, 100, separator=", ", threshold=64, formatter=formats)


def _format_arrays(arrays: NamedArrays) -> list[str]:
    lines = []
    for name, x in arrays.items():
        lines.append(f"  {name} = " + _format_array(x).replace("\n", "\n" + " " * (len(name) + 5)))
    return lines


def _convert_for_json(arrays: NamedArrays) -> dict[str, Any]:
    convert_value = np.frompyfunc(lambda value: value if np.isfinite(value) else str(value), 1, 1)
    return {name: np.asarray(convert_value(x), object).tolist() for name, x in arrays.items()}


@dataclass(frozen=True)
class Finding:
    """The result for one function, or for one invariant.

    Attributes:
        part: What was checked, such as "score", "gradient" or "tails".
        ok: Whether it agrees with the reference.
        summary: The result in one line.
        dtype: The precision that sets the tolerance.
        library: The library of its input arrays.
        worst: The largest error, as a fraction of its tolerance.
        causes: Alternative explanations, each consistent with the outputs.
        inputs: The smallest failing input that was found, by argument.
        expected: The reference's outputs for that input.
        got: The function's outputs for that input.

    Example:
        >>> from npembed.oracle import check
        >>> finding = check(lambda h, r, t: -(h * r * t).sum(-1), "distmult").findings[0]
        >>> finding.part, finding.ok, finding.inputs["h"].shape
        ('score', False, (1, 2))
    """

    part: str
    ok: bool
    summary: str
    dtype: str | None = None
    library: str | None = None
    worst: float = np.inf
    causes: tuple[str, ...] = ()
    inputs: NamedArrays = field(default_factory=dict)
    expected: NamedArrays = field(default_factory=dict)
    got: NamedArrays = field(default_factory=dict)

    @classmethod
    def from_results(
        cls,
        part: str,
        library: str | None,
        results: list[CaseResult],
        smallest_failure: CaseResult | None,
        causes: list[str],
    ) -> "Finding":
        """Summarize `results`. `smallest_failure` is the case to show, or None if all passed."""
        dtype = results[0].dtype
        worst = max(result.max_error_ratio for result in results)
        configuration = dtype if library is None else f"{library}, {dtype}"
        if smallest_failure is None:
            omitted_outputs = [
                name for name in results[0].expected if any(name not in result.actual for result in results)
            ]
            summary = f"agrees in {len(results)} cases ({configuration}; worst error {worst:.0%} of the tolerance)"
            if omitted_outputs:
                summary += f"; not given: {', '.join(omitted_outputs)}"
            return cls(part, True, summary, dtype, library, worst)
        summary = (
            f"differs in {sum(not result.has_passed for result in results)} of {len(results)} cases ({configuration})"
        )
        failing_outputs = [
            name for name in smallest_failure.actual if smallest_failure.compute_error_ratios(name).max() > 1
        ] or list(smallest_failure.actual)
        expected = {name: smallest_failure.expected[name] for name in failing_outputs}
        got = {name: smallest_failure.actual[name] for name in failing_outputs}
        if smallest_failure.error:
            summary += f": it {smallest_failure.error}"
        return cls(part, False, summary, dtype, library, worst, tuple(causes), smallest_failure.inputs, expected, got)

    def __str__(self) -> str:
        lines = [f"{'Or, equally' if i else 'Likely cause'}: {cause}." for i, cause in enumerate(self.causes)]
        for title, arrays in (("Smallest failing input", self.inputs), ("Expected", self.expected), ("Got", self.got)):
            if arrays:
                lines += [f"{title}:", *_format_arrays(arrays)]
        details = textwrap.indent("\n".join(lines), "  ")
        return f"{self.part}: {self.summary}\n{details}".rstrip()

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON values. Non-finite array entries become strings, and an infinite `worst` becomes None."""
        arrays = {name: _convert_for_json(getattr(self, name)) for name in ("inputs", "expected", "got")}
        return {**vars(self), **arrays, "worst": self.worst if np.isfinite(self.worst) else None}


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a check. It is true if every finding passes, so `assert report, report` prints a failure.

    Attributes:
        reference: What the functions were compared with.
        findings: One for each function or invariant.

    Example:
        >>> from npembed.oracle import check
        >>> report = check(lambda h, r, t: (h * r * t).sum(-1), "distmult")
        >>> bool(report), report.reference, report.causes
        (True, 'DistMult()', [])
    """

    reference: str
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether every function checked agrees with the reference."""
        return all(finding.ok for finding in self.findings)

    @property
    def causes(self) -> list[str]:
        """The likely causes of the differences."""
        return list(dict.fromkeys(cause for finding in self.findings for cause in finding.causes))

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON values. Non-finite array entries become strings, and an infinite `worst` becomes None."""
        findings = [finding.to_dict() for finding in self.findings]
        return {"ok": self.ok, "reference": self.reference, "causes": self.causes, "findings": findings}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        text = "\n".join([f"{'OK' if self.ok else 'MISMATCH'} against {self.reference}", *map(str, self.findings)])
        return "\n".join(map(escape_control_chars, text.split("\n")))
